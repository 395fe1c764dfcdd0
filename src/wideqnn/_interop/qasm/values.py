"""The values of OpenQASM's expressions: ints, floats, or expressions of a circuit's parameters."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from wideqnn._circuit.expressions import Expression
from wideqnn._errors import InputError, UnsupportedError
from wideqnn._interop.qasm.syntax import LARGEST_WHOLE, Span

CONSTANTS = {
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
    "ceiling": "ceil",
    "float": "positive",
    "int": "trunc",
} | {name: name for name in "sin cos tan arcsin arccos arctan exp log sqrt abs floor".split()}
_KEEP_WHOLE = "add subtract multiply divide remainder power negative positive mod pow abs".split()
Scope = Mapping[str, Any]


def evaluate(expression: Any, scope: Scope, truncate: bool = False) -> Any:
    """With `truncate`, where a whole number is wanted, a quotient of integers loses its fraction."""
    if not isinstance(expression, tuple):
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
        return item(parts[0], value, whole(parts[1], scope)) if kind == "index" else value
    function = kind
    if kind == "call":
        kind, *parts = parts
        if (function := _FUNCTIONS.get(kind)) is None or getattr(np, function).nin != len(parts):
            raise UnsupportedError(f"There is no function {kind} of {len(parts)} arguments.")
    truncate = truncate or kind == "int"
    operands = [evaluate(part, scope, truncate) for part in parts]
    with np.errstate(all="ignore"):
        value = getattr(np, function)(*map(real, operands))
    is_whole = kind == "int" or (kind in _KEEP_WHOLE and all(type(o) is int for o in operands))
    if not is_whole or not abs(value) < LARGEST_WHOLE:
        return value
    if kind == "divide" and value % 1 and (value < 0 or not truncate):
        top, bottom = operands
        raise UnsupportedError(
            f"Tools disagree on whether and how the integers' quotient {top} / {bottom} is rounded. "
            f"Write {top}.0 / {bottom}, inside int() or floor() for a whole number."
        )
    return value if value % 1 and kind != "divide" else int(value)


def real(value: Any) -> Any:
    return float(value) if type(value) is int else value


def whole(expression: Any, scope: Scope) -> int:
    value = evaluate(expression, scope, truncate=True)
    if isinstance(value, Expression) or not abs(value) < LARGEST_WHOLE or value != int(value):
        raise UnsupportedError(f"A size, index or power must be a fixed whole number, not {value}.")
    return int(value)


def indices(span: Span, size: int | None, scope: Scope) -> range:
    """A loop's values or, given a register's size, a slice of it."""
    step = 1 if span.step is None else whole(span.step, scope)
    if not step or (size is None and None in (span.start, span.stop)):
        raise InputError("A range needs both ends, and a step that is not 0.")
    ends = [0, (size or 0) - 1][:: 1 if step > 0 else -1]
    start, stop = (
        end if given is None else whole(given, scope)
        for given, end in zip(span[::2], ends, strict=True)
    )
    if size is not None:
        start, stop = start + size * (start < 0), stop + size * (stop < 0)
    return range(start, stop + (1 if step > 0 else -1), step)


def item(name: str, items: Sequence[Any], index: int) -> Any:
    if not -len(items) <= index < len(items):
        raise InputError(f"{name}[{index}] is out of range: {name} has size {len(items)}.")
    return items[index]


def reads_only(expression: Any, is_known: Callable[[str], bool]) -> bool:
    if not isinstance(expression, tuple):
        return True
    if expression[0] in ("name", "index") and not is_known(expression[1]):
        return False
    return all(reads_only(part, is_known) for part in expression[1:])
