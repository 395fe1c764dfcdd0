"""Gates on a state, forward and with the adjoint.

A vector holds HALF real parts, then their imaginary parts. Its lanes are HALF points (`pad` =
LANE_BITS), or the lowest qubits of one point (`pad` = 0). Counting the real/imaginary bit as one more
lane bit, every generator -iP is a real signed permutation G, and its rotation is cos + sin·G at half
the angle.
"""

import math
from typing import Any

import numpy as np

from wideqnn._arrays import Array, Floats, Ints
from wideqnn._backends.cpu.vector import (
    LANES,
    load,
    load_flipped,
    load_twice,
    splat,
    store,
    store_flipped,
    times_i,
)
from wideqnn._compile.bits import lowest_bit, parity
from wideqnn._compile.dense.records import DIAGONAL, MOST_DIAGONALS, ROTATION, VECTOR_BITS
from wideqnn._compile.pauli.tensors import FIRST_SLOT_ROW
from wideqnn._jit import hot, inlined, int64

HALF = LANES // 2
LANE_BITS = HALF.bit_length() - 1
_RUN = 2 << VECTOR_BITS  # doubles that a pass copies together
TABLE_SIZE = (2 << MOST_DIAGONALS) * LANES + 64  # of the scratch for one gate's coefficients

_LEAST_SCALE = 1e-20  # A cosine is rounded up to this, and a scale below it is applied at once.

_SIGNS = np.array(
    [(-1.0) ** (mask & lane).bit_count() for mask in range(LANES) for lane in range(LANES)]
)

# Where the coefficients are, and how lanes are used: (rows, first lane, pad).
Point = tuple[Floats, int, int]


def new_steps() -> Ints:
    """Room for `_index_steps`."""
    return np.empty(64, np.int64)


@inlined
def row_of(slot: int) -> int:
    return (FIRST_SLOT_ROW + 2 * slot) * LANES


@inlined
def _coefficient(point: Point, row: int) -> Floats:
    rows, lane, pad = point
    return load_twice(rows, row + lane) if pad else splat(rows[row + lane])


@inlined
def lane_mask(mask: int, imaginary: int) -> int:
    """The part of a mask that lies within a vector."""
    return mask & (HALF - 1) | imaginary << LANE_BITS


@inlined
def lane_signs(mask: int, imaginary: int) -> Floats:
    """(-1)^(mask·lane); if imaginary, also the signs that make swapped halves a product with i."""
    return load(_SIGNS, lane_mask(mask, imaginary) * LANES) * splat(1.0 - 2 * imaginary)


@inlined
def _outer_sign(gate: Any, base: int) -> float:
    return gate.sign * (1 - 2 * parity(gate.whole_z & base))


@inlined
def _pairing(x: int, size: int) -> tuple[int, int]:
    """How many pairs of vectors a mask makes, and the bits below the one that tells them apart."""
    return (size >> 1, (x & -x) - 1) if x else (size, size - 1)


@inlined
def _turn(
    masks: tuple[int, int, int],
    size: int,
    cos: Floats,
    table: Floats,
    state: Floats,
    adjoint: Floats,
) -> Floats:
    """Apply cos + sin·G, with the signed sines in the table. Return ⟨adjoint, G state⟩, if any."""
    x, z, flip = masks
    count, low = _pairing(x, size)
    slope = splat(0.0)
    if not len(adjoint):
        for n in range(count):
            h = n + (n & ~low)
            sin = load(table, parity(h & z) * LANES)
            u = load(state, h * LANES)
            v = load_flipped(state, (h ^ x) * LANES, flip)
            store(state, h * LANES, cos * u + sin * v)
            if x:
                store_flipped(state, (h ^ x) * LANES, flip, cos * v - sin * u)
        return slope
    for n in range(count):
        h = n + (n & ~low)
        odd = parity(h & z) * LANES
        sin = load(table, odd)
        here = h * LANES
        there = (h ^ x) * LANES
        u = load(state, here)
        v = load_flipped(state, there, flip)
        a = load(adjoint, here)
        b = load_flipped(adjoint, there, flip)
        store(state, here, cos * u + sin * v)
        store(adjoint, here, cos * a + sin * b)
        overlap = a * v
        if x:
            store_flipped(state, there, flip, cos * v - sin * u)
            store_flipped(adjoint, there, flip, cos * b - sin * a)
            overlap = overlap - b * u
        slope = slope + load(table, 2 * LANES + odd) * overlap
    return slope


