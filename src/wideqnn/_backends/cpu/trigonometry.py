"""Sines and cosines in a loop that vectorises, which NumPy's float64 ones and libm's do not."""

import math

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


@hot
def fill_trigonometry(
    values: Floats,
    rows: Ints,
    scales: Floats,
    offsets: Floats,
    pairs: Floats,
    base: int,
    half: int,
    first: int,
    last: int,
) -> None:
    """Write the cosines and sines of factors first:last, at every column of `values`."""
    extent = values.shape[1]
    cosines = pairs[base + first * extent : base + last * extent]
    sines = pairs[half + base + first * extent : half + base + last * extent]
    huge = False
    for factor in range(first, last):
        for index in range(extent):
            angle = scales[factor] * values[rows[factor], index] + offsets[factor]
            cosines[(factor - first) * extent + index] = angle
            huge |= abs(angle) > _LARGEST
    if huge:
        for index in range(len(cosines)):
            sines[index] = math.sin(cosines[index])
            cosines[index] = math.cos(cosines[index])
        return
    for index in range(len(cosines)):
        angle = cosines[index]
        turns = (angle * (2 / math.pi) + _ROUNDER) - _ROUNDER
        rest = ((angle - turns * _HIGH) - turns * _MIDDLE) - turns * _LOW
        square = rest * rest
        sine = rest + rest * _series(_SINE, square)
        cosine = 1.0 + _series(_COSINE, square)
        quadrant = int(turns)
        if quadrant & 1:
            sine, cosine = cosine, -sine
        cosines[index] = -cosine if quadrant & 2 else cosine
        sines[index] = -sine if quadrant & 2 else sine
