"""Operations on Pauli strings that are stored as one label a wire, for compiled loops."""

from itertools import product
from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Array, Ints
from wideqnn._circuit.gates import LETTERS, MATRICES
from wideqnn._jit import inlined, int64

Z = LETTERS.index("Z")
_PAULIS = [MATRICES[letter] for letter in LETTERS]


class Strings(NamedTuple):
    """A list of sparse strings. String k has the pieces starts[k]:starts[k + 1]."""

    starts: Ints
    wires: Ints
    paulis: Ints


def _powers_of_i() -> Ints:
    """The product of Paulis a and b is i ** table[a, b] times the Pauli a ^ b."""
    table = np.zeros((4, 4), np.int64)
    for a, b in product(range(4), repeat=2):
        phase = np.trace(_PAULIS[a ^ b] @ _PAULIS[a] @ _PAULIS[b])
        table[a, b] = round(np.angle(phase) / (np.pi / 2)) % 4
    return table


def _control_signs() -> Ints:
    """By the gate's two Paulis and a string's two labels: the sign of the conjugated string."""
    table = np.zeros((4, 4, 4, 4), np.int64)
    for first, second, a, b in product((1, 2, 3), (1, 2, 3), range(4), range(4)):
        gate = np.eye(4) - np.kron(np.eye(2) - _PAULIS[first], np.eye(2) - _PAULIS[second]) / 2
        image = np.kron(
            _PAULIS[a ^ first * (POWERS_OF_I[b, second] & 1)],
            _PAULIS[b ^ second * (POWERS_OF_I[a, first] & 1)],
        )
        overlap = np.trace(image @ gate @ np.kron(_PAULIS[a], _PAULIS[b]) @ gate)
        table[first, second, a, b] = round(overlap.real / 4)
    return table


POWERS_OF_I = _powers_of_i()
CONTROL_SIGNS = _control_signs()


@inlined
def anticommuting(labels: int, pauli: int) -> int:
    """For two labels as `left + 4 * right`: bit 0 is set if the left anticommutes, bit 2 if the right."""
    return ((labels & 5) * (pauli >> 1)) ^ ((labels >> 1 & 5) * (pauli & 1))


@inlined
def anticommuting_with(labels: Array, row: int, strings: Strings, index: int) -> int:
    """As `anticommuting`, for a whole row of labels and a whole string."""
    found = 0
    for piece in range(strings.starts[index], strings.starts[index + 1]):
        found ^= anticommuting(int64(labels[row, strings.wires[piece]]), strings.paulis[piece])
    return found


@inlined
def control_changes(a: int, b: int, first: int, second: int) -> tuple[int, int]:
    """What a controlled Pauli multiplies the labels on its two wires by."""
    return first * anticommuting(b, second), second * anticommuting(a, first)
