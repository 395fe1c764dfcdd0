"""Circuits as Qiskit's."""

import re
from operator import methodcaller
from typing import Any

import numpy as np

from wideqnn._checks import unit_vectors
from wideqnn._circuit.frozen import FrozenCircuit
from wideqnn._circuit.gates import GATES, Gate, Kind
from wideqnn._errors import UnsupportedError
from wideqnn._extras import require
from wideqnn._interop.replay import ELEMENTARY, leaves_of, replay

_FUNCTIONS = {name: methodcaller(name) for name in (*ELEMENTARY, "sign")} | {"absolute": abs}
_ELEMENT = re.compile(r"(.+)\[([0-9]{1,9})\]")


def export_qiskit(circuit: FrozenCircuit, weights: Any, inputs: Any) -> Any:
    qiskit = require("qiskit")
    result, standard = (
        qiskit.QuantumCircuit(circuit.num_qubits),
        qiskit.circuit.library.get_standard_gate_name_mapping(),
    )
    for gate, parameters, qubits in replay(
        circuit, leaves_of(circuit, weights, inputs, _parameters), _FUNCTIONS
    ):
        if gate.name in GATES:
            result.append(standard[gate.name].base_class(*parameters), qubits, copy=False)
        elif gate.name == "unitary":
            result.unitary(gate.detail, qubits)
        elif gate.name == "pauli_rotation":
            axis = qiskit.quantum_info.Pauli(gate.detail[::-1])
            result.compose(
                qiskit.circuit.library.PauliEvolutionGate(axis, parameters[0] / 2).definition,
                qubits,
                inplace=True,
            )
        elif gate.is_channel:
            result.append(
                qiskit.quantum_info.PTM(_transfer_matrix(gate, parameters)).to_instruction(), qubits
            )
        elif all(isinstance(parameter, float) for parameter in parameters):
            parts = unit_vectors(np.array(parameters)[:, None], normalize=gate.detail[1])
            result.prepare_state(parts.reshape(-1, 2) @ [1, 1j], qubits)
        else:
            raise UnsupportedError(
                "Qiskit has no free amplitudes. Give inputs to export prepare_state."
            )
    return result


def _parameters(names: list[str]) -> list[Any]:
    """Names such as w[10] become elements of a vector, which Qiskit sorts by number, not as text."""
    from qiskit.circuit import Parameter, ParameterVector

    elements, lengths = [_ELEMENT.fullmatch(name) for name in names], dict[str, int]()
    for element in filter(None, elements):
        lengths[element[1]] = max(lengths.get(element[1], 0), int(element[2]) + 1)
    vectors = {name: ParameterVector(name, length) for name, length in lengths.items()}
    return [
        vectors[e[1]][int(e[2])] if e else Parameter(name)
        for name, e in zip(names, elements, strict=True)
    ]


def _transfer_matrix(gate: Gate, parameters: list[float]) -> Any:
    matrix = np.eye(4)
    for step in gate.steps:
        value = parameters[step.parameter]
        matrix[slice(1, 4) if step.kind == Kind.DEPOLARIZE else "IXYZ".index(step.paulis)] *= value
        if step.kind == Kind.DAMP:
            matrix[3, 0] += 1 - value
    return matrix
