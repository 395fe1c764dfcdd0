"""States with their global phase, and measured bit strings."""

from collections.abc import Iterator

import numpy as np

from wideqnn._arrays import Array, Floats, Ints
from wideqnn._backends import threads
from wideqnn._backends.cpu.backend import CPU_BACKEND
from wideqnn._budget import Budget
from wideqnn._circuit.frozen import FrozenCircuit
from wideqnn._circuit.observables import Projector, read_observables
from wideqnn._compile.costs import OPERATIONS_PER_SECOND
from wideqnn._compile.program import make_program
from wideqnn._errors import TooCostlyError
from wideqnn._evaluate.batches import spans
from wideqnn._evaluate.outcomes import Outcomes
from wideqnn._jit import hot
from wideqnn._states.gates import COST_PER_AMPLITUDE, apply_generator, run
from wideqnn._states.steps import has_noise, steps_of
from wideqnn._states.sweep import Sweep

_BATCH_AMPLITUDES = 1 << 21
_DERIVATIVE_AMPLITUDES = 1 << 16  # A batch stays in the cache.
_MOST_NOISY_QUBITS = 8
_ALWAYS_DENSE_QUBITS = 16


def state_bytes(circuit: FrozenCircuit) -> float:
    return 16 * 2.0 ** min(circuit.num_qubits, 900)


def check_states(circuit: FrozenCircuit, count: float, budget: Budget) -> None:
    """Refuse this many dense states if they would not fit."""
    size = max(count, 1) * state_bytes(circuit)
    what = f"{'The states' if count > 1 else 'A state'} of {circuit.num_qubits:,} qubits"
    budget.check_memory(size, what, "Use fewer qubits" + " or rows" * (count > 1))


class Simulator:
    """Qubit 0 is the low bit of an amplitude's index, as in Qiskit."""

    def __init__(self, circuit: FrozenCircuit, budget: Budget, purpose: str) -> None:
        check_states(circuit, 1, budget)
        self._circuit = circuit
        self._budget = budget
        self._steps = steps_of(circuit, purpose)
        self._size = 1 << circuit.num_qubits
        count = len(self._steps.kinds)
        budget.check_operations(4.0 * count * self._size, "A state")
        self._masks = self._steps.all_masks
        self.cost = COST_PER_AMPLITUDE * count * self._size
        self._seconds = self.cost / OPERATIONS_PER_SECOND

    def states(self, theta: Floats, X: Floats) -> Array:
        """(S, n, 2^q)."""
        check_states(self._circuit, len(theta) * len(X), self._budget)
        states = np.empty((len(theta), len(X), self._size), complex)
        points = max(_BATCH_AMPLITUDES // (self._size + len(self._masks)), threads.get_threads())
        for members, rows in spans(len(theta), len(X), points):
            values = self._steps.evaluate(theta[members], X[rows])
            block = states[members, rows].reshape(len(values), self._size)
            self._steps.write_starts(values, block)
            self._run(self._steps.turns(values), block)
        return states

    def _run(self, turns: Array, states: Array) -> None:
        def work(start: int, stop: int) -> None:
            self._run_from(0, states[start:stop], turns[start:stop])

        threads.split(work, len(states), self._seconds * len(states))

    def _run_from(self, first_step: int, states: Array, turns: Array) -> None:
        """Run the remaining steps, few enough at a time that Ctrl-C need not wait."""
        count = self._count_at_a_time(len(self._masks))
        for first in range(first_step, len(self._masks), count):
            threads.stop_if_abandoned()
            _run_each(states, self._masks[first : first + count], turns)

    def _count_at_a_time(self, total: int) -> int:
        """How many make one task, of `total` like pieces of the work on one state."""
        return total // int(1 + self._seconds / threads.LONGEST_TASK_SECONDS) + 1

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

    def probabilities(self, theta: Floats, X: Floats) -> Iterator[Floats]:
        """The probability of each basis state, for each member and input in turn."""
        points = max(_BATCH_AMPLITUDES // self._size, 1)
        for members, rows in spans(len(theta), len(X), points):
            for state in self.states(theta[members], X[rows]).reshape(-1, self._size):
                yield state.real**2 + state.imag**2

    def bits(self, theta: Floats, x: Floats, shots: int, rng: np.random.Generator) -> Array:
        """The outcomes at one point, (shots, qubits)."""
        (probabilities,) = self.probabilities(theta[None], x[None])
        return _bits_of(_draw_basis_states(probabilities, shots, rng), self._circuit.num_qubits)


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


def sample_bits(
    circuit: FrozenCircuit,
    budget: Budget,
    theta: Floats,
    X: Floats,
    shots: int,
    rng: np.random.Generator,
) -> Array:
    """Every qubit measured in the computational basis, (S, n, shots, qubits)."""
    qubits = circuit.num_qubits
    points = len(theta) * len(X)
    budget.check_memory((points + 16.0) * shots * qubits, "The samples", "Use fewer shots or rows")
    sweep = Sweep.of(circuit, list(range(qubits))) if qubits > _ALWAYS_DENSE_QUBITS else None
    dense_cost = COST_PER_AMPLITUDE * len(circuit.gates) * 2.0 ** min(qubits, 900)
    fits = 2 * state_bytes(circuit) <= budget.bytes
    if sweep and (not fits or shots * sweep.cost < dense_cost):
        budget.check_operations(shots * sweep.operations, f"Drawing {shots:,} shots")
        swept = [sweep.bits(member, x, shots, rng) for member in theta for x in X]
        return np.array(swept, np.int8).reshape(len(theta), len(X), shots, qubits)
    source: Simulator | Outcomes | None = None
    if not has_noise(circuit):
        source = Simulator(circuit, budget, "Sampling")
    elif qubits <= _MOST_NOISY_QUBITS:
        everything = read_observables(Projector("0" * qubits), qubits)
        backend = CPU_BACKEND.with_workspace(budget)
        source = Outcomes.if_small(make_program(circuit, everything), backend)
    if source is None:
        raise TooCostlyError(
            f"With noise, at most {_MOST_NOISY_QUBITS} qubits can be sampled, not {qubits:,}. "
            "For the values of a wider circuit under finite shots, call the network with shots."
        )
    bits = np.empty((points, shots, qubits), np.int8)
    for point, probabilities in enumerate(source.probabilities(theta, X)):
        drawn = _draw_basis_states(probabilities, shots, rng)
        bits[point] = (
            _bits_of(drawn, qubits) if isinstance(source, Simulator) else source.bits[drawn]
        )
    return bits.reshape(len(theta), len(X), shots, qubits)


def _draw_basis_states(probabilities: Floats, shots: int, rng: np.random.Generator) -> Ints:
    totals = np.cumsum(np.maximum(probabilities, 0))
    drawn = np.empty(shots, "<i8")
    _search(totals, totals[-1] * rng.random(shots), drawn)
    return drawn


def _bits_of(basis_states: Ints, qubits: int) -> Array:
    octets = basis_states.view(np.uint8).reshape(len(basis_states), 8)
    return np.unpackbits(octets, axis=1, count=qubits, bitorder="little")


@hot
def _search(totals: Floats, levels: Floats, places: Ints) -> None:
    """As `np.searchsorted(totals, levels, "right")`, which takes six to seven times as long.

    All levels are bisected in step, so the processor has no branch to predict.
    """
    for index in range(len(levels)):
        places[index] = 0
    remaining = len(totals)
    while remaining > 1:
        half = remaining >> 1
        for index in range(len(levels)):
            places[index] += half * (totals[places[index] + half - 1] <= levels[index])
        remaining -= half
