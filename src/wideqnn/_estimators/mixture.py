"""Estimators that train mixtures of small circuits."""

import math
from collections.abc import Collection
from typing import ClassVar

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._checks import positive_number
from wideqnn._circuit.circuit import Circuit
from wideqnn._circuit.observables import Projector
from wideqnn._data.preparation import CircuitLike
from wideqnn._errors import InputError
from wideqnn._estimators.base import Classifier, Estimator, Fitting, Regressor
from wideqnn._estimators.docstrings import documented
from wideqnn._estimators.weights import ClassWeight
from wideqnn._forecast.stopping import FOLDS
from wideqnn._meanfield.mixture import Mixture
from wideqnn._models.model import shapes_of
from wideqnn._models.network import Network
from wideqnn._recipe.answer import network_outputs
from wideqnn._recipe.limit import HeldOut
from wideqnn._recipe.pilot import split_into_folds
from wideqnn._recipe.problem import Problem
from wideqnn._training.optimizers import Adam, Optimizer
from wideqnn._training.record import Run
from wideqnn._training.train import train

_RATE = 0.03
_BATCH = 128
_MOST_STEPS = 1000
_RECORD_EVERY = 10
_FEWEST_VALIDATED = 50  # rows, for the held-out fifth to choose when to stop
_ENOUGH_HELD_OUT = 200  # rows, to calibrate probabilities
_EXPERT_QUBITS = 6
_EXPERT_LAYERS = 3


