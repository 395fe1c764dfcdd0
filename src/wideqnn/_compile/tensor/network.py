"""The network of one term's light cone: the ket, the term, and the bra as the ket's mirror image.

Every gate is diagonal in the eigenbases of its own Paulis. So a wire keeps one index for as long as
its gates commute, and gets a new one through a fixed change of basis when they do not. Cliffords on
one qubit only change what the index stands for. The ket and the bra share each wire's last index.
"""

from enum import IntEnum
from functools import cache
from itertools import count
from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Array, starts_of
from wideqnn._circuit.gates import Kind
from wideqnn._circuit.observables import PROJECTOR
from wideqnn._compile.dense.frame import in_time_order
from wideqnn._compile.engine import SLOT
from wideqnn._compile.factors import Source
from wideqnn._compile.paulis import POWERS_OF_I, X, Y, Z, turned_sign
from wideqnn._compile.tensor import leaves
from wideqnn._compile.tensor.leaves import Entries

NO_SLOT = -1
_CHANNELS = (Kind.DEPOLARIZE, Kind.SHRINK, Kind.DAMP)
_MOST_DIRECT = 2  # a rotation on more qubits is written as a sum of two products

# What the Paulis I, X, Z and Y of a wire are in the basis of its index, as signed labels.
Images = tuple[int, ...]
Pieces = list[tuple[int, int]]


class Form(IntEnum):
    """How a leaf reads its slot's number."""

    KET = 0  # as it is
    BRA = 1  # conjugated, and so are the leaf's entries
    REAL = 2  # its real part
    SLICE = 3  # in place of a slot, it reads the value of a sliced index


class Leaf(NamedTuple):
    indices: tuple[int, ...]
    entries: Entries
    slot: int = NO_SLOT
    form: Form = Form.KET
    slot_step: int = 0  # from each entry to the next


class LeafNetwork(NamedTuple):
    """Its value is the sum, over all values of the indices, of the product of the leaves."""

    leaves: list[Leaf]
    slots: Array
    differentiated: int
    is_amplitude: bool  # whether it is the ket alone, so that the term is its squared modulus


def build_network(shape: Array) -> LeafNetwork:
    """The network of a shape that has one term."""
    slots, differentiated, slot_of = _choose_slots(shape)
    builder = _Builder(int(shape["wire"][-1]) + 1)
    for op, kind, _, pieces in in_time_order(shape):
        builder.add(kind, pieces, slot_of.get(op, NO_SLOT))
    is_amplitude = _is_probability(shape)
    return LeafNetwork(builder.finish(not is_amplitude), slots, differentiated, is_amplitude)


def _is_probability(shape: Array) -> bool:
    """Whether the term is a plain projector on every wire of a pure state."""
    term = shape[shape["kind"] == Kind.TERM]
    is_plain = (term["pauli"] >= PROJECTOR) & (term["source"] == Source.NONE)
    return is_plain.sum() == shape["wire"][-1] + 1 and not np.isin(shape["kind"], _CHANNELS).any()


def _choose_slots(shape: Array) -> tuple[Array, int, dict[int, int]]:
    """The slots, how many have derivatives, and each operation's first slot."""
    _, first_pieces, widths = np.unique(shape["op"], return_index=True, return_counts=True)
    ops = shape[first_pieces]
    ops = ops[ops["source"] != Source.NONE]
    varies = (ops["kind"] == Kind.ROTATION) & (ops["source"] <= Source.MIXED)
    ops = ops[np.argsort(~varies, kind="stable")]
    parts = 1 << np.where(ops["kind"] == Kind.PREPARE, widths[ops["op"]], 0)
    starts = starts_of(parts)
    slots = np.zeros(starts[-1], SLOT)
    slots["op"] = np.repeat(ops["op"], parts)
    slots["source"] = np.repeat(ops["source"], parts)
    slots["part"] = np.arange(len(slots)) - np.repeat(starts[:-1], parts)
    return slots, int(varies.sum()), dict(zip(ops["op"].tolist(), starts.tolist(), strict=False))


@cache
def _turned(images: Images, axis: int, quarters: int) -> Images:
    """Each quarter turn takes an image Q that anticommutes with the signed axis P to iPQ."""

    def turn(image: int) -> int:
        if abs(image) in (0, abs(axis)):
            return image
        sign = int(turned_sign.py_func(POWERS_OF_I[abs(axis), abs(image)]))
        return (abs(image) ^ abs(axis)) * (sign if image * axis > 0 else -sign)

    return _turned(tuple(map(turn, images)), axis, quarters - 1) if quarters else images


