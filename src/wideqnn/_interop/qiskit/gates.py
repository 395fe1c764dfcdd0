"""Qiskit's unitary operations as blocks. Each is judged by its type, as a name can be anything."""

import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from wideqnn._circuit import notes
from wideqnn._circuit.blocks import Block, controlled, global_phase, inverted, standard
from wideqnn._circuit.gates import GATES
from wideqnn._circuit.notes import Note, without_notes
from wideqnn._circuit.synthesis import MAX_QUBITS, spectral_block, unitary_block
from wideqnn._errors import UnsupportedError
from wideqnn._interop.pauli_sums import evolution_block
from wideqnn._interop.qiskit.angles import AngleTranslator
from wideqnn._interop.qiskit.observables import terms_of_operator
from wideqnn._interop.verify import MOST_CHECKED_QUBITS

_MOST_REPEATS = 10_000
# Beside the standard gates, Aer runs these as single instructions.
WHOLE_IN_AER = frozenset(
    "unitary diagonal multiplexer pauli mcp mcphase mcr mcrx mcry mcrz mcswap mcsx mcu mcu1 mcu2 "
    "mcu3 mcx mcx_gray mcy mcz".split()
)


class Claim(NamedTuple):
    """That a block equals an operation's matrix, which is checked once there are trial values."""

    operation: Any
    block: Block
    qubits: Sequence[int]
    with_phase: bool


