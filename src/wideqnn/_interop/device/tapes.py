"""One tape, from its operations to its results."""

from collections.abc import Callable, Sequence
from typing import Any

import pennylane as qml
from pennylane.devices.preprocess import decompose, validate_device_wires

from wideqnn._errors import UnsupportedError
from wideqnn._interop.device.exact import exact_results
from wideqnn._interop.device.readout import Readout
from wideqnn._interop.device.sampled import sampled_results
from wideqnn._interop.device.simulation import Postselection, Setup, Simulation


def run_tape(setup: Setup, readout: Readout, tape: Any, convert: Callable[[Any], Any]) -> Any:
    """The tape's results, nested as PennyLane expects. `convert` is applied to each exact one."""
    tape = _with_measured_wires(setup, tape)
    if not any(type(op) is qml.ops.MidMeasure for op in tape.operations):
        return _results(setup, readout, tape, convert)
    tapes, postprocess = qml.defer_measurements(tape, allow_postselect=not readout.is_mixed)
    return postprocess([_results(setup, readout, each, convert) for each in tapes])


def _results(setup: Setup, readout: Readout, tape: Any, convert: Callable[[Any], Any]) -> Any:
    measurements = tape.measurements
    wires = dict.fromkeys(wire for measurement in measurements for wire in measurement.wires.labels)
    operations, kept = _without_projectors(tape.operations)
    simulation = Simulation(setup, operations, list(wires), kept)
    if not tape.shots:
        return _packed(list(map(convert, exact_results(simulation, measurements, readout))))
    results = sampled_results(simulation, measurements, tape.shots, readout, setup.rng)
    return _packed(list(map(_packed, results)))


def _packed(results: Sequence[Any]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)


def _with_measured_wires(setup: Setup, tape: Any) -> Any:
    """The tape, checked against the device's wires, with wires for measurements that name none."""
    names_wires = all(m.obs is not None or m.wires for m in tape.measurements)
    if setup.wires is not None:
        used = {wire for item in tape.circuit for wire in item.wires.labels}
        if names_wires and used.issubset(setup.wires.labels):
            return tape
        return validate_device_wires(tape, setup.wires, name="wideqnn")[0][0]
    if names_wires:
        return tape
    wires = qml.wires.Wires(_standard_order(setup, tape))
    if not wires:
        raise UnsupportedError("The circuit has no wires.")
    return validate_device_wires(tape, wires)[0][0]


def _standard_order(setup: Setup, tape: Any) -> list[Any]:
    """The wires in the order in which PennyLane's simulators number them."""
    count = len(tape.wires)
    if set(tape.op_wires) == set(range(count)):
        return list(range(count))
    (tape,), _ = decompose(tape, setup.has_own_matrix)
    numbered = tape.copy(operations=[qml.Identity(op.wires) for op in tape.operations])
    place_of = dict(zip(numbered.wires, numbered.map_to_standard_wires().wires, strict=True))
    return sorted(place_of, key=place_of.__getitem__)


def _without_projectors(operations: Sequence[Any]) -> tuple[Sequence[Any], Postselection]:
    """A postselection copies its wire to a fresh one, which is projected on at the end."""
    if not any(isinstance(op, qml.Projector) for op in operations):
        return operations, Postselection()
    gates = []
    bits = ""
    for op in operations:
        if isinstance(op, qml.Projector) and len(op.data[0]) == len(op.wires) == 1:
            gates.append(qml.CNOT([op.wires[0], f"wideqnn postselection {len(bits)}"]))
            bits += str(int(op.data[0][0]))
        else:
            gates.append(op)
    wires = tuple(f"wideqnn postselection {place}" for place in range(len(bits)))
    return gates, Postselection(bits, wires)
