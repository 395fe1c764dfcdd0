"""Matrices as Pauli rotations: a fixed unitary, and the evolution under a fixed Hamiltonian.

A unitary takes the quantum Shannon decomposition of Shende, Bullock and Markov (2006).
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wideqnn._arrays import Array
from wideqnn._circuit.blocks import Applied, Block, diagonal, global_phase, inverted, walsh
from wideqnn._circuit.gates import Gate, Steps, fixed
from wideqnn._circuit.matrices import evolve
from wideqnn._errors import InputError

MAX_QUBITS = 7
_NEGLIGIBLE_ANGLE = 1e-15


def unitary_gate(matrix: ArrayLike) -> Gate:
    """The gate of a unitary matrix up to a phase. Its first qubit is the index's low bit."""
    try:
        unitary = np.array(matrix, complex)
    except (TypeError, ValueError) as error:
        raise InputError(f"unitary takes a fixed matrix of numbers: {error}") from None
    width = len(unitary).bit_length() - 1 if unitary.ndim else 0
    if width < 1 or unitary.shape != (2**width, 2**width):
        raise InputError(f"unitary needs a matrix of shape (2^k, 2^k), not {unitary.shape}.")
    if width > MAX_QUBITS:
        raise InputError(
            f"unitary acts on at most {MAX_QUBITS} qubits, not {width}. Write it as smaller gates."
        )
    defect = np.abs(unitary.conj().T @ unitary - np.eye(2**width)).max()
    if not defect < 1e-8:
        raise InputError(f"The matrix is not unitary: U†U differs from I by {defect:.2g}.")
    return Gate("unitary", width, (), tuple(_decompose(unitary, width)), unitary)


def unitary_block(matrix: Array, qubits: Sequence[int]) -> Block:
    """A fixed unitary with its global phase. Its first qubit is the index's low bit."""
    if not np.any(matrix - np.diag(np.diag(matrix))) and np.allclose(np.abs(np.diag(matrix)), 1):
        return diagonal(np.angle(np.diag(matrix)), qubits)
    block = [Applied(unitary_gate(matrix), [], qubits)]
    column = evolve(block, qubits, np.eye(len(matrix), 1))
    return block + global_phase(float(np.angle(np.vdot(column, matrix[:, 0]))))


def spectral_block(eigenvectors: Array, phases: Any, qubits: Sequence[int]) -> Block:
    """The unitary with these fixed eigenvectors and the eigenvalues exp(i phases)."""
    into_basis = unitary_block(eigenvectors.conj().T, qubits)
    return into_basis + diagonal(phases, qubits) + inverted(into_basis)


def completed(state: Array) -> Array:
    """A unitary whose first column is the given unit vector, up to a phase."""
    return np.linalg.qr(state[:, None], mode="complete").Q


def _decompose(unitary: Array, width: int) -> Steps:
    from scipy.linalg import cossin

    if len(unitary) == 1:
        return []
    half = len(unitary) // 2
    after, angles, before = cossin(unitary, p=half, q=half, separate=True)
    middle = _multiplexed("Y", 2 * angles, width)
    return _demultiplex(before, width) + middle + _demultiplex(after, width)


def _demultiplex(blocks: tuple[Array, Array], width: int) -> Steps:
    """diag(if_zero, if_one) = V · diag(D, D†) · W."""
    from scipy.linalg import schur

    if_zero, if_one = blocks
    triangle, after = schur(if_zero @ if_one.conj().T, output="complex")
    phases = np.angle(np.diag(triangle))
    before = np.exp(0.5j * phases)[:, None] * (after.conj().T @ if_one)
    return _decompose(before, width) + _multiplexed("Z", -phases, width) + _decompose(after, width)


def _multiplexed(axis: str, angles: Array, width: int) -> Steps:
    """Rotate qubit k by `angles[i]` where the k qubits below it hold i."""
    controls = len(angles).bit_length() - 1
    steps: Steps = []
    for subset, angle in enumerate(walsh(angles)):
        if abs(angle) > _NEGLIGIBLE_ANGLE:
            letters = "".join("IZ"[subset >> qubit & 1] for qubit in range(controls)) + axis
            steps += fixed(letters.ljust(width, "I"), angle)
    return steps
