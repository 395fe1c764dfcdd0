"""Values and derivatives of a planned program, on any back end."""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from typing import cast

import numpy as np

from wideqnn._arrays import Floats, moved_like, on_host
from wideqnn._backends.cpu.backend import CPU_BACKEND, CpuBackend
from wideqnn._backends.protocol import ArrayBackend, Backend, Batch, Table
from wideqnn._budget import Budget
from wideqnn._compile.planner import Group, cost_of, plan_program
from wideqnn._compile.program import Program
from wideqnn._compile.strategy import Strategy
from wideqnn._evaluate.array_batches import ArrayBatches
from wideqnn._evaluate.batches import (
    BATCH_SECONDS,
    EVERYTHING,
    BatchRunner,
    BatchSize,
    Execute,
    Kind,
    Results,
    Span,
    spans,
)
from wideqnn._evaluate.compiled_batches import CompiledBatches
from wideqnn._evaluate.cotangent import Cotangent, fixed
from wideqnn._evaluate.cross_check import CrossCheck
from wideqnn._evaluate.layout import BufferLayout
from wideqnn._evaluate.memory import check_room

_SMALL_BYTES = 1 << 20  # a back end is not asked whether it has this much free
_NO_DERIVATIVES = np.empty((0, 0))


class Evaluator:
    """Takes theta (S, P) and X (n, d), both valid. Values are (S, n, outputs) times `scale`.

    Results are left where theta is: on the back end, or in NumPy's arrays.
    """

    def __init__(
        self,
        program: Program,
        groups: Sequence[Group],
        num_outputs: int,
        budget: Budget,
        backend: Backend = CPU_BACKEND,
    ) -> None:
        self.program = program
        self.groups = groups
        self.num_outputs = num_outputs
        self.budget = budget
        self.backend = backend = backend.with_workspace(budget)
        self.seconds = backend.costs.seconds_per_operation * cost_of(groups)  # for each point
        self._layout = BufferLayout(program, groups)
        self._executors = [
            executor
            for engine, placements in self._layout.placements().items()
            for executor in backend.executors[engine](placements, program.factors)
        ]
        self._scratch_bytes = max((each.scratch_bytes for each in self._executors), default=0)
        self._batches: BatchRunner
        self.is_compiled = False  # Whether a batch needs no Python.
        if isinstance(backend, CpuBackend):
            self._batches = self.compiled
            self.is_compiled = not self.compiled.needs_python
        else:
            self._batches = ArrayBatches(self._layout, cast(ArrayBackend, backend))
        self._doubles_per_point = self._count_doubles_per_point()
        doubles = backend.batch_doubles()
        most_points = BATCH_SECONDS / (self.seconds + 1e-15)
        most_members = max(doubles // (program.num_weights + 1), backend.lanes)
        self.batch_sizes = {
            kind: BatchSize(min(doubles / max(each, 1), most_points), most_members, backend.lanes)
            for kind, each in self._doubles_per_point.items()
        }
        on_cpu = partial(Evaluator, program, groups, num_outputs, budget)
        self._check = None if backend.name == "cpu" else CrossCheck(on_cpu)

    @classmethod
    def plan(
        cls, program: Program, budget: Budget, strategy: Strategy, backend: Backend = CPU_BACKEND
    ) -> "Evaluator":
        groups = plan_program(program, budget, strategy, backend.costs)
        evaluator = cls(program, groups, program.num_outputs, budget, backend)
        remedy = "Use fewer qubits or layers"
        check_room(evaluator.working_bytes(), "This circuit", remedy, budget, backend)
        return evaluator

    @cached_property
    def compiled(self) -> CompiledBatches:
        """The plan's executables. Only the CPU has them."""
        assert isinstance(self.backend, CpuBackend)
        return CompiledBatches(self._layout, self._executors, self.num_outputs, self.backend)

    def working_bytes(self) -> int:
        """The memory for one block of points."""
        lanes = self.backend.lanes
        doubles = lanes * self._layout.height(True) + self.program.factors.doubles(1, lanes)
        return 8 * doubles + self._scratch_bytes

    def values(self, theta: Floats, X: Floats, scale: float = 1.0) -> Floats:
        if self._check is None:
            return self.values_by(None, theta, X, scale)
        place = self.backend.place
        values = self.values_by(self._execute, place(theta), place(X), scale)
        if values.size:
            self._check.once(
                "values",
                lambda cpu: [(values[-1:, -1:], cpu.values(*_last_point(theta, X), scale))],
            )
        return moved_like(theta, values)

    def jacobian(self, theta: Floats, X: Floats, scale: float = 1.0) -> Results:
        """The values, and their derivatives by weights (S, n, outputs, P) and by inputs, if any."""
        if self._check is None:
            return self._jacobian_by(None, theta, X, scale)
        place = self.backend.place
        results = self._jacobian_by(self._execute, place(theta), place(X), scale)

        def pairs(cpu: Evaluator) -> Iterable[tuple[Floats, Floats]]:
            expected = cpu.jacobian(*_last_point(theta, X), scale)
            return zip((result[-1:, -1:] for result in results), expected, strict=True)

        if results[0].size:
            self._check.once("jacobian", pairs)
        return _all_moved_like(theta, results)

    def gradient(
        self, theta: Floats, X: Floats, cotangent: Cotangent, scale: float = 1.0
    ) -> Results:
        """The values, and Σ cotangent · ∂value by weights (S, P) and by inputs (n, d), in one pass."""
        if self._check is None:
            return self.gradient_by(None, theta, X, cotangent, scale)
        place = self.backend.place

        def placed_cotangent(values: Floats, members: slice, rows: slice) -> Floats:
            return place(cotangent(moved_like(theta, values), members, rows))

        results = self.gradient_by(self._execute, place(theta), place(X), placed_cotangent, scale)

        def pairs(cpu: Evaluator) -> Iterable[tuple[Floats, Floats]]:
            weights, row = _last_point(theta, X)
            ones = np.ones((1, 1, self.num_outputs))
            found = self.gradient_by(
                self._execute, place(weights), place(row), fixed(place(ones)), scale
            )
            expected = cpu.gradient(weights, row, fixed(ones), scale)
            return zip((results[0][-1:, -1:], *found[1:]), expected, strict=True)

        if results[0].size:
            self._check.once("gradient", pairs)
        return _all_moved_like(theta, results)

    def values_by(self, execute: Execute | None, theta: Floats, X: Floats, scale: float) -> Floats:
        """As `values`, for arrays on the back end, with any `execute` in place of the executors."""
        values = self._allocate((len(theta), len(X), self.num_outputs), "The values")
        results = (values, _NO_DERIVATIVES, _NO_DERIVATIVES)
        self._run("values", theta, X, scale, results, None, execute)
        return values

    def gradient_by(
        self, execute: Execute | None, theta: Floats, X: Floats, cotangent: Cotangent, scale: float
    ) -> Results:
        """As `gradient`, for arrays on the back end, with any `execute` in place of the executors."""
        zeros = self.backend.xp.zeros
        results = (
            zeros((len(theta), len(X), self.num_outputs)),
            zeros(theta.shape),
            zeros((len(X), X.shape[1] * self.program.by_inputs)),
        )
        self._run("gradient", theta, X, scale, results, cotangent, execute)
        return results

    def _jacobian_by(
        self, execute: Execute | None, theta: Floats, X: Floats, scale: float
    ) -> Results:
        shape = (len(theta), len(X), self.num_outputs)
        jacobian = self._allocate(
            (*shape, self.program.num_weights), "The Jacobian", self._has_gaps
        )
        by_inputs = self._allocate((*shape, X.shape[1] * self.program.by_inputs), "The Jacobian")
        results = (self.backend.xp.zeros(shape), jacobian, by_inputs)
        self._run("jacobian", theta, X, scale, results, None, execute)
        return results

    def _run(
        self,
        kind: Kind,
        theta: Floats,
        X: Floats,
        scale: float,
        results: Results,
        cotangent: Cotangent | None,
        execute: Execute | None,
    ) -> None:
        """Fill in the results, a batch at a time. Batches may run side by side."""
        values, by_weights, by_inputs = results
        size = self.batch_sizes[kind]
        if not values.size:
            return
        if size.holds(len(theta), len(X)):
            self._batches.run(kind, theta, X, scale, results, cotangent, execute, EVERYTHING)
            return
        zeros = self.backend.xp.zeros
        points = size.even_points(len(theta) * len(X))
        shares_members = kind == "gradient" and points < len(X)
        shares_rows = kind == "gradient" and by_inputs.size > 0

        def work(span: Span) -> Results:
            members, rows = span
            own = (values[members, rows], by_weights, by_inputs)
            if kind == "jacobian":
                own = (values[members, rows], by_weights[members, rows], by_inputs[members, rows])
            elif kind == "gradient":
                own = (
                    values[members, rows],
                    zeros((1, theta.shape[1])) if shares_members else by_weights[members],
                    zeros(by_inputs[rows].shape) if shares_rows else by_inputs,
                )
            self._batches.run(kind, theta[members], X[rows], scale, own, cotangent, execute, span)
            return own

        batches = list(spans(len(theta), len(X), points, size.members))
        parts = self.backend.map_batches(work, batches, self.batch_bytes(kind, points))
        # What batches share is added up here, in their own order.
        for (members, rows), (_, of_weights, of_inputs) in zip(batches, parts, strict=True):
            if shares_members:
                by_weights[members] += of_weights
            if shares_rows:
                by_inputs[rows] += of_inputs

    def batch_bytes(self, kind: Kind, points: int) -> int:
        """The working memory for a batch of so many points."""
        return self._scratch_bytes + 8 * points * self._doubles_per_point[kind]

    def _count_doubles_per_point(self) -> dict[Kind, int]:
        factors = self.program.factors
        table = factors.doubles(1, 2) - factors.doubles(1, 1)
        adjoints = factors.mixed.num_rows
        return {
            "values": table + self._layout.height(False),
            "gradient": table + self._layout.height(True) + adjoints,
            "jacobian": table + self._layout.height(True) + self.num_outputs * adjoints,
        }

    def _execute(self, batch: Batch, table: Table, derivatives: bool, _: Span) -> None:
        for executor in self._executors:
            executor.run(batch, table, derivatives)

    @cached_property
    def _has_gaps(self) -> bool:
        """Whether the sums leave some entry of the Jacobian unwritten."""
        direct, _ = self._layout.derivative_sums(each_output=self.num_outputs > 1)
        return len(direct.targets) < self.num_outputs * self.program.num_weights

    def _allocate(self, shape: tuple[int, ...], what: str, zeros: bool = True) -> Floats:
        if (size := 8.0 * math.prod(shape)) > min(self.budget.bytes, _SMALL_BYTES):
            remedy = "Use fewer rows at a time"
            check_room(size, f"{what}, of shape {shape},", remedy, self.budget, self.backend)
        return self.backend.xp.zeros(shape) if zeros else self.backend.xp.empty(shape)


def _last_point(theta: Floats, X: Floats) -> tuple[Floats, Floats]:
    return on_host(theta[-1:]), on_host(X[-1:])


def _all_moved_like(other: Floats, results: Results) -> Results:
    first, second, third = (moved_like(other, result) for result in results)
    return first, second, third
