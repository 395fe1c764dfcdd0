"""A graph and its reverse pass as steps, in each of which several workers take one instruction.

Every instruction is `a·i ± b·j` on one file of registers, which begins with the coefficient rows.
The reverse pass is the transposed graph, written in the same form: each adjoint gathers from its
users, so no two workers ever add to one place.
"""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from wideqnn._arrays import Array, Ints, starts_of
from wideqnn._compile.pauli.graph import FIXED, Graph
from wideqnn._compile.pauli.registers import allocate_registers
from wideqnn._compile.pauli.tensors import ONE, ZERO
from wideqnn._jit import compiled, inlined, int64

# Flags. With none, an instruction does nothing.
WRITES = 1  # the result goes to the register `out`
REPORTS = 2  # the result is the tile's value if k = 0, and else its derivative by slot k - 1
NEGATES = 4  # the second product is subtracted
SAVES = 8  # the result's derivative by its own slot is kept, as number k
RECALLS = 16  # the kept number k stands in for b

# While scheduling, `i` and `j` are earlier instructions. Number 0 stands for 1, and -1 for 0.
_DRAFT = np.dtype([(name, np.int32) for name in ("flags", "a", "i", "b", "j", "k", "step")])
CHUNK = 4  # steps that are fetched together. Each pass has a whole number of chunks
_MOST_WORKERS = 512
_WINDOW = 6  # steps that an instruction may go back to fill a gap; more would hold more registers


class WorkerSchedule(NamedTuple):
    instructions: Array  # (steps, workers), with `instruction_type(np.uint32)`
    forward_steps: int
    registers: int
    saved: int


def instruction_type(index: type[np.unsignedinteger]) -> np.dtype[np.void]:
    return np.dtype(
        [*((name, index) for name in ("flags", "out", "a", "i", "b", "j")), ("k", "u4")]
    )


_schedules: WeakKeyDictionary[Graph, WorkerSchedule] = WeakKeyDictionary()


def schedule_of(graph: Graph) -> WorkerSchedule:
    """The graph's schedule, which is kept for as long as the graph is."""
    if graph not in _schedules:
        _schedules[graph] = _make_schedule(graph)
    return _schedules[graph]


def _workers_for(graph: Graph) -> int:
    """About as many as there are nodes that can run at once, as a power of two."""
    width = 1.5 * len(graph.nodes) / len(graph.segment_starts)
    return min(1 << max(int(width).bit_length() - 1, 0), _MOST_WORKERS)


def _make_schedule(graph: Graph) -> WorkerSchedule:
    workers = _workers_for(graph)
    slots = graph.slots_of(graph.nodes).astype(np.int64)
    drafts = np.zeros(5 * len(graph.nodes) + graph.differentiated + 2, _DRAFT)
    made, forward_steps = _draft(
        graph.nodes, slots, graph.differentiated, graph.result, graph.sign, workers, drafts
    )
    drafts = drafts[:made]
    order = np.argsort(drafts["step"], kind="stable")
    number = np.full(len(order) + 1, -1)
    number[order] = np.arange(len(order))
    drafts = drafts[order]
    first = number[drafts["i"]]
    second = number[drafts["j"]]
    starts = 1 + starts_of(np.bincount(drafts["step"][1:]))
    registers, count = allocate_registers(first, second, starts, 0, in_place=False)
    registers += graph.num_rows - 1
    registers[[0, -1]] = ONE, ZERO

    all_steps = _whole_chunks.py_func(max(len(starts) - 1, forward_steps))
    instructions = np.zeros((all_steps, workers), instruction_type(np.uint32))
    steps = drafts["step"][1:]
    places = (steps, np.arange(1, len(drafts)) - starts[steps])
    for field in ("flags", "a", "b", "k"):
        instructions[field][places] = drafts[field][1:]
    instructions["out"][places] = registers[1:-1]
    instructions["i"][places] = registers[first[1:]]
    instructions["j"][places] = registers[second[1:]]
    saved = int((slots != FIXED).sum())
    return WorkerSchedule(instructions, forward_steps, graph.num_rows - 1 + count, saved)


