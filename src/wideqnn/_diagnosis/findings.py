"""What `diagnose` returns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple


class Finding(NamedTuple):
    """The result of one check.

    Parameters
    ----------
    name : str
        The name of the check.
    fired : bool
        Whether it found a fault.
    value : float
        The figure that it measured.
    message : str
        What it measured, in words.
    remedy : str
        What to do if it fired.
    """

    name: str
    fired: bool
    value: float
    message: str
    remedy: str


@dataclass(frozen=True, repr=False)
class Diagnosis(Sequence[Finding]):
    """The findings that fired, as a sequence. `diagnosis[name]` gives any check, fired or not.

    Parameters
    ----------
    checks : tuple of Finding
        Every check that was made.
    """

    checks: tuple[Finding, ...]

    def __iter__(self) -> Iterator[Finding]:
        return (check for check in self.checks if check.fired)

    def __len__(self) -> int:
        return sum(check.fired for check in self.checks)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            return {check.name: check for check in self.checks}[key]
        return list(iter(self))[key]

    def __repr__(self) -> str:
        from textwrap import fill

        return "\n".join(
            fill(f"{status:6}{name:21}{text}", 100, subsequent_indent=" " * 27)
            for status, name, text in table_rows(self)
        )

    def _repr_html_(self) -> str:
        from html import escape

        rows = (
            "".join(f'<td style="text-align:left">{escape(cell)}</td>' for cell in row)
            for row in table_rows(self)
        )
        return "<table>" + "".join(f"<tr>{row}</tr>" for row in rows) + "</table>"


def table_rows(diagnosis: Diagnosis) -> list[tuple[str, str, str]]:
    """The status, name and text of each check, with the faults first."""
    faults = [("FAULT", check.name, f"{check.message} {check.remedy}") for check in diagnosis]
    return faults + [("ok", c.name, c.message) for c in diagnosis.checks if not c.fired]


def some_of(names: Sequence[str], most: int = 5) -> str:
    return ", ".join([*names[:most], *["…"] * (len(names) > most)])
