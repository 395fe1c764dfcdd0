"""A tape's measurements without shots."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pennylane as qml
from pennylane.measurements import (
    DensityMatrixMP,
    ExpectationMP,
    MutualInfoMP,
    ProbabilityMP,
    PurityMP,
    StateMP,
    VarianceMP,
    VnEntropyMP,
)

from wideqnn._errors import UnsupportedError
from wideqnn._interop.device.observables import (
    Observable,
    observable_of,
    square_of,
    word_observable,
)
from wideqnn._interop.device.readout import Readout
from wideqnn._interop.device.simulation import Simulation
from wideqnn._interop.device.tensors import columns_of, in_one_framework

_OF_DENSITY_MATRICES = (PurityMP, VnEntropyMP, MutualInfoMP)


class _Formula(NamedTuple):
    """A result as a function of some expectation values."""

    observables: list[Observable]
    result: Callable[..., Any]


def exact_results(
    simulation: Simulation, measurements: Sequence[Any], readout: Readout
) -> list[Any]:
    """All that follows from the expectation values of fixed observables is read in one call."""
    formulas = [None if readout.error else _formula_of(item) for item in measurements]
    observables = [item for formula in formulas if formula for item in formula.observables]
    values = iter(())
    if observables:
        values = iter(columns_of(_rows(simulation, simulation.expectations(observables))))
    return [
        formula.result(*[next(values) for _ in formula.observables])
        if formula
        else _result(simulation, measurement, readout)
        for formula, measurement in zip(formulas, measurements, strict=True)
    ]


def _formula_of(measurement: Any) -> _Formula | None:
    operator = measurement.obs
    if operator is None or type(measurement) not in (ExpectationMP, VarianceMP):
        return None
    fixed = observable_of(operator)
    if fixed and type(measurement) is ExpectationMP:
        return _Formula([fixed], lambda mean: mean)
    if (
        fixed
        and isinstance(operator, qml.Projector)
        and len(operator.data[0]) == len(operator.wires)
    ):
        return _Formula([fixed], lambda mean: mean - mean**2)
    if fixed and (square := square_of(operator)):
        return _Formula([fixed, square], lambda mean, second: second - mean**2)
    if not (sentence := operator.pauli_rep):
        return None
    first = _sum_with_live_coefficients(sentence)
    if type(measurement) is ExpectationMP:
        return first
    second = _sum_with_live_coefficients(sentence @ sentence)
    count = len(first.observables)
    return _Formula(
        first.observables + second.observables,
        lambda *values: second.result(*values[count:]) - first.result(*values[:count]) ** 2,
    )


def _sum_with_live_coefficients(sentence: Any) -> _Formula:
    return _Formula(
        list(map(word_observable, sentence)),
        lambda *values: _combination(list(sentence.values()), values),
    )


def _combination(coefficients: Sequence[Any], values: Sequence[Any]) -> Any:
    tensors = in_one_framework(*coefficients, *values)
    count = len(values)
    return sum(
        qml.math.real(coefficient) * value
        for coefficient, value in zip(tensors[:count], tensors[count:], strict=True)
    )


def _result(simulation: Simulation, measurement: Any, readout: Readout) -> Any:
    kind = type(measurement)
    wires = measurement.wires.labels
    operator = measurement.obs
    if kind is StateMP and not readout.is_mixed:
        return _rows(simulation, simulation.state(wires))
    if kind in (StateMP, DensityMatrixMP):
        return _rows(simulation, simulation.density_matrix(wires))
    if kind in _OF_DENSITY_MATRICES:
        numbered = measurement.map_wires({wire: place for place, wire in enumerate(wires)})
        matrix = _rows(simulation, simulation.density_matrix(wires))
        return numbered.process_density_matrix(matrix, qml.wires.Wires(range(len(wires))))
    if kind is ExpectationMP and isinstance(operator, qml.ops.Sum | qml.ops.SProd):
        coefficients, terms = operator.terms()
        parts = exact_results(simulation, [ExpectationMP(term) for term in terms], readout)
        return _combination(coefficients, parts)
    if kind is ExpectationMP and isinstance(operator, qml.SparseHamiltonian) and not readout.error:
        return _sparse_expectation(simulation, operator)
    if kind in (ExpectationMP, VarianceMP) and operator is not None and not readout.error:
        return _by_matrix(simulation, operator, kind is VarianceMP)
    if kind not in (ProbabilityMP, ExpectationMP, VarianceMP) or (
        operator is not None and not operator.has_diagonalizing_gates
    ):
        raise UnsupportedError(f"The measurement {measurement!r:.80} is unknown.")
    turned = simulation.followed_by([*measurement.diagonalizing_gates(), *readout.flips(wires)])
    chances = _rows(turned, turned.probabilities(wires))
    if kind is ProbabilityMP:
        return _in_precision_of(simulation.gates.start_state, chances)
    chances, outcomes = in_one_framework(chances, 1.0 * qml.math.real(measurement.eigvals()))
    mean = qml.math.sum(chances * outcomes, axis=-1)
    return mean if kind is ExpectationMP else qml.math.sum(chances * outcomes**2, -1) - mean**2


def _in_precision_of(start_state: Any, chances: Any) -> Any:
    """`default.qubit` keeps the single precision of a start state, and a next layer may need it."""
    is_single = str(getattr(start_state, "dtype", "")).endswith(("float32", "complex64"))
    return qml.math.cast(chances, "float32") if is_single else chances


def _by_matrix(simulation: Simulation, operator: Any, is_variance: bool) -> Any:
    if not operator.has_matrix or isinstance(operator, qml.SparseHamiltonian):
        raise UnsupportedError(f"The observable {operator.name} has no matrix.")
    wires = operator.wires.labels
    density = _rows(simulation, simulation.density_matrix(wires))
    density, matrix = in_one_framework(density, operator.matrix())

    def trace_with(factor: Any) -> Any:
        transposed = qml.math.swapaxes(factor, -1, -2)
        return qml.math.real(qml.math.sum(density * transposed, axis=(-2, -1)))

    mean = trace_with(matrix)
    return trace_with(matrix @ matrix) - mean**2 if is_variance else mean


def _sparse_expectation(simulation: Simulation, operator: Any) -> Any:
    wires = simulation.all_wires()
    state = _rows(simulation, simulation.state(wires))
    matrix = operator.sparse_matrix(wire_order=wires).tocoo()
    state, entries = in_one_framework(state, matrix.data)
    rows, columns = (indices.astype(np.int64) for indices in (matrix.row, matrix.col))
    products = qml.math.conj(state[..., rows]) * entries * state[..., columns]
    return qml.math.real(qml.math.sum(products, axis=-1))


def _rows(simulation: Simulation, values: Any) -> Any:
    """Without the axis of the rows, unless the operations have a batch."""
    return values if simulation.gates.batch_size else values[0]
