"""Gates written in those that a device has, by Qiskit's transpiler, with no change of qubits."""

from collections.abc import Container, Iterable, Sequence
from itertools import permutations
from typing import Any

from wideqnn._circuit.blocks import Applied, Block, standard
from wideqnn._circuit.export.qiskit import append_gate
from wideqnn._circuit.gates import GATES, Gate, identity_of
from wideqnn._errors import InputError, UnsupportedError

# A native gate, each angle as (offset, coefficient of each original angle), and its qubits.
_Part = tuple[str, list[tuple[float, dict[int, float]]], list[int]]
_Pairs = tuple[tuple[int, int], ...]


class NativeGates:
    """`pairs` are the directed couplings, or None for all. `widths` limits what is translated."""

    def __init__(
        self,
        names: Iterable[str],
        pairs: Iterable[Sequence[int]] | None,
        widths: Container[int] | None = None,
    ) -> None:
        self._names = [name for name in names if name in GATES]
        self._pairs = None if pairs is None else set(map(tuple, pairs))
        self._widths = widths
        self._recipes: dict[tuple[object, _Pairs], list[_Part]] = {}

    def translated(self, block: Block) -> Block:
        return [native for applied in block for native in self._translate(applied)]

    def _translate(self, applied: Applied) -> Block:
        gate, parameters, qubits = applied
        if gate.is_channel or (self._widths is not None and len(qubits) not in self._widths):
            return [applied]
        pairs = tuple(
            (a, b)
            for a, b in permutations(range(len(qubits)), 2)
            if self._pairs is None or (qubits[a], qubits[b]) in self._pairs
        )
        if gate.name in self._names and (len(qubits) != 2 or (0, 1) in pairs):
            return [applied]
        key = (identity_of(gate), pairs)
        if key not in self._recipes:
            self._recipes[key] = self._recipe(gate, pairs, qubits)
        block = []
        for name, angles, places in self._recipes[key]:
            values = [
                sum((share * parameters[index] for index, share in shares.items()), offset)
                for offset, shares in angles
            ]
            block += standard(name, *values, *(qubits[place] for place in places))
        return block

    def _recipe(self, gate: Gate, pairs: _Pairs, qubits: Sequence[int]) -> list[_Part]:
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
                basis_gates=self._names,
                coupling_map=list(map(list, pairs)) if gate.num_qubits > 1 else None,
                initial_layout=list(range(gate.num_qubits)),
                routing_method="none",
                optimization_level=0,
            )
        except QiskitError:
            native = None
        if native is None or (gate.num_qubits > 1 and not pairs):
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
