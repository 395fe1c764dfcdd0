"""CuPy, and kernels compiled by it."""

import math
from functools import cache
from numbers import Integral, Real
from typing import Any

import numpy as np

from wideqnn._arrays import Array
from wideqnn._budget import format_bytes
from wideqnn._errors import TooCostlyError, UnsupportedError
from wideqnn._extras import require

BLOCK = 128  # threads
_C_TYPES = {"i4": "int", "u4": "unsigned", "i8": "Int", "f4": "float", "f8": "double"}
# A kernel's whole numbers are all Int, and its other numbers double.
_PRELUDE = f"""
typedef long long Int;
#define BLOCK {BLOCK}
#define THREAD ((Int)blockIdx.x * BLOCK + threadIdx.x)
#define THREADS ((Int)gridDim.x * BLOCK)
"""


@cache
def cupy() -> Any:
    module = require("cupy", "cupy-cuda13x[ctk]")
    try:
        module.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        raise UnsupportedError(
            f'There is no NVIDIA GPU to use ({error}). Check the driver, or use the device "cpu".'
        ) from None
    return module


def upload(array: Array) -> Any:
    """A contiguous array on the GPU. Records go as their bytes."""
    if array.dtype.names:
        array = np.ascontiguousarray(array).view(np.uint8)
    return cupy().ascontiguousarray(cupy().asarray(array))


def free_bytes() -> int:
    return int(cupy().cuda.Device().mem_info[0] + cupy().get_default_memory_pool().free_bytes())


def check_free(size: float, what: str, remedy: str) -> None:
    if size > (free := free_bytes()):
        raise TooCostlyError(
            f"{what} would take {format_bytes(size)}, and the GPU has {format_bytes(free)} free. "
            f'{remedy}, or the device "cpu".'
        )


def struct(name: str, record: np.dtype[Any]) -> str:
    """The C type of a NumPy record."""
    fields = " ".join(f"{_C_TYPES[record[own].str[1:]]} {own};" for own in record.names or ())
    return (
        f'struct {name} {{ {fields} }};\nstatic_assert(sizeof({name}) == {record.itemsize}, "");\n'
    )


def constants(**values: int) -> str:
    return "".join(f"#define {name} ({int(value)}LL)\n" for name, value in values.items())


class Kernel:
    """Compiled at its first launch. CuPy keeps the result on disk."""

    def __init__(self, name: str, source: str) -> None:
        self.name = name
        self.source = _PRELUDE + source
        self._compiled = None

    def __call__(self, threads: int, *arguments: Any, shared_bytes: int = 0) -> None:
        """Launch at least this many threads, in blocks of BLOCK."""
        if not threads:
            return
        kernel = self._compiled = self._compiled or cupy().RawKernel(self.source, self.name)
        if shared_bytes and shared_bytes > kernel.max_dynamic_shared_size_bytes:
            kernel.max_dynamic_shared_size_bytes = shared_bytes
        grid = (math.ceil(threads / BLOCK),)
        kernel(grid, (BLOCK,), tuple(map(_argument, arguments)), shared_mem=shared_bytes)


def _argument(value: Any) -> Any:
    if isinstance(value, Real):
        return np.int64(int(value)) if isinstance(value, Integral) else np.float64(float(value))
    assert value.flags.c_contiguous, "a kernel sees no strides"
    return value
