"""Labels and quantities as the columns that a network is trained to give."""

import math
import unicodedata
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from wideqnn._arrays import Array, Bools, Floats, Ints
from wideqnn._checks import real_array
from wideqnn._data.cells import as_declared, canonical, is_missing, listed, missing_marks
from wideqnn._data.scaling import mean_and_spread
from wideqnn._errors import InputError

Task = Literal["classification", "regression"]
_FEW_VALUES = 20


@dataclass(frozen=True, eq=False)
class Classes:
    """The labels of a classification, sorted, each as it was first typed."""

    labels: Array

    @classmethod
    def fit(cls, y: Array) -> "Classes":
        _, first = np.unique(_comparable(y), return_index=True)
        if len(first) < 2:
            raise InputError(
                f"y has only one class, {listed(y[:1].tolist())}, so there is nothing to learn."
            )
        return cls(np.sort(y[first]) if len(set(map(type, y[first]))) == 1 else y[first])

    def __call__(self, y: Any, *, strict: bool = True) -> Ints:
        """Each label's index in `labels`. Unless `strict`, an unknown label gets −1."""
        known = _comparable(self.labels).tolist()
        index_of = {_stripped(label): index for index, label in enumerate(known)}
        index_of |= {label: index for index, label in enumerate(known)}
        distinct, rows = np.unique(_comparable(_one_column(as_array(y))), return_inverse=True)
        labels = [label if label in index_of else _stripped(label) for label in distinct.tolist()]
        indices = np.array([index_of.get(label, -1) for label in labels], int)[rows]
        if strict and (indices < 0).any():
            unknown = [label for label in labels if label not in index_of]
            raise InputError(f"The training rows have no class {listed(unknown)}.")
        return indices

    def columns(self, indices: Ints, outputs: int = 1) -> Floats:
        """±1 for each class against the rest, but one column for two classes and one output."""
        count = len(self.labels)
        if outputs not in (1, count):
            raise InputError(
                f"The network has {outputs} outputs, but the target needs one, or one for each of "
                f"its {count} classes."
            )
        signs = 2.0 * (indices[:, None] == np.arange(count)) - 1
        return signs[:, 1:] if count == 2 and outputs == 1 else signs


@dataclass(frozen=True, eq=False)
class Quantities:
    """The mean and standard deviation of a regression's targets, each shaped like one row of y."""

    mean: Floats
    spread: Floats

    @classmethod
    def fit(cls, y: Array) -> "Quantities":
        mean, spread = mean_and_spread(real_array(y, "y"))
        return cls(np.asarray(mean), np.asarray(spread))

    def __call__(self, y: Any) -> Floats:
        """The standardised targets, in the shape of y."""
        y = real_array(as_array(y), "y")
        if math.prod(y.shape[1:]) != self.mean.size:
            raise InputError(f"y has shape {y.shape}, but training had {self.mean.size} targets.")
        y = y.reshape(len(y), *self.mean.shape)
        return (y - self.mean) / np.where(self.spread > 0, self.spread, math.inf)

    def columns(self, standardised: Floats, outputs: int = 1) -> Floats:
        """The standardised targets with one column for each quantity."""
        count = self.mean.size
        if outputs not in (1, count):
            each = f", or one for each of its {count} columns" if count > 1 else ""
            raise InputError(f"The network has {outputs} outputs, but the target needs one{each}.")
        return standardised.reshape(len(standardised), count)

    def restore(self, outputs: Floats) -> Floats:
        """A network's outputs, (n, columns), in the shape and units of y."""
        return self.restore_spread(outputs) + self.mean

    def restore_spread(self, spreads: Floats) -> Floats:
        """The standard deviations of outputs, (n, columns), in the shape and units of y."""
        return spreads.reshape(len(spreads), *self.mean.shape) * self.spread


def fit_target(y: Array, task: Task | None) -> Classes | Quantities:
    """Without a `task`, it follows from `holds_classes`."""
    if task not in (None, "classification", "regression"):
        raise InputError(f'task must be "classification" or "regression", not {task!r:.80}.')
    if y.ndim > 2:
        raise InputError(f"y must have the shape (rows,) or (rows, targets), not {y.shape}.")
    is_one_column = y.size == len(y)
    if task == "classification" or (task is None and is_one_column and holds_classes(y.ravel())):
        return Classes.fit(_one_column(y))
    return Quantities.fit(y)


def holds_classes(y: Array) -> bool:
    """Whether y is text, has two values, or has a few whole numbers."""
    if y.dtype.kind not in "iuf":
        return True
    values = np.unique(real_array(y, "y"))
    is_few = len(values) <= min(_FEW_VALUES, len(y) // 2)
    return len(values) <= 2 or (is_few and not (values % 1).any())


def has_label(y: Any, target: Classes | Quantities | None = None) -> Bools:
    """For each row, whether no part of its target is missing. A fitted target's classes never are."""
    import pandas as pd

    cells = as_array(y)
    is_absent = pd.isna(cells)
    if cells.dtype.kind in "OU":
        texts = np.vectorize(canonical, otypes=[object])(cells)
        labels = set(texts[~is_absent].tolist())
        marks = missing_marks(labels) if target is None else set(filter(is_missing, labels))
        if isinstance(target, Classes):
            marks -= set(map(canonical, target.labels.tolist()))
        is_absent |= np.isin(texts, list(marks))
    return ~is_absent.any(axis=tuple(range(1, cells.ndim)))


def as_array(y: Any) -> Array:
    """y as an array, in which numbers are numbers even if they came as Python objects."""
    if str(getattr(y, "dtype", "")) == "category":  # It lists its values, so NA may be one.
        return as_array(np.array(list(map(as_declared, np.asarray(y, object))), object))
    try:
        y = np.asarray(y)
    except ValueError as error:
        raise InputError(f"The rows must all be of one length: {error}") from None
    if y.dtype == object and not any(isinstance(cell, str | bytes) for cell in y.flat):
        return np.array(y.tolist())
    return y


def _one_column(y: Array) -> Array:
    if y.ndim == 0 or y.size != len(y):
        raise InputError(f"Classes need one label for each row, but y has shape {y.shape}.")
    return y.ravel()


def _comparable(labels: Array) -> Array:
    if labels.dtype.kind == "f":
        return real_array(labels, "y")
    if labels.dtype.kind not in "OU":
        return labels
    texts = [label if isinstance(label, str) else canonical(label) for label in labels.tolist()]
    return np.array([unicodedata.normalize("NFC", text) for text in texts], object)


def _stripped(label: Any) -> Any:
    """A label that is no class as it stands may be one without the white space around it."""
    return label.strip() if isinstance(label, str) else label
