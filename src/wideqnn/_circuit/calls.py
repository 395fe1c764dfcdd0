"""A circuit's gates as the calls of its methods that would add them again."""

from typing import Any, NamedTuple

from wideqnn._circuit.blocks import Applied
from wideqnn._circuit.matrices import kraus_of_transfer, transfer_of


class GateCall(NamedTuple):
    """One gate of a circuit: the method's name, its arguments before the qubits, and the qubits."""

    name: str
    parameters: tuple[Any, ...]
    qubits: tuple[int, ...]


def call_of(applied: Applied) -> GateCall:
    gate, values, qubits = applied
    name = gate.name
    parameters: tuple[Any, ...]
    # A channel is stored as the factors by which it shrinks the Paulis.
    if name == "depolarize":
        parameters = (1 - values[0],)
    elif name == "amplitude_damp":
        parameters = (1 - values[2],)
    elif name == "pauli_channel":
        parameters = tuple(max((1 + 2 * shrink - sum(values)) / 4, 0.0) for shrink in values)
    elif name == "readout_error":
        shrink, kept = values
        parameters = (kept * (1 - shrink) / 2, 1 - kept * (1 + shrink) / 2)
    elif gate.is_channel:
        name = "kraus"
        parameters = (kraus_of_transfer(transfer_of([applied], qubits)),)
    elif name == "unitary":
        parameters = (gate.detail.copy(),)
    elif name == "controlled_unitary":
        parameters = (gate.detail[1].copy(), gate.detail[0])
    elif name == "pauli_rotation":
        parameters = (values[0], gate.detail)
    elif name == "prepare_state":
        parameters = (values[0::2], values[1::2], gate.detail[1])
    else:
        parameters = tuple(values)
    return GateCall(name, parameters, tuple(qubits))
