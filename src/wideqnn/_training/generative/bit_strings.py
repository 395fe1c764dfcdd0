"""Rows of bits, and their correlators."""

from functools import cached_property

import numpy as np

from wideqnn._arrays import Array, Bools, Floats, Ints
from wideqnn._backends import threads
from wideqnn._compile.bits import count_bits
from wideqnn._jit import compiled
from wideqnn._models.correlators.masks import Masks
from wideqnn._models.correlators.whole_state import correlators_of

_ROWS_AT_A_TIME = 1 << 12  # a multiple of 64
_SECONDS_PER_WORD = 3e-10


class BitStrings:
    """Each qubit's bits are packed into words, so that a parity takes one XOR for 64 rows."""

    def __init__(self, bits: Bools) -> None:
        self.rows, self.width = bits.shape
        self.words = np.zeros((self.width, -(-self.rows // 64)), np.uint64)
        octets = self.words.view(np.uint8)
        for start in range(0, self.rows, _ROWS_AT_A_TIME):
            block = np.ascontiguousarray(bits[start : start + _ROWS_AT_A_TIME].T)
            packed = np.packbits(block, axis=1)
            octets[:, start // 8 : start // 8 + packed.shape[1]] = packed

    @cached_property
    def means(self) -> Floats:
        """The share of ones in each column."""
        return np.bitwise_count(self.words).sum(axis=1) / self.rows

    def correlators(self, masks: Masks) -> Floats:
        """The mean over the rows of (−1) to the number of ones in each mask."""
        odd = np.empty(masks.number, np.int64)
        seconds = _SECONDS_PER_WORD * len(masks.qubits) * self.words.shape[1]
        threads.split(lambda a, b: _count_odd(self.words, *masks, a, b, odd), len(odd), seconds)
        return 1 - 2 * odd / self.rows

    @cached_property
    def every_correlator(self) -> Floats:
        """They are in the order of `Masks.as_integers`."""
        outcomes = np.zeros(self.rows, np.int64)
        for qubit, words in enumerate(self.words):
            outcomes |= np.unpackbits(words.view(np.uint8), count=self.rows).astype(int) << qubit
        return correlators_of(np.bincount(outcomes, minlength=1 << self.width) / self.rows)


@compiled
def _count_odd(words: Array, starts: Ints, qubits: Ints, start: int, stop: int, odd: Ints) -> None:
    parities = np.empty(words.shape[1], np.uint64)
    for mask in range(start, stop):
        parities[:] = 0
        for qubit in qubits[starts[mask] : starts[mask + 1]]:
            column = words[qubit]
            for index in range(len(parities)):
                parities[index] ^= column[index]
        total = 0
        for index in range(len(parities)):
            total += count_bits(parities[index])
        odd[mask] = total
