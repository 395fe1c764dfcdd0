"""Carrying pairs of strings backward through a cone, and recording how their coefficients arise."""

from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Array, Floats, Ints
from wideqnn._backends.threads import stop_if_abandoned
from wideqnn._budget import Budget
from wideqnn._circuit.gates import Kind
from wideqnn._compile.paulis import (
    CONTROL_SIGNS,
    POWERS_OF_I,
    control_changes,
    sine_of_turn,
    turned_sign,
)
from wideqnn._jit import compiled, hot, inlined, int64
from wideqnn._kernels.paths.coefficients import FLIP, GUIDES, MISS, MOVES, STAY, Transition
from wideqnn._kernels.paths.population import (
    Population,
    cleared,
    copy_pair,
    joint_key,
    number_of,
    remove_pairs,
)
from wideqnn._kernels.paths.steps import PairSteps
from wideqnn._kernels.paths.strings import Strings, anticommuting_with
from wideqnn._kernels.paths.thinning import MOST_EXTRA_PAIRS, thin

# The target node gains the source node's value, times `scale` and the step's coefficient `entry`.
# Node 0 has the value 1.
EDGE = np.dtype(
    [("scale", np.float64), *((name, np.int32) for name in ("source", "target", "step", "entry"))]
)
_CHILDREN = 8  # the most that one pair has: two moves on each side, and two transitions
_KEPT = 0.5  # of the population's limit, after thinning
_MOST_GROWTH = 4  # times the limit, at which thinning no longer waits for the end of a run
_LEFT = 1  # as `anticommuting` marks the sides
_RIGHT = 4
_X_BITS = 5
_SPARE_DRAWS = 64  # random numbers, of which a step takes one for each round of thinning


class Start(NamedTuple):
    """The terms as strings, and the pairs of them with which a propagation begins."""

    labels: Array  # (terms, wires)
    owners: Ints  # the place of each term's owner in the cone's list
    coefficients: Floats
    left: Ints
    right: Ints


class Paths(NamedTuple):
    edges: Array  # of EDGE; only those that lead to an end
    ends: Array  # of PAIR: those whose strings have a value in the start state
    is_thinned: bool
    is_broken: bool  # whether some block was thinned pair by pair
    drawn_edges: int  # before pruning, as a measure of the work


class _Progress(NamedTuple):
    step: int
    pairs: int
    nodes: int
    edges: int
    most_pairs: int  # before the next thinning
    is_thinned: bool
    is_broken: bool
    used_draws: int


class _Scratch(NamedTuple):
    hit: Ints
    slots: Ints
    keys: Ints
    is_touched: Array  # of each wire: whether any pair may have a label there


