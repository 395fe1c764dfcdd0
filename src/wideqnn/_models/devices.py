"""Where a network is computed."""

from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from numpy.typing import DTypeLike

from wideqnn._arrays import Array
from wideqnn._backends.cpu.backend import CPU_BACKEND, CpuBackend
from wideqnn._backends.protocol import ArrayBackend, Backend
from wideqnn._budget import Budget
from wideqnn._circuit.frozen import FrozenCircuit
from wideqnn._errors import InputError
from wideqnn._states.gpu_states import GpuStates
from wideqnn._states.simulation import Simulator


@dataclass(frozen=True)
class Device:
    """A back end, as models see it. It is pickled by its name and its type of number."""

    backend: Backend
    dtype: str = "float64"

    @property
    def name(self) -> str:
        return self.backend.name

    def place(self, array: Array) -> Any:
        """The array, moved to this device."""
        return self.backend.place(array)

    def states(self, circuit: FrozenCircuit, budget: Budget) -> Simulator | GpuStates:
        """The states of a circuit with no noise, up to their global phases."""
        if self.name == "cpu":
            return Simulator(circuit, budget, None, keeps_phase=False)
        return GpuStates(circuit, budget, cast(ArrayBackend, self.backend))

    def __reduce__(self) -> tuple[Any, ...]:
        return find_device, (self.name, self.dtype)


CPU = Device(CPU_BACKEND)
_CPUS = {"float64": CPU, "float32": Device(CpuBackend(np.float32), "float32")}


def find_device(name: str, dtype: DTypeLike = "float64") -> Device:
    try:
        cpu = _CPUS[np.dtype(dtype).name]
    except (KeyError, TypeError):
        raise InputError(f'dtype must be "float64" or "float32", not {dtype!r:.80}.') from None
    if name == "cpu":
        return cpu
    if name != "cuda":
        raise InputError(f'The device must be "cpu" or "cuda", not {name!r:.80}.')
    if cpu is not CPU:
        raise InputError(
            'The GPU computes in float64 only. Leave out dtype, or use the device "cpu".'
        )
    from wideqnn._backends.cuda.backend import cuda_backend

    return Device(cuda_backend())
