"""Ever finer cuts of one cone, for independent angles."""

from collections.abc import Iterator

from wideqnn._compile.truncated.propagation import (
    NEGLIGIBLE_SIZE,
    Allowance,
    Cut,
    CutAngles,
    DroppingRule,
    cut,
)
from wideqnn._compile.truncated.steps import TermSteps
from wideqnn._compile.truncated.walks import samples_for

_FIRST_THRESHOLD = 1 / 30  # of the square of the error that is aimed at
_LEAST_FIRST_THRESHOLD = 1e-7  # A hopeless cone shows itself while cuts are still cheap.
_STEP = 8.0  # by which the threshold falls
_LEAST_GROWTH = 1.3  # in nodes, below which a cut says nothing new, unless it drops far less
_LEAST_WORTH = 3.0  # times the threshold's root
_LEAST_TO_EXTRAPOLATE = 200_000  # nodes


def finer_cuts(
    steps: TermSteps, angles: CutAngles, error: float, allows: Allowance
) -> Iterator[Cut]:
    """Cuts that each add much to the one before, with enough samples to resolve this error.

    They end with one that drops nothing, or when the error is out of the allowance's reach.
    """
    threshold = max(_FIRST_THRESHOLD * error**2, _LEAST_FIRST_THRESHOLD)
    last = None
    nodes = 0
    drawn = 0
    size = 0.0
    while allows(drawn + nodes):
        least_worth = min(_LEAST_WORTH * threshold**0.5, 1.0)
        rule = DroppingRule(threshold, least_worth, samples=samples_for(size, error, nodes))
        found = cut(steps, angles, rule, allows)
        if found is None:
            return
        before = nodes
        nodes = len(found.nodes)
        drawn += nodes
        size = found.dropped.size
        threshold = min(threshold / _STEP, found.dropped.largest / 2)
        if size < NEGLIGIBLE_SIZE:
            yield found
            return
        guessed = found.dropped.guessed_mass + found.dropped.guessed_slope_mass
        if last is not None and nodes < _LEAST_GROWTH * last[0] and guessed > last[1] / 16:
            continue
        yield found
        last = (nodes, guessed)
        # At best, the error falls as fast as the nodes grow, unless the cone is nearly used up.
        is_growing = nodes > max(_LEAST_TO_EXTRAPOLATE, 2 * before)
        if is_growing and not allows(nodes * max(guessed**0.5 / (2 * error), 2.0)):
            return
