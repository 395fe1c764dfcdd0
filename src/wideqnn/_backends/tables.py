"""Tables of factors: their layout on any back end, and how whole-array operations fill one."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from wideqnn._arrays import Array, Floats, Ints
from wideqnn._backends.protocol import Angles, ArrayBackend, Table
from wideqnn._checks import unit_vectors
from wideqnn._compile.factors import Factors, Source


@lru_cache(maxsize=256)
def _layout(
    bounds: tuple[int, ...], constants: int, lanes: int, members: int, inputs: int
) -> tuple[int, Ints, Ints]:
    extent = (members, members * inputs, inputs, 1)
    base = [0, 0, 0, -bounds[Source.CONSTANT]]
    half = constants
    for source in range(Source.CONSTANT):
        base[source] = half - bounds[source] * extent[source]
        half += (bounds[source + 1] - bounds[source]) * extent[source]
    half += lanes  # The idle lanes of a last, partial block read on into this padding.
    return half, np.array(base), np.array(extent)


class TablePlan:
    """A program's factors, each of which is computed for as few points as it varies over."""

    def __init__(self, factors: Factors, place: Callable[[Array], Array], lanes: int) -> None:
        self._lanes = lanes
        self._bounds = tuple(map(int, factors.bounds))
        self.constants = place(factors.constants)
        rows = factors.rows.astype(np.int64)
        # Most often the inputs are angles themselves, which are then read straight from X.
        self.reads_inputs_directly = not (factors.inputs.num_derived or factors.encodings)
        if self.reads_inputs_directly:
            of_inputs = rows[factors.bounds[Source.INPUT] :]
            of_inputs[:] = factors.inputs.inputs[of_inputs]
        arrays = (place(rows), place(factors.scales), place(factors.offsets))
        self.angles = [
            Angles(*arrays, *factors.angles_of(source))
            for source in (Source.WEIGHT, Source.MIXED, Source.INPUT)
        ]
        self.encodings = [
            (first, normalize, [place(terms[field]) for field in ("node", "scale", "offset")])
            for first, terms, normalize in factors.encodings
        ]

    def layout(self, members: int, inputs: int) -> tuple[int, Ints, Ints]:
        """A table's `half`, `base` and `extent`."""
        return _layout(self._bounds, self.constants.shape[1], self._lanes, members, inputs)

    def fill_amplitudes(self, table: Table, values: Floats) -> None:
        inputs = values.shape[1]
        both = table.pairs[: 2 * table.half].reshape(2, table.half)
        for first, normalize, (nodes, scales, offsets) in self.encodings:
            parts = values[nodes] * scales[..., None] + offsets[..., None]
            amplitudes = unit_vectors(parts.reshape(-1, inputs), normalize).reshape(2, -1)
            start = int(table.base[Source.INPUT]) + first * inputs
            both[:, start : start + amplitudes.shape[1]] = amplitudes


class ArrayTableFiller(TablePlan):
    def __init__(self, factors: Factors, backend: ArrayBackend) -> None:
        place = backend.place
        super().__init__(factors, place, backend.lanes)
        self._backend = backend
        self.inputs = factors.inputs.moved(place, backend.carry_adjoints)
        self.mixed = factors.mixed.moved(place, backend.carry_adjoints)

    def fill(
        self, theta: Floats, X: Floats, partials: Floats | None = None, name: str = "table"
    ) -> Table:
        """Every factor for these members and inputs, in the back end's scratch of this name.

        `partials` gets the derivatives that `mixed.pull_back` needs.
        """
        bounds = self._bounds
        fill_angles = self._backend.fill_angles
        table = self._empty_table(len(theta), len(X), name)
        if bounds[1] > bounds[0]:
            fill_angles(self.angles[0], table, Source.WEIGHT, theta.T)
        if bounds[2] > bounds[1]:
            values = self.mixed.evaluate(theta, X, partials)
            fill_angles(self.angles[1], table, Source.MIXED, values)
        if bounds[3] > bounds[2]:
            values = X.T if self.reads_inputs_directly else self.inputs.evaluate(theta[:1], X)
            fill_angles(self.angles[2], table, Source.INPUT, values)
            if self.encodings:
                self.fill_amplitudes(table, values)
        return table

    def _empty_table(self, members: int, inputs: int, name: str) -> Table:
        """It has only the constants, which come first."""
        fixed = self.constants.shape[1]
        half, base, extent = self.layout(members, inputs)
        pairs = self._backend.scratch(name, 2 * half)
        if fixed:
            pairs[: 2 * half].reshape(2, half)[:, :fixed] = self.constants
        return Table(pairs, half, base, extent)
