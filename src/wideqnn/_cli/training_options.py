"""The options that say how to train, which forecast, diagnose and train share."""

from enum import StrEnum
from typing import Annotated, Any, NamedTuple

from typer import Option


class OptimizerName(StrEnum):
    gauss_newton = "gauss-newton"
    adam = "adam"
    gd = "gd"
    sgd = "sgd"


class LossName(StrEnum):
    squared = "squared"
    logistic = "logistic"
    softmax = "softmax"


def _option(text: str, *names: str, **options: Any) -> object:
    return Option(*names, help=text, rich_help_panel="Training", **options)


Optimizer = Annotated[
    OptimizerName | None,
    _option(
        "By default gauss-newton, which follows gradient descent in a few large steps.",
        case_sensitive=False,
    ),
]
Loss = Annotated[LossName | None, _option("By default squared. The others are for classes.")]
LearningRate = Annotated[
    float | None, _option("For a loss summed over rows. By default it is chosen.", metavar="RATE")
]
Steps = Annotated[int | None, _option("By default their number is validated.", min=1)]
BatchSize = Annotated[
    int | None,
    _option("Rows in a step. Without --optimizer, any of these three means gd.", min=1),
]
InputScale = Annotated[
    float | None,
    _option(
        "The factor on the standardised features. By default it is validated.", metavar="FACTOR"
    ),
]
Balanced = Annotated[bool, _option("Weigh all classes alike, however rare.", "--balanced")]
AllFeatures = Annotated[
    bool, _option("Never select or decorrelate the features.", "--all-features")
]
TimeBudget = Annotated[
    float | None,
    _option(
        "The estimated time that one seed's check by real training may take; by default 15.",
        metavar="SECONDS",
    ),
]
Verbose = Annotated[
    bool, Option("--verbose", help="Also print the light cones and every check of the limit.")
]


class Training(NamedTuple):
    """How to train, as the user said it."""

    optimizer: OptimizerName | None
    loss: LossName | None
    learning_rate: float | None
    steps: int | None
    batch_size: int | None
    input_scale: float | None
    balanced: bool
    all_features: bool
    time_budget: float | None

    @classmethod
    def of(cls, arguments: dict[str, object]) -> "Training":
        return cls._make(arguments[name] for name in cls._fields)

    def given(self) -> dict[str, tuple[str, Any]]:
        """For each option that was given, the library's keyword and its value."""
        given: dict[str, tuple[str, Any]] = {}
        for name, value in self._asdict().items():
            if value is not None and value is not False:
                plain = value.value if isinstance(value, StrEnum) else value
                given["--" + name.replace("_", "-")] = _SWITCHES.get(name, (name, plain))
        return given


_SWITCHES = {"balanced": ("class_weight", "balanced"), "all_features": ("select_features", False)}
