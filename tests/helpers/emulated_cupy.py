"""A stand-in for CuPy that runs CUDA C on the CPU, to test the GPU back end's logic.

It is as strict as CuPy about mixing its arrays with NumPy's, and fills new memory with NaN. A block's
threads are fibers, which run from barrier to barrier in a shuffled order, so a missing barrier shows.
"""

import ctypes
import operator
import re
import subprocess
import tempfile
from collections import Counter
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np

SHARED_BYTES = 232_448  # an H100's
transfers = Counter()  # bytes, "up" and "down"


# Each is in CuPy 14 under the same name.
_FUNCTIONS = set(
    "array_equal broadcast_to concatenate eigh einsum inv moveaxis norm ones_like repeat swapaxes "
    "where zeros_like".split()
)
_METHODS = set("all any astype conj copy max repeat reshape sum take transpose view".split())

_CUDA = """
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>
#define __global__
#define __device__
#define __constant__ static const
#define __shared__ static
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __clz __builtin_clz
#define __popc __builtin_popcount
#define __popcll __builtin_popcountll
#define sincos __builtin_sincos
#define sqrt __builtin_sqrt
#define fabs __builtin_fabs
static struct { unsigned x; } threadIdx, blockIdx, blockDim, gridDim;
template <class T> T min(T a, T b) { return a < b ? a : b; }
template <class T> T max(T a, T b) { return a < b ? b : a; }
static ucontext_t scheduler, fibers[1024];
static char stacks[1024][1 << 14];
static void (*body)(), **at, *dynamic_shared;
static unsigned finished;
static char turns[1024];
static void __syncthreads() { swapcontext(&fibers[threadIdx.x], &scheduler); }
static double __shfl_down_sync(unsigned, double value, unsigned gap) {  // for the whole block
    static double given[2][1024];
    double* row = given[turns[threadIdx.x] ^= 1];
    row[threadIdx.x] = value;
    __syncthreads();
    return threadIdx.x % 32 + gap < 32 ? row[threadIdx.x + gap] : value;
}
static void fiber() { body(); finished++; }

static int run_grid(unsigned blocks, unsigned threads, unsigned shared, bool barriers) {
    dynamic_shared = realloc(dynamic_shared, shared + 1), gridDim.x = blocks, blockDim.x = threads;
    for (blockIdx.x = blocks; blockIdx.x--;) {
        memset(dynamic_shared, 255, shared), memset(turns, 0, sizeof turns), finished = 0;
        for (unsigned n = 0; n < threads; n++) {
            if (!barriers) { threadIdx.x = n, fiber(); continue; }
            getcontext(&fibers[n]);
            fibers[n].uc_stack.ss_sp = stacks[n], fibers[n].uc_stack.ss_size = sizeof stacks[n];
            fibers[n].uc_link = &scheduler;
            makecontext(&fibers[n], fiber, 0);
        }
        while (!finished)
            for (unsigned n = 0, shuffle = rand() % threads; n < threads; n++)
                threadIdx.x = n ^ shuffle, swapcontext(&scheduler, &fibers[threadIdx.x]);
        if (finished < threads) return 1;
    }
    return 0;
}
"""
_DTYPES = {"double": "f8", "Int": "i8", "int": "i4", "unsigned": "u4"}


def _unwrap(value, host_arrays=False):
    if isinstance(value, ndarray):
        return value.array
    if isinstance(value, tuple | list):
        return type(value)(_unwrap(item, host_arrays) for item in value)
    if isinstance(value, np.ndarray) and not host_arrays:
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    return value


def _call(function, *arguments, **options):
    result = function(*_unwrap(arguments), **{name: _unwrap(own) for name, own in options.items()})
    if function is np.linalg.eigh:
        return tuple(map(ndarray, result))
    if isinstance(result, np.ndarray | np.generic | bool):
        return ndarray(np.asarray(result))
    return result


class ndarray:
    def __init__(self, array):
        self.array = array

    def get(self, out=None):
        transfers["down"] += self.array.nbytes
        out = np.empty(self.shape, self.dtype) if out is None else out
        out[...] = self.array
        return out

    def __getattr__(self, name):
        if name in _METHODS:
            return lambda *arguments, **options: _call(
                getattr(self.array, name), *arguments, **options
            )
        if name in ("shape", "size", "ndim", "dtype", "flags", "nbytes", "T", "real", "imag"):
            return _call(getattr, self, name)
        raise AttributeError(name)

    def __dlpack_device__(self):
        return 2, 0

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __array_ufunc__(self, ufunc, method, *arguments, **options):
        return _call(ufunc, *arguments, **options) if method == "__call__" else NotImplemented

    def __array_function__(self, function, _, arguments, options):
        known = function.__name__ in _FUNCTIONS
        return _call(function, *arguments, **options) if known else NotImplemented

    def __getitem__(self, index):
        return ndarray(np.asarray(self.array[_unwrap(index, host_arrays=True)]))

    def __setitem__(self, index, value):
        self.array[_unwrap(index, host_arrays=True)] = _unwrap(value)


