"""Networks from PennyLane QNodes, by running them once on symbols."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
from unittest import mock

import numpy as np

from wideqnn._arrays import Array, Floats
from wideqnn._circuit.circuit import Circuit
from wideqnn._circuit.expressions import Expression
from wideqnn._circuit.gates import GATES
from wideqnn._circuit.modifiers import MOST_CONTROLS, modified
from wideqnn._circuit.observables import Term
from wideqnn._circuit.synthesis import MAX_QUBITS
from wideqnn._errors import InputError, UnsupportedError
from wideqnn._extras import require
from wideqnn._interop.pennylane_observables import observables_of
from wideqnn._interop.verify import Source, check_values, is_small, trial_values, verify
from wideqnn._models.network import Network

_GATES = {
    "PauliX": "x",
    "PauliY": "y",
    "PauliZ": "z",
    "Hadamard": "h",
    "CNOT": "cx",
    "Toffoli": "ccx",
    "PhaseShift": "p",
    "ControlledPhaseShift": "cp",
    "IsingXX": "rxx",
    "IsingYY": "ryy",
    "IsingZZ": "rzz",
    **{
        name: name.lower()
        for name in "S T SX RX RY RZ U1 U2 U3 CY CZ CH CRX CRY CRZ SWAP ISWAP CSWAP CCZ".split()
    },
}
_IGNORED = ("Barrier", "GlobalPhase", "Identity", "Snapshot", "WireCut")
_MOST_CHECKED_WIRES = 16


def from_pennylane(
    qnode: Any,
    inputs: Mapping[str, Any] | None = None,
    weights: Mapping[str, Any] | None = None,
    *,
    arguments: Mapping[str, Any] | None = None,
    **options: Any,
) -> Network:
    """A network that gives a QNode's expectation values or probabilities.

    `inputs` and `weights` map the QNode's argument names to shapes; a nested dict describes a dict
    argument. A row of X, and theta, are those arrays flattened in C order, in the dict's order.
    `arguments` holds fixed values for any others. Further options, such as `init`, go to `Network`.
    """
    qml = require("pennylane", "pennylane==0.45.*")
    if not isinstance(qnode, qml.QNode):
        raise InputError(f"from_pennylane needs a QNode, not {qnode!r:.80}.")
    specs = [dict(weights or {}), dict(inputs or {})]
    weight_names, input_names = (
        [name for key, spec in own.items() for name in _names(key, spec)] for own in specs
    )

    def call_arguments(theta: Array, x: Array) -> dict[str, Any]:
        result = dict(arguments or {})
        for spec, values in zip(specs, (theta, x), strict=True):
            _fill(result, spec, iter(values))
        return result

    symbols = Circuit(1, input_names, weight_names)
    tape = _trace(
        qml, qnode, call_arguments(np.asarray(symbols.weights), np.asarray(symbols.inputs))
    )
    theta, x = trial_values(len(weight_names), len(input_names))
    with _states_unchecked(qml, normalise=True):
        numeric = qml.workflow.construct_tape(qnode)(**call_arguments(theta, x))
    if [op.wires for op in numeric.operations] != [op.wires for op in tape.operations]:
        raise UnsupportedError(
            "The QNode builds a different circuit at each call. Seed whatever in it is random."
        )
    labels = _wire_labels(qnode.device.wires, tape.wires)
    wire_of = {label: index for index, label in enumerate(labels)}

    def translate(indices: Iterable[int], qubits: Sequence[int]) -> Circuit:
        translator = _Translator(
            qml, symbols._emptied(len(qubits)), [labels[qubit] for qubit in qubits]
        )
        for index in indices:
            translator.add(tape.operations[index])
        return translator.circuit

    def simulate(
        indices: Sequence[int], qubits: Sequence[int], terms: list[Term], theta: Floats, x: Floats
    ) -> float:
        words = [
            {labels[qubits[q]]: letter for q, letter in zip(t.qubits, t.letters, strict=True)}
            for t in terms
        ]
        probes = [qml.expval(qml.pauli.PauliWord(word).operation()) for word in words]
        window = qml.tape.QuantumScript([numeric.operations[index] for index in indices], probes)
        device = qml.device(
            "default.mixed" if noisy else "default.qubit", wires=[labels[q] for q in qubits]
        )
        return float(np.dot(qml.execute([window], device)[0], [term.coefficient for term in terms]))

    whole = translate(range(len(tape.operations)), range(len(labels)))
    network = Network(whole, observables_of(qml, tape.measurements, wire_of), **options)
    noisy = any(gate.is_channel for gate in whole._definitions)
    qubits = [[wire_of[label] for label in op.wires] for op in tape.operations]
    source = Source([op.name for op in tape.operations], qubits, noisy, translate, simulate)
    verify(source, theta, x)
    if is_small(source) and len(labels) <= _MOST_CHECKED_WIRES and not tape.shots:
        with _states_unchecked(qml, normalise=True):
            results = qnode(**call_arguments(theta, x))
        if not any(
            gate.detail[1:] == (False,)
            for gate in whole._definitions
            if gate.name == "prepare_state"
        ):
            check_values(
                network,
                theta,
                x,
                np.hstack(results if isinstance(results, list | tuple) else [results]),
            )
    return network


def _shape(name: str, spec: Any) -> tuple[int, ...]:
    shape = tuple(spec) if isinstance(spec, tuple | list) else (spec,)
    if not all(isinstance(size, int | np.integer) and size >= 0 for size in shape):
        raise InputError(
            f"The shape of {name} must be a length, a tuple of them or a dict, not {spec!r:.80}."
        )
    return shape


def _names(name: str, spec: Any) -> list[str]:
    if isinstance(spec, Mapping):
        return [inner for key, own in spec.items() for inner in _names(f"{name}.{key}", own)]
    return [name + (str(list(index)) if index else "") for index in np.ndindex(_shape(name, spec))]


def _fill(arguments: dict[str, Any], specs: Mapping[str, Any], values: Iterator[Any]) -> None:
    for name, spec in specs.items():
        if isinstance(spec, Mapping):
            arguments[name] = dict(arguments.get(name, {}))
            _fill(arguments[name], spec, values)
            continue
        shape = _shape(name, spec)
        items = [next(values) for _ in range(math.prod(shape))]
        arguments[name] = np.fromiter(items, object if _is_symbolic(items) else float).reshape(
            shape
        )[()]


def _is_symbolic(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_is_symbolic, value))
    return isinstance(value, Expression) or getattr(value, "dtype", None) == np.dtype(object)


@contextmanager
def _states_unchecked(qml: Any, normalise: bool) -> Iterator[None]:
    """PennyLane tests a state's norm while it builds the gate, which symbols and trial values fail."""
    original = qml.StatePrep._preprocess

    def preprocess(
        state: Any, wires: Any, pad_with: Any, normalize: bool, validate_norm: bool
    ) -> Any:
        if not _is_symbolic(state):
            return original(state, wires, pad_with, normalize or normalise, validate_norm)
        missing = 2 ** len(qml.wires.Wires(wires)) - len(state)
        if missing and pad_with is None:
            raise InputError(
                f"A state on these wires needs {len(state) + missing} amplitudes, not "
                f"{len(state)}; see pad_with."
            )
        return np.fromiter([*state, *[pad_with] * missing], object)

    with mock.patch.object(qml.StatePrep, "_preprocess", staticmethod(preprocess)):
        yield


