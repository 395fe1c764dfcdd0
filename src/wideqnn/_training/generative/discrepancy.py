"""MMD² between one network and rows of bits, with its gradient.

With a Gaussian kernel of width σ, it is the mean over masks a of the squared difference between the
two correlators ⟨Z_a⟩, where a holds each qubit with probability (1 − exp(−1/2σ²))/2 (Rudolph et al.,
arXiv:2305.02881).
"""

import math
from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Floats, Ints
from wideqnn._estimate import Estimate
from wideqnn._models.correlators.masks import Masks, Method
from wideqnn._models.correlators.whole_state import WholeState
from wideqnn._training.generative.bit_strings import BitStrings


class Result(NamedTuple):
    estimate: Estimate
    gradient: Floats | None


class Kernel:
    """The mean of Gaussian kernels, as a distribution of masks."""

    def __init__(self, bandwidths: Floats, width: int) -> None:
        self._width = width
        with np.errstate(over="ignore"):
            self.chances = -np.expm1(-0.5 * np.square(1 / bandwidths)) / 2

    def probabilities(self, sizes: Ints) -> Floats:
        """Of one mask of each of these sizes."""
        each = np.arange(sizes.max(initial=0) + 1)[:, None]
        by_size = self.chances**each * np.exp((self._width - each) * np.log1p(-self.chances))
        return by_size.mean(axis=1)[sizes]

    def draw(self, count: int, rng: np.random.Generator) -> Masks:
        """`count` masks for each bandwidth in turn."""
        bits = count * self._width
        ones = [rng.choice(bits, rng.binomial(bits, p), replace=False) for p in self.chances]
        return Masks.join(*(Masks.of_places(np.sort(each), count, self._width) for each in ones))


def _data_variance(targets: Floats, rows: int) -> Floats:
    """What the rows' own randomness adds to each squared difference, estimated without bias."""
    return (1 - targets**2) / (rows - 1)


class ExactDiscrepancy:
    """The sum over every mask."""

    is_exact = True

    def __init__(self, method: WholeState, data: BitStrings, kernel: Kernel) -> None:
        self._method = method
        self._targets = data.every_correlator
        self._weights = kernel.probabilities(np.bitwise_count(np.arange(1 << data.width)))
        self._bias = np.sum(self._weights * _data_variance(self._targets, data.rows))

    def __call__(self, theta: Floats, seed: int, with_gradient: bool) -> Result:
        values, pull_back = self._method.every_mask(theta)
        residuals = values - self._targets
        weighted = self._weights * residuals
        estimate = Estimate(np.sum(weighted * residuals) - self._bias, 0.0)
        return Result(estimate, pull_back(2 * weighted) if with_gradient else None)


class SampledDiscrepancy:
    """Single qubits and near pairs are always summed. Random masks estimate the rest.

    Those few masks carry most of the gradient, but in a wide circuit they would seldom be drawn.
    """

    is_exact = False

    def __init__(
        self, method: Method, data: BitStrings, kernel: Kernel, masks: int, draws: int
    ) -> None:
        self._method = method
        self._data = data
        self._kernel = kernel
        self._masks = masks
        self._draws = draws
        singles = Masks.of_rows(np.arange(data.width)[:, None])
        self._summed = Masks.join(singles, Masks.of_rows(method.near_pairs))
        self._summed_weights = kernel.probabilities(self._summed.sizes)
        self._summed_targets = data.correlators(self._summed)
        self._pair_numbers = np.sort(method.near_pairs @ [data.width, 1])

    def __call__(self, theta: Floats, seed: int, with_gradient: bool) -> Result:
        rng = np.random.default_rng(seed)
        drawn = self._kernel.draw(self._masks, rng)
        kept = self._not_summed(drawn)
        rest = drawn.take(kept)
        masks = Masks.join(self._summed, rest)
        targets = np.append(self._summed_targets, self._data.correlators(rest))
        weights = np.append(self._summed_weights, np.ones(len(kept)) / drawn.number)

        terms = -_data_variance(targets, self._data.rows)
        term_variances = np.zeros(masks.number)
        gradient = np.zeros(len(theta)) if with_gradient else None
        for part, draws in self._method.in_batches(theta, masks, self._draws, rng):
            residuals, variance = draws.mean - targets[part], draws.variance
            terms[part] += residuals**2 - variance
            term_variances[part] = 4 * residuals**2 * variance
            if gradient is not None:
                # Each draw's derivative meets the mean of the other draws, which is independent.
                count = len(draws.values)
                others = residuals - (draws.values - draws.mean) / max(count - 1, 1)
                gradient += draws.pull_back(2 * weights[part] / count * others)

        summed = self._summed.number
        squared_error = np.sum(self._summed_weights**2 * term_variances[:summed])
        if drawn.number:
            of_drawn = np.zeros(drawn.number)
            of_drawn[kept] = terms[summed:]
            by_bandwidth = of_drawn.reshape(-1, self._masks).var(axis=1, ddof=1)
            squared_error += by_bandwidth.mean() / drawn.number
        return Result(Estimate(np.sum(weights * terms), math.sqrt(squared_error)), gradient)

    def _not_summed(self, masks: Masks) -> Ints:
        """An empty mask adds nothing, so it is left out too."""
        is_kept = masks.sizes > 1
        pairs = np.flatnonzero(masks.sizes == 2)
        numbers = masks.take(pairs).qubits.reshape(-1, 2) @ [self._data.width, 1]
        is_kept[pairs] = ~np.isin(numbers, self._pair_numbers)
        return np.flatnonzero(is_kept)


Discrepancy = ExactDiscrepancy | SampledDiscrepancy
