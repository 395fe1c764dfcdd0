"""Pauli strings carried backward through a cone, with those that matter least dropped.

Each string has an amplitude, and a *slope mass*: the weighted sum of the squares of that amplitude's
derivatives, taken path by path. Its *size* is the amplitude's square plus the slope mass. Its *worth*
is a guess at the mean square of its expectation. It is kept while its size times its worth exceeds
the threshold. Below that, there are two rules:

- Where the angles are independent draws it is dropped, and a sample of the dropped strings is kept.
- Otherwise it is *rounded*: it is kept with a probability p, and then divided by p. That leaves
  the mean of the value and of every derivative as it was.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from wideqnn._arrays import Array, Floats, Ints
from wideqnn._circuit.gates import Kind
from wideqnn._compile.bits import random_bits
from wideqnn._compile.pauli.graph import NODE
from wideqnn._compile.pauli.tensors import ONE, ZERO
from wideqnn._compile.paulis import POWERS_OF_I, X, Z, sine_of_turn, turned_sign
from wideqnn._compile.truncated.steps import TermSteps
from wideqnn._compile.truncated.strings import (
    X_BITS,
    find_hits,
    find_partners,
    label_at,
    times_worth,
    worth_elsewhere,
)
from wideqnn._jit import compiled, hot, inlined, int64

# A gradient may be this many times as far off as a value, so its mass counts for the square less.
GRADIENT_ALLOWANCE = 10.0
NEGLIGIBLE_SIZE = 1e-26  # Floating point leaves about this much where an amplitude should be zero.

# A string's amplitude is `sign` times the value of `node`. A free place has the node -1.
_STATE = np.dtype([("node", np.int32), ("sign", np.int32), ("slope_mass", np.float64)])
# One of the sampled strings stands for this much dropped size, of which a share is the value's.
_SAMPLE = np.dtype([("step", np.int64), ("size", np.float64), ("value_share", np.float64)])
_TALLY = np.dtype(
    [(name, np.int64) for name in ("step", "strings", "free", "nodes", "samples")]
    + [("random_state", np.uint64, 1), ("is_rounding", np.bool_)]
    + [
        (name, np.float64)
        for name in (
            *("threshold", "least_worth", "sample_size", "unsampled", "rounded"),
            *("size", "value_mass", "guessed_mass", "guessed_slope_mass", "largest"),
        )
    ],
    align=True,
)
_NODES_PER_STRING = 4  # A cut has room for fewer strings at a time than for nodes.
_LEAST_ROOM = 1 << 13
_NODES_BETWEEN_PAUSES = 1 << 22  # A cut that pauses for more room can be interrupted.

# Whether a cut may have this many nodes.
Allowance = Callable[[float], bool]


class CutAngles(NamedTuple):
    """What a cone is cut for."""

    rows: Floats  # the coefficient rows of `Graph`
    slope_weights: Floats  # for each pair of rows, what the square of its derivative counts for
    worths: Floats  # from `letter_worths`
    # Whether the rows are those of one point. Otherwise they are root mean squares over independent
    # angles of either sign, so that paths add in squares.
    is_point: bool


class DroppingRule(NamedTuple):
    """Which strings a cut keeps."""

    threshold: float
    least_worth: float  # The guesses miss stabilisers, so none counts as less, unless it is zero.
    seed: int | None = None  # With one, strings are rounded. Without, they are dropped.
    samples: int = 0  # the most dropped strings to keep


class Dropped(NamedTuple):
    """Sums over the strings that a cut dropped, and a sample of them."""

    size: float
    value_mass: float  # of the amplitude's square
    guessed_mass: float  # of the amplitude's square times the worth
    guessed_slope_mass: float
    largest: float  # size times worth
    sample_size: float  # the least that a sampled string stands for
    samples: Array
    sampled_strings: Array  # (words, samples)


class Cut(NamedTuple):
    """The kept strings add up to the values of the nodes `ends` times `signs`."""

    nodes: Array
    values: Floats
    gains: Floats  # 1/p for a node that was rounded up, and otherwise 1
    ends: Ints
    signs: Ints
    dropped: Dropped
    rounded: float  # the sum of the root sizes of the strings that were rounded, up or down


class _Store(NamedTuple):
    strings: Array
    states: Array
    free: Ints  # the free places
    nodes: Array
    values: Floats
    gains: Floats
    samples: Array
    sampled_strings: Array
    tallies: Array


def bytes_per_node(steps: TermSteps) -> float:
    """The memory that `cut` takes for each node, with a pass over the result."""
    for_string = 8 * len(steps.strings) + _STATE.itemsize + 40
    return NODE.itemsize + 24 + for_string / _NODES_PER_STRING


def cut(steps: TermSteps, angles: CutAngles, rule: DroppingRule, allows: Allowance) -> Cut | None:
    """None if it takes more nodes than are allowed."""
    store = _first_store(steps, rule)
    tally = store.tallies[0]
    while True:
        needed = int(max(tally["nodes"], 2 * _NODES_PER_STRING * tally["strings"]))
        if needed > _LEAST_ROOM and not allows(needed):
            return None
        spare = min(needed, max(_NODES_BETWEEN_PAUSES, needed // _NODES_PER_STRING + 1))
        store = _with_room(store, max(needed + spare, _LEAST_ROOM))
        if _propagate(steps, angles, store):
            break
    states = store.states[: tally["strings"]]
    is_diagonal = ~(store.strings[:, : len(states)] & X_BITS).any(axis=0)
    ends = states[is_diagonal & (states["node"] >= 0)]
    dropped = Dropped(
        **{name: float(tally[name]) for name in Dropped._fields[:6]},
        samples=store.samples[: tally["samples"]],
        sampled_strings=store.sampled_strings,
    )
    made = tally["nodes"]
    return Cut(
        store.nodes[:made],
        store.values[:made],
        store.gains[:made],
        ends["node"].copy(),
        ends["sign"].copy(),
        dropped,
        float(tally["rounded"]),
    )


def _first_store(steps: TermSteps, rule: DroppingRule) -> _Store:
    """The term's strings, whose amplitudes are all the first node's value of 1."""
    words, count = steps.strings.shape
    states = np.zeros(count, _STATE)
    states["sign"] = steps.signs
    tallies = np.zeros(1, _TALLY)
    tallies["strings"] = count
    tallies["nodes"] = 1
    tallies["threshold"] = tallies["sample_size"] = rule.threshold
    tallies["unsampled"] = rule.threshold / 2
    tallies["least_worth"] = rule.least_worth
    tallies["is_rounding"] = rule.seed is not None
    tallies["random_state"] = rule.seed or 0
    return _Store(
        strings=steps.strings,
        states=states,
        free=np.empty(0, np.int32),
        nodes=np.array([(ONE, -1, ZERO, -1, 1, False)], NODE),
        values=np.ones(1),
        gains=np.ones(1),
        samples=np.empty(rule.samples, _SAMPLE),
        sampled_strings=np.empty((words, rule.samples), np.uint64),
        tallies=tallies,
    )


def _with_room(store: _Store, nodes: int) -> _Store:
    """A copy with room for so many nodes. Room that is never touched takes no memory."""
    tally = store.tallies[0]
    places = nodes // _NODES_PER_STRING

    def grown(array: Array, used: int, size: int) -> Array:
        larger = np.empty((*array.shape[:-1], size), array.dtype)
        larger[..., :used].view(np.uint8)[...] = array[..., :used].view(np.uint8)
        return larger

    return store._replace(
        strings=grown(store.strings, tally["strings"], places),
        states=grown(store.states, tally["strings"], places),
        free=grown(store.free, tally["free"], places),
        nodes=grown(store.nodes, tally["nodes"], nodes),
        values=grown(store.values, tally["nodes"], nodes),
        gains=grown(store.gains, tally["nodes"], nodes),
    )


@inlined
def _sample(tally: Any, size: float) -> float:
    """Systematic sampling: the size that this string stands for in the sample, which is mostly none."""
    tally.unsampled += size
    if tally.unsampled < tally.sample_size:
        return 0.0
    taken = np.floor(tally.unsampled / tally.sample_size) * tally.sample_size
    tally.unsampled -= taken
    return taken


@hot
def _thin_samples(samples: Array, sampled_strings: Array, tallies: Array) -> None:
    """Make room for more samples, by letting each stand for more."""
    tally = tallies[0]
    while tally.samples > len(samples) * 3 // 4:
        tally.sample_size *= 2
        tally.unsampled = tally.sample_size * 0.6180339887  # Any start will do that is not a tie.
        count = tally.samples
        tally.samples = 0
        for index in range(count):
            size = _sample(tally, samples[index].size)
            if size:
                samples[tally.samples] = samples[index]
                samples[tally.samples].size = size
                for word in range(len(sampled_strings)):
                    sampled_strings[word, tally.samples] = sampled_strings[word, index]
                tally.samples += 1


@inlined
def _add_node(
    nodes: Array, tally: Any, a: int, i: int, b: int, j: int, sign_i: int, sign_j: int
) -> int:
    """Add sign_i·a·v[i] + sign_j·b·v[j], where either may be missing. Return the node's own sign."""
    node = nodes[np.uint64(tally.nodes)]
    tally.nodes += 1
    node.is_twin = False
    if i < 0:
        node.a = b
        node.i = j
        node.b = ZERO
        node.j = -1
        node.sign = 1
        return sign_j
    node.a = a
    node.i = i
    node.b, node.j, node.sign = (b, j, sign_i * sign_j) if j >= 0 else (ZERO, int64(-1), int64(1))
    return sign_i


