"""The paths that were kept, as a graph that gives the averages for any rows."""

from collections.abc import Sequence

import numpy as np

from wideqnn._arrays import Array, Floats, Ints
from wideqnn._backends.threads import split
from wideqnn._compile.costs import OPERATIONS_PER_SECOND
from wideqnn._jit import compiled, hot
from wideqnn._kernels.paths.coefficients import MISS, MOVES, Coefficients
from wideqnn._kernels.paths.propagation import Paths
from wideqnn._kernels.paths.steps import PairSteps

# A node holds a value and a slope. The target gains the source times `value + ε slope`, and times
# the rows `left` and `right` of the two copies' tables of waves. Row 0 of such a table is 1, and
# rows 2f + 1 and 2f + 2 are the cosine and sine of data factor f. Node 0 is 1, and a target of
# -1 - k is the sum numbered k.
LINK = np.dtype(
    [("value", np.float64), ("slope", np.float64)]
    + [(name, np.int32) for name in ("source", "target", "left", "right", "place")],
    align=True,
)
_LANES = 32
_COST_PER_LINK = 6  # operations, for one entry


def make_links(paths: Paths, steps: PairSteps, coefficients: Coefficients, sums: Ints) -> Array:
    """The graph of some paths. Each of their ends adds to one of `sums`."""
    edges = paths.edges
    links = np.zeros(len(edges) + len(paths.ends), LINK)
    inner = links[: len(edges)]
    entries = steps.tables[edges["step"]] * coefficients.values[0].size + edges["entry"]
    inner["value"] = edges["scale"] * coefficients.values.ravel()[entries]
    inner["slope"] = edges["scale"] * coefficients.slopes.ravel()[entries]
    inner["source"] = edges["source"]
    inner["target"] = edges["target"]
    inner["place"] = steps.places[edges["step"]]
    factors = steps.data_factors[edges["step"]]
    for side, moves in (("left", entries // MOVES % MOVES), ("right", entries % MOVES)):
        inner[side] = np.where((factors < 0) | (moves == MISS), 0, 2 * factors + moves)
    last = links[len(edges) :]
    last["value"] = paths.ends["scale"]
    last["source"] = paths.ends["node"]
    last["target"] = -1 - sums
    return links


class PathGraph:
    """A weighted sum of graphs, with their nodes in as few registers as will do."""

    def __init__(self, parts: Sequence[Array], weights: Sequence[float]) -> None:
        self._links = links = np.concatenate([np.empty(0, LINK), *parts], dtype=LINK)
        is_end = links["target"] < 0
        links["value"][is_end] *= np.repeat(weights, np.array([*map(len, parts)], int))[is_end]
        self.sums, ranks = np.unique(-1 - links["target"][is_end], return_inverse=True)
        links["target"][is_end] = -1 - ranks
        used = np.concatenate([[0], links["left"], links["right"]])
        self._waves, ranks = np.unique(used, return_inverse=True)
        links["left"], links["right"] = ranks[1:].reshape(2, -1)
        self._is_first = np.zeros(len(links), bool)
        self._registers = 1 + len(self.sums)
        done = 0
        for part in parts:
            span = slice(done, done + len(part))
            needed = _allocate(links[span], self._is_first[span], 1 + len(self.sums))
            self._registers = max(self._registers, needed)
            done += len(part)

    def __len__(self) -> int:
        return len(self._links)

    def evaluate(self, waves: Floats, waves2: Floats, rows: Ints, rows2: Ints) -> Floats:
        """The value and slope of each of `sums`, (sums, 2, entries), for these pairs of rows."""
        results = np.empty((len(self.sums), 2, len(rows)))
        tables = (waves[self._waves], waves2[self._waves])

        def work(start: int, stop: int) -> None:
            registers = np.empty((self._registers, 2 * _LANES))
            lanes = np.empty((2, len(self._waves), _LANES))
            graph = (self._links, self._is_first)
            _evaluate(*graph, *tables, rows, rows2, start, stop, registers, lanes, results)

        cost = _COST_PER_LINK * len(self) * len(rows)
        split(work, -(-len(rows) // _LANES), cost / OPERATIONS_PER_SECOND)
        return results


@compiled
def _allocate(links: Array, is_first: Array, reserved: int) -> int:
    """Replace nodes by registers, and mark each node's first link. Return the registers needed."""
    last_read = np.zeros(len(links) + 1, np.int64)
    for index in range(len(links)):
        last_read[links[index].source] = index
    register_of = np.zeros(len(links) + 1, np.int32)
    free = np.empty(len(links) + 1, np.int32)
    spare = 0
    count = reserved
    for index in range(len(links)):
        link = links[index]
        source = link.source
        if link.target < 0:
            link.target = -link.target
        else:
            if register_of[link.target] == 0:
                is_first[index] = True
                if spare:
                    spare -= 1
                    register_of[link.target] = free[spare]
                else:
                    register_of[link.target] = count
                    count += 1
            link.target = register_of[link.target]
        link.source = register_of[source]
        if source and last_read[source] == index:
            free[spare] = link.source
            spare += 1
    return count


@hot
def _evaluate(
    links: Array,
    is_first: Array,
    waves: Floats,
    waves2: Floats,
    rows: Ints,
    rows2: Ints,
    start: int,
    stop: int,
    registers: Floats,
    lanes: Floats,
    results: Floats,
) -> None:
    """Blocks of entries, one a lane. A register holds its lanes' values and then their slopes."""
    width = lanes.shape[2]
    for first in range(start * width, stop * width, width):
        size = min(width, len(rows) - first)
        for wave in range(len(waves)):
            for lane in range(size):
                lanes[0, wave, lane] = waves[wave, rows[first + lane]]
                lanes[1, wave, lane] = waves2[wave, rows2[first + lane]]
        for register in range(len(results) + 1):
            for lane in range(2 * width):
                registers[register, lane] = register == 0 and lane < width
        for index in range(len(links)):
            link = links[index]
            value = link.value
            slope = link.slope
            source = registers[link.source, :width]
            source_slopes = registers[link.source, width:]
            target = registers[link.target, :width]
            target_slopes = registers[link.target, width:]
            if is_first[index]:
                for lane in range(2 * width):
                    registers[link.target, lane] = 0.0
            if link.left | link.right:
                left = lanes[0, link.left]
                right = lanes[1, link.right]
                for lane in range(size):
                    factor = value * left[lane] * right[lane]
                    target[lane] += factor * source[lane]
                    target_slopes[lane] += factor * source_slopes[lane]
            else:
                for lane in range(size):
                    target_slopes[lane] += value * source_slopes[lane] + slope * source[lane]
                    target[lane] += value * source[lane]
        for total in range(len(results)):
            for lane in range(size):
                results[total, 0, first + lane] = registers[total + 1, lane]
                results[total, 1, first + lane] = registers[total + 1, width + lane]


@compiled
def slopes_by_place(links: Array, waves: Floats, total: int, places: int) -> Floats:
    """Each operation's share of the slope of one sum, (rows, places), with both copies on one row."""
    shares = np.zeros((waves.shape[1], places))
    forward = np.empty(len(links) + 1)
    backward = np.empty(len(links) + 1)
    for row in range(waves.shape[1]):
        forward[:] = 0.0
        backward[:] = 0.0
        forward[0] = 1.0
        for index in range(len(links)):
            link = links[index]
            if link.target > 0:
                factor = link.value * waves[link.left, row] * waves[link.right, row]
                forward[link.target] += factor * forward[link.source]
        for index in range(len(links) - 1, -1, -1):
            link = links[index]
            reach = backward[link.target] if link.target > 0 else 1.0 * (link.target == -1 - total)
            factor = link.value * waves[link.left, row] * waves[link.right, row]
            backward[link.source] += factor * reach
            shares[row, link.place] += link.slope * forward[link.source] * reach
    return shares
