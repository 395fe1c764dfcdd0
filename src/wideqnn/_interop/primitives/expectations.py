"""Expectation values of many observables on many batches, from as few networks as will do."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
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
from wideqnn._models.network import Network, as_network

# From a network and its weights (rows, P) to an array (rows, outputs, …).
Quantity = Callable[[Network, Floats], Floats]
function_maker = cache(FunctionMaker)  # Plans outlive their estimators, and share a workspace.


class Query(NamedTuple):
    """One observable on one circuit, at each of some rows of parameter values."""

    circuit: Any
    observable: Any
    rows: Floats


@dataclass(frozen=True)
class Expectations:
    """Holds an estimator's settings, and answers its queries and those of its gradient."""

    noise: DeviceNoise | None
    device: str
    tolerance: float | None

    def of(self, queries: Sequence[Query], quantity: Quantity) -> list[Floats]:
        """The quantity for each query, (rows, …)."""
        try:
            return self._answered(queries, quantity, frees_angles=True)
        except (
            TooCostlyError
        ):  # A wide circuit may be within reach only while its gates are Clifford.
            return self._answered(queries, quantity, frees_angles=False)

    def _answered(
        self, queries: Sequence[Query], quantity: Quantity, frees_angles: bool
    ) -> list[Floats]:
        circuits = [query.circuit for query in queries]
        rows = [query.rows for query in queries]
        batches = batches_of(circuits, rows, self.noise, frees_angles=frees_angles)
        distinct = {id(query.observable): query.observable for query in queries}
        keys = {number: key_of(observable) for number, observable in distinct.items()}
        # Queries of one observable become the rows of one call.
        stacks: dict[tuple[Template, Hashable], list[int]] = {}
        for place, (query, batch) in enumerate(zip(queries, batches, strict=True)):
            stacks.setdefault((batch.template, keys[id(query.observable)]), []).append(place)
        # Observables with the same rows become the outputs of one network.
        calls: dict[Hashable, tuple[Template, Floats, dict[Hashable, list[int]]]] = {}
        for (template, key), places in stacks.items():
            weights = np.concatenate([batches[place].weights for place in places])
            call = (template, len(weights), weights.tobytes())
            calls.setdefault(call, (template, weights, {}))[2][key] = places
        answers: dict[int, Floats] = {}
        for template, weights, outputs in calls.values():
            observables = [queries[places[0]].observable for places in outputs.values()]
            found = quantity(self._network(template, tuple(outputs), observables), weights)
            for output, places in enumerate(outputs.values()):
                start = 0
                for place in places:
                    answers[place] = found[start : start + len(rows[place]), output]
                    start += len(rows[place])
        return [answers[place] for place in range(len(queries))]

    def _network(self, template: Template, key: Hashable, observables: Sequence[Any]) -> Network:
        def make() -> Network:
            reading = template.read()
            sums = [TermSum(terms_of_operator(observable)) for observable in observables]
            outputs = reading.program.closed_for(sums)
            circuit = template.finished(reading, readout=False)
            read = read_observables(outputs, circuit.num_qubits)
            function = function_maker(self.device, self.tolerance)(freeze(circuit), read)
            function.computation.defer_planning()
            return as_network(function)

        return template.planned((key, self.device, self.tolerance), make)
