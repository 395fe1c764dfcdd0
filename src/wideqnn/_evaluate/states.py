"""Whole states of a small circuit, and derivatives of quadratic forms in them."""

import copy

import numpy as np

from wideqnn._arrays import Array, Floats, Ints, moved_like
from wideqnn._backends.cpu import threads
from wideqnn._backends.cpu.batch import Batch
from wideqnn._backends.cpu.dense import (
    lane_layout,
    load_coefficients,
    reduce_lanes,
    scratch_sizes,
)
from wideqnn._backends.cpu.dense_ends import clear, place_of, prepare
from wideqnn._backends.cpu.dense_gates import HALF, apply_gates
from wideqnn._backends.cpu.vector import LANES
from wideqnn._budget import Budget
from wideqnn._circuit.frozen import FrozenCircuit
from wideqnn._circuit.gates import Kind
from wideqnn._circuit.observables import read_observables
from wideqnn._compile.cones import Side, Tiles, Walker
from wideqnn._compile.dense.frame import frame_circuit
from wideqnn._compile.dense.recipe import compile_dense, number_bits
from wideqnn._compile.factors import Table
from wideqnn._compile.planner import Group
from wideqnn._compile.program import make_program
from wideqnn._evaluate.evaluator import Evaluator
from wideqnn._jit import hot, int64

NO_STARTS = np.empty((0, 0), complex)


