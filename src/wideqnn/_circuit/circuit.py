"""The circuit builder."""

from array import array
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from wideqnn._arrays import Array, Floats, Ints
from wideqnn._checks import real_array, unit_vectors, whole_number
from wideqnn._circuit import gates
from wideqnn._circuit.expressions import CONSTANT, TERM, Expression, Graph, make_terms
from wideqnn._circuit.frozen import FrozenCircuit
from wideqnn._circuit.gates import Gate
from wideqnn._circuit.noise import shrinks_and_shift, with_channels
from wideqnn._circuit.synthesis import completed, unitary_gate
from wideqnn._errors import InputError

MAX_SIZE = 100_000_000  # of qubits, inputs and weights; indices are 32-bit
MOST_PREPARED_QUBITS = 24
_MOST_SYNTHESISED_QUBITS = 2  # a fixed state this small becomes gates, which either engine takes


class Circuit:
    """A parametrised quantum circuit that starts from |0…0⟩.

    Gates have Qiskit's names and argument order: angles first, then qubits. An angle is a number
    or an expression of `inputs` and `weights`. Any argument may be an array, which adds one gate
    for each entry, in order.

    >>> import wideqnn as wq
    >>> c = wq.Circuit(4, inputs=2, weights=4)
    >>> c.rx(c.inputs[[0, 1, 0, 1]], range(4))
    >>> c.cz([0, 2], [1, 3])
    >>> c.ry(2 * c.weights, range(4))
    >>> c
    <Circuit: 4 qubits, 2 inputs, 4 weights, 10 gates>

    `inputs` and `weights` are counts, or lists of names.
    """

    def __init__(
        self, num_qubits: int, inputs: int | Sequence[str] = 0, weights: int | Sequence[str] = 0
    ) -> None:
        self.num_qubits = _size(num_qubits, "num_qubits", minimum=1)
        self.num_inputs, self._input_names = _count_or_names(inputs, "inputs")
        self.num_weights, self._weight_names = _count_or_names(weights, "weights")
        self._graph = Graph(self.num_weights, self.num_inputs)
        leaves = make_terms(np.arange(self._graph.num_leaves))
        self.weights = Expression(self._graph, leaves[: self.num_weights])
        self.inputs = Expression(self._graph, leaves[self.num_weights :])
        self._definitions: list[Gate] = []
        self._definition_index: dict[Any, int] = {}
        self._gates, self._qubits, self._parameters = bytearray(), bytearray(), bytearray()
        self._seamless: Callable[[], Circuit] | None = None

    if TYPE_CHECKING:  # the standard gates are attached from the gate table, below

        def __getattr__(self, name: str) -> Callable[..., None]: ...

    @property
    def num_gates(self) -> int:
        return len(self._gates) // 4

    def unitary(self, matrix: Any, qubits: Any) -> None:
        """Apply a fixed unitary. As in Qiskit, the first listed qubit is the index's low bit."""
        self._add_on(unitary_gate(matrix), [], qubits)

    def pauli_rotation(self, angle: Any, paulis: str, qubits: Any) -> None:
        """Apply exp(-i angle P / 2), where the i-th letter of P acts on the i-th listed qubit."""
        if not isinstance(paulis, str) or not paulis or paulis.strip("IXYZ"):
            raise InputError(f"paulis must be letters from I, X, Y and Z, not {paulis!r}.")
        self._add_on(gates.pauli_rotation(paulis), [angle], qubits)

    def kraus(self, operators: Any, qubit: int) -> None:
        """Apply the one-qubit channel ρ → Σ K ρ K†.

        It may only shrink X, Y and Z and shift Z, as Pauli noise, damping and reset do.
        """
        (along_x, along_y, along_z), shift = shrinks_and_shift(operators)
        kept = 1 - abs(shift)
        if shift < 0:
            self.x(qubit)
        if shift:
            self._add(
                gates.DAMPING_CHANNEL,
                [along_x, along_y, along_z / kept if kept else 1.0, kept],
                [qubit],
            )
        else:
            self._add(gates.PAULI_CHANNEL, [along_x, along_y, along_z], [qubit])
        if shift < 0:
            self.x(qubit)

    def prepare_state(
        self, amplitudes: Any, qubits: Any = None, *, imag: Any = 0.0, normalize: bool = False
    ) -> None:
        """Start some qubits, by default all, in a given state rather than |0…0⟩.

        The amplitudes are numbers, or expressions of the inputs for amplitude encoding, with their
        imaginary parts in `imag`. As in Qiskit, the first listed qubit is the low bit of their
        index. Missing amplitudes at the end are zero. It must come before any gate on its qubits.
        """
        wires = qubit_array(
            range(self.num_qubits) if qubits is None else qubits, self.num_qubits, "prepare_state"
        ).ravel()
        if not isinstance(amplitudes, Expression) and np.iscomplexobj(amplitudes):
            amplitudes, imag = np.real(amplitudes), np.imag(amplitudes) + imag
        parts = [self._graph.terms_of(part, "An amplitude") for part in (amplitudes, imag)]
        count = _common_length("prepare_state", parts)
        if not 1 <= len(wires) <= MOST_PREPARED_QUBITS or count > 2 ** len(wires):
            raise InputError(
                f"prepare_state takes 1 to {MOST_PREPARED_QUBITS} qubits and at most 2^qubits "
                f"amplitudes, not {len(wires)} qubits and {count} amplitudes."
            )
        _check_distinct("prepare_state", wires[None])
        if (used := np.isin(wires, np.frombuffer(self._qubits, np.int32))).any():
            raise InputError(
                f"prepare_state must come first, but qubit {wires[used][0]} already has a gate."
            )
        terms = make_terms(np.full((2 ** len(wires), 2), CONSTANT), 0.0)
        terms[:count, 0], terms[:count, 1] = parts
        if (terms["node"] == CONSTANT).all():
            terms["offset"] = unit_vectors(terms["offset"].reshape(-1, 1), normalize).reshape(-1, 2)
            if len(wires) <= _MOST_SYNTHESISED_QUBITS:
                self.unitary(completed(terms["offset"] @ [1, 1j]), wires)
                return
        self._append(
            gates.state_preparation(len(wires), normalize),
            1,
            terms.tobytes(),
            wires.astype(np.int32).tobytes(),
        )

    def with_noise(
        self,
        *,
        depolarize: float = 0.0,
        amplitude_damp: float = 0.0,
        pauli: Sequence[float] | None = None,
        after: Any = None,
    ) -> "Circuit":
        """A copy in which each gate is followed by these channels, on each of its qubits.

        `pauli` is (px, py, pz). `after` limits the noise to gates with the given names, or on a
        given number of qubits. Calls can be chained to give kinds of gate their own rates.
        """
        noise = Circuit(1)
        if depolarize:
            noise.depolarize(depolarize, 0)
        if pauli is not None:
            noise.pauli_channel(*pauli, 0)  # type: ignore[call-arg]
        if amplitude_damp:
            noise.amplitude_damp(amplitude_damp, 0)
        return self._from(with_channels(self._freeze(), noise._freeze(), after))

    def to_qiskit(self, weights: Any = None, inputs: Any = None) -> Any:
        """This circuit as a Qiskit `QuantumCircuit`. Weights and inputs not given stay free."""
        from wideqnn._interop.qiskit_export import export_qiskit

        return export_qiskit(self._freeze(), weights, inputs)

    def to_qasm(self, weights: Any = None, inputs: Any = None, *, version: int = 3) -> str:
        """This circuit as OpenQASM. Weights and inputs not given stay free, which needs version 3."""
        from wideqnn._interop.qasm.export import export_qasm

        return export_qasm(self._freeze(), weights, inputs, version)

    def _emptied(self, num_qubits: int) -> "Circuit":
        """A circuit with no gates, in which this one's expressions can be used."""
        circuit = Circuit(
            num_qubits, self._input_names or self.num_inputs, self._weight_names or self.num_weights
        )
        circuit._graph, circuit.inputs, circuit.weights = self._graph, self.inputs, self.weights
        return circuit

    @classmethod
    def _from(cls, frozen: FrozenCircuit) -> "Circuit":
        circuit = cls(
            frozen.num_qubits,
            frozen.input_names or frozen.num_inputs,
            frozen.weight_names or frozen.num_weights,
        )
        circuit._graph.extend(frozen.nodes)
        circuit._definitions = list(frozen.definitions)
        circuit._definition_index = {
            _key(gate): index for index, gate in enumerate(frozen.definitions)
        }
        circuit._gates, circuit._qubits = (
            bytearray(a.astype(np.int32)) for a in (frozen.gates, frozen.qubits)
        )
        circuit._parameters = bytearray(frozen.parameters.tobytes())
        return circuit

    def barrier(self, *qubits: Any) -> None:
        """Do nothing; a simulation has no use for barriers."""

    def depolarize(self, p: Any, qubit: Any) -> None:
        """Apply ρ → (1 − p) ρ + p I/2."""
        self._add(gates.DEPOLARIZE, [1 - _probability(p, "p", limit=4 / 3)], [qubit])

    def pauli_channel(self, px: Any, py: Any, pz: Any, qubit: Any) -> None:
        """Apply X, Y or Z with the given probabilities."""
        x, y, z = _probability(px, "px"), _probability(py, "py"), _probability(pz, "pz")
        _probability(x + y + z, "px + py + pz", limit=1 + 1e-12)
        shrinks = [1 - 2 * (y + z), 1 - 2 * (x + z), 1 - 2 * (x + y)]
        self._add(gates.PAULI_CHANNEL, shrinks, [qubit])

    def amplitude_damp(self, gamma: Any, qubit: Any) -> None:
        """Let |1⟩ decay to |0⟩ with probability gamma."""
        kept = 1 - _probability(gamma, "gamma")
        self._add(gates.AMPLITUDE_DAMP, [np.sqrt(kept), np.sqrt(kept), kept], [qubit])

    def _freeze(self) -> FrozenCircuit:
        return FrozenCircuit(
            self.num_qubits,
            self.num_inputs,
            self.num_weights,
            tuple(self._definitions),
            np.frombuffer(self._gates, np.int32).copy(),
            np.frombuffer(self._qubits, np.int32).copy(),
            np.frombuffer(self._parameters, TERM).copy(),
            self._graph.nodes(),
            self._input_names,
            self._weight_names,
            self._seamless,
        )

    def _add_on(self, gate: Gate, parameters: Sequence[Any], qubits: Any) -> None:
        """Add a gate whose qubits come as one list, or as one row a gate."""
        rows = np.atleast_1d(qubit_array(qubits, self.num_qubits, gate.name))
        if gate.num_qubits == 1 and rows.ndim == 1:
            rows = rows[:, None]
        if rows.shape[-1] != gate.num_qubits:
            raise InputError(
                f"This {gate.name} acts on {gate.num_qubits} qubits, but {rows.shape[-1]} are listed."
            )
        self._add(gate, parameters, list(np.moveaxis(rows, -1, 0)))

    def _add(self, gate: Gate, parameters: Sequence[Any], qubits: Sequence[Any]) -> None:
        angles = [self._graph.terms_of(value, f"The angle of {gate.name}") for value in parameters]
        valid = {qubit for qubit in qubits if type(qubit) is int and 0 <= qubit < self.num_qubits}
        if len(valid) == len(qubits) and not any(angle.ndim for angle in angles):
            # One gate, as loops and importers add them, needs no arrays.
            self._append(
                gate, 1, b"".join(map(np.ndarray.tobytes, angles)), array("i", qubits).tobytes()
            )
            return
        wires = [qubit_array(value, self.num_qubits, gate.name) for value in qubits]
        count = _common_length(gate.name, [*angles, *wires])
        angle_rows = np.empty((count, len(angles)), TERM)
        wire_rows = np.empty((count, len(wires)), np.int32)
        for rows, columns in ((angle_rows, angles), (wire_rows, wires)):
            for index, column in enumerate(columns):
                rows[:, index] = column
        _check_distinct(gate.name, wire_rows)
        self._append(gate, count, angle_rows.tobytes(), wire_rows.tobytes())

    def _append(self, gate: Gate, count: int, angles: bytes, wires: bytes) -> None:
        index = self._definition_index.setdefault(_key(gate), len(self._definitions))
        if index == len(self._definitions):
            self._definitions.append(gate)
        self._gates += array("i", [index]).tobytes() * count
        self._qubits += wires
        self._parameters += angles
        self._seamless = None

    def __repr__(self) -> str:
        return (
            f"<Circuit: {self.num_qubits:,} qubits, {self.num_inputs:,} inputs, "
            f"{self.num_weights:,} weights, {self.num_gates:,} gates>"
        )


