"""Channels from Kraus operators, and one noise model over a whole circuit."""

import warnings
from typing import Any

import numpy as np

from wideqnn._arrays import owners_of
from wideqnn._circuit.frozen import FrozenCircuit
from wideqnn._circuit.gates import GATES, MATRICES, Gate
from wideqnn._errors import InputError, UnsupportedError

_ROUNDING = 1e-12
_OTHER_GATES = ("unitary", "pauli_rotation", "prepare_state")


def shrinks_and_shift(operators: Any) -> tuple[list[float], float]:
    """The factors by which a channel shrinks X, Y and Z, and what it adds to Z."""
    try:
        kraus = np.array(operators, complex)
    except (TypeError, ValueError):
        kraus = np.empty(0)
    if kraus.shape[1:] != (2, 2):
        raise InputError("A channel takes a list of fixed 2 × 2 Kraus operators, on one qubit.")
    paulis = np.array([MATRICES[letter] for letter in "IXYZ"])
    transfer = np.einsum("aij,kjl,blm,kim->ab", paulis, kraus, paulis, kraus.conj()).real / 2
    if not np.allclose(transfer[0], [1, 0, 0, 0], rtol=0, atol=1e-9):
        raise InputError("The Kraus operators do not preserve the trace: Σ K†K is not I.")
    shrinks, shift = np.diag(transfer)[1:].tolist(), float(transfer[3, 0])
    transfer[3, 0] = 0
    if np.abs(transfer - np.diag(np.diag(transfer))).max() > _ROUNDING:
        raise UnsupportedError(
            "A channel may only shrink X, Y and Z and shift Z, but this one also turns them."
        )
    return shrinks, shift if abs(shift) > _ROUNDING else 0.0


def with_channels(circuit: FrozenCircuit, noise: FrozenCircuit, after: Any) -> FrozenCircuit:
    """The circuit with the one-qubit circuit `noise` on each qubit of each chosen gate."""
    chosen = np.array([_is_chosen(gate, after) for gate in circuit.definitions], bool)
    owners = owners_of(circuit.qubit_starts())
    pieces = np.flatnonzero(chosen[circuit.gates[owners]])
    if after is not None and len(circuit.gates) and not len(pieces):
        names = ", ".join(
            sorted({circuit.definitions[gate].name for gate in np.unique(circuit.gates)})
        )
        message = f"after={after!r} matches no gate, so it adds no noise. The circuit has {names}."
        warnings.warn(message, stacklevel=3)
    count = len(noise.gates)
    both = circuit._replace(
        definitions=circuit.definitions + noise.definitions,
        gates=np.concatenate(
            [circuit.gates, np.tile(noise.gates + len(circuit.definitions), len(pieces))]
        ),
        qubits=np.concatenate([circuit.qubits, np.repeat(circuit.qubits[pieces], count)]),
        parameters=np.concatenate([circuit.parameters, np.tile(noise.parameters, len(pieces))]),
    )
    times = np.concatenate([np.arange(len(circuit.gates)), np.repeat(owners[pieces], count)])
    return both.take(np.argsort(times, kind="stable"))


def _is_chosen(gate: Gate, after: Any) -> bool:
    if gate.is_channel or after is None:
        return not gate.is_channel
    if isinstance(after, int):
        return gate.num_qubits == after
    names = [after] if isinstance(after, str) else list(after)
    for name in names:
        if name not in GATES and name not in _OTHER_GATES:
            raise InputError(
                f"after takes gates' names or a number of qubits; there is no gate {name!r}."
            )
    return gate.name in names
