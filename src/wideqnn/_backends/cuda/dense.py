"""Runs dense tiles on the GPU: in shared memory if they fit, else a launch a gate in global memory."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from wideqnn._arrays import Array
from wideqnn._backends.cpu.batch import Batch, Placement
from wideqnn._backends.cpu.dense import recomputations
from wideqnn._backends.cpu.dense_gates import CHANNEL
from wideqnn._backends.cuda.dense_steps import IN_GLOBAL, IN_SHARED, STEP, Action
from wideqnn._backends.cuda.factors import table_arguments
from wideqnn._backends.cuda.runtime import BLOCK, check_free, cupy, free_bytes, upload
from wideqnn._compile.factors import Factors, Source, Table

_AMPLITUDES_PER_THREAD = 8
_MOST_THREADS = 1 << 20  # for one state
_MOST_BYTES = 1 << 31  # of states side by side; that is enough to keep a GPU busy
Step = tuple[int, int, int, int]


class CudaDense:
    def __init__(self, placement: Placement, factors: Factors) -> None:
        self._placement = placement
        recipe = placement.recipe
        self._bytes = 32 << recipe.bits
        check_free(self._bytes, f"A {recipe.order}", "Use fewer qubits")
        self._shared_bytes = cupy().cuda.Device().attributes["MaxSharedMemoryPerBlockOptin"]
        arrays = (recipe.gates, recipe.preparations, recipe.term_groups, recipe.term_factors)
        self._recipe = (
            *map(upload, (*arrays, recipe.slots["source"], placement.factors.astype(np.int32))),
        )
        self._sizes = len(recipe.preparations), len(recipe.term_groups), len(recipe.slots)

        is_channel = recipe.gates["kind"] == CHANNEL
        channels = np.flatnonzero(is_channel).reshape(-1, 3)
        self._units = np.union1d(np.flatnonzero(~is_channel), channels[:, 0]).tolist()
        slots = recipe.gates["slot"][channels]
        shrinks = np.ones(slots.shape)
        fixed = factors.bounds[Source.CONSTANT]
        own = placement.factors[:, slots[slots >= 0]] - fixed
        shrinks[slots >= 0] = np.abs(factors.constants[0, own]).min(axis=0)
        self._restarts = list(recomputations(channels[:, 0], shrinks.min(axis=1)))

        values = [*self.evolution(), (Action.OBSERVE, 0, placement.value_row, 1)]
        self._steps = [Steps(values), Steps([*values, *self.return_pass()])]

    def evolution(self, start: Action = Action.PREPARE, stop: int | None = None) -> Iterator[Step]:
        yield start, 0, 0, 0
        for gate in self._units:
            if stop is None or gate < stop:
                yield Action.FORWARD, gate, 0, 0

    def return_pass(self) -> Iterator[Step]:
        recipe = self._placement.recipe
        first_row = self._placement.derivative_row
        varies = recipe.gates["varies"].tolist()
        slots = recipe.gates["slot"].tolist()
        first = varies.index(1) if recipe.differentiated else len(varies)
        for gate in reversed(self._units):
            if gate < first:
                return
            yield (
                Action.BACKWARD,
                gate,
                first_row + slots[gate],
                recipe.differentiated * varies[gate],
            )
            if gate > first and gate in self._restarts:
                yield from self.evolution(stop=gate)

    def run(self, batch: Batch, table: Table, derivatives: bool) -> None:
        self.take(self._steps[derivatives], batch, table, batch.buffer, batch.buffer)

    def take(
        self, steps: "Steps", batch: Batch, table: Table, starts: Array, exchanged: Array
    ) -> None:
        recipe = self._placement.recipe
        runs = len(self._placement.factors) * batch.width
        shared = (
            *(*table_arguments(table, batch), *self._recipe, steps.uploaded, *self._sizes),
            *(recipe.bits, recipe.is_density, starts, exchanged),
        )
        wanted = max((1 << recipe.bits) // _AMPLITUDES_PER_THREAD, 1)
        threads = min(wanted, BLOCK)
        size = self._bytes * BLOCK // threads
        if size + 8 * BLOCK <= self._shared_bytes:
            sizes = len(steps.listed), runs, threads
            IN_SHARED(runs * threads, *shared, *sizes, batch.buffer, shared_bytes=size)
        else:
            self._in_global(steps, shared, batch, runs, min(max(wanted, BLOCK), _MOST_THREADS))

    def _in_global(
        self, steps: "Steps", shared: tuple[Any, ...], batch: Batch, runs: int, threads: int
    ) -> None:
        xp = cupy()
        points = batch.width
        most = min(max(min(_MOST_BYTES, free_bytes() // 2) // self._bytes, 1), runs)
        memory = xp.empty(most * self._bytes // 8)
        for first in range(0, runs, most):
            run = xp.arange(first, min(first + most, runs))
            tiles = run // points
            sums = xp.empty((len(run), threads // BLOCK))
            for index, (_, _, row, stride) in enumerate(steps.listed):
                IN_GLOBAL(len(run) * threads, *shared, index, first, threads, memory, sums)
                if stride:
                    batch.buffer[(row + tiles * stride) * points + run % points] = sums.sum(axis=1)


class Steps:
    def __init__(self, listed: list[Step]) -> None:
        self.listed = listed
        self.uploaded = upload(np.array(listed, STEP))
