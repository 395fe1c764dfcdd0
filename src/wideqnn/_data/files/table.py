"""A file's columns, and the place of each cell for messages."""

import datetime
import re
import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np

from wideqnn._arrays import Array, Bools, Floats
from wideqnn._data.cells import (
    MOST_PLACES,
    as_declared,
    canonical,
    holds_numbers,
    is_date,
    is_missing,
    listed,
)
from wideqnn._data.conventions import Notation
from wideqnn._data.numbers import decimal_marks, parse_all, parse_plain, without_unit
from wideqnn._errors import InputError

_DATES = (datetime.date, datetime.time, datetime.timedelta)
_LARGEST = sys.float_info.max
_BELOW_A_THOUSAND = re.compile(r"[-+]?[1-9][0-9]{0,2}")


@dataclass
class DataTable:
    """Each column is an array of numbers, or of objects that are text, numbers or dates.

    Only text is ever parsed. An empty cell is NaN among numbers, and "" among objects.
    """

    source: str
    header: list[str] | None
    columns: list[Array]
    lines: Sequence[int]  # Each row's line in the file or, if the format has none, its number.
    notes: list[str] = field(default_factory=list)  # What was passed over, for the user to see.
    line_word: str = "line"
    target: int | None = None  # Set where the format says which column is the target.
    categorical: frozenset[int] = frozenset()  # The columns that the format declares so.
    is_sparse: bool = False  # If so, the file leaves out any column that is zero throughout.
    has_test_rows: bool = False  # Whether the file holds test rows besides these.
    delimiter: str | None = None
    decimal: str | None = None
    places: list[int] | None = None  # Where the columns stand, if empty ones were skipped.

    @cached_property
    def labels(self) -> list[str] | list[int]:
        """A different label for each column: its name or, without a header, its number from 1."""
        if self.header is None:
            return list(range(1, len(self.columns) + 1))
        totals = Counter(self.header)
        seen: Counter[str] = Counter()
        labels = []
        for name in self.header:
            seen[name] += 1
            labels.append(name if totals[name] == 1 else f"{name} ({seen[name]})")
        return labels

    def add_zero_columns(self, names: Iterable[str]) -> None:
        """Give a sparse table the columns that it lacks. Call this before `labels` is read."""
        present = set(self.header or ())
        absent = [name for name in names if name not in present and name.startswith("feature ")]
        self.header = [*(self.header or ()), *absent]
        self.columns += [np.zeros(len(self.lines))] * len(absent)

    def describe(self, column: int) -> str:
        """Such as "column 2 ('age')"."""
        return f"column {column + 1}" + (f" ({self.header[column]!r})" if self.header else "")

    def place(self, row: int, column: int) -> str:
        return f"{self.source}, {self.line_word} {self.lines[row]}, {self.describe(column)}"

    def find(self, name: str, by_number: bool = True) -> int:
        """A column by its name or, failing that, its number from 1."""
        name = canonical(name)
        if name in self._column_of_label:
            return self._column_of_label[name]
        header = self.header or []
        matches = [index for index, own in enumerate(header) if own.casefold() == name.casefold()]
        if len(matches) > 1:
            raise InputError(
                f"{self.source} has {len(matches)} columns named {name!r}. Rename all but one."
            )
        if matches:
            return matches[0]
        if by_number and name.isdecimal() and 1 <= float(name) <= len(self.columns):
            return int(name) - 1
        known = f"It has no header; give a number from 1 to {len(self.columns)}."
        if self.header:
            known = f"Its columns are {listed(self.header, most=20)}."
        advice = " Give the option once for each column." * ("," in name and by_number)
        raise InputError(f"{self.source} has no column {name!r}. {known}{advice}")

    def texts(self, column: int) -> list[str]:
        """The cells as the text by which categories and labels are compared."""
        cells = self.columns[column]
        if cells.dtype != object:
            values, index = np.unique(cells, return_inverse=True)
            texts = ["" if np.isnan(value) else canonical(value) for value in values]
            return np.array(texts, object)[index].tolist()
        return [cell if isinstance(cell, str) else canonical(cell) for cell in cells]

    def holds_dates(self, column: int) -> bool:
        cells = self.columns[column]
        if cells.dtype != object:
            return False
        return all(
            isinstance(cell, _DATES)
            or (isinstance(cell, str) and (is_date(cell) or is_missing(cell)))
            for cell in cells
        ) and not all(map(is_missing, self.texts(column)))

    def holds_numbers(self, column: int) -> bool:
        """Whether the column is meant as numbers, even if a few of its cells are stray words."""
        if column not in self._holds_numbers:
            self._holds_numbers[column] = column not in self.categorical and (
                self.columns[column].dtype != object or self._texts_are_numbers(column)
            )
        return self._holds_numbers[column]

    def numbers(self, column: int, remedy: str = "Correct it.") -> Floats:
        """The cells as numbers, with NaN for those that are missing. Any other cell is an error."""
        cells = self.columns[column]
        if cells.dtype != object:
            values = cells.astype(np.float64, copy=False)
            self._refuse(column, np.isinf(values), "a finite number", remedy)
            return values
        texts = self._text_cells(column)
        bare, unit = without_unit(texts)
        values = parse_all(bare, self.decimal or ".")
        if unit:  # A number that lacks the sign may be in another unit.
            lacks_unit = np.array([unit not in text for text in texts]) & (np.abs(values) > 0)
            self._refuse(column, lacks_unit, f"in {unit} as the rest of its column is", remedy)
            values /= 100 if unit == "%" else 1
        is_wrong = ~np.isfinite(values)
        for row in np.flatnonzero(is_wrong).tolist():
            cell = cells[row]
            if isinstance(cell, int | float | Decimal) and -_LARGEST <= cell <= _LARGEST:
                values[row] = cell
            is_wrong[row] = not (
                is_missing(cell) if isinstance(cell, str) else np.isfinite(values[row])
            )
        self._refuse(column, is_wrong, "a finite number", remedy)
        return values

    def notation(self, column: int, values: Floats) -> Notation:
        """How a column is written, whose numbers are these."""
        unit = self._unit(column)
        written = np.abs(values * 100 if unit == "%" else values)
        return Notation(unit, bool((written % 1 > 1e-9).any()), bool((written >= 1000).any()))

    def check_unit(self, column: int, trained: Notation) -> None:
        """5 may stand for 5% or for 500%, and dollars are not euros."""
        units = {self._unit(column), trained.unit}
        if len(units) > 1 and ("%" in units or "" not in units):
            written = f"in {trained.unit}" if trained.unit else "without %"
            self._refuse(
                column,
                np.abs(self.numbers(column)) > 0,
                f"{written} as the training file's column was",
                "Write the column as it was written there.",
            )

    def settle_decimal(
        self,
        columns: Iterable[int],
        trained_decimal: str = ".",
        trained: Mapping[int, Notation] | None = None,
    ) -> None:
        """Find the decimal mark from these columns' text, unless the user named it.

        A later file that does not show its mark is read with the training file's, if that gives
        such numbers as the `trained` columns had.
        """
        if self.decimal is not None:
            return
        proofs: dict[str, tuple[int, int]] = {}
        doubtful = []
        for column in columns:
            if self.columns[column].dtype != object:
                continue
            texts = without_unit(self._text_cells(column))[0]
            proving_rows, row = decimal_marks(texts)
            proofs = {mark: (found, column) for mark, found in proving_rows.items()} | proofs
            if row is not None and not self._reads_plainly(column, row, trained_decimal, trained):
                doubtful.append((row, column))
        if len(proofs) > 1:
            raise InputError(
                f"The decimal marks differ: {self._quote(*proofs['.'])}, but "
                f"{self._quote(*proofs[','])}. Use one throughout."
            )
        if doubtful and not proofs:
            raise InputError(
                f"{self._quote(*doubtful[0])} may hold decimals or thousands. Pass --decimal . or "
                "--decimal ,"
            )
        self.decimal = next(iter(proofs), trained_decimal)

    def _reads_plainly(
        self, column: int, row: int, decimal: str, trained: Mapping[int, Notation] | None
    ) -> bool:
        """Whether a cell such as 1.050 may be read with this mark, though nothing proves it."""
        texts = without_unit(self._text_cells(column))[0]
        # A point is usually a decimal one, but not where 1.050 stands beside 950.
        is_usual = (
            decimal == "."
            and self.delimiter != ";"
            and not any("," in text or _BELOW_A_THOUSAND.fullmatch(text) for text in texts)
        )
        if trained is None:  # Those who write decimal commas seldom part their cells with commas.
            return is_usual and self.delimiter == ","
        if (notation := trained.get(column)) is None:
            return is_usual
        if decimal in texts[row]:
            return notation.has_fractions and (is_usual or not notation.has_thousands)
        return notation.has_thousands and not notation.has_fractions

    def _unit(self, column: int) -> str:
        is_text = self.columns[column].dtype == object
        return without_unit(self._text_cells(column))[1] if is_text else ""

    @cached_property
    def _column_of_label(self) -> dict[Any, int]:
        return {label: index for index, label in enumerate(self.labels)}

    @cached_property
    def _holds_numbers(self) -> dict[int, bool]:
        return {}

    def _texts_are_numbers(self, column: int) -> bool:
        texts = self.texts(column)
        if any(parse_plain(texts, decimal) is not None for decimal in ".,"):
            return True
        filled = [text for text in texts if not is_missing(text)]
        return holds_numbers(without_unit(filled)[0])

    def _text_cells(self, column: int) -> list[str]:
        """The cells that are text, and "" in place of the others."""
        return [cell if isinstance(cell, str) else "" for cell in self.columns[column]]

    def _quote(self, row: int, column: int) -> str:
        return f"{self.columns[column][row]!r} at {self.place(row, column)}"

    def _refuse(self, column: int, is_wrong: Bools, expected: str, remedy: str) -> None:
        """Raise an error that names the first few wrong cells, if there are any."""
        rows = np.flatnonzero(is_wrong).tolist()
        if not rows:
            return
        cells = [repr(str(self.columns[column][row])[:40]) for row in rows[:MOST_PLACES]]
        message = f"{self.place(rows[0], column)}: {cells[0]} is not {expected}"
        if len(rows) > 1:
            others = zip(cells[1:], rows[1:], strict=False)
            places = [f"{cell} in {self.line_word} {self.lines[row]}" for cell, row in others]
            more = f" and {len(rows) - MOST_PLACES:,} more" * (len(rows) > MOST_PLACES)
            message += f", nor {'is' if len(rows) == 2 else 'are'} {', '.join(places)}{more}"
        if rows == [0] and self.header is None and self.line_word == "line":
            remedy = "If that line is the header, pass --header."
        raise InputError(f"{message}. {remedy}")


def typed_table(
    source: str,
    header: list[str] | None,
    columns: list[Array],
    *,
    has_nulls: bool = False,
    **known: Any,
) -> DataTable:
    """A table from a format that has no lines, and in which no header needs finding.

    In a format that `has_nulls`, a word such as NA among other words is a value.
    """
    count = len(columns[0]) if columns else 0
    columns = [column if column.dtype.kind in "biuf" else _objects(column) for column in columns]
    table = DataTable(source, header, columns, range(1, count + 1), line_word="row", **known)
    for index, column in enumerate(columns if has_nulls else ()):
        if column.dtype == object and not (table.holds_numbers(index) or table.holds_dates(index)):
            column[:] = list(map(as_declared, column))
    return table


def _objects(column: Array) -> Array:
    if column.dtype.kind in "mM":
        column = column.astype(f"{column.dtype.kind}8[us]")  # Finer ones would become integers.
    return np.fromiter(map(_cell, column.tolist()), object, len(column))


def _cell(value: Any) -> Any:
    if value is None or (isinstance(value, float) and np.isnan(value)):
        return ""
    is_text = isinstance(value, str | bytes | complex | list | tuple | dict | np.ndarray)
    return canonical(value) if is_text else value
