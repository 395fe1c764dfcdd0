"""Runs truncated terms for any back end.

A *case* is one tile at one point. It runs on its region's tapes, which are graphs for the back end's
own executor. A case that has no region, or fails the check there, is cut for itself on the CPU.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from wideqnn._arrays import Floats, Ints, on_host, starts_of
from wideqnn._backends import threads
from wideqnn._backends.protocol import Backend, Batch, Placement, Table
from wideqnn._compile.cache import ShapeCache
from wideqnn._compile.costs import OPERATIONS_PER_SECOND
from wideqnn._compile.factors import Factors, Source
from wideqnn._compile.pauli.graph import Graph
from wideqnn._compile.pauli.tensors import FIXED_ROWS
from wideqnn._compile.truncated import regions
from wideqnn._compile.truncated.pointwise import Chain, TermEstimate, estimate_at
from wideqnn._compile.truncated.recipe import Truncated
from wideqnn._errors import RAISE_MEMORY, RAISE_TOLERANCE, UnsettledError

_COST_PER_CUT = 2e7  # operations at least, for one case
_DOUBLES_PER_SLOT = 4  # of each case
_MOST_TAPE_BYTES = 1 << 30  # kept for one network
_ZERO = np.zeros(())


class TruncatedExecutor:
    def __init__(self, placements: Sequence[Placement], factors: Factors, backend: Backend) -> None:
        self._backend = backend
        self._placements = placements
        slots = sum(placement.factors.size for placement in placements)
        self.scratch_bytes = 8 * _DOUBLES_PER_SLOT * slots * backend.lanes
        tapes = ShapeCache(_MOST_TAPE_BYTES)
        self._terms = [_Terms(placement, factors, backend, tapes) for placement in placements]

    def run(self, batch: Batch, table: Table, derivatives: bool) -> None:
        size = batch.blocks * batch.height * batch.width
        blocks = batch.buffer[:size].reshape(batch.blocks, batch.height, batch.width)

        def write(first: int, rows: Floats) -> None:
            padded = np.zeros((len(rows), batch.blocks * batch.width))
            padded[:, : batch.points] = rows
            by_block = padded.reshape(len(rows), batch.blocks, batch.width).transpose(1, 0, 2)
            blocks[:, first : first + len(rows)] = self._backend.place(by_block.copy())

        for placement, found in zip(self._placements, self.estimates(batch, table), strict=True):
            write(placement.value_row, found.value)
            if derivatives:
                by_tile = found.slopes.transpose(0, 2, 1)
                write(placement.derivative_row, by_tile.reshape(-1, batch.points))

    def estimates(self, batch: Batch, table: Table) -> list[TermEstimate]:
        """For each placement. The first two axes of each field are its tiles and the points."""
        table = table._replace(pairs=on_host(table.pairs))
        cases = [terms.cases(batch, table) for terms in self._terms]
        alone = [
            (terms, each, case)
            for terms, each in zip(self._terms, cases, strict=True)
            for case in terms.run_shared(each)
        ]

        def work(start: int, stop: int) -> None:
            for terms, each, case in alone[start:stop]:
                terms.run_alone(each, case)

        threads.split(work, len(alone), len(alone) * _COST_PER_CUT / OPERATIONS_PER_SECOND)
        return [terms.finish(each) for terms, each in zip(self._terms, cases, strict=True)]


def _unless_abandoned(allows: Callable[..., bool]) -> Callable[..., bool]:
    """A cut often asks whether it may go on, which lets Ctrl-C end it on a helper thread too."""

    def asking(*nodes: float) -> bool:
        threads.stop_if_abandoned()
        return allows(*nodes)

    return asking


class _Cases:
    """The factors and results of a placement's cases, a row for each, tile by tile.

    Sums run along the rows, so that their rounding does not depend on how many cases there are.
    """

    def __init__(self, cos: Floats, sin: Floats, points: int, differentiated: int) -> None:
        self.cos = cos
        self.sin = sin
        self.points = points
        count = len(cos)
        self.margins = np.zeros(count)  # that of each case's region, if it has one
        shapes = [(count,), (count, differentiated), (count,), (count,)]
        self.results = TermEstimate(*(np.zeros(shape) for shape in shapes))

    def rows_of(self, case: int) -> Floats:
        """One case's coefficient rows, as `Graph` numbers them."""
        pairs = np.stack([self.cos[case], self.sin[case]], axis=1)
        return np.concatenate([FIXED_ROWS, pairs.ravel()])

    def store(self, cases: Ints | int, found: TermEstimate) -> None:
        for field, numbers in zip(self.results, found, strict=True):
            field[cases] = numbers


