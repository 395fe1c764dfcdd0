"""From the rows of a text file or a sheet to a table: titles, the header, and lines below it."""

import re
from collections import Counter
from collections.abc import Collection
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from wideqnn._data.cells import canonical, counted, holds_numbers, is_missing
from wideqnn._data.files.table import DataTable
from wideqnn._data.numbers import is_number, parse, without_unit
from wideqnn._errors import InputError

_COMPARED_ROWS = 2000  # The first row is compared with about this many of the others.
_SUMMARY = re.compile(r"(grand )?(totals?|sum|mean|average|summe|gesamt):?", re.IGNORECASE)


class Row(NamedTuple):
    line: int
    cells: list[Any]  # An empty one is "". Only those of a sheet may be other than text.


class Expected(NamedTuple):
    """What training tells of a later file, which may be too short to show if it has a header."""

    names: Collection[str] = ()
    categories: Collection[str] = ()
    encoding: str | None = None
    needs_every_row: bool = False  # Predictions are matched with their rows by order alone.


def table_of_rows(
    source: str, all_rows: list[Row], header: bool | None, expected: Expected
) -> DataTable:
    """Unless `header` says so, the rows tell whether the first is one. Doubt is an error."""
    rows = [row for row in all_rows if _filled(row)]
    if not rows:
        raise InputError(f"{source} is empty.")
    notes: list[str] = []
    rows, is_commented = _without_comments(source, rows, notes)
    kept = _with_row_names(_without_remarks(source, rows, expected.categories, notes))
    rows, places = _rectangle(source, kept)
    first = [canonical(cell) for cell in rows[0].cells]
    if header is None:
        has_names = bool(expected.names) and set(expected.names) <= set(first)
        words = [cell for cell in first if not is_missing(cell) and not _is_number(cell)]
        has_categories = 2 * sum(word in expected.categories for word in words) > len(words)
        header = is_commented or has_names or (not has_categories and _is_header(source, rows))
    if expected.needs_every_row:
        _check_skipped(source, all_rows, kept, header)
    if header:
        body = [row for row in rows[1:] if row.cells != rows[0].cells or _has_number(row)]
        if repeats := len(rows) - 1 - len(body):
            notes.append(f"Skipped {counted(repeats, 'repeat')} of the header in {source}.")
        rows = body
    if not rows:
        raise InputError(f"{source} has a header but no rows. If it is a row, pass --no-header.")
    cells = np.empty((len(rows), len(first)), object)
    cells[:] = [row.cells for row in rows]
    lines = [row.line for row in rows]
    return DataTable(source, first if header else None, list(cells.T), lines, notes, places=places)


def _check_skipped(source: str, all_rows: list[Row], kept: list[Row], has_header: bool) -> None:
    """Stop if a line that was skipped may be a row, as later predictions would then shift."""
    width = _usual(len(row.cells) for row in kept)
    kept_lines = {row.line for row in kept}
    skipped = [
        row
        for row in all_rows
        if row.line not in kept_lines and not (has_header and row.line < kept[0].line)
    ]
    columns = _columns_below(kept if has_header else [Row(0, [""] * width), *kept])
    is_above_footnote = False
    for row in reversed(skipped):
        is_below = row.line > kept[-1].line
        if _filled(row):
            has_word = any(map(_is_word_above_numbers, row.cells, columns))
            may_be_row = len(row.cells) == width and not has_word
            is_above_footnote = is_below
        elif not row.cells:  # In a table of one column, a blank line is a missing cell.
            may_be_row = width == 1 and not is_below
        else:
            may_be_row = len(row.cells) == width and not (is_below and is_above_footnote)
        if may_be_row:
            other = "a remark" if _filled(row) else "a gap"
            raise InputError(
                f"{source}, line {row.line} may be {other}, or a row that needs a prediction. "
                "Delete it or, if it is a row, write NA in its empty cells."
            )


def _filled(row: Row) -> int:
    return len(row.cells) - row.cells.count("")


def _usual(counts: Any) -> int:
    """The commonest count, or the largest of those that tie."""
    return max(Counter(counts).items(), key=lambda item: item[::-1])[0]


def _is_number(cell: Any) -> bool:
    return is_number(without_unit([canonical(cell)])[0][0])


def _has_number(row: Row) -> bool:
    return any(map(_is_number, row.cells))


def _is_marked(row: Row) -> bool:
    first = row.cells[0]
    return isinstance(first, str) and first.startswith("#") and not is_missing(first)


