"""Estimators that hand a quantum kernel to scikit-learn's solvers."""

import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import combinations, islice
from typing import ClassVar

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
from wideqnn._backends.threads import run_interruptibly
from wideqnn._checks import positive_number
from wideqnn._circuit.circuit import Circuit
from wideqnn._data.split import Fold
from wideqnn._errors import InputError
from wideqnn._estimators.base import Classifier, Estimator, Fitting, Regressor
from wideqnn._estimators.docstrings import estimator
from wideqnn._models.network import Network
from wideqnn._recipe.candidates import Candidate
from wideqnn._recipe.problem import LearningProblem
from wideqnn._recipe.validation import HeldOut, Trial, best_trial, mean_squares, trial_of

# Over the root of the number of inputs, so that the kernel between two rows goes from near 1 to near 0.
_SCALES = (0.5, 1.0, 2.0, 4.0)
# Ridge regression on targets without noise wants far less regularisation than a margin does.
_PENALTIES = {"classification": (1.0, 10.0, 100.0), "regression": (0.3, 3.0, 30.0, 1e3, 1e5)}
_VALIDATED_ROWS = 600  # The solvers take the square or the cube of this, for each fold and setting.
_DEFAULT_QUBITS = 10  # A state then fits a processor's fastest memory.


@dataclass(eq=False, repr=False, kw_only=True)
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

    kernel: KernelName = "fidelity"
    theta: ArrayLike | None = None
    C: float | None = None
    gamma: float | None = None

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
        if self.gamma is not None and read_kernel_name(self.kernel) == "fidelity":
            raise InputError(
                'gamma belongs to kernel="projected", and has no effect on the fidelity kernel. '
                "Leave it out, and set that kernel's bandwidth by input_scale."
            )
        self.model_ = problem.network
        function = read_circuit(self.model_)
        if self.theta is None and function.num_weights:
            self.theta_ = self.model_.init(fitting.seed, size=1)
        else:
            self.theta_ = read_one_theta(function, self.theta).copy()
        some = problem.some_rows(_VALIDATED_ROWS)
        validated = problem.take(some)
        kernel_at = cache(lambda scale: self._own_kernel(scale * validated.X))
        best = best_trial(list(self._trials(validated, kernel_at)))
        self.input_scale_ = best.candidate.scale
        self.C_ = best.length
        X = self.input_scale_ * problem.X
        self.gamma_ = self._gamma(X)
        is_known = np.array_equal(validated.X, problem.X)
        kernel = kernel_at(self.input_scale_) if is_known else self._kernel(X, None, self.gamma_)
        coefficients, self.intercept_ = self._solve(kernel, problem, self.C_)
        is_used = coefficients.any(axis=1)
        self.support_vectors_ = X[is_used]
        self.dual_coef_ = coefficients[is_used]
        return best.held_out._replace(rows=some[best.held_out.rows])

    def _trials(
        self, problem: LearningProblem, kernel_at: Callable[[float], Floats]
    ) -> Iterator[Trial]:
        """Each scale, the smoothest first. The penalty stands for the length of training."""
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
        folds = problem.folds()
        rows = np.concatenate([held for _, held in folds])
        for scale in scales:
            kernel = kernel_at(scale)
            outputs = [
                np.vstack([self._held_out(kernel, problem, fold, penalty) for fold in folds])
                for penalty in penalties
            ]
            # For classes, an output beyond the margin is no error.
            limit = 1 if problem.has_classes else np.inf
            errors = mean_squares(np.clip(outputs, -limit, limit), problem.take(rows))
            arrays = (rows, np.array(penalties), np.array(outputs))
            yield trial_of(Candidate(scale), problem, *arrays, squared_errors=errors)

    def _held_out(
        self, kernel: Floats, problem: LearningProblem, fold: Fold, penalty: float
    ) -> Floats:
        """The outputs on a fold's held-out rows."""
        train, held = fold
        block = kernel[np.ix_(train, train)]
        coefficients, intercept = self._solve(block, problem.take(train), penalty)
        return kernel[np.ix_(held, train)] @ coefficients + intercept

    def _gamma(self, X: Floats) -> float:
        if self.gamma is not None:
            return positive_number(self.gamma, "gamma")
        if read_kernel_name(self.kernel) == "fidelity":
            return 1.0
        return default_gamma(
            with_bloch_vectors(read_circuit(self.model_)).values(self.theta_, X)[0]
        )

    def _own_kernel(self, X: Floats) -> Floats:
        return self._kernel(X, None, self._gamma(X))

    def _kernel(self, X: Floats, X2: Floats | None, gamma: float) -> Floats:
        if read_kernel_name(self.kernel) == "fidelity":
            return fidelity_kernel(self.model_, X, X2, self.theta_[0])
        return projected_kernel(self.model_, X, X2, self.theta_[0], gamma)

    def _solve(
        self, kernel: Floats, problem: LearningProblem, penalty: float
    ) -> tuple[Floats, Floats]:
        """The coefficients (n, columns) and the intercepts. Each class is set against the rest."""
        # The small fits of validation are short unless C is large, and a thread would slow them.
        is_short = (self.C or 0) <= max(_PENALTIES[self.task]) and len(kernel) <= _VALIDATED_ROWS
        run = operator.call if is_short else run_interruptibly
        targets = problem.targets
        intercept = np.average(targets, axis=0, weights=problem.weights)
        if self.task == "regression":
            ridge = KernelRidge(alpha=1 / penalty, kernel="precomputed")
            run(partial(ridge.fit, kernel, targets - intercept, problem.weights))
            return ridge.dual_coef_, intercept
        coefficients = np.zeros(targets.shape)
        for column in np.flatnonzero(np.ptp(targets, axis=0)):  # A fold may lack a class.
            machine = SVC(C=penalty, kernel="precomputed")
            run(partial(machine.fit, kernel, targets[:, column], problem.weights))
            coefficients[machine.support_, column] = machine.dual_coef_[0]
            intercept[column] = machine.intercept_[0]
        return coefficients, intercept

    def _outputs(self, X: Floats) -> Floats:
        kernel = self._kernel(self.input_scale_ * X, self.support_vectors_, self.gamma_)
        return kernel @ self.dual_coef_ + self.intercept_


@estimator
class QuantumKernelClassifier(Classifier, _QuantumKernel):
    """Classify with a support vector machine on a quantum kernel; one a class if there are over two.

    Parameters
    ----------
    {embedding}
    {shared}
    {kernel}
    {class_weight}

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


@estimator
class QuantumKernelRegressor(Regressor, _QuantumKernel):
    """Predict one or several quantities by ridge regression on a quantum kernel.

    Parameters
    ----------
    {embedding}
    {shared}
    {kernel}

    Attributes
    ----------
    {kernel_attributes}
    """
