"""CuPy, and kernels compiled by it."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from wideqnn._arrays import Array
from wideqnn._errors import UnsupportedError
from wideqnn._extras import require

BLOCK = 128  # threads, unless a launch says otherwise
_C_TYPES = {
    "u2": "unsigned short",
    "i4": "int",
    "u4": "unsigned",
    "i8": "Int",
    "f4": "float",
    "f8": "double",
}
# A kernel's whole arguments are all Int, and its other numbers double.
_PRELUDE = f"""
typedef long long Int;
#define BLOCK {BLOCK}
#define THREAD ((Int)blockIdx.x * blockDim.x + threadIdx.x)
#define THREADS ((Int)gridDim.x * blockDim.x)
"""
_SPARE_SHARED_BYTES = 4096  # for what kernels declare themselves


class Hardware(NamedTuple):
    processors: int
    shared_bytes: int  # that a launch may ask for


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
    if not isinstance(array, np.ndarray) and array.flags.c_contiguous:
        return array
    if array.dtype.names:
        array = np.ascontiguousarray(array).view(np.uint8)
    return cupy().ascontiguousarray(cupy().asarray(array))


def free_bytes() -> int:
    return int(cupy().cuda.Device().mem_info[0] + cupy().get_default_memory_pool().free_bytes())


def has_room(size: float) -> bool:
    """CuPy's pool is asked first, as asking the driver takes longer than a small kernel."""
    return size <= cupy().get_default_memory_pool().free_bytes() or size <= free_bytes()


def hardware() -> Hardware:
    attributes = cupy().cuda.Device().attributes
    shared_bytes = attributes["MaxSharedMemoryPerBlockOptin"] - _SPARE_SHARED_BYTES
    return Hardware(attributes["MultiProcessorCount"], shared_bytes)


def struct(name: str, record: np.dtype[Any]) -> str:
    """The C type of a NumPy record, aligned so that it is read with the widest loads."""
    size = record.itemsize
    fields = " ".join(f"{_C_TYPES[record[field].str[1:]]} {field};" for field in record.names or ())
    return (
        f"struct alignas({min(size & -size, 16)}) {name} {{ {fields} }};\n"
        f'static_assert(sizeof({name}) == {size}, "");\n'
    )


def constants(**values: int) -> str:
    return "".join(f"#define {name} ({int(value)})\n" for name, value in values.items())


class Kernel:
    """Compiled at its first launch. CuPy keeps the result on disk."""

    def __init__(self, name: str, source: str) -> None:
        self.name = name
        self.source = _PRELUDE + source
        self._compiled: Any = None

    def __call__(
        self, threads: int, *arguments: Any, block: int = BLOCK, shared_bytes: int = 0
    ) -> None:
        """Launch at least this many threads."""
        if not threads:
            return
        if self._compiled is None:
            self._compiled = cupy().RawKernel(self.source, self.name)
        if shared_bytes and shared_bytes > self._compiled.max_dynamic_shared_size_bytes:
            self._compiled.max_dynamic_shared_size_bytes = shared_bytes
        grid = (-(-int(threads) // block),)
        self._compiled(grid, (block,), tuple(map(_argument, arguments)), shared_mem=shared_bytes)


def _argument(value: Any) -> Any:
    if isinstance(value, int | np.integer):
        return np.int64(value)
    if isinstance(value, float):
        return np.float64(value)
    assert value.flags.c_contiguous, "a kernel sees no strides"
    return value
