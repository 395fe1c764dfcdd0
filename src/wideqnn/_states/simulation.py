"""Whole states on the CPU, with the dense engine's loops and with no plan."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Array, Floats, Ints
from wideqnn._backends.cpu.costs import COSTS, VALUE_SHARE_OF_DENSE
from wideqnn._backends.cpu.states import NO_STATES, Backward, CpuStates, Forward
from wideqnn._backends.cpu.workspace import Workspace
from wideqnn._budget import Budget
from wideqnn._circuit.frozen import FrozenCircuit
from wideqnn._compile.dense.basis import Basis, start_generators, with_bra
from wideqnn._compile.dense.recomputation import stretches_to
from wideqnn._compile.dense.whole import WholeCircuit, compile_whole
from wideqnn._compile.formulas import ON_WEIGHTS, Formula, dependence
from wideqnn._evaluate.batches import spans
from wideqnn._states.starts import StartState
from wideqnn._states.steps import require_pure

_BATCH_AMPLITUDES = 1 << 16  # which the second-level cache holds


def state_bytes(circuit: FrozenCircuit) -> float:
    """Those of a density matrix, if the circuit has noise."""
    return 16 * 2.0 ** min(circuit.num_qubits * (1 + circuit.has_noise), 900)


def check_states(circuit: FrozenCircuit, count: float, budget: Budget) -> None:
    """Refuse this many dense states if they would not fit."""
    size = max(count, 1) * state_bytes(circuit)
    what = f"{'The states' if count > 1 else 'A state'} of {circuit.num_qubits:,} qubits"
    budget.check_memory(size, what, "Use fewer qubits" + " or rows" * (count > 1))


class Points(NamedTuple):
    """A batch of members and rows, with the values (rows, points) of the circuit's formula."""

    members: int
    rows: int
    values: Floats
    partials: Floats
    starts: Array  # Row i starts from `starts[i]`, unless that is NO_STATES.


