"""Rows and labels as the numbers that a network is given."""

import math
from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Floats, Ints
from wideqnn._data.duplicates import originals, shuffled_ranks  # noqa: F401
from wideqnn._data.targets import holds_classes  # noqa: F401
from wideqnn._errors import InputError

_ROUNDING = 1e-14
_LARGEST = 1e150  # whose square is still finite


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


def class_targets(classes: Ints, count: int, outputs: int = 1) -> Floats:
    """±1: one column for two classes and one output, else one for each class against the rest."""
    signs = 2.0 * (classes[:, None] == np.arange(count)) - 1
    return signs[:, 1:] if count == 2 and outputs == 1 else signs
