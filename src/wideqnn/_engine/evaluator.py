"""Values and derivatives of a planned program, a batch of points at a time."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np

from wideqnn._arrays import Floats, joined, starts_of
from wideqnn._budget import Budget
from wideqnn._engine.batch import Batch, Placement, Sums
from wideqnn._engine.dense.executor import DenseExecutor
from wideqnn._engine.factors import Table
from wideqnn._engine.pauli.executor import TapeExecutor
from wideqnn._engine.planner import Group, Planner
from wideqnn._engine.program import Program
from wideqnn._engine.recipes import Strategy
from wideqnn._engine.vector import LANES

_BATCH_DOUBLES = 1 << 20  # 8 MB, which the last-level cache holds
_BATCH_SECONDS = 0.5  # between chances to interrupt

# Given one batch's values (members, rows, outputs) and its place, their cotangent.
Cotangent = Callable[[Floats, slice, slice], Floats]


def fixed(cotangent: Floats) -> Cotangent:
    """A cotangent (S, n, outputs) that does not depend on the values."""
    return lambda _, members, rows: cotangent[members, rows]


class Evaluator:
    """Takes theta (S, P) and X (n, d), both valid. Values are (S, n, outputs) times `scale`."""

    def __init__(
        self, program: Program, groups: Sequence[Group], num_outputs: int, budget: Budget
    ) -> None:
        self.program, self.groups, self.num_outputs, self._budget = (
            program,
            groups,
            num_outputs,
            budget,
        )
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
        taped = [placement for placement in placements if placement.recipe.engine == "pauli"]
        self._executors: list[TapeExecutor | DenseExecutor] = [TapeExecutor(taped)] if taped else []
        self._executors += [DenseExecutor(p) for p in placements if p.recipe.engine == "dense"]
        self.seconds = sum(executor.seconds for executor in self._executors) / LANES  # for a point
        self._columns = program.num_weights + program.factors.mixed.num_derived
        outputs = joined([group.labels for group in groups])
        counts = joined([group.counts for group in groups])
        self._values = Sums(outputs, np.arange(len(outputs)), counts, outputs)

    @classmethod
    def plan(cls, program: Program, budget: Budget, strategy: Strategy) -> "Evaluator":
        evaluator = cls(
            program, Planner(program, budget, strategy).plan(), program.num_outputs, budget
        )
        budget.check_memory(evaluator.working_bytes(), "This circuit", "Use fewer qubits or layers")
        return evaluator

    def working_bytes(self, derivatives: bool = True) -> int:
        """The memory for one block of points."""
        doubles = LANES * self._heights[derivatives] + self.program.factors.doubles(1, LANES)
        return 8 * doubles + max(
            (executor.scratch_bytes for executor in self._executors), default=0
        )

    def _derivative_sums(self, stride: int) -> Sums:
        ops = joined([group.ops[:, : group.recipe.differentiated].ravel() for group in self.groups])
        outputs = joined(
            [np.repeat(group.labels, group.recipe.differentiated) for group in self.groups]
        )
        rows = np.arange(*self._heights)
        return Sums(
            outputs * stride + self.program.column[ops], rows, self.program.rate[ops], outputs
        )

    @cached_property
    def _gradient(self) -> Sums:
        return self._derivative_sums(0)

    @cached_property
    def _jacobian(self) -> Sums:
        return self._derivative_sums(self._columns) if self.num_outputs > 1 else self._gradient

    def values(self, theta: Floats, X: Floats, scale: float = 1.0) -> Floats:
        values = self._allocate((len(theta), len(X), self.num_outputs), "The values")
        for _ in self._batches(theta, X, values, scale, derivatives=False):
            pass
        return values

    def jacobian(self, theta: Floats, X: Floats, scale: float = 1.0) -> tuple[Floats, Floats]:
        """The values, and their derivatives (S, n, outputs, P)."""
        outputs, weights = self.num_outputs, self.program.num_weights
        shape = (len(theta), len(X), outputs)
        direct = self._columns == weights
        jacobian = self._allocate(
            (*shape, weights), "The Jacobian", zeros=self._jacobian.size < outputs * weights
        )
        values = np.zeros(shape)
        extra = 0 if direct else outputs * self._columns
        for members, rows, batch, partials in self._batches(theta, X, values, scale, True, extra):
            points = batch.members * batch.inputs
            block = jacobian[members, rows].reshape(points, outputs, weights)
            wide = block if direct else np.zeros((points, outputs, self._columns))
            self._jacobian.collect(batch, wide.reshape(points, outputs * self._columns), scale)
            if not direct:
                self.program.factors.mixed.pull_back(partials, wide, weights)
                block[:] = wide[..., :weights]
        return values, jacobian

    def gradient(
        self, theta: Floats, X: Floats, cotangent: Cotangent, scale: float = 1.0
    ) -> tuple[Floats, Floats]:
        """The values, and Σ cotangent · ∂value/∂theta (S, P), in one pass."""
        weights = self.program.num_weights
        direct = self._columns == weights
        values, gradient = np.zeros((len(theta), len(X), self.num_outputs)), np.zeros(theta.shape)
        extra = 0 if direct else self._columns
        for members, rows, batch, partials in self._batches(theta, X, values, scale, True, extra):
            weighted = cotangent(values[members, rows], members, rows).reshape(-1, self.num_outputs)
            weighted = np.require(weighted, np.float64, ["C", "W"])
            if direct:
                self._gradient.collect(batch, gradient[members], scale, weighted, per_member=True)
                continue
            wide = np.zeros((len(weighted), self._columns))
            self._gradient.collect(batch, wide, scale, weighted)
            self.program.factors.mixed.pull_back(partials, wide[:, None], weights)
            gradient[members] += (
                wide[:, :weights].reshape(batch.members, batch.inputs, weights).sum(axis=1)
            )
        return values, gradient

    def _allocate(self, shape: tuple[int, ...], what: str, zeros: bool = True) -> Floats:
        self._budget.check_memory(
            8.0 * np.multiply.reduce(shape, dtype=float), f"{what}, of shape {shape},"
        )
        return (
            np.zeros(shape)
            if zeros or self._columns > self.program.num_weights
            else np.empty(shape)
        )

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
        """Run each batch and fill in its values. A batch is whole members, or rows of one."""
        if not values.size:
            return
        factors, height = self.program.factors, self._heights[derivatives]
        per_point = height + extra + factors.doubles(1, 2) - factors.doubles(1, 1) + 1
        points = min(_BATCH_DOUBLES / per_point, _BATCH_SECONDS / (self.seconds + 1e-12))
        points = max(int(points) // LANES, 1) * LANES
        step = max(min(points // len(X), max(_BATCH_DOUBLES // (theta.shape[1] + 1), LANES)), 1)
        for first_member in range(0, len(theta), step):
            for first_row in range(0, len(X), points):
                members, rows = (
                    slice(first_member, first_member + step),
                    slice(first_row, first_row + points),
                )
                block = values[members, rows]
                batch = Batch.allocate(block.shape[0], block.shape[1], height)
                count = batch.members * batch.inputs
                partials = np.empty((2, factors.mixed.num_derived, count))
                table = factors.table(theta[members], X[rows], partials if derivatives else None)
                self._execute(batch, table, derivatives, members, rows)
                self._values.collect(batch, block.reshape(count, -1), scale)
                yield members, rows, batch, partials
