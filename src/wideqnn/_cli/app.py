"""The commands. The library loads only once one of them runs."""

import gc
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from wideqnn import __version__
from wideqnn._cli import options as o
from wideqnn._cli import training_options as t
from wideqnn._errors import InputError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


class ModelKind(StrEnum):
    network = "network"
    infinite = "infinite"
    mixture = "mixture"


class StudyName(StrEnum):
    gaussian = "gaussian"
    meanfield = "meanfield"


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


def _assess(
    context: typer.Context,
    data: o.Data,
    test: o.Test = None,
    groups: o.Groups = None,
    order: o.Order = None,
    shuffle: o.Shuffle = False,
    folds: o.Folds = None,
    seed: o.Seed = 0,
    as_json: o.Json = False,
    device: o.Device = o.DeviceName.cpu,
    report: o.Report = None,
    verbose: t.Verbose = False,
    optimizer: t.Optimizer = None,
    loss: t.Loss = None,
    learning_rate: t.LearningRate = None,
    steps: t.Steps = None,
    batch_size: t.BatchSize = None,
    input_scale: t.InputScale = None,
    balanced: t.Balanced = False,
    all_features: t.AllFeatures = False,
    time_budget: t.TimeBudget = None,
    circuit: o.CircuitFile = None,
    inputs: o.Inputs = "x",
    qubits: o.Qubits = None,
    layers: o.Layers = None,
    memory: o.Memory = None,
    tolerance: o.Tolerance = None,
    target: o.Target = None,
    drop: o.Drop = None,
    keep: o.Keep = None,
    rescale: o.Rescale = True,
    task: o.Task = None,
    header: o.Header = None,
    decimal: o.Decimal = None,
    sheet: o.Sheet = None,
    encoding: o.Encoding = None,
) -> None:
    request = o.Request.of(locals())
    training = t.Training.of(locals())
    from wideqnn._cli.forecast import print_diagnosis, print_forecast

    command = print_diagnosis if context.info_name == "diagnose" else print_forecast
    command(request, training, as_json, verbose, report)


app.command(
    "forecast",
    help="Tell what test score a circuit would reach on DATA, beside classical baselines.",
)(_assess)
app.command("diagnose", help="Find what is wrong with a circuit for DATA, and what to change.")(
    _assess
)


@app.command()
def train(
    data: o.Data,
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The model file to write.")],
    model: Annotated[
        ModelKind,
        typer.Option(
            help="What to train: the circuit itself, its infinitely wide version (a Gaussian process), or an "
            "average of many small circuits."
        ),
    ] = ModelKind.network,
    test: o.Test = None,
    groups: o.Groups = None,
    order: o.Order = None,
    shuffle: o.Shuffle = False,
    folds: o.Folds = None,
    seed: o.Seed = 0,
    as_json: o.Json = False,
    device: o.Device = o.DeviceName.cpu,
    optimizer: t.Optimizer = None,
    loss: t.Loss = None,
    learning_rate: t.LearningRate = None,
    steps: t.Steps = None,
    batch_size: t.BatchSize = None,
    input_scale: t.InputScale = None,
    balanced: t.Balanced = False,
    all_features: t.AllFeatures = False,
    time_budget: t.TimeBudget = None,
    circuit: o.CircuitFile = None,
    inputs: o.Inputs = "x",
    qubits: o.Qubits = None,
    layers: o.Layers = None,
    memory: o.Memory = None,
    tolerance: o.Tolerance = None,
    target: o.Target = None,
    drop: o.Drop = None,
    keep: o.Keep = None,
    rescale: o.Rescale = True,
    task: o.Task = None,
    header: o.Header = None,
    decimal: o.Decimal = None,
    sheet: o.Sheet = None,
    encoding: o.Encoding = None,
) -> None:
    """Train a model on DATA, score it on the test rows, and save it."""
    request = o.Request.of(locals())
    training = t.Training.of(locals())
    from wideqnn._cli.train import train_and_save

    train_and_save(request, training, model, out, as_json)


@app.command()
def predict(
    model: Annotated[Path, typer.Argument(help="A model file that 'wideqnn train' wrote.")],
    data: o.Data,
    as_json: o.Json = False,
    device: o.Device = o.DeviceName.cpu,
    target: o.Target = None,
    drop: o.Drop = None,
    keep: o.Keep = None,
    header: o.Header = None,
    decimal: o.Decimal = None,
    sheet: o.Sheet = None,
    encoding: o.Encoding = None,
) -> None:
    """Print a saved model's prediction for each row of DATA, as CSV."""
    from wideqnn._cli.predict import print_predictions
    from wideqnn._data.dataset import Layout

    column = o.only_column("target", target)
    print_predictions(
        model,
        data,
        Layout(column, drop or (), None, header, decimal, sheet, encoding, keep or ()),
        as_json,
        device.value,
    )


@app.command()
def study(
    name: Annotated[
        StudyName,
        typer.Argument(
            help="Which theory to test: that a wide network trains like a Gaussian process, or that a "
            "mixture of many circuits follows a mean field."
        ),
    ],
    out: Annotated[
        Path,
        typer.Option(
            metavar="FOLDER",
            help="Where to write the tables and plots. An unfinished study there is resumed.",
        ),
    ],
    quick: Annotated[
        bool, typer.Option("--quick", help="Run a small version, in under a minute.")
    ] = False,
    seed: Annotated[
        int, typer.Option(min=0, help="The random seed for the data and the initial weights.")
    ] = 0,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")
    ] = None,
) -> None:
    """Test a theory: train networks of many widths, and measure how fast they approach it."""
    from wideqnn._cli.study import run_study

    run_study(name, out, quick, seed, scheduler)


def main() -> None:
    gc.set_threshold(50_000)  # By default, a tenth of importing and compiling is spent collecting.
    # A terminal that lacks a symbol gets its escape rather than a crash.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app()
    except InputError as error:
        spellings = {"memory": "--memory GB", "rescale": "--no-rescale", "tolerance": "--tolerance"}
        print(error.worded(spellings), file=sys.stderr)
        sys.exit(2)
    except MemoryError:  # Budgets limit each array, and cannot see the process's total.
        print("The memory ran out. Use fewer qubits, layers or rows.", file=sys.stderr)
        sys.exit(2)