@inlined
def _release(strings: Array, states: Array, free: Ints, tally: Any, place: int) -> None:
    for word in range(len(strings)):
        strings[word, place] = 0
    states[place].node = -1
    free[tally.free] = place
    tally.free += 1


@hot
def _close_gaps(strings: Array, states: Array, tallies: Array) -> None:
    tally = tallies[0]
    kept = 0
    for place in range(tally.strings):
        if states[place].node >= 0:
            states[kept] = states[place]
            for word in range(len(strings)):
                strings[word, kept] = strings[word, place]
            kept += 1
    tally.strings = kept
    tally.free = 0


@inlined
def _drop(
    store: _Store, step: int, mass: float, slope_mass: float, guess: float, worth: float
) -> int:
    """Count a dropped string. Return its place in the sample, or -1 if it is not sampled."""
    tally = store.tallies[0]
    size = mass + slope_mass
    tally.largest = max(tally.largest, size * worth)
    tally.size += size
    tally.value_mass += mass
    tally.guessed_mass += mass * guess
    tally.guessed_slope_mass += slope_mass * guess
    sample_size = _sample(tally, size)
    if not sample_size:
        return -1
    sample = store.samples[tally.samples]
    sample.step = step
    sample.size = sample_size
    sample.value_share = mass / size
    tally.samples += 1
    return tally.samples - 1


