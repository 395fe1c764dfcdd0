"""Moments estimated from drawn networks, where they cannot be exact.

Draw i depends on the seed alone, so that calls on different rows see the same networks. A
forecast needs that: kernels from different draws do not fit together.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._budget import Budget
from wideqnn._checks import positive_number, whole_number
from wideqnn._circuit.laws import Law
from wideqnn._errors import TooCostlyError
from wideqnn._evaluate.evaluator import Evaluator
from wideqnn._kernels.result import Average, Kernels, MethodUsed
from wideqnn._progress import task

PARTS = 8  # independent estimates of the NTK, from which a forecast finds its own error
_FIRST_GROUPS = 64
_GROUP_WEIGHTS = 256  # draws are pooled until a matrix product has about this inner size
_CHUNK_DOUBLES = 1 << 22
_MOST_GROWTH = 200  # of the number of draws, over what a Gaussian would need


class Sampling(NamedTuple):
    """Standard errors fall below `rtol` times the largest diagonal entry."""

    rtol: float = 0.02
    seed: int = 0
    samples: tuple[int, int] | None = None  # fixed numbers of draws, in place of rtol
    parts: bool = False
    method: MethodUsed | None = None  # what "auto" stands for, once those numbers are fixed

    def matching(self, kernels: Kernels) -> "Sampling":
        """For further rows, whose kernels must fit together with these."""
        return self._replace(samples=kernels.samples, method=kernels.method)


def read_sampling(rtol: float, seed: int) -> Sampling:
    return Sampling(positive_number(rtol, "rtol"), whole_number(seed, "seed"))


def _variance(total: Floats, squares: Floats, count: int) -> Floats:
    """The unbiased variance of some draws, from their sum and the sum of their squares."""
    return np.maximum(squares - total**2 / count, 0) / (count - 1)


class SampledMoments:
    """It has the methods of `ExactMoments`, but each result comes with its standard error."""

    def __init__(self, evaluator: Evaluator, law: Law, budget: Budget, sampling: Sampling) -> None:
        self._evaluator = evaluator
        self._law = law
        self._budget = budget
        self._sampling = sampling
        self._weights = evaluator.program.num_weights
        self._outputs = evaluator.num_outputs
        self._gaussian_draws = max(math.ceil(2 / sampling.rtol**2), 256)  # for a variance

    def _draws(
        self, rng: np.random.Generator, count: int, doubles: int, multiple: int = 1
    ) -> Iterator[Floats]:
        step = max(_CHUNK_DOUBLES // (doubles + self._weights + 1) // multiple, 1) * multiple
        with task("Sampling networks") as report:
            for done in range(0, count, step):
                yield self._law.sample(rng, (min(step, count - done), self._weights))
                report(min(done + step, count) / count)

    def _rng(self) -> np.random.Generator:
        return np.random.default_rng(self._sampling.seed)

    def _values(self, rng: np.random.Generator, count: int, X: Floats, scale: float) -> Floats:
        self._budget.check_memory(
            8.0 * count * len(X) * self._outputs, f"Sampling {count:,} networks"
        )
        draws = self._draws(rng, count, len(X) * self._outputs)
        return np.concatenate([self._evaluator.values(theta, X, scale) for theta in draws])

    def mean(self, X: Floats, scale: float) -> Average:
        count = self._gaussian_draws
        total = np.zeros((len(X), self._outputs))
        squares = np.zeros(total.shape)
        for theta in self._draws(self._rng(), count, total.size):
            values = self._evaluator.values(theta, X, scale)
            total += values.sum(axis=0)
            squares += np.square(values).sum(axis=0)
        return Average(total / count, np.sqrt(_variance(total, squares, count) / count), "sample")

    def variance(self, X: Floats, scale: float) -> Average:
        count = self._sampling.samples[1] if self._sampling.samples else self._gaussian_draws
        values = self._values(self._rng(), count, X, scale)
        error = np.square(values - values.mean(axis=0)).std(axis=0) / math.sqrt(count)
        return Average(values.var(axis=0, ddof=1), error, "sample")

    def gradient_variance(self, X: Floats, scale: float) -> Average:
        """The error is that of the mean square, which is the variance unless the mean drifts."""
        count = self._gaussian_draws
        shape = (len(X), self._outputs, self._weights)
        self._budget.check_memory(40.0 * math.prod(shape), "The gradients' variances")
        total, squares, fourth_powers = np.zeros((3, *shape))
        for theta in self._draws(self._rng(), count, total.size):
            jacobians = self._evaluator.jacobian(theta, X, scale)[1]
            total += jacobians.sum(axis=0)
            squared = np.square(jacobians, out=jacobians)
            squares += squared.sum(axis=0)
            fourth_powers += np.einsum("s...,s...->...", squared, squared)
        error = np.sqrt(_variance(squares, fourth_powers, count) / count)
        return Average(_variance(total, squares, count), error, "sample")

    def kernels(self, X: Floats, X2: Floats | None, scale: float) -> Kernels:
        rows = X if X2 is None else np.concatenate([X, X2])
        left = slice(len(X) * self._outputs)
        right = left if X2 is None else slice(left.stop, None)
        parts, ntk_error, ntk_draws = self._ntk(rows, left, right, scale)
        covariance, covariance_error, draws = self._covariance(rows, left, right, scale)
        shape = (len(X), self._outputs, len(X if X2 is None else X2), self._outputs)
        return Kernels(
            ntk=parts.mean(axis=0).reshape(shape),
            covariance=covariance.reshape(shape),
            ntk_stderr=ntk_error.reshape(shape),
            covariance_stderr=covariance_error.reshape(shape),
            samples=(ntk_draws, draws),
            ntk_parts=parts if self._sampling.parts else None,
            method="sample",
        )

    def _more(self, drawn: int, error: Floats, diagonal: Floats) -> int:
        """How many more draws the tolerance calls for."""
        largest = error.max(initial=0)
        allowed = self._sampling.rtol * diagonal.max(initial=0)
        if self._sampling.samples or largest <= allowed:
            return 0
        needed = drawn * (largest / allowed) ** 2
        if drawn > _MOST_GROWTH * self._gaussian_draws:
            raise TooCostlyError(
                f"After {drawn:,} draws the sampled kernel's relative error is still "
                f"{largest / diagonal.max():.2g}; it would take about {needed:.1e} to reach "
                f"rtol={self._sampling.rtol}. Raise rtol, or use a more local observable."
            )
        return math.ceil(min(1.1 * needed, 8 * drawn)) - drawn

    def _ntk(
        self, rows: Floats, left: slice, right: slice, scale: float
    ) -> tuple[Floats, Floats, int]:
        size = len(rows) * self._outputs
        pooled = min(-(-_GROUP_WEIGHTS // (self._weights + 1)), 16)
        shape = (len(range(size)[left]), len(range(size)[right]))
        parts = np.zeros((PARTS if self._sampling.parts else 1, *shape))
        squares = np.zeros(shape)
        diagonal = np.zeros(size)
        rng = self._rng()
        groups = 0
        more = self._sampling.samples[0] // pooled if self._sampling.samples else _FIRST_GROUPS
        while more:
            for theta in self._draws(rng, more * pooled, size * self._weights, pooled):
                jacobians = self._evaluator.jacobian(theta, rows, scale / math.sqrt(pooled))[1]
                for group in jacobians.reshape(len(theta) // pooled, pooled, size, self._weights):
                    stacked = group.transpose(1, 0, 2).reshape(size, pooled * self._weights)
                    estimate = stacked[left] @ stacked[right].T
                    parts[groups % len(parts)] += estimate
                    squares += np.square(estimate, out=estimate)
                    diagonal += np.einsum("ij,ij->i", stacked, stacked)
                    groups += 1
            spread = np.maximum(squares / groups - (parts.sum(axis=0) / groups) ** 2, 0)
            error = np.sqrt(spread / (groups - 1))
            more = (
                -(-self._more(groups * pooled, error, diagonal / groups) // (pooled * PARTS))
                * PARTS
            )
        return parts * (len(parts) / groups), error, groups * pooled

    def _covariance(
        self, rows: Floats, left: slice, right: slice, scale: float
    ) -> tuple[Floats, Floats, int]:
        values = np.empty((0, len(rows) * self._outputs))
        rng = self._rng()
        more = self._sampling.samples[1] if self._sampling.samples else self._gaussian_draws // 2
        while more:
            fresh = self._values(rng, more, rows, scale).reshape(more, values.shape[1])
            values = np.concatenate([values, fresh])
            count = len(values)
            centred = values - values.mean(axis=0)
            covariance = centred[:, left].T @ centred[:, right] / (count - 1)
            squared = centred**2
            fourth = squared[:, left].T @ squared[:, right] / count
            error = np.sqrt(np.maximum(fourth - covariance**2, 0) / count)
            more = self._more(count, error, squared.mean(axis=0))
        return covariance, error, count
