"""Pauli strings carried backward through a cone, with those that matter least dropped.

Each string has an amplitude, and a *slope mass*: the weighted sum of the squares of that amplitude's
derivatives, taken path by path. Its *size* is the amplitude's square plus the slope mass. It is kept
while its size, times the guessed mean square of its expectation, exceeds the threshold.
"""

from typing import Any, NamedTuple

import numpy as np

from wideqnn._arrays import Array, Floats, Ints
from wideqnn._circuit.gates import Kind
from wideqnn._compile.bits import lowest_bit
from wideqnn._compile.pauli.graph import NODE
from wideqnn._compile.pauli.tensors import ONE, ZERO
from wideqnn._compile.truncated.steps import Steps, X, Z, quarter_phases, sine_of_turn
from wideqnn._jit import compiled, hot, inlined, int64

# A string's amplitude is `sign` times the value of `node`. A free place has the node -1.
_STATE = np.dtype([("node", np.int32), ("sign", np.int32), ("slope_mass", np.float64)])
# A sample of the dropped strings. Each stands for this much size, of which a share is the value's.
GHOST = np.dtype([("step", np.int64), ("size", np.float64), ("value_share", np.float64)])
_TALLY = np.dtype(
    [(name, np.int64) for name in ("strings", "free", "nodes", "ghosts")]
    + [
        (name, np.float64)
        for name in (
            *("threshold", "least_worth", "ghost_size", "unsampled"),
            *("size", "value_mass", "guessed_sum", "guessed_mass", "guessed_slope_mass"),
            "next_threshold",
        )
    ]
)
_X_BITS = np.uint64(0x5555555555555555)
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_LEAST_WORTH = 3.0  # times the threshold's root
_NODES_PER_STRING = 4  # A cut has room for fewer strings at a time than for nodes.


class Angles(NamedTuple):
    """What a cone is cut for."""

    rows: Floats  # the coefficient rows of `Graph`
    slope_weights: Floats  # for each pair of rows, what the square of its derivative counts for
    guesses: Floats  # from `mean_field`
    # Whether the rows are those of one point. Otherwise they are root mean squares over independent
    # angles of either sign, so that paths add in squares.
    is_point: bool


class Dropped(NamedTuple):
    """Sums over the dropped strings, of which the guessed ones come from the mean field."""

    size: float
    value_mass: float  # of the amplitude's square
    guessed_sum: float  # of the amplitude times the guessed expectation
    guessed_mass: float  # of the amplitude's square times the guessed mean square
    guessed_slope_mass: float
    next_threshold: float  # Any threshold above this gives the same cut.
    ghosts: Array
    ghost_strings: Array  # (words, ghosts)
    ghost_size: float  # the least that a ghost stands for


class Cut(NamedTuple):
    """The term's strings add up to the values of the nodes `ends` times `signs`, and what was dropped."""

    nodes: Array
    values: Floats
    ends: Ints
    signs: Ints
    dropped: Dropped


def bytes_per_node(steps: Steps) -> float:
    """The memory that `cut` takes for each node of its room, with a pass over the result."""
    for_string = 8 * len(steps.strings) + _STATE.itemsize + 40
    return NODE.itemsize + 16 + for_string / _NODES_PER_STRING


