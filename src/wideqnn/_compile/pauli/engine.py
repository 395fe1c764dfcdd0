"""The Pauli engine, as the planner sees it."""

import math
from collections import Counter

from wideqnn._arrays import Array
from wideqnn._budget import Budget
from wideqnn._circuit.gates import Kind
from wideqnn._compile.costs import Costs
from wideqnn._compile.engine import Needs, Priced
from wideqnn._compile.pauli.contraction import BYTES_PER_EDGE
from wideqnn._compile.pauli.orders import ORDERS, Order
from wideqnn._compile.pauli.race import TooLarge, Winner, first_cap, race
from wideqnn._compile.strategy import Strategy

# A trial contraction may draw this many edges for each operation that it could save, up to about
# 30 ms. Beyond that, it may draw only as many as take the time of a few evaluations.
_EDGES_PER_OPERATION = 12
_CHEAP_EDGES = 1e6
_EDGES_PER_COSTLY_OPERATION = 0.5
_SHAPES_TO_LEARN_FROM = 12


class PauliEngine:
    """Compiles one program's shapes to graphs, and learns which orders suit them."""

    def __init__(self, budget: Budget, strategy: Strategy, costs: Costs) -> None:
        self._budget = budget
        self._costs = costs.tape
        self._orders = tuple(order for order in ORDERS if strategy.order in (None, str(order)))
        self._most_work = int(min(budget.compile_bytes / BYTES_PER_EDGE, 2**31 - 1))
        self._wins: Counter[Order] = Counter()
        self._failures: dict[bytes, tuple[int, TooLarge]] = {}
        self._graph_bytes = 0

    def sure_cost(self, shape: Array) -> float:
        return math.inf

    def compile(self, shape: Array, limit: float) -> Priced | None:
        if (shape["kind"] == Kind.PREPARE).any():
            return None
        most_work = self._worthwhile_work(limit)
        key = shape.tobytes()
        if key in self._failures and self._failures[key][0] >= most_work:
            return None
        outcome = self._race(shape, most_work, last_resort=math.isinf(limit))
        if isinstance(outcome, TooLarge):
            self._failures[key] = (most_work, outcome)
            return None
        if outcome.graph.sign:
            self._wins[outcome.order] += 1
        self._graph_bytes += outcome.nbytes
        self._budget.check_memory(
            self._graph_bytes, "This circuit's compiled steps", "Use fewer layers"
        )
        return Priced(outcome.graph, outcome.graph.cost(self._costs))

    def needs(self, shape: Array) -> Needs | None:
        if (failure := self._failures.get(shape.tobytes())) is None:
            return None
        bound = failure[1].bound
        return Needs(8 * BYTES_PER_EDGE * bound, bound)

    def _worthwhile_work(self, limit: float) -> int:
        worth = min(
            _EDGES_PER_OPERATION * limit, _CHEAP_EDGES + _EDGES_PER_COSTLY_OPERATION * limit
        )
        if worth >= self._most_work:
            return self._most_work
        # It goes up in steps of √2, so that networks of other widths find the same race in the cache.
        rounded = 2 ** (round(2 * math.log2(max(worth, 1))) / 2)
        return min(int(rounded), self._most_work)

    def _race(self, shape: Array, most_work: int, last_resort: bool) -> Winner | TooLarge:
        if self._wins.total() >= _SHAPES_TO_LEARN_FROM:
            favourites = tuple(order for order, _ in self._wins.most_common(2))
            outcome = race(shape, favourites, min(first_cap(shape), most_work), False)
            if isinstance(outcome, Winner):
                return outcome
        return race(shape, self._orders, most_work, last_resort)
