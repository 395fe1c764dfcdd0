"""Ways to group terms into tiles, from single terms up by doubling."""

from collections.abc import Iterator

import numpy as np

from wideqnn._arrays import Ints, group_by, take_rows
from wideqnn._compile.cones import Side, Tiles
from wideqnn._compile.program import Program
from wideqnn._jit import compiled


def tiles_by(program: Program, terms: Ints, side: Side, cluster: Ints) -> Tiles:
    """One tile for the terms of each observable that begin in each cluster of wires."""
    wires = program.ops.wires[program.ops.starts[terms]]
    terms = terms[np.argsort(wires, kind="stable")]
    wires = np.sort(wires)
    order, starts = group_by(program.outputs_of(terms) * program.num_wires + cluster[wires])
    return Tiles(starts, terms[order], np.full(len(terms), side, np.uint8))


def growing_tiles(program: Program, terms: Ints, side: Side, acting: Ints) -> Iterator[Tiles]:
    """Ever larger tiles. Clusters pair up along the `acting` operations, the latest first,
    because terms that meet soonest have the most of their cones in common."""
    tiles = Tiles.single(terms, side)
    yield tiles
    starts, pieces = take_rows(program.ops.starts, np.sort(acting)[::-1])
    joined = np.ones(len(pieces), bool)
    joined[starts[:-1]] = False
    edges = program.ops.wires[np.stack([pieces[joined] - 1, pieces[joined]], axis=1)].astype(
        np.int64
    )
    cluster = np.arange(program.num_wires)
    for _ in range(2 * program.num_wires.bit_length()):
        larger = tiles_by(program, terms, side, cluster)
        if larger.size <= 0.8 * tiles.size:
            tiles = larger
            yield tiles
        if not len(edges):
            return
        merged = _match(edges, np.arange(program.num_wires), np.zeros(program.num_wires, bool))
        cluster = merged[cluster]
        edges = merged[edges]
        edges = edges[edges[:, 0] != edges[:, 1]]


@compiled
def _match(edges: Ints, merged: Ints, taken: Ints) -> Ints:
    for index in range(len(edges)):
        a = edges[index, 0]
        b = edges[index, 1]
        if not taken[a] and not taken[b]:
            taken[a] = taken[b] = True
            merged[a] = merged[b] = min(a, b)
    return merged