def freeze(circuit: Circuit) -> FrozenCircuit:
    """The circuit as flat arrays, which later changes to it leave alone."""
    return circuit._freeze()


def thaw(frozen: FrozenCircuit) -> Circuit:
    """A circuit that equals a frozen one, and to which gates can be added."""
    circuit = Circuit._from(frozen)
    circuit._seamless = frozen.seamless
    return circuit


def qubit_array(value: Any, num_qubits: int, user: str) -> Ints:
    """One qubit index or an array of them, checked against the circuit's width."""
    if type(value) is int and 0 <= value < num_qubits:
        return np.array(value)
    try:
        if isinstance(value, range):
            qubits = np.arange(value.start, value.stop, value.step)
        else:
            qubits = np.asarray(value)
    except ValueError:
        qubits = np.asarray(None)
    if qubits.size and qubits.dtype.kind not in "iu":
        raise InputError(f"{user} needs whole numbers as qubits, not {value!r:.80}.")
    outside = (qubits < 0) | (qubits >= num_qubits)
    if outside.any():
        raise InputError(
            f"{user}: qubit {qubits[outside].flat[0]} is out of range. "
            f"The circuit has {num_qubits} qubits, numbered 0 to {num_qubits - 1}."
        )
    return qubits.astype(np.int64, copy=False)


