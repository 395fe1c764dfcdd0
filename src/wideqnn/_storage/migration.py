"""Objects from files of earlier format versions, as the present version stores them."""

import math
import operator
from typing import Any

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._checks import real_array
from wideqnn._data.columns import Column
from wideqnn._data.duplicates import originals
from wideqnn._data.features import Features
from wideqnn._data.scaling import Scaling
from wideqnn._data.split import Fold
from wideqnn._data.targets import Classes, Quantities
from wideqnn._estimators.calibration import Calibration
from wideqnn._forecast.forecast import Forecast
from wideqnn._forecast.stopping import random_folds

_LEAST_NOISE = 1e-3


def migrated(kind: str, fields: dict[str, Any], version: int) -> tuple[str, dict[str, Any]]:
    """One object's kind and fields. The objects within its fields are converted already."""
    for step in (_from_version_1, _from_version_2)[version - 1 :]:
        kind, fields = step(kind, fields)
    return kind, fields


def _from_version_2(kind: str, fields: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    if kind == "Column":
        return kind, fields | {"matches_spellings": False}
    if kind == "Network":
        return kind, fields | {"source": None}
    if kind == "Forecast":
        return kind, fields | {"folds": _earlier_folds(fields)}
    return kind, fields


def _earlier_folds(fields: dict[str, Any]) -> list[Fold] | None:
    """The folds that gave a forecast its best time, where they would differ today.

    Equal rows counted as copies unless the columns allowed at most ten times as many rows as there are.
    """
    X = real_array(fields["X"], "X")
    counts = [len(np.unique(column)) for column in X.T]
    units = np.arange(len(X))
    if max(counts, default=0) > 20 or math.prod(counts) > 10 * len(X):
        _, first, rank = np.unique(X + 0.0, axis=0, return_index=True, return_inverse=True)
        units = first[rank.ravel()]
    if np.array_equal(units, originals(X)):
        return None
    forecast = Forecast(**fields)
    is_low_rank = forecast.rank < len(X) * forecast.network.num_outputs
    return random_folds(units, fields.get("seed", 0), is_low_rank)


def _from_version_1(kind: str, fields: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """The records that this builds skip the later steps, so it builds them as they are today."""
    if kind == "Standardiser":
        return "dict", fields
    if kind == "Network":
        return kind, fields | {"tolerance": None}
    if kind != "estimator":
        return kind, fields
    fitted = dict(fields["fitted"])
    fitted["features_"] = _features(fitted)
    if "classes_" in fitted:
        labels = fitted["classes_"]
        # The command stored whole numbers as floats, and printed them without the point.
        if (
            "table_places_" in fitted
            and labels.dtype.kind == "f"
            and (np.abs(labels) < 2**53).all()
        ):
            labels = labels.astype(int)
        fitted["target_"] = Classes(labels)
        # Version 1 took the outputs for ±1 plus Gaussian noise of the validated variance.
        slope = 2 / max(fitted["noise_"], _LEAST_NOISE)
        fitted["calibration_"] = Calibration(slope, np.zeros(len(labels)))
    else:
        mean = real_array(fitted["target_mean_"], "target_mean_")
        fitted["target_"] = Quantities(mean, real_array(fitted["target_std_"], "target_std_"))
    return kind, fields | {"fitted": fitted}


def _features(fitted: dict[str, Any]) -> Features:
    centre = real_array(fitted["standardiser_"]["centre"], "standardiser_")
    spread = fitted["standardiser_"]["spread"]
    if not centre.shape == spread.shape == (fitted["n_features_in_"],):
        raise ValueError("the estimator's standardiser_ does not match the rest")
    names = list(fitted.get("feature_names_in_", [None] * len(centre)))
    order = fitted.get("input_order_") or list(range(len(centre)))
    if sorted(map(operator.index, order)) != list(range(len(centre))):
        raise ValueError("the estimator's input_order_ does not match the rest")
    low, high = _training_range(fitted, centre, spread, order)
    return Features(
        [Column(name) for name in names],
        fill=centre,  # It is the mean, as the file holds no median.
        scaling=Scaling(low, high, centre, spread),
        circuit_inputs=[names[index] for index in order] if fitted.get("input_order_") else None,
    )


def _training_range(
    fitted: dict[str, Any], centre: Floats, spread: Floats, order: list[int]
) -> tuple[Floats, Floats]:
    """Only an infinite-width model holds its training rows. The others get an unbounded range."""
    if "forecast_" not in fitted:
        return np.full(len(centre), -np.inf), np.full(len(centre), np.inf)
    standardised = fitted["forecast_"].X[:, np.argsort(order)] / fitted["input_scale_"]
    rows = centre + standardised * np.where(np.isinf(spread), 0, spread)
    return rows.min(axis=0), rows.max(axis=0)
