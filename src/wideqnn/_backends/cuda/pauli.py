"""Runs the Pauli engine's graphs on the GPU: the busiest short ones as generated code."""

from collections.abc import Sequence

import numpy as np

from wideqnn._arrays import starts_of
from wideqnn._backends.cuda.costs import LONGEST_PRINTED
from wideqnn._backends.cuda.interpreter import interpreters
from wideqnn._backends.cuda.printing import print_graphs
from wideqnn._backends.cuda.runtime import Kernel, upload
from wideqnn._backends.cuda.tables import table_arguments
from wideqnn._backends.protocol import Batch, Executor, Placement, Table

# For all of a network's printed graphs together, which bounds the time to compile them.
MOST_PRINTED_NODES = 4000
_MOST_PRINTED_GRAPHS = 8


def graph_executors(placements: Sequence[Placement]) -> list[Executor]:
    printed: list[Placement] = []
    interpreted = []
    room = MOST_PRINTED_NODES
    for placement in sorted(placements, key=lambda each: -each.cost * each.tiles):
        size = placement.recipe.operations
        if size <= min(LONGEST_PRINTED, room) and len(printed) < _MOST_PRINTED_GRAPHS:
            printed.append(placement)
            room -= size
        else:
            interpreted.append(placement)
    return [*([PrintedGraphs(printed)] if printed else []), *interpreters(interpreted)]


class PrintedGraphs:
    """One launch runs them all, so that a rare shape does not leave the GPU idle."""

    scratch_bytes = 0

    def __init__(self, placements: Sequence[Placement]) -> None:
        self._graphs = [placement.recipe for placement in placements]
        first_factors = starts_of([placement.factors.size for placement in placements])
        rows = []
        for index, placement in enumerate(placements):
            graph = placement.recipe
            firsts = [index, first_factors[index], placement.value_row, placement.derivative_row]
            strides = [0, len(graph.slots), 1, graph.differentiated]
            rows.append(firsts + np.arange(placement.tiles, dtype=np.int64)[:, None] * strides)
        self._tiles = upload(np.concatenate(rows))
        factors = [placement.factors.ravel() for placement in placements]
        self._factors = upload(np.concatenate(factors, dtype=np.int32))
        self._kernels: dict[bool, Kernel] = {}

    def run(self, batch: Batch, table: Table, derivatives: bool) -> None:
        if derivatives not in self._kernels:
            self._kernels[derivatives] = Kernel("printed", print_graphs(self._graphs, derivatives))
        count = len(self._tiles)
        arguments = (
            *table_arguments(table, batch),
            self._tiles,
            count,
            self._factors,
            batch.buffer,
        )
        self._kernels[derivatives](count * batch.points, *arguments)
