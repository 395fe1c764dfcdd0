"""Whole states of a small circuit, in the standard basis."""

from functools import cache, partial

import numpy as np

from wideqnn._arrays import Array, Floats, Ints
from wideqnn._backends import threads
from wideqnn._backends.cpu.costs import COSTS, VALUE_SHARE_OF_DENSE
from wideqnn._backends.cpu.dense_ends import amplitude_at, clear, prepare, set_amplitude
from wideqnn._backends.cpu.dense_gates import apply_gates
from wideqnn._backends.cpu.dense_layout import Arrays
from wideqnn._backends.cpu.dense_small import SmallRuns, load_coefficients, reduce_lanes
from wideqnn._backends.cpu.workspace import Workspace
from wideqnn._backends.protocol import Batch, Placement, Table
from wideqnn._compile.dense.basis import StoredBasis
from wideqnn._compile.dense.recipe import DenseRecipe
from wideqnn._jit import hot, int64


class CpuStates:
    """For a recipe of one block."""

    def __init__(self, placement: Placement, basis: StoredBasis, workspace: Workspace) -> None:
        self._recipe: DenseRecipe = placement.recipe
        self._tile = (placement.factors[0].astype(np.int32), self._recipe.slots["source"].copy())
        self._basis = tuple(basis)
        self._runs = cache(partial(SmallRuns, self._recipe, workspace, np.float64))
        self._seconds = COSTS.seconds_per_operation * placement.cost

    def run(
        self, batch: Batch, table: Table, starts: Array, finals: Array, adjoints: Array | None
    ) -> None:
        recipe = self._recipe
        runs = self._runs(batch.width)
        circuit = (recipe.gates, recipe.preparations)
        layout = (runs.pad, runs.vectors, recipe.angles, recipe.differentiated)
        derivatives = adjoints is not None
        ends = (np.ascontiguousarray(starts), finals, finals if adjoints is None else adjoints)
        given = (circuit, self._tile, tuple(table), tuple(batch), layout, self._basis, ends)

        def work(start: int, stop: int) -> None:
            _run(*given, derivatives, runs.scratch(), start, stop)

        seconds = self._seconds * batch.points * (1 if derivatives else VALUE_SHARE_OF_DENSE)
        threads.split(work, runs.count(batch), seconds)


@hot
def _run(
    circuit: tuple[Array, Array],
    tile: tuple[Ints, Ints],
    table: tuple[Floats, int, Ints, Ints],
    batch: tuple[Floats, int, int, int, int],
    layout: tuple[int, ...],
    basis: tuple[Ints, Ints, Array],
    ends: tuple[Array, Array, Array],
    backward: bool,
    scratch: tuple[Arrays, Floats, Ints, Ints],
    start: int,
    stop: int,
) -> None:
    gates, preparations = circuit
    pad, vectors, angles, differentiated = layout
    at_start, at_end, phases = basis
    starts, finals, adjoints = ends
    arrays, rows, lanes, steps = scratch
    state, adjoint, slopes, gate_table = arrays
    buffer, members, inputs, width, height = batch
    zero = int64(0)
    for run in range(start, stop):
        block, lane = divmod(run << pad, width)
        if run == start or lane == 0:
            load_coefficients(table, batch, tile[0], tile[1], block, angles, lanes, rows)
        count = min(1 << pad, members * inputs - (run << pad))
        point = (rows, lane, pad)
        clear(state, zero, 2 * vectors)
        place = block * height * width + lane
        for offset in range(count):
            buffer[place + offset] = 0.0
        if backward:
            clear(adjoint, zero, 2 * vectors)
            for offset in range(count):
                final = finals[(run << pad) + offset]
                of_final = adjoints[(run << pad) + offset]
                for index in range(len(at_end)):
                    stored = (at_end[index] << pad) + offset
                    phase = phases[index]
                    set_amplitude(state, stored, final[index] * phase)
                    set_amplitude(adjoint, stored, of_final[index] * phase)
            clear(slopes, zero, differentiated)
            apply_gates(gates, point, zero, arrays, steps)
            reduce_lanes(slopes, differentiated, pad, count, buffer, place + width, width)
            continue
        prepare(preparations, table, tile, lanes, lane, count, pad, state)
        for offset in range(count if len(starts) else 0):
            for index, amplitude in enumerate(starts[lanes[2, lane + offset]]):
                set_amplitude(state, (at_start[index] << pad) + offset, amplitude)
        apply_gates(gates, point, zero, (state, adjoint[:0], slopes, gate_table), steps)
        for offset in range(count):
            final = finals[(run << pad) + offset]
            for index in range(len(at_end)):
                stored = (at_end[index] << pad) + offset
                final[index] = amplitude_at(state, stored) * phases[index].conjugate()
