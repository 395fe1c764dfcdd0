"""Finding which rows of a table depend on each other: its groups, its order and its copies."""

from collections.abc import Collection
from contextlib import suppress
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from wideqnn._arrays import Array, Bools, Floats, Ints
from wideqnn._checks import real_array
from wideqnn._data.cells import canonical, is_date, is_missing, is_named_like_identifier, listed
from wideqnn._data.columns import Column
from wideqnn._data.dates import time_ranks
from wideqnn._data.duplicates import originals
from wideqnn._data.frames import as_names, is_frame, labels_of
from wideqnn._data.split import SplitKind, Splitter
from wideqnn._errors import InputError

# With fewer values, a column such as "type_id" is a category, and could not fill five folds.
_FEWEST_VALUES = 5

Label = str | int


class Splitting(NamedTuple):
    """What the user says about the rows. `groups` and `order` are a column's name, or an array.

    If nothing is said, the table's identifiers and dates tell. `shuffle` says that they do not.
    """

    groups: Any = None
    order: Any = None
    shuffle: bool = False

    def take(self, rows: Ints | Bools, count: int) -> "Splitting":
        """The same for these of the table's `count` rows."""
        groups, order = (
            part if part is None or _is_label(part) else _series(part, name, count).iloc[rows]
            for name, part in (("groups", self.groups), ("order", self.order))
        )
        return Splitting(groups, order, self.shuffle)


class Relations(NamedTuple):
    """What was found about a table. It stands in for a `Splitting`, so nothing is judged twice."""

    splitter: Splitter
    columns: list[Column]  # Those that group or order the rows are left out, unless they are kept.
    grouped_by: list[Label]
    ordered_by: Label | None
    group_names: Array | None = None  # Each row's cell in the first of `grouped_by`, as text.

    def take(self, rows: Ints | Bools, count: int) -> "Relations":
        """The same for these of the table's `count` rows."""
        names = None if self.group_names is None else self.group_names[rows]
        return self._replace(splitter=self.splitter.take(rows), group_names=names)

    def rows_in_groups_of(self, other: "Relations") -> int:
        """How many of these rows belong to a group that the other rows have too."""
        if self.group_names is None or other.group_names is None:
            return 0
        known = {name for name in other.group_names if not is_missing(name)}
        return sum(name in known for name in self.group_names)


def find_relations(
    X: Any, columns: list[Column], splitting: Splitting, keep: Collection[Label] = ()
) -> Relations:
    """`columns` say what each column of X holds. One in `keep` is never taken for an identifier."""
    groups, order, shuffle = splitting
    keep = as_names(keep)
    if not len(X):
        raise InputError("X has no rows.")
    if not isinstance(shuffle, bool | np.bool_):
        raise InputError(f"shuffle must be True or False, not {shuffle!r:.80}.")
    if shuffle and (groups is not None or order is not None):
        raise InputError(
            "shuffle says that the rows are independent, so it does not go with groups or order."
        )
    table, levels = _with_index(X)
    units = times = ordered_by = None
    grouped_by: list[Label] = []
    if groups is not None:
        units = _codes(_named_or_given(table, groups, "groups"))
        grouped_by = [groups] if _is_label(groups) else []
    if order is not None:
        ordered_by = order if _is_label(order) else None
        name = "order" if ordered_by is None else f"the column {order!r}"
        times = time_ranks(_named_or_given(table, order, "order"), name)
    if groups is None and order is None and not shuffle and is_frame(X):
        units, grouped_by = _repeated_identifiers(table, columns + levels, keep)
        times, ordered_by = _dates(table, columns + levels)

    kind: SplitKind = "groups" if units is not None else "order" if times is not None else "random"
    columns = [_with_role(column, grouped_by, ordered_by, keep) for column in columns]
    copies = originals(_one_number_for_each_cell(X, columns))
    units = times if units is None else units
    if units is None:
        units = copies
    elif _can_be_split(joined := _joined(units, copies)):
        units = joined
    splitter = Splitter(units, times, kind)
    return Relations(splitter, columns, grouped_by, ordered_by, _group_names(table, grouped_by))


def relations_like(training: Relations, X: Any) -> Relations:
    """For test rows that came apart, by the columns that group or order the training rows."""
    X, _ = _with_index(X)
    labels = labels_of(X) if is_frame(X) else []
    splitter = Splitter(np.arange(len(X)))
    if names := [name for name in training.grouped_by if name in labels]:
        units = reduce(_joined, (_codes(_named_or_given(X, name, "groups")) for name in names))
        splitter = Splitter(units, None, "groups")
    elif training.splitter.kind == "order":
        times = splitter.units  # Rows without readable dates are taken to be in order.
        if training.ordered_by in labels:
            with suppress(InputError):
                times = time_ranks(_named_or_given(X, training.ordered_by, "order"), "order")
        splitter = Splitter(times, times, "order")
    group_names = _group_names(X, training.grouped_by)
    return training._replace(splitter=splitter, group_names=group_names)


