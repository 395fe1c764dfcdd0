"""Networks from Qiskit circuits."""

import ast
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._circuit.circuit import Circuit
from wideqnn._circuit.gates import GATES
from wideqnn._circuit.observables import Term, TermSum, terms_of
from wideqnn._circuit.synthesis import MAX_QUBITS
from wideqnn._errors import InputError, UnsupportedError
from wideqnn._extras import require
from wideqnn._interop.verify import Source, trial_values, verify
from wideqnn._models.network import Network

_IGNORED = ("barrier", "delay", "global_phase")
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_FUNCTIONS = {"asin": "arcsin", "acos": "arccos", "atan": "arctan"} | {
    name: name for name in ("sin", "cos", "tan", "exp", "log", "abs", "sign", "conj")
}


def from_qiskit(
    circuit: Any, inputs: Any = (), weights: Any = None, observable: Any = None, **options: Any
) -> Network:
    """A network that gives the expectation values of a Qiskit `QuantumCircuit`.

    `inputs` and `weights` are parameters, vectors of them, or their names. Columns of X and
    entries of theta follow the order given; `weights` defaults to the remaining parameters, in
    `circuit.parameters` order. `observable` is as in `Network`, or a `SparsePauliOp`, or a list.

    On a transpiled circuit, observables refer to the qubits before transpiling. The exception is a
    `SparsePauliOp` as wide as the circuit, which is taken as it is, as Qiskit's estimators take it.
    Other options, such as `init`, go to `Network`.
    """
    qiskit = require("qiskit")
    if not isinstance(circuit, qiskit.QuantumCircuit):
        raise InputError(f"from_qiskit needs a QuantumCircuit, not {circuit!r:.80}.")
    input_names, weight_names = _bind(circuit, inputs, weights)
    instructions = _quantum_instructions(circuit)

    def translate(indices: Iterable[int], qubits: Sequence[int]) -> Circuit:
        translator, wire_of = _Translator(len(qubits), input_names, weight_names), _places(qubits)
        for instruction, own in map(instructions.__getitem__, indices):
            translator.add(instruction, [wire_of[qubit] for qubit in own])
        return translator.circuit

    def simulate(
        indices: Sequence[int], qubits: Sequence[int], terms: list[Term], theta: Floats, x: Floats
    ) -> float:
        window, wire_of = qiskit.QuantumCircuit(len(qubits)), _places(qubits)
        for instruction, own in map(instructions.__getitem__, indices):
            window.append(instruction.operation, [wire_of[qubit] for qubit in own])
        values = dict(zip([*weight_names, *input_names], [*theta, *x], strict=True))
        window.assign_parameters(
            [values[parameter.name] for parameter in window.parameters], inplace=True
        )
        info, listed = (
            qiskit.quantum_info,
            [(term.letters, term.qubits, term.coefficient) for term in terms],
        )
        state = (info.DensityMatrix if noisy else info.Statevector)(window)
        return float(
            state.expectation_value(info.SparsePauliOp.from_sparse_list(listed, len(qubits))).real
        )

    whole = translate(range(len(instructions)), range(circuit.num_qubits))
    network = Network(whole, _observables(observable, circuit), **options)
    noisy = any(gate.is_channel for gate in whole._definitions)
    names, qubits = (
        [instruction.name for instruction, _ in instructions],
        [own for _, own in instructions],
    )
    verify(
        Source(names, qubits, noisy, translate, simulate),
        *trial_values(len(weight_names), len(input_names)),
    )
    return network


def _places(items: Iterable[Any]) -> dict[Any, int]:
    return {item: place for place, item in enumerate(items)}


