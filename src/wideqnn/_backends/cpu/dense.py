"""Runs the tiles of one dense recipe on a batch of points."""

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._backends import threads
from wideqnn._backends.cpu.costs import COSTS, VALUE_SHARE_OF_DENSE
from wideqnn._backends.cpu.dense_large import LargeRun
from wideqnn._backends.cpu.dense_layout import row_of
from wideqnn._backends.cpu.dense_small import SmallDenseExecutor, load_coefficients
from wideqnn._backends.cpu.lanes import new_lanes
from wideqnn._backends.cpu.workspace import Workspace
from wideqnn._backends.protocol import Batch, Executor, Placement, Table
from wideqnn._compile.dense.recipe import BYTES_PER_AMPLITUDE, DenseRecipe
from wideqnn._compile.dense.recomputation import backward_stretches
from wideqnn._compile.factors import Factors


def dense_executor(
    placement: Placement, factors: Factors, workspace: Workspace, dtype: type[np.floating]
) -> Executor:
    """A `dtype` of float32 is used where it pays: for states that are not tiny, and have no noise."""
    recipe: DenseRecipe = placement.recipe
    if recipe.is_density or recipe.bits <= COSTS.dense.small_bits:
        dtype = np.float64
    if recipe.is_one_block and not recipe.is_density:
        return SmallDenseExecutor(placement, workspace, dtype)
    return DenseExecutor(placement, factors, workspace, dtype)


class DenseExecutor:
    """Runs states of any size, one at a time and a pass at a time."""

    def __init__(
        self,
        placement: Placement,
        factors: Factors,
        workspace: Workspace,
        dtype: type[np.floating] = np.float64,
    ) -> None:
        recipe: DenseRecipe = placement.recipe
        self._dtype = dtype
        self._placement = placement
        self._recipe = recipe
        self._workspace = workspace
        self._factors = placement.factors.astype(np.int32)
        self._sources = recipe.slots["source"].copy()
        self._seconds = COSTS.seconds_per_operation * placement.cost * placement.tiles
        self._stretches = backward_stretches(recipe, placement.factors, factors)
        self.scratch_bytes = BYTES_PER_AMPLITUDE << max(recipe.bits, COSTS.dense.small_bits + 3)

    def run(self, batch: Batch, table: Table, derivatives: bool) -> None:
        seconds = self._seconds * batch.points * (1 if derivatives else VALUE_SHARE_OF_DENSE)
        count = self._placement.tiles * batch.points
        is_shared = LargeRun.is_shared(self._recipe, count)
        seconds_to_share = seconds / count if is_shared else 0.0

        def work(start: int, stop: int) -> None:
            for index in range(start, stop):
                tile, point = divmod(index, batch.points)
                run = self._start(batch, table, tile, point, seconds_to_share)
                self._store(run, batch, derivatives, tile, point)

        threads.split(work, count, 0.0 if is_shared else seconds)

    def probabilities(self, batch: Batch, table: Table, point: int) -> Floats:
        """The probability of each stored basis state, in the first tile."""
        return self._start(batch, table, 0, point, 0.0).probabilities()

    def _start(self, batch: Batch, table: Table, tile: int, point: int, seconds: float) -> LargeRun:
        recipe = self._recipe
        factors = (self._factors[tile], self._sources)
        block, lane = divmod(point, batch.width)
        rows = self._workspace.array("rows", row_of.py_func(len(recipe.slots)))
        lanes = new_lanes()
        load_coefficients(tuple(table), tuple(batch), *factors, block, recipe.angles, lanes, rows)
        start = (tuple(table), factors, lanes, lane)
        return LargeRun(recipe, self._workspace, self._dtype, (rows, lane, 0), start, seconds)

    def _store(self, run: LargeRun, batch: Batch, derivatives: bool, tile: int, point: int) -> None:
        block, lane = divmod(point, batch.width)
        column = batch.buffer[block * batch.height * batch.width + lane :: batch.width]
        column[self._placement.value_row + tile] = run.value()
        if derivatives and (count := self._recipe.differentiated):
            first = self._placement.derivative_row + tile * count
            column[first : first + count] = run.derivatives(self._stretches)
