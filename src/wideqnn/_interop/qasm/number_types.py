"""OpenQASM's types whose arithmetic is not that of real numbers: angles, and whole inputs.

An angle[n] is one of 2ⁿ steps around the circle, and its arithmetic wraps. Tools that run circuits
take an input of any type for a real number, so a formula is refused where that would matter.
"""

import math
from typing import Any

from wideqnn._circuit.expressions import Expression, unpack
from wideqnn._errors import InputError, UnsupportedError

_MOST_ANGLE_BITS = 48  # An angle with more is as fine as a float.
_FEWEST_PARAMETER_BITS = 30  # With fewer, rounding moves an angle by over 10⁻⁹.
_ADDITIVE = ("add", "subtract", "negative", "positive")


class FixedAngle(float):
    """A number from 0 up to 2π that is a whole multiple of 2π / 2**width."""

    width: int

    def __new__(cls, value: float, width: int | None) -> "FixedAngle":
        if not math.isfinite(value) or (width is not None and width < 1):
            raise InputError("An angle must be finite, and have at least one bit.")
        width = min(width or _MOST_ANGLE_BITS, _MOST_ANGLE_BITS)
        value %= math.tau
        if width < _MOST_ANGLE_BITS:
            value = round(value / math.tau * 2**width) % 2**width * math.tau / 2**width
        angle = super().__new__(cls, value)
        angle.width = width
        return angle


class _WholeParameter(Expression):
    """An input of type int or uint, or a whole number computed from one."""


class _AngleParameter(Expression):
    """An input of type angle."""


class _WrappingParameter(_AngleParameter):
    """An angle computed from inputs, which may have passed 2π."""


def typed_input(kind: str, width: int | None, symbol: Expression) -> Expression:
    if kind == "angle":
        _check_parameter_width(width)
        return _AngleParameter(*unpack(symbol))
    return _WholeParameter(*unpack(symbol)) if kind.endswith("int") else symbol


def as_angle(value: Any, width: int | None) -> Any:
    if not isinstance(value, Expression):
        return FixedAngle(value, width)
    _check_parameter_width(width)
    return value if isinstance(value, _AngleParameter) else _WrappingParameter(*unpack(value))


def untyped(value: Any) -> Any:
    """The value as a real number, or as an expression of real parameters."""
    return Expression(*unpack(value)) if isinstance(value, Expression) else float(value)


def typed_result(operation: str, operands: list[Any], value: Any) -> Any:
    """What an operation gives, if its operands' types change `value`, its result on real numbers."""
    angles = [item for item in operands if isinstance(item, FixedAngle | _AngleParameter)]
    wholes = [item for item in operands if type(item) is int or isinstance(item, _WholeParameter)]
    is_multiple = operation == "multiply" and len(angles) == len(wholes) == 1
    if is_multiple or (operation in _ADDITIVE and len(angles) == len(operands)):
        if isinstance(value, Expression):
            return _WrappingParameter(*unpack(value))
        return FixedAngle(value, max(angle.width for angle in angles))  # type: ignore[union-attr]
    may_wrap = any(isinstance(item, _WrappingParameter) for item in operands)
    if may_wrap and operation in _ADDITIVE:
        return _WrappingParameter(*unpack(value))
    if may_wrap and operation not in ("sin", "cos", "tan"):
        raise UnsupportedError(
            "This scales an angle that is computed from inputs, and tools disagree on whether it "
            "first wraps at 2π. Declare it and its inputs as float."
        )
    if isinstance(value, Expression) and len(wholes) == len(operands):
        if operation == "divide":
            raise UnsupportedError(
                "Tools disagree on whether the quotient of a whole input is rounded. Declare the "
                "input as float, or divide by a float such as 2.0."
            )
        return _WholeParameter(*unpack(value))
    if operation == "divide" and isinstance(operands[0], FixedAngle) and isinstance(value, float):
        return _quotient(*operands) if len(angles) + len(wholes) == 2 else None
    return None


def _quotient(angle: FixedAngle, divisor: Any) -> Any:
    """An angle's steps divide as whole numbers do, by an integer or by another angle's steps."""
    if not divisor > 0:
        raise InputError("An angle can be divided by a positive integer or angle only.")
    if type(divisor) is int:
        steps = round(angle / math.tau * 2**angle.width) // divisor
        return FixedAngle(steps * math.tau / 2**angle.width, angle.width)
    return math.floor(angle / divisor * (1 + 1e-15))


def _check_parameter_width(width: int | None) -> None:
    if width is not None and width < _FEWEST_PARAMETER_BITS:
        raise UnsupportedError(
            f"Tools disagree on whether an angle[{width}] that depends on an input is rounded to "
            f"{width} bits. Declare it as float."
        )
