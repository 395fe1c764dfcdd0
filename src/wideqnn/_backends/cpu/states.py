"""Runs a whole circuit from given start states to true final states, and back with their adjoints."""

import math
from functools import cache, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Array, Floats, Ints
from wideqnn._backends import threads
from wideqnn._backends.cpu.costs import COSTS, VALUE_SHARE_OF_DENSE
from wideqnn._backends.cpu.dense_ends import amplitude_at, clear, set_amplitude
from wideqnn._backends.cpu.dense_gates import apply_gates
from wideqnn._backends.cpu.dense_large import LargeState
from wideqnn._backends.cpu.dense_layout import Arrays, Point, row_of
from wideqnn._backends.cpu.dense_matrices import (
    POWERS_OF_I,
    Matrices,
    apply_matrix,
    matrix_scratch,
)
from wideqnn._backends.cpu.dense_small import SmallRuns
from wideqnn._backends.cpu.lanes import block_width
from wideqnn._backends.cpu.registers import lane_bits, read
from wideqnn._backends.cpu.trigonometry import cosine_and_sine
from wideqnn._backends.cpu.vector import LANES, total
from wideqnn._backends.cpu.workspace import Workspace
from wideqnn._compile.dense.basis import Basis
from wideqnn._compile.dense.frame import UNIT, pauli_at, times
from wideqnn._compile.dense.records import MATRIX
from wideqnn._compile.dense.whole import WholeCircuit
from wideqnn._jit import hot, inlined, int64

_PARTS = 64  # in which threads share a matrix or a copy of a large state
_LARGEST_ANGLE = 1e6  # that `cosine_and_sine` takes
NO_STATES = np.empty((0, 0), complex)


class Forward(NamedTuple):
    """What takes some points to their final states."""

    angles: Floats  # (rows of a formula, points)
    starts: Array  # Point k starts from row k modulo their number.
    finals: Array  # (points, amplitudes)


class Backward(NamedTuple):
    """What takes adjoints back. Each point may have several, one after another."""

    stretches: Ints  # the ranges of gates to undo; the state is recomputed before all but the first
    adjoints: Array
    slopes: Floats  # (adjoints, rows of the formula), to which ⟨adjoint, 2·∂state⟩ is added
    of_starts: Array  # the adjoints at the start, or NO_STATES if they are not wanted


_NOT_BACKWARD = Backward(np.empty((0, 2), np.int64), NO_STATES, np.empty((0, 0)), NO_STATES)


class CpuStates:
    """Slot k reads row `rows[k]` of the angles. States lack the circuit's global phase."""

    def __init__(
        self, circuit: WholeCircuit, rows: Ints, bases: tuple[Basis, Basis], workspace: Workspace
    ) -> None:
        """`bases` are those of the start states and of the final ones."""
        self.circuit = circuit
        scales, offsets = (circuit.slots[field].copy() for field in ("scale", "offset"))
        self._slots = (rows, scales, offsets, circuit.angles, circuit.differentiated)
        self._bases = (tuple(bases[0]), tuple(bases[1]))
        self._workspace = workspace
        self._runs = cache(partial(SmallRuns, circuit, workspace, np.float64))
        self._seconds = COSTS.seconds_per_operation * circuit.cost

    def run(self, forward: Forward, backward: Backward = _NOT_BACKWARD) -> None:
        """Fill in the final states or, given them and `backward`, its results."""
        count = len(backward.adjoints) or len(forward.finals)
        seconds = self._seconds * count * (1 if len(backward.adjoints) else VALUE_SHARE_OF_DENSE)
        circuit = self.circuit
        if not circuit.is_one_block or self._seconds > threads.LONGEST_TASK_SECONDS:
            self._run_large(forward, backward, count, seconds)
            return
        # A channel reads its numbers from one lane.
        runs = self._runs(1 if circuit.is_density else block_width(count))
        layout = (runs.pad, runs.vectors, count)
        given = (circuit.gates, circuit.matrices, self._slots, self._bases, layout)

        def work(start: int, stop: int) -> None:
            scratch = (*runs.scratch(), matrix_scratch(circuit.matrices, self._workspace))
            _run(*given, tuple(forward), tuple(backward), scratch, start, stop)

        threads.split(work, -(-count >> runs.pad), seconds)

    def _run_large(self, forward: Forward, backward: Backward, count: int, seconds: float) -> None:
        is_shared = LargeState.is_shared(self.circuit, count)

        def work(start: int, stop: int) -> None:
            rows = self._workspace.array("rows", row_of.py_func(len(self.circuit.slots)))
            for index in range(start, stop):
                point = index * len(forward.finals) // count
                _load_slots(self._slots, forward.angles, point, 1, len(forward.finals), rows)
                large = _LargeWhole(
                    self.circuit,
                    self._workspace,
                    np.float64,
                    (rows, 0, 0),
                    is_shared * seconds / count,
                )
                self._run_one(large, forward, backward, point, index)

        threads.split(work, count, 0.0 if is_shared else seconds)

    def _run_one(
        self, large: "_LargeWhole", forward: Forward, backward: Backward, point: int, index: int
    ) -> None:
        at_start, at_end = self._bases

        def evolve(stop: int) -> None:
            large.clear(large.state)
            large.copy(_write, at_start, large.state, forward.starts[point % len(forward.starts)])
            large.apply(0, stop, backward=False)

        if not len(backward.adjoints):
            evolve(len(self.circuit.gates))
            large.copy(_read, at_end, large.state, forward.finals[point])
            return
        large.copy(_write, at_end, large.state, forward.finals[point])
        large.copy(_write, at_end, large.adjoint, backward.adjoints[index])
        for number, (start, stop) in enumerate(backward.stretches.tolist()):
            if number:
                evolve(stop)
            large.apply(start, stop, backward=True)
        rows, scales, _, _, differentiated = self._slots
        slopes = large.slopes() * scales[:differentiated]
        np.add.at(backward.slopes[index], rows[:differentiated], slopes)
        if len(backward.of_starts):
            large.copy(_read, at_start, large.adjoint, backward.of_starts[index])


