"""Exact moments of a network over its initial weights.

The observable is cut into units: single terms or, where most terms overlap, whole observables.
The covariance is the sum, over pairs of units whose cones share a weight, of E[f_a f_b′] - m_a m_b′.
Tiles with the same tape and factors give the same function of the inputs, and are counted.
"""

from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from wideqnn._arrays import Floats, Ints, distinct, joined, starts_of
from wideqnn._backends.cpu.backend import CPU_BACKEND
from wideqnn._backends.protocol import Backend
from wideqnn._budget import Budget
from wideqnn._compile.cones import Cones, Side, Tiles
from wideqnn._compile.grid import plan_grid
from wideqnn._compile.planner import Group, Planner, cost_of
from wideqnn._compile.program import Program
from wideqnn._compile.strategy import Strategy
from wideqnn._compile.tiling import tiles_by
from wideqnn._errors import TooCostlyError
from wideqnn._evaluate.evaluator import Evaluator
from wideqnn._evaluate.grid import KernelGrid
from wideqnn._kernels.averaging import Averaged
from wideqnn._kernels.overlaps import BYTES_PER_INCIDENCE, overlaps
from wideqnn._kernels.result import Kernels

_FEW_SHAPES = 64
_NO_WEIGHTS = np.empty((1, 0))


class _Units(NamedTuple):
    tiles: Tiles
    outputs: Ints
    cones: Cones


class _Pairs(NamedTuple):
    """The doubled tiles, and the pairs of units whose means are to be taken off them."""

    groups: list[Group]
    units: _Units
    left: Ints
    right: Ints