def cut(steps: Steps, angles: Angles, threshold: float, ghosts: int, room: int) -> Cut | None:
    """None if it takes more than `room` nodes."""
    words, count = steps.strings.shape
    places = room // _NODES_PER_STRING + count
    strings = np.empty((words, places), np.uint64)
    strings[:, :count] = steps.strings
    states = np.empty(places, _STATE)
    states[:count] = 0
    states["sign"][:count] = steps.signs
    nodes = np.empty(room, NODE)
    nodes[0] = (ONE, -1, ZERO, -1, 1, False)
    values = np.empty(room)
    values[0] = 1.0
    tallies = np.zeros(1, _TALLY)
    tallies["strings"] = count
    tallies["nodes"] = 1
    tallies["threshold"] = tallies["ghost_size"] = threshold
    tallies["unsampled"] = threshold / 2
    # The mean field misses stabilisers, so no guess counts as less than this, unless it is zero.
    tallies["least_worth"] = min(_LEAST_WORTH * threshold**0.5, 1.0)
    samples = np.empty(ghosts, GHOST)
    sampled_strings = np.empty((words, ghosts), np.uint64)
    if not _propagate(
        steps, angles, strings, states, nodes, values, samples, sampled_strings, tallies
    ):
        return None
    tally = tallies[0]
    states = states[: tally["strings"]]
    is_diagonal = ~(strings[:, : len(states)] & _X_BITS).any(axis=0)
    ends = states[is_diagonal & (states["node"] >= 0)]
    dropped = Dropped(
        **{name: float(tally[name]) for name in Dropped._fields[:6]},
        ghosts=samples[: tally["ghosts"]],
        ghost_strings=sampled_strings,
        ghost_size=float(tally["ghost_size"]),
    )
    made = tally["nodes"]
    return Cut(nodes[:made], values[:made], ends["node"].copy(), ends["sign"].copy(), dropped)


@inlined
def _label(strings: Array, place: int, wire: int) -> int:
    return int64(strings[wire >> 5, place] >> np.uint64(2 * (wire & 31))) & 3


@inlined
def _find_hits(strings: Array, count: int, generator: Array, marks: Array, hits: Ints) -> int:
    """List the strings that anticommute with the generator. Free places hold the identity."""
    for place in range(count):
        marks[place] = 0
    one = np.uint64(1)
    for word in range(len(generator)):
        swapped = (generator[word] & _X_BITS) << one | (generator[word] >> one) & _X_BITS
        line = strings[word]
        while swapped:
            shift = np.uint64(lowest_bit(int64(swapped)))
            swapped &= swapped - one
            for place in range(count):
                marks[place] ^= np.uint8(line[place] >> shift)
    found = 0
    for place in range(count):
        hits[np.uint64(found)] = place
        found += marks[place] & 1
    return found


@inlined
def _find_partners(
    strings: Array, hits: Ints, generator: Array, pivot: int, table: Ints, partners: Ints
) -> None:
    """Pair the hits that differ by the generator. A pair's first hit gets the second's place as its
    partner, and the second gets -2. A hit without a partner gets -1."""
    size = 4
    while size < 2 * len(hits):
        size *= 2
    for slot in range(size):
        table[slot] = -1
    pivot_bit = generator[pivot] & (~generator[pivot] + np.uint64(1))
    for hit in range(len(hits)):
        place = np.uint64(hits[hit])
        # Both strings of a pair hash as the one that lacks the generator's lowest bit.
        mask = ~np.uint64(0) if strings[pivot, place] & pivot_bit else np.uint64(0)
        key = np.uint64(0)
        for word in range(len(generator)):
            key = (key ^ strings[word, place] ^ (generator[word] & mask)) * _MULTIPLIER
            key ^= key >> np.uint64(32)
        slot = int64((key * _MULTIPLIER) >> np.uint64(33)) & (size - 1)
        partners[hit] = -1
        while table[slot] >= 0:
            other = np.uint64(hits[table[slot]])
            difference = np.uint64(0)
            for word in range(len(generator)):
                difference |= strings[word, place] ^ strings[word, other] ^ generator[word]
            if not difference:
                partners[table[slot]] = place
                partners[hit] = -2
                break
            slot = (slot + 1) & (size - 1)
        else:
            table[slot] = hit


