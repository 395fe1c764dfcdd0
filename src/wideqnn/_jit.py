"""Numba's options, and all that the library uses of Numba's private parts.

`cache=True` would do, but for three things that have no public switch: a damaged cache or a full
disk makes it raise, it sets up the whole compiler before it loads cached code, and it cannot say
that it is about to compile. So `_Cache` takes its place. pyproject.toml bounds Numba's version for
that reason, and tests/test_environment.py checks each of the three.
"""

import math
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from llvmlite.binding import get_host_cpu_name
from numba import types
from numba.core import caching, ccallback, cgutils, codegen, config, sigutils
from numba.core.runtime import rtsys
from numba.extending import intrinsic

# The processor that Numba compiles for, which is also part of the key of its cache.
CPU_NAME: str = config.CPU_NAME or get_host_cpu_name()
_FEATURES: str | None = config.CPU_FEATURES
CPU_FEATURES: str = codegen.get_host_cpu_features() if _FEATURES is None else _FEATURES

# Widens a value inside compiled code, so that a helper is compiled for one signature only.
int64: Callable[[Any], int] = np.int64  # type: ignore[assignment]


# Each is called once, when a function that can be cached is first found not to be.
before_compiling: list[Callable[[], None]] = []


@cache
def _announce_compiling(how_often: str) -> None:
    print(f"wideqnn: compiling its inner loops, {how_often}.", file=sys.stderr)


class _Cache(caching.FunctionCache):
    """A cache that cannot be read or written costs a compilation, and nothing more."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)  # cached code needs only the runtime, which saves 0.2 s
        try:
            loaded = self._load_overload(signature, context)
            # Two processes that save at once may leave one's code under the other's signature.
            if loaded and loaded.signature.args != sigutils.normalize_signature(signature)[0]:
                loaded = None
        except Exception:  # whatever a damaged file makes pickle raise
            self._forget()
            loaded = None
        if loaded is None:
            _announce_compiling("once for this install")
            while before_compiling:
                before_compiling.pop()()
        return loaded

    def save_overload(self, *arguments: Any) -> None:
        try:
            super().save_overload(*arguments)
        except Exception:  # the index is written first, and may now name an older file
            self._forget()

    def _forget(self) -> None:
        with suppress(OSError):
            self.flush()


class _NoCache(caching.NullCache):
    def load_overload(self, signature: Any, context: Any) -> None:
        _announce_compiling("on every run until NUMBA_CACHE_DIR names a writable folder")


def _cached(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    dispatcher = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)(
        function
    )
    dispatcher._cache = _cache_of(function)  # noqa: SLF001
    return dispatcher


def _cache_of(function: Callable[..., Any]) -> Any:
    try:
        return _Cache(function)
    except RuntimeError:  # there is no writable folder
        return _NoCache()


@cache
def _c_callback(function: Callable[..., Any], signature: Any, fuses: bool) -> Any:
    options = {"error_model": "numpy", "_nrt": False, "fastmath": {"contract"} if fuses else False}
    callback: Any = ccallback.CFunc(function, (signature.args, signature.return_type), {}, options)
    callback._cache = _cache_of(function)  # noqa: SLF001
    callback.compile()
    return callback


def c_function(function: Callable[..., Any], signature: Any, fuses: bool = False) -> int:
    """The address of a function that allocates nothing, compiled for C to call and cached on disk."""
    return _c_callback(function, signature, fuses).address


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use, cache on disk, and release the interpreter lock while running."""
    return _cached(function)


def hot(function: Callable[..., Any]) -> Callable[..., Any]:
    """As `compiled`, for inner loops: no allocation, so no reference counts, and fused FMAs."""
    return _cached(function, fastmath={"contract"}, _nrt=False)


def inlined(function: Callable[..., Any]) -> Any:
    """A helper for `compiled` and `hot` functions that costs no call."""
    options = {"error_model": "numpy", "fastmath": {"contract"}, "_nrt": False}
    wrappers = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(forceinline=True, **options, **wrappers)(function)


@intrinsic
def keep_loops_rolled(_: Any) -> Any:
    """Keeps LLVM from unrolling the caller's loops, which slows down those that run a few times."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.function.attributes.add("optsize")
        builder.function.attributes.add("noinline")

    return types.void(), generate


@intrinsic(prefer_literal=True)
def stack_words(_: Any, count: Any) -> Any:
    """The address of a constant number of 64-bit words, which last until the caller returns."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word = context.get_value_type(types.int64)
        return builder.ptrtoint(cgutils.alloca_once(builder, word, count.literal_value), word)

    return types.int64(count), generate


@intrinsic(prefer_literal=True)
def stack_array(_: Any, shape: Any) -> Any:
    """An array of int64 that lasts until the caller returns. Its shape is a constant tuple."""
    lengths = [length.literal_value for length in shape]
    kind = types.Array(types.int64, len(lengths), "C")

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word = context.get_value_type(types.int64)
        data = cgutils.alloca_once(builder, word, math.prod(lengths))
        return array_at(context, builder, kind, data, list(map(word, lengths)))

    return kind(shape), generate


def array_at(context: Any, builder: Any, kind: Any, data: Any, shape: list[Any]) -> Any:
    """For intrinsics: a contiguous array at this pointer, which does not own its memory."""
    strides = [context.get_constant(types.intp, context.get_abi_sizeof(data.type.pointee))]
    for length in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], length))
    array = context.make_array(kind)(context, builder)
    context.populate_array(
        array, data=data, shape=shape, strides=strides, itemsize=strides[-1], meminfo=None
    )
    return array._getvalue()  # noqa: SLF001


@intrinsic
def call_address(_: Any, address: Any, arguments: Any) -> Any:
    """Call the C function at this address on a tuple of 64-bit words. It returns one."""

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        word = context.get_value_type(types.int64)
        function = builder.inttoptr(given[0], ir.FunctionType(word, [word] * count).as_pointer())
        return builder.call(function, cgutils.unpack_tuple(builder, given[1]))

    count = len(arguments)
    return types.int64(types.int64, types.UniTuple(types.int64, count)), generate


@intrinsic
def words_at(_: Any, address: Any) -> Any:
    """A pointer to 64-bit words, which can be indexed."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return types.CPointer(types.int64)(types.int64), generate
