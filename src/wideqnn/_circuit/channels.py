"""Channels on one or two qubits, from their Kraus operators or transfer matrices."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from wideqnn._arrays import Array, Floats
from wideqnn._circuit import gates
from wideqnn._circuit.blocks import Applied, Block
from wideqnn._circuit.matrices import transfer_of, transfer_of_kraus
from wideqnn._errors import InputError, UnsupportedError

ROUNDING = 1e-12
_Z = 3  # its row in a one-qubit transfer matrix
_PAIR = [0, 1]


def read_kraus(operators: ArrayLike) -> Floats:
    """The transfer matrix of a user's Kraus operators."""
    try:
        kraus = np.array(operators, complex)
    except (TypeError, ValueError):
        kraus = np.empty(0)
    if kraus.shape[1:] not in ((2, 2), (4, 4)):
        raise InputError(
            "A channel takes a list of fixed Kraus operators, 2 × 2 on one qubit or 4 × 4 on two."
        )
    return checked_transfer(kraus)


def checked_transfer(kraus: Array) -> Floats:
    _check_trace(kraus)
    transfer = transfer_of_kraus(kraus)
    transfer[0] = np.eye(len(transfer))[0]
    return transfer


def dilation(kraus: Array) -> Array:
    """A unitary that is the channel where its further, higher qubits start in |0…0⟩."""
    from scipy.linalg import null_space

    _check_trace(kraus)
    size = kraus.shape[-1]
    isometry = np.zeros((size << (len(kraus) - 1).bit_length(), size), complex)
    isometry[: len(kraus) * size] = kraus.reshape(-1, size)
    return np.hstack([isometry, null_space(isometry.conj().T)])


def _check_trace(kraus: Array) -> None:
    total = (kraus.conj().mT @ kraus).sum(axis=0)
    if not np.allclose(total, np.eye(len(total)), rtol=0, atol=1e-9):
        raise InputError("The Kraus operators do not preserve the trace: Σ K†K is not I.")


def channel_block(transfer: Floats, qubits: Sequence[int]) -> Block:
    """The channel with this transfer matrix."""
    if len(qubits) == 1:
        return _on_one_qubit(transfer, qubits[0])
    first = transfer[:4, :4]
    second = transfer[::4, ::4]
    if _close(np.kron(second, first), transfer):
        return _on_one_qubit(first, qubits[0]) + _on_one_qubit(second, qubits[1])
    gate, parameters = _on_two_qubits(transfer)
    return [Applied(gate, parameters, qubits)]


def reset(qubit: int) -> Block:
    return [Applied(gates.AMPLITUDE_DAMP, [0.0, 0.0, 0.0], [qubit])]


def is_reset(applied: Applied) -> bool:
    return applied.gate.name == gates.AMPLITUDE_DAMP.name and not any(applied.parameters)


def collapse(qubit: int) -> Block:
    """A measurement whose result is not kept."""
    return [Applied(gates.PAULI_CHANNEL, [0.0, 0.0, 1.0], [qubit])]


def bit_flips(one_for_zero: float, zero_for_one: float, qubit: int) -> Block:
    """The readout error of a qubit that holds a measured bit."""
    if not one_for_zero and not zero_for_one:
        return []
    transfer = np.diag([1.0, 0.0, 0.0, 1 - one_for_zero - zero_for_one])
    transfer[_Z, 0] = zero_for_one - one_for_zero
    return _on_one_qubit(transfer, qubit)


def readout_error(one_for_zero: float, zero_for_one: float, qubit: int) -> Block:
    """A measurement's error, from the probabilities of reading 1 for 0 and 0 for 1."""
    shrink = 1 - one_for_zero - zero_for_one
    kept = 1 - (zero_for_one - one_for_zero)
    if kept == 1:
        return [Applied(gates.DEPOLARIZE, [shrink], [qubit])] if shrink != 1 else []
    return [Applied(gates.READOUT_ERROR, [shrink / kept if kept else 1.0, kept], [qubit])]


def _on_one_qubit(transfer: Floats, qubit: int) -> Block:
    shrinks = np.diag(transfer)
    shift = float(transfer[_Z, 0])
    expected = np.diag(shrinks)
    expected[_Z, 0] = shift
    if not _close(transfer, expected):
        raise UnsupportedError(
            "A one-qubit channel may only shrink the Bloch vector along X, Y and Z and shift it "
            "along Z, as Pauli noise and damping do, but this one also turns it. Apply the "
            "rotation as a gate."
        )
    _, along_x, along_y, along_z = shrinks.tolist()
    if abs(shift) > ROUNDING:
        kept = 1 - shift
        parameters = [along_x, along_y, along_z / kept if kept > ROUNDING else 1.0, kept]
        return [Applied(gates.DAMPING_CHANNEL, parameters, [qubit])]
    if _close(shrinks, np.ones(4)):
        return []
    return [Applied(gates.PAULI_CHANNEL, [along_x, along_y, along_z], [qubit])]


def _on_two_qubits(transfer: Floats) -> tuple[gates.Gate, list[float]]:
    """A Pauli channel, with damping of each qubit after or before it where there is any."""
    zz = _Z + 4 * _Z
    with np.errstate(all="ignore"):
        # Damping after the channel shows in the first column, and damping before it in ZZ's row.
        kept_after = 1 - transfer[[_Z, 4 * _Z], 0]
        kept_before = 1 / (1 + transfer[zz, [4 * _Z, _Z]] / transfer[zz, zz])
        candidates = (
            (gates.PAIR_CHANNEL, np.ones(2)),
            (gates.PAIR_CHANNEL_THEN_DAMPING, kept_after),
            (gates.DAMPING_THEN_PAIR_CHANNEL, kept_before),
        )
        for gate, kept in candidates:
            damping = np.kron([1, 1, 1, kept[1]], [1, 1, 1, kept[0]])
            logarithms = np.log(np.diag(transfer) / damping)[1:]
            shrinks = np.exp(_shrinks_of_logarithms() @ logarithms)
            parameters = np.append(shrinks, kept)[: len(gate.periods)].tolist()
            if _close(transfer_of([Applied(gate, parameters, _PAIR)], _PAIR), transfer):
                return gate, parameters
    if (np.diag(transfer) <= ROUNDING).any():
        raise UnsupportedError(
            "This two-qubit channel is so strong that it erases or inverts a product of Paulis. "
            "A two-qubit channel must leave each a positive factor."
        )
    raise UnsupportedError(
        "A two-qubit channel must be a Pauli channel, which damping of each qubit may precede or "
        "follow, but this one also turns the qubits."
    )


@cache
def _shrinks_of_logarithms() -> Floats:
    """The linear map from the logarithms of a pair channel's diagonal to those of its parameters."""
    columns = [
        np.log(np.diag(transfer_of([Applied(gates.PAIR_CHANNEL, np.exp(unit), _PAIR)], _PAIR)))
        for unit in np.eye(15)
    ]
    return np.linalg.inv(np.rint(np.transpose(columns)[1:]))


def _close(first: Array, second: Array) -> bool:
    return bool(np.abs(first - second).max() <= ROUNDING)
