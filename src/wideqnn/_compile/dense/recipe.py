"""Compiles a shape for the dense engine. A density matrix is a state on twice the qubits."""

from collections.abc import Callable
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Array, Ints
from wideqnn._backends.cpu.dense_gates import (
    CHANNEL,
    DIAGONAL,
    FACTOR,
    GATE,
    MOST_DIAGONALS,
    POINT_LANE_BITS,
    PREPARATION,
    ROTATION,
    TERM_GROUP,
)
from wideqnn._circuit.gates import Kind
from wideqnn._compile.dense.frame import Channel, FramedCircuit, Pauli, Rotation, frame_circuit
from wideqnn._compile.dense.schedule import BLOCK_BITS, schedule
from wideqnn._compile.factors import Source
from wideqnn._compile.pauli.tape import SLOT

# Costs, in the tape's operations (which serve 16 points each): for each amplitude, and for a call.
_PER_AMPLITUDE = {ROTATION: 2.0, DIAGONAL: 2.6, CHANNEL: 4.0}
_PER_GATE = 25.0
_PER_PASS = 6.0
_PER_FACTOR = 0.5
_PER_PYTHON_CALL = 1e5


class Pass(NamedTuple):
    start: int
    stop: int
    offsets: Ints  # of a block's vectors, to be XORed with its coset's base
    cosets: int  # the bits that number the cosets


class DenseRecipe(NamedTuple):
    """Slots are the differentiated angles, the other angles, then plain numbers and states."""

    gates: Array
    passes: list[Pass]
    preparations: Array
    term_groups: Array
    term_factors: Array
    slots: Array
    differentiated: int
    angles: int
    bits: int
    is_density: bool
    operations: int
    cost: float
    sign: int = 1
    engine: str = "dense"

    @property
    def order(self) -> str:
        return "density matrix" if self.is_density else "state vector"

    @property
    def scratch_bytes(self) -> int:
        return 32 << max(self.bits, POINT_LANE_BITS + 3)


class Estimate(NamedTuple):
    cost: float
    memory: float


def estimate_dense(shape: Array) -> Estimate:
    """Without compiling. The cost is at most a few times the true one."""
    ops = shape[np.unique(shape["op"], return_index=True)[1]]
    is_channel = (ops["kind"] >= Kind.DEPOLARIZE) & (ops["kind"] <= Kind.DAMP)
    copies = 2 if is_channel.any() else 1
    amplitudes = 2.0 ** min(copies * (int(shape["wire"][-1]) + 1), 900)
    turns = np.isin(ops["kind"], [Kind.ROTATION, Kind.QUARTER_TURN, Kind.THREE_QUARTER_TURN])
    flips = np.bincount(shape["op"], shape["pauli"] & 1) > 0
    gates = copies * ((turns & flips).sum() + (turns & ~flips).sum() / 3) + is_channel.sum() + 3
    cost = gates * (_PER_AMPLITUDE[ROTATION] * amplitudes + _PER_GATE)
    return Estimate(float(cost), 32 * amplitudes)


def compile_dense(shape: Array, any_start: bool = False) -> DenseRecipe:
    """With `any_start`, every gate acts on the whole state, which need not begin as |0…0⟩."""
    circuit = frame_circuit(shape)
    is_density = any(isinstance(gate, Channel) for gate in circuit.gates)
    qubits, move = number_bits(circuit, is_density or any_start)
    slots, differentiated, angles, slot_of = _choose_slots(shape)

    preparations = np.array(
        [
            (
                move(1 << state.bits[0]).bit_length() - 1 + qubits * bra,
                len(state.bits),
                slot_of[state.op],
                bra,
            )
            for state in circuit.preparations
            for bra in range(1 + is_density)
        ],
        PREPARATION,
    )
    support = sum(
        ((1 << width) - 1) << shift for shift, width in preparations[["shift", "bits"]].tolist()
    )
    support |= any_start * ((1 << qubits) - 1)
    units = [
        unit
        for gate in circuit.gates
        for unit in _records(gate, move, qubits if is_density else 0, slot_of, differentiated)
    ]
    generators = np.zeros((len(units), 4, 2), np.int64)
    for row, (_, paulis) in zip(generators, units, strict=True):
        row[: len(paulis)] = paulis
    masks = np.array([records[0][1] for records, _ in units], np.int64)
    order, starts, bases = schedule(masks, generators, support)
    bits = qubits * (1 + is_density)
    gates, passes, work = _lay_out(
        [units[index][0] for index in order], starts, bases, support, bits
    )
    groups, factors = _observable(circuit, move, slot_of)

    work += 2**bits * (_PER_PASS + _PER_AMPLITUDE[ROTATION] * len(groups) * (not is_density))
    if bits > BLOCK_BITS:
        work += 2**bits * _PER_FACTOR * len(factors) * (not is_density)
    in_python = (bits > BLOCK_BITS or is_density) * (len(passes) + 2) * _PER_PYTHON_CALL
    overhead = len(gates) * _PER_GATE * (0.4 if bits <= POINT_LANE_BITS else 2) + in_python
    return DenseRecipe(
        gates,
        passes,
        preparations,
        groups,
        factors,
        slots,
        differentiated,
        angles,
        bits,
        is_density,
        int(work / 2),
        work + overhead,
    )


