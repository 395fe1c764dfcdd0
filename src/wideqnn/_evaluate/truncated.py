"""Values and derivatives within a tolerance, where exact ones would cost more.

The rule is that a term is exact wherever that takes no more operations than cutting it. What a cut
takes shows only at a point, so a call may start again with a plan in which more terms are exact.
"""

import math
import threading
from contextlib import suppress
from functools import cached_property, partial

import numpy as np

from wideqnn._arrays import Floats, Ints, group_by, on_host
from wideqnn._backends.protocol import Backend, Batch, Table
from wideqnn._backends.truncated import TruncatedExecutor
from wideqnn._budget import Budget
from wideqnn._compile.cones import Side, Tiles
from wideqnn._compile.factors import Source
from wideqnn._compile.planner import Group, Planner, cost_of
from wideqnn._compile.program import Program
from wideqnn._compile.strategy import Strategy
from wideqnn._compile.truncated.propagation import bytes_per_node
from wideqnn._compile.truncated.recipe import Truncated
from wideqnn._compile.truncated.steps import can_truncate, find_steps
from wideqnn._errors import TooCostlyError
from wideqnn._evaluate.batches import Results, Span
from wideqnn._evaluate.cotangent import Cotangent
from wideqnn._evaluate.evaluator import Evaluator
from wideqnn._evaluate.memory import check_room

_CHEAP_OPERATIONS = 1e7  # Even the smallest cuts for one point take about this many.
_OPERATIONS_PER_NODE = 300  # of a cut, which has to find each string's partner in a hash table
_LIMIT_STEP = 4  # The search for exact recipes is slow, so its limit rises in steps of this factor.
_NARROW_QUBITS = 30  # Up to here, an exact plan for all the terms is found or refused at once.


def plan_within(
    tolerance: float | None, program: Program, budget: Budget, strategy: Strategy, backend: Backend
) -> Evaluator:
    """An evaluator that is exact, or within the tolerance if there is one."""
    if tolerance is None or strategy.engine not in (None, "truncated") or not len(program.terms):
        return Evaluator.plan(program, budget, strategy, backend)
    plans = _Plans(tolerance, program, budget, strategy, backend)
    return plans.evaluator(plans.count_exact(_CHEAP_OPERATIONS))


def errors_of(evaluator: object, theta: Floats, X: Floats, outputs: int) -> Floats:
    """How far off each of an evaluator's unscaled values may be, (S, n, outputs)."""
    if isinstance(evaluator, TruncatedEvaluator):
        return evaluator.errors(theta, X)
    return np.zeros((len(theta), len(X), outputs))


class _ExactIsCheaper(Exception):
    """It ends a call, which `evaluator` is to answer instead."""

    def __init__(self, evaluator: Evaluator) -> None:
        self.evaluator = evaluator


class _Plans:
    """Evaluators of one program, in which the terms of the smallest few shapes of cone are exact."""

    def __init__(
        self,
        tolerance: float,
        program: Program,
        budget: Budget,
        strategy: Strategy,
        backend: Backend,
    ) -> None:
        self._tolerance = tolerance
        self._program = program
        self._budget = budget
        self._strategy = strategy
        self._backend = backend
        self._planner = Planner(program, budget, strategy, backend.costs)
        self._tiles = Tiles.single(program.terms, Side.LEFT)
        self._labels = program.outputs_of(program.terms)
        self._cones = self._planner.walker.cones(self._tiles)
        order, starts = group_by(self._cones.shapes)
        self._uncut: list[Ints] = []  # The terms of each shape that cannot be cut.
        self._by_size: list[Ints] = []  # Those of each other shape, the smallest cone first.
        for terms in sorted(np.split(order, starts[1:-1]), key=lambda each: len(self._cone(each))):
            shape = self._planner.walker.shapes[self._cones.shapes[terms[0]]]
            (self._by_size if can_truncate(shape) else self._uncut).append(terms)
        self._counts: dict[float, int] = {}
        self._evaluators: dict[int, Evaluator] = {}
        self._lock = threading.Lock()

    def count_exact(self, limit: float) -> int:
        """How many of the shapes have terms that are exact in this many operations each."""
        if self._strategy.engine == "truncated":
            return 0
        if limit not in self._counts:
            self._counts[limit] = self._search(limit)
        return self._counts[limit]

    def evaluator(self, exact: int) -> Evaluator:
        """The one in which this many of the shapes are exact."""
        if exact not in self._evaluators:
            self._evaluators[exact] = self._plan(exact)
        return self._evaluators[exact]

    @cached_property
    def _cost_of_all(self) -> float:
        """That of all the terms, exactly. It may be far less than their costs one by one."""
        try:
            return cost_of(self.evaluator(len(self._by_size)).groups)
        except TooCostlyError:
            return math.inf

    def _search(self, limit: float) -> int:
        is_worth_seeking = self._program.num_wires <= _NARROW_QUBITS or math.isinf(limit)
        if is_worth_seeking and self._cost_of_all < limit * len(self._program.terms):
            return len(self._by_size)
        limit = min(limit, self._budget.operations)
        # Once a cone is too costly, the larger ones are not tried.
        for count, terms in enumerate(self._by_size):
            if math.isinf(self._planner.estimate(self._tiles.take(terms[:1]), limit)):
                return count
        return len(self._by_size)

    def _compare_with_exact(self, rank: int, nodes: float) -> None:
        """Start the call again if the shape of this rank is exact for no more than so many nodes."""
        ratio = nodes * _OPERATIONS_PER_NODE / _CHEAP_OPERATIONS
        if ratio <= 1:
            return
        limit = _CHEAP_OPERATIONS * _LIMIT_STEP ** np.ceil(math.log(ratio, _LIMIT_STEP))
        with self._lock:
            if (exact := self.count_exact(limit)) > rank:
                with suppress(TooCostlyError):
                    raise _ExactIsCheaper(self.evaluator(exact))
                self._counts[limit] = 0  # The terms are within the budget one by one, but not all.

    def _plan(self, exact: int) -> Evaluator:
        if exact == len(self._by_size):
            return Evaluator.plan(self._program, self._budget, self._strategy, self._backend)
        # The largest go first, so that a refusal comes early.
        groups = [self._cut_group(rank) for rank in reversed(range(exact, len(self._by_size)))]
        if whole := self._uncut + self._by_size[:exact]:
            terms = np.concatenate(whole)
            groups += self._planner.groups(self._tiles.take(terms), self._labels[terms])
        evaluator = TruncatedEvaluator(
            self._program, groups, self._program.num_outputs, self._budget, self._backend
        )
        remedy = "Use fewer qubits or layers"
        check_room(evaluator.working_bytes(), "This circuit", remedy, self._budget, self._backend)
        return evaluator

    def _cone(self, terms: Ints) -> Ints:
        first = terms[0]
        return self._cones.ops[self._cones.starts[first] : self._cones.starts[first + 1]]

    def _cut_group(self, rank: int) -> Group:
        terms = self._by_size[rank]
        cone = self._cone(terms)
        steps, slots = find_steps(self._program, cone)
        recipe = Truncated(
            steps=steps,
            slots=slots,
            differentiated=int((slots["source"] <= Source.MIXED).sum()),
            has_coefficient=bool(self._program.source[cone.max()] != Source.NONE),
            tolerance=self._tolerance,
            most_nodes=min(self._budget.compile_bytes / bytes_per_node(steps), 2**30),
            most_nodes_in_all=self._budget.operations / _OPERATIONS_PER_NODE,
            compare_with_exact=partial(self._compare_with_exact, rank),
            operations=int(_CHEAP_OPERATIONS),
        )
        ops = self._cones.ops_of(terms, slots["op"])
        counts = np.ones(len(terms), int)
        return Group(
            recipe, _CHEAP_OPERATIONS, self._labels[terms], ops, counts, steps.num_wires, 1
        )