class _LargeWhole(LargeState[WholeCircuit]):
    """A matrix acts on the whole state, between sweeps over the blocks."""

    def apply(self, start: int, stop: int, backward: bool) -> None:
        gates = self.circuit.gates
        matrices = start + np.flatnonzero(gates["kind"][start:stop] == MATRIX)
        bounds = np.unique([start, stop, *matrices, *(matrices + 1)]).tolist()
        for first, last in [*pairwise(bounds)][:: -1 if backward else 1]:
            if gates["kind"][first] != MATRIX:
                self.sweep(first, last, backward)
                continue
            for array in (self.state, self.adjoint)[: 1 + backward]:
                self._apply_matrix(int(gates["slot"][first]), array, backward)

    def _apply_matrix(self, number: int, array: Floats, backward: bool) -> None:
        matrices = self.circuit.matrices

        def work(start: int, stop: int) -> None:
            scratch = matrix_scratch(matrices, self.workspace)
            apply_matrix(matrices, number, array, 0, backward, scratch, (start, stop, _PARTS))

        threads.stop_if_abandoned()
        threads.split(work, _PARTS, self.seconds / len(matrices[0]))

    def copy(self, loop: object, basis: tuple[Ints, ...], stored: Floats, vector: Array) -> None:
        """`loop` is `_read` or `_write`."""
        assert callable(loop)
        low, high = basis

        def work(start: int, stop: int) -> None:
            loop((low, high[start:stop]), stored, 0, 0, vector[start * len(low) :])

        threads.split(work, len(high), (self.seconds > 0) * 3e-9 * len(vector))


@hot
def _read(basis: tuple[Ints, ...], stored: Floats, pad: int, lane: int, vector: Array) -> None:
    """Copy one point's true amplitudes out of a stored state."""
    low, high = basis
    for outer in range(len(high)):
        first = pauli_at(high, outer)
        part = vector[outer * len(low) :]
        for inner in range(np.uint64(len(low))):
            x, _, phase = times(first, pauli_at(low, inner))
            part[inner] = amplitude_at(stored, (x << pad) + lane) * POWERS_OF_I[np.uint64(phase)]


@hot
def _write(basis: tuple[Ints, ...], stored: Floats, pad: int, lane: int, vector: Array) -> None:
    low, high = basis
    for outer in range(len(high)):
        first = pauli_at(high, outer)
        part = vector[outer * len(low) :]
        for inner in range(np.uint64(len(low))):
            x, _, phase = times(first, pauli_at(low, inner))
            set_amplitude(
                stored, (x << pad) + lane, part[inner] * POWERS_OF_I[np.uint64(-phase & 3)]
            )


