"""From a cut for independent angles to a `Graph`, without the nodes that hardly reach the result."""

from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Array, Bools, Floats, Ints, group_by
from wideqnn._compile.engine import SLOT
from wideqnn._compile.factors import Source
from wideqnn._compile.pauli.graph import NODE, Graph
from wideqnn._compile.pauli.tensors import FIRST_SLOT_ROW, ONE, ZERO
from wideqnn._compile.truncated.propagation import Cut, CutAngles
from wideqnn._jit import compiled


class Pruned(NamedTuple):
    nodes: Array
    ends: Ints
    signs: Ints
    kept: Floats  # the value mass and slope mass that reach the result
    lost: Floats  # those that pruning took


def prune(cut: Cut, angles: CutAngles, affordable: Floats) -> Pruned:
    """Drop as many nodes as leaves the lost value mass and slope mass affordable."""
    squares = angles.rows**2
    weights = angles.slope_weights
    masses = _masses(cut.nodes, squares, weights)
    whole = masses[cut.ends].sum(axis=0)
    shares = _shares(cut.nodes, squares, weights, masses, cut.ends)
    # Most nodes lead to no end at all. They go first, so that the trials below are short.
    is_live = shares > 0
    live, ends, signs, old = _without(cut.nodes, is_live, cut.ends, cut.signs)
    shares = shares[old]
    least_share = affordable.sum() / 64
    for _ in range(12):
        nodes, kept_ends, kept_signs, _ = _without(live, shares > least_share, ends, signs)
        kept = _masses(nodes, squares, weights)[kept_ends].sum(axis=0)
        if (whole - kept <= affordable).all():
            return Pruned(nodes, kept_ends, kept_signs, kept, np.maximum(whole - kept, 0.0))
        least_share /= 3
    return Pruned(live, ends, signs, whole, np.zeros(2))


def to_graph(pruned: Pruned, differentiated: int) -> Graph:
    """The sum of the ends, for a cone without damping. A slot's `op` is its number in the cone."""
    nodes = pruned.nodes.copy()
    pairs = nodes["a"] // 2  # Each step has a pair of rows of its own.
    used = np.unique(pairs[1:])
    row_of = np.arange(2 * pairs.max() + 2)
    row_of.reshape(-1, 2)[used] = FIRST_SLOT_ROW + np.arange(2 * len(used)).reshape(-1, 2)
    nodes["a"] = row_of[nodes["a"]]
    nodes["b"] = row_of[nodes["b"]]
    slots = np.zeros(len(used), SLOT)
    slots["op"] = used - FIRST_SLOT_ROW // 2
    slots["source"] = Source.WEIGHT

    parts = [nodes]
    times = [np.cumsum(np.diff(pairs, prepend=0) != 0)]
    count = len(nodes)
    ends = pruned.ends
    signs = pruned.signs
    while half := len(ends) // 2:
        sums = np.zeros(half, NODE)
        sums["a"] = sums["b"] = ONE
        sums["i"] = ends[:half]
        sums["j"] = ends[half : 2 * half]
        sums["sign"] = signs[:half] * signs[half : 2 * half]
        parts.append(sums)
        times.append(np.full(half, times[-1][-1] + 1))
        ends = np.append(count + np.arange(half), ends[2 * half :])
        signs = np.append(signs[:half], signs[2 * half :])
        count += half

    nodes = np.concatenate(parts, dtype=NODE)
    form = 4 * nodes["a"] + 2 * (nodes["j"] < 0) + (nodes["sign"] > 0)
    order, starts = group_by(np.concatenate(times), form)
    number = np.full(count + 1, -1, np.int32)  # The last entry answers for -1.
    number[order] = np.arange(count)
    nodes = nodes[order]
    nodes["i"] = number[nodes["i"]]
    nodes["j"] = number[nodes["j"]]
    varying = int((slots["op"] < differentiated).sum())
    return Graph(
        nodes, starts[1:], slots, varying, int(number[ends[0]]), int(signs[0]), "truncated"
    )


@compiled
def _masses(nodes: Array, squares: Floats, weights: Floats) -> Floats:
    """Each node's value mass and slope mass. A last row of zeros answers for -1."""
    masses = np.zeros((len(nodes) + 1, 2))
    masses[0, 0] = 1.0
    for index in range(1, len(nodes)):
        node = nodes[index]
        for row, operand in ((node.a, node.i), (node.b, node.j)):
            masses[index, 0] += squares[row] * masses[operand, 0]
            masses[index, 1] += squares[row] * masses[operand, 1]
            masses[index, 1] += weights[row >> 1] * squares[row ^ 1] * masses[operand, 0]
    return masses


@compiled
def _shares(nodes: Array, squares: Floats, weights: Floats, masses: Floats, ends: Ints) -> Floats:
    """The value mass and slope mass together of the paths through each node."""
    reach = np.zeros((len(nodes) + 1, 2))
    for end in ends:
        reach[end, 0] += 1.0
    shares = np.zeros(len(nodes))
    for index in range(len(nodes) - 1, -1, -1):
        node = nodes[index]
        shares[index] = masses[index, 0] * (reach[index, 0] + reach[index, 1])
        shares[index] += masses[index, 1] * reach[index, 0]
        for row, operand in ((node.a, node.i), (node.b, node.j)):
            reach[operand, 0] += squares[row] * reach[index, 0]
            reach[operand, 1] += squares[row] * reach[index, 1]
            reach[operand, 1] += weights[row >> 1] * squares[row ^ 1] * reach[index, 0]
    return shares


def _without(
    nodes: Array, is_wanted: Bools, ends: Ints, signs: Ints
) -> tuple[Array, Ints, Ints, Ints]:
    """The wanted nodes that still lead from the start to an end, their ends and signs, and their
    old numbers."""
    is_kept = _connected(nodes, is_wanted, ends)
    old = np.flatnonzero(is_kept)
    number = np.full(len(nodes) + 1, -1, np.int32)
    number[old] = np.arange(len(old))
    kept = nodes[old]
    flips = np.ones(len(old) + 1, np.int32)
    _renumber(kept, number, flips)
    new_ends = number[ends[is_kept[ends]]]
    return kept, new_ends, signs[is_kept[ends]] * flips[new_ends], old


@compiled
def _connected(nodes: Array, is_wanted: Bools, ends: Ints) -> Bools:
    is_fed = np.zeros(len(nodes) + 1, np.bool_)
    is_fed[0] = True
    for index in range(1, len(nodes)):
        is_fed[index] = is_wanted[index] and (is_fed[nodes[index].i] or is_fed[nodes[index].j])
    is_kept = np.zeros(len(nodes) + 1, np.bool_)
    is_kept[0] = True
    for end in ends:
        is_kept[end] = is_fed[end]
    for index in range(len(nodes) - 1, 0, -1):
        if is_kept[index]:
            is_kept[nodes[index].i] = is_fed[nodes[index].i]
            is_kept[nodes[index].j] = is_fed[nodes[index].j]
    return is_kept


@compiled
def _renumber(nodes: Array, number: Ints, flips: Ints) -> None:
    """A node that loses its first operand cannot carry a sign, so it leaves that to its users."""
    for index in range(1, len(nodes)):
        node = nodes[index]
        node.i = number[node.i]
        node.j = number[node.j]
        if node.i < 0:
            flips[index] = node.sign * flips[node.j]
            node.a = node.b
            node.i = node.j
            node.j = -1
        else:
            flips[index] = flips[node.i]
        node.sign = node.sign * flips[node.i] * flips[node.j] if node.j >= 0 else 1
        if node.j < 0:
            node.b = ZERO
