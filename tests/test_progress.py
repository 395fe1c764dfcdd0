"""What a wait shows on standard error."""

import io
import threading

import pytest

import wideqnn as wq
from wideqnn import _progress
from wideqnn._progress import task


class Terminal(io.StringIO):
    def __init__(self):
        super().__init__()
        self.written = threading.Condition()

    def isatty(self):
        return True

    def write(self, text):
        with self.written:
            self.written.notify_all()
            return super().write(text)

    def shows(self, text):
        with self.written:
            return self.written.wait_for(lambda: text in self.getvalue(), timeout=30)


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(_progress, "_QUIET_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")


def test_a_terminal_shows_a_wait_that_never_reports(monkeypatch):
    terminal = Terminal()
    monkeypatch.setattr("sys.stderr", terminal)
    with task("Working"):
        assert terminal.shows("Working")
        with task("Planning") as report, task("Searching") as inner_report:
            report(0.25)
            inner_report(0.75)
            assert terminal.shows("25%")
    assert "75%" not in terminal.getvalue()
    assert _progress._line is None


def test_progress_can_be_hidden_at_a_terminal(monkeypatch):
    terminal = Terminal()
    monkeypatch.setattr("sys.stderr", terminal)
    with wq.show_progress(False), task("Planning") as report:
        report(0.5)
    assert not terminal.getvalue()


def test_a_file_gets_lines_only_on_request(capsys):
    with task("Planning") as report:
        report(0.5)
    assert not capsys.readouterr().err
    with wq.show_progress(), task("Working"), task("Planning") as report:
        report(0.5)
    assert capsys.readouterr().err == "Planning: 50%\n"


def test_an_error_ends_the_line():
    with pytest.raises(KeyboardInterrupt), wq.show_progress(), task("Planning"):
        raise KeyboardInterrupt
    assert _progress._line is None
