"""Values and derivatives of a planned program, on any back end."""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property, partial

import numpy as np

from wideqnn._arrays import Floats, moved_like, on_host
from wideqnn._backends.cpu.backend import CPU_BACKEND
from wideqnn._backends.protocol import Backend, Batch, Collector, Table
from wideqnn._budget import Budget
from wideqnn._compile.planner import Group, cost_of, plan_program
from wideqnn._compile.program import Program
from wideqnn._compile.strategy import Strategy
from wideqnn._evaluate.batches import BatchRunner, Execute, Span
from wideqnn._evaluate.cotangent import Cotangent, fixed
from wideqnn._evaluate.cross_check import CrossCheck
from wideqnn._evaluate.layout import BufferLayout
from wideqnn._evaluate.memory import check_room

_SMALL_BYTES = 1 << 20  # a back end is not asked whether it has this much free
Results = tuple[Floats, Floats, Floats]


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
        self._batches = BatchRunner(self._layout, backend, self.seconds, self._scratch_bytes)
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

    def working_bytes(self) -> int:
        """The memory for one block of points."""
        lanes = self.backend.lanes
        doubles = lanes * self._layout.height(True) + self.program.factors.doubles(1, lanes)
        return 8 * doubles + self._scratch_bytes

    def values(self, theta: Floats, X: Floats, scale: float = 1.0) -> Floats:
        if self._check is None:
            return self.values_by(self._execute, theta, X, scale)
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
            return self._jacobian(theta, X, scale)
        results = self._jacobian(self.backend.place(theta), self.backend.place(X), scale)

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
            return self.gradient_by(self._execute, theta, X, cotangent, scale)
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

    def values_by(self, execute: Execute, theta: Floats, X: Floats, scale: float) -> Floats:
        """As `values`, for arrays on the back end, with `execute` in place of the executors."""
        values = self._allocate((len(theta), len(X), self.num_outputs), "The values")
        for _ in self._batches.run(execute, lambda *_: None, theta, X, values, scale, False):
            pass
        return values

    def gradient_by(
        self, execute: Execute, theta: Floats, X: Floats, cotangent: Cotangent, scale: float
    ) -> Results:
        """As `gradient`, for arrays on the back end, with `execute` in place of the executors."""
        xp = self.backend.xp
        direct, mixed = self._gradient_collectors
        formula = self._batches.formula
        values = xp.zeros((len(theta), len(X), self.num_outputs))
        gradient = xp.zeros(theta.shape)
        by_inputs = xp.zeros((len(X), X.shape[1] * self.program.by_inputs))

        def finish(
            span: Span, batch: Batch, partials: Floats
        ) -> tuple[Span, Floats | None, Floats | None]:
            members, rows = span
            weights = cotangent(values[members, rows], members, rows).reshape(-1, self.num_outputs)
            weights = weights.copy()  # contiguous and writable, as compiled loops expect
            # Batches that share a member are added up afterwards, in their own order.
            is_shared = batch.inputs < len(X)
            part = xp.zeros((1, theta.shape[1])) if is_shared else gradient[members]
            direct.collect(batch, part, scale, weights, per_member=True)
            if not mixed.size:
                return span, part if is_shared else None, None
            adjoints = xp.zeros((batch.points, formula.num_rows))
            mixed.collect(batch, adjoints, scale, weights)
            of_weights, of_inputs = (
                pulled.reshape(batch.members, batch.inputs, pulled.shape[2])
                for pulled in formula.pull_back(partials, adjoints[:, None], self.program.by_inputs)
            )
            part[:, formula.weights] += of_weights.sum(axis=1)
            pulled_inputs = of_inputs.sum(axis=0) if of_inputs.size else None
            return span, part if is_shared else None, pulled_inputs

        results = self._batches.run(
            execute, finish, theta, X, values, scale, True, formula.num_rows
        )
        for (members, rows), part, of_inputs in results:
            if part is not None:
                gradient[members] += part
            if of_inputs is not None:
                by_inputs[rows, formula.inputs] += of_inputs
        return values, gradient, by_inputs

    def _jacobian(self, theta: Floats, X: Floats, scale: float) -> Results:
        direct, mixed = self._jacobian_collectors
        formula = self._batches.formula
        outputs = self.num_outputs
        weights = self.program.num_weights
        shape = (len(theta), len(X), outputs)
        has_gaps = direct.size < outputs * weights
        jacobian = self._allocate((*shape, weights), "The Jacobian", zeros=has_gaps)
        by_inputs = self._allocate((*shape, X.shape[1] * self.program.by_inputs), "The Jacobian")
        values = self.backend.xp.zeros(shape)

        def finish(span: Span, batch: Batch, partials: Floats) -> None:
            members, rows = span
            points = batch.points
            block = jacobian[members, rows].reshape(points, outputs, weights)
            direct.collect(batch, block.reshape(points, outputs * weights), scale)
            if mixed.size:
                adjoints = self.backend.xp.zeros((points, outputs, formula.num_rows))
                mixed.collect(batch, adjoints.reshape(points, -1), scale)
                of_weights, of_inputs = formula.pull_back(
                    partials, adjoints, self.program.by_inputs
                )
                block[..., formula.weights] += of_weights
                if of_inputs.size:
                    input_block = by_inputs[members, rows].reshape(points, outputs, -1)
                    input_block[..., formula.inputs] = of_inputs

        extra = outputs * formula.num_rows
        for _ in self._batches.run(self._execute, finish, theta, X, values, scale, True, extra):
            pass
        return values, jacobian, by_inputs

    def _execute(self, batch: Batch, table: Table, derivatives: bool, _: Span) -> None:
        for executor in self._executors:
            executor.run(batch, table, derivatives)

    @cached_property
    def _gradient_collectors(self) -> list[Collector]:
        return list(map(self.backend.collector, self._layout.derivative_sums(each_output=False)))

    @cached_property
    def _jacobian_collectors(self) -> list[Collector]:
        if self.num_outputs == 1:
            return self._gradient_collectors
        return list(map(self.backend.collector, self._layout.derivative_sums(each_output=True)))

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
