"""Two Pauli rotations in one pass over a state, forward or with the adjoint.

On the stored real numbers, a generator -iP is a signed permutation G that pairs each place with its
XOR by a mask. The rotation is cos·(1 + tan·G) at half the angle. The cosines are left in a common
*scale*, by which the state is multiplied later, and that halves the arithmetic.
"""

from typing import Any

import numpy as np

from wideqnn._arrays import Array, Ints
from wideqnn._backends.cpu.dense_layout import (
    STEPS_EACH,
    Arrays,
    Point,
    coefficient,
    lane_signs,
    outer_sign,
    place_mask,
    row_of,
)
from wideqnn._backends.cpu.registers import (
    away_from_zero,
    filled,
    flipped,
    lane_bits,
    read,
    write,
)
from wideqnn._backends.cpu.vector import LANES
from wideqnn._compile.bits import lowest_bit, parity
from wideqnn._jit import inlined, int64

# A rotation's part of the table has three registers of tangents, with the signs +, - and +, and then
# three of G's signs alone. So the next register always has the opposite sign.
_SIGNS = 3
_SECOND = 6
Orbit = tuple[Array, Array, Array, Array]  # the registers that two rotations mix


@inlined
def least_scale(state: Array) -> float:
    """A cosine is rounded up to this, and a scale below it must be applied at once."""
    return 1e-20 if state.itemsize == 8 else 1e-6


@inlined
def _tabulate(gate: Any, point: Point, base: int, direction: int, table: Array) -> Array:
    """Write a rotation's part of the table, and return its cosine. `direction` is 1, -1 or 0."""
    width = 1 << lane_bits(table)
    row = row_of(gate.slot)
    cos = away_from_zero(coefficient(table, point, row), least_scale(table))
    sign = outer_sign(gate, base) * (1 - 2 * gate.imaginary)
    signs = lane_signs(table, gate.z << point[2]) * sign
    tangents = coefficient(table, point, row + LANES) / cos * signs * direction
    for index in range(3):
        write(table, index * width, -tangents if index == 1 else tangents)
        write(table, (_SIGNS + index) * width, -signs if index == 1 else signs)
    return cos if direction else filled(table, 1.0)


@inlined
def _read_orbit(array: Array, here: int, jumps: tuple[int, int], flips: tuple[int, int]) -> Orbit:
    """A register and its three partners, whose lanes are moved to face its own."""
    return (
        read(array, here),
        flipped(read(array, here ^ jumps[0]), flips[0]),
        flipped(read(array, here ^ jumps[1]), flips[1]),
        flipped(read(array, here ^ jumps[0] ^ jumps[1]), flips[0] ^ flips[1]),
    )


@inlined
def _write_orbit(
    array: Array, here: int, jumps: tuple[int, int], flips: tuple[int, int], orbit: Orbit
) -> None:
    write(array, here, orbit[0])
    write(array, here ^ jumps[0], flipped(orbit[1], flips[0]))
    write(array, here ^ jumps[1], flipped(orbit[2], flips[1]))
    write(array, here ^ jumps[0] ^ jumps[1], flipped(orbit[3], flips[0] ^ flips[1]))


@inlined
def _turned(u: Orbit, table: Array, near: int, far: int) -> Orbit:
    """1 + tan·G on the pairs (0, 1) and (2, 3). The result is in order for the other rotation."""
    first = read(table, near)
    second = read(table, far)
    return u[0] + first * u[1], u[2] + second * u[3], u[1] - first * u[0], u[3] - second * u[2]


@inlined
def _with_overlap(slope: Array, a: Orbit, u: Orbit, signs: Array, near: int, far: int) -> Array:
    """The slope plus ⟨a, G u⟩."""
    slope = slope + read(signs, near) * (a[0] * u[1] - a[1] * u[0])
    return slope + read(signs, far) * (a[2] * u[3] - a[3] * u[2])


