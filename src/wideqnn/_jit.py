"""Numba's options, in one place."""

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
import numpy as np
from numba.core import caching, event
from numba.core.runtime import rtsys

# Widens a value inside compiled code, so that a helper is compiled for one signature only.
int64: Callable[[Any], int] = np.int64  # type: ignore[assignment]


class _OptionalCache(caching.FunctionCache):
    """A full disk or an unreadable cache costs a compilation, where Numba's own would raise."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba's own first sets up all of its compiler, for 0.2 s. Cached code needs only the runtime.
        rtsys.initialize(context)
        with suppress(OSError):
            return self._load_overload(signature, context)

    def save_overload(self, *arguments: Any) -> None:
        try:
            super().save_overload(*arguments)
        except OSError:
            with suppress(OSError):  # the index is written first, and may now name an older file
                self.flush()


def _cached(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    dispatcher = numba.njit(nogil=True, error_model="numpy", **options)(function)
    with suppress(RuntimeError):  # there is no writable folder
        dispatcher._cache = _OptionalCache(function)  # as cache=True does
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


class _CompileNotice(event.Listener):
    """Says once why the first run is slow."""

    given = False

    def on_start(self, started: Any) -> None:
        dispatcher = started.data["dispatcher"]
        if not self.given and dispatcher.py_func.__module__.startswith("wideqnn."):
            self.given = True
            when = (
                "once for this install"
                if dispatcher.stats.cache_path
                else "on every run until NUMBA_CACHE_DIR names a writable folder"
            )
            print(f"wideqnn: compiling its inner loops, {when}.", file=sys.stderr)

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())
