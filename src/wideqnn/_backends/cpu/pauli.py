"""Runs every tile of the Pauli engine on a batch of points."""

from collections.abc import Sequence

import numpy as np

from wideqnn._arrays import Array, Floats, Ints, starts_of
from wideqnn._backends.cpu import threads
from wideqnn._backends.cpu.costs import COSTS, VALUE_SHARE_OF_TAPE
from wideqnn._backends.cpu.interpreter import forward, reverse, set_fixed_rows
from wideqnn._backends.cpu.lanes import gather, lane_indices, new_lanes
from wideqnn._backends.cpu.tape import tape_of
from wideqnn._backends.cpu.vector import LANES, load, splat, store
from wideqnn._backends.protocol import Batch, Placement, Table
from wideqnn._compile.pauli.graph import Graph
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
    """One call of compiled code runs all the placements, however many shapes they have."""

    def __init__(self, placements: Sequence[Placement]) -> None:
        graphs: list[Graph] = [placement.recipe for placement in placements]
        tapes = [tape_of(graph) for graph in graphs]
        groups = np.zeros(len(tapes), GROUP)
        for owners, fields in (
            (placements, ("tiles", "value_row", "derivative_row")),
            (graphs, ("differentiated", "sign")),
            (tapes, ("registers", "result")),
        ):
            for field in fields:
                groups[field] = [getattr(owner, field) for owner in owners]
        groups["slots"] = [len(graph.slots) for graph in graphs]
        groups["segments"] = [len(tape.segments) for tape in tapes]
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
            np.concatenate([placement.factors.ravel() for placement in placements], dtype=np.int32),
            np.concatenate([graph.slots["source"] for graph in graphs]),
            np.concatenate([tape.segments for tape in tapes]),
            np.concatenate([tape.instructions for tape in tapes]),
        )
        self._tiles = int(groups["tiles"].sum())
        self._doubles = {
            "rows": LANES * max(graph.num_rows for graph in graphs),
            "values": LANES * max(tape.registers for tape in tapes),
            "slopes": LANES * max(graph.differentiated + 1 for graph in graphs),
            "saved": LANES * max(tape.saved for tape in tapes),
        }
        self.scratch_bytes = 8 * sum(self._doubles.values())
        cost = sum(placement.cost * placement.tiles for placement in placements)
        self._seconds = COSTS.seconds_per_operation * cost

    def run(self, batch: Batch, table: Table, derivatives: bool) -> None:
        doubles = self._doubles if derivatives else self._doubles | {"saved": 0}
        given = (self._plan, tuple(table), tuple(batch), derivatives, self._tiles)

        def work(start: int, stop: int) -> None:
            scratch = tuple(threads.scratch(name, size) for name, size in doubles.items())
            _run(*given, scratch, new_lanes(), start, stop)

        seconds = self._seconds * batch.blocks * batch.width
        if not derivatives:
            seconds *= VALUE_SHARE_OF_TAPE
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
    derivatives: bool,
    num_tiles: int,
    scratch: tuple[Floats, ...],
    lanes: Ints,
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
