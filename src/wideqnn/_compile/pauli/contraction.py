"""Symbolic contraction: from a tensor network to nodes `a * v[i] ± b * v[j]`.

The frontier is the set of label assignments on the open legs. Absorbing a tensor draws edges from
one frontier to the next. Only the edges that reach the result become arithmetic.
"""

from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Array, Ints
from wideqnn._compile.pauli.network import TensorNetwork
from wideqnn._compile.pauli.tensors import FIRST_SLOT_ROW, ONE
from wideqnn._jit import compiled, hot, inlined, int64

# Node 0 is the constant 1. A node with j = -1 is a * v[i] alone. `a` and `b` are coefficient rows.
DRAFT_NODE = np.dtype(
    [(name, np.int32) for name in ("a", "i", "b", "j", "sign", "step", "depth", "twin")]
)
EDGE = np.dtype([("source", np.int32), ("target", np.int32), ("entry", np.int32)])
BYTES_PER_EDGE = 48  # at the peak, with the frontier and its hash table
# In place of a twin, which is the node that completes a plane rotation with this one:
DEAD = -2
SINGLE = -1
_MIX = np.uint64(0x9E3779B97F4A7C15)
_BUCKETS = 256


class Contraction(NamedTuple):
    nodes: Array
    result: int  # a node plus one, with the result's sign; 0 if the network vanishes
    work: int  # edges drawn


class Overflow(NamedTuple):
    work_left: float  # the edges that are still to draw, if the frontier keeps its size


class KeyLayout(NamedTuple):
    """Where each open leg's label sits in a frontier's keys."""

    closing: Ints  # (tensors, 4): a bit position, or -1
    opening: Ints
    bits: int
    words: int
    bound: float  # on the number of edges: the sum over steps of the open domains' product


