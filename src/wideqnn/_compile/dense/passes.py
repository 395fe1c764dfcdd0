"""A dense circuit's gates in the coordinates of their blocks, pass by pass."""

from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Array, Ints
from wideqnn._compile.costs import DenseCosts
from wideqnn._compile.dense.records import (
    CHANNEL,
    DIAGONAL,
    GATE,
    MOST_DIAGONALS,
    ROTATION,
    VECTOR_BITS,
)
from wideqnn._compile.dense.schedule import schedule


class GateRecord(NamedTuple):
    """The fields of GATE that are known before scheduling. The masks are in the whole state."""

    kind: int
    x: int
    z: int
    imaginary: int
    sign: float
    slot: int
    varies: bool


class GateUnit(NamedTuple):
    """Records that stay together, and the (x, z) Paulis that another unit must commute with to pass."""

    records: list[GateRecord]
    generators: list[tuple[int, int]]


class Pass(NamedTuple):
    """The gates start:stop, which act within blocks. Places count runs of VECTOR_BITS."""

    start: int
    stop: int
    offsets: Ints  # of a block's runs, to be XORed with its coset's base
    cosets: int  # the bits that number the cosets


def lay_out_passes(
    units: list[GateUnit], support: int, bits: int, costs: DenseCosts
) -> tuple[Array, list[Pass], float]:
    """The gates, the passes and their cost. The start state lies within the bits `support`."""
    generators = np.zeros((len(units), 4, 2), np.int64)
    for row, unit in zip(generators, units, strict=True):
        row[: len(unit.generators)] = unit.generators
    masks = np.array([unit.records[0].x for unit in units], np.int64)
    order, starts, bases = schedule(masks, generators, support, costs.block_bits, costs.run_bits)

    is_large = bits > costs.block_bits
    per_amplitude = {ROTATION: costs.rotation, DIAGONAL: costs.diagonal, CHANNEL: costs.channel}
    rows: list[tuple[float, ...]] = []
    passes: list[Pass] = []
    work = 0.0
    for vectors, (start, stop) in zip(bases, pairwise(starts.tolist()), strict=True):
        scheduled = [units[index].records for index in order[start:stop]]
        if passes:  # the first pass alone grows gate by gate
            for records in scheduled:
                support |= records[0].x
            _fill_block(vectors, costs.block_bits)
        pivots = [bit for bit in range(bits) if vectors[bit]]
        basis = vectors[pivots].tolist()
        first = len(rows)
        for is_diagonal, run in groupby(scheduled, lambda records: records[0].kind == DIAGONAL):
            groups = list(run)
            if is_diagonal:
                spare_bits = support.bit_length() - (2 if bits <= costs.small_bits else 5)
                groups = _diagonal_groups([records[0] for records in groups], spare_bits)
            for records in groups:
                support |= records[0].x
                level = min(support.bit_length(), len(pivots))
                work += per_amplitude[records[0].kind] * 2 ** support.bit_length()
                for kind, x, z, *rest in records:
                    in_block = _in_basis(x, z, pivots, basis) if is_large else (x, z)
                    rows.append((kind, len(records), level, *in_block, x, z, *rest))
        offsets = np.zeros(1, np.int64)
        for vector in basis[VECTOR_BITS:]:
            offsets = np.concatenate([offsets, offsets ^ (vector >> VECTOR_BITS)])
        cosets = ((1 << support.bit_length()) - 1) & ~sum(1 << bit for bit in pivots)
        passes.append(Pass(first, len(rows), offsets, cosets >> VECTOR_BITS))
        work += is_large * costs.copy * 2 ** support.bit_length()
    return np.array(rows, GATE), passes, work


def _fill_block(vectors: Ints, block_bits: int) -> None:
    """Add the lowest bits that a basis lacks, so that the last pass has blocks of full size too."""
    for bit in np.flatnonzero(vectors == 0)[: block_bits - np.count_nonzero(vectors)]:
        vectors &= ~(1 << bit)
        vectors[bit] = 1 << bit


def _diagonal_groups(records: list[GateRecord], spare_bits: int) -> list[list[GateRecord]]:
    """Even groups, each with a table of phases that is small beside the state."""
    size = min(max(spare_bits, 2), MOST_DIAGONALS)
    count = -(-len(records) // size)
    return [records[index::count] for index in range(count)]


def _in_basis(x: int, z: int, pivots: list[int], basis: list[int]) -> tuple[int, int]:
    local_x = sum((x >> bit & 1) << place for place, bit in enumerate(pivots))
    local_z = sum(((z & vector).bit_count() & 1) << place for place, vector in enumerate(basis))
    return local_x, local_z
