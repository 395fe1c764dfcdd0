"""Runs dense tiles on the GPU: in one launch if a state is one block, and else a launch a pass."""

from typing import Any

import numpy as np

from wideqnn._arrays import Array
from wideqnn._backends.cuda import dense_steps
from wideqnn._backends.cuda.dense_steps import MOST_THREADS, STEP, Action
from wideqnn._backends.cuda.runtime import BLOCK, cupy, free_bytes, upload
from wideqnn._backends.cuda.tables import table_arguments
from wideqnn._backends.protocol import Batch, Placement, Table
from wideqnn._compile.dense.recipe import BYTES_PER_AMPLITUDE, DenseRecipe
from wideqnn._compile.dense.recomputation import backward_stretches
from wideqnn._compile.factors import Factors

_AMPLITUDES_PER_THREAD = 8
_MOST_BYTES = 1 << 31  # of runs side by side; that is enough to keep a GPU busy
Step = tuple[Action, int, int]


class UploadedSteps:
    def __init__(self, listed: list[Step]) -> None:
        self.listed = listed
        self.uploaded = upload(np.array(listed, STEP))


class CudaDense:
    def __init__(self, placement: Placement, factors: Factors) -> None:
        recipe: DenseRecipe = placement.recipe
        self._placement = placement
        self._recipe = recipe
        arrays = (
            *(recipe.gates, recipe.preparations, recipe.term_groups, recipe.term_factors),
            *(recipe.slots["source"], placement.factors.astype(np.int32)),
        )
        self._recipe_arguments = (
            *map(upload, arrays),
            *(len(recipe.gates), len(recipe.preparations), len(recipe.term_groups)),
            *(len(recipe.slots), recipe.differentiated, recipe.bits, recipe.block_bits),
            *(recipe.is_density, placement.value_row, placement.derivative_row),
        )
        self._offsets = [upload(each.offsets) for each in recipe.passes]
        self._stretches = backward_stretches(recipe, placement.factors, factors)
        block_size = 1 << min(recipe.bits, recipe.block_bits)
        self._block_bytes = BYTES_PER_AMPLITUDE * block_size
        self._threads = min(max(block_size // _AMPLITUDES_PER_THREAD, 1), MOST_THREADS)
        self._blocks = (1 << recipe.bits) // block_size

        self.scratch_bytes = 16 * len(recipe.gates) + 1  # for one run
        if not recipe.is_one_block:
            self.scratch_bytes += self._blocks * (
                self._block_bytes + 8 * (1 + recipe.differentiated)
            )
        self._most_runs = max(min(_MOST_BYTES, free_bytes() // 2) // self.scratch_bytes, 1)
        values = [*self.evolution(), (Action.OBSERVE, 0, 0)]
        self._steps = [UploadedSteps(values), UploadedSteps([*values, *self.return_pass()])]

    def evolution(self, start: Action = Action.PREPARE, stop: int | None = None) -> list[Step]:
        return [
            (start, 0, 0),
            (Action.FORWARD, 0, len(self._recipe.gates) if stop is None else stop),
        ]

    def return_pass(self) -> list[Step]:
        steps: list[Step] = []
        for start, stop in self._stretches:
            steps += self.evolution(stop=stop) if steps else []
            steps.append((Action.BACKWARD, start, stop))
        return steps

    def run(self, batch: Batch, table: Table, derivatives: bool) -> None:
        self.take(self._steps[derivatives], batch, table, batch.buffer, batch.buffer)

    def take(
        self, steps: UploadedSteps, batch: Batch, table: Table, starts: Array, exchanged: Array
    ) -> None:
        """Run these steps for every tile at every point."""
        xp = cupy()
        given = (*table_arguments(table, batch), *self._recipe_arguments)
        all_runs = self._placement.tiles * batch.points
        gates = len(self._recipe.gates)
        for first in range(0, all_runs, self._most_runs):
            runs = min(self._most_runs, all_runs - first)
            work = (*given, first, runs, xp.empty(2 * runs * gates), starts, exchanged)
            dense_steps.HALVE(runs * gates, *work, batch.buffer, batch.buffer)
            if self._recipe.is_one_block:
                self._in_shared(steps, (*work, batch.buffer, batch.buffer), runs)
            else:
                self._store(self._in_passes(steps, work, runs), batch, first)

    def _in_shared(self, steps: UploadedSteps, work: tuple[Any, ...], runs: int) -> None:
        block = max(self._threads, BLOCK)
        dense_steps.IN_SHARED(
            runs * self._threads,
            *(*work, steps.uploaded, len(steps.listed), self._threads),
            block=block,
            shared_bytes=self._block_bytes * block // self._threads,
        )

    def _in_passes(self, steps: UploadedSteps, work: tuple[Any, ...], runs: int) -> Array:
        """Each run's value and derivatives."""
        xp = cupy()
        block = self._threads
        sums = xp.zeros((runs, 1 + self._recipe.differentiated, self._blocks))
        work = (*work, xp.empty(runs * self._blocks * self._block_bytes // 8), sums)
        passes = list(zip(self._recipe.passes, self._offsets, strict=True))
        for action, start, stop in steps.listed:
            if action not in (Action.FORWARD, Action.BACKWARD):
                dense_steps.LARGE_END(runs * self._blocks * block, *work, action, block=block)
                continue
            is_backward = action == Action.BACKWARD
            kernel = dense_steps.BACKWARD_PASS if is_backward else dense_steps.FORWARD_PASS
            shared_bytes = self._block_bytes if is_backward else self._block_bytes // 2
            for each, offsets in passes[:: -1 if is_backward else 1]:
                gates = (max(each.start, start), min(each.stop, stop))
                if gates[0] < gates[1]:
                    threads = runs * block << each.cosets.bit_count()
                    arguments = (*work, *gates, offsets, each.cosets)
                    kernel(threads, *arguments, block=block, shared_bytes=shared_bytes)
        return sums.sum(axis=2)

    def _store(self, results: Array, batch: Batch, first: int) -> None:
        xp = cupy()
        placement = self._placement
        count = self._recipe.differentiated
        runs = xp.arange(first, first + len(results))
        batch.buffer[placement.value_row * batch.points + runs] = results[:, 0]
        if batch.height > placement.derivative_row:
            rows = (
                placement.derivative_row
                + (runs // batch.points * count)[:, None]
                + xp.arange(count)
            )
            batch.buffer[rows * batch.points + (runs % batch.points)[:, None]] = results[:, 1:]
