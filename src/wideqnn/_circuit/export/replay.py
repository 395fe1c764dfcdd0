"""A circuit's gates one by one, with angles rebuilt from another framework's symbols."""

import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise, product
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
    "log2": lambda f, a: f["log"](a) / math.log(2),
    "log10": lambda f, a: f["log"](a) / math.log(10),
    "stop_gradient": lambda f, a: a,
    "masked": lambda f, keep, a: keep * a,
}
# For a framework that has the sign function.
_COMPARISONS: Functions = {
    "greater": lambda sign: sign * (sign + 1.0) / 2.0,
    "greater_equal": lambda sign: 1.0 - sign * (sign - 1.0) / 2.0,
    "equal": lambda sign: 1.0 - sign * sign,
}
ELEMENTARY = ("sin", "cos", "tan", "arcsin", "arccos", "arctan", "exp", "log")


def leaves_of(
    circuit: FrozenCircuit,
    weights: ArrayLike | None,
    inputs: ArrayLike | None,
    symbols: Callable[[list[str]], Sequence[Any]],
    sort_key: Callable[[Any], Any],
) -> list[Any]:
    """The weights, then the inputs: their values where given, else symbols made from their names.

    Other tools bind symbols in the order of `sort_key`. Where the names would not sort as theta and
    X are ordered, the symbols are named w[0], w[1], … or x[0], x[1], … instead.
    """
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
    free_weights = range(circuit.num_weights if weights is None else 0)
    free_inputs = range(circuit.num_inputs if inputs is None else 0)
    namings = product(
        (list(map(circuit.name_of, free_weights)), [f"w[{k}]" for k in free_weights]),
        (
            [circuit.name_of(circuit.num_weights + k) for k in free_inputs],
            [f"x[{k}]" for k in free_inputs],
        ),
    )
    for weight_names, input_names in namings:  # The last always sorts.
        free = symbols(weight_names + input_names)
        keys = list(map(sort_key, free))
        inputs_first = keys[len(weight_names) :] + keys[: len(weight_names)]
        are_distinct = not set(weight_names) & set(input_names)
        if are_distinct and (_is_increasing(keys) or _is_increasing(inputs_first)):
            break
    remaining = iter(free)
    return [next(remaining) if value is None else value for value in values]


def _is_increasing(keys: list[Any]) -> bool:
    return all(first < second for first, second in pairwise(keys))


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
        function, _, arity = OPERATIONS[operation]
        operands = [value_of(*term) for term in terms[:arity]]
        values[node] = _apply(function, operands, functions)
    parameters = iter(circuit.parameters.tolist())
    qubits = iter(circuit.qubits.tolist())
    for gate in map(circuit.definitions.__getitem__, circuit.gates.tolist()):
        angles = [value_of(*next(parameters)) for _ in gate.periods]
        if not all(math.isfinite(angle) for angle in angles if isinstance(angle, float)):
            raise InputError(f"An angle of {gate.name} is not finite at these weights and inputs.")
        yield gate, angles, [next(qubits) for _ in range(gate.num_qubits)]


def _apply(function: Callable[..., Any], operands: list[Any], functions: Functions) -> Any:
    name = function.__name__
    if all(isinstance(operand, float) for operand in operands):
        with np.errstate(all="ignore"):
            return float(function(*operands))
    if name == "masked" and isinstance(operands[0], float):
        return operands[1] if operands[0] else 0.0
    if not all(math.isfinite(operand) for operand in operands if isinstance(operand, float)):
        return math.nan
    if name in _COMPARISONS and "sign" in functions:
        return _COMPARISONS[name](functions["sign"](operands[0] - operands[1]))
    if name in functions or name in _ARITHMETIC:
        return {**_ARITHMETIC, **functions}[name](*operands)
    if name in _DERIVED:
        return _DERIVED[name](functions, *operands)
    raise UnsupportedError(
        f"An angle uses {name}, which cannot be exported. Give weights and inputs to bind it."
    )
