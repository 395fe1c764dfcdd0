"""The PennyLane devices `wideqnn.qubit` and `wideqnn.mixed`."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

from wideqnn._errors import InputError
from wideqnn._extras import require
from wideqnn._interop.plans import FunctionMaker, PlanCache

if TYPE_CHECKING:
    import jax
    import pennylane as qml
else:
    qml = require("pennylane")

# These import PennyLane, so they follow the check that it is installed.
from pennylane.devices import (
    Device,
    ExecutionConfig,
    default_mixed,
    default_qubit,
)
from pennylane.devices.modifiers import simulator_tracking, single_tape_support
from pennylane.devices.preprocess import validate_measurements
from pennylane.measurements import ClassicalShadowMP, MeasurementTransform, ShadowExpvalMP
from pennylane.tape import QuantumScript
from pennylane.typing import ResultBatch

from wideqnn._interop.device.readout import Readout
from wideqnn._interop.device.simulation import Setup
from wideqnn._interop.device.tapes import run_tape
from wideqnn._interop.device.tensors import framework_of

__all__ = ["MixedDevice", "QubitDevice"]

Wires = int | Iterable[Hashable] | None
Shots = int | Sequence[int | tuple[int, int]] | None
if TYPE_CHECKING:
    Seed: TypeAlias = Literal["global"] | int | np.random.Generator | jax.Array | None

# Without shots these all give the exact derivative, which the device finds in its own way.
_OWN_METHODS = ("best", "backprop", "adjoint", "device")
_CIRCUIT_METHODS = (
    "parameter-shift",
    "hadamard",
    "reversed-hadamard",
    "direct-hadamard",
    "reversed-direct-hadamard",
)
_NAMED_METHOD = "named_diff_method"  # the option that keeps what the script asked for
_MOST_FALLBACK_QUBITS = 30  # A density matrix counts each wire twice.


@simulator_tracking
@single_tape_support
class QubitDevice(Device):
    """The device `wideqnn.qubit`, which takes the place of `default.qubit` or `lightning.qubit`.

    It plans each structure of circuit once, and computes an expectation value on the gates that
    reach it. It differentiates to any order under Autograd, PyTorch and JAX. What it has no faster
    way for goes to `default.qubit`.

    Parameters
    ----------
    wires : int or iterable, optional
        The number of wires, or their labels. By default a circuit may use any.
    shots : int or sequence, optional
        The default shots. PennyLane now prefers `qml.set_shots`.
    seed : "global", int, numpy.random.Generator or JAX key, optional
        For shots. "global" draws one from NumPy's global generator. With a key of JAX's, shots are
        drawn by PennyLane's simulator.
    device : {"cpu", "cuda"}, default "cpu"
        Where expectation values are computed.
    tolerance : float, optional
        That of `Network`, which allows approximate expectation values for deep and wide circuits.

    Attributes
    ----------
    tapes : int
        The number of tapes that the device has run.
    fallbacks : int
        How many of those went to PennyLane's simulator.
    last_fallback : str or None
        Why the latest of them did.
    compute_device, tolerance : str, and float or None
        The arguments `device` and `tolerance`.

    Examples
    --------
    >>> import pennylane as qml
    >>> @qml.qnode(qml.device("wideqnn.qubit", wires=100))
    ... def node(angles):
    ...     qml.AngleEmbedding(angles, range(100))
    ...     return qml.expval(qml.Z(99))
    >>> round(float(node([0.5] * 100)), 4)
    0.8776
    """

    name = "wideqnn.qubit"
    _readout = Readout()
    _simulator_class = qml.devices.DefaultQubit
    _has_own_matrix = staticmethod(default_qubit.stopping_condition)

    def __init__(
        self,
        wires: Wires = None,
        shots: Shots = None,
        seed: "Seed" = "global",
        device: str = "cpu",
        tolerance: float | None = None,
    ) -> None:
        super().__init__(wires=wires, shots=shots)
        self.compute_device = device
        self.tolerance = tolerance
        self.tapes = 0
        self.fallbacks = 0
        self.last_fallback: str | None = None
        self._has_jax_key = framework_of(seed) == "jax"
        is_global = isinstance(seed, str) and seed == "global"
        start: Any = np.random.randint(10_000_000) if is_global else seed  # noqa: NPY002
        rng = np.random.default_rng(None if self._has_jax_key else start)
        self._simulator = self._simulator_class(self.wires, seed=seed if self._has_jax_key else rng)
        maker = FunctionMaker(device, tolerance)
        self._setup = Setup(self.wires, self._has_own_matrix, PlanCache(), maker, rng)

    @property
    def _debugger(self) -> Any:
        """`qml.snapshots` sets this, and PennyLane's simulator then takes the snapshots."""
        return self._simulator._debugger  # noqa: SLF001

    @_debugger.setter
    def _debugger(self, debugger: Any) -> None:
        self._simulator._debugger = debugger  # noqa: SLF001

    def supports_derivatives(
        self, execution_config: ExecutionConfig | None = None, circuit: QuantumScript | None = None
    ) -> bool:
        """Tell whether the device differentiates a circuit itself.

        It does for each exact method, unless there are shots. While a tracker counts circuits,
        the parameter-shift rule and the Hadamard tests are carried out as PennyLane writes them.

        Parameters
        ----------
        execution_config : pennylane.devices.ExecutionConfig, optional
            It names the method.
        circuit : pennylane.tape.QuantumScript, optional
            The circuit.

        Returns
        -------
        bool
            Whether it does.
        """
        if circuit is not None and circuit.shots:
            return False
        if execution_config is None or execution_config.gradient_method in _OWN_METHODS:
            return True
        return (
            execution_config.gradient_method in _CIRCUIT_METHODS
            and not self.tracker.active
            and "argnum" not in execution_config.gradient_keyword_arguments
        )

    supports_vjp = supports_derivatives

    def setup_execution_config(
        self, config: ExecutionConfig | None = None, circuit: QuantumScript | None = None
    ) -> ExecutionConfig:
        """Choose how PennyLane hands circuits over.

        Parameters
        ----------
        config : pennylane.devices.ExecutionConfig, optional
            What the QNode asks for.
        circuit : pennylane.tape.QuantumScript, optional
            The circuit.

        Returns
        -------
        pennylane.devices.ExecutionConfig
            It has the method "backprop", and so live tensors, wherever the device differentiates.
        """
        config = config or ExecutionConfig()
        if _NAMED_METHOD in config.device_options:
            return config
        if not self.supports_derivatives(config, circuit):
            # A key that JAX traces cannot pass through PennyLane's callback to NumPy.
            is_traced = self._has_jax_key and config.derivative_order == 1
            return replace(config, convert_to_numpy=False) if is_traced else config
        return replace(
            config,
            gradient_method="backprop",
            use_device_gradient=True,
            device_options={**config.device_options, _NAMED_METHOD: config.gradient_method},
        )

    def preprocess_transforms(
        self, execution_config: ExecutionConfig | None = None
    ) -> qml.CompilePipeline:
        """List what is done to circuits before they are run, which leaves templates whole.

        Parameters
        ----------
        execution_config : pennylane.devices.ExecutionConfig, optional
            How they will be run.

        Returns
        -------
        pennylane.CompilePipeline
            The transforms. They change nothing. As in `default.qubit`, they refuse a measurement
            that runs circuits of its own, and counts under `jax.jit`.
        """
        pipeline = qml.CompilePipeline()
        pipeline.add_transform(validate_measurements, _is_measurable, _is_measurable, self.name)
        if execution_config and execution_config.interface == qml.math.Interface.JAX_JIT:
            pipeline.add_transform(default_qubit.no_counts)
        return pipeline

    def execute(
        self, circuits: Sequence[QuantumScript], execution_config: ExecutionConfig | None = None
    ) -> ResultBatch:
        """Run circuits.

        Parameters
        ----------
        circuits : pennylane.tape.QuantumScript or a sequence of them
            The circuits.
        execution_config : pennylane.devices.ExecutionConfig, optional
            How to run them.

        Returns
        -------
        tuple
            The result of each, shaped as `default.qubit` shapes it.
        """
        config = execution_config or ExecutionConfig()
        with qml.QueuingManager.stop_recording():
            return tuple([self._run(tape, config) for tape in circuits])

    def _run(self, tape: QuantumScript, config: ExecutionConfig) -> Any:
        self.tapes += 1
        if self._debugger is not None and self._debugger.active:
            return self._fall_back(tape, config, "It takes snapshots.")
        if self._has_jax_key and tape.shots:
            return self._fall_back(tape, config, "Its shots are seeded by a key of JAX's.")
        is_live = config.gradient_method == "backprop"
        convert = partial(_as_tensor, config.interface.get_like() if is_live else None)
        try:
            return run_tape(self._setup, self._readout, tape, convert)
        except InputError as error:
            if self._simulated_qubits(tape) > _MOST_FALLBACK_QUBITS or self._readout.error:
                raise
            reason = error.problem
        return self._fall_back(tape, config, reason)

    def _simulated_qubits(self, tape: QuantumScript) -> int:
        """In PennyLane's simulator. A measurement that names no wires takes all of the device's."""
        names_wires = all(measurement.wires for measurement in tape.measurements)
        wires = tape.wires if names_wires or self.wires is None else self.wires
        return len(wires) * (1 + self._readout.is_mixed)

    def _fall_back(self, tape: QuantumScript, config: ExecutionConfig, reason: str) -> Any:
        self.fallbacks += 1
        self.last_fallback = reason
        method = config.device_options.get(_NAMED_METHOD)
        interface = config.interface if method else None
        return qml.execute(
            [tape],
            self._simulator,
            diff_method="best" if method in _OWN_METHODS else method,
            interface=interface,
            max_diff=config.derivative_order,
            mcm_method=config.mcm_config.mcm_method,
            postselect_mode=config.mcm_config.postselect_mode,
            gradient_kwargs=dict(config.gradient_keyword_arguments) if method else None,
        )[0]


