"""A doubled tape with its scalings folded into its sums.

Three quarters of a doubled tape only scale a value. Here they become products of coefficients,
which have no tangent and which many values share. Products of constants are worked out beforehand.
"""

from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Array, Floats, Ints
from wideqnn._backends.cpu.vector import LANES
from wideqnn._compile.factors import Source
from wideqnn._compile.pauli.contraction import NODE, SINGLE
from wideqnn._compile.pauli.tape import MIX, ROTATE, SCALE, Tape, allocate_registers
from wideqnn._compile.pauli.tensors import FIXED_ROWS, ONE, OWN
from wideqnn._jit import hot, inlined, int64

# k = constant[a] * product[p] * i + sign * constant[b] * product[q] * j. The last is the result.
SUM = np.dtype([(name, np.uint32) for name in "kijpqab"] + [("sign", np.float32)])
_NODE, _CONSTANT, _PRODUCT, _SIGN = range(4)  # what a register of the tape stands for


class Folded(NamedTuple):
    """Products and constants are (parent, coefficient row) pairs; number 0 of each is 1."""

    sums: Array
    products: Ints
    constants: Ints
    registers: int
    sign: int


def fold(tape: Tape) -> Folded:
    lengths = tape.segments["stop"] - tape.segments["start"]
    results = (lengths * np.array([2, 1, 0])[tape.segments["kind"]]).sum()
    most = 2 * int(results) + len(tape.instructions) + 2
    sums = np.zeros(results + 1, SUM)
    nodes = np.zeros(results + 2, NODE)
    chains = np.zeros((2, most, 2), np.int32)
    children = np.zeros((2, most, 2), np.int32)
    varies = np.repeat(
        np.concatenate([[False] * (OWN // 2), tape.slots["source"] == Source.INPUT]), 2
    )
    held = np.zeros((tape.registers + 2, 4), np.int64)
    counts = np.ones(3, np.int64)
    _fold(
        tape.segments,
        tape.instructions,
        tape.result,
        varies,
        held,
        (chains, children, counts),
        nodes,
        sums,
    )
    instructions, registers, _ = allocate_registers(nodes, np.arange(1, len(nodes)), len(nodes) - 1)
    for field in "kij":
        sums[field] = 2 * instructions[field]  # a register holds a value and its tangent
    sign = tape.sign * int(held[-1, _SIGN])
    return Folded(
        sums, chains[1, : counts[1]].copy(), chains[0, : counts[0]].copy(), registers, sign
    )


def constants_of(folded: Folded, tape: Tape, pairs: Floats) -> Floats:
    """(tiles, constants, value and tangent), given each slot's two numbers (2, tiles, slots)."""
    rows = np.zeros((pairs.shape[1], OWN + 2 * pairs.shape[2], 2))
    rows[:, :OWN, 0], rows[:, OWN::2, 0], rows[:, OWN + 1 :: 2, 0] = FIXED_ROWS, *pairs
    rows[:, OWN : OWN + 2 * tape.differentiated : 2, 1] = -pairs[1, :, : tape.differentiated]
    constants = np.zeros((len(rows), len(folded.constants), 2))
    _multiply_out(folded.constants, rows, constants)
    return constants


@hot
def _multiply_out(chain: Ints, rows: Floats, constants: Floats) -> None:
    for tile in range(len(rows)):
        constants[tile, 0, 0] = 1.0
        for index in range(1, len(chain)):
            parent = constants[tile, chain[index, 0]]
            row = rows[tile, chain[index, 1]]
            constants[tile, index, 0] = parent[0] * row[0]
            constants[tile, index, 1] = parent[0] * row[1] + parent[1] * row[0]


@inlined
def _scaled(
    held: Ints, row: int, sign: int, varies: Array, interned: tuple[Ints, Ints, Ints]
) -> tuple[int, int, int, int]:
    """A register's meaning times a coefficient row. A row's uses are consecutive, so it is enough
    for each parent to remember its last two children."""
    node = held[_NODE]
    constant = held[_CONSTANT]
    product = held[_PRODUCT]
    if row != ONE:
        chains, children, counts = interned
        which, parent = (1, product) if varies[row] else (0, constant)
        child = int64(children[which, parent, row & 1])
        if child == 0 or chains[which, child, 1] != row:
            child = children[which, parent, row & 1] = counts[which]
            chains[which, child, 0] = parent
            chains[which, child, 1] = row
            counts[which] += 1
        constant, product = (constant, child) if varies[row] else (child, product)
    return node, constant, product, sign * held[_SIGN]


@inlined
def _add(
    u: tuple[int, ...], v: tuple[int, ...], counts: Ints, nodes: Array, sums: Array, out: Ints
) -> None:
    node = nodes[counts[2]]
    instruction = sums[counts[2] - 1]
    node.i = u[_NODE]
    node.j = v[_NODE]
    node.twin = SINGLE
    instruction.a = u[_CONSTANT]
    instruction.p = u[_PRODUCT] * LANES
    instruction.b = v[_CONSTANT]
    instruction.q = v[_PRODUCT] * LANES
    instruction.sign = u[_SIGN] * v[_SIGN]
    out[_NODE] = counts[2]
    out[_CONSTANT] = 0
    out[_PRODUCT] = 0
    out[_SIGN] = u[_SIGN]
    counts[2] += 1


@hot
def _fold(
    segments: Array,
    instructions: Array,
    result: int,
    varies: Array,
    held: Ints,
    interned: tuple[Ints, Ints, Ints],
    nodes: Array,
    sums: Array,
) -> None:
    counts = interned[2]
    plus = int64(1)
    held[0, _SIGN] = 1
    for segment in segments:
        a = int64(segment.a // LANES)
        b = int64(segment.b // LANES)
        sign = int64(segment.sign)
        for op in instructions[segment.start : segment.stop]:
            i = held[op.i // LANES]
            j = held[op.j // LANES]
            k = held[op.k // LANES]
            u = _scaled(i, a, plus, varies, interned)
            if segment.kind == SCALE:
                k[_NODE], k[_CONSTANT], k[_PRODUCT], k[_SIGN] = u
            elif segment.kind == MIX:
                _add(u, _scaled(j, b, sign, varies, interned), counts, nodes, sums, k)
            elif segment.kind == ROTATE:
                v = _scaled(j, b, plus, varies, interned)
                w = _scaled(j, a, plus, varies, interned)
                _add(
                    w,
                    _scaled(i, b, -plus, varies, interned),
                    counts,
                    nodes,
                    sums,
                    held[op.l // LANES],
                )
                _add(u, v, counts, nodes, sums, k)
    last = _scaled(held[result // LANES], int64(ONE), plus, varies, interned)
    _add(last, (last[_NODE], int64(0), int64(0), int64(0)), counts, nodes, sums, held[-1])
