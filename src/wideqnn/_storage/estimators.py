"""Fitted estimators as plain values.

What is read back goes through no `fit`, and then straight to compiled code that trusts its shapes,
so it is checked in full.
"""

import operator
from dataclasses import is_dataclass
from importlib import import_module
from typing import Any, get_args

import numpy as np

from wideqnn._checks import positive_number, real_array
from wideqnn._data.columns import Column, Kind
from wideqnn._data.conventions import Conventions, Notation
from wideqnn._data.features import Features
from wideqnn._data.frames import as_names
from wideqnn._data.preparation import resolve_circuit
from wideqnn._data.scaling import Scaling
from wideqnn._data.targets import Classes, Quantities
from wideqnn._errors import InputError
from wideqnn._estimators.calibration import Calibration
from wideqnn._forecast.forecast import Forecast
from wideqnn._models.model import Model
from wideqnn._recipe.inputs import InputMap
from wideqnn._storage.records import record_fields
from wideqnn._training.schedules import read_lengths


def is_estimator(value: Any) -> bool:
    """Whether this is one of the library's own. It avoids the slow import of scikit-learn."""
    return type(value).__module__.startswith("wideqnn._estimators") and hasattr(value, "fit")


def estimator_fields(estimator: Any) -> dict[str, Any]:
    name = type(estimator).__name__
    names = _fitted_names(type(estimator))
    if not all(hasattr(estimator, field) for field in names):
        raise InputError(f"This {name} is not fitted, so there is nothing to save. Call fit first.")
    parameters = estimator.get_params(deep=False)
    del parameters["device"]  # A file must open on any machine.
    if callable(parameters["circuit"]):
        num_inputs = estimator.features_.num_inputs
        parameters["circuit"] = resolve_circuit(parameters["circuit"], num_inputs)
    parameters["keep"] = as_names(parameters["keep"])
    return {
        "name": name,
        "parameters": {key: _without_code(value) for key, value in parameters.items()},
        "fitted": {field: _without_code(getattr(estimator, field)) for field in names},
    }


def read_estimator(fields: dict[str, Any]) -> Any:
    module = import_module("wideqnn.estimators")
    kind = {name: getattr(module, name) for name in module.__all__}[fields["name"]]
    estimator = kind(**fields["parameters"])
    for name in _fitted_names(kind):
        # A field that an older file lacks keeps the default on its class.
        if name in fields["fitted"] or not hasattr(kind, name):
            setattr(estimator, name, fields["fitted"][name])
    _check_features(estimator.features_, estimator.table_places_)
    columns = _check_model(estimator)
    if estimator.task == "classification":
        _check_classes(estimator.target_, estimator.calibration_, columns)
    else:
        _check_quantities(estimator.target_, columns)
    return estimator


def _fitted_names(kind: type) -> list[str]:
    return [name for base in kind.__mro__ for name in vars(base).get("fitted_fields", ())]


def _without_code(value: Any) -> Any:
    """Code, such as a schedule, cannot be stored, nor can a generator. Their effect is fitted."""
    if isinstance(value, Model):
        return value
    if is_dataclass(value):
        return None if any(map(_is_code, record_fields(value).values())) else value
    return None if _is_code(value) or isinstance(value, np.random.RandomState) else value


def _is_code(value: Any) -> bool:
    return callable(value) and not is_dataclass(value)


def _require(condition: Any, name: str) -> None:
    if not condition:
        raise ValueError(f"the estimator's {name} does not match the rest")


def _is_array(value: Any, shape: tuple[int, ...], kinds: str = "f") -> bool:
    return isinstance(value, np.ndarray) and value.shape == shape and value.dtype.kind in kinds


def _are_texts(values: Any) -> bool:
    return isinstance(values, list) and all(isinstance(value, str) for value in values)


def _check_features(features: Any, places: Any) -> None:
    _require(isinstance(features, Features) and isinstance(features.columns, list), "features_")
    for column in features.columns:
        _require(isinstance(column, Column) and column.kind in get_args(Kind), "features_")
        _require(isinstance(column.name, str | int | None), "features_")
        categories = column.categories
        _require(_are_texts(categories) and len(set(categories)) == len(categories), "features_")
        _require(bool(categories) == (column.kind == "category"), "features_")
    shape = (sum(len(column.input_names) for column in features.columns),)
    _require(_is_array(features.fill, shape) and np.isfinite(features.fill).all(), "features_")
    _require(features.circuit_inputs is None or _are_texts(features.circuit_inputs), "features_")
    if (scaling := features.scaling) is not None:
        _check_scaling(scaling, shape[0])
    if features.conventions is not None:
        _check_conventions(features.conventions)
    if places is not None:
        *read, width = map(operator.index, places)
        is_inside = all(0 <= place < width for place in read)
        _require(len(read) == len(features.columns) and is_inside, "table_places_")


