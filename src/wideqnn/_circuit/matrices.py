"""What small blocks of gates do, as matrices. The first qubit is always the index's low bit."""

from collections.abc import Sequence
from functools import cache, reduce
from itertools import chain, product

import numpy as np

from wideqnn._arrays import Array, Floats
from wideqnn._circuit.blocks import Applied, Block, as_rotations, step_value
from wideqnn._circuit.gates import MATRICES, Kind
from wideqnn._circuit.unitaries import is_matrix, matrix_of

_NEGLIGIBLE_WEIGHT = 1e-14


def pauli_matrix(letters: str) -> Array:
    return reduce(np.kron, [MATRICES[letter] for letter in reversed(letters)], np.eye(1))


@cache
def pauli_strings(width: int) -> tuple[str, ...]:
    """The rows of a transfer matrix: II, XI, YI, ZI, IX and so on."""
    return tuple("".join(letters[::-1]) for letters in product("IXYZ", repeat=width))


def evolve(block: Block, qubits: Sequence[int], states: Array) -> Array:
    """Apply unitary gates, whose parameters are numbers, to each column of `states`."""
    bit_of = {qubit: 1 << place for place, qubit in enumerate(qubits)}
    indices = np.arange(len(states))
    for applied in block:
        bits = [bit_of[qubit] for qubit in applied.qubits]
        if is_matrix(applied.gate):
            states = _times_matrix(*matrix_of(applied.gate), bits, states)
            continue
        for step in chain.from_iterable(map(as_rotations, applied.gate.steps)):
            letters = list(zip(bits, step.paulis, strict=True))
            sources = indices ^ sum(bit for bit, letter in letters if letter in "XY")
            signed = sum(bit for bit, letter in letters if letter in "ZY")
            signs = 1.0 - 2.0 * (np.bitwise_count(sources & signed) & 1)
            half = step_value(step, applied.parameters) / 2
            factor = -1j * np.sin(half) * 1j ** (step.paulis.count("Y") % 4)
            states = np.cos(half) * states + (factor * signs)[:, None] * states[sources]
    return states


def _times_matrix(control_values: str, matrix: Array, bits: list[int], states: Array) -> Array:
    ones = sum(bit for bit, value in zip(bits, control_values, strict=False) if value == "1")
    orbits = np.flatnonzero(np.arange(len(states)) & sum(bits) == ones)[None]
    for bit in bits[len(control_values) :]:
        orbits = np.vstack([orbits, orbits | bit])
    states = states.astype(complex)
    states[orbits] = np.tensordot(matrix, states[orbits], 1)
    return states


def transfer_of_kraus(operators: Array) -> Floats:
    """Entry (P, Q) is the coefficient of P in what the channel makes of Q."""
    paulis = _pauli_matrices(operators.shape[-1].bit_length() - 1)
    images = (operators[:, None] @ paulis @ operators.conj().mT[:, None]).sum(axis=0)
    return np.einsum("aij,bji->ab", paulis, images).real / operators.shape[-1]


def kraus_of_transfer(transfer: Floats) -> Array:
    """Kraus operators of a completely positive channel, from its Choi matrix."""
    paulis = _pauli_matrices((len(transfer).bit_length() - 1) // 2)
    size = paulis.shape[-1]
    choi = np.einsum("ab,aij,blk->ikjl", transfer, paulis, paulis).reshape(size**2, -1) / size
    weights, vectors = np.linalg.eigh(choi)
    kept = weights > _NEGLIGIBLE_WEIGHT
    return (vectors[:, kept] * np.sqrt(weights[kept])).T.reshape(-1, size, size)


def transfer_of(block: Block, qubits: Sequence[int]) -> Floats:
    """The transfer matrix of gates and channels whose parameters are numbers."""
    strings = pauli_strings(len(qubits))
    transfer = np.eye(len(strings))
    for gate, parameters, gate_qubits in block:
        for step in gate.acting_steps:
            if not Kind.DEPOLARIZE <= step.kind <= Kind.DAMP:
                alone = Applied(gate._replace(name="step", steps=(step,)), parameters, gate_qubits)
                unitary = evolve([alone], qubits, np.eye(2 ** len(qubits)))
                transfer = transfer_of_kraus(unitary[None]) @ transfer
                continue
            axis = step.paulis.strip("I")
            place = list(qubits).index(gate_qubits[step.paulis.index(axis)])
            shrunk = "XYZ" if step.kind == Kind.DEPOLARIZE else axis
            rows = np.flatnonzero([string[place] in shrunk for string in strings])
            value = step_value(step, parameters)
            transfer[rows] *= value
            if step.kind == Kind.DAMP:
                transfer[rows] += (1 - value) * transfer[rows - 3 * 4**place]
    return transfer


@cache
def _pauli_matrices(width: int) -> Array:
    return np.array([pauli_matrix(string) for string in pauli_strings(width)])
