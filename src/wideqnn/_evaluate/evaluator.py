"""Values and derivatives of a planned program, a batch of points at a time."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from wideqnn._arrays import Bools, Floats, joined, starts_of
from wideqnn._backends.cpu.batch import SECONDS_PER_OPERATION, Batch, Placement, Sums
from wideqnn._backends.cpu.dense import DenseExecutor
from wideqnn._backends.cpu.tapes import TapeExecutor
from wideqnn._backends.cpu.vector import LANES
from wideqnn._budget import Budget
from wideqnn._compile.factors import Table
from wideqnn._compile.planner import Group, Planner, cost_of
from wideqnn._compile.program import Program
from wideqnn._compile.strategy import Strategy
from wideqnn._evaluate.cotangent import Cotangent

_BATCH_DOUBLES = 1 << 20  # 8 MB, which the last-level cache holds
_SMALL_BYTES = 1 << 20  # a device is not asked whether it has this much free
_BATCH_SECONDS = 0.5  # between chances to interrupt


def spans(
    members: int, rows: int, points: int, most_members: float = math.inf
) -> Iterator[tuple[slice, slice]]:
    """Batches of at most this many points: whole members, or rows of one."""
    step = int(max(min(points // max(rows, 1), most_members), 1))
    for member in range(0, members, step):
        for row in range(0, rows, points):
            yield slice(member, member + step), slice(row, row + points)


class Evaluator:
    """Takes theta (S, P) and X (n, d), both valid. Values are (S, n, outputs) times `scale`."""

    _xp: Any = np  # makes the arrays
    _sums = Sums
    placed: Any = staticmethod(np.asarray)  # moves an array to the device
    fewest_points = LANES  # in a batch that keeps the device busy
    _batch_limits = _BATCH_DOUBLES, _BATCH_SECONDS

    def __init__(
        self, program: Program, groups: Sequence[Group], num_outputs: int, budget: Budget
    ) -> None:
        self.program = program
        self.groups = groups
        self.num_outputs = num_outputs
        self.budget = budget
        value_rows = starts_of([len(group.labels) for group in groups])
        sizes = [len(group.labels) * group.recipe.differentiated for group in groups]
        derivative_rows = value_rows[-1] + starts_of(sizes)
        self._heights = int(value_rows[-1]), int(derivative_rows[-1])
        placements = [
            Placement(
                group.recipe, group.factors(program), value_rows[index], derivative_rows[index]
            )
            for index, group in enumerate(groups)
        ]
        self._factors = program.factors
        taped = [placement for placement in placements if placement.recipe.engine == "pauli"]
        dense = [placement for placement in placements if placement.recipe.engine == "dense"]
        self._executors = self._executors_for(taped, dense)
        self.seconds = SECONDS_PER_OPERATION * cost_of(groups) / LANES  # for a point, on one core
        self._doubles_per_row = program.factors.doubles(1, 2) - program.factors.doubles(1, 1)
        outputs = joined([group.labels for group in groups])
        counts = joined([group.counts for group in groups])
        self._values = self._sums(outputs, np.arange(len(outputs)), counts, outputs)

    @classmethod
    def plan(cls, program: Program, budget: Budget, strategy: Strategy) -> "Evaluator":
        evaluator = cls(
            program, Planner(program, budget, strategy).plan(), program.num_outputs, budget
        )
        budget.check_memory(evaluator.working_bytes(), "This circuit", "Use fewer qubits or layers")
        return evaluator

    def working_bytes(self) -> int:
        """The memory for one block of points."""
        doubles = LANES * self._heights[1] + self.program.factors.doubles(1, LANES)
        return 8 * doubles + max((group.recipe.scratch_bytes for group in self.groups), default=0)

    def _executors_for(self, taped: list[Placement], dense: list[Placement]) -> list[Any]:
        return [*([TapeExecutor(taped)] if taped else []), *map(DenseExecutor, dense)]

    def _batch(self, members: int, inputs: int, height: int) -> Batch:
        return Batch.allocate(members, inputs, height)

    def _derivative_sums(self, each_output: bool) -> tuple[Sums, Sums]:
        """Those that go straight to a weight, and those that go to a row of the formula."""
        program = self.program
        groups = self.groups
        ops = joined([group.ops[:, : group.recipe.differentiated].ravel() for group in groups])
        outputs = joined([np.repeat(group.labels, group.recipe.differentiated) for group in groups])
        rows = np.arange(*self._heights)
        columns = program.column[ops]
        weights = program.num_weights

        rates = program.rate[ops] * joined(
            [np.repeat(group.counts, group.recipe.differentiated) for group in groups]
        )

        def sums(own: Bools, first: int, stride: int) -> Sums:
            targets = outputs[own] * stride * each_output + columns[own] - first
            return self._sums(targets, rows[own], rates[own], outputs[own])

        return sums(columns < weights, 0, weights), sums(
            columns >= weights, weights, program.factors.mixed.num_rows
        )

    @cached_property
    def _gradient(self) -> tuple[Sums, Sums]:
        return self._derivative_sums(each_output=False)

    @cached_property
    def _jacobian(self) -> tuple[Sums, Sums]:
        return self._derivative_sums(each_output=True) if self.num_outputs > 1 else self._gradient

    def values(self, theta: Floats, X: Floats, scale: float = 1.0) -> Floats:
        values = self._allocate((len(theta), len(X), self.num_outputs), "The values")
        for _ in self._batches(theta, X, values, scale, derivatives=False):
            pass
        return values

    def jacobian(
        self, theta: Floats, X: Floats, scale: float = 1.0
    ) -> tuple[Floats, Floats, Floats]:
        """The values, and their derivatives by weights (S, n, outputs, P) and by inputs, if any."""
        (direct, mixed) = self._jacobian
        formula = self._factors.mixed
        outputs = self.num_outputs
        weights = self.program.num_weights
        shape = (len(theta), len(X), outputs)
        jacobian = self._allocate(
            (*shape, weights), "The Jacobian", zeros=direct.size < outputs * weights
        )
        by_inputs = self._allocate((*shape, X.shape[1] * self.program.by_inputs), "The Jacobian")
        values = self._xp.zeros(shape)
        for members, rows, batch, partials in self._batches(
            theta, X, values, scale, True, outputs * formula.num_rows
        ):
            points = batch.members * batch.inputs
            block = jacobian[members, rows].reshape(points, outputs, weights)
            direct.collect(batch, block.reshape(points, outputs * weights), scale)
            if mixed.size:
                adjoints = self._xp.zeros((points, outputs, formula.num_rows))
                mixed.collect(batch, adjoints.reshape(points, -1), scale)
                own, of_inputs = formula.pull_back(partials, adjoints, self.program.by_inputs)
                block[..., formula.weights] += own
                if of_inputs.size:
                    by_inputs[members, rows].reshape(points, outputs, -1)[..., formula.inputs] = (
                        of_inputs
                    )
        return values, jacobian, by_inputs

    def gradient(
        self, theta: Floats, X: Floats, cotangent: Cotangent, scale: float = 1.0
    ) -> tuple[Floats, Floats, Floats]:
        """The values, and Σ cotangent · ∂value by weights (S, P) and by inputs (n, d), in one pass."""
        (direct, mixed) = self._gradient
        formula = self._factors.mixed
        values = self._xp.zeros((len(theta), len(X), self.num_outputs))
        gradient = self._xp.zeros(theta.shape)
        by_inputs = self._xp.zeros((len(X), X.shape[1] * self.program.by_inputs))
        for members, rows, batch, partials in self._batches(
            theta, X, values, scale, True, formula.num_rows
        ):
            weighted = cotangent(values[members, rows], members, rows).reshape(-1, self.num_outputs)
            weighted = weighted.copy()  # contiguous and writable, as compiled loops expect
            direct.collect(batch, gradient[members], scale, weighted, per_member=True)
            if mixed.size:
                adjoints = self._xp.zeros((len(weighted), formula.num_rows))
                mixed.collect(batch, adjoints, scale, weighted)
                parts = formula.pull_back(partials, adjoints[:, None], self.program.by_inputs)
                own, of_inputs = (
                    part.reshape(batch.members, batch.inputs, part.shape[2]) for part in parts
                )
                gradient[members, formula.weights] += own.sum(axis=1)
                if of_inputs.size:
                    by_inputs[rows, formula.inputs] += of_inputs.sum(axis=0)
        return values, gradient, by_inputs

    def _allocate(self, shape: tuple[int, ...], what: str, zeros: bool = True) -> Floats:
        if (size := 8.0 * math.prod(shape)) > min(self.budget.bytes, _SMALL_BYTES):
            self._check_memory(size, f"{what}, of shape {shape},")
        return self._xp.zeros(shape) if zeros else self._xp.empty(shape)

    def _check_memory(self, size: float, what: str) -> None:
        self.budget.check_memory(size, what)

    def _execute(
        self, batch: Batch, table: Table, derivatives: bool, members: slice, rows: slice
    ) -> None:
        for executor in self._executors:
            executor.run(batch, table, derivatives)

    def _batches(
        self,
        theta: Floats,
        X: Floats,
        values: Floats,
        scale: float,
        derivatives: bool,
        extra: int = 0,
    ) -> Iterator[tuple[slice, slice, Batch, Floats]]:
        """Run each batch and fill in its values."""
        if not values.size:
            return
        factors = self._factors
        height = self._heights[derivatives]
        per_point = height + extra + self._doubles_per_row
        doubles, seconds = self._batch_limits
        points = min(doubles / per_point, seconds / (self.seconds + 1e-12))
        points = max(int(points) // LANES, 1) * LANES
        most_members = max(doubles // (theta.shape[1] + 1), LANES)
        for members, rows in spans(len(theta), len(X), points, most_members):
            block = values[members, rows]
            batch = self._batch(block.shape[0], block.shape[1], height)
            count = batch.members * batch.inputs
            partials = self._xp.empty((2, factors.mixed.num_derived, count))
            table = factors.table(theta[members], X[rows], partials if derivatives else None)
            self._execute(batch, table, derivatives, members, rows)
            self._values.collect(batch, block.reshape(count, -1), scale)
            yield members, rows, batch, partials
