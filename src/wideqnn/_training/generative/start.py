"""Weights for commuting gates that come near the data's means and covariances."""

from collections.abc import Iterator

import numpy as np

from wideqnn._arrays import Floats, distinct
from wideqnn._circuit.expressions import CONSTANT
from wideqnn._errors import UnsupportedError
from wideqnn._models.correlators.commuting import CommutingGates
from wideqnn._models.correlators.masks import Masks
from wideqnn._training.generative.bit_strings import BitStrings

# For Σ_j J_ij², in the mean over the qubits. At zero the couplings would have no gradient.
_STRENGTHS = 2.0 ** np.arange(-8, 1)
_SMALLEST_FIELD = 0.01  # A field of 0 or π would have no gradient either.


def candidate_starts(
    gates: CommutingGates | None, data: BitStrings, num_weights: int
) -> Iterator[Floats]:
    """Weights whose couplings J_ij are the data's covariances, times each of a few scales.

    The fields h_i then give the data's means, ⟨Z_i⟩ = cos h_i Π_j cos J_ij, as far as they can.
    """
    from scipy.sparse import csr_array
    from scipy.sparse.linalg import lsqr

    if gates is None or (gates.terms["node"] >= num_weights).any():
        raise UnsupportedError(
            "A start from the data needs commuting gates whose angles are multiples of weights, as "
            "in wq.circuits.iqp. For another circuit, use net.init()."
        )
    small = np.flatnonzero(gates.generators.sizes <= 2)
    starts, qubits = gates.generators.take(small)
    ends = np.sort([qubits[starts[:-1]], qubits[starts[1:] - 1]], axis=0)
    # Gates on the same qubits add up to one angle, which is linear in the weights.
    firsts, rows = distinct(*ends)
    terms = gates.terms[small]
    varies = terms["node"] != CONSTANT
    entries = (terms["scale"][varies], (rows[varies], terms["node"][varies]))
    matrix = csr_array(entries, (len(firsts), num_weights))
    offsets = np.bincount(rows, terms["offset"], len(firsts))

    left, right = ends[:, firsts]
    is_pair = left != right
    pairs = np.column_stack([left, right])[is_pair]
    means = 1 - 2 * data.means
    covariances = data.correlators(Masks.of_rows(pairs)) - means[pairs].prod(axis=1)
    direction = covariances / (np.sqrt(2 * np.sum(covariances**2) / data.width) or 1.0)
    for strength in _STRENGTHS:
        couplings = np.sqrt(strength) * direction
        damping = np.ones(data.width)
        np.multiply.at(damping, pairs.ravel(), np.cos(couplings).repeat(2))
        largest = np.cos(_SMALLEST_FIELD)
        fields = np.arccos(np.clip(means / damping, -largest, largest))
        angles = fields[left]
        angles[is_pair] = couplings
        yield lsqr(matrix, angles - offsets)[0]
