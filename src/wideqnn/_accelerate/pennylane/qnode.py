"""The stand-in for a QNode."""

import copy
import sys
from typing import Any

import pennylane as qml

from wideqnn._accelerate.pennylane.traces import Traces
from wideqnn._errors import UnsupportedError
from wideqnn._interop.device.tensors import framework_of
from wideqnn._interop.pennylane.execution import is_known_simulator, simulator_in
from wideqnn.pennylane import MixedDevice, QubitDevice

# Without shots, each of these gives the exact derivative. Any other is a choice to be followed.
_EXACT_METHODS = (None, "best", "backprop", "adjoint", "device", "parameter-shift", "hadamard")
_REPLACED_DEVICES = """default.qubit default.mixed reference.qubit lightning.qubit lightning.gpu
lightning.kokkos lightning.amdgpu""".split()


class AcceleratedQNode(qml.QNode):
    """A QNode that is traced once for each kind of call."""

    _traces: Traces
    was_on_lightning = False

    @property
    def why_not_traced(self) -> str | None:
        """Why the latest call could not be traced, and ran on the device. Otherwise it is None."""
        return self._why_always_on_device() or self._traces.why_not_traced

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if "torch._dynamo" not in sys.modules:
            return self._call(args, kwargs)
        from wideqnn._accelerate.pennylane.uncompiled import call_uncompiled

        return call_uncompiled(self._call, args, kwargs)

    def joined_results(self, kwargs: dict[str, Any], batch: tuple[int, ...]) -> Any:
        """The results side by side, as a TorchLayer gives them, or None if there is no trace yet."""
        if self._why_always_on_device():
            return None
        return self._traces.joined_results(self, kwargs, batch)

    def run_on_device(self, args: Any, kwargs: Any) -> Any:
        results = super().__call__(*args, **kwargs)
        if not self.was_on_lightning or self.shots or self.diff_method not in ("best", "adjoint"):
            return results
        # Lightning gives expectation values in PyTorch's default type, which the next layer expects.
        leaves, tree = qml.pytrees.flatten(results)
        kinds = {type(measurement) for measurement in self._tape.measurements}
        if kinds != {qml.measurements.ExpectationMP} or framework_of(leaves[0]) != "torch":
            return results
        dtype = sys.modules["torch"].get_default_dtype()
        return qml.pytrees.unflatten([leaf.to(dtype) for leaf in leaves], tree)

    def _call(self, args: Any, kwargs: Any) -> Any:
        if "shots" in kwargs or self._why_always_on_device():
            return self.run_on_device(args, kwargs)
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
        return accelerated_qnode(super().update(**{"device": self.device, **kwargs}))


def accelerated_qnode(qnode: Any) -> AcceleratedQNode:
    if type(qnode) not in (qml.QNode, AcceleratedQNode):
        raise UnsupportedError(
            f"{type(qnode).__name__} is not PennyLane's own QNode, and may compute anything. Give it the "
            'device qml.device("wideqnn.qubit") instead.'
        )
    result = _with_own_traces(copy.copy(qnode))
    result.device = _own_device(qnode.device)
    if result.device is not qnode.device:
        result.was_on_lightning = qnode.device.name.startswith("lightning.")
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