class TruncatedEvaluator(Evaluator):
    """One with some terms that are cut. It hands a call on where an exact term is cheaper."""

    def values(self, theta: Floats, X: Floats, scale: float = 1.0) -> Floats:
        try:
            return super().values(theta, X, scale)
        except _ExactIsCheaper as cheaper:
            other = cheaper.evaluator
        return other.values(theta, X, scale)

    def jacobian(self, theta: Floats, X: Floats, scale: float = 1.0) -> Results:
        try:
            return super().jacobian(theta, X, scale)
        except _ExactIsCheaper as cheaper:
            other = cheaper.evaluator
        return other.jacobian(theta, X, scale)

    def gradient(
        self, theta: Floats, X: Floats, cotangent: Cotangent, scale: float = 1.0
    ) -> Results:
        try:
            return super().gradient(theta, X, cotangent, scale)
        except _ExactIsCheaper as cheaper:
            other = cheaper.evaluator
        return other.gradient(theta, X, cotangent, scale)

    def errors(self, theta: Floats, X: Floats) -> Floats:
        """How far off each value may be, (S, n, outputs)."""
        errors = np.zeros((len(theta), len(X), self.num_outputs))
        truncated = next(each for each in self._executors if isinstance(each, TruncatedExecutor))

        def execute(batch: Batch, table: Table, _: bool, span: Span) -> None:
            batch.buffer[: batch.blocks * batch.height * batch.width] = 0.0
            found = truncated.estimates(batch, table)
            of_terms = np.concatenate([estimate.error for estimate in found])
            leanings = np.concatenate([estimate.leaning for estimate in found])
            block = errors[span.members, span.rows]
            block[...] = self._combined(of_terms, leanings).T.reshape(block.shape)

        place = self.backend.place
        try:
            self.values_by(execute, place(on_host(theta)), place(on_host(X)), 1.0)
        except _ExactIsCheaper as cheaper:
            return errors_of(cheaper.evaluator, theta, X, self.num_outputs)
        return errors

    def _combined(self, errors: Floats, leanings: Floats) -> Floats:
        """The terms' errors add in squares, and in full as far as they lean the same way."""
        labels = [group.labels for group in self.groups if isinstance(group.recipe, Truncated)]

        def by_output(of_terms: Floats) -> Floats:
            sums = np.zeros((self.num_outputs, of_terms.shape[1]))
            np.add.at(sums, np.concatenate(labels), of_terms)
            return sums

        net = np.abs(by_output(leanings))
        gross = by_output(np.abs(leanings))
        agreement = np.divide(net, gross, out=np.zeros_like(net), where=gross > 0)
        biased = np.where(leanings == 0, 0.0, errors)
        cross_terms = np.maximum(by_output(biased) ** 2 - by_output(biased**2), 0.0)
        return np.sqrt(by_output(errors**2) + agreement**2 * cross_terms)
