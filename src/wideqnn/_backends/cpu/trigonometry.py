"""Sines and cosines in a loop that vectorises, which NumPy's float64 ones and libm's do not."""

import math
from typing import Any

import numpy as np

from wideqnn._arrays import Floats, Ints
from wideqnn._backends.cpu.arguments import unpack
from wideqnn._backends.cpu.costs import SECONDS_PER_ANGLE
from wideqnn._backends.cpu.executable import Loop, Stage
from wideqnn._backends.protocol import Angles, Table
from wideqnn._compile.factors import Source
from wideqnn._jit import hot, inlined, int64, keep_loops_rolled

# π/2 in three parts of 33 bits, whose products with quadrants below 2^20 are exact (Cody and Waite).
_HIGH = 1.5707963267341256
_MIDDLE = 6.077100506303966e-11
_LOW = 2.0222662487959506e-21
_LARGEST = 1e6
_ROUNDER = 1.5 * 2.0**52  # adding and subtracting it rounds to a whole number
# Taylor series, highest power first; on [-π/4, π/4] the next terms are below 1e-17.
_SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(8, 0, -1))
_COSINE = tuple((-1) ** k / math.factorial(2 * k) for k in range(8, 0, -1))


def trigonometry_stage(
    angles: Angles, table: Table, source: Source, values: Any, by_rows: bool
) -> Stage:
    """The cosines and sines of angles that read the rows of a matrix, or else its columns."""
    height, width = values.shape
    layout = (width, width, 1) if by_rows else (height, 1, width)
    target = (table.pairs, int(table.base[source]), table.half)
    arguments = (angles[:3], angles.first, values.ravel(), layout, target)
    seconds = angles.size * layout[0] * SECONDS_PER_ANGLE
    return Stage(_fill_trigonometry, arguments, angles.size, seconds)


@inlined
def _series(c: tuple[float, ...], s: float) -> float:
    tail = ((c[0] * s + c[1]) * s + c[2]) * s + c[3]
    return ((((tail * s + c[4]) * s + c[5]) * s + c[6]) * s + c[7]) * s


@inlined
def _rounded(number: float) -> float:
    return (number + _ROUNDER) - _ROUNDER


@inlined
def cosine_and_sine(angle: float) -> tuple[float, float]:
    """They are accurate for an angle of up to a million radians."""
    quarters = _rounded(angle * (2 / math.pi))
    rest = ((angle - quarters * _HIGH) - quarters * _MIDDLE) - quarters * _LOW
    square = rest * rest
    sine = rest + rest * _series(_SINE, square)
    cosine = 1.0 + _series(_COSINE, square)
    quarters -= 4 * _rounded(quarters / 4)  # from -2 to 2
    turn_cosine = 1 - abs(quarters)
    turn_sine = quarters * (2 - abs(quarters))
    return turn_cosine * cosine - turn_sine * sine, turn_cosine * sine + turn_sine * cosine


@hot
def _write_angles(
    angles: tuple[Ints, Floats, Floats],
    values: Floats,
    layout: tuple[int, int, int],
    first: int,
    last: int,
    out: Floats,
) -> bool:
    """Returns whether any is too large for the series."""
    keep_loops_rolled()
    rows, scales, offsets = angles
    extent, row_step, column_step = layout
    is_huge = False
    for factor in range(np.uint64(first), np.uint64(last)):
        scale = scales[factor]
        offset = offsets[factor]
        source = rows[factor] * row_step
        target = (int64(factor) - first) * extent
        for column in range(extent):
            angle = scale * values[np.uint64(source + column * column_step)] + offset
            out[np.uint64(target + column)] = angle
            is_huge |= abs(angle) > _LARGEST
    return is_huge


@Loop
def _fill_trigonometry(packed: Any, addresses: int, start: int, stop: int) -> int:
    """`layout` has the number of angles of each factor, and the steps between factors and angles."""
    angles, first_factor, values, layout, (pairs, base, half) = unpack(packed, addresses)
    first = first_factor + start
    last = first_factor + stop
    extent = layout[0]
    cosines = pairs[base + first * extent : base + last * extent]
    sines = pairs[half + base + first * extent : half + base + last * extent]
    if _write_angles(angles, values, layout, first, last, cosines):
        for index in range(len(cosines)):
            sines[index] = math.sin(cosines[index])
            cosines[index] = math.cos(cosines[index])
        return 0
    for index in range(len(cosines)):
        cosines[index], sines[index] = cosine_and_sine(cosines[index])
    return 0
