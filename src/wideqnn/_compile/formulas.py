"""The expression graph: what each node depends on, its values, and its derivatives."""

import copy
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Array, Bools, Floats, Ints, group_by, namespace, on_host
from wideqnn._circuit.expressions import ADD, CONSTANT, OPERATIONS
from wideqnn._circuit.frozen import FrozenCircuit
from wideqnn._errors import InputError
from wideqnn._jit import compiled

ON_WEIGHTS = 1
ON_INPUTS = 2
NO_FINITE_DERIVATIVE = (
    "An angle has no finite derivative at these values, as sqrt has none at 0. "
    "Move them, or change the expression."
)
_MANY = 1 << 20
Carry = Callable[[Ints, Floats, Floats, int], None]


class Dependence(NamedTuple):
    """Facts about every node. The last entry describes CONSTANT, which indexes it."""

    on: Ints  # ON_WEIGHTS | ON_INPUTS
    depth: Ints
    summands: Ints  # how many weights and functions of inputs alone it adds up, if that is all


def dependence(circuit: FrozenCircuit, by_inputs: bool = False) -> Dependence:
    """With `by_inputs`, inputs count as weights do: they get derivatives."""
    leaves = circuit.num_weights + circuit.num_inputs
    on = np.zeros(leaves + len(circuit.nodes) + 1, np.int64)
    on[: circuit.num_weights] = ON_WEIGHTS
    on[circuit.num_weights : leaves] = ON_INPUTS | ON_WEIGHTS * by_inputs
    result = Dependence(on, np.zeros_like(on), np.ones_like(on))
    if len(circuit.nodes):
        _analyse(circuit.nodes["operation"] == ADD, _operands(circuit.nodes), leaves, *result)
    return result


def _operands(nodes: Array) -> Ints:
    return np.stack([nodes["left"]["node"], nodes["right"]["node"]], axis=1)


@compiled
def _analyse(
    is_sum: Bools, operands: Ints, leaves: int, on: Ints, depth: Ints, summands: Ints
) -> None:
    for index in range(len(operands)):
        node = leaves + index
        left = operands[index, 0]
        right = operands[index, 1]
        on[node] = on[left] | on[right]
        depth[node] = max(depth[left], depth[right]) + 1
        if on[node] & ON_WEIGHTS:
            summands[node] = (
                min(summands[left] + summands[right], _MANY) if is_sum[index] else _MANY
            )


def reachable(circuit: FrozenCircuit, roots: Ints) -> Bools:
    """Which nodes the roots are computed from, themselves included."""
    leaves = circuit.num_weights + circuit.num_inputs
    reached = np.zeros(leaves + len(circuit.nodes) + 1, bool)
    reached[roots] = True
    if len(circuit.nodes):
        _spread(_operands(circuit.nodes), leaves, reached)
    return reached[:-1]


@compiled
def _spread(operands: Ints, leaves: int, reached: Bools) -> None:
    for index in range(len(operands) - 1, -1, -1):
        if reached[leaves + index]:
            reached[operands[index, 0]] = reached[operands[index, 1]] = True


