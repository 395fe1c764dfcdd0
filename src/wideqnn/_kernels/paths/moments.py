"""Moments estimated from Pauli paths, where neither exact averages nor drawn networks are in reach.

Each estimate is the mean of independent, unbiased repeats, whose scatter gives its standard error.
The paths of a repeat depend on the seed and the effort alone, and never on the rows, so calls on
different rows fit together.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from wideqnn._arrays import Floats, Ints
from wideqnn._backends.cpu.backend import CPU_BACKEND
from wideqnn._compile.factors import Source
from wideqnn._kernels.paths.graph import PathGraph, slopes_by_place
from wideqnn._kernels.paths.repeats import FIRST_EFFORT, REPEATS, PathSampler, Repeats
from wideqnn._kernels.result import Average, Kernels
from wideqnn._kernels.sampled import MOST_OWN_ERROR, PARTS, Sampling
from wideqnn._progress import task

_Result = TypeVar("_Result")
_NO_WEIGHTS = np.empty((1, 0))
_PILOT_ROWS = 12  # on which the effort is chosen, before all the entries are computed
_PROBE_SPREADS = (0.0, 0.1, 0.3, 1.0, 3.0)  # of the angles at which a mean's effort is chosen
_UNSEEN = 0.1  # of the largest standard error, which no entry's is below
_ENTRIES_AT_ONCE = 1 << 20
_KERNEL_ARRAYS = 10  # of the result's size, besides the parts


class _Scatter:
    """The mean of some repeats and its standard error. Sums are taken about the first repeat."""

    def __init__(self, repeats: Iterator[Floats]) -> None:
        first = next(repeats)
        total = np.zeros(first.shape)
        squares = np.zeros(first.shape)
        for repeat in repeats:
            difference = repeat - first
            total += difference
            squares += np.square(difference, out=difference)
        self.mean = first + total / REPEATS
        variance = np.maximum(squares - total**2 / REPEATS, 0) / (REPEATS - 1)
        self.error = np.sqrt(variance / REPEATS)


@dataclass
class _Attempt(Generic[_Result]):
    result: _Result
    error: Floats
    sizes: Floats  # beside the largest of which the errors count
    repeats: Repeats
    least_error: float = 0.0  # which `relative_error` gives at least, to call for more effort

    @property
    def relative_error(self) -> float:
        """It is unknown, and so infinite, if no path has arrived."""
        largest = self.sizes.max(initial=0)
        if largest > 0:
            return max(float(self.error.max(initial=0) / largest), self.least_error)
        return math.inf if self.repeats.is_random and self.error.size else 0.0


class PathMoments:
    """It has the methods of `SampledMoments`."""

    def __init__(self, sampler: PathSampler, sampling: Sampling) -> None:
        self._sampler = sampler
        self._sampling = sampling
        self._program = sampler.program
        self._outputs = sampler.program.num_outputs

    def mean(self, X: Floats, scale: float) -> Average:
        repeats = self._sampler.repeats(self._sampling.seed, self._mean_effort(), doubled=False)
        mean = self._mean_of(repeats, self._waves(X))
        return Average(scale * mean.mean, scale * _with_unseen(mean.error), "paths")

    def variance(self, X: Floats, scale: float) -> Average:
        waves = self._waves(X)
        return self._refined(lambda effort: self._variance_at(waves, scale, effort))

    def gradient_variance(self, X: Floats, scale: float) -> Average:
        shape = (len(X), self._outputs, self._program.num_weights)
        self._sampler.budget.check_memory(48.0 * math.prod(shape), "The gradients' variances")
        waves = self._waves(X)

        def attempt(effort: int) -> _Attempt[Average]:
            repeats = self._sampler.repeats(self._sampling.seed, effort, every_unit=True)
            scatter = _Scatter(self._gradient_variances(repeats, waves, scale))
            value = np.maximum(scatter.mean, 0)
            error = _with_unseen(scatter.error) * self._sampler.reached_weights
            # An output far smaller than the others must still be known roughly, beside itself.
            own_errors = [
                scatter.error[:, output].max() / largest
                if (largest := value[:, output].max())
                else 1.0
                for output in repeats.random_outputs
                if self._sampler.reached_weights[output].any() and len(X)
            ]
            least_error = max(own_errors, default=0) * self._sampling.rtol / MOST_OWN_ERROR
            return _Attempt(Average(value, error, "paths"), error, value, repeats, least_error)

        return self._refined(attempt)

    def kernels(self, X: Floats, X2: Floats | None, scale: float) -> Kernels:
        entries = len(X) * len(X if X2 is None else X2) * self._outputs**2
        arrays = _KERNEL_ARRAYS + PARTS * self._sampling.parts
        self._sampler.budget.check_memory(8.0 * arrays * entries, "These kernels", "Use fewer rows")
        waves = self._waves(X)
        waves2 = None if X2 is None else self._waves(X2)
        both = waves if waves2 is None else np.hstack([waves, waves2])
        effort = FIRST_EFFORT
        if both.shape[1] > _PILOT_ROWS and not self._sampling.samples:
            pilot = both[:, np.linspace(0, both.shape[1] - 1, _PILOT_ROWS).astype(int)]
            samples = self._refined(lambda at: self._kernels_at(pilot, None, scale, at)).samples
            assert samples is not None
            effort = samples[0]
        return self._refined(lambda at: self._kernels_at(waves, waves2, scale, at), effort)

    def _refined(
        self, attempt: Callable[[int], _Attempt[_Result]], effort: int = FIRST_EFFORT
    ) -> _Result:
        """The result at the effort that the tolerance calls for, unless the effort is fixed."""
        if self._sampling.samples:
            return attempt(self._sampling.samples[0]).result
        return self._adapted(attempt, effort)

    def _adapted(self, attempt: Callable[[int], _Attempt[_Result]], effort: int) -> _Result:
        while (tried := attempt(effort)).relative_error > self._sampling.rtol:
            effort = self._sampler.next_effort(
                tried.repeats, tried.relative_error, self._sampling.rtol
            )
        return tried.result

    def _waves(self, X: Floats) -> Floats:
        """A row of ones, then the cosine and the sine of each data factor, (1 + 2 · factors, n)."""
        factors = self._program.factors
        count = factors.bounds[Source.CONSTANT]
        waves = np.ones((1 + 2 * count, len(X)))
        if count and len(X):
            table = CPU_BACKEND.table_filler(factors).fill(_NO_WEIGHTS, X)
            for half in range(2):
                first = half * table.half + table.base[Source.INPUT]
                waves[1 + half :: 2] = table.pairs[first : first + count * len(X)].reshape(
                    count, -1
                )
        return waves

    def _mean_effort(self) -> int:
        """It is chosen on made-up angles, as a centred network's value must not depend on its batch."""
        key = (self._sampling.seed, self._sampling.rtol)
        if key in self._sampler.mean_efforts:
            return self._sampler.mean_efforts[key]
        count = self._program.factors.bounds[Source.CONSTANT]
        angles = np.random.default_rng(0).normal(0, _PROBE_SPREADS, (count, len(_PROBE_SPREADS)))
        waves = np.ones((1 + 2 * count, len(_PROBE_SPREADS)))
        waves[1::2] = np.cos(angles)
        waves[2::2] = np.sin(angles)

        def attempt(effort: int) -> _Attempt[int]:
            repeats = self._sampler.repeats(self._sampling.seed, effort, doubled=False)
            mean = self._mean_of(repeats, waves)
            if not mean.error.any():
                return _Attempt(effort, mean.error, np.ones(1), repeats)
            # The error matters beside the values' spread or, if that is not known, beside the mean.
            variance = self._variance_at(waves, 1.0, FIRST_EFFORT).result
            spread = np.sqrt(np.maximum(variance.value - 3 * variance.error, 0))
            return _Attempt(effort, mean.error, spread if spread.any() else abs(mean.mean), repeats)

        self._sampler.mean_efforts[key] = self._adapted(attempt, FIRST_EFFORT)
        return self._sampler.mean_efforts[key]

    def _mean_of(self, repeats: Repeats, waves: Floats) -> _Scatter:
        rows = np.arange(waves.shape[1])

        def mean_of(graph: PathGraph) -> Floats:
            mean = np.zeros((len(rows), self._outputs))
            mean[:, graph.sums // (2 * self._outputs)] = graph.evaluate(waves, waves, rows, rows)[
                :, 0
            ].T
            return mean

        return _Scatter(map(mean_of, repeats.graphs))

    def _variance_at(self, waves: Floats, scale: float, effort: int) -> _Attempt[Average]:
        repeats = self._sampler.repeats(self._sampling.seed, effort)
        scatter = _Scatter(self._diagonals(graph, waves, scale)[1] for graph in repeats.graphs)
        value = np.maximum(scatter.mean, 0)
        error = _with_unseen(scatter.error)
        return _Attempt(Average(value, error, "paths"), error, value, repeats)

    def _diagonals(self, graph: PathGraph, waves: Floats, scale: float) -> Floats:
        """Those of the NTK and the covariance, (2, n, outputs)."""
        rows = np.arange(waves.shape[1])
        diagonals = np.zeros((2, len(rows), self._outputs))
        for a, b, entries in self._entries(graph, waves, waves, rows, rows):
            if a == b:
                diagonals[:, :, a] += scale**2 * entries
        return diagonals

    def _entries(
        self, graph: PathGraph, waves: Floats, waves2: Floats, rows: Ints, rows2: Ints
    ) -> Iterator[tuple[int, int, Floats]]:
        """Two outputs, and what adds to their NTK and covariance at these pairs of rows, (2, pairs)."""
        results = graph.evaluate(waves, waves2, rows, rows2)
        for total, (values, slopes) in zip(graph.sums, results, strict=True):
            outputs, varies = divmod(total, 2)
            left, right = divmod(outputs, self._outputs)
            yield left, right, np.stack([slopes, varies * values])

    def _kernels_of(self, graph: PathGraph, waves: Floats, waves2: Floats | None) -> Floats:
        """One repeat's NTK and covariance, (2, n, C, n2, C). Without `waves2`, half is computed."""
        other = waves if waves2 is None else waves2
        kernels = np.zeros((2, waves.shape[1], self._outputs, other.shape[1], self._outputs))
        step = max(_ENTRIES_AT_ONCE // ((len(graph.sums) + 1) * (other.shape[1] + 1)), 1)
        for first in range(0, waves.shape[1], step):
            wanted = np.ones((min(step, waves.shape[1] - first), other.shape[1]), bool)
            rows, rows2 = np.nonzero(np.triu(wanted, first) if waves2 is None else wanted)
            rows = rows + first
            for a, b, entries in self._entries(graph, waves, other, rows, rows2):
                kernels[:, rows, a, rows2, b] += entries
        if waves2 is None:
            size = waves.shape[1] * self._outputs
            for square in kernels.reshape(2, size, size):
                square[:] = np.triu(square) + np.triu(square, 1).T
        return kernels

    def _kernels_at(
        self, waves: Floats, waves2: Floats | None, scale: float, effort: int
    ) -> _Attempt[Kernels]:
        repeats = self._sampler.repeats(self._sampling.seed, effort)
        sides = [waves, waves if waves2 is None else waves2]
        sizes = [side.shape[1] * self._outputs for side in sides]
        parts = np.zeros((PARTS, *sizes)) if self._sampling.parts else None

        def each_repeat(report: Callable[[float], None]) -> Iterator[Floats]:
            for index, graph in enumerate(repeats.graphs):
                kernels = scale**2 * self._kernels_of(graph, waves, waves2)
                if parts is not None:
                    parts[index % PARTS] += kernels[0].reshape(sizes) * (PARTS / REPEATS)
                report((index + 1) / REPEATS)
                yield kernels

        with task("Kernels from Pauli paths") as report:
            scatter = _Scatter(each_repeat(report))
        errors = [_with_unseen(error) for error in scatter.error]
        if waves2 is None:
            diagonals = np.einsum("kiaia->kia", scatter.mean)
            if repeats.is_broken:
                for square in scatter.mean.reshape(2, *sizes):
                    square[:] = _nearest_semidefinite(square)
        else:
            both = np.hstack(sides)
            diagonals = _Scatter(self._diagonals(each, both, scale) for each in repeats.graphs).mean
        ntk, covariance = scatter.mean
        kernels = Kernels(ntk, covariance, errors[0], errors[1], (effort, effort), parts, "paths")
        attempts = [_Attempt(kernels, errors[k], diagonals[k], repeats) for k in range(2)]
        return max(attempts, key=lambda attempt: attempt.relative_error)

    def _gradient_variances(
        self, repeats: Repeats, waves: Floats, scale: float
    ) -> Iterator[Floats]:
        for choices in repeats.choices:
            variances = np.zeros((waves.shape[1], self._outputs, self._program.num_weights))
            for unit, links in choices:
                places = np.flatnonzero(self._program.column[unit.cones[0]] >= 0)
                for output in unit.outputs:
                    varying = 2 * output * (self._outputs + 1) + 1
                    shares = slopes_by_place(links, waves, varying, unit.cones.shape[1])[:, places]
                    for cone in unit.cones:
                        variances[:, output, self._program.column[cone[places]]] += shares
            yield scale**2 * variances


def _with_unseen(error: Floats) -> Floats:
    """An entry's own scatter cannot show a rare path that every repeat missed, but others' can."""
    return np.hypot(error, _UNSEEN * error.max(initial=0))


def _nearest_semidefinite(square: Floats) -> Floats:
    """It is no further from the true kernel, in the Frobenius norm, than the estimate was."""
    values, vectors = np.linalg.eigh(square)
    negative = vectors[:, values < 0] * np.sqrt(-values[values < 0])
    return square + negative @ negative.T
