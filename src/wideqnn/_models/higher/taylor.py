"""A circuit whose angles are the Taylor polynomials of another's, along directions that it is given.

The polynomials are exact expressions. So a stencil over the directions never meets a kink of `abs`
or the end of `arccos`, and the engines' own reverse pass differentiates the polynomials too.
"""

import math
from collections.abc import Sequence
from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np

from wideqnn._arrays import Array, Ints, group_by
from wideqnn._budget import Budget
from wideqnn._circuit.expressions import (
    CONSTANT,
    NODE,
    OPERATIONS,
    SELECTIONS,
    Expression,
    ExpressionGraph,
    Operation,
    make_terms,
    masked,
    nodes_below,
    operated,
    transformed,
    unpack,
)
from wideqnn._circuit.frozen import FrozenCircuit
from wideqnn._compile.formulas import dependence
from wideqnn._models.function import WEIGHTS

_ZERO = make_terms(CONSTANT, 0.0)
_BYTES_PER_NODE = 16 * NODE.itemsize  # with the nodes of its derivative, and their values


class TaylorCircuit(NamedTuple):
    """Its weights are the original's and then each direction that changes them. So are its inputs."""

    circuit: FrozenCircuit
    derivatives: dict[tuple[int, ...], Array]  # of the chosen nodes, by the order along each one


def taylor_circuit(
    circuit: FrozenCircuit,
    arguments: Sequence[int],
    orders: Sequence[int],
    chosen: Ints,
    budget: Budget,
) -> TaylorCircuit:
    """Direction i changes `arguments[i]`, and appears in powers up to `orders[i]`."""
    weights, inputs = circuit.num_weights, circuit.num_inputs
    of_weights = arguments.count(WEIGHTS)
    graph = ExpressionGraph(weights * (1 + of_weights), inputs * (1 + len(arguments) - of_weights))

    def renumbered(terms: Array) -> Array:
        nodes = terms["node"]
        nodes = nodes + (nodes >= weights) * (graph.num_weights - weights)
        nodes += (nodes >= graph.num_weights + inputs) * (graph.num_inputs - inputs)
        return make_terms(nodes, terms["scale"], terms["offset"])

    nodes = circuit.nodes.copy()
    for side in ("left", "right"):
        nodes[side] = renumbered(nodes[side])
    graph.extend(nodes)
    differentiators = []
    for index, argument in enumerate(arguments):
        first, size = (0, weights) if argument == WEIGHTS else (graph.num_weights, inputs)
        leaves = np.arange(first, first + size)
        changes = leaves + size * arguments[: index + 1].count(argument)
        differentiators.append(_Differentiator(circuit, graph, leaves, changes, budget))

    count = len(circuit.parameters)
    roots = renumbered(np.concatenate([circuit.parameters, make_terms(chosen)]))
    derivatives = {(0,) * len(orders): roots}
    correction: Any = 0.0
    for powers in list(product(*(range(order + 1) for order in orders)))[1:]:
        last = np.flatnonzero(powers)[-1]
        lower = (*powers[:last], powers[last] - 1, *powers[last + 1 :])
        derivatives[powers] = differentiators[last](derivatives[lower])
        term = Expression(graph, derivatives[powers][:count])
        correction = correction + term / math.prod(map(math.factorial, powers))
    parameters = unpack(Expression(graph, roots[:count]) + correction)[1]
    expanded = circuit._replace(
        num_weights=graph.num_weights,
        num_inputs=graph.num_inputs,
        parameters=parameters,
        nodes=graph.nodes(),
        input_names=None,
        weight_names=None,
        seamless=None,
        source=None,
    )
    return TaylorCircuit(expanded, {powers: each[count:] for powers, each in derivatives.items()})


class _Differentiator:
    """Forward mode along one direction. It adds the derivatives to the graph as further nodes."""

    def __init__(
        self,
        circuit: FrozenCircuit,
        graph: ExpressionGraph,
        leaves: Ints,
        changes: Ints,
        budget: Budget,
    ) -> None:
        self._frame = circuit._replace(num_weights=graph.num_weights, num_inputs=graph.num_inputs)
        self._graph = graph
        self._budget = budget
        self._tangents = np.full(graph.num_leaves, _ZERO)  # of each node
        self._tangents[leaves] = make_terms(changes)
        self._is_done = np.ones(graph.num_leaves, bool)

    def __call__(self, terms: Array) -> Array:
        nodes = self._graph.nodes()
        leaves = self._graph.num_leaves
        self._budget.check_memory(
            _BYTES_PER_NODE * len(nodes), "The angles' derivatives", "Use a lower order"
        )
        added = leaves + len(nodes) - len(self._is_done)
        self._tangents = np.append(self._tangents, np.full(added, _ZERO))
        self._is_done = np.append(self._is_done, np.zeros(added, bool))
        below = nodes_below(nodes, leaves, terms["node"])
        below = below[~self._is_done[below]]
        self._is_done[below] = True
        depth = dependence(self._frame._replace(nodes=nodes)).depth
        order, starts = group_by(depth[below], nodes["operation"][below - leaves])
        for start, stop in pairwise(starts):
            level = below[order[start:stop]]
            self._differentiate(level, nodes[level - leaves])
        return self._tangent_of(terms)

    def _tangent_of(self, terms: Array) -> Array:
        tangents = np.where(terms["node"] == CONSTANT, _ZERO, self._tangents[terms["node"]])
        return transformed(tangents, terms["scale"])

    def _differentiate(self, level: Ints, nodes: Array) -> None:
        """The chain rule, for nodes of one operation whose operands have their tangents."""
        operation: Operation = OPERATIONS[nodes["operation"][0]]
        for side, name in enumerate(("left", "right")[: operation.arity]):
            tangents = self._tangent_of(nodes[name])
            moves = tangents != _ZERO
            if not moves.any():
                continue
            terms = (nodes["left"][moves], nodes["right"][moves], make_terms(level[moves]))
            symbols: list[Any] = [_Symbol(self._graph, each) for each in terms]
            partial = operation.partials(*symbols)[side]
            tangent = Expression(self._graph, tangents[moves])
            # What is not selected may be undefined, and zero times that would be too.
            is_selection = operation.function in SELECTIONS and isinstance(partial, Expression)
            change = operated(masked, partial, tangent) if is_selection else tangent * partial
            total = Expression(self._graph, self._tangents[level[moves]]) + change
            self._tangents[level[moves]] = unpack(total)[1]


class _Symbol(Expression):
    """An expression that can be compared and rounded too, as `Operation.partials` needs."""

    __slots__ = ()

    def __array_ufunc__(
        self, function: np.ufunc, method: str, *operands: Any, **options: Any
    ) -> Any:
        graph = unpack(self)[0]
        plain = [Expression(graph, graph.terms_of(operand)) for operand in operands]
        if function is np.rint or function in _NEGATIONS.values():
            result = operated(function, *plain)
        elif function in _NEGATIONS:
            result = 1.0 - operated(_NEGATIONS[function], *plain)
        else:
            result = function(*plain)
        return _Symbol(*unpack(result))


_NEGATIONS: dict[np.ufunc, np.ufunc] = {
    np.less: np.greater_equal,
    np.less_equal: np.greater,
    np.not_equal: np.equal,
}
