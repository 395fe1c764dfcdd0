"""Expectation values and their gradients for many queries, from as few networks as will do."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._circuit.circuit import freeze
from wideqnn._circuit.device_noise import DeviceNoise
from wideqnn._circuit.observables import TermSum, read_observables
from wideqnn._errors import TooCostlyError
from wideqnn._interop.plans import FunctionMaker
from wideqnn._interop.primitives.structure import key_of
from wideqnn._interop.primitives.templates import Template, batches_of
from wideqnn._interop.qiskit.observables import terms_of_operator
from wideqnn._models.function import Function
from wideqnn._models.network_function import NetworkFunction

# From a function, its rows and the columns that are its weights to an array (rows, outputs, …).
_Quantity = Callable[[NetworkFunction, Floats, Sequence[int]], Floats]
function_maker = cache(FunctionMaker)  # Plans outlive their estimators, and share a workspace.


class Query(NamedTuple):
    """One observable on one circuit, at each of some rows of parameter values."""

    circuit: Any
    observable: Any
    rows: Floats
    columns: tuple[int, ...] = ()  # the distinct parameters to differentiate by


@dataclass
class _Call:
    """One network on some rows, with an output for each observable."""

    template: Template
    columns: tuple[int, ...]
    rows: Floats
    outputs: dict[Hashable, list[int]] = field(default_factory=dict)  # the queries of each, by key


@dataclass(frozen=True)
class Expectations:
    """Holds an estimator's settings, and answers its queries and those of its gradient."""

    noise: DeviceNoise | None
    device: str
    tolerance: float | None

    def values(self, queries: Sequence[Query]) -> list[Floats]:
        """For each query, a value and its error in each row."""
        return self._answers(queries, _values_and_errors)

    def gradients(self, queries: Sequence[Query]) -> list[Floats]:
        """For each query, the derivatives (rows, columns)."""
        return self._answers(queries, jacobian_by_columns)

    def _answers(self, queries: Sequence[Query], quantity: _Quantity) -> list[Floats]:
        try:
            return self._run(queries, self._calls(queries, frees_angles=True), quantity)
        except TooCostlyError:  # A wide circuit may be within reach only by its Clifford angles.
            return self._run(queries, self._calls(queries, frees_angles=False), quantity)

    def _calls(self, queries: Sequence[Query], frees_angles: bool) -> list[_Call]:
        """Queries of one observable join their rows, and observables of equal rows join a call."""
        circuits = [query.circuit for query in queries]
        values = [query.rows for query in queries]
        batches = batches_of(circuits, values, self.noise, frees_angles=frees_angles)
        observables = {id(query.observable): query.observable for query in queries}
        keys = {number: key_of(observable) for number, observable in observables.items()}
        joined: dict[tuple[Template, tuple[int, ...], Hashable], list[int]] = {}
        for place, (query, batch) in enumerate(zip(queries, batches, strict=True)):
            kind = (batch.template, query.columns, keys[id(query.observable)])
            joined.setdefault(kind, []).append(place)
        calls: dict[Hashable, _Call] = {}
        for (template, columns, key), places in joined.items():
            rows = np.concatenate([batches[place].weights for place in places])
            same = (template, columns, len(rows), rows.tobytes())
            calls.setdefault(same, _Call(template, columns, rows)).outputs[key] = places
        return list(calls.values())

    def _run(
        self, queries: Sequence[Query], calls: Sequence[_Call], quantity: _Quantity
    ) -> list[Floats]:
        answers: dict[int, Floats] = {}
        for call in calls:
            observables = [queries[places[0]].observable for places in call.outputs.values()]
            found = quantity(self._function(call, observables), call.rows, call.columns)
            for output, places in enumerate(call.outputs.values()):
                stop = 0
                for place in places:
                    start, stop = stop, stop + len(queries[place].rows)
                    answers[place] = found[start:stop, output]
        return [answers[place] for place in range(len(queries))]

    def _function(self, call: _Call, observables: Sequence[Any]) -> NetworkFunction:
        def make() -> NetworkFunction:
            reading = call.template.read(call.columns)
            sums = [TermSum(terms_of_operator(observable)) for observable in observables]
            closed = reading.program.closed_for(sums)
            circuit = call.template.finished(reading, readout=False)
            outputs = read_observables(closed, circuit.num_qubits)
            return function_maker(self.device, self.tolerance)(freeze(circuit), outputs)

        purpose = (tuple(call.outputs), call.columns, self.device, self.tolerance)
        return call.template.planned(purpose, make)


def _values_and_errors(function: NetworkFunction, rows: Floats, _: Sequence[int]) -> Floats:
    no_weights = np.empty((1, 0))
    found = np.zeros((len(rows), function.num_outputs, 2))
    found[..., 0] = function.values(no_weights, rows)[0]
    if function.tolerance is not None:
        found[..., 1] = function.computation.errors(no_weights, rows)[0]
    return found


def jacobian_by_columns(function: Function, rows: Floats, columns: Sequence[int]) -> Floats:
    """The derivatives (rows, outputs, columns) of a function whose weights are those columns.

    The other columns are its inputs, since an angle such as arccos(x) may have no derivative by them.
    """
    theta = np.ascontiguousarray(rows[:, columns])
    X = np.ascontiguousarray(np.delete(rows, columns, axis=1))
    if (theta == theta[:1]).all():
        return function.jacobian(theta[:1], X)[1][0]
    if (X[:1] == X).all():
        return function.jacobian(theta, X[:1])[1][:, 0]
    pairs = zip(theta[:, None], X[:, None], strict=True)
    return np.array([function.jacobian(*pair)[1][0, 0] for pair in pairs])
