"""A shape as Pauli rotations and channels on a state vector, with its Cliffords taken out.

CX, CY, CZ and the Paulis are never applied. They accumulate in a frame, which says what each wire's
X and Z have become on the stored state. They keep Z strings diagonal, so diagonal rotations can
still be applied together.
"""

from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Array, group_by
from wideqnn._circuit.gates import Kind
from wideqnn._circuit.observables import PROJECTOR
from wideqnn._compile.factors import Source
from wideqnn._compile.pauli.orders import Order, Sequencer
from wideqnn._compile.paulis import X, Y, Z

QUARTER_TURN = -2  # in place of an operation: a fixed angle of π/2
UNIT = -1  # in place of an operation: the number 1


class Pauli(NamedTuple):
    """i^phase X^x Z^z, with x and z as bit masks."""

    x: int = 0
    z: int = 0
    phase: int = 0

    def times(self, other: "Pauli") -> "Pauli":
        phase = self.phase + other.phase + 2 * (self.z & other.x).bit_count()
        return Pauli(self.x ^ other.x, self.z ^ other.z, phase % 4)

    def negated(self) -> "Pauli":
        return self._replace(phase=self.phase ^ 2)


class Rotation(NamedTuple):
    axis: Pauli
    op: int


class Channel(NamedTuple):
    """Shrinks one wire's X, Z and Y by the factors of `ops`. If it damps, Z's loss becomes I."""

    x: Pauli
    z: Pauli
    ops: list[int]
    damps: bool


class FramedTerm(NamedTuple):
    pauli: Pauli
    projectors: list[Pauli]  # each stands for (1 + P) / 2
    op: int


class StartState(NamedTuple):
    bits: list[int]
    op: int


class FramedCircuit(NamedTuple):
    qubits: int
    preparations: list[StartState]
    gates: list[Rotation | Channel]
    terms: list[FramedTerm]
    frame: "Frame"  # at the end


class Frame:
    def __init__(self, wires: int) -> None:
        self.x = [Pauli(x=1 << wire) for wire in range(wires)]
        self.z = [Pauli(z=1 << wire) for wire in range(wires)]

    def image(self, pieces: list[tuple[int, int]]) -> Pauli:
        result = Pauli()
        for wire, pauli in pieces:
            result = result.times(self.x[wire]) if pauli & X else result
            result = result.times(self.z[wire]) if pauli & Z else result
            result = result.times(Pauli(phase=1)) if pauli == Y else result
        return result

    def attach(self, wire: int, pauli: int, partner: Pauli) -> None:
        """Multiply those of a wire's generators that anticommute with `pauli` by `partner`."""
        if pauli != X:
            self.x[wire] = self.x[wire].times(partner)
        if pauli != Z:
            self.z[wire] = self.z[wire].times(partner)


def frame_circuit(shape: Array) -> FramedCircuit:
    wires = int(shape["wire"][-1]) + 1
    frame = Frame(wires)
    circuit = FramedCircuit(wires, [], [], [], frame)
    open_channels: dict[int, int] = {}  # by wire: a channel that nothing has followed yet
    for op, kind, source, pieces in in_time_order(shape):
        if kind in (Kind.DEPOLARIZE, Kind.SHRINK, Kind.DAMP):
            _add_channel(circuit.gates, open_channels, frame, op, kind, *pieces[0])
            continue
        for wire, _ in pieces:
            open_channels.pop(wire, None)
        if kind == Kind.PREPARE:
            # Its pieces' Paulis number its qubits.
            circuit.preparations.append(
                StartState([w for w, _ in sorted(pieces, key=lambda p: p[1])], op)
            )
        elif kind == Kind.CONTROL:
            first = frame.image(pieces[:1])
            second = frame.image(pieces[1:])
            frame.attach(*pieces[0], second)
            frame.attach(*pieces[1], first)
        elif kind == Kind.HALF_TURN:
            for piece in pieces:
                frame.attach(*piece, Pauli(phase=2))
        elif kind == Kind.TERM:
            projectors = [
                frame.z[w].negated() if p > PROJECTOR else frame.z[w]
                for w, p in pieces
                if p >= PROJECTOR
            ]
            pauli = frame.image([piece for piece in pieces if piece[1] < PROJECTOR])
            circuit.terms.append(
                FramedTerm(pauli, projectors, UNIT if source == Source.NONE else op)
            )
        else:
            axis = frame.image(pieces)
            axis = axis.negated() if kind == Kind.THREE_QUARTER_TURN else axis
            circuit.gates.append(Rotation(axis, op if kind == Kind.ROTATION else QUARTER_TURN))
    return circuit


def in_time_order(shape: Array) -> list[tuple[int, int, int, list[tuple[int, int]]]]:
    """(operation, kind, source, pieces), with the terms last."""
    pieces = shape[Sequencer(shape).sequence(Order(worldline=False, upward=True, backward=False))]
    _, starts = group_by(np.cumsum(np.diff(pieces["op"], prepend=-1) != 0))
    places = pieces[["wire", "pauli"]].tolist()
    heads = pieces[starts[:-1]][["op", "kind", "source"]].tolist()
    ops = [
        (*head, places[a:b])
        for head, a, b in zip(heads, starts[:-1].tolist(), starts[1:].tolist(), strict=True)
    ]
    return sorted(ops, key=lambda op: op[1] == Kind.TERM)


def _add_channel(
    gates: list[Rotation | Channel],
    open_channels: dict[int, int],
    frame: Frame,
    op: int,
    kind: int,
    wire: int,
    pauli: int,
) -> None:
    """Join a channel's steps, which shrink different Paulis, back into one pass."""
    axes = range(3) if kind == Kind.DEPOLARIZE else [pauli - 1]
    channel = gates[open_channels[wire]] if wire in open_channels else None
    if not isinstance(channel, Channel) or any(channel.ops[axis] != UNIT for axis in axes):
        channel = Channel(frame.x[wire], frame.z[wire], [UNIT] * 3, False)
        open_channels[wire] = len(gates)
        gates.append(channel)
    for axis in axes:
        channel.ops[axis] = op
    gates[open_channels[wire]] = channel._replace(damps=channel.damps or kind == Kind.DAMP)
