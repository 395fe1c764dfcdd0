"""Independent repeats of the choice of paths, and how much effort goes into each."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Array, Bools, Floats
from wideqnn._budget import Budget
from wideqnn._circuit.frozen import FrozenCircuit
from wideqnn._errors import RAISE_OPERATIONS, TooCostlyError, UnsupportedError
from wideqnn._kernels.averaging import Averaged
from wideqnn._kernels.paths.coefficients import find_coefficients
from wideqnn._kernels.paths.graph import PathGraph
from wideqnn._kernels.paths.units import Unit, UnitFinder
from wideqnn._progress import task

REPEATS = 32
FIRST_EFFORT = 512  # An effort is the number of pairs that all units together follow at a time.
_REMEMBERED = 6  # choices of paths, of which only the latest may be large
_SMALL_BYTES = 1 << 26
_MOST_GROWTH = 8  # of the effort, between two attempts
_OPERATIONS_PER_VISIT = 10  # of one step to one pair
_OPERATIONS_PER_EDGE = 300
# The effort still needed is predicted as if errors fell as 1 / √effort. They often fall faster, so a
# call is refused only if the predicted work exceeds the budget by this factor.
_REFUSAL_MARGIN = 10


class Choice(NamedTuple):
    unit: Unit
    links: Array  # of one of its like units


class Repeats:
    """`choices` has each repeat's units, and `graphs` each repeat's estimate of their sum."""

    def __init__(self, effort: int) -> None:
        self.effort = effort
        self.operations = 0.0
        self.nbytes = 0
        self.choices: list[list[Choice]] = [[] for _ in range(REPEATS)]
        self.weights: list[list[float]] = [[] for _ in range(REPEATS)]
        self.is_random = False
        self.random_outputs: set[int] = set()  # those of the units that were thinned
        self.is_broken = False

    @cached_property
    def graphs(self) -> list[PathGraph]:
        return [
            PathGraph([choice.links for choice in choices], weights)
            for choices, weights in zip(self.choices, self.weights, strict=True)
        ]


class PathSampler:
    """Chooses paths for one program, and keeps the latest few choices for the next calls."""

    def __init__(self, averaged: Averaged, circuit: FrozenCircuit, budget: Budget) -> None:
        self.program = averaged.program
        self.budget = budget
        self.mean_efforts: dict[tuple[int, float], int] = {}
        self._finder = UnitFinder(self.program, find_coefficients(averaged), budget)
        self._recent: dict[tuple[int, int, bool, bool], Repeats] = {}
        shared = averaged.links[self._finder.term_cones.ops]
        if (shared >= 0).any():
            name = circuit.name_of(int(shared[shared >= 0].min()))
            raise UnsupportedError(f"the weight {name} is shared by several rotations")

    @cached_property
    def reached_weights(self) -> Bools:
        """Whether a weight lies in the light cone of an output, (outputs, weights)."""
        reached = np.zeros((self.program.num_outputs, self.program.num_weights + 1), bool)
        cones = self._finder.term_cones
        outputs = np.repeat(self.program.term_outputs, np.diff(cones.starts))
        reached[outputs, self.program.column[cones.ops]] = True
        return reached[:, :-1]

    def repeats(
        self, seed: int, effort: int, *, doubled: bool = True, every_unit: bool = False
    ) -> Repeats:
        """A unit whose share of the effort is too small is left to chance, unless all are needed."""
        units = self._finder.for_second_moments if doubled else self._finder.for_mean
        every_unit = every_unit or not doubled or len(units) == 1
        key = (seed, effort, doubled, every_unit)
        repeats = self._recent.pop(key, None) or self._draw(units, seed, effort, every_unit)
        earlier = [item for item in self._recent.items() if item[1].nbytes < _SMALL_BYTES]
        self._recent = dict([*earlier, (key, repeats)][-_REMEMBERED:])
        return repeats

    def next_effort(self, repeats: Repeats, error: float, rtol: float) -> int:
        """The effort to try after repeats that left this relative error, or else a refusal."""
        shortfall = (min(error, 1.0) / rtol) ** 2
        growth = min(2 ** math.ceil(math.log2(1.2 * shortfall)), _MOST_GROWTH)
        effort = repeats.effort
        operations = repeats.operations
        is_hopeless = effort > FIRST_EFFORT and shortfall > _REFUSAL_MARGIN * growth
        if (
            operations * (shortfall / _REFUSAL_MARGIN if is_hopeless else growth)
            > self.budget.operations
        ):
            found = (
                f"the relative error is still {error:.2g}"
                if math.isfinite(error)
                else "no path has reached the result, which is zero or too small to find"
            )
            raise TooCostlyError(
                f"With {effort:,} Pauli paths at a time {found}. Reaching rtol={rtol} would take "
                f"about {operations * shortfall:.1e} operations, over the budget of "
                f"{self.budget.operations:.1e}. Raise rtol, or use fewer layers.",
                RAISE_OPERATIONS,
            )
        return effort * max(growth, 2)

    def _draw(self, units: list[Unit], seed: int, effort: int, every_unit: bool) -> Repeats:
        repeats = Repeats(effort)
        if not units:
            return repeats
        fewest = np.array([unit.fewest_pairs for unit in units])
        # An effort counts in multiples of the first one, which gives the largest unit its fewest.
        portions = _shares(units) * effort * max(fewest.max() / FIRST_EFFORT, 1)
        if every_unit:
            portions = np.maximum(portions, fewest * effort / FIRST_EFFORT)
        elif fewest.sum() <= portions.sum():  # There is room for all.
            portions = np.maximum(portions, fewest)
        limits = np.maximum(portions, fewest).astype(int)
        chances = np.minimum(portions / fewest, 1)
        visits = np.array([unit.cones.shape[1] for unit in units]) * limits
        repeats.operations = REPEATS * _OPERATIONS_PER_VISIT * float(chances @ visits)
        repeats.is_random = bool((chances < 1).any())
        is_chosen = _systematic(chances, np.random.default_rng(seed).random(REPEATS))

        with task("Choosing Pauli paths") as report:
            for index in np.flatnonzero(is_chosen.any(axis=0)):
                chosen = np.flatnonzero(is_chosen[:, index])
                seeds = [(seed, int(index), int(repeat)) for repeat in chosen]
                cost = _OPERATIONS_PER_VISIT * visits[index]
                samples = units[index].samples(int(limits[index]), seeds, cost)
                for repeat, sample in zip(chosen, samples, strict=True):
                    repeats.choices[repeat].append(Choice(units[index], sample.links))
                    repeats.weights[repeat].append(len(units[index].cones) / chances[index])
                    repeats.operations += _OPERATIONS_PER_EDGE * sample.drawn_edges
                    repeats.nbytes += 2 * sample.links.nbytes  # A graph holds a copy.
                    repeats.is_random |= sample.is_thinned
                    repeats.is_broken |= sample.is_broken
                if samples[0].is_thinned:
                    repeats.random_outputs.update(units[index].outputs.tolist())
                self.budget.check_memory(repeats.nbytes, "These Pauli paths", "Raise rtol")
                report((index + 1) / len(units))
        return repeats


def _shares(units: list[Unit]) -> Floats:
    """Each unit's share of the effort. Every output gets as much as any other."""
    squares = np.array([unit.squared_coefficients for unit in units])
    shares = (squares / np.maximum(squares.sum(axis=0), 1e-300)).sum(axis=1) + 1e-300
    return shares / shares.sum()


def _systematic(chances: Floats, draws: Floats) -> Bools:
    """For each draw, a choice of items with these chances, whose size hardly varies."""
    is_chosen = np.ones((len(draws), len(chances)), bool)
    marks = np.floor(draws[:, None] + np.append(0, np.cumsum(chances[chances < 1])))
    is_chosen[:, chances < 1] = np.diff(marks, axis=1) > 0
    return is_chosen
