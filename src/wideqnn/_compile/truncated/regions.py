"""Tapes that many points share, because their angles look like independent draws of one size.

A *region* is a mean square sine for a cone's weights, and one for its other varying angles. It follows
from the point alone, so a value depends neither on the other points of a call nor on earlier calls.
A region has a few ever finer tapes, and two of them at a point tell how far the finer may be off there.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Array, Bools, Floats, Ints, group_by
from wideqnn._circuit.gates import Kind
from wideqnn._compile.factors import Source
from wideqnn._compile.pauli.graph import Graph
from wideqnn._compile.pauli.tensors import FIRST_SLOT_ROW
from wideqnn._compile.truncated.mean_field import letter_worths
from wideqnn._compile.truncated.pointwise import STATED_PER_TOLERANCE, Chain, TermEstimate, evaluate
from wideqnn._compile.truncated.propagation import (
    GRADIENT_ALLOWANCE,
    NEGLIGIBLE_SIZE,
    Allowance,
    CutAngles,
)
from wideqnn._compile.truncated.pruning import prune, to_graph
from wideqnn._compile.truncated.refinement import finer_cuts
from wideqnn._compile.truncated.steps import TermSteps
from wideqnn._compile.truncated.walks import follow_dropped

NO_REGION = -1
LEVELS = 3
LONGEST_REFINED = 100_000  # in operations. Beyond it, a finer tape costs more than it saves.

# What looks like independent draws:
_FEWEST_WEIGHTS = 32
_LEAST_SHARE_OF_WEIGHTS = 0.25  # among the rotations
_MOST_SHARING = 2  # An angle that comes more often, as re-uploaded inputs do, adds up in step.
_MOST_KURTOSIS = 4.5  # of the sines, which is 3 for small normal angles
_MOST_STANDARD_ERRORS = 4.0  # by which the angles of one kind of gate may lean to one side
_LARGEST_MEAN_SQUARE = 0.6

# A region's number counts the halvings of its mean squares from 1/2, in these steps.
_WEIGHT_STEPS = 3
_MOST_HALVINGS = 16

# The second tape's error over its region, in its value and its gradient, leaves a margin for points.
_SHARES_OF_TOLERANCE = np.array([1 / 3, 1 / 3.5])
_MARGIN_IF_DEPENDENT = 2.5  # Inputs, fixed angles and shared weights make paths add up in step.
_FINER = 2.5  # by which each tape's error is below the one before, at least
_FEWEST_NODES = 2000
# Beyond this range of its expected size, a change between tapes shows that a point does not belong.
_LEAST_CHANGE = 0.02
_MOST_CHANGE = 3.0


class RegionTape(NamedTuple):
    graph: Graph
    kept: Floats  # its value mass and slope mass, over the region
    lost: Floats  # those of all other paths


def rotation_slots(steps: TermSteps) -> Ints:
    return (steps.rows[steps.kinds == Kind.ROTATION] - FIRST_SLOT_ROW) // 2


class Regions:
    """Finds the regions of the tiles that have these steps.

    `sharing` is the most rotations that one weight, input or fixed angle has in such a tile.
    """

    def __init__(self, steps: TermSteps, sources: Ints, sharing: int) -> None:
        rotations = np.flatnonzero(steps.kinds == Kind.ROTATION)
        slots = rotation_slots(steps)
        gates = 4 * np.diff(steps.starts)[rotations] + steps.paulis[steps.starts[rotations]]
        order, starts = group_by(sources[slots], gates)
        self._by_gate = slots[order]
        self._gate_starts = starts[:-1]
        self._weights = np.flatnonzero(sources == Source.WEIGHT)
        self._data = np.flatnonzero((sources == Source.MIXED) | (sources == Source.INPUT))
        self._has_any = (
            len(self._weights) >= max(_FEWEST_WEIGHTS, _LEAST_SHARE_OF_WEIGHTS * len(rotations))
            and sharing <= _MOST_SHARING
            and not (steps.kinds == Kind.DAMP).any()  # Its paths all have one sign.
        )
        # By how much to distrust a region, whose errors are those of independent angles.
        is_independent = len(self._weights) == len(rotations) and sharing == 1
        self.margin = 1.0 if is_independent else _MARGIN_IF_DEPENDENT

    def find(self, cos: Floats, sin: Floats) -> Ints:
        """The region of each case, or NO_REGION, from the slots' factors (cases, slots)."""
        if not self._has_any:
            return np.full(len(cos), NO_REGION)
        weight_halvings, belongs = _size_of(sin.take(self._weights, axis=1))
        leanings = (sin * cos).take(self._by_gate, axis=1)
        sums = np.add.reduceat(leanings, self._gate_starts, axis=1)
        variances = np.add.reduceat(leanings**2, self._gate_starts, axis=1)
        belongs &= (sums**2 <= _MOST_STANDARD_ERRORS**2 * variances).all(axis=1)
        regions = np.rint(_WEIGHT_STEPS * weight_halvings).astype(int) * (_MOST_HALVINGS + 1)
        if len(self._data):
            data_halvings, is_even = _size_of(sin.take(self._data, axis=1))
            regions += np.rint(data_halvings).astype(int)
            belongs &= is_even
        return np.where(belongs, regions, NO_REGION)


def _size_of(sines: Floats) -> tuple[Floats, Bools]:
    """For each row, the halvings of its mean square, and whether that describes it well."""
    squares = sines**2
    mean_square = squares.sum(axis=1) / sines.shape[1]
    is_even = np.square(squares).sum(axis=1) <= _MOST_KURTOSIS * sines.shape[1] * mean_square**2
    halvings = np.minimum(np.maximum(-np.log2(2 * mean_square + 1e-300), 0), _MOST_HALVINGS)
    return halvings, is_even & (mean_square <= _LARGEST_MEAN_SQUARE)


