"""How much arithmetic a circuit needs, as a count that no device and no timing changes.

A back end's cost table decides how to compute. This count decides what to compute, such as how many
folds a validation gets, so that the same data give the same model everywhere.
"""

import numpy as np

from wideqnn._budget import Budget
from wideqnn._compile.cones import Side, Tiles
from wideqnn._compile.costs import OPERATIONS_PER_SECOND, Costs, DenseCosts, TapeCosts, TensorCosts
from wideqnn._compile.dense.engine import estimate_dense
from wideqnn._compile.planner import Planner
from wideqnn._compile.program import Program
from wideqnn._compile.strategy import Strategy

# The planner finds the cheapest engine by this table, which defines the count and is never tuned.
# A node of a tape is one operation, a complex amplitude two, and a complex multiply-add four.
_ARITHMETIC = Costs(
    seconds_per_operation=1 / OPERATIONS_PER_SECOND,
    tape=TapeCosts(twin=1, segment=0, slot=1, tile=0),
    dense=DenseCosts(
        rotation=2,
        diagonal=2,
        channel=4,
        copy=2,
        term_factor=0,
        gate=0,
        small_gate=0,
        call=0,
        small_bits=7,
        block_bits=14,
        run_bits=6,
    ),
    tensor=TensorCosts(
        product=4,
        entry=32,  # It is written to memory, and read again.
        matrix=1024,
        step=1024,
        small_product=32,
        small_bits=7,
        least_sought=1e7,
        chunk_bytes=1 << 24,
        ample_bytes=1 << 28,
    ),
    seconds_per_kernel_sum=0,
    seconds_per_kernel_product=0,
)


def count_operations(program: Program, budget: Budget, limit: float) -> float:
    """For one value and its gradient: term by term, or on one state. It is at most `limit`."""
    terms = program.terms
    if not len(terms):
        return 0.0
    planner = Planner(program, budget, Strategy(), _ARITHMETIC)
    whole = planner.walker.cones(Tiles.whole(terms, Side.LEFT)).shapes[0]
    shape = planner.walker.shapes[whole]
    if len(shape):
        limit = min(limit, estimate_dense(shape, _ARITHMETIC.dense).cost)
    return float(np.minimum(planner.estimate(Tiles.single(terms, Side.LEFT), limit), limit))
