"""What `diagnose` returns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple


class Finding(NamedTuple):
    """One check. `value` is its measured figure, and `remedy` what to do if it `fired`."""

    name: str
    fired: bool
    value: float
    message: str
    remedy: str


@dataclass(frozen=True, repr=False)
class Diagnosis(Sequence[Finding]):
    """The findings that fired, as a sequence. `checks` has them all, as does `diagnosis[name]`."""

    checks: tuple[Finding, ...]

    def __iter__(self) -> Iterator[Finding]:
        return (check for check in self.checks if check.fired)

    def __len__(self) -> int:
        return sum(check.fired for check in self.checks)

    def __getitem__(self, key: Any) -> Any:
        return (
            {check.name: check for check in self.checks}[key]
            if isinstance(key, str)
            else list(iter(self))[key]
        )

    def _rows(self) -> list[tuple[str, str, str]]:
        ordered = sorted(self.checks, key=lambda check: not check.fired)
        return [
            (
                "FAULT" if c.fired else "ok",
                c.name,
                f"{c.message} {c.remedy}" if c.fired else c.message,
            )
            for c in ordered
        ]

    def __repr__(self) -> str:
        from textwrap import fill

        return "\n".join(
            fill(f"{status:6}{name:21}{text}", 100, subsequent_indent=" " * 27)
            for status, name, text in self._rows()
        )

    def _repr_html_(self) -> str:
        from html import escape

        cells = (
            "".join(f'<td style="text-align:left">{escape(cell)}</td>' for cell in row)
            for row in self._rows()
        )
        return "<table>" + "".join(f"<tr>{row}</tr>" for row in cells) + "</table>"
