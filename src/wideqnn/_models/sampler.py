"""Measured bits, by the cheaper of two exact methods.

One computes every outcome's probability from a whole state or density matrix, and then draws any
number of shots for next to nothing. The other follows each shot's trajectory, on a state of only the
qubits that are in play.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from wideqnn._arrays import Array, Floats, Ints
from wideqnn._budget import Budget
from wideqnn._circuit.frozen import FrozenCircuit
from wideqnn._compile.costs import OPERATIONS_PER_SECOND
from wideqnn._errors import RAISE_MEMORY, RAISE_OPERATIONS, TooCostlyError, UnsupportedError
from wideqnn._evaluate.batches import spans
from wideqnn._sampling.draws import draw_bits
from wideqnn._sampling.trajectories import MOST_LIVE_QUBITS, Trajectories

# In operations. Trajectories are not planned where a whole state takes less than that would.
_COST_OF_PLANNING_A_GATE = 1e5
_COST_PER_BIT = 12
_PROBABILITIES_AT_A_TIME = 1 << 18
_CLIFFORD_ADVICE = (
    " Its gates are all Clifford gates, so use Stim or Aer's stabilizer method, which sample those "
    "at any width."
)


class _Choice(NamedTuple):
    cost: float  # the operations for one point, or infinity if no method fits in memory
    trajectories: Trajectories | None


class BitSampler:
    """Measures some distinct qubits of a circuit in the computational basis."""

    def __init__(self, circuit: FrozenCircuit, qubits: Sequence[int], budget: Budget) -> None:
        self._circuit, self._qubits = _past_of(circuit, np.array(qubits, int))
        self._budget = budget
        self._latest: tuple[int, _Choice] | None = None

    def cost(self, shots: int) -> float:
        """About how many operations one point takes. It is infinite if they do not fit in memory."""
        return self._choice(shots).cost

    def bits(self, theta: Floats, X: Floats, shots: int, rng: np.random.Generator) -> Array:
        """(S, n, shots, qubits), as int8."""
        shape = (len(theta), len(X), shots, len(self._qubits))
        self._budget.check_memory(math.prod(shape), "The samples", "Use fewer shots or rows")
        bits = np.empty(shape, np.int8)
        if not bits.size:
            return bits
        cost, trajectories = self._choice(shots)
        if cost > self._budget.operations:
            raise self._refusal(shots, cost)
        keys = rng.integers(1 << 63, size=shape[:2])
        if trajectories is not None:
            trajectories.fill(bits, theta, X, keys, self._budget.bytes)
            return bits
        points = _PROBABILITIES_AT_A_TIME // max(1 << shape[3], shots) + 1
        for members, rows in spans(len(theta), len(X), points):
            chances = self._probabilities.values(theta[members], X[rows]).reshape(-1, 1 << shape[3])
            draw_bits(
                chances, keys[members, rows].ravel(), bits[members, rows].reshape(-1, *shape[2:])
            )
        return bits

    def _choice(self, shots: int) -> _Choice:
        if (latest := self._latest) is None or latest[0] != shots:
            self._latest = latest = (shots, self._cheaper(shots))
        return latest[1]

    def _cheaper(self, shots: int) -> _Choice:
        choice = _Choice(math.inf, None)
        if self._probabilities is not None:
            cost = self._probabilities.seconds * OPERATIONS_PER_SECOND
            choice = _Choice(cost + _COST_PER_BIT * shots * len(self._qubits), None)
            if cost < _COST_OF_PLANNING_A_GATE * len(self._circuit.gates):
                return choice
        try:
            trajectories = self._trajectories
        except UnsupportedError:
            return choice
        if trajectories.memory(shots) > self._budget.bytes:
            return choice
        return min(choice, _Choice(trajectories.cost(shots), trajectories), key=lambda c: c.cost)

    @cached_property
    def _probabilities(self) -> Any:
        return None

    @cached_property
    def _trajectories(self) -> Trajectories:
        return Trajectories(self._circuit, self._qubits)

    def _refusal(self, shots: int, cost: float) -> TooCostlyError:
        trajectories = self._trajectories
        live = trajectories.live_qubits
        problem = (
            f"Drawing {shots:,} shots of {len(self._qubits):,} qubits needs a state of {live:,} of "
            "them at once, and would take "
        )
        if math.isinf(cost):
            problem += "more memory than the budget has."
        else:
            problem += (
                f"about {cost:.1e} operations, over the budget of {self._budget.operations:.1e}."
            )
        problem += (
            _CLIFFORD_ADVICE
            if trajectories.is_clifford
            else " Use fewer layers or shots, or measure fewer qubits."
        )
        remedies = [RAISE_MEMORY if math.isinf(cost) else RAISE_OPERATIONS]
        return TooCostlyError(problem, *remedies * (live <= MOST_LIVE_QUBITS))


def _past_of(circuit: FrozenCircuit, qubits: Ints) -> tuple[FrozenCircuit, Ints]:
    """The gates that can affect some qubits, on just their own qubits, and where those now are."""
    if len(qubits) == circuit.num_qubits:
        return circuit, qubits
    needed = set(qubits.tolist())
    starts = circuit.qubit_starts().tolist()
    listed = circuit.qubits.tolist()
    kept = []
    for gate in reversed(range(len(circuit.gates))):
        if not needed.isdisjoint(own := listed[starts[gate] : starts[gate + 1]]):
            needed.update(own)
            kept.append(gate)
    past = circuit.take(np.array(kept[::-1], int))
    used = np.array(sorted(needed), int)
    renumbered = np.searchsorted(used, past.qubits).astype(past.qubits.dtype)
    return past._replace(num_qubits=len(used), qubits=renumbered), np.searchsorted(used, qubits)
