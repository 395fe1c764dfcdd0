"""Ordered operations as instructions for a state that holds only the live wires.

Neighbouring gates and channels on two wires are fused into a *block*, which costs one pass over the
state. A finished wire is measured to make room, and later gates read its bit as a number.
"""

from dataclasses import dataclass, field
from enum import IntEnum
from math import pi
from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Array, Ints
from wideqnn._circuit.gates import LETTERS, Kind
from wideqnn._circuit.matrices import pauli_matrix
from wideqnn._compile.paulis import Z
from wideqnn._sampling.operations import Operation, kraus_operators


class Code(IntEnum):
    """What an instruction does. The comments explain its fields."""

    JOIN = 0  # Wires join above the others, with the amplitudes start:stop.
    BLOCK = 1  # The steps start:stop act on the places with the masks a and b, as block `number`.
    ROTATE = 2  # By angle `number` about XᵃZᵇ, or against it if the wires start:stop have odd bits.
    MEASURE = 3  # Wire `number` has the mask a. The highest place then moves there.
    DRAW = 4  # The wires start:stop, which are all that are left, are measured at once.


# `size` counts the amplitudes before it. `chance` bounds that of any but the likeliest path of noise.
INSTRUCTION = np.dtype(
    [(name, np.int64) for name in ("code", "size", "a", "b", "number", "start", "stop")]
    + [("chance", np.float64)]
)
# One of `count` operators or, if it has an `angle`, a rotation about one.
STEP = np.dtype([(name, np.int64) for name in ("operator", "count", "angle")])
FIXED_ANGLES = (-pi / 2, pi / 2)  # They follow the circuit's, so their numbers count from the end.
NO_ANGLE, _QUARTER_TURN_BACK, _QUARTER_TURN = -3, -2, -1
PLAIN_AMPLITUDES = np.array([1.0, 0.0], complex)  # They precede those of the start states.

_FEW_WIRES = 4  # A state this small gains nothing from a measurement.
_MOST_PATHS = 1 << 40  # through a block's channels, as one random number must choose among them
_SWAPPED = [0, 2, 1, 3]


class Instructions(NamedTuple):
    rows: Array  # INSTRUCTION. Each DRAW ends a part that is independent of the others.
    steps: Array  # STEP
    operators: Array  # 4 × 4, with place a as the low bit
    wires: Ints
    preparations: list[Operation]


@dataclass
class _Block:
    wires: list[int]
    operations: list[Operation] = field(default_factory=list)
    paths: int = 1

    def add(self, operation: Operation) -> None:
        self.operations.append(operation)
        if operation.channel is not None:
            self.paths *= 4 ** len(operation.wires)


def instructions_of(ordered: list[Operation]) -> Instructions:
    last_use = {wire: place for place, each in enumerate(ordered) for wire in each.wires}
    last_flip = {
        wire: place
        for place, each in enumerate(ordered)
        for wire, pauli in zip(each.wires, each.paulis, strict=True)
        if pauli != Z
    }
    writer = _Writer()
    end_of_part = 0
    for place, operation in enumerate(ordered):
        writer.add(operation)
        for wire in operation.wires:
            end_of_part = max(end_of_part, last_use[wire])
            if last_flip.get(wire) == place:
                writer.finish(wire)
        if end_of_part == place:
            writer.draw()
    return writer.instructions()


