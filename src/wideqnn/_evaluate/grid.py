"""Exact kernels on every pair of rows, on any back end."""

from functools import cached_property

import numpy as np

from wideqnn._arrays import Floats, on_host
from wideqnn._backends.cpu.backend import CPU_BACKEND
from wideqnn._backends.protocol import Backend
from wideqnn._backends.threads import get_threads
from wideqnn._compile.factors import Factors
from wideqnn._compile.grid import GridPlan
from wideqnn._evaluate.cross_check import require_agreement
from wideqnn._progress import task

_CHUNK_SECONDS = 0.3  # between progress reports and chances to interrupt


class KernelGrid:
    def __init__(self, plan: GridPlan, factors: Factors, backend: Backend) -> None:
        self._plan = plan
        self._factors = factors
        self._backend = backend
        self._executor = backend.grid_executor(plan)
        self._tables = backend.table_filler(factors)
        self.seconds = plan.seconds(backend.costs)  # for one pair of rows

    def run(self, X: Floats, X2: Floats | None, scale: float) -> list[Floats]:
        """The second moment and the tangent kernel, each (n, C, n2, C), as NumPy's arrays."""
        other = X if X2 is None else X2
        outputs = self._plan.outputs
        shape = (len(X), outputs, len(other), outputs)
        if len(X) > 1 and not self._backend.has_room(32.0 * len(X) * len(other) * outputs**2):
            halves = [self.run(half, other, scale) for half in np.array_split(X, 2)]
            return [np.concatenate(parts) for parts in zip(*halves, strict=True)]
        kernels = [self._backend.xp.zeros(shape) for _ in range(2)]
        if kernels[0].size:
            self._fill(X, X2, scale, kernels)
            if self._backend.name != "cpu":
                expected = self._on_cpu.run(X[:1], other[-1:], scale)
                for kernel, corner in zip(kernels, expected, strict=True):
                    require_agreement(kernel[:1, :, -1:], corner)
        return list(map(on_host, kernels))

    def _fill(self, X: Floats, X2: Floats | None, scale: float, kernels: list[Floats]) -> None:
        backend = self._backend
        symmetric = X2 is None
        columns = kernels[0].shape[2]
        no_weights = backend.xp.empty((1, 0))
        left = right = self._tables.fill(no_weights, backend.place(X))
        if X2 is not None:
            right = self._tables.fill(no_weights, backend.place(X2), name="right table")
        done = 0
        with task("Kernels") as report:
            while done < len(X):
                seconds = self.seconds * (columns - symmetric * done + backend.lanes)
                stop = min(done + max(int(_CHUNK_SECONDS / seconds), get_threads()), len(X))
                self._executor.run(left, right, slice(done, stop), symmetric, scale, kernels)
                done = stop
                report(1 - (1 - done / len(X)) ** (1 + symmetric))
        if symmetric:
            for kernel in kernels:
                backend.mirror(kernel.reshape(len(X) * self._plan.outputs, -1))

    @cached_property
    def _on_cpu(self) -> "KernelGrid":
        return KernelGrid(self._plan, self._factors, CPU_BACKEND)