@inlined
def _rotate(
    gate: Any,
    point: Point,
    base: int,
    size: int,
    scale: float,
    arrays: tuple[Floats, Floats, Floats, Floats],
) -> float:
    """With an adjoint, undo the rotation on both, and add to its slope. Return the new scale."""
    state, adjoint, slopes, table = arrays
    rows, lane, pad = point
    x = gate.x << pad
    z = gate.z << pad
    row = row_of(gate.slot)
    moves_lanes = x & (HALF - 1)
    # Moving lanes competes with the arithmetic, so then the cosine is left in the scale.
    cosine = math.copysign(max(abs(rows[row + lane]), _LEAST_SCALE), rows[row + lane])
    sin = _coefficient(point, row + LANES) * splat(1 / cosine if moves_lanes else scale)
    signs = lane_signs(z, gate.imaginary) * splat(_outer_sign(gate, base))
    for odd in range(2):
        store(table, odd * LANES, sin * signs * splat(1.0 - 2 * (odd ^ (len(adjoint) > 0))))
        store(table, (2 + odd) * LANES, signs * splat(1.0 - 2 * odd))
    if moves_lanes:
        masks = (x >> LANE_BITS, z >> LANE_BITS, lane_mask(x, gate.imaginary))
        slope = _turn(masks, size, splat(1.0), table, state, adjoint)
    else:
        masks = (x >> LANE_BITS, z >> LANE_BITS, gate.imaginary << LANE_BITS)
        slope = _turn(masks, size, _coefficient(point, row) * splat(scale), table, state, adjoint)
    if gate.varies and len(adjoint):
        place = gate.slot * LANES
        store(slopes, place, load(slopes, place) + slope * splat(scale * scale))
    return scale * cosine if moves_lanes else 1.0


@inlined
def _rescale(state: Floats, size: int, scale: float) -> None:
    for h in range(size):
        store(state, h * LANES, load(state, h * LANES) * splat(scale))


@inlined
def _index_steps(gates: Array, pad: int, size: int, steps: Ints) -> None:
    """Bit j of a vector's index into a table is its parity under mask j. From vector h - 1 to h the
    index changes by steps[lowest_bit(h)]."""
    for bit in range(lowest_bit(size) + 1):
        steps[bit] = 0
        for j in range(len(gates)):
            steps[bit] |= parity((gates[j].z << pad >> LANE_BITS) & ((2 << bit) - 1)) << j


@hot
def _diagonal(
    gates: Array,
    point: Point,
    base: int,
    size: int,
    scale: float,
    arrays: tuple[Floats, Floats, Floats, Floats],
    steps: Ints,
) -> None:
    """Several Z-string rotations and the scale in one pass, through a table of their joint phases."""
    state, adjoint, slopes, table = arrays
    pad = point[2]
    backward = len(adjoint) > 0
    entries = 1 << len(gates)
    store(table, 0, (splat(1.0) - lane_signs(0, 1)) * splat(scale / 2))  # a real number
    for j in range(len(gates)):
        row = row_of(gates[j].slot)
        sign = _outer_sign(gates[j], base) * (1 - 2 * backward)
        cos = _coefficient(point, row)
        sin = _coefficient(point, row + LANES) * lane_signs(gates[j].z << pad, 0) * splat(sign)
        for entry in range(1 << j):
            phase = load(table, entry * LANES)
            store(table, entry * LANES, cos * phase + sin * times_i(phase))
            store(table, (entry + (1 << j)) * LANES, cos * phase - sin * times_i(phase))
    _index_steps(gates, pad, size, steps)
    index = 0
    bins = entries * LANES
    if not backward:
        for h in range(size):
            u = load(state, h * LANES)
            real = load_twice(table, index * LANES)
            imaginary = load_twice(table, index * LANES + HALF)
            store(state, h * LANES, real * u + imaginary * times_i(u))
            index ^= steps[np.uint64(lowest_bit(h + 1))]
        return
    for entry in range(entries):
        store(table, bins + entry * LANES, splat(0.0))
    for h in range(size):
        u = load(state, h * LANES)
        a = load(adjoint, h * LANES)
        real = load_twice(table, index * LANES)
        imaginary = load_twice(table, index * LANES + HALF)
        store(state, h * LANES, real * u + imaginary * times_i(u))
        store(adjoint, h * LANES, real * a + imaginary * times_i(a))
        store(table, bins + index * LANES, load(table, bins + index * LANES) + a * times_i(u))
        index ^= steps[np.uint64(lowest_bit(h + 1))]
    for j in range(len(gates) - 1, -1, -1):  # each fold of the bins gives one slope
        slope = splat(0.0)
        for entry in range(1 << j):
            even = load(table, bins + entry * LANES)
            odd = load(table, bins + (entry + (1 << j)) * LANES)
            store(table, bins + entry * LANES, even + odd)
            slope = slope + (even - odd)
        if gates[j].varies:
            factor = _outer_sign(gates[j], base) * scale * scale
            signs = lane_signs(gates[j].z << pad, 0) * splat(factor)
            store(
                slopes, gates[j].slot * LANES, load(slopes, gates[j].slot * LANES) + signs * slope
            )