class _Writer:
    def __init__(self) -> None:
        self._rows: list[tuple[int, ...]] = []
        self._blocks: list[_Block] = []
        self._listed_wires: list[int] = []
        self._preparations: list[Operation] = []
        self._amplitudes = len(PLAIN_AMPLITUDES)
        self._places: list[int] = []  # the wire in each place of the state
        self._finished: list[int] = []  # those of them that can be measured
        self._classical: set[int] = set()
        self._latest: dict[int, _Block] = {}  # for each wire that nothing has touched since
        self._waiting: dict[int, _Block] = {}  # one-wire operations that no block holds yet

    def add(self, operation: Operation) -> None:
        wires = operation.wires
        block = self._latest.get(wires[0])
        if operation.kind == Kind.PREPARE:
            self._prepare(operation)
        elif (
            block and block.paths < _MOST_PATHS and all(self._latest.get(w) is block for w in wires)
        ):
            block.add(operation)
        elif len(wires) == 1:
            self._wait(operation)
        else:
            self._make_room()
            if len(wires) == 2 and self._classical.isdisjoint(wires):
                self._open_block(wires).add(operation)
            else:
                self._rotate(operation)

    def finish(self, wire: int) -> None:
        self._flush(wire)
        self._finished.append(wire)

    def draw(self) -> None:
        for wire in list(self._waiting):
            self._flush(wire)
        if self._places:
            self._write(Code.DRAW, 0, 0, 0, *self._listed(self._places))
        self._places = []
        self._finished = []

    def _wait(self, operation: Operation) -> None:
        (wire,) = operation.wires
        if wire in self._classical or wire in self._finished:
            return  # It is a phase on a bit.
        self._latest.pop(wire, None)
        waiting = self._waiting.setdefault(wire, _Block([wire]))
        waiting.add(operation)
        if waiting.paths**2 >= _MOST_PATHS:
            self._flush(wire)

    def _flush(self, wire: int) -> None:
        if wire in self._waiting:
            self._make_room()
            self._open_block([wire])

    def _open_block(self, wires: list[int]) -> _Block:
        block = _Block(wires)
        for wire in wires:
            self._latest[wire] = block
            for operation in self._waiting.pop(wire, _Block([])).operations:
                block.add(operation)
        masks = [self._mask_of(wire) for wire in wires]
        masks.append(2 if masks[0] == 1 else 1)  # A lone wire takes any place as its partner.
        self._write(Code.BLOCK, masks[0], masks[1], len(self._blocks), 0, 0)
        self._blocks.append(block)
        return block

    def _rotate(self, operation: Operation) -> None:
        pieces = dict(zip(operation.wires, operation.paulis, strict=True))
        for wire in pieces:
            self._flush(wire)
        reads = [wire for wire in pieces if wire in self._classical]
        acting = {wire: pauli for wire, pauli in pieces.items() if wire not in self._classical}
        if not acting:
            return
        x = sum(self._mask_of(wire) * (pauli & 1) for wire, pauli in acting.items())
        z = sum(self._mask_of(wire) * (pauli >> 1) for wire, pauli in acting.items())
        for wire in acting:
            self._latest.pop(wire, None)
        if operation.kind != Kind.CONTROL:
            self._write(Code.ROTATE, x, z, operation.number, *self._listed(reads))
            return
        # Two quarter turns cancel if the control is 0, and are the Pauli if it is 1.
        self._write(Code.ROTATE, x, z, _QUARTER_TURN, *self._listed(reads))
        self._wait(Operation(Kind.ROTATION, [*acting], [*acting.values()], _QUARTER_TURN_BACK))

    def _prepare(self, operation: Operation) -> None:
        self._make_room()
        count = 1 << len(operation.wires)
        self._write(Code.JOIN, 0, 0, 0, self._amplitudes, self._amplitudes + count)
        self._amplitudes += count
        self._preparations.append(operation)
        self._places += operation.wires

    def _mask_of(self, wire: int) -> int:
        if wire not in self._places:
            self._write(Code.JOIN, 0, 0, 0, 0, len(PLAIN_AMPLITUDES))
            self._places.append(wire)
        return 1 << self._places.index(wire)

    def _make_room(self) -> None:
        while self._finished and len(self._places) > _FEW_WIRES:
            wire = self._finished.pop()
            place = self._places.index(wire)
            self._write(Code.MEASURE, 1 << place, 0, wire, 0, 0)
            self._places[place] = self._places[-1]
            self._places.pop()
            self._classical.add(wire)
            self._latest.pop(wire, None)

    def _listed(self, wires: list[int]) -> tuple[int, int]:
        self._listed_wires += wires
        return len(self._listed_wires) - len(wires), len(self._listed_wires)

    def _write(self, code: Code, *fields: int) -> None:
        self._rows.append((code, 1 << len(self._places), *fields, 0))

    def instructions(self) -> Instructions:
        rows = np.array(self._rows, INSTRUCTION)
        table = _OperatorTable()
        steps: list[tuple[int, int, int]] = []
        for row, block in zip(
            np.flatnonzero(rows["code"] == Code.BLOCK), self._blocks, strict=True
        ):
            rows["start"][row] = len(steps)
            quiet = 1.0
            for operation in block.operations:
                first, count, least = table.find(operation, block.wires)
                is_fixed = operation.channel is not None or operation.kind == Kind.CONTROL
                steps.append((first, count, NO_ANGLE if is_fixed else operation.number))
                quiet *= least
            rows["stop"][row] = len(steps)
            rows["chance"][row] = 1 - quiet
        operators = np.array(table.operators, complex).reshape(-1, 4, 4)
        wires = np.array(self._listed_wires, np.int64)
        return Instructions(rows, np.array(steps, STEP), operators, wires, self._preparations)


class _OperatorTable:
    def __init__(self) -> None:
        self.operators: list[Array] = []
        self._known: dict[object, tuple[int, int, float]] = {}

    def find(self, operation: Operation, wires: list[int]) -> tuple[int, int, float]:
        """Where its operators begin, their number, and the least chance of the first."""
        places = tuple(map(wires.index, operation.wires))
        channel = operation.channel and (operation.channel.gate.name, operation.channel.parameters)
        key = (operation.kind == Kind.CONTROL, channel, places, *operation.paulis)
        if key not in self._known:
            operators = _operators_of(operation)
            least = np.linalg.norm(operators[0], -2) ** 2 if len(operators) > 1 else 1.0
            if len(places) == 1:
                operators = np.kron(np.eye(2), operators)
            if places[0] == 1:
                operators = operators[:, _SWAPPED][:, :, _SWAPPED]
            self._known[key] = (len(self.operators), len(operators), float(least))
            self.operators += list(operators)
        return self._known[key]


def _operators_of(operation: Operation) -> Array:
    """A channel's Kraus operators, a controlled Pauli, or a rotation's generator."""
    if operation.channel is not None:
        return kraus_operators(operation.channel.gate, operation.channel.parameters)
    letters = "".join(LETTERS[pauli] for pauli in operation.paulis)
    if operation.kind != Kind.CONTROL:
        return pauli_matrix(letters)[None]
    first, second = pauli_matrix(letters[0] + "I"), pauli_matrix("I" + letters[1])
    return ((np.eye(4) + first + second - first @ second) / 2)[None]
