"""From a request to its rows and network, and from results to the terminal."""

import json
import math
import sys
from collections.abc import Iterable
from contextlib import redirect_stdout
from typing import Any, NamedTuple

from rich.console import Console
from rich.table import Table
from rich.text import Text

from wideqnn._budget import Budget
from wideqnn._cli.circuit_file import load_network
from wideqnn._cli.options import LAYERS, QUBITS, Request, TaskName
from wideqnn._data.dataset import Dataset, Layout, load
from wideqnn._errors import InputError
from wideqnn._models.devices import find_device
from wideqnn._models.network import Network
from wideqnn.circuits import brickwork


class Loaded(NamedTuple):
    train: Dataset
    test: Dataset
    network: Network
    description: dict[str, Any]  # for the JSON


def open_request(request: Request) -> Loaded:
    find_device(request.device)  # so that a missing GPU shows before the data is read
    classify = None if request.task is None else request.task == TaskName.classification
    layout = Layout(
        request.target,
        request.drop or (),
        classify,
        request.header,
        request.decimal,
        request.sheet,
        request.encoding,
    )
    train, test, notes = load(request.data, request.test, layout, request.seed)
    print_notes(notes)
    if not train.classify and not test.y.max() > test.y.min():
        raise InputError(
            "Every test row has the same target, so R² is undefined. Use more test rows."
        )
    budget, features, layers = (
        Budget(memory=None if request.memory is None else request.memory * 1e9),
        len(train.features),
        None,
    )
    if request.circuit is None:
        layers = request.layers or LAYERS
        network = Network(brickwork(request.qubits or QUBITS, layers, features), budget=budget)
    elif request.qubits or request.layers:
        raise InputError(
            "--qubits and --layers shape the brickwork circuit, so they do not go with --circuit."
        )
    else:
        with redirect_stdout(sys.stderr):  # what a user's file prints must not spoil the JSON
            network = load_network(request.circuit, request.inputs.split(","), features, budget)
        if request.memory:
            network = network._changed(budget=budget)._rebuilt(
                network._core.circuit, network._core.observables
            )
        # The test rows' columns follow the training rows', whatever their own file calls them.
        test = test._replace(features=train.features, named=train.named)
        train, test = (own.arranged(network.input_names) for own in (train, test))
    circuit = request.circuit or f"brickwork of {layers} layers"
    return Loaded(
        train,
        test,
        network.on(request.device),
        {"data": request.data, "circuit": circuit, "layers": layers},
    )


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        print(note, file=sys.stderr)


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
