"""Networks from OpenQASM: the meaning of its statements."""

import math
import os
import re
from collections import ChainMap
from collections.abc import Mapping, MutableMapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from wideqnn._circuit.circuit import Circuit
from wideqnn._circuit.expressions import Expression
from wideqnn._circuit.gates import GATES, GLOBAL_PHASE, Gate
from wideqnn._circuit.modifiers import modified
from wideqnn._errors import InputError, UnsupportedError
from wideqnn._interop.qasm.syntax import MOST_NESTING, Operand, Parser, Span, Statement
from wideqnn._models.network import Network

MOST_GATES = 20_000_000  # once definitions and loops are unrolled
MOST_QUBITS = MOST_PARAMETERS = 10_000_000
_CONSTANTS = {
    "pi": math.pi,
    "π": math.pi,
    "tau": math.tau,
    "τ": math.tau,
    "euler": math.e,
    "ℇ": math.e,
}
_FUNCTIONS = {
    "ln": "log",
    "asin": "arcsin",
    "acos": "arccos",
    "atan": "arctan",
    "mod": "remainder",
    "pow": "power",
} | {name: name for name in "sin cos tan arcsin arccos arctan exp log sqrt abs".split()}
_ALIASES = {"U": "u", "CX": "cx", "phase": "p", "cphase": "cp", "c3sqrtx": "c3sx", "rc3x": "rcccx"}
_BUILT_IN = (
    GATES | {alias: GATES[name] for alias, name in _ALIASES.items()} | {"gphase": GLOBAL_PHASE}
)
_EXTRA_DEFINITIONS = """
gate u0(t) a { }
gate c3x a, b, c, d { ctrl(3) @ x a, b, c, d; }
gate c4x a, b, c, d, e { ctrl(4) @ x a, b, c, d, e; }
"""
# Versions of the specification disagree on these gates' global phases.
_UNSETTLED_PHASE = ("u", "u2", "u3")


def from_qasm(
    path: str | os.PathLike[str],
    inputs: str | Sequence[str] = (),
    observable: Any = None,
    **options: Any,
) -> Network:
    """A network from an OpenQASM 2 or 3 file, or from its text.

    `inputs` is a vector's name or a list of names. The vector x is an array of that name, or the
    parameters _x_0_, _x_1_, … or x_0, x_1, … in numerical order. The other `input` declarations
    are the weights, in the file's order. Registers are laid end to end. `observable` and further
    options go to `Network`.
    """
    if isinstance(path, str) and ";" in path and not os.path.exists(path):
        text, source = path, "The OpenQASM text"
    else:
        try:
            text, source = Path(path).read_text(encoding="utf-8-sig"), str(path)
        except (OSError, UnicodeDecodeError) as error:
            raise InputError(f"Cannot read {path} as UTF-8 text: {error}.") from None
    statements = Parser(_EXTRA_DEFINITIONS, "").parse() + Parser(text, source).parse()
    names = [inputs] if isinstance(inputs, str) else list(inputs or ())
    return Network(_Reader(source).read(statements, names), observable, **options)


class _Definition(NamedTuple):
    statement: Statement
    gates: Mapping[str, Any]  # those it calls, as they were when it was defined
    size: float  # unrolled
    depth: int


