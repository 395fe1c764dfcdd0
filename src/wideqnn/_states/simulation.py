"""States with their global phase, and measured bit strings."""

from collections.abc import Iterator

import numpy as np

from wideqnn._arrays import Array, Floats
from wideqnn._backends.cpu import threads
from wideqnn._budget import Budget
from wideqnn._circuit.frozen import FrozenCircuit
from wideqnn._circuit.observables import Projector, read_observables
from wideqnn._compile.program import make_program
from wideqnn._errors import TooCostlyError
from wideqnn._evaluate.batches import spans
from wideqnn._evaluate.outcomes import Outcomes
from wideqnn._states.steps import SECONDS_PER_AMPLITUDE, Steps, has_noise, run
from wideqnn._states.sweep import Sweep

_BATCH_AMPLITUDES = 1 << 21
_MOST_NOISY_QUBITS = 8
_ALWAYS_DENSE_QUBITS = 16


def check_states(circuit: FrozenCircuit, count: float, budget: Budget) -> None:
    """Refuse this many dense states if they would not fit."""
    size = 16.0 * max(count, 1) * 2.0 ** min(circuit.num_qubits, 900)
    what = f"{'The states' if count > 1 else 'A state'} of {circuit.num_qubits:,} qubits"
    budget.check_memory(size, what, "Use fewer qubits" + " or rows" * (count > 1))


class Simulator:
    """Qubit 0 is the low bit of an amplitude's index, as in Qiskit."""

    def __init__(self, circuit: FrozenCircuit, budget: Budget, purpose: str) -> None:
        check_states(circuit, 1, budget)
        self._circuit = circuit
        self._budget = budget
        self._steps = Steps(circuit, purpose)
        self._size = 1 << circuit.num_qubits
        count = len(self._steps.kinds)
        budget.check_operations(4.0 * count * self._size, "A state")
        self._masks = self._steps.masks(np.arange(count), np.arange(circuit.num_qubits))
        self.seconds = SECONDS_PER_AMPLITUDE * count * self._size

    def states(self, theta: Floats, X: Floats) -> Array:
        """(S, n, 2^q)."""
        check_states(self._circuit, len(theta) * len(X), self._budget)
        states = np.empty((len(theta), len(X), self._size), complex)
        points = max(_BATCH_AMPLITUDES // (self._size + len(self._masks)), threads.get_threads())
        for members, rows in spans(len(theta), len(X), points):
            values = self._steps.evaluate(theta[members], X[rows])
            block = states[members, rows].reshape(len(values), self._size)
            self._steps.write_starts(values, block)
            self._run(values, block)
        return states

    def evolved(self, vectors: Array, theta: Floats, x: Floats) -> Array:
        """These vectors (k, 2^q), which are overwritten, after the gates at one point."""
        self._run(self._steps.evaluate(theta[None], x[None]), vectors)
        return vectors

    def _run(self, values: Floats, states: Array) -> None:
        """`values` has a row for each state, or one for all."""

        def work(start: int, stop: int) -> None:
            for point in range(start, stop):
                run(states[point], self._masks, values[point % len(values)], False)

        threads.split(work, len(states), self.seconds * len(states))

    def probabilities(self, theta: Floats, X: Floats) -> Iterator[Floats]:
        """The probability of each basis state, for each member and input in turn."""
        points = max(_BATCH_AMPLITUDES // self._size, 1)
        for members, rows in spans(len(theta), len(X), points):
            for state in self.states(theta[members], X[rows]).reshape(-1, self._size):
                yield state.real**2 + state.imag**2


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
    dense_seconds = SECONDS_PER_AMPLITUDE * len(circuit.gates) * 2.0 ** min(qubits, 900)
    fits = 32 * 2.0 ** min(qubits, 900) <= budget.bytes
    if sweep and (not fits or shots * sweep.seconds < dense_seconds):
        swept = [sweep.bits(member, x, shots, rng) for member in theta for x in X]
        return np.array(swept, np.int8).reshape(len(theta), len(X), shots, qubits)
    source: Simulator | Outcomes | None = None
    if not has_noise(circuit):
        source = Simulator(circuit, budget, "Sampling")
    elif qubits <= _MOST_NOISY_QUBITS:
        everything = read_observables(Projector("0" * qubits), qubits)
        source = Outcomes.if_small(make_program(circuit, everything))
    if source is None:
        raise TooCostlyError(
            f"With noise, at most {_MOST_NOISY_QUBITS} qubits can be sampled, not {qubits:,}. "
            "For the values of a wider circuit under finite shots, call the network with shots."
        )
    bits = np.empty((points, shots, qubits), np.int8)
    for point, probabilities in enumerate(source.probabilities(theta, X)):
        totals = np.cumsum(np.maximum(probabilities, 0))
        drawn = np.searchsorted(totals, totals[-1] * rng.random(shots), side="right")
        if isinstance(source, Simulator):
            bits[point] = drawn[:, None] >> np.arange(qubits) & 1
        else:
            bits[point] = source.bits[drawn]
    return bits.reshape(len(theta), len(X), shots, qubits)
