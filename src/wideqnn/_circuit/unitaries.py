"""Gates that are a fixed matrix, with or without controls. The first qubit is an index's low bit.

A whole state takes such a gate as it is. Light cones need Pauli rotations, whose number grows
exponentially, so the gate's steps are worked out only when they are first read.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wideqnn._arrays import Array
from wideqnn._circuit.gates import MATRICES, MATRIX_NAMES, Gate, Step, Steps, fixed
from wideqnn._errors import InputError, TooCostlyError

MOST_QUBITS = 12
MOST_DECOMPOSED_QUBITS = 7
MOST_DECOMPOSED_CONTROLS = 12  # each one doubles the number of rotations
_NEGLIGIBLE = 1e-15


def unitary_gate(matrix: ArrayLike, control_values: str = "") -> Gate:
    """The gate acts where its first qubits hold the `control_values`, such as "101"."""
    try:
        unitary = np.array(matrix, complex, order="C")
    except (TypeError, ValueError) as error:
        raise InputError(f"unitary takes a fixed matrix of numbers: {error}") from None
    width = len(unitary).bit_length() - 1 if unitary.ndim else 0
    if width < 1 or unitary.shape != (2**width, 2**width):
        raise InputError(f"unitary needs a matrix of shape (2^k, 2^k), not {unitary.shape}.")
    if width > MOST_QUBITS:
        raise InputError(
            f"unitary acts on at most {MOST_QUBITS} qubits, not {width}. Write it as smaller gates."
        )
    if not isinstance(control_values, str) or control_values.strip("01"):
        raise InputError(f"control_values must be a string of 0 and 1, not {control_values!r:.80}.")
    excess = unitary.conj().T @ unitary - np.eye(2**width)
    if not (defect := np.abs(excess).max()) < 1e-8:
        raise InputError(f"The matrix is not unitary: U†U differs from I by {defect:.2g}.")
    if defect > 1e-13:  # A step to the nearest unitary makes it one gate on every engine.
        unitary -= unitary @ excess / 2
    return _matrix_gate(unitary, control_values)


def is_matrix(gate: Gate) -> bool:
    return gate.name in MATRIX_NAMES


def matrix_of(gate: Gate) -> tuple[str, Array]:
    """A matrix gate's control values and its matrix."""
    return ("", gate.detail) if gate.name == "unitary" else gate.detail


def with_controls(gate: Gate, control_values: str) -> Gate:
    """A matrix gate with further controls, which come first."""
    values, matrix = matrix_of(gate)
    return _matrix_gate(matrix, control_values + values)


def inverse_gate(gate: Gate) -> Gate:
    values, matrix = matrix_of(gate)
    return _matrix_gate(matrix.conj().T.copy(), values)


def count_steps(gate: Gate) -> float:
    """At most how many steps a matrix gate has. It is infinite if they would be refused."""
    values, matrix = matrix_of(gate)
    if len(matrix) > 2**MOST_DECOMPOSED_QUBITS or len(values) > MOST_DECOMPOSED_CONTROLS:
        return math.inf
    alone = 1.5 * len(matrix) * (len(matrix) - 1)
    return 2 * alone + 2**gate.num_qubits if values else alone


def walsh(values: Any) -> Any:
    """The coefficients of the products of Z that add up to a diagonal of numbers or expressions."""
    # Each round takes the lowest bit, and makes it the highest.
    for _ in range(len(values).bit_length() - 1):
        halves = values[0::2] * np.array([[0.5], [0.5]]) + values[1::2] * np.array([[0.5], [-0.5]])
        values = halves.reshape(-1)
    return values


def _matrix_gate(matrix: Array, control_values: str) -> Gate:
    width = len(control_values) + len(matrix).bit_length() - 1
    steps = _Decomposition(matrix, control_values)
    if control_values:
        return Gate("controlled_unitary", width, (), steps, (control_values, matrix))
    return Gate("unitary", width, (), steps, matrix)


