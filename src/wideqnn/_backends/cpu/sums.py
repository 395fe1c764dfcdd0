"""Sums of a batch's rows."""

from typing import Any

import numpy as np

from wideqnn._backends.cpu.arguments import Region, unpack
from wideqnn._backends.cpu.costs import SECONDS_PER_ROW
from wideqnn._backends.cpu.executable import Loop, Slot, Stage
from wideqnn._backends.cpu.lanes import LANES_SHAPE, lane_indices
from wideqnn._backends.cpu.vector import (
    LANES,
    REGISTER_LANES,
    load,
    splat,
    store,
    store_transposed,
    total,
)
from wideqnn._backends.protocol import Batch, RowSums
from wideqnn._jit import keep_loops_rolled, stack_array

_STRIP = 64  # targets that are summed at a time, and then written out lane by lane
_NO_COTANGENT = np.empty((0, 0))


def sum_stages(
    sums: RowSums,
    batch: Batch,
    out: Region,
    scale: float,
    cotangent: Region | None = None,
    per_member: bool = False,
) -> list[Stage]:
    """As `Collector.collect`. There is no stage if there are no sums."""
    weights = cotangent or _NO_COTANGENT
    doubles = (_STRIP + weights.shape[1]) * LANES
    strip = Region(Slot.SCRATCH, (doubles,))
    arguments = (sums, batch, weights, float(scale), per_member, out, strip)
    seconds = SECONDS_PER_ROW * len(sums.rows) * batch.blocks
    size = len(sums.targets)
    return [Stage(_collect, arguments, size, seconds, doubles)] if size else []


@Loop
def _collect(packed: Any, addresses: int, start: int, stop: int) -> int:
    keep_loops_rolled()
    sums, batch, cotangent, scale, per_member, out, strip = unpack(packed, addresses)
    lanes = stack_array(LANES_SHAPE)
    targets, starts, rows, rates, outputs = sums
    buffer, members, inputs, width, height = batch
    weights = strip[_STRIP * LANES :]
    for block in range((members * inputs + width - 1) // width):
        count = lane_indices(members, inputs, block, width, lanes)
        for output in range(cotangent.shape[1]):
            store(weights, output * LANES, splat(0.0))
            for lane in range(count):
                weights[output * LANES + lane] = cotangent[block * width + lane, output]
        own_rows = buffer[block * height * width :]
        for first in range(start, stop, _STRIP):
            size = min(_STRIP, stop - first)
            own_starts = starts[first:]
            own_targets = targets[first:]
            for index in range(size):
                result = splat(0.0)
                for item in range(np.uint64(own_starts[index]), np.uint64(own_starts[index + 1])):
                    row = load(own_rows, rows[item] * width)
                    if cotangent.shape[1]:
                        row = row * load(weights, outputs[item] * LANES)
                    result = result + splat(rates[item]) * row
                store(strip, index * LANES, result * splat(scale))
            if per_member and lanes[0, 0] == lanes[0, count - 1]:
                line = out[lanes[0, 0]]
                for index in range(size):
                    line[np.uint64(own_targets[index])] += total(load(strip, index * LANES))
                continue
            done = 0
            if not per_member and count == LANES and own_targets[size - 1] - own_targets[0] < size:
                done = size - size % REGISTER_LANES  # These targets are consecutive.
                corner = block * LANES * out.shape[1] + own_targets[0]
                for index in range(0, done, REGISTER_LANES):
                    store_transposed(out, corner + index, out.shape[1], strip[index * LANES :])
            for lane in range(count):
                line = out[lanes[0 if per_member else 1, lane]]
                for index in range(done, size):
                    target = np.uint64(own_targets[np.uint64(index)])
                    value = strip[np.uint64(index * LANES + lane)]
                    line[target] = line[target] + value if per_member else value
    return 0
