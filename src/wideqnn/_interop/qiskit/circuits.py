"""A Qiskit circuit's instructions: its measurements, control flow, start states and channels."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from wideqnn._circuit import notes
from wideqnn._circuit.expressions import ExpressionGraph
from wideqnn._circuit.notes import Note
from wideqnn._circuit.states import state_block
from wideqnn._errors import UnsupportedError
from wideqnn._interop.deferral import Deferral
from wideqnn._interop.outcomes import Outcome, as_integer, bit_of, combined, constant
from wideqnn._interop.qiskit.angles import AngleTranslator
from wideqnn._interop.qiskit.gates import GateTranslator, label_note

# By the name of the member of `expr.Binary.Op`.
_BINARY = {
    "BIT_AND": np.bitwise_and,
    "BIT_OR": np.bitwise_or,
    "BIT_XOR": np.bitwise_xor,
    "LOGIC_AND": np.logical_and,
    "LOGIC_OR": np.logical_or,
    "EQUAL": np.equal,
    "NOT_EQUAL": np.not_equal,
    "LESS": np.less,
    "LESS_EQUAL": np.less_equal,
    "GREATER": np.greater,
    "GREATER_EQUAL": np.greater_equal,
    "SHIFT_LEFT": np.left_shift,
    "SHIFT_RIGHT": np.right_shift,
    "ADD": np.add,
    "SUB": np.subtract,
    "MUL": np.multiply,
}
_MOST_INTEGER_BITS = 62
_Bits = Mapping[Any, Any]  # from a block's classical bits to those of the outermost circuit


class CircuitReader:
    """Adds a circuit's instructions to a program, and keeps what each classical bit holds."""

    def __init__(
        self, qiskit: Any, graph: ExpressionGraph, angles: AngleTranslator, program: Deferral
    ) -> None:
        self._qiskit = qiskit
        self._graph = graph
        self._angles = angles
        self._program = program
        self.gates = GateTranslator(qiskit, angles)
        self.is_dynamic = False  # whether it has more than final measurements
        self._stored: dict[Any, Outcome] = {}  # by bit or variable

    def value_of_bit(self, bit: Any) -> Outcome:
        return self._stored.get(bit, constant(0))

    def read(self, circuit: Any, qubits: Sequence[int], clbits: Sequence[Any]) -> None:
        self._angles.note_phase(circuit)
        qubit_of = dict(zip(circuit.qubits, qubits, strict=True))
        bits = dict(zip(circuit.clbits, clbits, strict=True))
        for instruction in circuit.data:
            wires = [qubit_of[qubit] for qubit in instruction.qubits]
            if instruction.is_standard_gate():
                self._program.apply(self.gates.of_instruction(instruction, wires))
            elif instruction.is_control_flow():
                self.is_dynamic = True
                self._control_flow(instruction, wires, bits)
            else:
                self._add(instruction, wires, bits)

    def _add(self, instruction: Any, qubits: list[int], bits: _Bits) -> None:
        circuit = self._qiskit.circuit
        operation = instruction.operation
        clbits = [bits[bit] for bit in instruction.clbits]
        if self.gates.has_no_effect(operation):
            return
        if isinstance(operation, circuit.Measure):
            self._store(clbits[0], self._program.measure(qubits[0]))
        elif isinstance(operation, circuit.Reset):
            self._program.reset(qubits[0])
        elif isinstance(operation, circuit.Store):
            self.is_dynamic = True
            self._assign(operation.lvalue, self._evaluate(operation.rvalue, bits), bits)
        elif type(operation).__name__ == "ParameterizedInitialize":  # raw_feature_vector's gate
            self._initialize(operation.params, qubits, normalize=True)
        elif (
            isinstance(operation, circuit.library.StatePreparation)
            and operation.name == "state_preparation"  # its inverse has the same class
            and len(operation.params) == 2 ** len(qubits)
            and self._program.is_fresh(qubits)
        ):
            self._initialize(operation.params, qubits, normalize=False)
        elif isinstance(operation, circuit.Gate) or not isinstance(operation, circuit.Instruction):
            self._program.apply(self.gates.of_instruction(instruction, qubits))
        elif (definition := self.gates.definition_of(operation)) is not None:
            self._program.apply(label_note(operation))
            # Aer sets amplitudes in one instruction, which has no resets or gates.
            is_whole = operation.name == "initialize" and len(operation.params) == 2 ** len(qubits)
            bracket = [notes.note(Note.INSTRUCTION, qubits, "initialize", None)] if is_whole else []
            self._program.apply(bracket)
            self.read(definition, qubits, clbits)
            self._program.apply(bracket)
        elif operation.name == "kraus":  # Qiskit has no class for it
            self._program.channel(np.array(operation.params, complex), qubits)
        else:
            self._program.apply(self.gates.of_instruction(instruction, qubits))

    def _initialize(self, amplitudes: Sequence[Any], qubits: list[int], normalize: bool) -> None:
        is_free = [bool(getattr(value, "parameters", None)) for value in amplitudes]
        pairs = list(zip(amplitudes, is_free, strict=True))
        real = [self._angles.of(value) if free else complex(value).real for value, free in pairs]
        imag = [0.0 if free else complex(value).imag for value, free in pairs]
        parts = [self._graph.terms_of(part, "An amplitude") for part in (real, imag)]
        self._program.initialize(
            lambda fresh: state_block(self._graph, parts[0], parts[1], fresh, normalize), qubits
        )

    def _control_flow(self, instruction: Any, qubits: list[int], bits: _Bits) -> None:
        circuit = self._qiskit.circuit
        operation = instruction.operation
        clbits = [bits[bit] for bit in instruction.clbits]
        branches: list[tuple[Outcome, Any]]
        if isinstance(operation, circuit.IfElseOp):
            condition = self._condition(operation.condition, bits)
            conditions = [condition, combined(np.logical_not, condition)]
            branches = list(zip(conditions, operation.blocks, strict=False))
        elif isinstance(operation, circuit.SwitchCaseOp):
            branches = self._cases(operation, bits)
        elif isinstance(operation, circuit.BoxOp):
            branches = [(constant(True), operation.blocks[0])]
        elif isinstance(operation, circuit.ForLoopOp):
            self._loop(operation, qubits, clbits)
            return
        else:
            raise UnsupportedError(
                f"The instruction {operation.name} cannot be imported, as it has no fixed number "
                "of iterations. Write it as a for_loop of if_test blocks."
            )
        for condition, body in branches:
            with self._program.when(condition):
                self.read(body, qubits, clbits)

    def _cases(self, switch: Any, bits: _Bits) -> list[tuple[Outcome, Any]]:
        target = self._evaluate(self._qiskit.circuit.classical.expr.lift(switch.target), bits)
        default = self._qiskit.circuit.CASE_DEFAULT
        listed = [int(value) for value in switch.cases() if value is not default]

        def chosen(values: Sequence[Any]) -> Outcome:
            numbers = [int(value) for value in values if value is not default]
            takes_rest = len(numbers) < len(values)
            return combined(
                lambda t: np.isin(t, numbers) | (takes_rest & ~np.isin(t, listed)), target
            )

        return [(chosen(values), body) for values, body in switch.cases_specifier()]

    def _loop(self, loop: Any, qubits: list[int], clbits: list[Any]) -> None:
        values, variable, body = loop.params
        if not isinstance(values, range | tuple | list):
            raise UnsupportedError("A for_loop must run over a range or a list of numbers.")
        for value in values:
            turn = body
            if isinstance(variable, self._qiskit.circuit.classical.expr.Var):
                self._stored[variable] = constant(value)
            elif variable in body.parameters:
                turn = body.assign_parameters({variable: value})
            self.read(turn, qubits, clbits)

    def _condition(self, condition: Any, bits: _Bits) -> Outcome:
        if not isinstance(condition, tuple):
            return self._evaluate(condition, bits)
        return combined(lambda held: held == int(condition[1]), self._held_by(condition[0], bits))

    def _held_by(self, target: Any, bits: _Bits) -> Outcome:
        """The value of a classical bit or register."""
        members = target if isinstance(target, self._qiskit.ClassicalRegister) else [target]
        return as_integer([self.value_of_bit(bits[bit]) for bit in members])

    def _evaluate(self, node: Any, bits: _Bits) -> Outcome:
        expr = self._qiskit.circuit.classical.expr
        kind = type(node.type).__name__
        if kind not in ("Bool", "Uint") or getattr(node.type, "width", 1) > _MOST_INTEGER_BITS:
            raise UnsupportedError(
                f"Classical control takes bits and whole numbers of at most {_MOST_INTEGER_BITS} "
                f"bits, not {node.type}."
            )
        if isinstance(node, expr.Var) and not node.standalone:
            return self._held_by(node.var, bits)
        if isinstance(node, expr.Var):
            if node not in self._stored:
                raise UnsupportedError(f"The classical variable {node.name} has no value.")
            return self._stored[node]
        if isinstance(node, expr.Value):
            value = constant(node.value)
        elif isinstance(node, expr.Cast):
            value = self._evaluate(node.operand, bits)
        elif isinstance(node, expr.Index):
            operands = (self._evaluate(part, bits) for part in (node.target, node.index))
            value = combined(lambda number, place: number >> place & 1, *operands)
        elif isinstance(node, expr.Unary) and node.op.name in ("BIT_NOT", "LOGIC_NOT"):
            invert = np.logical_not if kind == "Bool" else np.invert
            value = combined(invert, self._evaluate(node.operand, bits))
        elif isinstance(node, expr.Binary) and node.op.name in _BINARY:
            operands = (self._evaluate(part, bits) for part in (node.left, node.right))
            value = combined(_BINARY[node.op.name], *operands)
        else:
            raise UnsupportedError(f"Cannot import the classical expression {node!r:.80}.")
        if kind == "Bool":
            return combined(lambda table: (table != 0).astype(int), value)
        return combined(lambda table: table.astype(int) % 2**node.type.width, value)

    def _assign(self, target: Any, value: Outcome, bits: _Bits) -> None:
        if not isinstance(target, self._qiskit.circuit.classical.expr.Var):
            raise UnsupportedError("A store must be to a bit, a register or a whole variable.")
        if target.standalone:
            self._store(target, value)
            return
        is_register = isinstance(target.var, self._qiskit.ClassicalRegister)
        for place, bit in enumerate(target.var if is_register else [target.var]):
            self._store(bits[bit], bit_of(value, place))

    def _store(self, key: Any, value: Outcome) -> None:
        self._stored[key] = self._program.assigned(self.value_of_bit(key), value)
