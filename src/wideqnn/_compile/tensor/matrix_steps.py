"""The larger contractions of a tree, each as a stack of matrix products.

Their tensors lie in the *arena*, one after another and each with the points as its first axis. A
tensor is kept in the order of indices that its one consumer wants, so it is transposed once on the way
forward. On the way back its adjoint takes its place, and is transposed once again.
"""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Ints
from wideqnn._compile.tensor.small_steps import Stored, rows_of
from wideqnn._compile.tensor.tree import Indices, Tree

_MOST_INDICES = 64


class MatrixStep(NamedTuple):
    """(stack, rows, inner) times (stack, inner, columns). Places count entries for one point."""

    left: int
    right: int
    result: int
    stack: int
    rows: int  # no more than the columns, so the left operand is the smaller
    inner: int
    columns: int
    is_transposed: bool  # whether the consumer wants another order than the product has
    left_varies: bool  # whether it needs its adjoint
    right_varies: bool


class Handover(NamedTuple):
    """Tensors of one size that go from the store to the arena, and whose adjoints come back."""

    place: int
    rows: Ints  # (tensors, entries)
    adjoint_row: int = 0  # from which on their adjoints lie in the store


class Arena(NamedTuple):
    handovers: list[Handover]
    steps: list[MatrixStep]
    # (steps, 2, bits): for each bit of the target, the bit of the source. Forward, then back.
    transpositions: Ints
    root: int
    spare: tuple[int, int]  # places for a product, and for a left operand's adjoint
    size: int


def lay_out_arena(
    tree: Tree, results: Sequence[int], stored: Mapping[int, Stored], varying: Container[int]
) -> tuple[Arena, list[list[tuple[int, Indices]]]]:
    """For the contractions that give `results`, from tensors in the store.

    Also returns each handover's tensors, with the orders of their indices.
    """
    root = len(tree.indices) - 1
    orders: dict[int, Indices] = {root: ()}
    splits = {result: _split(tree, result, orders) for result in reversed(results)}

    by_rank: defaultdict[int, list[tuple[int, Indices]]] = defaultdict(list)
    for tensor, order in orders.items():
        if tensor in stored:
            by_rank[len(order)].append((tensor, order))
    places = {}
    size = 0
    for tensor in (*(tensor for group in by_rank.values() for tensor, _ in group), *results):
        places[tensor] = size
        size += 1 << len(orders[tensor])
    handovers = [
        Handover(places[group[0][0]], np.array([rows_of(stored[t], order) for t, order in group]))
        for group in by_rank.values()
    ]

    steps = []
    transpositions = np.zeros((len(results), 2, _MOST_INDICES), np.int32)
    for result, moves in zip(results, transpositions, strict=True):
        left, right, stack, rows, inner, columns = splits[result]
        made = (*stack, *rows, *columns)[::-1]
        wanted = orders[result][::-1]
        moves[0, : len(made)] = [made.index(index) for index in wanted]
        moves[1, : len(made)] = [wanted.index(index) for index in made]
        step = MatrixStep(
            left=places[left],
            right=places[right],
            result=places[result],
            stack=1 << len(stack),
            rows=1 << len(rows),
            inner=1 << len(inner),
            columns=1 << len(columns),
            is_transposed=made != wanted,
            left_varies=left in varying,
            right_varies=right in varying,
        )
        steps.append(step)
    product = max((step.stack * step.rows * step.columns for step in steps), default=0)
    operand = max((step.stack * step.rows * step.inner for step in steps), default=0)
    spare = (size, size + product)
    arena = Arena(handovers, steps, transpositions, places[root], spare, size + product + operand)
    return arena, list(by_rank.values())


class _Split(NamedTuple):
    left: int
    right: int
    stack: Indices
    rows: Indices
    inner: Indices
    columns: Indices


def _split(tree: Tree, result: int, orders: dict[int, Indices]) -> _Split:
    """Sort a contraction's indices by their part in it, and so settle its operands' orders."""
    left, right = sorted(tree.operands[result], key=lambda operand: len(tree.indices[operand]))
    on_left = tree.indices[left]
    on_right = tree.indices[right]
    kept = orders[result]
    stack = tuple(index for index in kept if index in on_left and index in on_right)
    rows = tuple(index for index in kept if index not in on_right)
    columns = tuple(index for index in kept if index not in on_left)
    inner = tuple(index for index in on_right if index not in kept)
    orders[left] = (*stack, *rows, *inner)
    orders[right] = (*stack, *inner, *columns)
    return _Split(left, right, stack, rows, inner, columns)
