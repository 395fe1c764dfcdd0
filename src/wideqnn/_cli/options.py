"""The options that commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, NamedTuple

from typer import Argument, Option

QUBITS = 1000
LAYERS = 4
_TABLE = "Reading the table"
_MODEL = "The circuit"


class TaskName(StrEnum):
    classification = "classification"
    regression = "regression"


class DecimalMark(StrEnum):
    point = "."
    comma = ","


class DeviceName(StrEnum):
    cpu = "cpu"
    cuda = "cuda"


def _table(text: str, *names: str, metavar: str | None = None) -> object:
    return Option(*names, metavar=metavar, help=text, rich_help_panel=_TABLE)


Data = Annotated[
    str,
    Argument(
        help="A CSV, ARFF, xlsx, Parquet or npz file; or breast_cancer, wine, iris, digits or diabetes."
    ),
]
Test = Annotated[
    str | None, Option(metavar="FILE", help="Test rows. By default a quarter of DATA is held out.")
]
Seed = Annotated[int, Option(min=0, help="Chooses the test rows and the initial weights.")]
Device = Annotated[DeviceName, Option(help="Where to compute.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Report = Annotated[
    Path | None, Option(metavar="FILE.html", help="Also write a self-contained page.")
]

Target = Annotated[
    str | None,
    _table(
        "A name, or a number from 1. By default the one named like a target, or the last.",
        metavar="COLUMN",
    ),
]
Drop = Annotated[list[str] | None, _table("Leave a column out. May be repeated.", metavar="COLUMN")]
Keep = Annotated[
    list[str] | None,
    _table("Use a column that looks like an identifier. May be repeated.", metavar="COLUMN"),
]
Rescale = Annotated[
    bool,
    _table(
        "Standardise the features and clip them to the training range. Switch it off for data "
        "that are angles already.",
        "--rescale/--no-rescale",
    ),
]
Task = Annotated[TaskName | None, _table("By default it is detected from the target.")]
Header = Annotated[
    bool | None, _table("By default it is detected from the file.", "--header/--no-header")
]
Decimal = Annotated[
    DecimalMark | None, _table("The decimal mark. By default it is detected from the file.")
]
Encoding = Annotated[
    str | None,
    _table(
        "Of a text file, such as cp1252. By default it is detected from the file.", metavar="NAME"
    ),
]
Sheet = Annotated[str | None, _table("Of a workbook that has several.", metavar="NAME")]

CircuitFile = Annotated[
    str | None,
    Option(metavar="FILE", help="A .qasm file, or file.py:name.", rich_help_panel=_MODEL),
]
Inputs = Annotated[
    str,
    Option(
        metavar="NAMES",
        help="Its parameters that read the features: a vector, or a,b,c.",
        rich_help_panel=_MODEL,
    ),
]
Qubits = Annotated[
    int | None,
    Option(
        min=1,
        help=f"Or the width of a brickwork circuit; by default {QUBITS}.",
        rich_help_panel=_MODEL,
    ),
]
Layers = Annotated[
    int | None, Option(min=1, help=f"Its depth; by default {LAYERS}.", rich_help_panel=_MODEL)
]
Tolerance = Annotated[
    float | None,
    Option(
        metavar="ERROR",
        help="Allow this error in each Pauli term, such as 0.01. By default values are exact.",
        rich_help_panel=_MODEL,
    ),
]
Memory = Annotated[
    float | None,
    Option(
        metavar="GB",
        help="The memory budget; by default half of the machine's.",
        rich_help_panel=_MODEL,
    ),
]


class Request(NamedTuple):
    """The data and the circuit, as the user named them."""

    data: str
    test: str | None
    target: str | None
    circuit: str | None
    inputs: str
    qubits: int | None
    layers: int | None
    seed: int
    drop: list[str] | None
    keep: list[str] | None
    rescale: bool
    task: TaskName | None
    header: bool | None
    decimal: DecimalMark | None
    sheet: str | None
    encoding: str | None
    memory: float | None
    tolerance: float | None
    device: DeviceName

    @classmethod
    def of(cls, arguments: dict[str, object]) -> "Request":
        return cls._make(arguments[name] for name in cls._fields)
