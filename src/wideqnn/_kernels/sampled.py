"""Moments estimated from drawn networks, where they cannot be exact.

Draw i depends on the seed alone, so that calls on different rows see the same networks. A
forecast needs that: kernels from different draws do not fit together.

Rare draws can carry an average, as they do for a projector on many qubits. A sample that lacks them
is far too small, and its own few largest draws then make up most of it. So an average counts only
when its standard error is small beside the average itself, and is refused if it does not get there.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._budget import Budget
from wideqnn._checks import positive_number, whole_number
from wideqnn._circuit.laws import Law
from wideqnn._compile.planner import cost_of
from wideqnn._errors import RAISE_OPERATIONS, TooCostlyError
from wideqnn._evaluate.evaluator import Evaluator
from wideqnn._kernels.result import Average, Kernels, MethodUsed
from wideqnn._progress import task

PARTS = 8  # independent estimates of the NTK, from which a forecast finds its own error
_FIRST_GROUPS = 64
_GROUP_WEIGHTS = 256  # draws are pooled until a matrix product has about this inner size
_CHUNK_DOUBLES = 1 << 22
_MOST_GROWTH = 200  # of the number of draws, over what a Gaussian would need
_MOST_GROWTH_FOR_RARE_DRAWS = 50
_OWN_ERROR_IN_RTOLS = 5  # allowed in an average, relative to itself
MOST_OWN_ERROR = 0.2  # at any rtol; beyond it, the standard error itself cannot be trusted
_ROUNDING = 1e-13  # of a value's size; a smaller spread or derivative is rounding error
_OPERATIONS_PER_NUMBER = 50  # to draw a weight, or to add up a value
_LEAST_RTOL = 1e-100  # whose square is still a number


class RareDrawsError(TooCostlyError):
    """An average cannot be sampled, since rare draws carry it."""


class Sampling(NamedTuple):
    """Standard errors fall below `rtol` times the largest diagonal entry."""

    rtol: float = 0.02
    seed: int = 0
    samples: tuple[int, int] | None = None  # fixed numbers of draws, in place of rtol
    parts: bool = False
    method: MethodUsed | None = None  # what "auto" stands for, once those numbers are fixed
    # Whether each row's mean and gradient variances must be settled, and not only each output's
    # largest variance. Without it, a mean is good only beside the values' spread, as centring needs.
    checks_each_row: bool = False
    draws_first: bool = False  # whether "auto" tries cheap networks even before exact averages

    def matching(self, kernels: Kernels) -> "Sampling":
        """For further rows, whose kernels must fit together with these."""
        return self._replace(samples=kernels.samples, method=kernels.method)


def read_sampling(rtol: float, seed: int) -> Sampling:
    return Sampling(max(positive_number(rtol, "rtol"), _LEAST_RTOL), whole_number(seed, "seed"))


def _variance(total: Floats, squares: Floats, count: int) -> Floats:
    """The unbiased variance of some draws, from their sum and the sum of their squares."""
    return np.maximum(squares - total**2 / count, 0) / (count - 1)


class _Sums:
    """Running sums of the powers of some draws, each (n, C, K).

    They are in a unit for each row and output, since a tiny number's fourth power would be zero.
    """

    def __init__(self) -> None:
        self.count = 0

    def add(self, draws: Floats) -> None:
        """The draws, (S, n, C, K), are overwritten."""
        if not self.count:
            ends = (draws.max(axis=(0, 3), initial=0), -draws.min(axis=(0, 3), initial=0))
            largest = np.maximum(*ends)[..., None]
            self._unit = np.where(largest > 0, largest, 1.0)
            self._total, self._squares, self._fourth_powers = np.zeros((3, *draws.shape[1:]))
        self.count += len(draws)
        with np.errstate(over="ignore"):
            draws /= self._unit
            self._total += draws.sum(axis=0)
            squared = np.square(draws, out=draws)
            self._squares += squared.sum(axis=0)
            self._fourth_powers += np.einsum("s...,s...->...", squared, squared)

    @property
    def variance(self) -> Floats:
        return _variance(self._total, self._squares, self.count) * self._unit**2

    @property
    def error(self) -> Floats:
        """That of the mean square, which is the variance unless the mean drifts."""
        return self._error_in_units() * self._unit**2

    def _error_in_units(self) -> Floats:
        return np.sqrt(_variance(self._squares, self._fourth_powers, self.count) / self.count)

    def own_error(self, sizes: Floats, each_row: bool) -> float:
        """The worst ratio of the largest error to the largest mean square, in any output or row.

        What is only rounding error beside the values' `sizes`, (n, C), is left out.
        """
        if not np.isfinite(self._fourth_powers).all():
            return 1.0
        unit = self._unit[..., 0]
        squares = self._squares.max(axis=2, initial=0) / self.count
        is_real = np.sqrt(squares) * unit > _ROUNDING * sizes
        errors = self._error_in_units().max(axis=2, initial=0) * is_real
        if not each_row:
            weights = np.square(unit * is_real / (unit * is_real).max(axis=0, initial=1e-300))
            errors, squares = (
                (each * weights).max(axis=0, initial=0) for each in (errors, squares)
            )
        return float((errors / np.maximum(squares, 1e-300)).max(initial=0))


def _own_error_of_variance(values: Floats) -> float:
    """For values (S, n, C)."""
    sums = _Sums()
    sums.add((values - values.mean(axis=0))[..., None])
    return sums.own_error(np.abs(values).max(axis=0), each_row=False)


def refuse_rare_draws(sizes: Floats, what: str) -> None:
    """For a number of draws that the user chose: refuse their mean square if a handful carry it."""
    if (largest := sizes.max()) > 0:
        squares = np.square(sizes / largest)
        effective = squares.sum() ** 2 / np.vdot(squares, squares)
        if effective < min(5, len(sizes) / 10):
            raise RareDrawsError(
                f"{what} cannot be found from {len(sizes):,} draws, as about {effective:.0f} of "
                "them carry it all. Raise samples, or use a more local observable."
            )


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
        self._check_operations(count)
        step = max(_CHUNK_DOUBLES // (doubles + self._weights + 1) // multiple, 1) * multiple
        with task("Sampling networks") as report:
            for done in range(0, count, step):
                yield self._law.sample(rng, (min(step, count - done), self._weights))
                report(min(done + step, count) / count)

    def _check_operations(self, count: float) -> None:
        numbers = self._weights + self._outputs
        operations = count * (cost_of(self._evaluator.groups) + _OPERATIONS_PER_NUMBER * numbers)
        if operations > self._budget.operations:
            raise TooCostlyError(
                f"Drawing {count:.3g} networks would take about {operations:.1e} operations for "
                f"each input, over the budget of {self._budget.operations:.1e}. Raise rtol, which "
                f"is {self._sampling.rtol:g}, or use fewer layers.",
                RAISE_OPERATIONS,
            )

    def _rng(self) -> np.random.Generator:
        return np.random.default_rng(self._sampling.seed)

    def _with_more_values(
        self, values: list[Floats], rng: np.random.Generator, count: int, X: Floats, scale: float
    ) -> Floats:
        """Add `count` draws to the list, and return all its values, (S, n, C)."""
        self._check_operations(count)
        total = count + sum(map(len, values))
        self._budget.check_memory(
            8.0 * total * len(X) * self._outputs, f"Sampling {total:,} networks"
        )
        draws = self._draws(rng, count, len(X) * self._outputs)
        values[:] = [
            np.concatenate([*values, *(self._evaluator.values(t, X, scale) for t in draws)])
        ]
        return values[0]

    def _draw_until_settled(self, draw: Callable[[int], float]) -> None:
        """`draw(count)` adds that many draws, and gives the error relative to the average itself."""
        allowed = min(_OWN_ERROR_IN_RTOLS * self._sampling.rtol, MOST_OWN_ERROR)
        drawn = 0
        more = self._gaussian_draws
        while more:
            drawn += more
            more = self._more_for_rare_draws(drawn, draw(more), allowed)

    def _more_for_rare_draws(self, drawn: int, own_error: float, allowed: float) -> int:
        if own_error <= allowed:
            return 0
        needed = drawn * (own_error / allowed) ** 2
        # One outlier among the first draws overstates the need, so those are never the last.
        if (
            drawn > self._gaussian_draws
            and needed > _MOST_GROWTH_FOR_RARE_DRAWS * self._gaussian_draws
        ):
            raise RareDrawsError(
                f"This average cannot be sampled, as rare weights carry it: after {drawn:,} "
                f"networks, about {1 / own_error**2:.0f} of them make up most of it. That is usual "
                "for an observable on many qubits. Use a more local one or fewer qubits, or lower "
                "rtol to draw more networks."
            )
        return math.ceil(min(1.5 * needed, 8 * drawn)) - drawn

    def mean(self, X: Floats, scale: float) -> Average:
        rng = self._rng()
        total, squares = np.zeros((2, len(X), self._outputs))
        roots = _Sums()  # Their mean square is the values' mean size.

        def draw(count: int) -> float:
            for theta in self._draws(rng, count, total.size):
                values = self._evaluator.values(theta, X, scale)
                total[...] += values.sum(axis=0)
                squares[...] += np.square(values).sum(axis=0)
                if self._sampling.checks_each_row:
                    roots.add(np.sqrt(np.abs(values))[..., None])
            return roots.own_error(0 * total, each_row=True) if roots.count else 0.0

        self._draw_until_settled(draw)
        count = roots.count or self._gaussian_draws
        return Average(total / count, np.sqrt(_variance(total, squares, count) / count), "sample")

    def variance(self, X: Floats, scale: float) -> Average:
        rng = self._rng()
        drawn: list[Floats] = []
        if self._sampling.samples:
            self._with_more_values(drawn, rng, self._sampling.samples[1], X, scale)
        else:
            self._draw_until_settled(
                lambda count: _own_error_of_variance(
                    self._with_more_values(drawn, rng, count, X, scale)
                )
            )
        (values,) = drawn
        error = np.square(values - values.mean(axis=0)).std(axis=0) / math.sqrt(len(values))
        return Average(values.var(axis=0, ddof=1), error, "sample")

    def gradient_variance(self, X: Floats, scale: float) -> Average:
        entries = len(X) * self._outputs * self._weights
        self._budget.check_memory(40.0 * entries, "The gradients' variances")
        rng = self._rng()
        sums = _Sums()
        sizes = np.zeros((len(X), self._outputs))

        def draw(count: int) -> float:
            for theta in self._draws(rng, count, entries):
                values, jacobians, _ = self._evaluator.jacobian(theta, X, scale)
                np.maximum(sizes, np.abs(values).max(axis=0), out=sizes)
                sums.add(jacobians)
            return sums.own_error(sizes, self._sampling.checks_each_row)

        self._draw_until_settled(draw)
        return Average(sums.variance, sums.error, "sample")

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
        self._check_operations(needed)
        if drawn > _MOST_GROWTH * self._gaussian_draws:
            raise RareDrawsError(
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
        drawn: list[Floats] = []
        rng = self._rng()
        more = self._sampling.samples[1] if self._sampling.samples else self._gaussian_draws // 2
        while more:
            by_output = self._with_more_values(drawn, rng, more, rows, scale)
            count = len(by_output)
            values = by_output.reshape(count, len(rows) * self._outputs)
            centred = values - values.mean(axis=0)
            covariance = centred[:, left].T @ centred[:, right] / (count - 1)
            squared = centred**2
            fourth = squared[:, left].T @ squared[:, right] / count
            error = np.sqrt(np.maximum(fourth - covariance**2, 0) / count)
            more = self._more(count, error, squared.mean(axis=0))
            # The rule above may miss a small output, and values whose fourth powers underflow.
            is_strict = self._outputs == 1 and self._sampling.rtol <= MOST_OWN_ERROR
            is_checked = is_strict and fourth.max(initial=0) > np.finfo(float).tiny
            if not (more or is_checked or self._sampling.samples):
                own_error = _own_error_of_variance(by_output)
                more = self._more_for_rare_draws(count, own_error, MOST_OWN_ERROR)
        return covariance, error, count
