"""Values and derivatives of any number of outputs, all read from one whole state."""

import copy
import math
from collections.abc import Callable, Hashable, Iterator
from functools import cached_property
from typing import TypeVar

import numpy as np

from wideqnn._arrays import Array, Floats
from wideqnn._backends import threads
from wideqnn._backends.cpu.costs import COSTS, VALUE_SHARE_OF_DENSE
from wideqnn._budget import Budget
from wideqnn._circuit.frozen import FrozenCircuit
from wideqnn._evaluate.batches import EVERYTHING, Kind, Results, Span, spans
from wideqnn._evaluate.cotangent import Cotangent
from wideqnn._states.readouts import Readout
from wideqnn._states.simulation import Simulator, check_states

_COPIES = 4  # A state and its adjoint are each kept as they are stored, and in the true basis.
_MOST_LEFT_BYTES = 1 << 22
_Part = TypeVar("_Part")


class StateEvaluator:
    """`values`, `gradient` and `jacobian` as an `Evaluator` has them, for arrays in NumPy."""

    def __init__(
        self, circuit: FrozenCircuit, make_readout: Callable[[bool], Readout], budget: Budget
    ) -> None:
        """`make_readout` is told whether the state is a density matrix."""
        check_states(circuit, _COPIES, budget)
        self._readout = readout = make_readout(circuit.has_noise)
        self.simulator = Simulator(circuit, budget, None, readout.order, readout.sees_phase)
        self.num_outputs = readout.outputs
        self.by_inputs = False
        self._budget = budget
        # A framework asks for the gradient after the values, so their last batch leaves its states.
        self._left: dict[Hashable, Array] = {}
        self.seconds = self.simulator.seconds + readout.seconds  # for each point's gradient
        budget.check_operations(self.seconds / COSTS.seconds_per_operation / 2, "A state")

    @cached_property
    def with_inputs(self) -> "StateEvaluator":
        """The same, but it differentiates by the inputs as well."""
        evaluator = copy.copy(self)
        evaluator.by_inputs = True
        return evaluator

    def seconds_of(self, kind: Kind) -> float:
        """For one point."""
        forward = VALUE_SHARE_OF_DENSE * self.seconds
        if kind != "jacobian":
            return self.seconds if kind == "gradient" else forward
        return forward + self.num_outputs * (1 - VALUE_SHARE_OF_DENSE) * self.simulator.seconds

    def working_bytes(self) -> int:
        return 16 * _COPIES * self.simulator.size

    def values(self, theta: Floats, X: Floats, scale: float = 1.0) -> Floats:
        values = self._allocate((len(theta), len(X), self.num_outputs), "The values")

        def work(span: Span) -> None:
            points = self.simulator.points(theta[span.members], X[span.rows], derivatives=False)
            states = self.simulator.run(points)
            self._read(states, scale, values[span])
            if span is EVERYTHING and states.nbytes <= _MOST_LEFT_BYTES:
                self._left.clear()
                self._left[_key_of(theta, X)] = states

        for _ in self._batches(work, values):
            pass
        return values

    def gradient(
        self, theta: Floats, X: Floats, cotangent: Cotangent, scale: float = 1.0
    ) -> Results:
        values = self._allocate((len(theta), len(X), self.num_outputs), "The values")
        by_weights = np.zeros(theta.shape)
        by_inputs = np.zeros((len(X), X.shape[1] * self.by_inputs))
        simulator = self.simulator

        def work(span: Span) -> tuple[Floats, Floats]:
            points = simulator.points(theta[span.members], X[span.rows])
            states = self._left.pop(_key_of(theta, X), None) if self._left else None
            if states is None:
                states = simulator.run(points)
            self._read(states, scale, values[span])
            factors = np.multiply(cotangent(values[span], *span), scale, order="C", dtype=float)
            adjoints = self._readout.adjoints(states, factors.reshape(len(states), -1))
            slopes = simulator.undo(points, states, adjoints, self.by_inputs)
            return slopes[0].sum(axis=(1, 2)), slopes[1].sum(axis=(0, 2))

        # What batches share is added up here, in their own order.
        for span, (of_weights, of_inputs) in self._batches(work, values):
            by_weights[span.members, simulator.weights] += of_weights
            if self.by_inputs:
                by_inputs[span.rows, simulator.inputs] += of_inputs
        return values, by_weights, by_inputs

    def jacobian(self, theta: Floats, X: Floats, scale: float = 1.0) -> Results:
        """Each output takes a run backward, from the one final state."""
        outputs = self.num_outputs
        values = self._allocate((len(theta), len(X), outputs), "The values")
        by_weights = self._allocate((*values.shape, theta.shape[1]), "The Jacobian")
        by_inputs = self._allocate((*values.shape, X.shape[1] * self.by_inputs), "The Jacobian")
        simulator = self.simulator
        step = min(outputs, simulator.batch_points)

        def work(span: Span) -> None:
            points = simulator.points(theta[span.members], X[span.rows])
            states = simulator.run(points)
            self._read(states, scale, values[span])
            for first in range(0, outputs, step):
                count = min(step, outputs - first)
                factors = np.tile(scale * np.eye(count, outputs, first), (len(states), 1))
                adjoints = self._readout.adjoints(states.repeat(count, axis=0), factors)
                slopes = simulator.undo(points, states, adjoints, self.by_inputs)
                chosen = (*span, slice(first, first + count))
                by_weights[chosen][..., simulator.weights] = slopes[0]
                if self.by_inputs:
                    by_inputs[chosen][..., simulator.inputs] = slopes[1]

        for _ in self._batches(work, values, step):
            pass
        return values, by_weights, by_inputs

    def _read(self, states: Floats, scale: float, values: Floats) -> None:
        np.multiply(self._readout.values(states).reshape(values.shape), scale, out=values)

    def _batches(
        self, work: Callable[[Span], _Part], values: Floats, runs_each: int = 1
    ) -> Iterator[tuple[Span, _Part]]:
        members, rows, _ = values.shape
        points = max(self.simulator.batch_points // runs_each, 1)
        if 0 < members * rows <= points:
            return iter([(EVERYTHING, work(EVERYTHING))])
        batches = list(spans(members, rows, points))
        parts = threads.map_batches(work, batches, points * runs_each * self.working_bytes())
        return zip(batches, parts, strict=True)

    def _allocate(self, shape: tuple[int, ...], what: str) -> Floats:
        if (size := 8.0 * math.prod(shape)) > self._budget.bytes:
            self._budget.check_memory(size, f"{what}, of shape {shape},")
        return np.zeros(shape)


def _key_of(theta: Floats, X: Floats) -> Hashable:
    """An array with no columns has no bytes, so the lengths count too."""
    return len(theta), len(X), theta.tobytes(), X.tobytes()
