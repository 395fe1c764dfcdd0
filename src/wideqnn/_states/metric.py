"""The Fubini-Study metric of a circuit's state, which is a quarter of its quantum Fisher information.

For a rotation about P that follows the gates U, let v = U†PU|start⟩. The metric of two rotations'
angles is a quarter of Re⟨v|v′⟩, once the part of each v along the start is removed. Only the gates in
the rotation's past light cone are left in U†PU, so v differs from |0…0⟩ on that cone's qubits alone.
In a wide, shallow circuit the vectors are therefore sparse, and the metric is exact at any width.
"""

from typing import Any

import numpy as np

from wideqnn._arrays import Array, Floats, Ints, distinct, joined, starts_of
from wideqnn._backends import threads
from wideqnn._budget import Budget
from wideqnn._circuit.frozen import FrozenCircuit
from wideqnn._compile.costs import OPERATIONS_PER_SECOND
from wideqnn._jit import hot
from wideqnn._states.gates import COST_PER_AMPLITUDE, apply_generator, run
from wideqnn._states.simulation import check_states
from wideqnn._states.steps import steps_of
from wideqnn._states.tangents import Tangents

_MOST_DENSE_QUBITS = 10  # Up to here, whole states cost less than bookkeeping.
_BYTES_PER_AMPLITUDE = 100  # of a sparse vector, while its indices are found


class Metric:
    def __init__(self, circuit: FrozenCircuit, budget: Budget) -> None:
        self._steps = steps = steps_of(circuit, "The quantum metric")
        self._budget = budget
        cones = self._cones()
        widest = max((len(qubits) for _, qubits in cones), default=0)
        self._tangents = None
        if steps.preparations or circuit.num_qubits <= max(_MOST_DENSE_QUBITS, widest + 1):
            check_states(circuit, 2 * len(cones) + 1, budget)
            self._tangents = Tangents(circuit, budget, "The quantum metric")
            cones = [(members, np.arange(circuit.num_qubits)) for members, _ in cones]
        work = sum(2.0 * len(members) * 2.0 ** len(qubits) for members, qubits in cones)
        budget.check_operations(4 * work, "The quantum metric")
        if self._tangents:
            return
        self._seconds = COST_PER_AMPLITUDE * work / OPERATIONS_PER_SECOND
        self._mask_starts = starts_of([len(members) for members, _ in cones])
        self._masks = np.vstack([np.empty((0, 6), int), *(steps.masks(*cone) for cone in cones)])
        self._starts = starts_of([1 << len(qubits) for _, qubits in cones])
        self._columns = _basis_numbers([qubits for _, qubits in cones])

    def _cones(self) -> list[tuple[Ints, Ints]]:
        """For each trained rotation, the steps of its past cone, itself the last, and their qubits."""
        steps = self._steps
        starts = steps.starts.tolist()
        qubits = steps.qubits.tolist()
        is_trained = np.isin(np.arange(len(steps.kinds)), steps.trained).tolist()
        past: list[tuple[frozenset[int], frozenset[int]]] = [
            (frozenset(), frozenset([qubit])) for qubit in range(steps.num_qubits)
        ]
        cones = []
        amplitudes = 0.0
        for step in range(int(steps.trained.max(initial=-1)) + 1):
            touched = qubits[starts[step] : starts[step + 1]]
            members = frozenset([step]).union(*(past[qubit][0] for qubit in touched))
            reached = frozenset().union(*(past[qubit][1] for qubit in touched))
            for qubit in touched:
                past[qubit] = members, reached
            if is_trained[step] or len(reached) > 40:
                amplitudes += 2.0 ** min(len(reached), 900)
                size = (
                    _BYTES_PER_AMPLITUDE if steps.num_qubits > len(reached) + 1 else 32
                ) * amplitudes
                self._budget.check_memory(size, "The quantum metric", "Use fewer qubits or layers")
            if is_trained[step]:
                cones.append((np.array(sorted(members)), np.array(sorted(reached))))
        return cones

    def at(self, theta: Floats, x: Floats) -> Any:
        """The metric (P, P) of a wide circuit at one point, as a sparse matrix."""
        from scipy.sparse import csr_array

        values = self._steps.evaluate(theta[None], x[None])
        slopes = self._steps.angle_jacobian(theta, x).T / 2
        vectors = np.zeros(self._starts[-1], complex)
        vectors[self._starts[:-1]] = 1
        self._turn(vectors, self._steps.turns(values)[0])
        vectors[self._starts[:-1]] = 0
        shape = (len(self._starts) - 1, self._columns.max(initial=0) + 1)
        tangents = slopes @ csr_array((vectors, self._columns, self._starts), shape)
        return (tangents @ tangents.conj().T).real

    def mean(self, theta: Floats, X: Floats) -> Floats:
        """The mean over the rows for each member, (S, P, P)."""
        size = theta.shape[1]
        self._budget.check_memory(
            8.0 * (len(theta) + 1) * size**2, "The metric", "Use fewer weights"
        )
        total = np.zeros((len(theta), size, size))
        if self._tangents:
            for members, states, slopes in self._tangents.derivatives(theta, X):
                # Taking this part off first keeps the metric's null space to rounding error.
                slopes -= np.vecdot(states, slopes)[..., None] * states
                parts = slopes.reshape(size, len(states), states[0].size).view(float)
                parts = parts.transpose(1, 0, 2)
                total[members] += parts @ parts.transpose(0, 2, 1)
        else:
            for member, metric in zip(theta, total, strict=True):
                for x in X:
                    entries = self.at(member, x).tocoo()
                    metric[entries.row, entries.col] += entries.data
        return total / len(X)

    def _turn(self, vectors: Array, turns: Array) -> None:
        def work(start: int, stop: int) -> None:
            _apply_generators(
                vectors, self._starts, self._masks, self._mask_starts, turns, start, stop
            )

        threads.split(work, len(self._starts) - 1, self._seconds)


@hot
def _apply_generators(
    vectors: Array,
    starts: Ints,
    masks: Ints,
    mask_starts: Ints,
    turns: Array,
    start: int,
    stop: int,
) -> None:
    """Apply U†PU to each vector."""
    for index in range(start, stop):
        vector = vectors[starts[index] : starts[index + 1]]
        before = masks[mask_starts[index] : mask_starts[index + 1] - 1]
        rotation = masks[mask_starts[index + 1] - 1]
        run(vector, before, turns, False)
        apply_generator(vector, rotation, 1.0)
        run(vector, before, turns, True)


def _basis_numbers(cones: list[Ints]) -> Ints:
    """A number for each basis state of each cone, such that equal states of the whole circuit share one.

    A state is known by the XOR of random 128-bit keys of the qubits that are 1 in it.
    """
    qubits = int(joined(cones).max(initial=0)) + 1
    keys = np.random.default_rng(0).integers(0, 1 << 63, (qubits, 2))
    labels = [np.empty((0, 2), int)]
    for cone in cones:
        label = np.zeros((1, 2), int)
        for key in keys[cone]:
            label = np.vstack([label, label ^ key])
        labels.append(label)
    return distinct(*np.vstack(labels).T)[1]