def region_angles(
    steps: TermSteps, sources: Ints, chain: Chain, rows: Floats, region: int
) -> CutAngles:
    """`rows` supplies the fixed angles and the channels."""
    weight_steps, data_halvings = divmod(region, _MOST_HALVINGS + 1)
    halvings = np.where(sources == Source.WEIGHT, weight_steps / _WEIGHT_STEPS, data_halvings)
    is_varying = sources < Source.CONSTANT
    square = 0.5 ** (1 + halvings[is_varying])
    roots = rows.copy()
    roots[FIRST_SLOT_ROW:].reshape(-1, 2)[is_varying] = np.sqrt([1 - square, square]).T
    means = rows.copy()  # as normal angles have them
    means[FIRST_SLOT_ROW:].reshape(-1, 2)[is_varying] = np.outer((1 - 2 * square) ** 0.25, [1, 0])
    return CutAngles(roots, chain.slope_weights(len(rows)), letter_worths(steps, means), False)


def cut_tapes(
    steps: TermSteps,
    angles: CutAngles,
    differentiated: int,
    tolerance: float,
    levels: int,
    allows: Allowance,
) -> list[RegionTape]:
    """Up to so many tapes. The second should meet the tolerance at most points."""
    tapes: list[RegionTape] = []
    # Of the value mass and the slope mass that may be lost.
    target = (_FINER * tolerance * _SHARES_OF_TOLERANCE) ** 2
    finest = tolerance / 2 / _FINER ** (levels - 2)
    for cut in finer_cuts(steps, angles, finest, allows):
        dropped = cut.dropped
        is_whole = dropped.size < NEGLIGIBLE_SIZE
        guessed = np.array([dropped.guessed_mass, dropped.guessed_slope_mass])
        if not is_whole and (len(cut.nodes) < _FEWEST_NODES or (guessed > 4 * target).any()):
            continue
        lost = np.zeros(2) if is_whole else np.array(follow_dropped(steps, angles, dropped))
        if (lost > 0.8 * target).any():
            continue
        pruned = prune(cut, angles, np.minimum(target - lost, lost))
        if len(pruned.nodes) == 1:
            break
        tapes.append(RegionTape(to_graph(pruned, differentiated), pruned.kept, lost + pruned.lost))
        if len(tapes) == levels:
            break
        target = np.minimum(target, 2 * tapes[-1].lost) / _FINER**2
    return tapes


def estimate_draw(
    steps: TermSteps,
    rows: Floats,
    chain: Chain,
    tolerance: float,
    margin: float,
    allows: Callable[[float, float], bool],
) -> TermEstimate | None:
    """A draw that failed on its region's tapes, from ever finer cuts for its own angles.

    Most such draws have a few large angles where they matter most. Their paths still add in squares,
    so the same check applies. None if no two cuts within the allowance pass it.
    """
    tolerance = tolerance / margin
    angles = CutAngles(rows, chain.slope_weights(len(rows)), letter_worths(steps, rows), True)
    coarse: tuple[Floats, Floats] | None = None  # an earlier cut's results, and the masses it lost
    for cut in finer_cuts(steps, angles, tolerance / 2, lambda nodes: allows(nodes, nodes)):
        value, slopes = evaluate(cut, rows, chain)
        if cut.dropped.size < NEGLIGIBLE_SIZE:
            return TermEstimate(np.array(value), slopes, np.zeros(()), np.zeros(()))
        if len(cut.nodes) < _FEWEST_NODES:
            continue
        results = np.append(value, slopes)[None]
        lost = np.array(follow_dropped(steps, angles, cut.dropped))
        if coarse is not None:
            if (coarse[1] < _FINER * lost).any():
                continue
            both = np.stack([coarse[0], results])
            found, is_sound = check(both, coarse[1] - lost, lost, chain, tolerance)
            if is_sound[0]:
                return TermEstimate(
                    np.array(value), slopes, margin * found.error[0], found.leaning[0]
                )
        coarse = (results, lost)
    return None


def check(
    results: Array, mass_between: Floats, lost_mass: Floats, chain: Chain, tolerance: float
) -> tuple[TermEstimate, Bools]:
    """The results of the finer of two cuts, and where they are within the tolerance.

    `results[cut, case]` is a value and then its slopes. The masses, of the value and of the slopes,
    are those of the paths that only the finer has, and that neither has. The error that follows from
    them is scaled by how much the cuts differ at each point, beside how much they should.
    """
    change = results[1] - results[0]
    between = np.sqrt(np.maximum(mass_between, 1e-300))
    lost = np.sqrt(lost_mass)
    slope_change = np.sqrt(np.square(change[:, 1:] * chain.rates).sum(axis=1))
    slope_ratio = slope_change / (GRADIENT_ALLOWANCE * between[1])
    value_ratio = np.abs(change[:, 0]) / between[0]
    error = lost[0] * (2 * np.maximum(slope_ratio, 0.7) + 1.5 * value_ratio)
    is_sound = (
        (slope_ratio >= _LEAST_CHANGE)
        & (np.maximum(slope_ratio, value_ratio / 2) <= _MOST_CHANGE)
        & (error <= STATED_PER_TOLERANCE * tolerance)
        & (2 * np.maximum(slope_ratio, 1) * lost[1] <= tolerance)
    )
    return TermEstimate(results[1, :, 0], results[1, :, 1:], error, change[:, 0]), is_sound