@inlined
def _round(tally: Any, size: float, worth: float) -> float:
    """The factor on a string below the threshold: one that takes it there, or else 0. Its mean is 1."""
    if size < NEGLIGIBLE_SIZE:
        return 0.0
    tally.rounded += np.sqrt(size)
    probability = np.sqrt(size * worth / tally.threshold)
    uniform = int64(random_bits(tally.random_state) >> np.uint64(11)) * 2.0**-53
    return 1 / probability if uniform < probability else 0.0


@hot
def _branch(
    steps: TermSteps,
    step: int,
    angles: CutAngles,
    store: _Store,
    hits: Ints,
    partners: Ints,
    generator: Array,
    worths: Floats,
) -> None:
    """Mix each hit P with its partner Q = ±iGP, by a rotation or by damping, and keep or drop both.

    A rotation gives cos·P ∓ sin·Q and cos·Q ± sin·P. Damping gives cos·Z and I + sin·Z.
    """
    strings, states, free, nodes, values, gains, samples, sampled_strings, tallies = store
    tally = tallies[0]
    is_rotation = steps.kinds[step] == Kind.ROTATION
    row = steps.rows[step]
    cos = angles.rows[row]
    sin = angles.rows[row + 1]
    weight = angles.slope_weights[row >> 1]
    for hit in range(len(hits)):
        here = int64(hits[hit])
        there = int64(partners[hit])
        if there == -2:
            continue
        guess_here = worth_elsewhere(strings, here, generator, worths)
        guess_there = guess_here
        powers = 0
        for piece in range(steps.starts[step], steps.starts[step + 1]):
            wire = steps.wires[piece]
            label = label_at(strings, here, wire)
            axis = steps.paulis[piece]
            powers += POWERS_OF_I[axis, label]
            guess_here = times_worth(guess_here, worths[wire, label])
            guess_there = times_worth(guess_there, worths[wire, label ^ axis])
        sign = turned_sign(powers) if is_rotation else 1
        is_z = is_rotation or label_at(strings, here, steps.wires[steps.starts[step]]) == Z
        if not is_z and there < 0:
            continue

        state = states[here]
        old_here = (int64(state.node), int64(state.sign), state.slope_mass)
        old_there = (int64(-1), int64(1), 0.0)
        if there >= 0:
            state = states[there]
            old_there = (int64(state.node), int64(state.sign), state.slope_mass)
        # The partner goes first, since its string may have to be copied from this one.
        for is_here in (False, True):
            i, sign_i, slope_mass_i = old_here if is_here else old_there
            j, sign_j, slope_mass_j = old_there if is_here else old_here
            a = row
            if is_rotation:
                sign_j *= -sign if is_here else sign
            elif is_here == is_z:
                j = -1
                slope_mass_j = 0.0
            else:
                a = ONE
            first = angles.rows[a]
            u = sign_i * values[i] if i >= 0 else 0.0
            v = sign_j * values[j] if j >= 0 else 0.0
            amplitude = first * u + sin * v
            mass = amplitude**2 if angles.is_point else (first * u) ** 2 + (sin * v) ** 2
            slope_mass = first**2 * slope_mass_i + sin**2 * slope_mass_j
            slope_mass += weight * ((sin * u) ** 2 + (cos * v) ** 2)
            size = mass + slope_mass
            guess = guess_here if is_here else guess_there
            worth = max(guess, tally.least_worth)
            place = here if is_here else there
            if guess == 0 or size == 0:
                gain = 0.0
            elif size * worth > tally.threshold:
                gain = 1.0
            elif tally.is_rounding:
                gain = _round(tally, size, worth)
            else:
                gain = 0.0
                sample = _drop(store, step, mass, slope_mass, guess, worth)
                if sample >= 0:
                    for word in range(len(generator)):
                        change = np.uint64(0) if is_here else generator[word]
                        sampled_strings[word, sample] = strings[word, here] ^ change
                    if tally.samples == len(samples):
                        _thin_samples(samples, sampled_strings, tallies)
            if not gain:
                if place >= 0:
                    _release(strings, states, free, tally, place)
                continue
            if place < 0:
                if tally.free:
                    tally.free -= 1
                    place = int64(free[tally.free])
                else:
                    place = tally.strings
                    tally.strings += 1
                for word in range(len(generator)):
                    strings[word, place] = strings[word, here] ^ generator[word]
            state = states[place]
            state.node = tally.nodes
            state.sign = _add_node(nodes, tally, a, i, row + 1, j, sign_i, sign_j)
            state.slope_mass = gain**2 * slope_mass
            gains[state.node] = gain
            values[state.node] = gain * state.sign * amplitude if angles.is_point else np.sqrt(mass)


