"""The CPU's part in running a tensor recipe: transpositions and threads."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from wideqnn._arrays import Array, Ints
from wideqnn._backends import threads
from wideqnn._backends.tensor import TensorTools
from wideqnn._compile.bits import lowest_bit
from wideqnn._jit import compiled

_RUN_BITS = 4  # of neighbouring entries that are read together, and that are written together
_TILE_BITS = 2 * _RUN_BITS


@compiled
def _transpose(arena: Array, source: int, target: int, runs: int, size: int, moves: Ints) -> None:
    """NumPy is slow on many axes of length 2. This copies tiles that are compact on both sides."""
    rank = lowest_bit(size)
    in_tile = np.zeros(rank, np.bool_)
    for bit in range(rank):
        in_tile[bit] = bit < _RUN_BITS or moves[bit] < _RUN_BITS
    for bit in range(rank):
        if in_tile.sum() < _TILE_BITS:
            in_tile[bit] = True
    tile_reads, tile_writes = _offsets(moves, in_tile)
    first_reads, first_writes = _offsets(moves, ~in_tile)
    for run in range(runs):
        for tile in range(len(first_reads)):
            read = np.uint64(source + run * size) + first_reads[tile]
            write = np.uint64(target + run * size) + first_writes[tile]
            for entry in range(len(tile_reads)):
                arena[write + tile_writes[entry]] = arena[read + tile_reads[entry]]


@compiled
def _offsets(moves: Ints, chosen: Array) -> tuple[Array, Array]:
    """The old and the new position for each value of the chosen bits of the new one."""
    reads = np.zeros(1 << chosen.sum(), np.uint64)
    writes = np.zeros(len(reads), np.uint64)
    count = 1
    for bit in range(len(chosen)):
        if chosen[bit]:
            for known in range(count):
                reads[count + known] = reads[known] + np.uint64(1 << moves[bit])
                writes[count + known] = writes[known] + np.uint64(1 << bit)
            count *= 2
    return reads, writes


def _share(work: Callable[[Any], Array], tasks: Sequence[Any], seconds: float) -> list[Array]:
    results = [np.empty(0)] * len(tasks)

    def take(start: int, stop: int) -> None:
        results[start:stop] = list(map(work, tasks[start:stop]))

    # BLAS's own threads would sum in an order that depends on their number.
    with threads.serial_blas():
        threads.split(take, len(tasks), seconds)
    return results


def _transpose_unless_abandoned(*arguments: Any) -> None:
    threads.stop_if_abandoned()
    _transpose(*arguments)


CPU_TENSOR_TOOLS = TensorTools(_transpose_unless_abandoned, _share)
