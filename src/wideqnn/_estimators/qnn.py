"""Estimators that train real networks, by the library's one recipe."""

import math
import warnings
from collections.abc import Collection
from typing import ClassVar

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._data.preparation import CircuitLike
from wideqnn._errors import InputError, UnfinishedWarning
from wideqnn._estimators.base import Classifier, Estimator, Fitting, Regressor
from wideqnn._estimators.docstrings import documented
from wideqnn._estimators.weights import ClassWeight
from wideqnn._models.head import Head
from wideqnn._models.network import Network
from wideqnn._recipe.answer import network_outputs
from wideqnn._recipe.inputs import InputMap, circuit_inputs
from wideqnn._recipe.limit import HeldOut
from wideqnn._recipe.method import MOST_STEPS, LossLike, Method, OptimizerName, final_time
from wideqnn._recipe.recipe import Recipe, Trained, choose_recipe
from wideqnn._training.optimizers import Optimizer
from wideqnn.circuits import brickwork


class QNN(Estimator):
    fitted_fields: ClassVar[tuple[str, ...]] = (
        "model_",
        "theta_",
        "optimizer_",
        "loss_curve_",
        "input_scale_",
        "input_map_",
        "time_",
    )

    model_: Network | Head
    theta_: Floats
    optimizer_: Optimizer
    loss_curve_: Floats
    input_scale_: float
    input_map_: InputMap | None = None
    time_: float = math.nan  # A file of version 1 does not have it.

    def __init__(
        self,
        circuit: CircuitLike | None = None,
        *,
        qubits: int = 256,
        layers: int = 4,
        input_scale: float | None = None,
        optimizer: Optimizer | OptimizerName | None = None,
        loss: LossLike | None = None,
        learning_rate: float | None = None,
        steps: int | None = None,
        batch_size: int | None = None,
        max_steps: int = MOST_STEPS,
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
        self.optimizer = optimizer
        self.loss = loss
        self.learning_rate = learning_rate
        self.steps = steps
        self.batch_size = batch_size
        self.max_steps = max_steps
        self.select_features = select_features
        self.rescale = rescale
        self.keep = keep
        self.random_state = random_state
        self.device = device

    def _default_network(self, inputs: int) -> Network:
        return Network(brickwork(self.qubits, self.layers, inputs))

    def _fit_targets(self, fitting: Fitting) -> HeldOut | None:
        if fitting.problem.has_only_averages:
            fitting.problem.body.plan()  # A circuit that cannot be trained says so before any search.
        recipe = recipe_of(self, fitting, needs_held_out=self.task == "classification")
        adopt(self, recipe, recipe.train(fitting.seed))
        return recipe.held_out

    def _outputs(self, X: Floats) -> Floats:
        inputs = circuit_inputs(X, self.input_map_, self.input_scale_)
        return network_outputs(self.model_, self.theta_, inputs)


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
    scale = (
        1.0 if estimator.input_scale is None and not estimator.rescale else estimator.input_scale
    )
    return choose_recipe(
        fitting.problem,
        method,
        scale,
        select_features=estimator.select_features,
        needs_held_out=needs_held_out,
    )


def adopt(estimator: QNN, recipe: Recipe, trained: Trained) -> None:
    """Give the estimator the network that the recipe has trained."""
    estimator.model_ = recipe.network
    estimator.input_map_ = recipe.input_map
    estimator.input_scale_ = recipe.input_scale
    estimator.theta_ = trained.theta
    estimator.optimizer_ = trained.optimizer
    estimator.loss_curve_ = trained.loss_curve
    estimator.time_ = trained.time
    if not trained.is_complete and recipe.method.name:  # A user's own optimiser has warned.
        share = trained.time / final_time(trained.optimizer)
        message = (
            f"Training ran out of steps after {trained.steps}, at {share:.0%} of the training "
            "that was planned. Raise max_steps."
        )
        warnings.warn(message, UnfinishedWarning, stacklevel=5)


@documented
class QNNClassifier(Classifier, QNN):
    """Classify with a real network of any width, trained exactly.

    The input scale and the length of training are validated on the training rows, among those that
    real training can reach. `wq.assess` tells beforehand what this estimator will score.

    Parameters
    ----------
    {circuit}
    {size}
    {input_scale}
    {training}
    {select_features}
    {class_weight}
    {shared}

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

    def __init__(
        self,
        circuit: CircuitLike | None = None,
        *,
        qubits: int = 256,
        layers: int = 4,
        input_scale: float | None = None,
        optimizer: Optimizer | OptimizerName | None = None,
        loss: LossLike | None = None,
        learning_rate: float | None = None,
        steps: int | None = None,
        batch_size: int | None = None,
        max_steps: int = MOST_STEPS,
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
            optimizer=optimizer,
            loss=loss,
            learning_rate=learning_rate,
            steps=steps,
            batch_size=batch_size,
            max_steps=max_steps,
            select_features=select_features,
            rescale=rescale,
            keep=keep,
            random_state=random_state,
            device=device,
        )
        self.class_weight = class_weight


@documented
class QNNRegressor(Regressor, QNN):
    """Predict one or several quantities with a real network of any width, trained exactly.

    The input scale and the length of training are validated on the training rows, among those that
    real training can reach. `wq.assess` tells beforehand what this estimator will score.

    Parameters
    ----------
    {circuit}
    {size}
    {input_scale}
    {training}
    {select_features}
    {shared}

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
