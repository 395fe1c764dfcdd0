"""What networks score on test rows, row by row."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from wideqnn._arrays import Floats, Ints


class Scorer(ABC):
    """Scores the outputs (networks, rows, columns) on the test rows X, whose targets it has."""

    def __init__(self, X: Floats, targets: Floats) -> None:
        self.X = X
        self.targets = targets

    @abstractmethod
    def by_row(self, outputs: Floats, rows: slice | Ints = slice(None)) -> Floats:
        """What each network earns on each of these rows. The mean over rows is its score."""

    def scores(self, outputs: Floats) -> Floats:
        return self.by_row(outputs).mean(axis=-1)


class R2(Scorer):
    """With several targets it is the mean of their R², as in scikit-learn."""

    def __init__(self, X: Floats, targets: Floats) -> None:
        super().__init__(X, targets)
        variances = targets.var(axis=0)
        self._variances = np.where(variances > 0, variances, 1.0)

    def by_row(self, outputs: Floats, rows: slice | Ints = slice(None)) -> Floats:
        return 1 - np.mean(np.square(outputs - self.targets[rows]) / self._variances, axis=-1)


class Accuracy(Scorer):
    """`class_scores` turns outputs into one score for each class, of which the largest wins.

    In `classes`, −1 stands for a class that the training rows lack, which no network gets right.
    """

    def __init__(
        self, X: Floats, targets: Floats, classes: Ints, class_scores: Callable[[Floats], Floats]
    ) -> None:
        super().__init__(X, targets)
        self._classes = classes
        self._class_scores = class_scores

    def by_row(self, outputs: Floats, rows: slice | Ints = slice(None)) -> Floats:
        return (self._class_scores(outputs).argmax(axis=-1) == self._classes[rows]).astype(float)
