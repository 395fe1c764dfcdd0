"""Estimators for scikit-learn. Each works with no arguments."""

from wideqnn._estimators.infinite import InfiniteWidthClassifier, InfiniteWidthRegressor
from wideqnn._estimators.mixture import MixtureClassifier, MixtureRegressor
from wideqnn._estimators.qnn import QNNClassifier, QNNRegressor
from wideqnn._estimators.quantum_kernel import QuantumKernelClassifier, QuantumKernelRegressor

__all__ = [
    "InfiniteWidthClassifier",
    "InfiniteWidthRegressor",
    "MixtureClassifier",
    "MixtureRegressor",
    "QNNClassifier",
    "QNNRegressor",
    "QuantumKernelClassifier",
    "QuantumKernelRegressor",
]
