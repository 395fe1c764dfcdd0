"""Which row of a batch's buffer holds what: every tile's value, and then their derivatives."""

from collections.abc import Sequence

import numpy as np

from wideqnn._arrays import Bools, joined, starts_of
from wideqnn._backends.protocol import Placement, RowSums
from wideqnn._compile.planner import Group
from wideqnn._compile.program import Program


class BufferLayout:
    def __init__(self, program: Program, groups: Sequence[Group]) -> None:
        self.program = program
        self._groups = groups
        self._value_rows = starts_of([len(group.labels) for group in groups])
        sizes = [len(group.labels) * group.recipe.differentiated for group in groups]
        self._derivative_rows = self._value_rows[-1] + starts_of(sizes)
        self._heights = (int(self._value_rows[-1]), int(self._derivative_rows[-1]))
        self._derivative_sums: dict[bool, tuple[RowSums, RowSums]] = {}

    def height(self, derivatives: bool) -> int:
        return self._heights[derivatives]

    def placements(self) -> dict[str, list[Placement]]:
        """By engine."""
        found: dict[str, list[Placement]] = {}
        rows = zip(self._value_rows.tolist(), self._derivative_rows.tolist(), strict=True)
        for group, first_rows in zip(self._groups, rows, strict=False):
            placement = Placement(
                group.recipe, group.cost, group.factors(self.program), *first_rows
            )
            found.setdefault(group.recipe.engine, []).append(placement)
        return found

    def value_sums(self) -> RowSums:
        """From tiles to outputs."""
        outputs = joined([group.labels for group in self._groups])
        counts = joined([group.counts for group in self._groups])
        return RowSums.of(outputs, np.arange(len(outputs)), counts, outputs)

    def derivative_sums(self, each_output: bool) -> tuple[RowSums, RowSums]:
        """Those that go straight to a weight, and those that go to a row of the mixed formula.

        With `each_output`, every output has targets of its own.
        """
        if each_output not in self._derivative_sums:
            self._derivative_sums[each_output] = self._find_derivative_sums(each_output)
        return self._derivative_sums[each_output]

    def _find_derivative_sums(self, each_output: bool) -> tuple[RowSums, RowSums]:
        program = self.program
        sized = [(group, group.recipe.differentiated) for group in self._groups]
        ops = joined([group.ops[:, :size].ravel() for group, size in sized])
        outputs = joined([np.repeat(group.labels, size) for group, size in sized])
        counts = joined([np.repeat(group.counts, size) for group, size in sized])
        rates = program.rate[ops] * counts
        rows = np.arange(*self._heights)
        columns = program.column[ops]
        weights = program.num_weights

        def sums(chosen: Bools, first: int, stride: int) -> RowSums:
            targets = outputs[chosen] * stride * each_output + columns[chosen] - first
            return RowSums.of(targets, rows[chosen], rates[chosen], outputs[chosen])

        direct = sums(columns < weights, 0, weights)
        mixed = sums(columns >= weights, weights, program.factors.mixed.num_rows)
        return direct, mixed