class Propagation:
    """One cone's pairs, to be propagated any number of times."""

    def __init__(
        self, steps: PairSteps, start: Start, guides: Floats, discounts: Floats, budget: Budget
    ) -> None:
        self._steps = steps
        self._start = start
        self._guides = guides
        self._discounts = discounts
        self._budget = budget
        rng = np.random.default_rng(0)
        wires = len(steps.last_steps)
        x, z = rng.integers(-(2**63), 2**63, (2, wires))
        self._label_keys = np.column_stack([0 * x, x, z, x ^ z])
        owner_keys = rng.integers(-(2**63), 2**63, len(start.owners))
        owner_keys = owner_keys[np.unique(start.owners, return_inverse=True)[1]]
        labelled = self._label_keys[np.arange(wires), start.labels]
        self._term_keys = np.bitwise_xor.reduce(labelled, axis=1) ^ owner_keys

    def run(self, limit: int, rng: np.random.Generator) -> Paths:
        """Follow at most about `limit` pairs at a time."""
        wires = len(self._steps.last_steps)
        parents = max(_MOST_GROWTH * limit, limit + 2 * MOST_EXTRA_PAIRS, len(self._start.left))
        capacity = (_CHILDREN + 1) * parents
        # Most of the capacity is never touched, and so takes no memory.
        self._check_memory(_MOST_GROWTH * (limit + len(self._start.left)) * (wires + 100))
        population = self._first_population(capacity)
        scratch = _Scratch(
            np.empty(parents, np.int64),
            np.empty(2 * capacity + 2, np.int32),
            np.empty(capacity, np.int64),
            np.asarray(self._start.labels.any(axis=0)),
        )
        cone = (self._steps, self._guides, self._discounts, self._label_keys)
        edges = np.empty(2 * capacity, EDGE)
        progress = _Progress(0, len(self._start.left), 1, 0, limit, False, False, 0)
        draws = rng.random(len(self._steps.kinds) + _SPARE_DRAWS)
        drawn = 0
        while True:
            stop_if_abandoned()
            drawn -= progress.edges
            progress = _Progress(
                *_advance(*cone, population, scratch, edges, draws, limit, progress)
            )
            drawn += progress.edges
            # Most edges lead to pairs that were dropped since, so pruning makes room.
            pairs = population.pairs[: progress.pairs]
            is_done = progress.step == len(self._steps.kinds)
            if is_done:
                pairs = pairs[~(population.labels[: progress.pairs] & _X_BITS).any(axis=1)]
            nodes, count = _prune(edges, progress.edges, pairs, progress.nodes)
            if is_done:
                kept = edges[:count].copy()
                return Paths(kept, pairs, progress.is_thinned, progress.is_broken, drawn)
            draws = np.append(draws[progress.used_draws :], rng.random(progress.used_draws))
            progress = progress._replace(nodes=nodes, edges=count, used_draws=0)
            if 2 * count > len(edges) - capacity:
                self._check_memory(3 * edges.nbytes)
                grown = np.empty(2 * len(edges), EDGE)
                grown[:count] = edges[:count]
                edges = grown

    def _check_memory(self, size: float) -> None:
        self._budget.check_memory(size, "Following this many Pauli paths", "Raise rtol")

    def _first_population(self, capacity: int) -> Population:
        labels, owners, coefficients, left, right = self._start
        population = Population.empty(capacity, labels.shape[1])
        pairs = population.pairs[: len(left)]
        pairs["left_key"] = self._term_keys[left]
        pairs["right_key"] = self._term_keys[right]
        pairs["left_owner"] = owners[left]
        pairs["right_owner"] = owners[right]
        pairs["scale"] = coefficients[left] * coefficients[right]
        pairs["node"] = 0
        pairs["varies"] = 0
        population.labels[: len(left)] = labels[left] + 4 * labels[right]
        population.guides[: len(left)] = np.abs(pairs["scale"])[:, None]
        return population


@compiled
def _advance(
    steps: PairSteps,
    guides: Floats,
    discounts: Floats,
    label_keys: Ints,
    population: Population,
    scratch: _Scratch,
    edges: Array,
    draws: Floats,
    limit: int,
    progress: _Progress,
) -> tuple[int, int, int, int, int, bool, bool, int]:
    """Take steps until the last one, or until the edges may not fit or the `draws` run low.

    The result has the fields of `_Progress`. Numba would crash on Ctrl-C if it were a named tuple,
    or if a generator were passed in place of the uniform `draws`.
    """
    step, count, nodes, recorded, most, is_thinned, is_broken, used = progress
    is_touched = scratch.is_touched
    while step < len(steps.kinds) and recorded + _CHILDREN * count <= len(edges):
        if used + _SPARE_DRAWS > len(draws):
            break
        kind = steps.kinds[step]
        if _reaches(steps.gates, step, is_touched) or kind == Kind.TERM:
            if kind == Kind.CONTROL:
                _control(steps.gates, step, label_keys, population, count, is_touched)
            elif Kind.QUARTER_TURN <= kind <= Kind.THREE_QUARTER_TURN:
                _turn(steps.gates, step, kind, label_keys, population, count, is_touched)
            else:
                count, nodes, recorded = _branch(
                    steps,
                    step,
                    guides[steps.tables[step]],
                    label_keys,
                    population,
                    scratch,
                    edges,
                    (count, nodes, recorded),
                )
        allowed = min(most if steps.ends_run[step] else _MOST_GROWTH * most, len(scratch.hit))
        # After the last step only the pairs with a value remain, so thinning would gain nothing.
        if count > allowed and step + 1 < len(steps.kinds):
            open_wires = np.flatnonzero(is_touched & (steps.last_steps > step))
            rounds = 0
            while not rounds or count > limit + MOST_EXTRA_PAIRS:
                count, broke = thin(
                    population,
                    count,
                    _KEPT * limit,
                    discounts,
                    open_wires,
                    draws[used % len(draws)],
                    rounds > 0,
                )
                is_broken |= broke
                rounds += 1
                used += 1
            most = max(limit, int(count / _KEPT))
            is_thinned = True
            _find_touched(population.labels, count, is_touched)
        step += 1
    return step, count, nodes, recorded, most, is_thinned, is_broken, used


