"""Probabilities, states and density matrices as functions of the weights and inputs."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._budget import Budget
from wideqnn._circuit.frozen import FrozenCircuit
from wideqnn._errors import UnsupportedError
from wideqnn._evaluate.cotangent import Cotangent, fixed
from wideqnn._models.higher.differences import CircuitFunction
from wideqnn._models.shapes import Shapes
from wideqnn._states.evaluator import StateEvaluator
from wideqnn._states.readouts import Amplitudes, DensityMatrix, Probabilities, Readout
from wideqnn._states.steps import require_pure


class StateFunction(CircuitFunction):
    """What a readout gives of a circuit's whole state, which must fit the memory budget."""

    kind = "function of a state"

    def __init__(
        self, circuit: FrozenCircuit, make_readout: Callable[[bool], Readout], budget: Budget | None
    ) -> None:
        budget = budget or Budget()
        self.circuit = circuit
        self._make_readout = make_readout
        self._evaluator = StateEvaluator(circuit, make_readout, budget)
        leaves = range(circuit.num_weights, circuit.num_weights + circuit.num_inputs)
        names = tuple(map(circuit.name_of, leaves))
        super().__init__(
            Shapes(circuit.num_weights, names, self._evaluator.num_outputs, True), budget
        )
        self.seconds = self._evaluator.seconds_of("values")  # for one point

    def with_circuit(self, circuit: FrozenCircuit) -> "StateFunction":
        """The same readout of another circuit on the same qubits."""
        return StateFunction(circuit, self._make_readout, self.budget)

    def draw(self, rng: np.random.Generator, size: int) -> Floats:
        raise UnsupportedError(f"A {self.kind} has no distribution for its weights.")

    def values(self, theta: Floats, X: Floats) -> Floats:
        return self._evaluator.values(theta, X)

    def jacobian(self, theta: Floats, X: Floats) -> tuple[Floats, Floats]:
        return self._evaluator.jacobian(theta, X)[:2]

    def gradient(self, theta: Floats, X: Floats, cotangent: Cotangent) -> tuple[Floats, Floats]:
        return self._evaluator.gradient(theta, X, cotangent)[:2]

    def pull_back(
        self, theta: Floats, X: Floats, cotangent: Floats, by_inputs: bool
    ) -> tuple[Floats, Floats]:
        evaluator = self._evaluator.with_inputs if by_inputs else self._evaluator
        return evaluator.gradient(theta, X, fixed(cotangent))[1:]

    def gradient_seconds(self, rows: int) -> float:
        return rows * self._evaluator.seconds


def probabilities_of(
    circuit: FrozenCircuit, qubits: Sequence[int], budget: Budget | None = None
) -> StateFunction:
    """Its outputs are the outcomes of these qubits. The first is the low bit."""
    return StateFunction(circuit, partial(Probabilities, list(qubits), circuit.num_qubits), budget)


def state_of(
    circuit: FrozenCircuit, qubits: Sequence[int] | None = None, budget: Budget | None = None
) -> StateFunction:
    """Its outputs are the amplitudes' real and imaginary parts in turn, with the global phase.

    `qubits` lists them all, from the low bit of the index to the high one.
    """
    require_pure(circuit, "A state vector")
    order = range(circuit.num_qubits) if qubits is None else list(qubits)
    return StateFunction(circuit, partial(Amplitudes, order), budget)


def density_matrix_of(
    circuit: FrozenCircuit, qubits: Sequence[int], budget: Budget | None = None
) -> StateFunction:
    """Its outputs are these qubits' matrix, row by row, with real and imaginary parts in turn."""
    return StateFunction(circuit, partial(DensityMatrix, list(qubits), circuit.num_qubits), budget)
