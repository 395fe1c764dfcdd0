"""Finds a cheap tree for a network, and the indices to slice so that it fits in memory.

Annealing improves a first tree. Where the result is still costly, cotengra gives a second start, and
it chooses the slices. The outcome depends on the network and the costs alone: every bound is a count,
every seed is fixed, indices are integers so that no hash seed shows, and cotengra is told not to use
the accelerators that it may find.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wideqnn._compile.costs import OPERATIONS_PER_SECOND, TensorCosts
from wideqnn._compile.tensor.annealing import WARM, PackedTree
from wideqnn._compile.tensor.elimination import least_degree_order
from wideqnn._compile.tensor.tree import Indices, Tree

BYTES_PER_ENTRY = 16
_WIDEST = 60  # indices in a first tree's tensor. Annealing seldom takes away more than a third
_FIRST_SWEEPS = 600
_GROWTH = 5  # of the sweeps, from each round to the next
_MOST_MOVES = 1.2e7  # in one round, which then takes about a third of a second
_WORDS_PER_MOVE = 24  # of a set of indices, which take as long as the rest of a move
_COST_PER_MOVE = 150  # operations
_POINTS_TO_REPAY = 200  # a round must take less time than evaluating the tree at so many points
_COST_OF_SECOND_START = 1.2e10  # operations, which those evaluations must exceed
# Later rounds have been seen to take up to this share off the logarithm of a tree's cost, counted
# from the cost of a tree that the first round already gets right.
_LIKELY_GAIN = 0.42
_EASY_COST = 4e6
_CHEAP_SLICING = 1.5  # the factor that slicing may cost where the memory does not demand it
_MOST_SLICED = 40
_MOST_NEIGHBOURS = 64  # on one index, beyond which cotengra does not look for pairs there


class SlicedTree(NamedTuple):
    """The tree of one slice. The network's value is the sum over all values of `sliced`."""

    tree: PackedTree
    sliced: tuple[int, ...]
    cost: float
    memory: float

    @property
    def nbytes(self) -> int:
        return self.tree.children.nbytes + self.tree.legs.nbytes


class TreeSearch:
    """For tensors whose indices are numbered from 0.

    Each slice also pays `fixed_cost` and `fixed_memory`, to make these tensors from the leaves.
    """

    def __init__(
        self, tensors: Sequence[Indices], costs: TensorCosts, fixed_cost: float, fixed_memory: float
    ) -> None:
        self._tensors = tensors
        self._sizes = dict.fromkeys(sorted({index for each in tensors for index in each}), 2)
        self._costs = costs
        self._fixed_cost = fixed_cost
        self._fixed_memory = fixed_memory
        self._moves_per_sweep = len(tensors) * (1 + len(self._sizes) / 64 / _WORDS_PER_MOVE)
        self._most_sweeps = int(_MOST_MOVES / self._moves_per_sweep)

    def first(self) -> SlicedTree | None:
        """A quick tree, briefly annealed. None if the network is far beyond any budget."""
        order = least_degree_order(self._tensors, len(self._sizes), _WIDEST)
        if order is None:
            return None
        tree = Tree(self._tensors)
        tree.eliminate(order)
        return self._briefly_annealed(tree)

    def improved(
        self, best: SlicedTree, seconds_per_operation: float, most_cost: float
    ) -> SlicedTree:
        """Anneal for longer and longer, while that is worth its time and could meet `most_cost`."""
        sweeps = _FIRST_SWEEPS
        while sweeps < self._most_sweeps and may_reach(best.cost, most_cost):
            # The search runs on the CPU, whichever device evaluates the tree.
            seconds = _POINTS_TO_REPAY * best.cost * seconds_per_operation
            affordable = seconds * OPERATIONS_PER_SECOND
            is_second_round = sweeps == _FIRST_SWEEPS
            sweeps = min(sweeps * _GROWTH, self._most_sweeps)
            if sweeps * self._moves_per_sweep * _COST_PER_MOVE > affordable:
                break
            starts = [best]
            if is_second_round and affordable > _COST_OF_SECOND_START:
                starts.append(self._greedy())
            found = [self._priced(each.tree.annealed(self._costs, sweeps), ()) for each in starts]
            best = min([best, *found], key=lambda choice: choice.cost)
        return best

    def _greedy(self) -> SlicedTree:
        """A start of another kind, as annealing seldom changes how a tree divides the network."""
        import cotengra  # It takes a while to import, and most circuits never come here.

        greedy = cotengra.GreedyOptimizer(
            max_neighbors=_MOST_NEIGHBOURS, simplify=False, accel=False
        )
        tree = Tree(self._tensors)
        tree.follow(range(len(self._tensors)), greedy.ssa_path(self._tensors, (), self._sizes))
        return self._briefly_annealed(tree)

    def _briefly_annealed(self, tree: Tree) -> SlicedTree:
        packed = PackedTree.of(tree, len(self._sizes))
        return self._priced(packed.annealed(self._costs, min(_FIRST_SWEEPS, self._most_sweeps)), ())

    def sliced(self, whole: SlicedTree, most_memory: float, most_cost: float) -> SlicedTree:
        """Slice until the tree fits, and further while that costs little. It may fail to fit."""
        best = whole
        while best.memory > min(most_memory, self._costs.ample_bytes) and best.cost <= most_cost:
            if len(best.sliced) >= _MOST_SLICED or self._fixed_memory > most_memory:
                break
            if not best.tree.ranks().any():
                break
            finer = self._slice_further(best, min(most_memory, self._costs.ample_bytes))
            if best.memory <= most_memory and finer.cost > _CHEAP_SLICING * whole.cost:
                break
            best = finer
        return best

    def _slice_further(self, choice: SlicedTree, memory: float) -> SlicedTree:
        """Take a step toward this memory, and let the tree adapt to the indices that are gone."""
        import cotengra

        tensors = [tuple(i for i in each if i not in choice.sliced) for each in self._tensors]
        sizes = {index: 2 for index in self._sizes if index not in choice.sliced}
        tree = cotengra.ContractionTree.from_path(tensors, (), sizes, ssa_path=choice.tree.path())
        slices = 4 if choice.memory > 8 * memory else 2
        finder = cotengra.SliceFinder(tree, target_slices=slices, minimize="write", seed=0)
        chosen = sorted(finder.search(max_repeats=1)[0])
        plain = choice.tree.without(chosen)
        adapted = plain.annealed(self._costs, min(_FIRST_SWEEPS, self._most_sweeps), WARM)
        options = (self._priced(each, (*choice.sliced, *chosen)) for each in (plain, adapted))
        return min(options, key=lambda option: option.cost * option.memory)

    def _priced(self, tree: PackedTree, sliced: tuple[int, ...]) -> SlicedTree:
        sizes = 2.0 ** np.minimum(tree.ranks(), 900)
        # Every tensor is kept for the way back. Small ones have adjoints and copies beside them.
        copies = np.where(sizes <= 2**self._costs.small_bits, 3, 1)
        memory = BYTES_PER_ENTRY * float(np.sum(sizes * copies) + 2 * sizes.max())
        cost = 2.0 ** len(sliced) * (tree.cost(self._costs) + self._fixed_cost)
        return SlicedTree(tree, sliced, cost, memory + self._fixed_memory)


def may_reach(cost: float, limit: float) -> bool:
    """Whether more annealing could bring a tree of this cost under the limit."""
    return min(cost, _EASY_COST * (cost / _EASY_COST) ** (1 - _LIKELY_GAIN)) <= limit
