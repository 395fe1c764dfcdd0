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

from wideqnn._arrays import Bools, Floats, Ints
from wideqnn._circuit.observables import Term

_NARROW = 4.0  # a variance, in squared steps, below which the rounding's share is worked out
_NODES = (np.arange(64) + 0.5) / 64  # quantiles, for that
_GAUSSIAN_SHAPE = 1e4  # With both parameters beyond this, either end is 100 deviations away.


class Counts:
    """For terms that are measured together, and that each belong to one of the `outputs`."""

    def __init__(self, terms: list[Term], outputs: Ints) -> None:
        outcomes = np.array([_outcomes_of(term) for term in terms])
        order = np.argsort(
            outcomes[:, 1], kind="stable"
        )  # Rounding errors cancel between like steps.
        chosen = [order[outputs[order] == output] for output in range(outputs.max() + 1)]
        self._outputs = [(indices, outcomes[indices].T.copy()) for indices in chosen]

    def draw(
        self, means: Floats, covariance: Floats, shots: int, rng: np.random.Generator
    ) -> Floats:
        """Each output's mean over the shots, (points, C).

        `means` (points, terms) include the coefficients. `covariance` (points, C, C) is for one shot.
        """
        variances = np.maximum(np.diagonal(covariance, axis1=1, axis2=2), 0)
        scores = rng.standard_normal(variances.shape)
        if len(self._outputs) > 1:
            eigenvalues, axes = np.linalg.eigh(covariance)
            noise = np.einsum("pij,pj->pi", axes, np.sqrt(np.maximum(eigenvalues, 0)) * scores)
            scores = noise / np.sqrt(variances + 1e-300)
        sums = np.empty(variances.shape)
        for output, (indices, outcomes) in enumerate(self._outputs):
            total = _Total(outcomes, means[:, indices], shots)
            sums[:, output] = total.draw(shots * variances[:, output], scores[:, output], rng)
        return sums / shots


class _Total:
    """One output's total over the shots: its least value plus Σ step × count over the terms."""

    def __init__(self, outcomes: Floats, means: Floats, shots: int) -> None:
        lowest, self._steps, most = outcomes
        self._least = lowest.sum() * shots
        self._most = most * shots
        expected = np.maximum((means - lowest) * (shots / self._steps), 0)
        self._expected = np.minimum(expected, self._most, out=expected)
        self._room = self._most - self._expected
        self._below = self._expected @ self._steps
        self._above = self._room @ self._steps

    def draw(self, variance: Floats, scores: Floats, rng: np.random.Generator) -> Floats:
        """The total, given its variance and a standard normal score at each point."""
        squared_step = self._steps @ self._steps / len(self._steps)
        is_narrow = variance < _NARROW * squared_step
        # Rounding adds a sixth of a squared step to a broad distribution.
        before_rounding = np.where(is_narrow, variance, variance - squared_step / 6)
        shifts = self._shifts(slice(None), before_rounding, scores[:, None])
        if len(narrow := np.flatnonzero(is_narrow)):
            shifts[narrow, 0] *= self._are_kept(narrow, variance[narrow], squared_step, rng)
        counts = self._expected + shifts * np.where(shifts > 0, self._room, self._expected)
        return self._least + np.minimum(_rounded_together(counts, rng), self._most) @ self._steps

    def _are_kept(
        self, points: Ints, variance: Floats, squared_step: float, rng: np.random.Generator
    ) -> Bools:
        """A narrow distribution is mixed with the mere rounding of its mean, to meet the variance."""
        from scipy.special import ndtri

        samples = self._shifts(points, variance, ndtri(_NODES))
        mere = squared_step * self._rounding_variance(points, np.zeros((len(points), 1)))
        whole = variance + squared_step * self._rounding_variance(points, samples)
        return rng.random(len(points)) * (whole - mere) < variance - mere

    def _shifts(self, points: slice | Ints, variance: Floats, scores: Floats) -> Floats:
        """For each point and score, the share of the way to the top (+) or the bottom (−)."""
        from scipy.special import betaincinv, ndtr

        below = self._below[points, None] + 1e-100
        above = self._above[points, None] + 1e-100
        span = below + above
        size = np.maximum(below * above / (variance[:, None] + 1e-100) - 1, 1e-6)
        change = np.sqrt(variance[:, None]) * scores
        is_beta = ((size * np.minimum(below, above) < _GAUSSIAN_SHAPE * span) & (size < 1e15))[:, 0]
        if is_beta.any():
            first, second = (
                np.maximum(size * end / span, 1e-12)[is_beta] for end in (below, above)
            )
            quantiles = betaincinv(
                first, second, ndtr(np.broadcast_to(scores, change.shape)[is_beta])
            )
            change[is_beta] = span[is_beta] * quantiles - below[is_beta]
        return np.clip(change / np.where(change > 0, above, below), -1, 1)

    def _rounding_variance(self, points: Ints, shifts: Floats) -> Floats:
        """In squared steps, as a mean over each point's shifts."""
        expected = self._expected[points].sum(axis=1, keepdims=True)
        total = expected + shifts * np.where(shifts > 0, self._most.sum() - expected, expected)
        return (total % 1 * (1 - total % 1)).mean(axis=1)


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
    whole += totals
    whole[:, 1:] -= totals[:, :-1]
    return whole
