"""The stand-ins for a QNode and a TorchLayer."""

import copy
import sys
from typing import Any

import pennylane as qml

from wideqnn._accelerate.pennylane.traces import Traces
from wideqnn._errors import UnsupportedError
from wideqnn._interop.pennylane.execution import is_known_simulator, simulator_in
from wideqnn.pennylane import MixedDevice, QubitDevice

# Without shots, each of these gives the exact derivative. Any other is a choice to be followed.
_EXACT_METHODS = (None, "best", "backprop", "adjoint", "device", "parameter-shift", "hadamard")
_REPLACED_DEVICES = """default.qubit default.mixed reference.qubit lightning.qubit lightning.gpu
lightning.kokkos lightning.amdgpu""".split()


class AcceleratedQNode(qml.QNode):
    """A QNode that is traced once for each kind of call."""

    _traces: Traces

    @property
    def why_not_traced(self) -> str | None:
        """Why the latest call could not be traced, and ran on the device. Otherwise it is None."""
        return self._why_always_on_device() or self._traces.why_not_traced

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        torch = sys.modules.get("torch")
        if torch is not None and torch.compiler.is_compiling():
            return torch.compiler.disable(self._call)(args, kwargs)
        return self._call(args, kwargs)

    def _call(self, args: Any, kwargs: Any) -> Any:
        if "shots" in kwargs or self._why_always_on_device():
            return super().__call__(*args, **kwargs)
        return self._traces.result_of(self, args, kwargs)

    def _why_always_on_device(self) -> str | None:
        if self.shots:
            return "It has shots."
        if self.device.tracker.active:
            return "A tracker is counting its circuits."
        if self.diff_method not in _EXACT_METHODS or "argnum" in self.gradient_kwargs:
            return "Its gradient is not the exact and whole one."
        return "Program capture is enabled." if qml.capture.enabled() else None

    def __copy__(self) -> "AcceleratedQNode":
        return _with_own_traces(super().__copy__())

    def update(self, **kwargs: Any) -> "AcceleratedQNode":
        return _accelerated_qnode(super().update(**{"device": self.device, **kwargs}))


def accelerated(thing: Any) -> Any:
    """The stand-in, or None for anything but a QNode or a TorchLayer."""
    if isinstance(thing, qml.QNode):
        return _accelerated_qnode(thing)
    if "torch" not in sys.modules or not isinstance(thing, qml.qnn.TorchLayer):
        return None
    layer = object.__new__(type(thing))
    for name, value in vars(thing).items():
        # The tables of parameters and hooks are copied, and what they hold is shared.
        vars(layer)[name] = copy.copy(value) if isinstance(value, dict | set) else value
    layer.qnode = accelerated(thing.qnode) or _refuse_wrapped(thing.qnode)
    return layer


def _refuse_wrapped(function: Any) -> None:
    raise UnsupportedError(f"The TorchLayer holds {function!r:.80}, which is not a QNode.")


def _accelerated_qnode(qnode: Any) -> AcceleratedQNode:
    if type(qnode) not in (qml.QNode, AcceleratedQNode):
        raise UnsupportedError(
            f"{type(qnode).__name__} is a subclass of QNode, and may compute anything. Give it the "
            'device qml.device("wideqnn.qubit") instead.'
        )
    result = _with_own_traces(copy.copy(qnode))
    result.device = _own_device(qnode.device)
    return result


def _with_own_traces(qnode: Any) -> AcceleratedQNode:
    qnode.__class__ = AcceleratedQNode
    qnode._traces = Traces()  # noqa: SLF001
    return qnode


def _own_device(device: Any) -> Any:
    """This library's device with the same wires and seed, where it can take the other's place."""
    simulator = simulator_in(device)
    if not is_known_simulator(simulator):
        raise UnsupportedError(
            f"The device {simulator.name} may be hardware, or add noise of its own. To simulate "
            'without that, accelerate qnode.update(device=qml.device("default.qubit")).'
        )
    # A transform of a device sees that device's decompositions, so it cannot move to another.
    if simulator is not device or device.name not in _REPLACED_DEVICES:
        return device
    # PennyLane has no public way to read a device's seed.
    state = vars(device)
    seed = state.get("_prng_seed")
    seed = copy.deepcopy(state.get("_rng")) if seed is None else seed
    if device.name == "default.mixed":
        return MixedDevice(device.wires, seed=seed, readout_prob=device.readout_err)
    return QubitDevice(device.wires, seed=seed)
