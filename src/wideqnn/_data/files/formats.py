"""Opening a table file of any format."""

import bz2
import gzip
import io
import lzma
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from wideqnn._data.cells import canonical
from wideqnn._data.files.arff import is_arff, read_arff
from wideqnn._data.files.arrays import read_arrays
from wideqnn._data.files.grid import Expected, table_of_rows
from wideqnn._data.files.records import read_json
from wideqnn._data.files.sheets import is_workbook, sheet_rows
from wideqnn._data.files.table import DataTable, typed_table
from wideqnn._data.files.text import decode, split_rows
from wideqnn._errors import InputError

BUNDLED = ("breast_cancer", "wine", "iris", "digits", "diabetes")
_DECOMPRESS: dict[str, Callable[[bytes], bytes]] = {
    ".gz": gzip.decompress,
    ".bz2": bz2.decompress,
    ".xz": lzma.decompress,
}
# Rows may have a label and no entry, so the first row that has one decides.
_LIBSVM = re.compile(
    r"(?:[ \t]*+[-+0-9.eE]*+[ \t]*+(?:#.*+)?\n)*+"
    r"[ \t]*+[-+0-9.eE]++(?:[ \t]++(?:[0-9]++|qid):[-+0-9.eE]++)++[ \t]*+(?:[#\n]|$)"
)
_MOST_SPARSE_CELLS = 10**8


class Reading(NamedTuple):
    """What the user says about how a file is written. None is found from the file."""

    header: bool | None = None
    decimal: str | None = None
    sheet: str | None = None
    encoding: str | None = None


def open_table(name: str, reading: Reading, expected: Expected | None = None) -> DataTable:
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
            "xls, ods, Parquet, npz or mat."
        ) from None
    if not table.columns or not table.lines:
        raise InputError(f"{name} is empty.")
    table.decimal = table.decimal or reading.decimal
    return table


def _read(source: str, path: Path, reading: Reading, expected: Expected | None) -> DataTable:
    suffix = path.suffix.lower()
    if suffix in (".parquet", ".pq"):
        return _parquet(source, path)
    if suffix in (".npz", ".npy", ".mat"):
        return read_arrays(source, path, "train" if expected is None else "test")
    expected = expected or Expected()
    data = _DECOMPRESS.get(suffix, bytes)(path.read_bytes())
    if is_workbook(data):
        rows = sheet_rows(source, data, reading.sheet)
        return table_of_rows(source, rows, reading.header, expected)
    notes: list[str] = []
    text = decode(source, data, reading.encoding, expected.encoding, notes)
    if is_arff(text):
        table = read_arff(source, text)
    elif _LIBSVM.match(text):
        table = _libsvm(source, text)
    elif {".json", ".jsonl", ".ndjson"} & set(map(str.lower, path.suffixes[-2:])):
        table = read_json(source, text, expected.names)
    else:
        rows, delimiter = split_rows(source, text)
        table = table_of_rows(source, rows, reading.header, expected)
        table.delimiter = delimiter
    table.notes[:0] = notes
    return table


def _bundled(name: str) -> DataTable:
    from sklearn import datasets

    bundle = getattr(datasets, f"load_{name}")()
    header = [*map(str, bundle.feature_names), "target"]
    return typed_table(name, header, [*bundle.data.T, bundle.target], target=len(header) - 1)


def _parquet(source: str, path: Path) -> DataTable:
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
    return typed_table(
        source,
        list(map(canonical, stored.column_names)),
        columns,
        has_nulls=True,
        notes=[f"Took the index {name!r} of {source} for row names." for name in indices],
        categorical=frozenset(np.flatnonzero(list(map(types.is_dictionary, stored.schema.types)))),
    )


def _libsvm(source: str, text: str) -> DataTable:
    from sklearn.datasets import load_svmlight_file

    # Counting from 0 in every file keeps a test file's columns in step with the training file's.
    X, y = load_svmlight_file(io.BytesIO(text.encode()), zero_based=True)
    if X.shape[0] * X.shape[1] > _MOST_SPARSE_CELLS:
        raise InputError(f"{source} has over {_MOST_SPARSE_CELLS:,} cells, too many to hold.")
    used = np.unique(X.indices)
    header = [*(f"feature {index}" for index in used), "target"]
    columns = [*X[:, used].toarray().T, y]
    return typed_table(source, header, columns, target=len(used), is_sparse=True)
