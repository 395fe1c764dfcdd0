"""Running OpenQASM's statements: loops, conditions, measurements and pragmas."""

import re
from collections import ChainMap
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from wideqnn._circuit import notes
from wideqnn._circuit.blocks import Block
from wideqnn._circuit.observables import Term
from wideqnn._circuit.synthesis import unitary_block
from wideqnn._errors import InputError, UnsupportedError
from wideqnn._interop.deferral import Deferral
from wideqnn._interop.outcomes import Outcome, bit_of, constant
from wideqnn._interop.qasm import braket
from wideqnn._interop.qasm.gates import KnownGates, size_of
from wideqnn._interop.qasm.syntax import IndexRange, Operand, Parser, Statement
from wideqnn._interop.qasm.tokens import Cursor
from wideqnn._interop.qasm.values import (
    Bits,
    Scope,
    Variable,
    as_outcome,
    cast,
    evaluate,
    indices,
    real,
    selected,
    whole,
)
from wideqnn._interop.qasm.work import Work

_CLASSICAL_STEPS = 4  # how much more a measurement or condition takes than a gate
_UNMEASURED_RESULTS = ("state_vector", "density_matrix", "amplitude", "sample")
_OPERAND = re.compile(r"((\$?\w++)(?:\[[^]\[]*+\])?)(?! ?\()")