def _forward(function, swapped=False):
    return lambda *operands: _call(function, *(operands[::-1] if swapped else operands))


for _name in "add sub mul truediv floordiv mod pow matmul".split():
    setattr(ndarray, f"__{_name}__", _forward(getattr(operator, _name)))
    setattr(ndarray, f"__r{_name}__", _forward(getattr(operator, _name), swapped=True))
    setattr(ndarray, f"__i{_name}__", _forward(getattr(operator, f"i{_name}")))
for _name in "lt le gt ge eq ne neg invert".split():
    setattr(ndarray, f"__{_name}__", _forward(getattr(operator, _name)))
ndarray.__and__ = _forward(operator.and_)
for _convert in (len, bool, float):
    setattr(ndarray, f"__{_convert.__name__}__", lambda self, convert=_convert: convert(self.array))


def asarray(array):
    if isinstance(array, ndarray):
        return array
    if array.dtype.kind not in "biufc":
        raise ValueError(f"Unsupported dtype {array.dtype}")
    transfers["up"] += array.nbytes
    return ndarray(np.array(array))


def from_dlpack(array):
    return array


def ascontiguousarray(array):
    return ndarray(np.ascontiguousarray(array.array))


def empty(shape, dtype=float):
    return ndarray(np.full(shape, np.nan, dtype))


def zeros(shape, dtype=float):
    return ndarray(np.zeros(shape, dtype))


def matmul(left, right, out=None):
    return _call(np.matmul, left, right, out=out)


def arange(*limits, dtype=None):
    return ndarray(np.arange(*limits, dtype=dtype))


def get_default_memory_pool():
    return SimpleNamespace(free_bytes=lambda: 0)


cuda = SimpleNamespace(
    alloc_pinned_memory=bytearray,
    runtime=SimpleNamespace(getDeviceCount=lambda: 1),
    Device=lambda: SimpleNamespace(
        mem_info=(1 << 28, 1 << 28),
        attributes={"MaxSharedMemoryPerBlockOptin": SHARED_BYTES, "MultiProcessorCount": 1},
    ),
)


def _parameters(source, name):
    """Each parameter's C type, with a star if it is a pointer."""
    text = re.search(rf"__global__ void (?:\S+\([\d, ]+\) )?{name}\((.*?)\) {{", source, re.DOTALL)[
        1
    ]
    for macro, body in re.findall(r"#define (\w+) (.*)", source.replace("\\\n", "")):
        text = re.sub(rf"\b{macro}\b", body, text)
    return [own.replace("const ", "").split()[0] for own in text.split(",")]


@cache
def _library(source):
    code = re.sub(r"extern __shared__ (\w+) (\w+)\[\];", r"auto \2 = (\1*)dynamic_shared;", source)
    for name in re.findall(r"__global__ void (?:\S+\([\d, ]+\) )?(\w+)", source):
        given = (f"*({kind}*)at[{n}]" for n, kind in enumerate(_parameters(source, name)))
        code += (
            f'extern "C" int launch_{name}(int blocks, int threads, int shared, void** given) {{'
            f"at = given, body = [] {{ {name}({', '.join(given)}); }};"
            f"return run_grid(blocks, threads, shared, {int('__syncthreads' in source)}); }}"
        )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "kernel.so"
        command = ["g++", "-std=c++17", "-shared", "-fPIC", "-xc++", "-", "-o", path]
        subprocess.run(command, input=_CUDA + code, text=True, check=True)
        return ctypes.CDLL(str(path))


class RawKernel:
    def __init__(self, source, name):
        self.source, self.name, self.max_dynamic_shared_size_bytes = source, name, 0
        self.parameters = _parameters(source, name)

    def __call__(self, grid, block, arguments, shared_mem=0):
        assert 0 < grid[0] < 2**31
        assert block[0] <= 1024
        assert shared_mem <= self.max_dynamic_shared_size_bytes <= SHARED_BYTES
        cells = []
        for kind, value in zip(self.parameters, arguments, strict=True):
            assert isinstance(value, ndarray) == kind.endswith("*"), (kind, value)
            assert value.dtype == _DTYPES.get(kind.rstrip("*"), value.dtype), (kind, value.dtype)
            cells.append(np.array(value.array.ctypes.data if kind.endswith("*") else value))
        addresses = (ctypes.c_void_p * len(cells))(*(cell.ctypes.data for cell in cells))
        launch = getattr(_library(self.source), f"launch_{self.name}")
        assert launch(grid[0], block[0], shared_mem, addresses) == 0, (
            "threads left before a barrier"
        )
