"""Runs the tiles of one dense recipe on a batch of points."""

from collections.abc import Iterator

import numpy as np

from wideqnn._arrays import Array, Floats, Ints
from wideqnn._backends.cpu import threads
from wideqnn._backends.cpu.batch import (
    SECONDS_PER_OPERATION,
    Batch,
    Placement,
    gather,
    lane_indices,
)
from wideqnn._backends.cpu.dense_ends import clear, halve_angles, observe, observe_density, prepare
from wideqnn._backends.cpu.dense_gates import (
    CHANNEL,
    HALF,
    POINT_LANE_BITS,
    TABLE_SIZE,
    Point,
    apply_gates,
    row_of,
    sweep,
)
from wideqnn._backends.cpu.vector import LANES, load, total
from wideqnn._compile.dense.recipe import DenseRecipe
from wideqnn._compile.dense.schedule import BLOCK_BITS
from wideqnn._compile.factors import Table
from wideqnn._jit import hot, int64

_BLOCK_VECTORS = 1 << (BLOCK_BITS - 3)
_KEPT_WEIGHTS = 1 << 18  # an observable's weights are kept between points up to this many
_SHARED_BITS = 20  # from here on, threads share one state instead of taking one each
_CHUNKS = 32  # of a pass; fixed, so that sums do not depend on the number of threads
_MOST_GAIN = 1e3  # by which undoing channels may amplify rounding errors
_NOTHING = np.empty(0)


