"""From a request to its rows and network, and from results to the terminal."""

import json
import math
import sys
import warnings
from collections.abc import Iterable
from contextlib import redirect_stdout
from typing import Any, NamedTuple

import pandas as pd
from rich.console import Console
from rich.table import Table
from rich.text import Text

from wideqnn._budget import Budget
from wideqnn._cli import second_compiler
from wideqnn._cli.circuit_file import load_network
from wideqnn._cli.options import LAYERS, QUBITS, Request
from wideqnn._data.dataset import Dataset, Layout, load
from wideqnn._data.features import Features
from wideqnn._errors import DataWarning, InputError
from wideqnn._jit import before_compiling
from wideqnn._models.devices import find_device
from wideqnn._models.model import function_of
from wideqnn._models.network import Network, as_network
from wideqnn.circuits import brickwork


class Loaded(NamedTuple):
    train: Dataset
    test: Dataset
    network: Network
    description: dict[str, Any]  # The data and the circuit, as the JSON gives them.


def open_request(request: Request) -> Loaded:
    """Read the tables and the circuit, and print what the preparation of the data will do."""
    before_compiling[:] = [second_compiler.start]
    find_device(request.device)  # A missing GPU should show before the data is read.
    layout = Layout(
        target=request.target,
        drop=request.drop or (),
        keep=request.keep or (),
        task=None if request.task is None else request.task.value,
        header=request.header,
        decimal=request.decimal,
        sheet=request.sheet,
        encoding=request.encoding,
    )
    train, test, notes = load(request.data, request.test, layout, request.seed)
    if train.task == "regression" and not test.y.max() > test.y.min():
        raise InputError(
            "Every test row has the same target, so R² is undefined. Use more test rows."
        )
    features = Features.fit(train.frame, rescale=request.rescale, keep=train.keep)
    notes += features.notes_on_columns() + features.notes_on_outliers(train.frame)
    notes += features.notes_on_cells(pd.concat([train.frame, test.frame]))
    print_notes(notes)
    warnings.simplefilter("ignore", DataWarning)  # It would repeat the notes.

    network = _network(request, features.num_inputs)
    features.for_circuit(network.input_names)
    layers = None if request.circuit else request.layers or LAYERS
    description = {
        "data": request.data,
        "task": train.task,
        "target": train.target,
        "columns": list(map(str, features.used_columns)),
        "ignored_columns": list(map(str, train.ignored + features.ignored_columns)),
        "circuit": request.circuit or f"brickwork of {layers} layer{'s' * (layers != 1)}",
        "layers": layers,
    }
    return Loaded(train, test, network.on(request.device), description)


def _network(request: Request, num_inputs: int) -> Network:
    budget = Budget(memory=None if request.memory is None else request.memory * 1e9)
    if request.tolerance is not None and not 0 < request.tolerance < 1:
        raise InputError(f"--tolerance must lie between 0 and 1, not {request.tolerance}.")
    if request.circuit is None:
        circuit = brickwork(request.qubits or QUBITS, request.layers or LAYERS, num_inputs)
        return Network(circuit, tolerance=request.tolerance, budget=budget)
    if request.qubits or request.layers:
        raise InputError(
            "--qubits and --layers size the built-in brickwork circuit, so they do not go with "
            "--circuit. Leave them out."
        )
    with redirect_stdout(sys.stderr):  # What a user's file prints must not spoil the JSON.
        network = load_network(request.circuit, request.inputs.split(","), num_inputs, budget)
    if not request.memory and not request.tolerance:
        return network
    function = function_of(network)
    budget = budget if request.memory else function.budget
    return as_network(function.rebuilt(budget=budget, tolerance=request.tolerance))


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        print(printable(note), file=sys.stderr)


def print_json(report: dict[str, Any]) -> None:
    print(json.dumps(_without_nan(report)))


def _without_nan(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_without_nan, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def printable(text: str) -> str:
    """With control codes escaped, so that a terminal does not obey them."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def print_lines(lines: Iterable[tuple[str, ...]]) -> None:
    """Aligned columns. As Text, a name is never read as markup."""
    table = Table.grid(padding=(0, 2))
    for *headings, text in lines:
        table.add_row(
            *(Text(heading, "bold", no_wrap=True) for heading in headings),
            Text(printable(text), overflow="fold"),
        )
    for column in table.columns[:-1]:
        column.no_wrap = True
    Console().print(table)
