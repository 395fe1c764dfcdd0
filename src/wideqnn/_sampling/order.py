"""An order of the operations that keeps few qubits in the state at once.

A wire is *live* from the first operation that may flip it to the last. Before that it is 0. After
that it can be measured, as what is left only reads its bit. Each wire in turn is finished by running
its past, as in the reuse of qubits by DeCross et al. (arXiv:2210.08039).
"""

import math
from itertools import count

import numpy as np

from wideqnn._arrays import Bools, Floats, Ints, starts_of
from wideqnn._compile.paulis import Z
from wideqnn._jit import compiled, int64
from wideqnn._sampling.operations import Operation

_HOPELESS = 64  # live wires, beyond which no order is worth a search
# Another order is tried for each so many amplitudes that the mean operation still has.
_AMPLITUDES_PER_TRY = 1024
_MOST_TRIES = 100
_MOST_OPERATIONS_IN_TRIES = 10**6
# For each operation in turn, those before it; and the last operations of the wires that it starts.
_Graph = tuple[Ints, Ints, Ints, Ints]


def narrow_order(operations: list[Operation], num_wires: int) -> tuple[list[Operation], int]:
    """The operations in their new order, and the most wires that are then live."""
    if not operations:
        return [], 0
    before, first, last = _dependencies(operations, num_wires)
    wires = np.flatnonzero(last >= 0)
    first, last = first[wires], last[wires]
    by_first = np.argsort(first, kind="stable")
    graph = (
        starts_of([len(each) for each in before]),
        np.array([number for each in before for number in each], np.int64),
        starts_of(np.bincount(first, minlength=len(operations))),
        last[by_first],
    )
    seeds = np.argsort(_cone_sizes(graph, last), kind="stable")
    # No one rule suits every graph. The first two tries follow the numbers, and pure greed.
    rules = [(last, np.empty(0)), (last[seeds], np.zeros(_HOPELESS))]
    most_tries = min(_MOST_OPERATIONS_IN_TRIES // len(operations), _MOST_TRIES)
    rng = np.random.default_rng(0)
    least = math.inf
    for tries in count(1):
        order = _order(graph, *(rules.pop() if rules else _random_rule(last, seeds, rng)))
        live = _live_counts(order, first, last)
        if (cost := np.logaddexp2.reduce(live)) < least:
            least, best, most_live = cost, order, int(live.max())
        is_cheap = least < math.log2(tries * _AMPLITUDES_PER_TRY * len(operations))
        if not rules and (is_cheap or tries >= most_tries):
            break
    return [operations[number] for number in best.tolist()], most_live


def _random_rule(last: Ints, seeds: Ints, rng: np.random.Generator) -> tuple[Ints, Floats]:
    """A start among the smaller cones, and some preference for the wires that are live longest.

    Greed alone runs along a lattice's edge, and leaves a long front behind.
    """
    start = int(len(seeds) * rng.random() ** 4)
    penalties = 10 ** rng.uniform(-2, 0) * np.arange(_HOPELESS) + 0.5 * rng.random(_HOPELESS)
    return last[np.roll(seeds, -start)], penalties


def _dependencies(
    operations: list[Operation], num_wires: int
) -> tuple[list[list[int]], Ints, Ints]:
    """What must run before each operation, and the first and the last that may flip each wire.

    Operations that only read a wire's bit commute there.
    """
    first = [-1] * num_wires
    last = [-1] * num_wires
    readers: list[list[int]] = [[] for _ in range(num_wires)]
    before = []
    for number, operation in enumerate(operations):
        earlier = [last[wire] for wire in operation.wires if last[wire] >= 0]
        for wire, pauli in zip(operation.wires, operation.paulis, strict=True):
            if pauli == Z:
                readers[wire].append(number)
                continue
            earlier += readers[wire]
            readers[wire] = []
            first[wire] = number if last[wire] < 0 else first[wire]
            last[wire] = number
        before.append(earlier)
    return before, np.array(first), np.array(last)


def _live_counts(order: Ints, first: Ints, last: Ints) -> Ints:
    position = np.argsort(order)
    begun = np.bincount(position[first], minlength=len(order))
    ended = np.bincount(position[last], minlength=len(order))
    return np.cumsum(begun - ended) + ended


@compiled
def _cone_sizes(graph: _Graph, last: Ints) -> Ints:
    is_done = np.zeros(len(graph[0]) - 1, np.bool_)
    scratch = np.empty(len(is_done), np.int64)
    sizes = np.empty(len(last), np.int64)
    for wire in range(len(last)):
        sizes[wire] = _wires_started(graph, last[wire], is_done, scratch, int64(_HOPELESS))
    return sizes


@compiled
def _order(graph: _Graph, seeds: Ints, penalties: Floats) -> Ints:
    """Next, finish the live wire that starts the fewest others, or else the next of the seeds.

    A wire is named by its last operation. The one that is k-th longest live has the k-th penalty
    added to its count, and without penalties the seeds decide alone.
    """
    _, _, wire_starts, ends = graph
    is_done = np.zeros(len(wire_starts) - 1, np.bool_)
    order = np.empty(len(is_done), np.int64)
    length = 0
    live = np.empty(len(penalties) + 1, np.int64)
    for seed in seeds:
        live[0] = seed
        num_live = 0 if is_done[seed] else 1
        while num_live:
            chosen = live[0]
            fewest = float(_HOPELESS)
            for rank in range(min(num_live, len(penalties))):
                most = int(fewest - penalties[rank]) + 1
                started = _wires_started(graph, live[rank], is_done, order[length:], most)
                if started + penalties[rank] < fewest:
                    chosen = live[rank]
                    fewest = started + penalties[rank]
            found = _collect_past(graph, chosen, is_done, order[length:], len(seeds) + 1)
            past = order[length : length + found]
            past.sort()
            length += found
            for number in past:
                for end in ends[wire_starts[number] : wire_starts[number + 1]]:
                    if end != seed and num_live < len(penalties):
                        live[num_live] = end
                        num_live += 1
            waiting = 0
            for end in live[:num_live]:
                live[waiting] = end
                waiting += not is_done[end]
            num_live = waiting
    return order[:length]


@compiled
def _wires_started(graph: _Graph, end: int, is_done: Bools, scratch: Ints, most: int) -> int:
    """How many wires the past of an operation would start, or `most` if that is less."""
    wire_starts = graph[2]
    started = 0
    for number in scratch[: _collect_past(graph, end, is_done, scratch, most)]:
        is_done[number] = False
        started += wire_starts[number + 1] - wire_starts[number]
    return min(started, most)


@compiled
def _collect_past(graph: _Graph, end: int, is_done: Bools, past: Ints, most: int) -> int:
    """List an operation's past and mark it as done, until `most` wires start. Returns its length."""
    starts, before, wire_starts, _ = graph
    past[0] = end
    is_done[end] = True
    length = 1
    visited = started = 0
    while visited < length and started < most:
        number = past[visited]
        visited += 1
        started += wire_starts[number + 1] - wire_starts[number]
        for earlier in before[starts[number] : starts[number + 1]]:
            if not is_done[earlier]:
                is_done[earlier] = True
                past[length] = earlier
                length += 1
    return length
