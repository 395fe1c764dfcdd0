"""Central differences with a known error, for sums of waves.

Here a function is at most 1 in size, and its frequency along each direction is at most 1. By
Bernstein's inequality, none of its derivatives then exceeds 1 either, which bounds the error of a
difference before any value is seen.
"""

import math
from collections import defaultdict
from fractions import Fraction
from functools import cache, lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Floats

_MOST_SPARE_PAIRS = 10  # of points on a line, beyond those that the order needs
_LONGEST_STEP = 1.5


class Stencil(NamedTuple):
    """The derivative is Σ weights[p] · f(the point + Σ offsets[p, i] · direction i)."""

    offsets: Floats  # (points, directions)
    weights: Floats  # (points,)
    error: float  # It bounds truncation and rounding together.


@lru_cache(maxsize=1024)
def stencil_within(orders: tuple[int, ...], noise: float, error: float) -> Stencil:
    """The smallest stencil with at most this error, or else the most accurate one.

    It differentiates `orders[i]` times along direction i. Each value may be off by `noise`.
    """
    fewest = (sum(orders) + 1) // 2
    for pairs in range(fewest, fewest + _MOST_SPARE_PAIRS):
        if _error_of(orders, pairs, noise) <= error:
            break
    return _stencil(orders, pairs, noise)


def least_error(orders: tuple[int, ...], noise: float) -> float:
    """The error of the most accurate stencil, which is far quicker to find than its points."""
    return _error_of(orders, (sum(orders) + 1) // 2 + _MOST_SPARE_PAIRS - 1, noise)


@lru_cache(maxsize=4096)
def _error_of(orders: tuple[int, ...], pairs: int, noise: float) -> float:
    growth = sum(abs(factor) for factor in _lines(orders).values())
    return growth * _step_and_error(sum(orders), pairs, noise)[1]


@lru_cache(maxsize=1024)
def _stencil(orders: tuple[int, ...], pairs: int, noise: float) -> Stencil:
    order = sum(orders)
    step = _step_and_error(order, pairs, noise)[0]
    weights: defaultdict[tuple[Fraction, ...], Fraction] = defaultdict(Fraction)
    for line, factor in _lines(orders).items():
        for place, weight in _weights_on_a_line(order, pairs).items():
            weights[tuple(place * share for share in line)] += factor * weight
    kept = {offset: weight for offset, weight in weights.items() if weight}
    return Stencil(
        step * np.array(list(kept), float),
        np.array(list(kept.values()), float) / step**order,
        _error_of(orders, pairs, noise),
    )


@cache
def _lines(orders: tuple[int, ...]) -> dict[tuple[Fraction, ...], Fraction]:
    """A mixed derivative as a sum of plain ones along lines, by the polarisation identity.

    A line has a share of each direction, and the sizes of its shares add up to 1.
    """
    order = sum(orders)
    lines: defaultdict[tuple[Fraction, ...], Fraction] = defaultdict(Fraction)
    for counts in product(*(range(each + 1) for each in orders)):
        shares = [Fraction(each, 2) - count for each, count in zip(orders, counts, strict=True)]
        if not any(shares):
            continue
        # A line and its reverse count as one.
        length = sum(map(abs, shares)) * (1 if next(filter(None, shares)) > 0 else -1)
        factor = (-1) ** sum(counts) * math.prod(map(math.comb, orders, counts)) * length**order
        lines[tuple(share / length for share in shares)] += factor / math.factorial(order)
    return lines


@cache
def _weights_on_a_line(order: int, pairs: int) -> dict[int, Fraction]:
    """Those of the points from -pairs to pairs: the derivatives at 0 of Lagrange's polynomials."""
    places = range(-pairs, pairs + 1)
    weights = {}
    for place in places:
        coefficients = [1] + [0] * order  # The higher powers play no part.
        others = [other for other in places if other != place]
        for other in others:
            lower = [0, *coefficients[:-1]]
            coefficients = [a - other * b for a, b in zip(lower, coefficients, strict=True)]
        scale = math.prod(place - other for other in others)
        weights[place] = Fraction(math.factorial(order) * coefficients[order], scale)
    return weights


@lru_cache(maxsize=4096)
def _step_and_error(order: int, pairs: int, noise: float) -> tuple[float, float]:
    """The step h that makes truncation · h^accuracy + rounding / h^order least, and that sum."""
    weights = _weights_on_a_line(order, pairs)
    power = 2 * pairs + 2 - order % 2  # the lowest that the points differentiate wrongly
    accuracy = power - order
    moment = sum(weight * place**power for place, weight in weights.items())
    truncation = float(abs(moment) / math.factorial(power))
    rounding = noise * float(sum(map(abs, weights.values())))
    step = min((order * rounding / (accuracy * truncation)) ** (1 / power), _LONGEST_STEP)
    return step, truncation * step**accuracy + rounding / step**order