def _without_comments(source: str, rows: list[Row], notes: list[str]) -> tuple[list[Row], bool]:
    """The rows without lines that begin with #, and whether the last of those above is the header."""
    plain = [row for row in rows if not _is_marked(row)]
    if len(plain) == len(rows) or not plain:
        return rows, False
    width = _usual(len(row.cells) for row in plain)
    above = [row for row in rows if row.line < plain[0].line]
    # A line of the table's width may be a row that begins with a code such as #12.
    coded = [
        row
        for row in rows
        if _is_marked(row) and len(row.cells) == width and row.cells[0][1:2].strip("# ")
    ]
    if coded and coded[-1].line < plain[0].line:
        coded = list(filter(_has_number, coded))
    kept = sorted(plain + coded, key=lambda row: row.line)
    names = _commented_names(above[-1], width) if above and kept[0] is plain[0] else None
    has_names = names is not None and not _has_word_above_numbers(kept)
    if skipped := len(rows) - len(kept) - has_names:
        notes.append(f"Skipped {counted(skipped, 'comment line')} of {source}.")
    return ([Row(above[-1].line, names), *kept] if names and has_names else kept), has_names


def _commented_names(row: Row, width: int) -> list[Any] | None:
    """A name for each column, if the comment has just so many, as `numpy.savetxt` writes them."""
    first, *others = row.cells
    bare = first.lstrip("# ")
    for names in ([bare or first, *others], others if not bare else [], bare.split() + others):
        if len(names) == width:
            return names
    return None


