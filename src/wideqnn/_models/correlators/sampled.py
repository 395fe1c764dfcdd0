"""Commuting gates on any number of qubits: the mean over the signs z is sampled."""

import numpy as np

from wideqnn._arrays import Floats, Ints, totals_by
from wideqnn._backends import threads
from wideqnn._backends.cpu.trigonometry import cosine_and_sine
from wideqnn._compile.bits import random_bits
from wideqnn._jit import compiled, inlined
from wideqnn._models.correlators.commuting import CommutingGates
from wideqnn._models.correlators.masks import Draws, Masks, Method

_WORD = 64  # A qubit's signs in this many samples are the bits of one word.
_WORDS_PER_DRAW = 4
_STRIDE = 0x2545F4914F6CDD1D  # It sets the seeds of different qubits far apart.
_SECONDS_PER_GATE = 1e-8  # for one word
_SECONDS_PER_WORD = 1e-7

Ragged = tuple[Ints, Ints]


class SampledGates(Method):
    """Each mask has signs of its own, so the masks' errors are independent."""

    samples_per_draw = _WORD * _WORDS_PER_DRAW

    def __init__(self, gates: CommutingGates) -> None:
        self._gates = gates
        self._by_qubit = gates.generators.as_matrix(gates.num_qubits).T.tocsr()

    def entries(self, sizes: Ints, count: int) -> Ints:
        return sizes * (count + self._by_qubit.nnz // self._gates.num_qubits)

    def draw(self, theta: Floats, masks: Masks, count: int, rng: np.random.Generator) -> Draws:
        angles, to_weights = self._gates.angles(theta)
        shared = masks.as_matrix(self._gates.num_qubits) @ self._by_qubit
        shared.data &= 1
        shared.eliminate_zeros()
        odd = Masks(shared.indptr.astype(np.int64), shared.indices.astype(np.int64))
        reduced = np.arctan2(np.sin(angles), np.cos(angles))
        seeds = rng.integers(1 << 62, size=(count, masks.number))
        given = (tuple(self._gates.generators), reduced, tuple(odd), seeds)
        work = _SECONDS_PER_GATE * len(odd.qubits) + _SECONDS_PER_WORD * masks.number
        seconds = count * _WORDS_PER_DRAW * work
        values = np.zeros(seeds.shape)
        threads.split(lambda a, b: _sample(*given, a, b, values), masks.number, seconds)

        def pull_back(cotangent: Floats) -> Floats:
            slopes = np.zeros(len(odd.qubits))
            arrays = (np.ascontiguousarray(cotangent), slopes)
            threads.split(lambda a, b: _differentiate(*given, a, b, *arrays), masks.number, seconds)
            return to_weights(totals_by(odd.qubits, slopes, len(angles)))

        return Draws(values, odd.sizes > 0, pull_back)


@inlined
def _add_phases(
    generators: Ragged, angles: Floats, gates: Ints, seed: int, scratch: tuple[Ints, Ints, Floats]
) -> None:
    """Write each gate's word of signs χ_g, and Σ α_g χ_g for each sample. The seed decides them."""
    starts, qubits = generators
    state, words, phases = scratch
    for sample in range(_WORD):
        phases[sample] = 0.0
    for index in range(len(gates)):
        word = np.int64(0)
        for entry in range(starts[gates[index]], starts[gates[index] + 1]):
            state[0] = seed + qubits[entry] * _STRIDE
            word ^= np.int64(random_bits(state))
        words[index] = word
        angle = angles[gates[index]]
        for sample in range(_WORD):
            phases[sample] += -angle if word >> sample & 1 else angle


@compiled
def _sample(
    generators: Ragged,
    angles: Floats,
    odd: Ragged,
    seeds: Ints,
    start: int,
    stop: int,
    values: Floats,
) -> None:
    """`odd` has the gates that share an odd number of qubits with each mask."""
    phases = np.empty(_WORD)
    scratch = (np.empty(1, np.uint64), np.empty(len(angles), np.int64), phases)
    for mask in range(start, stop):
        gates = odd[1][odd[0][mask] : odd[0][mask + 1]]
        for draw in range(len(seeds)):
            for word in range(_WORDS_PER_DRAW):
                _add_phases(generators, angles, gates, seeds[draw, mask] + word, scratch)
                for sample in range(_WORD):
                    phases[sample] = cosine_and_sine(phases[sample])[0]
                values[draw, mask] += phases.sum() / (_WORD * _WORDS_PER_DRAW)


@compiled
def _differentiate(
    generators: Ragged,
    angles: Floats,
    odd: Ragged,
    seeds: Ints,
    start: int,
    stop: int,
    cotangent: Floats,
    slopes: Floats,
) -> None:
    """Add the derivative by the angle of each entry of `odd`, on the same samples."""
    phases = np.empty(_WORD)
    words = np.empty(len(angles), np.int64)
    scratch = (np.empty(1, np.uint64), words, phases)
    for mask in range(start, stop):
        gates = odd[1][odd[0][mask] : odd[0][mask + 1]]
        own = slopes[odd[0][mask] : odd[0][mask + 1]]
        for draw in range(len(seeds)):
            share = cotangent[draw, mask] / (_WORD * _WORDS_PER_DRAW)
            for word in range(_WORDS_PER_DRAW):
                _add_phases(generators, angles, gates, seeds[draw, mask] + word, scratch)
                for sample in range(_WORD):
                    phases[sample] = share * cosine_and_sine(phases[sample])[1]
                for sample in range(_WORD):
                    sine = phases[sample]
                    for index in range(len(own)):
                        own[index] += sine if words[index] >> sample & 1 else -sine
