"""What the engines fill in: for each point, every tile's value and derivatives.

A point is a (member, input) pair. Points go in blocks, one to a lane. The buffer is laid out as
[block, row, lane]; a row is one tile's value, or its derivative by one angle.
"""

from typing import Any, NamedTuple

import numpy as np

from wideqnn._arrays import Floats, Ints, group_by
from wideqnn._backends.cpu import threads
from wideqnn._backends.cpu.vector import LANES, load, splat, store, total
from wideqnn._compile.pauli.tensors import OWN
from wideqnn._jit import hot

SECONDS_PER_OPERATION = (
    2.5e-9  # the unit of cost: one tape operation on LANES points, with derivatives
)
_SAME, _CONSECUTIVE, _SCATTERED = range(3)
_STRIP = 64  # targets summed at a time, then written out lane by lane
_SECONDS_PER_ROW = 6e-9


class Placement(NamedTuple):
    """Tiles that share a recipe, and their rows of the buffer."""

    recipe: Any
    factors: Ints  # (tiles, slots)
    value_row: int
    derivative_row: int


class Batch(NamedTuple):
    buffer: Floats
    members: int
    inputs: int
    width: int  # lanes that a tile takes: LANES, or all the points if they are few
    height: int  # rows

    @classmethod
    def allocate(cls, members: int, inputs: int, height: int) -> "Batch":
        points = members * inputs
        width = points if points <= LANES // 2 else LANES
        size = -(-points // width) * width * height
        buffer = threads.scratch("buffer", size + LANES)
        # Idle lanes, and the lanes past a narrow row, are read and weighted by zero.
        buffer[size - (width * height if points % width else 0) : size + LANES] = 0.0
        return cls(buffer, members, inputs, width, height)

    @property
    def blocks(self) -> int:
        return -(-self.members * self.inputs // self.width)


@hot
def lane_indices(members: int, inputs: int, block: int, width: int, lanes: Ints) -> int:
    """Fill `lanes[source, lane]`: each lane's member, point, input and 0, and in the last
    column how these run. Return the number of lanes in use."""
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


@hot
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
    slots = len(sources)
    for slot in range(slots):
        source = np.uint64(sources[slot])
        row = (OWN + 2 * slot) * LANES
        if tiles > 1 or lanes[source, LANES] == _SCATTERED:
            for tile in range(LANES // width):
                start = base[source] + factors[min(tile, tiles - 1) * slots + slot] * extent[source]
                for lane in range(width):
                    place = np.uint64(start + lanes[source, lane])
                    target = np.uint64(row + tile * width + lane)
                    rows[target] = pairs[place]
                    rows[target + np.uint64(LANES)] = pairs[place + np.uint64(half)]
            continue
        start = base[source] + factors[slot] * extent[source] + lanes[source, 0]
        if lanes[source, LANES] == _SAME:
            store(rows, row, splat(pairs[start]))
            store(rows, row + LANES, splat(pairs[start + half]))
        else:
            store(rows, row, load(pairs, start))
            store(rows, row + LANES, load(pairs, start + half))


class Sums:
    """Sums of the buffer's rows: target t gets Σ rate · row over the rows aimed at it."""

    def __init__(self, targets: Ints, rows: Ints, rates: Floats | Ints, outputs: Ints) -> None:
        order, starts = group_by(targets)
        self.size = len(starts) - 1
        self._seconds = _SECONDS_PER_ROW * len(rows)
        self._arrays = (
            targets[order[starts[:-1]]].astype(np.int64),
            starts,
            rows[order].astype(np.uint32),
            rates[order].astype(np.float64),
            outputs[order].astype(np.uint32),
        )

    def collect(
        self,
        batch: Batch,
        out: Floats,
        scale: float,
        cotangent: Floats | None = None,
        per_member: bool = False,
    ) -> None:
        """Set `out[point, target]`, or add up each member's points into `out[member, target]`.

        With `cotangent[point, output]`, each row is weighted by that of its tile's output.
        """
        weights = np.empty((0, 0)) if cotangent is None else cotangent

        def work(start: int, stop: int) -> None:
            strip = threads.scratch("strip", (_STRIP + weights.shape[1]) * LANES)
            lanes = np.empty((4, LANES + 1), np.int64)
            _collect(
                self._arrays,
                tuple(batch),
                weights,
                scale,
                per_member,
                out,
                strip,
                lanes,
                start,
                stop,
            )

        threads.split(work, self.size, self._seconds * batch.blocks)


@hot
def _collect(
    sums: tuple[Ints, Ints, Ints, Floats, Ints],
    batch: tuple[Floats, int, int, int, int],
    cotangent: Floats,
    scale: float,
    per_member: bool,
    out: Floats,
    strip: Floats,
    lanes: Ints,
    start: int,
    stop: int,
) -> None:
    targets, starts, rows, rates, outputs = sums
    buffer, members, inputs, width, height = batch
    weights = strip[_STRIP * LANES :]
    for block in range((members * inputs + width - 1) // width):
        count = lane_indices(members, inputs, block, width, lanes)
        for output in range(cotangent.shape[1]):
            store(weights, output * LANES, splat(0.0))
            for lane in range(count):
                weights[output * LANES + lane] = cotangent[block * width + lane, output]
        for first in range(start, stop, _STRIP):
            size = min(_STRIP, stop - first)
            for index in range(size):
                result = splat(0.0)
                for item in range(
                    np.uint64(starts[first + index]), np.uint64(starts[first + index + 1])
                ):
                    row = load(buffer, (block * height + rows[item]) * width)
                    if cotangent.shape[1]:
                        row = row * load(weights, outputs[item] * LANES)
                    result = result + splat(rates[item]) * row
                store(strip, index * LANES, result * splat(scale))
            if per_member and lanes[0, 0] == lanes[0, count - 1]:
                for index in range(size):
                    out[lanes[0, 0], targets[first + index]] += total(load(strip, index * LANES))
                continue
            for lane in range(count):
                line = out[lanes[0 if per_member else 1, lane]]
                for index in range(size):
                    target = np.uint64(targets[np.uint64(first + index)])
                    value = strip[np.uint64(index * LANES + lane)]
                    line[target] = line[target] + value if per_member else value