@inlined
def _guess_elsewhere(
    strings: Array, place: int, generator: Array, guesses: Floats
) -> tuple[float, float]:
    """The guessed mean and mean square of a string's letters off the generator's wires."""
    mean = 1.0
    square = 1.0
    one = np.uint64(1)
    for word in range(len(generator)):
        bits = strings[word, place]
        present = (bits | bits >> one) & ~(generator[word] | generator[word] >> one) & _X_BITS
        while present:
            shift = np.uint64(lowest_bit(int64(present)))
            present &= present - one
            wire = np.uint64(32 * word) + (shift >> one)
            letter = (bits >> shift) & np.uint64(3)
            mean *= guesses[wire, letter, 0]
            square *= guesses[wire, letter, 1]
    return mean, square


@inlined
def _sample(tally: Any, size: float) -> float:
    """Systematic sampling: the size that this string stands for as a ghost, which is mostly none."""
    tally.unsampled += size
    if tally.unsampled < tally.ghost_size:
        return 0.0
    taken = np.floor(tally.unsampled / tally.ghost_size) * tally.ghost_size
    tally.unsampled -= taken
    return taken


@hot
def _thin_ghosts(ghosts: Array, ghost_strings: Array, tallies: Array) -> None:
    """Make room for more ghosts, by letting each stand for more."""
    tally = tallies[0]
    while tally.ghosts > len(ghosts) * 3 // 4:
        tally.ghost_size *= 2
        tally.unsampled = tally.ghost_size * 0.6180339887  # Any start will do that is not a tie.
        count = tally.ghosts
        tally.ghosts = 0
        for index in range(count):
            size = _sample(tally, ghosts[index].size)
            if size:
                ghosts[tally.ghosts] = ghosts[index]
                ghosts[tally.ghosts].size = size
                for word in range(len(ghost_strings)):
                    ghost_strings[word, tally.ghosts] = ghost_strings[word, index]
                tally.ghosts += 1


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


@hot
def _branch(
    steps: Steps,
    step: int,
    angles: Angles,
    store: tuple[Array, ...],
    hits: Ints,
    partners: Ints,
    generator: Array,
    guesses: Floats,
) -> None:
    """Mix each hit P with its partner Q = ±iGP, by a rotation or by damping, and keep or drop both.

    A rotation gives cos·P ∓ sin·Q and cos·Q ± sin·P. Damping gives cos·Z and I + sin·Z.
    """
    strings, states, nodes, values, free, ghosts, ghost_strings, tallies = store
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
        mean_here, square_here = _guess_elsewhere(strings, here, generator, guesses)
        mean_there = mean_here
        square_there = square_here
        phases = 1
        for piece in range(steps.starts[step], steps.starts[step + 1]):
            wire = steps.wires[piece]
            label = _label(strings, here, wire)
            axis = steps.paulis[piece]
            phases += quarter_phases(axis, label)
            mean_here *= guesses[wire, label, 0]
            square_here *= guesses[wire, label, 1]
            mean_there *= guesses[wire, label ^ axis, 0]
            square_there *= guesses[wire, label ^ axis, 1]
        sign = 1 - (phases & 2) if is_rotation else 1
        is_z = is_rotation or _label(strings, here, steps.wires[steps.starts[step]]) == Z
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
            square = square_here if is_here else square_there
            place = here if is_here else there
            if square > 0 and size * max(square, tally.least_worth) > tally.threshold:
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
                state.slope_mass = slope_mass
                values[state.node] = state.sign * amplitude if angles.is_point else np.sqrt(mass)
                continue
            if square > 0 and size > 0:
                kept_below = max(size * square, (_LEAST_WORTH * size) ** 2)
                tally.next_threshold = max(tally.next_threshold, kept_below)
                tally.size += size
                tally.value_mass += mass
                tally.guessed_sum += amplitude * (mean_here if is_here else mean_there)
                tally.guessed_mass += mass * square
                tally.guessed_slope_mass += slope_mass * square
                ghost_size = _sample(tally, size)
                if ghost_size:
                    ghost = ghosts[tally.ghosts]
                    ghost.step = step
                    ghost.size = ghost_size
                    ghost.value_share = mass / size
                    for word in range(len(generator)):
                        change = np.uint64(0) if is_here else generator[word]
                        ghost_strings[word, tally.ghosts] = strings[word, here] ^ change
                    tally.ghosts += 1
                    if tally.ghosts == len(ghosts):
                        _thin_ghosts(ghosts, ghost_strings, tallies)
            if place >= 0:
                _release(strings, states, free, tally, place)


