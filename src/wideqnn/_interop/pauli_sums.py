"""Sums of Paulis: from projectors and matrices, and the exact evolution under them."""

from collections.abc import Iterable, Sequence
from itertools import product
from math import prod
from typing import Any

import numpy as np

from wideqnn._arrays import Array, Floats, group_by
from wideqnn._circuit.blocks import Block, rotation, walsh
from wideqnn._circuit.expressions import Expression
from wideqnn._circuit.matrices import pauli_matrix, pauli_strings
from wideqnn._circuit.observables import Term
from wideqnn._circuit.synthesis import MAX_QUBITS, spectral_block
from wideqnn._errors import InputError, UnsupportedError

# Each projector on an eigenstate is (I + sign · Pauli) / 2.
_PROJECTORS = {
    "0": ("Z", 1),
    "1": ("Z", -1),
    "+": ("X", 1),
    "-": ("X", -1),
    "r": ("Y", 1),
    "l": ("Y", -1),
}
_MOST_EXPANDED = 12
_NEGLIGIBLE = 1e-14


def expanded(terms: Iterable[Term], projectors: str) -> list[Term]:
    """The same sum, with the projectors of these letters written as Paulis."""
    result = []
    for term in terms:
        if (count := sum(letter in projectors for letter in term.letters)) > _MOST_EXPANDED:
            raise UnsupportedError(
                f"A product of {count} projectors is too long to write as Paulis; at most "
                f"{_MOST_EXPANDED} are supported."
            )
        for factors in product(*(_summands(letter, projectors) for letter in term.letters)):
            letters = "".join(letter for _, letter in factors)
            qubits = [q for q, letter in zip(term.qubits, letters, strict=True) if letter != "I"]
            share = prod(share for share, _ in factors)
            result.append(Term(term.coefficient * share, letters.replace("I", ""), qubits))
    return result


def _summands(letter: str, projectors: str) -> list[tuple[float, str]]:
    if letter not in projectors:
        return [(1.0, letter)]
    pauli, sign = _PROJECTORS[letter]
    return [(0.5, "I"), (0.5 * sign, pauli)]


def terms_of_diagonal(values: Floats, qubits: Sequence[Any]) -> list[Term]:
    """A diagonal as projectors or as products of Z, whichever are fewer."""
    products = walsh(values)
    places = range(len(qubits))
    if np.count_nonzero(values) < np.count_nonzero(products):
        return [
            Term(values[bits], "".join("01"[bits >> place & 1] for place in places), qubits)
            for bits in np.flatnonzero(values).tolist()
        ]
    supports = {
        mask: [qubits[place] for place in places if mask >> place & 1]
        for mask in np.flatnonzero(products).tolist()
    }
    return [Term(products[mask], "Z" * len(support), support) for mask, support in supports.items()]


def terms_of_matrix(matrix: Array, qubits: Sequence[Any]) -> list[Term]:
    """A Hermitian matrix as terms. The first qubit is the low bit of its index."""
    if matrix.shape != (2 ** len(qubits),) * 2 or not np.allclose(matrix, matrix.conj().T):
        raise InputError(f"The matrix is not a Hermitian operator on {len(qubits)} qubits.")
    if np.count_nonzero(matrix) == np.count_nonzero(np.diag(matrix)):
        return terms_of_diagonal(np.diag(matrix).real.astype(float), qubits)
    if len(qubits) > MAX_QUBITS:
        raise UnsupportedError(
            f"An operator given as a matrix must be diagonal or act on at most {MAX_QUBITS} qubits, "
            f"not {len(qubits)}. Write it as Paulis."
        )
    paulis = np.array([pauli_matrix(letter) for letter in "IXYZ"]) / 2
    coefficients = matrix[None]
    for _ in qubits:  # each round traces out the highest qubit
        half = coefficients.shape[-1] // 2
        blocks = coefficients.reshape(-1, 2, half, 2, half)
        coefficients = np.einsum("pba,saibj->spij", paulis, blocks).reshape(-1, half, half)
    values = coefficients.real.ravel()
    kept = np.flatnonzero(np.abs(values) > _NEGLIGIBLE * np.abs(values).max())
    strings = pauli_strings(len(qubits))
    return expanded([Term(float(values[index]), strings[index], qubits) for index in kept], "")


def evolution_block(terms: Sequence[Term], time: Any) -> Block:
    """exp(-i time H), exactly. Coefficients may be expressions where their terms commute.

    H falls into parts that commute with each other. A part of one term is a rotation. A larger one
    is diagonalised, so it must be narrow.
    """
    block = []
    for part in _commuting_parts(expanded(terms, "01+-rl")):
        if len(part) == 1:
            block += rotation(2 * part[0].coefficient * time, part[0].letters, part[0].qubits)
            continue
        qubits = sorted({qubit for term in part for qubit in term.qubits})
        is_fixed = not any(isinstance(term.coefficient, Expression) for term in part)
        if len(qubits) > MAX_QUBITS or not is_fixed:
            raise UnsupportedError(
                f"An evolution under terms that do not commute needs fixed coefficients and at most "
                f"{MAX_QUBITS} qubits; this one has {len(part)} such terms on {len(qubits)} qubits. "
                "Write it as a Trotter product."
            )
        energies, states = np.linalg.eigh(sum(_matrix_on(term, qubits) for term in part))
        block += spectral_block(states, -energies * time, qubits)
    return block


def _matrix_on(term: Term, qubits: list[int]) -> Array:
    letter_of = dict(zip(term.qubits, term.letters, strict=True))
    return term.coefficient * pauli_matrix("".join(letter_of.get(q, "I") for q in qubits))


def _commuting_parts(terms: list[Term]) -> list[list[Term]]:
    from scipy.sparse import csgraph, csr_array

    factors = [
        (row, qubit, letter != "Z", letter != "X")
        for row, term in enumerate(terms)
        for qubit, letter in zip(term.qubits, term.letters, strict=True)
    ]
    if not factors:
        return [[term] for term in terms]
    rows, qubits, has_x, has_z = np.transpose(factors)
    shape = (len(terms), qubits.max() + 1)
    crossings = (
        csr_array((has_x, (rows, qubits)), shape) @ csr_array((has_z, (rows, qubits)), shape).T
    )
    anticommuting = (crossings + crossings.T).tocsr()
    anticommuting.data %= 2
    anticommuting.eliminate_zeros()
    order, starts = group_by(csgraph.connected_components(anticommuting)[1])
    return [[terms[row] for row in part] for part in np.split(order, starts[1:-1])]
