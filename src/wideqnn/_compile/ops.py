"""A list of primitive operations, as flat arrays."""

from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Array, Bools, Ints, starts_of, take_rows
from wideqnn._circuit.gates import Kind
from wideqnn._jit import compiled


class Ops(NamedTuple):
    """Operations in time order, the observables' terms last. Each has one piece on each wire."""

    kinds: Ints
    starts: Ints
    wires: Ints  # of each piece
    paulis: Ints  # of each piece
    # TERM. For a channel or a term, the offset is its value. For a start state, the scale is the
    # index of its first parameter, and the offset whether to normalise it.
    angles: Array

    def take(self, rows: Ints) -> "Ops":
        starts, pieces = take_rows(self.starts, rows)
        return Ops(
            self.kinds[rows], starts, self.wires[pieces], self.paulis[pieces], self.angles[rows]
        )

    def keep(self, mask: Bools) -> "Ops":
        return self if mask.all() else self.take(np.flatnonzero(mask))


def join(*parts: Ops) -> Ops:
    kinds, _, wires, paulis, angles = zip(*parts, strict=True)
    return Ops(
        np.concatenate(kinds).astype(np.uint8),
        starts_of(np.concatenate([np.diff(part.starts) for part in parts])),
        np.concatenate(wires).astype(np.int32),
        np.concatenate(paulis).astype(np.uint8),
        np.concatenate(angles),
    )


def link_wires(ops: Ops, num_wires: int) -> tuple[Ints, Ints]:
    """For each piece, the operation before it on its wire; for each wire, its last. -1 is none."""
    earlier = np.empty(len(ops.wires), np.int32)
    latest = np.full(num_wires, -1, np.int32)
    _link_wires(ops.kinds, ops.starts, ops.wires, earlier, latest)
    return earlier, latest


@compiled
def _link_wires(kinds: Ints, starts: Ints, wires: Ints, earlier: Ints, latest: Ints) -> None:
    for op in range(len(kinds)):
        if kinds[op] != Kind.TERM:
            for piece in range(starts[op], starts[op + 1]):
                earlier[piece] = latest[wires[piece]]
                latest[wires[piece]] = op
