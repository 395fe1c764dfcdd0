"""Values and derivatives within a tolerance, where exact ones would cost more."""

import math
import threading
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from wideqnn._arrays import Floats, Ints, group_by, on_host
from wideqnn._backends.protocol import Backend, Batch, Table
from wideqnn._backends.truncated import TruncatedExecutor
from wideqnn._budget import Budget
from wideqnn._compile.cones import Cones, Side, Tiles
from wideqnn._compile.factors import Source
from wideqnn._compile.planner import Group, Planner
from wideqnn._compile.program import Program
from wideqnn._compile.strategy import Strategy
from wideqnn._compile.truncated.propagation import bytes_per_node
from wideqnn._compile.truncated.recipe import Truncated
from wideqnn._compile.truncated.steps import can_truncate, find_steps
from wideqnn._errors import TooCostlyError, UnsettledError
from wideqnn._evaluate.batches import Span
from wideqnn._evaluate.cotangent import Cotangent
from wideqnn._evaluate.evaluator import Evaluator, Results
from wideqnn._evaluate.layout import BufferLayout
from wideqnn._evaluate.memory import check_room

# A term that is exact in this many operations is about as cheap as a cut for one point.
_CHEAP_OPERATIONS = 1e7
_SECONDS_PER_NODE = 3e-8  # of a cut's room, which is mostly left empty
_NARROW_QUBITS = 30  # Up to here, an exact plan is found or refused at once.
# Cuts may have this much room before an exact plan is sought to compare them with.
_QUICK_NODES_IF_NARROW = 2e5
_QUICK_NODES = 4e6
Result = TypeVar("Result")


def plan_within(
    tolerance: float | None, program: Program, budget: Budget, strategy: Strategy, backend: Backend
) -> Evaluator:
    """An evaluator that is exact, or within the tolerance if there is one."""
    terms = len(program.terms)
    if tolerance is None or strategy.engine not in (None, "truncated") or not terms:
        return Evaluator.plan(program, budget, strategy, backend)
    exact = _ExactPlan(program, budget, strategy, backend)
    if program.num_wires <= _NARROW_QUBITS and (found := exact.find()):
        cheap = _CHEAP_OPERATIONS * terms * backend.costs.seconds_per_operation
        if found.seconds <= cheap:
            return found

    planner = Planner(program, budget, strategy, backend.costs)
    tiles = Tiles.single(program.terms, Side.LEFT)
    labels = program.outputs_of(program.terms)
    cones = planner.walker.cones(tiles)
    order, starts = group_by(cones.shapes)
    groups = []
    whole = []
    # Once a cone is too costly, the larger ones are not tried.
    tries_exact = strategy.engine is None
    for alike in sorted(np.split(order, starts[1:-1]), key=lambda each: len(_cone(cones, each[0]))):
        if not can_truncate(planner.walker.shapes[cones.shapes[alike[0]]]):
            whole.append(alike)
            continue
        if tries_exact:
            tries_exact = not math.isinf(planner.estimate(tiles.take(alike[:1]), _CHEAP_OPERATIONS))
        if tries_exact:
            whole.append(alike)
        else:
            groups.append(_truncated_group(program, cones, alike, labels, tolerance, exact))
    if not groups:
        return Evaluator.plan(program, budget, strategy, backend)
    groups.reverse()  # The largest go first, so that a refusal comes early.
    if whole:
        chosen = np.concatenate(whole)
        groups += planner.groups(tiles.take(chosen), labels[chosen])
    evaluator = TruncatedEvaluator(program, groups, exact)
    remedy = "Use fewer qubits or layers"
    check_room(evaluator.working_bytes(), "This circuit", remedy, budget, backend)
    return evaluator


def errors_of(evaluator: object, theta: Floats, X: Floats, outputs: int) -> Floats:
    """How far off each of an evaluator's unscaled values may be, (S, n, outputs)."""
    if isinstance(evaluator, TruncatedEvaluator):
        return evaluator.errors(theta, X)
    return np.zeros((len(theta), len(X), outputs))


class _ExactPlan:
    """The exact evaluator, which is planned only when it is first needed, since a refusal is slow."""

    def __init__(
        self, program: Program, budget: Budget, strategy: Strategy, backend: Backend
    ) -> None:
        self.budget = budget
        self.backend = backend
        self._program = program
        self._strategy = strategy
        self._is_sought = strategy.engine == "truncated"
        self._found: Evaluator | None = None
        self._lock = threading.Lock()

    def find(self) -> Evaluator | None:
        with self._lock:
            if not self._is_sought:
                try:
                    self._found = Evaluator.plan(
                        self._program, self.budget, self._strategy, self.backend
                    )
                except TooCostlyError:
                    self._found = None
                self._is_sought = True
        return self._found

    def is_dearer_than(self, nodes: float) -> bool:
        """Whether an exact term costs more than a cut with room for so many nodes."""
        is_narrow = self._program.num_wires <= _NARROW_QUBITS
        if nodes <= (_QUICK_NODES_IF_NARROW if is_narrow else _QUICK_NODES):
            return True
        found = self.find()
        return found is None or found.seconds / len(self._program.terms) > nodes * _SECONDS_PER_NODE


