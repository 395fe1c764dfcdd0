"""Circuits whose gates commute, however they were written.

Such a circuit is measured as if it were Π exp(-i α_g X_g / 2) on |0…0⟩, where X_g is the product
of X over the qubits of gate g. With χ_g(z) the product over those qubits of signs z = ±1,

    ⟨Z_a⟩ = the mean over z of cos Σ α_g χ_g(z),

where the sum is over the gates that share an odd number of qubits with a (Recio-Armengol, Ahmed
and Bowles, arXiv:2503.02934).
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from wideqnn._arrays import Array, Floats, Ints
from wideqnn._circuit.expressions import CONSTANT, make_terms, transformed
from wideqnn._circuit.frozen import FrozenCircuit
from wideqnn._circuit.gates import Kind
from wideqnn._circuit.observables import read_observables
from wideqnn._compile.formulas import Formula, dependence
from wideqnn._compile.lowering import lower
from wideqnn._compile.ops import Ops
from wideqnn._compile.paulis import POWERS_OF_I, X, Y, Z, turned_sign
from wideqnn._jit import compiled
from wideqnn._models.correlators.ladders import without_ladders
from wideqnn._models.correlators.masks import Masks

_TURNS = (Kind.QUARTER_TURN, Kind.HALF_TURN, Kind.THREE_QUARTER_TURN)
_NO_INPUTS = np.empty((1, 0))


class CommutingGates:
    """The sets of qubits g, and their angles α as terms of the circuit's expressions."""

    def __init__(self, circuit: FrozenCircuit, generators: Masks, terms: Array) -> None:
        self.num_qubits = circuit.num_qubits
        self.generators = generators
        self.terms = terms
        self._scales = terms["scale"].copy()
        self._offsets = terms["offset"].copy()
        self._formula = Formula(circuit, terms["node"], dependence(circuit).depth)

    @classmethod
    def of(cls, circuit: FrozenCircuit) -> "CommutingGates | None":
        """The circuit's gates, if they commute."""
        ops = lower(circuit, read_observables(None, circuit.num_qubits), dependence(circuit))
        if not np.isin(ops.kinds, (Kind.ROTATION, Kind.CONTROL, Kind.TERM, *_TURNS)).all():
            return None
        if gates := cls._of_ops(circuit, ops):
            return gates
        folded = without_ladders(ops)
        return None if folded is None else cls._of_ops(circuit, folded)

    @classmethod
    def _of_ops(cls, circuit: FrozenCircuit, ops: Ops) -> "CommutingGates | None":
        """The gates, if they commute once the one-qubit Cliffords have been moved past them."""
        qubits = circuit.num_qubits
        is_moved = np.isin(ops.kinds, _TURNS) & (np.diff(ops.starts) == 1)
        quarters = is_moved * (ops.kinds.astype(np.int64) - Kind.QUARTER_TURN + 1)
        images = _move_cliffords(quarters, ops.starts, ops.wires, ops.paulis, qubits)
        # The last operations are the terms Z_q. Their wires show where swaps have taken the qubits.
        qubit_of = np.argsort(ops.wires[-qubits:])
        gates = np.flatnonzero(~is_moved[:-qubits])
        kept = ops._replace(paulis=images).take(gates)
        generators = Masks(kept.starts, qubit_of[kept.wires])
        measured = images[-qubits:]

        # A qubit's gates may all turn about Y in place of X, which |0⟩ and Z cannot tell apart.
        axes = np.where(np.abs(measured) == X, Y, X)
        axes[generators.qubits] = np.abs(kept.paulis)
        if (axes[generators.qubits] != np.abs(kept.paulis)).any():
            return None
        if ((axes == Z) | (axes == np.abs(measured))).any():
            return None

        # Whatever else is measured is Z after some quarter turns about the axis.
        to_other = np.sign(measured) * ((POWERS_OF_I[axes, Z] & 2) - 1)
        turns = np.where(np.abs(measured) == Z, 1 - np.sign(measured), to_other)
        # A controlled Pauli is a quarter turn about each Pauli, and one back about their product.
        is_control = kept.kinds == Kind.CONTROL
        of_controls = is_control[generators.owners]
        np.add.at(turns, generators.qubits[of_controls], np.sign(kept.paulis[of_controls]))
        angles = np.where(is_control, make_terms(CONSTANT, 0.0, -np.pi / 2), kept.angles)
        flips = np.bincount(generators.owners, kept.paulis < 0, len(gates))
        turned = np.flatnonzero(turns % 4)
        fixed = make_terms(CONSTANT, 0.0, turns[turned] * np.pi / 2)
        return cls(
            circuit,
            Masks.join(generators, Masks.of_rows(turned[:, None])),
            np.concatenate([transformed(angles, 1 - 2 * (flips % 2)), fixed]),
        )

    @cached_property
    def most_qubits(self) -> int:
        """Of any one gate."""
        return int(self.generators.sizes.max(initial=0))

    @cached_property
    def cones(self) -> Masks:
        """For each qubit, itself and the qubits with which it shares a gate."""
        each = Masks.of_rows(np.arange(self.num_qubits)[:, None])
        incidence = Masks.join(each, self.generators).as_matrix(self.num_qubits)
        shared = (incidence.T @ incidence).tocsr()
        return Masks(shared.indptr.astype(np.int64), shared.indices.astype(np.int64))

    def angles(self, theta: Floats) -> tuple[Floats, Callable[[Floats], Floats]]:
        """The angles, and a function that carries derivatives by them back to the weights."""
        formula = self._formula
        partials = np.zeros((2, formula.num_derived, 1))
        rows = formula.evaluate(theta[None], _NO_INPUTS, partials)[:, 0]

        def pull_back(by_angles: Floats) -> Floats:
            adjoints = np.bincount(formula.root_rows, by_angles * self._scales, formula.num_rows)
            gradient = np.zeros(len(theta))
            by_weights, _ = formula.pull_back(partials, adjoints.astype(float)[None, None])
            gradient[formula.weights] = by_weights[0, 0]
            return gradient

        return rows[formula.root_rows] * self._scales + self._offsets, pull_back


@compiled
def _move_cliffords(quarters: Ints, starts: Ints, wires: Ints, paulis: Ints, qubits: int) -> Ints:
    """Each piece's Pauli, as a label with a sign, once the earlier turns have been moved past it.

    `quarters` counts the quarter turns of each operation that moves, and is 0 for the others.
    """
    frames = np.empty((qubits, 4), np.int64)
    for label in range(4):
        frames[:, label] = label
    images = np.empty(len(wires), np.int64)
    for op in range(len(quarters)):
        for piece in range(starts[op], starts[op + 1]):
            frame = frames[wires[piece]]
            axis = np.int64(paulis[piece])
            images[piece] = frame[axis]
            first = axis % 3 + 1
            second = axis ^ first
            sign = turned_sign(POWERS_OF_I[axis, first])
            for _ in range(quarters[op]):
                frame[first], frame[second] = sign * frame[second], -sign * frame[first]
    return images
