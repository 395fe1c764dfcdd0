"""The Pauli engine's recipe: a graph of nodes `a·v[i] + sign·b·v[j]`, in an order that computes it.

It knows nothing of registers or lanes. Each back end schedules it and allocates for itself.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Array, Ints, group_by, owners_of, starts_of
from wideqnn._circuit.gates import Kind
from wideqnn._compile.costs import TapeCosts
from wideqnn._compile.engine import SLOT
from wideqnn._compile.factors import Source
from wideqnn._compile.pauli.contraction import DEAD, Contraction
from wideqnn._compile.pauli.network import TensorNetwork
from wideqnn._compile.pauli.tensors import FIRST_SLOT_ROW

# `i` and `j` are earlier nodes, and `a` and `b` are coefficient rows. Node 0 is the number 1, and a
# node with j = -1 is a·v[i] alone. A twin completes a plane rotation with the node before it:
# that one is a·v[i] + b·v[j], and the twin is a·v[j] - b·v[i]. Or that one is a·v[i] alone, and the
# twin is v[i] times the row after a.
NODE = np.dtype(
    [*((name, np.int32) for name in "aibj"), ("sign", np.int8), ("is_twin", np.bool_)], align=True
)
FIXED = -1  # in place of a slot: neither coefficient has a derivative


class Product(NamedTuple):
    """sign · coefficient row · node."""

    sign: int
    row: int
    node: int


@dataclass(frozen=True, eq=False)
class Graph:
    """Slot s supplies the coefficient rows FIRST_SLOT_ROW + 2s and FIRST_SLOT_ROW + 2s + 1.

    The derivative of a slot's first row is minus its second, and that of its second is its first,
    as for (cos, sin). The row ONE has a zero beside it, so the same rule holds there.
    """

    nodes: Array
    # Nodes come in segments, which have the same coefficients and do not depend on one another.
    segment_starts: Ints
    slots: Array
    differentiated: int
    result: int  # the node whose value, times `sign`, is the shape's
    sign: int
    order: str
    engine = "pauli"

    @property
    def operations(self) -> int:
        return len(self.nodes) - 1

    @property
    def num_rows(self) -> int:
        return FIRST_SLOT_ROW + 2 * len(self.slots)

    @property
    def nbytes(self) -> int:
        """With room for the form in which a back end runs it."""
        return 4 * (self.nodes.nbytes + self.slots.nbytes + self.segment_starts.nbytes)

    @cached_property
    def twins(self) -> int:
        return int(self.nodes["is_twin"].sum())

    def products(self, node: int) -> list[Product]:
        """The one or two products whose sum is this node, for those who print the graph as code."""
        a, i, b, j, sign, _ = self.nodes[node].tolist()
        return [Product(1, a, i)] if j < 0 else [Product(1, a, i), Product(sign, b, j)]

    def slots_of(self, nodes: Array) -> Ints:
        """The slot by which each of these nodes has a derivative, or FIXED."""
        rows = np.where(nodes["a"] >= FIRST_SLOT_ROW, nodes["a"], nodes["b"])
        slots = (rows - FIRST_SLOT_ROW) // 2
        return np.where((slots >= 0) & (slots < self.differentiated), slots, FIXED)

    def cost(self, costs: TapeCosts) -> float:
        work = self.operations - (1 - costs.twin) * self.twins
        if self.operations > costs.longest_short:
            work *= costs.long_factor
        segments = len(self.segment_starts) - 1
        return work + costs.segment * segments + costs.slot * len(self.slots) + costs.tile


def make_graph(network: TensorNetwork, contraction: Contraction, order: str) -> Graph:
    """The contraction's live nodes, renumbered in the order of their segments."""
    found = contraction.nodes
    live = np.flatnonzero(found["twin"] != DEAD)
    schedule, starts = _segments(found[live])
    leaders = live[schedule]

    twins = found["twin"][leaders]
    has_twin = twins >= 0
    places = 1 + starts_of(1 + has_twin)
    chosen = np.zeros(places[-1], np.int64)
    chosen[places[:-1]] = leaders
    chosen[places[:-1][has_twin] + 1] = twins[has_twin]
    number = np.full(len(found) + 1, -1, np.int32)  # the last entry answers for j = -1
    number[chosen] = np.arange(len(chosen))

    firsts = found[leaders[starts[:-1]]]
    used_rows = np.concatenate([firsts["a"], firsts["b"]])
    slots, differentiated, row_of = _choose_slots(network, used_rows)
    kept = found[chosen]
    nodes = np.zeros(len(chosen), NODE)
    nodes["a"] = row_of[kept["a"]]
    nodes["b"] = row_of[kept["b"]]
    nodes["i"] = number[kept["i"]]
    nodes["j"] = number[kept["j"]]
    nodes["sign"] = kept["sign"]
    nodes["is_twin"][1:] = kept["twin"][1:] == DEAD
    result = int(number[max(abs(contraction.result) - 1, 0)])
    sign = int(np.sign(contraction.result))
    return Graph(nodes, places[starts], slots, differentiated, result, sign, order)


def _segments(nodes: Array) -> tuple[Ints, Ints]:
    """An order for a contraction's nodes, and where each segment starts in it."""
    kinds = np.where(nodes["twin"] >= 0, 0, np.where(nodes["j"] < 0, 2, 1))
    time = nodes["step"].astype(np.int64) << 32 | nodes["depth"]
    form = (nodes["a"].astype(np.int64) << 31 | nodes["b"]) << 3 | kinds << 1 | (nodes["sign"] > 0)
    return group_by(time, form)


def _choose_slots(network: TensorNetwork, rows: Ints) -> tuple[Array, int, Ints]:
    """The slots behind the rows in use, how many have derivatives, and each row's new number."""
    used = np.unique(rows[rows >= FIRST_SLOT_ROW] - FIRST_SLOT_ROW >> 1)
    owners = owners_of(network.first_slots)[used]
    pieces = network.pieces[owners]
    fixed = (pieces["source"] > Source.MIXED) & (pieces["kind"] < Kind.AVERAGE)
    order = np.lexsort((pieces["source"], fixed))
    slots = np.zeros(len(used), SLOT)
    slots["part"] = used - network.first_slots[owners]
    for field in ("op", "side", "source"):
        slots[field] = pieces[field]
    row_of = np.arange(FIRST_SLOT_ROW + 2 * network.first_slots[-1])
    new_rows = FIRST_SLOT_ROW + np.arange(2 * len(used)).reshape(-1, 2)
    row_of[FIRST_SLOT_ROW:].reshape(-1, 2)[used[order]] = new_rows
    return slots[order], int((~fixed).sum()), row_of