def _with_index(X: Any) -> tuple[Any, list[Column]]:
    """A frame with the named or dated levels of its index as further columns, and what those hold."""
    if not is_frame(X):
        return X, []
    levels = []
    for number, name in enumerate(X.index.names):
        cells = X.index.get_level_values(number)
        held = cells.inferred_type
        has_dates = held.startswith(("date", "time", "period"))
        has_dates = has_dates or (held == "string" and all(map(is_date, map(str, cells))))
        label = "index" if name is None else str(name)
        if (has_dates or name is not None) and label not in labels_of(X):
            X = X.assign(**{label: cells})
            levels.append(Column(label, "date" if has_dates else "identifier"))
    return X, levels


def _group_names(X: Any, grouped_by: list[Label]) -> Array | None:
    if not grouped_by or not is_frame(X) or grouped_by[0] not in labels_of(X):
        return None
    cells = _named_or_given(X, grouped_by[0], "groups")
    return np.where(cells.isna(), "", np.array(list(map(canonical, cells)), object))


def _with_role(
    column: Column, grouped_by: list[Label], ordered_by: Label | None, keep: list[Label]
) -> Column:
    if column.name is None or column.name in keep:
        return column
    if column.name == ordered_by:
        return Column(column.name, "date")
    return Column(column.name, "identifier") if column.name in grouped_by else column


def _repeated_identifiers(
    frame: Any, columns: list[Column], keep: list[Label]
) -> tuple[Ints | None, list[Label]]:
    """The groups that the identifiers make, and their names.

    Two that cut across each other would join all the rows, and then only the finer one counts.
    """
    found = {}
    for column, (_, cells) in zip(columns, frame.items(), strict=True):
        is_named_so = is_named_like_identifier(str(column.name)) and column.name not in keep
        if is_named_so and column.kind != "date" and not _has_fractions(cells):
            codes = _codes(cells)
            if _FEWEST_VALUES <= len(np.unique(codes)) < len(codes):
                found[column.name] = codes
    units = None
    names: list[Any] = []
    for name in sorted(found, key=lambda name: -len(np.unique(found[name]))):
        joined = found[name] if units is None else _joined(units, found[name])
        if units is None or _can_be_split(joined):
            units = joined
            names.append(name)
    return units, names


def _dates(frame: Any, columns: list[Column]) -> tuple[Ints | None, Label | None]:
    """The ranks and the name of the column of dates that the rows are sorted by, or of the first."""
    found = []
    for column, (_, cells) in zip(columns, frame.items(), strict=True):
        if column.kind == "date" and cells.nunique() >= _FEWEST_VALUES:
            found.append((time_ranks(cells, f"the column {column.name!r}"), column.name))
    in_order = [each for each in found if (np.diff(each[0]) >= 0).all()]
    return (in_order or found)[0] if found else (None, None)


def _has_fractions(cells: Any) -> bool:
    return cells.dtype.kind == "f" and bool((cells.dropna() % 1 > 0).any())


def _codes(cells: Any) -> Ints:
    """A number for each different cell. Each missing cell gets one of its own."""
    import pandas as pd

    codes, distinct = pd.factorize(cells)
    texts = [None if is_missing(text) else text for text in map(canonical, distinct)]
    codes = pd.factorize(np.array([*texts, None], object))[0][codes]  # A missing cell's is −1.
    return np.where(codes < 0, len(texts) + np.arange(len(codes)), codes)


def _joined(first: Ints, second: Ints) -> Ints:
    """The groups in which rows are linked by a shared number in either array."""
    offset = first.max() + 1
    size = offset + second.max() + 1
    links = coo_array((np.ones(len(first)), (first, offset + second)), (size, size))
    return connected_components(links, directed=False)[1][first]


def _can_be_split(units: Ints) -> bool:
    return 2 * np.bincount(units).max() <= len(units)


def _one_number_for_each_cell(X: Any, columns: list[Column]) -> Floats:
    """The columns that are used, with one number for a category, and infinity where it is missing."""
    if not is_frame(X):
        return real_array(X, "X")
    numbers = [np.zeros(len(X))]
    for column, (_, cells) in zip(columns, X.items(), strict=True):
        if column.is_used:
            inputs = column.read(cells)
            numbers.append(inputs @ np.arange(1, inputs.shape[1] + 1))
    return np.nan_to_num(np.transpose(numbers), nan=np.inf)


def _is_label(part: Any) -> bool:
    return isinstance(part, str | int | np.integer)


def _named_or_given(X: Any, part: Any, name: str) -> Any:
    """The pandas Series that the argument `name` stands for."""
    if not _is_label(part):
        return _series(part, name, len(X))
    if not is_frame(X):
        raise InputError(
            f"{name} names the column {part!r}, but X is no DataFrame. Give an array with a value "
            "for each row."
        )
    if part not in (labels := labels_of(X)):
        raise InputError(f"{name} names {part!r}, but X has the columns {listed(labels)}.")
    return X.iloc[:, labels.index(part)]


def _series(part: Any, name: str, count: int) -> Any:
    import pandas as pd

    if np.shape(part) != (count,):
        raise InputError(
            f"{name} must be a column's name, or have a value for each of the {count:,} rows, but "
            f"it has shape {np.shape(part)}."
        )
    return pd.Series(part)
