"""PennyLane's measurements as sums of terms."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np

from wideqnn._circuit.observables import Term, TermSum
from wideqnn._errors import InputError, UnsupportedError

_MOST_PROBABILITY_WIRES, _MOST_MATRIX_WIRES = 12, 7
_Product = tuple[complex, dict[Any, str]]  # a coefficient, and a letter for each wire


def observables_of(
    qml: Any, measurements: Sequence[Any], wire_of: Mapping[Any, int]
) -> TermSum | list[TermSum]:
    """One observable for one expectation value; else a list, with probabilities laid end to end."""
    sums = [
        TermSum([_term(coefficient, letters, wire_of) for coefficient, letters in products])
        for measurement in measurements
        for products in _outputs(qml, measurement, list(wire_of))
    ]
    return sums[0] if len(sums) == 1 else sums


def _term(coefficient: Any, letters: dict[Any, str], wire_of: Mapping[Any, int]) -> Term:
    if abs(complex(coefficient).imag) > 1e-12:
        raise InputError("The QNode's observable is not Hermitian.")
    return Term(
        complex(coefficient).real, "".join(letters.values()), [wire_of[label] for label in letters]
    )


def _outputs(qml: Any, measurement: Any, all_wires: list[Any]) -> list[list[_Product]]:
    kinds, observable = qml.measurements, measurement.obs
    if isinstance(measurement, kinds.ExpectationMP) and observable is not None:
        if any(np.asarray(data).dtype == object for data in observable.data):
            raise UnsupportedError(
                "The observable depends on inputs or weights. Return its terms as a list."
            )
        return [_products(qml, observable)]
    wires = list(measurement.wires) or all_wires
    is_plain = (
        observable is None and measurement.mv is None and len(wires) <= _MOST_PROBABILITY_WIRES
    )
    if isinstance(measurement, kinds.ProbabilityMP) and is_plain:
        return [
            [(1.0, dict(zip(wires, bits, strict=True)))]
            for bits in product("01", repeat=len(wires))
        ]
    raise UnsupportedError(
        f"Cannot import the measurement {measurement!r:.80}. Return qml.expval of observables, or "
        f"qml.probs of at most {_MOST_PROBABILITY_WIRES} wires."
    )


def _products(qml: Any, observable: Any) -> list[_Product]:
    if observable.pauli_rep is not None:
        return [(coefficient, dict(word)) for word, coefficient in observable.pauli_rep.items()]
    wires = list(observable.wires)
    if isinstance(observable, qml.Projector) and len(observable.data[0]) == len(wires):
        return [
            (
                1.0,
                {
                    label: str(int(bit))
                    for label, bit in zip(wires, observable.data[0], strict=True)
                },
            )
        ]
    if isinstance(observable, qml.ops.SProd):
        return [(observable.scalar * c, letters) for c, letters in _products(qml, observable.base)]
    if isinstance(observable, qml.ops.Sum):
        return [item for operand in observable.operands for item in _products(qml, operand)]
    if isinstance(observable, qml.ops.Prod) and not observable.has_overlapping_wires:
        products: list[_Product] = [(1.0, {})]
        for operand in observable.operands:
            products = [
                (a * b, left | right)
                for a, left in products
                for b, right in _products(qml, operand)
            ]
        return products
    if len(wires) > _MOST_MATRIX_WIRES:
        raise UnsupportedError(
            f"The observable {observable.name} is a matrix on over {_MOST_MATRIX_WIRES} wires. "
            "Write it as Paulis."
        )
    sentence = qml.pauli_decompose(
        qml.matrix(observable, wire_order=wires), wire_order=wires, pauli=True
    )
    return [(coefficient, dict(word)) for word, coefficient in sentence.items()]
