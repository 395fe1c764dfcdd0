"""Dropped strings, followed to the start as random walks to see how much of them arrives.

At each rotation that it anticommutes with, a walker turns with probability sin². So the mass that
arrives on strings of I and Z is the sum of the squares of the dropped paths, without bias. A word's
64 bits are 64 walkers that start from one sampled string.
"""

from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Array, Floats
from wideqnn._circuit.gates import Kind
from wideqnn._compile.bits import random_bits
from wideqnn._compile.paulis import X, Z, is_channel
from wideqnn._compile.truncated.propagation import CutAngles, Dropped
from wideqnn._compile.truncated.steps import TermSteps
from wideqnn._jit import compiled, inlined

_WALKERS = 64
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


@inlined
def _choose(walkers: np.uint64, probability: float, state: Array) -> np.uint64:
    """Each of the walkers with this probability, by comparing it with random binary fractions."""
    chosen = _NONE
    if probability >= 1:
        return walkers
    while walkers and probability > 0:
        bits = random_bits(state)
        probability *= 2
        if probability >= 1:
            probability -= 1
            chosen |= walkers & ~bits
        walkers &= bits
    return chosen


@compiled
def _walk(
    steps: TermSteps, squares: Floats, is_closed: Array, samples: Array, strings: Array
) -> Floats:
    """The share of each sample's walkers that arrive."""
    shares = np.zeros(len(samples))
    x = np.empty(steps.num_wires, np.uint64)
    z = np.empty(steps.num_wires, np.uint64)
    state = np.zeros(1, np.uint64)
    for sample in range(len(samples)):
        for wire in range(steps.num_wires):
            label = strings[wire >> 5, sample] >> np.uint64(2 * (wire & 31))
            x[wire] = _ALL if label & np.uint64(X) else _NONE
            z[wire] = _ALL if label & np.uint64(Z) else _NONE
        alive = _ALL
        for step in range(samples[sample].step + 1, len(steps.kinds)):
            kind = steps.kinds[step]
            row = steps.rows[step]
            first = steps.starts[step]
            last = steps.starts[step + 1]
            if is_channel(kind):
                wire = steps.wires[first]
                hit = x[wire] | z[wire]
                if kind != Kind.DEPOLARIZE:
                    hit &= x[wire] if steps.paulis[first] & X else ~x[wire]
                    hit &= z[wire] if steps.paulis[first] & Z else ~z[wire]
                lost = _choose(hit & alive, 1 - squares[row], state)
                if kind == Kind.DAMP and lost:
                    damped = _choose(lost, squares[row + 1] / (1 - squares[row]), state)
                    z[wire] ^= damped
                    lost ^= damped
                alive ^= lost
            elif kind != Kind.HALF_TURN:
                hit = _NONE
                for piece in range(first, last):
                    hit ^= x[steps.wires[piece]] if steps.paulis[piece] & Z else _NONE
                    hit ^= z[steps.wires[piece]] if steps.paulis[piece] & X else _NONE
                hit &= alive
                if not hit:
                    continue
                if kind == Kind.ROTATION:
                    hit = _choose(hit, squares[row + 1], state)
                for piece in range(first, last):
                    wire = steps.wires[piece]
                    x[wire] ^= hit if steps.paulis[piece] & X else _NONE
                    z[wire] ^= hit if steps.paulis[piece] & Z else _NONE
                    if is_closed[piece]:
                        alive &= ~x[wire]
            if not alive:
                break
        for wire in range(steps.num_wires):
            alive &= ~x[wire]
        while alive:
            alive &= alive - np.uint64(1)
            shares[sample] += 1 / _WALKERS
    return shares
