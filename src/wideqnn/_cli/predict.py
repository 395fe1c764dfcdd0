"""The work behind `wideqnn predict`."""

import csv
import re
import sys
import warnings
from pathlib import Path
from typing import Any, Literal

from wideqnn._cli.request import print_json, print_notes
from wideqnn._data.dataset import Layout
from wideqnn._data.labels import plain_labels
from wideqnn._data.new_rows import load_rows
from wideqnn._data.numbers import is_number
from wideqnn._errors import DataWarning, InputError
from wideqnn._estimators.base import Classifier, Regressor
from wideqnn._progress import show_progress, task
from wideqnn._storage.archive import load

_FORMULA_MARKS = ("=", "+", "-", "@", "\t", "\r")
_CONTROL_CODE = re.compile(r"[\0-\x08\x0b-\x1f\x7f-\x9f]")


def print_predictions(
    path: Path, data: str, layout: Layout, as_json: bool, device: Literal["cpu", "cuda"]
) -> None:
    estimator = load(path, device=device)
    if not isinstance(estimator, Classifier | Regressor):
        raise InputError(
            f"{path} holds a {type(estimator).__name__}, not a trained model. Make one with "
            "wideqnn train."
        )
    with task("Reading the table"):
        rows, notes = load_rows(data, estimator, layout)
    features = estimator.features_
    print_notes(notes + features.notes_on_cells(rows) + features.notes_on_range(rows))
    with show_progress(), warnings.catch_warnings(action="ignore", category=DataWarning):
        columns = _predictions(estimator, rows)
    if as_json:
        print_json({"rows": len(rows), **columns})
        return
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows(map(_as_cell, row) for row in zip(*columns.values(), strict=True))


def _predictions(estimator: Classifier | Regressor, rows: Any) -> dict[str, list[Any]]:
    """The columns to print, by their headings."""
    if isinstance(estimator, Classifier):
        outputs = estimator.outputs(rows)
        # Rounding can make two probabilities equal, so the scores choose, as they do in `predict`.
        classes = estimator.calibration_.scores(outputs).argmax(axis=1)
        labels = plain_labels(estimator.classes_)
        return {
            "prediction": [labels[index] for index in classes],
            "probability": estimator.calibration_.probabilities(outputs).max(axis=1).tolist(),
        }
    predicted = estimator.predict(rows)
    if predicted.ndim == 1:
        return {"prediction": predicted.tolist()}
    return {f"prediction_{number}": values for number, values in enumerate(predicted.T.tolist(), 1)}


def _as_cell(value: Any) -> Any:
    """A spreadsheet must not take a label for a formula, nor a terminal for a command."""
    if not isinstance(value, str):
        return value
    text = _CONTROL_CODE.sub(lambda code: repr(code[0])[1:-1], value)
    is_formula = value.startswith(_FORMULA_MARKS) and value.strip("+-") and not is_number(value)
    return "'" + text if is_formula else text
