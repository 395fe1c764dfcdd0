"""A circuit's gates on a state or a density matrix, forward and with the adjoint."""

from typing import Any

from wideqnn._arrays import Array, Ints
from wideqnn._backends.cpu.dense_diagonals import apply_diagonals
from wideqnn._backends.cpu.dense_layout import Arrays, Point, place_of, row_of
from wideqnn._backends.cpu.dense_rotations import least_scale, rotate_twice
from wideqnn._backends.cpu.registers import (
    any_near_zero,
    filled,
    flipped,
    lane_bits,
    read,
    write,
)
from wideqnn._compile.bits import parity
from wideqnn._compile.dense.records import CHANNEL, DIAGONAL, VECTOR_BITS
from wideqnn._jit import hot, inlined, int64, keep_loops_rolled

_FORWARD, _INVERSE, _TRANSPOSE = range(3)


@hot
def _channel(
    gates: Array, point: Point, base: int, size: int, matrix: Array, direction: int, table: Array
) -> None:
    """ρ[i] ← A·ρ[i] + B·ρ[i XOR x], where A and B depend on the wire's ket and bra bits."""
    keep_loops_rolled()
    rows, lane, _ = point
    shift = lane_bits(matrix)
    width = 1 << shift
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
    for index in range(8):
        for element in range(width):
            bits = index
            for j in range(3):
                bits ^= parity(gates[j].z & element ^ gates[j].whole_z & base) << j
            if (bits ^ bits >> 1) & 1:
                stay = (along_x + along_y) / 2
                move = (along_x - along_y) / 2
            else:
                gain = drift * (1 - 2 * (bits & 1))
                stay = (1 + along_z + gain) / 2
                move = (1 - along_z + (-gain if direction == _TRANSPOSE else gain)) / 2
            table[2 * index * width + element] = stay
            table[(2 * index + 1) * width + element] = -move if bits & 4 else move
    flip = gates[0].x & (width - 1)
    x = gates[0].x >> shift
    vectors = size >> (shift + 1)
    low = (x & -x) - 1  # the bits below the one that tells a pair's vectors apart
    ket = gates[0].z >> shift
    bra = gates[1].z >> shift
    phase = gates[2].z >> shift
    for n in range(vectors >> 1 if x else vectors):
        h = n + (n & ~low)
        index = parity(h & ket) | parity(h & bra) << 1 | parity(h & phase) << 2
        stay_here = read(table, 2 * index * width)
        move_here = read(table, (2 * index + 1) * width)
        stay_there = read(table, 2 * (index ^ 3) * width)
        move_there = read(table, (2 * (index ^ 3) + 1) * width)
        for part in range(2):
            here = (2 * h + part) * width
            there = (2 * (h ^ x) + part) * width
            u = read(matrix, here)
            v = flipped(read(matrix, there), flip)
            write(matrix, here, stay_here * u + move_here * v)
            write(matrix, there, flipped(stay_there * v + move_there * u, flip))


@inlined
def _rescale(state: Array, size: int, scale: Array) -> None:
    for place in range(0, size, 1 << lane_bits(state)):
        write(state, place, read(state, place) * scale)


@inlined
def _unit_after(gates: Array, done: int, backward: bool) -> tuple[int, int]:
    """The bounds of the unit that follows so many records. It is empty at the end."""
    if done == len(gates):
        return done, done
    count = gates[len(gates) - 1 - done if backward else done].count
    first = len(gates) - done - count if backward else done
    return first, first + count


@inlined
def _is_group(unit: Any) -> bool:
    """A single diagonal gate is no group, but a rotation like any other."""
    return len(unit) > 1 and unit[0].kind == DIAGONAL


@hot
def apply_gates(gates: Array, point: Point, base: int, arrays: Arrays, steps: Ints) -> None:
    """Apply the gates to a block whose first amplitude has index `base`. With an adjoint, undo them."""
    keep_loops_rolled()
    state, adjoint, _, table = arrays
    backward = len(adjoint) > 0
    scale = filled(state, 1.0)  # by which the state and the adjoint are still to be multiplied
    is_scaled = False
    done = int64(0)
    while done < len(gates):
        start, stop = _unit_after(gates, done, backward)
        unit = gates[start:stop]
        start, stop = _unit_after(gates, done + len(unit), backward)
        following = gates[start:stop]
        is_pair = (
            len(following) == 1 if len(unit) == 1 else _is_group(unit) and _is_group(following)
        )
        other = following[0] if is_pair else unit[0]
        size = 2 << max(max(unit[0].level, other.level) + point[2], lane_bits(state))
        if len(unit) == 1:
            scale = rotate_twice((unit[0], other), is_pair, point, base, size, scale, arrays, steps)
            is_scaled = True
        elif unit[0].kind == CHANNEL:
            direction = int64(_INVERSE if backward else _FORWARD)
            _channel(unit, point, base, size, state, direction, table)
            if backward:
                _channel(unit, point, base, size, adjoint, int64(_TRANSPOSE), table)
        else:
            groups = (unit, following if is_pair else unit[:0])
            apply_diagonals(groups, point, base, size, scale, arrays, steps)
            scale = filled(state, 1.0)
            is_scaled = False
        done += len(unit) + is_pair * len(following)
        if is_scaled and (done == len(gates) or any_near_zero(scale, least_scale(state))):
            _rescale(state, size, scale)
            _rescale(adjoint, size * backward, scale)
            scale = filled(state, 1.0)
            is_scaled = False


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
    run_bits = max(VECTOR_BITS, lane_bits(block[0]))
    for coset in range(first, last):
        base = 0
        bits = cosets
        rest = coset
        while bits:
            base |= bits & -bits if rest & 1 else 0
            bits = bits & (bits - 1)
            rest = rest >> 1
        arrays = 2 if len(block[1]) else 1
        runs = range(0, len(offsets), 1 << (run_bits - VECTOR_BITS))
        for index in range(arrays):
            for run in runs:
                _copy_run(whole[index], base ^ offsets[run], block[index], run)
        apply_gates(gates, point, base << VECTOR_BITS, block, steps)
        for index in range(arrays):
            for run in runs:
                _copy_run(block[index], run, whole[index], base ^ offsets[run])


@inlined
def _copy_run(source: Array, source_run: int, target: Array, target_run: int) -> None:
    """Copy a run of amplitudes, or a whole vector if that is longer."""
    start = place_of(source, source_run << VECTOR_BITS)
    end = place_of(target, target_run << VECTOR_BITS)
    for offset in range(0, 2 << max(VECTOR_BITS, lane_bits(source)), 1 << lane_bits(source)):
        write(target, end + offset, read(source, start + offset))
