"""Start states: as one step of the dense engine or, where they need derivatives, as rotations."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from wideqnn._arrays import Array
from wideqnn._checks import unit_vectors
from wideqnn._circuit import gates
from wideqnn._circuit.blocks import Applied, Block, diagonal, multiplexed, on_bit, standard
from wideqnn._circuit.expressions import (
    CONSTANT,
    Expression,
    ExpressionGraph,
    make_terms,
    node_values,
    term_values,
)
from wideqnn._circuit.synthesis import completed
from wideqnn._circuit.unitaries import unitary_gate
from wideqnn._errors import InputError, UnsupportedError

MOST_PREPARED_QUBITS = 24
MOST_DIFFERENTIATED_QUBITS = 12  # n qubits take 2ⁿ rotations of 2ⁿ amplitudes
_MOST_SYNTHESISED_QUBITS = 2  # a fixed state this small becomes gates, which either engine takes


def state_block(
    graph: ExpressionGraph, real: Array, imag: Array, qubits: Sequence[int], normalize: bool
) -> Block:
    """Take qubits from |0…0⟩ to a state. Its amplitudes are terms, and missing ones are zero."""
    count = np.broadcast(real, imag).size
    if not 1 <= len(qubits) <= MOST_PREPARED_QUBITS or count > 2 ** len(qubits):
        raise InputError(
            f"prepare_state takes 1 to {MOST_PREPARED_QUBITS} qubits and at most 2^qubits "
            f"amplitudes, not {len(qubits)} qubits and {count} amplitudes."
        )
    terms = make_terms(np.full((2 ** len(qubits), 2), CONSTANT), 0.0)
    terms[:count, 0] = real
    terms[:count, 1] = imag
    if (terms["node"] == CONSTANT).all():
        terms["offset"] = unit_vectors(terms["offset"].reshape(-1, 1), normalize).reshape(-1, 2)
        if len(qubits) <= _MOST_SYNTHESISED_QUBITS:
            return [Applied(unitary_gate(completed(terms["offset"] @ [1, 1j])), [], qubits)]
    elif (graph.leaves_below(terms) < graph.num_weights).any():
        if not normalize:
            _check_always_unit(graph, terms)
        return state_rotations(graph, terms, qubits)
    gate = gates.state_preparation(len(qubits), normalize)
    return [Applied(gate, Expression(graph, terms.ravel()), qubits)]


def state_rotations(graph: ExpressionGraph, terms: Array, qubits: Sequence[int]) -> Block:
    """Rotations that prepare the normalised state, by Möttönen et al. (arXiv:quant-ph/0407010).

    `terms` holds the real and the imaginary part of each amplitude. The angles have no derivative
    where two amplitudes vanish together, as padding and blank pixels do. So the rotations prepare
    the state with each qubit tilted by an arbitrary angle, and the tilts are then undone.
    """
    if len(qubits) > MOST_DIFFERENTIATED_QUBITS:
        raise UnsupportedError(
            f"Amplitudes have derivatives on at most {MOST_DIFFERENTIATED_QUBITS} qubits, not "
            f"{len(qubits)}. On more, they may depend on fixed inputs, but not on weights."
        )
    is_real = (terms[:, 1] == make_terms(CONSTANT, 0.0)).all()
    parts = [Expression(graph, terms[:, part]) for part in range(1 if is_real else 2)]
    ending: Block = []
    for bit, qubit in enumerate(qubits):
        tilt = 1.0 + np.sqrt(bit + 2.0) / 5
        cos = np.cos(tilt / 2)
        sin = np.sin(tilt / 2)
        parts = [on_bit(np.array([[cos, -sin], [sin, cos]]), part, bit) for part in parts]
        ending += standard("ry", -tilt, qubit)
    if is_real:
        return rotations_to(parts[0], qubits) + ending
    phases = [
        # A circuit keeps a global phase only as a rotation about I.
        Applied(gates.pauli_rotation("I"), [-2 * each.parameters[0]], qubits[:1])
        if each.gate is gates.GLOBAL_PHASE
        else each
        for each in diagonal(np.arctan2(parts[1], parts[0]), qubits)
    ]
    return rotations_to(np.hypot(parts[0], parts[1]), qubits) + phases + ending


def rotations_to(amplitudes: Any, qubits: Sequence[int]) -> Block:
    """Multiplexed Y rotations that take |0…0⟩ to the direction of a real vector of expressions."""
    block: Block = []
    for bit, qubit in enumerate(qubits):
        pairs = amplitudes.reshape(-1, 2)
        amplitudes = np.hypot(pairs[:, 0], pairs[:, 1])
        if len(amplitudes) == 1:
            pairs = pairs / amplitudes  # this refuses the zero vector, which arctan2 would take
        angles = 2 * np.arctan2(pairs[:, 1], pairs[:, 0])
        block = multiplexed("Y", angles, qubits[bit + 1 :], [qubit]) + block
    return block


def _check_always_unit(graph: ExpressionGraph, terms: Array) -> None:
    leaves = np.random.default_rng(0).uniform(0.1, 0.9, graph.num_leaves)
    length = np.linalg.norm(term_values(terms, node_values(graph.nodes(), leaves)))
    if not abs(length - 1) < 1e-9:
        raise InputError(
            "These amplitudes depend on weights, which change their length. Normalise them, or "
            "pass normalize=True."
        )
