"""A test of whether samples follow a distribution."""

import numpy as np
from scipy.stats import chisquare


def p_value(outcomes, probabilities):
    """Pearson's test. Rare outcomes are pooled, and an impossible one gives 0."""
    counts = np.bincount(outcomes, minlength=len(probabilities))
    expected = len(outcomes) * np.maximum(probabilities, 0) / np.sum(probabilities)
    if counts[expected < 1e-7].any():
        return 0.0
    order = np.argsort(expected)
    pools = np.zeros(len(order), int)
    filled = 0.0
    for place, outcome in enumerate(order[:-1]):
        filled += expected[outcome]
        pools[place + 1] = pools[place] + (filled >= 20)
        filled *= filled < 20
    if not pools[-1]:
        return 1.0
    return chisquare(np.bincount(pools, counts[order]), np.bincount(pools, expected[order])).pvalue


def numbers_of(bits):
    """The number that each row of bits spells, with the first as the low bit."""
    return bits @ (1 << np.arange(bits.shape[-1]))
