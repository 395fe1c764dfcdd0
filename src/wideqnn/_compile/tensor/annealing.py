"""Makes a tree cheaper by simulated annealing, in the costs of one back end.

A move turns (a·b)·d into (a·d)·b, which changes one tensor and two contractions. It is always taken
if it makes those two cheaper, and else by chance, less often as the temperature falls.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Array, Floats, Ints
from wideqnn._compile.bits import count_bits
from wideqnn._compile.costs import TensorCosts
from wideqnn._compile.tensor.tree import Tree
from wideqnn._jit import hot, inlined

_WORD = 64
_POWERS = 2.0 ** np.arange(900)  # Larger sizes count as the last, so that sums stay finite.
HOT = 2.0  # inverse temperatures, for the logarithm of the cost
WARM = 6.0
_COLD = 20.0


class PackedTree(NamedTuple):
    """A whole tree. The leaves come first and the root last, and the rest are in no order."""

    children: Ints  # (tensors, 2)
    legs: Array  # (tensors, words): each tensor's indices as a set of bits

    @classmethod
    def of(cls, tree: Tree, num_indices: int) -> "PackedTree":
        children = np.zeros((len(tree.indices), 2), np.int64)
        children[list(tree.operands)] = np.reshape(list(tree.operands.values()), (-1, 2))
        legs = np.zeros((len(children), num_indices // _WORD + 1), np.uint64)
        owners = np.repeat(np.arange(len(children)), list(map(len, tree.indices)))
        words, bits = _places(index for indices in tree.indices for index in indices)
        np.bitwise_or.at(legs, (owners, words), bits)
        return cls(children, legs)

    def without(self, indices: Iterable[int]) -> "PackedTree":
        """The tree of one slice, in which these indices have one value each."""
        dropped = np.zeros(self.legs.shape[1], np.uint64)
        np.bitwise_or.at(dropped, *_places(indices))
        return self._replace(legs=self.legs & ~dropped)

    def ranks(self) -> Ints:
        return np.bitwise_count(self.legs).sum(axis=1, dtype=int)

    def cost(self, costs: TensorCosts) -> float:
        each = np.zeros(len(self.legs))
        _anneal(*self, each, _weights(costs), _POWERS, np.empty(0), np.uint64(0))
        return float(each.sum())

    def annealed(self, costs: TensorCosts, sweeps: int, start: float = HOT) -> "PackedTree":
        """The tree after so many moves at each of its contractions. The count is also the seed."""
        tree = PackedTree(self.children.copy(), self.legs.copy())
        schedule = np.linspace(start, _COLD, sweeps)
        each = np.zeros(len(self.legs))
        _anneal(*tree, each, _weights(costs), _POWERS, schedule, np.uint64(sweeps))
        return tree

    def path(self) -> list[tuple[int, int]]:
        """The contractions, depth first, in the form that `Tree.follow` and cotengra take."""
        leaves = (len(self.legs) + 1) // 2
        children = self.children.tolist()
        waiting = [len(children) - 1]
        parents_first = []
        while waiting:
            if (tensor := waiting.pop()) >= leaves:
                parents_first.append(tensor)
                waiting += children[tensor]
        order = [*range(leaves), *reversed(parents_first)]
        place = {tensor: position for position, tensor in enumerate(order)}
        return [(place[children[each][0]], place[children[each][1]]) for each in order[leaves:]]


def _places(indices: Iterable[int]) -> tuple[Ints, Array]:
    words, bits = np.divmod(np.fromiter(indices, np.int64), _WORD)
    return words, np.uint64(1) << bits.astype(np.uint64)


def _weights(costs: TensorCosts) -> tuple[float, ...]:
    return costs.product, costs.entry, costs.matrix, costs.step, costs.small_product


@inlined
def _cost(weights: tuple[float, ...], powers: Floats, involved: int, kept: int, both: int) -> float:
    """From the numbers of indices in either operand, in the result, and in all three."""
    product, entry, matrix, step, small_product = weights
    top = len(powers) - 1
    products = powers[min(involved, top)]
    stacked = product * products + entry * powers[min(kept, top)] + matrix * powers[min(both, top)]
    return min(stacked + step, small_product * products)


@hot
def _anneal(
    children: Ints,
    legs: Array,
    each: Floats,
    weights: tuple[float, ...],
    powers: Floats,
    schedule: Floats,
    state: np.uint64,
) -> None:
    """Change the tree in place, and leave the cost of each contraction in `each`."""
    leaves = (len(legs) + 1) // 2
    for parent in range(leaves, len(legs)):
        involved = kept = both = 0
        for word in range(legs.shape[1]):
            left = legs[children[parent, 0], word]
            right = legs[children[parent, 1], word]
            involved += count_bits(left | right)
            kept += count_bits(legs[parent, word])
            both += count_bits(left & right & legs[parent, word])
        each[parent] = _cost(weights, powers, involved, kept, both)
    for coldness in schedule:
        for parent in range(leaves, len(legs)):
            # Knuth's linear congruential generator, which is the same on every machine.
            state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
            draw = np.int64(state >> np.uint64(30))
            side = draw >> 33
            if children[parent, side] < leaves:
                side = 1 - side
            child = children[parent, side]
            if child < leaves:
                continue
            moved = draw >> 32 & 1
            a = children[child, 1 - moved]
            b = children[child, moved]
            d = children[parent, 1 - side]
            inner, outer = _costs_after(legs, a, b, d, parent, weights, powers)
            gain = (each[child] + each[parent]) / (inner + outer)
            if gain < 1 and gain**coldness < (draw & 0xFFFFFFFF) / 2**32:
                continue
            for word in range(legs.shape[1]):
                outside = legs[b, word] | legs[parent, word]
                legs[child, word] = (legs[a, word] | legs[d, word]) & outside
            children[child, moved] = d
            children[parent, 1 - side] = b
            each[child] = inner
            each[parent] = outer


@inlined
def _costs_after(
    legs: Array, a: int, b: int, d: int, parent: int, weights: tuple[float, ...], powers: Floats
) -> tuple[float, float]:
    """The costs of a·d, and of its product with b."""
    inner_involved = inner_kept = inner_both = outer_involved = outer_kept = outer_both = 0
    for word in range(legs.shape[1]):
        joined = legs[a, word] | legs[d, word]
        if joined | legs[b, word]:
            result = joined & (legs[b, word] | legs[parent, word])
            inner_involved += count_bits(joined)
            inner_kept += count_bits(result)
            inner_both += count_bits(legs[a, word] & legs[d, word] & result)
            outer_involved += count_bits(result | legs[b, word])
            outer_kept += count_bits(legs[parent, word])
            outer_both += count_bits(result & legs[b, word] & legs[parent, word])
    return (
        _cost(weights, powers, inner_involved, inner_kept, inner_both),
        _cost(weights, powers, outer_involved, outer_kept, outer_both),
    )
