"""Which engine computes each shape of tile."""

import math
from collections.abc import Sequence

from wideqnn._arrays import Array, Ints
from wideqnn._budget import Budget, format_bytes
from wideqnn._circuit.gates import Kind
from wideqnn._compile.dense.recipe import DenseRecipe, compile_dense, estimate_dense
from wideqnn._compile.pauli.compiler import TapeCompiler, TooLarge
from wideqnn._compile.pauli.contraction import BYTES_PER_EDGE
from wideqnn._compile.pauli.orders import ORDERS
from wideqnn._compile.pauli.tape import Tape
from wideqnn._compile.strategy import Strategy
from wideqnn._errors import TooCostlyError

# A trial contraction may draw this many edges for each operation that it could save, up to about
# 30 ms; beyond that, only as many as take the time of a few evaluations.
_EDGES_PER_OPERATION = 12
_CHEAP_EDGES = 1e6
_EDGES_PER_COSTLY_OPERATION = 0.5
_DENSE_OPTIMISM = 4  # by how much its quick estimate may exceed its true cost

Recipe = Tape | DenseRecipe


class Recipes:
    """Compiles each of a program's shapes at most once."""

    def __init__(self, shapes: Sequence[Array], budget: Budget, strategy: Strategy) -> None:
        self._shapes = shapes
        self._budget = budget
        self._engine = strategy.engine
        self._compiler = TapeCompiler([o for o in ORDERS if strategy.order in (None, str(o))])
        self._most_work = min(budget.compile_bytes / BYTES_PER_EDGE, 2**31 - 1)
        self._found: dict[int, Recipe] = {}
        self._failures: dict[int, tuple[float, TooLarge]] = {}
        self._tape_bytes = 0

    def find(self, shape: int, limit: float = math.inf) -> Recipe | None:
        """The cheapest way found to compute a shape. None if all cost far more than `limit`."""
        if shape not in self._found and (recipe := self._search(shape, limit)):
            self._found[shape] = recipe
            if isinstance(recipe, Tape):
                self._tape_bytes += recipe.instructions.nbytes + recipe.segments.nbytes
                self._budget.check_memory(
                    2 * self._tape_bytes, "This circuit's tapes", "Use fewer layers"
                )
        return self._found.get(shape)

    def _search(self, shape: int, limit: float) -> Recipe | None:
        dense_cost = math.inf
        if self._engine != "pauli":
            estimate = estimate_dense(self._shapes[shape])
            if estimate.memory <= self._budget.bytes and estimate.cost <= _DENSE_OPTIMISM * limit:
                dense_cost = estimate.cost
        tape = self._tape(shape, min(limit, dense_cost))
        if math.isinf(dense_cost) or (tape and _DENSE_OPTIMISM * tape.cost < dense_cost):
            return tape
        dense = compile_dense(self._shapes[shape])
        return tape if tape and tape.cost < dense.cost else dense

    def _tape(self, shape: int, limit: float) -> Tape | None:
        worth = min(
            _EDGES_PER_OPERATION * limit, _CHEAP_EDGES + _EDGES_PER_COSTLY_OPERATION * limit
        )
        most_work = min(self._most_work, worth)
        if self._engine == "dense" or (self._shapes[shape]["kind"] == Kind.PREPARE).any():
            return None
        if self._failures.get(shape, (0,))[0] < most_work:
            found = self._compiler.compile(
                self._shapes[shape], most_work, last_resort=math.isinf(limit)
            )
            if isinstance(found, Tape):
                return found
            self._failures[shape] = most_work, found
        return None

    def refusal(self, shapes: Ints, count: int) -> TooCostlyError:
        """The error for `count` tiles like these, some of whose shapes have no recipe."""
        shape = max(
            (s for s in shapes if s not in self._found),
            key=lambda s: len(self._shapes[s]),
            default=shapes[0],
        )
        options = []
        if shape in self._failures:
            bound = self._failures[shape][1].bound
            options.append((8 * BYTES_PER_EDGE * bound, bound))
        if self._engine != "pauli":
            dense = estimate_dense(self._shapes[shape])
            options.append((dense.memory, dense.cost / 2))
        if not options:
            return TooCostlyError('A prepared state needs the dense engine. Drop engine="pauli".')
        memory, operations = min(options)
        return TooCostlyError(
            "This circuit is too costly to compute: a light cone of "
            f"{self._shapes[shape]['wire'][-1] + 1:,} "
            f"qubits takes an estimated {operations:.1e} operations for each input "
            f"({operations * count:.1e} for all such cones) and {format_bytes(memory)} of memory. "
            f"Use fewer layers or a more local observable, or raise the budget of "
            f"{format_bytes(self._budget.bytes)} with Network(..., budget=wq.Budget(memory=...))."
        )