class MixedDevice(QubitDevice):
    """The device `wideqnn.mixed`, which takes the place of `default.mixed`.

    It is `QubitDevice`, but for its `qml.state()`, which is a density matrix, and for what it has
    no faster way for, which goes to `default.mixed`.

    Parameters
    ----------
    wires : int or iterable, optional
        The number of wires, or their labels. By default a circuit may use any.
    shots : int or sequence, optional
        The default shots. PennyLane now prefers `qml.set_shots`.
    seed : "global", int, numpy.random.Generator or JAX key, optional
        For shots.
    device : {"cpu", "cuda"}, default "cpu"
        Where expectation values are computed.
    tolerance : float, optional
        That of `Network`.
    readout_prob : float, optional
        The chance of misreading each measured bit. It leaves states and entropies as they are.
    """

    name = "wideqnn.mixed"
    _simulator_class = qml.devices.DefaultMixed
    _has_own_matrix = staticmethod(default_mixed.stopping_condition)

    def __init__(
        self,
        wires: Wires = None,
        shots: Shots = None,
        seed: "Seed" = "global",
        device: str = "cpu",
        tolerance: float | None = None,
        readout_prob: float | None = None,
    ) -> None:
        is_number = isinstance(readout_prob, int | float | np.floating)
        if readout_prob is not None and not (is_number and 0 <= readout_prob <= 1):
            raise InputError(
                f"readout_prob must be a number from 0 to 1, not {readout_prob!r:.80}."
            )
        self._readout = Readout(is_mixed=True, error=float(readout_prob or 0.0))
        self.readout_err = readout_prob
        super().__init__(wires, shots, seed, device, tolerance)


def _is_measurable(measurement: Any) -> bool:
    is_shadow = isinstance(measurement, ClassicalShadowMP | ShadowExpvalMP)
    return is_shadow or not isinstance(measurement, MeasurementTransform)


def _as_tensor(framework: str | None, result: Any) -> Any:
    """A result that no live tensor entered is still given in the QNode's framework."""
    if framework in (None, "numpy") or framework_of(result):
        return result
    return qml.math.asarray(result, like=framework)
