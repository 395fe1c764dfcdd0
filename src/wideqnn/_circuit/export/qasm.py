"""Circuits as OpenQASM. A gate outside the standard library is defined from the gate table."""

import re
from collections import Counter
from collections.abc import Callable
from itertools import pairwise
from typing import Any

from numpy.typing import ArrayLike

from wideqnn._circuit.export.replay import ELEMENTARY, leaves_of, replay
from wideqnn._circuit.frozen import FrozenCircuit
from wideqnn._circuit.gates import Gate, Kind, Step
from wideqnn._errors import InputError, UnsupportedError

_SHARED = "id x y z h s sdg t tdg rx ry rz u1 u2 u3 cx cy cz ch crz ccx"
_LIBRARIES = {
    2: f"{_SHARED} cu1 cu3".split(),
    3: f"{_SHARED} p sx cp crx cry cu swap cswap".split(),
}
_INTO_Z = {"X": ("h {};", "h {};"), "Y": ("rx(pi/2) {};", "rx(-pi/2) {};"), "Z": ("", "")}


class _Text(str):
    """An expression's text, with arithmetic."""

    __slots__ = ()


def _operator(symbol: str, reflected: bool) -> Callable[[Any, Any], _Text]:
    def apply(text: Any, other: Any) -> _Text:
        left, right = map(_written, (other, text) if reflected else (text, other))
        return _Text(f"({left} {symbol} {right})")

    return apply


for _name, _symbol in {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "pow": "**"}.items():
    setattr(_Text, f"__{_name}__", _operator(_symbol, False))
    setattr(_Text, f"__r{_name}__", _operator(_symbol, True))


def _written(value: Any) -> str:
    if isinstance(value, str):
        return value
    text = re.sub(r"^(-?[0-9]+)e", r"\1.0e", repr(float(value)))  # version 2 needs the point
    return f"({text})" if value < 0 else text


def export_qasm(
    circuit: FrozenCircuit, weights: ArrayLike | None, inputs: ArrayLike | None, version: int
) -> str:
    if version not in (2, 3):
        raise InputError(f"version must be 2 or 3, not {version!r}.")
    leaves = leaves_of(circuit, weights, inputs, _identifiers, sort_key=str)
    free = [leaf for leaf in leaves if isinstance(leaf, str)]
    if version == 2 and free:
        raise InputError(
            "OpenQASM 2 has no free parameters. Give weights and inputs, or use version=3."
        )
    functions = {
        name: lambda operand, name=name: _Text(f"{name}({operand})") for name in ELEMENTARY
    }
    names: dict[int, str] = {}
    definitions: list[str] = []
    body: list[str] = []
    for gate, parameters, qubits in replay(circuit, leaves, functions):
        if id(gate) not in names:
            names[id(gate)] = (
                gate.name if gate.detail is None else f"{gate.name}_{len(definitions)}"
            )
            if gate.name not in _LIBRARIES[version]:
                definitions.append(_definition(names[id(gate)], gate))
        body.append(_call(names[id(gate)], parameters, [f"q[{qubit}]" for qubit in qubits]) + ";")
    if version == 2:
        head = [
            "OPENQASM 2.0;",
            'include "qelib1.inc";',
            *definitions,
            f"qreg q[{circuit.num_qubits}];",
        ]
    else:
        declarations = [f"input float[64] {name};" for name in free]
        head = [
            "OPENQASM 3.0;",
            'include "stdgates.inc";',
            *declarations,
            *definitions,
            f"qubit[{circuit.num_qubits}] q;",
        ]
    return "\n".join([*head, *body, ""])


def _identifiers(names: list[str]) -> list[_Text]:
    """x[3] becomes _x_3_, as Qiskit writes it. The first underscore avoids the gates' names.

    Indices are padded, as in _x_03_, since Qiskit reads them as loose names, which sort as text.
    """
    digits: Counter[str] = Counter()
    for name in names:
        vector, _, indices = name.partition("[")
        digits[vector] = max([digits[vector], *map(len, re.findall("[0-9]+", indices))])
    identifiers: dict[str, None] = {}
    for name in names:
        vector, bracket, indices = name.partition("[")
        pieces = re.split("([0-9]+)", indices)
        pieces[1::2] = [number.zfill(digits[vector]) for number in pieces[1::2]]
        padded = vector + bracket + "".join(pieces)
        identifier = "_" + re.sub(r"\W", "_", padded.replace(", ", "_"))
        while identifier in identifiers:
            identifier += "_"
        identifiers[identifier] = None
    return list(map(_Text, identifiers))


def _call(name: str, parameters: list[Any], qubits: list[str]) -> str:
    arguments = f"({', '.join(map(_written, parameters))})" if parameters else ""
    return f"{name}{arguments} {', '.join(qubits)}"


def _definition(name: str, gate: Gate) -> str:
    if gate.is_channel or gate.name == "prepare_state":
        raise UnsupportedError(f"OpenQASM cannot express {gate.name}. Use to_qiskit.")
    parameters = [_Text(f"p{index}") for index in range(len(gate.periods))]
    statements = [
        statement
        for step in gate.acting_steps
        for statement in _statements(step, parameters)
        if statement
    ]
    qubits = [f"q{index}" for index in range(gate.num_qubits)]
    return f"gate {_call(name, list(parameters), qubits)} {{ {' '.join(statements)} }}"


def _statements(step: Step, parameters: list[Any]) -> list[str]:
    axes = {f"q{index}": letter for index, letter in enumerate(step.paulis) if letter != "I"}
    qubits = list(axes)
    if step.kind == Kind.SWAP:
        return [f"cx {qubits[k]}, {qubits[1 - k]};" for k in (0, 1, 0)]
    if step.kind == Kind.CONTROL:
        control, target = sorted(axes, key=lambda qubit: axes[qubit] != "Z")
        return [f"c{axes[target].lower()} {control}, {target};"]
    angle = _written(step.offset if step.parameter < 0 else step.scale * parameters[step.parameter])
    if len(axes) == 1:
        return [f"r{axes[qubits[0]].lower()}({angle}) {qubits[0]};"]
    before, after = (
        [_INTO_Z[letter][side].format(qubit) for qubit, letter in axes.items()] for side in (0, 1)
    )
    ladder = [f"cx {a}, {b};" for a, b in pairwise(qubits)]
    return [*before, *ladder, f"rz({angle}) {qubits[-1]};", *ladder[::-1], *after]