def _key(gate: Gate) -> tuple[str, Any]:
    return gate.name, gate.detail.tobytes() if isinstance(gate.detail, np.ndarray) else gate.detail


def _check_distinct(name: str, wire_rows: Ints) -> None:
    if wire_rows.shape[1] > 1:
        ordered = np.sort(wire_rows, axis=1)
        if (repeated := (ordered[:, 1:] == ordered[:, :-1]).any(axis=1)).any():
            raise InputError(
                f"{name} needs distinct qubits, not {wire_rows[repeated][0].tolist()}."
            )


def _common_length(name: str, arguments: list[Array]) -> int:
    shapes = {argument.shape for argument in arguments} - {(), (1,)}
    if len(shapes) > 1 or any(len(shape) > 1 for shape in shapes):
        found = ", ".join(str(argument.shape) for argument in arguments)
        raise InputError(
            f"The arguments of {name} have shapes {found}. "
            "Each must be one value or a flat array, and the arrays must have one length."
        )
    return shapes.pop()[0] if shapes else 1


def _size(value: Any, name: str, minimum: int = 0) -> int:
    size = whole_number(value, name, minimum)
    if size > MAX_SIZE:
        raise InputError(f"{name} is {size:,}, but a circuit has at most {MAX_SIZE:,}.")
    return size


