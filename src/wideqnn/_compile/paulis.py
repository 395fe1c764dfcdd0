"""The algebra of Paulis, which the engines and Pauli paths share.

A Pauli is its label, its index in LETTERS. Labels multiply by XOR, up to a power of i.
"""

import numpy as np

from wideqnn._arrays import Ints
from wideqnn._circuit.gates import LETTERS, Kind
from wideqnn._jit import inlined

X, Y, Z = map(LETTERS.index, "XYZ")

# The product of a and b is i ** POWERS_OF_I[a, b] times a ^ b. An odd power means they anticommute.
POWERS_OF_I = np.zeros((4, 4), np.int64)
POWERS_OF_I[[X, Y, Z], [Y, Z, X]] = 1
POWERS_OF_I[[Y, Z, X], [X, Y, Z]] = 3


@inlined
def anticommuting(labels: int, pauli: int) -> int:
    """For two labels as `left + 4 * right`: bit 0 is set if the left anticommutes, bit 2 if the right."""
    return ((labels & 5) * (pauli >> 1)) ^ ((labels >> 1 & 5) * (pauli & 1))


@inlined
def turned_sign(powers: int) -> int:
    """The sign of iGP, for a string P that anticommutes with a rotation's generator G.

    `powers` is the sum over the wires of POWERS_OF_I[G's label, P's label].
    """
    return (powers & 2) - 1


@inlined
def sine_of_turn(kind: int) -> int:
    return 1 if kind == Kind.QUARTER_TURN else 0 if kind == Kind.HALF_TURN else -1


@inlined
def is_channel(kind: int) -> bool:
    return kind == Kind.DEPOLARIZE or kind == Kind.SHRINK or kind == Kind.DAMP


@inlined
def control_changes(a: int, b: int, first: int, second: int) -> tuple[int, int]:
    """What a controlled Pauli multiplies the labels on its two wires by."""
    return first * anticommuting(b, second), second * anticommuting(a, first)


def _control_signs() -> Ints:
    first, second, a, b = np.indices((4, 4, 4, 4))
    on_a = first * (POWERS_OF_I[b, second] & 1)
    on_b = second * (POWERS_OF_I[a, first] & 1)
    return 1 - ((POWERS_OF_I[a, on_a] + POWERS_OF_I[on_b, b]) & 2)


# The sign that the labels then get, by [first, second, a, b].
CONTROL_SIGNS = _control_signs()
