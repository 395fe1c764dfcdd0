"""The features and target of a table file, and of its test rows if it has any."""

from collections.abc import Collection, Iterable, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from wideqnn._arrays import Array, Bools
from wideqnn._data.cells import (
    MOST_PLACES,
    case_twins,
    is_missing,
    is_named_like_identifier,
    is_running,
    listed,
    missing_marks,
)
from wideqnn._data.columns import WHY_LEFT_OUT, Column, Kind
from wideqnn._data.conventions import Conventions
from wideqnn._data.features import fit_columns
from wideqnn._data.files.formats import Reading, open_table
from wideqnn._data.files.grid import Expected
from wideqnn._data.files.table import DataTable
from wideqnn._data.holdout import Labelled
from wideqnn._data.labels import MOST_CLASSES, find_task, read_target
from wideqnn._data.relations import Relations, Splitting, find_relations, relations_like
from wideqnn._data.roles import find_target, row_index
from wideqnn._data.scaling import bounds_without_outliers
from wideqnn._data.targets import Task
from wideqnn._errors import InputError

_FEWEST_ROWS = 4
_NOT_A_NUMBER = "Correct it, leave the column out with --drop, or name it with --target."


class Layout(NamedTuple):
    """What the user says about the tables. None is found from the file."""

    target: str | None = None
    drop: Sequence[str] = ()
    task: Task | None = None
    header: bool | None = None
    decimal: str | None = None
    sheet: str | None = None
    encoding: str | None = None
    keep: Sequence[str] = ()
    groups: str | None = None
    order: str | None = None
    shuffle: bool = False

    @property
    def reading(self) -> Reading:
        return Reading(self.header, self.decimal, self.sheet, self.encoding)


class Dataset(NamedTuple):
    """Rows that are not prepared yet. Without a header, the columns are labelled 1, 2, 3, …"""

    frame: pd.DataFrame  # The features: numbers with NaN where missing, and categories.
    y: Array
    target: str
    task: Task
    keep: list[Any]  # The columns that a share of the rows must not be judged on again.
    ignored: list[Any]  # The columns that were dropped or left out.
    places: list[int]  # Each feature's column in the table, and then the table's width.
    conventions: Conventions
    relations: Relations

    @property
    def X(self) -> Array:
        """The features' cells as one array."""
        return self.frame.to_numpy()

    @property
    def rows(self) -> Labelled:
        return Labelled(self.frame, self.y, self.relations)


def read_tables(
    data: str, test: str | None, layout: Layout
) -> tuple[Dataset, Dataset | None, list[str]]:
    """The rows, the test rows if any come with them, and notes on anything that was passed over."""
    table = open_table(data, layout.reading)
    target, dataset = _read_training_file(table, layout)
    if len(dataset.y) < _FEWEST_ROWS:
        raise InputError(
            f"{table.source} has {len(dataset.y)} rows; a forecast needs at least {_FEWEST_ROWS}."
        )
    _check_variety(dataset, table.source)
    table.notes += _notes_on_target(dataset)
    if test is not None or table.has_test_rows:
        columns = [column.cat for _, column in dataset.frame.select_dtypes("category").items()]
        categories = {category for column in columns for category in column.categories}
        other = open_table(test or data, layout.reading, Expected(table.header or (), categories))
        return dataset, _read_test_file(other, table, target, dataset), table.notes + other.notes
    return dataset, None, table.notes


def later_frame(
    table: DataTable,
    columns: Sequence[int],
    labels: list[Any],
    categories: Sequence[Collection[str] | None],
    conventions: Conventions | None,
    quantity: dict[int, str] | None = None,
) -> Any:
    """The features of a file to test or to predict, read as those of the training file were.

    `categories` has each column's training categories, or None for a column of numbers.
    `quantity` has the column and the label of a target whose numbers are to be read too.
    """
    features = zip(columns, labels, categories, strict=True)
    numeric = {column: label for column, label, own in features if own is None}
    _follow(table, numeric | (quantity or {}), conventions)
    cells = [
        table.numbers(column, _NOT_A_NUMBER) if own is None else _categories(table, column, own)
        for column, own in zip(columns, categories, strict=True)
    ]
    return _frame(cells, labels)


def _follow(table: DataTable, numeric: dict[int, Any], conventions: Conventions | None) -> None:
    """Settle how the columns of numbers are written. `numeric` gives each one's training label."""
    conventions = conventions or Conventions(".", None, {})
    trained = {
        column: conventions.notations[str(label)]
        for column, label in numeric.items()
        if str(label) in conventions.notations
    }
    table.settle_decimal(numeric, conventions.decimal, trained)
    for column, notation in trained.items():
        table.check_unit(column, notation)


def _frame(cells: list[Any], labels: list[Any]) -> Any:
    if all(isinstance(column, np.ndarray) for column in cells):
        # One block is much quicker for pandas than many columns.
        return pd.DataFrame(np.array(cells).T, columns=labels, copy=False)
    return pd.DataFrame(dict(zip(labels, cells, strict=True)))