def _count_or_names(value: Any, name: str) -> tuple[int, tuple[str, ...] | None]:
    if not isinstance(value, list | tuple):
        return _size(value, name), None
    if not all(isinstance(item, str) for item in value) or len(set(value)) < len(value):
        raise InputError(f"{name} must be a count, or a list of distinct names, not {value!r:.80}.")
    return len(value), tuple(value)


def _probability(value: Any, name: str, limit: float = 1.0) -> Floats:
    if isinstance(value, Expression):
        raise InputError(
            f"{name} must be a fixed number. Noise cannot depend on weights or inputs."
        )
    probability = real_array(value, name)
    outside = (probability < 0) | (probability > limit)
    if outside.any():
        raise InputError(
            f"{name} must lie between 0 and {limit:.3g}, not {probability[outside][0]}."
        )
    return probability


def _gate_method(gate: Gate) -> Callable[..., None]:
    count = len(gate.periods)
    usage = f"{gate.name}({', '.join(['angle'] * count + ['qubit'] * gate.num_qubits)})"

    def method(self: Circuit, *arguments: Any) -> None:
        if len(arguments) != count + gate.num_qubits:
            raise InputError(f"The call is {usage}, but it was given {len(arguments)} arguments.")
        self._add(gate, arguments[:count], arguments[count:])

    method.__name__, method.__qualname__ = gate.name, f"Circuit.{gate.name}"
    method.__doc__ = f"{usage}: Qiskit's gate of that name. Arrays add one gate an entry."
    return method


for _gate in gates.STANDARD_GATES:
    setattr(Circuit, _gate.name, _gate_method(_gate))