class QasmProgram:
    """`line` is that of the statement being run, for messages."""

    def __init__(
        self, num_qubits: int, registers: Mapping[str, range], work: Work, version: int
    ) -> None:
        self.line = 0
        self.deferral = Deferral(num_qubits)
        self._num_qubits = num_qubits
        self._registers = registers
        self._work = work
        self._gates = KnownGates(work, version)
        self._results: list[Statement] = []
        self._used_qubits: set[int] = set()

    def run(self, statements: list[Statement], scope: MutableMapping[str, Any]) -> None:
        for statement in statements:
            self.line = statement.line
            if statement.kind == "call":
                self._call(statement, scope)
            else:
                self._work.spend(statement.steps)
                self._other(statement, scope)

    def results(self, scope: Scope) -> list[list[Term]]:
        """The terms of each number that Braket's result pragmas ask for."""
        outputs = []
        used = sorted(self._used_qubits)
        for statement in self._results:
            self.line = statement.line
            outputs += braket.outputs_of(
                statement.name, lambda text: self._read_qubits(text, scope), used
            )
            self._work.spend(sum(map(len, outputs)))
        return outputs

    def _other(self, statement: Statement, scope: MutableMapping[str, Any]) -> None:
        kind = statement.kind
        if kind == "value":
            scope[statement.name] = evaluate(statement.arguments, scope)
        elif kind == "bits":
            size = 1 if statement.arguments is None else whole(statement.arguments, scope)
            self._work.spend(max(size, 0))
            scope[statement.name] = Bits(size)
        elif kind == "variable":
            name, width = statement.arguments
            scope[statement.name] = Variable(name, width and whole(width, scope), constant(0))
        elif kind == "assign":
            self._assign(statement.operands[0], evaluate(statement.arguments, scope), scope)
        elif kind == "measure":
            self._measure(statement, scope)
        elif kind == "reset":
            for qubits in (self._qubits(operand, scope) for operand in statement.operands):
                self._work.spend(_CLASSICAL_STEPS * len(qubits))
                for qubit in qubits:
                    self.deferral.reset(qubit)
        elif kind == "delay":
            self._delay(statement, scope)
        elif kind == "for":
            self._loop(statement, scope)
        elif kind == "switch":
            self._switch(statement, scope)
        elif kind == "pragma":
            self._pragma(statement, scope)
        elif isinstance(scope, ChainMap):
            raise InputError("Declarations and gate definitions cannot stand inside a block.")
        elif kind in ("gate", "opaque"):
            self._define(statement, scope)

    def _call(self, statement: Statement, scope: Scope) -> None:
        gate = self._gates.named(statement.name)
        columns = [self._qubits(operand, scope) for operand in statement.operands]
        lengths = {len(column) for column in columns} - {1}
        if len(lengths) > 1:
            raise InputError(f"The registers given to {statement.name} differ in size.")
        rows = lengths.pop() if lengths else 1
        self._work.foresee(rows * size_of(statement, gate, scope))
        if not rows:
            self._work.spend(statement.steps)
        block = []
        for row in range(rows):
            qubits = [column[row % len(column)] for column in columns]
            block += self._gates.block(statement, gate, scope, qubits)
        self._apply(block)

    def _define(self, statement: Statement, scope: Scope) -> None:
        gates = [inner for inner in statement.body if inner.kind != "delay"]
        if len(gates) < len(statement.body):
            self.deferral.refuse_device_noise(f"its gate {statement.name} holds a delay")
        self._gates.define(statement._replace(body=gates), scope)

    def _delay(self, statement: Statement, scope: Scope) -> None:
        duration = statement.arguments
        duration = None if duration is None else real(evaluate(duration, scope))
        duration = duration if isinstance(duration, float) else None
        for operand in statement.operands or [None]:
            qubits = range(self._num_qubits) if operand is None else self._named(operand, scope)
            self._work.spend(len(qubits))
            for qubit in qubits:
                if qubit < self._num_qubits:  # A physical qubit that only waits is left out.
                    self.deferral.apply(notes.delay(duration, statement.name, qubit))

    def _apply(self, block: Block) -> None:
        if controls := self.deferral.num_controls:
            steps = sum(len(applied.gate.steps) for applied in block)
            self._work.spend(_CLASSICAL_STEPS * steps * 2**controls)
        self.deferral.apply(block)

    def _loop(self, statement: Statement, scope: MutableMapping[str, Any]) -> None:
        given = statement.arguments
        values = (
            indices(given, None, scope)
            if isinstance(given, IndexRange)
            else [evaluate(item, scope) for item in given]
        )
        for value in self._work.turns(values):
            self.run(statement.body, ChainMap({statement.name: value}, scope))
            self.line = statement.line

    def _switch(self, statement: Statement, scope: MutableMapping[str, Any]) -> None:
        target = as_outcome(evaluate(statement.arguments, scope))
        cases = [
            (None if values is None else [whole(value, scope) for value in values], body)
            for values, body in statement.body
        ]
        listed = [value for values, _ in cases for value in values or ()]
        if len(set(listed)) < len(listed):
            raise InputError("A switch names one value in two cases.")
        for values, body in cases:
            self._work.spend(_CLASSICAL_STEPS + target.table.size / 100)
            chosen = np.isin(
                target.table, listed if values is None else values, invert=values is None
            )
            if chosen.any() and body:
                with self.deferral.when(Outcome(target.records, chosen)):
                    self.run(body, ChainMap({}, scope))

    def _measure(self, statement: Statement, scope: Scope) -> None:
        qubits = self._qubits(statement.operands[0], scope)
        self._work.spend(_CLASSICAL_STEPS * len(qubits))
        outcomes = [self.deferral.measure(qubit) for qubit in qubits]
        if (target := statement.arguments) is None:
            return
        if not isinstance(register := scope.get(target.name), Bits):
            if len(outcomes) != 1:
                raise InputError(f"There is no classical register {target.name}.")
            self._assign(target, outcomes[0], scope)
            return
        places = selected(target, range(register.size), scope)
        if len(places) != len(qubits):
            raise InputError(f"{len(qubits)} qubits are measured into {len(places)} bits.")
        self._store(register, places, outcomes)

    def _assign(self, target: Operand, value: Any, scope: Scope) -> None:
        held = scope.get(target.name)
        if isinstance(held, Variable) and target.index is None:
            value = as_outcome(cast(held.kind, held.width, value))
            held.value = self.deferral.assigned(held.value, value)
        elif isinstance(held, Bits):
            places = selected(target, range(held.size), scope)
            value = as_outcome(cast("uint", len(places), value))
            self._work.spend(len(places) * (_CLASSICAL_STEPS + value.table.size / 100))
            self._store(held, places, [bit_of(value, place) for place in range(len(places))])
        elif held is None:
            raise InputError(f"{target.name} is not declared.")
        else:
            raise UnsupportedError(
                f"Assigning to {target.name} is not supported. Only bits, bools and integers that "
                "are declared without a value can change."
            )

    def _store(self, register: Bits, places: Sequence[int], values: Sequence[Outcome]) -> None:
        for place, value in zip(places, values, strict=True):
            register.held[place] = self.deferral.assigned(register.bit(place), value)

    def _pragma(self, statement: Statement, scope: Scope) -> None:
        vendor, kind, rest = [*statement.name.replace("(", " (", 1).split(None, 2), "", "", ""][:3]
        if vendor != "braket" or kind not in ("verbatim", "result", "unitary", "noise"):
            raise UnsupportedError(
                f"The pragma {statement.name!r:.60} is not known, and may change the results. "
                "Delete it if it does not."
            )
        for operand, name in _OPERAND.findall(rest) if kind == "result" else ():
            if name in self._registers or name[0] == "$":
                self._read_qubits(operand, scope)  # A qubit counts as used if any result names it.
        if kind == "result" and not rest.startswith(_UNMEASURED_RESULTS):
            self._results.append(statement._replace(name=rest.replace(" (", "(", 1)))
        if kind not in ("unitary", "noise"):
            return
        text = rest if kind == "noise" else kind + rest
        operators, qubits = braket.operators_of(text, lambda text: self._read_qubits(text, scope))
        self._work.spend(len(text) + 4 * operators.size * len(operators))
        if kind == "unitary":
            self._apply(unitary_block(operators[0], qubits))
        else:
            self.deferral.channel(operators, qubits)

    def _read_qubits(self, text: str, scope: Scope) -> list[int]:
        """The qubits that a pragma lists."""
        statements = Parser(Cursor(f"id {text};", "", 3, self.line)).parse()
        if len(statements) != 1:
            raise InputError(f"Cannot read the qubits {text!r:.60}.")
        qubits = [qubit for item in statements[0].operands for qubit in self._qubits(item, scope)]
        if len(set(qubits)) < len(qubits):
            raise InputError(f"The pragma needs distinct qubits, not {qubits!r:.80}.")
        return qubits

    def _qubits(self, operand: Operand, scope: Scope) -> Sequence[int]:
        qubits = self._named(operand, scope)
        self._used_qubits.update(qubits)
        return qubits

    def _named(self, operand: Operand, scope: Scope) -> Sequence[int]:
        if operand.name[0] == "$" and not self._registers:
            return [int(operand.name[1:])]
        if operand.name not in self._registers:
            raise InputError(f"There is no qubit register {operand.name}.")
        return selected(operand, self._registers[operand.name], scope)
