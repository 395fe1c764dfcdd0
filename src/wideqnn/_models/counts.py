"""Shots whose true outcomes are too costly to draw, made from their exact mean and covariance.

Each output's total over the shots is drawn in three steps:

1. A Gaussian with the outputs' true correlation gives the output a quantile.
2. That picks a value from the beta distribution with the true mean and variance on the output's
   range, which tends to the Gaussian as the shots or terms grow in number.
3. If the terms' outcomes lie on a common grid, the value is rounded to it without bias. The variance
   that this adds is taken off in advance.
"""

import numpy as np

from wideqnn._arrays import Bools, Floats, Ints
from wideqnn._circuit.observables import Term

# Rounding adds a sixth of a squared step to a smooth and broad distribution. For any other, what it
# adds is found by quadrature. These variances are in squared steps.
_BROAD = 4.0  # if the mean is far from both ends of the range
_ALWAYS_BROAD = 100.0
_SCORES = np.linspace(-6, 6, 96)
_SCORE_WEIGHTS = np.exp(-(_SCORES**2) / 2) / np.exp(-(_SCORES**2) / 2).sum()
_GAUSSIAN_SHAPE = 1e4  # With both parameters beyond this, either end is 100 deviations away.
_MOST_DIVISIONS = 100  # of the smallest term's step, in the search for a common grid


class Counts:
    """For terms that are measured together, and that each belong to one of the `outputs`."""

    def __init__(self, terms: list[Term], outputs: Ints) -> None:
        outcomes = np.array([_outcomes_of(term) for term in terms])
        chosen = [np.flatnonzero(outputs == output) for output in range(outputs.max() + 1)]
        self._outputs = [(indices, _Total(*outcomes[indices].T)) for indices in chosen]

    def draw(
        self, means: Floats, covariance: Floats, shots: int, rng: np.random.Generator
    ) -> Floats:
        """Each output's mean over the shots, (points, C).

        `means` (points, terms) include the coefficients. `covariance` (points, C, C) is for one shot.
        """
        variances = np.maximum(np.diagonal(covariance, axis1=1, axis2=2), 0)
        scores = rng.standard_normal(variances.shape)
        if len(self._outputs) > 1:
            # Without this scaling, rounding errors in a large output would drown a small one.
            spreads = np.sqrt(np.where(variances > 0, variances, np.inf))
            correlation = covariance / spreads[:, :, None] / spreads[:, None, :]
            eigenvalues, axes = np.linalg.eigh(np.clip(correlation, -1, 1))
            scores = np.einsum("pij,pj->pi", axes, np.sqrt(np.maximum(eigenvalues, 0)) * scores)
        sums = np.empty(variances.shape)
        for output, (indices, total) in enumerate(self._outputs):
            moments = (means[:, indices], variances[:, output])
            sums[:, output] = total.draw(*moments, scores[:, output], shots, rng)
        return sums / shots


class _Total:
    """One output's total over the shots, given each term's least and greatest outcome and step."""

    def __init__(self, lowest: Floats, highest: Floats, steps: Floats) -> None:
        self._lowest = lowest
        self._highest = highest
        common = _common_step(steps)
        self._has_grid = common is not None
        self._step = common or float(steps.max())

    def draw(
        self, means: Floats, variance: Floats, scores: Floats, shots: int, rng: np.random.Generator
    ) -> Floats:
        """At each point, from the moments of one shot and a standard normal score."""
        # From here on, the unit is the step. The mean is `below` from one end, `above` from the other.
        below = np.maximum(means - self._lowest, 0).sum(axis=1) * (shots / self._step)
        above = np.maximum(self._highest - means, 0).sum(axis=1) * (shots / self._step)
        variance = variance / self._step * (shots / self._step)
        if self._has_grid:
            is_inside = np.minimum(below, above) > 3 * np.sqrt(variance)
            is_broad = variance > np.where(is_inside, _BROAD, _ALWAYS_BROAD)
            totals = _quantiles(below, above, variance - is_broad / 6, scores[:, None])[:, 0]
            if len(narrow := np.flatnonzero(~is_broad)):
                is_kept = _are_kept(below[narrow], above[narrow], variance[narrow], rng)
                totals[narrow] = np.where(is_kept, totals[narrow], below[narrow])
            totals = np.floor(totals) + (rng.random(len(totals)) < totals % 1)
        else:
            totals = _quantiles(below, above, variance, scores[:, None])[:, 0]
        least = self._lowest.sum() * shots
        return np.minimum(least + self._step * totals, self._highest.sum() * shots)


def _quantiles(below: Floats, above: Floats, variance: Floats, scores: Floats) -> Floats:
    """For each point and score, a value on [0, below + above], whose mean is `below`."""
    from scipy.special import betaincinv, ndtr

    below, above, variance = (each[:, None] + 1e-100 for each in (below, above, variance))
    span = below + above
    size = np.maximum(below * above / variance - 1, 1e-6)
    values = below + np.sqrt(variance) * scores
    is_beta = ((size * np.minimum(below, above) < _GAUSSIAN_SHAPE * span) & (size < 1e15))[:, 0]
    if is_beta.any():
        first, second = (np.maximum(size * end / span, 1e-12)[is_beta] for end in (below, above))
        chances = ndtr(np.broadcast_to(scores, values.shape)[is_beta])
        values[is_beta] = span[is_beta] * betaincinv(first, second, chances)
    return np.clip(values, 0, span)


def _are_kept(below: Floats, above: Floats, variance: Floats, rng: np.random.Generator) -> Bools:
    """Whether each point keeps its value, or takes its mean in place of it, before the rounding.

    A rounded value varies too much and the rounded mean too little, so a mixture meets the variance.
    """
    of_mean = _rounding_variance(below)
    values = _quantiles(below, above, variance, _SCORES)
    of_value = variance + _rounding_variance(values) @ _SCORE_WEIGHTS
    return rng.random(len(below)) * (of_value - of_mean) < variance - of_mean


def _rounding_variance(values: Floats) -> Floats:
    return values % 1 * (1 - values % 1)


def _common_step(steps: Floats) -> float | None:
    """The largest number of which all the steps are whole multiples, unless it is very small."""
    for divisions in range(1, _MOST_DIVISIONS + 1):
        multiples = steps * (divisions / steps.min())
        if np.allclose(multiples, np.rint(multiples), rtol=1e-13, atol=0):
            return float(steps.min() / divisions)
    return None


def _outcomes_of(term: Term) -> tuple[float, float, float]:
    """A term's least and greatest outcome, and the step between its outcomes."""
    size = abs(term.coefficient)
    if not term.letters.strip("01"):
        return min(term.coefficient, 0), max(term.coefficient, 0), size
    return -size, size, size if set(term.letters) & set("01") else 2 * size
