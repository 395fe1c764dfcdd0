"""The errors of an Aer noise model, as channels."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from wideqnn._arrays import Array, Floats
from wideqnn._circuit import notes
from wideqnn._circuit.blocks import Applied, Block
from wideqnn._circuit.channels import channel_block
from wideqnn._circuit.gates import GATES
from wideqnn._circuit.matrices import (
    kraus_of_transfer,
    pauli_matrix,
    transfer_of,
    transfer_of_kraus,
)
from wideqnn._circuit.synthesis import unitary_block
from wideqnn._errors import UnsupportedError

Place = tuple[int, ...] | None  # some qubits, or None for all
_RESET = np.array([[[1, 0], [0, 0]], [[0, 1], [0, 0]]])


class Errors:
    """As in Aer, an error for particular qubits replaces that for all."""

    def __init__(self, model: Any) -> None:
        # The model's public form, to_dict, leaves out the relaxation during delays.
        tables = vars(model)
        self.by_name: dict[str, dict[Place, Any]] = {
            name: dict(errors) for name, errors in tables["_local_quantum_errors"].items()
        }
        for name, error in tables["_default_quantum_errors"].items():
            self.by_name.setdefault(name, {})[None] = error
        self._readout = {None: tables["_default_readout_error"], **tables["_local_readout_errors"]}
        self._passes = tables["_custom_noise_passes"]
        self._channels: dict[object, Block] = {}
        for place in self._readout:
            if place is not None and len(place) > 1:
                raise UnsupportedError(
                    f"The readout error on the qubits {place} is correlated. Each qubit must have "
                    "its own."
                )
        for step in self._passes:
            kinds = [kind.__name__ for kind in getattr(step, "_ops", ())]
            if type(step).__name__ != "RelaxationNoisePass" or kinds != ["Delay"]:
                raise UnsupportedError(
                    f"The model has a custom pass, {type(step).__name__}. Run it on the Qiskit "
                    "circuit, and import the result."
                )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_channels": {}}  # They are known by their errors' addresses.

    @property
    def device(self) -> Any:
        """The target of the backend that the model was made from, or None."""
        return getattr(self._passes[0], "_target", None) if self._passes else None

    def find(self, name: str, qubits: Sequence[int]) -> Any:
        errors = self.by_name.get(name, {})
        return errors.get(tuple(qubits), errors.get(None))

    def of(self, name: str, qubits: Sequence[int]) -> Block:
        """The error of an instruction with this name or label."""
        if (error := self.find(name, qubits)) is None:
            return []
        if (key := (id(error), len(qubits))) not in self._channels:
            try:
                self._channels[key] = _as_block(error, len(qubits))
            except UnsupportedError as refusal:
                raise UnsupportedError(
                    f"The error of {name} on the qubits {list(qubits)} cannot be simulated. "
                    f"{refusal} If the device reports this gate as broken, leave it out."
                ) from None
        return [
            part._replace(qubits=[qubits[place] for place in part.qubits])
            for part in self._channels[key]
        ]

    def relaxation(self, duration: float | None, unit: str, qubit: int) -> Block:
        """What a device's qubit suffers during a delay."""
        if (key := (duration, unit, qubit)) not in self._channels:
            self._channels[key] = [
                part for step in self._passes for part in _relaxation(step, duration, unit, qubit)
            ]
        return self._channels[key]

    def misreading(self, qubit: int) -> Floats:
        """Entry (i, j) is the chance of reading j for i."""
        error = self._readout.get((qubit,), self._readout[None])
        return np.eye(2) if error is None else np.array(error.probabilities)

    def final_misreading(self, qubit: int) -> Floats:
        """The same, together with any channel that the model puts before a measurement."""
        if (error := self.find("measure", [qubit])) is None:
            return self.misreading(qubit)
        shift, along_x, along_y, shrink = _transfer(error, 1)[3]
        if abs(along_x) + abs(along_y) > 1e-12:
            raise UnsupportedError(
                f"The noise that the model attaches to measure also turns qubit {qubit}, so it "
                "cannot be simulated as a readout error. Remove it from the model."
            )
        means = np.array([shift + shrink, shift - shrink])
        return np.transpose([1 + means, 1 - means]) / 2 @ self.misreading(qubit)


def _relaxation(step: Any, duration: float | None, unit: str, qubit: int) -> Block:
    from qiskit import QiskitError, QuantumCircuit
    from qiskit.quantum_info import PTM, SuperOp

    if duration is None:
        raise UnsupportedError(
            f"A delay on qubit {qubit} has no fixed duration, so its noise is not known. Give it "
            "a number."
        )
    waiting = QuantumCircuit(qubit + 1)
    try:
        waiting.delay(int(duration) if duration == int(duration) else duration, qubit, unit)
        channels = [SuperOp(added.operation.definition) for added in step(waiting).data[1:]]
    except (QiskitError, IndexError) as error:
        raise UnsupportedError(
            f"Aer finds no noise for a delay of {duration} {unit} on qubit {qubit} ({error!s:.120})."
        ) from error
    transfers = [_keeping_trace(PTM(channel).data.real) for channel in channels]
    return [part for transfer in transfers for part in channel_block(transfer, [qubit])]


def _keeping_trace(transfer: Floats) -> Floats:
    """Qiskit drops the Kraus operators of a very weak error, which then loses some trace."""
    return np.vstack([np.eye(1, len(transfer)), transfer[1:]])


def _as_block(error: Any, width: int) -> Block:
    if width > 2:
        raise UnsupportedError(f"It acts on {width} qubits, and a channel may act on one or two.")
    transfer = _transfer(error, width)
    if np.allclose(transfer @ transfer.T, np.eye(len(transfer)), rtol=0, atol=1e-13):
        turn = kraus_of_transfer(transfer)[-1]  # a coherent error
        return notes.noiseless(unitary_block(turn, range(width)))
    return channel_block(transfer, range(width))


def _transfer(error: Any, width: int) -> Floats:
    """The transfer matrix of an error, which is a list of small circuits."""
    if error.num_qubits != width:
        raise UnsupportedError(f"The error is for {error.num_qubits} qubits, not {width}.")
    parts = error.to_dict()
    identity = np.eye(4**width)
    transfers = []
    for instructions in parts["instructions"]:
        transfers.append(identity)
        for instruction in instructions:
            transfers[-1] = _instruction_transfer(instruction, width) @ transfers[-1]
    if parts["type"] == "qerror":
        return _keeping_trace(np.tensordot(parts["probabilities"], transfers, 1))
    # Each generator of a Pauli-Lindblad error shrinks the Paulis that it anticommutes with.
    return np.diag(np.exp(np.dot(parts["rates"], [np.diag(flip) - 1 for flip in transfers])))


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
