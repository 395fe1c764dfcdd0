"""Scores on test rows, and the baselines that keep them from flattering."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Floats, Ints
from wideqnn._recipe.problem import LearningProblem, classes_of

MOST_BASELINE_ROWS = 10_000  # A support vector machine takes n² time or more.
_STANDARD_ERRORS = 2.0  # by which a score must pass the constant's, to count as better
_MOST_RANKED = 16  # networks, for the mean AUC


class ClassScores(NamedTuple):
    balanced_accuracy: float
    auc: float
    confusion: Ints  # of the first network, by true class and then by predicted class


class Scorer(ABC):
    """Scores the outputs (networks, rows, columns) on the test rows X, whose targets it has."""

    metric: str
    constant_name: str  # of the baseline that ignores the features

    def __init__(self, X: Floats, targets: Floats) -> None:
        self.X = X
        self.targets = targets

    @abstractmethod
    def by_row(self, outputs: Floats, rows: slice | Ints = slice(None)) -> Floats:
        """What each network earns on each of these rows. The mean over rows is its score."""

    @abstractmethod
    def standard_error(self, outputs: Floats) -> float:
        """How far the score may be from that on endless test rows."""

    @abstractmethod
    def baselines(self, training: LearningProblem) -> dict[str, float]:
        """The scores of a constant, a linear model and an RBF support vector machine."""

    @abstractmethod
    def _gains(self, outputs: Floats, training: LearningProblem) -> Floats:
        """For each row, how much more a network earns than the best constant."""

    def scores(self, outputs: Floats) -> Floats:
        return self.by_row(outputs).mean(axis=-1)

    def beats_constant(self, outputs: Floats, training: LearningProblem) -> bool:
        """Whether a network is better than the best constant, by more than luck on these rows."""
        gains = self._gains(outputs, training)
        return bool(gains.mean() > _STANDARD_ERRORS * gains.std() / np.sqrt(len(gains)))


class R2(Scorer):
    """With several targets it is the mean of their R², as in scikit-learn."""

    metric = "r2"
    constant_name = "mean"

    def __init__(self, X: Floats, targets: Floats) -> None:
        super().__init__(X, targets)
        variances = targets.var(axis=0)
        self._variances = np.where(variances > 0, variances, 1.0)

    def by_row(self, outputs: Floats, rows: slice | Ints = slice(None)) -> Floats:
        return 1 - np.mean(np.square(outputs - self.targets[rows]) / self._variances, axis=-1)

    def standard_error(self, outputs: Floats) -> float:
        """By the delta method, as the targets' variance is estimated from the same rows."""
        errors = np.square(outputs - self.targets).mean(axis=0) / self._variances
        squares = np.square(self.targets - self.targets.mean(axis=0)) / self._variances
        influences = np.mean(errors - errors.mean(axis=0) * squares, axis=1)
        return float(influences.std() / np.sqrt(len(influences)))

    def baselines(self, training: LearningProblem) -> dict[str, float]:
        from sklearn.linear_model import RidgeCV
        from sklearn.svm import SVR

        scores = {self.constant_name: float(self.scores(_mean_of(training)))}
        some = training.take(training.some_rows(MOST_BASELINE_ROWS))
        X, targets, weights = some.X, some.targets, some.weights
        for name, model in (("linear", RidgeCV(np.geomspace(1e-3, 1e3, 13))), ("rbf", SVR())):
            columns = [model.fit(X, y, sample_weight=weights).predict(self.X) for y in targets.T]
            scores[name] = float(self.scores(np.transpose(columns)))
        return scores

    def _gains(self, outputs: Floats, training: LearningProblem) -> Floats:
        return self.by_row(outputs).mean(axis=0) - self.by_row(_mean_of(training))


class Accuracy(Scorer):
    """`class_scores` turns outputs into one score for each class, of which the largest wins."""

    metric = "accuracy"
    constant_name = "majority"

    def __init__(
        self, X: Floats, targets: Floats, class_scores: Callable[[Floats], Floats]
    ) -> None:
        super().__init__(X, targets)
        self._class_scores = class_scores
        self._classes = classes_of(targets)
        self._count = max(targets.shape[1], 2)

    def _predictions(self, outputs: Floats) -> Ints:
        return self._class_scores(outputs).argmax(axis=-1)

    def by_row(self, outputs: Floats, rows: slice | Ints = slice(None)) -> Floats:
        return (self._predictions(outputs) == self._classes[rows]).astype(float)

    def standard_error(self, outputs: Floats) -> float:
        """Two imagined rows, one right and one wrong, keep a perfect score from looking certain."""
        rows = len(self.X)
        share = (rows * self.scores(outputs).mean() + 1) / (rows + 2)
        return float(np.sqrt(share * (1 - share) / (rows + 2)))

    def baselines(self, training: LearningProblem) -> dict[str, float]:
        from sklearn.linear_model import LogisticRegression
        from sklearn.svm import SVC

        scores = {self.constant_name: float(np.mean(self._classes == _majority_of(training)))}
        some = training.take(training.some_rows(MOST_BASELINE_ROWS))
        X, targets, weights = some.X, some.targets, some.weights
        classes = classes_of(targets)
        for name, model in (("linear", LogisticRegression(max_iter=2000)), ("rbf", SVC())):
            if np.ptp(classes):
                scores[name] = model.fit(X, classes, weights).score(self.X, self._classes)
            else:
                scores[name] = scores[self.constant_name]
        return scores

    def _gains(self, outputs: Floats, training: LearningProblem) -> Floats:
        right = self.by_row(outputs).mean(axis=0)
        if training.weights is None:
            return right - (self._classes == _majority_of(training))
        # Weights trade accuracy for the rarer classes, so then every class counts alike.
        counts = np.bincount(self._classes)
        present = np.count_nonzero(counts)
        return (right - 1 / present) * len(right) / (present * counts[self._classes])

    def by_class(self, outputs: Floats) -> ClassScores:
        """Classes that no test row has are left out of the means."""
        from sklearn.metrics import confusion_matrix, roc_auc_score

        present = np.unique(self._classes)
        right = self.by_row(outputs).mean(axis=0)
        balanced = np.mean([right[self._classes == label].mean() for label in present])
        is_class = self._classes[:, None] == present
        areas = [np.nan]
        if len(present) > 1:
            scores = self._class_scores(outputs[:_MOST_RANKED])
            margins = scores - np.logaddexp.reduce(scores, axis=-1, keepdims=True)
            areas = [roc_auc_score(is_class, margin[:, present]) for margin in margins]
        labels = np.arange(self._count)
        confusion = confusion_matrix(self._classes, self._predictions(outputs[0]), labels=labels)
        return ClassScores(float(balanced), float(np.mean(areas)), confusion)


def _majority_of(training: LearningProblem) -> int:
    return int(np.bincount(classes_of(training.targets)).argmax())


def _mean_of(training: LearningProblem) -> Floats:
    return np.average(training.targets, axis=0, weights=training.weights)
