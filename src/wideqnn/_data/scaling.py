"""Standardising that an outlier cannot upset, and that saturates at the training range."""

import math
from dataclasses import dataclass

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._errors import InputError

_ROUNDING = 1e-14
_LARGEST = 1e150  # Its square is still finite.


@dataclass(frozen=True, eq=False)
class Scaling:
    """Clips each column to [low, high], subtracts `centre` and divides by `spread`.

    A circuit reads its inputs as angles, so without the clipping a value beyond the training range
    would wrap round and look like one from the other end. A constant column's spread is infinite.
    """

    low: Floats
    high: Floats
    centre: Floats
    spread: Floats

    @classmethod
    def fit(cls, X: Floats) -> "Scaling":
        """Without outliers, these are each column's range, mean and standard deviation."""
        low, high = np.array([bounds_without_outliers(column) for column in X.T]).T
        centre, spread = mean_and_spread(np.clip(X, low, high))
        return cls(low, high, centre, np.where(spread > 0, spread, math.inf))

    def __call__(self, X: Floats) -> Floats:
        return (np.clip(X, self.low, self.high) - self.centre) / self.spread


def mean_and_spread(X: Floats) -> tuple[Floats, Floats]:
    """Each column's mean and standard deviation, which is exactly 0 for a constant column."""
    size = np.abs(X).max(axis=0)
    if (size > _LARGEST).any():
        raise InputError(f"The value {size.max():.3g} is too large to standardise. Rescale it.")
    # Rounding gives a constant column a tiny spread, which must not be blown up.
    varies = np.ptp(X, axis=0) > _ROUNDING * size
    unit = (
        2.0 ** np.frexp(size)[1]
    )  # Dividing by it is exact, and keeps tiny squares from vanishing.
    return X.mean(axis=0), np.where(varies, (X / unit).std(axis=0) * unit, 0.0)


def bounds_without_outliers(column: Floats) -> tuple[float, float]:
    """The column's range, cut short where a wide gap parts a few values from all the rest.

    Only distinct values count, so a code such as −9999 is one outlier however often it occurs, and
    a column that is mostly zero keeps its other values. A long tail has no such gap, and is kept.
    A cut lies beyond the last ordinary value, so that outliers can still be told from the rest.
    """
    values = np.unique(column)
    count = len(values)
    most_outliers = min(max(count // 10, 3), count // 3)
    # Among few values, wide gaps arise by chance.
    widest_gap = max(2, 200 / count**2)
    with np.errstate(over="ignore"):
        widths = values[count - most_outliers - 1 :] - values[: most_outliers + 1]
        first = int(widths.argmin())
        last = first + count - most_outliers - 1
        while True:
            width = values[last] - values[first]
            reached_first = int(np.searchsorted(values, values[first] - widest_gap * width))
            reached_last = int(np.searchsorted(values, values[last] + widest_gap * width, "right"))
            if (reached_first, reached_last - 1) == (first, last):
                break
            first = reached_first
            last = reached_last - 1
        if width <= _ROUNDING * abs(values[first]):  # The rest differ by rounding alone.
            return values[0], values[-1]
        return max(values[0], values[first] - width / 2), min(values[-1], values[last] + width / 2)
