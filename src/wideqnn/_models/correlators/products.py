"""Qubits whose light cones do not overlap are independent, so a correlator is a product.

Its factors are the correlators of the mask's clusters, which are joined by overlapping cones.
"""

from collections.abc import Callable

import numpy as np

from wideqnn._arrays import Floats, Ints, starts_of
from wideqnn._jit import compiled
from wideqnn._models.correlators.masks import Draws, Masks, Method

# It stands for a factor of zero, so that the product of the others can be found by division.
TINY = 1e-100
_MOST_PAIRS_PER_QUBIT = 32


class Products(Method):
    """`clusters` computes the factors, and `cones` has the wires in the cone of each qubit."""

    def __init__(self, clusters: Method, cones: Masks) -> None:
        self._clusters = clusters
        self._cones = cones
        self.samples_per_draw = clusters.samples_per_draw
        self.near_pairs = _near_pairs(cones)
        self._all_overlap = 2 * cones.sizes.min() > cones.number

    def draw(self, theta: Floats, masks: Masks, count: int, rng: np.random.Generator) -> Draws:
        clusters, owners = self._split(masks)
        factors = self._clusters.draw(theta, clusters, count, rng)
        starts = starts_of(np.bincount(owners, minlength=masks.number))
        values, pull_back = products_of(factors.values, starts)
        is_sampled = np.bincount(owners, factors.is_sampled, masks.number) > 0
        return Draws(values, is_sampled, lambda cotangent: factors.pull_back(pull_back(cotangent)))

    def entries(self, sizes: Ints, count: int) -> Ints:
        return self._clusters.entries(sizes, count)

    def _split(self, masks: Masks) -> tuple[Masks, Ints]:
        """The clusters of each mask in turn, and the mask of each. None is empty."""
        if self._all_overlap:
            owners = np.flatnonzero(masks.sizes)
            return masks.take(owners), owners
        roots = _find_roots(*masks, *self._cones)
        firsts, sizes = np.unique(roots, return_counts=True)
        clusters = Masks(starts_of(sizes), masks.qubits[np.argsort(roots, kind="stable")])
        return clusters, masks.owners[firsts]


def products_of(factors: Floats, starts: Ints) -> tuple[Floats, Callable[[Floats], Floats]]:
    """The products of runs of columns, and a function from their cotangent to that of the factors."""
    sizes = np.diff(starts)

    def multiplied(array: Floats) -> Floats:
        products = np.ones((len(array), len(sizes)))
        products[:, sizes > 0] = np.multiply.reduceat(array, starts[:-1][sizes > 0], axis=1)
        return products

    def pull_back(cotangent: Floats) -> Floats:
        nonzero = np.where(np.abs(factors) < TINY, TINY, factors)
        return np.repeat(cotangent * multiplied(nonzero), sizes, axis=1) / nonzero

    return multiplied(factors), pull_back


def _near_pairs(cones: Masks) -> Ints:
    """The pairs of qubits whose cones overlap, or none if they are too many."""
    qubits = cones.number
    most = _MOST_PAIRS_PER_QUBIT * qubits
    # The cones that hold one wire all overlap, which often spares the product of matrices.
    sharing = int(np.bincount(cones.qubits).max())
    if sharing * (sharing - 1) > 2 * most or len(cones.qubits) > 2 * most + qubits:
        return Method.near_pairs
    matrix = cones.as_matrix(qubits)
    pairs = np.column_stack((matrix @ matrix.T).nonzero()).astype(np.int64)
    pairs = pairs[pairs[:, 0] < pairs[:, 1]]
    return pairs if len(pairs) <= most else Method.near_pairs


@compiled
def _find_roots(starts: Ints, qubits: Ints, cone_starts: Ints, wires: Ints) -> Ints:
    """For each entry of the masks, the first entry of its cluster."""
    roots = np.arange(len(qubits))
    holders = np.full(len(cone_starts) - 1, -1)  # the latest entry whose cone has each wire
    for mask in range(len(starts) - 1):
        for entry in range(starts[mask], starts[mask + 1]):
            for wire in wires[cone_starts[qubits[entry]] : cone_starts[qubits[entry] + 1]]:
                other = holders[wire]
                holders[wire] = entry
                if other >= starts[mask]:
                    while roots[other] != other:
                        other = roots[other]
                    own = roots[entry]
                    roots[entry] = roots[own] = roots[other] = min(own, other)
    for entry in range(len(qubits)):
        roots[entry] = roots[roots[entry]]
    return roots
