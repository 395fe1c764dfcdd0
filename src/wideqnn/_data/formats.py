"""Each kind of table file as rows of text, so that one reader finds the header and the numbers."""

import csv
import io
from pathlib import Path
from typing import Any

import chardet
import clevercsv
import numpy as np

from wideqnn._data.numbers import is_number
from wideqnn._errors import InputError

_DELIMITERS = [",", ";", "\t", "|", " "]
# A table has too few letters to tell other code pages apart.
_ENCODINGS = "ascii utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 cp1252".split()
_SNIFFED_LINES = 40
_SNIFFED_CHARACTERS = 20_000
Row = tuple[int, list[str]]  # a line number and its cells


def read_rows(
    path: Path, sheet: str | None, encoding: str | None, notes: list[str]
) -> tuple[list[Row], str, bool | None]:
    """The rows that are not blank, the delimiter, and whether the format says there is a header."""
    kind, delimiter, named = path.suffix.lower(), ",", None
    try:
        if kind in (".xlsx", ".xlsm"):
            rows = _numbered(_workbook(path, sheet))
        elif kind in (".parquet", ".pq"):
            rows, named = _numbered(_parquet(path, notes), start=0), True
        elif kind in (".npz", ".npy"):
            rows, named = _numbered(_arrays(path)), False
        else:
            rows, delimiter = _text(path, encoding, notes)
    except InputError:
        raise
    except Exception as error:  # each format's library has errors of its own
        raise InputError(
            f"Cannot read {path}: {getattr(error, 'strerror', None) or error}. A table is CSV, "
            "xlsx, Parquet or npz."
        ) from None
    if not (rows := [row for row in rows if any(row[1])]):
        raise InputError(f"{path} is empty.")
    return rows, delimiter, named


def _numbered(rows: Any, start: int = 1) -> list[Row]:
    return [(line, [_cell_text(cell) for cell in row]) for line, row in enumerate(rows, start)]


def _cell_text(cell: Any) -> str:
    return "" if cell is None else (cell.decode() if isinstance(cell, bytes) else str(cell)).strip()


def _workbook(path: Path, sheet: str | None) -> list[Any]:
    import openpyxl

    sheets = {
        own.title: list(own.values)
        for own in openpyxl.load_workbook(path, data_only=True).worksheets
    }
    filled = [  # a sheet with no number, such as a note, cannot be the table
        name
        for name, rows in sheets.items()
        if any(is_number(_cell_text(cell)) for row in rows for cell in row if cell is not None)
    ]
    if (sheet is None and len(filled) > 1) or (sheet is not None and sheet not in sheets):
        raise InputError(
            f"{path} has the sheets {', '.join(map(repr, filled or sheets))}. Choose one with --sheet."
        )
    return sheets[sheet or next(iter(filled or sheets))]


def _parquet(path: Path, notes: list[str]) -> list[Any]:
    from pyarrow import parquet

    table = parquet.read_table(path)
    index = [
        name
        for name in (table.schema.pandas_metadata or {}).get("index_columns", [])
        if isinstance(name, str)
    ]
    notes += [f"Took the index {name!r} of {path} for row names, not a feature." for name in index]
    table = table.drop_columns(index)
    return [
        table.column_names,
        *zip(*(column.to_pylist() for column in table.columns), strict=True),
    ]


def _arrays(path: Path) -> list[Any]:
    """X and y, or one array whose last column is the target."""
    with path.open("rb") as file:
        loaded = np.load(file, allow_pickle=False)
        arrays = (
            {"x": loaded}
            if isinstance(loaded, np.ndarray)
            else {name.lower(): loaded[name] for name in loaded.files}
        )
    parts = (
        [arrays[name] for name in "xy" if name in arrays]
        if "x" in arrays
        else list(arrays.values())
    )
    if (
        not 1 <= len(parts) <= 2
        or parts[0].ndim != 2
        or any(part.size != len(parts[0]) for part in parts[1:])
    ):
        found = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
        raise InputError(
            f"{path} must hold X (rows, features) and y (rows,), or one table; it holds {found}."
        )
    return list(
        zip(*parts[0].T.tolist(), *(part.ravel().tolist() for part in parts[1:]), strict=True)
    )


def _text(path: Path, encoding: str | None, notes: list[str]) -> tuple[list[Row], str]:
    data = path.read_bytes()
    found = (
        encoding
        or chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)["encoding"]
    )
    try:
        text = data.decode(found or "utf-8")
    except (UnicodeError, LookupError) as error:
        raise InputError(f"Cannot read {path} as text: {error}. Name its --encoding.") from None
    if not encoding and found == "Windows-1252":
        notes.append(f"Read {path} as Western European text. If it is not, name its --encoding.")
    if "\0" in text:
        raise ValueError("it holds bytes that are not text")
    text = io.StringIO(text, newline=None).read()
    # The last lines are data whatever stands at the top.
    lines = [
        line.strip(" ") for line in text.rstrip().rsplit("\n", _SNIFFED_LINES)[-_SNIFFED_LINES:]
    ]
    count = max(_SNIFFED_CHARACTERS // (len(lines[-1]) + 1), 3)
    dialect = clevercsv.Detector().detect(
        "\n".join(filter(None, lines[-count:])), delimiters=_DELIMITERS
    )
    delimiter = dialect.delimiter if dialect and dialect.delimiter else ","
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise InputError(
            f"{path}, line {reader.line_num}: {error}. Look for an unclosed quote."
        ) from None
    return rows, delimiter