def number_bits(circuit: FramedCircuit, every_bit: bool) -> tuple[int, Callable[[int], int]]:
    """Number the bits as they come into use, so that early gates act on a small state.

    Returns how many there are, and a function that renumbers a mask. A bit that no gate flips stays
    0, and is dropped unless `every_bit` is wanted.
    """
    used = [bit for state in circuit.preparations for bit in state.bits]
    seen = sum(1 << bit for bit in used)
    masks = [gate.x.x if isinstance(gate, Channel) else gate.axis.x for gate in circuit.gates]
    for mask in [*masks, (1 << circuit.qubits) - 1 if every_bit else 0]:
        if mask & ~seen:
            used += [bit for bit in range(circuit.qubits) if (mask & ~seen) >> bit & 1]
            seen |= mask
    known: dict[int, int] = {}

    def move(mask: int) -> int:
        if mask not in known:
            known[mask] = sum((mask >> bit & 1) << place for place, bit in enumerate(used))
        return known[mask]

    return len(used), move


def _choose_slots(shape: Array) -> tuple[Array, int, int, dict[int, int]]:
    ops = shape[np.unique(shape["op"], return_index=True)[1]]
    ops = ops[ops["source"] != Source.NONE]
    is_angle = ops["kind"] == Kind.ROTATION
    varies = is_angle & (ops["source"] <= Source.MIXED)
    ops = ops[np.lexsort((~varies, ~is_angle))]
    slots = np.zeros(len(ops), SLOT)
    slots["op"] = ops["op"]
    slots["source"] = ops["source"]
    # The two fixed slots, QUARTER_TURN and UNIT, keep their negative numbers.
    slot_of = {op: slot for slot, op in enumerate([-2, -1, *ops["op"].tolist()], start=-2)}
    return slots, int(varies.sum()), int(is_angle.sum()), slot_of


# (kind, x, z, imaginary, sign, slot, whether it has a derivative)
_Record = tuple[int, int, int, int, float, int, bool]


def _records(
    gate: Rotation | Channel,
    move: Callable[[int], int],
    bra: int,
    slot_of: dict[int, int],
    differentiated: int,
) -> list[tuple[list[_Record], list[tuple[int, int]]]]:
    """A gate as units to schedule: (records, generators). `bra` is the shift to the bra's bits."""
    if isinstance(gate, Channel):
        x = move(gate.x.x)
        phase_mask = move(gate.x.z)
        z = move(gate.z.z)
        masks = (z, z << bra, phase_mask | phase_mask << bra)
        sign = 1.0 - gate.z.phase
        records: list[_Record] = [
            (CHANNEL, x | x << bra, mask, gate.damps, sign, slot_of[op], False)
            for mask, op in zip(masks, gate.ops, strict=True)
        ]
        return [(records, [(x, phase_mask), (0, z), (x << bra, phase_mask << bra), (0, z << bra)])]
    x = move(gate.axis.x)
    z = move(gate.axis.z)
    slot = slot_of[gate.op]
    imaginary, sign = _real_form(gate.axis.times(Pauli(phase=3)))  # the generator -iP
    kind = ROTATION if x else DIAGONAL
    units = [([(kind, x, z, imaginary, sign, slot, 0 <= slot < differentiated)], [(x, z)])]
    if bra:  # the conjugate; its derivative equals the ket's, which is counted twice
        record = (kind, x << bra, z << bra, imaginary, -sign if imaginary else sign, slot, False)
        units.append(([record], [(x << bra, z << bra)]))
    return units


