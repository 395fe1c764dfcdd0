"""A state's derivatives by every weight, for the quantum metric and the Fisher information."""

from collections.abc import Iterator

import numpy as np

from wideqnn._arrays import Array, Floats, Ints
from wideqnn._backends import threads
from wideqnn._budget import Budget
from wideqnn._circuit.frozen import FrozenCircuit
from wideqnn._compile.costs import OPERATIONS_PER_SECOND
from wideqnn._evaluate.batches import spans
from wideqnn._jit import hot
from wideqnn._states.gates import COST_PER_AMPLITUDE, apply_generator, run
from wideqnn._states.simulation import check_states
from wideqnn._states.steps import steps_of

_DERIVATIVE_AMPLITUDES = 1 << 16  # A batch stays in the cache.


class Tangents:
    """Each branches off after its rotation, so the circuit is run a step at a time."""

    def __init__(self, circuit: FrozenCircuit, budget: Budget, purpose: str) -> None:
        check_states(circuit, 1, budget)
        self._circuit = circuit
        self._budget = budget
        self._steps = steps_of(circuit, purpose)
        self._size = 1 << circuit.num_qubits
        self._masks = self._steps.all_masks
        self._seconds = COST_PER_AMPLITUDE * len(self._masks) * self._size / OPERATIONS_PER_SECOND

    def derivatives(self, theta: Floats, X: Floats) -> Iterator[tuple[slice, Array, Array]]:
        """For each batch, its members, their states (S, n, 2^q) and i·∂ψ, (P, S, n, 2^q).

        The derivatives leave out those of global phases.
        """
        steps = self._steps
        vectors = max(len(steps.trained), steps.num_weights) + 1
        check_states(self._circuit, 2 * vectors, self._budget)
        operations = 2.0 * len(steps.trained) * len(self._masks) * self._size
        self._budget.check_operations(operations, "The derivatives of a state")
        points = max(_DERIVATIVE_AMPLITUDES // (vectors * self._size), 1)
        for members, rows in spans(len(theta), len(X), points):
            states, by_angle = self._by_angles(steps.evaluate(theta[members], X[rows]))
            shape = (len(theta[members]), len(X[rows]), self._size)
            if steps.fixed_jacobian is not None:
                parts = by_angle.reshape(len(by_angle), states.size).view(float)
                by_weight = (steps.fixed_jacobian @ parts).view(complex)
            else:
                jacobians = (
                    steps.angle_jacobian(own, x) for own in theta[members] for x in X[rows]
                )
                by_weight = np.stack(
                    [J.T @ by_angle[:, i] for i, J in enumerate(jacobians)], axis=1
                )
            yield members, states.reshape(shape), by_weight.reshape(steps.num_weights, *shape)

    def _by_angles(self, values: Floats) -> tuple[Array, Array]:
        """The states (points, 2^q), and i·∂ψ for each trained angle, (angles, points, 2^q)."""
        steps = self._steps
        turns = steps.turns(values)
        states = np.empty((len(values), self._size), complex)
        steps.write_starts(values, states)
        vectors = np.empty((len(steps.trained), *states.shape), complex)
        # A large state goes through a few trained rotations at a time, so that Ctrl-C need not wait.
        count = self._count_at_a_time(len(steps.trained))
        done = 0
        for first in range(0, len(steps.trained), count):
            trained = steps.trained[first : first + count]
            _branch(states, vectors[first : first + count], self._masks, done, trained, turns)
            done = int(trained[-1]) + 1
        self._run_from(done, states, turns)

        def work(start: int, stop: int) -> None:
            for step, own in zip(steps.trained[start:stop], vectors[start:stop], strict=True):
                self._run_from(step + 1, own, turns)

        threads.split(work, len(vectors), self._seconds * len(vectors) * len(states) / 2)
        return states, vectors

    def _run_from(self, first_step: int, states: Array, turns: Array) -> None:
        """Run the remaining steps, few enough at a time that Ctrl-C need not wait."""
        count = self._count_at_a_time(len(self._masks))
        for first in range(first_step, len(self._masks), count):
            threads.stop_if_abandoned()
            _run_each(states, self._masks[first : first + count], turns)

    def _count_at_a_time(self, total: int) -> int:
        """How many make one task, of `total` like pieces of the work on one state."""
        return total // int(1 + self._seconds / threads.LONGEST_TASK_SECONDS) + 1


@hot
def _run_each(states: Array, masks: Ints, turns: Array) -> None:
    for point in range(len(states)):
        run(states[point], masks, turns[point], False)


@hot
def _branch(
    states: Array, vectors: Array, masks: Ints, first_step: int, trained: Ints, turns: Array
) -> None:
    """Run the states through the `trained` steps. Just after each, a rotation about P, keep Pψ/2."""
    for point in range(len(states)):
        state = states[point]
        done = first_step
        for index, step in enumerate(trained):
            run(state, masks[done : step + 1], turns[point], False)
            done = step + 1
            vector = vectors[index, point]
            for place in range(len(state)):
                vector[place] = state[place]
            apply_generator(vector, masks[step], 0.5)
