"""Circuits and observables as plain values. Gates and functions go by name, not by their place in a
table, and what is read back is checked in full, because compiled code trusts its indices."""

from typing import Any

import numpy as np

from wideqnn import circuits
from wideqnn._arrays import Array, distinct, owners_of
from wideqnn._checks import real_array, whole_number
from wideqnn._circuit import gates, notes
from wideqnn._circuit.circuit import Circuit, freeze, thaw
from wideqnn._circuit.expressions import CONSTANT, NODE, OPERATIONS, TERM
from wideqnn._circuit.frozen import FrozenCircuit
from wideqnn._circuit.gates import Gate
from wideqnn._circuit.observables import FACTORS, Observables
from wideqnn._circuit.states import MOST_PREPARED_QUBITS
from wideqnn._circuit.unitaries import unitary_gate
from wideqnn._errors import InputError

_FIXED = gates.GATES | {gate.name: gate for gate in gates.CHANNELS}
_FUNCTIONS = [operation.function.__name__ for operation in OPERATIONS]
MOST_UNUSED = 10_000_000  # Unused qubits, inputs and weights take memory, but no room in a file.


def circuit_fields(circuit: FrozenCircuit) -> dict[str, Any]:
    seamless: Any = circuit.seamless
    fields = {
        "num_qubits": circuit.num_qubits,
        "inputs": circuit.input_names or circuit.num_inputs,
        "weights": circuit.weight_names or circuit.num_weights,
        **_gate_fields(circuit),
        "functions": _FUNCTIONS,
        "nodes": circuit.nodes,
        "seamless": seamless and [seamless.func.__name__, *seamless.args],
        "source": None if circuit.source is None else _gate_fields(circuit.source),
    }
    _check_sizes(fields)
    return fields


def read_circuit(fields: dict[str, Any]) -> Circuit:
    _check_sizes(fields)
    empty = freeze(Circuit(fields["num_qubits"], fields["inputs"], fields["weights"]))
    nodes = _flat(fields["nodes"], NODE).copy()
    codes = np.array([_FUNCTIONS.index(name) for name in fields["functions"]], int)
    nodes["operation"] = codes[_indices(nodes["operation"], len(codes))]
    circuit = _read_gates(empty._replace(nodes=nodes), fields)
    _require(not any(map(notes.kind_of, circuit.definitions)), "a note stands among its gates")
    _check_start_states(circuit)
    if (source := fields.get("source")) is not None:  # versions 1 and 2 have none
        _check_sizes(fields | source)
        circuit = circuit._replace(source=_read_gates(circuit, source))
    if fields["seamless"]:
        name, *_, layers, inputs = fields["seamless"]
        _require(
            whole_number(layers, "layers", 1) * empty.num_qubits == empty.num_weights
            and whole_number(inputs, "inputs") == empty.num_inputs,
            "its period does not match",
        )
        circuit = circuit._replace(seamless=circuits.seamless_builder(name, layers, inputs))
    return thaw(circuit)


def _gate_fields(circuit: FrozenCircuit) -> dict[str, Any]:
    return {
        "definitions": [[gate.name, gate.detail] for gate in circuit.definitions],
        "gates": circuit.gates,
        "qubits": circuit.qubits,
        "parameters": circuit.parameters,
    }


def _read_gates(frame: FrozenCircuit, fields: dict[str, Any]) -> FrozenCircuit:
    definitions = tuple(_definition(*item) for item in fields["definitions"])
    circuit = frame._replace(
        definitions=definitions,
        gates=_indices(fields["gates"], len(definitions)),
        qubits=_indices(fields["qubits"], frame.num_qubits),
        parameters=_flat(fields["parameters"], TERM),
    )
    _check_rows(circuit.qubit_starts(), circuit.qubits)
    _check_angles(circuit)
    return circuit


