"""The operations that can change the measured bits, and which of them need a quantum state."""

from enum import IntEnum
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Array, Floats, Ints
from wideqnn._circuit.blocks import Applied
from wideqnn._circuit.channels import ROUNDING, is_reset
from wideqnn._circuit.frozen import FrozenCircuit
from wideqnn._circuit.gates import Gate, Kind, Step
from wideqnn._circuit.matrices import kraus_of_transfer, pauli_strings, transfer_of
from wideqnn._circuit.observables import read_observables
from wideqnn._compile.formulas import dependence
from wideqnn._compile.lowering import lower
from wideqnn._compile.ops import Ops
from wideqnn._compile.paulis import X, Z
from wideqnn._errors import UnsupportedError

CHANNEL = Kind.OPAQUE  # A channel stays whole, as its single steps are not physical.


class Operation(NamedTuple):
    """It keeps the bit of each wire on which its Pauli is Z, and may flip the others."""

    kind: int
    wires: list[int]
    paulis: list[int]
    number: int  # its row in `Operations.angles`
    channel: Applied | None = None


class Operations(NamedTuple):
    """The `quantum` operations run first. The `classical` ones then act on the measured bits."""

    num_wires: int
    quantum: list[Operation]
    classical: list[
        tuple[list[int], Floats]
    ]  # wires, and the chance of bits j for bits i at (i, j)
    angles: Array  # as in `Ops`
    measured: Ints  # the wire on which each measured qubit ends


class _Need(IntEnum):
    """What the rest of the circuit needs of a wire."""

    NOTHING = 0
    FINAL_BIT = 1
    CONTROL_BIT = 2
    STATE = 3


def operations_of(circuit: FrozenCircuit, qubits: Ints) -> Operations:
    ops = _lowered(circuit)
    count = len(ops.kinds) - circuit.num_qubits
    listed, renamed = _from_the_start(circuit, ops, count)
    measured = np.array(renamed)[ops.wires[ops.starts[count + qubits]]]
    needs = [_Need.NOTHING] * (max(renamed) + 1)
    for wire in measured.tolist():
        needs[wire] = _Need.FINAL_BIT
    quantum = []
    classical = []
    for operation in reversed(listed):
        pieces = list(zip(operation.wires, operation.paulis, strict=True))
        kept = max((needs[wire] for wire, pauli in pieces if pauli == Z), default=0)
        flipped = max((needs[wire] for wire, pauli in pieces if pauli != Z), default=0)
        if kept < _Need.STATE and flipped == _Need.NOTHING:
            continue
        is_last = kept < _Need.STATE and flipped == _Need.FINAL_BIT
        if is_last and (chances := _transition_of(operation)) is not None:
            classical.append((operation.wires, chances))
            for wire in operation.wires:
                needs[wire] = max(needs[wire], _Need.FINAL_BIT)
            continue
        quantum.append(operation)
        for wire, pauli in pieces:
            needs[wire] = max(needs[wire], _Need.CONTROL_BIT if pauli == Z else _Need.STATE)
    return Operations(len(needs), quantum[::-1], classical[::-1], ops.angles, measured)


def _lowered(circuit: FrozenCircuit) -> Ops:
    """Each channel is one operation, whose value is its gate's position. Each qubit has a term."""
    is_channel = np.array([gate.is_channel for gate in circuit.definitions], bool)
    channels = np.flatnonzero(is_channel[circuit.gates])
    parameters = circuit.parameters.copy()
    parameters["offset"][circuit.parameter_starts()[channels]] = channels
    definitions = tuple(
        gate._replace(steps=(Step(CHANNEL, "X" * gate.num_qubits, 0, 1.0),)) if is_whole else gate
        for gate, is_whole in zip(circuit.definitions, is_channel, strict=True)
    )
    marked = circuit._replace(definitions=definitions, parameters=parameters)
    return lower(marked, read_observables(None, circuit.num_qubits), dependence(circuit))


