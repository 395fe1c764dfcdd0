"""Exact gradients of probabilities, for Qiskit Machine Learning and Qiskit Algorithms."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from qiskit.circuit import Parameter, QuantumCircuit
from qiskit.primitives import BasePrimitiveJob
from qiskit.transpiler import PassManager

from wideqnn._arrays import Floats
from wideqnn._circuit.circuit import freeze
from wideqnn._circuit.observables import Term, TermSum, read_observables
from wideqnn._errors import InputError, UnsupportedError
from wideqnn._interop.outcomes import as_integer
from wideqnn._interop.primitives import gradient_calls
from wideqnn._interop.primitives.expectations import function_maker, jacobian_by_columns
from wideqnn._interop.primitives.gradient_calls import GradientResult, Group
from wideqnn._interop.primitives.jobs import FinishedJob
from wideqnn._interop.primitives.sampler import Sampler, device_noise_of
from wideqnn._interop.primitives.templates import Template, batches_of

_MOST_QUBITS = 14  # that are read; each of their outcomes takes a backward pass
_ROUNDING = 1e-15  # A derivative below this is that of an outcome which cannot occur.


class SamplerGradient:
    """Exact gradients of the probabilities of a circuit's outcomes, with no shots.

    It takes the place of `ParamShiftSamplerGradient`, in Qiskit Machine Learning and in Qiskit
    Algorithms alike. As in `SamplerQNN`, an outcome is the integer in the register "meas", or else
    in all registers together. If `measure_all` came after transpiling, it has the qubits' order
    from before.

    Parameters
    ----------
    sampler : Sampler, optional
        It gives the device's noise. Its shots play no part.
    pass_manager : qiskit.transpiler.PassManager, optional
        It transpiles each circuit for the noisy device, unless that has been done.

    Examples
    --------
    >>> from qiskit.circuit import Parameter, QuantumCircuit
    >>> from wideqnn.qiskit import SamplerGradient
    >>> circuit = QuantumCircuit(1)
    >>> _ = circuit.h(0), circuit.ry(Parameter("a"), 0), circuit.measure_all()
    >>> [[by_a]] = SamplerGradient().run([circuit], [[0.0]]).result().gradients
    >>> {outcome: round(slope, 6) for outcome, slope in by_a.items()}
    {0: -0.5, 1: 0.5}
    """

    def __init__(
        self, sampler: Sampler | None = None, *, pass_manager: PassManager | None = None
    ) -> None:
        if not isinstance(sampler, Sampler | None):
            raise InputError(
                f"sampler must be a wideqnn.qiskit.Sampler, not {sampler!r:.80}. To simulate a "
                "device, pass Sampler(noise=backend)."
            )
        self._sampler = sampler or Sampler()  # named as in Qiskit's own gradients
        self._noise = device_noise_of(self._sampler)
        self._pass_manager = None if self._noise is None else pass_manager
        gradient_calls.register_as("BaseSamplerGradient", SamplerGradient)

    def run(
        self,
        circuits: QuantumCircuit | Sequence[QuantumCircuit],
        parameter_values: Sequence[Sequence[float]],
        parameters: Sequence[Sequence[Parameter] | None] | None = None,
        **options: object,
    ) -> BasePrimitiveJob:
        """Compute the gradients of each circuit's probabilities.

        Parameters
        ----------
        circuits : list of QuantumCircuit
            The circuits, with their measurements.
        parameter_values : list of array_like
            For each circuit, the values of `circuit.parameters`.
        parameters : list, optional
            For each circuit, the parameters to differentiate by, or None for all.
        **options
            Options such as `shots`, which an exact result has no use for.

        Returns
        -------
        qiskit.primitives.BasePrimitiveJob
            A job that has finished. For each circuit and parameter, its result's `gradients` have a
            dict from outcomes to their derivatives. It leaves out those that are zero.
        """
        if isinstance(circuits, QuantumCircuit):
            circuits = [circuits]
        unobserved = [None] * len(circuits)
        groups = gradient_calls.groups_of(circuits, unobserved, parameter_values, parameters)
        return FinishedJob(partial(self._result, groups, options))

    def _result(self, groups: list[Group], options: dict[str, Any]) -> GradientResult:
        groups = [gradient_calls.transpiled(group, self._pass_manager) for group in groups]
        circuits = [group.circuit for group in groups]
        batches = batches_of(circuits, [group.rows for group in groups], self._noise)
        gradients = []
        for group, (template, rows) in zip(groups, batches, strict=True):
            purpose = (_clbits_of_outcome(group.circuit), group.columns)
            plan = template.planned(purpose, partial(_Probabilities, template, *purpose))
            slopes = plan.jacobian(rows)[:, :, group.order].transpose(0, 2, 1)
            gradients.append([[_by_outcome(plan.outcomes, s) for s in row] for row in slopes])
        return gradient_calls.result_of(groups, gradients, options)


class _Probabilities:
    """Those of the distinct `outcomes` that some classical bits can spell."""

    def __init__(self, template: Template, clbits: Sequence[int], columns: Sequence[int]) -> None:
        reading = template.read(columns, keeps_results=template.noise is not None)
        bits = [reading.value_of_bit(reading.source.clbits[place]) for place in clbits]
        bits = [reading.program.on_qubits(bit) for bit in bits]
        if (count := len({qubit for bit in bits for qubit in bit.records})) > _MOST_QUBITS:
            raise UnsupportedError(
                f"The outcomes of {count} measured qubits are too many to differentiate; at most "
                f"{_MOST_QUBITS} are supported. Measure fewer, or use an EstimatorGradient."
            )
        spelled = as_integer(bits)
        projectors: dict[int, list[Term]] = {}
        for results, outcome in np.ndenumerate(spelled.table):
            term = Term(1.0, "".join(map(str, results)), spelled.records)
            projectors.setdefault(int(outcome), []).append(term)
        self.outcomes = np.array(sorted(projectors), object)
        circuit = template.finished(reading, readout=True)
        sums = [TermSum(projectors[outcome]) for outcome in self.outcomes]
        observables = read_observables(sums, circuit.num_qubits)
        self._function = function_maker("cpu", None)(freeze(circuit), observables)
        self._columns = columns

    def jacobian(self, rows: Floats) -> Floats:
        return jacobian_by_columns(self._function, rows, self._columns)


def _by_outcome(outcomes: Any, slopes: Floats) -> dict[int, float]:
    kept = np.abs(slopes) > _ROUNDING
    return dict(zip(outcomes[kept].tolist(), slopes[kept].tolist(), strict=True))


def _clbits_of_outcome(circuit: QuantumCircuit) -> tuple[int, ...]:
    """The places of the bits that spell an outcome, the lowest first."""
    registers = [each for each in circuit.cregs if each.name == "meas"] or circuit.cregs
    bits = [bit for register in registers for bit in register]
    if not bits:
        raise InputError("A circuit has no classical registers. Add measurements to it.")
    if circuit.layout is not None:
        measured = [(*each.qubits, *each.clbits) for each in circuit.data if each.name == "measure"]
        if len(bits) == circuit.num_qubits and set(measured) == set(
            zip(circuit.qubits, bits, strict=True)
        ):
            bits = [bits[place] for place in circuit.layout.final_index_layout()]
    return tuple(circuit.find_bit(bit).index for bit in bits)
