"""Blocks: plain lists of gates that keep their global phase, and so can be controlled and inverted.

Importers translate into blocks, and only then is a circuit made, once its width is known.
"""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from wideqnn._arrays import Array
from wideqnn._circuit.gates import (
    GATES,
    GLOBAL_PHASE,
    MATRICES,
    Gate,
    Kind,
    Step,
    Steps,
    fixed,
    pauli_rotation,
    phase,
)
from wideqnn._circuit.unitaries import (
    MOST_DECOMPOSED_CONTROLS,
    inverse_gate,
    is_matrix,
    unitary_gate,
    walsh,
    with_controls,
)
from wideqnn._errors import UnsupportedError

MOST_CONTROLS = MOST_DECOMPOSED_CONTROLS  # of a condition
_MOST_EXPANDED_CONTROLS = 3  # With more, a gate becomes matrices under controls.
_NEGLIGIBLE_ANGLE = 1e-15
# The gates whose controlled form is a standard gate too, with the same angles.
_CONTROLLED = {name: "c" + name for name in "x y z h s sdg sx rx ry rz p u1 u3 swap cx cz".split()}
_UNCONTROLLED = {with_control: name for name, with_control in _CONTROLLED.items()}
_SELF_INVERSE = frozenset("id x y z h cx cy cz ch swap ccx ccz cswap".split())


class Applied(NamedTuple):
    """A gate with its parameters, each a number or a scalar expression, on some qubits."""

    gate: Gate
    parameters: Any
    qubits: Sequence[int]


Block = list[Applied]


def standard(name: str, *arguments: Any) -> Block:
    """A standard gate, called as a circuit's method is: angles first, then qubits."""
    gate = GATES[name]
    return [Applied(gate, arguments[: len(gate.periods)], arguments[len(gate.periods) :])]


def global_phase(angle: Any) -> Block:
    """The factor e^(i angle)."""
    return [] if _is_negligible(angle) else [Applied(GLOBAL_PHASE, [angle], [])]


def rotation(angle: Any, paulis: str, qubits: Sequence[int]) -> Block:
    """exp(-i angle P / 2), on just the qubits where P is not the identity."""
    letters = paulis.replace("I", "")
    if not letters:
        return global_phase(-0.5 * angle)
    if _is_negligible(angle):
        return []
    support = [qubit for qubit, letter in zip(qubits, paulis, strict=True) if letter != "I"]
    return [Applied(GATES.get("r" + letters.lower()) or pauli_rotation(letters), [angle], support)]


def inverted(block: Block) -> Block:
    result = []
    for applied in reversed(block):
        if applied.gate.name in _SELF_INVERSE:
            result.append(applied)
        elif is_matrix(applied.gate):
            result.append(applied._replace(gate=inverse_gate(applied.gate)))
        else:
            for angle, paulis in reversed(_rotations_of(applied)):
                result += rotation(-angle, paulis, applied.qubits)
    return result


def controlled(block: Block, controls: Sequence[int], values: Sequence[bool]) -> Block:
    """The block, applied only where each control qubit has its value."""
    bits = "".join("01"[bool(value)] for value in values)
    return [part for applied in block for part in _controlled_gate(applied, list(controls), bits)]


def _controlled_gate(applied: Applied, controls: list[int], values: str) -> Block:
    gate, parameters, qubits = applied
    if is_matrix(gate):
        return [Applied(with_controls(gate, values), [], [*controls, *qubits])]
    if len(controls) <= _MOST_EXPANDED_CONTROLS:
        table = np.arange(2 ** len(controls)) == int(values[::-1] or "0", 2)
        return conditioned([applied], controls, table)
    if gate.name in _UNCONTROLLED:
        inner = Applied(GATES[_UNCONTROLLED[gate.name]], parameters, qubits[1:])
        return _controlled_gate(inner, [*controls, qubits[0]], values + "1")
    rotations = _rotations_of(applied)
    if len(qubits) == 1 and all(isinstance(angle, Real) for angle, _ in rotations):
        matrix = np.eye(2)
        for angle, axis in rotations:
            matrix = _rotation_matrix(angle, axis) @ matrix
        return [Applied(unitary_gate(matrix, values), [], [*controls, *qubits])]
    return [
        part
        for angle, paulis in rotations
        for part in _controlled_rotation(angle, paulis, qubits, controls, values)
    ]


