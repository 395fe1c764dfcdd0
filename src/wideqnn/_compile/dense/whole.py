"""A whole circuit for the dense engine, with its global phase and with its matrices as they are.

No cone is cut and nothing is searched for, so this takes about a microsecond a gate.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wideqnn._arrays import Array, Ints
from wideqnn._circuit.expressions import CONSTANT
from wideqnn._circuit.frozen import FrozenCircuit
from wideqnn._circuit.gates import Gate, Kind, Step
from wideqnn._circuit.unitaries import MOST_QUBITS, is_matrix, matrix_of
from wideqnn._compile.costs import DenseCosts
from wideqnn._compile.dense.basis import with_bra
from wideqnn._compile.dense.frame import Pieces, track_frame
from wideqnn._compile.dense.passes import DenseCircuit, lay_out_passes
from wideqnn._compile.dense.units import gate_units
from wideqnn._compile.lowering import expand
from wideqnn._compile.ops import Ops

# A matrix on `width` wires, whose entries begin at `start`. It acts where the wires of the mask
# `controls` hold `ones`. Wires are rows of the frame's basis number `basis`.
MATRIX_GATE = np.dtype(
    [(name, np.int64) for name in ("basis", "start", "width", "controls", "ones")]
    + [("wires", np.int64, MOST_QUBITS)]
)


@dataclass(frozen=True)
class Preparation:
    """A start state. Its `amplitudes` are terms for the real and the imaginary parts in turn."""

    qubits: Ints
    amplitudes: Array
    normalize: bool


@dataclass(frozen=True, eq=False, kw_only=True)
class WholeCircuit(DenseCircuit):
    """Its `slots` are terms. The global phase is that of rotations about I by the terms `phases`."""

    phases: Array
    preparations: list[Preparation]
    bit_of_qubit: Ints  # in the stored state, at the start
    final_basis: Ints  # as in a frame, and with no bra
    matrices: tuple[Array, Ints, Array]  # the MATRIX_GATE records, the bases and the entries
    cost: float  # of a run and its undoing, in operations


def compile_whole(
    circuit: FrozenCircuit, costs: DenseCosts, is_density: bool, any_start: bool = False
) -> WholeCircuit:
    """With `any_start`, every gate acts on the whole state, which need not begin as |0…0⟩."""
    qubits = circuit.num_qubits
    bra = qubits * is_density
    ops = expand(
        circuit, [_steps_of(gate, index) for index, gate in enumerate(circuit.definitions)]
    )
    varies = ops.angles["node"] != CONSTANT
    is_rotation = ops.kinds == Kind.ROTATION
    # A rotation by ±π is a Pauli, which the frame takes, times the same rotation about I.
    is_half_turn = ~varies & (np.abs(ops.angles["offset"]) == np.pi)
    is_phase = is_rotation & (is_half_turn | (ops.starts[1:] == ops.starts[:-1]))
    is_angle = is_rotation & ~is_phase
    is_channel = (ops.kinds >= Kind.DEPOLARIZE) & (ops.kinds <= Kind.DAMP)
    groups = [np.flatnonzero(each) for each in (is_angle & varies, is_angle & ~varies, is_channel)]
    with_slots = np.concatenate(groups)
    slot_of = np.zeros(len(varies), np.int64)
    slot_of[with_slots] = np.arange(len(with_slots))

    kinds = np.where(is_phase, int(Kind.HALF_TURN), ops.kinds)
    pieces = Pieces(kinds, ops.starts, ops.wires.astype(np.int64), ops.paulis)
    frame = track_frame(pieces, qubits, every_bit=True)
    preparations = _preparations(circuit, ops)
    started = (1 << (qubits if any_start else sum(len(each.qubits) for each in preparations))) - 1
    units = gate_units(pieces, frame, slot_of, len(groups[0]), bra)
    bits = qubits + bra
    gates, passes, work = lay_out_passes(units, started | started << bra, bits, costs)
    records, entries = _matrices(circuit, ops, bra)
    if len(records):
        shares = 0.5 ** np.bitwise_count(records["controls"])
        each = costs.matrix + costs.matrix_entry * 2.0 ** records["width"]
        work += float(shares @ each) * 2**bits
    overhead = len(gates) * (costs.small_gate if bits <= costs.small_bits else costs.gate)
    overhead += (bits > costs.block_bits) * (len(passes) + len(records) + 2) * costs.call
    return WholeCircuit(
        gates=gates,
        passes=passes,
        slots=ops.angles[with_slots],
        differentiated=len(groups[0]),
        angles=len(groups[0]) + len(groups[1]),
        bits=bits,
        block_bits=costs.block_bits,
        is_density=is_density,
        phases=ops.angles[is_phase & (not is_density)],
        preparations=preparations,
        bit_of_qubit=frame.bit_of_wire,
        final_basis=frame.bases[-1],
        matrices=(records, with_bra(frame.bases, bra) if bra else frame.bases, entries),
        cost=work + overhead + costs.exchange * 2**bits,
    )


def _steps_of(gate: Gate, definition: int) -> Sequence[Step]:
    if not is_matrix(gate):
        return gate.steps
    values, _ = matrix_of(gate)
    letters = values.replace("0", "Z").replace("1", "Y").ljust(gate.num_qubits, "X")
    return (Step(Kind.MATRIX, letters, offset=definition),)


def _preparations(circuit: FrozenCircuit, ops: Ops) -> list[Preparation]:
    preparations = []
    for op in np.flatnonzero(ops.kinds == Kind.PREPARE).tolist():
        qubits = ops.wires[ops.starts[op] : ops.starts[op + 1]]
        amplitudes = circuit.parameters[int(ops.angles["scale"][op]) :][: 2 << len(qubits)]
        preparations.append(Preparation(qubits, amplitudes, bool(ops.angles["offset"][op])))
    return preparations


def _matrices(circuit: FrozenCircuit, ops: Ops, bra: int) -> tuple[Array, Array]:
    """The records and the entries. A density matrix has two records for each, the ket's first."""
    rows = []
    entries = [np.empty(0, complex)]
    size = 0
    start_of: dict[int, int] = {}
    for basis, op in enumerate(np.flatnonzero(ops.kinds == Kind.MATRIX).tolist()):
        definition = int(ops.angles["offset"][op])
        values, matrix = matrix_of(circuit.definitions[definition])
        if definition not in start_of:
            start_of[definition] = size
            entries += [matrix.ravel(), matrix.conj().ravel()] if bra else [matrix.ravel()]
            size += matrix.size * (2 if bra else 1)
        qubits = ops.wires[ops.starts[op] : ops.starts[op + 1]].tolist()
        for side, shift in enumerate((bra, 0) if bra else (0,)):
            wires = [qubit + shift for qubit in qubits]
            controls = sum(1 << wire for wire in wires[: len(values)])
            ones = sum(int(value) << wire for value, wire in zip(values, wires, strict=False))
            targets = wires[len(values) :]
            padded = targets + [0] * (MOST_QUBITS - len(targets))
            start = start_of[definition] + side * matrix.size
            rows.append((basis, start, len(targets), controls, ones, padded))
    return np.array(rows, MATRIX_GATE), np.concatenate(entries)