@hot
def _turn(
    steps: TermSteps, step: int, strings: Array, states: Array, hits: Ints, generator: Array
) -> None:
    sine = sine_of_turn(steps.kinds[step])
    for place in hits:
        if sine == 0:
            states[place].sign *= -1
            continue
        powers = 0
        for piece in range(steps.starts[step], steps.starts[step + 1]):
            label = label_at(strings, int64(place), steps.wires[piece])
            powers += POWERS_OF_I[steps.paulis[piece], label]
        states[place].sign *= sine * turned_sign(powers)
        for word in range(len(generator)):
            strings[word, place] ^= generator[word]


@hot
def _shrink(steps: TermSteps, step: int, angles: CutAngles, store: _Store) -> None:
    strings, states, _, nodes, values, gains, _, _, tallies = store
    tally = tallies[0]
    piece = steps.starts[step]
    row = steps.rows[step]
    factor = angles.rows[row]
    for place in range(tally.strings):
        label = label_at(strings, place, steps.wires[piece])
        if label == steps.paulis[piece] or (label and steps.kinds[step] == Kind.DEPOLARIZE):
            state = states[place]
            old = int64(state.node)
            values[tally.nodes] = factor * values[old]
            gains[tally.nodes] = 1.0
            state.node = tally.nodes
            state.slope_mass *= factor**2
            _add_node(nodes, tally, row, old, int64(ZERO), int64(-1), int64(1), int64(1))


