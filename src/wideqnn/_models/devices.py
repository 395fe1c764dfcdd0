"""Where a network is computed."""

from dataclasses import dataclass
from typing import Any

from wideqnn._arrays import Array
from wideqnn._backends.cpu.backend import CPU_BACKEND
from wideqnn._backends.protocol import Backend
from wideqnn._budget import Budget
from wideqnn._circuit.frozen import FrozenCircuit
from wideqnn._errors import InputError
from wideqnn._evaluate.states import States


@dataclass(frozen=True)
class Device:
    """A back end, as models see it. It is pickled by its name."""

    backend: Backend

    @property
    def name(self) -> str:
        return self.backend.name

    def place(self, array: Array) -> Any:
        """The array, moved to this device."""
        return self.backend.place(array)

    def states(self, circuit: FrozenCircuit, budget: Budget) -> States:
        return States(circuit, budget, self.backend)

    def __reduce__(self) -> tuple[Any, ...]:
        return find_device, (self.name,)


CPU = Device(CPU_BACKEND)


def find_device(name: str) -> Device:
    if name == "cpu":
        return CPU
    if name != "cuda":
        raise InputError(f'The device must be "cpu" or "cuda", not {name!r:.80}.')
    from wideqnn._backends.cuda.backend import cuda_backend

    return Device(cuda_backend())
