"""A standard gate with controls, or inverted, as Pauli rotations."""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

from wideqnn._circuit.gates import Gate, Kind, Step, Steps, fixed, phase
from wideqnn._errors import UnsupportedError

MOST_CONTROLS = 10


def modified(
    gate: Gate, angles: Sequence[Any], controls: Sequence[bool], inverse: bool = False
) -> Iterator[tuple[Any, str]]:
    """(angle, Paulis) on the controls and then the gate's qubits. A false control acts on |0⟩.

    Each of the gate's rotations is expanded over the subsets of the controls.
    """
    if len(controls) > MOST_CONTROLS:
        raise UnsupportedError(
            f"{gate.name} has {len(controls)} controls; at most {MOST_CONTROLS} are supported."
        )
    steps = [rotation for step in gate.steps for rotation in _as_rotations(step)]
    for step in steps[:: -1 if inverse else 1]:
        angle = step.offset + (step.scale * angles[step.parameter] if step.parameter >= 0 else 0.0)
        for letters in product("IZ", repeat=len(controls)):
            sign = math.prod(
                -1 if on else 1
                for on, letter in zip(controls, letters, strict=True)
                if letter == "Z"
            )
            if (paulis := "".join(letters) + step.paulis).strip("I"):
                yield angle * (sign * (-1 if inverse else 1) / 2 ** len(controls)), paulis


def _as_rotations(step: Step) -> Steps:
    if step.kind == Kind.SWAP:
        turns = [
            turn for axis in "XYZ" for turn in fixed(step.paulis.replace("X", axis), math.pi / 2)
        ]
        return turns + fixed("I" * len(step.paulis), -math.pi / 2)
    return phase(step.paulis, math.pi) if step.kind == Kind.CONTROL else [step]
