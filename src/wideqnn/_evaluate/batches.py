"""Points cut into batches, and each batch taken from its angles to its values."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

from wideqnn._arrays import Floats
from wideqnn._backends.protocol import Backend, Batch, Table
from wideqnn._backends.tables import TableFiller
from wideqnn._evaluate.layout import BufferLayout

_BATCH_SECONDS = 0.5  # between chances to interrupt
_FEW_BATCHES = 64
Result = TypeVar("Result")


class Span(NamedTuple):
    """The place of a batch among the members and rows of a call."""

    members: slice
    rows: slice


_EVERYTHING = Span(slice(None), slice(None))
# Fills a batch's buffer from its table, with or without derivatives.
Execute = Callable[[Batch, Table, bool, Span], None]


def spans(members: int, rows: int, points: int, most_members: float = math.inf) -> Iterator[Span]:
    """Batches of at most this many points: whole members, or rows of one."""
    step = int(max(min(points // max(rows, 1), most_members), 1))
    for member in range(0, members, step):
        for row in range(0, rows, points):
            yield Span(slice(member, member + step), slice(row, row + points))


class BatchRunner:
    """Arrays in and out are the back end's."""

    def __init__(
        self, layout: BufferLayout, backend: Backend, seconds: float, scratch_bytes: int
    ) -> None:
        factors = layout.program.factors
        self._layout = layout
        self._scratch_bytes = scratch_bytes
        self._backend = backend
        self._tables = TableFiller(factors, backend)
        self._values = backend.collector(layout.value_sums())
        self._doubles = backend.batch_doubles()
        self._table_doubles = factors.doubles(1, 2) - factors.doubles(1, 1)  # for each row
        self._most_points = _BATCH_SECONDS / (seconds + 1e-15)
        self.formula = self._tables.mixed

    def run(
        self,
        execute: Execute,
        finish: Callable[[Span, Batch, Floats], Result],
        theta: Floats,
        X: Floats,
        values: Floats,
        scale: float,
        derivatives: bool,
        extra_doubles: int = 0,
    ) -> Iterator[Result]:
        """Fill in `values`, and yield what `finish` makes of each batch and its formula's partials.

        Batches may run side by side, so `finish` writes only what belongs to its own span. It takes
        `extra_doubles` of memory for each point. The batches do not depend on the number of threads.
        """
        if not values.size:
            return iter(())
        backend = self._backend
        height = self._layout.height(derivatives)

        def work(span: Span) -> Result:
            members, rows = span
            block = values[members, rows]
            batch = backend.batch(block.shape[0], block.shape[1], height)
            count = batch.points
            partials = backend.xp.empty((2, self.formula.num_derived, count))
            table = self._tables.fill(theta[members], X[rows], partials if derivatives else None)
            execute(batch, table, derivatives, span)
            self._values.collect(batch, block.reshape(count, -1), scale)
            return finish(span, batch, partials)

        per_point = height + extra_doubles + self._table_doubles
        points = min(self._doubles / per_point, self._most_points)
        most_members = max(self._doubles // (theta.shape[1] + 1), backend.lanes)
        total = len(theta) * len(X)
        if total <= points and len(theta) <= most_members:
            return iter([work(_EVERYTHING)])
        if 1 < total / points < _FEW_BATCHES:  # a power of two shares evenly among threads
            points = total / 2 ** max(round(math.log2(total / points)), 1)
        points = max(math.ceil(points / backend.lanes), 1) * backend.lanes
        batches = list(spans(len(theta), len(X), points, most_members))
        return backend.map_batches(work, batches, self._scratch_bytes + 8 * points * per_point)
