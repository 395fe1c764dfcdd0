"""Rows that are copies of each other, which must never be held out from each other."""

import math

import numpy as np

from wideqnn._arrays import Floats, Ints

_FEW_VALUES = 20
_CHANCE = 10  # With fewer possible rows than this for each row, some repeat by chance.


def originals(X: Floats) -> Ints:
    """For each row, the index of the first row that it is a copy of.

    Where the features allow few rows, new rows will repeat old ones too, and none counts as a copy.
    """
    counts = []
    for column in X.T:
        counts.append(len(np.unique(column)))
        if counts[-1] == len(X):
            return np.arange(len(X))
    if max(counts, default=0) <= _FEW_VALUES and math.prod(counts) <= _CHANCE * len(X):
        return np.arange(len(X))
    # Comparing whole rows as bytes is several times faster. Adding zero turns −0.0 into 0.0.
    rows = np.ascontiguousarray(X + 0.0).view(f"V{8 * X.shape[1]}").ravel()
    _, first, rank = np.unique(rows, return_index=True, return_inverse=True)
    return first[rank]


def shuffled_ranks(X: Floats, rng: np.random.Generator) -> Ints:
    """A random rank from 0 for each row, which its copies share."""
    _, rank = np.unique(originals(X), return_inverse=True)
    return rng.permutation(rank.max() + 1)[rank]
