"""Checks a loaded estimator's fitted state, which goes through no constructor."""

import operator
from typing import Any

import numpy as np

from wideqnn._checks import positive_number, real_array, whole_number
from wideqnn._forecast.coding import Standardiser
from wideqnn._forecast.dynamics import read_lengths
from wideqnn._forecast.forecast import Forecast
from wideqnn._models.model import Model


def check_fitted(estimator: Any) -> None:
    """Its weights and rows go straight to compiled code, which trusts their shapes."""

    def require(condition: Any, name: str) -> None:
        if not condition:
            raise ValueError(f"the estimator's {name} does not match the rest")

    def is_array(value: Any, shape: tuple[int, ...], kinds: str = "f") -> bool:
        return isinstance(value, np.ndarray) and value.shape == shape and value.dtype.kind in kinds

    features = whole_number(estimator.n_features_in_, "n_features_in_", 1)
    positive_number(estimator.input_scale_, "input_scale_")
    order, places = estimator.input_order_, getattr(estimator, "table_places_", None)
    require(
        order is None or sorted(map(operator.index, order)) == [*range(features)], "input_order_"
    )
    if places is not None:
        *read, width = map(operator.index, places)
        require(len(read) == features and all(0 <= own < width for own in read), "table_places_")
    scaling = estimator.standardiser_
    require(
        isinstance(scaling, Standardiser)
        and all(is_array(part, (features,)) for part in scaling)
        and (np.isfinite(scaling.centre) & (scaling.spread > 0)).all(),
        "standardiser_",
    )
    if hasattr(estimator, "feature_names_in_"):
        names = estimator.feature_names_in_
        require(
            is_array(names, (features,), "O") and all(isinstance(own, str) for own in names),
            "feature_names_in_",
        )
    if hasattr(estimator, "time"):
        require(isinstance(estimator.forecast_, Forecast), "forecast_")
        require(not read_lengths(estimator.time_, "time_").ndim, "time_")
        model, copies = estimator.forecast_.model, 1
    else:
        model, theta = estimator.model_, real_array(estimator.theta_, "theta_")
        require(isinstance(model, Model) and theta.shape[1:] == (model.num_weights,), "theta_")
        estimator.theta_, copies = np.ascontiguousarray(theta), len(theta)
    require(model.num_inputs == features and copies, "model")
    columns = copies * model.num_outputs
    if hasattr(estimator, "predict_proba"):
        require(is_array(estimator.classes_, (max(columns, 2),), "biufmMOSU"), "classes_")
        require(isinstance(estimator.noise_, float) and estimator.noise_ >= 0, "noise_")
    else:
        mean = real_array(estimator.target_mean_, "target_mean_")
        spread = real_array(estimator.target_std_, "target_std_")
        require(mean.shape == spread.shape and (mean.shape or (1,)) == (columns,), "target_mean_")
        estimator.target_mean_, estimator.target_std_ = mean[()], spread[()]
