"""Where a network is computed."""

from typing import Any, NamedTuple

from wideqnn._engine.dense.states import States
from wideqnn._engine.evaluator import Evaluator
from wideqnn._errors import InputError
from wideqnn._kernels.grid import Grid


class Device(NamedTuple):
    name: str
    evaluator: type[Evaluator]
    states: type[States]
    grid: type[Grid]

    def place(self, array: Any) -> Any:
        """The array, moved to this device."""
        return self.evaluator.placed(array)

    def __reduce__(self) -> tuple[Any, ...]:
        return find_device, (self.name,)


CPU = Device("cpu", Evaluator, States, Grid)


def find_device(name: str) -> Device:
    if name == "cpu":
        return CPU
    if name != "cuda":
        raise InputError(f'The device must be "cpu" or "cuda", not {name!r:.80}.')
    from wideqnn._engine.cuda.evaluator import CudaEvaluator
    from wideqnn._engine.cuda.runtime import cupy
    from wideqnn._engine.cuda.states import CudaStates
    from wideqnn._kernels.cuda_grid import CudaGrid

    cupy()
    return Device("cuda", CudaEvaluator, CudaStates, CudaGrid)
