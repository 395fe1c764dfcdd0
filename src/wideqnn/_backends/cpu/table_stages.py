"""The stages that fill a batch's table of factors."""

import math
from collections.abc import Sequence
from typing import Any

from wideqnn._arrays import Floats
from wideqnn._backends.cpu.arguments import Region, unpack
from wideqnn._backends.cpu.executable import Allocator, Refusal, Stage, filling, unfused_loop
from wideqnn._backends.cpu.formulas import formula_stages
from wideqnn._backends.cpu.trigonometry import trigonometry_stage
from wideqnn._backends.cpu.vector import LANES
from wideqnn._backends.protocol import Table
from wideqnn._backends.tables import IDLE, TableFiller
from wideqnn._checks import UNIT_LENGTH_TOLERANCE
from wideqnn._compile.factors import Source

_NOT_A_STATE = (
    "A state's amplitudes are all zero, or do not have length 1. Normalise them, or pass "
    "normalize=True."
)


class TableStages:
    """As `TableFiller.fill`. The stages are listed by what their results vary with."""

    def __init__(
        self,
        filler: TableFiller,
        theta: Region,
        X: Region,
        partials: Region | None,
        workspace: Allocator,
    ) -> None:
        members, rows = theta.shape[0], X.shape[0]
        half, base, extent = filler.layout(members, rows)
        self.table = table = Table(workspace.region(2 * half), half, base, extent)
        self.constant: list[Stage] = []
        self.of_inputs: list[Stage] = []
        self.of_weights: list[Stage] = []

        for start, constants in zip((0, half), filler.constants, strict=True):
            self.constant.append(filling(table.pairs, IDLE, start + half - LANES, start + half))
            if len(constants):
                self.constant.append(filling(table.pairs, constants, start))

        def angles(source: Source, values: Region, by_rows: bool) -> list[Stage]:
            own = filler.angles[source]
            return [trigonometry_stage(own, table, source, values, by_rows)] if own.size else []

        self.of_weights += angles(Source.WEIGHT, theta, by_rows=False)
        if filler.angles[Source.MIXED].size:
            values = workspace.region(filler.mixed.num_rows, members * rows)
            self.of_weights += formula_stages(filler.mixed, theta, X, values, partials)
            self.of_weights += angles(Source.MIXED, values, by_rows=True)
        if filler.reads_inputs_directly:
            self.of_inputs += angles(Source.INPUT, X, by_rows=False)
        else:
            values = workspace.region(filler.inputs.num_rows, rows)
            first_member = theta.reshape(1, theta.shape[1])
            self.of_inputs += formula_stages(filler.inputs, first_member, X, values, None)
            self.of_inputs += angles(Source.INPUT, values, by_rows=True)
            self.of_inputs += _amplitude_stages(filler, table, values)


def table_in(table: Any, arrays: Sequence[Floats]) -> Table:
    """The table of a call, for a stage in Python."""
    return Table(table.pairs.of(arrays), *table[1:])


def _amplitude_stages(filler: TableFiller, table: Table, values: Region) -> list[Stage]:
    def explain(arrays: Sequence[Floats]) -> None:
        filler.fill_amplitudes(table_in(table, arrays), values.of(arrays))

    rows = values.shape[1]
    stages = []
    for first, normalize, terms in filler.encodings:
        pairs = table.pairs[int(table.base[Source.INPUT]) + first * rows :]
        arguments = (tuple(terms), normalize, values, pairs, table.half)
        refusal = Refusal(_NOT_A_STATE, explain)
        stages.append(Stage(_write_amplitudes, arguments, rows, refusal=refusal))
    return stages


@unfused_loop
def _write_amplitudes(packed: Any, addresses: int, start: int, stop: int) -> int:
    """Each row's state, scaled to length 1 as in `unit_vectors`."""
    (nodes, scales, offsets), normalize, values, pairs, half = unpack(packed, addresses)
    rows = values.shape[1]
    count = nodes.shape[1]
    for row in range(start, stop):
        largest = 0.0
        for part in range(2):
            for index in range(count):
                number = values[nodes[part, index], row] * scales[part, index]
                number += offsets[part, index]
                pairs[part * half + index * rows + row] = number
                largest = max(largest, abs(number))
        squares = 0.0
        for part in range(2):
            for index in range(count):
                squares += (pairs[part * half + index * rows + row] / largest) ** 2
        length = math.sqrt(squares)
        if largest == 0 or (not normalize and abs(length * largest - 1) > UNIT_LENGTH_TOLERANCE):
            return 1
        for part in range(2):
            for index in range(count):
                place = part * half + index * rows + row
                pairs[place] = pairs[place] / largest / length
    return 0
