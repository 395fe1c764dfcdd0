"""A call of a gradient, as Qiskit Machine Learning and Qiskit Algorithms both make it."""

import sys
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from qiskit.circuit import QuantumCircuit

from wideqnn._arrays import Floats, Ints
from wideqnn._checks import real_array
from wideqnn._errors import InputError

_PACKAGES = ("qiskit_machine_learning.gradients", "qiskit_algorithms.gradients")


@dataclass(frozen=True)
class GradientResult:
    """It has the fields of both packages' results. The gradients are exact, so they took no shots."""

    gradients: list[Any]
    metadata: list[dict[str, Any]]
    options: dict[str, Any]
    precision: float = 0.0
    shots: int | None = None


class Group(NamedTuple):
    """The entries of a call that differ only in their parameter values."""

    circuit: QuantumCircuit
    observable: Any
    parameters: Sequence[Any]  # those to differentiate by
    columns: tuple[int, ...]  # their distinct places among the circuit's, sorted
    order: Ints  # the place of each among those columns
    rows: Floats
    entries: list[int]


def groups_of(
    circuits: Sequence[QuantumCircuit],
    observables: Sequence[Any],
    values: Sequence[Sequence[float]],
    parameters: Sequence[Sequence[Any] | None] | None,
) -> list[Group]:
    """A neural network repeats one circuit for each row, so each is checked only once."""
    lists = {
        "observables": list(observables),
        "sets of parameter values": values,
        "lists of parameters": [None] * len(circuits) if parameters is None else list(parameters),
    }
    for name, given in lists.items():
        if len(given) != len(circuits):
            raise InputError(f"There are {len(circuits)} circuits, but {len(given)} {name}.")
    calls = list(zip(circuits, lists["observables"], lists["lists of parameters"], strict=True))
    entries: dict[Hashable, list[int]] = {}
    for entry, (circuit, observable, chosen) in enumerate(calls):
        entries.setdefault((id(circuit), id(observable), id(chosen)), []).append(entry)
    return [_group(*calls[places[0]], values, places) for places in entries.values()]


def _group(
    circuit: QuantumCircuit,
    observable: Any,
    chosen: Sequence[Any] | None,
    values: Sequence[Sequence[float]],
    entries: list[int],
) -> Group:
    name = f"Circuit {entries[0]}"
    own = circuit.parameters
    if not own:
        raise InputError(f"{name} has no parameters.")
    if observable is not None and observable.num_qubits != circuit.num_qubits:
        raise InputError(
            f"{name} has {circuit.num_qubits} qubits, but its observable has "
            f"{observable.num_qubits}."
        )
    rows = real_array([values[entry] for entry in entries], "parameter_values")
    if rows.shape[1:] != (len(own),):
        raise InputError(
            f"{name} has {len(own)} parameters, but its values have the shape {rows.shape[1:]}."
        )
    chosen = own if chosen is None else chosen
    column_of = {parameter: column for column, parameter in enumerate(own)}
    try:
        places = np.array([column_of[parameter] for parameter in chosen], int)
    except KeyError as error:
        raise InputError(f"{name} has no parameter {error.args[0]}.") from None
    columns, order = np.unique(places, return_inverse=True)
    return Group(circuit, observable, chosen, tuple(columns.tolist()), order, rows, entries)


def result_of(
    groups: Sequence[Group], gradients: Sequence[Any], options: dict[str, Any]
) -> GradientResult:
    """`gradients` has a sequence for each group. The result has them in the call's order."""
    count = sum(len(group.entries) for group in groups)
    ordered: list[Any] = [None] * count
    metadata: list[Any] = [None] * count
    for group, of_group in zip(groups, gradients, strict=True):
        for entry, gradient in zip(group.entries, of_group, strict=True):
            ordered[entry] = gradient
            metadata[entry] = {"parameters": group.parameters}
    return GradientResult(ordered, metadata, options)


def transpiled(group: Group, pass_manager: Any) -> Group:
    """The group on a device's qubits, if there is a pass manager and it is not there already."""
    if pass_manager is None or group.circuit.layout is not None:
        return group
    circuit = pass_manager.run(group.circuit)
    if list(circuit.parameters) != list(group.circuit.parameters):
        raise InputError("The pass manager changed the circuit's parameters. Transpile it first.")
    if group.observable is None:
        return group._replace(circuit=circuit)
    return group._replace(circuit=circuit, observable=group.observable.apply_layout(circuit.layout))


def register_as(base: str, kind: type) -> None:
    """Make a class count as a subclass in each package that is in use. Neither needs installing."""
    for package in filter(None, map(sys.modules.get, _PACKAGES)):
        getattr(package, base).register(kind)