@hot
def _load_slots(
    slots: tuple[Ints, Floats, Floats, int, int],
    angles: Floats,
    first: int,
    lanes: int,
    count: int,
    rows: Floats,
) -> None:
    """The coefficients of some of `count` runs, which the points share evenly.

    Lanes past the last run repeat it, since what they hold may decide when a state is rescaled.
    """
    sources, scales, offsets, num_angles, _ = slots
    for lane in range(lanes):
        point = min(first + lane, count - 1) * angles.shape[1] // count
        rows[row_of(UNIT) + lane] = 1.0
        for slot in range(len(sources)):
            value = (
                angles[np.uint64(sources[slot]), np.uint64(point)] * scales[slot] + offsets[slot]
            )
            if slot < num_angles:
                value /= 2
                if abs(value) > _LARGEST_ANGLE:
                    value = math.atan2(math.sin(value), math.cos(value))
            rows[np.uint64(row_of(slot) + lane)] = value
    for slot in range(num_angles):
        row = rows[row_of(slot) :]
        for lane in range(np.uint64(lanes)):
            row[lane], row[lane + np.uint64(LANES)] = cosine_and_sine(row[lane])


@hot
def _apply(
    gates: Array,
    matrices: Matrices,
    point: Point,
    arrays: Arrays,
    steps: Ints,
    scratch: tuple[Ints, Floats],
) -> None:
    """As `apply_gates`, for gates among which are matrices."""
    state, adjoint, _, _ = arrays
    backward = len(adjoint) > 0
    everything = (int64(0), int64(1), int64(1))
    while len(gates):
        count = 0 if len(matrices[0]) else len(gates)
        while count < len(gates) and gates[-1 - count if backward else count].kind != MATRIX:
            count += 1
        apply_gates(
            gates[len(gates) - count :] if backward else gates[:count],
            point,
            int64(0),
            arrays,
            steps,
        )
        if count == len(gates):
            return
        number = gates[-1 - count if backward else count].slot
        apply_matrix(matrices, number, state, point[2], backward, scratch, everything)
        if backward:
            apply_matrix(matrices, number, adjoint, point[2], backward, scratch, everything)
        gates = gates[: len(gates) - count - 1] if backward else gates[count + 1 :]


@inlined
def _add_slopes(
    slots: tuple[Ints, Floats, Floats, int, int], registers: Floats, pad: int, slopes: Floats
) -> None:
    """From each slot's register to the formula's rows, for the runs in its lanes."""
    sources, scales, _, _, differentiated = slots
    for lane in range(len(slopes)):
        for slot in range(differentiated):
            place = slot << lane_bits(registers)
            slope = registers[np.uint64(place + lane)] if pad else total(read(registers, place))
            slopes[lane, np.uint64(sources[slot])] += scales[slot] * slope


@hot
def _run(
    gates: Array,
    matrices: Matrices,
    slots: tuple[Ints, Floats, Floats, int, int],
    bases: tuple[tuple[Ints, Ints], tuple[Ints, Ints]],
    layout: tuple[int, int, int],
    forward: tuple[Floats, Array, Array],
    backward: tuple[Ints, Array, Floats, Array],
    scratch: tuple[Arrays, Floats, Ints, tuple[Ints, Floats]],
    start: int,
    stop: int,
) -> None:
    """States of one block. Each of start:stop has one run, or several in its lanes."""
    at_start, at_end = bases
    pad, vectors, count = layout
    angles, starts, finals = forward
    stretches, adjoints, slopes, of_starts = backward
    arrays, rows, steps, orbits = scratch
    state, adjoint, registers, table = arrays
    zero = int64(0)
    for group in range(start, stop):
        first = group << pad
        last = min(first + (1 << pad), count)
        lane = first % LANES
        if group == start or lane == 0:
            lanes = min(((count - 1 | (1 << pad) - 1) + 1) - (first - lane), LANES)
            _load_slots(slots, angles, first - lane, lanes, count, rows)
        point = (rows, lane, pad)
        if len(adjoints):
            clear(state, zero, 2 * vectors)
            clear(adjoint, zero, 2 * vectors)
            clear(registers, zero, slots[4])
            for run in range(first, last):
                _write(at_end, state, pad, run - first, finals[run * len(finals) // count])
                _write(at_end, adjoint, pad, run - first, adjoints[run])
        for number in range(max(len(stretches), 1)):
            if number or not len(adjoints):
                clear(state, zero, 2 * vectors)
                for run in range(first, last):
                    own = starts[run * len(finals) // count % len(starts)]
                    _write(at_start, state, pad, run - first, own)
                done = gates[: stretches[number, 1]] if number else gates
                _apply(done, matrices, point, (state, adjoint[:0], registers, table), steps, orbits)
            if len(adjoints):
                undone = gates[stretches[number, 0] : stretches[number, 1]]
                _apply(undone, matrices, point, arrays, steps, orbits)
        for run in range(first, last):
            if not len(adjoints):
                _read(at_end, state, pad, run - first, finals[run])
            elif len(of_starts):
                _read(at_start, adjoint, pad, run - first, of_starts[run])
        if len(adjoints):
            _add_slopes(slots, registers, pad, slopes[first:last])
