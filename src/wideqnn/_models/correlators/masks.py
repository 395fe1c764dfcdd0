"""Masks, which are sets of qubits, and what every method makes of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from wideqnn._arrays import Array, Bools, Floats, Ints, joined, owners_of, starts_of, take_rows
from wideqnn._errors import InputError

_BATCH_ENTRIES = 1 << 22


class Masks(NamedTuple):
    """Mask i holds the qubits from starts[i] to starts[i + 1]."""

    starts: Ints
    qubits: Ints

    @classmethod
    def of_rows(cls, rows: Ints) -> "Masks":
        """From an array (masks, size) of qubits."""
        return cls(np.arange(len(rows) + 1) * rows.shape[1], rows.astype(np.int64).ravel())

    @classmethod
    def of_places(cls, places: Ints, count: int, width: int) -> "Masks":
        """From the sorted places of the ones in a flattened array (count, width) of bits."""
        owners, qubits = np.divmod(places, width)
        return cls(starts_of(np.bincount(owners, minlength=count)), qubits)

    @classmethod
    def join(cls, *parts: "Masks") -> "Masks":
        sizes = joined([part.sizes for part in parts])
        return cls(starts_of(sizes), joined([part.qubits for part in parts]))

    @property
    def number(self) -> int:
        return len(self.starts) - 1

    @property
    def sizes(self) -> Ints:
        return np.diff(self.starts)

    @property
    def owners(self) -> Ints:
        """The mask that each entry of `qubits` belongs to."""
        return owners_of(self.starts)

    def take(self, rows: Ints) -> "Masks":
        starts, entries = take_rows(self.starts, rows)
        return Masks(starts, self.qubits[entries])

    def as_integers(self) -> Ints:
        """Each mask as a number whose bit q is set if it holds qubit q."""
        return np.bincount(self.owners, 1 << self.qubits, self.number).astype(np.int64)

    def as_matrix(self, width: int) -> Any:
        """A sparse array (masks, width) of ones."""
        from scipy.sparse import csr_array

        ones = np.ones(len(self.qubits), np.int32)
        return csr_array((ones, self.qubits, self.starts), (self.number, width))


class Draws(NamedTuple):
    """Independent and unbiased estimates of each mask's correlator."""

    values: Floats  # (draws, masks), or (1, masks) if none is sampled
    is_sampled: Bools  # of each mask. The draws of any other are all its exact value.
    pull_back: Callable[[Floats], Floats]  # to the gradient (P,) of Σ cotangent·values

    @classmethod
    def exact(cls, values: Floats, pull_back: Callable[[Floats], Floats]) -> "Draws":
        return cls(values[None], np.zeros(len(values), bool), lambda rows: pull_back(rows[0]))

    @property
    def mean(self) -> Floats:
        return np.where(self.is_sampled, self.values.mean(axis=0), self.values[0])

    @property
    def variance(self) -> Floats:
        """An unbiased estimate of the variance of the mean."""
        count = len(self.values)
        if count == 1:
            return np.zeros(len(self.is_sampled))
        return self.is_sampled * self.values.var(axis=0, ddof=1) / count


class Method(ABC):
    """A way to the correlators of one circuit, which has no inputs."""

    samples_per_draw = 1
    near_pairs = np.empty((0, 2), int)  # all pairs whose bits may be correlated, if they are few

    @abstractmethod
    def draw(self, theta: Floats, masks: Masks, count: int, rng: np.random.Generator) -> Draws:
        """`count` draws for each mask, at the weights theta (P,)."""

    def in_batches(
        self, theta: Floats, masks: Masks, count: int, rng: np.random.Generator
    ) -> Iterator[tuple[slice, Draws]]:
        """As `draw`, for a few masks at a time, so that memory does not grow with their number."""
        entries = np.cumsum(self.entries(masks.sizes, count))
        cuts = np.flatnonzero(np.diff(entries // _BATCH_ENTRIES, prepend=-1, append=-1))
        for start, stop in pairwise(cuts.tolist()):
            part = masks.take(np.arange(start, stop))
            yield slice(start, stop), self.draw(theta, part, count, rng)

    def entries(self, sizes: Ints, count: int) -> Ints:
        """The rough length of the working arrays for each mask of these sizes."""
        return sizes


def read_bits(value: Any, name: str) -> Array:
    """`value` as an array (rows, qubits) of booleans."""
    try:
        array = np.asarray(value)
    except ValueError:
        raise InputError(f"The rows of {name} must all have the same length.") from None
    if array.ndim != 2:
        raise InputError(
            f"{name} must have shape (rows, qubits), with one number for each bit, but its shape "
            f"is {array.shape}."
        )
    if np.ma.is_masked(value):
        raise InputError(f"{name} has masked entries. Fill them in or remove them.")
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold the numbers 0 and 1, but its type is {array.dtype}.")
    bits = array == 1
    if np.count_nonzero(array) != np.count_nonzero(bits):
        row, column = np.unravel_index(np.argmax(array != bits), array.shape)
        found = array[row, column]
        advice = " For spins s = ±1, pass (1 - s) // 2." * bool(found == -1)
        raise InputError(f"{name}[{row}, {column}] is {found}, but a bit must be 0 or 1.{advice}")
    return bits


def check_width(width: int, qubits: int, name: str) -> None:
    if width != qubits:
        raise InputError(
            f"The rows of {name} have {width:,} bits, but the circuit has {qubits:,} qubits. "
            "Give one bit for each qubit."
        )