def _categories(table: DataTable, column: int, known: Collection[str] | None = None) -> Any:
    """In a later file, a mark such as NA is a category if it is among the `known` ones."""
    texts = np.array(table.texts(column), object)
    distinct = set(texts)
    marks = (
        missing_marks(distinct) if known is None else set(filter(is_missing, distinct)) - set(known)
    )
    categories = pd.Index(sorted(map(str, distinct - marks)), dtype=object)
    return pd.Categorical.from_codes(categories.get_indexer(texts), categories)


def _read_training_file(table: DataTable, layout: Layout) -> tuple[int, Dataset]:
    kept = set(map(table.find, layout.keep))
    dropped = set(map(table.find, layout.drop))
    if both := kept & dropped:
        raise InputError(f"Both --keep and --drop name {table.describe(min(both))}.")
    named_target = None if layout.target is None else table.find(layout.target)
    groups = None if layout.groups is None else table.find(layout.groups)
    order = None if layout.order is None else table.find(layout.order)
    named = {column for column in (groups, order) if column is not None}
    if named_target in named:
        raise InputError("--groups and --order must name another column than --target does.")
    dropped.update(row_index(table, {*kept, *named, named_target}), named - kept)
    candidates = [column for column in range(len(table.columns)) if column not in dropped]
    if named_target is not None:
        target = named_target
    elif len(candidates) > 1:
        target = find_target(table, candidates)
    else:
        raise _no_features(table)
    kinds = {
        column: _kind(table, column, column in kept) for column in candidates if column != target
    }
    features = [column for column, kind in kinds.items() if kind not in WHY_LEFT_OUT]
    for column, kind in kinds.items():
        _note_if_left_out(table, column, kind)
    if not features:
        raise _no_features(table)

    are_numbers = list(map(table.holds_numbers, features))
    numeric = [column for column in features if table.holds_numbers(column)]
    may_be_quantity = layout.task != "classification" and table.holds_numbers(target)
    table.settle_decimal(numeric + [target] * may_be_quantity)
    labels = [table.labels[column] for column in features]
    cells: list[Any] = [
        table.numbers(column, _NOT_A_NUMBER) if is_number else _categories(table, column)
        for column, is_number in zip(features, are_numbers, strict=True)
    ]
    frame = _frame(cells, labels)
    notations = {}
    for column, label, own in zip(features, labels, cells, strict=True):
        if table.holds_numbers(column):
            notations[str(label)] = table.notation(column, own)
            if column not in kept:
                _check_not_running(table, column, own)
        elif column not in kept and column not in table.categorical:
            _check_spellings(table, column, own.categories)

    task = layout.task or find_task(table, target)
    y, is_labelled = read_target(table, target, task)
    if task == "regression":
        notations[str(table.labels[target])] = table.notation(target, y)
    frame = frame if is_labelled.all() else frame[is_labelled]
    keep = [
        label
        for column, label, is_number in zip(features, labels, are_numbers, strict=True)
        if column in kept or not is_number or is_named_like_identifier(str(label))
    ]

    # Columns that are no features may still say which rows belong together.
    others: dict[int, Kind] = dict.fromkeys(sorted(named.difference(features)), "identifier")
    others |= {column: kind for column, kind in kinds.items() if kind in ("identifier", "date")}
    whole = pd.concat([frame, _relating_cells(table, others, order, is_labelled)], axis=1)
    columns = fit_columns(frame, keep) + [Column(table.labels[c], others[c]) for c in others]
    splitting = Splitting(
        None if groups is None else table.labels[groups],
        None if order is None else table.labels[order],
        layout.shuffle,
    )
    relations = find_relations(whole, columns, splitting, [table.labels[c] for c in kept])
    for column, found in zip(features, relations.columns, strict=False):
        _note_if_left_out(table, column, found.kind)
    is_used = [column.is_used for column in relations.columns[: len(features)]]
    features = list(compress(features, is_used))
    if not features:
        raise _no_features(table)
    frame = frame if all(is_used) else frame.loc[:, is_used]
    used = {*features, target}
    return target, Dataset(
        frame,
        y,
        str(table.labels[target]),
        task,
        [label for label in keep if label in frame.columns],
        [label for column, label in enumerate(table.labels) if column not in used],
        [*features, len(table.columns)],
        Conventions(table.decimal or ".", layout.encoding, notations),
        relations._replace(columns=list(compress(relations.columns, is_used))),
    )


def _relating_cells(
    table: DataTable, columns: Iterable[int], order: int | None, rows: Bools
) -> Any:
    """A frame of the identifiers and times in these columns, of which one may give the `order`."""
    cells = {}
    for column in columns:
        if table.holds_dates(column):
            own = np.array([None if cell == "" else cell for cell in table.columns[column]])
        elif column == order and table.holds_numbers(column):
            own = table.numbers(column)
        else:
            own = np.array(table.texts(column), object)
        cells[table.labels[column]] = own[rows]
    return pd.DataFrame(cells, index=np.flatnonzero(rows))


def _no_features(table: DataTable) -> InputError:
    notes = "".join(f" {note}" for note in table.notes[:MOST_PLACES])
    return InputError(
        f"{table.source} has no feature columns: it needs at least one beside the target.{notes}"
    )