def _bind(circuit: Any, inputs: Any, weights: Any) -> tuple[list[str], list[str]]:
    """Names are unique within a circuit, and unlike positions they do not depend on sorting."""
    present = {parameter.name: parameter for parameter in circuit.parameters}

    def names_of(given: Any) -> list[str]:
        if isinstance(given, str):
            found = [name for name in present if name == given or name.startswith(given + "[")]
            if not found:
                raise InputError(
                    f"The circuit has no parameter {given!r}. It has {list(present)!r:.200}."
                )
            return found
        if isinstance(given, Iterable):
            return [name for item in given for name in names_of(item)]
        if not hasattr(given, "name"):
            raise InputError(
                f"inputs and weights take parameters or their names, not {given!r:.80}."
            )
        return [given.name]

    input_names = names_of(() if inputs is None else inputs)
    taken = set(input_names)
    weight_names = (
        [name for name in present if name not in taken] if weights is None else names_of(weights)
    )
    for role, names in (("inputs", input_names), ("weights", weight_names)):
        if names and not any(name in present for name in names):
            raise InputError(
                f"None of the {role}, such as {names[0]}, is a parameter of the circuit."
            )
    if both := taken.intersection(weight_names):
        raise InputError(f"The parameter {min(both)} is among both the inputs and the weights.")
    if unbound := set(present) - taken - set(weight_names):
        raise InputError(
            f"The parameter {min(unbound)} is neither an input nor a weight. List it or assign it."
        )
    return input_names, weight_names


def _quantum_instructions(circuit: Any) -> list[tuple[Any, list[int]]]:
    """Each instruction with its qubits, without barriers and final measurements."""
    index_of, measured, instructions = _places(circuit.qubits), set(), []
    for instruction in circuit.data:
        qubits = [index_of[qubit] for qubit in instruction.qubits]
        if instruction.name == "measure":
            measured.update(qubits)
        elif instruction.is_control_flow() or instruction.clbits:
            raise UnsupportedError(
                f"The instruction {instruction.name} uses classical bits or control flow, which "
                "is not supported."
            )
        elif instruction.name not in _IGNORED:
            if again := measured.intersection(qubits):
                raise UnsupportedError(
                    f"Qubit {min(again)} has a mid-circuit measure before {instruction.name}. "
                    "Only final measurements are supported."
                )
            instructions.append((instruction, qubits))
    return instructions


class _Translator:
    def __init__(self, qubits: int, input_names: list[str], weight_names: list[str]) -> None:
        self.circuit = Circuit(qubits, input_names, weight_names)
        self._symbols = {
            name: (self.circuit.inputs, index) for index, name in enumerate(input_names)
        }
        self._symbols |= {
            name: (self.circuit.weights, index) for index, name in enumerate(weight_names)
        }
        self._used: set[int] = set()
        self._placeholders: list[Any] = []
        self._angles: dict[tuple[str, ...], Any] = {}

    def add(self, instruction: Any, qubits: list[int]) -> None:
        name, fresh = instruction.name, self._used.isdisjoint(qubits)
        if name in _IGNORED or (name == "reset" and fresh):
            return
        if instruction.is_standard_gate() and name in GATES:
            getattr(self.circuit, name)(*map(self._angle, instruction.params), *qubits)
        else:
            self._add_other(instruction.operation, qubits, fresh)
        self._used.update(qubits)

    def _add_other(self, operation: Any, qubits: list[int], fresh: bool) -> None:
        from qiskit import QuantumCircuit, quantum_info
        from qiskit.circuit import library

        name = operation.name
        if name == "reset":
            self.circuit.amplitude_damp(1.0, qubits[0])
        elif name == "kraus" and len(qubits) == 1:
            self.circuit.kraus(operation.params, qubits[0])
        elif isinstance(operation, library.UnitaryGate) and len(qubits) <= MAX_QUBITS:
            self.circuit.unitary(operation.to_matrix(), qubits)
        elif (
            isinstance(operation, library.StatePreparation | library.Initialize)
            and fresh
            and len(operation.params) == 2 ** len(qubits)
            and not name.endswith("_dg")
        ):
            self.circuit.prepare_state(np.array(operation.params, complex), qubits)
        elif isinstance(definition := getattr(operation, "definition", None), QuantumCircuit):
            for instruction, own in _quantum_instructions(definition):
                self.add(instruction, [qubits[qubit] for qubit in own])
        else:
            try:
                matrix = (
                    quantum_info.Operator(operation).data if len(qubits) <= MAX_QUBITS else None
                )
            except Exception:  # Qiskit raises several kinds for "it has no matrix"
                matrix = None
            if matrix is None:
                raise UnsupportedError(
                    f"The instruction {name} has no definition or fixed matrix. Transpile it to "
                    "standard gates first."
                )
            self.circuit.unitary(matrix, qubits)

    def _angle(self, value: Any) -> Any:
        parameters = list(getattr(value, "parameters", ()))
        if not parameters:
            return float(value)
        from qiskit.circuit import Parameter

        if isinstance(value, Parameter):
            return self._symbol(value.name)
        # Qiskit prints expressions at full precision. Plain names make the text safe to parse.
        self._placeholders += [
            Parameter(f"_wq{k}") for k in range(len(self._placeholders), len(parameters))
        ]
        parameters.sort(key=lambda parameter: parameter.name)
        text = str(value.subs(dict(zip(parameters, self._placeholders, strict=False))))
        key = (text, *(parameter.name for parameter in parameters))
        if key not in self._angles:
            try:
                self._angles[key] = _evaluate(
                    ast.parse(text, mode="eval").body, list(map(self._symbol, key[1:]))
                )
            except (SyntaxError, ValueError, KeyError, AttributeError, RecursionError):
                raise UnsupportedError(
                    f"Cannot import the angle {str(value)[:80]}: it is not real, or nests too deep."
                ) from None
        return self._angles[key]

    def _symbol(self, name: str) -> Any:
        vector, index = self._symbols[name]
        return vector[index]