@inlined
def _reaches(gates: Strings, step: int, is_touched: Array) -> bool:
    found = False
    for piece in range(gates.starts[step], gates.starts[step + 1]):
        found |= is_touched[gates.wires[piece]]
    return found


@hot
def _find_touched(labels: Array, count: int, is_touched: Array) -> None:
    for wire in range(len(is_touched)):
        is_touched[wire] = False
    for pair in range(count):
        for wire in range(len(is_touched)):
            is_touched[wire] |= labels[pair, wire] != 0


@inlined
def _relabel(population: Population, row: int, wire: int, change: int, label_keys: Ints) -> None:
    population.labels[row, wire] ^= change
    population.pairs[row].left_key ^= label_keys[wire, change & 3]
    population.pairs[row].right_key ^= label_keys[wire, change >> 2]


@inlined
def _flip_signs(labels: Array, row: int, gates: Strings, step: int) -> tuple[int, int]:
    """For each side, the sign of iGP, where P is a string that anticommutes with the generator G."""
    left = 0
    right = 0
    for piece in range(gates.starts[step], gates.starts[step + 1]):
        both = int64(labels[row, gates.wires[piece]])
        left += POWERS_OF_I[gates.paulis[piece], both & 3]
        right += POWERS_OF_I[gates.paulis[piece], both >> 2]
    return turned_sign(left), turned_sign(right)


@hot
def _control(
    gates: Strings,
    step: int,
    label_keys: Ints,
    population: Population,
    count: int,
    is_touched: Array,
) -> None:
    piece = gates.starts[step]
    wire_a = gates.wires[piece]
    wire_b = gates.wires[piece + 1]
    first = gates.paulis[piece]
    second = gates.paulis[piece + 1]
    for row in range(count):
        a = int64(population.labels[row, wire_a])
        b = int64(population.labels[row, wire_b])
        if a | b:
            on_a, on_b = control_changes(a, b, first, second)
            _relabel(population, row, wire_a, on_a, label_keys)
            _relabel(population, row, wire_b, on_b, label_keys)
            population.pairs[row].scale *= (
                CONTROL_SIGNS[first, second, a & 3, b & 3]
                * CONTROL_SIGNS[first, second, a >> 2, b >> 2]
            )
            is_touched[wire_a] |= on_a != 0
            is_touched[wire_b] |= on_b != 0


@hot
def _turn(
    gates: Strings,
    step: int,
    kind: int,
    label_keys: Ints,
    population: Population,
    count: int,
    is_touched: Array,
) -> None:
    for row in range(count):
        sides = anticommuting_with(population.labels, row, gates, step)
        if not sides:
            continue
        left, right = _flip_signs(population.labels, row, gates, step)
        if kind == Kind.HALF_TURN:
            left = right = -1
        else:
            left *= sine_of_turn(kind)
            right *= sine_of_turn(kind)
            for piece in range(gates.starts[step], gates.starts[step + 1]):
                wire = gates.wires[piece]
                _relabel(population, row, wire, sides * gates.paulis[piece], label_keys)
                is_touched[wire] = True
        sign = (left if sides & _LEFT else 1) * (right if sides & _RIGHT else 1)
        population.pairs[row].scale *= sign


@inlined
def _hit_sides(steps: PairSteps, step: int, kind: int, population: Population, row: int) -> int:
    if kind == Kind.ROTATION or kind >= Kind.AVERAGE:
        return anticommuting_with(population.labels, row, steps.gates, step)
    if kind == Kind.TERM:
        pair = population.pairs[row]
        place = steps.places[step]
        return _LEFT * (pair.left_owner == place) + _RIGHT * (pair.right_owner == place)
    piece = steps.gates.starts[step]
    both = int64(population.labels[row, steps.gates.wires[piece]])
    if kind == Kind.DEPOLARIZE:
        return _LEFT * (both & 3 != 0) + _RIGHT * (both >> 2 != 0)
    pauli = steps.gates.paulis[piece]
    return _LEFT * (both & 3 == pauli) + _RIGHT * (both >> 2 == pauli)


@inlined
def _fails_check(steps: PairSteps, step: int, labels: Array, row: int, flipped: int) -> bool:
    """Whether the parity checks rule the pair out, if these sides are multiplied by the generator."""
    strings = steps.string_checks
    pairs = steps.pair_checks
    faults = 0
    if strings.starts[step + 1] > strings.starts[step]:
        faults = anticommuting_with(labels, row, strings, step) ^ flipped
    if pairs.starts[step + 1] > pairs.starts[step]:
        sides = anticommuting_with(labels, row, pairs, step) ^ flipped
        faults |= (sides ^ sides >> 2) & 1
    return faults != 0


