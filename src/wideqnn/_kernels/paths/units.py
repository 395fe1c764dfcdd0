"""An observable cut into units: sets of terms that correlate with no term outside."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Array, Floats, Ints, group_by, owners_of
from wideqnn._backends.threads import split
from wideqnn._budget import Budget
from wideqnn._circuit.gates import Kind
from wideqnn._circuit.observables import PROJECTOR
from wideqnn._compile.cones import Cones, Side, Tiles, Walker
from wideqnn._compile.costs import OPERATIONS_PER_SECOND
from wideqnn._compile.program import Program
from wideqnn._errors import RAISE_MEMORY, TooCostlyError
from wideqnn._kernels.overlaps import BYTES_PER_INCIDENCE, overlaps
from wideqnn._kernels.paths.coefficients import FLIP, MISS, STAY, Coefficients, Transition
from wideqnn._kernels.paths.graph import make_links
from wideqnn._kernels.paths.propagation import Propagation, Start
from wideqnn._kernels.paths.steps import PairSteps, make_steps

# With uniform weights, each further Pauli lowers a string's chance to reach the result by about this
# factor. The choice affects the error alone, and never the average.
_DISCOUNT_PER_PAULI = 0.4
_FEWEST_PAIRS = 128
_BYTES_PER_SQUARED_WIRE = 4  # while parity checks are found


class Sample(NamedTuple):
    """Some paths of one unit. Sum 2 · (a · outputs + b) + varies belongs to the outputs a and b."""

    links: Array
    is_thinned: bool
    is_broken: bool
    drawn_edges: int


class Unit:
    """Stands for all the units that are the same function of the inputs."""

    def __init__(
        self,
        program: Program,
        coefficients: Coefficients,
        budget: Budget,
        cones: Ints,
        pairs: Ints | None,
    ) -> None:
        """`cones` lists each like unit's operations, and `pairs` (2, k) the first one's pairs of
        terms. Without pairs there is one copy of the circuit, which gives the mean."""
        self.cones = cones
        self._program = program
        self._coefficients = coefficients
        self._budget = budget
        self._pairs = pairs
        cone = cones[0]
        self._term_places = np.flatnonzero(program.ops.kinds[cone] == Kind.TERM)
        self._terms = cone[self._term_places]
        self._outputs = np.zeros(len(cone) + 1, np.int64)  # The last is for a missing copy.
        self._outputs[self._term_places] = program.outputs_of(self._terms)

    @property
    def outputs(self) -> Ints:
        return np.unique(self._outputs[self._term_places])

    @property
    def squared_coefficients(self) -> Floats:
        """Summed over the terms of all like units, for each output."""
        squares = len(self.cones) * self._program.ops.angles["offset"][self._terms] ** 2
        outputs = self._outputs[self._term_places]
        return np.bincount(outputs, squares, self._program.num_outputs).astype(float)

    @property
    def fewest_pairs(self) -> int:
        """With fewer, thinning would begin with the terms themselves."""
        return max(_FEWEST_PAIRS, 0 if self._pairs is None else 4 * self._pairs.shape[1])

    def samples(self, limit: int, seeds: Sequence[tuple[int, ...]], cost: float) -> list[Sample]:
        """For each seed an unbiased choice of one unit's paths, from `limit` pairs at a time.

        Each takes about `cost` operations.
        """
        samples = [self._sample(limit, seeds[0])] * len(seeds)

        def work(start: int, stop: int) -> None:
            for index in range(start + 1, stop + 1):
                samples[index] = self._sample(limit, seeds[index])

        if samples[0].is_thinned:  # Otherwise nothing was left to chance.
            split(work, len(seeds) - 1, cost * len(seeds) / OPERATIONS_PER_SECOND)
        return samples

    def _sample(self, limit: int, seed: tuple[int, ...]) -> Sample:
        steps, propagation = self._prepared
        paths = propagation.run(limit, np.random.default_rng(seed))
        left = self._outputs[paths.ends["left_owner"]]
        right = self._outputs[paths.ends["right_owner"]]
        sums = 2 * (left * self._program.num_outputs + right) + paths.ends["varies"]
        links = make_links(paths, steps, self._coefficients, sums)
        return Sample(links, paths.is_thinned, paths.is_broken, paths.drawn_edges)

    @cached_property
    def _prepared(self) -> tuple[PairSteps, Propagation]:
        wires = len(np.unique(self._program.ops.take(self.cones[0]).wires))
        self._budget.check_memory(
            _BYTES_PER_SQUARED_WIRE * wires**2,
            f"Following Pauli paths through {wires:,} qubits at once",
            "Use fewer qubits or a more local observable",
        )
        steps, ops = make_steps(self._program, self._coefficients, self.cones[0])
        terms = ops.take(self._term_places)
        count = len(self._terms)
        is_pauli = terms.paulis < PROJECTOR
        labels = np.zeros((count + 1, wires), np.uint8)  # The last is the identity.
        labels[owners_of(terms.starts), terms.wires] = terms.paulis * is_pauli
        # Equal strings of one output may merge, unless projectors are still to act on one of them.
        has_projector = np.bincount(owners_of(terms.starts), ~is_pauli, count) > 0
        families = np.where(has_projector, -1 - np.arange(count), self._outputs[self._term_places])
        _, first, family = np.unique(families, return_index=True, return_inverse=True)
        owners = np.append(self._term_places[first[family]], -1)
        if self._pairs is None:
            left = np.arange(count)
            right = np.full(count, count)
        else:
            order = np.argsort(self._terms)
            left, right = order[np.searchsorted(self._terms, self._pairs, sorter=order)]
        start = Start(labels, owners, np.append(terms.angles["offset"], 1.0), left, right)
        discounts = _discounts(steps, self._coefficients)
        return steps, Propagation(steps, start, self._coefficients.guides, discounts, self._budget)


def _discounts(steps: PairSteps, coefficients: Coefficients) -> Floats:
    """For each pair of labels on a wire, the factor by which it lowers the chance of a value.

    Where gates seldom flip a string, a Z costs nothing, but an X or Y needs one of the rare flips.
    """
    tables = steps.tables[(steps.kinds == Kind.ROTATION) | (steps.kinds >= Kind.AVERAGE)]
    flips = coefficients.guides[tables, Transition.VARYING, FLIP, FLIP].mean(axis=1)
    mixing = min(2 * float(flips.mean()), 1.0) if len(flips) else 1.0
    off_diagonal = _DISCOUNT_PER_PAULI * mixing**0.5
    one_side = np.sqrt([1.0, off_diagonal, 1 - (1 - _DISCOUNT_PER_PAULI) * mixing, off_diagonal])
    return np.outer(one_side, one_side).ravel()


class UnitFinder:
    def __init__(self, program: Program, coefficients: Coefficients, budget: Budget) -> None:
        self._program = program
        self._coefficients = coefficients
        self._budget = budget
        self._walker = Walker(program.ops, program.num_wires, program.source)
        self._terms = Tiles.single(program.terms, Side.LEFT)
        size = self._walker.typical_size(self._terms) * self._terms.size if self._terms.size else 0
        budget.check_memory(size * BYTES_PER_INCIDENCE, "The light cones", "Use fewer qubits")
        self.term_cones = self._walker.cones(self._terms)

    @cached_property
    def for_mean(self) -> list[Unit]:
        """Each term alone. One that is odd in some weight has no mean."""
        even = self._terms.take(np.flatnonzero(self.term_cones.odd_in < 0))
        return [self._unit(cones, None) for _, cones in self._classes(even)]

    @cached_property
    def for_second_moments(self) -> list[Unit]:
        from scipy.sparse.csgraph import connected_components

        terms = self._program.terms
        correlated = self._correlated_terms()
        active = np.flatnonzero(correlated.diagonal())
        if not len(active):
            return []
        order, starts = group_by(connected_components(correlated, directed=False)[1][active])
        members = active[order]
        tiles = Tiles(starts, terms[members], np.full(len(members), Side.LEFT, np.uint8))
        units = []
        for tile, cones in self._classes(tiles):
            chosen = members[starts[tile] : starts[tile + 1]]
            left, right = correlated[chosen].nonzero()
            units.append(self._unit(cones, np.stack([terms[chosen[left]], terms[right]])))
        return units

    def _unit(self, cones: Ints, pairs: Ints | None) -> Unit:
        return Unit(self._program, self._coefficients, self._budget, cones, pairs)

    def _correlated_terms(self) -> Array:
        """Two terms correlate only if some weight hits both while they still follow their means."""
        kinds = self._program.ops.kinds
        if not (kinds == Kind.AVERAGE).any():
            return self._overlaps(self.term_cones)
        # A weight whose mean sine is zero moves no label of a steady string, like a half turn, and
        # one whose mean cosine is zero always does, like a quarter turn.
        sizes = self._coefficients.values[self._coefficients.table_of, Transition.STEADY, :, MISS]
        steady_kinds = kinds.copy()
        steady_kinds[(kinds == Kind.AVERAGE) & (sizes[:, STAY] == 0)] = Kind.QUARTER_TURN
        steady_kinds[(kinds == Kind.AVERAGE) & (sizes[:, FLIP] == 0)] = Kind.HALF_TURN
        steady_ops = self._program.ops._replace(kinds=steady_kinds)
        walker = Walker(steady_ops, self._program.num_wires, self._program.source)
        cones = walker.cones(self._terms)
        return self._overlaps(cones._replace(odd_in=np.full(self._terms.size, -1)))

    def _overlaps(self, cones: Cones) -> Array:
        correlated = overlaps(cones, self._program, self._budget)
        if correlated is None:
            raise TooCostlyError(
                "The observable has too many pairs of overlapping terms to list. Use fewer terms.",
                RAISE_MEMORY,
            )
        return correlated.tocsr()

    def _classes(self, tiles: Tiles) -> list[tuple[int, Ints]]:
        """For each class of like tiles: its first tile, and the operations of all, (tiles, ops)."""
        program = self._program
        cones = self._walker.cones(tiles)
        outputs = np.zeros(len(program.factor), np.int64)
        outputs[program.terms] = program.term_outputs
        classes: dict[tuple[int, bytes, bytes], list[int]] = {}
        for tile, shape in enumerate(cones.shapes):
            ops = cones.ops[cones.starts[tile] : cones.starts[tile + 1]]
            key = (
                shape,
                program.factor[ops].tobytes(),
                outputs[ops][ops >= program.terms[0]].tobytes(),
            )
            classes.setdefault(key, []).append(tile)
        sizes = np.diff(cones.starts)
        return [
            (like[0], cones.ops_of(np.array(like), np.arange(sizes[like[0]])))
            for like in classes.values()
        ]
