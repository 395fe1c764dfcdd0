"""A tape: a graph as instructions on vector registers, for the interpreter.

A segment's instructions have the same two coefficients, which therefore stay in the processor's
registers while it runs. Stores are what bounds the interpreter, so the registers are chosen to need
one store for each node on the way forward, and one for each operand on the way back.
"""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from wideqnn._arrays import Array, Ints
from wideqnn._backends.cpu.vector import LANES
from wideqnn._compile.pauli.graph import FIXED, Graph
from wideqnn._compile.pauli.registers import allocate_registers

ROTATE = 0  # k = a·i + b·j and l = a·j - b·i
MIX = 1  # k = a·i + sign·b·j
SCALE = 2  # k = a·i
FORK = 3  # k = a·i and l = b·i
NO_SLOT = 2**32 - 1  # no coefficient of the segment has a derivative

# Registers, coefficient rows and slots are stored as offsets: their number times LANES.
ZERO = 0
ONE = LANES
_FIXED_REGISTERS = 2
INSTRUCTION = np.dtype([(name, np.uint32) for name in "klij"])
# An instruction in reverse. Here k, l, i and j hold adjoints, and u and v are the operands' values.
# Each operand's share is added to its sum so far, which is ZERO for the first share.
REVERSED = np.dtype([(name, np.uint32) for name in (*"klijuv", "i_so_far", "j_so_far")])
SEGMENT = np.dtype(
    [(name, np.uint32) for name in ("kind", "start", "stop", "a", "b", "slot")]
    + [("sign", np.float64)]
)


class Tape(NamedTuple):
    """If it has derivatives, the values that they need keep their registers to the end."""

    segments: Array
    instructions: Array
    reversed: Array  # empty if it has no derivatives
    registers: int
    result: int  # the register of the result and, on the way back, of its adjoint
    sign: int
    differentiated: int


_tapes: WeakKeyDictionary[Graph, dict[bool, Tape]] = WeakKeyDictionary()


def tape_of(graph: Graph, derivatives: bool) -> Tape:
    """The graph's tape, which is kept for as long as the graph is."""
    derivatives = derivatives and graph.differentiated > 0
    tapes = _tapes.setdefault(graph, {})
    if derivatives not in tapes:
        tapes[derivatives] = _make_tape(graph, derivatives)
    return tapes[derivatives]


def _make_tape(graph: Graph, derivatives: bool) -> Tape:
    nodes = graph.nodes
    leaders = 1 + np.flatnonzero(~nodes["is_twin"][1:])  # a twin shares its leader's instruction
    bounds = np.append(leaders, len(nodes))
    roles = {"k": leaders, "l": bounds[1:] - 1, "i": nodes["i"][leaders], "j": nodes["j"][leaders]}
    segments = _segments(graph, bounds)

    # A node's adjoint is in use for just as long as its value is, so it gets the same register.
    shared, count = allocate_registers(nodes["i"], nodes["j"], bounds, graph.result, in_place=True)
    adjoints = (shared + _FIXED_REGISTERS) * LANES
    count += _FIXED_REGISTERS
    values = adjoints.copy()
    if derivatives:
        varies = np.repeat(segments["slot"] != NO_SLOT, segments["stop"] - segments["start"])
        is_kept = np.zeros(len(values), bool)
        is_kept[roles["i"][varies]] = is_kept[roles["j"][varies]] = True
        is_kept[graph.result] = False
        kept = np.flatnonzero(is_kept)
        values[kept] = (count + np.arange(len(kept))) * LANES
        count += len(kept)
    values[0] = ONE

    instructions = np.empty(len(leaders), INSTRUCTION)
    for field, role in roles.items():
        instructions[field] = values[role]
    backward = np.empty(len(leaders) * derivatives, REVERSED)
    if derivatives:
        _fill_reversed(backward, roles, adjoints, graph.result)
        backward["u"] = instructions["i"]
        backward["v"] = instructions["j"]
    result = int(values[graph.result])
    slots = graph.differentiated * derivatives
    return Tape(segments, instructions, backward, count, result, graph.sign, slots)


def _segments(graph: Graph, bounds: Ints) -> Array:
    starts = np.searchsorted(bounds, graph.segment_starts)
    firsts = graph.nodes[graph.segment_starts[:-1]]
    has_twins = graph.nodes["is_twin"][graph.segment_starts[1:] - 1]
    slots = graph.slots_of(firsts).astype(np.int64)
    segments = np.zeros(len(firsts), SEGMENT)
    has_one_operand = firsts["j"] < 0
    segments["kind"] = np.array([[MIX, SCALE], [ROTATE, FORK]])[1 * has_twins, 1 * has_one_operand]
    segments["start"] = starts[:-1]
    segments["stop"] = starts[1:]
    segments["a"] = firsts["a"] * LANES
    segments["b"] = np.where(has_twins, firsts["a"] + 1, firsts["b"]) * LANES
    segments["slot"] = np.where(slots == FIXED, NO_SLOT, slots * LANES)
    segments["sign"] = firsts["sign"]
    return segments


def _fill_reversed(backward: Array, roles: dict[str, Ints], adjoints: Ints, result: int) -> None:
    """A node's first share comes from its last reader. Within an instruction, i comes before j."""
    reads = np.stack([roles["j"], roles["i"]], axis=1).ravel()
    turns = np.arange(len(reads))
    last_read = np.full(len(adjoints), -1)
    np.maximum.at(last_read, reads, turns)
    last_read[result] = len(reads)
    so_far = np.where(last_read[reads] == turns, ZERO, adjoints[reads])
    backward["j_so_far"] = so_far[0::2]
    backward["i_so_far"] = so_far[1::2]
    read_adjoints = np.where(last_read < 0, ZERO, adjoints)
    for field, role in roles.items():
        backward[field] = read_adjoints[role]
