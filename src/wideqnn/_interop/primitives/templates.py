"""The circuits of a call as templates, whose plans are kept from call to call.

A template is a circuit's structure with some of its numeric angles set free. So circuits that a
script binds anew at each step share one plan, as the rows of a parametrised circuit do.
"""

import uuid
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from qiskit.circuit import Parameter, QuantumCircuit

from wideqnn._arrays import Floats
from wideqnn._checks import real_array
from wideqnn._circuit.circuit import Circuit, freeze, thaw
from wideqnn._circuit.device_noise import DeviceNoise
from wideqnn._interop.plans import PlanCache
from wideqnn._interop.primitives.structure import Structure
from wideqnn._interop.qiskit.reading import Reading

Plan = TypeVar("Plan")
_plans: PlanCache[Any] = PlanCache()
_NO_ANGLES = np.empty(0)


class Template:
    """A circuit whose weights are the source's parameters, in Qiskit's order, and its free angles.

    It refers to the user's circuit, so it must not outlive the call or be kept in a plan.
    """

    def __init__(
        self, family: Sequence[Structure], noise: DeviceNoise | None, frees: bool, frees_all: bool
    ) -> None:
        self._structure = first = family[0]
        self.noise = noise
        self._identity: Hashable
        if frees and frees_all:
            self._identity = first.key
            self.is_free = np.ones(len(first.angles), bool)
        elif frees:
            # NaN equals nothing, so it frees the angles that differ within the family.
            is_shared = np.all([other.angles == first.angles for other in family], axis=0)
            angles = np.where(is_shared, first.angles, np.nan)
            self._identity, self.is_free = _plans.get(
                first.key, angles, lambda _: object(), first.num_gates
            )
        else:
            self._identity = (first.key, first.angles.tobytes())
            self.is_free = np.zeros(len(first.angles), bool)

    def planned(self, purpose: Hashable, make: Callable[[], Plan]) -> Plan:
        """What `make` gave for an equal template and purpose before, or else what it gives now."""
        key = (self._identity, self.noise, purpose)
        plan: Plan = _plans.get(key, _NO_ANGLES, lambda _: make(), self._structure.num_gates)[0]
        return plan

    def read(self, columns: Sequence[int] | None = None, *, keeps_results: bool = False) -> Reading:
        """A fresh reading. Its `source` has the qubits and bits of the circuit, in their order.

        If `columns` are given, only those stay weights, and the others are inputs.
        """
        prefix = uuid.uuid4().hex
        angles = self._structure.angles.tolist()
        names = list(self._structure.parameter_names)
        for place in np.flatnonzero(self.is_free).tolist():
            names.append(f"angle {place} of {prefix}")
            angles[place] = Parameter(names[-1])
        weights = names if columns is None else [names[column] for column in columns]
        taken = set(weights)
        inputs = [name for name in names if name not in taken]
        source = self._structure.with_angles(angles)
        return Reading(source, inputs, weights, keeps_results=keeps_results)

    def finished(self, reading: Reading, *, readout: bool) -> Circuit:
        """The circuit of a reading whose outputs have been chosen, with the noise."""
        circuit = reading.finished(simulates=False)
        if self.noise is None:
            return circuit
        return thaw(self.noise.placed_on(freeze(circuit), readout))


class Batch(NamedTuple):
    """A template, and a row of its weights for each set of parameter values."""

    template: Template
    weights: Floats


def batches_of(
    circuits: Sequence[QuantumCircuit],
    values: Sequence[Floats],
    noise: DeviceNoise | None = None,
    *,
    frees_angles: bool = True,
    frees_all: bool = False,
) -> list[Batch]:
    """One batch for each circuit with its values, (rows, parameters).

    Batches that can run as one have the very same template. With `frees_all`, multiples of π/2 are
    freed too, so a template does not depend on the circuits seen before.
    """
    distinct = {id(circuit): circuit for circuit in circuits}
    frees_angles = frees_angles and not (noise and noise.depends_on_angles)
    families: dict[Hashable, list[Structure]] = {}
    for circuit in distinct.values():
        structure = Structure(circuit)
        key = (structure.key, None if frees_angles else structure.angles.tobytes())
        families.setdefault(key, []).append(structure)
    found = {}
    for family in families.values():
        template = Template(family, noise, frees_angles, frees_all)
        for structure in family:
            found[id(structure.circuit)] = template, structure.angles[template.is_free]
    return [
        _batch(*found[id(circuit)], rows) for circuit, rows in zip(circuits, values, strict=True)
    ]


def _batch(template: Template, free: Floats, rows: Floats) -> Batch:
    rows = real_array(rows, "parameter_values")
    if len(free):
        rows = np.hstack([rows, np.broadcast_to(free, (len(rows), len(free)))])
    return Batch(template, rows)
