"""A tape's measurements with shots. Those that agree on every wire share their samples."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.measurements import (
    ClassicalShadowMP,
    CountsMP,
    ExpectationMP,
    ProbabilityMP,
    SampleMP,
    ShadowExpvalMP,
    VarianceMP,
)

from wideqnn._errors import UnsupportedError
from wideqnn._interop.device.kinds import pauli_key
from wideqnn._interop.device.observables import observable_of
from wideqnn._interop.device.readout import Readout
from wideqnn._interop.device.simulation import Simulation
from wideqnn._interop.device.tensors import columns_of

_OF_SAMPLES = (ExpectationMP, VarianceMP, ProbabilityMP, SampleMP, CountsMP)
_SHADOWS = (ClassicalShadowMP, ShadowExpvalMP)


def sampled_results(
    simulation: Simulation,
    measurements: Sequence[Any],
    shots: Any,
    readout: Readout,
    rng: np.random.Generator,
) -> list[list[Any]]:
    """The measurements' results for each entry of the shot vector."""
    if not readout.error and all(map(_is_pauli_expectation, measurements)):
        observables = [item for m in measurements if (item := observable_of(m.obs))]
        estimates = simulation.estimates(observables, list(shots))
        has_batch = simulation.gates.batch_size is not None
        return [columns_of(values if has_batch else values[0]) for values in estimates]
    sums = [_terms_of(measurement) for measurement in measurements]
    terms = [term for _, own in sums for term in own]
    found: dict[int, list[Any]] = {}
    for setting in _settings(terms):
        found |= zip(setting.places, setting.results(simulation, shots, readout, rng), strict=True)
    results = []
    for entry in range(shots.num_copies):
        remaining = (found[place][entry] for place in range(len(terms)))
        results.append(
            [
                next(remaining) if factors is None else sum(c * next(remaining) for c in factors)
                for factors, _ in sums
            ]
        )
    return results


class _Setting:
    """Measurements that can be made at once, after the same diagonalising gates."""

    def __init__(self, is_open: bool, has_observables: bool) -> None:
        self.places: list[int] = []
        self._measurements: list[Any] = []
        self._gates: list[Any] = []
        self._basis: dict[Any, list[type]] = {}  # the gates on each wire
        self._is_open = is_open
        self._has_observables = has_observables

    def accepts(self, basis: dict[Any, list[type]], has_observable: bool) -> bool:
        agrees = all(self._basis.get(wire, gates) == gates for wire, gates in basis.items())
        return self._is_open and self._has_observables == has_observable and agrees

    def add(self, place: int, measurement: Any, gates: list[Any], basis: dict[Any, Any]) -> None:
        self.places.append(place)
        self._measurements.append(measurement)
        self._gates += [gate for gate in gates if gate.wires[0] not in self._basis]
        self._basis |= basis

    def results(
        self, simulation: Simulation, shots: Any, readout: Readout, rng: np.random.Generator
    ) -> list[list[Any]]:
        """Each measurement's result for each entry of the shot vector."""
        if type(self._measurements[0]) in _SHADOWS:
            return [_shadows(simulation, self._measurements[0], shots, readout, rng)]
        wires = list(self._basis) or simulation.all_wires()[:1]
        turned = simulation.followed_by([*self._gates, *readout.flips(wires)])
        bits = turned.bits(wires, shots.total_shots)
        bits = bits if turned.gates.batch_size else bits[0]
        order = qml.wires.Wires(wires)
        return [
            [measurement.process_samples(bits[..., a:b, :], order) for a, b in shots.bins()]
            for measurement in self._measurements
        ]


def _settings(measurements: Sequence[Any]) -> list[_Setting]:
    settings: list[_Setting] = []
    for place, measurement in enumerate(measurements):
        operator = measurement.obs
        if type(measurement) not in _OF_SAMPLES + _SHADOWS or (
            operator is not None and not operator.has_diagonalizing_gates
        ):
            raise UnsupportedError(f"The measurement {measurement!r:.80} cannot be sampled.")
        gates = measurement.diagonalizing_gates()
        basis: dict[Any, list[type]] = {wire: [] for wire in measurement.wires}
        for gate in gates:
            basis[gate.wires[0]].append(type(gate))
        has_observable = operator is not None
        can_share = type(measurement) in _OF_SAMPLES and not any(
            gate.data or len(gate.wires) > 1 for gate in gates
        )
        shared = (item for item in settings if can_share and item.accepts(basis, has_observable))
        if (setting := next(shared, None)) is None:
            settings.append(setting := _Setting(can_share, has_observable))
        setting.add(place, measurement, gates, basis)
    return settings


def _shadows(
    simulation: Simulation, measurement: Any, shots: Any, readout: Readout, rng: np.random.Generator
) -> list[Any]:
    if simulation.gates.batch_size or simulation.gates.is_live or readout.error:
        raise UnsupportedError("A shadow is taken of one state, with no readout error.")
    wires = simulation.all_wires()
    state = simulation.state(wires).reshape([2] * len(wires))
    order = qml.wires.Wires(wires)
    return [measurement.process_state_with_shots(state, order, count, rng=rng) for count in shots]


def _is_pauli_expectation(measurement: Any) -> bool:
    is_expectation = type(measurement) is ExpectationMP and measurement.obs is not None
    return is_expectation and pauli_key(measurement.obs) is not None


def _terms_of(measurement: Any) -> tuple[Sequence[Any] | None, list[Any]]:
    """The terms of a sum's expectation value are measured one by one."""
    if type(measurement) is ExpectationMP and isinstance(measurement.obs, qml.ops.Sum):
        coefficients, terms = measurement.obs.terms()
        return coefficients, [ExpectationMP(term) for term in terms]
    return None, [measurement]