class _Decomposition(Sequence[Step]):
    """A matrix gate's steps, with its global phase."""

    def __init__(self, matrix: Array, control_values: str) -> None:
        self._matrix = matrix
        self._values = control_values

    def __len__(self) -> int:
        return len(self._steps)

    def __getitem__(self, index: Any) -> Any:
        return self._steps[index]

    @cached_property
    def _steps(self) -> Steps:
        width = len(self._matrix).bit_length() - 1
        if width > MOST_DECOMPOSED_QUBITS or len(self._values) > MOST_DECOMPOSED_CONTROLS:
            raise TooCostlyError(
                f"A matrix on {width} qubits with {len(self._values)} controls has too many "
                "rotations. It gives values, derivatives and states only where the whole state fits "
                f"on the CPU. Use at most {MOST_DECOMPOSED_QUBITS} qubits and "
                f"{MOST_DECOMPOSED_CONTROLS} controls, or write it as smaller gates."
            )
        if self._values:
            return _controlled(self._matrix, self._values)
        steps = _shannon(self._matrix, width)
        phase = sum(step.offset for step in steps if not step.paulis.strip("I"))
        return [step for step in steps if step.paulis.strip("I")] + fixed("I" * width, phase)


def _controlled(matrix: Array, control_values: str) -> Steps:
    """With U = V·D·V†, only the diagonal D needs the controls."""
    from scipy.linalg import schur

    width = len(matrix).bit_length() - 1
    # A function of one Pauli needs no V, so light cones still see what commutes with it.
    for axis in "ZXY" if width == 1 else "":
        along = np.vdot(MATRICES[axis], matrix) / 2
        mean = np.trace(matrix) / 2
        if np.abs(matrix - mean * np.eye(2) - along * MATRICES[axis]).max() < _NEGLIGIBLE:
            return _controlled_diagonal(
                np.array([mean + along, mean - along]), control_values, axis
            )
    triangle, vectors = schur(matrix, output="complex")
    after = [
        step._replace(paulis="I" * len(control_values) + step.paulis)
        for step in _shannon(vectors, width)
        if step.paulis.strip("I")
    ]
    before = [step._replace(offset=-step.offset) for step in reversed(after)]
    return before + _controlled_diagonal(np.diag(triangle), control_values, "Z") + after


def _controlled_diagonal(eigenvalues: Array, control_values: str, axis: str) -> Steps:
    """The gate with these eigenvalues in the basis of `axis` on each target."""
    phases = np.zeros((len(eigenvalues), 1 << len(control_values)))
    phases[:, int(control_values[::-1], 2)] = np.angle(eigenvalues)
    letters = "Z" * len(control_values) + axis * (len(eigenvalues).bit_length() - 1)
    return _over_subsets(-2 * phases.ravel(), letters, "")


def _shannon(unitary: Array, width: int) -> Steps:
    """The quantum Shannon decomposition of Shende, Bullock and Markov (2006)."""
    from scipy.linalg import cossin

    if len(unitary) == 1:
        return fixed("I" * width, -2 * float(np.angle(unitary[0, 0])))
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
    return _shannon(before, width) + _multiplexed("Z", -phases, width) + _shannon(after, width)


def _multiplexed(axis: str, angles: Array, width: int) -> Steps:
    """Rotate qubit k by `angles[i]` where the k qubits below it hold i."""
    controls = len(angles).bit_length() - 1
    return _over_subsets(angles, "Z" * controls, axis.ljust(width - controls, "I"))


def _over_subsets(angles: Array, letters: str, rest: str) -> Steps:
    """A rotation about `rest` by `angles[i]`, where the Paulis `letters` have the signs of i's bits."""
    steps: Steps = []
    for subset, angle in enumerate(walsh(angles).tolist()):
        if abs(angle) > _NEGLIGIBLE:
            chosen = (
                letter if subset >> place & 1 else "I" for place, letter in enumerate(letters)
            )
            steps += fixed("".join(chosen) + rest, angle)
    return steps
