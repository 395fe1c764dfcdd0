"""A matrix under any number of controls, applied to a stored state as it is.

The amplitudes that the matrix mixes form an *orbit*. Only the orbits where the controls hold are
visited, a register's worth at a time.
"""

from typing import Any

import numpy as np

from wideqnn._arrays import Array, Floats, Ints
from wideqnn._backends.cpu.dense_layout import place_of
from wideqnn._backends.cpu.registers import filled, lane_bits, read, write
from wideqnn._backends.cpu.vector import LANES
from wideqnn._backends.cpu.workspace import Workspace
from wideqnn._compile.bits import lowest_bit, parity
from wideqnn._compile.dense.frame import pauli_at, set_pauli, times
from wideqnn._jit import hot, inlined, int64, stack_array

# The records, the frame's bases and the entries, as a `WholeCircuit` has them.
Matrices = tuple[Array, Ints, Array]
POWERS_OF_I = np.array([1, 1j, -1, -1j])
_MASKS_SHAPE = (64,)


def matrix_scratch(matrices: Matrices, workspace: Workspace) -> tuple[Ints, Floats]:
    """Room for the Paulis of an orbit, and for its amplitudes and one more."""
    size = 1 << int(matrices[0]["width"].max()) if len(matrices[0]) else 0
    return np.empty((size, 3), np.int64), workspace.array("orbits", (size + 1) * LANES)


@inlined
def _gather(state: Floats, pauli: Any, starts: Ints, pad: int, orbits: Floats, at: int) -> None:
    """Copy one amplitude of each orbit, with its true phase, to a pair of registers."""
    x, z, phase = pauli
    width = 1 << lane_bits(state)
    turn = POWERS_OF_I[phase]
    if pad:
        place = 2 * width * (starts[0] ^ x)
        turn *= 1 - 2 * parity(starts[0] & z)
        real = read(state, place)
        imaginary = read(state, place + width)
        write(orbits, at, real * turn.real - imaginary * turn.imag)
        write(orbits, at + width, imaginary * turn.real + real * turn.imag)
        return
    for lane in range(len(starts)):
        place = np.uint64(place_of(state, starts[lane] ^ x))
        turn = POWERS_OF_I[np.uint64(phase ^ 2 * parity(starts[lane] & z))]
        amplitude = complex(state[place], state[place + np.uint64(width)]) * turn
        orbits[np.uint64(at + lane)] = amplitude.real
        orbits[np.uint64(at + lane + width)] = amplitude.imag


@inlined
def _scatter(state: Floats, pauli: Any, starts: Ints, pad: int, pair: Any, spare: Floats) -> None:
    """The inverse of `_gather`, from the registers `pair`."""
    x, z, phase = pauli
    width = 1 << lane_bits(state)
    turn = POWERS_OF_I[phase] * (1 - 2 * parity(starts[0] & z) if pad else 1)
    real = pair[0] * turn.real + pair[1] * turn.imag
    imaginary = pair[1] * turn.real - pair[0] * turn.imag
    if pad:
        write(state, 2 * width * (starts[0] ^ x), real)
        write(state, 2 * width * (starts[0] ^ x) + width, imaginary)
        return
    write(spare, 0, real)
    write(spare, width, imaginary)
    for lane in range(len(starts)):
        place = np.uint64(place_of(state, starts[lane] ^ x))
        sign = 1.0 - 2 * parity(starts[lane] & z)
        state[place] = spare[np.uint64(lane)] * sign
        state[place + np.uint64(width)] = spare[np.uint64(lane + width)] * sign


@inlined
def _row_times_orbits(entries: Array, first: int, step: int, sign: float, orbits: Floats) -> Any:
    """The entries from `first` on, with their imaginary parts times `sign`."""
    width = 1 << lane_bits(orbits)
    rr = ii = ri = ir = filled(orbits, 0.0)
    for column in range(len(orbits) >> lane_bits(orbits) + 1):
        entry = entries[np.uint64(first + column * step)]
        real = read(orbits, 2 * width * column)
        imaginary = read(orbits, 2 * width * column + width)
        rr = rr + real * entry.real
        ii = ii + imaginary * entry.imag
        ri = ri + real * entry.imag
        ir = ir + imaginary * entry.real
    return rr - ii * sign, ir + ri * sign


@hot
def apply_matrix(
    matrices: Matrices,
    number: int,
    state: Floats,
    pad: int,
    backward: bool,
    scratch: tuple[Ints, Floats],
    share: tuple[int, int, int],
) -> None:
    """Apply one matrix or, backward, its inverse. The `share` (a, b, n) is the parts a:b of n."""
    records, bases, entries = matrices
    gate = records[number]
    basis = bases[gate.basis]
    paulis, room = scratch
    size = 1 << gate.width
    width = 1 << lane_bits(state)
    orbits = room[: 2 * width * size]
    spare = room[2 * width * size :]

    set_pauli(paulis, 0, (int64(0), int64(0), int64(0)))
    taken = gate.controls
    for bit in range(gate.width):
        taken |= 1 << gate.wires[bit]
        for row in range(1 << bit):
            product = times(pauli_at(paulis, row), pauli_at(basis, gate.wires[bit]))
            set_pauli(paulis, row + (1 << bit), product)
    origin = basis[-1, 0]
    free = stack_array(_MASKS_SHAPE)
    count = 0
    for wire in range(len(basis) - 1):
        origin ^= basis[wire, 0] * (gate.ones >> wire & 1)
        if not taken >> wire & 1:
            free[count] = basis[wire, 0]
            count += 1

    # The lanes are the points, or else the first few free wires. A Gray code runs through the others.
    in_lanes = 0 if pad else min(count, lane_bits(state))
    steps = free[in_lanes:]
    first = (share[0] << count - in_lanes) // share[2]
    last = (share[1] << count - in_lanes) // share[2]
    for bit in range(count - in_lanes):
        origin ^= steps[bit] * ((first ^ first >> 1) >> bit & 1)
    starts = stack_array(_MASKS_SHAPE)[: 1 << in_lanes]
    starts[0] = origin
    for lane in range(1, len(starts)):
        starts[lane] = starts[lane & lane - 1] ^ free[lowest_bit(lane)]
    for place in range(0, len(orbits), width):
        write(orbits, place, filled(orbits, 0.0))

    row_step, column_step, sign = (1, size, -1.0) if backward else (size, 1, 1.0)
    for position in range(first + 1, last + 1):
        for row in range(size):
            _gather(state, pauli_at(paulis, row), starts, pad, orbits, 2 * width * row)
        for row in range(size):
            pair = _row_times_orbits(
                entries, gate.start + row * row_step, column_step, sign, orbits
            )
            _scatter(state, pauli_at(paulis, row), starts, pad, pair, spare)
        for lane in range(len(starts)):
            starts[lane] ^= steps[lowest_bit(position)]
