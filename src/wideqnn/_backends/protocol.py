"""What a back end provides, and the arrays that it exchanges with an evaluator.

A *point* is one member of an ensemble at one row of inputs. For a batch of points, a back end fills a
`Table` of factors, its executors fill the batch's buffer from that table, and the buffer's rows are
added up. The CPU does all three in one compiled call.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from wideqnn._arrays import Array, Floats, Ints, group_by
from wideqnn._budget import Budget
from wideqnn._compile.costs import Costs
from wideqnn._compile.dense.basis import StoredBasis
from wideqnn._compile.factors import Factors, Source
from wideqnn._compile.grid import GridPlan


class Table(NamedTuple):
    """Factor f of source s at index i begins at `pairs[base[s] + f * extent[s] + i]`."""

    pairs: Floats  # the first numbers, then from `half` on the second ones
    half: int
    base: Ints
    extent: Ints


class Angles(NamedTuple):
    """The factors first:first + size. Factor f has the angle scales[f] * values[rows[f]] + offsets[f]."""

    rows: Ints
    scales: Floats
    offsets: Floats
    first: int
    size: int


class Batch(NamedTuple):
    """The buffer is laid out as [block, row, point in the block].

    A row holds one tile's value, or its derivative by one slot.
    """

    buffer: Floats
    members: int
    inputs: int
    width: int  # points in a block
    height: int  # rows

    @property
    def points(self) -> int:
        return self.members * self.inputs

    @property
    def blocks(self) -> int:
        return -(-self.members * self.inputs // self.width)


class Placement(NamedTuple):
    """Tiles that share a recipe, and the rows of the buffer where their results begin."""

    recipe: Any  # of the type that the executor's engine makes
    cost: float  # of one tile
    factors: Ints  # (tiles, slots)
    value_row: int
    derivative_row: int

    @property
    def tiles(self) -> int:
        return len(self.factors)


class RowSums(NamedTuple):
    """Sums of a buffer's rows. Sum s goes to `targets[s]`, and has the items starts[s]:starts[s + 1]."""

    targets: Ints
    starts: Ints
    rows: Ints  # of each item
    rates: Floats  # by which each item's row is multiplied
    outputs: Ints  # of the network, to which each item's tile belongs

    @classmethod
    def of(cls, targets: Ints, rows: Ints, rates: Array, outputs: Ints) -> "RowSums":
        """From one target for each item."""
        order, starts = group_by(targets)
        return cls(
            targets[order[starts[:-1]]].astype(np.int64),
            starts,
            rows[order].astype(np.uint32),
            rates[order].astype(np.float64),
            outputs[order].astype(np.uint32),
        )


class TableFiller(Protocol):
    def fill(self, theta: Floats, X: Floats, *, name: str = "table") -> Table:
        """Every factor for these members and inputs, in the back end's scratch of this name."""


class Executor(Protocol):
    """Runs some placements of one engine."""

    @property
    def scratch_bytes(self) -> int:
        """The memory that it needs for one block of points."""

    def run(self, batch: Batch, table: Table, derivatives: bool) -> None:
        """Fill its tiles' rows of values and, if asked, of derivatives."""


# For each engine, a function from all its placements to the executors that run them.
Executors = Mapping[str, Callable[[Sequence[Placement], Factors], Sequence[Executor]]]


class Collector(Protocol):
    """Adds up the `RowSums` that it was made for."""

    @property
    def size(self) -> int:
        """The number of sums."""

    def collect(
        self,
        batch: Batch,
        out: Floats,
        scale: float,
        cotangent: Floats | None = None,
        per_member: bool = False,
    ) -> None:
        """Set `out[point, target]`, or add each member's points to `out[member, target]`.

        `out` is contiguous. With `cotangent[point, output]`, each row is weighted by that of its
        tile's output.
        """


class StateExecutor(Protocol):
    """Runs one dense tile from given states, and to or from whole states in the standard basis."""

    def run(
        self, batch: Batch, table: Table, starts: Array, finals: Array, adjoints: Array | None
    ) -> None:
        """Input i starts from `starts[i]`, unless that is empty.

        The final states go to `finals[point]`. With their `adjoints`, they are there already, and
        the rows of derivatives are filled.
        """


class GridExecutor(Protocol):
    """Runs a `GridPlan`."""

    def run(
        self,
        left: Table,
        right: Table,
        rows: slice,
        symmetric: bool,
        scale: float,
        out: list[Floats],
    ) -> None:
        """Fill these left rows of the second moment and the tangent kernel, each (n, C, n2, C).

        If they are `symmetric`, only the entries from the diagonal on are needed.
        """


class Backend(Protocol):
    """Hardware that runs recipes. Arrays are of `xp`, unless they describe a plan."""

    name: str
    xp: Any  # NumPy, or a module like it
    costs: Costs
    lanes: int  # a batch's points come in multiples of this, where they can

    @property
    def executors(self) -> Executors: ...

    def with_workspace(self, budget: Budget) -> "Backend":
        """This back end, keeping its working arrays between calls as far as the budget allows.

        They are freed with the result. If it keeps them already it is returned as it is, so that
        an owner can lend one workspace to several evaluators.
        """

    def place(self, array: Array) -> Array:
        """The array, moved here."""

    def scratch(self, name: str, size: int) -> Floats:
        """At least `size` doubles, which are good until this thread asks for that name again."""

    def has_room(self, size: float) -> bool:
        """Whether this many bytes are free here. It is quicker than `free_bytes`."""

    def free_bytes(self) -> float:
        """The memory that is free here, or infinity if the budget alone limits it."""

    def batch_doubles(self) -> int:
        """The best size for a batch's buffer and table together."""

    def map_batches(
        self, work: Callable[[Any], Any], batches: Sequence[Any], scratch_bytes: int
    ) -> Iterator[Any]:
        """Each batch's result in turn. Batches may run side by side, with this much memory each."""

    def table_filler(self, factors: Factors) -> TableFiller: ...

    def grid_executor(self, plan: GridPlan) -> GridExecutor: ...

    def mirror(self, matrix: Floats) -> None:
        """Copy the upper triangle onto the lower."""


class ArrayBackend(Backend, Protocol):
    """A back end that takes a batch one operation on whole arrays at a time."""

    fewest_points: int  # in a batch that keeps the hardware busy

    def state_executor(
        self, placement: Placement, factors: Factors, basis: StoredBasis
    ) -> StateExecutor: ...

    def batch(self, members: int, inputs: int, height: int) -> Batch: ...

    def collector(self, sums: RowSums) -> Collector: ...

    def fill_angles(self, angles: Angles, table: Table, source: Source, values: Floats) -> None:
        """Write the cosines and sines of these angles at each column of `values`."""

    def carry_adjoints(
        self, operand_rows: Ints, partials: Floats, adjoints: Floats, first_derived: int
    ) -> None:
        """As the function of that name in `_compile/formulas.py`."""
