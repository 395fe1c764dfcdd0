"""Measures of predictions on test rows, with errors that count groups or blocks of time.

Each measure takes the values (models, rows, columns) of several models, and gives their mean.
For classes the columns are scores, of which the largest wins, and the truth is each row's class.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax, stdtrit

from wideqnn._arrays import Array, Floats, Ints
from wideqnn._data.split import Splitter

CONFIDENCE = 0.95
_MOST_RANKED = 16  # The AUC of more models than this would only cost time.


class Measured(NamedTuple):
    """A measure's value. Its sampling error is about the sum of the rows' `influences`."""

    value: float
    influences: Floats
    # What one more row might change. It keeps a perfect score on few rows from looking certain.
    next_row: float = 0.0

    @classmethod
    def mean(cls, folds: Sequence["Measured"]) -> "Measured":
        """The mean over those folds in which the measure is defined."""
        values = [fold.value for fold in folds if not math.isnan(fold.value)]
        count = max(len(values), 1)
        influences = np.concatenate([fold.influences for fold in folds]) / count
        next_row = max(fold.next_row for fold in folds) / count
        return cls(sum(values) / count if values else math.nan, influences, next_row)

    def minus(self, other: "Measured") -> "Measured":
        """The paired difference, on the same rows."""
        return Measured(self.value - other.value, self.influences - other.influences, self.next_row)

    def standard_error(self, splitter: Splitter) -> float:
        """It is infinite if the rows are all of one group."""
        sums = np.bincount(splitter.clusters(), self.influences)
        if len(sums) < 2:
            return math.inf
        by_cluster = np.square(sums).sum() * len(sums) / (len(sums) - 1)
        by_row = np.square(self.influences).sum()  # A few clusters may agree by luck.
        # Where a unit's rows go right or wrong together, one more unit changes more than a row.
        together = by_cluster / by_row if by_row > 0 else len(self.influences)
        next_unit = min(self.next_row * together, 1 / len(np.unique(splitter.units)))
        return math.sqrt(max(by_cluster, by_row) + max(self.next_row, next_unit) ** 2)

    def interval(self, splitter: Splitter, confidence: float = CONFIDENCE) -> tuple[float, float]:
        """Student's, with one degree of freedom fewer than there are clusters."""
        factor = stdtrit(max(splitter.clusters().max(), 1), (1 + confidence) / 2)
        margin = float(factor * self.standard_error(splitter))
        return self.value - margin, self.value + margin


def r2(outputs: Floats, targets: Floats) -> Measured:
    """The mean over the targets, as in scikit-learn. Their variance is uncertain too."""
    variances = targets.var(axis=0)
    variances = np.where(variances > 0, variances, 1.0)
    errors = np.square(outputs - targets).mean(axis=0) / variances
    squares = np.square(targets - targets.mean(axis=0)) / variances
    influences = np.mean(errors.mean(axis=0) * squares - errors, axis=1)
    return Measured(float(1 - errors.mean()), (influences - influences.mean()) / len(targets))


def accuracy(scores: Floats, classes: Ints) -> Measured:
    right = np.mean(scores.argmax(axis=-1) == classes, axis=0)
    return Measured(float(right.mean()), (right - right.mean()) / len(right), 1 / len(right))


def balanced_accuracy(scores: Floats, classes: Ints) -> Measured:
    """The mean recall of the classes that the rows have."""
    right = np.mean(scores.argmax(axis=-1) == classes, axis=0)
    _, present, counts = np.unique(classes, return_inverse=True, return_counts=True)
    recalls = np.bincount(present, right) / counts
    influences = (right - recalls[present]) / (len(counts) * counts[present])
    return Measured(float(recalls.mean()), influences, _next_row_of(counts))


def auc(scores: Floats, classes: Ints) -> Measured:
    """The mean area under the ROC curve of each class that the rows have, against the rest.

    The influences are those of DeLong et al. (Biometrics 44, 1988).
    """
    present, counts = np.unique(classes, return_counts=True)
    if len(present) < 2:
        return Measured(math.nan, np.zeros(len(classes)))
    areas = []
    influences = np.zeros(len(classes))
    for margins in log_softmax(scores[:_MOST_RANKED], axis=-1):
        for label in present:
            is_inside = classes == label
            inside = margins[is_inside, label]
            outside = margins[~is_inside, label]
            wins = _shares_below(inside, outside)
            areas.append(wins.mean())
            influences[is_inside] += (wins - areas[-1]) / len(inside)
            losses = _shares_below(outside, inside)
            influences[~is_inside] += (1 - losses - areas[-1]) / len(outside)
    # Two classes share one curve, so a row moves the mean by all that it moves its class's area.
    next_row = _next_row_of(counts) * (2 if len(present) == 2 else 1)
    return Measured(float(np.mean(areas)), influences / len(areas), next_row)


def _shares_below(values: Floats, others: Floats) -> Floats:
    """For each value, the share of the others that are smaller. A tie counts as half."""
    others = np.sort(others)
    places = np.searchsorted(others, values) + np.searchsorted(others, values, "right")
    return places / (2 * len(others))


def _next_row_of(counts: Ints) -> float:
    """For a mean over classes of these sizes, if a new row of each is as likely wrong as right."""
    return float(np.linalg.norm(0.5 / counts) / len(counts))


MEASURES: dict[str, Callable[[Floats, Array], Measured]] = {
    "r2": r2,
    "accuracy": accuracy,
    "balanced_accuracy": balanced_accuracy,
    "auc": auc,
}
