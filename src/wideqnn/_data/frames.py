"""Data frames and the labels of their columns."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from wideqnn._data.cells import listed
from wideqnn._errors import InputError


def is_frame(X: Any) -> bool:
    """Whether X is a pandas DataFrame, found without importing pandas."""
    return hasattr(X, "iloc") and hasattr(X, "columns")


def as_table(X: Any) -> Any:
    """A Polars or Arrow table as a pandas DataFrame, and anything else as it is."""
    return X.to_pandas() if hasattr(X, "to_pandas") else X


def as_names(keep: Any) -> list[str | int]:
    """The columns that a `keep` argument names."""
    if keep is None or isinstance(keep, str | int):
        return [] if keep is None else [keep]
    if not isinstance(keep, Iterable):
        raise InputError(f"keep must be a list of column names, not {keep!r:.80}.")
    return list(keep)


def has_only_floats(frame: Any) -> bool:
    return all(dtype == np.float64 for dtype in set(frame.dtypes))


def labels_of(frame: Any) -> list[Any]:
    return [
        label if isinstance(label, int | str) else str(label) for label in frame.columns.tolist()
    ]


def check_labels(labels: list[Any], known: list[Any], needed: list[Any]) -> None:
    """A frame must have each `needed` label once, and no label that is not `known`."""
    counts = Counter(labels)
    if repeated := [label for label, count in counts.items() if count > 1]:
        raise InputError(f"X has several columns named {listed(repeated)}. Rename all but one.")
    faults = []
    if absent := [name for name in needed if name not in counts]:
        faults.append(f"it lacks {listed(absent)}")
    if unknown := counts.keys() - set(known):
        faults.append(f"it has {listed(label for label in labels if label in unknown)} besides")
    if faults:
        raise InputError(
            f"The feature names of X are not those of the training rows: {' and '.join(faults)}."
        )
