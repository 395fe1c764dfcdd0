"""Points cut into batches. The cuts do not depend on the number of threads."""

import math
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple, Protocol

from wideqnn._arrays import Floats
from wideqnn._backends.protocol import Batch, Table
from wideqnn._evaluate.cotangent import Cotangent

BATCH_SECONDS = 0.5  # between chances to interrupt
_FEW_BATCHES = 64

Kind = Literal["values", "gradient", "jacobian"]
# The values, and the derivatives by the weights and by the inputs.
Results = tuple[Floats, Floats, Floats]


class Span(NamedTuple):
    """The place of a batch among the members and rows of a call."""

    members: slice
    rows: slice


EVERYTHING = Span(slice(None), slice(None))
# Fills a batch's buffer from its table, with or without derivatives.
Execute = Callable[[Batch, Table, bool, Span], None]


class BatchRunner(Protocol):
    def run(
        self,
        kind: Kind,
        theta: Floats,
        X: Floats,
        scale: float,
        results: Results,
        cotangent: Cotangent | None,
        execute: Execute | None,
        span: Span,
    ) -> None:
        """Take one batch from its angles to its results.

        theta, X and `results` are the batch's own, and `cotangent` is the whole call's. The results
        are contiguous, and zero wherever no term reaches. `execute` replaces the executors.
        """


class BatchSize(NamedTuple):
    """The most that a batch may hold."""

    points: float
    members: float
    lanes: int  # Its points come in multiples of this, where they can.

    def holds(self, members: int, rows: int) -> bool:
        return members * rows <= self.points and members <= self.members

    def even_points(self, total: int) -> int:
        """The points in each batch, for a call with so many."""
        points = self.points
        if 1 < total / points < _FEW_BATCHES:  # A power of two shares evenly among threads.
            points = total / 2 ** max(round(math.log2(total / points)), 1)
        return max(math.ceil(points / self.lanes), 1) * self.lanes


def spans(members: int, rows: int, points: int, most_members: float = math.inf) -> Iterator[Span]:
    """Batches of at most this many points: whole members, or rows of one."""
    step = int(max(min(points // max(rows, 1), most_members), 1))
    for member in range(0, members, step):
        for row in range(0, rows, points):
            yield Span(slice(member, member + step), slice(row, row + points))
