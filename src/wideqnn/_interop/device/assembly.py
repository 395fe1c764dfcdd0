"""A list of gates as a circuit. Each kind is translated once, and its copies are renumbered."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import autoray
import numpy as np
import pennylane as qml

from wideqnn._arrays import Array, Bools, Ints, starts_of
from wideqnn._circuit.blocks import Applied, Block
from wideqnn._circuit.circuit import Circuit, freeze
from wideqnn._circuit.expressions import CONSTANT, NODE, TERM, make_terms, transformed, unpack
from wideqnn._circuit.frozen import FrozenCircuit
from wideqnn._circuit.gates import GLOBAL_PHASE, identity_of, pauli_rotation
from wideqnn._circuit.packing import packed
from wideqnn._circuit.states import state_block
from wideqnn._compile.cache import ShapeCache
from wideqnn._interop.deferral import Deferral
from wideqnn._interop.device.gate_list import STATE, GateList, Role
from wideqnn._interop.device.kinds import with_angles
from wideqnn._interop.pennylane.operations import Operations
from wideqnn._interop.pennylane.symbols import Symbols
from wideqnn._interop.pennylane.tapes import TapeReader
from wideqnn._interop.verify import ImportCheck


class Assembly(NamedTuple):
    circuit: FrozenCircuit
    free: Bools  # the angles that are among its weights


class _Fragment(NamedTuple):
    """One kind of operation on the first qubits, with its arguments as inputs."""

    circuit: FrozenCircuit
    nbytes: int


_fragments = ShapeCache(most_bytes=1 << 25)
autoray.register_backend(Symbols, "numpy")  # so that templates take symbols for NumPy's arrays


def assemble(
    gates: GateList, free: Bools, qubit_of: Mapping[Any, int], with_phase: bool
) -> Assembly:
    """Further qubits that channels need follow those of the wires."""
    fragments = _fragments_of(gates, with_phase)
    slots = [slot for _, _, own in gates.structure for slot in own]
    sizes = np.array([math.prod(slot.shape) for slot in slots], int)
    roles = np.repeat(np.array([slot.role for slot in slots], int), sizes)
    leaf_counts = np.array([fragment.num_inputs for fragment in fragments], int)
    node_counts = np.array([len(fragment.nodes) for fragment in fragments], int)

    # The formulas of a fragment are copied as they are, so they cannot fold constants.
    is_angle = roles == Role.ANGLES
    free = free | np.repeat(node_counts > 0, leaf_counts)[is_angle]
    is_leaf = ~is_angle
    is_leaf[is_angle] = free
    num_leaves = int(is_leaf.sum())
    num_inputs = int((roles >= Role.LIVE_INPUTS).sum())
    arguments = make_terms(np.full(len(roles), CONSTANT), 0.0)
    arguments["offset"][is_angle] = gates.angles
    in_order = np.flatnonzero(is_leaf)[np.argsort(roles[is_leaf], kind="stable")]
    arguments[in_order] = make_terms(np.arange(num_leaves))
    arguments = transformed(arguments, np.repeat([slot.scale for slot in slots], sizes))
    renumbering = _Renumbering(arguments, num_leaves, leaf_counts, node_counts)

    nodes, node_owners = _joined([fragment.nodes for fragment in fragments], NODE)
    for side in ("left", "right"):
        nodes[side] = renumbering(nodes[side], node_owners)
    parameters = renumbering(*_joined([fragment.parameters for fragment in fragments], TERM))
    num_qubits, qubits = _qubits(gates, fragments, qubit_of)
    definitions, indices = _definitions(fragments)
    circuit = freeze(Circuit(num_qubits))._replace(
        num_inputs=num_inputs,
        num_weights=num_leaves - num_inputs,
        definitions=definitions,
        gates=indices,
        qubits=qubits,
        parameters=parameters,
        nodes=nodes,
    )
    return Assembly(circuit, free)


class _Renumbering:
    """Turns the terms of fragments into terms of the whole circuit."""

    def __init__(
        self, arguments: Array, num_leaves: int, leaf_counts: Ints, node_counts: Ints
    ) -> None:
        derived = make_terms(num_leaves + np.arange(node_counts.sum()))
        self._table = np.concatenate([arguments, derived, make_terms([CONSTANT], 0.0)])
        self._leaf_counts = leaf_counts
        self._first_leaves = starts_of(leaf_counts)
        self._first_nodes = len(arguments) + starts_of(node_counts)

    def __call__(self, terms: Array, owners: Ints) -> Array:
        node = terms["node"]
        past_leaves = node - self._leaf_counts[owners]
        places = np.where(
            past_leaves < 0,
            self._first_leaves[owners] + node,
            self._first_nodes[owners] + past_leaves,
        )
        meant = self._table[np.where(node == CONSTANT, -1, places)]
        return transformed(meant, terms["scale"], terms["offset"])


def _joined(arrays: Sequence[Array], dtype: Any) -> tuple[Array, Ints]:
    """The arrays end to end, and the array that each item came from."""
    items = np.frombuffer(bytearray().join(array.tobytes() for array in arrays), dtype)
    return items, np.repeat(np.arange(len(arrays)), np.array(list(map(len, arrays)), int))


def _qubits(
    gates: GateList, fragments: list[FrozenCircuit], qubit_of: Mapping[Any, int]
) -> tuple[int, Ints]:
    count = max(len(qubit_of), 1)
    places: list[int] = []
    for (_, wires, _), fragment in zip(gates.structure, fragments, strict=True):
        own = [qubit_of[wire] for wire in wires] or [0]
        extra = fragment.num_qubits - len(own)
        places += [*own, *range(count, count + extra)]
        count += extra
    qubits, owners = _joined([fragment.qubits for fragment in fragments], np.int32)
    firsts = starts_of([fragment.num_qubits for fragment in fragments])
    return count, np.array(places, np.int32)[firsts[owners] + qubits]


def _definitions(fragments: list[FrozenCircuit]) -> tuple[tuple[Any, ...], Ints]:
    definitions: dict[Hashable, tuple[int, Any]] = {}
    indices: dict[int, Ints] = {}
    for fragment in fragments:
        if id(fragment) not in indices:
            places = [
                definitions.setdefault(identity_of(gate), (len(definitions), gate))[0]
                for gate in fragment.definitions
            ]
            indices[id(fragment)] = np.array(places, np.int32)[fragment.gates]
    joined = _joined([indices[id(fragment)] for fragment in fragments], np.int32)[0]
    return tuple(gate for _, gate in definitions.values()), joined


def _fragments_of(gates: GateList, with_phase: bool) -> list[FrozenCircuit]:
    found: dict[Hashable, FrozenCircuit] = {}
    fragments = []
    for op, (kind, wires, slots) in zip(gates.operations, gates.structure, strict=True):
        shapes = tuple([slot.shape for slot in slots])
        key = (kind, len(wires), shapes, with_phase)
        if key not in found:
            found[key] = _fragment(key, op, kind == STATE, shapes, with_phase).circuit
        fragments.append(found[key])
    return fragments


def _fragment(
    key: Hashable, op: Any, is_state: bool, shapes: Sequence[tuple[int, ...]], with_phase: bool
) -> _Fragment:
    def translate() -> _Fragment:
        starts = starts_of([math.prod(shape) for shape in shapes])
        frame = Circuit(1, inputs=int(starts[-1]))
        graph, _ = unpack(frame.inputs)
        arguments = [
            frame.inputs[start:stop].reshape(shape)
            for start, stop, shape in zip(starts, starts[1:], shapes, strict=False)
        ]
        program = Deferral(max(len(op.wires), 1))
        if is_state:
            real, imaginary, *_ = (graph.terms_of(part) for part in [*arguments, 0.0])
            qubits = list(range(len(op.wires)))[::-1]
            program.apply(state_block(graph, real, imaginary, qubits, normalize=True))
        else:
            symbols = [Symbols(argument) for argument in arguments]
            bound = with_angles(op, symbols) if symbols else op
            qubit_of = {wire: qubit for qubit, wire in enumerate(op.wires)}
            operations = Operations(qml, graph, ImportCheck(graph, []), qubit_of, True)
            TapeReader(qml, graph, operations, program).read(qml.tape.QuantumScript([bound]), [])
        block = _with_phases(program.block) if with_phase else program.block
        circuit = packed(freeze(frame)._replace(num_qubits=program.num_qubits), graph, block)
        matrices = 0 if shapes else sum(48 * np.size(value) for value in op.data)
        return _Fragment(circuit, 2 * circuit.parameters.nbytes + circuit.nodes.nbytes + matrices)

    return _fragments.get(key, translate)


def _with_phases(block: Block) -> Block:
    """Global phases as rotations of the first qubit about the identity, which a circuit keeps."""
    return [
        Applied(pauli_rotation("I"), [-2 * applied.parameters[0]], [0])
        if applied.gate is GLOBAL_PHASE
        else applied
        for applied in block
    ]
