"""Where a network is computed."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from wideqnn._engine.dense.states import States
from wideqnn._engine.evaluator import Evaluator
from wideqnn._errors import InputError
from wideqnn._kernels.grid import Grid


class Device(NamedTuple):
    name: str
    place: Callable[[Any], Any]  # moves an array there
    evaluator: type[Evaluator]
    states: type[States]
    grid: type[Grid]

    def __reduce__(self) -> tuple[Any, ...]:
        return find_device, (self.name,)


CPU = Device("cpu", np.asarray, Evaluator, States, Grid)


def find_device(name: str) -> Device:
    if name == "cpu":
        return CPU
    if name != "cuda":
        raise InputError(f'The device must be "cpu" or "cuda", not {name!r:.80}.')
    from wideqnn._engine.cuda.evaluator import CudaEvaluator
    from wideqnn._engine.cuda.runtime import cupy, upload
    from wideqnn._engine.cuda.states import CudaStates
    from wideqnn._kernels.cuda_grid import CudaGrid

    cupy()
    return Device("cuda", upload, CudaEvaluator, CudaStates, CudaGrid)
