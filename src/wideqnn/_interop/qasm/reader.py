"""Networks from OpenQASM: the meaning of its statements."""

import os
import re
from collections import ChainMap
from collections.abc import Container, Iterator, Mapping, MutableMapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from wideqnn._budget import Budget
from wideqnn._circuit.circuit import Circuit
from wideqnn._circuit.gates import GATES, GLOBAL_PHASE, Gate
from wideqnn._circuit.modifiers import MOST_CONTROLS, modified
from wideqnn._errors import InputError, UnsupportedError
from wideqnn._interop.qasm.syntax import MOST_NESTING, Operand, Parser, Span, Statement
from wideqnn._interop.qasm.values import CONSTANTS, evaluate, indices, item, reads_only, real, whole
from wideqnn._models.network import Network

MOST_STEPS = 20_000_000  # gates and other statements, once definitions and loops are unrolled
MOST_QUBITS = MOST_PARAMETERS = 10_000_000
_BYTES_PER_STEP, _BYTES_PER_DECLARED = 200, 500  # roughly, of what a budget allows
_OVERESTIMATE = 2  # a loop's first turn may be its longest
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
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", error)
            raise InputError(f"Cannot read {path!s:.500} as UTF-8 text: {reason}.") from None
    statements = Parser(_EXTRA_DEFINITIONS, "").parse() + Parser(text, source).parse()
    names = [inputs] if isinstance(inputs, str) else list(inputs or ())
    budget = options.get("budget")  # Network refuses one of the wrong type
    reader = _Reader(source, budget if isinstance(budget, Budget) else Budget())
    return Network(reader.read(statements, names), observable, **options)


class _Definition(NamedTuple):
    statement: Statement
    gates: Mapping[str, Any]  # those it calls, as they were when it was defined
    size: float  # unrolled
    depth: int


