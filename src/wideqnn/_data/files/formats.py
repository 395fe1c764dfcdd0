"""Opening a table file of any format."""

import bz2
import gzip
import io
import json
import lzma
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from wideqnn._arrays import Array
from wideqnn._data.cells import canonical, listed
from wideqnn._data.files.arff import is_arff, read_arff
from wideqnn._data.files.grid import Expected, Row, table_of_rows
from wideqnn._data.files.table import Table
from wideqnn._data.files.text import decode, split_rows
from wideqnn._data.numbers import is_number
from wideqnn._errors import InputError

BUNDLED = ("breast_cancer", "wine", "iris", "digits", "diabetes")
_DECOMPRESS: dict[str, Callable[[bytes], bytes]] = {
    ".gz": gzip.decompress,
    ".bz2": bz2.decompress,
    ".xz": lzma.decompress,
}
_LIBSVM = re.compile(
    r"(?:#.*+\n)*+\s*+[-+0-9.eE]++(?:[ \t]++[0-9]++:[-+0-9.eE]++){2,}+[ \t]*+[#\n]"
)
_MOST_SPARSE_CELLS = 10**8


class Reading(NamedTuple):
    """What the user says about how a file is written. None is found from the file."""

    header: bool | None = None
    decimal: str | None = None
    sheet: str | None = None
    encoding: str | None = None


def open_table(name: str, reading: Reading, expected: Expected | None = None) -> Table:
    """The table in a file, or one of scikit-learn's bundled sets.

    A file that is read to test or to predict comes with what is `expected` of it.
    """
    path = Path(name)
    try:
        if name in BUNDLED and not path.is_file():
            return _bundled(name)
        if not path.exists():
            raise InputError(
                f"There is no file {name}. Give a table's path, or one of {', '.join(BUNDLED)}."
            )
        table = _read(name, path, reading, expected)
    except InputError:
        raise
    except Exception as error:  # Each format's library has errors of its own.
        reason = getattr(error, "strerror", None) or str(error)[:200] or type(error).__name__
        raise InputError(
            f"Cannot read {name}: {reason.rstrip('.')}. A table is CSV, ARFF, LIBSVM, JSON, xlsx, "
            "Parquet or npz."
        ) from None
    if not table.columns or not table.lines:
        raise InputError(f"{name} is empty.")
    table.decimal = table.decimal or reading.decimal
    return table


def _read(source: str, path: Path, reading: Reading, expected: Expected | None) -> Table:
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xlsm"):
        rows = _sheet_rows(source, path, reading.sheet)
        return table_of_rows(source, rows, reading.header, expected or Expected())
    if suffix in (".parquet", ".pq"):
        return _parquet(source, path)
    if suffix in (".npz", ".npy"):
        return _arrays(source, path, "train" if expected is None else "test")
    notes: list[str] = []
    data = _DECOMPRESS.get(suffix, bytes)(path.read_bytes())
    text = decode(source, data, reading.encoding, notes)
    if is_arff(text):
        table = read_arff(source, text)
    elif _LIBSVM.match(text):
        table = _libsvm(source, text)
    elif {".json", ".jsonl", ".ndjson"} & set(map(str.lower, path.suffixes[-2:])):
        table = _json(source, text)
    else:
        rows, delimiter = split_rows(source, text)
        table = table_of_rows(source, rows, reading.header, expected or Expected())
        table.delimiter = delimiter
    table.notes[:0] = notes
    return table


def _typed_table(
    source: str, header: list[str] | None, columns: list[Array], **known: Any
) -> Table:
    """A table from a format that has no lines, and in which no header needs finding."""
    count = len(columns[0]) if columns else 0
    columns = [column if column.dtype.kind in "biuf" else _objects(column) for column in columns]
    return Table(source, header, columns, range(1, count + 1), line_word="row", **known)


def _objects(column: Array) -> Array:
    if column.dtype.kind in "mM":
        column = column.astype(f"{column.dtype.kind}8[us]")  # Finer ones would become integers.
    return np.fromiter(map(_cell, column.tolist()), object, len(column))


def _cell(value: Any) -> Any:
    if value is None or (isinstance(value, float) and np.isnan(value)):
        return ""
    is_text = isinstance(value, str | bytes | complex | list | tuple | dict | np.ndarray)
    return canonical(value) if is_text else value


def _bundled(name: str) -> Table:
    from sklearn import datasets

    bundle = getattr(datasets, f"load_{name}")()
    header = [*map(str, bundle.feature_names), "target"]
    return _typed_table(name, header, [*bundle.data.T, bundle.target], target=len(header) - 1)


