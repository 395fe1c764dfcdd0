"""The few things that the device does to tensors of NumPy, Autograd, PyTorch and JAX.

A tensor is live if its framework may differentiate or trace it. Any other is read as plain numbers.
"""

import sys
from collections.abc import Sequence
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import pennylane as qml
from autograd.tracer import Box, getval

from wideqnn._arrays import Array, Floats
from wideqnn._errors import UnsupportedError
from wideqnn._interop.device import autograd
from wideqnn._interop.request import Request
from wideqnn._models.function import Function


class LiveFunction:
    """A function of theta (P,) and X (n, d), whose values (n, C) are of the arguments' framework."""

    def __init__(self, function: Function) -> None:
        self.function = function

    def __call__(self, theta: Any, X: Any) -> Any:
        framework = framework_of(theta) or framework_of(X)
        if framework is None:
            return Request(self.function)(theta[None], X)[0][0]
        if framework == "autograd":
            return autograd.values_of(self.function, theta[None], X)[0]
        if framework == "jax":
            return self._for_jax(theta, X)
        from wideqnn._interop.pytorch import values_of

        theta, X = in_one_framework(theta, X)
        values = values_of(self.function, theta[None], X)[0]
        return values.to(theta.device) if theta.is_cuda else values

    @cached_property
    def _for_jax(self) -> Any:
        import jax

        return jax.jit(partial(_jax_values, self.function))


def _jax_values(function: Function, theta: Any, X: Any) -> Any:
    from wideqnn._interop.xla.differentiation import values_of

    return values_of(function, theta[None], X)[0]


def framework_of(value: Any) -> str | None:
    """The name of a tensor's framework, or None for NumPy's arrays and plain numbers."""
    return _framework_of_class(type(value))  # type: ignore[arg-type]


@cache
def _framework_of_class(cls: type) -> str | None:
    if issubclass(cls, Box):
        return "autograd"
    if "torch" in sys.modules and issubclass(cls, sys.modules["torch"].Tensor):
        return "torch"
    return "jax" if cls.__module__.partition(".")[0] in ("jax", "jaxlib") else None


def fixed_value(value: Any) -> Array | None:
    """The value as an array of NumPy's, or None if it is live."""
    framework = framework_of(value)
    if framework is None:
        array = np.asarray(value)
        return None if array.dtype.hasobject else array
    if framework == "jax":
        return None if isinstance(value, sys.modules["jax"].core.Tracer) else np.asarray(value)
    if framework == "autograd":
        return None
    torch = sys.modules["torch"]
    if value.requires_grad and torch.is_grad_enabled():
        return None
    if torch.autograd.forward_ad.unpack_dual(value).tangent is not None or torch.jit.is_tracing():
        return None
    try:
        return np.asarray(value.numpy())
    except (RuntimeError, TypeError):  # torch.func wraps it, or it is not on the CPU
        return None


def shape_of(value: Any) -> tuple[int, ...]:
    """Autograd's box around a plain float has no shape of its own."""
    return tuple(np.shape(getval(value)))


def numbers_of(value: Any, name: str) -> Array:
    if (numbers := fixed_value(value)) is None:
        raise UnsupportedError(f"{name} must have fixed data, which are not trained or traced.")
    return numbers


def joined_entries(numbers: Sequence[Any], arrays: Sequence[Any], fixed: Floats) -> Any:
    """Live numbers, live arrays and a fixed vector, end to end."""
    if not numbers and not arrays:
        return fixed
    framework = _one_framework([*numbers, *arrays])
    if framework == "autograd":
        return autograd.joined(*numbers, *arrays, fixed)
    xp = _module_of(framework)
    parts = [xp.stack(numbers)] if numbers else []
    parts += [array.reshape(-1) for array in arrays]
    if len(fixed):
        parts.append(in_one_framework(parts[0], fixed)[1])
    return parts[0] if len(parts) == 1 else xp.concatenate(parts)


def joined_columns(live: Sequence[Any], fixed: Floats) -> Any:
    """Live arrays with a first axis of rows, or of one row for all, beside a fixed matrix."""
    if not live:
        return fixed
    rows = len(fixed)
    xp = _module_of(_one_framework(live))
    parts = [part.reshape((part.shape[0], -1)) for part in live]
    parts = [part if part.shape[0] == rows else xp.tile(part, (rows, 1)) for part in parts]
    if fixed.size:
        parts.append(in_one_framework(parts[0], fixed)[1])
    return parts[0] if len(parts) == 1 else xp.concatenate(parts, axis=1)


def in_one_framework(*values: Any) -> Sequence[Any]:
    """Values that can be combined. Only PyTorch does not take NumPy's arrays as they are."""
    tensor = next((value for value in values if framework_of(value) == "torch"), None)
    if tensor is None:
        return values
    convert = partial(sys.modules["torch"].tensor, device=tensor.device)
    return [value if framework_of(value) else convert(np.asarray(value)) for value in values]


def columns_of(values: Any) -> list[Any]:
    """The entries along the last axis."""
    if framework_of(values) == "torch":
        return list(values.unbind(-1))
    if values.ndim == 1:
        return [values[place] for place in range(values.shape[0])]
    return [values[:, place] for place in range(values.shape[1])]


def as_complex(values: Any) -> Any:
    """From real and imaginary parts in turn, along the last axis."""
    if framework_of(values) is None:
        return np.ascontiguousarray(values).view(complex)
    return values[..., 0::2] + 1j * values[..., 1::2]


def nonnegative(values: Any) -> Any:
    """The values without their rounding below zero, and with the same derivatives."""
    if framework_of(values) is None:
        return np.maximum(values, 0)
    fixed = qml.math.detach(values)
    return values - fixed * (fixed < 0)


def _one_framework(values: Sequence[Any]) -> str:
    frameworks = {_framework_of_class(cls) for cls in set(map(type, values))}
    if len(frameworks) > 1 or (framework := frameworks.pop()) is None:
        raise UnsupportedError("The parameters must be numbers, or tensors of one framework.")
    return framework


def _module_of(framework: str) -> Any:
    return sys.modules["torch" if framework == "torch" else f"{framework}.numpy"]
