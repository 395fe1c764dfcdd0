"""The planner: which terms share a tile."""

import hashlib
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Array, Ints, group_by
from wideqnn._budget import Budget
from wideqnn._circuit.gates import Kind
from wideqnn._compile.cache import by_shape
from wideqnn._compile.cones import Cones, Side, Tiles, Walker
from wideqnn._compile.costs import Costs
from wideqnn._compile.engine import EngineRecipe
from wideqnn._compile.program import Program
from wideqnn._compile.recipes import Recipes
from wideqnn._compile.strategy import Strategy
from wideqnn._compile.tiling import growing_tiles, tiles_by
from wideqnn._errors import ALLOW_TOLERANCE

_WORTHWHILE = 0.92  # larger tiles leave less to share among threads and lanes, so they must gain
_PATIENCE = 2  # sizes of tile tried beyond the best
_SMALL_CONE = 200  # gates
_LEAST_LIMIT_OF_WHOLE = 1e7  # operations


class Group(NamedTuple):
    """Tiles of one shape."""

    recipe: EngineRecipe
    cost: float  # of one tile, in operations
    labels: Ints  # of each tile: what its value adds to
    ops: Ints  # (tiles, slots): the operation behind each slot
    counts: Ints  # how many equal tiles each stands for
    qubits: int
    terms: int

    def factors(self, program: Program) -> Ints:
        """The factor behind each slot of each tile, (tiles, slots)."""
        return program.factor[self.ops] + self.recipe.slots["part"]

    def take(self, tiles: Ints) -> "Group":
        return self._replace(
            labels=self.labels[tiles], ops=self.ops[tiles], counts=self.counts[tiles]
        )


