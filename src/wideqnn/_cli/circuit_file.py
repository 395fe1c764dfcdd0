"""What `--circuit` names: an OpenQASM file, or an object in a Python file."""

import inspect
import runpy
import sys
from pathlib import Path
from typing import Any

from wideqnn._budget import Budget
from wideqnn._circuit.circuit import Circuit
from wideqnn._errors import InputError
from wideqnn._interop.qasm.reader import from_qasm
from wideqnn._interop.qiskit_import import from_qiskit
from wideqnn._models.network import Network


def load_network(reference: str, inputs: list[str], features: int, budget: Budget) -> Network:
    path, _, name = reference.rpartition(":")
    if reference.lower().endswith(".py"):
        raise InputError(
            "--circuit needs the name of the circuit inside the Python file too, as in "
            f"--circuit {reference}:circuit."
        )
    if path.lower().endswith(".py"):
        return _as_network(_find(Path(path), name, features), reference, inputs, budget)
    return from_qasm(Path(reference), inputs, budget=budget)


def _find(path: Path, name: str, features: int) -> Any:
    """Run the file. A function is called, with the number of features if it takes an argument."""
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    sys.path.insert(0, str(path.parent))  # As for a script, its neighbours can be imported.
    names = runpy.run_path(str(path))
    if name not in names:
        raise InputError(
            f"{path} defines no {name!r}. After the colon, name a variable or function of that "
            "file."
        )
    found = names[name]
    if inspect.isfunction(found):
        return found(features) if inspect.signature(found).parameters else found()
    return found


def _as_network(found: Any, reference: str, inputs: list[str], budget: Budget) -> Network:
    if isinstance(found, Network):
        return found
    if isinstance(found, Circuit):
        return Network(found, budget=budget)
    if type(found).__module__.startswith("qiskit."):
        return from_qiskit(found, inputs, budget=budget)
    raise InputError(
        f"{reference} is a {type(found).__name__}, not a wq.Network, wq.Circuit or Qiskit circuit. "
        "For a QNode, name the result of wq.from_pennylane."
    )