@inlined
def _copy_worths(by_piece: Floats, piece: int, by_wire: Floats, wire: int) -> None:
    for letter in range(1, 4):
        by_wire[wire, letter] = by_piece[piece, letter]


@compiled
def _propagate(steps: TermSteps, angles: CutAngles, store: _Store) -> bool:
    """Take the strings through the steps that are left. Return False if they need more room."""
    strings = store.strings
    states = store.states
    tally = store.tallies[0]
    words, places = strings.shape
    marks = np.empty(places, np.uint8)
    hits = np.empty(places + 1, np.int32)
    partners = np.empty(places, np.int32)
    table = np.empty(4 * places + 4, np.int32)
    generator = np.zeros(words, np.uint64)
    worths = angles.worths[len(steps.wires) :].copy()
    for piece in range(steps.starts[tally.step]):
        _copy_worths(angles.worths, piece, worths, steps.wires[piece])
    for step in range(tally.step, len(steps.kinds)):
        kind = steps.kinds[step]
        if 2 * tally.free > tally.strings:
            _close_gaps(strings, states, store.tallies)
        if 2 * tally.strings > places or tally.nodes + 2 * tally.strings > len(store.nodes):
            tally.step = step
            return False
        for word in range(words):
            generator[word] = 0
        wire = 0
        for piece in range(steps.starts[step], steps.starts[step + 1]):
            wire = steps.wires[piece]
            generator[wire >> 5] |= np.uint64(steps.paulis[piece]) << np.uint64(2 * (wire & 31))
            _copy_worths(angles.worths, piece, worths, wire)
        if kind == Kind.DEPOLARIZE or kind == Kind.SHRINK:
            _shrink(steps, step, angles, store)
            continue
        if kind == Kind.DAMP:
            count = 0
            for place in range(tally.strings):
                if states[place].node >= 0 and not label_at(strings, place, wire) & X:
                    hits[count] = place
                    count += 1
        else:
            count = find_hits(strings, tally.strings, generator, marks, hits)
        if count == 0:
            continue
        if kind == Kind.ROTATION or kind == Kind.DAMP:
            find_partners(strings, hits[:count], generator, wire >> 5, table, partners)
            _branch(steps, step, angles, store, hits[:count], partners, generator, worths)
        else:
            _turn(steps, step, strings, states, hits[:count], generator)
    return True
