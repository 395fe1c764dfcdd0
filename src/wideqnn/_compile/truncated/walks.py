"""Dropped strings, followed to the start as random walks to see how much of them arrives.

At each rotation that it anticommutes with, a walker turns with probability sin². So the mass that
arrives on strings of I and Z is the sum of the squares of the dropped paths, without bias. A word's
64 bits are 64 walkers that start from one sampled string.
"""

from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Array, Floats
from wideqnn._circuit.gates import Kind
from wideqnn._compile.bits import count_bits, random_bits
from wideqnn._compile.paulis import X, Z, is_channel
from wideqnn._compile.truncated.propagation import CutAngles, Dropped
from wideqnn._compile.truncated.steps import TermSteps
from wideqnn._jit import compiled, hot, inlined

_WALKERS = 64
_BLOCK = 256  # samples that walk side by side, in vector lanes
# A few strings may hold most of what arrives, so this share of one sample is taken to arrive unseen.
_UNSEEN = 1 / 8
_FEWEST_SAMPLES = 512
_MOST_SAMPLES = 1 << 18
_ALL = np.uint64(2**64 - 1)
_NONE = np.uint64(0)


class Arrival(NamedTuple):
    """The dropped paths' sum of squares, and their slope mass."""

    value_mass: float
    slope_mass: float


def samples_for(size: float, error: float, nodes: int) -> int:
    """How many samples resolve an error well, if this much size is dropped by a cut of so many nodes."""
    return int(min(max(2 * size / error**2, nodes / 32, _FEWEST_SAMPLES), _MOST_SAMPLES))


def follow_dropped(steps: TermSteps, angles: CutAngles, dropped: Dropped) -> Arrival:
    if not dropped.size:
        return Arrival(0.0, 0.0)
    squares = angles.rows**2
    shrinks = steps.rows[steps.kinds == Kind.SHRINK]
    if (squares[shrinks] > 1).any():  # These undo parts of others, so none is counted on.
        squares[shrinks] = 1.0
    samples = dropped.samples
    is_closed = angles.worths[:, X] == 0
    arrived = samples["size"] * _walk(steps, squares, is_closed, samples, dropped.sampled_strings)
    unseen = min(dropped.size, dropped.sample_size * _UNSEEN)
    value_mass = arrived @ samples["value_share"] + unseen * dropped.value_mass / dropped.size
    return Arrival(float(value_mass), max(float(arrived.sum() + unseen - value_mass), 0.0))


@hot
def _choose(walkers: Array, probability: float, chosen: Array, noise: Array, state: Array) -> None:
    """Set `chosen` to each of the walkers with this probability, and use `walkers` up.

    Each walker compares the probability with a random binary fraction, digit by digit. Drawing a word
    for each sample would be slow, so one drawn word scrambles a stretch of fixed ones.
    """
    is_undecided = 0 < probability < 1
    for sample in range(len(walkers)):
        chosen[sample] = walkers[sample] if probability >= 1 else _NONE
    while is_undecided:
        drawn = random_bits(state)
        stretch = noise[random_bits(state) % np.uint64(_BLOCK) :]
        probability *= 2
        digit = _ALL if probability >= 1 else _NONE
        probability -= np.floor(probability)
        undecided = _NONE
        for sample in range(len(walkers)):
            below = walkers[sample] & (stretch[sample] ^ drawn)
            chosen[sample] |= below & digit
            walkers[sample] ^= below
            undecided |= walkers[sample]
        is_undecided = undecided != 0 and probability > 0


@inlined
def _flip(bits: Array, where: Array) -> None:
    for sample in range(len(where)):
        bits[sample] ^= where[sample]


@inlined
def _keep(walkers: Array, bits: Array, is_set: bool) -> None:
    """Keep the walkers whose bit is set, or else those whose bit is not."""
    inverted = _NONE if is_set else _ALL
    for sample in range(len(walkers)):
        walkers[sample] &= bits[sample] ^ inverted


@compiled
def _walk(
    steps: TermSteps, squares: Floats, is_closed: Array, samples: Array, strings: Array
) -> Floats:
    """The share of each sample's walkers that arrive. The samples are in the order of their steps."""
    shares = np.zeros(len(samples))
    state = np.zeros(1, np.uint64)
    noise = np.empty(2 * _BLOCK, np.uint64)
    for word in range(len(noise)):
        noise[word] = random_bits(state)
    x = np.empty((steps.num_wires, _BLOCK), np.uint64)
    z = np.empty((steps.num_wires, _BLOCK), np.uint64)
    alive = np.empty(_BLOCK, np.uint64)
    spare = np.empty((2, _BLOCK), np.uint64)
    for first in range(0, len(samples), _BLOCK):
        count = min(len(samples) - first, _BLOCK)
        for wire in range(steps.num_wires):
            for sample in range(count):
                label = strings[wire >> 5, first + sample] >> np.uint64(2 * (wire & 31))
                x[wire, sample] = _ALL if label & np.uint64(X) else _NONE
                z[wire, sample] = _ALL if label & np.uint64(Z) else _NONE
        for sample in range(count):
            alive[sample] = _ALL
        started = 0
        for step in range(samples[first].step + 1, len(steps.kinds)):
            while started < count and samples[first + started].step < step:
                started += 1
            _take_step(steps, step, squares, is_closed, x, z, alive[:started], spare, noise, state)
        for wire in range(steps.num_wires):
            _keep(alive[:count], x[wire], False)
        for sample in range(count):
            shares[first + sample] = count_bits(alive[sample]) / _WALKERS
    return shares


@inlined
def _take_step(
    steps: TermSteps,
    step: int,
    squares: Floats,
    is_closed: Array,
    x: Array,
    z: Array,
    alive: Array,
    spare: Array,
    noise: Array,
    state: Array,
) -> None:
    kind = steps.kinds[step]
    row = steps.rows[step]
    first = steps.starts[step]
    last = steps.starts[step + 1]
    hit = spare[0, : len(alive)]
    chosen = spare[1, : len(alive)]
    if is_channel(kind):
        wire = steps.wires[first]
        for sample in range(len(alive)):
            hit[sample] = (x[wire, sample] | z[wire, sample]) & alive[sample]
        if kind != Kind.DEPOLARIZE:
            _keep(hit, x[wire], steps.paulis[first] & X != 0)
            _keep(hit, z[wire], steps.paulis[first] & Z != 0)
        _choose(hit, 1 - squares[row], chosen, noise, state)
        _flip(alive, chosen)
        if kind == Kind.DAMP and squares[row] < 1:  # Some that were lost go on as I.
            _choose(chosen, squares[row + 1] / (1 - squares[row]), hit, noise, state)
            _flip(z[wire], hit)
            _flip(alive, hit)
    elif kind != Kind.HALF_TURN:
        for sample in range(len(alive)):
            hit[sample] = _NONE
        for piece in range(first, last):
            if steps.paulis[piece] & Z:
                _flip(hit, x[steps.wires[piece], : len(alive)])
            if steps.paulis[piece] & X:
                _flip(hit, z[steps.wires[piece], : len(alive)])
        _keep(hit, alive, True)
        _choose(hit, squares[row + 1] if kind == Kind.ROTATION else 1.0, chosen, noise, state)
        for piece in range(first, last):
            wire = steps.wires[piece]
            if steps.paulis[piece] & X:
                _flip(x[wire], chosen)
            if steps.paulis[piece] & Z:
                _flip(z[wire], chosen)
            if is_closed[piece]:
                _keep(alive, x[wire], False)
