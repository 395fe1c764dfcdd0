"""Numba's options, in one place."""

import sys
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.core import event

# Widens a value inside compiled code, so that a helper is compiled for one signature only.
int64: Callable[[Any], int] = np.int64  # type: ignore[assignment]


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use, cache on disk, and release the interpreter lock while running."""
    return numba.njit(cache=True, nogil=True, error_model="numpy")(function)


def hot(function: Callable[..., Any]) -> Callable[..., Any]:
    """As `compiled`, for inner loops: no allocation, so no reference counts, and fused FMAs."""
    options = {"error_model": "numpy", "fastmath": {"contract"}, "_nrt": False}
    return numba.njit(cache=True, nogil=True, **options)(function)


def inlined(function: Callable[..., Any]) -> Any:
    """A helper for `compiled` and `hot` functions that costs no call."""
    options = {"error_model": "numpy", "fastmath": {"contract"}, "_nrt": False}
    wrappers = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(forceinline=True, **options, **wrappers)(function)


class _CompileNotice(event.Listener):
    """Says once why the first run is slow."""

    given = False

    def on_start(self, started: Any) -> None:
        if not self.given and started.data["dispatcher"].py_func.__module__.startswith("wideqnn."):
            self.given = True
            print("wideqnn: compiling its inner loops, once for this install.", file=sys.stderr)

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())
