"""Estimators that predict with the forecast, and train nothing."""

from collections.abc import Collection
from typing import Any, ClassVar

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._checks import positive_number
from wideqnn._estimators.base import Classifier, Estimator, Regressor
from wideqnn._forecast.forecast import Forecast
from wideqnn._forecast.gaussian import Gaussian
from wideqnn._forecast.tuning import best_scale, forecast_at
from wideqnn._models.network import Network
from wideqnn.circuits import brickwork


class Forecasting(Estimator):
    """An estimator whose input scale and training time come from a forecast."""

    qubits: int
    layers: int
    input_scale: float | None

    def _forecast(self, given: Network | None, X: Floats, targets: Floats, seed: int) -> Forecast:
        network = self._placed(given or Network(brickwork(self.qubits, self.layers, X.shape[1])))
        if self.input_scale is None:
            self.input_scale_ = best_scale(network, X, targets, seed) if self.rescale else 1.0
        else:
            self.input_scale_ = positive_number(self.input_scale, "input_scale")
        forecast = forecast_at(network, self.input_scale_ * X, targets, seed)
        self.noise_ = float(forecast.validation.errors.min())
        return forecast


class _InfiniteWidth(Forecasting):
    fitted_fields: ClassVar[tuple[str, ...]] = ("forecast_", "time_", "input_scale_")

    def __init__(
        self,
        circuit: Any = None,
        *,
        qubits: int = 1000,
        layers: int = 4,
        input_scale: float | None = None,
        time: float | None = None,
        rescale: bool = True,
        keep: Collection[str | int] = (),
        random_state: Any = 0,
        device: str = "cpu",
    ) -> None:
        self.device = device
        self.rescale = rescale
        self.keep = keep
        self.circuit, self.qubits, self.layers = circuit, qubits, layers
        self.input_scale, self.time, self.random_state = input_scale, time, random_state

    def _fit_targets(self, given: Network | None, X: Floats, targets: Floats, seed: int) -> None:
        self.forecast_ = self._forecast(given, X, targets, seed)
        self.time_ = self.forecast_.best_time if self.time is None else self.time
        times, errors = self.forecast_.validation
        self.noise_ = float(np.interp(self.time_, times, errors))

    def _gaussian(self, X: Floats) -> Gaussian:
        return self.forecast_.predict(self.input_scale_ * X, self.time_)

    def _outputs(self, X: Floats) -> Floats:
        return self._gaussian(X).mean


class InfiniteWidthClassifier(Classifier, _InfiniteWidth):
    """The mean of infinitely many trained wide networks, from the exact kernels.

    `circuit` is a `Circuit`, a `Network`, or a function of the number of features; by default it is
    `brickwork(qubits, layers)`. Inputs are standardised and multiplied by `input_scale`. That and
    the training `time` are cross-validated unless given. Fitted: `forecast_`, `input_scale_`, `time_`.
    """


class InfiniteWidthRegressor(Regressor, _InfiniteWidth):
    """As `InfiniteWidthClassifier`, for one or several quantities."""

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """With `return_std`, also how much single trained networks differ; that is not the noise."""
        if not return_std:
            return super().predict(X)
        gaussian = self._gaussian(self._inputs(X))
        return self.target_.restore(gaussian.mean), self.target_.restore_spread(gaussian.std)
