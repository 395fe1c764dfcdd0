"""Estimators that predict with the forecast, and train nothing."""

from dataclasses import dataclass, field
from typing import ClassVar

from numpy.typing import ArrayLike

from wideqnn._arrays import Floats
from wideqnn._estimators.base import Classifier, Fitting, Regressor
from wideqnn._estimators.brickwork import BrickworkEstimator, choices_of, read_inputs_as
from wideqnn._estimators.docstrings import estimator
from wideqnn._forecast.forecast import Forecast
from wideqnn._forecast.gaussian import Gaussian
from wideqnn._recipe.by_forecast import ForecastJudge
from wideqnn._recipe.normalizing import normalized
from wideqnn._recipe.validation import HeldOut, best_trial


@dataclass(eq=False, repr=False, kw_only=True)
class _InfiniteWidth(BrickworkEstimator):
    fitted_fields: ClassVar[tuple[str, ...]] = ("forecast_", "time_", "input_scale_")

    qubits: int = 1000
    time: float | None = None

    forecast_: Forecast = field(init=False)

    def _fit_targets(self, fitting: Fitting) -> HeldOut | None:
        problem = fitting.problem
        judge = ForecastJudge(problem, method=None, time=self.time)
        best = best_trial(judge.table(choices_of(self, problem)))
        read_inputs_as(self, best.candidate)
        if judge.share_of_rows == 1:
            self.forecast_ = judge.forecast(best.candidate)
        else:
            self.forecast_ = normalized(best.candidate.applied_to(problem), exactly=True).forecast()
        self.time_ = self.forecast_.best_time if self.time is None else self.time
        return best.held_out

    def _gaussian(self, X: Floats) -> Gaussian:
        return self.forecast_.predict(self._circuit_inputs(X), self.time_)

    def _outputs(self, X: Floats) -> Floats:
        return self._gaussian(X).mean


@estimator
class InfiniteWidthClassifier(Classifier, _InfiniteWidth):
    """Classify by the mean of infinitely many trained wide networks. Nothing is really trained.

    It is the limit at its best, whether or not real training could reach that; `QNNClassifier` and
    `wq.assess` keep to what it can. Its model file holds the training rows.

    Parameters
    ----------
    {circuit}
    {shared}
    {brickwork}
    {time}
    {class_weight}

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


@estimator
class InfiniteWidthRegressor(Regressor, _InfiniteWidth):
    """Predict one or several quantities by the mean of infinitely many trained wide networks.

    Nothing is really trained. It is the limit at its best, whether or not real training could reach
    that; `QNNRegressor` and `wq.assess` keep to what it can. Its model file holds the training rows.

    Parameters
    ----------
    {circuit}
    {shared}
    {brickwork}
    {time}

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
