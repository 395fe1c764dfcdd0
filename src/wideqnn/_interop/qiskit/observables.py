"""Qiskit's operators as sums of terms, and observables on a transpiled circuit."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from wideqnn._circuit.observables import Term, TermSum, terms_of
from wideqnn._errors import InputError
from wideqnn._interop.pauli_sums import expanded, terms_of_matrix


def terms_of_operator(operator: Any) -> list[Term]:
    from qiskit.quantum_info import Operator, Pauli, SparsePauliOp

    if isinstance(operator, Operator):
        return terms_of_matrix(operator.data, range(operator.num_qubits))
    if isinstance(operator, Pauli):
        operator = SparsePauliOp(operator)
    coefficients = np.asarray(operator.coeffs)
    if coefficients.dtype == object or np.abs(coefficients.imag).max(initial=0) > 1e-12:
        raise InputError("The operator's coefficients must be real numbers.")
    terms = [
        Term(value.real, letters, qubits) for letters, qubits, value in operator.to_sparse_list()
    ]
    return expanded(terms, "+-rl")


def read_observable(observable: Any, circuit: Any) -> Any:
    """The observable as `Network` takes it, on the circuit's physical qubits."""
    from qiskit.quantum_info import Operator, Pauli, PauliList, SparseObservable, SparsePauliOp

    if isinstance(observable, list | tuple | PauliList):
        return [read_observable(item, circuit) for item in observable]
    physical = circuit.layout.final_index_layout() if circuit.layout else range(circuit.num_qubits)
    if isinstance(observable, SparsePauliOp | SparseObservable | Pauli | Operator):
        if observable.num_qubits == circuit.num_qubits:
            physical = range(circuit.num_qubits)
        elif observable.num_qubits != len(physical):
            raise InputError(
                f"The observable has {observable.num_qubits} qubits, but the circuit has "
                f"{len(physical)}."
            )
        terms: Sequence[Term] = terms_of_operator(observable)
    elif circuit.layout is None:
        return observable
    else:
        terms = terms_of(observable, len(physical))
    if outside := [q for term in terms for q in term.qubits if not 0 <= q < len(physical)]:
        raise InputError(
            f"The observable's qubit {outside[0]} is out of range: before transpiling the "
            f"circuit had {len(physical)} qubits."
        )
    return TermSum([term._replace(qubits=[physical[q] for q in term.qubits]) for term in terms])
