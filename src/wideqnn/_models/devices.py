"""Where a network is computed."""

from typing import Any, NamedTuple

from wideqnn._backends.cpu.grid import Grid
from wideqnn._errors import InputError
from wideqnn._evaluate.evaluator import Evaluator
from wideqnn._evaluate.states import States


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
    from wideqnn._backends.cuda.evaluator import CudaEvaluator
    from wideqnn._backends.cuda.grid import CudaGrid
    from wideqnn._backends.cuda.runtime import cupy
    from wideqnn._backends.cuda.states import CudaStates

    cupy()
    return Device("cuda", CudaEvaluator, CudaStates, CudaGrid)