def lay_out(network: TensorNetwork) -> KeyLayout:
    bits = 2 if network.domains.max() < 1 << 4 else 4 if network.domains.max() < 1 << 16 else 8
    labels = np.bitwise_count(network.domains)
    has_field = (np.bincount(network.legs.ravel(), minlength=len(labels)) == 2) & (labels > 1)
    closing, opening = np.full((2, *network.legs.shape), -1)
    free = np.empty(len(labels), np.int64)
    field_of = np.full(len(labels), -1)
    fields = _assign_fields(network.legs, has_field, bits, closing, opening, field_of, free)
    entropy = np.log2(np.maximum(labels, 1), dtype=float)[network.legs]
    widths = np.cumsum((entropy * ((opening >= 0) * 1 - (closing >= 0))).sum(axis=1))
    bound = float(np.exp2(np.minimum(widths, 1000)).sum())
    return KeyLayout(closing, opening, bits, fields * bits // 64 + 1, bound)


def contract(network: TensorNetwork, layout: KeyLayout, most_work: int) -> Contraction | Overflow:
    """The nodes that compute the network, unless finding them takes over `most_work` edges."""
    if not network.domains[0]:
        return Contraction(np.zeros(1, DRAFT_NODE), 0, 0)
    edges = np.empty(most_work, EDGE)
    steps = np.zeros((2, len(network.legs) + 1), np.int64)
    work = _explore(*network[:5], *layout[:4], edges, steps)
    if work < 0:
        done = np.count_nonzero(steps[1])
        return Overflow(float(steps[1, done - 1]) * (steps.shape[1] - done))
    alive = np.empty((2, steps[1].max()), np.bool_)
    count = _prune(edges, steps, alive)
    nodes = np.zeros(count + 1, DRAFT_NODE)
    index = np.zeros(2 << count.bit_length(), np.int32)
    frontier = np.empty((3, steps[1].max()), np.int32)
    size, result = _emit(edges, steps, network.entries, network.first_slots, nodes, index, frontier)
    _mark_twins(nodes[:size], result, index)
    return Contraction(nodes[:size], result, work)


@hot
def _assign_fields(
    legs: Ints,
    has_field: Array,
    bits: int,
    closing: Ints,
    opening: Ints,
    field_of: Ints,
    free: Ints,
) -> int:
    fields = spare = 0
    for t in range(len(legs)):
        for side in range(4):
            if field_of[legs[t, side]] >= 0:
                closing[t, side] = free[spare] = field_of[legs[t, side]]
                spare += 1
        for side in range(4):
            if has_field[legs[t, side]] and closing[t, side] < 0:
                if spare == 0:
                    free[0] = fields * bits
                    spare = 1
                    fields = fields + 1
                spare -= 1
                opening[t, side] = field_of[legs[t, side]] = free[spare]
    return fields


@inlined
def _closing_code(keys: Array, source: int, closing: Ints, t: int, mask: np.uint64) -> int:
    code = 0
    for side in range(4):
        field = closing[t, side]
        if field >= 0:
            code = code * 67 + int64(keys[source, field >> 6] >> np.uint64(field & 63) & mask)
    return code


@compiled
def _explore(
    legs: Ints,
    domains: Array,
    tables: Ints,
    table_starts: Ints,
    entries: Ints,
    closing: Ints,
    opening: Ints,
    bits: int,
    words: int,
    edges: Array,
    steps: Ints,
) -> int:
    """Draw every edge. `steps` gets each step's first edge and frontier size. -1 if they overflow."""
    mask = np.uint64((1 << bits) - 1)
    one = np.uint64(1)
    keys = np.zeros((1, words), np.uint64)
    kept = np.zeros((1, words), np.uint64)
    patches = np.zeros((len(entries), words), np.uint64)
    codes = np.zeros(len(entries), np.int64)
    chain = np.zeros(len(entries), np.int64)
    heads = np.zeros(_BUCKETS, np.int64)  # entries plus one, chained by the labels they close
    drawn = work = 0
    size = steps[1, 0] = 1
    for t in range(len(legs)):
        for word in range(words):
            kept[0, word] = ~np.uint64(0)
        for side in range(4):
            if closing[t, side] >= 0:
                kept[0, closing[t, side] >> 6] ^= mask << np.uint64(closing[t, side] & 63)
        first = table_starts[tables[t]]
        last = table_starts[tables[t] + 1]
        for e in range(first, last):
            allowed = one
            code = 0
            for side in range(4):
                allowed &= domains[legs[t, side]] >> np.uint64(entries[e, side])
                if closing[t, side] >= 0:
                    code = code * 67 + entries[e, side]
            if allowed:
                for word in range(words):
                    patches[e, word] = 0
                for side in range(4):
                    field = opening[t, side]
                    if field >= 0:
                        patches[e, field >> 6] |= np.uint64(entries[e, side]) << np.uint64(
                            field & 63
                        )
                codes[e] = code
                chain[e] = heads[code % _BUCKETS]
                heads[code % _BUCKETS] = e + 1

        begin = drawn
        for source in range(size):
            code = _closing_code(keys, source, closing, t, mask)
            link = heads[code % _BUCKETS]
            while link:
                if codes[link - 1] == code:
                    work += 1 + words // 3
                    if work > len(edges):
                        return -1
                    edges[drawn].source = source
                    edges[drawn].entry = link - 1
                    drawn += 1
                link = chain[link - 1]
        for e in range(first, last):
            heads[codes[e] % _BUCKETS] = 0

        shift = 62
        while 1 << (64 - shift) < 2 * (drawn - begin):
            shift -= 1
        index = np.zeros(1 << (64 - shift), np.int32)
        fresh = np.empty((drawn - begin, words), np.uint64)
        size = 0
        for n in range(begin, drawn):
            digest = np.uint64(0)
            for word in range(words):
                fresh[size, word] = (
                    keys[edges[n].source, word] & kept[0, word] | patches[edges[n].entry, word]
                )
                digest = (digest ^ digest >> np.uint64(32) ^ fresh[size, word]) * _MIX
            place = int64(((digest ^ digest >> np.uint64(29)) * _MIX) >> np.uint64(shift))
            while index[place]:
                word = 0
                while word < words and fresh[index[place] - 1, word] == fresh[size, word]:
                    word += 1
                if word == words:
                    break
                place = (place + 1) & (len(index) - 1)
            if index[place] == 0:
                size += 1
                index[place] = size
            edges[n].target = index[place] - 1
        keys = fresh
        steps[0, t + 1] = drawn
        steps[1, t + 1] = size
    return work


@hot
def _prune(edges: Array, steps: Ints, alive: Array) -> int:
    """Set the target of each edge that cannot reach the result to -1; count the others."""
    count = 0
    total = steps.shape[1] - 1
    alive[total & 1, 0] = True
    for t in range(total - 1, -1, -1):
        for source in range(steps[1, t]):
            alive[t & 1, source] = False
        for n in range(steps[0, t], steps[0, t + 1]):
            if alive[~t & 1, edges[n].target]:
                alive[t & 1, edges[n].source] = True
                count += 1
            else:
                edges[n].target = -1
    return count


@inlined
def _find(nodes: Array, index: Ints, a: int, i: int, b: int, j: int, sign: int) -> int:
    """The place in the hash table that holds this node, or the empty one where it belongs."""
    digest = np.uint64(((i * 1000003 + j) * 1000003 + a * 31 + b) * 2 + (sign > 0)) * _MIX
    place = int64(digest >> np.uint64(32)) & (len(index) - 1)
    while index[place]:
        node = nodes[index[place]]
        if node.i == i and node.j == j and node.a == a and node.b == b and node.sign == sign:
            break
        place = (place + 1) & (len(index) - 1)
    return place


@inlined
def _combine(nodes: Array, index: Ints, step: int, a: int, u: int, b: int, v: int) -> int:
    """The value of a·u + b·v, or of a·u if v = 0. Values are signed nodes plus one, or 0."""
    if v and (a > b or (a == b and abs(u) > abs(v))):
        a, u, b, v = b, v, a, u
    if a == b and u == -v:
        return 0
    i = abs(u) - 1
    j = abs(v) - 1
    sign = -1 if u * v < 0 else 1
    place = _find(nodes, index, a, i, b, j, sign)
    if index[place] == 0:
        nodes[0].twin += 1  # the constant has no twin, so this field counts the nodes
        index[place] = nodes[0].twin
        node = nodes[index[place]]
        node.a = a
        node.i = i
        node.b = b
        node.j = j
        node.sign = sign
        node.step = step
        node.twin = DEAD
        for operand in (i, max(j, 0)):
            if nodes[operand].step == step:
                node.depth = max(node.depth, nodes[operand].depth + 1)
    return index[place] + 1 if u > 0 else -index[place] - 1


@hot
def _emit(
    edges: Array,
    steps: Ints,
    entries: Ints,
    first_slots: Ints,
    nodes: Array,
    index: Ints,
    frontier: Ints,
) -> tuple[int, int]:
    """Turn edges into nodes. A lone edge of weight ±1 is an alias, and equal nodes merge."""
    old = frontier[0]
    new = frontier[1]
    rows = frontier[2]
    old[0] = 1
    nodes[0].step = -1
    for t in range(steps.shape[1] - 1):
        for target in range(steps[1, t + 1]):
            new[target] = 0
        for n in range(steps[0, t], steps[0, t + 1]):
            target = edges[n].target
            if target < 0 or old[edges[n].source] == 0:
                continue
            value = int64(old[edges[n].source] * entries[edges[n].entry, 5])
            row = int64(entries[edges[n].entry, 4])
            if row >= FIRST_SLOT_ROW:
                row += 2 * first_slots[t]
            if new[target]:
                value = _combine(
                    nodes, index, t, int64(rows[target]), int64(new[target]), row, value
                )
                row = ONE
            new[target] = value
            rows[target] = row
        for target in range(steps[1, t + 1]):
            if new[target] and rows[target] != ONE:
                row = int64(rows[target])
                value = int64(new[target])
                new[target] = _combine(nodes, index, t, row, value, int64(0), int64(0))
        old, new = new, old
    return nodes[0].twin + 1, old[0] if steps[1, steps.shape[1] - 1] else 0


@hot
def _mark_twins(nodes: Array, result: int, index: Ints) -> None:
    """Mark the nodes that the result needs, and pair c·u + s·v with c·v - s·u, and c·u with s·u."""
    if result:
        nodes[abs(result) - 1].twin = SINGLE
    for n in range(len(nodes) - 1, 0, -1):
        if nodes[n].twin != DEAD:
            nodes[nodes[n].i].twin = nodes[max(nodes[n].j, 0)].twin = SINGLE
    nodes[0].twin = DEAD
    for n in range(1, len(nodes)):
        node = nodes[n]
        if node.twin != SINGLE or node.a < FIRST_SLOT_ROW or node.a % 2:
            continue
        cos = int64(node.a)
        u = int64(node.i)
        v = int64(node.j)
        twin = 0
        if v < 0:
            twin = index[_find(nodes, index, cos + 1, u, int64(0), v, int64(1))]
        elif node.sign > 0 and node.b == cos + 1:
            twin = index[_find(nodes, index, cos, v, cos + 1, u, int64(-1))]
        if twin and nodes[twin].twin == SINGLE:
            node.twin = twin
            nodes[twin].twin = DEAD
