"""The CPU as a `Backend`."""

import copy
import math
from typing import Any

import numpy as np

from wideqnn._backends import threads
from wideqnn._backends.cpu.costs import COSTS
from wideqnn._backends.cpu.dense import dense_executor
from wideqnn._backends.cpu.grid import CpuGrid, mirror
from wideqnn._backends.cpu.pauli import TapeExecutor
from wideqnn._backends.cpu.tables import CpuTableFiller
from wideqnn._backends.cpu.tensor import CPU_TENSOR_TOOLS
from wideqnn._backends.cpu.vector import LANES
from wideqnn._backends.cpu.workspace import Workspace
from wideqnn._backends.protocol import Executors, GridExecutor
from wideqnn._backends.tensor import TensorExecutor
from wideqnn._backends.truncated import TruncatedExecutor
from wideqnn._budget import Budget
from wideqnn._compile.factors import Factors
from wideqnn._compile.grid import GridPlan

_BATCH_DOUBLES = 1 << 20  # 8 MB, which the last-level cache holds
_NOTHING_KEPT = Workspace(0)


class CpuBackend:
    name = "cpu"
    xp: Any = np
    costs = COSTS
    lanes = LANES

    def __init__(self, dtype: type[np.floating] = np.float64) -> None:
        """`dtype` is that of large dense states."""
        self._dtype = dtype
        self.workspace = _NOTHING_KEPT
        self.scratch = self.workspace.array

    def with_workspace(self, budget: Budget) -> "CpuBackend":
        if self.workspace is not _NOTHING_KEPT:
            return self
        backend = copy.copy(self)
        backend.workspace = Workspace(budget.bytes)
        backend.scratch = backend.workspace.array
        return backend

    @property
    def executors(self) -> Executors:
        return {
            "truncated": lambda placements, factors: [TruncatedExecutor(placements, factors, self)],
            "pauli": lambda placements, _: [TapeExecutor(placements, self.workspace)],
            "dense": lambda placements, factors: [
                dense_executor(each, factors, self.workspace, self._dtype) for each in placements
            ],
            "tensor": lambda placements, _: [
                TensorExecutor(each, self, CPU_TENSOR_TOOLS) for each in placements
            ],
        }

    place = staticmethod(np.asarray)
    map_batches = staticmethod(threads.map_batches)
    mirror = staticmethod(mirror)

    def table_filler(self, factors: Factors) -> CpuTableFiller:
        return CpuTableFiller(factors, self.workspace)

    def grid_executor(self, plan: GridPlan) -> GridExecutor:
        return CpuGrid(plan, self.workspace)

    def has_room(self, size: float) -> bool:
        return True

    def free_bytes(self) -> float:
        return math.inf

    def batch_doubles(self) -> int:
        return _BATCH_DOUBLES


CPU_BACKEND = CpuBackend()