class _Terms:
    """The tiles of one placement, which are one term each."""

    def __init__(
        self, placement: Placement, factors: Factors, backend: Backend, tapes: ShapeCache
    ) -> None:
        recipe: Truncated = placement.recipe
        self._recipe = recipe
        # Each term has its own seed, so that errors add in squares.
        self._first_seed = placement.value_row
        self._tiles = placement.factors
        self._sources = recipe.slots["source"]
        self._tapes = tapes
        self._on_backend = partial(_TapeRunner, factors=factors, backend=backend)
        # A term with projectors is the mean of several strings, and the cuts compute their sum.
        self._strings = len(recipe.steps.signs)
        self._tolerance = recipe.tolerance * self._strings

        # Tiles are of one kind if they have the same fixed factors, and share their angles alike.
        is_varying = self._sources < Source.CONSTANT
        is_fixed = ~is_varying
        is_fixed[len(is_fixed) - recipe.has_coefficient :] = False
        rotations = regions.rotation_slots(recipe.steps)
        kinds: dict[tuple[int, bytes, bytes, bytes], list[int]] = defaultdict(list)
        self._chains: list[Chain] = []
        for tile, tile_factors in enumerate(self._tiles):
            # Multiples of one weight, input or expression have the same origin.
            origins = tile_factors.astype(np.int64)
            origins[is_varying] = factors.rows[tile_factors[is_varying]]
            origins = origins * len(Source) + self._sources
            _, first_met, alike = np.unique(origins, return_index=True, return_inverse=True)
            columns = first_met[alike[: recipe.differentiated]]
            rates = factors.scales[tile_factors[: recipe.differentiated]]
            sharing = int(np.bincount(alike[rotations]).max(initial=0))
            key = (sharing, tile_factors[is_fixed].tobytes(), columns.tobytes(), rates.tobytes())
            self._chains.append(
                self._chains[kinds[key][0]] if kinds[key] else Chain(columns, rates)
            )
            kinds[key].append(tile)
        self._kinds = [
            (np.array(tiles), regions.Regions(recipe.steps, self._sources, sharing))
            for (sharing, *_), tiles in kinds.items()
        ]

    def cases(self, batch: Batch, table: Table) -> _Cases:
        points = np.arange(batch.points)
        by_source = np.stack([points // batch.inputs, points, points % batch.inputs, 0 * points], 1)
        sources = self._sources
        firsts = table.base[sources] + self._tiles * table.extent[sources]
        places = firsts[:, None] + by_source.take(sources, axis=1)
        places = places.reshape(len(self._tiles) * batch.points, len(sources))
        cos = table.pairs.take(places)
        sin = table.pairs[table.half :].take(places)
        return _Cases(cos, sin, batch.points, self._recipe.differentiated)

    def run_shared(self, cases: _Cases) -> list[int]:
        """Settle the cases that their regions' tapes can, and return the others."""
        left: list[int] = []
        for tiles, finder in self._kinds:
            chosen = (tiles[:, None] * cases.points + np.arange(cases.points)).ravel()
            found = finder.find(cases.cos[chosen], cases.sin[chosen])
            cases.margins[chosen[found != regions.NO_REGION]] = finder.margin
            for region in sorted(set(found.tolist())):
                members = chosen[found == region]
                if region != regions.NO_REGION:
                    members = self._run_region(cases, members, int(tiles[0]), region)
                left += members.tolist()
        return left

    def _run_region(self, cases: _Cases, members: Ints, tile: int, region: int) -> Ints:
        """Try ever finer tapes on the members, and return those that none settles."""
        recipe = self._recipe
        chain = self._chains[tile]
        margin = cases.margins[members[0]]
        tolerance = self._tolerance / margin

        def cut(levels: int) -> "_TapeRunner":
            steps = recipe.steps
            rows = cases.rows_of(members[0])
            angles = regions.region_angles(steps, self._sources, chain, rows, region)
            allows = _unless_abandoned(recipe.allows_shared)
            tapes = regions.cut_tapes(
                steps, angles, recipe.differentiated, tolerance, levels, allows
            )
            if len(tapes) < 2:  # A refusal is likely, and should not wait for the other terms.
                self.run_alone(cases, members[0])
            is_whole = tapes and not tapes[-1].lost.any()
            return self._on_backend(tapes[-1:] if is_whole else tapes[levels - 2 :])

        for levels in range(2, regions.LEVELS + 1):
            runner = self._tapes.get((recipe, tile, region, levels), partial(cut, levels))
            tapes = runner.tapes
            if not tapes or (len(tapes) == 1 and tapes[0].lost.any()):
                break
            results = runner.run(cases.cos[members], cases.sin[members], recipe.differentiated)
            if len(tapes) == 1:
                cases.store(
                    members, TermEstimate(results[0, :, 0], results[0, :, 1:], _ZERO, _ZERO)
                )
                return members[:0]
            coarse, fine = tapes
            between = fine.kept - coarse.kept
            found, is_sound = regions.check(results, between, fine.lost, chain, tolerance)
            # The results of those that are not sound are overwritten later.
            cases.store(members, found._replace(error=margin * found.error))
            members = members[~is_sound]
            if not len(members) or fine.graph.operations > regions.LONGEST_REFINED:
                break
        return members

    def run_alone(self, cases: _Cases, case: int) -> None:
        recipe = self._recipe
        tile = int(case // cases.points)
        point = (recipe.steps, cases.rows_of(case), self._chains[tile])
        allows = _unless_abandoned(recipe.allows)
        found = None
        if margin := cases.margins[case]:
            found = regions.estimate_draw(*point, self._tolerance, margin, allows)
        if found is None:
            found = estimate_at(*point, self._tolerance, self._first_seed + tile, allows)
        if found is None:
            recipe.compare_with_exact(math.inf)
            raise UnsettledError(
                f"A term with a light cone of {recipe.steps.num_wires:,} qubits cannot be computed "
                f"to the tolerance {recipe.tolerance:g} at these weights and inputs: the estimates "
                "of its error do not settle within the budget. Truncation suits small angles, "
                "nearly Clifford circuits and noise. Use smaller angles or fewer layers.",
                RAISE_TOLERANCE,
                RAISE_MEMORY,
            )
        cases.store(case, found)

    def finish(self, cases: _Cases) -> TermEstimate:
        """The results times the terms' coefficients."""
        recipe = self._recipe
        shape = (len(self._tiles), cases.points)
        coefficients = cases.cos[:, -1].reshape(shape) if recipe.has_coefficient else np.ones(shape)
        scale = coefficients / self._strings
        value, slopes, error, leaning = cases.results
        return TermEstimate(
            scale * value.reshape(shape),
            scale[..., None] * slopes.reshape(*shape, recipe.differentiated),
            np.abs(scale) * error.reshape(shape),
            scale * leaning.reshape(shape),
        )


class _TapeRunner:
    """Runs a region's tapes on the back end, with each case as one member of an ensemble."""

    def __init__(
        self, tapes: Sequence[regions.RegionTape], factors: Factors, backend: Backend
    ) -> None:
        self.tapes = tapes
        self._backend = backend
        graphs = [tape.graph for tape in tapes]
        self._first_rows = starts_of([1 + graph.differentiated for graph in graphs]).tolist()
        placements = [
            Placement(graph, graph.operations, graph.slots["op"][None], row, row + 1)
            for graph, row in zip(graphs, self._first_rows, strict=False)
        ]
        self._executors = backend.executors[Graph.engine](placements, factors) if graphs else []
        self._columns = [np.append(0, 1 + g.slots["op"][: g.differentiated]) for g in graphs]
        self.nbytes = 2 * sum(graph.nbytes for graph in graphs)

    def run(self, cos: Floats, sin: Floats, differentiated: int) -> Floats:
        """For each tape and case, the value and then a slope for each differentiated slot."""
        backend = self._backend
        count, slots = cos.shape
        half = slots * count + backend.lanes
        pairs = np.zeros((2, half))
        for numbers, factors in zip(pairs, (cos, sin), strict=True):
            numbers[: slots * count].reshape(slots, count)[:] = factors.T
        extent = np.array([count, count, 1, 1])
        table = Table(backend.place(pairs.ravel()), half, np.zeros(4, int), extent)

        # The back end's own buffer is in use by the batch that these cases belong to.
        height = self._first_rows[-1]
        width = backend.lanes if backend.lanes > 1 else count
        blocks = -(-count // width)
        buffer = backend.xp.zeros(blocks * height * width)
        for executor in self._executors:
            executor.run(Batch(buffer, count, 1, width, height), table, True)
        by_case = on_host(buffer).reshape(blocks, height, width).transpose(0, 2, 1)
        by_case = by_case.reshape(-1, height)[:count]
        results = np.zeros((len(self.tapes), count, 1 + differentiated))
        for result, first, columns in zip(results, self._first_rows, self._columns, strict=False):
            result[:, columns] = by_case[:, first : first + len(columns)]
        return results
