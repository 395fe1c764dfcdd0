"""Which engine computes each shape of tile."""

import math
from collections.abc import Callable, Sequence

from wideqnn._arrays import Array, Ints
from wideqnn._budget import Budget, format_bytes
from wideqnn._compile.costs import Costs
from wideqnn._compile.dense.engine import DenseEngine
from wideqnn._compile.engine import Engine, Priced
from wideqnn._compile.pauli.engine import PauliEngine
from wideqnn._compile.strategy import Strategy
from wideqnn._errors import RAISE_MEMORY, TooCostlyError

# They are tried in this order, and each has to beat those before it.
ENGINES: dict[str, Callable[[Budget, Strategy, Costs], Engine]] = {
    "pauli": PauliEngine,
    "dense": DenseEngine,
}


class Recipes:
    """The cheapest recipe for each of one program's shapes, found when it is first asked for."""

    def __init__(
        self, shapes: Sequence[Array], budget: Budget, strategy: Strategy, costs: Costs
    ) -> None:
        self._shapes = shapes
        self._budget = budget
        self._engines = [
            make(budget, strategy, costs)
            for name, make in ENGINES.items()
            if strategy.engine in (None, name)
        ]
        self._found: dict[int, Priced] = {}

    def find(self, shape: int, limit: float = math.inf) -> Priced | None:
        """The cheapest way found to compute a shape. None if all cost far more than `limit`."""
        if shape not in self._found and (found := self._search(self._shapes[shape], limit)):
            self._found[shape] = found
        return self._found.get(shape)

    def _search(self, shape: Array, limit: float) -> Priced | None:
        best = None
        for index, engine in enumerate(self._engines):
            rivals = [later.sure_cost(shape) for later in self._engines[index + 1 :]]
            found = engine.compile(shape, min([limit, *rivals]))
            if found and (best is None or found.cost <= best.cost):
                best = found
                limit = min(limit, found.cost)
        return best

    def refusal(self, shapes: Ints, count: int) -> TooCostlyError:
        """The error for `count` tiles like these, some of whose shapes have no recipe."""
        missing = [self._shapes[shape] for shape in shapes if shape not in self._found]
        shape = max(missing, key=len, default=self._shapes[shapes[0]])
        options = [needs for engine in self._engines if (needs := engine.needs(shape))]
        if not options:
            return TooCostlyError('A prepared state needs the dense engine. Drop engine="pauli".')
        memory, operations = min(options)
        return TooCostlyError(
            f"This circuit is too costly to compute: a light cone of {shape['wire'][-1] + 1:,} "
            f"qubits takes an estimated {operations:.1e} operations for each input "
            f"({operations * count:.1e} for all such cones) and {format_bytes(memory)} of memory. "
            "Use fewer layers or a more local observable. The budget is "
            f"{format_bytes(self._budget.bytes)}.",
            RAISE_MEMORY,
        )
