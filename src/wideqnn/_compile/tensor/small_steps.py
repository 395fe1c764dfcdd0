"""The small contractions near a tree's leaves, arranged so that one array operation does hundreds.

Their tensors lie in the *store*, which has a row for each entry and a column for each point. A
contraction's adjoints are contractions too, so the way back has the same form as the way forward.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Ints
from wideqnn._compile.tensor.tree import Indices

_MOST_PRODUCTS = 1 << 13  # in one `RowProducts`, so that what it gathers stays in the cache
_FEW = 4  # indices, whose offsets are remembered


class Stored(NamedTuple):
    """A tensor in the store. Its first index is the highest bit of an entry's position."""

    row: int
    indices: Indices


class RowProducts(NamedTuple):
    """store[start + e] = Σ_k store[left[k, e]] · store[right[k, e]]"""

    start: int
    left: Ints
    right: Ints


class Wanted(NamedTuple):
    """A contraction of two stored tensors to one with these indices, which is then known by `name`."""

    name: int
    left: Stored
    right: Stored
    indices: Indices


class Store:
    def __init__(self) -> None:
        self.rows = 0

    def reserve(self, indices: Indices) -> Stored:
        stored = Stored(self.rows, indices)
        self.rows += 1 << len(indices)
        return stored

    def contract(self, wanted: Iterable[Wanted], found: dict[int, Stored]) -> list[RowProducts]:
        """Steps for contractions that do not depend on each other. Their results go into `found`."""
        by_sum: defaultdict[int, list[tuple[Wanted, Indices]]] = defaultdict(list)
        for each in wanted:
            involved = dict.fromkeys((*each.left.indices, *each.right.indices))
            summed = tuple(index for index in involved if index not in each.indices)
            by_sum[len(summed)].append((each, summed))
        steps = []
        for count, members in by_sum.items():
            start = self.rows
            lefts = []
            rights = []
            for each, summed in members:
                found[each.name] = self.reserve(each.indices)
                order = (*summed, *each.indices)
                lefts.append(rows_of(each.left, order).reshape(1 << count, -1))
                rights.append(rows_of(each.right, order).reshape(1 << count, -1))
            left = np.concatenate(lefts, axis=1)
            right = np.concatenate(rights, axis=1)
            width = max(_MOST_PRODUCTS >> count, 1)
            for first in range(0, left.shape[1], width):
                part = np.s_[:, first : first + width]
                steps.append(RowProducts(start + first, left[part].copy(), right[part].copy()))
        return steps


def rows_of(stored: Stored, order: Indices) -> Ints:
    """The tensor's row for each value of these indices, of which it may have only some."""
    indices = stored.indices
    top = 1 << len(indices)
    strides = tuple([top >> 1 + indices.index(index) if index in indices else 0 for index in order])
    return stored.row + _offsets(strides)


def _offsets(strides: tuple[int, ...]) -> Ints:
    """Every sum of some of the strides. The first stride belongs to the highest bit."""
    low = _few_offsets(strides[-_FEW:])
    return (_offsets(strides[:-_FEW])[:, None] + low).ravel() if len(strides) > _FEW else low


@lru_cache(maxsize=1 << 14)
def _few_offsets(strides: tuple[int, ...]) -> Ints:
    bits = np.arange(1 << len(strides))[:, None] >> np.arange(len(strides))[::-1] & 1
    return (bits @ np.array(strides, int)).astype(np.int32)
