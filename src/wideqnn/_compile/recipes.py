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
from wideqnn._compile.tensor.engine import TensorEngine
from wideqnn._errors import ALLOW_TOLERANCE, RAISE_MEMORY, TooCostlyError

_SHORT_TAPE = 5e5  # operations. The search for a tape this short takes about as long as for a tree
ENGINES: dict[str, Callable[[Budget, Strategy, Costs], Engine]] = {
    "pauli": PauliEngine,
    "dense": DenseEngine,
    "tensor": TensorEngine,
}
_RAISE_BOTH = RAISE_MEMORY._replace(
    in_python="Network(..., budget=wq.Budget(memory=..., operations=...))"
)


class Recipes:
    """The cheapest recipe for each of one program's shapes, found when it is first asked for."""

    def __init__(
        self, shapes: Sequence[Array], budget: Budget, strategy: Strategy, costs: Costs
    ) -> None:
        self._shapes = shapes
        self._budget = budget
        self._engines = {
            name: make(budget, strategy, costs)
            for name, make in ENGINES.items()
            if strategy.engine in (None, "truncated", name)
        }
        self._found: dict[int, Priced] = {}

    def find(self, shape: int, limit: float = math.inf) -> Priced | None:
        """The cheapest way found to compute a shape. None if all cost far more than `limit`."""
        if shape not in self._found and (found := self._search(self._shapes[shape], limit)):
            self._found[shape] = found
        return self._found.get(shape)

    def sure_cost(self, shape: int) -> float:
        """A cost that some engine can reach, if one is known without compiling, and else infinity."""
        return self._sure_cost(self._shapes[shape])

    def _sure_cost(self, shape: Array) -> float:
        return min(engine.sure_cost(shape) for engine in self._engines.values())

    def _search(self, shape: Array, limit: float) -> Priced | None:
        engines = list(self._engines.values())
        trees = self._engines.get("tensor")
        sure_cost = self._sure_cost(shape)
        if isinstance(trees, TensorEngine) and trees.tries(shape, min(limit, sure_cost)):
            # A short tape is found sooner than a tree, and a long tape far later. So the Pauli
            # engine has a short try, and has a longer one only against the tree's cost.
            tapes = self._engines.get("pauli")
            if tapes and (found := tapes.compile(shape, _SHORT_TAPE)):
                return found
            engines.sort(key=lambda engine: engine is not trees)
        return _cheapest(engines, shape, limit)

    def refusal(self, shapes: Ints, count: int) -> TooCostlyError:
        """The error for `count` tiles like these, some of whose shapes have no recipe."""
        # Shapes are tried in order, so the first without a recipe is the one that failed.
        shape = self._shapes[next((each for each in shapes if each not in self._found), shapes[0])]
        options = [needs for engine in self._engines.values() if (needs := engine.needs(shape))]
        if not options and "pauli" in self._engines:
            return TooCostlyError('The Pauli engine takes no prepared state. Drop engine="pauli".')
        qubits = shape["wire"][-1] + 1
        if not options:
            return TooCostlyError(
                f"The tensor engine finds no affordable order for a light cone of {qubits:,} qubits. "
                'Use fewer layers or a more local observable, or drop engine="tensor".'
            )
        memory, operations = min(options)
        budget = self._budget
        return TooCostlyError(
            f"This circuit is too costly to compute: a light cone of {qubits:,} "
            f"qubits takes an estimated {operations:.1e} operations for each input "
            f"({operations * count:.1e} for all such cones) and {format_bytes(memory)} of memory. "
            "Use fewer layers or a more local observable. The budget is "
            f"{format_bytes(budget.bytes)} and {budget.operations:.1e} operations.",
            ALLOW_TOLERANCE,
            _RAISE_BOTH if operations > budget.operations else RAISE_MEMORY,
        )


def _cheapest(engines: Sequence[Engine], shape: Array, limit: float) -> Priced | None:
    """Each engine has to beat those before it, and what those after it are sure of."""
    best = None
    for index, engine in enumerate(engines):
        rivals = [later.sure_cost(shape) for later in engines[index + 1 :]]
        found = engine.compile(shape, min([limit, *rivals]))
        if found and (best is None or found.cost <= best.cost):
            best = found
            limit = min(limit, found.cost)
    return best
