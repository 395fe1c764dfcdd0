"""Exact gradients of expectation values, for Qiskit Machine Learning and Qiskit Algorithms."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from qiskit.circuit import Parameter, QuantumCircuit
from qiskit.primitives import BasePrimitiveJob
from qiskit.quantum_info import Operator, Pauli, SparseObservable, SparsePauliOp
from qiskit.transpiler import PassManager

from wideqnn._errors import InputError
from wideqnn._interop.primitives import gradient_calls
from wideqnn._interop.primitives.estimator import Estimator, expectations_of
from wideqnn._interop.primitives.expectations import Query
from wideqnn._interop.primitives.gradient_calls import GradientResult, Group
from wideqnn._interop.primitives.jobs import FinishedJob


class EstimatorGradient:
    """Exact gradients of expectation values, in one backward pass for all the parameters.

    It takes the place of `ParamShiftEstimatorGradient`, in Qiskit Machine Learning and in Qiskit
    Algorithms alike.

    Parameters
    ----------
    estimator : Estimator, optional
        It gives the device's noise, the `device` and the `tolerance`. Its precision plays no part.
    pass_manager : qiskit.transpiler.PassManager, optional
        It transpiles each circuit for the noisy device, unless that has been done.

    Examples
    --------
    >>> from qiskit.circuit import Parameter, QuantumCircuit
    >>> from qiskit.quantum_info import SparsePauliOp
    >>> from wideqnn.qiskit import EstimatorGradient
    >>> circuit = QuantumCircuit(1)
    >>> _ = circuit.ry(Parameter("a"), 0)
    >>> EstimatorGradient().run([circuit], [SparsePauliOp("X")], [[0.0]]).result().gradients
    [array([1.])]
    """

    def __init__(
        self, estimator: Estimator | None = None, *, pass_manager: PassManager | None = None
    ) -> None:
        if not isinstance(estimator, Estimator | None):
            raise InputError(
                f"estimator must be a wideqnn.qiskit.Estimator, not {estimator!r:.80}. To simulate "
                "a device, pass Estimator(noise=backend)."
            )
        # Qiskit's variational principles read this name.
        self._estimator = estimator or Estimator()
        self._pass_manager = None if self._estimator.noise is None else pass_manager
        gradient_calls.register_as("BaseEstimatorGradient", EstimatorGradient)

    def run(
        self,
        circuits: QuantumCircuit | Sequence[QuantumCircuit],
        observables: SparsePauliOp | Sequence[SparsePauliOp],
        parameter_values: Sequence[Sequence[float]],
        parameters: Sequence[Sequence[Parameter] | None] | None = None,
        **options: object,
    ) -> BasePrimitiveJob:
        """Compute the gradient of each circuit's expectation value.

        Parameters
        ----------
        circuits : list of QuantumCircuit
            The circuits.
        observables : list of SparsePauliOp
            One for each circuit.
        parameter_values : list of array_like
            For each circuit, the values of `circuit.parameters`.
        parameters : list, optional
            For each circuit, the parameters to differentiate by, or None for all.
        **options
            Options such as `precision`, which an exact result has no use for.

        Returns
        -------
        qiskit.primitives.BasePrimitiveJob
            A job that has finished. Its result's `gradients` have an array for each circuit.
        """
        if isinstance(circuits, QuantumCircuit):
            circuits = [circuits]
        if isinstance(observables, SparsePauliOp | SparseObservable | Pauli | Operator):
            observables = [observables]
        groups = gradient_calls.groups_of(circuits, observables, parameter_values, parameters)
        return FinishedJob(partial(self._result, groups, options))

    def _result(self, groups: list[Group], options: dict[str, Any]) -> GradientResult:
        groups = [gradient_calls.transpiled(group, self._pass_manager) for group in groups]
        queries = [
            Query(group.circuit, group.observable, group.rows, group.columns) for group in groups
        ]
        jacobians = expectations_of(self._estimator).gradients(queries)
        gradients = [rows[:, group.order] for group, rows in zip(groups, jacobians, strict=True)]
        return gradient_calls.result_of(groups, gradients, options)