class GateTranslator:
    """Qiskit takes an operation's matrix where it has one, and else its definition. So does this."""

    def __init__(self, qiskit: Any, angles: AngleTranslator) -> None:
        self._qiskit = qiskit
        self._angles = angles
        self.claims: list[Claim] = []
        self.standard_claims: dict[str, Claim] = {}  # the first gate of each name

    def has_no_effect(self, operation: Any) -> bool:
        circuit = self._qiskit.circuit
        is_saving = _module_of(operation).startswith("qiskit_aer.library.save_instructions")
        return isinstance(operation, circuit.Barrier) or is_saving

    def of_instruction(
        self, instruction: Any, qubits: list[int], with_phase: bool = False
    ) -> Block:
        name = instruction.name
        if not instruction.is_standard_gate() or name not in GATES:
            return self._of_operation(instruction.operation, qubits, with_phase)
        block = standard(name, *map(self._angles.of, instruction.params), *qubits)
        if name not in self.standard_claims:
            self.standard_claims[name] = Claim(instruction.operation, block, qubits, True)
        label = instruction.label
        return notes.instruction(name, label, qubits, block) if label else block

    def definition_of(self, operation: Any) -> Any:
        try:
            return getattr(operation, "definition", None)
        except Exception as error:
            raise UnsupportedError(
                f"The instruction {operation.name} has no definition while its parameters are free "
                f"({error!s:.120}). Write it with standard gates."
            ) from error

    def _of_operation(self, operation: Any, qubits: list[int], with_phase: bool) -> Block:
        if self.has_no_effect(operation):
            return []
        if isinstance(operation, self._qiskit.circuit.Delay):
            is_fixed = isinstance(operation.duration, numbers.Real)
            duration = float(operation.duration) if is_fixed else None
            return notes.delay(duration, operation.unit, qubits[0], operation.label)
        block = self._translated(operation, qubits, with_phase)
        is_annotated = isinstance(operation, self._qiskit.circuit.AnnotatedOperation)
        if hasattr(type(operation), "__array__") or is_annotated:
            if 0 < len(qubits) <= MOST_CHECKED_QUBITS:
                self.claims.append(Claim(operation, without_notes(block), qubits, with_phase))
            elif qubits and not _module_of(operation).startswith("qiskit."):
                raise UnsupportedError(
                    f"The gate {operation.name} has a matrix of its own, which on over "
                    f"{MOST_CHECKED_QUBITS} qubits cannot be compared with its definition. Append "
                    "the definition instead."
                )
        return _noted(operation, qubits, block)

    def _translated(self, operation: Any, qubits: list[int], with_phase: bool) -> Block:
        qiskit = self._qiskit
        library = qiskit.circuit.library
        if isinstance(operation, qiskit.circuit.AnnotatedOperation):
            return self._annotated(operation.base_op, operation.modifiers, qubits, with_phase)
        if isinstance(operation, library.PauliEvolutionGate):
            parts = (
                operation.operator if isinstance(operation.operator, list) else [operation.operator]
            )
            terms = [
                term._replace(qubits=[qubits[place] for place in term.qubits])
                for part in parts
                for term in terms_of_operator(part)
            ]
            return evolution_block(terms, self._angles.of(operation.time))
        if isinstance(operation, library.HamiltonianGate) and len(qubits) <= MAX_QUBITS:
            energies, states = np.linalg.eigh(operation.params[0])
            return spectral_block(states, -energies * self._angles.of(operation.params[1]), qubits)
        if isinstance(operation, library.UnitaryGate) and len(qubits) <= MAX_QUBITS:
            return unitary_block(operation.to_matrix(), qubits)
        if isinstance(operation, library.PermutationGate):
            definition = qiskit.synthesis.synth_permutation_basic(operation.pattern)
        elif isinstance(operation, qiskit.quantum_info.Clifford) and not with_phase:
            definition = operation.to_circuit()
        else:
            definition = self.definition_of(operation)
        if definition is None:
            return self._by_matrix(operation, qubits)
        qubit_of = dict(zip(definition.qubits, qubits, strict=True))
        self._angles.note_phase(definition)
        block = global_phase(self._angles.of(definition.global_phase)) if with_phase else []
        for instruction in definition.data:
            inner = [qubit_of[qubit] for qubit in instruction.qubits]
            block += self.of_instruction(instruction, inner, with_phase)
        return block

    def _annotated(
        self, base: Any, modifiers: Sequence[Any], qubits: list[int], with_phase: bool
    ) -> Block:
        """The last modifier is the outermost, and its controls come first."""
        circuit = self._qiskit.circuit
        if not modifiers:
            return self.of_instruction(circuit.CircuitInstruction(base), qubits, with_phase)
        *inner, modifier = modifiers
        if isinstance(modifier, circuit.ControlModifier):
            count = modifier.num_ctrl_qubits
            block = self._annotated(base, inner, qubits[count:], with_phase=True)
            values = [modifier.ctrl_state >> place & 1 for place in range(count)]
            return controlled(block, qubits[:count], values)
        power = modifier.power if isinstance(modifier, circuit.PowerModifier) else -1
        if not float(power).is_integer() or abs(power) > _MOST_REPEATS:
            return self._by_matrix(circuit.AnnotatedOperation(base, list(modifiers)), qubits)
        block = self._annotated(base, inner, qubits, with_phase)
        return (block if power > 0 else inverted(block)) * int(abs(power))

    def _by_matrix(self, operation: Any, qubits: list[int]) -> Block:
        info = self._qiskit.quantum_info
        try:
            matrix = info.Operator(operation).data if len(qubits) <= MAX_QUBITS else None
        except Exception:  # Qiskit raises several kinds for "it has no matrix"
            matrix = None
        if matrix is None:
            raise UnsupportedError(
                f"The instruction {operation.name} has neither a definition in unitary gates nor a "
                f"fixed matrix on at most {MAX_QUBITS} qubits. Write it with standard gates."
            )
        return unitary_block(matrix, qubits)


def label_note(operation: Any) -> Block:
    """A note of the label of an operation that Aer must take apart."""
    label = getattr(operation, "label", None)
    return [notes.note(Note.COMPOSITE, (), label)] if label else []


def _noted(operation: Any, qubits: list[int], block: Block) -> Block:
    """An operation's gates, with the name and the label by which a noise model knows it."""
    name, _, open_controls = operation.name.partition("_o")
    label = getattr(operation, "label", None)
    if open_controls.isdigit() and label:  # Aer puts X around the gate, and labels all three
        return label_note(operation) + notes.instruction(name, label, qubits, block)
    if open_controls or name not in WHOLE_IN_AER:
        return label_note(operation) + block
    if name in ("diagonal", "multiplexer", "pauli"):  # Aer ignores their labels
        label = operation.params[0] if name == "pauli" else None
    if not label and [applied.gate.name for applied in block if applied.qubits] == [name]:
        return block
    return notes.instruction(name, label, qubits, block)


def _module_of(operation: Any) -> str:
    """The module of an operation's class. That of a singleton instance has none, so ask its base."""
    return getattr(operation, "base_class", type(operation)).__module__
