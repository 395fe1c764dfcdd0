"""The extended light cones of Melchor Hernandez et al. (2.9-2.27), which ignore commutation."""

from functools import cached_property
from typing import Any

import numpy as np

from wideqnn._arrays import Ints, joined, owners_of, starts_of
from wideqnn._budget import Budget
from wideqnn._circuit.expressions import TERM
from wideqnn._circuit.frozen import FrozenCircuit
from wideqnn._circuit.gates import Kind
from wideqnn._circuit.observables import Observables
from wideqnn._compile.cones import Side, Tiles, Walker
from wideqnn._compile.lowering import term_ops
from wideqnn._compile.ops import Ops, join
from wideqnn._errors import InputError
from wideqnn._jit import compiled

_BYTES_PER_GATE = 40  # of a cone, while the sets are being built


class LightCones:
    """Which weights can reach which terms of the observable, and which terms may correlate.

    Get one from `Network.light_cones`. Term k is the k-th term of the observables, leaving out
    identities. By default it is Z on qubit k. The numbers in brackets are equations of Melchor
    Hernandez et al.

    Parameters
    ----------
    circuit : FrozenCircuit
        The network's circuit.
    observables : Observables
        The network's observables.
    budget : Budget
        The limit on the memory that listing the cones may take.

    Attributes
    ----------
    incidence : scipy.sparse.csr_array of bool, shape (terms, P)
        Whether each weight is in each term's past cone.

    Examples
    --------
    >>> import wideqnn as wq
    >>> cones = wq.Network(wq.circuits.brickwork(qubits=100, layers=2, inputs=1)).light_cones()
    >>> cones.terms, cones.past
    (100, 6)
    """

    def __init__(self, circuit: FrozenCircuit, observables: Observables, budget: Budget) -> None:
        from scipy.sparse import csr_array

        self._budget = budget
        count = len(circuit.gates)
        gates = Ops(
            np.full(count, Kind.OPAQUE),
            circuit.qubit_starts(),
            circuit.qubits,
            np.ones_like(circuit.qubits),
            np.zeros(count, TERM),
        )
        ops = join(gates, term_ops(observables))
        walker = Walker(ops, circuit.num_qubits, np.zeros(len(ops.kinds), np.uint8))
        tiles = Tiles.single(np.arange(count, len(ops.kinds)), Side.LEFT)
        if tiles.size:
            size = _BYTES_PER_GATE * tiles.size * walker.typical_size(tiles)
            budget.check_memory(size, "Listing the light cones", "Use fewer qubits or layers")
        weights_of = weights_of_gates(circuit, len(ops.kinds))
        rows = []
        sizes = []
        for _, _, cone_ops, starts, _ in walker.walk(tiles):
            cones = csr_array(
                (np.ones(len(cone_ops), bool), cone_ops, starts), (len(starts) - 1, len(ops.kinds))
            )
            reached = (cones @ weights_of).sorted_indices()
            rows.append(reached.indices)
            sizes.append(np.diff(reached.indptr))
        weights = joined(rows)
        shape = (tiles.size, circuit.num_weights)
        self.incidence = csr_array(
            (np.ones(len(weights), bool), weights, starts_of(joined(sizes))), shape
        )
        self._by_weight = self.incidence.T.tocsr()

    @property
    def terms(self) -> int:
        """The number of terms: the paper's m."""
        return int(self.incidence.shape[0])

    @property
    def past(self) -> int:
        """|N|: the most weights in any term's past cone (2.14)."""
        return int(np.diff(self.incidence.indptr).max(initial=0))

    @property
    def future(self) -> int:
        """|M|: the most terms in any weight's future cone (2.14)."""
        return int(np.diff(self._by_weight.indptr).max(initial=0))

    @cached_property
    def degree(self) -> int:
        """D: the most terms whose cones overlap any one term's, itself included (2.24)."""
        return self._largest_ball(1)

    @cached_property
    def degree_tilde(self) -> int:
        """D̃: the most terms within four steps of any one, in the dependency graph (2.27)."""
        return self._largest_ball(4)

    def past_of(self, term: int) -> Ints:
        """N_k: the weights in a term's past cone (2.12).

        Parameters
        ----------
        term : int
            The term k, counted from 0.

        Returns
        -------
        ndarray of int
            The weights' places in theta, in increasing order.
        """
        return _row(self.incidence, term, "term")

    def future_of(self, weight: int) -> Ints:
        """M_i: the terms in a weight's future cone (2.13).

        Parameters
        ----------
        weight : int
            The weight's place i in theta, counted from 0.

        Returns
        -------
        ndarray of int
            The terms, in increasing order.
        """
        return _row(self._by_weight, weight, "weight")

    def neighbours_of(self, term: int) -> Ints:
        """P_k: the terms whose cones overlap this one's, itself included (2.22).

        Parameters
        ----------
        term : int
            The term k, counted from 0.

        Returns
        -------
        ndarray of int
            The terms, in increasing order.
        """
        return np.union1d(self._by_weight[self.past_of(term)].indices, [term])

    @cached_property
    def graph(self) -> Any:
        """The dependency graph (2.23), as a sparse boolean matrix with a full diagonal."""
        from scipy.sparse import eye_array

        self._budget.check_memory(
            18.0 * self.terms * self.degree, "The dependency graph", "Use neighbours_of"
        )
        return self.incidence @ self.incidence.T + eye_array(self.terms, dtype=bool, format="csr")

    def _largest_ball(self, radius: int) -> int:
        sets = [
            array.astype(np.int64)
            for matrix in (self.incidence, self._by_weight)
            for array in (matrix.indptr, matrix.indices)
        ]
        return int(_largest_ball(*sets, radius))

    def __repr__(self) -> str:
        return (
            f"<LightCones of {self.terms:,} terms: past {self.past:,}, future {self.future:,}, "
            f"degree {self.degree:,}>"
        )


