"""A table's columns as the inputs of a circuit, coded as the training rows decided."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._checks import column_order, real_array
from wideqnn._data.cells import case_twins, counted, is_running, listed
from wideqnn._data.columns import MOST_CATEGORIES, WHY_LEFT_OUT, Column
from wideqnn._data.conventions import Conventions
from wideqnn._data.frames import (
    as_names,
    as_table,
    check_labels,
    has_only_floats,
    is_frame,
    labels_of,
)
from wideqnn._data.scaling import Scaling
from wideqnn._errors import InputError


@dataclass(frozen=True, eq=False)
class Features:
    """Turns rows into inputs. A model file stores exactly these fields.

    An array must hold finite numbers. A DataFrame may also hold categories and missing cells.
    """

    columns: list[Column]  # Every column of the training table, including those left out.
    fill: Floats  # For each input, the value that stands in for a missing cell.
    scaling: Scaling | None  # None leaves the numbers as they are.
    circuit_inputs: list[str] | None = None  # The circuit's names for its inputs, once known.
    conventions: Conventions | None = None  # How the file was written, if `wideqnn train` read one.

    @classmethod
    def fit(
        cls,
        X: Any,
        *,
        rescale: bool = True,
        keep: Collection[str | int] = (),
        columns: list[Column] | None = None,
    ) -> "Features":
        """Learn the coding from training rows. The columns in `keep` are never left out.

        `columns` says what each column holds, if that is known already.
        """
        if not isinstance(rescale, bool | np.bool_):
            raise InputError(f"rescale must be True or False, not {rescale!r:.80}.")
        X = X if is_frame(X) else _matrix(X)
        if columns is None:
            columns = fit_columns(X, keep)
        if not len(X):
            raise InputError("X has no rows.")
        if not any(column.is_used for column in columns):
            reasons = "".join(f" {note}" for note in _left_out(columns))
            raise InputError(f"X has no column that can be a feature.{reasons}")
        inputs = cls(columns, np.empty(0), None).read(X)
        is_indicator = np.array([c.kind == "category" for c in columns for _ in c.input_names])
        fill = _statistics(inputs, "median")
        # A missing category becomes the training share of each, which favours none of them.
        fill[is_indicator] = _statistics(inputs[:, is_indicator], "mean")
        if not rescale:
            return cls(columns, fill, None)
        scaling = Scaling.fit(
            np.where(np.isnan(inputs), np.where(is_indicator, fill.round(), fill), inputs)
        )
        # Its own spread would make a rare category a huge angle, so any two are put 2 apart.
        widths = np.array([len(c.input_names) for c in columns for _ in c.input_names])
        is_indicator &= np.isfinite(scaling.spread)
        scaling = replace(
            scaling,
            low=np.where(is_indicator, 0.0, scaling.low),
            high=np.where(is_indicator, 1.0, scaling.high),
            centre=np.where(is_indicator, fill, scaling.centre),
            spread=np.where(
                is_indicator, np.where(widths > 1, math.sqrt(0.5), 0.5), scaling.spread
            ),
        )
        return cls(columns, fill, scaling)

    def for_circuit(self, input_names: Sequence[str]) -> "Features":
        """The coding for a circuit with these inputs, matched by name if they bear the columns'."""
        if len(input_names) != self.num_inputs:
            changes = _left_out(self.columns) + [
                f"The column {column.name!r} gives one for each of its {width} categories."
                for column in self.columns
                if (width := len(column.input_names)) > 1
            ]
            raise InputError(
                f"The circuit reads {len(input_names)} inputs, but the data has {self.num_inputs} "
                f"features. {' '.join(changes[:5])}".strip()
            )
        column_order(self.input_names or [], list(input_names))  # It refuses a partial match.
        return replace(self, circuit_inputs=list(input_names))

    @property
    def num_inputs(self) -> int:
        return len(self.fill)

    @property
    def is_numeric(self) -> bool:
        """Whether every training column held numbers and is used."""
        return all(column.kind == "number" for column in self.columns)

    @property
    def names(self) -> list[str] | None:
        """The names of all the training columns, or None if they had none."""
        names = [column.name for column in self.columns if isinstance(column.name, str)]
        return names if len(names) == len(self.columns) else None

    @property
    def input_names(self) -> list[str] | None:
        """The name of each input in the order of the columns, or None if those had no names."""
        if self.names is None:
            return None
        return [str(name) for column in self.columns for name in column.input_names]

    @property
    def used_columns(self) -> list[str | int]:
        """The columns that give inputs, by name or, for an array, by index."""
        return [
            index if column.name is None else column.name
            for index, column in enumerate(self.columns)
            if column.is_used
        ]

    @property
    def ignored_columns(self) -> list[Any]:
        return [column.name for column in self.columns if not column.is_used]

    @property
    def order(self) -> list[int] | None:
        """Which input each of the circuit's reads, or None if they are matched by position."""
        return column_order(self.input_names or [], self.circuit_inputs or [])

    def filled(self, X: Any) -> Floats:
        """The inputs for these rows before they are scaled, in the order of the columns."""
        inputs = self.read(as_table(X))
        return np.where(np.isnan(inputs), self.fill, inputs)

    def standardised(self, X: Any) -> Floats:
        """The inputs for these rows, (n, num_inputs), in the order of the columns."""
        return self.filled(X) if self.scaling is None else self.scaling(self.filled(X))

    def __call__(self, X: Any) -> Floats:
        """The inputs for these rows, (n, num_inputs), in the circuit's order."""
        return np.ascontiguousarray(self.standardised(X)[:, self.order or slice(None)])

    def notes_on_columns(self) -> list[str]:
        """Sentences for the user on columns that were left out, or whose categories look alike."""
        return _left_out(self.columns) + [
            f"The column {column.name!r} has the categories {listed(twins)}, which are kept apart. "
            "If they are one, spell them alike."
            for column in self.columns
            if (twins := case_twins(column.categories))
        ]

    def notes_on_running_numbers(self, X: Any, keep: Collection[str | int]) -> list[str]:
        """Sentences for the user on a training frame's features that may only count its rows."""
        if not is_frame(X):
            return []
        names = [name for column in self.columns for name in column.input_names]
        kept = as_names(keep)
        return [
            f"The column {name!r} is a running number. If it only counts the rows, drop it, as it "
            "can give their classes away. If it is a feature, name it in keep."
            for name, values in zip(names, self.read(X).T, strict=True)
            if is_running(values) and name not in kept
        ]

    def notes_on_cells(self, X: Any) -> list[str]:
        """Sentences for the user on the cells of these rows that are filled in."""
        if not is_frame(X):
            return []
        notes = []
        missing = {}
        counts = np.isnan(self.read(X)).sum(axis=0).tolist()
        first_input = 0
        used = [column for column in self.columns if column.is_used]
        for column, place in zip(used, self._places(X), strict=True):
            count = counts[first_input]
            first_input += len(column.input_names)
            is_doubtful = count and column.kind == "category"
            if is_doubtful and len(unknown := column.unknown_categories(X.iloc[:, place])):
                count -= len(unknown)
                known = "the categories of the training rows"
                if len(column.categories) == MOST_CATEGORIES:
                    known = f"its {MOST_CATEGORIES} commonest categories"
                notes.append(
                    f"Took {counted(len(unknown), 'cell')} of column {column.name!r} for "
                    f"missing, as {known} do not include {listed(dict.fromkeys(unknown))}."
                )
            if count:
                missing[column.name] = count
        if missing:
            cells = counted(sum(missing.values()), "missing cell")
            notes.insert(0, f"Filled {cells} in {_name_columns(list(missing))}.")
        return notes

    def notes_on_outliers(self, X: Any) -> list[str]:
        """Sentences for the user on the values of the training rows that are drawn in."""
        if self.scaling is None or self.scaling.knots is None:
            return []
        opening = "Drew in {}, far from the other values,"
        return self._notes_beyond(X, self.scaling.low, self.scaling.high, opening)

    def notes_on_range(self, X: Any) -> list[str]:
        """Sentences for the user on values of new rows that are far beyond the training range."""
        if self.scaling is None:
            return []
        low, high = self.scaling.training_range()
        widths = self.scaling.high - self.scaling.low
        opening = "Clipped {}, far outside the training range,"
        return self._notes_beyond(X, low - widths, high + widths, opening)

    def _notes_beyond(self, X: Any, low: Floats, high: Floats, opening: str) -> list[str]:
        assert self.scaling is not None
        inputs = self.read(X)
        with np.errstate(over="ignore"):
            excess = np.fmax(low - inputs, inputs - high)
        is_clipped = (excess > 0) & np.isfinite(self.scaling.spread)
        if not is_clipped.any():
            return []
        names = [name for column in self.columns for name in column.input_names]
        clipped = np.flatnonzero(is_clipped.any(axis=0)).tolist()
        columns = _name_columns(
            [index + 1 if names[index] is None else names[index] for index in clipped]
        )
        example = inputs[is_clipped][excess[is_clipped].argmax()]
        cells = counted(int(is_clipped.sum()), "cell")
        return [f"{opening.format(cells)} in {columns}. The furthest was {example:g}."]

    def read(self, X: Any) -> Floats:
        """The inputs in the order of the columns, before they are filled and scaled."""
        if is_frame(X):
            used = [column for column in self.columns if column.is_used]
            places = self._places(X)
            if all(column.kind == "number" for column in used) and has_only_floats(X):
                inputs = X.to_numpy()[:, places]  # This is much quicker for many columns.
                if not np.isinf(inputs).any():
                    return inputs
            pairs = zip(used, places, strict=True)
            return np.hstack([column.read(X.iloc[:, place]) for column, place in pairs])
        if not self.is_numeric:
            import pandas as pd

            if (cells := np.asarray(X, object)).ndim != 2:
                raise InputError(f"X must be a DataFrame, or rows of cells, not {X!r:.80}.")
            frame = pd.DataFrame(cells)
            self._check_width(frame.shape[1])
            return self.read(frame.set_axis([column.name for column in self.columns], axis=1))
        X = _matrix(X)
        self._check_width(X.shape[1])
        return X

    def _places(self, frame: Any) -> list[int]:
        """Where each column that is used stands in the frame."""
        labels = labels_of(frame)
        used = [column for column in self.columns if column.is_used]
        names = [column.name for column in self.columns]
        is_named = all(isinstance(label, str) for label in labels)
        # Other labels count too, unless they are just the 0, 1, 2, … that pandas makes up.
        is_labelled = labels != list(range(len(labels))) and not set(labels).isdisjoint(names)
        if (is_named and self.names is not None) or is_labelled or set(labels) == set(names):
            check_labels(labels, names, [column.name for column in used])
            place = {label: index for index, label in enumerate(labels)}
            return [place[column.name] for column in used]
        self._check_width(len(labels))
        order = column_order(labels, self.circuit_inputs or []) or range(len(labels))
        return [place for column, place in zip(self.columns, order, strict=True) if column.is_used]

    def _check_width(self, width: int) -> None:
        if width != len(self.columns):
            raise InputError(
                f"X has {width} features, but the training rows had {len(self.columns)}."
            )


