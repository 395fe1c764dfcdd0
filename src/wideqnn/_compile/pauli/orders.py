"""Orders in which to absorb a shape's pieces. None wins on every circuit, so each is tried."""

from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Array, Ints, starts_of
from wideqnn._jit import compiled


class Order(NamedTuple):
    """Worldline orders take one wire at a time and so cut bonds; gate orders cut wires."""

    worldline: bool
    upward: bool  # from the start state toward the observable
    backward: bool  # through the wires

    def __str__(self) -> str:
        return "worldline" if self.worldline else "gate"


ORDERS = tuple(
    Order(worldline, upward, backward)
    for worldline in (True, False)
    for upward in (False, True)
    for backward in (False, True)
)


class Sequencer:
    """Lists one shape's pieces in any order."""

    def __init__(self, shape: Array) -> None:
        wire = shape["wire"].astype(np.int64)
        op = shape["op"].astype(np.int64)
        self._wire = wire
        self._layout = (wire, starts_of(np.bincount(wire)), op, starts_of(np.bincount(op)))
        self._by_op = np.argsort(op, kind="stable")
        self._sweep = _least_cut(*self._layout, self._by_op)

    def sequence(self, order: Order) -> Ints:
        sweep = self._sweep[::-1].copy() if order.backward else self._sweep
        if not order.worldline:
            return _gate_order(*self._layout, self._by_op, sweep, order.upward)
        place = np.argsort(sweep)[self._wire]
        pieces = np.arange(len(self._wire))
        return np.lexsort((-pieces if order.upward else pieces, place))


@compiled
def _least_cut(wire: Ints, wire_starts: Ints, op: Ints, op_starts: Ints, by_op: Ints) -> Ints:
    """Order the wires greedily, so that few operations have begun and not ended.

    A first pass ends at the rim of the cone, which is where the second begins.
    """
    count = len(wire_starts) - 1
    sweep = np.zeros(count, np.int64)
    waiting = np.zeros(count, np.int64)
    for attempt in range(2):
        placed = np.zeros(len(op_starts) - 1, np.int64)  # pieces of each operation
        state = np.zeros(count, np.int64)  # 1 when waiting, 2 when done
        waiting[0] = sweep[count - 1] if attempt else 0
        state[waiting[0]] = 1
        size = 1
        unseen = 0
        for position in range(count):
            if size == 0:
                while state[unseen]:
                    unseen += 1
                waiting[0] = unseen
                size = 1
            best = 0
            least = 1 << 60
            for index in range(min(size, 64) if attempt else 1):
                growth = 0
                for piece in range(wire_starts[waiting[index]], wire_starts[waiting[index] + 1]):
                    width = op_starts[op[piece] + 1] - op_starts[op[piece]]
                    growth += (placed[op[piece]] == 0) - (placed[op[piece]] == width - 1)
                if growth < least:
                    best = index
                    least = growth
            chosen = sweep[position] = waiting[best]
            size -= 1
            for index in range(best, size):
                waiting[index] = waiting[index + 1]
            state[chosen] = 2
            for piece in range(wire_starts[chosen], wire_starts[chosen + 1]):
                placed[op[piece]] += 1
                if placed[op[piece]] == 1:
                    for index in range(op_starts[op[piece]], op_starts[op[piece] + 1]):
                        if state[wire[by_op[index]]] == 0:
                            waiting[size] = wire[by_op[index]]
                            state[wire[by_op[index]]] = 1
                            size += 1
    return sweep


@compiled
def _gate_order(
    wire: Ints, wire_starts: Ints, op: Ints, op_starts: Ints, by_op: Ints, sweep: Ints, upward: bool
) -> Ints:
    """Whole operations in time order, taking only those needed to finish each wire in turn."""
    sequence = np.zeros(len(wire), np.int64)
    stack = np.zeros(len(wire) + 1, np.int64)
    step = -1 if upward else 1
    count = 0
    cursor = np.zeros(len(sweep), np.int64)  # each wire's next piece
    for index in range(len(sweep)):
        cursor[index] = wire_starts[index + 1] - 1 if upward else wire_starts[index]
    for target in sweep:
        while wire_starts[target] <= cursor[target] < wire_starts[target + 1]:
            stack[0] = op[cursor[target]]
            size = 1
            while size:
                top = stack[size - 1]
                blocked = False
                for index in range(op_starts[top], op_starts[top + 1]):
                    if cursor[wire[by_op[index]]] != by_op[index]:
                        stack[size] = op[cursor[wire[by_op[index]]]]
                        blocked = True
                        break
                size += 1 if blocked else -1
                if not blocked:
                    for index in range(op_starts[top], op_starts[top + 1]):
                        sequence[count] = by_op[index]
                        cursor[wire[by_op[index]]] += step
                        count += 1
    return sequence
