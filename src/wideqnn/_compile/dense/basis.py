"""Where each true basis state is stored, for callers that give or take whole states."""

from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Array, Ints
from wideqnn._compile.dense.frame import pauli_at, set_pauli, times
from wideqnn._jit import hot

_MOST_LOW_BITS = 10  # A table of this many stays in the cache.


class Basis(NamedTuple):
    """Basis state h·len(low) + l has the Pauli high[h]·low[l] = (x, z, phase), and its true
    amplitude is i^phase times the stored one at x."""

    low: Ints
    high: Ints

    @classmethod
    def of(cls, generators: Ints) -> "Basis":
        """From a frame's basis, whose rows may be any of the wires, the low bit first, and then O."""
        bits = len(generators) - 1
        low_bits = min(bits, max(_MOST_LOW_BITS, bits // 2))
        low = np.zeros((1 << low_bits, 3), np.int64)
        high = np.zeros((1 << bits - low_bits, 3), np.int64)
        high[0] = generators[-1]
        multiply_out(generators[:low_bits], low)
        multiply_out(generators[low_bits:-1], high)
        return cls(low, high)

    def all_paulis(self) -> Ints:
        """Those of all the basis states, (2^bits, 3)."""
        high = self.high[:, None]
        paulis = high ^ self.low
        crossings = np.bitwise_count(high[..., 0] & self.low[:, 1])
        paulis[..., 2] = (high[..., 2] + self.low[:, 2] + 2 * crossings) % 4
        return paulis.reshape(-1, 3)


class StoredBasis(NamedTuple):
    """Each array has an entry for each basis state, with qubit 0 as the low bit of its index."""

    at_start: Ints
    at_end: Ints
    phases: Array  # of the stored amplitude at the end, over the true one


def start_generators(bits: Ints) -> Ints:
    """A basis like a frame's, for qubits that are these bits of the stored state."""
    generators = np.zeros((len(bits) + 1, 3), np.int64)
    generators[:-1, 0] = 1 << bits
    return generators


def with_bra(bases: Ints, shift: int) -> Ints:
    """A frame's bases for a density matrix: the bra's wires, then the ket's, and then O."""
    bra = bases * [1 << shift, 1 << shift, 3] & [-1, -1, 3]
    origin = (bases[..., -1:, :] | bra[..., -1:, :]) * [1, 1, 0]
    return np.concatenate([bra[..., :-1, :], bases[..., :-1, :], origin], axis=-2)


@hot
def multiply_out(generators: Ints, products: Ints) -> None:
    """Row k becomes row 0 times the generators that the bits of k choose."""
    for bit in range(len(generators)):
        for row in range(1 << bit):
            product = times(pauli_at(products, row), pauli_at(generators, bit))
            set_pauli(products, row + (1 << bit), product)
