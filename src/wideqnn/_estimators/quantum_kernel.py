"""Estimators that hand a quantum kernel to scikit-learn's solvers."""

import math
from collections.abc import Collection, Iterator
from functools import partial
from itertools import combinations, islice
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.kernel_ridge import KernelRidge
from sklearn.svm import SVC

from wideqnn._analysis.arguments import read_circuit, read_one_theta, with_bloch_vectors
from wideqnn._analysis.kernels import (
    KernelName,
    default_gamma,
    fidelity_kernel,
    projected_kernel,
    read_kernel_name,
)
from wideqnn._arrays import Floats
from wideqnn._backends.cpu.threads import run_interruptibly
from wideqnn._checks import positive_number
from wideqnn._circuit.circuit import Circuit
from wideqnn._data.preparation import CircuitLike
from wideqnn._errors import InputError
from wideqnn._estimators.base import Classifier, Estimator, Fitting, Regressor
from wideqnn._estimators.docstrings import documented
from wideqnn._estimators.weights import ClassWeight
from wideqnn._forecast.stopping import FOLDS
from wideqnn._models.network import Network
from wideqnn._recipe.limit import HeldOut
from wideqnn._recipe.pilot import split_into_folds
from wideqnn._recipe.problem import Problem

_SCALES = (0.5, 1.0, 2.0, 4.0)  # over the root of the number of inputs
_PENALTIES = {"classification": (1.0, 10.0, 100.0), "regression": (0.3, 3.0, 30.0, 1e3, 1e5)}
_VALIDATED_ROWS = 600
_DEFAULT_QUBITS = 10


class _Choice(NamedTuple):
    error: float
    scale: float
    penalty: float
    held_out: HeldOut


class _QuantumKernel(Estimator):
    fitted_fields: ClassVar[tuple[str, ...]] = (
        "model_",
        "theta_",
        "input_scale_",
        "C_",
        "gamma_",
        "support_vectors_",
        "dual_coef_",
        "intercept_",
    )

    def __init__(
        self,
        circuit: CircuitLike | None = None,
        *,
        kernel: KernelName = "fidelity",
        theta: ArrayLike | None = None,
        input_scale: float | None = None,
        C: float | None = None,
        gamma: float | None = None,
        rescale: bool = True,
        keep: Collection[str | int] = (),
        random_state: int | np.random.RandomState | None = 0,
        device: str = "cpu",
    ) -> None:
        self.circuit = circuit
        self.kernel = kernel
        self.theta = theta
        self.input_scale = input_scale
        self.C = C
        self.gamma = gamma
        self.rescale = rescale
        self.keep = keep
        self.random_state = random_state
        self.device = device

    def _default_network(self, inputs: int) -> Network:
        """Commuting X rotations on |0…0⟩ are an IQP circuit between its two layers of Hadamards."""
        is_wide = read_kernel_name(self.kernel) == "projected"
        qubits = inputs if is_wide else max(min(inputs, _DEFAULT_QUBITS), inputs.bit_length())
        circuit = Circuit(qubits, inputs)
        each = np.arange(qubits)
        x = circuit.inputs
        circuit.rx(x[:qubits], each)
        circuit.rxx(x[: qubits - 1] * x[1:qubits] / 2, each[:-1], each[1:])
        subsets = (chosen for size in range(2, qubits + 1) for chosen in combinations(each, size))
        for index, chosen in enumerate(islice(subsets, inputs - qubits), start=qubits):
            circuit.pauli_rotation(x[index], "X" * len(chosen), list(chosen))
        return Network(circuit)

    def _fit_targets(self, fitting: Fitting) -> HeldOut | None:
        problem = fitting.problem
        if not isinstance(problem.network, Network):
            raise InputError("A quantum kernel needs a circuit or a network, and not a Head.")
        self.model_ = problem.network
        function = read_circuit(self.model_)
        if self.theta is None and function.num_weights:
            self.theta_ = self.model_.init(fitting.seed, size=1)
        else:
            self.theta_ = read_one_theta(function, self.theta).copy()
        some = problem.some_rows(_VALIDATED_ROWS)
        best = min(self._choices(problem.take(some)), key=lambda choice: round(choice.error, 9))
        self.input_scale_ = best.scale
        self.C_ = best.penalty
        X = best.scale * problem.X
        self.gamma_ = self._gamma(X)
        coefficients, self.intercept_ = self._solve(
            self._kernel(X, None, self.gamma_), problem, self.C_
        )
        is_used = coefficients.any(axis=1)
        self.support_vectors_ = X[is_used]
        self.dual_coef_ = coefficients[is_used]
        return HeldOut(some[best.held_out.rows], best.held_out.outputs)

    def _choices(self, problem: Problem) -> Iterator[_Choice]:
        """Each scale and penalty that may be chosen, the smoothest first, with its held-out outputs."""
        scales = (
            [scale / math.sqrt(problem.X.shape[1]) for scale in _SCALES] if self.rescale else [1.0]
        )
        if self.input_scale is not None:
            scales = [positive_number(self.input_scale, "input_scale")]
        # The solvers multiply C by each row's weight, and the weights' scale must not matter.
        mean_weight = 1.0 if problem.weights is None else float(problem.weights.mean())
        penalties = [penalty / mean_weight for penalty in _PENALTIES[self.task]]
        if self.C is not None:
            penalties = [positive_number(self.C, "C")]
        splits = split_into_folds(problem, len(problem.X), FOLDS)
        rows = np.concatenate([held for _, held in splits])
        held_out = problem.take(rows)
        for scale in scales:
            X = scale * problem.X
            kernel = self._kernel(X, None, self._gamma(X))
            for penalty in penalties:
                parts = []
                for kept, held in splits:
                    block = kernel[np.ix_(kept, kept)]
                    coefficients, intercept = self._solve(block, problem.take(kept), penalty)
                    parts.append(kernel[np.ix_(held, kept)] @ coefficients + intercept)
                outputs = np.vstack(parts)
                yield _Choice(
                    _error(outputs, held_out, self.task), scale, penalty, HeldOut(rows, outputs)
                )

    def _gamma(self, X: Floats) -> float:
        if self.gamma is not None:
            return positive_number(self.gamma, "gamma")
        if read_kernel_name(self.kernel) == "fidelity":
            return 1.0
        return default_gamma(
            with_bloch_vectors(read_circuit(self.model_)).values(self.theta_, X)[0]
        )

    def _kernel(self, X: Floats, X2: Floats | None, gamma: float) -> Floats:
        if read_kernel_name(self.kernel) == "fidelity":
            return fidelity_kernel(self.model_, X, X2, self.theta_[0])
        return projected_kernel(self.model_, X, X2, self.theta_[0], gamma)

    def _solve(self, kernel: Floats, problem: Problem, penalty: float) -> tuple[Floats, Floats]:
        """The coefficients (n, columns) and the intercepts. Each class is set against the rest."""
        targets = problem.targets
        intercept = np.average(targets, axis=0, weights=problem.weights)
        if self.task == "regression":
            ridge = KernelRidge(alpha=1 / penalty, kernel="precomputed")
            run_interruptibly(partial(ridge.fit, kernel, targets - intercept, problem.weights))
            return ridge.dual_coef_, intercept
        coefficients = np.zeros(targets.shape)
        for column in np.flatnonzero(np.ptp(targets, axis=0)):  # A fold may lack a class.
            machine = SVC(C=penalty, kernel="precomputed")
            run_interruptibly(partial(machine.fit, kernel, targets[:, column], problem.weights))
            coefficients[machine.support_, column] = machine.dual_coef_[0]
            intercept[column] = machine.intercept_[0]
        return coefficients, intercept

    def _outputs(self, X: Floats) -> Floats:
        kernel = self._kernel(self.input_scale_ * X, self.support_vectors_, self.gamma_)
        return kernel @ self.dual_coef_ + self.intercept_


