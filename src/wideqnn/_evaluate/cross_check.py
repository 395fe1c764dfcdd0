"""Other hardware is never trusted blindly: its first result of each kind is repeated on the CPU."""

from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

import numpy as np

from wideqnn._arrays import Array, on_host

_AGREEMENT = 1e-7  # far above rounding errors, and far below a fault
Twin = TypeVar("Twin")


def require_agreement(found: Array, expected: Array) -> None:
    gap = np.abs(on_host(found) - expected).max(initial=0)
    if not gap <= _AGREEMENT * np.abs(expected).max(initial=1):
        raise RuntimeError(
            f"The GPU's result differs from the CPU's by {gap:.3g}. Use the device \"cpu\", and "
            "report this as a fault."
        )


class CrossCheck(Generic[Twin]):
    """`make_twin` gives the same computation on the CPU."""

    def __init__(self, make_twin: Callable[[], Twin]) -> None:
        self._make_twin = make_twin
        self._passed: set[str] = set()

    def once(self, kind: str, pairs: Callable[[Twin], Iterable[tuple[Array, Array]]]) -> None:
        """Unless this kind has passed, compare the (found, expected) pairs that the twin leads to."""
        if kind in self._passed:
            return
        for found, expected in pairs(self._make_twin()):
            require_agreement(found, expected)
        self._passed.add(kind)
