"""Gates on a state, forward and with the adjoint.

A vector's lanes are several points (`pad` is its lane bits), or the lowest qubits of one point (`pad`
is 0). Counting the real/imaginary bit as one more lane bit, every generator -iP is a real signed
permutation G, and its rotation is cos + sin·G at half the angle.
"""

import math
from typing import Any

import numpy as np

from wideqnn._arrays import Array, Floats, Ints
from wideqnn._backends.cpu.amplitudes import (
    filled,
    lane_bits,
    read,
    read_flipped,
    times_i,
    twice,
    write,
    write_flipped,
)
from wideqnn._backends.cpu.vector import LANES
from wideqnn._compile.bits import lowest_bit, parity
from wideqnn._compile.dense.records import DIAGONAL, MOST_DIAGONALS, ROTATION, VECTOR_BITS
from wideqnn._compile.pauli.tensors import FIRST_SLOT_ROW
from wideqnn._jit import hot, inlined, int64

TABLE_SIZE = (2 << MOST_DIAGONALS) * LANES  # doubles, of the scratch for one gate's coefficients

_SIGNS = np.array(
    [(-1.0) ** (mask & lane).bit_count() for mask in range(LANES) for lane in range(LANES)]
)

# Where the coefficients are, and how lanes are used: (rows, first lane, pad).
Point = tuple[Floats, int, int]
# The state, its adjoint or else an empty array, the slopes, and a table for the gate at hand.
Arrays = tuple[Array, Array, Array, Array]


def new_steps() -> Ints:
    """Room for `_index_steps`."""
    return np.empty(64, np.int64)


@inlined
def row_of(slot: int) -> int:
    return (FIRST_SLOT_ROW + 2 * slot) * LANES


@inlined
def _coefficient(state: Array, point: Point, row: int) -> Array:
    rows, lane, pad = point
    return twice(state, rows, row + lane) if pad else filled(state, rows[row + lane])


@inlined
def lane_mask(state: Array, mask: int, imaginary: int) -> int:
    """The part of a mask that lies within a vector."""
    return mask & ((1 << lane_bits(state)) - 1) | imaginary << lane_bits(state)


@inlined
def lane_signs(state: Array, mask: int, imaginary: int) -> Array:
    """(-1)^(mask·lane); if imaginary, also the signs that make swapped halves a product with i."""
    signs = twice(state, _SIGNS, (mask & (LANES - 1)) * LANES)
    return times_i(signs) if imaginary else signs


@inlined
def _outer_sign(gate: Any, base: int) -> float:
    return gate.sign * (1 - 2 * parity(gate.whole_z & base))


@inlined
def _pairing(x: int, size: int) -> tuple[int, int]:
    """How many pairs of vectors a mask makes, and the bits below the one that tells them apart."""
    return (size >> 1, (x & -x) - 1) if x else (size, size - 1)


@inlined
def _least_scale(state: Array) -> float:
    """A cosine is rounded up to this, and a scale below it is applied at once."""
    return 1e-20 if state.itemsize == 8 else 1e-7


@inlined
def _turn(x: int, z: int, flip: int, size: int, cos: Array, arrays: Arrays) -> Array:
    """Apply cos + sin·G, with the signed sines in the table. Return ⟨adjoint, G state⟩, if any."""
    state, adjoint, _, table = arrays
    count, low = _pairing(x, size)
    slope = filled(state, 0.0)
    if not len(adjoint):
        for n in range(count):
            h = n + (n & ~low)
            sin = read(table, parity(h & z))
            u = read(state, h)
            v = read_flipped(state, h ^ x, flip)
            write(state, h, cos * u + sin * v)
            if x:
                write_flipped(state, h ^ x, flip, cos * v - sin * u)
        return slope
    for n in range(count):
        h = n + (n & ~low)
        odd = parity(h & z)
        sin = read(table, odd)
        u = read(state, h)
        v = read_flipped(state, h ^ x, flip)
        a = read(adjoint, h)
        b = read_flipped(adjoint, h ^ x, flip)
        write(state, h, cos * u + sin * v)
        write(adjoint, h, cos * a + sin * b)
        overlap = a * v
        if x:
            write_flipped(state, h ^ x, flip, cos * v - sin * u)
            write_flipped(adjoint, h ^ x, flip, cos * b - sin * a)
            overlap = overlap - b * u
        slope = slope + read(table, 2 + odd) * overlap
    return slope


