"""The entries of the smallest tensors. Every index takes the values 0 and 1.

Each entry is `constant + scale * number`, where the number is first + i·second of a slot's factor,
so that it is e^(iθ) for a rotation. A rotation by θ is 1 on its axis's +1 eigenspace and e^(iθ) on
the other. That differs from the gate by a global phase, which the bra cancels.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Array
from wideqnn._circuit.gates import LETTERS, MATRICES, Kind

_PAULIS = [MATRICES[letter] for letter in LETTERS]


class Entries(NamedTuple):
    """Both arrays are flat, and the tensor's first index is the highest bit of a position."""

    constant: Array
    scale: Array


def _entries(constant: Array, scale: Array | None = None) -> Entries:
    flat = np.ravel(constant).astype(complex)
    return Entries(flat, np.zeros_like(flat) if scale is None else np.ravel(scale).astype(complex))


# The value 0 or 1 of an index, chosen by a number that is 0 or 1.
CHOICE = _entries(np.array([1, 0]), np.array([-1, 1]))
NUMBER = _entries(np.zeros(1), np.ones(1))


@cache
def projector(value: int) -> Entries:
    return _entries(np.arange(2) == value)


@cache
def eigenvalues(flip: int) -> Entries:
    """A Pauli in its own basis. With `flip`, the value 0 stands for the eigenvalue -1."""
    return _entries((-1) ** (np.arange(2) ^ flip))


@cache
def link(axis: int) -> Entries:
    """A quarter turn about X or Y from an old index to a new one, or a copy. It is [new, old]."""
    return _entries((np.eye(2) - 1j * _PAULIS[axis]) / np.sqrt(2) if axis else np.eye(2))


@cache
def control(first_flip: int, second_flip: int) -> Entries:
    return _entries((-1) ** np.outer(np.arange(2) ^ first_flip, np.arange(2) ^ second_flip))


@cache
def rotation(indices: int, flip: int, quarters: int) -> Entries:
    """A rotation about a product of Paulis, by the slot's angle or else by so many quarter turns."""
    is_odd = (np.bitwise_count(np.arange(1 << indices)) + flip) % 2
    return _with_angle(_entries(1 - is_odd, is_odd), quarters)


@cache
def rotation_branches(flip: int, quarters: int) -> Entries:
    """The same as a sum: the weights of the identity, and of the product of Zs."""
    sign = (-1) ** flip
    return _with_angle(_entries(np.array([1, sign]) / 2, np.array([1, -sign]) / 2), quarters)


def _with_angle(entries: Entries, quarters: int) -> Entries:
    return _entries(entries.constant + 1j**quarters * entries.scale) if quarters else entries


@cache
def channel(kind: int, image: int) -> Entries:
    """It is [new ket, new bra, old ket, old bra], and `image` is the Pauli that it names, signed."""

    def transfer(source: Array, target: Array) -> Array:
        """The map that turns one Pauli of a density matrix into another, and drops the rest."""
        return np.einsum("ab,dc->abcd", target, source) / 2

    named = np.sign(image) * _PAULIS[abs(image)]
    shrunk = _PAULIS[1:] if kind == Kind.DEPOLARIZE else [named]
    scale = np.sum([transfer(pauli, pauli) for pauli in shrunk], axis=0)
    if kind == Kind.DAMP:
        scale = scale - transfer(_PAULIS[0], named)
    return _entries(np.eye(4).reshape(scale.shape) - scale, scale)


def amplitudes(qubits: int) -> Entries:
    """A prepared state, each of whose entries has a slot of its own."""
    return _entries(np.zeros(1 << qubits), np.ones(1 << qubits))
