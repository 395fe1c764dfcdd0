"""Runs every tile that has a tape, on a batch of points."""

from collections.abc import Sequence

import numpy as np

from wideqnn._arrays import Array, Floats, Ints, starts_of
from wideqnn._backends.cpu import threads
from wideqnn._backends.cpu.batch import (
    SECONDS_PER_OPERATION,
    Batch,
    Placement,
    gather,
    lane_indices,
)
from wideqnn._backends.cpu.interpreter import forward, reverse, set_fixed_rows
from wideqnn._backends.cpu.vector import LANES, load, splat, store
from wideqnn._compile.factors import Table
from wideqnn._jit import hot, int64

# The tiles that share one tape. Each tile has `slots` factors and `differentiated` derivative rows.
GROUP = np.dtype(
    [
        (name, np.int64)
        for name in (
            *("first_tile", "tiles", "first_factor", "first_slot", "slots", "differentiated"),
            *("first_segment", "segments", "first_instruction", "registers", "result", "sign"),
            *("value_row", "derivative_row"),
        )
    ]
)


class TapeExecutor:
    def __init__(self, placements: Sequence[Placement]) -> None:
        tapes = [placement.recipe for placement in placements]
        groups = np.zeros(len(tapes), GROUP)
        groups["tiles"], groups["slots"] = np.transpose(
            [place.factors.shape for place in placements]
        )
        groups["segments"] = [len(tape.segments) for tape in tapes]
        for field in ("differentiated", "registers", "result", "sign"):
            groups[field] = [getattr(tape, field) for tape in tapes]
        for field in ("value_row", "derivative_row"):
            groups[field] = [getattr(placement, field) for placement in placements]
        for field, counts in (
            ("first_tile", groups["tiles"]),
            ("first_factor", groups["tiles"] * groups["slots"]),
            ("first_slot", groups["slots"]),
            ("first_segment", groups["segments"]),
            ("first_instruction", [len(tape.instructions) for tape in tapes]),
        ):
            groups[field] = starts_of(counts)[:-1]
        self._plan = (
            groups,
            np.concatenate([placement.factors.ravel() for placement in placements]).astype(
                np.int32
            ),
            np.concatenate([tape.slots["source"] for tape in tapes]),
            np.concatenate([tape.segments for tape in tapes]),
            np.concatenate([tape.instructions for tape in tapes]),
        )
        self._tiles = int(groups["tiles"].sum())
        self._sizes = np.max([tape.scratch_vectors for tape in tapes], axis=0).tolist()
        self.seconds = SECONDS_PER_OPERATION * sum(
            p.recipe.cost * len(p.factors) for p in placements
        )

    def run(self, batch: Batch, table: Table, derivatives: bool) -> None:
        def work(start: int, stop: int) -> None:
            names = ("rows", "values", "slopes", "saved")
            sizes = self._sizes if derivatives else [*self._sizes[:3], 0]
            scratch = tuple(
                threads.scratch(name, size * LANES) for name, size in zip(names, sizes, strict=True)
            )
            lanes = np.empty((4, LANES + 1), np.int64)
            _run(
                self._plan,
                tuple(table),
                tuple(batch),
                scratch,
                lanes,
                derivatives,
                self._tiles,
                start,
                stop,
            )

        seconds = self.seconds * batch.blocks * batch.width / LANES * (1 if derivatives else 0.4)
        threads.split(work, batch.blocks * self._tiles, seconds)


@hot
def _scatter(
    vectors: Floats, count: int, width: int, tiles: int, buffer: Floats, start: int
) -> None:
    """Copy `count` vectors to consecutive rows of the buffer, a tile at a time."""
    if width == LANES:
        for row in range(count):
            store(buffer, start + row * LANES, load(vectors, row * LANES))
        return
    for tile in range(tiles):
        for row in range(count):
            for lane in range(width):
                value = vectors[np.uint64(row * LANES + tile * width + lane)]
                buffer[np.uint64(start + (tile * count + row) * width + lane)] = value


@hot
def _run(
    plan: tuple[Array, ...],
    table: tuple[Floats, int, Ints, Ints],
    batch: tuple[Floats, int, int, int, int],
    scratch: tuple[Floats, ...],
    lanes: Ints,
    derivatives: bool,
    num_tiles: int,
    start: int,
    stop: int,
) -> None:
    """Run (block, tile) pairs start:stop. With few points, several tiles share the lanes."""
    groups, factors, sources, all_segments, all_instructions = plan
    buffer, members, inputs, width, height = batch
    rows, values, slopes, saved = scratch
    set_fixed_rows(rows)
    for block in range(start // num_tiles, (stop - 1) // num_tiles + 1):
        lane_indices(members, inputs, block, width, lanes)
        low = max(start - block * num_tiles, 0)
        high = min(stop - block * num_tiles, num_tiles)
        for index in range(len(groups)):
            group = groups[index]
            segments = all_segments[group.first_segment : group.first_segment + group.segments]
            instructions = all_instructions[group.first_instruction :]
            slot_sources = sources[group.first_slot : group.first_slot + group.slots]
            end = min(high - group.first_tile, group.tiles)
            for tile in range(max(low - group.first_tile, 0), end, LANES // width):
                tiles = min(LANES // width, end - tile)
                gather(
                    table,
                    factors[group.first_factor + tile * group.slots :],
                    slot_sources,
                    lanes,
                    width,
                    tiles,
                    rows,
                )
                top = forward(segments, instructions, rows, values, saved, derivatives)
                store(slopes, 0, load(values, group.result) * splat(group.sign))
                row = block * height + group.value_row + tile
                _scatter(slopes, int64(1), width, tiles, buffer, row * width)
                if derivatives and group.differentiated:
                    for register in range(group.registers):
                        store(values, register * LANES, splat(0.0))
                    for slot in range(group.differentiated):
                        store(slopes, slot * LANES, splat(0.0))
                    store(values, group.result, splat(group.sign))
                    reverse(segments, instructions, rows, values, saved, top, slopes)
                    row = block * height + group.derivative_row + tile * group.differentiated
                    _scatter(slopes, group.differentiated, width, tiles, buffer, row * width)
