"""Validation of what users pass in."""

import math
import numbers
from typing import Any

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._errors import InputError


def real_array(value: Any, name: str) -> Floats:
    """`value` as a float64 array of finite numbers."""
    if type(value) is np.ndarray and value.dtype == np.float64 and np.isfinite(value).all():
        return value  # the usual case
    try:
        array = np.asarray(value)
        if array.dtype.kind == "c" and not array.imag.any():
            array = array.real
        if array.dtype.kind not in "biufO":
            raise TypeError(f"it holds {'text' if array.dtype.kind in 'US' else array.dtype}")
        array = array.astype(np.float64, copy=False)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name} must be a rectangular array of real numbers: {error}.") from None
    if np.ma.is_masked(value):
        raise InputError(f"{name} has masked entries. Fill them in or remove them.")
    if not np.isfinite(array).all():
        index = tuple(np.argwhere(~np.isfinite(array))[0].tolist())
        place = f"{name}{list(index)}" if index else name
        found = "NaN" if np.isnan(array[index]) else f"infinite ({array[index]})"
        raise InputError(f"{place} is {found}. Every value must be a finite number.")
    return array


def column_order(columns: list[Any], names: list[Any]) -> list[int] | None:
    """Where each name stands, if the columns are just these names, each once."""
    if not 0 < len(names) == len(columns) == len(set(columns)) or set(columns) != set(names):
        return None
    place = {column: index for index, column in enumerate(columns)}
    return [place[name] for name in names]


def in_order(X: Any, names: list[Any]) -> Any:
    """A data frame that has just these columns, with them in this order. Anything else as it is."""
    return X[names] if column_order(list(getattr(X, "columns", ())), names) else X


def whole_number(value: Any, name: str, minimum: int = 0) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise InputError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")
    return int(value)


def positive_number(value: Any, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise InputError(f"{name} must be a positive number, not {value!r}.")
    if not 0 < float(value) < math.inf:
        raise InputError(f"{name} must be a positive, finite number, not {value}.")
    return float(value)


def unit_vectors(columns: Floats, normalize: bool) -> Floats:
    """Each column scaled to length 1. Without `normalize`, it must be so already, but for rounding."""
    largest = np.abs(columns).max(axis=0)
    if not largest.all():
        raise InputError("A state's amplitudes are all zero, so it cannot be normalised.")
    columns = columns / largest
    lengths = np.linalg.norm(columns, axis=0)
    if not normalize and (wrong := np.abs(lengths * largest - 1) > 1e-6).any():
        raise InputError(
            f"A state's amplitudes have length {float((lengths * largest)[wrong][0]):.7g}, not 1. "
            "Normalise them, or pass normalize=True."
        )
    return columns / lengths
