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
    """Draws in each column's outliers, clips it to [low, high], and standardises it.

    A circuit reads its inputs as angles, so without the clipping a value beyond the training range
    would wrap round and look like one from the other end. A constant column's spread is infinite.
    """

    low: Floats
    high: Floats
    centre: Floats
    spread: Floats
    # For each column, some values and where they are moved to, (2, k), with straight lines between.
    # A column without outliers has k = 0. Without knots, as in older files, `low` and `high` clip.
    knots: list[Floats] | None = None

    @classmethod
    def fit(cls, X: Floats) -> "Scaling":
        """Without outliers, these are each column's range, mean and standard deviation."""
        found = [_knots(column) for column in X.T]
        knots = found if any(own.size for own in found) else None
        X = _drawn_in(X, knots)
        centre, spread = mean_and_spread(X)
        spread = np.where(spread > 0, spread, math.inf)
        return cls(X.min(axis=0), X.max(axis=0), centre, spread, knots)

    def __call__(self, X: Floats) -> Floats:
        return (np.clip(_drawn_in(X, self.knots), self.low, self.high) - self.centre) / self.spread

    def training_range(self) -> tuple[Floats, Floats]:
        """Each column's least and greatest value before its outliers were drawn in."""
        low = self.low.copy()
        high = self.high.copy()
        for column, own in enumerate(self.knots or ()):
            if own.size:
                low[column], high[column] = own[0, [0, -1]]
        return low, high


def _knots(column: Floats) -> Floats:
    """The outliers keep their order, at even steps from the last ordinary value to its bound."""
    low, high = bounds_without_outliers(column)
    if low <= column.min() and column.max() <= high:
        return np.empty((2, 0))
    values = np.unique(column)
    below = values[values < low]
    above = values[values > high]
    first, last = values[[len(below), -1 - len(above)]]
    moved = [np.linspace(first, low, len(below) + 1)[::-1], np.linspace(last, high, len(above) + 1)]
    return np.array([np.r_[below, first, last, above], np.concatenate(moved)])


def _drawn_in(X: Floats, knots: list[Floats] | None) -> Floats:
    if knots is None:
        return X
    columns = zip(X.T, knots, strict=True)
    return np.column_stack([np.interp(x, *own) if own.size else x for x, own in columns])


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
