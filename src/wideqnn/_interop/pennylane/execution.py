"""What stands between a QNode's tape and its results: its transforms, and its device."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._errors import InputError, UnsupportedError

# The simulators that are known to compute just what a tape says.
_SIMULATORS = """wideqnn.qubit wideqnn.mixed default.qubit default.mixed default.clifford
default.tensor reference.qubit lightning.qubit lightning.gpu lightning.kokkos lightning.amdgpu
lightning.tensor"""
# These only choose how results are measured. They matter if a later transform, such as one that adds
# noise, sees what they made. Those that optimise gates are always applied, as some change results.
_MEASURING = "defer_measurements dynamic_one_shot split_non_commuting split_to_single_terms".split()
_BATCHING = ("batch_input", "batch_params", "broadcast_expand")


class TapeBatch(NamedTuple):
    """The tapes that a device would run, and the function that makes the results of theirs."""

    tapes: Sequence[Any]
    postprocess: Callable[[Any], Any]


class Execution:
    def __init__(self, qml: Any, qnode: Any) -> None:
        self._qml = qml
        self._device = qnode.device
        simulator = simulator_in(qnode.device)
        if not is_known_simulator(simulator):
            raise UnsupportedError(
                f"The device {simulator.name} ({type(simulator).__name__}) may add noise that the "
                'import cannot see. Import qnode.update(device=qml.device("default.qubit")), and '
                "give the network its noise with with_noise."
            )
        self._is_transformed = simulator is not qnode.device
        self._is_like_default = simulator.name in ("default.qubit", "wideqnn.qubit")
        self.wires = qnode.device.wires
        self.readout_error = float(getattr(simulator, "readout_err", None) or 0.0)
        transforms = [item for item in qnode.compile_pipeline if not _is_among(item, _BATCHING)]
        self.takes_principal_roots = self._is_like_default
        while transforms and not self._is_transformed and _is_among(transforms[-1], _MEASURING):
            transforms.pop()
        for item in transforms:
            if item.is_informative or item.classical_cotransform or item.tape_transform is None:
                raise UnsupportedError(
                    f"The QNode's transform {item!r:.80} makes it return something other than its "
                    "measurements. Import the QNode without it."
                )
        self._transforms = transforms

    def batch_of(self, tape: Any) -> TapeBatch:
        stages = [self._qml.CompilePipeline([item]) for item in self._transforms]
        if self._is_transformed:
            stages.append(self._device.preprocess(self._qml.devices.ExecutionConfig())[0])
        tapes = (tape,)
        functions = []
        for stage in stages:
            try:
                tapes, function = stage(tapes)
            except Exception as error:
                name = getattr(stage[-1].tape_transform, "__name__", "")
                raise UnsupportedError(
                    f"The transform {name} cannot be applied to symbolic angles "
                    f"({type(error).__name__}: {error!s:.200}). Import the QNode without it."
                ) from error
            functions.append(function)

        def postprocess(results: Any) -> Any:
            for function in reversed(functions):
                results = function(results)
            return results

        return TapeBatch(tapes, postprocess)

    def all_wires(self, tape: Any) -> list[Any] | None:
        """The wires that `qml.probs()` means on this device, in order, if that is known."""
        if any(isinstance(op, self._qml.ops.MidMeasure) for op in tape.operations):
            return None  # PennyLane would count the wires on which it keeps the results
        if self.wires is not None or list(tape.wires) == list(range(len(tape.wires))):
            return list(self.wires or tape.wires)
        if not self._is_like_default:
            return None
        bare = tape.copy(operations=[self._qml.Identity(op.wires) for op in tape.operations])
        place_of = dict(zip(bare.wires, bare.map_to_standard_wires().wires, strict=True))
        return sorted(place_of, key=place_of.__getitem__)

    def simulated(self, batch: TapeBatch, is_noisy: bool) -> Floats | None:
        """The results of a small batch from PennyLane's own simulator, if it can run it."""
        qml = self._qml
        measures = any(isinstance(op, qml.ops.MidMeasure) for tape in batch.tapes for op in tape)
        name = "default.mixed" if is_noisy else "default.qubit"
        device = qml.device(name, wires=None if measures else self.wires, seed=0)
        if self.readout_error:
            return None  # it applies no readout error without shots
        try:
            return flat(qml, batch.postprocess(qml.execute(batch.tapes, device, diff_method=None)))
        except Exception:
            return None  # it cannot run some gate, which has been checked alone already


def simulator_in(device: Any) -> Any:
    """The device itself, or the one under the transforms that were applied to it."""
    while hasattr(device, "original_device"):
        device = device.original_device
    return device


def is_known_simulator(device: Any) -> bool:
    """A subclass may compute anything."""
    is_ours = type(device).__module__.startswith("wideqnn.")
    return (is_ours or _is_pennylanes(type(device))) and device.name in _SIMULATORS.split()


def flat(qml: Any, results: Any) -> Floats:
    """Nested results, laid end to end."""
    leaves = qml.pytrees.flatten(results)[0]
    return np.concatenate([np.empty(0), *(np.ravel(np.asarray(leaf, float)) for leaf in leaves)])


def affine_map(qml: Any, batches: Sequence[TapeBatch], shapes: list[list[tuple[int, ...]]]) -> Any:
    """The postprocessing as a matrix, with the constants last, or None if it changes nothing.

    `shapes` gives each result of each tape. All the batches must have the same map.
    """
    sizes = [int(np.prod(shape)) for tape in shapes for shape in tape]

    def processed(batch: TapeBatch, values: Floats) -> Floats:
        pieces = iter(np.split(values, np.cumsum(sizes)[:-1]))
        results = [tuple(next(pieces).reshape(shape) for shape in tape) for tape in shapes]
        return flat(qml, batch.postprocess(tuple(r[0] if len(r) == 1 else r for r in results)))

    probes = np.random.default_rng(0).uniform(-1, 1, (len(batches), sum(sizes)))
    try:
        with np.errstate(all="ignore"):
            expected = [processed(*pair) for pair in zip(batches, probes, strict=True)]
            if all(map(np.array_equal, expected, probes)):
                return None
            constants = processed(batches[0], np.zeros(sum(sizes)))
            columns = [processed(batches[0], unit) - constants for unit in np.eye(sum(sizes))]
            matrix = np.transpose([*columns, constants])
            is_affine = np.allclose(probes @ matrix[:, :-1].T + constants, expected, 1e-10, 1e-10)
    except (InputError, ArithmeticError, TypeError, ValueError, IndexError):
        is_affine = False
    if not is_affine:
        raise UnsupportedError(
            "A transform of the QNode computes its results as something other than a fixed linear "
            "function of expectation values. Import the QNode without that transform."
        )
    return matrix


def _is_pennylanes(code: Any) -> bool:
    return getattr(code, "__module__", "").partition(".")[0] in ("pennylane", "pennylane_lightning")


def _is_among(transform: Any, names: Sequence[str]) -> bool:
    return _is_pennylanes(transform.tape_transform) and transform.tape_transform.__name__ in names
