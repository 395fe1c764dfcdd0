"""Exact samples from a wide, shallow circuit, one qubit after another.

The gates are run in the order in which the measured qubits need them. A qubit is measured as soon
as its last gate has run, and its place in the state is then given to the next one. Along a chain,
only a few qubits are ever in the state at once.
"""

import numpy as np

from wideqnn._arrays import Array, Floats, Ints
from wideqnn._backends import threads
from wideqnn._circuit.frozen import FrozenCircuit
from wideqnn._compile.costs import OPERATIONS_PER_SECOND
from wideqnn._jit import hot
from wideqnn._states.gates import COST_PER_AMPLITUDE, run
from wideqnn._states.steps import CircuitSteps, has_noise, steps_of

_MEASURE = -1  # the kind of a row that holds the result's column and the qubit's mask
_MOST_LIVE_QUBITS = 20
COST_PER_STEP = 180  # operations, whatever the state's size
_BLOCK_DOUBLES = 1 << 21


class Sweep:
    def __init__(self, steps: CircuitSteps, rows: Ints, live_qubits: int, measured: int) -> None:
        self._steps = steps
        self._rows = rows
        self._size = 1 << live_qubits
        self._measured = measured
        self._measurements = int(np.count_nonzero(rows[:, 0] == _MEASURE))
        self.operations = 4.0 * len(rows) * self._size  # for one shot, as is the cost
        self.cost = len(rows) * (COST_PER_STEP + COST_PER_AMPLITUDE * self._size)

    @classmethod
    def of(cls, circuit: FrozenCircuit, measured: list[int]) -> "Sweep | None":
        """None if the circuit has noise or a prepared state, or too many qubits would be live."""
        if has_noise(circuit) or (steps := steps_of(circuit, "Sampling")).preparations:
            return None
        touched = np.split(steps.qubits, steps.starts[1:-1]) if len(steps.kinds) else []
        qubits_of = [qubits.tolist() for qubits in touched]
        order = _needed_steps(qubits_of, measured)
        last_use = {qubit: step for step in order for qubit in qubits_of[step]}
        column_of = {qubit: column for column, qubit in enumerate(measured)}
        place_of: dict[int, int] = {}
        free = list(range(_MOST_LIVE_QUBITS))[::-1]
        places = np.zeros(len(steps.qubits), int)
        measurements = []
        for position, step in enumerate(order):
            for piece, qubit in enumerate(qubits_of[step], start=steps.starts[step]):
                if qubit not in place_of:
                    if not free:
                        return None
                    place_of[qubit] = free.pop()
                places[piece] = place_of[qubit]
            for qubit in qubits_of[step]:
                if last_use[qubit] == step:
                    free.append(place_of[qubit])
                    measurements.append((position + 1, column_of.get(qubit, -1), place_of[qubit]))
        positions, columns, bits = np.array(measurements, int).reshape(-1, 3).T
        added = np.zeros((len(bits), 6), np.int64)
        added[:, :3] = np.column_stack([np.full(len(bits), _MEASURE), columns, 1 << bits])
        rows = np.insert(steps.masks_at(np.array(order, int), places), positions, added, axis=0)
        return cls(steps, rows, int(places.max(initial=0)) + 1, len(measured))

    def bits(self, theta: Floats, x: Floats, shots: int, rng: np.random.Generator) -> Array:
        """The outcomes at one point, (shots, measured qubits)."""
        turns = self._steps.turns(self._steps.evaluate(theta[None], x[None]))[0]
        bits = np.zeros((shots, self._measured), np.int8)
        step = _BLOCK_DOUBLES // (self._measurements + 1) + 1
        for first in range(0, shots, step):
            block = bits[first : first + step]
            self._fill(block, turns, rng.random((len(block), self._measurements)))
        return bits

    def _fill(self, bits: Array, turns: Array, chances: Floats) -> None:
        seconds = self.cost / OPERATIONS_PER_SECOND
        # One shot may be long too, and is then run in parts, so that Ctrl-C need not wait.
        parts = np.array_split(self._rows, int(seconds / threads.LONGEST_TASK_SECONDS) + 1)

        def work(start: int, stop: int) -> None:
            state = np.empty(self._size, complex)
            if len(parts) == 1:
                _draw(state, self._rows, turns, chances[start:stop], bits[start:stop])
                return
            for shot in range(start, stop):
                _reset(state)
                measured = 0
                for rows in parts:
                    threads.stop_if_abandoned()
                    measured += _advance(state, rows, turns, chances[shot, measured:], bits[shot])

        threads.split(work, len(bits), seconds * len(bits))


def _needed_steps(qubits_of: list[list[int]], measured: list[int]) -> list[int]:
    """The steps in the past of each measured qubit in turn, each once."""
    last: dict[int, int] = {}
    before = []
    for step, qubits in enumerate(qubits_of):
        before.append([last[qubit] for qubit in qubits if qubit in last])
        last.update(dict.fromkeys(qubits, step))
    order: list[int] = []
    is_placed = [False] * len(qubits_of)
    pending = [last[qubit] for qubit in sorted(measured, reverse=True) if qubit in last]
    while pending:
        if waiting := [step for step in before[pending[-1]] if not is_placed[step]]:
            pending += waiting
        elif not is_placed[step := pending.pop()]:
            is_placed[step] = True
            order.append(step)
    return order


@hot
def _draw(state: Array, rows: Ints, turns: Array, chances: Floats, bits: Array) -> None:
    for shot in range(len(bits)):
        _reset(state)
        _advance(state, rows, turns, chances[shot], bits[shot])


@hot
def _reset(state: Array) -> None:
    for index in range(len(state)):
        state[index] = index == 0


@hot
def _advance(state: Array, rows: Ints, turns: Array, chances: Floats, bits: Array) -> int:
    """Run some rows of one shot, and return how many of them were measurements."""
    first = 0
    measured = 0
    for position in range(len(rows)):
        if rows[position, 0] == _MEASURE:
            run(state, rows[first:position], turns, False)
            bit = _measure_and_reset(state, rows[position, 2], chances[measured])
            if rows[position, 1] >= 0:
                bits[rows[position, 1]] = bit
            first = position + 1
            measured += 1
    run(state, rows[first:], turns, False)
    return measured


@hot
def _measure_and_reset(state: Array, mask: int, chance: float) -> bool:
    zero = 0.0
    one = 0.0
    for index in range(len(state)):
        if not index & mask:
            zero += state[index].real ** 2 + state[index].imag ** 2
            one += state[index | mask].real ** 2 + state[index | mask].imag ** 2
    is_one = chance * (zero + one) < one
    scale = 1 / np.sqrt(one if is_one else zero)
    for index in range(len(state)):
        if not index & mask:
            state[index] = state[index | mask * is_one] * scale
            state[index | mask] = 0
    return is_one
