"""A dense circuit's gates as units: records that stay together while the gates are reordered.

A density matrix is a state on twice the qubits, with the bra's bits above the ket's.
"""

from typing import Any, NamedTuple

import numpy as np

from wideqnn._arrays import Array, Ints
from wideqnn._circuit.gates import Kind
from wideqnn._compile.dense.frame import UNIT, Frame, Pieces, pauli_at
from wideqnn._compile.dense.records import CHANNEL, DIAGONAL, GATE, MATRIX, ROTATION
from wideqnn._compile.dense.schedule import BARRIER
from wideqnn._jit import hot, inlined, int64

_DEPOLARIZE = int(Kind.DEPOLARIZE)
_DAMP = int(Kind.DAMP)
_MATRIX = int(Kind.MATRIX)
_TURNS = (int(Kind.ROTATION), int(Kind.QUARTER_TURN), int(Kind.THREE_QUARTER_TURN))


class Units(NamedTuple):
    """Unit k has the records starts[k]:starts[k + 1], whose masks are in the whole state.

    Another unit may pass it if it commutes with the up to four (x, z) Paulis of `generators[k]`.
    """

    records: Array
    starts: Ints
    generators: Ints


def gate_units(ops: Pieces, frame: Frame, slots: Ints, differentiated: int, bra: int) -> Units:
    """`slots` has each operation's. `bra` is the shift to the bra's bits, or 0 for a state vector.

    A matrix has its number in place of a slot, and the bra's copies count too.
    """
    most = len(ops.kinds) * (3 if bra else 1)
    units = Units(np.zeros(most, GATE), np.zeros(most + 1, int), np.zeros((most, 4, 2), int))
    open_channels = np.full(len(frame.bit_of_wire), -1)
    count = _write_units(*ops, frame.axes, slots, differentiated, bra, open_channels, *units)
    starts = units.starts[: count + 1]
    return Units(units.records[: starts[-1]], starts, units.generators[:count])


@inlined
def _write(record: Any, kind: int, x: int, z: int, sign: float, slot: int) -> None:
    record.kind = kind
    record.whole_x = x
    record.whole_z = z
    record.sign = sign
    record.slot = slot


@inlined
def _write_channel(axes: Ints, bra: int, records: Array, generators: Ints) -> None:
    """One that does nothing yet. Its records' slots shrink X, Z and Y."""
    x, phase_mask, _ = pauli_at(axes, 0)
    _, z, z_phase = pauli_at(axes, 1)
    masks = (z, z << bra, phase_mask | phase_mask << bra)
    for axis in range(3):
        _write(records[axis], CHANNEL, x | x << bra, masks[axis], 1.0 - z_phase, UNIT)
    for side in range(2):
        generators[2 * side, 0] = x << bra * side
        generators[2 * side, 1] = phase_mask << bra * side
        generators[2 * side + 1, 1] = z << bra * side


@hot
def _write_units(
    kinds: Ints,
    starts: Ints,
    wires: Ints,
    paulis: Ints,
    axes: Ints,
    slots: Ints,
    differentiated: int,
    bra: int,
    open_channels: Ints,
    records: Array,
    unit_starts: Ints,
    generators: Ints,
) -> int:
    """`open_channels` has, by wire, the first record of a channel that nothing has followed yet."""
    count = 0
    matrices = 0
    for op in range(len(kinds)):
        kind = kinds[op]
        if _DEPOLARIZE <= kind <= _DAMP:
            # A channel's steps shrink different Paulis, and are joined back into one pass.
            shrunk = int64(7) if kind == _DEPOLARIZE else 1 << paulis[starts[op]] - 1
            first = open_channels[wires[starts[op]]]
            for axis in range(3):
                if first >= 0 and shrunk >> axis & 1 and records[first + axis].slot != UNIT:
                    first = -1
            if first < 0:
                first = open_channels[wires[starts[op]]] = unit_starts[count]
                _write_channel(axes[op], bra, records[first:], generators[count])
                count += 1
                unit_starts[count] = first + 3
            for axis in range(3):
                records[first + axis].imaginary |= kind == _DAMP
                if shrunk >> axis & 1:
                    records[first + axis].slot = slots[op]
            continue
        for piece in range(starts[op], starts[op + 1]):
            open_channels[wires[piece]] = -1
        if kind != _MATRIX and kind not in _TURNS:
            continue
        for side in range(2 if bra else 1):
            record = records[unit_starts[count]]
            x = axes[op, 0, 0] << bra * side
            z = axes[op, 0, 1] << bra * side
            if kind == _MATRIX:
                _write(record, MATRIX, x, z, 1.0, matrices)
                matrices += 1
                x = BARRIER
            else:
                # The generator is -iP. The bra takes its conjugate, and has the same derivative as
                # the ket, which is counted twice.
                phase = (axes[op, 0, 2] + 3) * (1 - 2 * side) & 3
                _write(record, ROTATION if x else DIAGONAL, x, z, 1.0 - (phase & 2), slots[op])
                record.imaginary = phase & 1
                record.varies = side == 0 and 0 <= slots[op] < differentiated
            generators[count, 0, 0] = x
            generators[count, 0, 1] = z
            count += 1
            unit_starts[count] = unit_starts[count - 1] + 1
    return count