def _without_remarks(
    source: str, rows: list[Row], categories: Collection[str], notes: list[str]
) -> list[Row]:
    """The rows without titles above the table, and without totals and footnotes below it."""
    usual = _usual(map(_filled, rows))
    if usual == 1:
        return rows

    @cache
    def counts_in(column: int) -> Counter[Any]:
        return Counter(row.cells[column] for row in rows if column < len(row.cells))

    def is_remark(row: Row, most_cells: int) -> bool:
        """A short line of text. One that begins with a number or a category lacks cells."""
        if _filled(row) > most_cells or _is_number(_lead(row)) or is_missing(_lead(row)):
            return False
        column = next(index for index, cell in enumerate(row.cells) if cell != "")
        return counts_in(column)[row.cells[column]] == 1 and _lead(row) not in categories

    def is_summary(row: Row) -> bool:
        return is_remark(row, len(row.cells)) and bool(_SUMMARY.fullmatch(_lead(row)))

    # scikit-learn and TensorFlow open a file with its numbers of rows and of features.
    start = int(rows[0].cells[:2] == [str(len(rows) - 1), str(usual - 1)] and len(rows) > 20)
    stop = len(rows)
    while start < stop - 1 and is_remark(rows[start], max(min(usual - 2, usual // 2), 1)):
        if _heads_row_names(rows[start], rows[start + 1]):
            break
        start += 1
    while start < stop - 2 and (is_remark(rows[stop - 1], 1) or is_summary(rows[stop - 1])):
        stop -= 1
    # A title may stand above each repeat of the header too.
    titles = {
        row.line: row
        for row, following in pairwise(rows[start:stop])
        if following.cells == rows[start].cells and is_remark(row, 1)
    }
    for side, remarks in (("above", [*rows[:start], *titles.values()]), ("below", rows[stop:])):
        notes += [
            f"Skipped line {row.line} of {source}, {side} the table: {_lead(row)[:40]!r}"
            for row in remarks
        ]
    return [row for row in rows[start:stop] if row.line not in titles]


def _heads_row_names(row: Row, following: Row) -> bool:
    """Whether a short line is the header of one column, beside row numbers that have none."""
    is_filled = [cell != "" for cell in row.cells]
    return is_filled == [False, True] and _is_number(following.cells[0])


def _lead(row: Row) -> str:
    return str(next(cell for cell in row.cells if cell != ""))


def _with_row_names(rows: list[Row]) -> list[Row]:
    """R's `write.table` gives the column of row names no cell in the header."""
    first, *others = rows
    if (
        len(others) > 1
        and len(first.cells) > 1
        and not _has_number(first)
        and all(len(row.cells) == len(first.cells) + 1 for row in others)
        and any(row.cells[-1] != "" for row in others)
        and len({row.cells[0] for row in others}) == len(others)
        and not any(parse(str(row.cells[0]), ".") % 1 > 0 for row in others)
    ):
        return [Row(first.line, ["", *first.cells]), *others]
    return rows


def _rectangle(source: str, rows: list[Row]) -> tuple[list[Row], list[int] | None]:
    """The rows, all of one length, and if empty columns are left out, where the others stood."""
    usual = _usual(len(row.cells) for row in rows)
    used = [
        index
        for index in range(usual)
        if any(index < len(row.cells) and row.cells[index] != "" for row in rows)
    ]
    for line, cells in rows:
        if not used or len(cells) <= used[-1] or any(cell != "" for cell in cells[usual:]):
            raise InputError(
                f"{source}, line {line}: it has {counted(len(cells), 'cell')} where most lines "
                f"have {usual}."
            )
    if all(len(row.cells) == len(used) for row in rows):
        return rows, None
    return [Row(line, [cells[index] for index in used]) for line, cells in rows], used


def _columns_below(rows: list[Row]) -> list[list[str]]:
    """The filled cells of each column, from a sample of the rows below the first."""
    sample = rows[1 :: max(len(rows) // _COMPARED_ROWS, 1)]
    columns: list[list[str]] = [[] for _ in rows[0].cells]
    for row in sample[: max(50, 100 * _COMPARED_ROWS // len(columns))]:
        if row.cells != rows[0].cells or _has_number(row) or len(sample) < 20:
            for column, cell in zip(columns, row.cells, strict=False):
                if not is_missing(text := canonical(cell)):
                    column.append(text)
    return columns


def _is_word_above_numbers(cell: Any, column: list[str]) -> bool:
    is_word = not is_missing(canonical(cell)) and not _is_number(cell)
    return is_word and bool(column) and holds_numbers(without_unit(column)[0])


def _has_word_above_numbers(rows: list[Row]) -> bool:
    return any(map(_is_word_above_numbers, rows[0].cells, _columns_below(rows)))


def _is_header(source: str, rows: list[Row]) -> bool:
    first = [canonical(cell) for cell in rows[0].cells]
    columns = _columns_below(rows)
    numbered = [index for index, cell in enumerate(first) if _is_number(cell)]
    words = [i for i, cell in enumerate(first) if not is_missing(cell) and not _is_number(cell)]
    recurring = sum(first[index] in columns[index] for index in words)
    if not numbered:
        # Words that recur in their columns are categories.
        return bool(words) and (2 * recurring <= len(words) or _has_word_above_numbers(rows))
    above_numbers = sum(_is_word_above_numbers(first[index], columns[index]) for index in words)
    if recurring:
        return above_numbers > len(numbered) + recurring
    if above_numbers > len(numbered):
        return True
    names = [first[index] for index in numbered]
    below = [columns[index] for index in numbered]
    # A data frame without names is saved with 0, 1, 2, … as its header.
    if len(names) >= max(len(first) - 2, 2) and names == [str(k) for k in range(len(names))]:
        if len(names) > 2 and not all(cell.isdecimal() for column in below for cell in column):
            return True
    elif not _may_be_names(names, below, has_words=bool(words)):
        return False
    raise InputError(
        f"{source}, line {rows[0].line}: {', '.join(first[:4])[:80]} may be a header or a row. Pass "
        "--header or --no-header."
    )


def _may_be_names(cells: list[str], columns: list[list[str]], has_words: bool) -> bool:
    """Whether numbers run like years or wavelengths, unlike those in the rows below them."""
    if len(cells) < 2 or not all(len(column) > 2 for column in columns):
        return False

    def values(texts: list[str]) -> Any:
        return np.array([parse(text.replace(",", "."), ".") for text in texts])

    first = values(cells)
    steps = np.diff(first)
    if not ((steps > 0).all() or (steps < 0).all()):
        return False
    below = [found[~np.isnan(found)] for found in map(values, columns)]
    if not all(map(len, below)):
        return False
    low, high = np.array([(found.min(), found.max()) for found in below]).T
    is_outside = (first < low) | (first > high)
    is_far = (first < 2 * low - high) | (first > 2 * high - low)
    next_steps = np.diff([found[0] for found in below])
    is_even = len(steps) > 1 and np.allclose(steps, steps[0], rtol=1e-3)
    if is_even and not np.allclose(next_steps, next_steps[0], rtol=1e-3):
        return len(cells) > 3 or first[0] == steps[0] == 1 or first.min() > 99 or is_outside.any()
    is_long = len(cells) > 7 and not (next_steps * steps > 0).all()
    has_enough_rows = min(map(len, below)) >= 10
    return is_long or (has_enough_rows and (is_far.all() or (has_words and is_far.any())))