def _trace(qml: Any, qnode: Any, arguments: dict[str, Any]) -> Any:
    require("autoray").register_backend(Expression, "numpy")
    try:
        with _states_unchecked(qml, normalise=False):
            tape = qml.workflow.construct_tape(qnode)(**arguments)
    except InputError:
        raise
    except Exception as error:
        raise UnsupportedError(
            f"The QNode failed on symbolic arguments: {type(error).__name__}: {error}. Check "
            "that inputs "
            "and weights name its arguments and their shapes, and that angles use NumPy alone "
            "(not JAX, "
            "PyTorch or math)."
        ) from error
    if tape.batch_size is not None:
        raise UnsupportedError(
            "A gate was given an array of angles. Describe one row of the inputs, not a batch."
        )
    return tape


def _wire_labels(device_wires: Any, tape_wires: Any) -> list[Any]:
    if device_wires is not None:
        return list(device_wires)
    labels = list(tape_wires)
    return (
        sorted(labels) if all(isinstance(label, int | np.integer) for label in labels) else labels
    )


class _Translator:
    def __init__(self, qml: Any, circuit: Circuit, labels: Sequence[Any]) -> None:
        self._qml, self.circuit = qml, circuit
        self._wire_of = {label: index for index, label in enumerate(labels)}
        self._used: set[int] = set()

    def add(self, op: Any) -> None:
        qml, circuit, name = self._qml, self.circuit, op.name
        if name in _IGNORED:
            return
        if unknown := [label for label in op.wires if label not in self._wire_of]:
            raise InputError(
                f"{name} acts on the wire {unknown[0]!r}, which the device does not have."
            )
        qubits, symbolic = [self._wire_of[label] for label in op.wires], _is_symbolic(op.data)
        if name in _GATES:
            getattr(circuit, _GATES[name])(*map(_angle, op.data), *qubits)
        elif name in ("MultiRZ", "PauliRot"):
            circuit.pauli_rotation(
                _angle(op.data[0]), op.hyperparameters.get("pauli_word", "Z" * len(qubits)), qubits
            )
        elif isinstance(op, qml.StatePrep) and self._used.isdisjoint(qubits):
            normalize = (
                op.hyperparameters["normalize"] or op.hyperparameters["pad_with"] is not None
            )
            amplitudes = op.data[0].toarray().ravel() if op.is_sparse else np.asarray(op.data[0])
            circuit.prepare_state(amplitudes, qubits[::-1], normalize=normalize)
        elif isinstance(op, qml.operation.Channel):
            if symbolic or len(qubits) > 1:
                raise UnsupportedError(
                    f"The channel {name} must act on one qubit, with fixed probabilities."
                )
            circuit.kraus(op.kraus_matrices(), qubits[0])
        elif (
            isinstance(op, qml.ops.Controlled)
            and op.base.name in _GATES
            and len(op.control_wires) <= MOST_CONTROLS
        ):
            gate, angles = GATES[_GATES[op.base.name]], list(map(_angle, op.base.data))
            own = [self._wire_of[label] for label in (*op.control_wires, *op.base.wires)]
            for angle, paulis in modified(gate, angles, list(map(bool, op.control_values))):
                circuit.pauli_rotation(angle, paulis, own)
        elif isinstance(op, qml.QubitUnitary) and not symbolic and len(qubits) <= MAX_QUBITS:
            circuit.unitary(op.matrix(), qubits[::-1])
        else:
            self._decompose(op, qubits, symbolic)
        self._used.update(qubits)

    def _decompose(self, op: Any, qubits: list[int], symbolic: bool) -> None:
        if isinstance(op, self._qml.ops.MidMeasure | self._qml.ops.Conditional):
            raise UnsupportedError(
                f"{op.name}: mid-circuit measurement and classical control are not supported."
            )
        if not symbolic and not op.has_decomposition and op.has_matrix:
            self.circuit.unitary(op.matrix(), qubits[::-1])
            return
        try:
            with self._qml.QueuingManager.stop_recording():
                if (
                    symbolic
                    and isinstance(op, self._qml.ops.Controlled)
                    and op.base.has_decomposition
                ):
                    # PennyLane's own route goes through the base's matrix, which needs numbers.
                    controls = {"control": op.control_wires, "control_values": op.control_values}
                    parts = [self._qml.ctrl(part, **controls) for part in op.base.decomposition()]
                else:
                    parts = op.decomposition()
        except Exception as error:
            raise UnsupportedError(
                f"Cannot import the gate {op.name}: it has no decomposition that works on symbols."
            ) from error
        for part in parts:
            self.add(part)


def _angle(value: Any) -> Any:
    """PennyLane may hand a parameter back inside a 0-d array."""
    return value if isinstance(value, Expression) else np.asarray(value)[()]
