"""The work behind `wideqnn train` and `wideqnn predict`."""

import csv
import sys
from pathlib import Path
from typing import Any

import pandas as pd

from wideqnn import estimators
from wideqnn._cli.options import Request
from wideqnn._cli.request import open_request, print_json, print_lines, print_notes, printable
from wideqnn._data.dataset import Dataset, Layout, load_rows, plain_labels
from wideqnn._data.numbers import is_number
from wideqnn._errors import InputError
from wideqnn._estimators.base import Classifier, Estimator
from wideqnn._progress import show_progress
from wideqnn._storage.archive import is_model, load, save

_FAMILIES = {"network": "QNN", "infinite": "InfiniteWidth", "mixture": "Mixture"}
_FORMULA_MARKS = ("=", "+", "-", "@", "\t", "\r")


def train_and_save(request: Request, kind: str, out: Path, as_json: bool) -> None:
    if (out.exists() and not is_model(out)) or not out.parent.is_dir():
        raise InputError(
            f"--out needs a new name, or an old model's, in a folder that exists; {out} is not."
        )
    train, test, network, description = open_request(request)
    own_expert = kind == "mixture" and not (request.circuit or request.qubits or request.layers)
    if own_expert and request.memory:
        raise InputError("--memory needs --circuit, --qubits or --layers for a mixture.")
    family = getattr(
        estimators, _FAMILIES[kind] + ("Classifier" if train.classify else "Regressor")
    )
    estimator = family(
        None if own_expert else network, random_state=request.seed, device=str(request.device)
    )
    if train.named and len(set(train.features)) < len(train.features):
        raise InputError(
            f"{request.data} has two columns of one name, so they could not be told apart later."
        )

    def labelled(rows: Dataset) -> tuple[Any, Any]:
        X = pd.DataFrame(rows.X, columns=train.features) if train.named else rows.X
        # scikit-learn takes fractions for a quantity, so such classes go as text.
        fractions = train.classify and train.y.dtype.kind == "f" and (train.y % 1).any()
        return X, rows.y.astype(str) if fractions else rows.y

    with show_progress():
        score = estimator.fit(*labelled(train)).score(*labelled(test))
    estimator.table_places_ = train.places
    save(estimator, out)
    metric, name = ("accuracy", "accuracy") if train.classify else ("r2", "R²")
    if own_expert:
        network, description = (
            estimator.model_.network,
            description | {"circuit": "amplitude experts", "layers": None},
        )
    if as_json:
        sizes = {"train_rows": len(train.y), "test_rows": len(test.y), "qubits": network.num_qubits}
        print_json(
            description
            | sizes
            | {"model": kind, f"test_{metric}": score, "out": str(out), "seed": request.seed}
        )
        return
    print_lines(
        [
            ("Data", f"{request.data}: {len(train.y):,} training and {len(test.y):,} test rows"),
            (
                "Model",
                f"{family.__name__}: {description['circuit']}, {network.num_qubits:,} qubits",
            ),
            (f"Test {name}", f"{score:.3f}"),
            ("Saved to", str(out)),
        ]
    )


def print_predictions(path: Path, data: str, layout: Layout, as_json: bool, device: str) -> None:
    estimator = load(path, device=device)
    if not isinstance(estimator, Estimator):
        raise InputError(
            f"{path} holds a {type(estimator).__name__}, not a trained model. Make one with "
            "wideqnn train."
        )
    names = list(estimator.feature_names_in_) if hasattr(estimator, "feature_names_in_") else None
    places = getattr(estimator, "table_places_", None)
    X, notes = load_rows(data, names, estimator.n_features_in_, places, layout)
    print_notes(notes)
    rows = X if names is None else pd.DataFrame(X, columns=names)
    with show_progress():
        if isinstance(estimator, Classifier):
            chances = estimator.predict_proba(rows)
            columns = {
                "prediction": plain_labels(estimator.classes_[chances.argmax(axis=1)]),
                "probability": chances.max(axis=1).tolist(),
            }
        elif (predicted := estimator.predict(rows)).ndim == 1:
            columns = {"prediction": predicted.tolist()}
        else:
            columns = {
                f"prediction_{index + 1}": own for index, own in enumerate(predicted.T.tolist())
            }
    if as_json:
        print_json({"rows": len(X), **columns})
        return
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerows(
        [columns, *zip(*(map(_as_cell, column) for column in columns.values()), strict=True)]
    )


def _as_cell(value: Any) -> Any:
    """A spreadsheet must not take a label for a formula, nor a terminal for a command."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return "'" + text if value.startswith(_FORMULA_MARKS) and not is_number(value) else text
