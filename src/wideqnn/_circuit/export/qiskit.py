"""Circuits as Qiskit's."""

import re
from functools import cache
from operator import methodcaller
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wideqnn._checks import unit_vectors
from wideqnn._circuit.blocks import Applied
from wideqnn._circuit.export.replay import ELEMENTARY, leaves_of, replay
from wideqnn._circuit.frozen import FrozenCircuit
from wideqnn._circuit.gates import GATES, READOUT_ERROR, Gate
from wideqnn._circuit.matrices import kraus_of_transfer, transfer_of
from wideqnn._errors import UnsupportedError
from wideqnn._extras import require

_FUNCTIONS = {name: methodcaller(name) for name in (*ELEMENTARY, "sign")} | {"absolute": abs}
_ELEMENT = re.compile(r"(.+)\[(0|[1-9][0-9]{0,8})\]")
_MOST_UNUSED_ELEMENTS = 100_000  # of a vector; a name such as x[999999999] stays a loose parameter


def export_qiskit(
    circuit: FrozenCircuit, weights: ArrayLike | None, inputs: ArrayLike | None
) -> Any:
    result = require("qiskit").QuantumCircuit(circuit.num_qubits)
    leaves = leaves_of(circuit, weights, inputs, _parameters, _sort_key)
    for gate, parameters, qubits in replay(circuit, leaves, _FUNCTIONS):
        append_gate(result, gate, parameters, qubits)
    # A parameter that no gate uses must keep its place, so the global phase holds it.
    used = set(result.parameters)
    phases = [0 * leaf for leaf in leaves if not isinstance(leaf, float) and leaf not in used]
    while len(phases) > 1:  # One long chain of sums would take quadratic time.
        phases = [sum(phases[start : start + 2]) for start in range(0, len(phases), 2)]
    result.global_phase += sum(phases)
    return result


def append_gate(result: Any, gate: Gate, parameters: list[Any], qubits: list[int]) -> None:
    """Add a gate, whose parameters are numbers or Qiskit's expressions, to a Qiskit circuit."""
    from qiskit.circuit.library import PauliEvolutionGate, UnitaryGate
    from qiskit.quantum_info import Kraus, Pauli

    if gate.name in GATES:
        result.append(_standard_gates()[gate.name].base_class(*parameters), qubits, copy=False)
    elif gate.name == "unitary":
        result.unitary(gate.detail, qubits)
    elif gate.name == "controlled_unitary":
        values, matrix = gate.detail
        # Qiskit's own controlled unitaries are synthesised at once, and only to about 1e-8.
        whole = UnitaryGate(matrix).control(len(values), ctrl_state=values[::-1], annotated=True)
        result.append(whole, qubits)
    elif gate.name == "pauli_rotation":
        evolution = PauliEvolutionGate(Pauli(gate.detail[::-1]), parameters[0] / 2)
        result.compose(evolution.definition, qubits, inplace=True)
    elif gate.name == READOUT_ERROR.name:
        raise UnsupportedError(
            "A Qiskit circuit cannot hold readout errors. Export the circuit without noise, or "
            "with the noise of with_noise(model=..., readout=False)."
        )
    elif gate.is_channel:
        operators = kraus_of_transfer(transfer_of([Applied(gate, parameters, qubits)], qubits))
        result.append(Kraus(list(operators)).to_instruction(), qubits)
    elif all(isinstance(parameter, float) for parameter in parameters):
        parts = unit_vectors(np.array(parameters)[:, None], normalize=gate.detail[1])
        result.prepare_state(parts.reshape(-1, 2) @ [1, 1j], qubits)
    else:
        raise UnsupportedError(
            "A Qiskit state preparation needs numbers as amplitudes, not parameters. Give "
            "inputs to export prepare_state."
        )


@cache
def _standard_gates() -> dict[str, Any]:
    from qiskit.circuit.library import get_standard_gate_name_mapping

    return get_standard_gate_name_mapping()


def _parameters(names: list[str]) -> list[Any]:
    """Names such as w[10] become elements of a vector, which Qiskit sorts by number, not as text."""
    from qiskit.circuit import Parameter, ParameterVector

    elements = {
        name: (match[1], int(match[2]))
        for name in names
        if (match := _ELEMENT.fullmatch(name))
        and int(match[2]) < len(names) + _MOST_UNUSED_ELEMENTS
    }
    lengths: dict[str, int] = {}
    for vector, index in elements.values():
        lengths[vector] = max(lengths.get(vector, 0), index + 1)
    vectors = {vector: ParameterVector(vector, length) for vector, length in lengths.items()}
    return [
        vectors[elements[name][0]][elements[name][1]] if name in elements else Parameter(name)
        for name in names
    ]


def _sort_key(parameter: Any) -> tuple[str, int]:
    """The order of `QuantumCircuit.parameters`. A loose x ties with x[0], in no fixed order."""
    vector = getattr(parameter, "vector", None)
    return (parameter.name, 0) if vector is None else (vector.name, parameter.index)