class _Builder:
    """Takes operations in time order. The ket's indices are even, and the bra's are one higher."""

    def __init__(self, wires: int) -> None:
        self._new_indices = count(0, 2)
        self._index = [next(self._new_indices) for _ in range(wires)]
        self._images: list[Images] = [(0, X, Z, Y)] * wires
        self._known = dict.fromkeys(self._index, 0)  # the indices that can have only one value
        self._after_channel: set[int] = set()
        self._mirrored: list[Leaf] = []
        self._single: list[Leaf] = []

    def add(self, kind: int, pieces: Pieces, slot: int) -> None:
        if kind == Kind.PREPARE:
            self._prepare(pieces, slot)
        elif kind == Kind.TERM:
            self._measure(pieces, slot)
        elif kind in _CHANNELS:
            self._add_channel(kind, *pieces[0], slot)
        elif kind == Kind.CONTROL:
            indices, flips = self._diagonalize(pieces)
            self._mirrored.append(Leaf(indices, leaves.control(*flips)))
        elif kind == Kind.ROTATION:
            self._rotate(pieces, slot, 0)
        elif kind == Kind.HALF_TURN or len(pieces) == 1:
            for wire, pauli in pieces:
                images = self._images[wire]
                self._images[wire] = _turned(images, images[pauli], kind - Kind.QUARTER_TURN + 1)
        else:
            self._rotate(pieces, NO_SLOT, kind - Kind.QUARTER_TURN + 1)

    def finish(self, with_bra: bool) -> list[Leaf]:
        """All the leaves. One that has a known index gets a copy of it, held at that value."""
        bras = [
            leaf._replace(indices=tuple(index + 1 for index in leaf.indices), form=Form.BRA)
            for leaf in self._mirrored
            if with_bra
        ]
        shared = {index + 1: index for index in self._index}
        finished = []
        for leaf in (*self._mirrored, *bras, *self._single):
            indices = []
            for index in leaf.indices:
                if (value := self._known.get(index & ~1)) is not None:
                    index = next(self._new_indices)
                    finished.append(Leaf((index,), leaves.projector(value)))
                indices.append(shared.get(index, index))
            finished.append(leaf._replace(indices=tuple(indices)))
        return finished

    def _prepare(self, pieces: Pieces, slot: int) -> None:
        # The pieces' Paulis number the state's qubits, from the lowest bit.
        wires = [wire for wire, _ in sorted(pieces, key=lambda piece: -piece[1])]
        indices = tuple(self._index[wire] for wire in wires)
        for index in indices:
            del self._known[index]
        self._mirrored.append(Leaf(indices, leaves.amplitudes(len(wires)), slot, slot_step=1))

    def _measure(self, pieces: Pieces, slot: int) -> None:
        for wire, pauli in pieces:
            (index,), (flip,) = self._diagonalize([(wire, Z if pauli >= PROJECTOR else pauli)])
            if pauli >= PROJECTOR:
                value = (pauli - PROJECTOR) ^ flip
                self._known.setdefault(index, value)
                self._single.append(Leaf((index,), leaves.projector(value)))
            else:
                self._single.append(Leaf((index,), leaves.eigenvalues(flip)))
        if slot != NO_SLOT:
            self._single.append(Leaf((), leaves.NUMBER, slot, Form.REAL))

    def _add_channel(self, kind: int, wire: int, pauli: int, slot: int) -> None:
        old = self._index[wire]
        new = self._index[wire] = next(self._new_indices)
        entries = leaves.channel(kind, self._images[wire][pauli])
        self._single.append(Leaf((new, new + 1, old, old + 1), entries, slot, Form.REAL))
        self._after_channel.add(new)

    def _rotate(self, pieces: Pieces, slot: int, quarters: int) -> None:
        indices, flips = self._diagonalize(pieces)
        flip = sum(flips) % 2
        if len(indices) <= _MOST_DIRECT:
            self._mirrored.append(
                Leaf(indices, leaves.rotation(len(indices), flip, quarters), slot)
            )
            return
        branch = next(self._new_indices)
        self._mirrored.append(Leaf((branch,), leaves.rotation_branches(flip, quarters), slot))
        self._mirrored += [Leaf((branch, index), leaves.control(0, 0)) for index in indices]

    def _diagonalize(self, pieces: Pieces) -> tuple[tuple[int, ...], list[int]]:
        """An index in each Pauli's eigenbasis, and whether its value 0 has the eigenvalue -1."""
        for wire, pauli in pieces:
            old = self._index[wire]
            image = abs(self._images[wire][pauli])
            # A channel's new indices must stay distinct, so they cannot be the wire's last.
            if image != Z or old in self._after_channel:
                axis = image ^ Z
                new = self._index[wire] = next(self._new_indices)
                self._mirrored.append(Leaf((new, old), leaves.link(axis)))
                if axis:
                    self._images[wire] = _turned(self._images[wire], -axis, 1)
        indices = tuple(self._index[wire] for wire, _ in pieces)
        return indices, [int(self._images[wire][pauli] < 0) for wire, pauli in pieces]
