"""A ladder of ever finer cuts of one cone."""

from collections.abc import Callable, Iterator

from wideqnn._compile.truncated.ghosts import ghosts_for
from wideqnn._compile.truncated.propagation import Angles, Cut, cut
from wideqnn._compile.truncated.steps import Steps

# A gradient may be this many times as far off as a value, so its mass counts for the square less.
GRADIENT_ALLOWANCE = 10.0
NEGLIGIBLE_SIZE = 1e-26  # Rounding leaves about this much where an amplitude should be zero.

_FIRST_THRESHOLD = 1 / 30  # of the square of the error that is aimed at
_LEAST_FIRST_THRESHOLD = 1e-7  # A hopeless cone shows itself while cuts are still cheap.
_STEP = 8.0  # by which the threshold falls
_LEAST_GROWTH = 1.3  # in nodes, below which a cut says nothing new, unless it drops far less
_LEAST_ROOM = 1 << 15
_LEAST_TO_EXTRAPOLATE = 200_000  # nodes

# Whether this many nodes may be drawn, by one cut or by a whole ladder.
Allowance = Callable[[float], bool]


def rungs(steps: Steps, angles: Angles, error: float, allows: Allowance) -> Iterator[Cut]:
    """Cuts that each add much to the one before, with enough ghosts to resolve this error.

    They end with one that drops nothing, or when the error is out of the allowance's reach.
    """
    threshold = max(_FIRST_THRESHOLD * error**2, _LEAST_FIRST_THRESHOLD)
    last = None
    nodes = 0
    drawn = 0
    size = 0.0
    while allows(drawn + nodes):
        found = _cut_in_room(
            steps, angles, threshold, ghosts_for(size, error, nodes), nodes, allows
        )
        if found is None:
            return
        before = nodes
        nodes = len(found.nodes)
        drawn += nodes
        size = found.dropped.size
        threshold = min(threshold / _STEP, found.dropped.next_threshold / 2)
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


def _cut_in_room(
    steps: Steps, angles: Angles, threshold: float, ghosts: int, last_nodes: int, allows: Allowance
) -> Cut | None:
    """Untouched room takes no memory, but a cut that overflows it has to start again."""
    room = max(8 * last_nodes, 16 * steps.strings.shape[1], _LEAST_ROOM)
    while room > _LEAST_ROOM and not allows(room):
        room = room * 3 // 4
    while (found := cut(steps, angles, threshold, ghosts, room)) is None:
        room *= 3
        if not allows(room):
            return None
    return found
