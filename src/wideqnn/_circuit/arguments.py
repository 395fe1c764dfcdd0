"""Checks of the arguments that a circuit's methods take."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from wideqnn._arrays import Array, Floats, Ints
from wideqnn._checks import real_array, whole_number
from wideqnn._circuit.expressions import Expression
from wideqnn._errors import InputError

MAX_SIZE = 100_000_000  # of qubits, inputs and weights; indices are 32-bit
Qubits: TypeAlias = ArrayLike


def qubit_array(value: Qubits, num_qubits: int, user: str) -> Ints:
    """One qubit index or an array of them, checked against the circuit's width."""
    if type(value) is int and 0 <= value < num_qubits:
        return np.array(value)
    try:
        if isinstance(value, range):
            qubits = np.arange(value.start, value.stop, value.step)
        else:
            qubits = np.asarray(value)
    except ValueError:
        qubits = np.asarray(None)
    if qubits.size and qubits.dtype.kind not in "iu":
        raise InputError(f"{user} needs whole numbers as qubits, not {value!r:.80}.")
    outside = (qubits < 0) | (qubits >= num_qubits)
    if outside.any():
        raise InputError(
            f"{user}: qubit {qubits[outside].flat[0]} is out of range. "
            f"The circuit has {num_qubits} qubits, numbered 0 to {num_qubits - 1}."
        )
    return qubits.astype(np.int64, copy=False)


def check_distinct(name: str, wire_rows: Ints) -> None:
    if wire_rows.shape[1] > 1:
        ordered = np.sort(wire_rows, axis=1)
        if (repeated := (ordered[:, 1:] == ordered[:, :-1]).any(axis=1)).any():
            raise InputError(
                f"{name} needs distinct qubits, not {wire_rows[repeated][0].tolist()}."
            )


def common_length(name: str, arguments: list[Array]) -> int:
    shapes = {argument.shape for argument in arguments} - {(), (1,)}
    if len(shapes) > 1 or any(len(shape) > 1 for shape in shapes):
        found = ", ".join(str(argument.shape) for argument in arguments)
        raise InputError(
            f"The arguments of {name} have shapes {found}. "
            "Each must be one value or a flat array, and the arrays must have one length."
        )
    return shapes.pop()[0] if shapes else 1


def circuit_size(value: object, name: str, minimum: int = 0) -> int:
    size = whole_number(value, name, minimum)
    if size > MAX_SIZE:
        raise InputError(f"{name} is {size:,}, but a circuit has at most {MAX_SIZE:,}.")
    return size


def count_or_names(value: int | Sequence[str], name: str) -> tuple[int, tuple[str, ...] | None]:
    if not isinstance(value, list | tuple):
        return circuit_size(value, name), None
    if not all(isinstance(item, str) for item in value) or len(set(value)) < len(value):
        raise InputError(f"{name} must be a count, or a list of distinct names, not {value!r:.80}.")
    return len(value), tuple(value)


def probability_array(value: ArrayLike, name: str, limit: float = 1.0) -> Floats:
    if isinstance(value, Expression):
        raise InputError(
            f"{name} must be a fixed number. Noise cannot depend on weights or inputs."
        )
    probability = real_array(value, name)
    outside = (probability < 0) | (probability > limit)
    if outside.any():
        raise InputError(
            f"{name} must lie between 0 and {limit:.3g}, not {probability[outside][0]}."
        )
    return probability
