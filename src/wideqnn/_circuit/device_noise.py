"""A device's noise on a circuit, by Aer's rules for which error meets which instruction."""

from typing import Any

import numpy as np

from wideqnn._circuit import notes
from wideqnn._circuit.blocks import Applied, Block
from wideqnn._circuit.channels import is_reset, readout_error
from wideqnn._circuit.device_errors import Errors
from wideqnn._circuit.frozen import FrozenCircuit
from wideqnn._circuit.gates import GATES
from wideqnn._circuit.native_gates import NativeGates, Places
from wideqnn._circuit.notes import Note, kind_of, values_of
from wideqnn._circuit.packing import graph_of, unpacked
from wideqnn._circuit.source import deferred, qubits_noted
from wideqnn._errors import InputError, UnsupportedError
from wideqnn._extras import require


class DeviceNoise:
    """The noise of a backend or a noise model as it is now, to be placed on any circuits."""

    def __init__(self, given: object) -> None:
        model, backend = _model_and_backend(given)
        self._errors = errors = Errors(model)
        self._target = errors.device
        if backend is not None and (self._target is None or backend.target.qubit_properties):
            self._target = backend.target
        if self._target is None:
            places = _places_of_model(errors, model.basis_gates)
        else:
            places = _places_of_device(self._target)
            # An error that was added to a device's model makes its gate native.
            for name, added in errors.by_name.items() if self._target is errors.device else ():
                places[name] = dict.fromkeys(added) | places.get(name, {})
        self._native = NativeGates(places, self._target)

    @property
    def depends_on_angles(self) -> bool:
        """Whether the device rewrites gates whose fixed angles are out of its bounds."""
        return bool(getattr(self._target, "has_angle_bounds", bool)())

    def placed_on(self, circuit: FrozenCircuit, readout: bool) -> FrozenCircuit:
        errors = self._errors
        graph = graph_of(circuit)
        source = list(unpacked(circuit.as_written(), graph))
        own = sorted(set(range(circuit.num_qubits)) - qubits_noted(source, Note.AUXILIARY))
        target = self._target
        if target is not None and own[-1] >= (target.num_qubits or circuit.num_qubits):
            raise InputError(
                f"The circuit has {own[-1] + 1} qubits, but the device has {target.num_qubits}."
            )
        foreign = _must_be_translated(errors, source) if target is None else None
        noisy = _Placer(errors, self._native, foreign).noisy(source)
        unread = qubits_noted(source, Note.LAST_MEASURE)
        for qubit in own if readout else ():
            if qubit not in unread:
                chances = errors.final_misreading(qubit)
                noisy += readout_error(float(chances[0, 1]), float(chances[1, 0]), qubit)
        known = {*GATES, "unitary", "measure", "reset", "delay"}
        is_unchanged = list(map(id, noisy)) == list(map(id, source))
        if is_unchanged and target is None and known.isdisjoint(errors.by_name):
            others = f", but only of {', '.join(errors.by_name)}, which the circuit lacks"
            raise InputError(
                f"The model has no errors of standard gates{others if errors.by_name else ''}, and "
                "so would add no noise."
            )
        return deferred(circuit, graph, noisy)


def with_device_noise(circuit: FrozenCircuit, given: object, readout: bool) -> FrozenCircuit:
    return DeviceNoise(given).placed_on(circuit, readout)


def _model_and_backend(given: Any) -> tuple[Any, Any]:
    """The noise model, and the backend if that has gates and couplers of its own."""
    qiskit = require("qiskit")
    aer = require("qiskit_aer", "qiskit-aer")
    if isinstance(given, aer.noise.NoiseModel):
        return given, None
    if not isinstance(given, qiskit.providers.BackendV2):
        raise InputError(f"model must be a Qiskit backend or an Aer NoiseModel, not {given!r:.80}.")
    # A simulator holds its noise as an option, and a device in its calibration data.
    model = getattr(given.options, "noise_model", None)
    if not isinstance(given, aer.backends.aerbackend.AerBackend):
        model = aer.noise.NoiseModel.from_backend(given) if model is None else model
    elif given.coupling_map is None and not given.target.qubit_properties:
        given = None  # its width is that of the computer's memory, and it runs any gate
    if model is None or model.is_ideal():
        raise InputError("The backend has no errors, and so would add no noise.")
    return model, given


def _places_of_device(target: Any) -> Places:
    places = {name: dict(target[name]) for name in target.operation_names}
    # A simulator with a coupling map lists its gates for all qubits.
    anywhere = [name for name, where in places.items() if None in where and _width(name) > 1]
    if anywhere and (couplers := target.build_coupling_map()) is not None:
        places.update({name: dict.fromkeys(couplers.get_edges()) for name in anywhere})
    return places


