"""PennyLane's unitary operations as blocks.

Each operation comes with its twins: the same operation as the QNode built it at each trial point.
One that has a small matrix is translated and then compared with its twins' matrices. Any other is
taken apart, in step with its twins.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from wideqnn._arrays import Array
from wideqnn._circuit.blocks import (
    Block,
    controlled,
    diagonal,
    global_phase,
    inverted,
    multiplexed,
    rotation,
    standard,
)
from wideqnn._circuit.expressions import ExpressionGraph
from wideqnn._circuit.gates import MATRICES
from wideqnn._circuit.matrices import evolve
from wideqnn._circuit.observables import Term
from wideqnn._circuit.states import rotations_to
from wideqnn._circuit.synthesis import MAX_QUBITS, spectral_block, unitary_block
from wideqnn._circuit.unitaries import MOST_QUBITS
from wideqnn._errors import InputError, UnsupportedError
from wideqnn._interop.pauli_sums import evolution_block
from wideqnn._interop.pennylane.functions import matrix_exponential
from wideqnn._interop.pennylane.measurements import terms_of
from wideqnn._interop.pennylane.symbols import Symbols, as_symbols, is_symbolic
from wideqnn._interop.verify import MOST_CHECKED_QUBITS, ImportCheck, differs

_GATES = {
    "PauliX": "x",
    "PauliY": "y",
    "PauliZ": "z",
    "Hadamard": "h",
    "CNOT": "cx",
    "Toffoli": "ccx",
    "PhaseShift": "p",
    "ControlledPhaseShift": "cp",
    "IsingXX": "rxx",
    "IsingYY": "ryy",
    "IsingZZ": "rzz",
    **{
        name: name.lower()
        for name in "S T SX RX RY RZ U1 U2 U3 CY CZ CH CRX CRY CRZ SWAP ISWAP CSWAP CCZ".split()
    },
}
_WITHOUT_EFFECT = ("Barrier", "Identity", "Snapshot", "WireCut")
_MOST_EXPANDED_CONTROLS = 8  # With more, PennyLane's decomposition is shorter, for light cones.
_MOST_STATE_WIRES = 26  # Up to here a whole state fits, which takes a large gate as it is.
_MOST_REPEATS = 10_000


class Operations:
    """`takes_principal_roots` says whether the device applies a power by its matrix."""

    def __init__(
        self,
        qml: Any,
        graph: ExpressionGraph,
        check: ImportCheck,
        qubit_of: Mapping[Any, int],
        takes_principal_roots: bool,
    ) -> None:
        self._qml = qml
        self._graph = graph
        self._check = check
        self._qubit_of = qubit_of
        self._fits_a_state = len(qubit_of) <= _MOST_STATE_WIRES
        self._takes_principal_roots = takes_principal_roots
        # By class, not by name: a user's operation may have any name.
        self._standard = {getattr(qml, name): gate for name, gate in _GATES.items()}
        self._without_effect = {getattr(qml, name) for name in _WITHOUT_EFFECT}

    def qubits_of(self, wires: Sequence[Any]) -> list[int]:
        if unknown := [wire for wire in wires if wire not in self._qubit_of]:
            raise InputError(f"The QNode uses the wire {unknown[0]!r}, which the device lacks.")
        return [self._qubit_of[wire] for wire in wires]

    def block(self, op: Any, twins: Sequence[Any], with_phase: bool = False) -> Block:
        """The operation's gates. It has no twins inside an operation that is checked as a whole."""
        check_alike(op, twins)
        if type(op) in self._without_effect:
            return []
        if twins and self._is_multiplexer(op):
            return self._checked_by_decomposition(op, twins, with_phase)
        if not twins or not twins[0].has_matrix or not 0 < len(op.wires) <= MOST_CHECKED_QUBITS:
            return self._translated(op, twins, with_phase)
        # Such an operation is the same function of its angles wherever it stands.
        if type(op) in self._standard or type(op) in (self._qml.Rot, self._qml.CRot):
            self._check_angles(op, twins)
            if not self._check.is_new((type(op), with_phase, *map(self.varies, op.data))):
                return self._translated(op, (), with_phase)
        return self._checked(op, [twin.matrix() for twin in twins], with_phase)

    def varies(self, value: Any) -> bool:
        return is_symbolic(value) and as_symbols(value, self._graph).numbers is None

    def check_array(self, name: str, value: Any, expected: Sequence[Any]) -> None:
        """Compare an array, which may be complex, with what each twin holds."""
        if expected:
            symbols = as_symbols(value, self._graph)
            self._check.array(name, symbols.real_part, list(map(np.real, expected)))
            self._check.array(name, symbols.imag.real_part, list(map(np.imag, expected)))

    def _checked(self, op: Any, matrices: list[Array], with_phase: bool) -> Block:
        block = self._translated(op, (), with_phase)
        qubits = self.qubits_of(op.wires)[::-1]
        self._check.unitary(op.name, block, qubits, matrices, with_phase=with_phase)
        return block

    def _checked_by_decomposition(self, op: Any, twins: Sequence[Any], with_phase: bool) -> Block:
        if len(op.wires) > MOST_CHECKED_QUBITS:
            raise UnsupportedError(
                f"{op.name} cannot be checked on over {MOST_CHECKED_QUBITS} wires, as its gates "
                "depend on its parameters' values. If it prepares a state, put it first."
            )
        matrices = [self._qml.matrix(twin, wire_order=op.wires) for twin in twins]
        return self._checked(op, matrices, with_phase)

    def _is_multiplexer(self, op: Any) -> bool:
        """PennyLane decomposes these by looking at their angles, so symbols need rules of ours."""
        is_of_kind = is_state(self._qml, op) or type(op) is self._qml.SelectPauliRot
        return is_of_kind and not self._is_fixed(op)

    def _multiplexer(self, op: Any, qubits: list[int]) -> Block:
        values = as_symbols(op.data[0], self._graph)
        if not is_state(self._qml, op):
            axis = op.hyperparameters["rot_axis"]
            return multiplexed(axis, values.real_part, qubits[-2::-1], qubits[-1:])
        phases = diagonal(_phases(values), qubits[::-1])
        return rotations_to(abs(values).real_part, qubits[::-1]) + phases

    def _check_angles(self, op: Any, twins: Sequence[Any]) -> None:
        for place, value in enumerate(op.data if twins else ()):
            expected = [float(np.real(twin.data[place])) for twin in twins]
            self._check.angle(op.name, self._angle(value), expected)

    def _translated(self, op: Any, twins: Sequence[Any], with_phase: bool) -> Block:
        qml = self._qml
        kind = type(op)
        qubits = self.qubits_of(op.wires)
        if kind in self._standard:
            return standard(self._standard[kind], *map(self._angle, op.data), *qubits)
        if kind is qml.Rot:
            angles = zip(map(self._angle, op.data), ("rz", "ry", "rz"), strict=True)
            return [turn for angle, name in angles for turn in standard(name, angle, *qubits)]
        if kind is qml.GlobalPhase:
            self._check_angles(op, twins)
            return global_phase(-self._angle(op.data[0]))
        if kind in (qml.MultiRZ, qml.PauliRot):
            self._check_angles(op, twins)
            words = {
                item.hyperparameters.get("pauli_word", "Z" * len(qubits)) for item in (op, *twins)
            }
            if len(words) > 1:
                raise differs(op.name)
            return rotation(self._angle(op.data[0]), words.pop(), qubits)
        if isinstance(op, qml.BasisState):
            self.check_array(op.name, op.data[0], [twin.data[0] for twin in twins])
            bits = as_symbols(op.data[0], self._graph)
            return [gate for pair in zip(bits, qubits, strict=True) for gate in self._flip(*pair)]
        if self._is_multiplexer(op):
            return self._multiplexer(op, qubits)
        if isinstance(op, qml.ops.Exp):
            return self._exponential(op, twins)
        if isinstance(op, qml.ops.Pow):
            return self._power(op, twins, with_phase)
        bases = [twin.base for twin in twins] if isinstance(op, qml.ops.SymbolicOp) else []
        if isinstance(op, qml.ops.Adjoint):
            return inverted(self.block(op.base, bases, with_phase))
        if isinstance(op, qml.ops.Controlled) and (
            len(op.control_wires) <= _MOST_EXPANDED_CONTROLS
            or self._fits_a_state
            or op.work_wires
            or not op.has_decomposition
        ):
            if any(list(twin.control_values) != list(op.control_values) for twin in twins):
                raise differs(op.name)
            base = self.block(op.base, bases, with_phase=True)
            return controlled(base, self.qubits_of(op.control_wires), op.control_values)
        if isinstance(op, qml.ops.MidMeasure | qml.ops.Conditional | qml.operation.Channel):
            raise UnsupportedError(f"{op.name} cannot stand inside another operation.")
        if kind is qml.DiagonalQubitUnitary and not twins:
            return diagonal(_phases(as_symbols(op.data[0], self._graph)), qubits[::-1])
        is_matrix = kind in (qml.QubitUnitary, qml.SpecialUnitary) or not op.has_decomposition
        most_qubits = MOST_QUBITS if self._fits_a_state else MAX_QUBITS
        if is_matrix and op.has_matrix and len(qubits) <= most_qubits:
            if self._is_fixed(op):
                return self._fixed_unitary(op)
            if op.has_generator:
                terms = [self._on_qubits(term) for term in terms_of(qml, op.generator())]
                return evolution_block(terms, -self._angle(op.data[0]))
            if len(qubits) == 1:
                return self._one_qubit_unitary(op, qubits[0])
        return self._decomposed(op, twins, with_phase)

    def _on_qubits(self, term: Term) -> Term:
        return Term(self._angle(term.coefficient), term.letters, self.qubits_of(term.qubits))

    def _one_qubit_unitary(self, op: Any, qubit: int) -> Block:
        """Euler angles of a matrix of symbols.

        They have no derivative where an entry is zero, as at the identity. So they are taken of
        the matrix times a rotation by an arbitrary angle, which is then undone.
        """
        if type(op) is self._qml.SpecialUnitary:
            paulis = np.array([MATRICES[letter] for letter in "XYZ"])
            axis = as_symbols(op.data[0], self._graph)
            matrix = matrix_exponential(1j * np.sum(axis[:, None, None] * paulis, 0))
        else:
            matrix = as_symbols(op.matrix(), self._graph)
        tilt = standard("u", 1.1, 0.7, 0.4, qubit)
        matrix = evolve(tilt, [qubit], np.eye(2)) @ matrix
        top, bottom, corner = (_phases(matrix[place]) for place in ((0, 0), (1, 0), (1, 1)))
        polar = 2 * np.arctan2(abs(matrix[1, 0]), abs(matrix[0, 0])).real_part
        euler = standard("u", polar, bottom - top, corner - bottom, qubit) + global_phase(top)
        return euler + inverted(tilt)

    def _decomposed(self, op: Any, twins: Sequence[Any], with_phase: bool) -> Block:
        parts = self._decomposition(op)
        twin_parts = [self._decomposition(twin) for twin in twins]
        if any(_outline(parts) != _outline(others) for others in twin_parts):
            # On numbers, PennyLane leaves out gates whose angles happen to vanish.
            return self._checked_by_decomposition(op, twins, with_phase)
        return [
            applied
            for part, *part_twins in zip(parts, *twin_parts, strict=True)
            for applied in self.block(part, part_twins, with_phase)
        ]

    def _decomposition(self, op: Any) -> list[Any]:
        try:
            with self._qml.QueuingManager.stop_recording():
                return list(op.decomposition())
        except Exception as error:
            need = "" if self._is_fixed(op) else " that works on symbolic parameters"
            raise UnsupportedError(
                f"Cannot import the operation {op.name}: it has no decomposition into gates{need}. "
                "Write it with rotations and fixed gates."
            ) from error

    def _flip(self, bit: Symbols, qubit: int) -> Block:
        if bit.numbers is not None:
            return standard("x", qubit) if bit else []
        return standard("rx", np.pi * bit.real_part, qubit) + global_phase(
            np.pi / 2 * bit.real_part
        )

    def _exponential(self, op: Any, twins: Sequence[Any]) -> Block:
        """exp(c H) for an imaginary c, or for a real c and an anti-Hermitian H."""
        factor = as_symbols(op.coeff, self._graph)
        terms = terms_of(self._qml, op.base)
        coefficients = as_symbols([term.coefficient for term in terms], self._graph)
        exponents = []
        for twin in twins:
            twin_terms = terms_of(self._qml, twin.base)
            if [term[1:] for term in twin_terms] != [term[1:] for term in terms]:
                raise differs(op.name)
            exponents.append([twin.coeff * term.coefficient for term in twin_terms])
        self.check_array(op.name, factor * coefficients, exponents)
        time = 1j * factor
        if coefficients.imaginary_part is not None:
            time = -factor
            coefficients = -1j * coefficients
        if time.imaginary_part is not None or coefficients.imaginary_part is not None:
            raise UnsupportedError(
                f"{op.name} is not unitary, as its exponent is not anti-Hermitian."
            )
        hamiltonian = [
            self._on_qubits(term._replace(coefficient=coefficient))
            for term, coefficient in zip(terms, coefficients, strict=True)
        ]
        return evolution_block(hamiltonian, self._angle(time))

    def _power(self, op: Any, twins: Sequence[Any], with_phase: bool) -> Block:
        power = self._angle(op.z)
        if twins:
            self._check.angle(op.name, power, [float(twin.z) for twin in twins])
        if isinstance(power, float) and power.is_integer():
            base = self.block(op.base, [twin.base for twin in twins], with_phase)
            if len(base) == 1 and base[0].gate.name in ("rx", "ry", "rz", "p", "rxx", "ryy", "rzz"):
                return [base[0]._replace(parameters=[power * base[0].parameters[0]])]
            if abs(power) <= _MOST_REPEATS:
                return (base if power > 0 else inverted(base)) * int(abs(power))
        if not self._is_fixed(op.base):
            raise UnsupportedError(
                f"PennyLane takes one root for {op.name} when it differentiates, and another when it "
                "does not. Scale the gate's angle instead."
            )
        if len(op.wires) > MAX_QUBITS:
            raise UnsupportedError(
                f"Cannot import {op.name}. A power that is not a whole number needs a gate on at "
                f"most {MAX_QUBITS} wires."
            )
        if not self._takes_principal_roots and not self._has_one_root(op):
            raise UnsupportedError(
                f"PennyLane's devices take different roots for {op.name}. Scale the gate's angle "
                "instead."
            )
        if self._is_fixed(op):
            return self._fixed_unitary(op)
        from scipy.linalg import schur

        triangle, vectors = schur(self._matrix(op.base), output="complex")
        phases = np.angle(np.diag(triangle) * np.exp(-1e-12j)) + 1e-12  # -1 has the phase +π
        return spectral_block(vectors, phases * power, self.qubits_of(op.wires)[::-1])

    def _has_one_root(self, op: Any) -> bool:
        """Whether a power's decomposition, if it has one, agrees with its matrix."""
        if not self._is_fixed(op):
            return False
        if not op.has_decomposition:
            return True
        script = self._qml.tape.QuantumScript(self._decomposition(op))
        return np.allclose(self._qml.matrix(script, wire_order=op.wires), self._matrix(op))

    def _fixed_unitary(self, op: Any) -> Block:
        matrix = self._matrix(op)
        if not np.abs(matrix.conj().T @ matrix - np.eye(len(matrix))).max() < 1e-12:
            left, lengths, right = np.linalg.svd(matrix)
            if not np.allclose(lengths, 1, rtol=0, atol=1e-6):
                raise InputError(f"{op.name} is not unitary, so it cannot be a gate.")
            matrix = left @ right  # It was given in single precision.
        return unitary_block(matrix, self.qubits_of(op.wires)[::-1])

    def _matrix(self, op: Any) -> Array:
        return np.asarray(as_symbols(op.matrix(), self._graph).numbers, complex)

    def _is_fixed(self, op: Any) -> bool:
        return not any(map(self.varies, [*op.data, getattr(op, "z", None)]))

    def _angle(self, value: Any) -> Any:
        """A float, or a scalar expression."""
        if isinstance(value, float):
            return float(value)
        symbols = as_symbols(value, self._graph)
        if symbols.ndim or symbols.imaginary_part is not None:
            raise InputError("An angle of the QNode is not one real number.")
        return symbols.real_part if symbols.numbers is None else float(symbols)


def is_state(qml: Any, op: Any) -> bool:
    return type(op) in (qml.StatePrep, qml.AmplitudeEmbedding, qml.MottonenStatePreparation)


def check_alike(op: Any, twins: Sequence[Any]) -> None:
    for twin in twins:
        if type(twin) is not type(op) or twin.wires != op.wires:
            raise differs(op.name)


def _outline(ops: Sequence[Any]) -> list[Any]:
    return [(type(op), op.wires) for op in ops]


def _phases(values: Symbols) -> Any:
    return np.arctan2(values.imag.real_part, values.real_part)
