"""From a request to its rows and network, and from results to the terminal."""

import json
import math
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from functools import cache
from typing import Any, NamedTuple

from rich.console import Console
from rich.table import Table
from rich.text import Text

from wideqnn._budget import Budget
from wideqnn._cli import second_compiler
from wideqnn._cli.circuit_file import load_network
from wideqnn._cli.options import LAYERS, QUBITS, Request
from wideqnn._data.dataset import Dataset, Layout, read_tables
from wideqnn._data.holdout import Holdout, hold_out
from wideqnn._errors import DataWarning, InputError
from wideqnn._jit import before_compiling
from wideqnn._models.devices import find_device
from wideqnn._models.model import function_of
from wideqnn._models.network import Network, as_network
from wideqnn._progress import show_progress, task
from wideqnn.circuits import brickwork

# Control codes, lone surrogates, and the marks that turn the direction of text.
_UNPRINTABLE = re.compile(r"[\0-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]")


class Loaded(NamedTuple):
    table: Dataset
    holdout: Holdout
    network: Callable[[int], Network]  # For a number of inputs.


def open_request(request: Request) -> Loaded:
    """Read the tables, print what was passed over in them, and choose the test rows."""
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
        groups=request.groups,
        order=request.order,
        shuffle=request.shuffle,
    )
    with task("Reading the table"):
        table, test, notes = read_tables(request.data, request.test, layout)
    print_notes(notes)
    test_rows = None if test is None else test.rows
    holdout = hold_out(table.rows, test_rows, table.task, request.folds, request.seed)
    network = cache(lambda inputs: _network(request, inputs).on(request.device))
    return Loaded(table, holdout, network)


def with_names(facts: dict[str, Any], request: Request, table: Dataset) -> dict[str, Any]:
    """The facts, with the data and the circuit as the user named them."""
    layers = None if request.circuit else request.layers or LAYERS
    return facts | {
        "data": request.data,
        "target": table.target,
        "columns": list(map(str, facts["columns"])),
        "ignored_columns": list(map(str, table.ignored + facts["ignored_columns"])),
        "circuit": request.circuit or f"brickwork of {layers} layer{'s' * (layers != 1)}",
        "layers": layers,
    }


@contextmanager
def showing_work() -> Iterator[None]:
    """Show progress, and print each warning about the data as a plain note."""
    show_warning = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *place: Any) -> None:
        if issubclass(category, DataWarning):
            print_notes([str(message)])
        else:
            show_warning(message, category, *place)

    with show_progress(), warnings.catch_warnings(action="always", category=DataWarning):
        warnings.showwarning = show  # type: ignore[assignment]
        with task("Working"):
            yield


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
    return _UNPRINTABLE.sub(lambda code: repr(code[0])[1:-1], text)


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
