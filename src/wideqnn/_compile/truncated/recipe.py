"""The recipe of a term that is cut when its points are known."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from wideqnn._arrays import Array
from wideqnn._compile.factors import Source
from wideqnn._compile.truncated.steps import TermSteps

_MOST_SHARED_NODES = 6e6  # about a second's work, after which each point is cut for itself
_MOST_SHARED_NODES_WITH_DATA = 1e6  # Rows fall into many regions, and often fail the check there.
_POINTS_PER_TAPE = 16  # that are counted on to repay the cutting of a region's tapes


@dataclass(frozen=True, eq=False)
class Truncated:
    """It has a slot for every factor in the cone, since any of them may matter at some point."""

    steps: TermSteps
    slots: Array
    differentiated: int
    has_coefficient: bool  # If so, that is the last slot's first number.
    tolerance: float
    most_nodes: float  # in one cut
    most_nodes_in_all: float  # in the cuts for one point
    # It is told the nodes that cuts need for one point, and raises if an exact value costs no more.
    compare_with_exact: Callable[[float], None]
    operations: int  # a guess

    engine = "truncated"
    order = "cut for each point's angles"
    sign = 1

    @property
    def nbytes(self) -> int:
        return self.slots.nbytes + 8 * (3 * len(self.steps.kinds) + 2 * len(self.steps.wires))

    def allows(self, nodes: float, all_nodes: float) -> bool:
        """Whether one cut may have so many nodes, and all the cuts for a point so many."""
        self.compare_with_exact(all_nodes)
        return nodes <= self.most_nodes and all_nodes <= self.most_nodes_in_all

    def allows_shared(self, nodes: float) -> bool:
        has_data = np.isin(self.slots["source"], (Source.MIXED, Source.INPUT)).any()
        most = _MOST_SHARED_NODES_WITH_DATA if has_data else _MOST_SHARED_NODES
        return nodes <= most and self.allows(nodes, nodes / _POINTS_PER_TAPE)