_FORWARD, _INVERSE, _TRANSPOSE = range(3)


@hot
def _channel(
    gates: Array, point: Point, base: int, size: int, matrix: Floats, direction: int, table: Floats
) -> None:
    """ρ[i] ← A·ρ[i] + B·ρ[i XOR x], where A and B depend on the wire's ket and bra bits."""
    rows, lane, _ = point
    along_x = rows[row_of(gates[0].slot) + lane]
    along_z = rows[row_of(gates[1].slot) + lane]
    along_y = rows[row_of(gates[2].slot) + lane]
    shift = (1 - along_z) * gates[0].sign if gates[0].imaginary else 0.0
    if direction == _INVERSE:
        if abs(along_x * along_y * along_z) < 1e-100:
            return  # the driver recomputes the state instead
        shift = -shift / along_z
        along_x = 1 / along_x
        along_y = 1 / along_y
        along_z = 1 / along_z
    for index in range(8):
        for element in range(LANES):
            bits = index
            for j in range(3):
                bits ^= parity(gates[j].z & element & (HALF - 1) ^ gates[j].whole_z & base) << j
            if (bits ^ bits >> 1) & 1:
                stay = (along_x + along_y) / 2
                move = (along_x - along_y) / 2
            else:
                gain = shift * (1 - 2 * (bits & 1))
                stay = (1 + along_z + gain) / 2
                move = (1 - along_z + (-gain if direction == _TRANSPOSE else gain)) / 2
            table[2 * index * LANES + element] = stay
            table[(2 * index + 1) * LANES + element] = -move if bits & 4 else move
    flip = gates[0].x & (HALF - 1)
    x = gates[0].x >> LANE_BITS
    count, low = _pairing(x, size)
    ket = gates[0].z >> LANE_BITS
    bra = gates[1].z >> LANE_BITS
    phase = gates[2].z >> LANE_BITS
    for n in range(count):
        h = n + (n & ~low)
        index = parity(h & ket) | parity(h & bra) << 1 | parity(h & phase) << 2
        here_row = 2 * index * LANES
        there_row = 2 * (index ^ 3) * LANES
        u = load(matrix, h * LANES)
        v = load_flipped(matrix, (h ^ x) * LANES, flip)
        store(matrix, h * LANES, load(table, here_row) * u + load(table, here_row + LANES) * v)
        store_flipped(
            matrix,
            (h ^ x) * LANES,
            flip,
            load(table, there_row) * v + load(table, there_row + LANES) * u,
        )


@hot
def apply_gates(
    gates: Array,
    point: Point,
    base: int,
    state: Floats,
    adjoint: Floats,
    slopes: Floats,
    table: Floats,
    steps: Ints,
) -> None:
    """Apply the gates to a block whose first amplitude has index `base`. With an adjoint, undo them."""
    backward = len(adjoint) > 0
    arrays = (state, adjoint, slopes, table)
    scale = 1.0  # by which the state and the adjoint are still to be multiplied
    done = 0
    while done < len(gates):
        count = gates[len(gates) - 1 - done if backward else done].count
        first = len(gates) - done - count if backward else done
        unit = gates[first : first + count]
        gate = gates[first]
        size = 1 << max(gate.level + point[2] - LANE_BITS, 0)
        if gate.kind == ROTATION:
            scale = _rotate(gate, point, base, size, scale, arrays)
        elif gate.kind == DIAGONAL:
            _diagonal(unit, point, base, size, scale, arrays, steps)
            scale = 1.0
        else:
            _channel(
                unit, point, base, size, state, int64(_INVERSE if backward else _FORWARD), table
            )
            if backward:
                _channel(unit, point, base, size, adjoint, int64(_TRANSPOSE), table)
        done += count
        if abs(scale) < _LEAST_SCALE or (done == len(gates) and scale != 1):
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
    whole: tuple[Floats, Floats],
    block: tuple[Floats, Floats],
    slopes: Floats,
    table: Floats,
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
        for index in range(2 if len(block[1]) else 1):
            for run in range(len(offsets)):
                _copy_run(whole[index], base ^ offsets[run], block[index], run)
        apply_gates(gates, point, base << VECTOR_BITS, block[0], block[1], slopes, table, steps)
        for index in range(2 if len(block[1]) else 1):
            for run in range(len(offsets)):
                _copy_run(block[index], run, whole[index], base ^ offsets[run])


@inlined
def _copy_run(source: Floats, source_run: int, target: Floats, target_run: int) -> None:
    for offset in range(0, _RUN, LANES):
        store(target, target_run * _RUN + offset, load(source, source_run * _RUN + offset))
