"""Shots on more qubits than a dense state holds, drawn from their exact mean and covariance.

A draw is always a sum of whole counts, one for each term and none beyond the number of shots, and
its mean is exact. It is made in three steps:

1. A Gaussian with the outputs' true correlation gives each output a quantile.
2. That picks a value from the beta distribution with the true mean and variance on the output's
   range, which tends to the Gaussian as the shots or terms grow in number.
3. The terms' counts move from their means towards one end until they give that value, and are then
   rounded together, without bias.
"""

import numpy as np

from wideqnn._arrays import Floats, Ints
from wideqnn._circuit.observables import Term

_NARROW = 4.0  # a variance, in squared steps, below which the rounding's share is worked out
_NODES = (np.arange(64) + 0.5) / 64  # quantiles, for that
_GAUSSIAN_SHAPE = 1e7  # A beta distribution whose parameters pass this is a Gaussian.


def draw_sums(
    terms: list[Term],
    outputs: Ints,
    means: Floats,
    covariance: Floats,
    shots: int,
    rng: np.random.Generator,
) -> Floats:
    """Each output's mean over the shots, (points, C).

    `means` (points, terms) include the coefficients. `covariance` (points, C, C) is for one shot.
    """
    variances = np.maximum(np.diagonal(covariance, axis1=1, axis2=2), 0)
    eigenvalues, axes = np.linalg.eigh(covariance)
    noise = np.sqrt(np.maximum(eigenvalues, 0)) * rng.standard_normal(variances.shape)
    scores = np.einsum("pij,pj->pi", axes, noise) / np.sqrt(variances + 1e-300)
    sums = np.empty(variances.shape)
    for output in range(covariance.shape[1]):
        chosen = np.flatnonzero(outputs == output)
        counts = _Counts([terms[index] for index in chosen], means[:, chosen], shots)
        sums[:, output] = counts.draw(shots * variances[:, output], scores[:, output], rng) / shots
    return sums


class _Counts:
    """One output's total over the shots: its least value plus Σ step × count over the terms."""

    def __init__(self, terms: list[Term], means: Floats, shots: int) -> None:
        lowest, steps, most = np.transpose([_outcomes_of(term) for term in terms])
        order = np.argsort(steps, kind="stable")  # Rounding errors cancel between like steps.
        self._least = lowest.sum() * shots
        self._steps = steps[order]
        self._most = most[order] * shots
        self._expected = np.clip(shots * ((means - lowest) / steps)[:, order], 0, self._most)
        self._below = self._expected @ self._steps
        self._above = (self._most - self._expected) @ self._steps

    def draw(self, variance: Floats, scores: Floats, rng: np.random.Generator) -> Floats:
        """The total, given its variance and a standard normal score at each point."""
        from scipy.special import ndtri

        squared_step = np.mean(self._steps**2)
        is_narrow = variance < _NARROW * squared_step
        # Rounding adds a sixth of a squared step to a broad distribution.
        before_rounding = np.where(is_narrow, variance, variance - squared_step / 6)
        shifts = self._shifts(slice(None), before_rounding, scores[:, None])[:, 0]

        # A narrow one is mixed with the mere rounding of its mean, so that the variance is met.
        narrow = np.flatnonzero(is_narrow)
        samples = self._shifts(narrow, variance[narrow], ndtri(_NODES))
        mere = squared_step * self._rounding_variance(narrow, np.zeros((len(narrow), 1)))
        whole = variance[narrow] + squared_step * self._rounding_variance(narrow, samples)
        is_kept = rng.random(len(narrow)) * (whole - mere) < variance[narrow] - mere
        shifts[narrow] *= is_kept

        up = np.maximum(shifts, 0)[:, None]
        down = np.maximum(-shifts, 0)[:, None]
        counts = self._expected + up * (self._most - self._expected) - down * self._expected
        return self._least + np.minimum(_rounded_together(counts, rng), self._most) @ self._steps

    def _shifts(self, points: slice | Ints, variance: Floats, scores: Floats) -> Floats:
        """For each point and score, the share of the way to the top (+) or the bottom (−)."""
        from scipy.special import betaincinv, ndtr

        below = self._below[points, None] + 1e-100
        above = self._above[points, None] + 1e-100
        span = below + above
        size = np.maximum(below * above / (variance[:, None] + 1e-100) - 1, 1e-6)
        first = size * below / span
        second = size * above / span
        quantiles = betaincinv(
            np.clip(first, 1e-12, 1e15), np.clip(second, 1e-12, 1e15), ndtr(scores)
        )
        is_gaussian = (np.minimum(first, second) > _GAUSSIAN_SHAPE) | (size > 1e15)
        change = np.where(
            is_gaussian, np.sqrt(variance[:, None]) * scores, span * quantiles - below
        )
        return np.clip(change / np.where(change > 0, above, below), -1, 1)

    def _rounding_variance(self, points: Ints, shifts: Floats) -> Floats:
        """In squared steps, as a mean over each point's shifts."""
        expected = self._expected[points].sum(axis=1, keepdims=True)
        fraction = (
            expected + shifts * np.where(shifts > 0, self._most.sum() - expected, expected)
        ) % 1
        return (fraction * (1 - fraction)).mean(axis=1)


def _outcomes_of(term: Term) -> tuple[float, float, int]:
    """A term's least outcome, the step between its outcomes, and the number of such steps."""
    size = abs(term.coefficient)
    if not term.letters.strip("01"):
        return min(term.coefficient, 0), size, 1
    return (-size, size, 2) if set(term.letters) & set("01") else (-size, 2 * size, 1)


def _rounded_together(counts: Floats, rng: np.random.Generator) -> Floats:
    """Each count is rounded up or down without bias, and so is each row's running total."""
    whole = np.floor(counts)
    totals = np.floor(np.cumsum(counts - whole, axis=1) + rng.random((len(counts), 1)))
    return whole + np.diff(totals, axis=1, prepend=0)
