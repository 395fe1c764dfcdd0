"""Groups of Z-string rotations, two in one pass over a state, through tables of their joint phases.

Bit j of a vector's entry in a group's table is its parity under that group's j-th mask. An entry has
three registers: the phase's real and imaginary parts, and a sum from which the slopes follow.
"""

import numpy as np

from wideqnn._arrays import Array, Ints
from wideqnn._backends.cpu.dense_layout import (
    STEPS_EACH,
    Arrays,
    Point,
    coefficient,
    lane_signs,
    outer_sign,
    row_of,
)
from wideqnn._backends.cpu.registers import filled, lane_bits, read, write
from wideqnn._backends.cpu.vector import LANES
from wideqnn._compile.bits import lowest_bit, parity
from wideqnn._compile.dense.records import MOST_DIAGONALS
from wideqnn._jit import inlined, int64

Complex = tuple[Array, Array]


@inlined
def _read_complex(array: Array, place: int) -> Complex:
    return read(array, place), read(array, place + (1 << lane_bits(array)))


@inlined
def _write_product(array: Array, place: int, u: Complex, v: Complex) -> None:
    real, imaginary = _product(u, v)
    write(array, place, real)
    write(array, place + (1 << lane_bits(array)), imaginary)


@inlined
def _product(u: Complex, v: Complex) -> Complex:
    return u[0] * v[0] - u[1] * v[1], u[0] * v[1] + u[1] * v[0]


@inlined
def _tabulate(
    gates: Array, point: Point, base: int, direction: int, scale: Array, table: Array
) -> None:
    """The phases times the scale, and sums of zero."""
    entry_size = 3 << lane_bits(table)
    zero = filled(table, 0.0)
    write(table, 0, scale)
    write(table, entry_size // 3, zero)
    for j in range(len(gates)):
        row = row_of(gates[j].slot)
        signs = lane_signs(table, gates[j].z << point[2]) * (outer_sign(gates[j], base) * direction)
        cos = coefficient(table, point, row)
        sin = coefficient(table, point, row + LANES) * signs
        for place in range(0, entry_size << j, entry_size):
            phase = _read_complex(table, place)
            _write_product(table, place, phase, (cos, sin))
            _write_product(table, place + (entry_size << j), phase, (cos, -sin))
    for place in range(0, (entry_size << len(gates)) * (direction < 0), entry_size):
        write(table, place + 2 * entry_size // 3, zero)


@inlined
def _find_steps(gates: Array, shift: tuple[int, int], vectors: int, steps: Ints) -> None:
    """From vector h - 1 to h, the entry changes by steps[lowest_bit(h)]."""
    pad, bits = shift
    for bit in range(lowest_bit(vectors) + 1):
        steps[bit] = 0
        for j in range(len(gates)):
            steps[bit] |= parity((gates[j].z << pad >> bits) & ((2 << bit) - 1)) << j


@inlined
def _add_slopes(
    gates: Array, pad: int, base: int, factor: Array, table: Array, slopes: Array
) -> None:
    """Each fold of the table's sums gives one slope."""
    width = 1 << lane_bits(table)
    for j in range(len(gates) - 1, -1, -1):
        slope = filled(table, 0.0)
        for place in range(2 * width, 3 * width << j, 3 * width):
            even = read(table, place)
            odd = read(table, place + (3 * width << j))
            write(table, place, even + odd)
            slope = slope + (even - odd)
        if gates[j].varies:
            signs = lane_signs(table, gates[j].z << pad) * outer_sign(gates[j], base)
            place = gates[j].slot * width
            write(slopes, place, read(slopes, place) + signs * factor * slope)


@inlined
def _multiply(vectors: int, has_second: bool, backward: bool, arrays: Arrays, steps: Ints) -> None:
    """Each constant `has_second` and `backward` gets its own loop."""
    state, adjoint, _, table = arrays
    width = 1 << lane_bits(state)
    first = int64(0)
    second = int64(1 << MOST_DIAGONALS)
    for h in range(vectors):
        phase = _read_complex(table, 3 * width * first)
        if has_second:
            phase = _product(phase, _read_complex(table, 3 * width * second))
        u = _read_complex(state, 2 * width * h)
        _write_product(state, 2 * width * h, phase, u)
        if backward:
            a = _read_complex(adjoint, 2 * width * h)
            _write_product(adjoint, 2 * width * h, phase, a)
            overlap = a[1] * u[0] - a[0] * u[1]
            place = (3 * first + 2) * width
            write(table, place, read(table, place) + overlap)
            if has_second:
                place = (3 * second + 2) * width
                write(table, place, read(table, place) + overlap)
        step = np.uint64(lowest_bit(h + 1))
        first ^= steps[step]
        second ^= steps[step + np.uint64(STEPS_EACH)]


@inlined
def apply_diagonals(
    groups: tuple[Array, Array],
    point: Point,
    base: int,
    size: int,
    scale: Array,
    arrays: Arrays,
    steps: Ints,
) -> None:
    """Apply the groups and the scale to `size` numbers. The second group may be empty.

    With an adjoint, undo the groups on both, and add to their slopes.
    """
    state, adjoint, slopes, table = arrays
    bits = lane_bits(state)
    vectors = size >> (bits + 1)
    backward = len(adjoint) > 0
    count = 2 if len(groups[1]) else 1
    for index in range(count):
        part = table[index * (3 << bits + MOST_DIAGONALS) :]
        factor = filled(state, 1.0) if index else scale
        _tabulate(groups[index], point, base, 1 - 2 * backward, factor, part)
        _find_steps(groups[index], (point[2], bits), vectors, steps[index * STEPS_EACH :])
    yes = np.bool_(True)
    no = np.bool_(False)
    if not backward:
        if count == 2:
            _multiply(vectors, yes, no, arrays, steps)
        else:
            _multiply(vectors, no, no, arrays, steps)
        return
    if count == 2:
        _multiply(vectors, yes, yes, arrays, steps)
    else:
        _multiply(vectors, no, yes, arrays, steps)
    for index in range(count):
        part = table[index * (3 << bits + MOST_DIAGONALS) :]
        _add_slopes(groups[index], point[2], base, scale * scale, part, slopes)