@inlined
def _rotate(gate: Any, point: Point, base: int, size: int, scale: float, arrays: Arrays) -> float:
    """With an adjoint, undo the rotation on both, and add to its slope. Return the new scale."""
    state, adjoint, slopes, table = arrays
    rows, lane, pad = point
    backward = len(adjoint) > 0
    bits = lane_bits(state)
    x = gate.x << pad
    z = gate.z << pad
    row = row_of(gate.slot)
    # Moving lanes competes with the arithmetic, so then the cosine is left in the scale.
    moves_lanes = x & ((1 << bits) - 1)
    cosine = math.copysign(max(abs(rows[row + lane]), _least_scale(state)), rows[row + lane])
    sin = _coefficient(state, point, row + LANES) * (1 / cosine if moves_lanes else scale)
    signs = lane_signs(state, z, gate.imaginary) * _outer_sign(gate, base)
    for odd in range(2):
        write(table, odd, sin * signs * (1 - 2 * (odd ^ backward)))
        write(table, 2 + odd, signs * (1 - 2 * odd))
    if moves_lanes:
        flip = lane_mask(state, x, gate.imaginary)
        slope = _turn(x >> bits, z >> bits, flip, size, filled(state, 1.0), arrays)
    else:
        cos = _coefficient(state, point, row) * scale
        slope = _turn(x >> bits, z >> bits, gate.imaginary << bits, size, cos, arrays)
    if gate.varies and backward:
        write(slopes, gate.slot, read(slopes, gate.slot) + slope * (scale * scale))
    return scale * cosine if moves_lanes else 1.0


@inlined
def _rescale(state: Array, size: int, scale: float) -> None:
    for h in range(size):
        write(state, h, read(state, h) * scale)


@inlined
def _index_steps(gates: Array, pad: int, bits: int, size: int, steps: Ints) -> None:
    """Bit j of a vector's index into a table is its parity under mask j. From vector h - 1 to h the
    index changes by steps[lowest_bit(h)]."""
    for bit in range(lowest_bit(size) + 1):
        steps[bit] = 0
        for j in range(len(gates)):
            steps[bit] |= parity((gates[j].z << pad >> bits) & ((2 << bit) - 1)) << j


@hot
def _diagonal(
    gates: Array, point: Point, base: int, size: int, scale: float, arrays: Arrays, steps: Ints
) -> None:
    """Several Z-string rotations and the scale in one pass, through a table of their joint phases."""
    state, adjoint, slopes, table = arrays
    pad = point[2]
    backward = len(adjoint) > 0
    half = 1 << lane_bits(state)
    entries = 1 << len(gates)
    ones = filled(state, 1.0)
    write(table, 0, (ones - times_i(ones)) * (scale / 2))  # a real number
    for j in range(len(gates)):
        row = row_of(gates[j].slot)
        sign = _outer_sign(gates[j], base) * (1 - 2 * backward)
        signs = lane_signs(state, gates[j].z << pad, int64(0)) * sign
        cos = _coefficient(state, point, row)
        sin = _coefficient(state, point, row + LANES) * signs
        for entry in range(1 << j):
            phase = read(table, entry)
            write(table, entry, cos * phase + sin * times_i(phase))
            write(table, entry + (1 << j), cos * phase - sin * times_i(phase))
    _index_steps(gates, pad, lane_bits(state), size, steps)
    index = 0
    if not backward:
        for h in range(size):
            u = read(state, h)
            real = twice(state, table, 2 * index * half)
            imaginary = twice(state, table, (2 * index + 1) * half)
            write(state, h, real * u + imaginary * times_i(u))
            index ^= steps[np.uint64(lowest_bit(h + 1))]
        return
    bins = entries  # They follow the phases in the table.
    for entry in range(entries):
        write(table, bins + entry, filled(state, 0.0))
    for h in range(size):
        u = read(state, h)
        a = read(adjoint, h)
        real = twice(state, table, 2 * index * half)
        imaginary = twice(state, table, (2 * index + 1) * half)
        write(state, h, real * u + imaginary * times_i(u))
        write(adjoint, h, real * a + imaginary * times_i(a))
        write(table, bins + index, read(table, bins + index) + a * times_i(u))
        index ^= steps[np.uint64(lowest_bit(h + 1))]
    for j in range(len(gates) - 1, -1, -1):  # Each fold of the bins gives one slope.
        slope = filled(state, 0.0)
        for entry in range(1 << j):
            even = read(table, bins + entry)
            odd = read(table, bins + entry + (1 << j))
            write(table, bins + entry, even + odd)
            slope = slope + (even - odd)
        if gates[j].varies:
            factor = _outer_sign(gates[j], base) * scale * scale
            signs = lane_signs(state, gates[j].z << pad, int64(0)) * factor
            write(slopes, gates[j].slot, read(slopes, gates[j].slot) + signs * slope)


_FORWARD, _INVERSE, _TRANSPOSE = range(3)


