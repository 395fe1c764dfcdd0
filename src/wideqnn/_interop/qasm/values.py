"""The values of OpenQASM's expressions: numbers, expressions of parameters, or measured values."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from wideqnn._circuit.expressions import Expression
from wideqnn._errors import InputError, UnsupportedError
from wideqnn._interop.outcomes import Outcome, as_integer, combined, constant
from wideqnn._interop.qasm.number_types import as_angle, typed_result, untyped
from wideqnn._interop.qasm.syntax import IndexRange, Operand
from wideqnn._interop.qasm.tokens import LARGEST_WHOLE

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
} | {name: name for name in "sin cos tan arcsin arccos arctan exp log sqrt abs floor".split()}
_KEEP_WHOLE = "add subtract multiply divide remainder power negative positive mod pow abs".split()
_CLASSICAL = """logical_or logical_and logical_not bitwise_or bitwise_xor bitwise_and right_shift equal
not_equal less greater less_equal greater_equal""".split()
Scope = Mapping[str, Any]


@dataclass
class Bits:
    """A classical register. The bits that `held` lacks are 0."""

    size: int
    held: dict[int, Outcome] = field(default_factory=dict)

    def value(self) -> Outcome:
        return as_integer([self.bit(place) for place in range(max(self.held, default=-1) + 1)])

    def bit(self, place: int) -> Outcome:
        return self.held.get(place, constant(0))


@dataclass
class Variable:
    """A bool or an integer that can be assigned."""

    kind: str
    width: int | None
    value: Outcome


def evaluate(expression: Any, scope: Scope, truncate: bool = False) -> Any:
    """With `truncate`, where a whole number is wanted, a quotient of integers loses its fraction."""
    if not isinstance(expression, tuple):
        return expression
    kind, *parts = expression
    if kind in ("name", "index"):
        return _look_up(parts[0], parts[1] if kind == "index" else None, scope)
    if kind == "cast":
        width = None if parts[1] is None else whole(parts[1], scope)
        value = evaluate(parts[2], scope, truncate or parts[0].endswith("int"))
        return cast(parts[0], width, value)
    if kind == "invert":
        return _inverted(parts[0], scope)
    function = kind
    if kind == "call":
        kind, *parts = parts
        if (function := _FUNCTIONS.get(kind)) is None or getattr(np, function).nin != len(parts):
            raise UnsupportedError(f"There is no function {kind} of {len(parts)} arguments.")
    operands = [evaluate(part, scope, truncate) for part in parts]
    if kind in _CLASSICAL:
        return _classical(kind, operands)
    operands = list(map(unmeasured, operands))
    with np.errstate(all="ignore"):
        value = getattr(np, function)(*map(real, operands))
    if (typed := typed_result(kind, operands, value)) is not None:
        return typed
    is_whole = kind in _KEEP_WHOLE and all(type(operand) is int for operand in operands)
    if not is_whole or not abs(value) < LARGEST_WHOLE:
        return value
    if kind == "divide" and value % 1 and (value < 0 or not truncate):
        top, bottom = operands
        raise UnsupportedError(
            f"Tools disagree on whether and how the integers' quotient {top} / {bottom} is rounded. "
            f"Write {top}.0 / {bottom}, inside int() or floor() for a whole number."
        )
    return value if value % 1 and kind != "divide" else int(value)


def cast(kind: str, width: int | None, value: Any) -> Any:
    if kind == "bool":
        return _classical("not_equal", [value, 0])
    if kind == "float":
        value = real(value)
        with np.errstate(over="ignore"):
            is_narrow = width in (16, 32) and isinstance(value, float)
            return float(np.array(value, f"float{width}")) if is_narrow else value
    if kind == "angle":
        return as_angle(unmeasured(value), width)
    if not isinstance(value, Outcome):
        value = np.trunc(real(value))
        value = int(value) if abs(value) < LARGEST_WHOLE else value
    bits = min((width or 64) - (kind == "int"), 62)
    table = as_outcome(value).table
    if np.max(table) >= 2.0**bits or np.min(table) < (-(2.0**bits) if kind == "int" else 0):
        raise UnsupportedError(f"A value does not fit its type, {kind}[{width or 64}]. Widen it.")
    return value


def as_outcome(value: Any) -> Outcome:
    if isinstance(value, Expression):
        raise UnsupportedError(
            "A condition or a bit cannot depend on an input or weight, since a network is one "
            "fixed list of gates."
        )
    return value if isinstance(value, Outcome) else constant(value)


def unmeasured(value: Any) -> Any:
    """A number or an expression. A classical value is a number until a measurement enters it."""
    if not isinstance(value, Outcome):
        return value
    if value.records:
        raise UnsupportedError(
            "A measured value can be compared and combined bit by bit, but cannot enter arithmetic, "
            "an angle or an index. Write one if statement for each of its values."
        )
    return int(value.table)


def real(value: Any) -> Any:
    return untyped(unmeasured(value))


def whole(expression: Any, scope: Scope, truncate: bool = True) -> int:
    value = unmeasured(evaluate(expression, scope, truncate))
    if isinstance(value, Expression) or not abs(value) < LARGEST_WHOLE or value != int(value):
        raise UnsupportedError(f"A size, index or power must be a fixed whole number, not {value}.")
    return int(value)


def _look_up(name: str, index: Any, scope: Scope) -> Any:
    if name not in scope:
        raise InputError(f"{name} is not declared.")
    value = scope[name]
    if isinstance(value, Bits):
        if index is None:
            return value.value()
        return value.bit(item(name, range(value.size), whole(index, scope)))
    if isinstance(value, list) != (index is not None):
        raise InputError(f"{name} {'needs an index' if index is None else 'is not an array'}.")
    if isinstance(value, Variable):
        return value.value
    return value if index is None else item(name, value, whole(index, scope))


def _classical(function: str, operands: list[Any]) -> Outcome:
    if any(isinstance(item, float) and abs(item) >= LARGEST_WHOLE for item in operands):
        raise UnsupportedError("A number in a condition may have at most 53 bits.")
    is_bitwise = "bitwise" in function or "shift" in function
    if function == "bitwise_xor" and not any(isinstance(item, Outcome) for item in operands):
        raise UnsupportedError("^ is a bitwise operator in OpenQASM 3; write a power as **.")
    outcomes = list(map(as_outcome, operands))
    if is_bitwise and any(item.table.dtype.kind == "f" for item in outcomes):
        raise InputError("A bitwise operator needs bits or whole numbers.")
    return combined(lambda *tables: np.asarray(getattr(np, function)(*tables)) + 0, *outcomes)


def _inverted(operand: Any, scope: Scope) -> Outcome:
    """~, whose result depends on the width of what it is applied to."""
    is_named = isinstance(operand, tuple) and operand[0] in ("name", "index")
    if (
        not is_named
        or not isinstance(register := scope.get(operand[1]), Bits)
        or register.size > 53
    ):
        raise UnsupportedError("~ takes a bit, or a register of at most 53 bits.")
    ones = 1 if operand[0] == "index" else 2**register.size - 1
    return _classical("bitwise_xor", [evaluate(operand, scope), ones])


def selected(operand: Operand, register: range, scope: Scope) -> Sequence[int]:
    """The members of a register that an operand names."""
    if operand.index is None:
        return register
    if not isinstance(operand.index, IndexRange):
        listed = operand.index if isinstance(operand.index, list) else [operand.index]
        return [item(operand.name, register, whole(index, scope)) for index in listed]
    chosen = indices(operand.index, len(register), scope)
    if chosen and not all(0 <= end < len(register) for end in (chosen[0], chosen[-1])):
        raise InputError(f"A slice is out of range: {operand.name} has size {len(register)}.")
    return range(register.start + chosen.start, register.start + chosen.stop, chosen.step)


def indices(span: IndexRange, size: int | None, scope: Scope) -> range:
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
        start += size * (start < 0)
        stop += size * (stop < 0)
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
