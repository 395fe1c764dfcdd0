"""What the estimators share: scikit-learn's conventions, scaling, and the coding of targets."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from wideqnn._arrays import Array, Floats
from wideqnn._checks import column_order
from wideqnn._circuit.circuit import Circuit
from wideqnn._errors import InputError
from wideqnn._forecast.coding import Standardiser, class_targets
from wideqnn._models.network import Network

_LEAST_NOISE = 1e-3  # keeps probabilities finite after a perfect fit


class Estimator(BaseEstimator, ABC):
    """Fits standardised inputs to columns of targets that are about ±1."""

    circuit: Any
    random_state: Any
    device: str
    input_order_: list[int] | None = None  # of the columns, if they bear the circuit's input names

    @abstractmethod
    def _fit_targets(self, given: Network | None, X: Floats, targets: Floats, seed: int) -> None:
        """A classifier sets `noise_`, the squared error expected on new rows."""

    @abstractmethod
    def _outputs(self, X: Floats) -> Floats:
        """(n, columns), for standardised inputs."""

    def _fit(self, given: Network | None, X: Floats, targets: Floats) -> Any:
        columns = list(getattr(self, "feature_names_in_", ()))
        self.input_order_ = None if given is None else column_order(columns, given.input_names)
        self.standardiser_ = Standardiser.of(X)
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        self._fit_targets(given, self._as_inputs(X), targets, seed)
        return self

    def _standardised(self, X: Any) -> Floats:
        check_is_fitted(self)
        return self._as_inputs(validate_data(self, X, reset=False, dtype=np.float64))

    def _as_inputs(self, X: Floats) -> Floats:
        return self.standardiser_(X)[:, self.input_order_ or slice(None)]

    def _placed(self, network: Network) -> Network:
        """A network that is on the GPU already stays there."""
        return network if self.device == "cpu" else network.on(self.device)

    def _given_network(self, features: int) -> Network | None:
        """The user's circuit, if there is one."""
        found = self.circuit
        if callable(found) and not isinstance(found, Network):
            found = found(features)
        found = Network(found) if isinstance(found, Circuit) else found
        if found is not None and not isinstance(found, Network):
            raise InputError(
                "circuit must be a wq.Circuit, a wq.Network, or a function of the number of "
                f"features that returns one, not {found!r:.80}."
            )
        if found is not None and found.num_inputs != features:
            raise InputError(
                f"The circuit reads {found.num_inputs} inputs, but X has {features} features."
            )
        return found


class Classifier(ClassifierMixin, Estimator):
    noise_: float

    def fit(self, X: Any, y: Any) -> Any:
        X, y = validate_data(self, X, y, dtype=np.float64, ensure_min_samples=2)
        check_classification_targets(y)
        self.classes_, classes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError(
                f"y has only one class, {self.classes_[0]!r}, so there is nothing to learn."
            )
        given = self._given_network(X.shape[1])
        outputs = 1 if given is None else given.num_outputs
        return self._fit(given, X, class_targets(classes, len(self.classes_), outputs))

    def decision_function(self, X: Any) -> Floats:
        """The network's outputs, near +1 for a row's class and −1 for the others; (n,) for two."""
        outputs = self._outputs(self._standardised(X))
        if len(self.classes_) > 2:
            return outputs
        return outputs[:, 0] if outputs.shape[1] == 1 else (outputs[:, 1] - outputs[:, 0]) / 2

    def predict_proba(self, X: Any) -> Floats:
        """Each class's probability, if outputs are ±1 plus Gaussian noise of variance `noise_`."""
        scores = self.decision_function(X)
        scores = scores if scores.ndim == 2 else np.stack([0 * scores, scores], axis=1)
        return softmax(2 * scores / max(self.noise_, _LEAST_NOISE), axis=1)

    def predict(self, X: Any) -> Array:
        scores = self.decision_function(X)
        return self.classes_[
            scores.argmax(axis=1) if scores.ndim == 2 else (scores > 0).astype(int)
        ]


class Regressor(RegressorMixin, Estimator):
    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any) -> Any:
        X, y = validate_data(
            self, X, y, dtype=np.float64, y_numeric=True, multi_output=True, ensure_min_samples=2
        )
        y = np.asarray(y, float)
        self.target_mean_, self.target_std_ = y.mean(axis=0), y.std(axis=0)
        targets = Standardiser.of(y)(y).reshape(len(y), -1)
        return self._fit(self._given_network(X.shape[1]), X, targets)

    def predict(self, X: Any) -> Any:
        return self._spread(self._outputs(self._standardised(X))) + self.target_mean_

    def _spread(self, outputs: Floats) -> Floats:
        """Outputs in the shape and scale of y."""
        return outputs.reshape(len(outputs), *np.shape(self.target_mean_)) * self.target_std_
