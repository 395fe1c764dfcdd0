"""The dense engine, as the planner sees it."""

import math
from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Array
from wideqnn._budget import Budget
from wideqnn._circuit.gates import Kind
from wideqnn._compile.cache import by_shape
from wideqnn._compile.costs import Costs, DenseCosts
from wideqnn._compile.dense.recipe import BYTES_PER_AMPLITUDE, compile_dense
from wideqnn._compile.engine import Needs, Priced
from wideqnn._compile.strategy import Strategy

_PESSIMISM = 4  # the factor by which the quick estimate may exceed the true cost


class DenseEstimate(NamedTuple):
    cost: float
    memory: float


@by_shape
def estimate_dense(shape: Array, costs: DenseCosts) -> DenseEstimate:
    """What a shape would take, without compiling it."""
    ops = shape[np.unique(shape["op"], return_index=True)[1]]
    is_channel = (ops["kind"] >= Kind.DEPOLARIZE) & (ops["kind"] <= Kind.DAMP)
    copies = 2 if is_channel.any() else 1
    amplitudes = 2.0 ** min(copies * (int(shape["wire"][-1]) + 1), 900)
    turns = np.isin(ops["kind"], [Kind.ROTATION, Kind.QUARTER_TURN, Kind.THREE_QUARTER_TURN])
    flips = np.bincount(shape["op"], shape["pauli"] & 1) > 0
    gates = copies * ((turns & flips).sum() + (turns & ~flips).sum() / 3) + is_channel.sum() + 3
    cost = gates * (costs.rotation * amplitudes + costs.gate / 2)
    return DenseEstimate(float(cost), BYTES_PER_AMPLITUDE * amplitudes)


class DenseEngine:
    def __init__(self, budget: Budget, strategy: Strategy, costs: Costs) -> None:
        self._budget = budget
        self._costs = costs.dense

    def sure_cost(self, shape: Array) -> float:
        estimate = estimate_dense(shape, self._costs)
        return estimate.cost if estimate.memory <= self._budget.bytes else math.inf

    def compile(self, shape: Array, limit: float) -> Priced | None:
        cost = self.sure_cost(shape)
        if math.isinf(cost) or cost > _PESSIMISM * limit:
            return None
        recipe = compile_dense(shape, self._costs, False)
        return Priced(recipe, recipe.cost)

    def needs(self, shape: Array) -> Needs:
        estimate = estimate_dense(shape, self._costs)
        return Needs(estimate.memory, estimate.cost / 2)
