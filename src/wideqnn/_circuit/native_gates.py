"""Gates written in those that a device has, by Qiskit's transpiler, with no change of qubits."""

from collections.abc import Sequence
from itertools import permutations
from typing import Any

from wideqnn._circuit.blocks import Applied, Block, standard
from wideqnn._circuit.export.qiskit import append_gate
from wideqnn._circuit.gates import GATES, Gate, identity_of
from wideqnn._errors import InputError, UnsupportedError

# For each gate's name, Qiskit's properties or None on each list of qubits, or on None for all.
Places = dict[str, dict[Any, Any]]
# A native gate, each angle as (offset, coefficient of each original angle), and its qubits.
_Part = tuple[str, list[tuple[float, dict[int, float]]], list[int]]
# The native gates among a gate's qubits: each name, and the positions of its qubits among them.
_Available = tuple[tuple[str, tuple[int, ...]], ...]


class NativeGates:
    """Each qubit and each directed pair may have gates of its own."""

    def __init__(self, places: Places, device: Any = None) -> None:
        self.places = places
        self._device = device if getattr(device, "has_angle_bounds", bool)() else None
        self._names = sorted(name for name in places if name in GATES)
        self._available: dict[tuple[int, ...], _Available] = {}
        self._recipes: dict[object, list[_Part]] = {}

    def has(self, name: str, qubits: Sequence[int]) -> bool:
        where = self.places.get(name, {})
        return None in where or tuple(qubits) in where

    def translated(self, applied: Applied) -> Block:
        gate, parameters, qubits = applied
        available = self._among(tuple(qubits))
        # A matrix is synthesised in the direction in which its coupler is better.
        key = (identity_of(gate), available, gate.name == "unitary" and tuple(qubits))
        if key not in self._recipes:
            self._recipes[key] = self._recipe(gate, available, qubits)
        block = []
        for name, angles, places in self._recipes[key]:
            values = [
                sum((share * parameters[index] for index, share in shares.items()), offset)
                for offset, shares in angles
            ]
            block += standard(name, *values, *(qubits[place] for place in places))
        return block

    def within_bounds(self, applied: Applied) -> Block:
        """A native gate, rewritten if its angles are fixed and outside what the device allows."""
        gate, angles, qubits = applied
        if self._device is None or not self._device.gate_has_angle_bounds(gate.name):
            return [applied]
        if not all(isinstance(angle, float) for angle in angles):
            return [applied]  # as transpile leaves it
        if self._device.supported_angle_bound(gate.name, list(angles)):
            return [applied]
        from qiskit import QuantumCircuit, transpile

        alone = QuantumCircuit(len(qubits))
        append_gate(alone, gate, list(angles), list(range(len(qubits))))
        native = transpile(
            alone, target=self._device, initial_layout=list(qubits), optimization_level=0
        )
        block = []
        for part in native.data:
            where = [native.find_bit(qubit).index for qubit in part.qubits]
            block += standard(part.name, *map(float, part.params), *where)
        return block

    def _among(self, qubits: tuple[int, ...]) -> _Available:
        if qubits not in self._available:
            self._available[qubits] = tuple(
                (name, places)
                for name in self._names
                for places in permutations(range(len(qubits)), GATES[name].num_qubits)
                if self.has(name, [qubits[place] for place in places])
            )
        return self._available[qubits]

    def _target(self, available: _Available, qubits: Sequence[int]) -> Any:
        """The part of the device on some qubits."""
        from qiskit.circuit.library import get_standard_gate_name_mapping
        from qiskit.transpiler import Target

        target = Target(num_qubits=len(qubits))
        properties: Places = {}
        for name, places in available:
            on_device = tuple(qubits[place] for place in places)
            properties.setdefault(name, {})[places] = self.places[name].get(on_device)
        for name, where in properties.items():
            target.add_instruction(get_standard_gate_name_mapping()[name], where)
        return target

    def _recipe(self, gate: Gate, available: _Available, qubits: Sequence[int]) -> list[_Part]:
        from qiskit import QiskitError, QuantumCircuit, transpile
        from qiskit.circuit import ParameterVector

        if gate.name == "prepare_state":
            raise UnsupportedError(
                "A device cannot start in a prepared state, so its noise there is not known. "
                "Prepare the state with gates."
            )
        angles = ParameterVector("angle", len(gate.periods))
        alone = QuantumCircuit(gate.num_qubits)
        append_gate(alone, gate, list(angles), list(range(gate.num_qubits)))
        try:
            native = transpile(
                alone,
                target=self._target(available, qubits),
                initial_layout=list(range(gate.num_qubits)),
                routing_method="none",
                optimization_level=0,
            )
        except QiskitError:
            native = None
        if native is None:
            raise InputError(
                f"The device cannot apply {gate.name} to the qubits {list(qubits)}: they are not "
                f"coupled, or its gates ({', '.join(self._names)}) cannot make it. Transpile the "
                "circuit for the device, and import that."
            )
        return [
            (
                instruction.name,
                [_affine(angle) for angle in instruction.params],
                [native.find_bit(qubit).index for qubit in instruction.qubits],
            )
            for instruction in native.data
        ]


def _affine(angle: Any) -> tuple[float, dict[int, float]]:
    """Qiskit's rules for standard gates only add and scale angles."""
    symbols = list(getattr(angle, "parameters", ()))
    if not symbols:
        return float(angle), {}
    offset = float(angle.bind(dict.fromkeys(symbols, 0.0)))
    return offset, {symbol.index: float(angle.gradient(symbol)) for symbol in symbols}
