"""An NVIDIA GPU as a `Backend`."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

from wideqnn._arrays import Floats
from wideqnn._backends.cuda import runtime
from wideqnn._backends.cuda.costs import gpu_costs
from wideqnn._backends.cuda.dense import CudaDense
from wideqnn._backends.cuda.grid import CudaGrid, mirror
from wideqnn._backends.cuda.pauli import graph_executors
from wideqnn._backends.cuda.states import CudaStates
from wideqnn._backends.cuda.sums import CudaCollector
from wideqnn._backends.cuda.tables import carry_adjoints, fill_angles
from wideqnn._backends.cuda.tensor import CUDA_TENSOR_TOOLS
from wideqnn._backends.protocol import Backend, Batch, Executors
from wideqnn._backends.tables import ArrayTableFiller
from wideqnn._backends.tensor import TensorExecutor
from wideqnn._backends.truncated import TruncatedExecutor
from wideqnn._budget import Budget
from wideqnn._compile.factors import Factors

_MOST_BATCH_DOUBLES = 1 << 28


class CudaBackend:
    """A batch is one block, so its buffer is laid out as [row, point]."""

    name = "cuda"
    lanes = 1
    fewest_points = 1024

    def __init__(self) -> None:
        self.xp = runtime.cupy()
        self.costs = gpu_costs(runtime.hardware().shared_bytes)
        self.executors: Executors = {
            "truncated": lambda placements, factors: [TruncatedExecutor(placements, factors, self)],
            "pauli": lambda placements, _: graph_executors(placements),
            "dense": lambda placements, factors: [CudaDense(each, factors) for each in placements],
            "tensor": lambda placements, _: [
                TensorExecutor(each, self, CUDA_TENSOR_TOOLS) for each in placements
            ],
        }

    place = staticmethod(runtime.upload)
    has_room = staticmethod(runtime.has_room)
    free_bytes = staticmethod(runtime.free_bytes)
    fill_angles = staticmethod(fill_angles)
    carry_adjoints = staticmethod(carry_adjoints)
    collector = staticmethod(CudaCollector)
    state_executor = staticmethod(CudaStates)
    grid_executor = staticmethod(CudaGrid)
    mirror = staticmethod(mirror)

    def with_workspace(self, budget: Budget) -> Backend:
        """CuPy's memory pool makes allocating cheap, so nothing is kept."""
        return self

    def table_filler(self, factors: Factors) -> ArrayTableFiller:
        return ArrayTableFiller(factors, self)

    def scratch(self, name: str, size: int) -> Floats:
        return self.xp.empty(size)

    def map_batches(
        self, work: Callable[[Any], Any], batches: Sequence[Any], scratch_bytes: int
    ) -> Iterator[Any]:
        return map(work, batches)

    def batch_doubles(self) -> int:
        return min(_MOST_BATCH_DOUBLES, runtime.free_bytes() // 64)

    def batch(self, members: int, inputs: int, height: int) -> Batch:
        points = members * inputs
        return Batch(self.xp.empty(height * points), members, inputs, points, height)


def cuda_backend() -> Backend:
    """It raises an error that says what is missing, if there is no CuPy or no GPU."""
    runtime.cupy()
    return _shared_backend()


@cache
def _shared_backend() -> Backend:
    return CudaBackend()
