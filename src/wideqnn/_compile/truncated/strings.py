"""A set of Pauli strings, stored as bits: two for each wire, and 32 wires to a word.

`strings[word, place]` is one word of the string at that place. A free place holds the identity.
"""

import numpy as np

from wideqnn._arrays import Array, Floats, Ints
from wideqnn._compile.bits import lowest_bit
from wideqnn._jit import inlined, int64

X_BITS = np.uint64(0x5555555555555555)
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@inlined
def label_at(strings: Array, place: int, wire: int) -> int:
    return int64(strings[wire >> 5, place] >> np.uint64(2 * (wire & 31))) & 3


@inlined
def find_hits(strings: Array, count: int, generator: Array, marks: Array, hits: Ints) -> int:
    """List the *hits*, the strings that anticommute with the generator, and count them."""
    for place in range(count):
        marks[place] = 0
    one = np.uint64(1)
    for word in range(len(generator)):
        swapped = (generator[word] & X_BITS) << one | (generator[word] >> one) & X_BITS
        line = strings[word]
        while swapped:
            shift = np.uint64(lowest_bit(int64(swapped)))
            swapped &= swapped - one
            for place in range(count):
                marks[place] ^= np.uint8(line[place] >> shift)
    found = 0
    for place in range(count):
        hits[np.uint64(found)] = place
        found += marks[place] & 1
    return found


@inlined
def find_partners(
    strings: Array, hits: Ints, generator: Array, pivot: int, table: Ints, partners: Ints
) -> None:
    """Pair the hits that differ by the generator. A pair's first hit gets the second's place as its
    partner, and the second gets -2. A hit without a partner gets -1."""
    size = 4
    while size < 2 * len(hits):
        size *= 2
    for slot in range(size):
        table[slot] = -1
    pivot_bit = generator[pivot] & (~generator[pivot] + np.uint64(1))
    for hit in range(len(hits)):
        place = np.uint64(hits[hit])
        # Both strings of a pair hash as the one that lacks the generator's lowest bit.
        mask = ~np.uint64(0) if strings[pivot, place] & pivot_bit else np.uint64(0)
        key = np.uint64(0)
        for word in range(len(generator)):
            key = (key ^ strings[word, place] ^ (generator[word] & mask)) * _MULTIPLIER
            key ^= key >> np.uint64(32)
        slot = int64((key * _MULTIPLIER) >> np.uint64(33)) & (size - 1)
        partners[hit] = -1
        while table[slot] >= 0:
            other = np.uint64(hits[table[slot]])
            difference = np.uint64(0)
            for word in range(len(generator)):
                difference |= strings[word, place] ^ strings[word, other] ^ generator[word]
            if not difference:
                partners[table[slot]] = place
                partners[hit] = -2
                break
            slot = (slot + 1) & (size - 1)
        else:
            table[slot] = hit


@inlined
def times_worth(worth: float, factor: float) -> float:
    """A worth of zero means that a string cannot count, so a long product must not underflow."""
    product = worth * factor
    return max(product, 1e-100) if product else 0.0


@inlined
def worth_elsewhere(strings: Array, place: int, generator: Array, worths: Floats) -> float:
    """The product of `worths[wire, letter]` over a string's letters off the generator's wires."""
    worth = 1.0
    one = np.uint64(1)
    for word in range(len(generator)):
        bits = strings[word, place]
        present = (bits | bits >> one) & ~(generator[word] | generator[word] >> one) & X_BITS
        while present:
            shift = np.uint64(lowest_bit(int64(present)))
            present &= present - one
            wire = np.uint64(32 * word) + (shift >> one)
            worth = times_worth(worth, worths[wire, (bits >> shift) & np.uint64(3)])
    return worth
