"""Registers for a list of nodes, reused as soon as their values are no longer needed."""

import numpy as np

from wideqnn._arrays import Ints
from wideqnn._jit import hot


def allocate_registers(
    first: Ints, second: Ints, starts: Ints, result: int, in_place: bool
) -> tuple[Ints, int]:
    """Each node's register, and how many there are. Node 0 has register 0, and `result` keeps its own.

    Node n reads the nodes first[n] and second[n], or none where that is -1. The nodes from one of
    `starts` to the next run together. If they read before any of them writes, they may work
    `in_place`, and overwrite their own operands. The last entry of the registers answers for -1.
    """
    operands = np.stack([second, first], axis=1).astype(np.int32)
    last_use, registers, free = np.zeros((3, len(operands) + 1), np.int64)
    count = _allocate(
        operands, starts.astype(np.int64), result, in_place, last_use, registers, free
    )
    return registers, count


@hot
def _allocate(
    operands: Ints,
    starts: Ints,
    result: int,
    in_place: bool,
    last_use: Ints,
    registers: Ints,
    free: Ints,
) -> int:
    for step in range(len(starts) - 1):
        for node in range(starts[step], starts[step + 1]):
            last_use[node] = last_use[operands[node, 0]] = last_use[operands[node, 1]] = step
    last_use[result] = -1
    count = 1
    spare = 0
    for step in range(len(starts) - 1):
        for phase in range(2):
            for node in range(starts[step], starts[step + 1]):
                if (phase == 1) == in_place:  # take a register
                    if spare:
                        spare -= 1
                        registers[node] = free[spare]
                    else:
                        registers[node] = count
                        count += 1
                    continue
                for side in range(3):  # give back its operands', and its own if nothing reads it
                    done = operands[node, side] if side < 2 else -1 if in_place else node
                    if done >= 0 and last_use[done] == step:
                        last_use[done] = -1
                        free[spare] = registers[done]
                        spare += 1
    return count