def _evaluate(node: Any, symbols: list[Any]) -> Any:
    match node:
        case ast.Constant():
            return float(repr(node.value))
        case ast.Name():
            return symbols[int(node.id.removeprefix("_wq"))]
        case ast.BinOp():
            return _OPERATORS[type(node.op)](
                _evaluate(node.left, symbols), _evaluate(node.right, symbols)
            )
        case ast.UnaryOp():
            return _OPERATORS[type(node.op)](_evaluate(node.operand, symbols))
    return getattr(np, _FUNCTIONS[node.func.id])(_evaluate(node.args[0], symbols))


def _observables(observable: Any, circuit: Any) -> Any:
    if isinstance(observable, list | tuple):
        return [_observables(item, circuit) for item in observable]
    from qiskit.quantum_info import Pauli, SparsePauliOp

    physical = circuit.layout.final_index_layout() if circuit.layout else range(circuit.num_qubits)
    if isinstance(observable, SparsePauliOp | Pauli):
        observable = SparsePauliOp(observable)
        if observable.num_qubits == circuit.num_qubits:
            physical = range(circuit.num_qubits)
        elif observable.num_qubits != len(physical):
            raise InputError(
                f"The observable has {observable.num_qubits} qubits, but the circuit has "
                f"{len(physical)}."
            )
        if observable.coeffs.dtype == object or np.abs(observable.coeffs.imag).max() > 1e-12:
            raise InputError("The observable's coefficients must be real numbers.")
        terms: Sequence[Term] = [
            Term(c.real, letters, qubits) for letters, qubits, c in observable.to_sparse_list()
        ]
    elif circuit.layout is None:
        return observable
    else:
        terms = terms_of(observable, len(physical))
    if outside := [
        qubit for term in terms for qubit in term.qubits if not 0 <= qubit < len(physical)
    ]:
        raise InputError(
            f"The observable's qubit {outside[0]} is out of range: before transpiling the "
            f"circuit had {len(physical)} qubits."
        )
    return TermSum(
        [term._replace(qubits=[physical[qubit] for qubit in term.qubits]) for term in terms]
    )
