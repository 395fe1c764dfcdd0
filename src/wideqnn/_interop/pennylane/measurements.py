"""PennyLane's observables and measurements, as sums of terms on its wires."""

from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from wideqnn._circuit.observables import Term
from wideqnn._errors import InputError, UnsupportedError
from wideqnn._interop.pauli_sums import expanded, terms_of_matrix
from wideqnn._interop.pennylane.symbols import is_symbolic

MOST_PROBABILITY_WIRES = 12
_EIGENSTATES = {"PauliX": "+-", "PauliY": "rl", "PauliZ": "01"}


class Statistic(NamedTuple):
    """The mean of a function of values that were measured in mid-circuit."""

    values: Sequence[Any]
    bits: tuple[int, ...] | None  # the values whose probability this is, or None for their mean


def outputs_of(qml: Any, measurement: Any, all_wires: Sequence[Any] | None) -> list[Any]:
    """A list of terms, or a Statistic, for each number that the measurement returns.

    `all_wires` are those that `qml.probs()` means, if that is known.
    """
    observable = measurement.obs
    values = measurement.mv if isinstance(measurement.mv, Sequence) else [measurement.mv]
    if isinstance(measurement, qml.measurements.ExpectationMP):
        if measurement.mv is not None:
            return [Statistic(values, None)]
        if observable is not None:
            return [[_real(term) for term in terms_of(qml, observable)]]
    elif isinstance(measurement, qml.measurements.ProbabilityMP):
        if measurement.mv is not None and len(values) <= MOST_PROBABILITY_WIRES:
            return [Statistic(values, bits) for bits in product((0, 1), repeat=len(values))]
        wires = list(measurement.wires) or all_wires
        if wires is None:
            raise UnsupportedError("It is not clear which wires qml.probs() means. List them.")
        factors = [] if observable is None else getattr(observable, "operands", [observable])
        bases = [_EIGENSTATES.get(factor.name) for factor in factors] or ["01"] * len(wires)
        is_product = observable is None or observable.name in ("Prod", *_EIGENSTATES)
        if is_product and all(bases) and len(bases) == len(wires) <= MOST_PROBABILITY_WIRES:
            return [
                expanded([Term(1.0, "".join(letters), wires)], "+-rl")
                for letters in product(*map(str, bases))
            ]
    raise UnsupportedError(
        f"Cannot import the measurement {measurement!r:.80}. Return qml.expval of observables, or "
        f"qml.probs of at most {MOST_PROBABILITY_WIRES} wires."
    )


def terms_of(qml: Any, operator: Any) -> list[Term]:
    """An operator as terms on its wires. Their coefficients may be complex, or symbols."""
    wires = list(operator.wires)
    if operator.pauli_rep is not None:
        return [
            Term(coefficient, "".join(word.values()), list(word))
            for word, coefficient in operator.pauli_rep.items()
        ]
    if isinstance(operator, qml.ops.SProd):
        terms = terms_of(qml, operator.base)
        return [term._replace(coefficient=term.coefficient * operator.scalar) for term in terms]
    if isinstance(operator, qml.ops.Sum):
        return [term for operand in operator.operands for term in terms_of(qml, operand)]
    if isinstance(operator, qml.ops.Prod) and not operator.has_overlapping_wires:
        terms = [Term(1.0, "", [])]
        for operand in operator.operands:
            terms = [
                Term(a.coefficient * b.coefficient, a.letters + b.letters, [*a.qubits, *b.qubits])
                for a, b in product(terms, terms_of(qml, operand))
            ]
        return terms
    if any(map(is_symbolic, operator.data)):
        raise UnsupportedError(f"The matrix of {operator.name} depends on inputs or weights.")
    if isinstance(operator, qml.Projector) and len(operator.data[0]) == len(wires):
        return [Term(1.0, "".join(str(int(bit)) for bit in operator.data[0]), wires)]
    if isinstance(operator, qml.SparseHamiltonian) and len(wires) <= MOST_PROBABILITY_WIRES:
        return terms_of_matrix(operator.sparse_matrix().toarray(), wires[::-1])
    if not operator.has_matrix or len(wires) > MOST_PROBABILITY_WIRES:
        raise UnsupportedError(f"Cannot import the operator {operator.name}. Write it as Paulis.")
    return terms_of_matrix(np.asarray(qml.math.unwrap([operator.matrix()])[0]), wires[::-1])


def _real(term: Term) -> Term:
    try:
        coefficient = complex(term.coefficient)
    except UnsupportedError:
        raise UnsupportedError(
            "The observable depends on inputs or weights. Return its terms as a list, and combine "
            "them outside the network."
        ) from None
    if abs(coefficient.imag) > 1e-12:
        raise InputError(
            "The QNode's observable is not Hermitian: one of its terms has the coefficient "
            f"{coefficient:.3g}."
        )
    return term._replace(coefficient=coefficient.real)