def _error(outputs: Floats, rows: Problem, task: str) -> float:
    """For classes, an output beyond the margin is no error."""
    outputs = np.clip(outputs, -1, 1) if task == "classification" else outputs
    squares = np.square(outputs - rows.targets).mean(axis=1)
    return float(np.average(squares, weights=rows.weights))


@documented
class QuantumKernelClassifier(Classifier, _QuantumKernel):
    """Classify with a support vector machine on a quantum kernel; one a class if there are over two.

    Parameters
    ----------
    {kernel_parameters}
    {class_weight}
    {shared}

    Attributes
    ----------
    {kernel_attributes}
    {class_attributes}

    Examples
    --------
    >>> from wideqnn.estimators import QuantumKernelClassifier
    >>> X = [[-2.0], [-1.5], [-1.0], [1.0], [1.5], [2.0]]
    >>> QuantumKernelClassifier().fit(X, [0, 0, 0, 1, 1, 1]).predict([[-1.2], [1.2]])
    array([0, 1])
    """

    def __init__(
        self,
        circuit: CircuitLike | None = None,
        *,
        kernel: KernelName = "fidelity",
        theta: ArrayLike | None = None,
        input_scale: float | None = None,
        C: float | None = None,
        gamma: float | None = None,
        class_weight: ClassWeight | None = None,
        rescale: bool = True,
        keep: Collection[str | int] = (),
        random_state: int | np.random.RandomState | None = 0,
        device: str = "cpu",
    ) -> None:
        super().__init__(
            circuit,
            kernel=kernel,
            theta=theta,
            input_scale=input_scale,
            C=C,
            gamma=gamma,
            rescale=rescale,
            keep=keep,
            random_state=random_state,
            device=device,
        )
        self.class_weight = class_weight


@documented
class QuantumKernelRegressor(Regressor, _QuantumKernel):
    """Predict one or several quantities by ridge regression on a quantum kernel.

    Parameters
    ----------
    {kernel_parameters}
    {shared}

    Attributes
    ----------
    {kernel_attributes}
    """
