"""Tapes: nodes scheduled into segments, with registers reused.

A segment is a run of instructions of one kind with the same two coefficients, which therefore
stay in the processor's registers while it runs.
"""

from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Array, Ints, group_by, owners_of
from wideqnn._backends.cpu.vector import LANES
from wideqnn._circuit.gates import Kind
from wideqnn._compile.factors import Source
from wideqnn._compile.pauli.contraction import DEAD, Contraction
from wideqnn._compile.pauli.network import TensorNetwork
from wideqnn._compile.pauli.tensors import OWN
from wideqnn._jit import hot, int64

ROTATE = 0  # k = a·i + b·j and l = a·j - b·i
MIX = 1  # k = a·i + sign·b·j
SCALE = 2  # k = a·i
FIXED = 2**32 - 1  # in place of a slot: no coefficient of the segment has a derivative

# Registers and coefficient rows are stored as offsets: their number times LANES.
INSTRUCTION = np.dtype([(name, np.uint32) for name in "klij"])
SEGMENT = np.dtype(
    [(name, np.uint32) for name in ("kind", "start", "stop", "a", "b", "slot")]
    + [("sign", np.float64)]
)
SLOT = np.dtype([(name, np.int32) for name in ("op", "part", "side", "source")])


class Tape(NamedTuple):
    """Slot s supplies coefficient rows OWN + 2s and OWN + 2s + 1; derivatives come first."""

    instructions: Array
    segments: Array
    slots: Array  # factor `part` of the shape's operation `op`, for the copy `side`
    differentiated: int  # slots
    registers: int
    saved: int  # vectors that the forward pass leaves for the reverse one
    result: int
    sign: int
    operations: int
    cost: float  # in operations, with the overheads of segments and slots
    order: str
    engine: str = "pauli"

    @property
    def scratch_vectors(self) -> tuple[int, ...]:
        """Of coefficient rows, registers, slopes and saved values."""
        return OWN + 2 * len(self.slots), self.registers, self.differentiated + 1, self.saved

    @property
    def scratch_bytes(self) -> int:
        return 8 * LANES * sum(self.scratch_vectors)


def count_operations(contraction: Contraction) -> int:
    twins = contraction.nodes["twin"]
    return int((twins != DEAD).sum() + (twins >= 0).sum())


def rough_cost(contraction: Contraction) -> float:
    twins = contraction.nodes["twin"]
    return float((twins != DEAD).sum() + 0.4 * (twins >= 0).sum())


def make_tape(network: TensorNetwork, contraction: Contraction, order: str) -> Tape:
    live = np.flatnonzero(contraction.nodes["twin"] != DEAD)
    nodes = contraction.nodes[live]
    kinds = np.where(nodes["twin"] >= 0, ROTATE, np.where(nodes["j"] < 0, SCALE, MIX))
    time = nodes["step"].astype(np.int64) << 32 | nodes["depth"]
    form = (nodes["a"].astype(np.int64) << 31 | nodes["b"]) << 3 | kinds << 1 | (nodes["sign"] > 0)
    schedule, starts = group_by(time, form)
    leaders = nodes[schedule[starts[:-1]]]
    slots, differentiated, row_of = _choose_slots(
        network, np.concatenate([leaders["a"], leaders["b"]])
    )

    segments = np.zeros(len(leaders), SEGMENT)
    segments["kind"] = kinds[schedule[starts[:-1]]]
    segments["sign"] = leaders["sign"]
    segments["start"] = starts[:-1]
    segments["stop"] = starts[1:]
    a = row_of[leaders["a"]]
    b = row_of[leaders["b"]]
    slot = (np.where(a >= OWN, a, b) - OWN) // 2
    varies = (slot >= 0) & (slot < differentiated)
    segments["a"] = a * LANES
    segments["b"] = b * LANES
    segments["slot"] = np.where(varies, slot, FIXED)
    saved = int((np.diff(starts) * (1 + (segments["kind"] == ROTATE)))[varies].sum())

    result = max(abs(contraction.result) - 1, 0)
    instructions, registers, result = allocate_registers(contraction.nodes, live[schedule], result)
    cost = rough_cost(contraction) + 1.2 * len(segments) + 1.0 * len(slots) + 8
    return Tape(
        instructions,
        segments,
        slots,
        differentiated,
        registers,
        saved,
        result,
        int(np.sign(contraction.result)),
        count_operations(contraction),
        cost,
        order,
    )


def _choose_slots(network: TensorNetwork, rows: Ints) -> tuple[Array, int, Ints]:
    """The slots behind the rows in use, how many have derivatives, and each row's new number."""
    used = np.unique(rows[rows >= OWN] - OWN >> 1)
    owners = owners_of(network.first_slots)[used]
    pieces = network.pieces[owners]
    fixed = (pieces["source"] > Source.MIXED) & (pieces["kind"] < Kind.AVERAGE)
    order = np.argsort(fixed, kind="stable")
    slots = np.zeros(len(used), SLOT)
    slots["part"] = used - network.first_slots[owners]
    for field in ("op", "side", "source"):
        slots[field] = pieces[field]
    row_of = np.arange(OWN + 2 * network.first_slots[-1])
    row_of[OWN:].reshape(-1, 2)[used[order]] = OWN + np.arange(2 * len(used)).reshape(-1, 2)
    return slots[order], int((~fixed).sum()), row_of


def allocate_registers(nodes: Array, schedule: Ints, result: int) -> tuple[Array, int, int]:
    """The instructions for the scheduled nodes, how many registers they take, and the result's."""
    instructions = np.zeros(len(schedule), INSTRUCTION)
    last_use, register, free = np.zeros((3, len(nodes) + 1), np.int64)
    count = _allocate(nodes, schedule, result, instructions, last_use, register, free)
    return instructions, count, int(register[result]) * LANES


@hot
def _allocate(
    nodes: Array,
    schedule: Ints,
    result: int,
    instructions: Array,
    last_use: Ints,
    register: Ints,
    free: Ints,
) -> int:
    """A register is free after its last use, so a result may overwrite its own operand."""
    for time in range(len(schedule)):
        last_use[nodes[schedule[time]].i] = last_use[nodes[schedule[time]].j] = time
    last_use[result] = len(schedule)
    count = 1
    spare = 0
    for time in range(len(schedule)):
        node = nodes[schedule[time]]
        instruction = instructions[time]
        instruction.i = register[node.i] * LANES
        instruction.j = register[node.j] * LANES
        for operand in (node.j, node.i):
            if operand >= 0 and last_use[operand] == time:
                free[spare] = register[operand]
                last_use[operand] = -1
                spare += 1
        for output in (int64(schedule[time]), int64(node.twin)):
            if output >= 0:
                if spare == 0:
                    free[0] = count
                    spare = 1
                    count = count + 1
                spare -= 1
                register[output] = free[spare]
        instruction.k = register[schedule[time]] * LANES
        instruction.l = register[node.twin] * LANES
    return count