def _sheet_rows(source: str, path: Path, sheet: str | None) -> list[Row]:
    import openpyxl

    sheets = {
        own.title: [Row(line, list(map(_cell, row))) for line, row in enumerate(own.values, 1)]
        for own in openpyxl.load_workbook(path, data_only=True).worksheets
    }
    # A sheet with no number, such as a note, is not the table if another has some.
    candidates = [
        name
        for name, rows in sheets.items()
        if any(is_number(str(cell)) for row in rows for cell in row.cells)
    ] or [name for name, rows in sheets.items() if rows]
    if (sheet is None and len(candidates) > 1) or (sheet is not None and sheet not in sheets):
        raise InputError(
            f"{source} has the sheets {listed(candidates or sheets, 20)}. Choose one with --sheet."
        )
    return sheets[sheet or next(iter(candidates or sheets))]


def _parquet(source: str, path: Path) -> Table:
    from pyarrow import parquet, types

    stored = parquet.read_table(path)
    indices = (stored.schema.pandas_metadata or {}).get("index_columns", [])
    indices = [name for name in indices if isinstance(name, str)]
    stored = stored.drop_columns(indices)
    columns = [
        column.to_numpy()
        if types.is_integer(column.type) or types.is_floating(column.type)
        else np.fromiter(column.to_pylist(), object, len(column))
        for column in stored.columns
    ]
    return _typed_table(
        source,
        list(map(canonical, stored.column_names)),
        columns,
        notes=[f"Took the index {name!r} of {source} for row names." for name in indices],
        categorical=frozenset(np.flatnonzero(list(map(types.is_dictionary, stored.schema.types)))),
    )


def _json(source: str, text: str) -> Table:
    """A list of records, one record a line, or an object of columns."""
    import pandas as pd

    if re.search(r"\}\s*\n\s*\{", text):
        records = [json.loads(line) for line in text.split("\n") if line.strip()]
    else:
        records = json.loads(text)
    is_one_record = isinstance(records, dict) and not any(
        isinstance(value, list | dict) for value in records.values()
    )
    frame = pd.DataFrame([records] if is_one_record else records)
    is_named = all(isinstance(name, str) for name in frame.columns)
    header = list(map(canonical, frame.columns)) if is_named else None
    return _typed_table(source, header, [column.to_numpy() for _, column in frame.items()])


def _libsvm(source: str, text: str) -> Table:
    from sklearn.datasets import load_svmlight_file

    # Counting from 0 in every file keeps a test file's columns in step with the training file's.
    X, y = load_svmlight_file(io.BytesIO(text.encode()), zero_based=True)
    if X.shape[0] * X.shape[1] > _MOST_SPARSE_CELLS:
        raise InputError(f"{source} has over {_MOST_SPARSE_CELLS:,} cells, too many to hold.")
    used = np.unique(X.indices)
    header = [*(f"feature {index}" for index in used), "target"]
    columns = [*X[:, used].toarray().T, y]
    return _typed_table(source, header, columns, target=len(used), is_sparse=True)


def _arrays(source: str, path: Path, share: str) -> Table:
    """X and y, which may come in a training and a test share, or one array that holds both."""
    with path.open("rb") as file:
        loaded = np.load(file, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            arrays = {"x": loaded}
        else:
            arrays = {name.lower(): loaded[name] for name in loaded.files}
    has_test_rows = {"x_train", "x_test", "y_test"} <= arrays.keys()
    for name in "xy":
        if (key := f"{name}_{share}") in arrays:
            arrays[name] = arrays[key]
    parts = [arrays[name] for name in "xy" if name in arrays]
    parts = parts if "x" in arrays else list(arrays.values())
    if len(parts) == 2 and parts[0].ndim not in (0, 2):  # One feature, or an image a row.
        parts[0] = parts[0].reshape(len(parts[0]), -1)
    if len(parts) == 1 and (names := parts[0].dtype.names):
        return _typed_table(source, list(names), [parts[0][name].ravel() for name in names])
    if (
        not 1 <= len(parts) <= 2
        or parts[0].ndim != 2
        or any(part.size != len(parts[0]) for part in parts[1:])
    ):
        found = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
        raise InputError(
            f"{source} must hold X (rows, features) and y (rows,), or one table; it holds {found}."
        )
    if any(part.dtype.kind == "c" for part in parts):
        raise InputError(f"{source} holds complex numbers. Give real and imaginary parts apart.")
    columns = [*np.asfortranarray(parts[0]).T, *(part.ravel() for part in parts[1:])]
    target = len(columns) - 1 if parts[1:] else None
    return _typed_table(source, None, columns, target=target, has_test_rows=has_test_rows)
