"""A circuit as a plain list of steps, and a simulator for it.

The engines drop global phases, and keep only what an observable needs. This simulator keeps the
whole state with its phase, which is what states, samples and the quantum metric need.
"""

from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from wideqnn._arrays import Array, Floats, Ints, owners_of, starts_of, take_rows
from wideqnn._backends.cpu.dense_layout import lane_signs
from wideqnn._backends.cpu.registers import filled, flipped, read, write
from wideqnn._backends.cpu.vector import LANES
from wideqnn._checks import unit_vectors
from wideqnn._circuit.blocks import Applied
from wideqnn._circuit.expressions import CONSTANT, make_terms, transformed
from wideqnn._circuit.frozen import FrozenCircuit
from wideqnn._circuit.gates import LETTERS, Gate, Kind, fixed
from wideqnn._circuit.matrices import evolve
from wideqnn._compile.bits import parity
from wideqnn._compile.formulas import ON_WEIGHTS, Formula, dependence
from wideqnn._errors import UnsupportedError
from wideqnn._jit import hot, inlined, int64

ROTATION = int(Kind.ROTATION)
CONTROL = int(Kind.CONTROL)
SECONDS_PER_AMPLITUDE = 1.5e-9  # for one step

_WIDTH = LANES // 4  # amplitudes in a register, each a real and then an imaginary part


def has_noise(circuit: FrozenCircuit) -> bool:
    channels = (index for index, gate in enumerate(circuit.definitions) if gate.is_channel)
    return any(index in circuit.gates for index in channels)


class Preparation(NamedTuple):
    qubits: Ints
    parameters: slice  # of its amplitudes, among the values of `Steps.evaluate`
    normalize: bool


