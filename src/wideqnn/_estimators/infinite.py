"""Estimators that predict with the forecast, and train nothing."""

from collections.abc import Collection
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from wideqnn._arrays import Floats
from wideqnn._checks import positive_number
from wideqnn._data.preparation import CircuitLike
from wideqnn._estimators.base import Classifier, Estimator, Fitting, Regressor
from wideqnn._estimators.docstrings import documented
from wideqnn._estimators.weights import ClassWeight
from wideqnn._forecast.forecast import Forecast
from wideqnn._forecast.gaussian import Gaussian
from wideqnn._models.network import Network
from wideqnn._recipe.inputs import InputMap, circuit_inputs, propose_maps
from wideqnn._recipe.limit import HeldOut, held_out_outputs, search_by_forecast, validated_rows
from wideqnn.circuits import brickwork


class _InfiniteWidth(Estimator):
    fitted_fields: ClassVar[tuple[str, ...]] = ("forecast_", "time_", "input_scale_", "input_map_")

    input_map_: InputMap | None = None
    forecast_: Forecast

    def __init__(
        self,
        circuit: CircuitLike | None = None,
        *,
        qubits: int = 1000,
        layers: int = 4,
        input_scale: float | None = None,
        time: float | None = None,
        select_features: bool = True,
        rescale: bool = True,
        keep: Collection[str | int] = (),
        random_state: int | np.random.RandomState | None = 0,
        device: str = "cpu",
    ) -> None:
        self.circuit = circuit
        self.qubits = qubits
        self.layers = layers
        self.input_scale = input_scale
        self.time = time
        self.select_features = select_features
        self.rescale = rescale
        self.keep = keep
        self.random_state = random_state
        self.device = device

    def _default_network(self, inputs: int) -> Network:
        return Network(brickwork(self.qubits, self.layers, inputs))

    def _fit_targets(self, fitting: Fitting) -> HeldOut | None:
        problem = fitting.problem
        forecast = None
        self.input_map_ = None
        if self.input_scale is None and self.rescale:
            maps = propose_maps(problem.X, problem.targets) if self.select_features else []
            best, results = search_by_forecast(problem, maps, reachable=False)
            self.input_map_ = results[best].input_map
            self.input_scale_ = results[best].scale
            forecast = results[best].forecast
        else:
            scale = 1.0 if self.input_scale is None else self.input_scale
            self.input_scale_ = positive_number(scale, "input_scale")
        problem = problem.scaled(self.input_map_, self.input_scale_)
        self.forecast_ = forecast = forecast or problem.normalized(for_forecast=True).forecast()
        self.time_ = forecast.best_time if self.time is None else self.time
        if self.task == "regression":
            return None
        rows = np.arange(len(problem.X))
        if forecast.rank < len(rows) * forecast.network.num_outputs:
            rows = validated_rows(problem)
            forecast = problem.take(rows)._replace(network=forecast.network).forecast()
        return HeldOut(rows, held_out_outputs(forecast, self.time_, single=False))

    def _gaussian(self, X: Floats) -> Gaussian:
        inputs = circuit_inputs(X, self.input_map_, self.input_scale_)
        return self.forecast_.predict(inputs, self.time_)

    def _outputs(self, X: Floats) -> Floats:
        return self._gaussian(X).mean


@documented
class InfiniteWidthClassifier(Classifier, _InfiniteWidth):
    """Classify by the mean of infinitely many trained wide networks. Nothing is really trained.

    It is the limit at its best, whether or not real training could reach that; `QNNClassifier` and
    `wq.assess` keep to what it can. Its model file holds the training rows.

    Parameters
    ----------
    {circuit}
    {size}
    {input_scale}
    {time}
    {select_features}
    {class_weight}
    {shared}

    Attributes
    ----------
    {forecast_attributes}
    {class_attributes}

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from wideqnn.estimators import InfiniteWidthClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> InfiniteWidthClassifier().fit(X, y).predict(X[[0, 60, 120]])
    array([0, 1, 2])
    """

    def __init__(
        self,
        circuit: CircuitLike | None = None,
        *,
        qubits: int = 1000,
        layers: int = 4,
        input_scale: float | None = None,
        time: float | None = None,
        select_features: bool = True,
        class_weight: ClassWeight | None = None,
        rescale: bool = True,
        keep: Collection[str | int] = (),
        random_state: int | np.random.RandomState | None = 0,
        device: str = "cpu",
    ) -> None:
        super().__init__(
            circuit,
            qubits=qubits,
            layers=layers,
            input_scale=input_scale,
            time=time,
            select_features=select_features,
            rescale=rescale,
            keep=keep,
            random_state=random_state,
            device=device,
        )
        self.class_weight = class_weight


@documented
class InfiniteWidthRegressor(Regressor, _InfiniteWidth):
    """Predict one or several quantities by the mean of infinitely many trained wide networks.

    Nothing is really trained. It is the limit at its best, whether or not real training could reach
    that; `QNNRegressor` and `wq.assess` keep to what it can. Its model file holds the training rows.

    Parameters
    ----------
    {circuit}
    {size}
    {input_scale}
    {time}
    {select_features}
    {shared}

    Attributes
    ----------
    {forecast_attributes}

    Examples
    --------
    >>> import numpy as np
    >>> from wideqnn.estimators import InfiniteWidthRegressor
    >>> X = np.linspace(0, 3, 30)[:, None]
    >>> InfiniteWidthRegressor().fit(X, np.sin(X[:, 0])).predict([[1.0]]).round(2)
    array([0.84])
    """

    def predict(self, X: ArrayLike, return_std: bool = False) -> Floats | tuple[Floats, Floats]:  # type: ignore[override]
        """Predict the quantities.

        Parameters
        ----------
        X : array_like or DataFrame of shape (n, n_features_in_)
            The rows. A DataFrame's columns are matched by name.
        return_std : bool
            Whether to add how much single trained networks differ. That is not the data's noise.

        Returns
        -------
        mean : ndarray of shape (n,) or (n, targets)
            The predictions, in the units of the training targets.
        std : ndarray of the same shape
            The standard deviation between networks, only with `return_std`.
        """
        if not return_std:
            return super().predict(X)
        gaussian = self._gaussian(self._inputs(X))
        return self.target_.restore(gaussian.mean), self.target_.restore_spread(gaussian.std)
