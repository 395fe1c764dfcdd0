"""A circuit as a plain list of steps, for the simulator of whole states.

The engines keep only what an observable needs. They drop global phases, and never apply a controlled
Pauli. These steps keep both, so a state is the true one after each of them. Samples measure qubits
between steps, and the quantum metric branches off after each trained rotation.
"""

from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from wideqnn._arrays import Array, Floats, Ints, owners_of, take_rows
from wideqnn._checks import unit_vectors
from wideqnn._circuit.frozen import FrozenCircuit
from wideqnn._circuit.gates import Kind
from wideqnn._compile.formulas import ON_WEIGHTS, Formula, dependence
from wideqnn._compile.lowering import expand
from wideqnn._errors import UnsupportedError


def has_noise(circuit: FrozenCircuit) -> bool:
    return circuit.has_noise


def require_pure(circuit: FrozenCircuit, purpose: str) -> None:
    if circuit.has_noise:
        raise UnsupportedError(f"{purpose} needs a pure state, but the circuit has noise.")


class Preparation(NamedTuple):
    qubits: Ints
    parameters: slice  # of its amplitudes, among the values of `CircuitSteps.evaluate`
    normalize: bool


class CircuitSteps:
    """Step s is of `kinds[s]`, and has Pauli `letters` on `qubits` at `starts[s]:starts[s + 1]`."""

    def __init__(self, circuit: FrozenCircuit) -> None:
        self.num_qubits = circuit.num_qubits
        self.num_weights = circuit.num_weights
        ops = expand(circuit, [gate.steps for gate in circuit.definitions])
        is_start = ops.kinds == Kind.PREPARE
        self.kinds, self.starts, self.qubits, self.letters, angles = ops.keep(~is_start)
        terms = [angles]
        self.preparations: list[Preparation] = []
        first = len(self.kinds)
        for op in np.flatnonzero(is_start):
            qubits = ops.wires[ops.starts[op] : ops.starts[op + 1]]
            count = 2 << len(qubits)
            terms.append(circuit.parameters[int(ops.angles["scale"][op]) :][:count])
            normalize = bool(ops.angles["offset"][op])
            self.preparations.append(Preparation(qubits, slice(first, first + count), normalize))
            first += count
        self._terms = np.concatenate(terms)
        needs = dependence(circuit)
        self._formula = Formula(circuit, self._terms["node"], needs.depth)
        on_weights = needs.on[angles["node"]] & ON_WEIGHTS > 0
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


def steps_of(circuit: FrozenCircuit, purpose: str | None) -> CircuitSteps:
    """A `purpose` is what the steps will be run for, which rules out noise."""
    if purpose:
        require_pure(circuit, purpose)
    return _recent_steps(_SameCircuit(circuit))


class _SameCircuit:
    """A key that equals only those of the very same circuit."""

    def __init__(self, circuit: FrozenCircuit) -> None:
        self.circuit = circuit

    def __hash__(self) -> int:
        return id(self.circuit)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _SameCircuit) and other.circuit is self.circuit


@lru_cache(maxsize=2)
def _recent_steps(key: _SameCircuit) -> CircuitSteps:
    return CircuitSteps(key.circuit)
