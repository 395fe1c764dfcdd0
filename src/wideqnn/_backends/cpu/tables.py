"""The stages that fill a table of factors."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._backends.cpu.arguments import Region, unpack
from wideqnn._backends.cpu.executable import (
    UNUSED,
    Allocator,
    Executable,
    Executables,
    Refusal,
    Slot,
    Stage,
    filling,
    unfused_loop,
)
from wideqnn._backends.cpu.formulas import formula_stages
from wideqnn._backends.cpu.trigonometry import trigonometry_stage
from wideqnn._backends.cpu.vector import LANES
from wideqnn._backends.cpu.workspace import Workspace
from wideqnn._backends.protocol import Table
from wideqnn._backends.tables import TablePlan
from wideqnn._checks import UNIT_LENGTH_TOLERANCE
from wideqnn._compile.factors import Factors, Source

_IDLE = math.sqrt(0.5)  # Both numbers of a factor in an idle lane, which is a valid angle.
_NOT_A_STATE = (
    "A state's amplitudes are all zero, or do not have length 1. Normalise them, or pass "
    "normalize=True."
)


class TableStages(NamedTuple):
    """A table, and the stages that fill it, grouped by what their results vary with."""

    table: Table
    constant: list[Stage]
    of_inputs: list[Stage]
    of_weights: list[Stage]


class CpuTableFiller(TablePlan):
    def __init__(self, factors: Factors, workspace: Workspace) -> None:
        super().__init__(factors, np.asarray, LANES)
        self.mixed = factors.mixed
        self._inputs = factors.inputs
        self._workspace = workspace
        self._executables = Executables()

    def fill(self, theta: Floats, X: Floats, *, name: str = "table") -> Table:
        shapes = (theta.shape, X.shape)
        executable = self._executables.get(shapes) or self._executables.keep(
            shapes, self._link(*shapes)
        )
        half, base, extent = self.layout(len(theta), len(X))
        pairs = self._workspace.array(name, 2 * half)
        executable.run(self._workspace, (theta, X, pairs, *[UNUSED] * (Slot.LOSSES - Slot.VALUES)))
        return Table(pairs, half, base, extent)

    def _link(self, theta: tuple[int, ...], X: tuple[int, ...]) -> Executable:
        """The table is this executable's result."""
        workspace = Allocator(Slot.WORKSPACE)
        given = (Region(Slot.THETA, theta), Region(Slot.X, X))
        _, constant, of_inputs, of_weights = self.stages(
            *given, None, Allocator(Slot.VALUES), workspace
        )
        return Executable(constant + of_inputs + of_weights, workspace.doubles)

    def stages(
        self,
        theta: Region,
        X: Region,
        partials: Region | None,
        table_memory: Allocator,
        workspace: Allocator,
    ) -> TableStages:
        """`partials` gets the derivatives of the mixed formula's nodes."""
        members, rows = theta.shape[0], X.shape[0]
        half, base, extent = self.layout(members, rows)
        table = Table(table_memory.region(2 * half), half, base, extent)

        def angles(source: Source, values: Region, by_rows: bool) -> list[Stage]:
            own = self.angles[source]
            return [trigonometry_stage(own, table, source, values, by_rows)] if own.size else []

        constant = []
        for start, numbers in zip((0, half), self.constants, strict=True):
            constant.append(filling(table.pairs, _IDLE, start + half - LANES, start + half))
            if len(numbers):
                constant.append(filling(table.pairs, numbers, start))

        of_weights = angles(Source.WEIGHT, theta, by_rows=False)
        if self.angles[Source.MIXED].size:
            values = workspace.region(self.mixed.num_rows, members * rows)
            of_weights += formula_stages(self.mixed, theta, X, values, partials)
            of_weights += angles(Source.MIXED, values, by_rows=True)

        if self.reads_inputs_directly:
            of_inputs = angles(Source.INPUT, X, by_rows=False)
        else:
            values = workspace.region(self._inputs.num_rows, rows)
            first_member = theta.reshape(1, theta.shape[1])
            of_inputs = formula_stages(self._inputs, first_member, X, values, None)
            of_inputs += angles(Source.INPUT, values, by_rows=True)
            of_inputs += _amplitude_stages(self, table, values)
        return TableStages(table, constant, of_inputs, of_weights)


def table_in(table: Any, arrays: Sequence[Floats]) -> Table:
    """The table of a call, for a stage in Python."""
    return Table(table.pairs.of(arrays), *table[1:])


def _amplitude_stages(plan: TablePlan, table: Table, values: Region) -> list[Stage]:
    def explain(arrays: Sequence[Floats]) -> None:
        plan.fill_amplitudes(table_in(table, arrays), values.of(arrays))

    rows = values.shape[1]
    stages = []
    for first, normalize, terms in plan.encodings:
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
