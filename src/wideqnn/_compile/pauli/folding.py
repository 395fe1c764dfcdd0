"""A doubled graph with its scalings folded into its sums.

Three quarters of a doubled graph only scale a value. Here they become products of coefficients,
which have no tangent and which many values share. Products of constants are worked out beforehand.
"""

from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Array, Floats, Ints
from wideqnn._compile.factors import Source
from wideqnn._compile.pauli.graph import Graph
from wideqnn._compile.pauli.registers import allocate_registers
from wideqnn._compile.pauli.tensors import FIRST_SLOT_ROW, FIXED_ROWS, ONE
from wideqnn._jit import hot, inlined, int64

# k = constant[a] * product[p] * i + sign * constant[b] * product[q] * j, where k, i and j are
# registers. Register 0 starts as the number 1, and the last sum is the result.
SUM = np.dtype([(name, np.uint32) for name in "kijpqab"] + [("sign", np.float32)])
# A node of the graph stands for sign * constant * product * the value of an earlier sum.
_SUM, _CONSTANT, _PRODUCT, _SIGN = range(4)


class Folded(NamedTuple):
    """Products and constants are (parent, coefficient row) pairs; number 0 of each is 1."""

    sums: Array
    products: Ints
    constants: Ints
    registers: int
    sign: int


def fold(graph: Graph) -> Folded:
    count = int((graph.nodes["j"][1:] >= 0).sum()) + 1
    sums = np.zeros(count + 1, SUM)  # number 0 stands for the number 1
    chains, children = np.zeros((2, 2, len(graph.nodes) + count + 1, 2), np.int32)
    is_input = graph.slots["source"] == Source.INPUT
    varies = np.concatenate([np.zeros(FIRST_SLOT_ROW, bool), np.repeat(is_input, 2)])
    meanings = np.zeros((len(graph.nodes) + 1, 4), np.int64)
    counts = np.ones(3, np.int64)
    _fold(graph.nodes, graph.result, varies, meanings, (chains, children, counts), sums)

    one_at_a_time = np.arange(1, count + 2)
    registers, used = allocate_registers(sums["i"], sums["j"], one_at_a_time, count, in_place=True)
    sums["i"] = registers[sums["i"]]
    sums["j"] = registers[sums["j"]]
    sums["k"] = registers[:-1]
    products = chains[1, : counts[1]].copy()
    constants = chains[0, : counts[0]].copy()
    return Folded(sums[1:], products, constants, used, graph.sign * int(meanings[-1, _SIGN]))


def constants_of(folded: Folded, graph: Graph, pairs: Floats) -> Floats:
    """(tiles, constants, value and tangent), given each slot's two numbers (2, tiles, slots)."""
    rows = np.zeros((pairs.shape[1], graph.num_rows, 2))
    rows[:, :FIRST_SLOT_ROW, 0] = FIXED_ROWS
    of_slots = rows[:, FIRST_SLOT_ROW:]
    of_slots[:, 0::2, 0] = pairs[0]
    of_slots[:, 1::2, 0] = pairs[1]
    of_slots[:, : 2 * graph.differentiated : 2, 1] = -pairs[1, :, : graph.differentiated]
    constants = np.zeros((len(rows), len(folded.constants), 2))
    _multiply_out(folded.constants, rows, constants)
    return constants


@hot
def _multiply_out(chain: Ints, rows: Floats, constants: Floats) -> None:
    for tile in range(len(rows)):
        constants[tile, 0, 0] = 1.0
        for index in range(1, len(chain)):
            parent = constants[tile, chain[index, 0]]
            row = rows[tile, chain[index, 1]]
            constants[tile, index, 0] = parent[0] * row[0]
            constants[tile, index, 1] = parent[0] * row[1] + parent[1] * row[0]


@inlined
def _scaled(
    meaning: Ints, row: int, sign: int, varies: Array, interned: tuple[Ints, Ints, Ints]
) -> tuple[int, int, int, int]:
    """A node's meaning times a coefficient row.

    A row's uses are consecutive, so it is enough for each parent to remember its last two children.
    """
    constant = meaning[_CONSTANT]
    product = meaning[_PRODUCT]
    if row != ONE:
        chains, children, counts = interned
        which = 1 if varies[row] else 0
        parent = product if varies[row] else constant
        child = int64(children[which, parent, row & 1])
        if child == 0 or chains[which, child, 1] != row:
            child = children[which, parent, row & 1] = counts[which]
            chains[which, child, 0] = parent
            chains[which, child, 1] = row
            counts[which] += 1
        if varies[row]:
            product = child
        else:
            constant = child
    return meaning[_SUM], constant, product, sign * meaning[_SIGN]


@inlined
def _add(u: tuple[int, ...], v: tuple[int, ...], counts: Ints, sums: Array, meaning: Ints) -> None:
    """Append the sum of two meanings, and let `meaning` stand for it."""
    new = sums[counts[2]]
    new.i, new.a, new.p = u[:3]
    new.j, new.b, new.q = v[:3]
    new.sign = u[_SIGN] * v[_SIGN]
    meaning[_SUM] = counts[2]
    meaning[_SIGN] = u[_SIGN]
    counts[2] += 1


@hot
def _fold(
    nodes: Array,
    result: int,
    varies: Array,
    meanings: Ints,
    interned: tuple[Ints, Ints, Ints],
    sums: Array,
) -> None:
    counts = interned[2]
    plus = int64(1)
    meanings[0, _SIGN] = 1
    for index in range(1, len(nodes)):
        node = nodes[index]
        first = _scaled(meanings[node.i], int64(node.a), plus, varies, interned)
        if node.j < 0:
            for part in range(4):
                meanings[index, part] = first[part]
        else:
            second = _scaled(meanings[node.j], int64(node.b), int64(node.sign), varies, interned)
            _add(first, second, counts, sums, meanings[index])
    last = _scaled(meanings[result], int64(ONE), plus, varies, interned)
    _add(last, (last[_SUM], int64(0), int64(0), int64(0)), counts, sums, meanings[-1])