class _Reader:
    def __init__(self, source: str, budget: Budget) -> None:
        self._source, self._line, self._budget = source, 0, budget
        self._gates: dict[str, Gate | _Definition] = dict(_BUILT_IN)
        self._registers: dict[str, range] = {}
        self._measured: dict[int, int] = {}  # the line of each qubit's measurement
        self._used: set[int] = set()
        self._work, self._most_work = 0.0, min(MOST_STEPS, budget.bytes / _BYTES_PER_STEP)
        self._turns = 1.0  # the product of the lengths of the loops that are on their first turn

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
        scope: dict[str, Any] = dict(CONSTANTS)
        declared: dict[str, list[str]] = {}
        taken: set[str] = set()
        qubits = parameters = 0
        for statement in statements:
            self._line, name = statement.line, statement.name
            if statement.kind not in ("value", "qubits", "input"):
                continue
            if name in taken:
                raise InputError(f"{name} is declared twice.")
            taken.add(name)
            if statement.kind == "value" and reads_only(statement.arguments, scope.__contains__):
                scope[name] = evaluate(statement.arguments, scope)
            if statement.kind == "value":
                continue
            size = 1 if statement.arguments is None else whole(statement.arguments, scope)
            start, limit = (
                (qubits, MOST_QUBITS)
                if statement.kind == "qubits"
                else (parameters, MOST_PARAMETERS)
            )
            if not 0 <= size <= limit - start:
                raise InputError(
                    f"{name} has size {size:,}; a file may declare 0 to {limit:,} in all."
                )
            self._check_memory((qubits + parameters + size) * _BYTES_PER_DECLARED)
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
            self._check_memory((qubits + parameters) * _BYTES_PER_DECLARED)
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
        return circuit, CONSTANTS | scope

    def _check_memory(self, size: float) -> None:
        self._budget.check_memory(size, "The circuit", "Use a smaller one")

    def _foresee(self, work: float) -> None:
        """Refuse work that is too much, or that will be once the loops around it have run."""
        total = max(self._work + work, work * self._turns / _OVERESTIMATE)
        if total > MOST_STEPS:
            raise InputError(f"The circuit unrolls to over {MOST_STEPS:,} gates and other steps.")
        if total > self._most_work:
            self._check_memory(total * _BYTES_PER_STEP)

    def _spend(self, work: float) -> None:
        self._foresee(work)
        self._work += work

    def _run(
        self, statements: list[Statement], scope: MutableMapping[str, Any], nested: bool = False
    ) -> None:
        for statement in statements:
            self._line, kind = statement.line, statement.kind
            if kind == "call":
                self._call(statement, scope)
                continue
            self._spend(statement.steps)
            if kind == "value":
                scope[statement.name] = evaluate(statement.arguments, scope)
            elif kind == "for":
                self._loop(statement, scope)
            elif kind in ("measure", "reset"):
                columns = [self._qubits(operand, scope) for operand in statement.operands]
                self._spend(sum(map(len, columns)))
                qubits = [qubit for column in columns for qubit in column]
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

    def _loop(self, statement: Statement, scope: MutableMapping[str, Any]) -> None:
        given = statement.arguments
        values = (
            indices(given, None, scope)
            if isinstance(given, Span)
            else [evaluate(own, scope) for own in given]
        )
        for value in self._counted(values):
            self._run(statement.body, ChainMap({statement.name: value}, scope), nested=True)

    def _counted(self, values: Sequence[Any]) -> Iterator[Any]:
        """The turns of a loop or a power. The first shows what the rest will take."""
        self._spend(len(values))
        before, turns, line = self._work, self._turns, self._line
        for count, value in enumerate(values):
            self._turns = 1.0 if count else turns * len(values)
            yield value
            self._turns = turns
            if not count:
                self._line = line
                self._foresee((self._work - before) * (len(values) - 1) / _OVERESTIMATE)

    def _define(self, statement: Statement) -> None:
        gates, size, depth, own = {}, 0.0, 1, set(statement.operands)
        if len(own | set(statement.arguments)) < len(statement.operands) + len(statement.arguments):
            raise InputError(f"The gate {statement.name} gives two arguments one name.")
        hidden = set(statement.arguments)
        for inner in statement.body:
            self._line = inner.line
            if inner.kind != "call" or any(
                o.index is not None or o.name not in own for o in inner.operands
            ):
                raise InputError(
                    f"The gate {statement.name} may only apply gates to its own qubits."
                )
            if inner.name == statement.name and inner.name not in self._gates:
                raise InputError(f"The gate {statement.name} is defined in terms of itself.")
            gates[inner.name] = gate = self._gate(inner.name)
            size += _size(inner, gate, self._globals, hidden)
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
        self._foresee(rows * _size(statement, gate, scope))
        if not rows:
            self._spend(statement.steps)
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
            count = 1 if argument is None else whole(argument, scope)
            if word.endswith("ctrl"):
                if not 1 <= count <= len(qubits):
                    raise InputError(f"{word}({count}) needs 1 to {len(qubits)} controls.")
                controls = controls | dict.fromkeys(qubits[:count], word == "ctrl")
                qubits = qubits[count:]
            else:
                inverse, repeats = (
                    inverse ^ (word == "inv" or count < 0),
                    min(repeats * abs(count), MOST_STEPS + 1),
                )
        angles = [real(evaluate(argument, scope)) for argument in call.arguments]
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
        self._spend(call.steps)
        for _ in self._counted(range(repeats)) if repeats != 1 else [0]:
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
        if not isinstance(operand.index, Span):
            listed = operand.index if isinstance(operand.index, list) else [operand.index]
            return [item(operand.name, register, whole(own, scope)) for own in listed]
        chosen = indices(operand.index, len(register), scope)
        if chosen and not all(0 <= end < len(register) for end in (chosen[0], chosen[-1])):
            raise InputError(f"A slice is out of range: {operand.name} has size {len(register)}.")
        return range(register.start + chosen.start, register.start + chosen.stop, chosen.step)


def _size(
    call: Statement, gate: Gate | _Definition, scope: Mapping[str, Any], hidden: Container[str] = ()
) -> float:
    """The steps of one call, as far as they are known while the `hidden` names have no values."""
    size = call.steps + (gate.size if isinstance(gate, _Definition) else 0)
    for word, argument in call.body:
        if reads_only(argument, lambda name: name not in hidden):
            with suppress(InputError):  # it is raised if the gate is ever applied
                count = 1 if argument is None else abs(whole(argument, scope))
                size *= 2 ** min(count, MOST_CONTROLS) if word.endswith("ctrl") else max(count, 1)
    return min(size, 1e18)


def _highest_physical(statements: Sequence[Statement]) -> int:
    highest = -1
    for statement in statements:
        if statement.kind == "for":
            highest = max(highest, _highest_physical(statement.body))
        elif statement.kind != "gate":
            highest = max(
                [highest, *(int(o.name[1:]) for o in statement.operands if o.name[0] == "$")]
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