def _row(matrix: Any, index: int, name: str) -> Ints:
    if not 0 <= index < matrix.shape[0]:
        raise InputError(
            f"There is no {name} {index}: they are numbered 0 to {matrix.shape[0] - 1}."
        )
    return np.array(matrix.indices[matrix.indptr[index] : matrix.indptr[index + 1]], np.int64)


def weights_of_gates(circuit: FrozenCircuit, num_ops: int) -> Any:
    """The sparse matrix of operations by the weights that their angles depend on."""
    from scipy.sparse import csr_array

    leaves = circuit.num_weights + circuit.num_inputs
    size = leaves + len(circuit.nodes)

    def edges(rows: Ints, nodes: Ints, height: int) -> Any:
        real = nodes >= 0
        return csr_array((real[real], (rows[real], nodes[real])), (height, size))

    operands = np.concatenate([circuit.nodes["left"]["node"], circuit.nodes["right"]["node"]])
    below = edges(np.tile(np.arange(leaves, size), 2), operands, size)
    reached = edges(owners_of(circuit.parameter_starts()), circuit.parameters["node"], num_ops)
    weights = reached[:, : circuit.num_weights]
    while (reached := reached @ below).nnz:
        weights = weights + reached[:, : circuit.num_weights]
    return weights


@compiled
def _largest_ball(
    past_starts: Ints, past: Ints, future_starts: Ints, future: Ints, radius: int
) -> int:
    terms = len(past_starts) - 1
    largest = 0
    term_seen = np.zeros(terms, np.int64)
    weight_seen = np.zeros(len(future_starts), np.int64)
    queue = np.zeros(terms, np.int64)
    for centre in range(terms):
        queue[0] = centre
        term_seen[centre] = centre + 1
        size = 1
        done = 0
        for _ in range(radius):
            for index in range(done, size):
                done += 1
                for weight in past[past_starts[queue[index]] : past_starts[queue[index] + 1]]:
                    if weight_seen[weight] <= centre:
                        weight_seen[weight] = centre + 1
                        for term in future[future_starts[weight] : future_starts[weight + 1]]:
                            if term_seen[term] <= centre:
                                queue[size] = term
                                term_seen[term] = centre + 1
                                size += 1
        largest = max(largest, size)
        if largest == terms:
            break
    return largest
