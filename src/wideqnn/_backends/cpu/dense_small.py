"""Dense states that fit in cache, run whole with no return to Python between points."""

from typing import Any

import numpy as np

from wideqnn._arrays import Array, Floats, Ints
from wideqnn._backends.cpu.arguments import unpack
from wideqnn._backends.cpu.costs import COSTS, MOST_BITS_SIDE_BY_SIDE, VALUE_SHARE_OF_DENSE
from wideqnn._backends.cpu.dense_ends import STRIP, clear, halve_angles, observe, prepare
from wideqnn._backends.cpu.dense_gates import apply_gates
from wideqnn._backends.cpu.dense_layout import (
    STEPS_SHAPE,
    TABLE_SIZE,
    Arrays,
    adjoint_scratch,
    new_steps,
    row_of,
)
from wideqnn._backends.cpu.executable import Allocator, Loop, Slot, Stage
from wideqnn._backends.cpu.lanes import LANES_SHAPE, gather, lane_indices
from wideqnn._backends.cpu.registers import lane_bits, lane_bits_of, read
from wideqnn._backends.cpu.vector import LANES, total
from wideqnn._backends.cpu.workspace import Workspace
from wideqnn._backends.protocol import Batch, Placement, Table
from wideqnn._compile.dense.passes import DenseCircuit
from wideqnn._compile.dense.recipe import BYTES_PER_AMPLITUDE, DenseRecipe
from wideqnn._jit import hot, int64, keep_loops_rolled, stack_array

_KEPT_WEIGHTS = 1 << 18  # an observable's weights are kept between points up to this many


