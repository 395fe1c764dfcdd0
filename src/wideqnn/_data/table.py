"""A file as a table: its header, its cells, and the line of each row."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._data.formats import Row, read_rows
from wideqnn._data.numbers import decimal_marks, is_number, parse_all
from wideqnn._errors import InputError


@dataclass
class Table:
    source: str
    names: list[str]  # "1", "2", … if the file has no header
    has_header: bool
    lines: Sequence[int]
    columns: list[Sequence[str]]
    decimal: str
    notes: list[str]  # what was passed over, for the user to see

    def place(self, row: int, column: int) -> str:
        name = f" ({self.names[column]!r})" if self.has_header else ""
        return f"{self.source}, line {self.lines[row]}, column {column + 1}{name}"

    def find(self, name: str, by_number: bool = True) -> int:
        """A column by its name or, failing that, its number from 1."""
        matches = [index for index, own in enumerate(self.names) if own == name.strip()]
        matches = matches or [
            index
            for index, own in enumerate(self.names)
            if own.casefold() == name.strip().casefold()
        ]
        if len(matches) > 1:
            raise InputError(
                f"{self.source} has {len(matches)} columns named {name!r}. Rename all but one."
            )
        if matches:
            return matches[0]
        if by_number and name.isdecimal() and 1 <= int(name) <= len(self.names):
            return int(name) - 1
        listed = ", ".join(map(repr, self.names[:20])) + ", …" * (len(self.names) > 20)
        known = (
            f"Its columns are {listed}."
            if self.has_header
            else f"It has no header; give a number from 1 to {len(self.names)}."
        )
        raise InputError(f"{self.source} has no column {name!r}. {known}")

    def numbers(self, column: int, remedy: str = "") -> Floats:
        values = parse_all(self.columns[column], self.decimal)
        if not np.isfinite(values).all():
            row = int(np.argmin(np.isfinite(values)))
            self.check_filled(column)
            cell = self.columns[column][row]
            if row == 0 and not self.has_header:
                remedy = "If that line is the header, pass --header."
            raise InputError(
                f"{self.place(row, column)}: {cell[:40]!r} is not a finite number. {remedy}".strip()
            )
        return values

    def check_filled(self, column: int) -> None:
        if "" in self.columns[column]:
            row = self.columns[column].index("")
            raise InputError(
                f"{self.place(row, column)}: the cell is empty. Fill it in, or remove the row."
            )


def read_table(
    path: Path,
    header: bool | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
) -> Table:
    """`header` and `decimal` are found from the file unless given; a doubt is an error."""
    notes: list[str] = []
    rows, delimiter, named = read_rows(path, sheet, encoding, notes)
    header = named if header is None else header
    filled = int(np.median([sum(map(bool, cells)) for _, cells in rows]))
    titles = next(index for index, (_, cells) in enumerate(rows) if not _is_title(cells, filled))
    notes += [
        f"Skipped line {line} of {path}, above the table: {cells[0][:40]!r}"
        for line, cells in rows[:titles]
    ]
    rows = _rectangle(path, rows[titles:])
    has_header = _has_header(path, rows) if header is None else header
    width = len(rows[0][1])
    names = rows.pop(0)[1] if has_header else [str(index + 1) for index in range(width)]
    if not rows:
        raise InputError(f"{path} has a header but no rows.")
    lines, cells = zip(*rows, strict=True)
    table = Table(str(path), names, has_header, lines, list(zip(*cells, strict=True)), ".", notes)
    table.decimal = decimal or _find_decimal(table, delimiter)
    return table


def _is_title(cells: list[str], filled: int) -> bool:
    """A short line of text. One that begins with a number is a row with cells missing."""
    present = [cell for cell in cells if cell]
    return (
        filled > 1
        and len(present) <= max(min(filled - 2, filled // 2), 1)
        and not is_number(present[0])
    )


def _rectangle(path: Path, rows: list[Row]) -> list[Row]:
    """The rows without columns that are empty throughout, and all of one length."""
    used = sorted({index for _, cells in rows for index, cell in enumerate(cells) if cell})
    usual = int(np.median([len(cells) for _, cells in rows]))
    for line, cells in rows:
        if len(cells) < min(usual, used[-1] + 1) or any(cells[usual:]):
            raise InputError(
                f"{path}, line {line}: it has {len(cells)} cells where most lines have {usual}."
            )
    return [(line, [cells[index] for index in used]) for line, cells in rows]


def _has_header(path: Path, rows: list[Row]) -> bool:
    first, below = rows[0][1], [cells for _, cells in rows[1:200]]
    numbers = [cell for cell in first if is_number(cell)]
    if not numbers:
        return True
    if len(first) > 2 and first == [str(k + 1) for k in range(len(first))]:
        return _undecided(path, rows[0])
    # A data frame without names is saved with 0, 1, 2, … as its header.
    if len(numbers) < max(len(first) - 2, 2) or numbers != [str(k) for k in range(len(numbers))]:
        return False
    if not all(
        cells[index].isdecimal()
        for cells in below
        for index, cell in enumerate(first)
        if cell in numbers
    ):
        return len(numbers) > 2 or _undecided(path, rows[0])
    return _undecided(path, rows[0])


def _undecided(path: Path, row: Row) -> bool:
    raise InputError(
        f"{path}, line {row[0]}: {', '.join(row[1][:4])} may be a header or a row. Pass "
        "--header or --no-header."
    )


def _find_decimal(table: Table, delimiter: str) -> str:
    proofs, ambiguous = decimal_marks(cell for column in table.columns for cell in column)

    def describe(index: int) -> str:
        column, row = divmod(index, len(table.lines))
        return f"{table.columns[column][row]!r} at {table.place(row, column)}"

    if len(proofs) > 1:
        raise InputError(
            f"The decimal marks differ: {describe(proofs['.'])}, but {describe(proofs[','])}. "
            "Use one throughout."
        )
    if proofs or ambiguous is None:
        return next(iter(proofs), ".")
    if (
        delimiter != ";"
        and "," not in table.columns[ambiguous // len(table.lines)][ambiguous % len(table.lines)]
    ):
        return "."
    raise InputError(
        f"{describe(ambiguous)} may hold decimals or thousands. Pass --decimal . or --decimal ,"
    )
