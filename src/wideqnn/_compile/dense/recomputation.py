"""Where a noisy state must be found afresh on the way back, as undoing noise amplifies rounding."""

import numpy as np

from wideqnn._arrays import Array, Floats, Ints
from wideqnn._compile.dense.recipe import DenseRecipe
from wideqnn._compile.dense.records import CHANNEL
from wideqnn._compile.factors import Factors, Source

_MOST_GAIN = 1e3  # by which undoing channels may amplify rounding errors


def backward_stretches(
    recipe: DenseRecipe, tile_factors: Ints, factors: Factors
) -> list[tuple[int, int]]:
    """Those back to the first gate with a derivative, for all the tiles of `tile_factors`."""
    if not recipe.differentiated:
        return []
    slots = recipe.gates["slot"][(recipe.gates["kind"] == CHANNEL) & (recipe.gates["slot"] >= 0)]
    constants = tile_factors[:, slots] - factors.bounds[Source.CONSTANT]
    shrinks = np.ones(len(recipe.slots))
    shrinks[slots] = np.abs(factors.constants[0, constants]).min(axis=0)
    return stretches_to(int(np.argmax(recipe.gates["varies"])), recipe.gates, shrinks)


def stretches_to(first: int, gates: Array, shrinks: Floats) -> list[tuple[int, int]]:
    """The ranges of gates to undo, last first. Before all but the first, the state is recomputed.

    They end at the gate `first`. `shrinks` has the size of the number in each channel's slot.
    """
    channels = np.flatnonzero(gates["kind"] == CHANNEL)
    least = np.append(shrinks, 1.0)[gates["slot"][channels]].reshape(-1, 3).min(axis=1)
    stretches = []
    stop = len(gates)
    gain = 1.0
    for start, shrink in zip(channels[::3][::-1].tolist(), least[::-1].tolist(), strict=True):
        gain /= max(shrink, 1e-300)
        if gain > _MOST_GAIN and start > first:
            stretches.append((start, stop))
            stop = start
            gain = 1.0
    # The first gate may be one of a group, which is undone whole.
    counts = gates["count"][: first + 1].tolist()
    start = 0
    while start < len(counts) and start + counts[start] <= first:
        start += counts[start]
    return [*stretches, (start, stop)]