class SmallRuns:
    """How the states of one recipe lie in memory, for blocks of `width` points."""

    def __init__(
        self, recipe: DenseCircuit, workspace: Workspace, dtype: type[np.floating], width: int
    ) -> None:
        self.workspace = workspace
        bits = lane_bits_of(dtype)
        if recipe.bits <= COSTS.dense.small_bits:
            has_points_in_lanes = width > 2
        else:
            has_points_in_lanes = recipe.bits <= MOST_BITS_SIDE_BY_SIDE and width >= 1 << bits
        self.pad = bits * has_points_in_lanes
        self.vectors = 1 << max(recipe.bits + self.pad - bits, 0)
        self.amplitudes = self.vectors << bits
        self._dtype = dtype
        self._state_doubles = self.vectors * LANES
        self._slope_doubles = recipe.differentiated * LANES
        self._row_doubles = row_of.py_func(len(recipe.slots))

    def count(self, batch: Batch) -> int:
        """The runs for one tile."""
        return -(-batch.points // (1 << self.pad))

    def arrays_in(self, memory: Workspace | Allocator) -> tuple[Arrays, Floats]:
        """The arrays, and the coefficient rows."""
        arrays = (
            memory.array("state", self._state_doubles, self._dtype),
            adjoint_scratch(memory, "adjoint", self._state_doubles, self._dtype),
            memory.array("slopes", self._slope_doubles, self._dtype),
            memory.array("gate table", TABLE_SIZE, self._dtype),
        )
        return arrays, memory.array("rows", self._row_doubles)

    def scratch(self) -> tuple[Arrays, Floats, Ints]:
        """This thread's arrays, coefficient rows and steps."""
        return *self.arrays_in(self.workspace), new_steps()


class SmallDenseExecutor:
    """For a recipe of one block, with no noise."""

    def __init__(
        self, placement: Placement, workspace: Workspace, dtype: type[np.floating]
    ) -> None:
        recipe: DenseRecipe = placement.recipe
        self._placement = placement
        self._workspace = workspace
        self._dtype = dtype
        self._tiles = (placement.factors.astype(np.int32), recipe.slots["source"].copy())
        side_by_side = lane_bits_of(np.float64) * (recipe.bits <= MOST_BITS_SIDE_BY_SIDE)
        bits = max(recipe.bits + side_by_side, COSTS.dense.small_bits + 3)
        self.scratch_bytes = BYTES_PER_AMPLITUDE << bits

    def stage(self, batch: Batch, table: Table, derivatives: bool) -> Stage:
        placement = self._placement
        recipe: DenseRecipe = placement.recipe
        runs = SmallRuns(recipe, self._workspace, self._dtype, batch.width)
        groups = len(recipe.term_groups)
        kept = runs.amplitudes if runs.amplitudes * groups <= _KEPT_WEIGHTS else 0
        circuit = (recipe.gates, recipe.preparations, recipe.term_groups, recipe.term_factors)
        rows = (recipe.differentiated * derivatives, placement.value_row, placement.derivative_row)
        layout = (runs.pad, runs.vectors, kept, recipe.angles, *rows)
        scratch = Allocator(Slot.SCRATCH)
        arrays = runs.arrays_in(scratch)
        weights = scratch.region(STRIP + max(kept * groups, runs.amplitudes))
        operations = placement.cost * placement.tiles * batch.points
        return Stage(
            _run_small,
            (circuit, self._tiles, table, batch, layout, arrays, weights),
            placement.tiles * runs.count(batch),
            COSTS.seconds_per_operation * operations * (1 if derivatives else VALUE_SHARE_OF_DENSE),
            scratch.doubles,
        )

    def run(self, batch: Batch, table: Table, derivatives: bool) -> None:
        self.stage(batch, table, derivatives).run(self._workspace)


@hot
def load_coefficients(
    table: tuple[Floats, int, Ints, Ints],
    batch: tuple[Floats, int, int, int, int],
    factors: Ints,
    sources: Ints,
    block: int,
    angles: int,
    lanes: Ints,
    rows: Floats,
) -> None:
    """The coefficients of one tile for one block of points."""
    _, members, inputs, width, _ = batch
    lane_indices(members, inputs, block, width, lanes)
    gather(table, factors, sources, lanes, width, int64(1), rows)
    halve_angles(rows, angles)


@Loop
def _run_small(packed: Any, addresses: int, start: int, stop: int) -> int:
    """Runs start:stop. A run is one tile at one point, or at several if they are the lanes."""
    circuit, tiles, table, batch, layout, (arrays, rows), weights = unpack(packed, addresses)
    lanes = stack_array(LANES_SHAPE)
    steps = stack_array(STEPS_SHAPE)
    gates, preparations, groups, term_factors = circuit
    factors, sources = tiles
    pad, vectors, kept, angles, differentiated, value_row, derivative_row = layout
    state, adjoint, slopes, gate_table = arrays
    buffer, members, inputs, width, height = batch
    runs = (members * inputs + (1 << pad) - 1) >> pad
    zero = int64(0)
    for run in range(start, stop):
        tile = run // runs
        first = run % runs << pad
        block = first // width
        lane = first % width
        if run == start or lane == 0:
            load_coefficients(table, batch, factors[tile], sources, block, angles, lanes, rows)
        count = min(1 << pad, width - lane)
        point = (rows, lane, pad)
        clear(state, zero, 2 * vectors)
        prepare(preparations, table, (factors[tile], sources), lanes, lane, count, pad, state)
        apply_gates(gates, point, zero, (state, adjoint[:0], slopes, gate_table), steps)
        known = kept > 0 and run > start and first > 0
        observe((groups, term_factors), point, zero, vectors, arrays, weights, kept, known)
        place = block * height * width + lane
        reduce_lanes(
            gate_table, int64(1), pad, count, buffer, place + (value_row + tile) * width, width
        )
        if differentiated:
            clear(slopes, zero, differentiated)
            apply_gates(gates, point, zero, arrays, steps)
            reduce_lanes(
                slopes,
                differentiated,
                pad,
                count,
                buffer,
                place + (derivative_row + tile * differentiated) * width,
                width,
            )
    return 0


@hot
def reduce_lanes(
    registers: Array, rows: int, pad: int, count: int, buffer: Floats, start: int, width: int
) -> None:
    """Sum each register over the lanes that belong to one point, into rows of the buffer."""
    keep_loops_rolled()
    bits = lane_bits(registers)
    for row in range(rows):
        if pad:
            for lane in range(count):
                value = registers[np.uint64((row << bits) + lane)]
                buffer[np.uint64(start + row * width + lane)] = value
        else:
            buffer[start + row * width] = total(read(registers, row << bits))
