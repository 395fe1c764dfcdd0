"""The options that commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from typer import Argument, Option

from wideqnn._errors import InputError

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


def _split(text: str, *names: str, metavar: str | None = None) -> object:
    return Option(*names, metavar=metavar, help=text, rich_help_panel="The test rows")


Data = Annotated[
    str,
    Argument(
        help="A table (CSV, ARFF, LIBSVM, JSON, xlsx, xls, ods, Parquet, npz or mat), or a built-in "
        "data set: breast_cancer, wine, iris, digits or diabetes."
    ),
]
Test = Annotated[
    str | None,
    _split("A table of test rows. By default a quarter of DATA is held out.", metavar="FILE"),
]
Groups = Annotated[
    list[str] | None,
    _split(
        "Keep together the rows that share a value in this column, such as one speaker's. By "
        "default an identifier that repeats does so.",
        metavar="COLUMN",
    ),
]
Order = Annotated[
    list[str] | None,
    _split(
        "Test on the rows that come last by this column. By default a column of dates or times "
        "gives the order.",
        metavar="COLUMN",
    ),
]
Shuffle = Annotated[
    bool,
    _split("Take the rows to be independent, whatever their identifiers or dates.", "--shuffle"),
]
Folds = Annotated[
    int | None, _split("Cross-validate on this many folds, and give the mean.", metavar="K")
]
Seed = Annotated[
    int, Option(min=0, help="The random seed for the test rows and the initial weights.")
]
Device = Annotated[DeviceName, Option(help="Compute on the CPU, or on an NVIDIA GPU.")]
Json = Annotated[bool, Option("--json", help="Print the results as one JSON object.")]
Report = Annotated[
    Path | None,
    Option(metavar="FILE.html", help="Also write a report with plots, as one HTML file."),
]

Target = Annotated[
    list[str] | None,
    _table(
        "The column to predict, by name or by number from 1. By default it is the one with a name "
        "such as label or class, or else the last.",
        metavar="COLUMN",
    ),
]
Drop = Annotated[list[str] | None, _table("Leave a column out. May be repeated.", metavar="COLUMN")]
Keep = Annotated[
    list[str] | None,
    _table(
        "Use a column as a feature although it looks like an identifier. May be repeated.",
        metavar="COLUMN",
    ),
]
Rescale = Annotated[
    bool,
    _table(
        "Standardise the features and clip them to the training range. Switch it off for data "
        "that are angles already.",
        "--rescale/--no-rescale",
    ),
]
Task = Annotated[
    TaskName | None,
    _table(
        "Whether to predict a class or a number. By default it is detected from the target column."
    ),
]
Header = Annotated[
    bool | None,
    _table(
        "Whether the first row names the columns. By default it is detected.",
        "--header/--no-header",
    ),
]
Decimal = Annotated[
    DecimalMark | None, _table("The decimal mark. By default it is detected from the file.")
]
Encoding = Annotated[
    str | None,
    _table(
        "The encoding of a text file, such as cp1252. By default it is detected.", metavar="NAME"
    ),
]
Sheet = Annotated[
    str | None, _table("The sheet to read, if a workbook has several.", metavar="NAME")
]

CircuitFile = Annotated[
    str | None,
    Option(
        metavar="FILE",
        help="Your own circuit: an OpenQASM file, or file.py:name for a Qiskit circuit, a wq.Circuit or "
        "a wq.Network, such as wq.from_pennylane returns.",
        rich_help_panel=_MODEL,
    ),
]
Inputs = Annotated[
    str,
    Option(
        metavar="NAMES",
        help="The parameters of that circuit that take the features: the name of a vector, or a list "
        "such as a,b,c. All the others are trained.",
        rich_help_panel=_MODEL,
    ),
]
Qubits = Annotated[
    int | None,
    Option(
        min=1,
        help="The qubits of the built-in brickwork circuit, which is used without --circuit; by default "
        f"{QUBITS}.",
        rich_help_panel=_MODEL,
    ),
]
Layers = Annotated[
    int | None,
    Option(
        min=1,
        help=f"The layers of the built-in circuit; by default {LAYERS}.",
        rich_help_panel=_MODEL,
    ),
]
Tolerance = Annotated[
    float | None,
    Option(
        metavar="ERROR",
        help="For a circuit too deep to compute exactly: allow this error, such as 0.01, in the "
        "expectation value of each Pauli string.",
        rich_help_panel=_MODEL,
    ),
]
Memory = Annotated[
    float | None,
    Option(
        metavar="GB",
        help="Refuse work that needs more memory than this; by default half of the machine's.",
        rich_help_panel=_MODEL,
    ),
]


class Request(NamedTuple):
    """The data and the circuit, as the user named them."""

    data: str
    test: str | None
    groups: str | None
    order: str | None
    shuffle: bool
    folds: int | None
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
    def of(cls, arguments: dict[str, Any]) -> "Request":
        columns = {
            name: only_column(name, arguments[name]) for name in ("target", "groups", "order")
        }
        return cls._make((arguments | columns)[name] for name in cls._fields)


def only_column(option: str, given: list[str] | None) -> str | None:
    """Taking the last of several, as options usually do, would leave the others among the features."""
    if given and len(set(given)) > 1:
        raise InputError(
            f"--{option} takes one column, but was given {len(given)}. Leave the others out with --drop."
        )
    return given[0] if given else None