def _places_of_model(errors: Errors, basis: list[str]) -> Places:
    """If the errors of two-qubit gates are all for particular pairs, those are the couplers."""
    on_pairs = [name for name in basis if _width(name) == 2]
    couplers = {name: dict.fromkeys(errors.by_name.get(name, ())) for name in on_pairs}
    places: Places = {name: {None: None} for name in basis}
    if any(couplers.values()) and not any(None in pairs for pairs in couplers.values()):
        places.update(couplers)
    return places


def _must_be_translated(errors: Errors, source: Block) -> set[tuple[str, int]]:
    """The names and widths of the gates that would otherwise go without a model's noise.

    They are those that Aer cannot run, those wider than any that has an error, and those of a width
    for which the model has errors, though for none of the circuit's gates.
    """
    from qiskit_aer import AerSimulator

    noisy = {(name, _width(name)) for name in errors.by_name if name in GATES}
    if not noisy:
        return set()
    used = {(_name_of(entry), len(entry.qubits)) for entry, _ in notes.grouped(source)}
    runnable = set(AerSimulator().configuration().basis_gates)
    widths = {width for _, width in noisy}
    missed = widths - {width for _, width in noisy & used}
    return {
        (name, width)
        for name, width in used - noisy
        if name not in runnable or width > max(2, *widths) or width in missed
    }


def _width(name: str) -> int:
    """That of a standard gate, or else 0."""
    return GATES[name].num_qubits if name in GATES else 0


def _name_of(entry: Applied) -> str:
    return values_of(entry.gate)[0] if kind_of(entry.gate) == Note.INSTRUCTION else entry.gate.name


class _Placer:
    """`foreign` limits which gates are written in native ones. On a device it is None, for all."""

    def __init__(
        self, errors: Errors, native: NativeGates, foreign: set[tuple[str, int]] | None
    ) -> None:
        self._errors = errors
        self._native = native
        self._foreign = foreign

    def noisy(self, source: Block) -> Block:
        return [
            part for entry, inside in notes.grouped(source) for part in self._noisy(entry, inside)
        ]

    def _noisy(self, entry: Applied, inside: Block) -> Block:
        errors = self._errors
        kind = kind_of(entry.gate)
        if kind is None:
            return self._gate(entry)
        values = values_of(entry.gate)
        if kind == Note.INSTRUCTION:
            return self._instruction(entry, inside)
        if kind == Note.NOISELESS:
            return [entry, *inside, entry]
        if kind == Note.DELAY:
            duration, unit, label = values
            error = errors.of(label or "delay", entry.qubits)
            return [entry, *error, *errors.relaxation(duration, unit, entry.qubits[0])]
        if kind in notes.MEASUREMENTS:
            return self._measurement(entry)
        if kind == Note.COMPOSITE and values[0] in errors.by_name:
            raise UnsupportedError(
                f"The model has an error for the label {values[0]!r}, but Aer cannot run that gate "
                "without taking it apart, which loses the label. Put the label on a UnitaryGate "
                "or on an identity gate."
            )
        if kind == Note.NO_DEVICE_NOISE:
            raise UnsupportedError(
                f"A device's noise cannot be placed in this circuit: {values[0]}. Write the "
                "channels in its source, and import that."
            )
        return [entry]

    def _gate(self, applied: Applied) -> Block:
        if applied.gate.is_channel:
            return [
                applied,
                *(self._errors.of("reset", applied.qubits) if is_reset(applied) else ()),
            ]
        parts = [applied] if self._stays(applied) else self._native.translated(applied)
        parts = [bounded for part in parts for bounded in self._native.within_bounds(part)]
        return [
            entry
            for part in parts
            for entry in (part, *self._errors.of(part.gate.name, part.qubits))
        ]

    def _instruction(self, bracket: Applied, inside: Block) -> Block:
        """A label takes the place of the name, even if the model has no error for it."""
        name, label = values_of(bracket.gate)
        error = self._errors.of(label or name, bracket.qubits)
        if not error and not self._stays(bracket):
            return self.noisy(inside)
        end = len(inside)  # channels that with_noise added earlier come after the error
        while end and inside[end - 1].gate.is_channel and not is_reset(inside[end - 1]):
            end -= 1
        return [bracket, *inside[:end], bracket, *error, *inside[end:]]

    def _measurement(self, entry: Applied) -> Block:
        """The quantum error comes before the measurement, and the readout error changes its bit."""
        qubit = entry.qubits[0]
        up, down = values_of(entry.gate)
        chances = np.array([[1 - up, up], [down, 1 - down]]) @ self._errors.misreading(qubit)
        kind = Note(entry.gate.detail[0])
        misread = notes.note(kind, entry.qubits, float(chances[0, 1]), float(chances[1, 0]))
        return [*self._errors.of("measure", [qubit]), entry if misread == entry else misread]

    def _stays(self, entry: Applied) -> bool:
        name = _name_of(entry)
        if self._foreign is None:
            return self._native.has(name, entry.qubits)
        return (name, len(entry.qubits)) not in self._foreign or name in self._native.places
