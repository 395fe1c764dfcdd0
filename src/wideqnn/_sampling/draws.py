"""Random bits from tables of probabilities."""

import numpy as np

from wideqnn._arrays import Array, Floats, Ints
from wideqnn._compile.bits import random_bits
from wideqnn._jit import hot, inlined, stack_array

_SPLITMIX_STEP = np.uint64(0x9E3779B97F4A7C15)
_DRAWS_AT_A_TIME = 1 << 24  # after which Ctrl-C gets its chance


@inlined
def uniform(key: int, shot: int, stream: int) -> float:
    """A number in [0, 1) that is a function of its arguments alone."""
    state = stack_array((1,)).view(np.uint64)
    state[0] = np.uint64(key ^ stream)
    state[0] = random_bits(state) + np.uint64(shot) * _SPLITMIX_STEP
    return np.int64(random_bits(state) >> np.uint64(11)) * 2.0**-53


@inlined
def bisect(totals: Floats, level: float) -> int:
    """How many of 2ⁿ rising totals are at most the level, with no branch to predict."""
    count = 0
    half = len(totals) >> 1
    while half:
        count += half * (totals[count + half - 1] <= level)
        half >>= 1
    return count


def draw_bits(probabilities: Floats, keys: Ints, bits: Array) -> None:
    """Fill `bits[point, shot]`, low bit first. Each row of probabilities becomes its running sum."""
    _accumulate(probabilities)
    step = _DRAWS_AT_A_TIME // (len(bits) * bits.shape[2]) + 1
    for first in range(0, bits.shape[1], step):
        _draw_bits(probabilities, keys, bits, first, min(first + step, bits.shape[1]))


@hot
def _accumulate(probabilities: Floats) -> None:
    """As `np.cumsum`, in place, and without the negative numbers that rounding may leave."""
    for totals in probabilities:
        total = 0.0
        for index in range(len(totals)):
            total += max(totals[index], 0.0)
            totals[index] = total


@hot
def _draw_bits(totals: Floats, keys: Ints, bits: Array, first: int, stop: int) -> None:
    for point in range(len(bits)):
        for shot in range(first, stop):
            outcome = bisect(totals[point], totals[point, -1] * uniform(keys[point], shot, 0))
            for place in range(bits.shape[2]):
                bits[point, shot, place] = outcome >> place & 1


def change_bits(bits: Array, pairs: Ints, totals: Floats, key: int, first_shot: int) -> None:
    """Apply random maps to pairs of rows of `bits[wire, shot]`. They use the negative streams.

    `totals[map, i]` is the running sum of the chances of what the two bits i become.
    """
    step = _DRAWS_AT_A_TIME // bits.shape[1] + 1
    for first in range(0, len(pairs), step):
        _change_bits(bits, pairs[: first + step], totals, key, first_shot, first)


@hot
def _change_bits(
    bits: Array, pairs: Ints, totals: Floats, key: int, first_shot: int, first_map: int
) -> None:
    for number in range(first_map, len(pairs)):
        low = bits[pairs[number, 0]]
        high = bits[pairs[number, 1]]
        for shot in range(len(low)):
            level = uniform(key, first_shot + shot, ~number)
            outcome = bisect(totals[number, low[shot] + 2 * high[shot]], level)
            low[shot] = outcome & 1
            high[shot] = outcome >> 1