class Simulator:
    """A state's index has the qubits in `order`, the low bit first. By default that is Qiskit's.

    A `purpose` is what the states are for, which rules out noise. With none, a noisy circuit's
    states are flat density matrices. Derivatives come for the `weights` and `inputs` that it reads.
    """

    def __init__(
        self,
        circuit: FrozenCircuit,
        budget: Budget,
        purpose: str | None,
        order: Sequence[int] | None = None,
        keeps_phase: bool = True,
    ) -> None:
        if purpose:
            require_pure(circuit, purpose)
        check_states(circuit, 1, budget)
        self._circuit = circuit
        self._budget = budget
        self.whole = whole = compile_whole(circuit, COSTS.dense, circuit.has_noise)
        self.size = 1 << whole.bits
        self.cost = VALUE_SHARE_OF_DENSE * whole.cost  # of one state, in operations
        self.seconds = COSTS.seconds_per_operation * whole.cost  # of one state and its undoing
        budget.check_operations(self.cost, "A state")

        self._phases = whole.phases if keeps_phase else whole.phases[:0]
        terms = [whole.slots, self._phases, *(each.amplitudes for each in whole.preparations)]
        self._dependence = dependence(circuit)
        nodes = np.concatenate([each["node"] for each in terms])
        self._formula = formula = Formula(circuit, nodes, self._dependence.depth)
        self.weights = formula.weights
        self.inputs = formula.inputs
        first, last = len(whole.slots), len(whole.slots) + len(self._phases)
        self._slot_rows = formula.root_rows[:first]
        self._phase_rows = formula.root_rows[first:last]
        self._start = StartState(whole.preparations, formula.root_rows[last:], whole.is_density)
        self._trains_start = bool((self._dependence.on[nodes[last:]] & ON_WEIGHTS).any())
        self._reads_start = bool(self._dependence.on[nodes[last:]].any())
        self.batch_points = max(_BATCH_AMPLITUDES // max(self.size, formula.num_rows // 8), 1)

        wires = [*(range(circuit.num_qubits) if order is None else order), -1]
        self._at_end = self._basis(whole.final_basis[wires])
        self._workspace = Workspace(budget.bytes)
        self._engine = self._make_engine(whole, self._start.qubits)
        self._stretches: dict[tuple[bool, bool], Ints] = {}

    def states(self, theta: Floats, X: Floats, starts: Array = NO_STATES) -> Array:
        """(S, n, amplitudes). Row i may start from `starts[i]`, in place of the circuit's own start."""
        check_states(self._circuit, len(theta) * len(X), self._budget)
        states = np.empty((len(theta), len(X), self.size), complex)
        for span in spans(len(theta), len(X), self._points_at_a_time):
            points = self.points(theta[span.members], X[span.rows], False, starts[span.rows])
            self.run(points, states[span].reshape(-1, self.size))
        return states

    def pull_back(
        self, theta: Floats, X: Floats, starts: Array, states: Array, adjoints: Array
    ) -> Floats:
        """The gradient (S, P) of Σ_rows ⟨ψ|R|ψ⟩, given the final `states` ψ and `adjoints` = Rψ."""
        of_read = np.zeros((len(theta), len(self.weights)))
        for span in spans(len(theta), len(X), self._points_at_a_time):
            points = self.points(theta[span.members], X[span.rows], True, starts[span.rows])
            finals, images = (
                np.ascontiguousarray(each[span]).reshape(-1, self.size)
                for each in (states, adjoints)
            )
            slopes, _ = self.undo(points, finals, images, by_inputs=False)
            of_read[span.members] += slopes.sum(axis=(1, 2))
        if of_read.shape == theta.shape:  # For many small members, scattering would take a tenth.
            return of_read
        gradient = np.zeros(theta.shape)
        gradient[:, self.weights] = of_read
        return gradient

    def points(
        self, theta: Floats, X: Floats, derivatives: bool = True, starts: Array = NO_STATES
    ) -> Points:
        partials = np.empty((2, self._formula.num_derived * derivatives, len(theta) * len(X)))
        values = self._formula.evaluate(theta, X, partials if derivatives else None)
        return Points(len(theta), len(X), values, partials, starts)

    def run(self, points: Points, states: Array | None = None) -> Array:
        """The final states (points, amplitudes), which go into `states` if that is given."""
        if states is None:
            states = np.empty((points.members * points.rows, self.size), complex)
        engine, forward = self._forward(points, states)
        engine.run(forward)
        if len(self._phases):
            states *= self._phase_factors(points)
        return states

    def undo(
        self, points: Points, states: Array, adjoints: Array, by_inputs: bool
    ) -> tuple[Floats, Floats]:
        """The derivatives by the `weights` and the `inputs`, each (S, n, adjoints of a point, ·).

        A point's adjoints are rows in turn. `readouts.py` says what they mean.
        """
        count = len(adjoints) // len(states)
        slopes = np.zeros((len(states), count, self._formula.num_rows))
        to_start = self._reads_start if by_inputs else self._trains_start
        engine, forward = self._forward(points, states)
        of_starts = np.empty((len(adjoints) * to_start, forward.starts.shape[1]), complex)
        stretches = self._stretches_for(engine, by_inputs, to_start)
        engine.run(
            forward, Backward(stretches, adjoints, slopes.reshape(len(adjoints), -1), of_starts)
        )
        if to_start:
            if len(self._phases):
                of_starts *= self._phase_factors(points).conj().repeat(count, axis=0)
            self._start.pull_back(points.values, of_starts.reshape(len(states), count, -1), slopes)
        if len(self._phases):
            turns = np.vecdot(adjoints.reshape(len(states), count, -1), states[:, None]).imag
            rates = np.bincount(self._phase_rows, self._phases["scale"], slopes.shape[2])
            slopes += turns[..., None] * rates
        of_weights, of_inputs = self._formula.pull_back(points.partials, slopes, by_inputs)
        shape = (points.members, points.rows, count)
        return (
            of_weights.reshape(*shape, of_weights.shape[2]),
            of_inputs.reshape(*shape, of_inputs.shape[2]),
        )

    @property
    def _points_at_a_time(self) -> int:
        """Where the caller holds all the states, only the formula's values need a bound."""
        return _BATCH_AMPLITUDES * 16 // self._formula.num_rows + 1

    @cached_property
    def _engine_from_anywhere(self) -> CpuStates:
        whole = compile_whole(self._circuit, COSTS.dense, self.whole.is_density, any_start=True)
        return self._make_engine(whole, np.arange(self._circuit.num_qubits))

    def _make_engine(self, whole: WholeCircuit, started: Ints) -> CpuStates:
        at_start = self._basis(start_generators(whole.bit_of_qubit[started]))
        return CpuStates(whole, self._slot_rows, (at_start, self._at_end), self._workspace)

    def _basis(self, generators: Ints) -> Basis:
        qubits = self._circuit.num_qubits
        return Basis.of(with_bra(generators, qubits) if self.whole.is_density else generators)

    def _forward(self, points: Points, states: Array) -> tuple[CpuStates, Forward]:
        if len(points.starts):
            return self._engine_from_anywhere, Forward(points.values, points.starts, states)
        return self._engine, Forward(points.values, self._start.at(points.values), states)

    def _phase_factors(self, points: Points) -> Array:
        """(points, 1)."""
        angles = self._phases["scale"] @ points.values[self._phase_rows]
        return np.exp(-0.5j * (angles + self._phases["offset"].sum()))[:, None]

    def _stretches_for(self, engine: CpuStates, by_inputs: bool, to_start: bool) -> Ints:
        """The gates are undone back to the first that has a wanted derivative."""
        key = (engine is self._engine, by_inputs)
        if key not in self._stretches:
            gates, slots = engine.circuit.gates, engine.circuit.slots
            on = self._dependence.on[slots["node"][gates["slot"][gates["varies"] > 0]]]
            wanted = np.flatnonzero(gates["varies"])[(on & ON_WEIGHTS > 0) | by_inputs]
            first = 0 if to_start else int(wanted.min(initial=len(gates)))
            self._stretches[key] = np.array(stretches_to(first, gates, np.abs(slots["offset"])))
        return self._stretches[key]
