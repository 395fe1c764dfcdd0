"""Every mask at once: the correlators are the Walsh-Hadamard transform of the probabilities."""

from abc import abstractmethod
from collections.abc import Callable

import numpy as np

from wideqnn._arrays import Floats, Ints, totals_by
from wideqnn._budget import Budget
from wideqnn._circuit.blocks import walsh
from wideqnn._circuit.frozen import FrozenCircuit
from wideqnn._models.correlators.commuting import CommutingGates
from wideqnn._models.correlators.masks import Draws, Masks, Method
from wideqnn._models.state_function import probabilities_of

PullBack = Callable[[Floats], Floats]
_NO_INPUTS = np.empty((1, 0))
_BYTES_PER_OUTCOME = 128  # in all the arrays of a gradient


def correlators_of(probabilities: Floats) -> Floats:
    """Entry a is ⟨Z_a⟩. The transform is its own transpose, so it also pulls derivatives back."""
    return len(probabilities) * walsh(probabilities)


class WholeState(Method):
    def __init__(self, qubits: int, budget: Budget) -> None:
        size = _BYTES_PER_OUTCOME * 2.0 ** min(qubits, 900)
        budget.check_memory(size, f"The state of {qubits:,} qubits", "Use another method")
        self._size = 1 << qubits

    @abstractmethod
    def _probabilities(self, theta: Floats) -> tuple[Floats, PullBack]:
        """The probabilities, with qubit 0 as the low bit of their index."""

    def every_mask(self, theta: Floats) -> tuple[Floats, PullBack]:
        """The correlators by `Masks.as_integers`, and the gradient for any cotangent of them."""
        probabilities, pull_back = self._probabilities(theta)
        return correlators_of(probabilities), lambda cotangent: pull_back(correlators_of(cotangent))

    def draw(self, theta: Floats, masks: Masks, count: int, rng: np.random.Generator) -> Draws:
        values, pull_back = self.every_mask(theta)
        places = masks.as_integers()
        return Draws.exact(values[places], lambda c: pull_back(totals_by(places, c, self._size)))

    def entries(self, sizes: Ints, count: int) -> Ints:
        return np.zeros_like(sizes)


class SimulatedState(WholeState):
    """For any gates and noise."""

    def __init__(self, circuit: FrozenCircuit, budget: Budget) -> None:
        super().__init__(circuit.num_qubits, budget)
        self._function = probabilities_of(circuit, list(range(circuit.num_qubits)), budget)

    def _probabilities(self, theta: Floats) -> tuple[Floats, PullBack]:
        def pull_back(cotangent: Floats) -> Floats:
            arguments = (theta[None], _NO_INPUTS, cotangent[None, None])
            return self._function.pull_back(*arguments, by_inputs=False)[0][0]

        return self._function.values(theta[None], _NO_INPUTS)[0, 0], pull_back


class CommutingState(WholeState):
    """Commuting gates are diagonal after a transform, so their number adds nothing to the cost."""

    def __init__(self, gates: CommutingGates, budget: Budget) -> None:
        super().__init__(gates.num_qubits, budget)
        self._gates = gates
        self._places = gates.generators.as_integers()

    def _probabilities(self, theta: Floats) -> tuple[Floats, PullBack]:
        angles, to_weights = self._gates.angles(theta)
        diagonal = np.exp(-0.5j * correlators_of(totals_by(self._places, angles, self._size)))
        state = walsh(diagonal)

        def pull_back(cotangent: Floats) -> Floats:
            by_phases = (walsh(cotangent * state.conj()) * diagonal).imag
            return to_weights(correlators_of(by_phases)[self._places])

        return state.real**2 + state.imag**2, pull_back
