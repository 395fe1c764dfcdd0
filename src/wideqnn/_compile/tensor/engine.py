"""The tensor engine, as the planner sees it."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Array
from wideqnn._budget import Budget
from wideqnn._circuit.gates import Kind
from wideqnn._compile.cache import by_shape
from wideqnn._compile.costs import Costs
from wideqnn._compile.engine import Needs, Priced
from wideqnn._compile.strategy import Strategy
from wideqnn._compile.tensor.leaves import CHOICE
from wideqnn._compile.tensor.network import Form, Leaf, build_network
from wideqnn._compile.tensor.recipe import TensorRecipe, make_recipe
from wideqnn._compile.tensor.search import BYTES_PER_ENTRY, SlicedTree, TreeSearch, may_reach
from wideqnn._compile.tensor.tree import Tree

_MOST_PIECES = 40_000  # beyond which even a greedy tree takes too long to find
_MOST_PREPARED_QUBITS = 22
_PRODUCTS_PER_PIECE = 8  # at the least, to make a wire's tensors from its gates
_COPIES_NEAR_LEAVES = 6  # of each entry: its adjoint, its slices, and their adjoints and handovers


class _Found(NamedTuple):
    recipe: TensorRecipe | None  # None if the best tree is over the budget
    cost: float
    memory: float

    @property
    def nbytes(self) -> int:
        return self.recipe.nbytes if self.recipe else 0


class TensorEngine:
    """Takes tiles of one term. A limit decides whether a tree is sought, but never which is found."""

    def __init__(self, budget: Budget, strategy: Strategy, costs: Costs) -> None:
        self._budget = budget
        self._costs = costs
        self._failures: dict[bytes, Needs] = {}
        self._recipe_bytes = 0

    def sure_cost(self, shape: Array) -> float:
        return math.inf

    def tries(self, shape: Array, limit: float) -> bool:
        """Whether it would seek a tree for this shape, to beat this cost."""
        costs = self._costs.tensor
        least = max(costs.least_sought, _PRODUCTS_PER_PIECE * costs.small_product * len(shape))
        return limit > least and _is_suitable(shape)

    def compile(self, shape: Array, limit: float) -> Priced | None:
        if not self.tries(shape, limit):
            return None
        problem = cache(lambda: _Problem(shape, self._costs))
        key = (TensorEngine, shape.tobytes(), self._costs)
        first = by_shape.get(key, lambda: problem().search.first(), shape.nbytes)
        if first is None or not may_reach(first.cost, limit):
            return None
        bounds = (self._budget.bytes, self._budget.operations)
        found = by_shape.get((key, bounds), lambda: problem().solve(first, *bounds), shape.nbytes)
        if found.recipe is None:
            self._failures[shape.tobytes()] = Needs(found.memory, found.cost)
            return None
        self._recipe_bytes += found.nbytes
        self._budget.check_memory(
            self._recipe_bytes, "This circuit's tensor contractions", "Use fewer layers"
        )
        return Priced(found.recipe, found.cost)

    def needs(self, shape: Array) -> Needs | None:
        return self._failures.get(shape.tobytes())


def _is_suitable(shape: Array) -> bool:
    terms = np.unique(shape["op"][shape["kind"] == Kind.TERM])
    prepared = np.bincount(shape["op"][shape["kind"] == Kind.PREPARE]).max(initial=0)
    return len(terms) == 1 and len(shape) <= _MOST_PIECES and prepared <= _MOST_PREPARED_QUBITS


class _Problem:
    """A shape's network after the contractions that need no search."""

    def __init__(self, shape: Array, costs: Costs) -> None:
        self._costs = costs
        self._network = build_network(shape)
        self._tree = tree = Tree(leaf.indices for leaf in self._network.leaves)
        tree.absorb()
        tensors = [tree.indices[tensor] for tensor in tree.unused]
        self._indices = sorted({index for indices in tensors for index in indices})
        number = {index: place for place, index in enumerate(self._indices)}
        entries = sum(1 << len(indices) for indices in tree.indices)
        self.search = TreeSearch(
            [tuple(number[index] for index in indices) for indices in tensors],
            costs.tensor,
            fixed_cost=costs.tensor.small_product * entries,
            fixed_memory=_COPIES_NEAR_LEAVES * BYTES_PER_ENTRY * entries,
        )

    def solve(self, first: SlicedTree, memory: float, operations: float) -> _Found:
        """The best recipe that comes of this first tree, if there is one within the budget."""
        whole = self.search.improved(first, self._costs.seconds_per_operation, operations)
        choice = self.search.sliced(whole, memory, operations)
        if choice.memory > memory or choice.cost > operations:
            return _Found(None, whole.cost, whole.memory)
        return _Found(self._recipe(choice, memory), choice.cost, choice.memory)

    def _recipe(self, choice: SlicedTree, memory: float) -> TensorRecipe:
        tree = self._tree
        leaves = dict(enumerate(self._network.leaves))
        tensors = list(tree.unused)
        for number, index in enumerate(self._indices[each] for each in choice.sliced):
            for place, tensor in enumerate(tensors):
                if index in tree.indices[tensor]:
                    leaf, tensors[place] = tree.select(tensor, index)
                    leaves[leaf] = Leaf((index,), CHOICE, number, Form.SLICE)
        tree.follow(tensors, choice.tree.path())
        small_bits = self._costs.tensor.small_bits
        return make_recipe(self._network, tree, leaves, len(choice.sliced), small_bits, memory)