def _kind(table: DataTable, column: int, is_kept: bool) -> Kind:
    label = table.labels[column]
    cells = table.columns[column]
    if table.holds_dates(column):
        return "date"
    if table.holds_numbers(column) and not is_named_like_identifier(str(label)):
        is_empty = (
            np.isnan(cells).all()
            if cells.dtype != object
            else all(isinstance(cell, str) and is_missing(cell) for cell in cells)
        )
        return "empty" if is_empty else "number"
    kind = Column.fit(label, pd.Series(_categories(table, column)), is_kept).kind
    return "number" if kind == "text" and table.holds_numbers(column) else kind


def _note_if_left_out(table: DataTable, column: int, kind: Kind) -> None:
    if kind in WHY_LEFT_OUT:
        remedy = " To use it, pass --keep." if kind in ("identifier", "text") else ""
        table.notes.append(f"Left out {table.describe(column)}, as {WHY_LEFT_OUT[kind]}.{remedy}")


def _check_not_running(table: DataTable, column: int, values: Array) -> None:
    if is_running(values):
        raise InputError(
            f"In {table.source}, {table.describe(column)} is a running number. If it only counts "
            f"the rows, it can give their classes away: pass --drop {column + 1}. If it is a "
            f"feature, pass --keep {column + 1}."
        )


def _check_spellings(table: DataTable, column: int, categories: Collection[str]) -> None:
    if twins := case_twins(categories):
        texts = table.texts(column)
        rarer, usual = sorted(twins, key=texts.count)
        raise InputError(
            f"{table.place(texts.index(rarer), column)}: {rarer[:40]!r} differs from "
            f"{usual[:40]!r} only in case or punctuation. Spell them alike, or pass --keep "
            f"{column + 1} to keep them apart."
        )


def _read_test_file(table: DataTable, training: DataTable, target: int, train: Dataset) -> Dataset:
    columns = [*train.places[:-1], target]
    if table.is_sparse:
        table.add_zero_columns(training.header or ())
    if training.header and table.header:
        columns = [table.find(str(training.labels[column]), by_number=False) for column in columns]
    elif len(table.columns) != len(training.columns):
        raise InputError(
            f"{table.source} has {len(table.columns)} columns, but {training.source} has "
            f"{len(training.columns)}."
        )
    *features, target = columns
    labels = train.frame.columns.tolist()
    categories = [None if dtype.kind == "f" else dtype.categories for dtype in train.frame.dtypes]
    quantity = {target: train.target} if train.task == "regression" else {}
    frame = later_frame(table, features, labels, categories, train.conventions, quantity)
    known = np.unique(train.y) if train.task == "classification" else None
    y, is_labelled = read_target(table, target, train.task, known)
    names = [*train.relations.grouped_by, train.relations.ordered_by]
    relating = [column for column, label in enumerate(table.labels) if label in names]
    relations = relations_like(train.relations, _relating_cells(table, relating, None, is_labelled))
    return train._replace(frame=frame[is_labelled], y=y, relations=relations)


def _check_variety(data: Dataset, source: str) -> None:
    values = np.unique(data.y).tolist()
    if len(values) == 1:
        raise InputError(
            f"{source} has only one class or value, {listed(values)}, in the target column "
            f"{data.target!r}, so there is nothing to learn. Name another column with --target."
        )
    is_too_many = len(values) > MOST_CLASSES or len(values) == len(data.y) > _FEWEST_ROWS
    if data.task == "classification" and is_too_many:
        raise InputError(
            f"The target column {data.target!r} of {source} has {len(values):,} different labels in "
            f"{len(data.y):,} rows, too many for classes. Name another column with --target."
        )
    if not any(column.nunique() > 1 for _, column in data.frame.items()):
        raise InputError(
            f"{source} has the same features in every row, so there is nothing to learn."
        )


def _notes_on_target(data: Dataset) -> list[str]:
    if data.task == "regression":
        low, high = bounds_without_outliers(data.y)
        outliers = np.unique(data.y[(data.y < low) | (data.y > high)]).tolist()
        note = (
            f"The target has values far from the rest, {listed(outliers)}. If they mark missing "
            "targets, empty those cells."
        )
        return [note] * bool(outliers)
    labels, classes, counts = np.unique(data.y, return_inverse=True, return_counts=True)
    notes = [
        f"The class {label!r} has one row only. Is it misspelt?"
        for label in labels[counts == 1][:MOST_PLACES].tolist()
    ]
    notes += [
        f"Took {label!r} for a class. If it marks missing labels, empty those cells."
        for label in labels.tolist()
        if isinstance(label, str) and is_missing(label)
    ]
    for label, column in data.frame.items():
        # The first rows rule out nearly every column cheaply.
        if len(classes) >= 20 and len(set(column.array[:50])) <= len(labels) == column.nunique():
            pairs = np.unique([classes, column.factorize()[0]], axis=1)
            if pairs.shape[1] == len(labels):
                notes.append(
                    f"The column {label!r} only restates the target, so it gives the answer "
                    "away. Leave it out with --drop."
                )
    return notes