def _from_the_start(
    circuit: FrozenCircuit, ops: Ops, count: int
) -> tuple[list[Operation], list[int]]:
    """The operations without Z on wires that are still 0, and the last name of each wire.

    A reset leaves its wire behind, and the qubit goes on as a new one.
    """
    renamed = list(range(circuit.num_qubits))
    num_wires = circuit.num_qubits
    started: set[int] = set()
    parameter_starts = circuit.parameter_starts()
    all_wires = ops.wires.tolist()
    all_paulis = ops.paulis.tolist()
    bounds = pairwise(ops.starts[: count + 1].tolist())
    listed = []
    for number, (kind, (start, stop)) in enumerate(zip(ops.kinds.tolist(), bounds, strict=False)):
        wires = [renamed[wire] for wire in all_wires[start:stop]]
        paulis = all_paulis[start:stop]
        channel = None
        if kind == CHANNEL:
            gate = int(ops.angles["offset"][number])
            values = circuit.parameters["offset"][slice(*parameter_starts[gate : gate + 2])]
            definition = circuit.definitions[circuit.gates[gate]]
            channel = Applied(definition, tuple(values.tolist()), range(len(wires)))
            if is_reset(channel):
                renamed[all_wires[start]] = num_wires
                num_wires += 1
                continue
        elif kind == Kind.PREPARE:
            paulis = [X] * len(wires)
        elif not started.issuperset(wires):
            acting = [(w, p) for w, p in zip(wires, paulis, strict=True) if p != Z or w in started]
            if len(acting) < (2 if kind == Kind.CONTROL else 1):
                continue
            wires, paulis = map(list, zip(*acting, strict=True))
        started.update(wires)
        listed.append(Operation(kind, wires, paulis, number, channel))
    return listed, renamed


def _transition_of(operation: Operation) -> Floats | None:
    """What an operation does to bits, if it may as well follow their measurement."""
    if operation.channel is not None:
        return _transition_of_channel(operation.channel.gate, operation.channel.parameters)
    if operation.kind not in (Kind.CONTROL, Kind.HALF_TURN) or len(operation.wires) > 2:
        return None
    bits = np.arange(1 << len(operation.wires))
    flip = sum((pauli != Z) << place for place, pauli in enumerate(operation.paulis))
    is_flipped = (bits & ~flip > 0) | (operation.kind == Kind.HALF_TURN)
    return np.eye(len(bits))[bits ^ flip * is_flipped]


@lru_cache(maxsize=4096)
def _transfer_of(gate: Gate, parameters: tuple[float, ...]) -> Floats:
    qubits = range(gate.num_qubits)
    return transfer_of([Applied(gate, parameters, qubits)], qubits)


@lru_cache(maxsize=4096)
def _transition_of_channel(gate: Gate, parameters: tuple[float, ...]) -> Floats | None:
    is_diagonal = np.array([not string.strip("IZ") for string in pauli_strings(gate.num_qubits)])
    rows = _transfer_of(gate, parameters)[is_diagonal]
    if np.abs(rows[:, ~is_diagonal]).max() > ROUNDING:
        return None
    bits = np.arange(len(rows))
    signs = (-1.0) ** np.bitwise_count(bits[:, None] & bits)
    chances = signs @ rows[:, is_diagonal].T @ signs / len(rows)
    return np.where(chances > ROUNDING, chances, 0.0)


@lru_cache(maxsize=4096)
def kraus_operators(gate: Gate, parameters: tuple[float, ...]) -> Array:
    """Those of a channel, with the likeliest first."""
    operators = kraus_of_transfer(_transfer_of(gate, parameters))[::-1]
    total = (operators.conj().mT @ operators).sum(axis=0)
    if not np.allclose(total, np.eye(len(total)), rtol=0, atol=1e-8):
        raise UnsupportedError(
            f"This {gate.name} is not a physical channel, so no gate may follow it in a circuit "
            "that is too large for a density matrix."
        )
    return operators