class Formula:
    """The part of the graph below some roots, evaluated a level at a time.

    Its rows are the weights it reads, the inputs it reads, its derived nodes, and a row of zeros.
    """

    def __init__(self, circuit: FrozenCircuit, roots: Ints, depth: Ints) -> None:
        leaves = circuit.num_weights + circuit.num_inputs
        used = np.flatnonzero(reachable(circuit, roots))
        self.leaves = used[used < leaves]
        derived = used[used >= leaves]
        self.weights = self.leaves[self.leaves < circuit.num_weights]
        self.inputs = self.leaves[len(self.weights) :] - circuit.num_weights
        order, starts = group_by(depth[derived], circuit.nodes["operation"][derived - leaves])
        nodes = circuit.nodes[derived[order] - leaves]
        self.num_derived = len(nodes)
        row_of = np.empty(len(depth), np.int64)
        row_of[np.concatenate([self.leaves, derived[order], [CONSTANT]])] = np.arange(len(used) + 1)
        self.root_rows = row_of[roots]
        self.operand_rows = row_of[_operands(nodes)]
        self.scales, self.offsets = (
            np.stack([nodes["left"][field], nodes["right"][field]])[..., None]
            for field in ("scale", "offset")
        )
        self.levels = [
            (OPERATIONS[nodes["operation"][start]], slice(start, stop))
            for start, stop in pairwise(starts)
        ]
        self.num_rows = len(used) + 1
        self._carry: Carry = carry_adjoints

    def moved(self, place: Callable[[Array], Array], carry: Carry) -> "Formula":
        """This formula for a back end, with its arrays there and that back end's `carry_adjoints`."""
        formula = copy.copy(self)
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray):
                setattr(formula, name, place(value))
        formula._carry = carry  # noqa: SLF001
        return formula

    def evaluate(self, theta: Floats, X: Floats, partials: Floats | None = None) -> Floats:
        """Every row at every (member, input) pair. Fills `partials[side, derived node, point]`."""
        values: Floats = namespace(theta).zeros((self.num_rows, len(theta), len(X)))
        if len(self.weights):
            values[: len(self.weights)] = theta.T[self.weights, :, None]
        values[len(self.weights) : len(self.leaves)] = X.T.take(self.inputs, 0)[:, None]
        values = values.reshape(self.num_rows, -1)
        if not self.levels:
            return values
        derived = values[len(self.leaves) :]
        with np.errstate(all="ignore"):
            for operation, level in self.levels:
                scales = self.scales[:, level]
                operands = values[self.operand_rows[level].T] * scales + self.offsets[:, level]
                derived[level] = operation.function(*operands[: operation.arity])
                if partials is not None:
                    for side, partial in enumerate(
                        operation.partials(operands[0], operands[1], derived[level])
                    ):
                        partials[side, level] = partial * scales[side]
        # As in NumPy, a node may be undefined if no angle is, as in where(x > 0, sqrt(x), 0).
        if not np.isfinite(derived).all():
            self.refuse_undefined_roots(on_host(values))
        return values

    def refuse_undefined_roots(self, values: Floats) -> None:
        """If an angle is not finite, name the operation below it that first gave such a result."""
        roots = on_host(self.root_rows)
        roots = roots[roots >= len(self.leaves)]
        undefined = np.argwhere(~np.isfinite(values[roots]))
        if not len(undefined):
            return
        root, point = undefined[0]
        column = values[:, point]
        is_cause = ~np.isfinite(column) & (np.arange(self.num_rows) >= len(self.leaves))
        operand_rows = on_host(self.operand_rows)
        node = roots[root] - len(self.leaves)
        while len(causes := operand_rows[node][is_cause[operand_rows[node]]]):
            node = causes[0] - len(self.leaves)
        operation = next(operation for operation, level in self.levels if node < level.stop)
        scales, offsets = (on_host(array)[:, node, 0] for array in (self.scales, self.offsets))
        arguments = (column[operand_rows[node]] * scales + offsets)[: operation.arity]
        raise InputError(
            f"An angle is not finite: it computes {operation.function.__name__}"
            f"({', '.join(f'{value:.6g}' for value in arguments)}). "
            "Rescale the inputs or weights, or change the expression."
        )

    def pull_back(
        self, partials: Floats, adjoints: Floats, by_inputs: bool = False
    ) -> tuple[Floats, Floats]:
        """Carry `adjoints[point, output, row]` down to the rows of `weights` and of `inputs`."""
        self._carry(self.operand_rows, partials, adjoints, len(self.leaves))
        wanted = adjoints[..., : len(self.leaves if by_inputs else self.weights)]
        if not np.isfinite(wanted).all():
            raise InputError(NO_FINITE_DERIVATIVE)
        return wanted[..., : len(self.weights)], wanted[..., len(self.weights) :]


@compiled
def carry_adjoints(
    operand_rows: Ints, partials: Floats, adjoints: Floats, first_derived: int
) -> None:
    """Add each derived node's adjoint to its operands', from the last node to the first."""
    for point in range(adjoints.shape[0]):
        for output in range(adjoints.shape[1]):
            for node in range(len(operand_rows) - 1, -1, -1):
                adjoint = adjoints[point, output, first_derived + node]
                for side in range(2 if adjoint != 0 else 0):
                    adjoints[point, output, operand_rows[node, side]] += (
                        adjoint * partials[side, node, point]
                    )
