"""The circuit builder."""

from array import array
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, cast

import numpy as np
from numpy.typing import ArrayLike

from wideqnn._circuit import channels, gates
from wideqnn._circuit.arguments import (
    Qubits,
    check_distinct,
    circuit_size,
    common_length,
    count_or_names,
    probability_array,
    qubit_array,
)
from wideqnn._circuit.blocks import Block
from wideqnn._circuit.calls import GateCall, call_of
from wideqnn._circuit.combine import Sharing, check_untouched, composed, inverse_of
from wideqnn._circuit.device_noise import with_device_noise
from wideqnn._circuit.drawing import axis_or_current, draw_circuit
from wideqnn._circuit.export.qasm import export_qasm
from wideqnn._circuit.export.qiskit import export_qiskit
from wideqnn._circuit.expressions import (
    TERM,
    Angle,
    Expression,
    ExpressionGraph,
    make_terms,
    unpack,
)
from wideqnn._circuit.frozen import FrozenCircuit
from wideqnn._circuit.gate_methods import GateMethods
from wideqnn._circuit.gates import Gate, identity_of
from wideqnn._circuit.noise import After, Rate, rate_of_each_qubit, with_channels
from wideqnn._circuit.packing import packed, unpacked
from wideqnn._circuit.source import with_source
from wideqnn._circuit.states import MOST_PREPARED_QUBITS as MOST_PREPARED_QUBITS
from wideqnn._circuit.states import state_block
from wideqnn._circuit.unitaries import unitary_gate
from wideqnn._errors import InputError

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from qiskit import QuantumCircuit
    from qiskit.providers import BackendV2
    from qiskit_aer.noise import NoiseModel


