"""Compiles a shape for the dense engine. A density matrix is a state on twice the qubits."""

from dataclasses import dataclass

import numpy as np

from wideqnn._arrays import Array, Ints
from wideqnn._circuit.gates import Kind
from wideqnn._circuit.observables import PROJECTOR
from wideqnn._compile.cache import by_shape
from wideqnn._compile.costs import DenseCosts
from wideqnn._compile.dense.frame import (
    QUARTER_TURN,
    UNIT,
    Frame,
    Pieces,
    ordered_pieces,
    track_frame,
)
from wideqnn._compile.dense.passes import DenseCircuit, lay_out_passes
from wideqnn._compile.dense.records import PREPARATION, TERM_FACTOR, TERM_GROUP
from wideqnn._compile.dense.units import gate_units
from wideqnn._compile.engine import SLOT
from wideqnn._compile.factors import Source

BYTES_PER_AMPLITUDE = 32  # of the state and its adjoint


@dataclass(frozen=True, eq=False, kw_only=True)
class DenseRecipe(DenseCircuit):
    """A cone's gates, with its start states and its terms. The start states have the last slots."""

    preparations: Array
    term_groups: Array
    term_factors: Array
    frame: Frame
    operations: int
    cost: float
    sign = 1
    engine = "dense"

    @property
    def nbytes(self) -> int:
        arrays = (self.gates, self.term_factors, self.slots, self.frame.axes)
        return sum(array.nbytes for array in (*arrays, *(each.offsets for each in self.passes)))


@by_shape
def compile_dense(shape: Array, costs: DenseCosts, any_start: bool) -> DenseRecipe:
    """With `any_start`, every gate acts on the whole state, which need not begin as |0…0⟩."""
    pieces, starts = ordered_pieces(shape)
    heads = pieces[starts[:-1]]
    kinds, wires, paulis = (
        array.astype(np.int64) for array in (heads["kind"], pieces["wire"], pieces["pauli"])
    )
    ops = Pieces(kinds, starts, wires, paulis)
    is_density = bool(((kinds >= Kind.DEPOLARIZE) & (kinds <= Kind.DAMP)).any())
    frame = track_frame(ops, int(shape["wire"][-1]) + 1, is_density or any_start)
    qubits = frame.qubits
    bits = qubits * (1 + is_density)
    slots, differentiated, angles, slot_of = _choose_slots(heads)

    rows = []
    support = any_start * ((1 << qubits) - 1)
    for op in np.flatnonzero(kinds == Kind.PREPARE).tolist():
        own = frame.bit_of_wire[wires[starts[op] : starts[op + 1]]]
        for bra in range(1 + is_density):
            shift = int(own.min()) + qubits * bra
            rows.append((shift, len(own), slot_of[op], bra))
            support |= ((1 << len(own)) - 1) << shift
    units = gate_units(ops, frame, slot_of, differentiated, qubits * is_density)
    gates, passes, work = lay_out_passes(units, support, bits, costs)
    groups, factors = _observable(ops, frame, slot_of)

    work += 2**bits * costs.copy
    if not is_density:
        work += 2**bits * (
            costs.rotation * len(groups)
            + (bits > costs.block_bits) * costs.term_factor * len(factors)
        )
    overhead = len(gates) * (costs.small_gate if bits <= costs.small_bits else costs.gate)
    if bits > costs.block_bits or is_density:
        overhead += (len(passes) + 2) * costs.call
    return DenseRecipe(
        gates=gates,
        passes=passes,
        preparations=np.array(rows, PREPARATION),
        term_groups=groups,
        term_factors=factors,
        frame=frame,
        slots=slots,
        differentiated=differentiated,
        angles=angles,
        bits=bits,
        block_bits=costs.block_bits,
        is_density=is_density,
        operations=int(work / 2),
        cost=work + overhead,
    )


def _choose_slots(ops: Array) -> tuple[Array, int, int, Ints]:
    """The slots, how many have derivatives, how many are angles, and each operation's slot."""
    has_slot = ops["source"] != Source.NONE
    is_angle = has_slot & (ops["kind"] == Kind.ROTATION)
    varies = is_angle & (ops["source"] <= Source.MIXED)
    chosen = np.lexsort((ops["op"], ~varies, ~is_angle, ~has_slot))[: np.count_nonzero(has_slot)]
    slots = np.zeros(len(chosen), SLOT)
    slots["op"] = ops["op"][chosen]
    slots["source"] = ops["source"][chosen]
    slot_of = np.where(ops["kind"] == Kind.TERM, UNIT, QUARTER_TURN)
    slot_of[chosen] = np.arange(len(chosen))
    return slots, int(varies.sum()), int(is_angle.sum()), slot_of


def _observable(ops: Pieces, frame: Frame, slot_of: Ints) -> tuple[Array, Array]:
    """Terms that flip the same bits form a group: one weight for each amplitude, which is a sum of
    products of factors a + b·(-1)^(z·i)."""
    by_flip: dict[tuple[int, int], list[tuple[int, float, float, int, bool]]] = {}
    final_z = frame.final_z.tolist()
    for op in np.flatnonzero((ops.kinds == Kind.TERM) & ~frame.is_void).tolist():
        x, z, phase = frame.axes[op, 0].tolist()
        factors = by_flip.setdefault((x, phase & 1), [])
        pieces = slice(ops.starts[op], ops.starts[op + 1])
        for wire, letter in zip(ops.wires[pieces].tolist(), ops.paulis[pieces], strict=True):
            if letter >= PROJECTOR:
                _, mask, sign_phase = final_z[wire]
                half = 0.5 if letter == PROJECTOR else -0.5
                factors.append((mask, 0.5, half * (1 - sign_phase), UNIT, False))
        factors.append((z, 0.0, 1.0 - (phase & 2), slot_of[op], True))
    stops = np.cumsum([len(factors) for factors in by_flip.values()]).tolist()
    groups = [
        (*flip, stop - len(by_flip[flip]), stop) for flip, stop in zip(by_flip, stops, strict=True)
    ]
    all_factors = [factor for factors in by_flip.values() for factor in factors]
    return np.array(groups, TERM_GROUP), np.array(all_factors, TERM_FACTOR)