class States(Evaluator):
    """For a circuit of gates alone, on at most 14 qubits. Qubit 0 is the low bit of an amplitude's
    index, and each state has an arbitrary global phase. Row i may start from `starts[i]`."""

    def __init__(self, circuit: FrozenCircuit, budget: Budget) -> None:
        qubits = circuit.num_qubits
        # Measuring X and Z everywhere keeps every gate in the cone, and shows where swaps end.
        everything = {f"{letter}{qubit}": 1.0 for letter in "XZ" for qubit in range(qubits)}
        program = make_program(circuit, read_observables(everything, qubits))
        walker = Walker(program.ops, qubits, program.source)
        terms = program.terms
        cones = walker.cones(
            Tiles(np.array([0, len(terms)]), terms, np.full(len(terms), Side.LEFT))
        )
        shape = walker.shapes[0]
        self._recipe = compile_dense(walker.shapes[0], any_start=True)
        one = np.ones(1, int)
        group = Group(
            self._recipe, 0 * one, cones.ops[None, self._recipe.slots["op"]], one, qubits, 0
        )
        super().__init__(program, [group], 1, budget)
        self._tile = (
            group.factors(program)[0].astype(np.int32),
            self._recipe.slots["source"].copy(),
        )
        self._starts = self._exchanged = NO_STARTS
        _ = self._gradient  # so that each call's copy shares it

        pieces = shape[shape["kind"] == Kind.TERM]
        at_end, at_start = np.empty((2, qubits), int)
        at_end[(cones.ops[pieces["op"]] - terms[0]) % qubits] = pieces["wire"]
        at_start[program.ops.wires[program.ops.starts[cones.ops[pieces["op"]]]]] = pieces["wire"]
        self._basis = _basis(shape, at_start.tolist(), at_end.tolist())

    def states(self, theta: Floats, X: Floats, starts: Array = NO_STARTS) -> Array:
        """(S, n, 2^q)."""
        shape = (len(theta), len(X), 1 << self._recipe.bits)
        self.budget.check_memory(16.0 * np.prod(shape, dtype=float), "The states")
        states = self._xp.empty(shape, complex)
        self._exchanging(starts, states).values(theta, X)
        return moved_like(theta, states)

    def pull_back(self, theta: Floats, X: Floats, starts: Array, adjoints: Array) -> Floats:
        """The gradient (S, P) of Σ_rows ⟨ψ|R|ψ⟩, given `adjoints` = Rψ."""
        call = self._exchanging(starts, self._xp.ascontiguousarray(self._xp.asarray(adjoints)))
        return call.gradient(theta, X, lambda values, *_: np.ones_like(values))[1]

    def _exchanging(self, starts: Array, exchanged: Array) -> "States":
        call = copy.copy(self)
        call._starts = starts
        call._exchanged = exchanged
        return call

    def _execute(
        self, batch: Batch, table: Table, derivatives: bool, members: slice, rows: slice
    ) -> None:
        recipe = self._recipe
        points = batch.members * batch.inputs
        pad, vectors = lane_layout(recipe, batch)
        circuit = (recipe.gates, recipe.preparations)
        layout = (pad, vectors, recipe.angles, recipe.differentiated)
        ends = (
            np.ascontiguousarray(self._starts[rows]),
            self._exchanged[members, rows].reshape(points, -1),
        )

        def work(start: int, stop: int) -> None:
            scratch = tuple(
                threads.scratch(*item) for item in scratch_sizes(recipe, vectors).items()
            )
            indices = (np.empty((4, LANES + 1), np.int64), np.empty(64, np.int64))
            _run(
                circuit,
                self._tile,
                tuple(table),
                tuple(batch),
                layout,
                self._basis,
                ends,
                derivatives,
                scratch,
                indices,
                start,
                stop,
            )

        threads.split(
            work, -(-points // (1 << pad)), self.seconds * points * (1 if derivatives else 0.3)
        )


def _basis(shape: Array, at_start: list[int], at_end: list[int]) -> tuple[Ints, Ints, Array]:
    """Where each basis state is stored at the start, and where and with what phase at the end."""
    circuit = frame_circuit(shape)
    _, move = number_bits(circuit, every_bit=True)
    stored = np.arange(1 << circuit.qubits)
    is_zero = [
        (np.bitwise_count(stored & move(z.z)) + z.phase // 2) % 2 == 0 for z in circuit.frame.z
    ]
    first = np.zeros(1, int)
    last = np.flatnonzero(np.all(is_zero, axis=0))
    phases = np.ones(1, complex)
    for start_wire, end_wire in zip(at_start, at_end, strict=True):
        flip = circuit.frame.x[end_wire]
        signs = 1 - 2.0 * (np.bitwise_count(last & move(flip.z)) & 1)
        phases = np.concatenate([phases, phases * signs * 1j**flip.phase])
        first = np.concatenate([first, first | move(1 << start_wire)])
        last = np.concatenate([last, last ^ move(flip.x)])
    return first, last, phases


@hot
def _run(
    circuit: tuple[Array, Array],
    tile: tuple[Ints, Ints],
    table: tuple[Floats, int, Ints, Ints],
    batch: tuple[Floats, int, int, int, int],
    layout: tuple[int, ...],
    basis: tuple[Ints, Ints, Array],
    ends: tuple[Array, Array],
    backward: bool,
    scratch: tuple[Floats, ...],
    indices: tuple[Ints, Ints],
    start: int,
    stop: int,
) -> None:
    (gates, preparations) = circuit
    (pad, vectors, angles, differentiated) = layout
    (first, last, phases) = basis
    (starts, exchanged) = ends
    (lanes, steps) = indices
    state, adjoint, rows, slopes, gate_table = scratch
    buffer, members, inputs, width, height = batch
    zero = int64(0)
    for run in range(start, stop):
        block, lane = divmod(run << pad, width)
        if run == start or lane == 0:
            load_coefficients(table, batch, tile[0], tile[1], block, angles, lanes, rows)
        count = min(1 << pad, members * inputs - (run << pad))
        point = (rows, lane, pad)
        clear(state, zero, vectors)
        prepare(preparations, table, tile, lanes, lane, count, pad, state)
        for own in range(count if len(starts) else 0):
            for b, amplitude in enumerate(starts[lanes[2, lane + own]]):
                place = place_of((first[b] << pad) + own)
                state[place] = amplitude.real
                state[place + HALF] = amplitude.imag
        apply_gates(gates, point, zero, state, adjoint[:0], slopes, gate_table, steps)
        clear(adjoint, zero, vectors if backward else zero)
        for own in range(count):
            amplitudes = exchanged[(run << pad) + own]
            for b in range(len(last)):
                place = place_of((last[b] << pad) + own)
                if backward:
                    amplitude = amplitudes[b] * phases[b]
                    adjoint[place] = amplitude.real
                    adjoint[place + HALF] = amplitude.imag
                else:
                    amplitudes[b] = (
                        complex(state[place], state[place + HALF]) * phases[b].conjugate()
                    )
            buffer[block * height * width + lane + own] = 0.0
        if backward:
            clear(slopes, zero, differentiated)
            apply_gates(gates, point, zero, state, adjoint, slopes, gate_table, steps)
            reduce_lanes(
                slopes,
                differentiated,
                pad,
                count,
                buffer,
                (block * height + 1) * width + lane,
                width,
            )
