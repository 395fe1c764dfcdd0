"""Ghosts: dropped strings, followed to the start as random walks to see how much of them arrives.

At each rotation that it anticommutes with, a walker turns with probability sin². So the mass that
arrives on strings of I and Z is the sum of the squares of the dropped paths, without bias. A word's
64 bits are 64 walkers that start from one ghost.
"""

from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Array, Floats
from wideqnn._circuit.gates import Kind
from wideqnn._compile.truncated.propagation import Angles, Dropped
from wideqnn._compile.truncated.steps import Steps, X, Z, is_channel
from wideqnn._jit import compiled, inlined

_WALKERS = 64
_UNSEEN = (
    1 / 8
)  # of a ghost, which is taken to arrive unseen, since few strings may hold most of it
_FEWEST_GHOSTS = 512
_MOST_GHOSTS = 1 << 18
_ALL = np.uint64(2**64 - 1)
_NONE = np.uint64(0)


class Arrival(NamedTuple):
    """The dropped paths' sum of squares, and their slope mass."""

    value_mass: float
    slope_mass: float


def ghosts_for(size: float, error: float, nodes: int) -> int:
    """How many ghosts resolve an error well, if this much size is dropped by a cut of so many nodes."""
    return int(min(max(2 * size / error**2, nodes / 32, _FEWEST_GHOSTS), _MOST_GHOSTS))


def follow_ghosts(steps: Steps, angles: Angles, dropped: Dropped) -> Arrival:
    if not dropped.size:
        return Arrival(0.0, 0.0)
    squares = angles.rows**2
    shrinks = steps.rows[steps.kinds == Kind.SHRINK]
    if (squares[shrinks] > 1).any():  # These undo parts of others, so none is counted on.
        squares[shrinks] = 1.0
    ghosts = dropped.ghosts
    is_closed = angles.guesses[:, X, 1] == 0
    arrived = ghosts["size"] * _walk(steps, squares, is_closed, ghosts, dropped.ghost_strings)
    unseen = min(dropped.size, dropped.ghost_size * _UNSEEN)
    value_mass = arrived @ ghosts["value_share"] + unseen * dropped.value_mass / dropped.size
    return Arrival(float(value_mass), max(float(arrived.sum() + unseen - value_mass), 0.0))


@inlined
def _choose(walkers: np.uint64, probability: float, state: Array) -> np.uint64:
    """Each of the walkers with this probability, by comparing it with random binary fractions."""
    chosen = _NONE
    if probability >= 1:
        return walkers
    while walkers and probability > 0:
        # SplitMix64 (Steele, Lea and Flood, 2014)
        state[0] += np.uint64(0x9E3779B97F4A7C15)
        bits = (state[0] ^ state[0] >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
        bits ^= bits >> np.uint64(31)
        probability *= 2
        if probability >= 1:
            probability -= 1
            chosen |= walkers & ~bits
        walkers &= bits
    return chosen


@compiled
def _walk(steps: Steps, squares: Floats, is_closed: Array, ghosts: Array, strings: Array) -> Floats:
    """The share of each ghost's walkers that arrive."""
    shares = np.zeros(len(ghosts))
    x = np.empty(steps.num_wires, np.uint64)
    z = np.empty(steps.num_wires, np.uint64)
    state = np.zeros(1, np.uint64)
    for ghost in range(len(ghosts)):
        for wire in range(steps.num_wires):
            label = strings[wire >> 5, ghost] >> np.uint64(2 * (wire & 31))
            x[wire] = _ALL if label & np.uint64(X) else _NONE
            z[wire] = _ALL if label & np.uint64(Z) else _NONE
        alive = _ALL
        for step in range(ghosts[ghost].step + 1, len(steps.kinds)):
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
            shares[ghost] += 1 / _WALKERS
    return shares
