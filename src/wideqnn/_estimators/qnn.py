"""Estimators that train real networks, by the library's one recipe."""

import copy
import math
import warnings
from dataclasses import dataclass, field
from typing import ClassVar

from wideqnn._arrays import Floats
from wideqnn._errors import InputError, UnfinishedWarning
from wideqnn._estimators.base import Classifier, Fitting, Regressor
from wideqnn._estimators.brickwork import BrickworkEstimator, choices_of, read_inputs_as
from wideqnn._estimators.docstrings import estimator
from wideqnn._models.head import Head
from wideqnn._models.network import Network
from wideqnn._recipe.answer import network_outputs
from wideqnn._recipe.method import MOST_STEPS, LossLike, Method, OptimizerName, final_time
from wideqnn._recipe.recipe import Recipe, Trained, choose_recipe
from wideqnn._recipe.validation import HeldOut
from wideqnn._training.optimizers import Optimizer


@dataclass(eq=False, repr=False, kw_only=True)
class QNN(BrickworkEstimator):
    fitted_fields: ClassVar[tuple[str, ...]] = (
        "model_",
        "theta_",
        "optimizer_",
        "loss_curve_",
        "input_scale_",
        "loss_",
        "time_",
    )

    optimizer: Optimizer | OptimizerName | None = None
    loss: LossLike | None = None
    learning_rate: float | None = None
    steps: int | None = None
    batch_size: int | None = None
    max_steps: int = MOST_STEPS

    model_: Network | Head = field(init=False)
    theta_: Floats = field(init=False)
    optimizer_: Optimizer = field(init=False)
    loss_curve_: Floats = field(init=False)
    # Earlier model files do not have these.
    loss_: LossLike | None = field(init=False, default=None)
    time_: float = field(init=False, default=math.nan)

    def _fit_targets(self, fitting: Fitting) -> HeldOut | None:
        fitting.problem.check_trainable()
        recipe = recipe_of(self, fitting, needs_held_out=self.task == "classification")
        adopt(self, recipe, recipe.train(fitting.seed))
        return recipe.held_out

    def _outputs(self, X: Floats) -> Floats:
        return network_outputs(self.model_, self.theta_, self._circuit_inputs(X))


def recipe_of(estimator: QNN, fitting: Fitting, needs_held_out: bool) -> Recipe:
    """The recipe that these parameters lead to on these rows."""
    method = Method(
        estimator.optimizer,
        estimator.loss,
        estimator.learning_rate,
        estimator.steps,
        estimator.batch_size,
        estimator.max_steps,
    )
    if estimator.task == "regression" and estimator.loss in ("logistic", "softmax"):
        raise InputError(
            f"The {estimator.loss} loss is for classes, but this is a regression. Use the "
            "squared loss."
        )
    choices = choices_of(estimator, fitting.problem)
    return choose_recipe(fitting.problem, method, choices, needs_held_out=needs_held_out)


def adopt(estimator: QNN, recipe: Recipe, trained: Trained) -> None:
    """Give the estimator the network that the recipe has trained."""
    estimator.model_ = recipe.network
    read_inputs_as(estimator, recipe.candidate)
    estimator.theta_ = trained.theta
    estimator.optimizer_ = copy.copy(
        trained.optimizer
    )  # It may be the user's own, which can change.
    estimator.loss_ = recipe.method.loss or "squared"
    estimator.loss_curve_ = trained.loss_curve
    estimator.time_ = trained.time
    if not trained.is_complete and recipe.method.name:  # A user's own optimiser has warned.
        share = trained.time / final_time(trained.optimizer)
        message = (
            f"Training ran out of steps after {trained.steps}, at {share:.0%} of the training "
            "that was planned. Raise max_steps."
        )
        warnings.warn(message, UnfinishedWarning, stacklevel=5)


@estimator
class QNNClassifier(Classifier, QNN):
    """Classify with a real network of any width, trained exactly.

    The input scale and the length of training are cross-validated on the training rows. `wq.assess`
    tells beforehand what this estimator will score.

    Parameters
    ----------
    {circuit}
    {shared}
    {brickwork}
    {training}
    {class_weight}

    Attributes
    ----------
    {trained_attributes}
    {recipe_attributes}
    {class_attributes}

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from wideqnn.estimators import QNNClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> QNNClassifier(input_scale=0.3).fit(X, y).predict(X[[0, 60, 120]])
    array([0, 1, 2])
    """


@estimator
class QNNRegressor(Regressor, QNN):
    """Predict one or several quantities with a real network of any width, trained exactly.

    The input scale and the length of training are cross-validated on the training rows. `wq.assess`
    tells beforehand what this estimator will score.

    Parameters
    ----------
    {circuit}
    {shared}
    {brickwork}
    {training}

    Attributes
    ----------
    {trained_attributes}
    {recipe_attributes}

    Examples
    --------
    >>> import numpy as np
    >>> from wideqnn.estimators import QNNRegressor
    >>> X = np.linspace(0, 3, 30)[:, None]
    >>> QNNRegressor(input_scale=0.5).fit(X, np.sin(X[:, 0])).predict([[1.0]]).round(1)
    array([0.8])
    """
