"""Progress on standard error: by default at a terminal, and elsewhere for a caller that asks.

Long work opens a `task`, and tasks nest. One line shows the outermost task that has reported a
fraction, or else the innermost one. At a terminal a thread draws that line, so it appears even while
one long call cannot report.
"""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from typing import Any

_QUIET_SECONDS = 2.0  # shorter work shows nothing
_LINE_SECONDS = 5.0  # between lines, where standard error is not a terminal
_FRAME_SECONDS = 0.2
_shown: ContextVar[bool | None] = ContextVar("progress", default=None)


@contextmanager
def show_progress(shown: bool = True) -> Iterator[None]:
    """Within this block, work that lasts over two seconds shows its progress on standard error.

    Outside such a block, it does so only if standard error is a terminal.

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
    shown = _shown.get()
    return _is_terminal() if shown is None else shown


def _is_terminal() -> bool:
    # While a bar is shown, a proxy of Rich's stands in for standard error.
    stream = getattr(sys.stderr, "rich_proxied_file", sys.stderr)
    return stream is not None and stream.isatty()


@dataclass(eq=False)
class _Task:
    description: str
    fraction: float | None = None


class _Line:
    """The progress of one thread's nested tasks."""

    def __init__(self) -> None:
        self.thread = threading.current_thread()
        self.tasks: list[_Task] = []
        self.due = time.monotonic() + _QUIET_SECONDS

    @cached_property
    def _bar(self) -> Any:
        from rich.console import Console
        from rich.progress import Progress

        console = Console(stderr=True)
        bar = Progress(console=console, auto_refresh=False, transient=True, redirect_stdout=False)
        bar.add_task("", total=None)
        return bar

    def draw_if_due(self) -> None:
        with _lock:
            if not self.tasks or time.monotonic() < self.due:
                return
            shown = next((each for each in self.tasks if each.fraction is not None), self.tasks[-1])
            console = self._bar.console
            if console.is_terminal or console.is_jupyter:
                self._draw_bar(shown)
                self.due = time.monotonic() + _FRAME_SECONDS / 2
            elif shown.fraction is not None:
                console.print(f"{shown.description}: {shown.fraction:.0%}", highlight=False)
                self.due = time.monotonic() + _LINE_SECONDS

    def _draw_bar(self, shown: _Task) -> None:
        row = self._bar.tasks[0]
        if row.description != shown.description:
            self._bar.reset(row.id, description=shown.description)
        row.total = None if shown.fraction is None else 1.0
        self._bar.update(row.id, completed=shown.fraction or 0)
        self._bar.start()
        self._bar.refresh()

    def erase(self) -> None:
        if "_bar" in vars(self) and self._bar.live.is_started:
            self._bar.stop()


_lock = threading.Lock()
_line: _Line | None = None
_drawer: threading.Thread | None = None


def _draw_while_busy() -> None:
    """One thread serves many short tasks in a row, since starting it takes longer than they may."""
    global _drawer
    while True:
        time.sleep(_FRAME_SECONDS)
        with _lock:
            line = _line
            if line is None:
                _drawer = None
                return
        line.draw_if_due()


def _open(opened: _Task) -> _Line | None:
    """The line that now has this task. None if another thread is using standard error's one line."""
    global _line, _drawer
    with _lock:
        _line = _line or _Line()
        if _line.thread is not threading.current_thread():
            return None
        _line.tasks.append(opened)
        if not (_drawer and _drawer.is_alive()) and _is_terminal():
            _drawer = threading.Thread(target=_draw_while_busy, name="wideqnn", daemon=True)
            _drawer.start()
        return _line


def _close(line: _Line, closed: _Task) -> None:
    global _line
    with _lock:
        line.tasks.remove(closed)
        if not line.tasks:
            _line = None
            line.erase()


@contextmanager
def task(description: str) -> Iterator[Callable[[float], None]]:
    """Yield a function that takes the fraction done. Work that cannot tell need not call it."""
    this = _Task(description)
    line = _open(this) if is_shown() else None

    def report(fraction: float) -> None:
        this.fraction = fraction
        if line and time.monotonic() >= line.due:
            line.draw_if_due()

    try:
        yield report
    finally:
        if line:
            _close(line, this)
