"""All that decides what a Qiskit circuit computes, as a key, with its numeric angles set apart.

A circuit, and any gate in it, can be changed in place. So the key is read anew at every call, and
holds values, never the circuit's own objects.
"""

from collections.abc import Hashable, Iterator, Sequence
from enum import Enum
from typing import Any

import numpy as np
from qiskit.circuit import (
    AnnotatedOperation,
    ClassicalRegister,
    Clbit,
    Gate,
    Instruction,
    Parameter,
    ParameterExpression,
    QuantumCircuit,
)
from qiskit.circuit.classical import expr
from qiskit.circuit.library import PauliEvolutionGate
from qiskit.quantum_info import Clifford, Operator, Pauli, SparseObservable, SparsePauliOp

from wideqnn._arrays import Floats
from wideqnn._errors import InputError
from wideqnn._interop.qiskit.gates import WHOLE_IN_AER

_Placed = tuple[Any, tuple[int, ...], tuple[int, ...]]  # an instruction, its qubits and its bits
_SCALARS = (str, int, float, complex, np.number, np.bool_, range, Enum, Clbit, type(None))
_KEPT_WHOLE = WHOLE_IN_AER | {"initialize"}


class Structure:
    """Circuits of one `key` differ only in their `angles`, their names and their global phase.

    `angles` are the numbers in standard gates and the times of Pauli evolutions, in order.
    """

    def __init__(self, circuit: QuantumCircuit) -> None:
        self.circuit = circuit
        self.parameter_names = tuple(parameter.name for parameter in circuit.parameters)
        angles: list[float] = []
        gates = _key_of_instructions(circuit, angles)
        # Conditions name their bits and registers, where instructions only number them.
        bits = _key_of_bits(circuit) if circuit.has_control_flow_op() or circuit.num_vars else None
        sizes = (circuit.num_qubits, circuit.num_clbits)
        self.key: Hashable = (sizes, self.parameter_names, gates, bits)
        self.angles: Floats = np.array(angles)
        self.num_gates = len(gates) // 3  # about
        if not np.isfinite(self.angles).all():
            raise InputError(f"A gate has the angle {self.angles[~np.isfinite(self.angles)][0]}.")

    def with_angles(self, angles: Sequence[Any]) -> QuantumCircuit:
        """An equal circuit, but for these numbers or parameters in place of its `angles`."""
        circuit = self.circuit.copy_empty_like()
        circuit.global_phase = 0
        remaining = iter(angles)
        qubits, clbits = circuit.qubits, circuit.clbits
        instructions = []
        for instruction, on_qubits, on_bits in _flattened(self.circuit):
            changes = {
                "qubits": [qubits[place] for place in on_qubits],
                "clbits": [clbits[place] for place in on_bits],
            }
            if instruction.is_standard_gate():
                changes["params"] = _replaced(instruction.params, remaining)
            elif type(instruction.operation) is PauliEvolutionGate:
                gate = instruction.operation
                time = _replaced(gate.params, remaining)[0]
                changes["operation"] = PauliEvolutionGate(gate.operator, time, gate.label)
            instructions.append(instruction.replace(**changes))
        circuit.data = instructions
        return circuit


def _replaced(parameters: Sequence[Any], angles: Iterator[Any]) -> list[Any]:
    return [value if _is_formula(value) else next(angles) for value in parameters]


def _is_formula(value: Any) -> bool:
    return isinstance(value, ParameterExpression)


def _flattened(
    circuit: QuantumCircuit,
    qubits: Sequence[int] | None = None,
    clbits: Sequence[int] | None = None,
) -> Iterator[_Placed]:
    """The instructions, with those that merely wrap a circuit replaced by its instructions."""
    qubit_of = dict(zip(circuit.qubits, qubits or range(circuit.num_qubits), strict=True))
    bit_of = dict(zip(circuit.clbits, clbits or range(circuit.num_clbits), strict=True))
    for instruction in circuit.data:
        on_qubits = tuple(map(qubit_of.__getitem__, instruction.qubits))
        if instruction.is_standard_gate():
            yield instruction, on_qubits, ()
            continue
        on_bits = tuple(map(bit_of.__getitem__, instruction.clbits))
        if _is_wrapper(operation := instruction.operation):
            yield from _flattened(operation.definition, on_qubits, on_bits)
        else:
            yield instruction, on_qubits, on_bits