def _controlled_rotation(
    angle: Any, paulis: str, qubits: Sequence[int], controls: list[int], values: str
) -> Block:
    """Two halves, one of which is reversed only where a controlled half turn acts around it."""
    if not paulis.strip("I"):  # A phase where the last control holds is a rotation of that qubit.
        sign = 1 if values[-1] == "0" else -1
        halves = rotation(0.5 * sign * angle, "Z", controls[-1:]) + global_phase(-0.25 * angle)
        return controlled(halves, controls[:-1], [value == "1" for value in values[:-1]])
    place = len(paulis) - len(paulis.lstrip("I"))
    turn = _rotation_matrix(math.pi, "X" if paulis[place] == "Z" else "Z")
    flip = [Applied(unitary_gate(turn, values), [], [*controls, qubits[place]])]
    first, second = (rotation(share * angle, paulis, qubits) for share in (0.5, -0.5))
    return first + flip + second + inverted(flip)


def _rotation_matrix(angle: float, axis: str) -> Array:
    return math.cos(angle / 2) * np.eye(2) - 1j * math.sin(angle / 2) * MATRICES[axis]


def conditioned(block: Block, controls: Sequence[int], table: Array) -> Block:
    """The block, applied where `table[i]` is true. The first control is the low bit of i.

    The table is a sum of products of Z on the controls, so each rotation becomes one a product.
    """
    _check_controls(len(controls))
    if table.all() or not table.any():
        return list(block) if table.all() else []
    shares = walsh(table.astype(float))
    products = [
        (shares[mask], _z_string(mask, len(controls))) for mask in np.flatnonzero(shares).tolist()
    ]
    result = []
    for applied in block:
        qubits = [*controls, *applied.qubits]
        if table.tolist() == [False, True] and applied.gate.name in _CONTROLLED:
            result += standard(_CONTROLLED[applied.gate.name], *applied.parameters, *qubits)
            continue
        for angle, paulis in _rotations_of(applied):
            for share, letters in products:
                result += rotation(angle * share, letters + paulis, qubits)
    return result


def multiplexed(paulis: str, angles: Any, controls: Sequence[int], qubits: Sequence[int]) -> Block:
    """A rotation of `qubits` by `angles[i]`, where the controls hold i. The first is its low bit."""
    return [
        turn
        for mask, angle in enumerate(walsh(angles))
        for turn in rotation(angle, _z_string(mask, len(controls)) + paulis, [*controls, *qubits])
    ]


def diagonal(phases: Any, qubits: Sequence[int]) -> Block:
    """The diagonal gate with the entries exp(i phases). The first qubit is the index's low bit."""
    return multiplexed("", -2 * phases, qubits, [])


def on_bit(matrix: Array, values: Any, bit: int) -> Any:
    """A 2 × 2 matrix applied to one bit of a vector's index."""
    pairs = values.reshape(-1, 2, 1 << bit)
    return (pairs[:, :1] * matrix[:, :1] + pairs[:, 1:] * matrix[:, 1:]).reshape(-1)


def step_value(step: Step, parameters: Sequence[Any]) -> Any:
    """A step's angle or, in a channel, its factor."""
    if step.parameter < 0:
        return step.offset
    value = step.scale * parameters[step.parameter]
    return value + step.offset if step.offset else value


def as_rotations(step: Step) -> Steps:
    """A unitary step as Pauli rotations, with its global phase."""
    if step.kind == Kind.SWAP:
        turns = [fixed(step.paulis.replace("X", axis), math.pi / 2)[0] for axis in "XYZ"]
        return turns + fixed("I" * len(step.paulis), -math.pi / 2)
    return phase(step.paulis, math.pi) if step.kind == Kind.CONTROL else [step]


def is_unitary(gate: Gate) -> bool:
    return not gate.is_channel and gate.name != "prepare_state"


def _rotations_of(applied: Applied) -> list[tuple[Any, str]]:
    if not is_unitary(applied.gate):
        raise UnsupportedError(
            f"{applied.gate.name} is not unitary, so it cannot be inverted or given controls."
        )
    steps = [turn for step in applied.gate.steps for turn in as_rotations(step)]
    return [(step_value(step, applied.parameters), step.paulis) for step in steps]


def _check_controls(count: int) -> None:
    if count > MOST_CONTROLS:
        raise UnsupportedError(
            f"A gate has {count} controls; at most {MOST_CONTROLS} are supported."
        )


def _z_string(mask: int, length: int) -> str:
    return "".join("IZ"[mask >> place & 1] for place in range(length))


def _is_negligible(angle: Any) -> bool:
    return isinstance(angle, float) and abs(angle) < _NEGLIGIBLE_ANGLE
