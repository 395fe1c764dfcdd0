"""OpenQASM's gates: the built-in ones, definitions, and calls with modifiers, as blocks."""

import math
from collections import ChainMap
from collections.abc import Container, Mapping
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from wideqnn._circuit import notes
from wideqnn._circuit.blocks import MOST_CONTROLS, Applied, Block, controlled, inverted
from wideqnn._circuit.gates import GATES, GLOBAL_PHASE, Gate
from wideqnn._errors import InputError, UnsupportedError
from wideqnn._interop.qasm import braket
from wideqnn._interop.qasm.syntax import Parser, Statement
from wideqnn._interop.qasm.tokens import MOST_NESTING, Cursor
from wideqnn._interop.qasm.values import CONSTANTS, Scope, evaluate, reads_only, real, whole
from wideqnn._interop.qasm.work import Work

_ALIASES = {"U": "u", "CX": "cx", "phase": "p", "cphase": "cp", "c3sqrtx": "c3sx", "rc3x": "rcccx"}
_QISKIT_DEFINITIONS = """
gate u0(t) a { }
gate c3x a, b, c, d { ctrl(3) @ x a, b, c, d; }
gate c4x a, b, c, d, e { ctrl(4) @ x a, b, c, d, e; }
"""
# Versions of the specification disagree on these gates' global phases.
_UNSETTLED_PHASE = ("u", "u2", "u3")
_SYMBOLIC_STEPS = 6  # how much more a call takes if its angles are expressions


class _Definition(NamedTuple):
    statement: Statement
    gates: Mapping[str, Any]  # those it calls, as they were when it was defined
    scope: Scope
    size: float  # in steps, unrolled
    depth: int


class KnownGates:
    """`known` holds every gate that can be called, by name."""

    def __init__(self, work: Work, version: int) -> None:
        self._work = work
        self.known: dict[str, Gate | _Definition] = {
            **GATES,
            **{alias: GATES[name] for alias, name in _ALIASES.items()},
            "gphase": GLOBAL_PHASE,
        }
        if version == 3:
            self.known |= {alias: GATES[name] for alias, name in braket.ALIASES.items()}
        for statement in _built_in_definitions(version):
            self.define(statement, CONSTANTS)

    def define(self, statement: Statement, scope: Scope) -> None:
        name = statement.name
        names = [*statement.operands, *statement.arguments]
        if len(set(names)) < len(names):
            raise InputError(f"The gate {name} gives two arguments one name.")
        if statement.kind == "opaque":
            if name not in GATES:
                self.known.pop(name, None)
            return
        qubits = set(statement.operands)
        gates = {}
        size = 0.0
        depth = 1
        for inner in statement.body:
            if inner.kind != "call" or any(
                operand.index is not None or operand.name not in qubits
                for operand in inner.operands
            ):
                raise InputError(f"The gate {name} may only apply gates to its own qubits.")
            if inner.name == name and name not in self.known:
                raise InputError(f"The gate {name} is defined in terms of itself.")
            gates[inner.name] = gate = self.named(inner.name)
            size += size_of(inner, gate, scope, hidden=set(statement.arguments))
            depth = max(depth, gate.depth + 1 if isinstance(gate, _Definition) else 1)
        if depth > MOST_NESTING:
            raise InputError(f"Gate definitions nest over {MOST_NESTING} deep.")
        self.known[name] = _Definition(statement, gates, scope, size, depth)

    def named(self, name: str) -> Gate | _Definition:
        if name not in self.known:
            raise UnsupportedError(f"The gate {name} is not defined.")
        return self.known[name]

    def block(
        self,
        call: Statement,
        gate: Gate | _Definition,
        scope: Scope,
        qubits: list[int],
        is_controlled: bool = False,
    ) -> Block:
        if len(set(qubits)) < len(qubits):
            raise InputError(f"{call.name} needs distinct qubits, not {qubits}.")
        modifiers: list[tuple[str, Any]] = []
        for word, argument in call.body:
            count = 1 if argument is None else whole(argument, scope, truncate=False)
            if not word.endswith("ctrl"):
                modifiers.append(("pow", -1 if word == "inv" else count))
                continue
            if not 1 <= count <= len(qubits):
                raise InputError(f"{word}({count}) needs 1 to {len(qubits)} controls.")
            modifiers.append((word, qubits[:count]))
            qubits = qubits[count:]
            is_controlled = True
        angles = [real(evaluate(argument, scope)) for argument in call.arguments]
        is_fixed = all(isinstance(angle, float) for angle in angles)
        step = 1 if is_fixed else _SYMBOLIC_STEPS
        self._work.spend(call.steps * step)
        block = self._plain(call.name, gate, angles, qubits, is_controlled)
        for word, argument in reversed(modifiers):
            turns = step * sum(len(applied.gate.steps) for applied in block)
            if word == "pow":
                self._work.spend(len(block) * abs(argument) + turns * (argument < 0))
                block = (
                    (inverted(block) if argument < 0 else block) * abs(argument) if block else []
                )
            else:
                self._work.spend(turns * 2 ** min(len(argument), MOST_CONTROLS))
                block = controlled(block, argument, [word == "ctrl"] * len(argument))
        return block

    def _plain(
        self,
        name: str,
        gate: Gate | _Definition,
        angles: list[Any],
        qubits: list[int],
        is_controlled: bool,
    ) -> Block:
        if isinstance(gate, Gate):
            expected = (len(gate.periods), gate.num_qubits)
        else:
            expected = (len(gate.statement.arguments), len(gate.statement.operands))
        if (len(angles), len(qubits)) != expected:
            raise InputError(
                f"{name} takes {expected[0]} angles and {expected[1]} qubits, not {len(angles)} "
                f"and {len(qubits)}."
            )
        if isinstance(gate, Gate):
            if is_controlled and gate.name in _UNSETTLED_PHASE:
                raise UnsupportedError(
                    f"A controlled {gate.name} depends on a global phase that tools disagree on. "
                    "Write it as cu."
                )
            if not all(math.isfinite(angle) for angle in angles if isinstance(angle, float)):
                raise InputError(f"An angle of {name} is infinite or NaN.")
            return [Applied(gate, angles, qubits)]
        scope = ChainMap(dict(zip(gate.statement.arguments, angles, strict=True)), gate.scope)  # type: ignore[arg-type]
        qubit_of = dict(zip(gate.statement.operands, qubits, strict=True))
        block = []
        for inner in gate.statement.body:
            inner_qubits = [qubit_of[operand.name] for operand in inner.operands]
            block += self.block(inner, gate.gates[inner.name], scope, inner_qubits, is_controlled)
        standard = GATES.get(name)
        if standard is not None and (len(standard.periods), standard.num_qubits) == expected:
            return notes.instruction(name, None, qubits, block)  # A noise model goes by the name.
        return block


def size_of(
    call: Statement, gate: Gate | _Definition, scope: Scope, hidden: Container[str] = ()
) -> float:
    """The steps of one call, as far as they are known while the `hidden` names have no values."""
    size = call.steps + (gate.size if isinstance(gate, _Definition) else 0)
    for word, argument in call.body:
        if reads_only(argument, lambda name: name not in hidden):
            with suppress(InputError):  # it is raised if the gate is ever applied
                count = 1 if argument is None else abs(whole(argument, scope))
                size *= 2 ** min(count, MOST_CONTROLS) if word.endswith("ctrl") else max(count, 1)
    return min(size, 1e18)


@cache
def _built_in_definitions(version: int) -> list[Statement]:
    text = _QISKIT_DEFINITIONS + (braket.DEFINITIONS if version == 3 else "")
    return Parser(Cursor(text, "")).parse()
