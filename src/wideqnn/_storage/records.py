"""The stored types that are plain records: dataclasses, whose fields are what a file holds.

Loading calls the constructor, and a field that an older file lacks takes its default. So a field
may be added freely, but to rename or remove one takes a migration.
"""

from dataclasses import fields
from typing import Any

from wideqnn._budget import Budget
from wideqnn._circuit.laws import Normal, Uniform
from wideqnn._compile.strategy import Strategy
from wideqnn._data.columns import Column
from wideqnn._data.conventions import Conventions, Notation
from wideqnn._data.features import Features
from wideqnn._data.scaling import Scaling
from wideqnn._data.targets import Classes, Quantities
from wideqnn._estimators.calibration import Calibration
from wideqnn._recipe.inputs import InputMap
from wideqnn._training.flow import GradientFlow
from wideqnn._training.gauss_newton import GaussNewton
from wideqnn._training.lbfgs import LBFGS
from wideqnn._training.natural import NaturalGradient
from wideqnn._training.optimizers import Adam, GradientDescent
from wideqnn._training.rates import LearningRates
from wideqnn._training.spsa import SPSA

RECORDS: dict[str, type] = {
    "Adam": Adam,
    "Budget": Budget,
    "Calibration": Calibration,
    "Classes": Classes,
    "Column": Column,
    "Conventions": Conventions,
    "Features": Features,
    "GaussNewton": GaussNewton,
    "GradientDescent": GradientDescent,
    "GradientFlow": GradientFlow,
    "InputMap": InputMap,
    "LBFGS": LBFGS,
    "LearningRates": LearningRates,
    "NaturalGradient": NaturalGradient,
    "Normal": Normal,
    "Notation": Notation,
    "Quantities": Quantities,
    "SPSA": SPSA,
    "Scaling": Scaling,
    "Strategy": Strategy,
    "Uniform": Uniform,
}
RECORD_NAMES = {kind: name for name, kind in RECORDS.items()}


def record_fields(record: Any) -> dict[str, Any]:
    return {field.name: getattr(record, field.name) for field in fields(record) if field.init}
