"""An order of the operations that keeps few qubits in the state at once.

A wire is *live* from the first operation that may flip it to the last. Before that it is 0. After
that it can be measured, as what is left only reads its bit. Each wire in turn is finished by running
its past, as in the reuse of qubits by DeCross et al. (arXiv:2210.08039).
"""

import numpy as np

from wideqnn._arrays import Bools, Ints, starts_of
from wideqnn._compile.paulis import Z
from wideqnn._jit import compiled
from wideqnn._sampling.operations import Operation

_HOPELESS = 64  # live wires, beyond which no order is worth a search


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
    # A greedy search can lose its way on a lattice, whose qubits are often numbered row by row.
    orders = [_order(graph, last, is_greedy) for is_greedy in (True, False)]
    counts = [_live_counts(order, first, last) for order in orders]
    best = int(np.argmin([np.logaddexp2.reduce(live) for live in counts]))
    return [operations[number] for number in orders[best].tolist()], int(counts[best].max())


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
def _order(graph: tuple[Ints, Ints, Ints, Ints], last: Ints, is_greedy: bool) -> Ints:
    """Finish the wires by their numbers or, greedily, next the live one that starts the fewest.

    For each operation, `graph` has those before it, and the last ones of the wires that it starts.
    """
    _, _, wire_starts, ends = graph
    is_done = np.zeros(len(wire_starts) - 1, np.bool_)
    order = np.empty(len(is_done), np.int64)
    count = 0
    sizes = np.zeros(len(last), np.int64)
    for wire in range(len(last) if is_greedy else 0):
        sizes[wire] = _wires_started(graph, last[wire], is_done, order, _HOPELESS)
    live = np.empty(len(last), np.int64)  # the last operation of each
    for wire in np.argsort(sizes, kind="mergesort"):
        live[0] = last[wire]
        num_live = 0 if is_done[last[wire]] else 1
        while num_live:
            chosen = live[0]
            fewest = _HOPELESS
            for end in live[:num_live]:
                started = _wires_started(graph, end, is_done, order[count:], fewest)
                if started < fewest:
                    chosen = end
                    fewest = started
            found = _collect_past(graph, chosen, is_done, order[count:], len(last) + 1)
            for number in order[count : count + found]:
                for end in ends[wire_starts[number] : wire_starts[number + 1]]:
                    if is_greedy and end != last[wire] and num_live < _HOPELESS:
                        live[num_live] = end
                        num_live += 1
            count += found
            waiting = 0
            for end in live[:num_live]:
                live[waiting] = end
                waiting += not is_done[end]
            num_live = waiting
            order[count - found : count].sort()
    return order[:count]


@compiled
def _wires_started(
    graph: tuple[Ints, Ints, Ints, Ints], end: int, is_done: Bools, scratch: Ints, most: int
) -> int:
    """How many wires the past of an operation would start, or `most` if that is less."""
    wire_starts = graph[2]
    started = 0
    for number in scratch[: _collect_past(graph, end, is_done, scratch, most)]:
        is_done[number] = False
        started += wire_starts[number + 1] - wire_starts[number]
    return min(started, most)


@compiled
def _collect_past(
    graph: tuple[Ints, Ints, Ints, Ints], end: int, is_done: Bools, past: Ints, most: int
) -> int:
    """List an operation's past and mark it as done, until `most` wires start. Returns its length."""
    starts, before, wire_starts, _ = graph
    past[0] = end
    is_done[end] = True
    count = 1
    visited = started = 0
    while visited < count and started < most:
        number = past[visited]
        visited += 1
        started += wire_starts[number + 1] - wire_starts[number]
        for earlier in before[starts[number] : starts[number + 1]]:
            if not is_done[earlier]:
                is_done[earlier] = True
                past[count] = earlier
                count += 1
    return count
