"""A tree of contractions as the steps that an executor takes, forward and back."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Array, Ints
from wideqnn._compile.tensor.matrix_steps import Arena, lay_out_arena
from wideqnn._compile.tensor.network import NO_SLOT, Form, Leaf, LeafNetwork
from wideqnn._compile.tensor.search import BYTES_PER_ENTRY
from wideqnn._compile.tensor.small_steps import RowProducts, Store, Stored, Wanted, rows_of
from wideqnn._compile.tensor.tree import Tree

_OPERATIONS_PER_PRODUCT = 2  # A complex multiply-add has four multiplications.


class LeafRows(NamedTuple):
    """The store's first rows: constant + scale * numbers[source].

    The numbers are the slots' in each `Form` in turn, then the sliced indices' values, then a zero.
    """

    constant: Array
    scale: Array
    source: Ints


class Slopes(NamedTuple):
    """Where each differentiated slot's number enters the ket, as two (row, scale) for each slot.

    The rows are those of the adjoints. The bra adds the conjugate, so it needs no adjoints.
    """

    rows: Ints
    scales: Array


@dataclass(frozen=True, eq=False, kw_only=True)
class TensorRecipe:
    slots: Array
    differentiated: int
    is_amplitude: bool
    sliced: int  # how many indices are summed over outside the tree
    leaves: LeafRows
    forward: list[RowProducts]
    arena: Arena
    backward: list[RowProducts]
    slopes: Slopes
    store_rows: tuple[int, int]  # without derivatives, and with them
    operations: int
    most_runs: int  # that fit in the budget together. A run is one slice of a tile at one point
    sign = 1
    engine = "tensor"

    @property
    def order(self) -> str:
        return f"tree in {1 << self.sliced:,} slices" if self.sliced else "tree"

    def run_bytes(self, derivatives: bool) -> int:
        return BYTES_PER_ENTRY * (self.store_rows[derivatives] + self.arena.size)

    @property
    def nbytes(self) -> int:
        steps = (*self.forward, *self.backward)
        arrays = [*self.leaves, *self.slopes, self.slots, self.arena.transpositions]
        arrays += [each.rows for each in self.arena.handovers]
        return sum(array.nbytes for array in arrays) + sum(2 * step.left.nbytes for step in steps)


def make_recipe(
    network: LeafNetwork,
    tree: Tree,
    leaves: Mapping[int, Leaf],
    sliced: int,
    small_bits: int,
    memory: float,
) -> TensorRecipe:
    """`leaves` has the tree's leaves: the network's, and those that choose a slice."""
    store = Store()
    stored = {tensor: store.reserve(leaf.indices) for tensor, leaf in leaves.items()}
    turning = {
        leaf.slot: tensor
        for tensor, leaf in leaves.items()
        if leaf.form == Form.KET and 0 <= leaf.slot < network.differentiated
    }
    varying = set(turning.values())
    height = dict.fromkeys(leaves, 0)  # of the tensors that are made in the store
    levels: defaultdict[int, list[int]] = defaultdict(list)
    large = []
    products = 0
    for result, (left, right) in tree.operands.items():
        if left in varying or right in varying:
            varying.add(result)
        involved = len({*tree.indices[left], *tree.indices[right]})
        products += 1 << involved
        if involved <= small_bits and left in height and right in height:
            height[result] = 1 + max(height[left], height[right])
            levels[height[result]].append(result)
        else:
            large.append(result)

    forward = []
    for results in levels.values():
        wanted = [
            Wanted(result, stored[left], stored[right], tree.indices[result])
            for result in results
            for left, right in [tree.operands[result]]
        ]
        forward += store.contract(wanted, stored)

    forward_rows = store.rows
    arena, handed_over = lay_out_arena(tree, large, stored, varying)
    adjoints: dict[int, Stored] = {}
    for number, group in enumerate(handed_over):
        arena.handovers[number] = arena.handovers[number]._replace(adjoint_row=store.rows)
        adjoints |= {tensor: store.reserve(order) for tensor, order in group}
    backward = []
    for results in reversed(levels.values()):
        wanted = [
            Wanted(operand, adjoints[result], stored[other], tree.indices[operand])
            for result in results
            for operand, other in (tree.operands[result], tree.operands[result][::-1])
            if operand in varying
        ]
        backward += store.contract(wanted, adjoints)

    turned = [turning[slot] for slot in range(network.differentiated)]
    return TensorRecipe(
        slots=network.slots,
        differentiated=network.differentiated,
        is_amplitude=network.is_amplitude,
        sliced=sliced,
        leaves=_leaf_rows(list(leaves.values()), len(network.slots), sliced),
        forward=forward,
        arena=arena,
        backward=backward,
        slopes=_slopes([(leaves[tensor], adjoints[tensor]) for tensor in turned]),
        store_rows=(forward_rows, store.rows),
        operations=_OPERATIONS_PER_PRODUCT * products << sliced,
        most_runs=max(int(memory / BYTES_PER_ENTRY / (store.rows + arena.size)), 1),
    )


def _leaf_rows(leaves: list[Leaf], slots: int, sliced: int) -> LeafRows:
    sizes = np.array([len(leaf.entries.constant) for leaf in leaves])
    described = np.array([(leaf.slot, leaf.form, leaf.slot_step) for leaf in leaves])
    slot, form, slot_step = np.repeat(described, sizes, axis=0).T
    position = np.arange(len(slot)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    source = form * slots + slot + slot_step * position
    source[slot == NO_SLOT] = Form.SLICE * slots + sliced
    entries = np.concatenate([leaf.entries for leaf in leaves], axis=1)
    constant, scale = np.where(form == Form.BRA, entries.conj(), entries)
    return LeafRows(constant[:, None], scale[:, None], source.astype(np.int32))


def _slopes(rotations: list[tuple[Leaf, Stored]]) -> Slopes:
    rows = np.zeros((2, len(rotations)), np.int32)
    scales = np.zeros((2, len(rotations), 1), complex)
    for slot, (leaf, adjoint) in enumerate(rotations):
        (entries,) = leaf.entries.scale.nonzero()
        rows[:, slot] = rows_of(adjoint, leaf.indices)[entries]
        scales[: len(entries), slot, 0] = leaf.entries.scale[entries]
    return Slopes(rows, scales)
