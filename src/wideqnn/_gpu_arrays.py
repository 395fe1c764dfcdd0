"""Users' arrays that are on the GPU already, from CuPy, PyTorch or JAX, exchanged through DLPack."""

import sys
from collections.abc import Callable
from typing import Any

from wideqnn._extras import require

_DLPACK_CUDA = 2


def is_on_gpu(value: object) -> bool:
    """Whether this is some framework's array in an NVIDIA GPU's memory."""
    locate = getattr(value, "__dlpack_device__", None)
    return locate is not None and locate()[0] == _DLPACK_CUDA


def as_cupy(value: Any) -> Any:
    """An array that `is_on_gpu`, as CuPy's view of the same memory."""
    cupy = require("cupy", "cupy-cuda13x[ctk]")
    return cupy.from_dlpack(value.detach() if hasattr(value, "detach") else value)


def first_on_gpu(*values: object) -> object | None:
    return next((value for value in values if is_on_gpu(value)), None)


def converter_to(example: object) -> Callable[[Any], Any]:
    """A function from CuPy's arrays to those of the example's framework, with no copy to the host."""
    if (torch := sys.modules.get("torch")) and isinstance(example, torch.Tensor):
        return lambda array: torch.from_dlpack(_compact(array))
    if (jax := sys.modules.get("jax")) and isinstance(example, jax.Array):
        widest = jax.dtypes.canonicalize_dtype(float)  # float32, unless JAX's 64-bit mode is on
        return lambda array: jax.numpy.from_dlpack(_compact(array.astype(widest, copy=False)))
    return lambda array: array


def _compact(array: Any) -> Any:
    return array if array.flags.c_contiguous else array.copy()
