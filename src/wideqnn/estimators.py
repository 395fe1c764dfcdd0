"""Estimators for scikit-learn. Each works with no arguments."""

from wideqnn._estimators.infinite import InfiniteWidthClassifier, InfiniteWidthRegressor
from wideqnn._estimators.trained import (
    MixtureClassifier,
    MixtureRegressor,
    QNNClassifier,
    QNNRegressor,
)

__all__ = [
    "InfiniteWidthClassifier",
    "InfiniteWidthRegressor",
    "MixtureClassifier",
    "MixtureRegressor",
    "QNNClassifier",
    "QNNRegressor",
]
