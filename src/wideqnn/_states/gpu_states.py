"""Whole states of a small circuit on the GPU, and derivatives of quadratic forms in them."""

from functools import partial

import numpy as np

from wideqnn._arrays import Array, Floats, moved_like, on_host
from wideqnn._backends.cpu.states import NO_STATES
from wideqnn._backends.protocol import ArrayBackend, Batch, Table
from wideqnn._budget import Budget
from wideqnn._circuit.frozen import FrozenCircuit
from wideqnn._circuit.gates import Kind
from wideqnn._circuit.observables import read_observables
from wideqnn._compile.cones import Side, Tiles, Walker
from wideqnn._compile.dense.basis import Basis, StoredBasis, start_generators
from wideqnn._compile.dense.recipe import compile_dense
from wideqnn._compile.planner import Group
from wideqnn._compile.program import make_program
from wideqnn._evaluate.batches import Execute, Span
from wideqnn._evaluate.cross_check import CrossCheck
from wideqnn._evaluate.evaluator import Evaluator
from wideqnn._evaluate.layout import BufferLayout
from wideqnn._evaluate.memory import check_room
from wideqnn._states.simulation import Simulator

MOST_STATE_QUBITS = 14


class GpuStates:
    """For a circuit of gates alone, on at most MOST_STATE_QUBITS qubits.

    Qubit 0 is the low bit of an amplitude's index, and each state has an arbitrary global phase.
    Row i may start from `starts[i]`. Results are left where theta is.
    """

    def __init__(self, circuit: FrozenCircuit, budget: Budget, backend: ArrayBackend) -> None:
        qubits = circuit.num_qubits
        # Measuring X and Z everywhere keeps every gate in the cone, and shows where swaps end.
        everything = {f"{letter}{qubit}": 1.0 for letter in "XZ" for qubit in range(qubits)}
        program = make_program(circuit, read_observables(everything, qubits))
        walker = Walker(program.ops, qubits, program.source)
        terms = program.terms
        ops = walker.cones(Tiles.whole(terms, Side.LEFT)).ops
        shape = walker.shapes[0]
        recipe = compile_dense(shape, backend.costs.dense, True)
        one = np.ones(1, int)
        group = Group(recipe, recipe.cost, 0 * one, ops[None, recipe.slots["op"]], one, qubits, 0)

        pieces = shape[shape["kind"] == Kind.TERM]
        term_ops = ops[pieces["op"]]
        end_wires, start_wires = np.empty((2, qubits), int)
        end_wires[(term_ops - terms[0]) % qubits] = pieces["wire"]
        start_wires[program.ops.wires[program.ops.starts[term_ops]]] = pieces["wire"]
        at_start = Basis.of(start_generators(recipe.frame.bit_of_wire[start_wires])).all_paulis()
        at_end = Basis.of(recipe.frame.bases[-1][[*end_wires, -1]]).all_paulis()
        basis = StoredBasis(at_start[:, 0], at_end[:, 0], np.array([1, -1j, -1, 1j])[at_end[:, 2]])

        (placement,) = BufferLayout(program, [group]).placements()[recipe.engine]
        self._executor = backend.state_executor(placement, program.factors, basis)
        self.evaluator = Evaluator(program, [group], 1, budget, backend)
        self._check = CrossCheck(partial(Simulator, circuit, budget, None, keeps_phase=False))
        self._size = 1 << qubits
        self.budget = budget
        self.backend = backend
        self.seconds = self.evaluator.seconds

    def states(self, theta: Floats, X: Floats, starts: Array = NO_STATES) -> Array:
        """The final states, (S, n, 2^q)."""
        place = self.backend.place
        shape = (len(theta), len(X), self._size)
        size = 16.0 * len(theta) * len(X) * self._size
        check_room(size, "The states", "Use fewer rows at a time", self.budget, self.backend)
        states = self.backend.xp.empty(shape, complex)
        self.evaluator.values_by(self._exchanging(starts, states), place(theta), place(X), 1.0)
        if states.size:

            def pairs(cpu: Simulator) -> list[tuple[Array, Array]]:
                found = on_host(states[-1:, -1:])
                expected = cpu.states(*map(on_host, (theta[-1:], X[-1:], starts[-1:])))
                return [(found, expected * np.exp(1j * np.angle(np.vdot(expected, found))))]

            self._check.once("states", pairs)
        return moved_like(theta, states)

    def pull_back(
        self, theta: Floats, X: Floats, starts: Array, states: Array, adjoints: Array
    ) -> Floats:
        """The gradient (S, P) of Σ_rows ⟨ψ|R|ψ⟩, given the final `states` ψ and `adjoints` = Rψ."""
        if adjoints.size:
            last = (theta[-1:], X[-1:], starts[-1:], states[-1:, -1:], adjoints[-1:, -1:])
            self._check.once(
                "pull_back",
                lambda cpu: [(self._pull_back(*last), cpu.pull_back(*map(on_host, last)))],
            )
        return moved_like(theta, self._pull_back(theta, X, starts, states, adjoints))

    def _pull_back(
        self, theta: Floats, X: Floats, starts: Array, states: Array, adjoints: Array
    ) -> Floats:
        place = self.backend.place
        ends = (self.backend.xp.ascontiguousarray(place(each)) for each in (states, adjoints))
        execute = self._exchanging(starts, *ends)
        return self.evaluator.gradient_by(execute, place(theta), place(X), _ones, 1.0)[1]

    def _exchanging(self, starts: Array, states: Array, adjoints: Array | None = None) -> Execute:
        starts = self.backend.place(starts)

        def execute(batch: Batch, table: Table, derivatives: bool, span: Span) -> None:
            part = (span.members, span.rows)
            finals = states[part].reshape(batch.points, -1)
            of_finals = None if adjoints is None else adjoints[part].reshape(batch.points, -1)
            self._executor.run(batch, table, starts[span.rows], finals, of_finals)

        return execute


def _ones(values: Floats, members: slice, rows: slice) -> Floats:
    return np.ones_like(values)
