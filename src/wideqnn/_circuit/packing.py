"""Between blocks of gates and the flat arrays of a frozen circuit."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np

from wideqnn._arrays import Array
from wideqnn._circuit import notes
from wideqnn._circuit.blocks import Applied, Block
from wideqnn._circuit.expressions import CONSTANT, Expression, ExpressionGraph
from wideqnn._circuit.frozen import FrozenCircuit
from wideqnn._circuit.gates import identity_of
from wideqnn._circuit.states import state_rotations


def packed(frame: FrozenCircuit, graph: ExpressionGraph, block: Block) -> FrozenCircuit:
    """The circuit of just these gates, with the qubits, inputs and weights of `frame`.

    Global phases, which have no qubits, are left out.
    """
    block = [applied for applied in block if applied.qubits or applied.gate.name == notes.NAME]
    gates = [applied.gate for applied in block]
    by_identity = {id(gate): gate for gate in gates}
    definitions = {identity_of(gate): gate for gate in by_identity.values()}
    place_of_key = {key: place for place, key in enumerate(definitions)}
    place_of = {number: place_of_key[identity_of(gate)] for number, gate in by_identity.items()}
    return frame._replace(
        definitions=tuple(definitions.values()),
        gates=np.fromiter(map(place_of.__getitem__, map(id, gates)), np.int32),
        qubits=np.fromiter(chain.from_iterable(applied.qubits for applied in block), np.int32),
        parameters=_terms_of([applied.parameters for applied in block], graph),
        nodes=graph.nodes(),
        seamless=None,
        source=None,
    )


def _terms_of(parameters: list[Any], graph: ExpressionGraph) -> Array:
    """The parameters of all gates in turn. A start state's come as one array."""
    values = list(
        chain.from_iterable([item] if type(item) is Expression else item for item in parameters)
    )
    if set(map(type, values)) <= {float}:
        return graph.terms_of(np.array(values))
    return graph.terms_in(values)


def unpacked(circuit: FrozenCircuit, graph: ExpressionGraph) -> Iterator[Applied]:
    """Each gate in turn. A start state's amplitudes stay one array."""
    qubits = circuit.qubits.tolist()
    qubit_start = parameter_start = 0
    for index in circuit.gates.tolist():
        gate = circuit.definitions[index]
        terms = circuit.parameters[parameter_start : parameter_start + len(gate.periods)]
        parameters: object = Expression(graph, terms)
        if gate.name != "prepare_state":
            parameters = [
                float(term["offset"]) if term["node"] == CONSTANT else Expression(graph, term)
                for term in terms
            ]
        yield Applied(gate, parameters, qubits[qubit_start : qubit_start + gate.num_qubits])
        qubit_start += gate.num_qubits
        parameter_start += len(gate.periods)


def graph_of(circuit: FrozenCircuit) -> ExpressionGraph:
    """A new graph with the circuit's nodes."""
    graph = ExpressionGraph(circuit.num_weights, circuit.num_inputs)
    graph.extend(circuit.nodes)
    return graph


def with_differentiable_states(circuit: FrozenCircuit) -> FrozenCircuit:
    """The same circuit, with the start states that read inputs as rotations, for their derivatives."""
    is_state = np.array([gate.name == "prepare_state" for gate in circuit.definitions], bool)
    starts = circuit.parameter_starts()
    qubit_starts = circuit.qubit_starts()
    graph = graph_of(circuit)
    kept = np.ones(len(circuit.gates), bool)
    rotations = []
    for index in np.flatnonzero(is_state[circuit.gates]):
        terms = circuit.parameters[starts[index] : starts[index + 1]]
        if (terms["node"] != CONSTANT).any():
            qubits = circuit.qubits[qubit_starts[index] : qubit_starts[index + 1]].tolist()
            rotations += state_rotations(graph, terms.reshape(-1, 2), qubits)
            kept[index] = False
    if not rotations:
        return circuit
    # A start state is the first gate on its qubits, so it may move to the front.
    return packed(circuit, graph, rotations).followed_by(circuit.take(np.flatnonzero(kept)))
