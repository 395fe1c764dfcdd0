"""PennyLane's fixed observables, as keys that are cheap to compare and give their terms once."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pennylane as qml

from wideqnn._circuit.observables import Observables, Term, TermSum, read_observables
from wideqnn._interop.device.kinds import array_key, pauli_key
from wideqnn._interop.device.tensors import fixed_value
from wideqnn._interop.pennylane.measurements import terms_of

_MOST_EXPANDED_WIRES = 3  # of a matrix that is written as Paulis


@dataclass(frozen=True)
class Observable:
    """Its terms are on wires, and only the real parts of their coefficients count."""

    key: Hashable
    terms: Callable[[], Sequence[Term]] = field(compare=False)


def observable_of(operator: Any) -> Observable | None:
    """The operator, if it is fixed and has few terms."""
    key = _key_of(operator)
    return None if key is None else Observable(key, partial(terms_of, qml, operator))


def square_of(operator: Any) -> Observable | None:
    """The operator's square, if it is a fixed sum of Paulis."""
    if (key := pauli_key(operator)) is None:
        return None

    def terms() -> list[Term]:
        words, coefficients = key
        sentence = qml.pauli.PauliSentence(dict(zip(words, coefficients, strict=True)))
        return [_term(word, factor) for word, factor in (sentence @ sentence).items()]

    return Observable(("square", key), terms)


def word_observable(word: Any) -> Observable:
    return Observable(word, lambda: [_term(word, 1.0)])


def product_observable(letters: str, wires: Sequence[Any]) -> Observable:
    """A product of Paulis, identities and the projectors "0" and "1"."""
    kept = [wire for wire, letter in zip(wires, letters, strict=True) if letter != "I"]
    term = Term(1.0, letters.replace("I", ""), tuple(kept))
    return Observable(term, lambda: [term])


def projected(observable: Observable, bits: str, wires: Sequence[Any]) -> Observable:
    """The observable times a projector on other wires."""

    def terms() -> list[Term]:
        return [
            Term(coefficient, letters + bits, [*own, *wires])
            for coefficient, letters, own in observable.terms()
        ]

    return Observable((observable.key, bits, tuple(wires)), terms)


def on_qubits(
    observables: Sequence[Observable], qubit_of: Mapping[Any, int], num_qubits: int
) -> Observables:
    sums = [
        TermSum(
            [
                Term(complex(coefficient).real, letters, [qubit_of[wire] for wire in wires])
                for coefficient, letters, wires in observable.terms()
            ]
        )
        for observable in observables
    ]
    return read_observables(sums, num_qubits)


def _term(word: Any, coefficient: Any) -> Term:
    return Term(coefficient, "".join(word.values()), list(word))


def _key_of(operator: Any) -> Hashable | None:
    if operator.pauli_rep is not None:
        return pauli_key(operator)
    kind: Any = type(operator)
    if isinstance(operator, qml.ops.SProd):
        scalar = fixed_value(operator.scalar)
        parts = [None if scalar is None or scalar.ndim else scalar.item(), _key_of(operator.base)]
    elif isinstance(operator, qml.ops.Sum) or (
        isinstance(operator, qml.ops.Prod) and not operator.has_overlapping_wires
    ):
        parts = list(map(_key_of, operator.operands))
    elif isinstance(operator, qml.SparseHamiltonian):
        return None
    else:
        parts = [operator.wires.labels, _matrix_key(operator)]
    return None if any(part is None for part in parts) else (kind, *parts)


def _matrix_key(operator: Any) -> Hashable | None:
    if isinstance(operator, qml.Projector) and len(operator.data[0]) == len(operator.wires):
        numbers = fixed_value(operator.data[0])
    elif operator.has_matrix and len(operator.wires) <= _MOST_EXPANDED_WIRES:
        numbers = fixed_value(operator.matrix())
    else:
        return None
    return None if numbers is None or numbers.ndim > 2 else array_key(numbers)
