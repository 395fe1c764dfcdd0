"""The line search of Moré and Thuente (1994), which SciPy's L-BFGS also uses.

SciPy's searches call the loss themselves. This one is a generator, so that the searches of a whole
ensemble can share each call of the model.
"""

import math
from collections.abc import Generator
from typing import NamedTuple

import numpy as np

_SUFFICIENT_FALL = 1e-3  # of the fall that the first slope predicts
_FLATTENING = 0.9  # The slope must shrink to this share of the first.
_MOST_TRIALS = 60
_LEAST_GROWTH = 1.1  # of a step past the last, relative to the one before
_MOST_GROWTH = 4.0
_SHRINKING = 0.66  # An interval that shrinks less than this in two trials is halved.


class LinePoint(NamedTuple):
    """The loss and its slope at a length of step. They are NumPy's floats, which may divide by 0."""

    length: float
    loss: float
    slope: float


def search_line(start: LinePoint, length: float) -> Generator[float, LinePoint, None]:
    """Yield lengths to try, and be sent the point at each, until one meets Wolfe's conditions.

    A point whose loss is not finite counts as too far. The search also ends if it finds no such
    length, so the caller keeps the best point.
    """
    best = start
    other: LinePoint | None = None  # A minimum lies between `best` and this.
    widths = [math.inf, math.inf]
    for _ in range(_MOST_TRIALS):
        trial = yield length
        has_fallen = trial.loss <= start.loss + _SUFFICIENT_FALL * length * start.slope
        if has_fallen and abs(trial.slope) <= _FLATTENING * abs(start.slope):
            return
        length = _next_length(best, trial, other)
        if not trial.loss <= best.loss:
            other = trial
        else:
            other = best if trial.slope * best.slope < 0 else other
            best = trial
        if other is not None:
            low, high = sorted((best.length, other.length))
            if not low < length < high or high - low >= _SHRINKING * widths[-2]:
                length = (low + high) / 2
            widths.append(high - low)
            if not low < length < high or start.loss + high * start.slope == start.loss:
                return  # What is left to gain is below the rounding of the loss.


def _next_length(best: LinePoint, trial: LinePoint, other: LinePoint | None) -> float:
    """The four cases of the paper's section 4. The result is NaN if the trial's loss is."""
    span = trial.length - best.length
    cubic = _minimum_of_cubic(best, trial)
    if not trial.loss <= best.loss:
        mean_slope = (trial.loss - best.loss) / span
        quadratic = best.length + span / 2 * best.slope / (best.slope - mean_slope)
        is_nearer = abs(cubic - best.length) < abs(quadratic - best.length)
        return cubic if is_nearer else (cubic + quadratic) / 2
    secant = trial.length - span * trial.slope / (trial.slope - best.slope)
    if trial.slope * best.slope < 0:
        return max(secant, cubic, key=lambda length: abs(length - trial.length))
    farthest = trial.length + _MOST_GROWTH * span if other is None else other.length
    if abs(trial.slope) >= abs(best.slope):
        return farthest if other is None else _minimum_of_cubic(trial, other)
    if not (cubic - trial.length) * span > 0:
        cubic = farthest
    if other is None:
        return min(max(cubic, secant, trial.length + _LEAST_GROWTH * span), farthest)
    limit = trial.length + _SHRINKING * (other.length - trial.length)
    return min(cubic, secant, limit, key=lambda length: abs(length - trial.length))


def _minimum_of_cubic(first: LinePoint, second: LinePoint) -> float:
    """That of the cubic with these two losses and slopes, or NaN if it has none."""
    span = second.length - first.length
    bend = first.slope + second.slope - 3 * (second.loss - first.loss) / span
    root = np.sign(span) * np.sqrt(bend * bend - first.slope * second.slope)
    share = (second.slope + root - bend) / (second.slope - first.slope + 2 * root)
    return second.length - span * share
