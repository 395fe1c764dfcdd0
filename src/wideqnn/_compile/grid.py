"""The plan of a kernel grid: every doubled tile, folded, to be run on each pair of rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Array, Floats, Ints, joined, starts_of
from wideqnn._compile.cones import Side
from wideqnn._compile.costs import Costs
from wideqnn._compile.factors import Source
from wideqnn._compile.pauli.folding import SUM, constants_of, fold
from wideqnn._compile.pauli.graph import Graph
from wideqnn._compile.pauli.tensors import FIRST_SLOT_ROW
from wideqnn._compile.planner import Group
from wideqnn._compile.program import Program

# One tile. Its value, times `weight`, adds to `label`: left output * outputs + right output.
CALL = np.dtype(
    [
        (name, np.int64)
        for name in ("label", "first_sum", "sums", "first_product", "products", "first_constant")
    ]
    + [("weight", np.float64)]
)
_SUMS_PER_PAIR = 16  # what it costs to start and finish a pair of rows


class GridPlan(NamedTuple):
    """All tiles read one table of coefficients. Its rows 2s and 2s + 1 are the factor `factors[s]`,
    at the right row of the pair if `on_right[s]`, and else at the left."""

    calls: Array  # in the order of their labels
    sums: Array
    products: Ints  # (parent, coefficient row) pairs
    constants: Floats  # values and tangents in turn
    factors: Ints
    on_right: Ints
    registers: int
    most_products: int
    outputs: int

    def seconds(self, costs: Costs) -> float:
        """For one pair of rows."""
        sums = self.calls["sums"].sum() + _SUMS_PER_PAIR
        products = len(self.products)
        return costs.seconds_per_kernel_sum * sums + costs.seconds_per_kernel_product * products


def plan_grid(program: Program, groups: Sequence[Group]) -> GridPlan:
    calls = [np.empty(0, CALL)]
    sums = [np.empty(0, SUM)]
    constants = [np.empty(0)]
    parents = []
    keys = []  # of each product's row: 4 * factor + 2 * on_right + part
    first_sum = 0
    registers = 1
    padded_constants = np.append(program.factors.constants, [[0], [0]], axis=1)
    for group in groups:
        graph = group.recipe
        assert isinstance(graph, Graph)
        folded = fold(graph)
        factors = group.factors(program)
        fixed = np.maximum(factors - program.factors.bounds[Source.CONSTANT], 0)
        constants.append(constants_of(folded, graph, padded_constants[:, fixed]).ravel())
        slots, parts = np.divmod(folded.products[1:, 1] - FIRST_SLOT_ROW, 2)
        on_right = graph.slots["side"][slots] == Side.RIGHT
        keys.append((4 * factors[:, slots].astype(np.int64) + 2 * on_right + parts).ravel())
        parents.append(np.tile(folded.products[1:, 0], len(factors)))
        call = np.zeros(len(factors), CALL)
        call["label"] = group.labels
        call["weight"] = group.counts * folded.sign
        call["first_sum"] = first_sum
        call["sums"] = len(folded.sums)
        call["products"] = len(slots)
        call["first_constant"] = 2 * len(folded.constants)  # a count, until it is summed below
        calls.append(call)
        sums.append(folded.sums)
        first_sum += len(folded.sums)
        registers = max(registers, folded.registers)
    all_calls = np.concatenate(calls)
    all_calls["first_product"] = starts_of(all_calls["products"])[:-1]
    all_calls["first_constant"] = starts_of(all_calls["first_constant"])[:-1]
    all_keys = joined(keys)
    used, slots = np.unique(all_keys // 2, return_inverse=True)
    return GridPlan(
        calls=all_calls[np.argsort(all_calls["label"], kind="stable")],
        sums=np.concatenate(sums),
        products=np.stack([joined(parents), 2 * slots + all_keys % 2], axis=1).astype(np.uint32),
        constants=np.concatenate(constants),
        factors=used // 2,
        on_right=used % 2,
        registers=registers,
        most_products=int(all_calls["products"].max(initial=0)) + 1,
        outputs=program.num_outputs,
    )