def _real_form(pauli: Pauli) -> tuple[int, float]:
    """(imaginary, sign) such that (Pψ)[i] = sign · i^imaginary · (-1)^(z·i) · ψ[i XOR x]."""
    phase = pauli.phase + 2 * (pauli.x & pauli.z).bit_count()
    return phase & 1, 1.0 - (phase & 2)


def _lay_out(
    units: list[list[_Record]], starts: Ints, bases: Ints, support: int, bits: int
) -> tuple[Array, list[Pass], float]:
    """The gates in their blocks' coordinates, diagonal ones in groups; the passes; their cost."""
    rows: list[tuple[float, ...]] = []
    passes = []
    work = 0.0
    for number, (start, stop) in enumerate(pairwise(starts.tolist())):
        if number:  # the first pass alone grows gate by gate
            for records in units[start:stop]:
                support |= records[0][1]
        pivots = [bit for bit in range(bits) if bases[number, bit]]
        basis = bases[number, pivots].tolist()
        first = len(rows)
        for is_diagonal, run in groupby(
            units[start:stop], lambda records: records[0][0] == DIAGONAL
        ):
            groups = list(run)
            if is_diagonal:
                groups = _diagonal_groups(
                    [records[0] for records in groups], support.bit_length(), bits
                )
            for records in groups:
                support |= records[0][1]
                level = min(support.bit_length(), len(pivots))
                work += _PER_AMPLITUDE[records[0][0]] * 2 ** support.bit_length()
                for kind, x, z, *rest in records:
                    local_x, local_z = (
                        (x, z) if bits <= BLOCK_BITS else _in_basis(x, z, pivots, basis)
                    )
                    rows.append((kind, len(records), level, local_x, local_z, x, z, *rest))
        offsets = np.zeros(1, np.int64)
        for vector in basis[3:]:
            offsets = np.concatenate([offsets, offsets ^ (vector >> 3)])
        cosets = ((1 << support.bit_length()) - 1) & ~sum(1 << bit for bit in pivots)
        passes.append(Pass(first, len(rows), offsets, cosets >> 3))
        work += _PER_PASS * 2 ** support.bit_length() * (bits > BLOCK_BITS)
    return np.array(rows, GATE), passes, work


def _diagonal_groups(records: list[_Record], level: int, bits: int) -> list[list[_Record]]:
    """Even groups, each with a table of phases that is small beside the state."""
    size = min(max(level - (2 if bits <= POINT_LANE_BITS else 5), 2), MOST_DIAGONALS)
    count = -(-len(records) // size)
    return [records[index::count] for index in range(count)]


def _in_basis(x: int, z: int, pivots: list[int], basis: list[int]) -> tuple[int, int]:
    local_x = sum((x >> bit & 1) << place for place, bit in enumerate(pivots))
    return local_x, sum(
        ((z & vector).bit_count() & 1) << place for place, vector in enumerate(basis)
    )


def _observable(
    circuit: FramedCircuit, move: Callable[[int], int], slot_of: dict[int, int]
) -> tuple[Array, Array]:
    """Terms that flip the same bits form a group: one weight for each amplitude, which is a sum of
    products of factors a + b·(-1)^(z·i)."""
    by_flip: dict[tuple[int, int], list[tuple[int, float, float, int, bool]]] = {}
    for term in circuit.terms:
        if move(term.pauli.x).bit_count() < term.pauli.x.bit_count():
            continue  # it flips a bit that is always 0
        imaginary, sign = _real_form(term.pauli)
        factors = by_flip.setdefault((move(term.pauli.x), imaginary), [])
        factors += [(move(p.z), 0.5, 0.5 * _real_form(p)[1], -1, False) for p in term.projectors]
        factors.append((move(term.pauli.z), 0.0, sign, slot_of[term.op], True))
    stops = np.cumsum([len(factors) for factors in by_flip.values()]).tolist()
    groups = [
        (*flip, stop - len(by_flip[flip]), stop) for flip, stop in zip(by_flip, stops, strict=True)
    ]
    return np.array(groups, TERM_GROUP), np.array(
        [f for factors in by_flip.values() for f in factors], FACTOR
    )
