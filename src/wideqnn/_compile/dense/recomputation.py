"""Where a noisy state must be found afresh on the way back, as undoing noise amplifies rounding."""

import numpy as np

from wideqnn._arrays import Ints
from wideqnn._compile.dense.recipe import DenseRecipe
from wideqnn._compile.dense.records import CHANNEL
from wideqnn._compile.factors import Factors, Source

_MOST_GAIN = 1e3  # by which undoing channels may amplify rounding errors


def backward_stretches(
    recipe: DenseRecipe, tile_factors: Ints, factors: Factors
) -> list[tuple[int, int]]:
    """The ranges of gates to undo, last first. Before all but the first, the state is recomputed.

    They end at the first gate with a derivative, and hold for all the tiles of `tile_factors`.
    """
    if not recipe.differentiated:
        return []
    channels = np.flatnonzero(recipe.gates["kind"] == CHANNEL).reshape(-1, 3)
    slots = recipe.gates["slot"][channels]
    constants = tile_factors[:, slots[slots >= 0]] - factors.bounds[Source.CONSTANT]
    shrinks = np.ones(slots.shape)
    shrinks[slots >= 0] = np.abs(factors.constants[0, constants]).min(axis=0)

    first_varying = int(np.argmax(recipe.gates["varies"]))
    stretches = []
    stop = len(recipe.gates)
    gain = 1.0
    for start, shrink in zip(channels[::-1, 0].tolist(), shrinks.min(axis=1)[::-1], strict=True):
        gain /= max(shrink, 1e-300)
        if gain > _MOST_GAIN and start > first_varying:
            stretches.append((start, stop))
            stop = start
            gain = 1.0
    # The first gate with a derivative may be one of a group, which is undone whole.
    start = 0
    while start + recipe.gates["count"][start] <= first_varying:
        start += int(recipe.gates["count"][start])
    return [*stretches, (start, stop)]
