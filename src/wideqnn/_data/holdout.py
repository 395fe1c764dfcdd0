"""A table's rows, divided into those to train on and those to test on, once or in folds."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from wideqnn._arrays import Array, Ints
from wideqnn._checks import whole_number
from wideqnn._data.cells import is_running, listed
from wideqnn._data.features import fit_columns
from wideqnn._data.frames import as_names, is_frame
from wideqnn._data.preparation import labelled_rows
from wideqnn._data.relations import Relations, Splitting, find_relations, relations_like
from wideqnn._data.split import Fold, Splitter
from wideqnn._data.targets import Classes, Task, fit_target, has_label
from wideqnn._errors import InputError

_SHUFFLE = "If the rows are independent, pass shuffle=True, or --shuffle to a command."


class Labelled(NamedTuple):
    """Rows that all have a target, and are not prepared yet."""

    X: Any
    y: Array
    relations: Relations

    def take(self, rows: Ints) -> "Labelled":
        X = self.X.iloc[rows] if is_frame(self.X) else self.X[rows]
        return Labelled(X, self.y[rows], self.relations.take(rows, len(self.y)))


class Holdout(NamedTuple):
    """One pair of training and test rows, or one for each fold."""

    pairs: list[tuple[Labelled, Labelled]]
    final: Labelled  # The rows of the model that the user gets. With folds, they are all the rows.
    test_splitter: Splitter  # For the test rows of all the pairs, one after another.
    classes: Classes | None  # Those of the whole table. Some training rows may lack one.
    is_given: bool = False

    @property
    def task(self) -> Task:
        return "regression" if self.classes is None else "classification"

    @property
    def kind(self) -> str:
        return "given" if self.is_given else self.final.relations.splitter.kind


def labelled_table(
    X: Any, y: Any, splitting: Splitting, keep: Collection[str | int]
) -> tuple[Labelled, list[str]]:
    """The rows that have labels, with their columns judged, and a note on any that have none."""
    rows, labels, notes = labelled_rows(X, y)
    if notes:
        splitting = splitting.take(has_label(y), len(y))
    relations = find_relations(rows, fit_columns(rows, keep), splitting, keep)
    return Labelled(rows, labels, relations), notes


def hold_out(
    table: Labelled, test: Labelled | None, task: Task | None, folds: int | None, seed: int
) -> Holdout:
    """Test on the given rows, on a quarter of the table or, with `folds`, on each fold in turn."""
    target = fit_target(table.y, task)
    classes = target if isinstance(target, Classes) else None
    if test is not None:
        if folds is not None:
            raise InputError("The folds take their test rows from the table, so give no others.")
        target(test.y)  # It refuses a class that the table lacks, which is likely a slip.
        return Holdout([(table, test)], table, test.relations.splitter, classes, is_given=True)
    indices = None if classes is None else classes(table.y)
    splitter = table.relations.splitter
    if folds is None:
        chosen = [splitter.test_split(indices, seed)]
    else:
        chosen = splitter.folds(whole_number(folds, "folds", minimum=2), indices, seed)
    _check_folds(chosen, folds, table)
    pairs = [(table.take(fold.train), table.take(fold.held)) for fold in chosen]
    test_splitter = splitter.take(np.concatenate([fold.held for fold in chosen]))
    return Holdout(pairs, pairs[0][0] if folds is None else table, test_splitter, classes)


def check_running_numbers(table: Labelled, keep: Collection[str | int]) -> None:
    """Refuse a feature that only counts the rows of a table which is sorted by class."""
    if not is_frame(table.X):
        return
    for column, (_, cells) in zip(table.relations.columns, table.X.items(), strict=True):
        if column.kind != "number" or column.name in as_names(keep):
            continue
        if is_running(numbers := column.read(cells)[:, 0]):
            labels = table.y[np.argsort(numbers, kind="stable")]
            if np.count_nonzero(labels[1:] != labels[:-1]) < len(set(labels.ravel().tolist())):
                raise InputError(
                    f"The column {column.name!r} is a running number, along which the classes are "
                    "sorted. If it only counts the rows, it gives the classes away, so drop it. If "
                    "it is a feature, name it in keep."
                )


def labelled_test_rows(
    table: Labelled, X: Any, y: Any, task: Task | None
) -> tuple[Labelled, list[str]]:
    """As `labelled_table`, for test rows that come apart from this table."""
    X, y, notes = labelled_rows(X, y, fit_target(table.y, task))
    if not len(y):
        raise InputError("X_test has no rows.")
    return Labelled(X, y, relations_like(table.relations, X)), notes


def _check_folds(folds: list[Fold], wanted: int | None, table: Labelled) -> None:
    splitter, _, grouped_by, ordered_by, _ = table.relations
    units = {
        "random": "different rows",
        "groups": "groups" + f" of {listed(grouped_by)}" * bool(grouped_by),
        "order": "times" + f" in {ordered_by!r}" * (ordered_by is not None),
    }[splitter.kind]
    remedy = "" if splitter.kind == "random" else f" {_SHUFFLE}"
    if wanted is not None and len(folds) < wanted:
        raise InputError(f"There are too few {units} for {wanted} folds. Use fewer.{remedy}")
    is_lone = splitter.kind != "random" and not np.ptp(splitter.units[folds[0].train])
    if is_lone or not len(folds[0].held):  # One group would leave nothing to validate on.
        units = "rows" if splitter.kind == "random" else units
        raise InputError(
            f"There are too few {units} to hold any out. Give test rows of your own.{remedy}"
        )
    for fold in folds:
        first = table.y[fold.train[:1]]
        if (table.y[fold.train] == first).all():
            raise InputError(
                f"Once some {units} are held out, the training rows have only one class or value, "
                f"{listed(first.tolist())}, so there is nothing to learn.{remedy}"
            )
