"""Light cones that respect commutation, each reduced to a shape that like cones share.

The walk goes backward from a tile's terms and keeps, for each wire, the set of Pauli labels that
the evolved observable may have there. An operation that fixes them all is left out.
"""

from collections.abc import Iterator
from enum import IntEnum
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Array, Ints, joined, starts_of, take_rows
from wideqnn._circuit.gates import Kind
from wideqnn._circuit.observables import PROJECTOR
from wideqnn._compile.ops import Ops, link_wires
from wideqnn._jit import hot, inlined, int64


class Side(IntEnum):
    """The copies of the circuit that something acts on. A plain network has only the left."""

    LEFT = 1
    RIGHT = 2
    BOTH = 3


# A shape lists pieces wire by wire, latest first. Wires, operations and links (operations that
# share a weight) are numbered as they are met, so the numbering of the circuit does not show.
PIECE = np.dtype(
    [(name, np.int32) for name in ("wire", "op", "link")]
    + [(name, np.uint8) for name in ("kind", "source", "pauli", "side")]
)
_CHUNK = 1 << 20  # pieces walked between returns to Python
_SAMPLES = 4
# Sets of Pauli labels, with one bit for each label.
_I = 0b0001
_Z = 0b0100
_ALL = 0b1111


class Tiles(NamedTuple):
    """Groups of terms, each evaluated as one sum."""

    starts: Ints
    terms: Ints
    sides: Ints

    @classmethod
    def single(cls, terms: Ints, side: Side) -> "Tiles":
        return cls(np.arange(len(terms) + 1), terms, np.full(len(terms), side, np.uint8))

    @classmethod
    def whole(cls, terms: Ints, side: Side) -> "Tiles":
        return cls(np.array([0, len(terms)]), terms, np.full(len(terms), side, np.uint8))

    @property
    def size(self) -> int:
        return len(self.starts) - 1

    def take(self, rows: Ints) -> "Tiles":
        starts, items = take_rows(self.starts, rows)
        return Tiles(starts, self.terms[items], self.sides[items])

    def sample(self) -> "Tiles":
        """The tiles of a few evenly spread terms, so a tile is drawn in proportion to its size."""
        terms = ((np.arange(_SAMPLES) + 0.5) / _SAMPLES * len(self.terms)).astype(int)
        return self.take(np.unique(np.searchsorted(self.starts, terms, side="right") - 1)[::-1])


class Cones(NamedTuple):
    shapes: Ints  # of each tile, an index into the walker's shapes
    starts: Ints
    ops: Ints  # each tile's operations, in its shape's numbering
    odd_in: Ints  # a FULL_AVERAGE whose half turn flips the tile's sign, or -1

    def ops_of(self, tiles: Ints, local_ops: Ints) -> Ints:
        """The given operations of a shape, for each of the given tiles of that shape."""
        return self.ops[self.starts[tiles, None] + local_ops]


class Walker:
    """Cuts cones out of one list of operations, and remembers their shapes."""

    def __init__(self, ops: Ops, num_wires: int, sources: Ints, links: Ints | None = None) -> None:
        self.shapes: list[Array] = []
        self._shape_index: dict[bytes, int] = {}
        count = len(ops.kinds)
        pieces = len(ops.wires)
        links = np.full(count, -1, np.int32) if links is None else links.astype(np.int32)
        self._circuit = (ops.kinds, ops.starts, ops.wires, ops.paulis, *link_wires(ops, num_wires))
        self._marks = (sources, links)
        self._pieces = pieces
        self._num_wires = num_wires
        self._num_links = int(links.max(initial=-1)) + 1

    def cones(self, tiles: Tiles) -> Cones:
        shapes = []
        counts = []
        odd_in = []
        ops: list[Ints] = [np.empty(0, np.int32)]
        for pieces, piece_starts, chunk_ops, op_starts, chunk_odd in self.walk(tiles):
            data = pieces.tobytes()
            bounds = (piece_starts * PIECE.itemsize).tolist()
            for start, stop in pairwise(bounds):
                key = data[start:stop]
                shapes.append(self._shape_index.setdefault(key, len(self.shapes)))
                if shapes[-1] == len(self.shapes):
                    self.shapes.append(np.frombuffer(key, PIECE))
            counts.append(np.diff(op_starts))
            ops.append(chunk_ops.copy())
            odd_in.append(chunk_odd)
        return Cones(
            np.array(shapes, int),
            starts_of(joined(counts)),
            np.concatenate(ops),
            joined(odd_in),
        )

    def walk(self, tiles: Tiles) -> Iterator[tuple[Array, Ints, Ints, Ints, Ints]]:
        """Yield (pieces, their starts, operations, their starts, odd_in) for runs of tiles."""
        most = 2 * self._pieces + 1  # a term may stand on both sides
        pieces = np.empty(_CHUNK + most, PIECE)
        ops = np.empty(_CHUNK + most, np.int32)
        by_wire = np.zeros((4, self._num_wires), np.int32)
        by_piece = np.empty((6, most), np.int32)
        link_numbers = np.zeros(self._num_links + 1, np.int32)
        terms = (
            tiles.starts.astype(np.int64),
            tiles.terms.astype(np.int64),
            tiles.sides.astype(np.uint8),
        )
        done = 0
        while done < tiles.size:
            bounds = np.zeros((3, min(tiles.size - done, _CHUNK + 1) + 1), np.int64)
            scratch = (by_wire, by_piece, link_numbers)
            count = _walk(self._circuit, self._marks, terms, done, scratch, pieces, ops, bounds)
            piece_starts, op_starts, odd_in = bounds[:, : count + 1]
            yield (
                pieces[: piece_starts[-1]],
                piece_starts,
                ops[: op_starts[-1]],
                op_starts,
                odd_in[:-1],
            )
            done += count

    def typical_size(self, tiles: Tiles) -> float:
        """The mean number of operations in a cone, from a sample."""
        return float(
            np.mean(np.concatenate([np.diff(chunk[3]) for chunk in self.walk(tiles.sample())]))
        )


