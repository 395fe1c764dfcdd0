"""A term's value and slopes at one point, as the mean of a few cuts that round at random.

Each such cut is unbiased, whatever the circuit's structure, so their spread gives a confidence
interval. The threshold falls until that interval is within the tolerance.
"""

import math
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import NamedTuple

import numpy as np
from scipy.special import fdtri

from wideqnn._arrays import Array, Floats, Ints
from wideqnn._compile.pauli.tensors import FIRST_SLOT_ROW
from wideqnn._compile.truncated.mean_field import letter_worths
from wideqnn._compile.truncated.propagation import (
    GRADIENT_ALLOWANCE,
    Cut,
    CutAngles,
    DroppingRule,
    cut,
)
from wideqnn._compile.truncated.steps import TermSteps
from wideqnn._jit import hot

# The tolerance is a root mean square, and a stated error covers 95%: about twice as much.
STATED_PER_TOLERANCE = 2.0

_RUNS = 12  # Fewer, finer cuts are more exact for the same work, but tell less about their spread.
_CONFIDENCE = 0.99  # above the promised 95%, because a spread that is small by luck ends the search
# An event that none of n runs has seen comes at most 3/n times a run, at 95% confidence.
_RULE_OF_THREE = 3.0
# These two set only the speed.
_LEAST_WORTH = 1 / 80**2  # A string of worth 1 is rounded to an 80th of the largest amplitude.
_FINER = 3.0  # by which the amplitudes fall from one set of runs to the next


class Chain(NamedTuple):
    """How one tile's differentiated slots lead to weights."""

    columns: Ints  # the weight behind each, numbered from 0
    rates: Floats  # the derivative of its angle by that weight

    def slope_weights(self, num_rows: int) -> Floats:
        """For `CutAngles`. Derivatives by a shared weight tend to add up in step, so they count for more."""
        weights = np.zeros(num_rows // 2)
        sharing = np.sqrt(np.bincount(self.columns)[self.columns])
        first = FIRST_SLOT_ROW // 2
        weights[first : first + len(self.rates)] = sharing * (self.rates / GRADIENT_ALLOWANCE) ** 2
        return weights

    def gradient(self, slopes: Floats) -> Floats:
        return np.bincount(self.columns, slopes * self.rates).astype(float)


class TermEstimate(NamedTuple):
    """One case or, with a first axis on each field, several."""

    value: Floats
    slopes: Floats  # by each differentiated slot
    error: Floats  # It should cover 95% of values.
    leaning: Floats  # which way a shared tape errs, to tell if terms err in step; 0 if unbiased


class _Run(NamedTuple):
    value: float
    slopes: Floats
    gradient: Floats
    rounded: float


def estimate_at(
    steps: TermSteps,
    rows: Floats,
    chain: Chain,
    tolerance: float,
    seed: int,
    allows: Callable[[float, float], bool],
) -> TermEstimate | None:
    """The sum of the term's strings. None if it does not settle within the allowance.

    `allows` is told the nodes that one cut needs, and those of all the cuts together.
    """
    angles = CutAngles(rows, chain.slope_weights(len(rows)), letter_worths(steps, rows), True)
    seeds = count(seed << 32)
    spent = 0

    def allows_runs(runs_left: int, nodes: float) -> bool:
        return allows(nodes, spent + runs_left * nodes)

    # Whatever its worth, no string is rounded up beyond this amplitude. No expectation exceeds 1, so
    # it is also the most that one rounding can add to a value. It starts where the roundings that no
    # run happens to see could together be worth one tolerance.
    largest_amplitude = tolerance * _RUNS / _RULE_OF_THREE
    runs: list[_Run] = []
    while len(runs) < _RUNS:
        rule = DroppingRule(_LEAST_WORTH * largest_amplitude**2, _LEAST_WORTH, next(seeds))
        found = cut(steps, angles, rule, partial(allows_runs, _RUNS - len(runs)))
        if found is None:
            return None
        spent += len(found.nodes)
        value, slopes = evaluate(found, rows, chain)
        if not found.rounded and not runs:
            return TermEstimate(np.array(value), slopes, np.zeros(()), np.zeros(()))
        runs.append(_Run(value, slopes, chain.gradient(slopes), found.rounded))
        unseen = min(_RULE_OF_THREE * largest_amplitude / _RUNS, max(run.rounded for run in runs))
        error = math.hypot(_radius(np.array([[run.value] for run in runs])), unseen)
        gradient_error = _radius(np.array([run.gradient for run in runs]))
        # More runs would only add to the squares behind these, so a failure shows early.
        if max(error / STATED_PER_TOLERANCE, gradient_error / GRADIENT_ALLOWANCE) > tolerance:
            runs.clear()
            largest_amplitude /= _FINER
    mean_value = np.mean([run.value for run in runs])
    mean_slopes = np.mean([run.slopes for run in runs], axis=0)
    return TermEstimate(np.array(mean_value), mean_slopes, np.array(error), np.zeros(()))


def _radius(samples: Floats) -> float:
    """How far the mean of all the runs may be from the truth, given the vectors of the first few.

    For one number this is Student's interval. An error that is spread over many directions varies
    less in its length, so it has more degrees of freedom (Satterthwaite, 1946).
    """
    deviations = samples - samples.mean(axis=0)
    products = np.einsum("ik,jk->ij", deviations, deviations)
    squares = products.trace()
    if not squares:
        return 0.0
    directions = 1 / np.square(products / squares).sum()
    quantile = fdtri(directions, directions * (_RUNS - 1), _CONFIDENCE)
    return math.sqrt(quantile * squares / (_RUNS * (_RUNS - 1)))


def evaluate(found: Cut, rows: Floats, chain: Chain) -> tuple[float, Floats]:
    """The value of a cut for one point, and its slopes."""
    value = float((found.signs * found.values[found.ends]).sum())
    adjoints = np.zeros(len(found.nodes))
    np.add.at(adjoints, found.ends, found.signs.astype(float))
    by_pair = np.zeros(len(rows) // 2)
    _add_slopes(found.nodes, found.values, found.gains, rows, adjoints, by_pair)
    return value, by_pair[FIRST_SLOT_ROW // 2 :][: len(chain.rates)]


@hot
def _add_slopes(
    nodes: Array, values: Floats, gains: Floats, rows: Floats, adjoints: Floats, slopes: Floats
) -> None:
    """Add the derivative by each pair of rows to `slopes`. `adjoints` starts as the ends' signs.

    The gains count as constants, which is what leaves the derivatives unbiased.
    """
    for index in range(len(nodes) - 1, 0, -1):
        adjoint = adjoints[index] * gains[index]
        if adjoint:
            node = nodes[index]
            adjoints[node.i] += adjoint * rows[node.a]
            slope = rows[node.a ^ 1] * values[node.i] * (1 if node.a & 1 else -1)
            if node.j >= 0:
                adjoints[node.j] += adjoint * node.sign * rows[node.b]
                slope += node.sign * rows[node.b ^ 1] * values[node.j]
            slopes[node.a >> 1] += adjoint * slope
