"""Sines and cosines in a loop that vectorises, which NumPy's float64 ones and libm's do not."""

import math

import numpy as np

from wideqnn._arrays import Floats, Ints
from wideqnn._jit import hot, inlined

# π/2 in three parts of 33 bits, whose products with quadrants below 2^20 are exact (Cody and Waite).
_HIGH = 1.5707963267341256
_MIDDLE = 6.077100506303966e-11
_LOW = 2.0222662487959506e-21
_LARGEST = 1e6
_ROUNDER = 1.5 * 2.0**52  # adding and subtracting it rounds to a whole number
# Taylor series, highest power first; on [-π/4, π/4] the next terms are below 1e-17.
_SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(8, 0, -1))
_COSINE = tuple((-1) ** k / math.factorial(2 * k) for k in range(8, 0, -1))


@inlined
def _series(c: tuple[float, ...], s: float) -> float:
    tail = ((c[0] * s + c[1]) * s + c[2]) * s + c[3]
    return ((((tail * s + c[4]) * s + c[5]) * s + c[6]) * s + c[7]) * s


@inlined
def _rounded(number: float) -> float:
    return (number + _ROUNDER) - _ROUNDER


@hot
def fill_trigonometry(
    angles: tuple[Ints, Floats, Floats],
    values: Floats,
    layout: tuple[int, int, int],
    pairs: Floats,
    base: int,
    half: int,
    first: int,
    last: int,
) -> None:
    """Write the cosines and sines of factors first:last, at every column of a matrix.

    `values` is that matrix, flat. `layout` has its columns, and the steps between rows and columns.
    """
    rows, scales, offsets = angles
    extent, row_step, column_step = layout
    cosines = pairs[base + first * extent : base + last * extent]
    sines = pairs[half + base + first * extent : half + base + last * extent]
    huge = False
    factor = np.uint64(first)
    column = 0
    for index in range(len(cosines)):
        value = values[np.uint64(rows[factor] * row_step + column * column_step)]
        angle = scales[factor] * value + offsets[factor]
        cosines[index] = angle
        huge |= abs(angle) > _LARGEST
        column += 1
        if column == extent:
            factor += np.uint64(1)
            column = 0
    if huge:
        for index in range(len(cosines)):
            sines[index] = math.sin(cosines[index])
            cosines[index] = math.cos(cosines[index])
        return
    for index in range(len(cosines)):
        angle = cosines[index]
        quarters = _rounded(angle * (2 / math.pi))
        rest = ((angle - quarters * _HIGH) - quarters * _MIDDLE) - quarters * _LOW
        square = rest * rest
        sine = rest + rest * _series(_SINE, square)
        cosine = 1.0 + _series(_COSINE, square)
        quarters -= 4 * _rounded(quarters / 4)  # from -2 to 2
        turn_cosine = 1 - abs(quarters)
        turn_sine = quarters * (2 - abs(quarters))
        cosines[index] = turn_cosine * cosine - turn_sine * sine
        sines[index] = turn_cosine * sine + turn_sine * cosine