def _is_wrapper(operation: Any) -> bool:
    """Whether only its definition matters. A noise model may know a label, or some names."""
    return (
        type(operation) in (Gate, Instruction)
        and operation.label is None
        and operation.name.partition("_o")[0] not in _KEPT_WHOLE
        and operation.definition is not None
        and not operation.definition.has_control_flow_op()
    )


def _key_of_instructions(circuit: QuantumCircuit, angles: list[float]) -> tuple[Hashable, ...]:
    """It appends the circuit's angles to the list."""
    keys: list[Hashable] = []
    for instruction, qubits, bits in _flattened(circuit):
        if instruction.is_standard_gate():
            keys += instruction.name, instruction.label, qubits
        elif type(operation := instruction.operation) is PauliEvolutionGate:
            keys += key_of(operation.operator), operation.label, qubits
        else:
            keys += _key_of_operation(operation), qubits, bits
            continue
        for value in instruction.params:
            if _is_formula(value):
                keys.append(_key_of_formula(value))
            else:
                keys.append(None)
                angles.append(float(value))
    return tuple(keys)


def _key_of_formula(formula: ParameterExpression) -> Hashable:
    """Qiskit prints every digit. The names tell 2*x from a parameter that is called "2*x"."""
    if isinstance(formula, Parameter):
        return formula.name
    return str(formula), frozenset(parameter.name for parameter in formula.parameters)


def _key_of_bits(circuit: QuantumCircuit) -> Hashable:
    return tuple(circuit.clbits), tuple(map(key_of, circuit.cregs))


def _key_of_operation(operation: Any) -> Hashable:
    kind: Any = getattr(operation, "base_class", type(operation))
    if isinstance(operation, Clifford):
        return kind, key_of(operation.tableau)
    if isinstance(operation, AnnotatedOperation):
        return kind, key_of(operation.base_op), repr(operation.modifiers)
    if not kind.__module__.startswith(("qiskit.", "qiskit_aer.", "qiskit_machine_learning.")):
        return object()  # Another class may compute its matrix from anything, so it equals no key.
    return kind, key_of(vars(operation))


def key_of(value: Any) -> Hashable:
    """A copy of a value that can be hashed. One of an unknown type equals no other key."""
    if isinstance(value, ParameterExpression):
        return ParameterExpression, _key_of_formula(value)
    if isinstance(value, _SCALARS):
        return value
    if isinstance(value, ClassicalRegister):
        return value.name, tuple(value)
    if isinstance(value, list | tuple):
        return tuple(map(key_of, value))
    if isinstance(value, dict):
        return tuple(map(key_of, value.items()))
    if isinstance(value, np.ndarray):
        entries = key_of(value.tolist()) if value.dtype == object else value.tobytes()
        return value.shape, value.dtype.str, entries
    if isinstance(value, QuantumCircuit):
        angles: list[float] = []
        gates = _key_of_instructions(value, angles)
        return gates, tuple(angles), _key_of_phases(value), _key_of_bits(value)
    if isinstance(value, Operator):
        return key_of(value.data)
    if isinstance(value, Pauli):
        return value.to_label()
    if isinstance(value, SparsePauliOp):
        paulis = value.paulis
        return key_of([paulis.x, paulis.z, paulis.phase, value.coeffs])
    if isinstance(value, SparseObservable):
        parts = (value.coeffs, value.bit_terms, value.indices, value.boundaries)
        return value.num_qubits, *(np.asarray(part[:]).tobytes() for part in parts)
    if isinstance(value, Instruction | AnnotatedOperation | Clifford):
        return _key_of_operation(value)
    return repr(value) if isinstance(value, expr.Expr) else object()


def _key_of_phases(circuit: QuantumCircuit) -> Hashable:
    """The global phases of a definition and of its wrappers, which show under a control."""
    others = [item.operation for item in circuit.data if not item.is_standard_gate()]
    inner = [_key_of_phases(other.definition) for other in others if _is_wrapper(other)]
    return key_of(circuit.global_phase), *inner