class _Reader:
    def __init__(self, source: str) -> None:
        self._source, self._line = source, 0
        self._gates: dict[str, Gate | _Definition] = dict(_BUILT_IN)
        self._registers: dict[str, range] = {}
        self._measured: dict[int, int] = {}  # the line of each qubit's measurement
        self._used: set[int] = set()
        self._work = 0.0

    def read(self, statements: list[Statement], inputs: list[str]) -> Circuit:
        try:
            self._circuit, self._globals = self._declare(statements, inputs)
            self._run(statements, self._globals)
        except RecursionError:
            raise InputError(
                f"{self._source}, line {self._line}: an expression is too long."
            ) from None
        except InputError as error:
            place = f", line {self._line}" if self._line else ""
            raise type(error)(f"{self._source}{place}: {error}") from None
        return self._circuit

    def _declare(
        self, statements: list[Statement], inputs: list[str]
    ) -> tuple[Circuit, dict[str, Any]]:
        """Registers and parameters come first, because a circuit's sizes are fixed."""
        scope: dict[str, Any] = dict(_CONSTANTS)
        declared: dict[str, list[str]] = {}
        qubits = parameters = 0
        for statement in statements:
            self._line, name = statement.line, statement.name
            if statement.kind == "value" and _reads_only(statement.arguments, scope):
                scope[name] = self._evaluate(statement.arguments, scope)
            if statement.kind not in ("qubits", "input"):
                continue
            if name in self._registers or name in declared:
                raise InputError(f"{name} is declared twice.")
            size = 1 if statement.arguments is None else self._whole(statement.arguments, scope)
            start, limit = (
                (qubits, MOST_QUBITS)
                if statement.kind == "qubits"
                else (parameters, MOST_PARAMETERS)
            )
            if not 0 <= size <= limit - start:
                raise InputError(
                    f"{name} has size {size:,}; a file may declare 0 to {limit:,} in all."
                )
            if statement.kind == "qubits":
                self._registers[name], qubits = range(qubits, qubits + size), qubits + size
            else:
                declared[name] = (
                    [name] if statement.arguments is None else [f"{name}[{k}]" for k in range(size)]
                )
                parameters += size
        self._line = 0
        if not qubits:
            qubits = _highest_physical(statements) + 1
            if not 0 < qubits <= MOST_QUBITS:
                raise InputError(f"It must use between 1 and {MOST_QUBITS:,} qubits.")
        input_names = [name for given in inputs for name in _vector(given, declared)]
        chosen = set(input_names)
        weight_names = [name for names in declared.values() for name in names if name not in chosen]
        circuit = Circuit(qubits, input_names, weight_names)
        symbols = dict(
            zip([*input_names, *weight_names], [*circuit.inputs, *circuit.weights], strict=True)
        )
        scope = {
            name: symbols[name] if names == [name] else [symbols[own] for own in names]
            for name, names in declared.items()
        }
        return circuit, _CONSTANTS | scope

    def _spend(self, work: float) -> None:
        self._work += work
        if self._work > MOST_GATES:
            raise InputError(f"The circuit unrolls to over {MOST_GATES:,} gates.")

    def _run(
        self, statements: list[Statement], scope: MutableMapping[str, Any], nested: bool = False
    ) -> None:
        for statement in statements:
            self._line, kind = statement.line, statement.kind
            if kind == "call":
                self._call(statement, scope)
            elif kind == "value":
                scope[statement.name] = self._evaluate(statement.arguments, scope)
            elif kind == "for":
                values = self._select(statement.arguments, None, scope)
                self._spend(len(values))
                before, line = self._work, self._line
                for count, value in enumerate(values):
                    self._run(
                        statement.body, ChainMap({statement.name: float(value)}, scope), nested=True
                    )
                    if count == 0 and (self._work - before) * len(values) > 2 * MOST_GATES:
                        self._line = line
                        self._spend(math.inf)
            elif kind in ("measure", "reset"):
                qubits = [
                    qubit
                    for operand in statement.operands
                    for qubit in self._qubits(operand, scope)
                ]
                if kind == "measure":
                    self._measured |= dict.fromkeys(qubits, statement.line)
                else:
                    self._check_unmeasured(qubits)
                    self._circuit.amplitude_damp(
                        1.0, [qubit for qubit in qubits if qubit in self._used]
                    )
            elif nested:
                raise InputError("Declarations and gate definitions cannot stand inside a loop.")
            elif kind == "gate":
                self._define(statement)

    def _define(self, statement: Statement) -> None:
        gates, size, depth = {}, 1.0, 1
        for inner in statement.body:
            self._line = inner.line
            if inner.kind != "call" or any(
                o.index is not None or o.name not in statement.operands for o in inner.operands
            ):
                raise InputError(
                    f"The gate {statement.name} may only apply gates to its own qubits."
                )
            if inner.name == statement.name and inner.name not in self._gates:
                raise InputError(f"The gate {statement.name} is defined in terms of itself.")
            gates[inner.name] = gate = self._gate(inner.name)
            size += gate.size if isinstance(gate, _Definition) else 1
            depth = max(depth, gate.depth + 1 if isinstance(gate, _Definition) else 1)
        if depth > MOST_NESTING:
            raise InputError(f"Gate definitions nest over {MOST_NESTING} deep.")
        self._gates[statement.name] = _Definition(statement, gates, size, depth)

    def _gate(self, name: str) -> Gate | _Definition:
        if name not in self._gates:
            raise UnsupportedError(f"The gate {name} is not defined.")
        return self._gates[name]

    def _call(self, statement: Statement, scope: Mapping[str, Any]) -> None:
        gate, columns = (
            self._gate(statement.name),
            [self._qubits(operand, scope) for operand in statement.operands],
        )
        lengths = {len(column) for column in columns} - {1}
        if len(lengths) > 1:
            raise InputError(f"The registers given to {statement.name} differ in size.")
        rows = lengths.pop() if lengths else 1
        if self._work + rows * (gate.size if isinstance(gate, _Definition) else 1) > MOST_GATES:
            self._spend(math.inf)
        for row in range(rows):
            qubits = [column[row % len(column)] for column in columns]
            self._check_unmeasured(qubits)
            self._used.update(qubits)
            self._apply(statement, gate, scope, qubits, {}, False)

    def _check_unmeasured(self, qubits: Sequence[int]) -> None:
        for qubit in self._measured.keys() & qubits:
            raise UnsupportedError(
                f"Qubit {qubit} was measured on line {self._measured[qubit]}. Mid-circuit "
                "measurement is not supported."
            )

    def _apply(
        self,
        call: Statement,
        gate: Gate | _Definition,
        scope: Mapping[str, Any],
        qubits: list[int],
        controls: dict[int, bool],
        inverse: bool,
    ) -> None:
        """`controls` says of each control qubit whether it must be |1⟩ or |0⟩."""
        if len(set(qubits)) < len(qubits):
            raise InputError(f"{call.name} needs distinct qubits, not {qubits}.")
        repeats = 1
        for word, argument in call.body:
            count = 1 if argument is None else self._whole(argument, scope)
            if word.endswith("ctrl"):
                controls = controls | dict.fromkeys(qubits[:count], word == "ctrl")
                qubits = qubits[count:]
            else:
                inverse, repeats = inverse ^ (word == "inv" or count < 0), repeats * abs(count)
        angles = [self._evaluate(argument, scope) for argument in call.arguments]
        expected = (
            (len(gate.statement.arguments), len(gate.statement.operands))
            if isinstance(gate, _Definition)
            else (len(gate.periods), gate.num_qubits)
        )
        if (len(angles), len(qubits)) != expected:
            raise InputError(
                f"{call.name} takes {expected[0]} angles and {expected[1]} qubits, not "
                f"{len(angles)} and {len(qubits)}."
            )
        self._spend(repeats)
        for _ in range(repeats):
            if isinstance(gate, _Definition):
                inner_scope = ChainMap(
                    dict(zip(gate.statement.arguments, angles, strict=True)), self._globals
                )
                qubit_of = dict(zip(gate.statement.operands, qubits, strict=True))
                for inner in gate.statement.body[:: -1 if inverse else 1]:
                    own = [qubit_of[operand.name] for operand in inner.operands]
                    self._apply(inner, gate.gates[inner.name], inner_scope, own, controls, inverse)
            elif controls or inverse:
                self._modified(gate, angles, qubits, controls, inverse)
            elif qubits:
                self._circuit._add(gate, angles, qubits)

    def _modified(
        self,
        gate: Gate,
        angles: list[Any],
        qubits: list[int],
        controls: dict[int, bool],
        inverse: bool,
    ) -> None:
        if controls and gate.name in _UNSETTLED_PHASE:
            raise UnsupportedError(
                f"A controlled {gate.name} depends on a global phase that tools disagree on. "
                "Write it as cu."
            )
        for angle, paulis in modified(gate, angles, list(controls.values()), inverse):
            self._spend(1)
            self._circuit.pauli_rotation(angle, paulis, [*controls, *qubits])

    def _qubits(self, operand: Operand, scope: Mapping[str, Any]) -> Sequence[int]:
        if operand.name[0] == "$" and not self._registers:
            return [int(operand.name[1:])]
        if operand.name not in self._registers:
            raise InputError(f"There is no qubit register {operand.name}.")
        register = self._registers[operand.name]
        if operand.index is None:
            return register
        return [
            _item(operand.name, register, index)
            for index in self._select(operand.index, len(register), scope)
        ]

    def _select(self, index: Any, size: int | None, scope: Mapping[str, Any]) -> Sequence[int]:
        if not isinstance(index, Span):
            return [
                self._whole(item, scope) for item in (index if isinstance(index, list) else [index])
            ]
        step = 1 if index.step is None else self._whole(index.step, scope)
        if not step or (size is None and None in (index.start, index.stop)):
            raise InputError("A range needs both ends, and a step that is not 0.")
        ends = [0, (size or 0) - 1][:: 1 if step > 0 else -1]
        start, stop = (
            end if given is None else self._whole(given, scope)
            for given, end in zip(index[::2], ends, strict=True)
        )
        if size is not None:
            start, stop = start + size * (start < 0), stop + size * (stop < 0)
        return range(start, stop + (1 if step > 0 else -1), step)

    def _whole(self, expression: Any, scope: Mapping[str, Any]) -> int:
        value = self._evaluate(expression, scope)
        if isinstance(value, Expression) or not abs(value) < 2**53 or value != int(value):
            raise UnsupportedError(
                f"A size, index or power must be a fixed whole number, not {value!r}."
            )
        return int(value)

    def _evaluate(self, expression: Any, scope: Mapping[str, Any]) -> Any:
        if isinstance(expression, float):
            return expression
        kind, *parts = expression
        if kind in ("name", "index"):
            if parts[0] not in scope:
                raise InputError(f"{parts[0]} is not declared.")
            value = scope[parts[0]]
            if isinstance(value, list) != (kind == "index"):
                raise InputError(
                    f"{parts[0]} {'is not an array' if kind == 'index' else 'needs an index'}."
                )
            return (
                _item(parts[0], value, self._whole(parts[1], scope)) if kind == "index" else value
            )
        if kind == "call":
            if (kind := _FUNCTIONS.get(parts[0])) is None or getattr(np, kind).nin != len(
                parts
            ) - 1:
                raise UnsupportedError(
                    f"There is no function {parts[0]} of {len(parts) - 1} arguments."
                )
            parts = parts[1:]
        with np.errstate(all="ignore"):
            return getattr(np, kind)(*(self._evaluate(part, scope) for part in parts))


