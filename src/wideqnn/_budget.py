"""Limits on work, checked before it starts."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath

import psutil

from wideqnn._checks import positive_number
from wideqnn._errors import RAISE_MEMORY, RAISE_OPERATIONS, Remedy, TooCostlyError


@dataclass(frozen=True, kw_only=True)
class Budget:
    """What a network may spend. Work beyond it raises `TooCostlyError`.

    Parameters
    ----------
    memory : float, optional
        The bytes for any one result or working array. By default it is half of what the process
        may have: the least of the machine's memory, the limit of its container or batch job, and
        what `ulimit -v` or `ulimit -d` leaves.
    operations : float
        The operations for one input. An operation is two multiplications and an addition, and takes
        about 0.2 ns with its derivative.

    Examples
    --------
    >>> import wideqnn as wq
    >>> net = wq.Network(wq.circuits.brickwork(100), budget=wq.Budget(memory=1e9))
    >>> net.budget.bytes
    1000000000.0
    """

    memory: float | None = None
    operations: float = 1e12

    def __post_init__(self) -> None:
        if self.memory is not None:
            positive_number(self.memory, "The memory budget")
        positive_number(self.operations, "The operation budget")

    @property
    def bytes(self) -> float:
        """The memory budget in force."""
        return self.memory or _process_memory() / 2

    @property
    def compile_bytes(self) -> float:
        """What one trial contraction may take. By default it is little, to refuse within seconds."""
        return (self.memory or min(self.bytes, 8e9)) / 8

    def check_memory(
        self, size: float, what: str, remedy: str = "Use fewer rows at a time", *settings: Remedy
    ) -> None:
        """Raise `TooCostlyError` if an array would not fit.

        Parameters
        ----------
        size : float
            Its size in bytes.
        what : str
            What it is, as the subject of a sentence.
        remedy : str
            How to make it smaller, as a sentence without its full stop.
        *settings : Remedy
            Further settings whose change would help, besides the budget.
        """
        if size > self.bytes:
            raise TooCostlyError(
                f"{what} would take {format_bytes(size)} of memory, over the budget of "
                f"{format_bytes(self.bytes)}. {remedy}.",
                *settings,
                RAISE_MEMORY,
            )

    def check_operations(self, count: float, what: str, *settings: Remedy) -> None:
        """Raise `TooCostlyError` if one input would take too many operations.

        Parameters
        ----------
        count : float
            The operations for one input.
        what : str
            The work, as the subject of a sentence.
        *settings : Remedy
            Further settings whose change would help, besides the budget.
        """
        if count > self.operations:
            raise TooCostlyError(
                f"{what} would take about {count:.1e} operations for each input, over the budget "
                f"of {self.operations:.1e}. Use fewer layers or a more local observable.",
                *settings,
                RAISE_OPERATIONS,
            )


@cache
def _process_memory() -> int:
    """The most memory that this process can have."""
    return min([psutil.virtual_memory().total, *cgroup_limits(Path("/")), *_room_under_ulimit()])


def cgroup_limits(root: Path) -> Iterator[int]:
    """The memory limits of the process's control group and of all groups above it.

    A container sees its own group at the top. Slurm and systemd set theirs further down.
    """
    groups = {"": "/", "memory": "/"}  # by controller, which version 2 leaves empty
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            groups.update(dict.fromkeys(controllers.split(","), path))
    for controller, name in (("", "memory.max"), ("memory", "memory.limit_in_bytes")):
        group = PurePosixPath(groups[controller].lstrip("/"))
        for folder in (group, *group.parents):
            with suppress(OSError, ValueError):  # The file is missing, or it says "max".
                yield int((root / "sys/fs/cgroup" / controller / folder / name).read_text())


def _room_under_ulimit() -> Iterator[int]:
    """What the limits on the address space and the data leave, beside the libraries already loaded."""
    if not psutil.LINUX:  # Other systems do not enforce them, or do not report them.
        return
    process = psutil.Process()
    used = process.memory_info()
    for kind, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
        if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
            yield max(limit - taken, limit // 16)


def format_bytes(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.3g} PB"
