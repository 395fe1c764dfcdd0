"""A fitted model's features, found in a table file that it is to predict."""

from collections.abc import Collection
from typing import Any, Protocol

from wideqnn._arrays import Array
from wideqnn._data.cells import is_missing, is_named_like_identifier, is_running
from wideqnn._data.dataset import Layout, later_frame
from wideqnn._data.features import Features
from wideqnn._data.files.formats import open_table
from wideqnn._data.files.grid import Expected
from wideqnn._data.files.table import DataTable
from wideqnn._data.frames import as_names
from wideqnn._data.labels import known_label
from wideqnn._data.numbers import is_number
from wideqnn._data.roles import rough_numbers, row_index
from wideqnn._data.targets import Classes, Quantities
from wideqnn._errors import InputError

_FEWEST_RUNNING = 3


class Fitted(Protocol):
    """What a fitted estimator knows of its training table."""

    features_: Features
    target_: Classes | Quantities
    table_places_: list[int] | None
    keep: Collection[str | int]


def load_rows(data: str, model: Fitted, layout: Layout) -> tuple[Any, list[str]]:
    """A DataFrame of the model's features, and notes for the user.

    Columns are found by name where the model and the table both have names. Otherwise they are
    found by their places in a table as wide as the training one, or taken in order.
    """
    features = model.features_
    used = [index for index, column in enumerate(features.columns) if column.is_used]
    names = [features.columns[index].name for index in used]
    inputs = features.circuit_inputs or []
    categories = {category for column in features.columns for category in column.categories}
    encoding = features.conventions.encoding if features.conventions else None
    expected_names = [str(name) for name in names if features.names]
    expected = Expected(expected_names, categories, encoding, needs_every_row=True)
    table = open_table(data, layout.reading, expected)
    if table.is_sparse:
        table.add_zero_columns(features.names or ())
    if features.names is not None and table.header is not None:
        columns = [table.find(str(name), by_number=False) for name in names]
    elif features.is_numeric and _has_any(table, inputs):  # The circuit names its inputs.
        columns = [table.find(name, by_number=False) for name in inputs]
    else:
        columns = _by_position(table, model, layout)
        columns = [columns[index] for index in used]
    if None in names:  # The model was fitted to an array, so messages name the table's columns.
        names = [column + 1 for column in columns]
    known = [features.columns[index].categories or None for index in used]
    return later_frame(table, columns, names, known, features.conventions), table.notes


def _has_any(table: DataTable, names: list[str]) -> bool:
    return not set(map(str.casefold, names)).isdisjoint(map(str.casefold, table.header or ()))


def _by_position(table: DataTable, model: Fitted, layout: Layout) -> list[int]:
    """The table's column for each of the model's."""
    features = model.features_
    places = model.table_places_
    labels = model.target_.labels if isinstance(model.target_, Classes) else None
    count = len(features.columns)
    kept = set(map(table.find, layout.keep))
    target = table.target if layout.target is None else table.find(layout.target)
    is_described = layout.target is not None or layout.drop
    row_names = row_index(table, kept)
    # Row names can make up the training table's width, in place of the target.
    is_as_trained = (
        places and places[-1] == len(table.columns) and set(row_names).isdisjoint(places)
    )
    if places and is_as_trained and not is_described:
        columns = places[:-1]
        spare = sorted(set(range(len(table.columns))) - set(columns))
    else:
        dropped = {target, *map(table.find, layout.drop), *row_names}
        columns = [column for column in range(len(table.columns)) if column not in dropped]
        may_end_with_target = target is None and _ends_with_spare(places, len(table.columns))
        spare = [columns.pop()] if len(columns) == count + 1 and may_end_with_target else []
        if len(columns) != count:
            remedy = "Leave the others out with --drop."
            if len(columns) < count:
                remedy = "Add the others, with NA in cells that are missing."
            raise InputError(
                f"{table.source} has {len(columns)} feature columns, but the model reads {count}. "
                f"{remedy}"
            )
    _check_empty_columns(table, columns, places or [*range(count), count + 1])
    if table.header and layout.header is None:
        _check_header(table, columns, features)
    for column, model_column in zip(columns, features.columns, strict=True):
        is_kept = column in kept or model_column.name in as_names(model.keep)
        if model_column.kind == "number" and not is_kept:
            _check_not_identifier(table, column, has_spare=bool(spare))
    if spare and labels is not None and not any(_may_be_target(table, c, labels) for c in spare):
        raise InputError(
            f"{table.source} has a column more than the model reads, but {table.describe(spare[-1])} "
            "does not hold its classes. Name the spare column with --drop."
        )
    if spare and _may_be_one_column(table):
        raise InputError(
            f"{table.source} may hold one column with decimal commas or thousands, or a feature "
            "and a target. Write plain numbers with decimal points, or leave the target out with --drop 2."
        )
    if len(spare) == 1:
        table.notes.append(f"Took {table.describe(spare[0])} for the target, not a feature.")
    return columns


def _ends_with_spare(trained_places: list[int] | None, width: int) -> bool:
    """Whether a table that has one column too many is sure to have it last."""
    if not trained_places:
        return True
    *places, trained_width = trained_places
    if places == list(range(len(places))):
        return True
    # A table one narrower than the training one may lack the target, and still have an identifier.
    return places[-1] == trained_width - 2 and width != trained_width - 1


def _check_empty_columns(table: DataTable, columns: list[int], trained_places: list[int]) -> None:
    """Without a header, a skipped empty column may be a feature that is missing in every row."""
    *places, width = trained_places
    if table.header or table.places is None or len(table.columns) >= width:
        return
    is_as_trained = [table.places[column] for column in columns] == places
    # A table narrower than the training one may instead begin with its features.
    is_only_layout = places == list(range(len(places))) or table.places[-1] == width - 1
    if not (is_as_trained and is_only_layout):
        raise InputError(
            f"{table.source} has an empty column, which may be a gap or a feature. Delete it or, "
            "if it is a feature, write NA in its cells."
        )


def _check_header(table: DataTable, columns: list[int], features: Features) -> None:
    """A first row of new categories and missing numbers can look like a header."""
    names = [(table.header or [])[column] for column in columns]
    pairs = zip(names, features.columns, strict=True)
    if all(column.kind != "number" or is_missing(name) for name, column in pairs):
        raise InputError(
            f"In {table.source}, {', '.join(names[:4])[:80]} may be a header or a row. Pass "
            "--header or --no-header."
        )


def _check_not_identifier(table: DataTable, column: int, has_spare: bool) -> None:
    """An identifier that training did not have would push every feature one place along."""
    name = table.header[column] if table.header else None
    is_named_so = name is not None and (not name or is_named_like_identifier(name))
    if is_named_so or (has_spare and is_running(rough_numbers(table, column), _FEWEST_RUNNING)):
        raise InputError(
            f"In {table.source}, {table.describe(column)} looks like an identifier, but would be "
            f"read as a feature. Pass --drop {column + 1} or, if it is one, --keep {column + 1}."
        )


def _may_be_one_column(table: DataTable) -> bool:
    return (
        (table.header, len(table.columns)) == (None, 2)
        and table.delimiter in (",", " ")
        and all(
            is_number(f"{first}{table.delimiter}{second}")
            for first, second in zip(table.texts(0), table.texts(1), strict=True)
        )
    )


def _may_be_target(table: DataTable, column: int, labels: Array) -> bool:
    """Whether most of the column's cells are missing or are classes."""
    texts = table.texts(column)[:200]
    fitting = [is_missing(text) or known_label(text, labels, ".") is not None for text in texts]
    return 2 * sum(fitting) >= len(texts)
