"""A device's noise on a circuit, from a Qiskit backend or an Aer noise model."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from wideqnn._arrays import Array, Floats
from wideqnn._circuit.blocks import Applied, Block
from wideqnn._circuit.channels import channel_block, readout_error
from wideqnn._circuit.frozen import FrozenCircuit
from wideqnn._circuit.gates import GATES
from wideqnn._circuit.matrices import (
    kraus_of_transfer,
    pauli_matrix,
    transfer_of,
    transfer_of_kraus,
)
from wideqnn._circuit.native_gates import NativeGates
from wideqnn._circuit.packing import graph_of, packed, unpacked
from wideqnn._circuit.synthesis import unitary_block
from wideqnn._errors import InputError, UnsupportedError
from wideqnn._extras import require

_Place = tuple[int, ...] | None  # the qubits of an error, or None for all
_RESET = np.array([[[1, 0], [0, 0]], [[0, 1], [0, 0]]])
_NOT_GATES = ("measure", "reset", "delay")


def with_device_noise(circuit: FrozenCircuit, model: object, readout: bool) -> FrozenCircuit:
    qiskit = require("qiskit")
    aer = require("qiskit_aer", "qiskit-aer")
    graph = graph_of(circuit)
    block = list(unpacked(circuit, graph))
    if isinstance(model, qiskit.providers.BackendV2):
        if circuit.num_qubits > (model.num_qubits or circuit.num_qubits):
            raise InputError(
                f"The circuit has {circuit.num_qubits} qubits, but the device has "
                f"{model.num_qubits}."
            )
        # A simulator holds its noise as an option, and a device in its calibration data.
        given = getattr(model.options, "noise_model", None)
        errors = _Errors(given or aer.noise.NoiseModel.from_backend(model))
        block = NativeGates(model.operation_names, model.coupling_map).translated(block)
    elif isinstance(model, aer.noise.NoiseModel):
        errors = _Errors(model)
    else:
        raise InputError(f"model must be a Qiskit backend or an Aer NoiseModel, not {model!r:.80}.")
    if widths := errors.widths_missed_by(block):
        block = NativeGates(errors.basis, errors.pairs, widths).translated(block)
    noisy = []
    for applied in block:
        noisy += [applied, *errors.after(applied)]
    for qubit in range(circuit.num_qubits if readout else 0):
        noisy += errors.at_readout(qubit)
    if len(noisy) == len(block) and not errors.by_name:
        raise InputError("The model has no errors of gates, and so would add no noise.")
    return packed(circuit, graph, noisy)


class _Errors:
    """The errors of a noise model. One for particular qubits replaces that for all, as in Aer."""

    def __init__(self, model: Any) -> None:
        self.basis = list(model.basis_gates)
        self.by_name: dict[str, dict[_Place, dict[str, Any]]] = defaultdict(dict)
        self._readout: dict[_Place, Any] = {}
        self._channels: dict[int, Block] = {}
        for error in model.to_dict()["errors"]:
            place = tuple(error["gate_qubits"][0]) if "gate_qubits" in error else None
            name = error["operations"][0]
            if error["type"] == "roerror":
                if len(error["probabilities"]) > 2:
                    raise UnsupportedError(
                        f"The readout error on the qubits {place} is correlated. Each qubit must "
                        "have its own."
                    )
                self._readout[place] = error["probabilities"]
            elif name in GATES or name == "unitary" or name.startswith(_NOT_GATES):
                self.by_name[name][place] = error
            else:
                raise UnsupportedError(
                    f"The model has an error for {name!r}, which is no standard gate. A wq.Circuit "
                    "has no labels or custom gates, so give the error to the standard gates."
                )

    @property
    def pairs(self) -> list[tuple[int, ...]] | None:
        """The pairs of qubits that have two-qubit gates, or None if any pair may."""
        names = [name for name in self.by_name if name in GATES and GATES[name].num_qubits == 2]
        places = [place for name in names for place in self.by_name[name]]
        return [place for place in places if place] if places and all(places) else None

    def widths_missed_by(self, block: Block) -> set[int]:
        """The widths for which the model has errors, though for none of the circuit's gates.

        The circuit is then not written in the model's gates, and would go without that noise.
        """
        used = {applied.gate.name for applied in block}
        noisy = [GATES[name] for name in self.by_name if name in GATES]
        widths = {gate.num_qubits for gate in noisy}
        missed = widths - {gate.num_qubits for gate in noisy if gate.name in used}
        if widths:
            missed |= {applied.gate.num_qubits for applied in block} - set(
                range(max(2, *widths) + 1)
            )
        return missed

    def after(self, applied: Applied) -> Block:
        gate, parameters, qubits = applied
        name = "reset" if gate.name == "amplitude_damp" and not any(parameters) else gate.name
        if (error := self._error(name, qubits)) is None:
            return []
        if id(error) not in self._channels:
            try:
                self._channels[id(error)] = _as_block(error, len(qubits))
            except UnsupportedError as refusal:
                raise UnsupportedError(
                    f"The error of {name} on the qubits {list(qubits)} cannot be simulated. "
                    f"{refusal} If the device reports this gate as broken, leave it out."
                ) from None
        return [
            part._replace(qubits=[qubits[place] for place in part.qubits])
            for part in self._channels[id(error)]
        ]

    def at_readout(self, qubit: int) -> Block:
        """The readout error, together with any channel that the model puts before a measurement."""
        chances = np.array(self._readout.get((qubit,), self._readout.get(None, np.eye(2))))
        if (error := self._error("measure", [qubit])) is not None:
            shift, along_x, along_y, shrink = _transfer(error, 1)[3]
            if abs(along_x) + abs(along_y) > 1e-12:
                raise UnsupportedError(
                    f"The noise that the model attaches to measure also turns qubit {qubit}, so "
                    "it cannot be simulated as a readout error. Remove it from the model."
                )
            means = np.array([shift + shrink, shift - shrink])
            chances = np.transpose([1 + means, 1 - means]) / 2 @ chances
        return readout_error(float(chances[0, 1]), float(chances[1, 0]), qubit)

    def _error(self, name: str, qubits: Sequence[int]) -> dict[str, Any] | None:
        errors = self.by_name.get(name, {})
        return errors.get(tuple(qubits), errors.get(None))


def _as_block(error: dict[str, Any], width: int) -> Block:
    if width > 2:
        raise UnsupportedError(f"It acts on {width} qubits, and a channel may act on one or two.")
    transfer = _transfer(error, width)
    if np.allclose(transfer @ transfer.T, np.eye(len(transfer)), rtol=0, atol=1e-13):
        return unitary_block(kraus_of_transfer(transfer)[-1], range(width))  # a coherent error
    return channel_block(transfer, range(width))


def _transfer(error: dict[str, Any], width: int) -> Floats:
    """The transfer matrix of an error, which is a list of small circuits."""
    identity = np.eye(4**width)
    transfers = []
    for instructions in error["instructions"]:
        transfers.append(identity)
        for instruction in instructions:
            transfers[-1] = _instruction_transfer(instruction, width) @ transfers[-1]
    if error["type"] == "qerror":
        return np.tensordot(error["probabilities"], transfers, 1)
    # Each generator of a Pauli-Lindblad error shrinks the Paulis that it anticommutes with.
    return np.diag(np.exp(np.dot(error["rates"], [np.diag(flip) - 1 for flip in transfers])))


def _instruction_transfer(instruction: dict[str, Any], width: int) -> Array:
    name = instruction["name"]
    qubits = tuple(instruction["qubits"])
    parameters = instruction.get("params", [])
    if name in GATES:
        return _gate_transfer(name, tuple(parameters), qubits, width)
    if name == "pauli":
        operators = pauli_matrix(parameters[0][::-1])[None]
    elif name in ("kraus", "unitary", "reset"):
        operators = _RESET if name == "reset" else np.array(parameters)
    else:
        raise UnsupportedError(f"It holds the instruction {name}.")
    transfer = transfer_of_kraus(operators)
    if len(qubits) < width:
        return np.kron(transfer, np.eye(4)) if qubits[0] else np.kron(np.eye(4), transfer)
    if qubits == (1, 0):
        return transfer.reshape(4, 4, 4, 4).transpose(1, 0, 3, 2).reshape(16, 16)
    return transfer


@cache
def _gate_transfer(
    name: str, parameters: tuple[float, ...], qubits: tuple[int, ...], width: int
) -> Floats:
    return transfer_of([Applied(GATES[name], parameters, qubits)], range(width))
