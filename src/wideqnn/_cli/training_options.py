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
        "The optimiser. The default, gauss-newton, ends near where gradient descent would, in a few "
        "large steps. With --learning-rate, --steps or --batch-size, the default is gd.",
        case_sensitive=False,
    ),
]
Loss = Annotated[
    LossName | None, _option("The loss; by default squared. The others are for classification.")
]
LearningRate = Annotated[
    float | None,
    _option(
        "The learning rate, for a loss that is summed over rows, not averaged. By default it is "
        "chosen for you.",
        metavar="RATE",
    ),
]
Steps = Annotated[
    int | None,
    _option(
        "The number of training steps. By default it is chosen on held-out training rows.", min=1
    ),
]
BatchSize = Annotated[
    int | None,
    _option("The number of rows in each training step.", min=1),
]
InputScale = Annotated[
    float | None,
    _option(
        "Multiply the standardised features by this before they become angles. By default it is "
        "chosen on held-out training rows.",
        metavar="FACTOR",
    ),
]
Balanced = Annotated[bool, _option("Weigh all classes alike, however rare.", "--balanced")]
AllFeatures = Annotated[
    bool,
    _option(
        "Give the circuit every feature. By default it gets only a few, or decorrelated ones, where "
        "that scores much better.",
        "--all-features",
    ),
]
TimeBudget = Annotated[
    float | None,
    _option(
        "About how long really training one network may take; by default 15. Beyond that, the score "
        "comes from the forecast or from fewer rows.",
        metavar="SECONDS",
    ),
]
Verbose = Annotated[
    bool,
    Option(
        "--verbose",
        help="Also print the light cones' sizes, the training time and each check of the forecast.",
    ),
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
