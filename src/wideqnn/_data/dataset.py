"""Features and targets, from a bundled set or a table, split into training and test rows."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from wideqnn._arrays import Array, Floats
from wideqnn._checks import column_order
from wideqnn._data.duplicates import originals
from wideqnn._data.numbers import parse_all
from wideqnn._data.table import Table, read_table
from wideqnn._data.targets import holds_classes
from wideqnn._errors import InputError

BUNDLED = ("breast_cancer", "wine", "iris", "digits", "diabetes")
_TEST_SHARE = 0.25
_MOST_CLASSES = 200
_FEWEST_ROWS = 4
_MISSING = ("na", "n/a", "#n/a", "nan", "null", "?")


class Layout(NamedTuple):
    """What the user says about the tables. None is found from the file."""

    target: str | None = None
    drop: Sequence[str] = ()
    classify: bool | None = None
    header: bool | None = None
    decimal: str | None = None
    sheet: str | None = None
    encoding: str | None = None


class Dataset(NamedTuple):
    X: Floats
    y: Array  # numbers, or the text of labels
    features: list[str]
    target: str
    classify: bool
    named: bool  # whether the names are the file's own
    places: list[int]  # each feature's column in the table, then how many that has

    def take(self, rows: Array) -> "Dataset":
        return self._replace(X=self.X[rows], y=self.y[rows])

    def arranged(self, names: list[str]) -> "Dataset":
        """With the features in this order, if these are their names."""
        if not self.named or (order := column_order(self.features, names)) is None:
            return self
        places = [self.places[index] for index in (*order, -1)]
        return self._replace(X=self.X[:, order], features=names, places=places)


def load(
    data: str, test: str | None, layout: Layout, seed: int
) -> tuple[Dataset, Dataset, list[str]]:
    """The training rows, the test rows, and notes on anything that was passed over."""
    table = _open(data, layout)
    target = len(table.names) - 1 if layout.target is None else table.find(layout.target)
    dropped = {target, *map(table.find, layout.drop), *_row_index(table)}
    features = [column for column in range(len(table.names)) if column not in dropped]
    if not features:
        raise InputError(
            f"{table.source} has no feature columns: it needs at least one beside the target."
        )
    classify, numeric = _kind_of_target(table, target, layout.classify)
    train = _extract(table, features, target, classify, numeric)
    if len(train.y) < _FEWEST_ROWS:
        raise InputError(
            f"{table.source} has {len(train.y)} rows; a forecast needs at least {_FEWEST_ROWS}."
        )
    _check_variety(train, table.source)
    if classify:
        labels, counts = np.unique(train.y, return_counts=True)
        table.notes += [
            f"The class {label!r} has one row only. Is it misspelt?"
            for label in labels[counts == 1][:5].tolist()
        ]
        table.notes += [
            f"Took {label!r} for a class. If it marks missing labels, remove those rows."
            for label in labels.tolist()
            if str(label).casefold() in _MISSING
        ]
    if test is None:
        train, held_out = _split(train, seed)
        _check_variety(train, f"The training share of {table.source}")
        return train, held_out, table.notes
    other = _open(test, layout)
    *columns, other_target = _matching_columns(table, other, [*features, target])
    held_out = _extract(other, columns, other_target, classify, numeric)
    if classify and not (known := np.isin(held_out.y, train.y)).all():
        row = int(np.argmin(known))
        raise InputError(
            f"{other.place(row, other_target)}: the class {other.columns[other_target][row]!r} "
            f"does not occur in {table.source}."
        )
    return train, held_out, table.notes + other.notes


def plain_labels(labels: Array) -> list[Any]:
    """As Python values, with whole numbers as the file most likely wrote them."""
    is_whole = labels.dtype.kind == "f" and not (labels % 1).any()
    return [int(label) for label in labels] if is_whole else list(labels.tolist())


def load_rows(
    data: str, names: list[str] | None, count: int, places: list[int] | None, layout: Layout
) -> tuple[Floats, list[str]]:
    """A model's features from a table, and notes for the user. They are found by name where both
    have names, or by their `places` in a table as wide as the training one."""
    table = _open(data, layout)
    if names is not None and table.has_header:
        columns = [table.find(name, by_number=False) for name in names]
    elif places and places[-1] == len(table.names) and layout.target is None and not layout.drop:
        columns = places[:-1]
    else:
        target = [] if layout.target is None else [table.find(layout.target)]
        dropped = {*target, *map(table.find, layout.drop), *_row_index(table)}
        columns = [column for column in range(len(table.names)) if column not in dropped]
        if len(columns) == count + 1 and not target:
            table.notes.append(
                f"Took the last column of {table.source} for the target, not a feature."
            )
            columns.pop()
        if len(columns) != count:
            raise InputError(
                f"{table.source} has {len(columns)} feature columns, but the model reads "
                f"{count}. See --drop."
            )
    return np.column_stack([table.numbers(column) for column in columns]), table.notes


def _open(name: str, layout: Layout) -> Table:
    if name in BUNDLED and not Path(name).is_file():
        from sklearn import datasets

        bundle = getattr(datasets, f"load_{name}")()
        columns = [
            list(map(repr, column)) for column in (*bundle.data.T.tolist(), bundle.target.tolist())
        ]
        lines = range(1, len(bundle.data) + 1)
        return Table(
            name, [*map(str, bundle.feature_names), "target"], True, lines, list(columns), ".", []
        )
    if not Path(name).exists():
        raise InputError(
            f"There is no file {name}. Give a table's path, or one of {', '.join(BUNDLED)}."
        )
    return read_table(Path(name), layout.header, layout.decimal, layout.sheet, layout.encoding)


def _row_index(table: Table) -> list[int]:
    """The unnamed first column that pandas and R write, which would leak the order of the rows."""
    cells = table.columns[0]
    if table.names[0] not in ("", "Unnamed: 0", "__index_level_0__"):
        return []
    if (parse_all(cells, table.decimal) % 1 > 0).any():
        return []
    table.notes.append(
        f"Took the unnamed first column of {table.source} for row names, not a feature."
    )
    return [0]


def _kind_of_target(table: Table, column: int, classify: bool | None) -> tuple[bool, bool]:
    """Whether the target holds classes, and whether it holds numbers."""
    table.check_filled(column)
    values = parse_all(table.columns[column], table.decimal)
    numbers = np.isfinite(values)
    if classify is not None:
        return classify, not classify or bool(numbers.all())
    if numbers.mean() >= 0.5:
        return holds_classes(values[numbers]), True
    spellings: dict[str, str] = {}
    for row, label in enumerate(table.columns[column]):
        if spellings.setdefault(label.casefold(), label) != label:
            raise InputError(
                f"{table.place(row, column)}: {label!r} differs from "
                f"{spellings[label.casefold()]!r} only "
                "in case. Spell them alike, or pass --task classification to keep them apart."
            )
    return True, False


def _extract(
    table: Table, features: list[int], target: int, classify: bool, numeric: bool
) -> Dataset:
    remedy = "Correct it, leave the column out with --drop, or name it with --target."
    X = np.column_stack([table.numbers(column, remedy) for column in features])
    table.check_filled(target)
    remedy = "Correct it, or pass --task classification if it is a label."
    y = table.numbers(target, remedy) if numeric else np.array(table.columns[target])
    return Dataset(
        X,
        y,
        [table.names[column] for column in features],
        table.names[target],
        classify,
        table.has_header,
        [*features, len(table.names)],
    )


def _matching_columns(train: Table, test: Table, columns: list[int]) -> list[int]:
    if train.has_header and test.has_header and train.names != test.names:
        missing = [
            train.names[c]
            for c in columns
            if train.names[c].casefold() not in map(str.casefold, test.names)
        ]
        if missing:
            raise InputError(
                f"{test.source} has no column {missing[0]!r}, which {train.source} has."
            )
        return [test.find(train.names[column]) for column in columns]
    if len(test.names) != len(train.names):
        raise InputError(
            f"{test.source} has {len(test.names)} columns, but {train.source} has {len(train.names)}."
        )
    return columns


def _check_variety(data: Dataset, source: str) -> None:
    values = np.unique(data.y)
    if len(values) == 1:
        raise InputError(
            f"{source} has only one class or value, {values[0].item()!r}, in the target column "
            f"{data.target!r}, so there is nothing to learn. Name another column with --target."
        )
    if data.classify and (len(values) > _MOST_CLASSES or len(values) == len(data.y) > _FEWEST_ROWS):
        raise InputError(
            f"The target column {data.target!r} of {source} has {len(values):,} different labels in "
            f"{len(data.y):,} rows, too many for classes. Name another column with --target."
        )
    if not np.ptp(data.X, axis=0).any():
        raise InputError(
            f"{source} has the same features in every row, so there is nothing to learn."
        )


def _split(data: Dataset, seed: int) -> tuple[Dataset, Dataset]:
    """Hold out a share of each class, never a class's last row. Copies go with their original."""
    rng = np.random.default_rng(seed)
    groups = (
        np.unique(data.y, return_inverse=True)[1] if data.classify else np.zeros(len(data.y), int)
    )
    held, first = np.zeros(len(groups), bool), originals(data.X)
    is_original = first == np.arange(len(first))
    for group in range(groups.max() + 1):
        rows = rng.permutation(np.flatnonzero((groups == group) & is_original))
        held[rows[: int(len(rows) * _TEST_SHARE + 0.5)]] = True
    if not held.any():
        raise InputError("There are too few rows to hold any out. Give test rows with --test.")
    return data.take(~held[first]), data.take(held[first])
