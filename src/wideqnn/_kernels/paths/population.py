"""The pairs of Pauli strings that are being followed, one string for each copy of the circuit."""

from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Array, Floats, Ints
from wideqnn._jit import hot, inlined, int64
from wideqnn._kernels.paths.coefficients import GUIDES

# A string's key is the XOR of a random number for each bit of its labels and one for its owner, so
# equal keys mean equal strings but for a chance of 2⁻⁶⁴. The owner is the term that the string came
# from; terms without projectors share one owner for each output.
PAIR = np.dtype(
    [
        ("left_key", np.int64),
        ("right_key", np.int64),
        ("scale", np.float64),  # the pair's coefficient is this times its node's value
        ("node", np.int32),
        ("left_owner", np.int32),
        ("right_owner", np.int32),
        ("varies", np.int32),
    ]
)
_SCRAMBLE = 0x1E3779B97F4A7C15


class Population(NamedTuple):
    pairs: Array  # of PAIR
    labels: Array  # (pairs, wires), each `left + 4 * right`
    guides: Floats  # (pairs, GUIDES): the size of the coefficient in each guiding circuit

    @classmethod
    def empty(cls, size: int, wires: int) -> "Population":
        labels = np.empty((size, wires), np.uint8)
        return cls(np.empty(size, PAIR), labels, np.empty((size, GUIDES)))


@inlined
def joint_key(left: int, right: int, varies: int) -> int:
    return (left ^ left >> 31) * _SCRAMBLE + right + varies


@inlined
def number_of(key: int, count: int, slots: Ints, mask: int, keys: Ints) -> int:
    """The number that a hash table has for this key. A new key gets the number `count`."""
    slot = (key * _SCRAMBLE >> 32) & mask
    while slots[slot] >= 0:
        if keys[slots[slot]] == key:
            return int64(slots[slot])
        slot = (slot + 1) & mask
    slots[slot] = count
    keys[count] = key
    return count


@inlined
def cleared(slots: Ints, keys: int) -> int:
    """Empty enough slots of a hash table for this many keys, and return its mask."""
    size = 2
    while size <= keys:
        size *= 2
    for slot in range(size):
        slots[slot] = -1
    return size - 1


@inlined
def copy_pair(population: Population, source: int, target: int) -> None:
    pairs, labels, guides = population
    pairs[target] = pairs[source]
    source_labels = labels[source]
    target_labels = labels[target]
    for wire in range(labels.shape[1]):
        target_labels[wire] = source_labels[wire]
    for guide in range(GUIDES):
        guides[target, guide] = guides[source, guide]


@hot
def remove_pairs(population: Population, count: int, removed: Ints, removals: int) -> int:
    """Fill the places `removed[:removals]`, which ascend, from the end. Return the new count."""
    for index in range(removals - 1, -1, -1):
        count -= 1
        if removed[index] != count:
            copy_pair(population, count, removed[index])
    return count