@inlined
def _turn_orbits(
    walk: tuple[int, tuple[int, int], tuple[int, int]],
    flips: tuple[int, int],
    backward: bool,
    arrays: Arrays,
    steps: Ints,
) -> tuple[Array, Array]:
    """Returns both rotations' overlaps. Each constant `flips` and `backward` gets its own loop."""
    orbits, jumps, far = walk
    state, adjoint, _, table = arrays
    width = 1 << lane_bits(state)
    signs = table[_SIGNS * width :]
    first_slope = second_slope = filled(state, 0.0)
    here = first = int64(0)
    second = _SECOND * width
    for n in range(1, orbits + 1):
        u = _read_orbit(state, here, jumps, flips)
        halfway = _turned(u, table, first, first + far[0])
        if backward:
            a = _read_orbit(adjoint, here, jumps, flips)
            first_slope = _with_overlap(first_slope, a, u, signs, first, first + far[0])
            a = _turned(a, table, first, first + far[0])
            second_slope = _with_overlap(second_slope, a, halfway, signs, second, second + far[1])
            _write_orbit(adjoint, here, jumps, flips, _turned(a, table, second, second + far[1]))
        _write_orbit(state, here, jumps, flips, _turned(halfway, table, second, second + far[1]))
        step = np.uint64(lowest_bit(n))
        here ^= steps[step]
        first ^= steps[step + np.uint64(STEPS_EACH)]
        second ^= steps[step + np.uint64(2 * STEPS_EACH)]
    return first_slope, second_slope


@inlined
def rotate_twice(
    gates: tuple[Any, Any],
    has_second: bool,
    point: Point,
    base: int,
    size: int,
    scale: Array,
    arrays: Arrays,
    steps: Ints,
) -> Array:
    """Apply the gates in turn to `size` numbers, and return the new scale.

    With an adjoint, undo them on both, and add ⟨adjoint, G state⟩ to their slopes.
    """
    state, adjoint, slopes, table = arrays
    first, second = gates
    pad = point[2]
    bits = lane_bits(state)
    width = 1 << bits
    backward = len(adjoint) > 0
    direction = 1 - 2 * backward
    first_cos = _tabulate(first, point, base, direction, table)
    second_cos = _tabulate(second, point, base, direction * has_second, table[_SECOND * width :])
    x1 = place_mask(state, first.x << pad, first.imaginary)
    z1 = place_mask(state, first.z << pad, first.imaginary)
    x2 = place_mask(state, second.x << pad, second.imaginary)
    z2 = place_mask(state, second.z << pad, second.imaginary)
    if not has_second:  # A rotation by zero stands in, on any other pairs.
        x2 = (width if x1 >> bits != 1 else 2 * width) & (size - 1)
    jumps = (x1 & -width, x2 & -width)
    flips = (x1 & (width - 1), x2 & (width - 1))

    # Each orbit has one register whose place lacks the pivots, and the loop counts through those.
    pivot = jumps[0] & -jumps[0]
    rest = jumps[1] ^ jumps[0] if jumps[1] & pivot else jumps[1]
    free = (size - 1) & -width & ~pivot & ~(rest & -rest)
    count = 0
    carried = 0
    while True:
        carried |= free & -free
        steps[count] = carried
        steps[STEPS_EACH + count] = parity(carried & z1) << bits
        steps[2 * STEPS_EACH + count] = parity(carried & z2) << bits
        if not free:
            break
        free &= free - 1
        count += 1
    walk = (1 << count, jumps, (parity(z1 & x2) << bits, parity(z2 & x1) << bits))

    unflipped = (int64(0), int64(0))
    if not backward:
        if flips[0] | flips[1]:
            _turn_orbits(walk, flips, np.bool_(False), arrays, steps)
        else:
            _turn_orbits(walk, unflipped, np.bool_(False), arrays, steps)
        return scale * first_cos * second_cos
    if flips[0] | flips[1]:
        overlaps = _turn_orbits(walk, flips, np.bool_(True), arrays, steps)
    else:
        overlaps = _turn_orbits(walk, unflipped, np.bool_(True), arrays, steps)
    share = size / (
        4 * width << count
    )  # An orbit with fewer than four registers counts them twice.
    if first.varies:
        place = first.slot * width
        write(slopes, place, read(slopes, place) + overlaps[0] * scale * scale * share)
    scale = scale * first_cos
    if has_second and second.varies:
        place = second.slot * width
        write(slopes, place, read(slopes, place) + overlaps[1] * scale * scale * share)
    return scale * second_cos