def _check_scaling(scaling: Any, inputs: int) -> None:
    _require(isinstance(scaling, Scaling), "features_")
    parts = record_fields(scaling)
    knots = parts.pop("knots", None)
    _require(all(_is_array(part, (inputs,)) for part in parts.values()), "features_")
    is_sound = (scaling.low <= scaling.high) & (scaling.low < np.inf) & (scaling.high > -np.inf)
    _require((is_sound & np.isfinite(scaling.centre) & (scaling.spread > 0)).all(), "features_")
    if knots is not None:
        _require(isinstance(knots, list) and len(knots) == inputs, "features_")
        for own in knots:
            _require(_is_array(own, (2, np.size(own) // 2)), "features_")
            _require(np.isfinite(own).all() and (own[:, :-1] <= own[:, 1:]).all(), "features_")


def _check_conventions(conventions: Any) -> None:
    _require(isinstance(conventions, Conventions), "features_")
    _require(conventions.decimal in (".", ","), "features_")
    _require(isinstance(conventions.encoding, str | None), "features_")
    notations = conventions.notations.values()
    _require(all(isinstance(notation, Notation) for notation in notations), "features_")


def _check_model(estimator: Any) -> int:
    """Returns the number of columns that the model gives."""
    positive_number(estimator.input_scale_, "input_scale_")
    shift = getattr(estimator, "input_shift_", 0.0)
    _require(isinstance(shift, float) and np.isfinite(shift), "input_shift_")
    if hasattr(estimator, "forecast_"):
        _require(isinstance(estimator.forecast_, Forecast), "forecast_")
        _require(not read_lengths(estimator.time_, "time_").ndim, "time_")
        model = estimator.forecast_.model
        copies = 1
    else:
        model = estimator.model_
        theta = real_array(estimator.theta_, "theta_")
        _require(isinstance(model, Model) and theta.shape[1:] == (model.num_weights,), "theta_")
        estimator.theta_ = np.ascontiguousarray(theta)
        copies = len(theta)
    _require(model.num_inputs == estimator.features_.num_inputs > 0 and copies, "model")
    if (input_map := getattr(estimator, "input_map_", None)) is not None:
        _check_input_map(input_map, model.num_inputs)
    if hasattr(estimator, "dual_coef_"):
        return _check_kernel_machine(estimator, model.num_inputs)
    return copies * model.num_outputs


def _check_kernel_machine(estimator: Any, inputs: int) -> int:
    positive_number(estimator.gamma_, "gamma_")
    rows, columns = np.shape(estimator.dual_coef_)
    shapes: dict[str, tuple[int, ...]] = {
        "dual_coef_": (rows, columns),
        "intercept_": (columns,),
        "support_vectors_": (rows, inputs),
    }
    for name, shape in shapes.items():
        part = getattr(estimator, name)
        _require(_is_array(part, shape) and np.isfinite(part).all(), name)
    return int(columns)


def _check_input_map(input_map: Any, inputs: int) -> None:
    _require(isinstance(input_map, InputMap), "input_map_")
    columns = input_map.columns
    _require(_is_array(columns, (inputs,), "i"), "input_map_")
    _require(0 <= columns.min() <= columns.max() < inputs, "input_map_")
    shapes: dict[str, tuple[int, ...]] = {"low": (inputs,), "high": (inputs,)}
    if input_map.mixing is not None:
        shapes |= {"centre": (inputs,), "mixing": (inputs, inputs)}
    for name, shape in shapes.items():
        part = getattr(input_map, name)
        _require(_is_array(part, shape) and np.isfinite(part).all(), "input_map_")


def _check_classes(target: Any, calibration: Any, columns: int) -> None:
    shape = (max(columns, 2),)
    _require(
        isinstance(target, Classes) and _is_array(target.labels, shape, "biufmMOSU"), "classes_"
    )
    _require(isinstance(calibration, Calibration), "calibration_")
    positive_number(calibration.slope, "The calibration's slope")
    shift = calibration.shift
    _require(_is_array(shift, shape) and np.isfinite(shift).all(), "calibration_")


def _check_quantities(target: Any, columns: int) -> None:
    _require(isinstance(target, Quantities), "target_")
    shape = () if columns == 1 and not np.ndim(target.mean) else (columns,)
    for part in (target.mean, target.spread):
        _require(_is_array(part, shape) and np.isfinite(part).all(), "target_")
