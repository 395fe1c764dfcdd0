"""Compiles a shape for the dense engine. A density matrix is a state on twice the qubits."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from wideqnn._arrays import Array
from wideqnn._circuit.gates import Kind
from wideqnn._compile.cache import by_shape
from wideqnn._compile.costs import DenseCosts
from wideqnn._compile.dense.frame import (
    QUARTER_TURN,
    UNIT,
    Channel,
    FramedCircuit,
    Pauli,
    Rotation,
    frame_circuit,
)
from wideqnn._compile.dense.passes import GateRecord, GateUnit, Pass, lay_out_passes
from wideqnn._compile.dense.records import (
    CHANNEL,
    DIAGONAL,
    PREPARATION,
    ROTATION,
    TERM_FACTOR,
    TERM_GROUP,
)
from wideqnn._compile.engine import SLOT
from wideqnn._compile.factors import Source

BYTES_PER_AMPLITUDE = 32  # of the state and its adjoint


@dataclass(frozen=True, eq=False, kw_only=True)
class DenseRecipe:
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
    block_bits: int
    is_density: bool
    operations: int
    cost: float
    sign = 1
    engine = "dense"

    @property
    def order(self) -> str:
        return "density matrix" if self.is_density else "state vector"

    @property
    def is_one_block(self) -> bool:
        return self.bits <= self.block_bits

    @property
    def nbytes(self) -> int:
        offsets = sum(each.offsets.nbytes for each in self.passes)
        return self.gates.nbytes + self.term_factors.nbytes + self.slots.nbytes + offsets


@by_shape
def compile_dense(shape: Array, costs: DenseCosts, any_start: bool) -> DenseRecipe:
    """With `any_start`, every gate acts on the whole state, which need not begin as |0…0⟩."""
    circuit = frame_circuit(shape)
    is_density = any(isinstance(gate, Channel) for gate in circuit.gates)
    qubits, move = number_bits(circuit, is_density or any_start)
    bits = qubits * (1 + is_density)
    slots, differentiated, angles, slot_of = _choose_slots(shape)

    rows = []
    support = any_start * ((1 << qubits) - 1)
    for state in circuit.preparations:
        for bra in range(1 + is_density):
            shift = move(1 << state.bits[0]).bit_length() - 1 + qubits * bra
            rows.append((shift, len(state.bits), slot_of[state.op], bra))
            support |= ((1 << len(state.bits)) - 1) << shift
    units = [
        unit
        for gate in circuit.gates
        for unit in _units(gate, move, qubits if is_density else 0, slot_of, differentiated)
    ]
    gates, passes, work = lay_out_passes(units, support, bits, costs)
    groups, factors = _observable(circuit, move, slot_of)

    is_large = bits > costs.block_bits
    work += 2**bits * costs.copy
    if not is_density:
        work += 2**bits * (
            costs.rotation * len(groups) + is_large * costs.term_factor * len(factors)
        )
    overhead = len(gates) * (costs.small_gate if bits <= costs.small_bits else costs.gate)
    if is_large or is_density:
        overhead += (len(passes) + 2) * costs.call
    return DenseRecipe(
        gates=gates,
        passes=passes,
        preparations=np.array(rows, PREPARATION),
        term_groups=groups,
        term_factors=factors,
        slots=slots,
        differentiated=differentiated,
        angles=angles,
        bits=bits,
        block_bits=costs.block_bits,
        is_density=is_density,
        operations=int(work / 2),
        cost=work + overhead,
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
    """The slots, how many have derivatives, how many are angles, and each operation's slot."""
    ops = shape[np.unique(shape["op"], return_index=True)[1]]
    ops = ops[ops["source"] != Source.NONE]
    is_angle = ops["kind"] == Kind.ROTATION
    varies = is_angle & (ops["source"] <= Source.MIXED)
    ops = ops[np.lexsort((~varies, ~is_angle))]
    slots = np.zeros(len(ops), SLOT)
    slots["op"] = ops["op"]
    slots["source"] = ops["source"]
    # The two fixed slots, QUARTER_TURN and UNIT, keep their negative numbers.
    slot_of = {
        op: slot
        for slot, op in enumerate([QUARTER_TURN, UNIT, *ops["op"].tolist()], start=QUARTER_TURN)
    }
    return slots, int(varies.sum()), int(is_angle.sum()), slot_of


def _units(
    gate: Rotation | Channel,
    move: Callable[[int], int],
    bra: int,
    slot_of: dict[int, int],
    differentiated: int,
) -> list[GateUnit]:
    """A gate as units to schedule. `bra` is the shift to the bra's bits, or 0 for a state vector."""
    if isinstance(gate, Channel):
        x = move(gate.x.x)
        phase_mask = move(gate.x.z)
        z = move(gate.z.z)
        masks = (z, z << bra, phase_mask | phase_mask << bra)
        sign = 1.0 - gate.z.phase
        records = [
            GateRecord(CHANNEL, x | x << bra, mask, gate.damps, sign, slot_of[op], False)
            for mask, op in zip(masks, gate.ops, strict=True)
        ]
        generators = [(x, phase_mask), (0, z), (x << bra, phase_mask << bra), (0, z << bra)]
        return [GateUnit(records, generators)]
    x = move(gate.axis.x)
    z = move(gate.axis.z)
    slot = slot_of[gate.op]
    imaginary, sign = _real_form(gate.axis.times(Pauli(phase=3)))  # the generator -iP
    kind = ROTATION if x else DIAGONAL
    on_ket = GateRecord(kind, x, z, imaginary, sign, slot, 0 <= slot < differentiated)
    if not bra:
        return [GateUnit([on_ket], [(x, z)])]
    # The bra takes the conjugate. Its derivative equals the ket's, which is counted twice.
    on_bra = on_ket._replace(
        x=x << bra, z=z << bra, sign=-sign if imaginary else sign, varies=False
    )
    return [GateUnit([record], [(record.x, record.z)]) for record in (on_ket, on_bra)]


def _real_form(pauli: Pauli) -> tuple[int, float]:
    """(imaginary, sign) such that (Pψ)[i] = sign · i^imaginary · (-1)^(z·i) · ψ[i XOR x]."""
    phase = pauli.phase + 2 * (pauli.x & pauli.z).bit_count()
    return phase & 1, 1.0 - (phase & 2)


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
        factors += [(move(p.z), 0.5, 0.5 * _real_form(p)[1], UNIT, False) for p in term.projectors]
        factors.append((move(term.pauli.z), 0.0, sign, slot_of[term.op], True))
    stops = np.cumsum([len(factors) for factors in by_flip.values()]).tolist()
    groups = [
        (*flip, stop - len(by_flip[flip]), stop) for flip, stop in zip(by_flip, stops, strict=True)
    ]
    all_factors = [factor for factors in by_flip.values() for factor in factors]
    return np.array(groups, TERM_GROUP), np.array(all_factors, TERM_FACTOR)
