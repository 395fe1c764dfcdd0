"""A tape: a graph as instructions on vector registers, for the interpreter.

A segment's instructions have the same two coefficients, which therefore stay in the processor's
registers while it runs.
"""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from wideqnn._arrays import Array
from wideqnn._backends.cpu.vector import LANES
from wideqnn._compile.pauli.graph import FIXED, Graph
from wideqnn._compile.pauli.registers import allocate_registers

ROTATE = 0  # k = a·i + b·j and l = a·j - b·i
MIX = 1  # k = a·i + sign·b·j
SCALE = 2  # k = a·i
NO_SLOT = 2**32 - 1  # no coefficient of the segment has a derivative

# Registers and coefficient rows are stored as offsets: their number times LANES.
INSTRUCTION = np.dtype([(name, np.uint32) for name in "klij"])
SEGMENT = np.dtype(
    [(name, np.uint32) for name in ("kind", "start", "stop", "a", "b", "slot")]
    + [("sign", np.float64)]
)


class Tape(NamedTuple):
    instructions: Array
    segments: Array
    registers: int
    result: int
    saved: int  # vectors that the forward pass leaves for the reverse one


_tapes: WeakKeyDictionary[Graph, Tape] = WeakKeyDictionary()


def tape_of(graph: Graph) -> Tape:
    """The graph's tape, which is kept for as long as the graph is."""
    if graph not in _tapes:
        _tapes[graph] = _make_tape(graph)
    return _tapes[graph]


def _make_tape(graph: Graph) -> Tape:
    nodes = graph.nodes
    leaders = 1 + np.flatnonzero(~nodes["is_twin"][1:])  # a twin shares its leader's instruction
    bounds = np.append(leaders, len(nodes))
    registers, count = allocate_registers(
        nodes["i"], nodes["j"], bounds, graph.result, in_place=True
    )
    offsets = registers * LANES
    instructions = np.zeros(len(leaders), INSTRUCTION)
    instructions["k"] = offsets[leaders]
    instructions["l"] = offsets[bounds[1:] - 1]
    instructions["i"] = offsets[nodes["i"][leaders]]
    instructions["j"] = offsets[nodes["j"][leaders]]

    starts = np.searchsorted(bounds, graph.segment_starts)
    firsts = nodes[graph.segment_starts[:-1]]
    has_twins = nodes["is_twin"][graph.segment_starts[1:] - 1]
    slots = graph.slots_of(firsts)
    segments = np.zeros(len(firsts), SEGMENT)
    segments["kind"] = np.where(has_twins, ROTATE, np.where(firsts["j"] < 0, SCALE, MIX))
    segments["start"] = starts[:-1]
    segments["stop"] = starts[1:]
    segments["a"] = firsts["a"] * LANES
    segments["b"] = firsts["b"] * LANES
    segments["slot"] = np.where(slots == FIXED, NO_SLOT, slots.astype(np.int64))
    segments["sign"] = firsts["sign"]
    saved = int(np.diff(graph.segment_starts)[slots != FIXED].sum())
    return Tape(instructions, segments, count, int(offsets[graph.result]), saved)