def _cone(cones: Cones, tile: int) -> Ints:
    return cones.ops[cones.starts[tile] : cones.starts[tile + 1]]


def _truncated_group(
    program: Program, cones: Cones, tiles: Ints, labels: Ints, tolerance: float, exact: _ExactPlan
) -> Group:
    cone = _cone(cones, tiles[0])
    steps, slots = find_steps(program, cone)
    recipe = Truncated(
        steps=steps,
        slots=slots,
        differentiated=int((slots["source"] <= Source.MIXED).sum()),
        has_coefficient=bool(program.source[cone.max()] != Source.NONE),
        tolerance=tolerance,
        most_nodes=min(exact.budget.compile_bytes / bytes_per_node(steps), 2**31 - 1),
        is_worthwhile=exact.is_dearer_than,
        operations=int(_CHEAP_OPERATIONS),
    )
    ops = cones.ops_of(tiles, slots["op"])
    counts = np.ones(len(tiles), int)
    return Group(recipe, _CHEAP_OPERATIONS, labels[tiles], ops, counts, steps.num_wires, 1)


class TruncatedEvaluator(Evaluator):
    """A call in which some term does not settle is answered exactly, if that is within the budget."""

    def __init__(self, program: Program, groups: list[Group], exact: _ExactPlan) -> None:
        super().__init__(program, groups, program.num_outputs, exact.budget, exact.backend)
        self._exact = exact
        placements = BufferLayout(program, groups).placements()[Truncated.engine]
        self._truncated = next(
            executor for executor in self._executors if isinstance(executor, TruncatedExecutor)
        )
        self._labels = np.concatenate([group.labels for group in groups[: len(placements)]])

    def values(self, theta: Floats, X: Floats, scale: float = 1.0) -> Floats:
        return self._settled(Evaluator.values, theta, X, scale)

    def jacobian(self, theta: Floats, X: Floats, scale: float = 1.0) -> Results:
        return self._settled(Evaluator.jacobian, theta, X, scale)

    def gradient(
        self, theta: Floats, X: Floats, cotangent: Cotangent, scale: float = 1.0
    ) -> Results:
        return self._settled(Evaluator.gradient, theta, X, cotangent, scale)

    def errors(self, theta: Floats, X: Floats) -> Floats:
        """How far off each value may be, (S, n, outputs)."""
        errors = np.zeros((len(theta), len(X), self.num_outputs))

        def execute(batch: Batch, table: Table, _: bool, span: Span) -> None:
            batch.buffer[: batch.blocks * batch.height * batch.width] = 0.0
            found = self._truncated.estimates(batch, table)
            each = np.concatenate([estimate.error for estimate in found])
            leanings = np.concatenate([estimate.leanings for estimate in found])
            block = errors[span.members, span.rows]
            block[...] = self._combined(each, np.moveaxis(leanings, 2, 0)).T.reshape(block.shape)

        place = self.backend.place
        try:
            self.values_by(execute, place(on_host(theta)), place(on_host(X)), 1.0)
        except UnsettledError:
            if self._exact.find() is None:
                raise
            errors[...] = 0.0
        return errors

    def _combined(self, errors: Floats, leanings: Floats) -> Floats:
        """The terms' errors add in squares, and in full as far as they lean the same way."""

        def by_output(of_terms: Floats) -> Floats:
            sums = np.zeros((self.num_outputs, of_terms.shape[1]))
            np.add.at(sums, self._labels, of_terms)
            return sums

        net = np.array([np.abs(by_output(leaning)) for leaning in leanings])
        gross = np.array([by_output(np.abs(leaning)) for leaning in leanings])
        agreement = np.divide(net, gross, out=np.zeros_like(net), where=gross > 0).max(axis=0)
        agreement[~gross.any(axis=0)] = 1.0
        squares = by_output(errors**2)
        return np.sqrt(squares + agreement**2 * np.maximum(by_output(errors) ** 2 - squares, 0.0))

    def _settled(self, method: Callable[..., Result], *arguments: object) -> Result:
        try:
            return method(self, *arguments)
        except UnsettledError:
            if (exact := self._exact.find()) is None:
                raise
        return method(exact, *arguments)