class ExactMoments:
    """Results are for the bare observables, times `scale`, with an axis for the outputs."""

    def __init__(
        self, averaged: Averaged, budget: Budget, strategy: Strategy, backend: Backend
    ) -> None:
        self._backend = backend.with_workspace(budget)
        self._cpu = CPU_BACKEND.with_workspace(budget)
        self._averaged = averaged
        self._program = averaged.program
        self._budget = budget
        self._outputs = averaged.program.num_outputs
        # Means and variances are computed on the CPU, so its costs choose the tiles.
        strategy = replace(strategy, engine="pauli")
        self._planner = Planner(self._program, budget, strategy, CPU_BACKEND.costs, averaged.links)

    def prepare(self, doubled: bool) -> None:
        """Compile now, so that a refusal comes now."""
        _ = (self._pairs, self._unit_means) if doubled else self._mean_groups

    @property
    def entry_operations(self) -> float:
        """The count for one entry of the kernels."""
        return sum(group.recipe.operations * len(group.labels) for group in self._counted_pairs)

    @property
    def has_mean(self) -> bool:
        return bool(self._mean_groups)

    @property
    def signs_are_independent(self) -> bool:
        """Whether each term is odd in a weight that no other term depends on."""
        if self._terms is None or (self._terms.cones.odd_in < 0).any():
            return False
        return bool((np.bincount(self._terms.cones.ops)[self._terms.cones.odd_in] == 1).all())

    def mean(self, X: Floats, scale: float) -> Floats:
        return self._mean.values(_NO_WEIGHTS, X, scale)[0]

    def mean_slopes(self, X: Floats, scale: float) -> Floats:
        """The mean's derivatives, (n, C, d), for a program that was averaged `by_inputs`."""
        return self._mean_by_inputs.jacobian(_NO_WEIGHTS, X, scale)[2][0]

    def variance(self, X: Floats, scale: float) -> Floats:
        if self._averaged.first_order is not None:
            return np.maximum(_summed_slopes(self._first_order_diagonal, X, scale), 0)
        variance = self._second_moment.values(_NO_WEIGHTS, X, scale**2)[0]
        means = self._unit_means[0].values(_NO_WEIGHTS, X, scale)[0]
        for (a, b), (left, coupling, right) in self._couplings.items():
            if a == b:
                variance[:, a] -= np.sum((means[:, left] @ coupling) * means[:, right], axis=1)
        return np.maximum(variance, 0)

    def ntk_diagonal(self, X: Floats, scale: float) -> Floats:
        return _summed_slopes(self._ntk_diagonal, X, scale)

    def gradient_variance(self, X: Floats, scale: float) -> Floats:
        second = self._gradient_moment.jacobian(_NO_WEIGHTS, X, scale**2)[1][0]
        if self.has_mean:
            second -= self._drift.jacobian(_NO_WEIGHTS, X, scale)[1][0] ** 2
        return np.maximum(second, 0, out=second)

    def kernels(self, X: Floats, X2: Floats | None, scale: float) -> Kernels:
        covariance, ntk = self._grid.run(X, X2, scale**2)
        if self._averaged.first_order is not None:
            covariance = self._first_order_grid.run(X, X2, scale**2)[1]
        elif self._couplings:
            means = self._unit_means[0].values(_NO_WEIGHTS, X, scale)[0]
            means2 = means if X2 is None else self._unit_means[0].values(_NO_WEIGHTS, X2, scale)[0]
            for (a, b), (left, coupling, right) in self._couplings.items():
                covariance[:, a, :, b] -= (means[:, left] @ coupling) @ means2[:, right].T
        if X2 is None:
            square = covariance.reshape(len(X) * self._outputs, len(X) * self._outputs)
            if self._couplings:
                CPU_BACKEND.mirror(square)
            # A variance that is below the rounding error of the means may have come out negative.
            np.fill_diagonal(square, np.maximum(square.diagonal(), 0))
        return Kernels.without_error(ntk, covariance)

    @cached_property
    def _grid(self) -> KernelGrid:
        return self._grid_of(self._program)

    @cached_property
    def _first_order_grid(self) -> KernelGrid:
        return self._grid_of(self._averaged.first_order or self._program)

    def _grid_of(self, program: Program) -> KernelGrid:
        return KernelGrid(plan_grid(program, self._counted_pairs), program.factors, self._backend)

    @cached_property
    def _mean_groups(self) -> list[Group]:
        if self._terms is None:
            return self._planner.plan()
        return self._unit_groups(self._terms, self._terms.outputs)

    @cached_property
    def _mean(self) -> Evaluator:
        return self._evaluator(self._counted(self._mean_groups))

    @cached_property
    def _mean_by_inputs(self) -> Evaluator:
        """Every weight's derivative goes to one column, which is not read."""
        program = self._program
        column = np.where(
            program.column < program.num_weights,
            np.minimum(program.column, 0),
            program.column - program.num_weights + 1,
        )
        program = program._replace(num_weights=1, column=column)
        return self._evaluator(self._counted(self._mean_groups), program)

    @cached_property
    def _drift(self) -> Evaluator:
        return self._evaluator(self._mean_groups, self._averaged.drift)

    @cached_property
    def _counted_pairs(self) -> list[Group]:
        return self._counted(self._pairs.groups)

    @cached_property
    def _second_moment(self) -> Evaluator:
        return self._evaluator(self._same_output(self._counted_pairs))

    @cached_property
    def _ntk_diagonal(self) -> Evaluator:
        return self._diagonal_of(self._program)

    @cached_property
    def _first_order_diagonal(self) -> Evaluator:
        return self._diagonal_of(self._averaged.first_order or self._program)

    def _diagonal_of(self, program: Program) -> Evaluator:
        """Every weight's derivative goes to one column."""
        program = program._replace(num_weights=1, column=np.minimum(program.column, 0))
        return self._evaluator(self._same_output(self._counted_pairs), program)

    @cached_property
    def _gradient_moment(self) -> Evaluator:
        return self._evaluator(self._same_output(self._pairs.groups))

    def _evaluator(self, groups: list[Group], program: Program | None = None) -> Evaluator:
        return Evaluator(program or self._program, groups, self._outputs, self._budget, self._cpu)

    def _same_output(self, groups: list[Group]) -> list[Group]:
        step = self._outputs + 1
        chosen = [group.take(np.flatnonzero(group.labels % step == 0)) for group in groups]
        return [
            group._replace(labels=group.labels // step) for group in chosen if len(group.labels)
        ]

    def _classes(self, group: Group, labels: Ints) -> tuple[Ints, Ints]:
        """One tile of each class of equal ones, and each tile's class."""
        factors = group.factors(self._program)
        return distinct(labels, *factors.T[(factors != factors[0]).any(axis=0)])

    def _counted(self, groups: list[Group]) -> list[Group]:
        classes = [self._classes(group, group.labels) for group in groups]
        return [
            group.take(chosen)._replace(counts=np.bincount(rank))
            for group, (chosen, rank) in zip(groups, classes, strict=True)
        ]

    def _units(self, tiles: Tiles) -> _Units:
        outputs = self._program.outputs_of(tiles.terms[tiles.starts[:-1]])
        return _Units(tiles, outputs, self._planner.walker.cones(tiles))

    @cached_property
    def _terms(self) -> _Units | None:
        """Each term as a unit, unless their cones are too many and large to list."""
        tiles = Tiles.single(self._program.terms, Side.LEFT)
        size = self._planner.walker.typical_size(tiles) * tiles.size if tiles.size else 0
        return self._units(tiles) if size * BYTES_PER_INCIDENCE < self._budget.bytes else None

    def _unit_groups(self, units: _Units, labels: Ints) -> list[Group]:
        """The tiles for the units' means. A unit that is odd in some weight has none."""
        even = np.flatnonzero(units.cones.odd_in < 0)
        return self._planner.groups(units.tiles.take(even), labels[even])

    @cached_property
    def _unit_means(self) -> tuple[Evaluator, Ints, Ints]:
        """An evaluator with one output for each class of units, each unit's class or -1, and
        the observable of each class."""
        units = self._pairs.units
        groups = self._unit_groups(units, np.arange(units.tiles.size))
        if units is not self._terms:  # whole observables are few, and may take several tiles each
            evaluator = Evaluator(self._program, groups, units.tiles.size, self._budget, self._cpu)
            return evaluator, np.arange(units.tiles.size), units.outputs
        class_of = np.full(units.tiles.size, -1)
        classes = []
        outputs = []
        count = 0
        for group in groups:
            chosen, rank = self._classes(group, units.outputs[group.labels])
            class_of[group.labels] = count + rank
            classes.append(group.take(chosen)._replace(labels=count + np.arange(len(chosen))))
            outputs.append(units.outputs[group.labels[chosen]])
            count += len(chosen)
        return (
            Evaluator(self._program, classes, count, self._budget, self._cpu),
            class_of,
            joined(outputs),
        )

    @cached_property
    def _couplings(self) -> dict[tuple[int, int], tuple[Ints, Any, Ints]]:
        """For each pair of outputs: their classes of means, and how many pairs join each two."""
        _, class_of, outputs = self._unit_means
        left = class_of[self._pairs.left]
        right = class_of[self._pairs.right]
        both_have_means = (left >= 0) & (right >= 0)
        left = left[both_have_means]
        right = right[both_have_means]
        if not len(left):
            return {}
        from scipy.sparse import csr_array

        counts = csr_array((np.ones(len(left)), (left, right)), shape=(len(outputs),) * 2)
        members = [np.flatnonzero(outputs == output) for output in range(self._outputs)]
        blocks = np.divmod(np.unique(outputs[left] * self._outputs + outputs[right]), self._outputs)
        return {
            (a, b): (members[a], counts[members[a]][:, members[b]], members[b])
            for a, b in zip(*blocks, strict=True)
        }

    @cached_property
    def _pairs(self) -> _Pairs:
        if self._terms is None:
            return self._pairs_of_observables()
        correlated = overlaps(self._terms.cones, self._program, self._budget)
        if correlated is None:
            return self._pairs_of_observables()
        left, right = (indices.astype(np.int64) for indices in correlated.nonzero())
        count = self._terms.tiles.size
        if len(left) - count > max(count**2 / 4, 2):
            try:
                return self._pairs_of_observables()
            except TooCostlyError:
                pass  # single terms have narrower cones
        return self._pairs_of_terms(self._terms, left, right)

    def _pairs_of_observables(self) -> _Pairs:
        program = self._program
        units = self._units(
            tiles_by(program, program.terms, Side.LEFT, np.zeros(program.num_wires, int))
        )
        left, right = np.divmod(np.arange(units.tiles.size**2), units.tiles.size)
        return _Pairs(self._products(units, left, right), units, left, right)

    def _pairs_of_terms(self, units: _Units, left: Ints, right: Ints) -> _Pairs:
        is_square = left == right
        squares = []
        # They come first, as they are refused long before all the products' cones are listed.
        if is_square.any():
            terms = units.tiles.terms[left[is_square]]
            squares = self._squares(terms, len(np.unique(units.cones.shapes)))
        products = self._products(units, left[~is_square], right[~is_square])
        return _Pairs(products + squares, units, left, right)

    def _products(self, units: _Units, left: Ints, right: Ints) -> list[Group]:
        both = units.tiles.take(np.stack([left, right], axis=1).ravel())
        sides = np.repeat(np.tile([Side.LEFT, Side.RIGHT], len(left)), np.diff(both.starts))
        tiles = Tiles(starts_of(np.diff(both.starts[::2])), both.terms, sides)
        return self._planner.groups(
            tiles, units.outputs[left] * self._outputs + units.outputs[right]
        )

    def _squares(self, terms: Ints, shapes: int) -> list[Group]:
        """Each term times itself. Terms stay apart if they repeat, and else share tiles."""

        def groups_of(tiles: Tiles) -> list[Group]:
            outputs = self._program.outputs_of(tiles.terms[tiles.starts[:-1]])
            return self._planner.groups(tiles, outputs * (self._outputs + 1))

        if shapes > _FEW_SHAPES:
            return groups_of(self._planner.best_tiles(terms, Side.BOTH)[0])
        apart = groups_of(Tiles.single(terms, Side.BOTH))
        cost = cost_of(self._counted(apart))
        if 2 * cost > cost_of(apart):
            tiles, shared_cost = self._planner.best_tiles(terms, Side.BOTH)
            if shared_cost < cost:
                return groups_of(tiles)
        return apart


def _summed_slopes(diagonal: Evaluator, X: Floats, scale: float) -> Floats:
    return diagonal.jacobian(_NO_WEIGHTS, X, scale**2)[1][0, ..., 0]