@inlined
def _times(labels: int, pauli: int) -> int:
    """Multiply a set of labels by a Pauli."""
    if pauli & 1:
        labels = (labels & 5) << 1 | (labels & 10) >> 1
    if pauli & 2:
        labels = (labels & 3) << 2 | (labels & 12) >> 2
    return labels


@inlined
def _anticommuting(labels: int, pauli: int) -> int:
    return labels & ~(_I | 1 << pauli)


@inlined
def _evolve(kind: int, first: int, last: int, wires: Ints, paulis: Ints, labels: Ints) -> bool:
    """Pass the wires' label sets (0 stands for {I}) through an operation; say whether it acts."""
    movers = 0
    for piece in range(first, last):
        present = int64(labels[wires[piece]])
        pauli = int64(paulis[piece])
        if kind == Kind.OPAQUE or kind == Kind.PREPARE or kind == Kind.DEPOLARIZE:
            movers += present > _I
        elif kind == Kind.SHRINK or kind == Kind.DAMP:
            movers += present >> pauli & 1
        else:
            movers += _anticommuting(present, pauli) != 0
    if movers == 0:
        return False
    for piece in range(first, last):
        present = int64(max(labels[wires[piece]], _I))
        pauli = int64(paulis[piece])
        moving = _anticommuting(present, pauli)
        if kind == Kind.OPAQUE or kind == Kind.PREPARE:
            present = _ALL
        elif kind == Kind.DAMP:
            present |= _I
        elif kind == Kind.DEPOLARIZE or kind == Kind.SHRINK or kind == Kind.HALF_TURN:
            pass
        elif movers > (moving != 0):
            present |= _times(present, pauli)
        elif (kind == Kind.QUARTER_TURN or kind == Kind.THREE_QUARTER_TURN) and movers == 1:
            present = (present ^ moving) | _times(moving, pauli)
        elif kind != Kind.CONTROL:
            present |= _times(moving, pauli)
        labels[wires[piece]] = present
    return True


@inlined
def _push(heap: Ints, size: int, op: int) -> int:
    if op < 0:
        return size
    place = size
    while place and heap[(place - 1) >> 1] < op:
        heap[place] = heap[(place - 1) >> 1]
        place = (place - 1) >> 1
    heap[place] = op
    return size + 1


@inlined
def _drop_top(heap: Ints, size: int) -> int:
    size -= 1
    op = heap[size]
    place = 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        child += child + 1 < size and heap[child + 1] > heap[child]
        if heap[child] <= op:
            break
        heap[place] = heap[child]
        place = child
    heap[place] = op
    return size


