"""A method for each standard gate, made from the gate table.

Editors and type checkers read gate_methods.pyi. `stub_text` gives what it must hold, and a test
compares the two.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from wideqnn._circuit.gates import STANDARD_GATES, Gate
from wideqnn._errors import InputError

_ANGLE_NAMES = {
    "u2": ("phi", "lam"),
    "xx_plus_yy": ("theta", "beta"),
    "xx_minus_yy": ("theta", "beta"),
}
_STUB_HEAD = '''"""The signatures of the standard gates, as `gate_methods.stub_text` writes them."""

from collections.abc import Sequence
from typing import Any

from wideqnn._circuit.arguments import Qubits
from wideqnn._circuit.expressions import Angle
from wideqnn._circuit.gates import Gate

def stub_text() -> str: ...

class GateMethods:
    def _add(self, gate: Gate, parameters: Sequence[Any], qubits: Sequence[Any]) -> None: ...
'''


class GateMethods:
    """The standard gates, as methods that call `_add`."""

    def _add(self, gate: Gate, parameters: Sequence[Any], qubits: Sequence[Any]) -> None:
        raise NotImplementedError


def stub_text() -> str:
    """The text of gate_methods.pyi, before it is formatted."""
    methods = [
        f"    def {gate.name}{_signature(gate)}: ...\n".replace("'", "") for gate in STANDARD_GATES
    ]
    return _STUB_HEAD + "".join(methods)


def _angle_names(gate: Gate) -> Sequence[str]:
    if len(gate.periods) == 1:
        return ["angle"]
    return _ANGLE_NAMES.get(gate.name, ("theta", "phi", "lam", "gamma")[: len(gate.periods)])


def _qubit_names(gate: Gate) -> list[str]:
    def numbered(name: str, count: int) -> list[str]:
        return [name] if count == 1 else [f"{name}{index + 1}" for index in range(count)]

    if not gate.name.startswith(("c", "rc")):
        return numbered("qubit", gate.num_qubits)
    targets = 2 if gate.name == "cswap" else 1
    return numbered("control", gate.num_qubits - targets) + numbered("target", targets)


def _signature(gate: Gate) -> inspect.Signature:
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    parameters = [
        inspect.Parameter("self", kind),
        *(inspect.Parameter(name, kind, annotation="Angle") for name in _angle_names(gate)),
        *(inspect.Parameter(name, kind, annotation="Qubits") for name in _qubit_names(gate)),
    ]
    return inspect.Signature(parameters, return_annotation=None)


def _docstring(gate: Gate) -> str:
    lines = [f"Apply the gate that Qiskit calls {gate.name}.", "", "Parameters", "----------"]
    for name in _angle_names(gate):
        lines.append(f"{name} : float, Expression or array of shape (gates,)")
        lines.append("    An angle in radians. An array adds one gate for each entry.")
    for name in _qubit_names(gate):
        lines.append(f"{name} : int or array of shape (gates,)")
        lines.append("    A qubit. An array adds one gate for each entry.")
    return "\n".join(lines)


def _method(gate: Gate) -> Callable[..., None]:
    signature = _signature(gate)
    names = list(signature.parameters)[1:]
    count = len(gate.periods)

    def method(self: GateMethods, *arguments: Any, **keywords: Any) -> None:
        if keywords or len(arguments) != len(names):
            try:
                arguments = signature.bind(self, *arguments, **keywords).args[1:]
            except TypeError as error:
                raise InputError(f"The call is {gate.name}({', '.join(names)}): {error}.") from None
        self._add(gate, arguments[:count], arguments[count:])

    method.__name__ = gate.name
    method.__qualname__ = f"Circuit.{gate.name}"
    method.__doc__ = _docstring(gate)
    method.__signature__ = signature
    return method


for _gate in STANDARD_GATES:
    setattr(GateMethods, _gate.name, _method(_gate))
