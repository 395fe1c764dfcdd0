"""The floats and arrays that a QNode reads, whichever framework they belong to."""

import hashlib
import sys
from collections.abc import Hashable
from typing import Any

import numpy as np
from autograd.tracer import getval

from wideqnn._arrays import Array
from wideqnn._errors import UnsupportedError
from wideqnn._interop.device.tensors import fixed_value, framework_of

_MOST_FIXED_BYTES = 1 << 20  # To compare more at each call would cost what tracing saves.


def is_number(value: Any) -> bool:
    """Whether it is a float or an array. A whole number, which may count gates, is neither."""
    if framework_of(value) == "jax":
        return isinstance(value, sys.modules["jax"].Array)
    return isinstance(value, float | np.floating | np.ndarray) or bool(framework_of(value))


def is_tracked(value: Any) -> bool:
    """Whether a framework follows this value, for a derivative, a batch or a compiled program."""
    framework = framework_of(value)
    if framework == "torch" and value.requires_grad:
        return True
    return framework is not None and fixed_value(value) is None


def concrete(value: Any) -> Array | None:
    """The value as NumPy's, or None within a transformation that hides it, such as `jax.jit`."""
    return fixed_value(value.detach().cpu() if framework_of(value) == "torch" else getval(value))


def comparable(value: Any, path: str) -> Hashable:
    """Something that is equal for just those fixed numbers and arrays that are equal."""
    if type(value) in (int, float):
        return value
    if is_tracked(value):
        raise UnsupportedError(f"A trained or traced number is part of {path}, which is fixed.")
    array = concrete(value)
    if array is None or array.nbytes > _MOST_FIXED_BYTES:
        raise UnsupportedError(f"It reads {path}, which cannot be compared at each call.")
    return array.shape, array.dtype, hashlib.blake2b(array.tobytes(), digest_size=16).digest()


def copied(value: Any) -> Any:
    """An equal value, which is another object if it can be changed in place or is a float."""
    if framework_of(value) == "torch":
        return value.clone()
    if isinstance(value, float | np.floating):
        return value * 1
    return value.copy() if isinstance(value, np.ndarray) else value


def shape_of(value: Any) -> tuple[int, ...]:
    return tuple(getattr(value, "shape", ()))


def is_real(value: Any) -> bool:
    """Whether it holds floating point numbers, and not whole or complex ones."""
    return "float" in str(getattr(value, "dtype", "float"))


def is_whole(value: Any) -> bool:
    """Whether it holds integers that are too long to overflow in a QNode's arithmetic."""
    return str(getattr(value, "dtype", "")).removeprefix("torch.") in ("int32", "int64")