class Planner:
    """Groups a program's terms into tiles, and finds each tile's recipe, for one back end's costs."""

    def __init__(
        self,
        program: Program,
        budget: Budget,
        strategy: Strategy,
        costs: Costs,
        links: Ints | None = None,
    ) -> None:
        self.program = program
        self.budget = budget
        self._strategy = strategy
        self.walker = Walker(program.ops, program.num_wires, program.source, links)
        self._recipes = Recipes(self.walker.shapes, budget, strategy, costs)

    def plan(self) -> list[Group]:
        """Groups for every term of the program, labelled with their observables."""
        if not len(self.program.terms):
            return []
        tiles, _ = self.best_tiles(self.program.terms, Side.LEFT)
        return self.groups(tiles, self.program.outputs_of(tiles.terms[tiles.starts[:-1]]))

    def surely_exceeds(self, limit: float) -> bool:
        """Whether terms cost more than this, both apart and as whole observables. It is quick."""
        program = self.program
        terms = self.program.terms
        if not len(terms):
            return False
        whole = tiles_by(program, terms, Side.LEFT, np.zeros(program.num_wires, int))
        tilings = (whole, Tiles.single(terms, Side.LEFT))
        return all(math.isinf(self.estimate(tiles, limit)) for tiles in tilings)

    def best_tiles(self, terms: Ints, side: Side) -> tuple[Tiles, float]:
        """The cheapest tiling found, and its estimated cost."""
        program = self.program
        _, _, acting, _, _ = next(self.walker.walk(Tiles.whole(terms, side)))
        tilings = growing_tiles(program, terms, side, acting[acting < program.terms[0]])
        whole = tiles_by(program, terms, side, np.zeros(program.num_wires, int))
        if (size := self._strategy.tile_size) is not None:
            best = [tiles for tiles in (*tilings, whole) if np.diff(tiles.starts).max() <= size][-1]
            return best, self.estimate(best, math.inf)

        best = Tiles.single(terms, side)
        least = math.inf
        # Where one term's cone is much of the circuit, one tile is likely best, and caps the rest.
        is_global = len(terms) > 1 and 3 * self.walker.typical_size(best) > len(acting)
        if is_global and (cost := self._estimate_whole(whole, best)) < least:
            best = whole
            least = cost * _WORTHWHILE
        misses = 0
        for tiles in tilings:
            cost = self.estimate(tiles, least)
            if cost < least * _WORTHWHILE:
                best = tiles
                least = cost
                misses = 0
                continue
            misses += 1
            if math.isinf(least) or misses > _PATIENCE - (best is not whole):
                break
        if math.isinf(least):
            raise self._recipes.refusal(self.walker.cones(best.sample()).shapes, len(terms))
        self.budget.check_operations(least, "This circuit", ALLOW_TOLERANCE)
        return best, least

    def _estimate_whole(self, whole: Tiles, singles: Tiles) -> float:
        """Unless a dense state bounds the search, one term goes first, and shows if it is hopeless."""
        shapes = self.walker.cones(whole.sample()).shapes
        if all(math.isfinite(self._recipes.sure_cost(shape)) for shape in shapes):
            return self.estimate(whole, math.inf)
        one = self.estimate(singles.sample().take(np.zeros(1, int)), math.inf)
        if math.isinf(one):
            return math.inf
        # That term may be far cheaper than the others, or even vanish.
        return self.estimate(whole, max(4 * one * singles.size, _LEAST_LIMIT_OF_WHOLE))

    def estimate(self, tiles: Tiles, limit: float) -> float:
        """The cost of all the tiles, from a sample. Infinite if it is surely over the limit."""
        sample = tiles.sample()
        total = 0.0
        shares = np.diff(sample.starts) / len(tiles.terms)
        for shape, share in zip(self.walker.cones(sample).shapes, shares, strict=True):
            found = self._recipes.find(shape, limit * min(2 * share, 1))
            if not found:
                return math.inf
            total += found.cost / share / sample.size
            if total > limit:
                return math.inf
        return total

    def groups(self, tiles: Tiles, labels: Ints, cones: Cones | None = None) -> list[Group]:
        """The tiles by shape, without those that vanish. A sum too large to compile is split."""
        cones = cones or self.walker.cones(tiles)
        order, starts = group_by(cones.shapes)
        groups: list[Group] = []
        total = 0.0
        members = np.split(order, starts[1:-1]) if len(order) else []

        def hardness(chosen: Ints) -> tuple[int, int]:
            size = cones.starts[chosen[0] + 1] - cones.starts[chosen[0]]
            shape = self.walker.shapes[cones.shapes[chosen[0]]]
            return _count_loops(shape) if size > _SMALL_CONE else 0, size

        # The hardest go first, so that a refusal comes early.
        for chosen in sorted(members, key=hardness, reverse=True):
            shape = cones.shapes[chosen[0]]
            one = tiles.take(chosen[:1])
            known = len(groups)
            if found := self._recipes.find(shape):
                recipe, cost = found
                if recipe.sign:
                    qubits = int(self.walker.shapes[shape]["wire"][-1]) + 1
                    ops = cones.ops_of(chosen, recipe.slots["op"])
                    counts = np.ones(len(chosen), int)
                    groups.append(
                        Group(recipe, cost, labels[chosen], ops, counts, qubits, len(one.terms))
                    )
            elif len(one.terms) > 1 and (one.sides == one.sides[0]).all():
                singles = Tiles.single(tiles.take(chosen).terms, Side(one.sides[0]))
                groups += self.groups(singles, np.repeat(labels[chosen], len(one.terms)))
            else:
                raise self._recipes.refusal(cones.shapes[chosen[:1]], len(chosen))
            total += cost_of(groups[known:])
            self.budget.check_operations(total, "This circuit", ALLOW_TOLERANCE)
        return groups


def _count_loops(shape: Array) -> int:
    """The independent cycles among a cone's qubits, which on a sparse graph outweigh its size."""
    gates = shape[shape["kind"] != Kind.TERM]
    pieces = gates[np.argsort(gates["op"], kind="stable")]
    is_joined = np.diff(pieces["op"]) == 0
    wires = int(shape["wire"][-1]) + 1
    pairs = pieces["wire"][:-1].astype(np.int64) * wires + pieces["wire"][1:]
    return max(len(np.unique(pairs[is_joined])) - wires + 1, 0)


class _Groups(list[Group]):
    @property
    def nbytes(self) -> int:
        return sum(
            group.ops.nbytes + 2 * group.labels.nbytes + group.recipe.nbytes for group in self
        )


def plan_program(
    program: Program, budget: Budget, strategy: Strategy, costs: Costs
) -> Sequence[Group]:
    """`Planner.plan`, remembered for programs that differ at most in their angles."""
    ops = program.ops
    digest = hashlib.sha256()
    structure = (ops.kinds, ops.starts, ops.wires, ops.paulis, program.source, program.term_outputs)
    for array in structure:
        digest.update(np.ascontiguousarray(array).data)
    sizes = (program.num_wires, *map(len, structure))
    key = (digest.digest(), sizes, budget.bytes, budget, strategy, costs)
    return by_shape.get(key, lambda: _Groups(Planner(program, budget, strategy, costs).plan()))


def cost_of(groups: Sequence[Group]) -> float:
    return sum(group.cost * len(group.labels) for group in groups)
