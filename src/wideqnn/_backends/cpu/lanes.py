"""Points in the lanes of vectors: which point each lane has, and the coefficients that it reads."""

import numpy as np

from wideqnn._arrays import Floats, Ints
from wideqnn._backends.cpu.vector import LANES, load, splat, store
from wideqnn._compile.pauli.tensors import FIRST_SLOT_ROW
from wideqnn._jit import hot, inlined, int64, keep_loops_rolled

_SAME, _CONSECUTIVE, _SCATTERED, _UNCHANGED = range(4)
LANES_SHAPE = (4, LANES + 1)  # of what `lane_indices` fills for one block


def block_width(points: int) -> int:
    """With few points a block is narrow, and several tiles share a vector's lanes."""
    return points if points <= LANES // 2 else LANES


def new_lanes() -> Ints:
    """Room for `lane_indices`."""
    return np.empty(LANES_SHAPE, np.int64)


@hot
def lane_indices(members: int, inputs: int, block: int, width: int, lanes: Ints) -> int:
    """Fill `lanes[source, lane]`: each lane's member, point, input and 0, and in the last
    column how these run. Return the number of lanes in use."""
    keep_loops_rolled()
    point = block * width
    count = min(width, members * inputs - point)
    member = point // inputs
    row = point % inputs
    for lane in range(width):
        lanes[0, lane] = member
        lanes[1, lane] = point
        lanes[2, lane] = row
        lanes[3, lane] = 0
        if lane + 1 < count:
            point = point + 1
            row = row + 1
            if row == inputs:
                member = member + 1
                row = 0
    for source in range(4):
        same = consecutive = True
        for lane in range(1, count):
            same &= lanes[source, lane] == lanes[source, 0]
            consecutive &= lanes[source, lane] == lanes[source, 0] + lane
        lanes[source, LANES] = _SAME if same else _CONSECUTIVE if consecutive else _SCATTERED
    return count


@inlined
def mark_unchanged(previous: Ints, lanes: Ints) -> None:
    """For a block that a tile runs right after the `previous` one. Most often its weights are the
    same, and `gather` can leave their rows alone."""
    for source in range(4):
        was_same = previous[source, LANES] == _SAME or previous[source, LANES] == _UNCHANGED
        if was_same and lanes[source, LANES] == _SAME and lanes[source, 0] == previous[source, 0]:
            lanes[source, LANES] = _UNCHANGED


@inlined
def gather(
    table: tuple[Floats, int, Ints, Ints],
    factors: Ints,
    sources: Ints,
    lanes: Ints,
    width: int,
    tiles: int,
    rows: Floats,
) -> None:
    """Fill the coefficient rows for `tiles` tiles side by side, each `width` lanes wide."""
    pairs, half, base, extent = table
    seconds = pairs[half:]
    slots = len(sources)
    slot = np.uint64(0)
    while int64(slot) < slots:
        source = np.uint64(sources[slot])
        kind = _SCATTERED if tiles > 1 else lanes[source, LANES]
        first = base[source] + lanes[source, 0]
        step = extent[source]
        while (
            int64(slot) < slots and np.uint64(sources[slot]) == source
        ):  # Like sources come together.
            row = (FIRST_SLOT_ROW + 2 * int64(slot)) * LANES
            start = np.uint64(first + factors[slot] * step)
            if kind == _SAME:
                store(rows, row, splat(pairs[start]))
                store(rows, row + LANES, splat(seconds[start]))
            elif kind == _CONSECUTIVE:
                store(rows, row, load(pairs, start))
                store(rows, row + LANES, load(seconds, start))
            elif kind == _SCATTERED:
                for tile in range(LANES // width):
                    factor = factors[min(tile, tiles - 1) * slots + int64(slot)]
                    for lane in range(width):
                        place = np.uint64(base[source] + factor * step + lanes[source, lane])
                        target = np.uint64(row + tile * width + lane)
                        rows[target] = pairs[place]
                        rows[target + np.uint64(LANES)] = seconds[place]
            slot += np.uint64(1)
