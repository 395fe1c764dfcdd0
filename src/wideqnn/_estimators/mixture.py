"""Estimators that train mixtures of small circuits."""

import copy
import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._checks import positive_number
from wideqnn._circuit.circuit import Circuit
from wideqnn._circuit.observables import Projector
from wideqnn._errors import InputError
from wideqnn._estimators.base import Classifier, Estimator, Fitting, Regressor
from wideqnn._estimators.docstrings import estimator
from wideqnn._meanfield.mixture import Mixture
from wideqnn._models.model import shapes_of
from wideqnn._models.network import Network
from wideqnn._recipe.answer import network_outputs
from wideqnn._recipe.candidates import Candidate
from wideqnn._recipe.method import MOST_STEPS
from wideqnn._recipe.problem import LearningProblem
from wideqnn._recipe.validation import HeldOut, Trial, trial_of
from wideqnn._training.optimizers import Adam, Optimizer
from wideqnn._training.record import Run
from wideqnn._training.train import train

# Adam's rate and batch, with which a few hundred steps fit the usual tables.
_RATE = 0.03
_BATCH = 128
_ENOUGH_HELD_OUT = 200  # rows, for a stopping step and the two numbers of a calibration
# The default expert is a state of 64 amplitudes, which a layer for each register entangles.
_EXPERT_QUBITS = 6
_EXPERT_LAYERS = 3


@dataclass(eq=False, repr=False, kw_only=True)
class _Mixture(Estimator):
    """A mixture with one output is trained once for each column of targets, as an ensemble."""

    fitted_fields: ClassVar[tuple[str, ...]] = (
        "model_",
        "theta_",
        "optimizer_",
        "loss_curve_",
        "input_scale_",
    )

    experts: int = 64
    optimizer: Optimizer | None = None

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
        candidate = Candidate(self.input_scale_)
        problem = candidate.applied_to(fitting.problem)
        longest = Adam(_RATE, min(200 + len(problem.X), MOST_STEPS), batch_size=_BATCH)
        self.optimizer_ = copy.copy(self.optimizer) or longest
        held_out = None
        if self.optimizer is None or self.task == "classification":
            trial = self._trial(candidate, problem, fitting.seed)
            held_out = trial.held_out
            if self.optimizer is None:
                self.optimizer_ = Adam(_RATE, max(int(trial.length), 1), batch_size=_BATCH)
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

    def _trial(self, candidate: Candidate, problem: LearningProblem, seed: int) -> Trial:
        """Train on one fold after another, until enough rows have been held out."""
        held_rows = np.zeros(0, int)
        recorded = []
        for train_rows, held in problem.folds()[::-1]:
            run = self._train(problem.take(train_rows), seed, record=problem.X[held])
            assert run.predictions is not None
            by_step = np.moveaxis(run.predictions, 0, 2).reshape(len(run.recorded), len(held), -1)
            recorded.append(by_step)
            held_rows = np.append(held_rows, held)
            if len(held_rows) >= _ENOUGH_HELD_OUT:
                break
        steps = (
            slice(None) if self.optimizer is None else slice(-1, None)
        )  # The user's runs to its end.
        outputs = np.hstack([record[steps] for record in recorded])
        return trial_of(candidate, problem, held_rows, run.recorded[steps].astype(float), outputs)

    def _train(self, problem: LearningProblem, seed: int, record: Floats | None = None) -> Run:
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
            record_every=1 if record is None else 10,
        ).completed()

    def _outputs(self, X: Floats) -> Floats:
        return network_outputs(self.model_, self.theta_, self.input_scale_ * X)


@estimator
class MixtureClassifier(Classifier, _Mixture):
    """Classify with a mixture of small circuits; one mixture a class if there are over two.

    Parameters
    ----------
    {expert}
    {shared}
    {mixture}
    {class_weight}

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


@estimator
class MixtureRegressor(Regressor, _Mixture):
    """Predict one or several quantities with a mixture of small circuits for each.

    Parameters
    ----------
    {expert}
    {shared}
    {mixture}

    Attributes
    ----------
    {trained_attributes}
    """
