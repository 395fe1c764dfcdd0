"""A term's value and slopes at one point, cut for that point until the estimates settle."""

import math
from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Array, Floats, Ints
from wideqnn._compile.pauli.tensors import FIRST_SLOT_ROW
from wideqnn._compile.truncated.ghosts import follow_ghosts
from wideqnn._compile.truncated.ladder import (
    GRADIENT_ALLOWANCE,
    NEGLIGIBLE_SIZE,
    Allowance,
    rungs,
)
from wideqnn._compile.truncated.mean_field import mean_field
from wideqnn._compile.truncated.propagation import Angles, Cut
from wideqnn._compile.truncated.steps import Steps
from wideqnn._jit import hot

# The tolerance is a root mean square, and a stated error covers 95%: about twice as much.
STATED_PER_TOLERANCE = 2.0

# Smaller cuts drop too few strings for their sums to say much, and larger ones take no longer.
_FEWEST_NODES = 4000
# The margins on each sign of error. benchmarks/tolerance.py measures what they cover.
_ON_GUESSED_SUM = 1.3
_ON_MASS = 2.0
_ON_GUESSED_MASS = 0.3
_ON_SLOPE_MASS = 2.5
_ON_GRADIENT_CHANGE = 3.0
_ON_GRADIENT_CHANGE_OF_DRAW = 1.5  # Its paths add in squares, so the ghosts see them all.
_ON_EARLIER_CHANGE = 0.3


class Chain(NamedTuple):
    """How one tile's differentiated slots lead to weights."""

    columns: Ints  # the weight behind each, numbered from 0
    rates: Floats  # the derivative of its angle by that weight

    def slope_weights(self, num_rows: int) -> Floats:
        """For `Angles`. Derivatives by a shared weight tend to add up in step, so they count for more."""
        weights = np.zeros(num_rows // 2)
        sharing = np.sqrt(np.bincount(self.columns)[self.columns])
        first = FIRST_SLOT_ROW // 2
        weights[first : first + len(self.rates)] = sharing * (self.rates / GRADIENT_ALLOWANCE) ** 2
        return weights


class Estimate(NamedTuple):
    """One case or, with a first axis on each field, several."""

    value: Floats
    slopes: Floats  # by each differentiated slot
    error: Floats  # It should cover 95% of values.
    leanings: Floats  # two signed signs of the error, which tell whether terms err in step


class _Rung(NamedTuple):
    value: float
    slopes: Floats
    gradient: Floats
    corrected: float  # the value, with the mean field's guess for what was dropped


def estimate_at(
    steps: Steps, rows: Floats, chain: Chain, tolerance: float, allows: Allowance, is_draw: bool
) -> Estimate | None:
    """The sum of the term's strings. None if it does not settle within the allowance.

    `is_draw` says that the angles look independent.
    """
    on_change = _ON_GRADIENT_CHANGE_OF_DRAW if is_draw else _ON_GRADIENT_CHANGE
    angles = Angles(rows, chain.slope_weights(len(rows)), mean_field(steps, rows), True)
    ladder: list[_Rung] = []
    for cut in rungs(steps, angles, tolerance, allows):
        rung = _evaluate(cut, rows, chain)
        ladder.append(rung)
        if cut.dropped.size < NEGLIGIBLE_SIZE:
            return Estimate(np.array(rung.value), rung.slopes, np.zeros(()), np.zeros(2))
        if len(ladder) < 3 or len(cut.nodes) < _FEWEST_NODES:
            continue
        # The ghosts take longest, so they are followed only when all else has settled.
        if _stated_error(ladder, cut, 0.0, 0.0, tolerance, on_change) is None:
            continue
        error = _stated_error(
            ladder, cut, *follow_ghosts(steps, angles, cut.dropped), tolerance, on_change
        )
        if error is not None:
            leanings = np.array([cut.dropped.guessed_sum, rung.value - ladder[-2].value])
            return Estimate(np.array(rung.value), rung.slopes, np.array(error), leanings)
    return None


def _evaluate(cut: Cut, rows: Floats, chain: Chain) -> _Rung:
    value = float((cut.signs * cut.values[cut.ends]).sum())
    adjoints = np.zeros(len(cut.nodes))
    np.add.at(adjoints, cut.ends, cut.signs.astype(float))
    by_pair = np.zeros(len(rows) // 2)
    _add_slopes(cut.nodes, cut.values, rows, adjoints, by_pair)
    slopes = by_pair[FIRST_SLOT_ROW // 2 :][: len(chain.rates)]
    gradient = np.bincount(chain.columns, slopes * chain.rates).astype(float)
    return _Rung(value, slopes, gradient, value + cut.dropped.guessed_sum)


@hot
def _add_slopes(
    nodes: Array, values: Floats, rows: Floats, adjoints: Floats, slopes: Floats
) -> None:
    """Add the derivative by each pair of rows to `slopes`. `adjoints` starts as the ends' signs."""
    for index in range(len(nodes) - 1, 0, -1):
        adjoint = adjoints[index]
        if adjoint:
            node = nodes[index]
            adjoints[node.i] += adjoint * rows[node.a]
            slope = rows[node.a ^ 1] * values[node.i] * (1 if node.a & 1 else -1)
            if node.j >= 0:
                adjoints[node.j] += adjoint * node.sign * rows[node.b]
                slope += node.sign * rows[node.b ^ 1] * values[node.j]
            slopes[node.a >> 1] += adjoint * slope


def _stated_error(
    ladder: list[_Rung],
    cut: Cut,
    value_mass: float,
    slope_mass: float,
    tolerance: float,
    on_change: float,
) -> float | None:
    """The last rung's error, or None if its value or gradient may be beyond the tolerance.

    Each sign of error is blind to something that another sees. The ghosts' mass misses paths that
    add up in step, the mean field misses entanglement, and cuts can agree by missing the same.
    """
    earliest, earlier, last = ladder[-3:]
    dropped = cut.dropped
    spread = math.sqrt(max(value_mass, _ON_GUESSED_MASS * dropped.guessed_mass))
    change = max(
        abs(last.corrected - earlier.corrected),
        _ON_EARLIER_CHANGE * abs(earlier.corrected - earliest.corrected),
    )
    error = _ON_GUESSED_SUM * abs(dropped.guessed_sum) + math.hypot(_ON_MASS * spread, change)

    slope_spread = math.sqrt(max(slope_mass, _ON_GUESSED_MASS * dropped.guessed_slope_mass))
    gradient_change = max(
        _length(last.gradient - earlier.gradient),
        _ON_EARLIER_CHANGE * _length(earlier.gradient - earliest.gradient),
    )
    is_settled = (
        error <= STATED_PER_TOLERANCE * tolerance
        and _ON_SLOPE_MASS * slope_spread <= tolerance
        and on_change * gradient_change <= GRADIENT_ALLOWANCE * tolerance
    )
    return error if is_settled else None


def _length(vector: Floats) -> float:
    return math.sqrt(np.square(vector).sum())