def read_observable_arrays(fields: dict[str, Any], num_qubits: int) -> Observables:
    constants = _flat(real_array(fields["constants"], "constants"), np.float64)
    coefficients = _flat(real_array(fields["coefficients"], "coefficients"), np.float64)
    qubits = _indices(fields["qubits"], num_qubits)
    letters = _indices(fields["letters"], len(FACTORS))
    starts = _indices(fields["starts"], len(qubits) + 1)
    outputs = _indices(fields["outputs"], len(constants))
    term_counts = {len(starts) - 1, len(coefficients), len(outputs)}
    sizes_match = len(term_counts) == 1 and len(letters) == len(qubits)
    _require(
        sizes_match and starts[0] == 0 and (np.diff(starts) > 0).all() and letters.all(),
        "its terms do not match",
    )
    _require((np.diff(outputs) >= 0).all(), "its terms are out of order")
    _require(
        len(constants) == 1 or (fields["listed"] and len(constants)), "its outputs do not match"
    )
    _check_rows(starts, qubits)
    return Observables(
        starts, qubits, letters, coefficients, outputs, constants, bool(fields["listed"])
    )


def _check_angles(circuit: FrozenCircuit) -> None:
    """Each angle must be finite and refer only to earlier nodes, and a channel's must be constant."""
    starts = circuit.parameter_starts()
    _require(starts[-1] == len(circuit.parameters), "its gates and angles do not match")
    leaves = circuit.num_weights + circuit.num_inputs
    earlier = leaves + np.arange(len(circuit.nodes))
    for terms, limit in (
        (circuit.parameters, leaves + len(circuit.nodes)),
        (circuit.nodes["left"], earlier),
        (circuit.nodes["right"], earlier),
    ):
        real_array([terms["scale"], terms["offset"]], "An angle")
        is_in_range = (terms["node"] >= CONSTANT) & (terms["node"] < limit)
        _require(is_in_range.all(), "an angle is out of range")
    is_channel = np.array([gate.is_channel for gate in circuit.definitions], bool)[circuit.gates]
    channel_nodes = circuit.parameters["node"][is_channel[owners_of(starts)]]
    _require((channel_nodes == CONSTANT).all(), "a channel varies")


def _check_start_states(circuit: FrozenCircuit) -> None:
    """A start state must be the first gate on each of its qubits."""
    is_state = np.array([gate.name == "prepare_state" for gate in circuit.definitions], bool)
    is_first = np.zeros(len(circuit.qubits), bool)
    is_first[np.unique(circuit.qubits, return_index=True)[1]] = True
    is_in_state = is_state[circuit.gates][owners_of(circuit.qubit_starts())]
    _require(is_first[is_in_state].all(), "a start state comes late")


def _check_sizes(fields: dict[str, Any]) -> None:
    """A few bytes must not stand for gigabytes."""
    counts = [fields[name] for name in ("num_qubits", "inputs", "weights")]
    used = fields["qubits"].size + fields["parameters"].size + 2 * fields["nodes"].size
    if sum(count for count in counts if isinstance(count, int)) > used + MOST_UNUSED:
        raise InputError(
            f"A stored circuit may have at most {MOST_UNUSED:,} unused qubits, inputs and weights."
        )
    widths = [detail[0] for name, detail in fields["definitions"] if name == "prepare_state"]
    _require(
        all(
            whole_number(width, "A start state's width", 1) <= MOST_PREPARED_QUBITS
            for width in widths
        )
        and sum(2 << width for width in widths) <= fields["parameters"].size,
        "a start state is too large",
    )


def _definition(name: str, detail: Any) -> Gate:
    if name == "unitary":
        return unitary_gate(detail)
    if name == "controlled_unitary":
        control_values, matrix = detail
        return unitary_gate(matrix, control_values)
    if name == "pauli_rotation":
        _require(
            isinstance(detail, str) and detail and not detail.strip("IXYZ"),
            "a Pauli string is not one",
        )
        return gates.pauli_rotation(detail)
    if name == "prepare_state":
        return gates.state_preparation(detail[0], bool(detail[1]))
    if name == notes.NAME:
        kind, width, *values = detail
        return notes.note_gate(kind, whole_number(width, "A note's width"), *values)
    return _FIXED[name]


def _require(condition: Any, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def _flat(array: Array, dtype: Any) -> Array:
    _require(array.ndim == 1 and array.dtype == dtype, "an array has the wrong type")
    return array


def _indices(array: Array, limit: int) -> Array:
    _require(
        array.ndim == 1 and array.dtype.kind == "i" and ((array >= 0) & (array < limit)).all(),
        "an index is out of range",
    )
    return array.astype(np.int64, copy=False)


def _check_rows(starts: Array, qubits: Array) -> None:
    _require(starts[-1] == len(qubits), "its qubits do not match")
    _require(len(distinct(owners_of(starts), qubits)[0]) == len(qubits), "a qubit is repeated")
