"""The same kinds of channel after many gates of a circuit."""

import numbers
import warnings
from collections.abc import Iterable, Mapping
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from wideqnn._arrays import Floats, owners_of, starts_of, take_rows
from wideqnn._checks import real_array
from wideqnn._circuit.arguments import qubit_array
from wideqnn._circuit.frozen import FrozenCircuit
from wideqnn._circuit.gates import GATES, MATRIX_NAMES, Gate
from wideqnn._circuit.notes import Note, kind_of
from wideqnn._circuit.packing import graph_of, unpacked
from wideqnn._circuit.source import deferred
from wideqnn._errors import InputError

Rate: TypeAlias = ArrayLike | Mapping[int, float]
After: TypeAlias = str | int | Iterable[str] | None
_OTHER_GATES = (*MATRIX_NAMES, "pauli_rotation", "prepare_state")


def rate_of_each_qubit(rate: Rate, name: str, num_qubits: int) -> Floats:
    if isinstance(rate, Mapping):
        rates = np.zeros(num_qubits)
        rates[qubit_array(list(rate), num_qubits, name)] = real_array(list(rate.values()), name)
        return rates
    rates = real_array(rate, name)
    if rates.shape not in ((), (num_qubits,)):
        raise InputError(
            f"{name} must be one rate, or one for each of the {num_qubits} qubits, but has shape "
            f"{rates.shape}."
        )
    return np.broadcast_to(rates, num_qubits)


def with_channels(circuit: FrozenCircuit, noise: FrozenCircuit, after: After) -> FrozenCircuit:
    """Follow each chosen gate by the one-qubit channels that `noise` has on its qubits."""
    if circuit.source is None:
        return _inserted(circuit, noise, after)
    graph = graph_of(circuit)
    return deferred(circuit, graph, list(unpacked(_inserted(circuit.source, noise, after), graph)))


def _inserted(circuit: FrozenCircuit, noise: FrozenCircuit, after: After) -> FrozenCircuit:
    is_bracket = np.array([kind_of(gate) == Note.NOISELESS for gate in circuit.definitions], bool)
    is_noiseless = np.logical_xor.accumulate(is_bracket[circuit.gates])
    chosen = _chosen(circuit.definitions, after)[circuit.gates] & ~is_noiseless
    owners = owners_of(circuit.qubit_starts())
    pieces = np.flatnonzero(chosen[owners])
    if after is not None and len(circuit.gates) and not len(pieces):
        used = [circuit.definitions[gate] for gate in set(circuit.gates)]
        names = ", ".join(sorted({gate.name for gate in used if kind_of(gate) is None}))
        message = f"after={after!r} matches no gate, so it adds no noise. The circuit has {names}."
        warnings.warn(message, stacklevel=4)
    by_qubit = np.argsort(noise.qubits, kind="stable")
    qubit_starts = starts_of(np.bincount(noise.qubits, minlength=circuit.num_qubits))
    piece_starts, channels = take_rows(qubit_starts, circuit.qubits[pieces])
    both = circuit.followed_by(noise.take(by_qubit[channels]))
    times = np.concatenate([np.arange(len(circuit.gates)), owners[pieces][owners_of(piece_starts)]])
    return both.take(np.argsort(times, kind="stable"))


def _chosen(definitions: tuple[Gate, ...], after: After) -> np.ndarray:
    """Whether each kind of gate is followed by noise. A channel or a note never is."""
    if after is None:
        matches = [True] * len(definitions)
    elif isinstance(after, numbers.Integral):
        matches = [gate.num_qubits == after for gate in definitions]
    else:
        names = (
            list(after) if isinstance(after, Iterable) and not isinstance(after, str) else [after]
        )
        for name in names:
            if name not in (*GATES, *_OTHER_GATES):
                raise InputError(
                    f"after takes gates' names or a number of qubits; there is no gate {name!r}."
                )
        matches = [gate.name in names for gate in definitions]
    is_gate = [not gate.is_channel and kind_of(gate) is None for gate in definitions]
    return np.array(matches, bool) & np.array(is_gate, bool)