@inlined
def _add(
    drafts: Array, room: Ints, state: Ints, flags: int, a: int, u: int, b: int, v: int, k: int
) -> int:
    """Put a·u + b·v into the first step that is ready for it and has room, and return its value.

    A value is an instruction's number plus one, with a sign, or 0 for zero. `state` holds the
    number of instructions, and the earliest step that is still open.
    """
    number = state[0]
    state[0] += 1
    draft = drafts[number]
    sign = -1 if u < 0 else 1
    draft.flags = flags | (NEGATES if v * sign < 0 else 0)
    draft.a = a
    draft.i = abs(u) - 1
    draft.b = b
    draft.j = abs(v) - 1
    draft.k = k
    step = max(state[1], drafts[max(draft.i, 0)].step + 1, drafts[max(draft.j, 0)].step + 1)
    while room[step] == 0:
        step += 1
    room[step] -= 1
    draft.step = step
    return sign * (number + 1)


@inlined
def _whole_chunks(steps: int) -> int:
    return -(-steps // CHUNK) * CHUNK


@inlined
def _close_old_steps(drafts: Array, state: Ints, value: int) -> None:
    state[1] = max(state[1], drafts[max(abs(value) - 1, 0)].step - _WINDOW)


@compiled
def _draft(
    nodes: Array,
    slots: Ints,
    differentiated: int,
    result: int,
    sign: int,
    workers: int,
    drafts: Array,
) -> tuple[int, int]:
    """Write each instruction with its step. Return their number, and the forward pass's steps."""
    drafts[0].step = drafts[0].i = drafts[0].j = -1
    room = np.full(len(drafts) + 2 * CHUNK, workers, np.int32)
    state = np.array([1, 0])
    zero = int64(0)
    one = int64(ONE)
    writes = int64(WRITES)
    reports = int64(REPORTS)

    remaining = np.zeros(differentiated, np.int64)  # of each slot's nodes
    saved = zero
    for index in range(1, len(nodes)):
        node = nodes[index]
        flags = writes if slots[index] == FIXED else writes | SAVES
        u = int64(node.i + 1)
        v = int64((node.j + 1) * node.sign)
        value = _add(drafts, room, state, flags, int64(node.a), u, int64(node.b), v, saved)
        _close_old_steps(drafts, state, value)
        if slots[index] != FIXED:
            remaining[slots[index]] += 1
            saved += 1
    _add(drafts, room, state, reports, one, zero, one, sign * (result + 1), zero)
    # A chunk's kept numbers are fetched before its first barrier, so an idle step ends this pass.
    forward_steps = state[1] = _whole_chunks(drafts[state[0] - 1].step + 2)

    # A slot's derivative is summed along several chains, which are then joined pairwise.
    chains = np.zeros((differentiated, workers), np.int64)
    widths = np.minimum(remaining // 4 + 1, workers)
    for slot in range(differentiated):
        if remaining[slot] == 0:
            _add(drafts, room, state, reports, one, zero, one, zero, slot + 1)
    # So far, a node's adjoint is the coefficient row rows[node] times the value values[node].
    values = np.zeros(len(nodes), np.int64)
    rows = np.full(len(nodes), ONE, np.int64)
    values[result] = sign
    for index in range(len(nodes) - 1, 0, -1):
        node = nodes[index]
        adjoint = values[index]
        if rows[index] != ONE:
            adjoint = _add(drafts, room, state, writes, rows[index], adjoint, one, zero, zero)
        _close_old_steps(drafts, state, adjoint)
        for side in range(2):
            operand = node.j if side else node.i
            row = int64(node.b if side else node.a)
            value = adjoint * node.sign if side else adjoint
            if operand <= 0:
                continue
            if values[operand]:
                earlier = values[operand]
                value = _add(drafts, room, state, writes, rows[operand], earlier, row, value, zero)
                row = one
            values[operand] = value
            rows[operand] = row

        slot = slots[index]
        if slot == FIXED:
            continue
        saved -= 1
        remaining[slot] -= 1
        sums = chains[slot]
        chain = remaining[slot] % widths[slot]
        flags = writes | RECALLS
        sums[chain] = _add(drafts, room, state, flags, one, sums[chain], one, adjoint, saved)
        if remaining[slot] == 0:
            width = widths[slot]
            while width > 2:
                half = width // 2
                width -= half
                for chain in range(half):
                    other = sums[width + chain]
                    sums[chain] = _add(
                        drafts, room, state, writes, one, sums[chain], one, other, zero
                    )
            _add(
                drafts,
                room,
                state,
                reports,
                one,
                sums[0],
                one,
                sums[1] if width > 1 else zero,
                slot + 1,
            )
    return state[0], forward_steps
