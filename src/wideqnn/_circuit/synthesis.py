"""Matrices as blocks: a fixed unitary, and the evolution under a fixed Hamiltonian."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from wideqnn._arrays import Array
from wideqnn._circuit.blocks import Applied, Block, diagonal, inverted
from wideqnn._circuit.unitaries import MOST_DECOMPOSED_QUBITS, unitary_gate

MAX_QUBITS = MOST_DECOMPOSED_QUBITS  # of a matrix that every engine takes


def unitary_block(matrix: Array, qubits: Sequence[int]) -> Block:
    """A fixed unitary with its global phase. Its first qubit is the index's low bit."""
    entries = np.diag(matrix)
    is_diagonal = np.count_nonzero(matrix) == np.count_nonzero(entries)
    if is_diagonal and len(qubits) <= MAX_QUBITS and np.allclose(np.abs(entries), 1):
        return diagonal(np.angle(entries), qubits)
    return [Applied(unitary_gate(matrix), [], qubits)]


def spectral_block(eigenvectors: Array, phases: Any, qubits: Sequence[int]) -> Block:
    """The unitary with these fixed eigenvectors and the eigenvalues exp(i phases)."""
    into_basis = unitary_block(eigenvectors.conj().T, qubits)
    return into_basis + diagonal(phases, qubits) + inverted(into_basis)


def completed(state: Array) -> Array:
    """A unitary whose first column is the given unit vector."""
    unitary, triangle = np.linalg.qr(state[:, None], mode="complete")
    return unitary * (triangle[0, 0] / abs(triangle[0, 0]))
