"""Runs every tile of the Pauli engine on a batch of points."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from wideqnn._arrays import Floats, starts_of
from wideqnn._backends.cpu.arguments import Region, unpack
from wideqnn._backends.cpu.costs import COSTS, VALUE_SHARE_OF_TAPE
from wideqnn._backends.cpu.executable import Loop, Slot, Stage
from wideqnn._backends.cpu.interpreter import run_tape, set_fixed_rows
from wideqnn._backends.cpu.lanes import LANES_SHAPE, gather, lane_indices, mark_unchanged
from wideqnn._backends.cpu.native import NativeTapes, call_native
from wideqnn._backends.cpu.tape import tape_of
from wideqnn._backends.cpu.vector import LANES, REGISTER_LANES
from wideqnn._backends.cpu.workspace import Workspace
from wideqnn._backends.protocol import Batch, Placement, Table
from wideqnn._compile.pauli.graph import Graph
from wideqnn._jit import inlined, int64, keep_loops_rolled, stack_array

_MOST_BLOCKS_IN_RUN = 8
_LANES_OF_RUN = (_MOST_BLOCKS_IN_RUN, *LANES_SHAPE)

# The tiles that share one tape. Each tile has `slots` factors and `differentiated` derivative rows.
# `native` is the address of the tape's machine code, or 0.
GROUP = np.dtype(
    [
        (name, np.int64)
        for name in (
            *("first_tile", "tiles", "first_factor", "first_slot", "slots", "differentiated"),
            *("first_segment", "segments", "first_instruction", "first_reversed", "registers"),
            *("result", "sign", "value_row", "derivative_row", "native"),
        )
    ]
)


class TapeExecutor:
    """The tapes for values alone, and those for derivatives, are each made on first use."""

    def __init__(self, placements: Sequence[Placement], workspace: Workspace) -> None:
        self._workspace = workspace
        self._placements = placements
        graphs: list[Graph] = [placement.recipe for placement in placements]
        # At most, each node keeps a register to the end.
        self.scratch_bytes = 8 * LANES * max(len(each.nodes) + 2 * each.num_rows for each in graphs)

    @cached_property
    def _for_values(self) -> "_Tapes":
        return _Tapes(self._placements, derivatives=False)

    @cached_property
    def _for_derivatives(self) -> "_Tapes":
        return _Tapes(self._placements, derivatives=True)

    def stage(self, batch: Batch, table: Table, derivatives: bool) -> Stage:
        return (self._for_derivatives if derivatives else self._for_values).stage(batch, table)

    def run(self, batch: Batch, table: Table, derivatives: bool) -> None:
        self.stage(batch, table, derivatives).run(self._workspace)


class _Tapes:
    """One call of compiled code runs all the placements, however many shapes they have."""

    def __init__(self, placements: Sequence[Placement], derivatives: bool) -> None:
        graphs: list[Graph] = [placement.recipe for placement in placements]
        tapes = [tape_of(graph, derivatives) for graph in graphs]
        groups = np.zeros(len(tapes), GROUP)
        for owners, fields in (
            (placements, ("tiles", "value_row", "derivative_row")),
            (tapes, ("registers", "result", "sign", "differentiated")),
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
            ("first_reversed", [len(tape.reversed) for tape in tapes]),
        ):
            groups[field] = starts_of(counts)[:-1]
        self._plan = (
            groups,
            np.concatenate([placement.factors.ravel() for placement in placements], dtype=np.int32),
            np.concatenate([graph.slots["source"] for graph in graphs]),
            np.concatenate([tape.segments for tape in tapes]),
            np.concatenate([tape.instructions for tape in tapes]),
            np.concatenate([tape.reversed for tape in tapes]),
        )
        self._tiles = int(groups["tiles"].sum())
        self._vectors = (
            max(graph.num_rows for graph in graphs),
            max(tape.differentiated + 1 for tape in tapes),
            max(tape.registers for tape in tapes),
        )
        self._doubles = LANES * sum(self._vectors)
        # A tile takes several blocks in turn, if that leaves enough tasks for the threads.
        self._blocks_in_run = min(max(self._tiles // 8, 1), _MOST_BLOCKS_IN_RUN)
        cost = sum(placement.cost * placement.tiles for placement in placements)
        share = 1 if derivatives else VALUE_SHARE_OF_TAPE
        self._seconds = COSTS.seconds_per_operation * cost * share
        self._natives = NativeTapes(graphs, groups["tiles"], derivatives, groups["native"])

    def stage(self, batch: Batch, table: Table) -> Stage:
        points = batch.blocks * batch.width
        scratch = Region(Slot.SCRATCH, (self._doubles,))
        sizes = (self._tiles, self._blocks_in_run, self._vectors)
        count_points = self._natives.count
        return Stage(
            _run,
            (self._plan, table, batch, sizes, scratch),
            -(-batch.blocks // self._blocks_in_run) * self._tiles,
            self._seconds * points,
            self._doubles,
            count_runs=lambda runs: count_points(runs * points),
        )


@inlined
def _scatter(vectors: Floats, count: int, width: int, tiles: int, rows: Floats) -> None:
    """Copy `count` vectors, whose lanes several tiles share, to rows, a tile at a time."""
    for tile in range(tiles):
        for row in range(count):
            for lane in range(width):
                value = vectors[np.uint64(row * LANES + tile * width + lane)]
                rows[np.uint64((tile * count + row) * width + lane)] = value


@Loop
def _run(packed: Any, addresses: int, start: int, stop: int) -> int:
    """Take the (run, tile) pairs start:stop. A run is `blocks_in_run` blocks.

    With few points, several tiles share the lanes.
    """
    keep_loops_rolled()
    plan, table, batch, (num_tiles, blocks_in_run, vectors), scratch = unpack(packed, addresses)
    lanes = stack_array(_LANES_OF_RUN)
    groups, factors, sources, segments, instructions, backward = plan
    buffer, members, inputs, width, height = batch
    rows = scratch[: vectors[0] * LANES]
    results = scratch[len(rows) :]
    registers = results[vectors[1] * LANES :]
    set_fixed_rows(rows)
    all_blocks = (members * inputs + width - 1) // width
    for run in range(start // num_tiles, (stop - 1) // num_tiles + 1):
        first_block = run * blocks_in_run
        blocks = min(blocks_in_run, all_blocks - first_block)
        for offset in range(blocks):
            lane_indices(members, inputs, first_block + offset, width, lanes[offset])
            if offset:
                mark_unchanged(lanes[offset - 1], lanes[offset])
        low = max(start - run * num_tiles, 0)
        high = min(stop - run * num_tiles, num_tiles)
        for index in range(len(groups)):
            group = groups[index]
            count = group.differentiated
            tape = (
                segments[group.first_segment : group.first_segment + group.segments],
                instructions[group.first_instruction :],
                backward[group.first_reversed :],
                group.registers,
                group.result,
                group.sign,
                count,
            )
            slot_sources = sources[group.first_slot : group.first_slot + group.slots]
            end = min(high - group.first_tile, group.tiles)
            for tile in range(max(low - group.first_tile, 0), end, LANES // width):
                tiles = min(LANES // width, end - tile)
                own_factors = factors[group.first_factor + tile * group.slots :]
                for offset in range(blocks):
                    gather(table, own_factors, slot_sources, lanes[offset], width, tiles, rows)
                    top = (first_block + offset) * height
                    value_rows = buffer[(top + group.value_row + tile) * width :]
                    slope_rows = buffer[(top + group.derivative_row + tile * count) * width :]
                    value = value_rows if width == LANES else results
                    slopes = slope_rows if width == LANES else results[LANES:]
                    address = group.native
                    if address:
                        for lane in range(0, tiles * width, REGISTER_LANES):
                            call_native(address, lane, rows, value, slopes)
                    else:
                        run_tape(tape, rows, registers, value, slopes)
                    if width < LANES:
                        _scatter(value, int64(1), width, tiles, value_rows)
                        _scatter(slopes, count, width, tiles, slope_rows)
    return 0
