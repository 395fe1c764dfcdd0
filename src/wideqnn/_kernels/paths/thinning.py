"""Dropping pairs at random, and enlarging the survivors so that every average stays the same.

The pairs' coefficients form a positive semidefinite matrix over the strings. Pairs that are linked
by common strings form a block of it. A whole block is kept or dropped together, so that the matrix
and with it the kernels stay positive semidefinite.
"""

import numpy as np

from wideqnn._arrays import Floats, Ints
from wideqnn._jit import compiled, inlined
from wideqnn._kernels.paths.coefficients import GUIDES
from wideqnn._kernels.paths.population import (
    Population,
    cleared,
    joint_key,
    number_of,
    remove_pairs,
)

# Pairs that share strings form a block, which is kept or dropped whole. A block is charged at most
# this share of the number to keep, so keeping a large one exceeds that number. A large block is
# thinned pair by pair if it holds most of the score, or if the excess passes MOST_EXTRA_PAIRS.
_BLOCK_SHARE = 0.25
_LARGE_BLOCK = 1024
_DOMINANT_SHARE = 0.8
MOST_EXTRA_PAIRS = 16 * _LARGE_BLOCK
# A block with a higher chance than this is always kept. Otherwise every repeat might keep it and
# divide it by its chance, and the repeats' scatter would not show that error.
_NEARLY_SURE = 0.7
_ROUNDS = 12  # of the search for the threshold


@compiled
def thin(
    population: Population,
    count: int,
    kept: float,
    discounts: Floats,
    open_wires: Ints,
    draw: float,
    is_crowded: bool,
) -> tuple[int, bool]:
    """Keep about `kept` pairs. Return their count, and whether a block had to be broken.

    `discounts` has for each label the factor by which it lowers a pair's chance to reach the result.
    `draw` is a uniform random number.
    """
    scores = _scores(population, count, discounts, open_wires)
    dominant = 0.0 if is_crowded else _DOMINANT_SHARE * scores.sum()
    blocks, is_broken = _blocks(population, count, scores, _BLOCK_SHARE * kept, dominant)
    sizes = np.zeros(3 * count)
    totals = np.zeros(3 * count)
    for pair in range(count):
        sizes[blocks[pair]] += 1
        totals[blocks[pair]] += scores[pair]
    gains = _gains(totals, sizes, kept, draw)
    dropped = np.empty(count, np.int64)
    drops = 0
    for pair in range(count):
        gain = gains[blocks[pair]]
        population.pairs[pair].scale *= gain
        for guide in range(GUIDES):
            population.guides[pair, guide] *= gain
        dropped[drops] = pair
        drops += gain == 0
    return remove_pairs(population, count, dropped, drops), is_broken


@inlined
def _root(parents: Ints, item: int) -> int:
    while parents[item] != item:
        parents[item] = parents[parents[item]]
        item = parents[item]
    return item


@compiled
def _blocks(
    population: Population, count: int, scores: Floats, room: float, dominant: float
) -> tuple[Ints, bool]:
    """Each pair's block, as a number below 3 * count, and whether some block was too large."""
    pairs = population.pairs
    slots = np.empty(8 * count + 2, np.int32)
    keys = np.empty(2 * count, np.int64)
    parents = np.arange(2 * count)
    blocks = np.empty(count, np.int64)
    mask = cleared(slots, 3 * count)
    strings = 0
    for index in range(count):
        pair = pairs[index]
        left = number_of(pair.left_key + pair.varies, strings, slots, mask, keys)
        strings += left == strings
        right = number_of(pair.right_key + pair.varies, strings, slots, mask, keys)
        strings += right == strings
        parents[_root(parents, right)] = _root(parents, left)
        blocks[index] = left
    sizes = np.zeros(strings, np.int64)
    totals = np.zeros(strings)
    for index in range(count):
        blocks[index] = _root(parents, blocks[index])
        sizes[blocks[index]] += 1
        totals[blocks[index]] += scores[index]

    # A pair still shares its fate with its mirror image, which keeps the kernels symmetric.
    mask = cleared(slots, 2 * count)
    loose = 0
    for index in range(count):
        block = blocks[index]
        if sizes[block] > max(_LARGE_BLOCK, room) and totals[block] >= dominant:
            pair = pairs[index]
            low = min(pair.left_key, pair.right_key)
            high = max(pair.left_key, pair.right_key)
            number = number_of(joint_key(low, high, pair.varies), loose, slots, mask, keys)
            loose += number == loose
            blocks[index] = strings + number
    return blocks, loose > 0


@compiled
def _scores(population: Population, count: int, discounts: Floats, open_wires: Ints) -> Floats:
    """Each pair's expected share of the result, summed over the guides."""
    _, labels, guides = population
    scores = np.empty(count)
    totals = np.full(GUIDES, 1e-300)
    for pair in range(count):
        chance = 1.0
        for wire in open_wires:
            chance *= discounts[labels[pair, wire]]
        scores[pair] = max(chance, 1e-100)
        for guide in range(GUIDES):
            totals[guide] += scores[pair] * guides[pair, guide]
    for pair in range(count):
        share = 1e-100
        for guide in range(GUIDES):
            share += guides[pair, guide] / totals[guide]
        scores[pair] *= share
    return scores


@compiled
def _gains(scores: Floats, sizes: Floats, kept: float, draw: float) -> Floats:
    """For each block 1 / its chance if it survives, else 0, by systematic sampling.

    A chance in proportion to score / √size gives the least variance for the pairs that are kept.
    """
    blocks = np.flatnonzero(sizes)
    merits = np.empty(len(blocks))
    for index, block in enumerate(blocks):
        merits[index] = scores[block] / np.sqrt(sizes[block])
    threshold = np.inf
    for _ in range(_ROUNDS):
        room = kept
        contenders = 0.0
        for index, block in enumerate(blocks):
            if merits[index] >= threshold:
                room -= min(sizes[block], _BLOCK_SHARE * kept)
            else:
                contenders += merits[index] * min(sizes[block], _BLOCK_SHARE * kept)
        if room <= 0 or contenders / room > 0.95 * threshold:
            break
        threshold = contenders / room
    gains = np.zeros(len(sizes))
    for index, block in enumerate(blocks):
        chance = merits[index] / threshold
        if chance > _NEARLY_SURE:
            gains[block] = 1.0
            continue
        draw += chance
        if draw >= 1:
            draw -= 1
            gains[block] = 1 / chance
    return gains
