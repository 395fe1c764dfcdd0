"""A circuit's gates one by one, with angles rebuilt from another framework's symbols."""

import operator
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wideqnn._checks import real_array
from wideqnn._circuit.expressions import CONSTANT, OPERATIONS, nodes_below
from wideqnn._circuit.frozen import FrozenCircuit
from wideqnn._circuit.gates import Gate
from wideqnn._errors import InputError, UnsupportedError

Functions = Mapping[str, Callable[..., Any]]
_ARITHMETIC: Functions = {
    "add": operator.add,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "power": operator.pow,
}
# What few frameworks have, through exp, log and powers, which all do.
_DERIVED: Functions = {
    "sqrt": lambda f, a: a**0.5,
    "absolute": lambda f, a: (a * a) ** 0.5,
    "hypot": lambda f, a, b: (a * a + b * b) ** 0.5,
    "expm1": lambda f, a: f["exp"](a) - 1.0,
    "log1p": lambda f, a: f["log"](a + 1.0),
    "sinh": lambda f, a: (f["exp"](a) - f["exp"](-1.0 * a)) / 2.0,
    "cosh": lambda f, a: (f["exp"](a) + f["exp"](-1.0 * a)) / 2.0,
    "tanh": lambda f, a: 1.0 - 2.0 / (f["exp"](2.0 * a) + 1.0),
    "maximum": lambda f, a, b: (a + b + ((a - b) * (a - b)) ** 0.5) / 2.0,
    "minimum": lambda f, a, b: (a + b - ((a - b) * (a - b)) ** 0.5) / 2.0,
}
ELEMENTARY = ("sin", "cos", "tan", "arcsin", "arccos", "arctan", "exp", "log")


def leaves_of(
    circuit: FrozenCircuit,
    weights: ArrayLike | None,
    inputs: ArrayLike | None,
    symbols: Callable[[list[str]], Sequence[Any]],
) -> list[Any]:
    """The weights, then the inputs: their values where given, else symbols made from their names."""
    values: list[float | None] = []
    for name, given, count in (
        ("weights", weights, circuit.num_weights),
        ("inputs", inputs, circuit.num_inputs),
    ):
        if given is None:
            values += [None] * count
            continue
        numbers = real_array(given, name)
        if numbers.shape != (count,):
            raise InputError(
                f"{name} has shape {numbers.shape}, but the circuit has {count} {name}."
            )
        values += numbers.tolist()
    names = [circuit.name_of(leaf) for leaf, value in enumerate(values) if value is None]
    if len(set(names)) < len(names):
        repeated = next(name for name, count in Counter(names).items() if count > 1)
        raise InputError(
            f"An input and a weight are both named {repeated}, so an export would merge them. "
            "Rename one of them."
        )
    free = iter(symbols(names))
    return [next(free) if value is None else value for value in values]


def replay(
    circuit: FrozenCircuit, leaves: list[Any], functions: Functions
) -> Iterator[tuple[Gate, list[Any], list[int]]]:
    """Each gate, its parameters as floats or symbolic expressions, and its qubits."""
    values = list(leaves)

    def value_of(node: int, scale: float, offset: float) -> Any:
        if node == CONSTANT:
            return offset
        scaled = values[node] if scale == 1 else scale * values[node]
        return scaled + offset if offset else scaled

    values += [None] * len(circuit.nodes)
    needed = nodes_below(circuit.nodes, len(leaves), circuit.parameters["node"])
    for node in needed[needed >= len(leaves)].tolist():
        operation, *terms = circuit.nodes[node - len(leaves)].item()
        function = OPERATIONS[operation].function
        operands = [value_of(*term) for term in terms[: function.nin]]
        values[node] = _apply(function, operands, functions)
    parameters = iter(circuit.parameters.tolist())
    qubits = iter(circuit.qubits.tolist())
    for gate in map(circuit.definitions.__getitem__, circuit.gates.tolist()):
        yield (
            gate,
            [value_of(*next(parameters)) for _ in gate.periods],
            [next(qubits) for _ in range(gate.num_qubits)],
        )


def _apply(function: np.ufunc, operands: list[Any], functions: Functions) -> Any:
    name = function.__name__
    if all(isinstance(operand, float) for operand in operands):
        with np.errstate(all="ignore"):
            return float(real_array(function(*operands), f"The angle {name}{tuple(operands)}"))
    if name in functions or name in _ARITHMETIC:
        return {**_ARITHMETIC, **functions}[name](*operands)
    if name in _DERIVED:
        return _DERIVED[name](functions, *operands)
    raise UnsupportedError(
        f"An angle uses {name}, which cannot be exported. Give weights and inputs to bind it."
    )
