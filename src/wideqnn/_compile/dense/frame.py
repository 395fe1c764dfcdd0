"""Operations as Pauli rotations, channels and matrices on a stored state, without their Cliffords.

CX, CY, CZ, swaps and the Paulis are never applied. They accumulate in a frame, which says what each
wire's X and Z have become on the stored state. They keep Z strings diagonal, so diagonal rotations
can still be applied together.

A Pauli is three integers (x, z, phase). It stands for i^phase Z^z X^x, with x and z as bit masks, so
(Pψ)[i] = i^phase · (-1)^(z·i) · ψ[i XOR x].
"""

from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Array, Ints, group_by
from wideqnn._circuit.gates import Kind
from wideqnn._circuit.observables import PROJECTOR
from wideqnn._compile.bits import lowest_bit, parity
from wideqnn._compile.pauli.orders import Order, Sequencer
from wideqnn._compile.paulis import X, Y, Z
from wideqnn._jit import hot, inlined, int64

QUARTER_TURN = -2  # in place of a slot: a fixed angle of π/2
UNIT = -1  # in place of a slot: the number 1

Pauli = tuple[int, int, int]


class Pieces(NamedTuple):
    """Operations in time order. Operation k has the `wires` and `paulis` at starts[k]:starts[k + 1]."""

    kinds: Ints
    starts: Ints
    wires: Ints
    paulis: Ints


class Frame(NamedTuple):
    """Its Paulis act on the stored bits, which are numbered as they come into use.

    A *basis* has each wire's X, and then a Pauli O. The true amplitude of a basis state is
    ⟨0|O·P|stored state⟩, where P is the product of the X of the wires that are 1 in it.
    """

    qubits: int  # that are stored
    bit_of_wire: Ints  # at the start, or -1 for one that is always 0
    axes: Ints  # (operations, 2, 3): a rotation's or a term's Pauli, or a channel's X and Z
    is_void: Array  # for each operation, whether it flips a bit that is always 0
    bases: Ints  # (matrices + 1, wires + 1, 3): that at each matrix, and that at the end
    final_z: Ints  # (wires, 3)


def track_frame(ops: Pieces, wires: int, every_bit: bool) -> Frame:
    """A bit that no gate flips stays 0, and is dropped unless `every_bit` is wanted."""
    axes = np.zeros((len(ops.kinds), 2, 3), np.int64)
    bases = np.zeros((np.count_nonzero(ops.kinds == _MATRIX) + 1, wires + 1, 3), np.int64)
    final_z = np.zeros((wires, 3), np.int64)
    _track(*ops, axes, bases, final_z)
    bit_of_wire = np.full(wires, -1)
    is_void = np.zeros(len(axes), bool)
    qubits = _number_bits(*ops, axes, every_bit, bit_of_wire, is_void)
    for paulis in (axes, bases, final_z):
        _renumber(paulis.reshape(-1, 3), bit_of_wire)
    return Frame(qubits, bit_of_wire, axes, is_void, bases, final_z)


def ordered_pieces(shape: Array) -> tuple[Array, Ints]:
    """A shape's pieces in time order, and where each operation's begin."""
    pieces = shape[Sequencer(shape).sequence(Order(worldline=False, upward=True, backward=False))]
    return pieces, group_by(np.cumsum(np.diff(pieces["op"], prepend=-1) != 0))[1]


def in_time_order(shape: Array) -> list[tuple[int, int, int, list[tuple[int, int]]]]:
    """(operation, kind, source, pieces), with the terms last."""
    pieces, starts = ordered_pieces(shape)
    places = pieces[["wire", "pauli"]].tolist()
    heads = pieces[starts[:-1]][["op", "kind", "source"]].tolist()
    ops = [
        (*head, places[a:b])
        for head, a, b in zip(heads, starts[:-1].tolist(), starts[1:].tolist(), strict=True)
    ]
    return sorted(ops, key=lambda op: op[1] == Kind.TERM)


_CONTROL = int(Kind.CONTROL)
_SWAP = int(Kind.SWAP)
_DEPOLARIZE = int(Kind.DEPOLARIZE)
_DAMP = int(Kind.DAMP)
_PREPARE = int(Kind.PREPARE)
_HALF_TURN = int(Kind.HALF_TURN)
_THREE_QUARTER_TURN = int(Kind.THREE_QUARTER_TURN)
_TERM = int(Kind.TERM)
_MATRIX = int(Kind.MATRIX)


@inlined
def pauli_at(paulis: Ints, row: int) -> Pauli:
    return paulis[row, 0], paulis[row, 1], paulis[row, 2]


@inlined
def set_pauli(paulis: Ints, row: int, pauli: Pauli) -> None:
    paulis[row, 0], paulis[row, 1], paulis[row, 2] = pauli


@inlined
def times(a: Pauli, b: Pauli) -> Pauli:
    return a[0] ^ b[0], a[1] ^ b[1], (a[2] + b[2] + 2 * parity(a[0] & b[1])) & 3


