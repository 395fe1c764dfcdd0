"""Validation of what users pass in."""

import numbers
import sys
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from wideqnn._arrays import Floats, on_host
from wideqnn._errors import InputError
from wideqnn._gpu_arrays import as_cupy, is_on_gpu

Seed = int | Sequence[int] | np.random.Generator | np.random.SeedSequence | None

_MOST_SHOTS = 10**18  # Counts are 64-bit integers.
_MOST_LISTED = 8  # names in a message

UNIT_LENGTH_TOLERANCE = 1e-6


def real_array(value: Any, name: str) -> Floats:
    """`value` as a float64 array of finite numbers."""
    is_plain = type(value) is np.ndarray and value.dtype == np.float64
    if is_plain and np.count_nonzero(np.isfinite(value)) == value.size:
        return value  # the usual case
    try:
        array = on_host(as_cupy(value)) if is_on_gpu(value) else np.asarray(value)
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


def real_gpu_array(value: Any, name: str, place: Callable[[Floats], Floats]) -> Floats:
    """As `real_array`, for a result on the GPU. A valid array that is there never leaves it."""
    if is_on_gpu(value) and (array := as_cupy(value)).dtype.kind in "biuf":
        array = array.astype(np.float64, copy=False)
        if np.isfinite(array).all():
            return array
    return place(real_array(value, name))


def column_order(columns: Sequence[Any], names: Sequence[Any]) -> list[int] | None:
    """Where each name stands among the columns, or None if the two lists are unrelated.

    Lists that match only in part are refused, since reading those columns by position would be a
    guess. Names that differ only in case or surrounding space count as a match in part.
    """
    if not {_folded(name) for name in names} & {_folded(column) for column in columns}:
        return None
    if list(columns) == list(names):
        return list(range(len(names)))
    place = {column: index for index, column in enumerate(columns)}
    known = set(names)
    faults = {
        "Missing": [name for name in names if name not in place],
        "Not expected": [column for column in columns if column not in known],
        "Repeated": [
            label for labels in (columns, names) for label, n in Counter(labels).items() if n > 1
        ],
    }
    if any(faults.values()):
        found = " ".join(f"{kind}: {_listed(labels)}." for kind, labels in faults.items() if labels)
        raise InputError(
            f"The columns match the expected names only in part. {found} Give just the columns "
            f"{_listed(names)}, or give an array, which is read by position."
        )
    return [place[name] for name in names]


def _folded(label: Any) -> str:
    return unicodedata.normalize("NFKC", str(label)).strip().casefold()


def _listed(labels: Sequence[Any]) -> str:
    more = f" and {len(labels) - _MOST_LISTED:,} more" if len(labels) > _MOST_LISTED else ""
    return ", ".join(f"{label!r:.40}" for label in labels[:_MOST_LISTED]) + more


def column_names(X: Any) -> list[Any]:
    """The names of a data frame's columns. Anything else has none."""
    return list(X.column_names if hasattr(type(X), "column_names") else getattr(X, "columns", ()))


def in_order(X: Any, names: Sequence[Any]) -> Any:
    """A data frame that has these columns, with them in this order. Anything else stays as it is."""
    columns = column_names(X)
    if not columns or columns == list(names) or column_order(columns, names) is None:
        return X
    return X.select(list(names)) if hasattr(type(X), "select") else X[list(names)]


def random_generator(seed: Seed) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise InputError(
            f"seed must be a non-negative whole number or a Generator, not {seed!r}."
        ) from None


def read_shots(shots: Any) -> int:
    if whole_number(shots, "shots", minimum=1) > _MOST_SHOTS:
        raise InputError(
            f"shots must be at most {_MOST_SHOTS:.0e}, not {shots}. Leave it out for exact values."
        )
    return int(shots)


def whole_number(value: Any, name: str, minimum: int = 0) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise InputError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")
    return int(value)


def positive_number(value: Any, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise InputError(f"{name} must be a positive number, not {value!r}.")
    if not -sys.float_info.max <= value <= sys.float_info.max or not float(value) > 0:  # type: ignore[operator]
        raise InputError(f"{name} must be a positive, finite number, not {value!s:.80}.")
    return float(value)


def unit_vectors(columns: Floats, normalize: bool) -> Floats:
    """Each column scaled to length 1. Without `normalize`, it must be so already, but for rounding."""
    largest = np.abs(columns).max(axis=0)
    if not largest.all():
        raise InputError("A state's amplitudes are all zero, so it cannot be normalised.")
    columns = columns / largest
    lengths = np.linalg.norm(columns, axis=0)
    if not normalize and (wrong := np.abs(lengths * largest - 1) > UNIT_LENGTH_TOLERANCE).any():
        raise InputError(
            f"A state's amplitudes have length {float((lengths * largest)[wrong][0]):.7g}, not 1. "
            "Normalise them, or pass normalize=True."
        )
    return columns / lengths