def _item(name: str, items: Sequence[Any], index: int) -> Any:
    if not -len(items) <= index < len(items):
        raise InputError(f"{name}[{index}] is out of range: {name} has size {len(items)}.")
    return items[index]


def _reads_only(expression: Any, scope: Mapping[str, Any]) -> bool:
    if not isinstance(expression, tuple):
        return True
    if expression[0] in ("name", "index"):
        return expression[1] in scope
    return all(_reads_only(part, scope) for part in expression[1:])


def _highest_physical(statements: Sequence[Statement]) -> int:
    highest = -1
    for statement in statements:
        if statement.kind == "for":
            highest = max(highest, _highest_physical(statement.body))
        elif statement.kind != "gate":
            highest = max(
                [highest, *(int(o.name[1:20]) for o in statement.operands if o.name[0] == "$")]
            )
    return highest


def _vector(name: str, declared: dict[str, list[str]]) -> list[str]:
    if name in declared:
        return declared[name]
    every, base = (
        [own for names in declared.values() for own in names],
        re.escape(re.sub(r"\W", "_", name)),
    )
    if exact := [own for own in every if own in (name, "_" + re.sub(r"\W", "_", name))]:
        return exact
    for pattern in (rf"_{base}_([0-9]{{1,9}})_", rf"{base}_?([0-9]{{1,9}})"):
        if found := {int(match[1]): own for own in every if (match := re.fullmatch(pattern, own))}:
            return [found[index] for index in sorted(found)]
    raise InputError(f"There is no input {name!r}. The file declares {every!r:.200}.")