@hot
def _cut(
    circuit: tuple[Ints, ...], terms: Ints, labels: Ints, heap: Ints, kept: Ints
) -> tuple[int, int]:
    """List the terms, then the operations in their cone, latest first. Return (count, odd_in)."""
    kinds, starts, wires, paulis, earlier, latest = circuit
    count = len(terms)
    waiting = 0
    odd_in = -1
    previous = -1
    for index in range(len(terms)):
        kept[index] = terms[index]
        for piece in range(starts[terms[index]], starts[terms[index] + 1]):
            wire = wires[piece]
            if labels[wire] == 0:
                waiting = _push(heap, waiting, int64(latest[wire]))
            labels[wire] |= _I | _Z if paulis[piece] >= PROJECTOR else 1 << paulis[piece]
            labels[wire] |= _I if len(terms) > 1 else 0
    while waiting:
        op = int64(heap[0])
        waiting = _drop_top(heap, waiting)
        if op == previous:
            continue
        previous = op
        first = starts[op]
        last = starts[op + 1]
        if kinds[op] == Kind.FULL_AVERAGE and odd_in < 0 and last == first + 1:
            present = int64(labels[wires[first]])
            if _anticommuting(present, int64(paulis[first])) == present:
                odd_in = op
        if _evolve(kinds[op], first, last, wires, paulis, labels):
            kept[count] = op
            count += 1
        for piece in range(first, last):
            if labels[wires[piece]]:
                waiting = _push(heap, waiting, int64(earlier[piece]))
    return count, odd_in


@hot
def _walk(
    circuit: tuple[Ints, ...],
    marks: tuple[Ints, Ints],
    tiles: tuple[Ints, Ints, Ints],
    first_tile: int,
    scratch: tuple[Ints, Ints, Ints],
    pieces: Array,
    ops: Ints,
    bounds: Ints,
) -> int:
    """Write the shapes and operations of tiles until the chunk is full; return how many."""
    kinds = circuit[0]
    starts = circuit[1]
    wires = circuit[2]
    paulis = circuit[3]
    sources, links = marks
    tile_starts, tile_terms, tile_sides = tiles
    by_wire, by_piece, link_number = scratch
    # Numbers and list positions are stored plus one, so that zero means none.
    labels = by_wire[0]
    head = by_wire[1]
    wire_number = by_wire[2]
    met = by_wire[3]
    heap = by_piece[0]
    kept = by_piece[1]
    op_number = by_piece[2]
    entry_piece = by_piece[3]
    entry_owner = by_piece[4]
    entry_next = by_piece[5]
    written = listed = 0
    for tile in range(bounds.shape[1] - 1):
        if written > _CHUNK:
            return tile
        begin = tile_starts[first_tile + tile]
        end = tile_starts[first_tile + tile + 1]
        count, bounds[2, tile] = _cut(circuit, tile_terms[begin:end], labels, heap, kept)
        entries = num_wires = num_links = 0
        for owner in range(count - 1, -1, -1):
            op_number[owner] = 0
            for piece in range(starts[kept[owner]], starts[kept[owner] + 1]):
                entry_piece[entries] = piece
                entry_owner[entries] = owner
                entry_next[entries] = head[wires[piece]]
                entries += 1
                head[wires[piece]] = entries
        first_op = listed
        visited = 0
        next_term = 0
        while visited < num_wires or next_term < end - begin:
            if visited == num_wires:  # start on a part of the cone that no operation has reached
                wire = wires[starts[kept[next_term]]]
                next_term += 1
                if wire_number[wire] == 0:
                    met[num_wires] = wire
                    num_wires += 1
                    wire_number[wire] = num_wires
                continue
            entry = head[met[visited]]
            while entry:
                owner = entry_owner[entry - 1]
                op = kept[owner]
                if op_number[owner] == 0:
                    ops[listed] = op
                    listed += 1
                    op_number[owner] = listed - first_op
                    for piece in range(starts[op], starts[op + 1]):
                        if wire_number[wires[piece]] == 0:
                            met[num_wires] = wires[piece]
                            num_wires += 1
                            wire_number[wires[piece]] = num_wires
                    if links[op] >= 0 and link_number[links[op]] == 0:
                        num_links += 1
                        link_number[links[op]] = num_links
                row = pieces[written]
                row.wire = visited
                row.op = op_number[owner] - 1
                row.link = link_number[links[op]] - 1 if links[op] >= 0 else -1
                row.kind = kinds[op]
                row.source = sources[op]
                row.pauli = paulis[entry_piece[entry - 1]]
                row.side = tile_sides[begin + owner] if owner < end - begin else 0
                written += 1
                entry = entry_next[entry - 1]
            visited += 1
        for index in range(num_wires):
            labels[met[index]] = head[met[index]] = wire_number[met[index]] = 0
        for index in range(first_op, listed):
            link_number[links[ops[index]]] = 0
        bounds[0, tile + 1] = written
        bounds[1, tile + 1] = listed
    return bounds.shape[1] - 1
