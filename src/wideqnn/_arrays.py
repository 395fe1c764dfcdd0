"""Array types, their place, and index arithmetic on ragged arrays stored as (starts, items)."""

import sys
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.float64]
Bools = NDArray[np.bool_]
Ints = Array  # of any width, which NumPy's stubs cannot follow through indexing

# A copy into pinned memory is several times faster. The system cannot swap such memory, so only
# this much of it is lent out at a time.
_FEWEST_PINNED_BYTES = 1 << 20
_MOST_PINNED_BYTES = 1 << 30
_pinned: WeakValueDictionary[int, Array] = WeakValueDictionary()


def namespace(array: Array) -> Any:
    """NumPy, or CuPy for an array on the GPU. NumPy's functions defer to it, but for making arrays."""
    return np if isinstance(array, np.ndarray) else sys.modules["cupy"]


def on_host(array: Any) -> Any:
    """An array on the GPU as NumPy's. Anything else as it is."""
    if not hasattr(array, "get"):
        return array
    if array.nbytes < _FEWEST_PINNED_BYTES or not array.flags.c_contiguous:
        return array.get()
    if array.nbytes + sum(each.nbytes for each in _pinned.values()) > _MOST_PINNED_BYTES:
        return array.get()
    memory = namespace(array).cuda.alloc_pinned_memory(array.nbytes)
    flat = np.frombuffer(memory, array.dtype, array.size)
    _pinned[id(flat)] = flat
    return array.get(out=flat.reshape(array.shape))


def moved_like(other: Array, array: Array) -> Any:
    """The array, moved to where the other is."""
    return on_host(array) if isinstance(other, np.ndarray) else namespace(other).asarray(array)


def totals_by(places: Ints, values: Floats, length: int = 0) -> Floats:
    """The sum of the values at each place."""
    return np.bincount(places, values, length).astype(float, copy=False)


def starts_of(counts: Any) -> Ints:
    """Where each row of a ragged array begins, with the total last."""
    starts = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=starts[1:])
    return starts


def owners_of(starts: Ints) -> Ints:
    """The row of each item."""
    return np.repeat(np.arange(len(starts) - 1), np.diff(starts))


def take_rows(starts: Ints, rows: Ints) -> tuple[Ints, Ints]:
    """The starts of the chosen rows laid end to end, and the index of each of their items."""
    counts = starts[rows + 1] - starts[rows]
    taken = starts_of(counts)
    return taken, np.arange(taken[-1]) + np.repeat(starts[rows] - taken[:-1], counts)


def group_by(*keys: Array) -> tuple[Ints, Ints]:
    """A stable order that sorts by the keys, first key first, and the starts of its groups."""
    order = np.lexsort(keys[::-1])
    boundary = np.zeros(len(order) + 1, bool)
    boundary[[0, -1]] = True
    for key in keys:
        ordered = key[order]
        boundary[1:-1] |= ordered[1:] != ordered[:-1]
    return order, np.flatnonzero(boundary)


def distinct(*keys: Array) -> tuple[Ints, Ints]:
    """One index for each distinct combination of keys, in sorted order, and each item's rank."""
    order, starts = group_by(*keys)
    rank = np.empty(len(order), np.int64)
    rank[order] = owners_of(starts)
    return order[starts[:-1]], rank


def joined(arrays: list[Ints]) -> Ints:
    """Integer arrays end to end, even if there are none."""
    return np.concatenate([np.empty(0, np.int64), *arrays])