@hot
def _channel(
    gates: Array, point: Point, base: int, size: int, matrix: Array, direction: int, table: Array
) -> None:
    """ρ[i] ← A·ρ[i] + B·ρ[i XOR x], where A and B depend on the wire's ket and bra bits."""
    rows, lane, _ = point
    shift = lane_bits(matrix)
    in_lane = (1 << shift) - 1
    along_x = rows[row_of(gates[0].slot) + lane]
    along_z = rows[row_of(gates[1].slot) + lane]
    along_y = rows[row_of(gates[2].slot) + lane]
    drift = (1 - along_z) * gates[0].sign if gates[0].imaginary else 0.0
    if direction == _INVERSE:
        if abs(along_x * along_y * along_z) < 1e-100:
            return  # The driver recomputes the state instead.
        drift = -drift / along_z
        along_x = 1 / along_x
        along_y = 1 / along_y
        along_z = 1 / along_z
    lanes = 2 << shift
    for index in range(8):
        for element in range(lanes):
            bits = index
            for j in range(3):
                bits ^= parity(gates[j].z & element & in_lane ^ gates[j].whole_z & base) << j
            if (bits ^ bits >> 1) & 1:
                stay = (along_x + along_y) / 2
                move = (along_x - along_y) / 2
            else:
                gain = drift * (1 - 2 * (bits & 1))
                stay = (1 + along_z + gain) / 2
                move = (1 - along_z + (-gain if direction == _TRANSPOSE else gain)) / 2
            table[2 * index * lanes + element] = stay
            table[(2 * index + 1) * lanes + element] = -move if bits & 4 else move
    flip = gates[0].x & in_lane
    x = gates[0].x >> shift
    count, low = _pairing(x, size)
    ket = gates[0].z >> shift
    bra = gates[1].z >> shift
    phase = gates[2].z >> shift
    for n in range(count):
        h = n + (n & ~low)
        index = parity(h & ket) | parity(h & bra) << 1 | parity(h & phase) << 2
        here = 2 * index
        there = 2 * (index ^ 3)
        u = read(matrix, h)
        v = read_flipped(matrix, h ^ x, flip)
        write(matrix, h, read(table, here) * u + read(table, here + 1) * v)
        write_flipped(matrix, h ^ x, flip, read(table, there) * v + read(table, there + 1) * u)


@hot
def apply_gates(gates: Array, point: Point, base: int, arrays: Arrays, steps: Ints) -> None:
    """Apply the gates to a block whose first amplitude has index `base`. With an adjoint, undo them."""
    state, adjoint, _, table = arrays
    backward = len(adjoint) > 0
    scale = 1.0  # by which the state and the adjoint are still to be multiplied
    done = 0
    while done < len(gates):
        count = gates[len(gates) - 1 - done if backward else done].count
        first = len(gates) - done - count if backward else done
        unit = gates[first : first + count]
        gate = gates[first]
        size = 1 << max(gate.level + point[2] - lane_bits(state), 0)
        if gate.kind == ROTATION:
            scale = _rotate(gate, point, base, size, scale, arrays)
        elif gate.kind == DIAGONAL:
            _diagonal(unit, point, base, size, scale, arrays, steps)
            scale = 1.0
        else:
            direction = int64(_INVERSE if backward else _FORWARD)
            _channel(unit, point, base, size, state, direction, table)
            if backward:
                _channel(unit, point, base, size, adjoint, int64(_TRANSPOSE), table)
        done += count
        if abs(scale) < _least_scale(state) or (done == len(gates) and scale != 1):
            _rescale(state, size, scale)
            _rescale(adjoint, size * backward, scale)
            scale = 1.0


@hot
def sweep(
    gates: Array,
    point: Point,
    offsets: Ints,
    cosets: int,
    first: int,
    last: int,
    whole: tuple[Array, Array],
    block: Arrays,
    steps: Ints,
) -> None:
    """One pass over cosets first:last. A block is copied out, so its strides cannot clash in cache."""
    for coset in range(first, last):
        base = 0
        bits = cosets
        rest = coset
        while bits:
            base |= bits & -bits if rest & 1 else 0
            bits = bits & (bits - 1)
            rest = rest >> 1
        arrays = 2 if len(block[1]) else 1
        vectors = max(len(offsets) << VECTOR_BITS >> lane_bits(block[0]), 1)
        for index in range(arrays):
            for h in range(vectors):
                write(block[index], h, read(whole[index], _in_whole(whole[0], base, offsets, h)))
        apply_gates(gates, point, base << VECTOR_BITS, block, steps)
        for index in range(arrays):
            for h in range(vectors):
                write(whole[index], _in_whole(whole[0], base, offsets, h), read(block[index], h))


@inlined
def _in_whole(state: Array, base: int, offsets: Ints, vector: int) -> int:
    """Where one of a block's vectors lies in the whole state."""
    amplitude = vector << lane_bits(state)
    run = base ^ offsets[np.uint64(amplitude >> VECTOR_BITS)]
    return (run << VECTOR_BITS | amplitude & ((1 << VECTOR_BITS) - 1)) >> lane_bits(state)
