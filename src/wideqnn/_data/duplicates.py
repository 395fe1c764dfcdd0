"""Rows that are copies of each other, which must never be held out from each other."""

import math

import numpy as np

from wideqnn._arrays import Bools, Floats, Ints

_FEW_VALUES = 20  # A column with more is a measurement, of which new rows bring new values.
_CHANCE_MARGIN = 1.1  # Related columns repeat a little more often than independent ones.


def originals(X: Floats) -> Ints:
    """For each row, the index of the first row that it is a copy of.

    Where so few rows are possible that new ones would repeat as often, none counts as a copy.
    """
    counts = []
    for column in X.T:
        counts.append(len(np.unique(column)))
        if counts[-1] == len(X):
            return np.arange(len(X))
    _, first, rank = np.unique(_as_bytes(X), return_index=True, return_inverse=True)
    if max(counts, default=0) <= _FEW_VALUES:
        # Shuffling each column by itself gives rows that repeat by chance alone.
        shuffled = np.random.default_rng(0).permuted(np.sort(X, axis=0), axis=0)
        by_chance = len(X) - len(np.unique(_as_bytes(shuffled)))
        noise = 2 * math.sqrt(by_chance * (1 - by_chance / len(X)))
        if len(X) - len(first) <= _CHANCE_MARGIN * by_chance + noise:
            return np.arange(len(X))
    return first[rank]


def is_among(X: Floats, others: Floats) -> Bools:
    """For each row of X, whether `others` has the same row."""
    return np.isin(_as_bytes(X), _as_bytes(others))


def _as_bytes(X: Floats) -> np.ndarray:
    """One item for each row, which compares several times faster than the row's numbers."""
    if not X.shape[1]:
        return np.zeros(len(X))
    # Adding zero turns −0.0 into 0.0.
    return np.ascontiguousarray(X + 0.0, float).view(f"V{8 * X.shape[1]}").ravel()