class Circuit(GateMethods):
    """A parametrised quantum circuit that starts from |0…0⟩.

    Gates have Qiskit's names and argument order: angles first, then qubits. An angle is a number
    or an expression of `inputs` and `weights`. Any argument may be an array, which adds one gate
    for each entry, in order.

    Parameters
    ----------
    num_qubits : int
        The width of the circuit.
    inputs : int or list of str, default 0
        The number of features in a row of X, or their names.
    weights : int or list of str, default 0
        The number of trainable weights, or their names.

    Attributes
    ----------
    inputs : Expression of shape (num_inputs,)
        The features, to build angles from.
    weights : Expression of shape (num_weights,)
        The weights, to build angles from.
    num_qubits, num_inputs, num_weights : int
        The circuit's sizes.

    Examples
    --------
    >>> import wideqnn as wq
    >>> c = wq.Circuit(4, inputs=2, weights=4)
    >>> c.rx(c.inputs[[0, 1, 0, 1]], range(4))
    >>> c.cz([0, 2], [1, 3])
    >>> c.ry(2 * c.weights, range(4))
    >>> c
    <Circuit: 4 qubits, 2 inputs, 4 weights, 10 gates>
    """

    # What an import read, and how many of the first gates stand for it.
    _source: tuple[FrozenCircuit, int] | None = None

    def __init__(
        self, num_qubits: int, inputs: int | Sequence[str] = 0, weights: int | Sequence[str] = 0
    ) -> None:
        self.num_qubits = circuit_size(num_qubits, "num_qubits", minimum=1)
        self.num_inputs, self._input_names = count_or_names(inputs, "inputs")
        self.num_weights, self._weight_names = count_or_names(weights, "weights")
        self._graph = ExpressionGraph(self.num_weights, self.num_inputs)
        leaves = make_terms(np.arange(self._graph.num_leaves))
        self.weights = Expression(self._graph, leaves[: self.num_weights])
        self.inputs = Expression(self._graph, leaves[self.num_weights :])
        self._definitions: list[Gate] = []
        self._definition_index: dict[Any, int] = {}
        self._gates = bytearray()
        self._qubits = bytearray()
        self._parameters = bytearray()
        self._seamless: Callable[[], Circuit] | None = None

    @property
    def num_gates(self) -> int:
        """The number of gates and channels."""
        return len(self._gates) // 4

    def unitary(self, matrix: ArrayLike, qubits: Qubits) -> None:
        """Apply a fixed unitary.

        Parameters
        ----------
        matrix : array_like of shape (2**k, 2**k)
            The unitary, on at most 12 qubits. On more than 7, the circuit's whole state must fit
            in memory.
        qubits : array_like of shape (k,) or (gates, k)
            Its qubits. As in Qiskit, the first is the low bit of the matrix's index.
        """
        self._add_on(unitary_gate(matrix), [], qubits)

    def controlled_unitary(self, matrix: ArrayLike, control_values: str, qubits: Qubits) -> None:
        """Apply a fixed unitary where some control qubits hold given values.

        Parameters
        ----------
        matrix : array_like of shape (2**k, 2**k)
            The unitary, as for `unitary`.
        control_values : str
            The value of each of the c controls, such as "101". With more than 12, the circuit's
            whole state must fit in memory.
        qubits : array_like of shape (c + k,) or (gates, c + k)
            The controls, and then the unitary's qubits.

        Examples
        --------
        >>> import wideqnn as wq
        >>> c = wq.Circuit(20)
        >>> c.controlled_unitary([[0, 1], [1, 0]], "0" * 19, range(20))
        >>> wq.Network(c, "Z19")([])
        array([-1.])
        """
        self._add_on(unitary_gate(matrix, control_values), [], qubits)

    def pauli_rotation(self, angle: Angle, paulis: str, qubits: Qubits) -> None:
        """Apply exp(-i angle P / 2) for a product P of Paulis.

        Parameters
        ----------
        angle : float, Expression or array of shape (gates,)
            The angle in radians.
        paulis : str
            The k letters of P, such as "XZY".
        qubits : array_like of shape (k,) or (gates, k)
            The qubit of each letter.
        """
        if not isinstance(paulis, str) or not paulis or paulis.strip("IXYZ"):
            raise InputError(f"paulis must be letters from I, X, Y and Z, not {paulis!r}.")
        self._add_on(gates.pauli_rotation(paulis), [angle], qubits)

    def prepare_state(
        self,
        amplitudes: Angle,
        qubits: Qubits | None = None,
        *,
        imag: Angle = 0.0,
        normalize: bool = False,
    ) -> None:
        """Start some qubits in a given state rather than |0…0⟩.

        It must come before any gate on its qubits.

        Parameters
        ----------
        amplitudes : array_like or Expression of shape (at most 2**k,)
            Numbers, or expressions for amplitude encoding. Missing ones at the end are zero. They
            may depend on weights if k is at most 12.
        qubits : array_like of shape (k,), optional
            At most 24 qubits, by default all. As in Qiskit, the first is the index's low bit.
        imag : array_like or Expression, default 0
            The imaginary parts of amplitudes that are expressions.
        normalize : bool, default False
            Whether to scale the state to length 1. Without it, another length is an error.
        """
        chosen = range(self.num_qubits) if qubits is None else qubits
        wires = qubit_array(chosen, self.num_qubits, "prepare_state").ravel()
        if not isinstance(amplitudes, Expression) and np.iscomplexobj(cast(ArrayLike, amplitudes)):
            numbers = np.asarray(amplitudes)
            amplitudes = numbers.real
            imag = numbers.imag + imag
        parts = [self._graph.terms_of(part, "An amplitude") for part in (amplitudes, imag)]
        common_length("prepare_state", parts)
        check_distinct("prepare_state", wires[None])
        check_untouched(wires, np.frombuffer(bytes(self._qubits), np.int32))
        self._add_block(state_block(self._graph, parts[0], parts[1], wires.tolist(), normalize))

    def barrier(self, *qubits: Qubits) -> None:
        """Do nothing, since a simulation has no use for barriers.

        Parameters
        ----------
        *qubits : int or array_like
            Ignored.
        """

    def depolarize(self, p: ArrayLike, qubit: Qubits) -> None:
        """Apply the channel ρ → (1 − p) ρ + p I/2.

        Parameters
        ----------
        p : float or array of shape (channels,)
            The strength, from 0 to 4/3.
        qubit : int or array of shape (channels,)
            The qubit.
        """
        self._add(gates.DEPOLARIZE, [1 - probability_array(p, "p", limit=4 / 3)], [qubit])

    def pauli_channel(self, px: ArrayLike, py: ArrayLike, pz: ArrayLike, qubit: Qubits) -> None:
        """Apply X, Y or Z at random.

        Parameters
        ----------
        px, py, pz : float or array of shape (channels,)
            The probability of each. Together they are at most 1.
        qubit : int or array of shape (channels,)
            The qubit.
        """
        x = probability_array(px, "px")
        y = probability_array(py, "py")
        z = probability_array(pz, "pz")
        common_length("pauli_channel", [x, y, z])
        probability_array(x + y + z, "px + py + pz", limit=1 + 1e-12)
        shrinks = [1 - 2 * (y + z), 1 - 2 * (x + z), 1 - 2 * (x + y)]
        self._add(gates.PAULI_CHANNEL, shrinks, [qubit])

    def amplitude_damp(self, gamma: ArrayLike, qubit: Qubits) -> None:
        """Let |1⟩ decay to |0⟩.

        Parameters
        ----------
        gamma : float or array of shape (channels,)
            The probability of the decay. With 1, this is a reset.
        qubit : int or array of shape (channels,)
            The qubit.
        """
        kept = 1 - probability_array(gamma, "gamma")
        self._add(gates.AMPLITUDE_DAMP, [np.sqrt(kept), np.sqrt(kept), kept], [qubit])

    def kraus(self, operators: ArrayLike, qubit: Qubits) -> None:
        """Apply the channel ρ → Σ K ρ K† to one qubit or to two.

        On one qubit it may shrink X, Y and Z and shift Z, as Pauli noise, thermal relaxation and
        reset do. On two it may be a Pauli channel that leaves each product of Paulis a positive
        factor, with such one-qubit channels before it or after it.

        Parameters
        ----------
        operators : array_like of shape (count, 2, 2) or (count, 4, 4)
            The Kraus operators K.
        qubit : int or array_like
            The qubit, or an array of them; or a pair, or an array of pairs. As in Qiskit, the first
            of a pair is the low bit of the operators' index.
        """
        transfer = channels.read_kraus(operators)
        width = 1 if len(transfer) == 4 else 2
        rows = self._rows_of("channel", width, qubit)
        block = channels.channel_block(transfer, range(width))
        for row in rows.reshape(-1, width) if width == 2 else [[rows.ravel()]]:
            for gate, parameters, places in block:
                self._add(gate, parameters, [row[place] for place in places])

    def with_noise(
        self,
        *,
        depolarize: Rate = 0.0,
        amplitude_damp: Rate = 0.0,
        pauli: Sequence[Rate] | None = None,
        after: After = None,
        model: "BackendV2 | NoiseModel | None" = None,
        readout: bool = True,
    ) -> "Circuit":
        """Make a copy with noise after its gates.

        Each rate is one number, one for each qubit, or a dict from qubits to rates. Its channel
        follows each gate, on each of the gate's qubits. Calls can be chained, to give kinds of gate
        their own rates.

        Parameters
        ----------
        depolarize : float, array of shape (num_qubits,) or dict, default 0
            The rate of `depolarize`.
        amplitude_damp : float, array of shape (num_qubits,) or dict, default 0
            The rate of `amplitude_damp`.
        pauli : tuple of three rates, optional
            The rates (px, py, pz) of `pauli_channel`.
        after : str, list of str or int, optional
            Limits those channels to the gates of these names, or on this number of qubits.
        model : qiskit.providers.BackendV2 or qiskit_aer.noise.NoiseModel, optional
            A device's noise, as Qiskit Aer simulates it. Qubit k is the device's qubit k. Gates
            that the device lacks are first written in those that it has.
        readout : bool, default True
            Whether the model's readout errors end the circuit.

        Returns
        -------
        Circuit
            The noisy copy. Where noise meets classical control, it has further qubits at the end.

        Examples
        --------
        >>> import wideqnn as wq
        >>> c = wq.circuits.brickwork(4, layers=1)
        >>> c.with_noise(depolarize=[0.01, 0.02, 0.01, 0.03], after="cz")
        <Circuit: 4 qubits, 1 inputs, 4 weights, 14 gates>
        """
        noise = Circuit(self.num_qubits)
        rates = rate_of_each_qubit(depolarize, "depolarize", self.num_qubits)
        noise.depolarize(rates[rates != 0], np.flatnonzero(rates))
        if pauli is not None:
            if not isinstance(pauli, list | tuple | np.ndarray) or len(pauli) != 3:
                raise InputError(f"pauli must be three rates, (px, py, pz), not {pauli!r:.80}.")
            rates = np.array([rate_of_each_qubit(rate, "pauli", self.num_qubits) for rate in pauli])
            noisy = np.flatnonzero(rates.any(axis=0))
            noise.pauli_channel(rates[0, noisy], rates[1, noisy], rates[2, noisy], noisy)
        rates = rate_of_each_qubit(amplitude_damp, "amplitude_damp", self.num_qubits)
        noise.amplitude_damp(rates[rates != 0], np.flatnonzero(rates))
        if model is None:
            return thaw(with_channels(freeze(self), freeze(noise), after))
        if noise.num_gates or after is not None:
            raise InputError("with_noise takes a model or rates, not both. Chain two calls.")
        return thaw(with_device_noise(freeze(self), model, readout))

    def copy(self) -> "Circuit":
        """Make an equal circuit, to which gates can be added without changing this one.

        Returns
        -------
        Circuit
            The copy. Angles for its further gates come from its own `inputs` and `weights`.
        """
        return thaw(freeze(self))

    def compose(
        self,
        other: "Circuit",
        qubits: Qubits | None = None,
        *,
        inputs: Sharing = "shared",
        weights: Sharing = "shared",
    ) -> "Circuit":
        """Make the circuit that applies this one and then another. Neither is changed.

        As in Qiskit, inputs and weights of the same name are one and the same, and the other
        circuit's remaining ones follow this one's. Those given as a count are named x[0], x[1], …
        and w[0], w[1], …, so they are shared by position.

        Parameters
        ----------
        other : Circuit
            The circuit that comes second.
        qubits : array_like of shape (other.num_qubits,), optional
            Where each of its qubits goes. By default they go on the first qubits.
        inputs, weights : {"shared", "new"}, default "shared"
            With "new", all of the other circuit's are added after this one's, as for a further
            layer with weights of its own.

        Returns
        -------
        Circuit
            A new circuit, as wide as this one.

        Examples
        --------
        >>> import wideqnn as wq
        >>> layer = wq.circuits.brickwork(4, layers=1)
        >>> layer.compose(layer, weights="new")
        <Circuit: 4 qubits, 1 inputs, 8 weights, 20 gates>
        """
        if not isinstance(other, Circuit):
            raise InputError(f"compose needs a wq.Circuit, not {other!r:.80}.")
        chosen = range(other.num_qubits) if qubits is None else qubits
        wires = qubit_array(chosen, self.num_qubits, "compose").ravel()
        if len(wires) != other.num_qubits:
            raise InputError(
                f"The other circuit has {other.num_qubits} qubits, but {len(wires)} are listed."
            )
        check_distinct("compose", wires[None])
        return thaw(composed(freeze(self), freeze(other), wires, inputs, weights))

    def inverse(self) -> "Circuit":
        """Make the circuit that undoes this one. Channels and prepared states have no inverse.

        Returns
        -------
        Circuit
            A new circuit with the same inputs and weights.

        Examples
        --------
        The overlap of the states of two inputs:

        >>> import wideqnn as wq
        >>> c = wq.Circuit(1, inputs=1)
        >>> c.ry(c.inputs[0], 0)
        >>> overlap = wq.Network(c.compose(c.inverse(), inputs="new"), wq.Projector("0"))
        >>> overlap([], [[0.3, 0.3], [0.0, 1.0]]).round(3)
        array([1.  , 0.77])
        """
        return thaw(inverse_of(freeze(self)))

    def gates(self) -> Iterator[GateCall]:
        """Go through the gates in order.

        Yields
        ------
        GateCall
            A named tuple of the method's `name`, its `parameters` and its `qubits`. The parameters
            are the method's arguments before the qubits, with each angle a float or an
            `Expression`. For `prepare_state` they are the real parts, the imaginary parts and
            `normalize`; for a "readout_error", the chances of reading 1 for 0 and 0 for 1.

        Examples
        --------
        >>> import wideqnn as wq
        >>> c = wq.Circuit(2)
        >>> c.crx(0.5, 0, 1)
        >>> list(c.gates())
        [GateCall(name='crx', parameters=(0.5,), qubits=(0, 1))]
        """
        yield from map(call_of, unpacked(freeze(self), self._graph))

    def draw(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the circuit, with gates coloured by whether they read weights or inputs.

        Of a large circuit, the first 32 qubits and 60 columns are drawn, and the title says so.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw; by default the current axis.

        Returns
        -------
        matplotlib.axes.Axes
            The axis that was drawn on.
        """
        ax = axis_or_current(ax)
        draw_circuit(ax, freeze(self))
        return ax

    def to_qiskit(
        self, weights: ArrayLike | None = None, inputs: ArrayLike | None = None
    ) -> "QuantumCircuit":
        """Export the circuit to Qiskit.

        Parameters
        ----------
        weights : array_like of shape (num_weights,), optional
            The weights' values. Without them the weights stay free parameters.
        inputs : array_like of shape (num_inputs,), optional
            One row of features. Without it the inputs stay free parameters.

        Returns
        -------
        qiskit.QuantumCircuit
            The same circuit, up to a global phase.
        """
        return export_qiskit(freeze(self), weights, inputs)

    def to_qasm(
        self,
        weights: ArrayLike | None = None,
        inputs: ArrayLike | None = None,
        *,
        version: Literal[2, 3] = 3,
    ) -> str:
        """Export the circuit as OpenQASM, which has no channels or prepared states.

        Parameters
        ----------
        weights : array_like of shape (num_weights,), optional
            The weights' values. Without them the weights stay free parameters.
        inputs : array_like of shape (num_inputs,), optional
            One row of features. Without it the inputs stay free parameters.
        version : {2, 3}, default 3
            The version of OpenQASM. Free parameters need version 3.

        Returns
        -------
        str
            The program's text.
        """
        return export_qasm(freeze(self), weights, inputs, version)

    @classmethod
    def _from(cls, frozen: FrozenCircuit) -> "Circuit":
        circuit = cls(
            frozen.num_qubits,
            frozen.input_names or frozen.num_inputs,
            frozen.weight_names or frozen.num_weights,
        )
        circuit._graph.extend(frozen.nodes)
        circuit._extend(frozen)
        circuit._seamless = frozen.seamless
        if frozen.source is not None:
            circuit._source = (frozen.source, len(frozen.gates))
        return circuit

    def _freeze(self) -> FrozenCircuit:
        frozen = FrozenCircuit(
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
        if self._source is None:
            return frozen
        source, count = self._source
        added = frozen.take(np.arange(count, self.num_gates))
        return frozen._replace(source=source.followed_by(added)._replace(nodes=frozen.nodes))

    def _rows_of(self, name: str, width: int, qubits: Qubits) -> np.ndarray:
        """Qubits that come as one list, or as one row for each gate."""
        rows = np.atleast_1d(qubit_array(qubits, self.num_qubits, name))
        if width == 1 and rows.ndim == 1:
            rows = rows[:, None]
        if rows.shape[-1] != width:
            raise InputError(
                f"This {name} acts on {width} qubits, but {rows.shape[-1]} are listed."
            )
        return rows

    def _add_on(self, gate: Gate, parameters: Sequence[Any], qubits: Qubits) -> None:
        rows = self._rows_of(gate.name, gate.num_qubits, qubits)
        self._add(gate, parameters, list(np.moveaxis(rows, -1, 0)))

    def _add(self, gate: Gate, parameters: Sequence[Any], qubits: Sequence[Any]) -> None:
        angles = [self._graph.terms_of(value, f"The angle of {gate.name}") for value in parameters]
        valid = {qubit for qubit in qubits if type(qubit) is int and 0 <= qubit < self.num_qubits}
        if len(valid) == len(qubits) and not any(angle.ndim for angle in angles):
            # One gate, as loops add them, needs no arrays.
            terms = b"".join(map(np.ndarray.tobytes, angles))
            self._append(self._index_of(gate), terms, array("i", qubits).tobytes())
            return
        wires = [qubit_array(value, self.num_qubits, gate.name) for value in qubits]
        count = common_length(gate.name, [*angles, *wires])
        angle_rows = np.empty((count, len(angles)), TERM)
        wire_rows = np.empty((count, len(wires)), np.int32)
        for rows, columns in ((angle_rows, angles), (wire_rows, wires)):
            for index, column in enumerate(columns):
                rows[:, index] = column
        check_distinct(gate.name, wire_rows)
        if count:
            self._append(self._index_of(gate) * count, angle_rows.tobytes(), wire_rows.tobytes())

    def _add_block(self, block: Block) -> None:
        self._extend(packed(freeze(Circuit(1)), self._graph, block))

    def _extend(self, frozen: FrozenCircuit) -> None:
        indices = np.frombuffer(b"".join(map(self._index_of, frozen.definitions)), np.int32)
        self._append(
            indices[frozen.gates].tobytes(),
            frozen.parameters.tobytes(),
            frozen.qubits.astype(np.int32).tobytes(),
        )

    def _index_of(self, gate: Gate) -> bytes:
        """The gate's place among the definitions, as it is stored."""
        index = self._definition_index.setdefault(identity_of(gate), len(self._definitions))
        if index == len(self._definitions):
            self._definitions.append(gate)
        return array("i", [index]).tobytes()

    def _append(self, indices: bytes, angles: bytes, wires: bytes) -> None:
        self._gates += indices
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
    return circuit._freeze()  # noqa: SLF001


def thaw(frozen: FrozenCircuit) -> Circuit:
    """A circuit that equals a frozen one, and to which gates can be added."""
    return Circuit._from(frozen)  # noqa: SLF001


def mark_periodic(circuit: Circuit, seamless: Callable[[], Circuit]) -> None:
    """Note what builds a ring of the circuit's whole periods. A further gate undoes this."""
    circuit._seamless = seamless  # noqa: SLF001


def assembled(
    symbols: Circuit, num_qubits: int, block: Block, source: Block | None = None
) -> Circuit:
    """A circuit of these gates, whose angles come from the inputs and weights of `symbols`."""
    graph, _ = unpack(symbols.weights)
    return thaw(with_source(freeze(symbols)._replace(num_qubits=num_qubits), graph, block, source))
