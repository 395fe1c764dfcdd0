"""Candidate circuits ranked by their forecasts."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from wideqnn import _progress
from wideqnn._checks import real_array
from wideqnn._circuit.circuit import Circuit
from wideqnn._errors import InputError, TooCostlyError
from wideqnn._forecast.coding import Standardiser, class_targets, holds_classes
from wideqnn._forecast.tuning import best_scale, forecast_at
from wideqnn._models.network import Network


def compare(
    candidates: Mapping[str, Network | Circuit],
    X: Any,
    y: Any,
    *,
    task: str | None = None,
    tune: bool = True,
    seed: int = 0,
) -> Any:
    """Rank networks on one data set by one trained network's cross-validated error, best first.

    `task` is "classification" or "regression"; by default text, two values or a few whole numbers
    are classes. Each network is centred and normalised. With `tune`, X is
    standardised and each gets its own best multiple of it. Returns a DataFrame by name: `rank`,
    `error` as a share of the targets' variance, `input_scale`, `best_time`, `trusted`, `qubits`,
    `weights` and `note`. A circuit that is too costly comes last, with the reason.
    """
    import pandas as pd

    if not isinstance(candidates, Mapping) or not candidates:
        raise InputError('compare needs a dict of networks by name, such as {"ring": net}.')
    if task not in (None, "classification", "regression"):
        raise InputError(f'task must be "classification" or "regression", not {task!r:.80}.')
    y = np.asarray(y)
    y = np.array(y.tolist()) if y.dtype == object else y
    classify = y.ndim == 1 and (holds_classes(y) if task is None else task == "classification")
    rows = {}
    with _progress.task("Comparing") as report:
        for name, candidate in candidates.items():
            network = candidate if isinstance(candidate, Network) else Network(candidate)
            row: dict[str, Any] = {
                "error": math.nan,
                "input_scale": math.nan,
                "best_time": math.nan,
                "trusted": False,
            }
            row |= {"qubits": network.num_qubits, "weights": network.num_weights, "note": ""}
            try:
                rows[name] = row | _assess(network, X, y, classify, tune, seed)
            except TooCostlyError as error:
                rows[name] = row | {"note": str(error)}
            except InputError as error:
                raise type(error)(f"{name}: {error}") from None
            report(len(rows) / len(candidates))
    table = pd.DataFrame.from_dict(rows, orient="index").sort_values("error", kind="stable")
    table.insert(0, "rank", np.arange(1, len(table) + 1))
    return table


def _assess(
    network: Network, X: Any, y: Any, classify: bool, tune: bool, seed: int
) -> dict[str, Any]:
    X = network._inputs(X)
    if y.shape[:1] != (len(X),):
        raise InputError(f"y has shape {y.shape}, but X has {len(X)} rows.")
    if classify:
        labels, classes = np.unique(y, return_inverse=True)
        targets = class_targets(classes, len(labels), network.num_outputs)
    else:
        targets = real_array(y, "y").reshape(len(X), -1)
        targets = Standardiser.of(targets)(targets)
    if not targets.var(axis=0).any():
        raise InputError("y has only one class or value, so there is nothing to learn.")
    X = Standardiser.of(X)(X) if tune else X
    scale = best_scale(network, X, targets, seed) if tune else 1.0
    forecast = forecast_at(network, scale * X, targets, seed)
    return {
        "error": forecast.validation.errors.min() / targets.var(axis=0).mean(),
        "input_scale": scale,
        "best_time": forecast.best_time,
        "trusted": forecast.verdict.trusted,
        "note": " ".join(forecast.verdict.reasons),
    }
