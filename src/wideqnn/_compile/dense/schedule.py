"""The order of a dense circuit's gates, and its passes over blocks that fit in fast memory.

A gate pairs amplitude i with i XOR x. The gates of a pass have their masks x in one small linear
space, so each coset of that space is a block that they never leave.
"""

import numpy as np

from wideqnn._arrays import Ints
from wideqnn._compile.bits import parity
from wideqnn._jit import hot, inlined

_WINDOW = 384  # how far ahead gates are looked for
BARRIER = -1  # as the x of a gate's first generator: no gate passes it


def schedule(
    masks: Ints, generators: Ints, support: int, block_bits: int, run_bits: int
) -> tuple[Ints, Ints, Ints]:
    """(order, where each pass starts in it, each pass's basis).

    `generators[gate]` holds up to four (x, z) Paulis; two gates may swap if these all commute.
    Basis vector b has its highest bit at b, or is 0. The start state lies within `support`.
    """
    count = len(masks)
    order, starts, waits = np.zeros((3, count + 2), np.int64)
    bases = (
        np.zeros((count + 1, 64), np.int64)
        if masks.max(initial=0) >> block_bits
        else np.zeros((1, 64), np.int64)
    )
    passes = _schedule(
        masks, generators, support, block_bits, run_bits, order, starts, bases, waits
    )
    return order[:count], starts[: passes + 1], bases[:passes]


@inlined
def _conflict(generators: Ints, a: int, b: int) -> bool:
    if generators[a, 0, 0] == BARRIER or generators[b, 0, 0] == BARRIER:
        return True
    for i in range(4):
        for j in range(4):
            first = generators[a, i]
            second = generators[b, j]
            if parity((first[0] & second[1]) ^ (first[1] & second[0])):
                return True
            if second[0] | second[1] == 0:
                break
        if generators[a, i, 0] | generators[a, i, 1] == 0:
            break
    return False


@inlined
def _remainder(basis: Ints, mask: int) -> int:
    """What is left of a mask outside the span."""
    for bit in range(40, -1, -1):
        if mask >> bit & 1:
            mask ^= basis[bit]
    return mask


@hot
def _schedule(
    masks: Ints,
    generators: Ints,
    support: int,
    block_bits: int,
    run_bits: int,
    order: Ints,
    starts: Ints,
    bases: Ints,
    waits: Ints,
) -> int:
    """Greedily take, among the gates that are ready: one that costs no new dimension; else every
    diagonal one, so that they merge; else one that does. `waits` is -1 for a gate that is done."""
    count = len(masks)
    done = 0
    first = 0
    seen = 0
    passes = 1
    size = block_bits
    for bit in range(block_bits):
        bases[0, bit] = 1 << bit
    merging = False
    while done < count:
        while waits[first] < 0:
            first += 1
        while seen < min(first + _WINDOW, count):
            for earlier in range(first, seen):
                waits[seen] += waits[earlier] >= 0 and _conflict(generators, earlier, seen)
            seen += 1
        best = -1
        best_rank = 9
        basis = bases[passes - 1]
        for gate in range(first, seen):
            if waits[gate] == 0:
                if masks[gate] == 0:
                    rank = 0 if merging else 3
                elif _remainder(basis, masks[gate]):
                    rank = 2 if size < block_bits else 5
                else:
                    rank = 4 if masks[gate] & ~support and passes == 1 else 1
                if rank < best_rank:
                    best = gate
                    best_rank = rank
        if best_rank == 5:
            starts[passes] = done
            size = run_bits
            for bit in range(run_bits):
                bases[passes, bit] = 1 << bit
            passes += 1
            continue
        if best_rank == 2:
            vector = _remainder(basis, masks[best])
            bit = 0
            while vector >> (bit + 1):
                bit += 1
            for other in range(bit + 1, 64):  # keep each highest bit in one vector alone
                if basis[other] >> bit & 1:
                    basis[other] ^= vector
            basis[bit] = vector
            size = size + 1
        order[done] = best
        waits[best] = -1
        merging = masks[best] == 0
        support |= masks[best]
        done += 1
        for later in range(best + 1, seen):
            if waits[later] > 0 and _conflict(generators, best, later):
                waits[later] -= 1
    starts[passes] = count
    return passes