@inlined
def _scalar(phase: int) -> Pauli:
    return int64(0), int64(0), int64(phase)


@hot
def _image(xs: Ints, zs: Ints, wires: Ints, paulis: Ints) -> Pauli:
    """That of the product of these Paulis. Projectors are left out."""
    image = _scalar(0)
    for piece in range(len(wires)):
        pauli = paulis[piece] if paulis[piece] < PROJECTOR else 0
        if pauli & X:
            image = times(image, pauli_at(xs, wires[piece]))
        if pauli & Z:
            image = times(image, pauli_at(zs, wires[piece]))
        if pauli == Y:
            image = times(image, _scalar(1))
    return image


@hot
def _attach(xs: Ints, zs: Ints, wire: int, pauli: int, partner: Pauli) -> None:
    """Multiply those of a wire's generators that anticommute with `pauli` by `partner`."""
    if pauli != X:
        set_pauli(xs, wire, times(pauli_at(xs, wire), partner))
    if pauli != Z:
        set_pauli(zs, wire, times(pauli_at(zs, wire), partner))


@hot
def _track(
    kinds: Ints, starts: Ints, all_wires: Ints, all_paulis: Ints, axes: Ints, bases: Ints, zs: Ints
) -> None:
    xs = bases[-1]
    origin = len(zs)
    for wire in range(len(zs)):
        xs[wire, 0] = zs[wire, 1] = 1 << wire
    matrices = 0
    for op in range(len(kinds)):
        kind = kinds[op]
        wires = all_wires[starts[op] : starts[op + 1]]
        paulis = all_paulis[starts[op] : starts[op + 1]]
        if kind == _CONTROL:
            first = _image(xs, zs, wires[:1], paulis[:1])
            second = _image(xs, zs, wires[1:], paulis[1:])
            _attach(xs, zs, wires[0], paulis[0], second)
            _attach(xs, zs, wires[1], paulis[1], first)
        elif kind == _HALF_TURN:
            set_pauli(xs, origin, times(pauli_at(xs, origin), _image(xs, zs, wires, paulis)))
            for piece in range(len(wires)):
                _attach(xs, zs, wires[piece], paulis[piece], _scalar(2))
        elif kind == _SWAP:
            for images in (xs, zs):
                first = pauli_at(images, wires[0])
                set_pauli(images, wires[0], pauli_at(images, wires[1]))
                set_pauli(images, wires[1], first)
        elif _DEPOLARIZE <= kind <= _DAMP:
            set_pauli(axes[op], 0, pauli_at(xs, wires[0]))
            set_pauli(axes[op], 1, pauli_at(zs, wires[0]))
        elif kind == _MATRIX:
            for wire in range(len(xs)):
                set_pauli(bases[matrices], wire, pauli_at(xs, wire))
            matrices += 1
            for piece in range(len(wires)):  # Its axis only tells which bits it may flip.
                axes[op, 0, 0] |= xs[wires[piece], 0] * (paulis[piece] == X)
        elif kind != _PREPARE:
            sign = _scalar(2 * (kind == _THREE_QUARTER_TURN))
            set_pauli(axes[op], 0, times(_image(xs, zs, wires, paulis), sign))


@hot
def _number_bits(
    kinds: Ints,
    starts: Ints,
    wires: Ints,
    paulis: Ints,
    axes: Ints,
    every_bit: bool,
    bit_of_wire: Ints,
    is_void: Array,
) -> int:
    """The start states' bits come first and the others as gates flip them, so early gates act on a
    small state. It returns their count."""
    count = 0
    used = 0
    for op in range(len(kinds)):
        if kinds[op] == _PREPARE:  # Its pieces' Paulis number its qubits.
            for piece in range(starts[op], starts[op + 1]):
                bit_of_wire[wires[piece]] = count + paulis[piece]
                used |= 1 << wires[piece]
            count += starts[op + 1] - starts[op]
    for op in range(len(kinds) + 1):
        if op == len(kinds):
            flipped = ((1 << len(bit_of_wire)) - 1) * every_bit
        else:
            flipped = axes[op, 0, 0] * (kinds[op] != _TERM)
        for wire in range(len(bit_of_wire) if flipped & ~used else 0):
            if (flipped & ~used) >> wire & 1:
                bit_of_wire[wire] = count
                count += 1
        used |= flipped
    for op in range(len(kinds)):
        is_void[op] = axes[op, 0, 0] & ~used != 0
    return count


@hot
def _renumber(paulis: Ints, bit_of_wire: Ints) -> None:
    for row in range(len(paulis)):
        for column in range(2):
            mask = paulis[row, column]
            paulis[row, column] = 0
            while mask:
                bit = bit_of_wire[lowest_bit(mask)]
                paulis[row, column] |= 1 << bit if bit >= 0 else 0
                mask &= mask - 1