@hot
def _branch(
    steps: PairSteps,
    step: int,
    guides: Floats,
    label_keys: Ints,
    population: Population,
    scratch: _Scratch,
    edges: Array,
    counts: tuple[int, int, int],
) -> tuple[int, int, int]:
    """Replace each pair that a rotation, channel or projector hits by its children, merged."""
    count, nodes, recorded = counts
    pairs, labels, sizes = population
    gates = steps.gates
    kind = steps.kinds[step]
    hits = 0
    for row in range(count):
        if _hit_sides(steps, step, kind, population, row) or _fails_check(
            steps, step, labels, row, 0
        ):
            scratch.hit[hits] = row
            hits += 1
    if not hits:
        return counts
    generator_key = 0
    for piece in range(gates.starts[step], gates.starts[step + 1]):
        generator_key ^= label_keys[gates.wires[piece], gates.paulis[piece]]
        scratch.is_touched[gates.wires[piece]] = True
    is_rotation = kind == Kind.ROTATION or kind >= Kind.AVERAGE
    last_move = STAY if kind == Kind.DEPOLARIZE or kind == Kind.SHRINK else FLIP
    mask = cleared(scratch.slots, _CHILDREN * hits)
    children = 0
    for index in range(hits):
        row = scratch.hit[index]
        parent = pairs[row]
        sides = _hit_sides(steps, step, kind, population, row)
        left_sign, right_sign = _flip_signs(labels, row, gates, step) if is_rotation else (1, 1)
        lefts = range(STAY, last_move + 1) if sides & _LEFT else range(MISS, MISS + 1)
        rights = range(STAY, last_move + 1) if sides & _RIGHT else range(MISS, MISS + 1)
        for left in lefts:
            for right in rights:
                flipped = _LEFT * (left == FLIP) + _RIGHT * (right == FLIP)
                if _fails_check(steps, step, labels, row, flipped):
                    continue
                left_key = parent.left_key ^ generator_key * (left == FLIP)
                right_key = parent.right_key ^ generator_key * (right == FLIP)
                sign = (left_sign if left == FLIP else 1) * (right_sign if right == FLIP else 1)
                for transition in range(1) if parent.varies else range(1, 3):
                    if guides[transition, left, right, 0] == 0:
                        continue
                    varies = int64(transition != Transition.STEADY)
                    key = joint_key(left_key, right_key, varies)
                    number = number_of(key, children, scratch.slots, mask, scratch.keys)
                    child = count + number
                    if number == children:
                        children += 1
                        copy_pair(population, row, child)
                        for piece in range(gates.starts[step], gates.starts[step + 1]):
                            change = flipped * gates.paulis[piece]
                            _relabel(population, child, gates.wires[piece], change, label_keys)
                        pairs[child].varies = varies
                        pairs[child].node = nodes + number
                        pairs[child].scale = 1.0
                        for guide in range(GUIDES):
                            sizes[child, guide] = 0.0
                    for guide in range(GUIDES):
                        size = sizes[row, guide] * guides[transition, left, right, guide]
                        sizes[child, guide] += size
                    edge = edges[recorded]
                    edge.source = parent.node
                    edge.target = nodes + number
                    edge.step = step
                    edge.entry = (transition * MOVES + left) * MOVES + right
                    edge.scale = sign * parent.scale
                    recorded += 1
    return remove_pairs(population, count + children, scratch.hit, hits), nodes + children, recorded


@compiled
def _prune(edges: Array, count: int, pairs: Array, nodes: int) -> tuple[int, int]:
    """Keep the edges that lead to these pairs, and renumber the nodes. Return both counts."""
    numbers = np.zeros(nodes, np.int32)
    numbers[0] = 1
    for index in range(len(pairs)):
        numbers[pairs[index].node] = 1
    for index in range(count - 1, -1, -1):
        numbers[edges[index].source] |= numbers[edges[index].target]
    live = 0
    for node in range(nodes):
        is_live = numbers[node]
        numbers[node] = live if is_live else -1
        live += is_live
    kept = 0
    for index in range(count):
        if numbers[edges[index].target] >= 0:
            edges[kept] = edges[index]
            edges[kept].source = numbers[edges[kept].source]
            edges[kept].target = numbers[edges[kept].target]
            kept += 1
    for index in range(len(pairs)):
        pairs[index].node = numbers[pairs[index].node]
    return live, kept
