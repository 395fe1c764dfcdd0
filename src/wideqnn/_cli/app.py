"""The commands and their options. The library loads only once a command runs."""

import json
import sys
from contextlib import redirect_stdout
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from wideqnn import __version__
from wideqnn._errors import InputError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
_QUBITS, _LAYERS = 1000, 4


class Task(StrEnum):
    classification = "classification"
    regression = "regression"


class Decimal(StrEnum):
    point = "."
    comma = ","


def _print_version(asked: bool) -> None:
    if asked:
        print(f"wideqnn {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Forecast and train wide quantum neural networks, exactly."""


@app.command()
def forecast(
    data: Annotated[
        str, typer.Argument(help="A CSV file, or breast_cancer, wine, iris, digits or diabetes.")
    ],
    test: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Test rows. By default a quarter of DATA is held out."),
    ] = None,
    target: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="A name, or a number from 1. By default the last."),
    ] = None,
    circuit: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="A .qasm file, or file.py:name, in place of brickwork."),
    ] = None,
    inputs: Annotated[
        str,
        typer.Option(
            metavar="NAMES", help="Which of its parameters read the features: a vector, or a,b,c."
        ),
    ] = "x",
    qubits: Annotated[
        int | None,
        typer.Option(min=1, help="Width of the brickwork circuit.", show_default=str(_QUBITS)),
    ] = None,
    layers: Annotated[
        int | None, typer.Option(min=1, help="Its depth.", show_default=str(_LAYERS))
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Chooses the test rows and the folds.")] = 0,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    drop: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Leave a column out. May be repeated."),
    ] = None,
    task: Annotated[
        Task | None, typer.Option(help="By default it is told from the target.")
    ] = None,
    header: Annotated[
        bool | None,
        typer.Option("--header/--no-header", help="By default it is told from the file."),
    ] = None,
    decimal: Annotated[
        Decimal | None, typer.Option(help="The decimal mark. By default it is told from the file.")
    ] = None,
    memory: Annotated[
        float | None,
        typer.Option(metavar="GB", help="The memory budget. By default half of the machine's."),
    ] = None,
) -> None:
    """Tell what training a circuit on DATA would give, without training it."""
    from wideqnn._budget import Budget
    from wideqnn._cli.circuit_file import load_network
    from wideqnn._cli.forecast import run_forecast, summary
    from wideqnn._data.dataset import Layout, load
    from wideqnn._models.network import Network
    from wideqnn._progress import show_progress
    from wideqnn.circuits import brickwork

    classify = None if task is None else task is Task.classification
    train, held_out, notes = load(
        data, test, Layout(target, drop or (), classify, header, decimal), seed
    )
    for note in notes:
        print(note, file=sys.stderr)
    budget, features = Budget(memory=None if memory is None else memory * 1e9), len(train.features)
    if circuit is None:
        layers = layers or _LAYERS
        network = Network(brickwork(qubits or _QUBITS, layers, features), budget=budget)
    elif qubits or layers:
        raise InputError(
            "--qubits and --layers shape the brickwork circuit, so they do not go with --circuit."
        )
    else:
        with redirect_stdout(sys.stderr):  # what a user's file prints must not spoil the JSON
            network = load_network(circuit, inputs.split(","), features, budget)
    with show_progress():
        report = run_forecast(network, train, held_out, seed)
    report = {
        "data": data,
        "circuit": circuit or f"brickwork of {layers} layers",
        "layers": layers,
        **report,
    }
    if as_json:
        print(json.dumps(report))
        if not report["trusted"]:
            print(report["verdict"], file=sys.stderr)
    else:
        _print_summary(summary(report))


class StudyName(StrEnum):
    gaussian = "gaussian"
    meanfield = "meanfield"


@app.command()
def study(
    name: Annotated[StudyName, typer.Argument(help="Which of the two works to put to the test.")],
    out: Annotated[
        Path,
        typer.Option(metavar="FOLDER", help="For the tables and plots. A study there resumes."),
    ],
    quick: Annotated[
        bool, typer.Option("--quick", help="A small version, in under a minute.")
    ] = False,
    seed: Annotated[int, typer.Option(min=0, help="Chooses the task and the networks.")] = 0,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")
    ] = None,
) -> None:
    """Train real ensembles over many widths, and fit how their errors fall."""
    from wideqnn._cli.study import run_study

    run_study(name, out, quick, seed, scheduler)


def _print_summary(lines: list[tuple[str, str]]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    table.add_column(overflow="fold")
    for heading, text in lines:
        table.add_row(heading, Text(text))  # as Text, a file's name is never read as markup
    Console().print(table)


def main() -> None:
    # A terminal that lacks a symbol gets its escape rather than a crash.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app()
    except InputError as error:
        print(
            str(error).replace("Network(..., budget=wq.Budget(memory=...))", "--memory GB"),
            file=sys.stderr,
        )
        sys.exit(2)
