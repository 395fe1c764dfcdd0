"""Progress on standard error. Long loops report to it; only a caller that asks sees anything."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_QUIET_SECONDS = 1.0  # shorter work shows nothing
_LINE_SECONDS = 5.0  # between lines, where standard error is not a terminal
_shown: ContextVar[bool] = ContextVar("progress", default=False)


@contextmanager
def show_progress(shown: bool = True) -> Iterator[None]:
    """Within this block, work that lasts over a second shows its progress on standard error.

    Parameters
    ----------
    shown : bool
        False hides the progress instead.

    Yields
    ------
    None
        Use it in a `with` statement.
    """
    token = _shown.set(shown)
    try:
        yield
    finally:
        _shown.reset(token)


def is_shown() -> bool:
    return _shown.get()


@contextmanager
def task(description: str) -> Iterator[Callable[[float], None]]:
    """Yield a function that takes the fraction done. Tasks inside this one stay silent."""
    if not _shown.get():
        yield lambda fraction: None
        return
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    bar: Any = Progress(console=console, transient=True, redirect_stdout=False)
    line = bar.add_task(description, total=1.0)
    due = time.monotonic() + _QUIET_SECONDS

    def report(fraction: float) -> None:
        nonlocal due
        bar.update(line, completed=fraction)
        if time.monotonic() < due:
            return
        if console.is_terminal or console.is_jupyter:
            bar.start()
        else:
            console.print(f"{description}: {fraction:.0%}", highlight=False)
            due = time.monotonic() + _LINE_SECONDS

    try:
        with show_progress(False):
            yield report
    finally:
        if bar.live.is_started:
            bar.stop()