class _Mixture(Estimator):
    """A mixture with one output is trained once for each column of targets, as an ensemble."""

    fitted_fields: ClassVar[tuple[str, ...]] = (
        "model_",
        "theta_",
        "optimizer_",
        "loss_curve_",
        "input_scale_",
    )

    def __init__(
        self,
        circuit: CircuitLike | None = None,
        *,
        experts: int = 64,
        input_scale: float | None = None,
        optimizer: Optimizer | None = None,
        rescale: bool = True,
        keep: Collection[str | int] = (),
        random_state: int | np.random.RandomState | None = 0,
        device: str = "cpu",
    ) -> None:
        self.circuit = circuit
        self.experts = experts
        self.input_scale = input_scale
        self.optimizer = optimizer
        self.rescale = rescale
        self.keep = keep
        self.random_state = random_state
        self.device = device

    def _default_network(self, inputs: int) -> Network:
        """(1, x) as amplitudes, in as many registers as fit.

        A mixture of these is a ratio of polynomials in x, of degree two for each register.
        """
        size = inputs.bit_length()
        qubits = size * max(min(_EXPERT_QUBITS // size, 3), 1)
        circuit = Circuit(qubits, inputs, _EXPERT_LAYERS * qubits)
        each = np.arange(qubits)
        for register in each.reshape(-1, size):
            circuit.prepare_state([1.0, *circuit.inputs], register, normalize=True)
        for layer, weights in enumerate(circuit.weights.reshape(_EXPERT_LAYERS, qubits)):
            if layer:
                circuit.cx(each[:-1], each[1:])
            circuit.ry(weights, each)
        return Network(circuit, Projector("0" * qubits), norm=2.0**-qubits)

    def _fit_targets(self, fitting: Fitting) -> HeldOut | None:
        if not isinstance(expert := fitting.problem.network, Network):
            raise InputError("An expert must be a Circuit or a Network, not a Head.")
        self.model_ = Mixture(expert, self.experts)
        self.input_scale_ = self._scale(fitting.problem.X.shape[1])
        problem = fitting.problem.scaled(None, self.input_scale_)
        rows = len(problem.X)
        usual = Adam(_RATE, min(200 + rows, _MOST_STEPS), batch_size=_BATCH)
        self.optimizer_ = self.optimizer or usual
        stops_early = self.optimizer is None and rows >= _FEWEST_VALIDATED
        held_out = None
        if stops_early or self.task == "classification":
            steps, held_out = self._validate(problem, fitting.seed, stops_early)
            if stops_early:
                self.optimizer_ = Adam(_RATE, max(steps, 1), batch_size=_BATCH)
        run = self._train(problem, fitting.seed)
        self.theta_ = run.theta
        self.loss_curve_ = run.loss.sum(axis=0)
        return held_out

    def _scale(self, inputs: int) -> float:
        if self.input_scale is not None:
            return positive_number(self.input_scale, "input_scale")
        if not self.rescale:
            return 1.0
        return 0.7 / math.sqrt(inputs) if self.circuit is None else 0.5

    def _validate(self, problem: Problem, seed: int, stops_early: bool) -> tuple[int, HeldOut]:
        """Train without a fifth of the rows, and again until enough rows have been held out.

        It returns the best or the last step, and the held-out outputs then.
        """
        rows = len(problem.X)
        folds = min(math.ceil(_ENOUGH_HELD_OUT * FOLDS / rows), FOLDS)
        folds = folds if self.task == "classification" else 1
        splits = split_into_folds(problem, rows, folds)
        recorded = []
        for kept, held in splits:
            run = self._train(problem.take(kept), seed, record=problem.X[held])
            assert run.predictions is not None
            by_step = np.moveaxis(run.predictions, 0, 2)
            recorded.append(by_step.reshape(len(run.recorded), len(held), -1))
        # An optimiser that chooses its own steps leaves only the ends of its runs to compare.
        outputs = np.hstack([record if stops_early else record[-1:] for record in recorded])
        held_rows = np.concatenate([held for _, held in splits])
        held_out = problem.take(held_rows)
        squares = np.square(outputs - held_out.targets).mean(axis=2)
        best = int(np.average(squares, axis=1, weights=held_out.weights).argmin())
        return int(run.recorded[best]), HeldOut(held_rows, outputs[best])

    def _train(self, problem: Problem, seed: int, record: Floats | None = None) -> Run:
        y = problem.targets
        if self.model_.num_outputs == 1:
            y = y.T.reshape(problem.copies, *shapes_of(self.model_).of_values(len(y)))
        return train(
            self.model_,
            problem.X,
            y,
            self.model_.init(seed, size=problem.copies),
            self.optimizer_,
            sample_weight=problem.weights,
            seed=seed,
            record=record,
            record_every=1 if record is None else _RECORD_EVERY,
        ).completed()

    def _outputs(self, X: Floats) -> Floats:
        return network_outputs(self.model_, self.theta_, self.input_scale_ * X)


@documented
class MixtureClassifier(Classifier, _Mixture):
    """Classify with a mixture of small circuits; one mixture a class if there are over two.

    Parameters
    ----------
    {expert}
    {class_weight}
    {shared}

    Attributes
    ----------
    {trained_attributes}
    {class_attributes}

    Examples
    --------
    >>> from wideqnn.estimators import MixtureClassifier
    >>> X = [[-2.0], [-1.5], [-1.0], [1.0], [1.5], [2.0]]
    >>> MixtureClassifier(experts=8).fit(X, [0, 0, 0, 1, 1, 1]).predict([[-1.2], [1.2]])
    array([0, 1])
    """

    def __init__(
        self,
        circuit: CircuitLike | None = None,
        *,
        experts: int = 64,
        input_scale: float | None = None,
        optimizer: Optimizer | None = None,
        class_weight: ClassWeight | None = None,
        rescale: bool = True,
        keep: Collection[str | int] = (),
        random_state: int | np.random.RandomState | None = 0,
        device: str = "cpu",
    ) -> None:
        super().__init__(
            circuit,
            experts=experts,
            input_scale=input_scale,
            optimizer=optimizer,
            rescale=rescale,
            keep=keep,
            random_state=random_state,
            device=device,
        )
        self.class_weight = class_weight


@documented
class MixtureRegressor(Regressor, _Mixture):
    """Predict one or several quantities with a mixture of small circuits for each.

    Parameters
    ----------
    {expert}
    {shared}

    Attributes
    ----------
    {trained_attributes}
    """
