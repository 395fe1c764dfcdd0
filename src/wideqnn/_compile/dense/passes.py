"""A dense circuit's gates in the coordinates of their blocks, pass by pass."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from wideqnn._arrays import Array, Floats, Ints
from wideqnn._compile.bits import parity
from wideqnn._compile.costs import DenseCosts
from wideqnn._compile.dense.records import DIAGONAL, MOST_DIAGONALS, VECTOR_BITS
from wideqnn._compile.dense.schedule import schedule
from wideqnn._compile.dense.units import Units
from wideqnn._jit import hot, inlined, int64


class Pass(NamedTuple):
    """The gates start:stop, which act within blocks. Places count runs of VECTOR_BITS."""

    start: int
    stop: int
    offsets: Ints  # of a block's runs, to be XORed with its coset's base
    cosets: int  # the bits that number the cosets


@dataclass(frozen=True, eq=False, kw_only=True)
class DenseCircuit:
    """Gates on a state of `bits`. Their slots are the differentiated angles, the other angles, and
    then plain numbers."""

    gates: Array
    passes: list[Pass]
    slots: Array
    differentiated: int
    angles: int
    bits: int
    block_bits: int
    is_density: bool

    @property
    def order(self) -> str:
        return "density matrix" if self.is_density else "state vector"

    @property
    def is_one_block(self) -> bool:
        return self.bits <= self.block_bits


def lay_out_passes(
    units: Units, support: int, bits: int, costs: DenseCosts
) -> tuple[Array, list[Pass], float]:
    """The gates, the passes and their cost but for matrices. The start state lies within `support`."""
    masks = np.maximum(units.generators[:, 0, 0], 0)
    if len(units.records) > len(masks):  # A channel flips bits of the ket and of the bra.
        masks = np.where(masks, units.records["whole_x"][units.starts[:-1]], 0)
    order, starts, bases = schedule(
        masks, units.generators, support, costs.block_bits, costs.run_bits
    )
    gates = np.empty_like(units.records)
    bounds = np.zeros((len(bases), 3), np.int64)
    prices = np.array([costs.rotation, costs.diagonal, costs.channel, 0, costs.copy], float)
    sizes = (bits, costs.block_bits, 2 if bits <= costs.small_bits else 5)
    work = _lay_out(*units[:2], order, starts, bases, support, sizes, prices, gates, bounds)
    passes = []
    for vectors, (start, stop, cosets) in zip(bases, bounds.tolist(), strict=True):
        offsets = np.zeros(1, np.int64)
        for vector in [*filter(None, vectors[:bits].tolist())][VECTOR_BITS:]:
            offsets = np.concatenate([offsets, offsets ^ (vector >> VECTOR_BITS)])
        passes.append(Pass(start, stop, offsets, cosets >> VECTOR_BITS))
    return gates, passes, work


@inlined
def _bit_length(mask: int) -> int:
    length = 0
    while mask >> length:
        length += 1
    return length


@inlined
def _fill_block(vectors: Ints, block_bits: int) -> None:
    """Add the lowest bits that a basis lacks, so that the last pass has blocks of full size too."""
    missing = block_bits
    for vector in vectors:
        missing -= vector != 0
    for bit in range(len(vectors)):
        if missing > 0 and vectors[bit] == 0:
            for other in range(len(vectors)):
                vectors[other] &= ~(1 << bit)
            vectors[bit] = 1 << bit
            missing -= 1


@inlined
def _place_in_block(gate: Any, vectors: Ints) -> None:
    """Write the gate's masks in the basis of the vectors that are not 0."""
    place = 0
    for bit in range(len(vectors)):
        if vectors[bit]:
            gate.x |= (gate.whole_x >> bit & 1) << place
            gate.z |= parity(gate.whole_z & vectors[bit]) << place
            place += 1


@hot
def _lay_out(
    records: Array,
    unit_starts: Ints,
    order: Ints,
    pass_starts: Ints,
    bases: Ints,
    support: int,
    sizes: tuple[int, int, int],
    prices: Floats,
    gates: Array,
    bounds: Ints,
) -> float:
    """Fill `gates`, and `bounds` with each pass's start, stop and cosets. `prices` has the cost of
    each kind of unit for an amplitude, and then that of a copy."""
    bits, block_bits, reserved_bits = sizes
    work = 0.0
    done = int64(0)
    for number in range(len(bases)):
        units = order[pass_starts[number] : pass_starts[number + 1]]
        if number:  # The first pass alone grows gate by gate.
            for unit in units:
                support |= records[unit_starts[unit]].whole_x
            _fill_block(bases[number], block_bits)
        vectors = bases[number, :bits]
        pivots = 0
        for bit in range(bits):
            pivots |= (vectors[bit] != 0) << bit
        bounds[number, 0] = done
        start = 0
        while start < len(units):
            # A run of diagonal gates is dealt into even groups, each with a table of phases that is
            # small beside the state.
            stop = start
            while stop < len(units) and records[unit_starts[units[stop]]].kind == DIAGONAL:
                stop += 1
            stop = max(stop, start + 1)
            most = min(max(_bit_length(support) - reserved_bits, 2), MOST_DIAGONALS)
            groups = (stop - start + most - 1) // most
            for group in range(groups):
                first = done
                for position in range(start + group, stop, groups):
                    unit = units[position]
                    for record in range(unit_starts[unit], unit_starts[unit + 1]):
                        gates[done] = records[record]
                        done += 1
                support |= gates[first].whole_x
                work += prices[gates[first].kind] * (1 << _bit_length(support))
                for index in range(first, done):
                    gates[index].count = done - first
                    gates[index].level = min(_bit_length(support), bits, block_bits)
                    _place_in_block(gates[index], vectors)
            start = stop
        bounds[number, 1] = done
        bounds[number, 2] = ((1 << _bit_length(support)) - 1) & ~pivots
        work += (bits > block_bits) * prices[-1] * (1 << _bit_length(support))
    return work
