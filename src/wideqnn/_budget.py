"""Limits on work, checked before it starts."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import psutil

from wideqnn._checks import positive_number
from wideqnn._errors import TooCostlyError


@dataclass(frozen=True, kw_only=True)
class Budget:
    """What a network may spend. Work beyond it raises `TooCostlyError`.

    `memory` is in bytes, for any one result or working array; by default it is half of what the
    machine has. `operations` is for one input: an operation is two multiplications and an addition,
    about 0.2 ns with its derivative.
    """

    memory: float | None = None
    operations: float = 1e12

    def __post_init__(self) -> None:
        if self.memory is not None:
            positive_number(self.memory, "The memory budget")
        positive_number(self.operations, "The operation budget")

    @property
    def bytes(self) -> float:
        return self.memory or _machine_memory() / 2

    @property
    def compile_bytes(self) -> float:
        """What one trial contraction may take. By default it is little, to refuse within seconds."""
        return (self.memory or min(self.bytes, 8e9)) / 8

    def check_memory(
        self, size: float, what: str, remedy: str = "Use fewer rows at a time"
    ) -> None:
        if size > self.bytes:
            raise TooCostlyError(
                f"{what} would take {format_bytes(size)} of memory, over the budget of "
                f"{format_bytes(self.bytes)}. {remedy}, or raise it with "
                "Network(..., budget=wq.Budget(memory=...))."
            )

    def check_operations(self, count: float, what: str) -> None:
        if count > self.operations:
            raise TooCostlyError(
                f"{what} would take about {count:.1e} operations for each input, over the budget "
                f"of {self.operations:.1e}. Use fewer layers or a more local observable, or raise "
                "it with Network(..., budget=wq.Budget(operations=...))."
            )


@cache
def _machine_memory() -> int:
    """A container's limit counts, if there is one."""
    limits = [psutil.virtual_memory().total]
    for path in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits)


def format_bytes(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.3g} PB"