def _statistics(inputs: Floats, strategy: Literal["mean", "median"]) -> Floats:
    """What scikit-learn's imputer fills each column with."""
    if not np.isnan(inputs).any():  # Its import and its masked arrays take long.
        return getattr(np, strategy)(inputs, axis=0)
    from sklearn.impute import SimpleImputer

    return SimpleImputer(strategy=strategy, keep_empty_features=True).fit(inputs).statistics_


def _matrix(X: Any) -> Floats:
    X = real_array(X, "X")
    if X.ndim != 2:
        raise InputError(f"X must have the shape (rows, features), not {X.shape}.")
    return X


def fit_columns(X: Any, keep: Collection[str | int]) -> list[Column]:
    """What each column of a DataFrame or an array holds."""
    if not is_frame(X):
        return [Column(None)] * _matrix(X).shape[1]
    labels = labels_of(X)
    check_labels(labels, labels, labels)
    keep = set(as_names(keep))
    if unknown := sorted(keep - set(labels), key=str):
        raise InputError(f"keep names {listed(unknown)}, but X has the columns {listed(labels)}.")
    pairs = zip(labels, X.items(), strict=True)
    return [Column.fit(label, series, label in keep) for label, (_, series) in pairs]


def _name_columns(names: list[Any]) -> str:
    return f"column{'s' * (len(names) > 1)} {listed(names)}"


def _left_out(columns: list[Column]) -> list[str]:
    return [
        f"Left out the column {column.name!r}, as {WHY_LEFT_OUT[column.kind]}."
        for column in columns
        if not column.is_used
    ]
