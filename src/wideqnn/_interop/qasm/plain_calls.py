"""Calls such as `rx(0.5) q[3];`, which make up most of a long file, read without the parser."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from wideqnn._circuit.blocks import Applied, Block
from wideqnn._circuit.gates import Gate

_SPACE = r"\s*+(?://[^\n]*+\s*+)*+"
_NAME = r"(?!(?:[qc]reg|reset|measure|barrier|nop|else|if|pragma)\b)[a-zA-Z][a-zA-Z0-9_]*+"
_ANGLES = r"[-+*., a-zA-Z0-9_]++(?:/(?![/*])[-+*., a-zA-Z0-9_]*+)*+"
_QUBITS = r"[a-zA-Z0-9_]++\[[0-9]{1,9}+\](?:, ?[a-zA-Z0-9_]++\[[0-9]{1,9}+\])*+"
RUN_PATTERN = rf"(?:{_SPACE}{_NAME}(?:\({_ANGLES}\) ?| ){_QUBITS};)++"
_CALL = re.compile(rf"({_SPACE})(\w++)(?:\(([^)]++)\))? ?([^;]++);")  # splits a run again
_MULTIPLE_OF_PI = re.compile(
    r" *(-?)(?:([0-9.]+)\*)?pi(?:\*(-?[0-9.]+(?:e[-+]?[0-9]+)?))?(?:/([0-9.]+))? *"
)


class PlainCalls:
    def __init__(self, registers: Mapping[str, range]) -> None:
        self._registers = registers
        self._qubits: dict[str, tuple[int, ...]] = {}

    def read(
        self, run: str, line: int, gates: Mapping[str, Any], has_pi: bool
    ) -> Iterator[tuple[Block, str, int]]:
        """The gates up to each call that needs the parser after all, then that call and its line.

        The last call is empty. `has_pi` says whether the name pi has its usual value.
        """
        calls = _CALL.findall(run)
        known_qubits = self._qubits
        known_angles: dict[str, tuple[float, ...]] = {"": ()}
        block: Block = []
        counted = 0
        for place, (_, name, arguments, operands) in enumerate(calls):
            gate = gates.get(name)
            qubits = known_qubits.get(operands) or self._read_qubits(operands)
            angles = known_angles.get(arguments)
            if angles is None:
                angles = known_angles[arguments] = _read_angles(arguments, has_pi)
            if (
                type(gate) is Gate
                and len(qubits) == gate.num_qubits > 0
                and len(angles) == len(gate.periods)
                and (angles or not arguments)
            ):
                block.append(Applied(gate, angles, qubits))
                continue
            line += sum(call[0].count("\n") for call in calls[counted : place + 1])
            counted = place + 1
            yield (
                block,
                f"{name}({arguments}) {operands};" if arguments else f"{name} {operands};",
                line,
            )
            block = []
        yield block, "", line

    def _read_qubits(self, operands: str) -> tuple[int, ...]:
        """The qubits' numbers, or none if something is wrong with them."""
        qubits = []
        for operand in operands.split(","):
            name, _, index = operand.strip(" ]").partition("[")
            register = self._registers.get(name, range(0))
            if int(index) >= len(register) or register[int(index)] in qubits:
                return ()
            qubits.append(register[int(index)])
        self._qubits[operands] = tuple(qubits)
        return self._qubits[operands]


def _read_angles(arguments: str, has_pi: bool) -> tuple[float, ...]:
    """Numbers and multiples of pi, or none if there is anything else."""
    read = _read_multiple if has_pi and "pi" in arguments else float
    try:
        angles = tuple(map(read, arguments.split(",")))
    except (ValueError, ZeroDivisionError):
        return ()
    return angles if math.isfinite(sum(angles)) else ()  # float also reads the names inf and nan


def _read_multiple(text: str) -> float:
    if not (match := _MULTIPLE_OF_PI.fullmatch(text)):
        return float(text)
    sign, before, after, divisor = match.groups()
    return float(sign + (before or "1")) * math.pi * float(after or 1) / float(divisor or 1)