class Steps:
    """Step s is of `kinds[s]`, and has Pauli `letters` on `qubits` at `starts[s]:starts[s + 1]`."""

    def __init__(self, circuit: FrozenCircuit) -> None:
        definitions = circuit.definitions
        self.num_qubits = circuit.num_qubits
        self.num_weights = circuit.num_weights
        definitions = tuple(map(_with_its_phase, definitions))
        table = [step for gate in definitions for step in gate.steps]
        gate_starts, entries = take_rows(
            starts_of([len(gate.steps) for gate in definitions]), circuit.gates
        )
        gates = owners_of(gate_starts)
        kinds = np.array([step.kind for step in table], int)[entries]
        is_start = kinds == Kind.PREPARE
        start_gates = gates[is_start]
        entries = entries[~is_start]
        gates = gates[~is_start]
        self.kinds = kinds[~is_start]

        acting = [
            [
                (place, LETTERS.index(letter))
                for place, letter in enumerate(step.paulis)
                if letter != "I"
            ]
            for step in table
        ]
        self.starts, pieces = take_rows(starts_of(list(map(len, acting))), entries)
        places, self.letters = (
            np.array([p for step in acting for p in step], int).reshape(-1, 2)[pieces].T
        )
        qubit_starts = circuit.qubit_starts()
        self.qubits = circuit.qubits[qubit_starts[gates[owners_of(self.starts)]] + places]

        numbers = np.array([step[2:] for step in table], float).reshape(-1, 3)[entries]
        parameter_starts = circuit.parameter_starts()
        padded = np.concatenate([circuit.parameters, make_terms([CONSTANT], 0.0)])
        chosen = np.where(
            numbers[:, 0] < 0, -1, parameter_starts[gates] + numbers[:, 0].astype(int)
        )
        terms = [transformed(padded[chosen], numbers[:, 1], numbers[:, 2])]
        self.preparations: list[Preparation] = []
        first = len(self.kinds)
        for gate in start_gates.tolist():
            terms.append(circuit.parameters[parameter_starts[gate] : parameter_starts[gate + 1]])
            qubits = circuit.qubits[qubit_starts[gate] : qubit_starts[gate + 1]]
            normalize = definitions[circuit.gates[gate]].detail[1]
            self.preparations.append(
                Preparation(qubits, slice(first, first + len(terms[-1])), normalize)
            )
            first += len(terms[-1])
        self._terms = np.concatenate(terms)
        needs = dependence(circuit)
        self._formula = Formula(circuit, self._terms["node"], needs.depth)
        on_weights = needs.on[terms[0]["node"]] & ON_WEIGHTS > 0
        self.trained = np.flatnonzero(on_weights & (np.diff(self.starts) > 0))  # but for phases

    def evaluate(self, theta: Floats, X: Floats) -> Floats:
        """For each of the S·n points, each step's angle and then the start states' amplitudes."""
        rows = self._formula.evaluate(theta, X)[self._formula.root_rows].T
        return np.ascontiguousarray(rows * self._terms["scale"] + self._terms["offset"])

    def turns(self, values: Floats) -> Array:
        """exp(i·angle/2) for each step, which `run` takes, given the result of `evaluate`."""
        return np.exp(0.5j * values[:, : len(self.kinds)])

    @cached_property
    def fixed_jacobian(self) -> Any:
        """The transpose of `angle_jacobian`, or None unless each angle is linear in one weight."""
        formula = self._formula
        if (formula.root_rows[self.trained] >= len(formula.weights)).any():
            return None
        return self.angle_jacobian(np.empty(0), np.empty(0)).T.tocsr()

    def angle_jacobian(self, theta: Floats, x: Floats) -> Any:
        """At one point, a sparse matrix of the derivatives of the `trained` steps' angles."""
        from scipy.sparse import csr_array

        formula = self._formula
        roots, root_of = np.unique(formula.root_rows[self.trained], return_inverse=True)
        count = len(self.trained)
        by_root = csr_array(
            (self._terms["scale"][self.trained], (np.arange(count), root_of)), (count, len(roots))
        )
        derived = np.flatnonzero(roots >= len(formula.weights))
        partials = np.empty((2, formula.num_derived, 1))
        if len(derived):
            formula.evaluate(theta[None], x[None], partials)
        plain = np.flatnonzero(roots < len(formula.weights))
        entries = [(plain, roots[plain], np.ones(len(plain)))]
        step = max((1 << 22) // formula.num_rows, 1)
        for first in range(0, len(derived), step):
            chosen = derived[first : first + step]
            adjoints = np.zeros((1, len(chosen), formula.num_rows))
            adjoints[0, np.arange(len(chosen)), roots[chosen]] = 1
            slopes = formula.pull_back(partials, adjoints)[0][0]
            rows, columns = np.nonzero(slopes)
            entries.append((chosen[rows], columns, slopes[rows, columns]))
        rows, columns, slopes = map(np.concatenate, zip(*entries, strict=True))
        shape = (len(roots), self.num_weights)
        return by_root @ csr_array((slopes, (rows, formula.weights[columns])), shape)

    @cached_property
    def all_masks(self) -> Ints:
        """Every step for `run`, on a state of all the qubits."""
        return self.masks(np.arange(len(self.kinds)), np.arange(self.num_qubits))

    def masks(self, steps: Ints, qubits: Ints) -> Ints:
        """These steps for `run`, on a state whose bits are these sorted qubits."""
        starts, pieces = take_rows(self.starts, steps)
        return self._masks(steps, starts, pieces, np.searchsorted(qubits, self.qubits[pieces]))

    def masks_at(self, steps: Ints, places: Ints) -> Ints:
        """The same, where `places` has the bit of the state for each entry of `qubits`."""
        starts, pieces = take_rows(self.starts, steps)
        return self._masks(steps, starts, pieces, places[pieces])

    def _masks(self, steps: Ints, starts: Ints, pieces: Ints, places: Ints) -> Ints:
        """A row holds the kind, the step, and the x and z masks of its first Pauli and of the others."""
        owners = owners_of(starts)
        bits = 1 << places
        column = 2 + 2 * (np.arange(len(pieces)) > starts[owners])
        rows = np.zeros((len(steps), 6), np.int64)
        rows[:, 0] = self.kinds[steps]
        rows[:, 1] = steps
        np.add.at(rows, (owners, column), bits * (self.letters[pieces] & 1))
        np.add.at(rows, (owners, column + 1), bits * (self.letters[pieces] >> 1))
        return rows

    def write_starts(self, values: Floats, states: Array) -> None:
        """Write each point's start state, on all the qubits, given the result of `evaluate`."""
        indices = np.zeros(1, int)
        amplitudes = np.ones((len(values), 1), complex)
        for qubits, parameters, normalize in self.preparations:
            places = np.zeros(1, int)
            for qubit in qubits.tolist():
                places = np.concatenate([places, places | 1 << qubit])
            parts = unit_vectors(values[:, parameters].T, normalize).T
            factors = np.ascontiguousarray(parts).view(complex)
            indices = (indices[:, None] | places).ravel()
            amplitudes = (amplitudes[:, :, None] * factors[:, None]).reshape(
                len(values), len(indices)
            )
        states[:] = 0
        states[:, indices] = amplitudes


def steps_of(circuit: FrozenCircuit, purpose: str | None) -> Steps:
    """A `purpose` is what the steps will be run for, which rules out noise."""
    if purpose and has_noise(circuit):
        raise UnsupportedError(f"{purpose} needs a pure state, but the circuit has noise.")
    return _recent_steps(_Same(circuit))


class _Same:
    """A key that equals only those of the very same circuit."""

    def __init__(self, circuit: FrozenCircuit) -> None:
        self.circuit = circuit

    def __hash__(self) -> int:
        return id(self.circuit)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.circuit is self.circuit


@lru_cache(maxsize=2)
def _recent_steps(key: _Same) -> Steps:
    return Steps(key.circuit)


def _with_its_phase(gate: Gate) -> Gate:
    """The steps of a `unitary` give its matrix only up to a phase."""
    if gate.name != "unitary":
        return gate
    qubits = range(gate.num_qubits)
    column = evolve([Applied(gate, [], qubits)], qubits, np.eye(len(gate.detail), 1))
    missing = float(np.angle(np.vdot(column, gate.detail[:, 0])))
    return gate._replace(steps=(*gate.steps, *fixed("", -2 * missing)))


@inlined
def _phase_of(x: int, z: int) -> complex:
    """The factor in P = phase · Xˣ Zᶻ, which is i for each Y."""
    phase = 1.0 + 0.0j
    both = x & z
    while both:
        phase *= 1j
        both &= both - 1
    return phase


@hot
def _combine_vectors(state: Array, x: int, z: int, keep: float, add: complex, control: int) -> None:
    """keep·state + add·XˣZᶻ·state, where the bit `control` is set, or everywhere if that is 0.

    `add` is real or imaginary. To multiply by i is to exchange neighbouring lanes, with a sign.
    """
    numbers = state.view(np.float64)
    is_imaginary = int(add.real == 0)
    size = (add.real - add.imag) * (1 - 2 * parity(x & z))
    low = _WIDTH - 1
    flip = 2 * (x & low) + is_imaginary
    idle = filled(numbers, 0.0)
    if control & low:
        idle = lane_signs(numbers, 2 * control) * 0.5 + 0.5
    acting = -idle + 1.0
    kept = idle + acting * keep
    added = acting * size * lane_signs(numbers, 2 * (z & low) + is_imaginary)
    x &= ~low
    control &= ~low
    if x == 0:
        for first in range(0, len(state), _WIDTH):
            if first & control == control:
                u = read(numbers, 2 * first)
                sign = 1.0 - 2.0 * parity(first & z)
                write(numbers, 2 * first, kept * u + added * sign * flipped(u, flip))
        return
    below = (x & -x) - 1
    back = added * (1.0 - 2.0 * parity(x & z))
    for pair in range(0, len(state) >> 1, _WIDTH):
        first = pair + (pair & ~below)
        if first & control == control:
            sign = 1.0 - 2.0 * parity(first & z)
            u = read(numbers, 2 * first)
            v = read(numbers, 2 * (first ^ x))
            write(numbers, 2 * first, kept * u + added * sign * flipped(v, flip))
            write(numbers, 2 * (first ^ x), kept * v + back * sign * flipped(u, flip))


@hot
def combine(state: Array, x: int, z: int, keep: complex, add: complex) -> None:
    """Replace the state by keep·state + add·P·state, for the Pauli string with these masks."""
    add *= _phase_of(x, z)
    if len(state) >= _WIDTH and keep.imag == 0 and (add.real == 0 or add.imag == 0):
        _combine_vectors(state, x, z, keep.real, add, int64(0))
        return
    if x == 0:
        even = keep + add
        odd = keep - add
        for index in range(len(state)):
            state[index] *= odd if parity(index & z) else even
        return
    low = (x & -x) - 1
    back = -add if parity(x & z) else add
    for pair in range(len(state) >> 1):
        first = pair + (pair & ~low)
        sign = 1.0 - 2.0 * parity(first & z)
        u = state[first]
        v = state[first ^ x]
        state[first] = keep * u + back * v * sign
        state[first ^ x] = keep * v + add * u * sign


@hot
def _control(state: Array, x1: int, z1: int, x2: int, z2: int) -> None:
    """Apply −1 where both Paulis are −1."""
    if x1 == 0 or x2 == 0:
        control, x, z = (z1, x2, z2) if x1 == 0 else (z2, x1, z1)
        phase = _phase_of(x, z)
        if len(state) >= _WIDTH:
            _combine_vectors(state, x, z, 0.0, phase, control)
            return
        for index in range(len(state)):
            if index & control and index <= index ^ x:
                u = state[index] * (-phase if parity(index & z) else phase)
                state[index] = state[index ^ x] * (-phase if parity((index ^ x) & z) else phase)
                state[index ^ x] = u
        return
    half = np.sqrt(0.5)  # It is exp(iπ(1 − P₁)(1 − P₂)/4).
    combine(state, x1, z1, half + 0j, -1j * half)
    combine(state, x2, z2, half + 0j, -1j * half)
    combine(state, x1 | x2, z1 | z2, 0.5 + 0.5j, -0.5 + 0.5j)


@hot
def run(state: Array, masks: Ints, turns: Array, backward: bool) -> None:
    """Apply the steps in turn or, backward, undo them."""
    for position in range(len(masks)):
        row = masks[len(masks) - 1 - position if backward else position]
        if row[0] == ROTATION:
            turn = turns[row[1]]
            add = complex(0.0, turn.imag if backward else -turn.imag)
            combine(state, row[2] | row[4], row[3] | row[5], complex(turn.real, 0.0), add)
        elif row[0] == CONTROL:
            _control(state, row[2], row[3], row[4], row[5])
        else:
            both = row[2] | row[4]
            for index in range(len(state)):
                if index & both == row[2]:
                    state[index], state[index ^ both] = state[index ^ both], state[index]