@hot
def _turn(
    steps: Steps, step: int, strings: Array, states: Array, hits: Ints, generator: Array
) -> None:
    sine = sine_of_turn(steps.kinds[step])
    for place in hits:
        if sine == 0:
            states[place].sign *= -1
            continue
        phases = 1
        for piece in range(steps.starts[step], steps.starts[step + 1]):
            label = _label(strings, int64(place), steps.wires[piece])
            phases += quarter_phases(steps.paulis[piece], label)
        states[place].sign *= sine * (1 - (phases & 2))
        for word in range(len(generator)):
            strings[word, place] ^= generator[word]


@hot
def _shrink(steps: Steps, step: int, angles: Angles, store: tuple[Array, ...]) -> None:
    strings, states, nodes, values, _, _, _, tallies = store
    tally = tallies[0]
    piece = steps.starts[step]
    row = steps.rows[step]
    factor = angles.rows[row]
    for place in range(tally.strings):
        label = _label(strings, place, steps.wires[piece])
        if label == steps.paulis[piece] or (label and steps.kinds[step] == Kind.DEPOLARIZE):
            state = states[place]
            old = int64(state.node)
            values[tally.nodes] = factor * values[old]
            state.node = tally.nodes
            state.slope_mass *= factor**2
            _add_node(nodes, tally, row, old, int64(ZERO), int64(-1), int64(1), int64(1))


@compiled
def _propagate(
    steps: Steps,
    angles: Angles,
    strings: Array,
    states: Array,
    nodes: Array,
    values: Floats,
    ghosts: Array,
    ghost_strings: Array,
    tallies: Array,
) -> bool:
    """Take the strings through every step. Return whether there was room."""
    tally = tallies[0]
    words, places = strings.shape
    marks = np.empty(places, np.uint8)
    hits = np.empty(places + 1, np.int32)
    partners = np.empty(places, np.int32)
    free = np.empty(places, np.int32)
    table = np.empty(4 * places + 4, np.int32)
    generator = np.zeros(words, np.uint64)
    guesses = angles.guesses[len(steps.wires) :].copy()
    store = (strings, states, nodes, values, free, ghosts, ghost_strings, tallies)
    for step in range(len(steps.kinds)):
        kind = steps.kinds[step]
        if 2 * tally.free > tally.strings:
            _close_gaps(strings, states, tallies)
        if 2 * tally.strings > places or tally.nodes + 2 * tally.strings > len(nodes):
            return False
        for word in range(words):
            generator[word] = 0
        wire = 0
        for piece in range(steps.starts[step], steps.starts[step + 1]):
            wire = steps.wires[piece]
            generator[wire >> 5] |= np.uint64(steps.paulis[piece]) << np.uint64(2 * (wire & 31))
            for letter in range(1, 4):
                guesses[wire, letter, 0] = angles.guesses[piece, letter, 0]
                guesses[wire, letter, 1] = angles.guesses[piece, letter, 1]
        if kind == Kind.DEPOLARIZE or kind == Kind.SHRINK:
            _shrink(steps, step, angles, store)
            continue
        if kind == Kind.DAMP:
            count = 0
            for place in range(tally.strings):
                if states[place].node >= 0 and not _label(strings, place, wire) & X:
                    hits[count] = place
                    count += 1
        else:
            count = _find_hits(strings, tally.strings, generator, marks, hits)
        if count == 0:
            continue
        if kind == Kind.ROTATION or kind == Kind.DAMP:
            _find_partners(strings, hits[:count], generator, wire >> 5, table, partners)
            _branch(steps, step, angles, store, hits[:count], partners, generator, guesses)
        else:
            _turn(steps, step, strings, states, hits[:count], generator)
    return True