class DenseExecutor:
    def __init__(self, placement: Placement) -> None:
        self._placement = placement
        self._recipe: DenseRecipe = placement.recipe
        self._factors = placement.factors.astype(np.int32)
        self._sources = self._recipe.slots["source"].copy()
        self.seconds = SECONDS_PER_OPERATION * self._recipe.cost * len(self._factors)

    def run(self, batch: Batch, table: Table, derivatives: bool) -> None:
        recipe = self._recipe
        points = batch.members * batch.inputs
        seconds = self.seconds * points / LANES * (1 if derivatives else 0.3)
        derivatives = derivatives and recipe.differentiated > 0
        if recipe.bits <= BLOCK_BITS and not recipe.is_density:
            self._run_small(batch, table, derivatives, seconds)
            return
        count = len(self._factors) * points
        share = recipe.bits >= _SHARED_BITS or count == 1

        def work(start: int, stop: int) -> None:
            for tile, point in (divmod(index, points) for index in range(start, stop)):
                self._run_large(batch, table, derivatives, tile, point, seconds / count * share)

        threads.split(work, count, seconds * (not share))

    def _run_small(self, batch: Batch, table: Table, derivatives: bool, seconds: float) -> None:
        """Whole states in cache, with no return to Python between points."""
        recipe = self._recipe
        placement = self._placement
        pad, vectors = lane_layout(recipe, batch)
        kept = vectors * HALF if vectors * HALF * len(recipe.term_groups) <= _KEPT_WEIGHTS else 0
        sizes = scratch_sizes(recipe, vectors) | {
            "weights": max(kept * len(recipe.term_groups), vectors * HALF)
        }
        circuit = (recipe.gates, recipe.preparations, recipe.term_groups, recipe.term_factors)
        differentiated = recipe.differentiated * derivatives
        layout = (
            pad,
            vectors,
            kept,
            recipe.angles,
            differentiated,
            placement.value_row,
            placement.derivative_row,
        )

        def work(start: int, stop: int) -> None:
            scratch = tuple(threads.scratch(name, size) for name, size in sizes.items())
            indices = (np.empty((4, LANES + 1), np.int64), np.empty(64, np.int64))
            tiles = (self._factors, self._sources)
            _run_small(
                circuit, tiles, tuple(table), tuple(batch), layout, scratch, indices, start, stop
            )

        runs = -(-batch.members * batch.inputs // (1 << pad))
        threads.split(work, len(self._factors) * runs, seconds)

    def probabilities(self, batch: Batch, table: Table, point: int) -> Floats:
        """Of each stored basis state, in the first tile."""
        return self._start(batch, table, 0, point, 0.0).probabilities()

    def _start(
        self, batch: Batch, table: Table, tile: int, point: int, seconds: float
    ) -> "_LargeRun":
        recipe = self._recipe
        factors = (self._factors[tile], self._sources)
        block, lane = divmod(point, batch.width)
        rows = threads.scratch("rows", row_of.py_func(len(recipe.slots)))
        lanes = np.empty((4, LANES + 1), np.int64)
        load_coefficients(tuple(table), tuple(batch), *factors, block, recipe.angles, lanes, rows)
        return _LargeRun(recipe, (rows, lane, 0), (tuple(table), factors, lanes, lane), seconds)

    def _run_large(
        self, batch: Batch, table: Table, derivatives: bool, tile: int, point: int, seconds: float
    ) -> None:
        recipe = self._recipe
        placement = self._placement
        run = self._start(batch, table, tile, point, seconds)
        block, lane = divmod(point, batch.width)
        column = batch.buffer[block * batch.height * batch.width + lane :: batch.width]
        column[placement.value_row + tile] = run.value()
        if derivatives:
            first = placement.derivative_row + tile * recipe.differentiated
            column[first : first + recipe.differentiated] = run.derivatives()


def lane_layout(recipe: DenseRecipe, batch: Batch) -> tuple[int, int]:
    """How many of the lane bits number points, and how many vectors a state then takes."""
    pad = 3 if recipe.bits <= POINT_LANE_BITS and batch.width > 2 else 0
    return pad, 1 << max(recipe.bits + pad - 3, 0)


def scratch_sizes(recipe: DenseRecipe, vectors: int) -> dict[str, int]:
    return {
        "state": vectors * LANES,
        "adjoint": vectors * LANES,
        "rows": row_of.py_func(len(recipe.slots)),
        "slopes": recipe.differentiated * LANES,
        "gate table": TABLE_SIZE,
    }


def recomputations(channels: Ints, shrinks: Floats) -> Iterator[int]:
    """The gates, last first and 0 at the end, before which the state is to be found afresh."""
    gain = 1.0
    for start, shrink in zip(channels[::-1].tolist(), shrinks[::-1].tolist(), strict=True):
        gain /= max(shrink, 1e-300)
        if gain > _MOST_GAIN:
            gain = 1.0
            yield start
    yield 0


class _LargeRun:
    """One point of one tile, a pass at a time. Threads share each pass if `seconds` is not 0."""

    def __init__(
        self, recipe: DenseRecipe, point: Point, start: tuple[object, ...], seconds: float
    ) -> None:
        self._recipe = recipe
        self._point = point
        self._start = start
        self._vectors = 1 << max(recipe.bits - 3, 0)
        self._state, self._adjoint = (
            threads.scratch(name, self._vectors * LANES) for name in ("state", "adjoint")
        )
        self._chunks = min(max(self._vectors // _BLOCK_VECTORS // 2, 1), _CHUNKS)
        self._slopes = np.zeros((self._chunks, recipe.differentiated * LANES))
        self._seconds = seconds / (len(recipe.passes) + 2) / 2

    def value(self) -> float:
        recipe = self._recipe
        self._evolve(len(recipe.gates))
        observable = (recipe.term_groups, recipe.term_factors)
        if recipe.is_density:
            self._clear(self._adjoint)
            scratch = np.empty(1 << recipe.bits // 2), threads.scratch("gate table", TABLE_SIZE)
            return float(
                observe_density(
                    observable, self._point, recipe.bits // 2, self._state, self._adjoint, *scratch
                )
            )
        values = np.empty(self._vectors // _BLOCK_VECTORS)

        def work(start: int, stop: int) -> None:
            weights = threads.scratch("weights", _BLOCK_VECTORS * HALF)
            table = threads.scratch("gate table", TABLE_SIZE)
            for strip in range(start, stop):
                vectors = strip * _BLOCK_VECTORS, (strip + 1) * _BLOCK_VECTORS
                observe(
                    observable,
                    self._point,
                    *vectors,
                    self._state,
                    self._adjoint,
                    weights,
                    0,
                    False,
                    table,
                )
                values[strip] = table[:LANES].sum()

        threads.split(work, len(values), self._seconds)
        return float(values.sum())

    def probabilities(self) -> Floats:
        self._evolve(len(self._recipe.gates))
        parts = self._state[: self._vectors * LANES].reshape(-1, 2, HALF)
        bits = self._recipe.bits
        if not self._recipe.is_density:
            return np.square(parts).sum(axis=1).ravel()[: 1 << bits]
        diagonal = np.arange(1 << bits // 2) * ((1 << bits // 2) + 1)
        return np.maximum(parts[diagonal // HALF, 0, diagonal % HALF], 0)

    def derivatives(self) -> Floats:
        """After `value`. The state is run backward beside the adjoint, and recomputed from the start
        wherever undoing more noise would cost precision."""
        first = int(np.argmax(self._recipe.gates["varies"]))
        stop = len(self._recipe.gates)
        for start in self._recomputations():
            self._sweep(start, stop, backward=True)
            if start <= first:
                break
            self._evolve(stop := start)
        return self._slopes.reshape(self._chunks, -1, LANES).sum(axis=(0, 2))

    def _recomputations(self) -> Iterator[int]:
        gates = self._recipe.gates
        (rows, lane, _) = self._point
        units = np.flatnonzero(gates["kind"] == CHANNEL).reshape(-1, 3)
        shrinks = np.abs(rows[row_of.py_func(gates["slot"][units]) + lane]).min(axis=1)
        return recomputations(units[:, 0], shrinks)

    def _clear(self, array: Floats) -> None:
        threads.split(
            lambda start, stop: clear(array, start, stop), self._vectors, self._seconds / 8
        )

    def _evolve(self, stop: int) -> None:
        self._clear(self._state)
        prepare(self._recipe.preparations, *self._start, 1, 0, self._state)
        self._sweep(0, stop, backward=False)

    def _sweep(self, start: int, stop: int, backward: bool) -> None:
        for own in self._recipe.passes[:: -1 if backward else 1]:
            if len(gates := self._recipe.gates[max(own.start, start) : min(own.stop, stop)]):
                self._pass(gates, own.offsets, own.cosets, backward)

    def _pass(self, gates: Array, offsets: Ints, cosets: int, backward: bool) -> None:
        count = 1 << cosets.bit_count()
        whole = (self._state, self._adjoint)

        def work(start: int, stop: int) -> None:
            block = tuple(
                threads.scratch(name, _BLOCK_VECTORS * LANES) for name in ("block", "adjoint block")
            )
            block = block if backward else (block[0], _NOTHING)
            scratch = (threads.scratch("gate table", TABLE_SIZE), np.empty(64, np.int64))
            for chunk in range(start, stop):
                span = chunk * count // self._chunks, (chunk + 1) * count // self._chunks
                sweep(
                    gates,
                    self._point,
                    offsets,
                    cosets,
                    *span,
                    whole,
                    block,
                    self._slopes[chunk],
                    *scratch,
                )

        threads.split(work, self._chunks, self._seconds)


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
    """Runs start:stop. A run is one tile at one point, or at 8 if they are the lanes."""
    (gates, preparations, groups, term_factors) = circuit
    (factors, sources) = tiles
    pad, vectors, kept, angles, differentiated, value_row, derivative_row = layout
    state, adjoint, rows, slopes, gate_table, weights = scratch
    (buffer, members, inputs, width, height) = batch
    (lanes, steps) = indices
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
