"""Numba's options, and all that the library uses of Numba's private parts.

`cache=True` would do, but for three things that have no public switch: a damaged cache or a full
disk makes it raise, it sets up the whole compiler before it loads cached code, and it cannot say
that it is about to compile. So `_Cache` takes its place. pyproject.toml bounds Numba's version for
that reason, and tests/test_environment.py checks each of the three.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import numba
import numpy as np
from llvmlite.binding import get_host_cpu_name
from numba import types
from numba.core import caching, codegen, config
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
    try:
        store = _Cache(function)
    except RuntimeError:  # there is no writable folder
        store = _NoCache()
    dispatcher._cache = store  # noqa: SLF001
    return dispatcher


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
