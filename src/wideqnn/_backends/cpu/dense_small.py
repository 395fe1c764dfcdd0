"""Dense states that fit in cache, run whole with no return to Python between points."""

from wideqnn._arrays import Array, Floats, Ints
from wideqnn._backends.cpu import threads
from wideqnn._backends.cpu.costs import COSTS
from wideqnn._backends.cpu.dense_ends import clear, halve_angles, observe, prepare
from wideqnn._backends.cpu.dense_gates import (
    HALF,
    LANE_BITS,
    TABLE_SIZE,
    apply_gates,
    new_steps,
    row_of,
)
from wideqnn._backends.cpu.lanes import gather, lane_indices, new_lanes
from wideqnn._backends.cpu.vector import LANES, load, total
from wideqnn._backends.protocol import Batch, Placement, Table
from wideqnn._compile.dense.recipe import DenseRecipe
from wideqnn._jit import hot, int64

_KEPT_WEIGHTS = 1 << 18  # an observable's weights are kept between points up to this many


def run_small(
    placement: Placement,
    tiles: tuple[Ints, Ints],
    batch: Batch,
    table: Table,
    derivatives: bool,
    seconds: float,
) -> None:
    """`tiles` has each tile's factors, and the sources of the slots."""
    recipe: DenseRecipe = placement.recipe
    pad, vectors = lane_layout(recipe, batch)
    groups = len(recipe.term_groups)
    kept = vectors * HALF if vectors * HALF * groups <= _KEPT_WEIGHTS else 0
    sizes = scratch_sizes(recipe, vectors) | {"weights": max(kept * groups, vectors * HALF)}
    circuit = (recipe.gates, recipe.preparations, recipe.term_groups, recipe.term_factors)
    rows = (placement.value_row, placement.derivative_row)
    layout = (pad, vectors, kept, recipe.angles, recipe.differentiated * derivatives, *rows)
    given = (circuit, tiles, tuple(table), tuple(batch), layout)

    def work(start: int, stop: int) -> None:
        scratch = tuple(threads.scratch(name, size) for name, size in sizes.items())
        _run_small(*given, scratch, (new_lanes(), new_steps()), start, stop)

    runs = -(-batch.points // (1 << pad))
    threads.split(work, placement.tiles * runs, seconds)


def lane_layout(recipe: DenseRecipe, batch: Batch) -> tuple[int, int]:
    """How many of the lane bits number points, and how many vectors a state then takes."""
    pad = LANE_BITS if recipe.bits <= COSTS.dense.small_bits and batch.width > 2 else 0
    return pad, 1 << max(recipe.bits + pad - LANE_BITS, 0)


def scratch_sizes(recipe: DenseRecipe, vectors: int) -> dict[str, int]:
    return {
        "state": vectors * LANES,
        "adjoint": vectors * LANES,
        "rows": row_of.py_func(len(recipe.slots)),
        "slopes": recipe.differentiated * LANES,
        "gate table": TABLE_SIZE,
    }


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


@hot
def _run_small(
    circuit: tuple[Array, Array, Array, Array],
    tiles: tuple[Ints, Ints],
    table: tuple[Floats, int, Ints, Ints],
    batch: tuple[Floats, int, int, int, int],
    layout: tuple[int, ...],
    scratch: tuple[Floats, ...],
    indices: tuple[Ints, Ints],
    start: int,
    stop: int,
) -> None:
    """Runs start:stop. A run is one tile at one point, or at HALF if they are the lanes."""
    gates, preparations, groups, term_factors = circuit
    factors, sources = tiles
    pad, vectors, kept, angles, differentiated, value_row, derivative_row = layout
    state, adjoint, rows, slopes, gate_table, weights = scratch
    buffer, members, inputs, width, height = batch
    lanes, steps = indices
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
        clear(state, zero, vectors)
        prepare(preparations, table, (factors[tile], sources), lanes, lane, count, pad, state)
        apply_gates(gates, point, zero, state, adjoint[:0], slopes, gate_table, steps)
        known = kept > 0 and run > start and first > 0
        observe(
            (groups, term_factors),
            point,
            zero,
            vectors,
            state,
            adjoint,
            weights,
            kept,
            known,
            gate_table,
        )
        place = block * height * width + lane
        reduce_lanes(
            gate_table, int64(1), pad, count, buffer, place + (value_row + tile) * width, width
        )
        if differentiated:
            clear(slopes, zero, differentiated)
            apply_gates(gates, point, zero, state, adjoint, slopes, gate_table, steps)
            reduce_lanes(
                slopes,
                differentiated,
                pad,
                count,
                buffer,
                place + (derivative_row + tile * differentiated) * width,
                width,
            )


@hot
def reduce_lanes(
    vectors: Floats, rows: int, pad: int, count: int, buffer: Floats, start: int, width: int
) -> None:
    """Sum each vector over the lanes that belong to one point, into rows of the buffer."""
    for row in range(rows):
        if pad:
            for lane in range(count):
                buffer[start + row * width + lane] = (
                    vectors[row * LANES + lane] + vectors[row * LANES + HALF + lane]
                )
        else:
            buffer[start + row * width] = total(load(vectors, row * LANES))
