"""Named arrays, from NumPy or MATLAB."""

from pathlib import Path
from typing import Any

import numpy as np

from wideqnn._arrays import Array
from wideqnn._data.files.table import DataTable, typed_table
from wideqnn._errors import InputError


def read_arrays(source: str, path: Path, share: str) -> DataTable:
    """X and y, which may come in a training and a test share, or one array that holds both."""
    loaded = _matlab_arrays(source, path) if path.suffix.lower() == ".mat" else _numpy_arrays(path)
    arrays = {name.lower(): array for name, array in loaded.items()}
    if len(arrays) < len(loaded):
        raise InputError(f"{source} has arrays whose names differ only in case. Rename them.")
    has_test_rows = {"x_train", "x_test", "y_test"} <= arrays.keys()
    for name in "xy":
        if (key := f"{name}_{share}") in arrays:
            arrays[name] = arrays[key]
    if "x" not in arrays:
        parts = sorted(arrays.values(), key=lambda array: -array.size)
    elif "y" in arrays:
        parts = [arrays["x"], arrays["y"]]
    else:  # The target may have another name.
        X = arrays["x"]
        others = [own for own in arrays.values() if own is not X and own.size == len(X)]
        parts = [X, *others] if share == "train" or len(others) == 1 else [X]
    if len(parts) == 2 and parts[0].ndim not in (0, 2):  # One feature, or an image a row.
        parts[0] = parts[0].reshape(len(parts[0]), -1)
    if len(parts) == 1 and (names := parts[0].dtype.names):
        return typed_table(source, list(names), [parts[0][name].ravel() for name in names])
    if (
        not 1 <= len(parts) <= 2
        or parts[0].ndim != 2
        or any(part.size != len(parts[0]) for part in parts[1:])
    ):
        found = ", ".join(f"{name} {array.shape}" for name, array in loaded.items())
        raise InputError(
            f"{source} must hold X (rows, features) and y (rows,), or one table; it holds {found}."
        )
    if any(part.dtype.kind == "c" for part in parts):
        raise InputError(f"{source} holds complex numbers. Give real and imaginary parts apart.")
    columns = [*np.asfortranarray(parts[0]).T, *(part.ravel() for part in parts[1:])]
    target = len(columns) - 1 if parts[1:] else None
    return typed_table(source, None, columns, target=target, has_test_rows=has_test_rows)


def _numpy_arrays(path: Path) -> dict[str, Array]:
    with path.open("rb") as file:
        loaded = np.load(file, allow_pickle=False)
        return {"x": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)


def _matlab_arrays(source: str, path: Path) -> dict[str, Array]:
    from scipy.io import loadmat

    try:
        variables = loadmat(path)
    except NotImplementedError:
        raise InputError(f"{source} is of MATLAB's version 7.3. Save it with -v7.") from None
    return {
        name: _from_matlab(source, value)
        for name, value in variables.items()
        if not name.startswith("__")
    }


def _from_matlab(source: str, value: Any) -> Array:
    value = value.toarray() if hasattr(value, "toarray") else value
    is_cell_array = value.dtype == object
    if value.dtype.names or (is_cell_array and any(cell.size > 1 for cell in value.flat)):
        raise InputError(
            f"{source} holds a MATLAB struct, table or nested cell array. Save a matrix X and a "
            "column y, or use writetable."
        )
    if not is_cell_array:
        return value
    cells = [cell.item() if cell.size else "" for cell in value.flat]
    return np.array(cells, object).reshape(value.shape)
