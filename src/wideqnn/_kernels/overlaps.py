"""Which parts of an observable can correlate over the initial weights."""

from typing import Any

import numpy as np

from wideqnn._arrays import owners_of
from wideqnn._budget import Budget
from wideqnn._compile.cones import Cones
from wideqnn._compile.program import Program

BYTES_PER_INCIDENCE = 40  # of a weight in a cone, while pairs are being found


def overlaps(cones: Cones, program: Program, budget: Budget) -> Any:
    """A sparse matrix of the pairs of cones that may correlate, or None if they are too many.

    A cone whose value is odd in a weight correlates only with those that also depend on it.
    """
    from scipy.sparse import csr_array

    columns = program.column
    shape = (len(cones.shapes), program.num_weights)
    owners = owners_of(cones.starts)
    weights = columns[cones.ops]
    owners = owners[weights >= 0]
    weights = weights[weights >= 0]
    needed = (cones.odd_in[owners] < 0) | (weights == columns[cones.odd_in[owners]])
    pairs = np.bincount(weights)[weights[needed]].sum()
    if pairs * BYTES_PER_INCIDENCE > 8 * budget.bytes:
        return None
    ones = np.ones(len(weights), bool)
    reached = csr_array((ones, (owners, weights)), shape=shape)
    shared = csr_array((ones[needed], (owners[needed], weights[needed])), shape=shape) @ reached.T
    return shared.multiply(shared.T)
