"""Runs every tile of the Pauli engine on a batch of points."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from wideqnn._arrays import Array, Floats, Ints, starts_of
from wideqnn._backends.cpu import threads
from wideqnn._backends.cpu.costs import COSTS, VALUE_SHARE_OF_TAPE
from wideqnn._backends.cpu.interpreter import run_tape, set_fixed_rows
from wideqnn._backends.cpu.lanes import gather, lane_indices, mark_unchanged, new_lanes
from wideqnn._backends.cpu.native import NativeTapes, call_native
from wideqnn._backends.cpu.tape import tape_of
from wideqnn._backends.cpu.vector import LANES, REGISTER_LANES
from wideqnn._backends.cpu.workspace import Workspace
from wideqnn._backends.protocol import Batch, Placement, Table
from wideqnn._compile.pauli.graph import Graph
from wideqnn._jit import hot, inlined, int64, keep_loops_rolled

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
        return _Tapes(self._placements, self._workspace, derivatives=False)

    @cached_property
    def _for_derivatives(self) -> "_Tapes":
        return _Tapes(self._placements, self._workspace, derivatives=True)

    def run(self, batch: Batch, table: Table, derivatives: bool) -> None:
        (self._for_derivatives if derivatives else self._for_values).run(batch, table)


class _Tapes:
    """One call of compiled code runs all the placements, however many shapes they have."""

    def __init__(
        self, placements: Sequence[Placement], workspace: Workspace, derivatives: bool
    ) -> None:
        self._workspace = workspace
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
        self._blocks_in_run = min(max(self._tiles // 8, 1), 8)
        cost = sum(placement.cost * placement.tiles for placement in placements)
        share = 1 if derivatives else VALUE_SHARE_OF_TAPE
        self._seconds = COSTS.seconds_per_operation * cost * share
        self._natives = NativeTapes(graphs, groups["tiles"], derivatives, groups["native"])

    def run(self, batch: Batch, table: Table) -> None:
        blocks = batch.blocks
        points = blocks * batch.width
        self._natives.count(points)
        given = (self._plan, tuple(table), tuple(batch), self._tiles, self._vectors)
        in_run = self._blocks_in_run

        def work(start: int, stop: int) -> None:
            scratch = self._workspace.array("tape", self._doubles)
            _run(*given, scratch, new_lanes(in_run), start, stop)

        threads.split(work, -(-blocks // in_run) * self._tiles, self._seconds * points)


@inlined
def _scatter(vectors: Floats, count: int, width: int, tiles: int, rows: Floats) -> None:
    """Copy `count` vectors, whose lanes several tiles share, to rows, a tile at a time."""
    for tile in range(tiles):
        for row in range(count):
            for lane in range(width):
                value = vectors[np.uint64(row * LANES + tile * width + lane)]
                rows[np.uint64((tile * count + row) * width + lane)] = value


@hot
def _run(
    plan: tuple[Array, ...],
    table: tuple[Floats, int, Ints, Ints],
    batch: tuple[Floats, int, int, int, int],
    num_tiles: int,
    vectors: tuple[int, int, int],
    scratch: Floats,
    lanes: Ints,
    start: int,
    stop: int,
) -> None:
    """Take the (run, tile) pairs start:stop. A run is as many blocks as `lanes` has room for.

    With few points, several tiles share the lanes.
    """
    keep_loops_rolled()
    groups, factors, sources, segments, instructions, backward = plan
    buffer, members, inputs, width, height = batch
    rows = scratch[: vectors[0] * LANES]
    results = scratch[len(rows) :]
    registers = results[vectors[1] * LANES :]
    set_fixed_rows(rows)
    all_blocks = (members * inputs + width - 1) // width
    for run in range(start // num_tiles, (stop - 1) // num_tiles + 1):
        first_block = run * len(lanes)
        blocks = min(len(lanes), all_blocks - first_block)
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
