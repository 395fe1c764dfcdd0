"""Rows and labels as the numbers that a network is given."""

import math
from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Array, Floats, Ints
from wideqnn._errors import InputError

_FEW_VALUES = 20
_ROUNDING = 1e-14
_LARGEST = 1e150  # whose square is still finite
_CHANCE = 10  # with fewer possible rows than this for each row, some repeat by chance


class Standardiser(NamedTuple):
    centre: Floats
    spread: Floats

    @classmethod
    def of(cls, X: Floats) -> "Standardiser":
        size = np.abs(X).max(axis=0)
        if (size > _LARGEST).any():
            raise InputError(f"The value {size.max():.3g} is too large to standardise. Rescale it.")
        # Rounding gives a constant column a tiny spread, which must not be blown up.
        varies = np.ptp(X, axis=0) > _ROUNDING * size
        return cls(X.mean(axis=0), np.where(varies, X.std(axis=0), math.inf))

    def __call__(self, X: Floats) -> Floats:
        return (X - self.centre) / self.spread


def holds_classes(y: Array) -> bool:
    """Text, two values, or a few whole numbers."""
    if y.dtype.kind not in "iuf":
        return True
    values = np.unique(y)
    return len(values) <= 2 or (
        len(values) <= min(_FEW_VALUES, len(y) // 2) and not (values % 1).any()
    )


def class_targets(classes: Ints, count: int, outputs: int = 1) -> Floats:
    """±1: one column for two classes and one output, else one for each class against the rest."""
    signs = 2.0 * (classes[:, None] == np.arange(count)) - 1
    return signs[:, 1:] if count == 2 and outputs == 1 else signs


def originals(X: Floats) -> Ints:
    """For each row, the first that it is a copy of. Copies must not be held out from each other.

    Where the features allow few rows, new rows will repeat old ones too, and none counts as a copy.
    """
    counts = [len(np.unique(column)) for column in X.T]
    is_discrete = max(counts, default=0) <= _FEW_VALUES and math.prod(counts) <= _CHANCE * len(X)
    if is_discrete or len(X) in counts:
        return np.arange(len(X))
    _, first, rank = np.unique(X, axis=0, return_index=True, return_inverse=True)
    return first[rank.ravel()]


def shuffled_ranks(X: Floats, rng: np.random.Generator) -> Ints:
    """A random rank from 0 for each row, which its copies share."""
    _, rank = np.unique(originals(X), return_inverse=True)
    return rng.permutation(rank.max() + 1)[rank]
