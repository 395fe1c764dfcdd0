"""The closed form for commuting gates on one and two qubits, whose angles are h_i and J_ij.

The signs of the qubits outside a mask a sum out, which leaves

    ⟨Z_a⟩ = the mean over z in {±1}^a of H(z)·P(z),
    H(z) = cos Σ_i h_i z_i,    P(z) = Π_{j ∉ a} cos Σ_i J_ij z_i.

The mean is taken in sweeps. A sweep deals the mask's qubits into five groups, fixes the signs
within each, and goes through all 16 relative signs of the groups. For a light mask, a few sweeps
cover every z. For a heavy one, each draw is a random sweep. Then P₀·(H − its known mean) is
subtracted, with P₀ = Π cos J_ij, so that the noise vanishes as the couplings do.
"""

import numpy as np

from wideqnn._arrays import Bools, Floats, Ints, owners_of, starts_of
from wideqnn._backends import threads
from wideqnn._backends.cpu.vector import LANES, load, multiply_add, splat, store
from wideqnn._budget import Budget
from wideqnn._compile.bits import random_bits
from wideqnn._jit import compiled, inlined
from wideqnn._models.correlators.commuting import CommutingGates
from wideqnn._models.correlators.masks import Draws, Masks, Method
from wideqnn._models.correlators.products import TINY, products_of

_GROUPS = 5
_PATTERNS = 1 << (_GROUPS - 1)
_SECONDS_PER_ENTRY = 1e-9  # for one qubit of a sweep and one column
_NEGLIGIBLE = 1e-280  # Arithmetic on smaller numbers may be very slow.

Tables = tuple[Floats, Floats]  # the cosines and the sines, (qubits, columns)
Sweeps = tuple[Ints, Ints, Floats]  # their starts, and the qubit and the sign of each entry


class PairGates(Method):
    """Its tables have J in their first columns. Their last LANES columns have h and zeros."""

    samples_per_draw = _PATTERNS

    def __init__(self, gates: CommutingGates, budget: Budget) -> None:
        qubits = gates.num_qubits
        # With an odd number of vectors in a row, rows do not compete for a few lines of the cache.
        self._shape = (qubits, LANES * ((-(-qubits // LANES) + 1) | 1))
        size = 32.0 * qubits * self._shape[1]
        budget.check_memory(size, "The table of all pairs of qubits", "Use fewer qubits")
        self._gates = gates
        starts, members = gates.generators
        first = members[starts[:-1]]
        last = members[starts[1:] - 1]
        self._field_column = self._shape[1] - LANES
        is_pair = first != last
        self._places = first * self._shape[1] + np.where(is_pair, last, self._field_column)
        # A gate on one qubit has no mirror image, so it takes a place on the unused diagonal.
        self._mirrors = last * self._shape[1] + first

    def entries(self, sizes: Ints, count: int) -> Ints:
        return count * (sizes + _PATTERNS)

    def draw(self, theta: Floats, masks: Masks, count: int, rng: np.random.Generator) -> Draws:
        angles, to_weights = self._gates.angles(theta)
        table = np.zeros(self._shape)
        np.add.at(table.ravel(), self._places, angles)
        np.add.at(table.ravel(), self._mirrors, angles)
        tables = (np.cos(table), np.sin(table, out=table))
        couplings = (0, self._field_column)
        fields = (self._field_column, self._shape[1])

        needed = 1 << np.clip(masks.sizes - _GROUPS, 0, 40)
        is_sampled = needed > count
        sweep_starts = starts_of(np.minimum(needed, count))
        owners = owners_of(sweep_starts)
        numbers = np.arange(len(owners)) - sweep_starts[owners]
        dealt = masks.take(owners)
        state = rng.integers(1 << 63, size=1, dtype=np.uint64)
        sweeps = (*dealt, _deal(*dealt, numbers, is_sampled[owners], state))
        H = _products(tables, sweeps, fields)
        P = _products(tables, sweeps, couplings)

        heavy = masks.take(np.flatnonzero(is_sampled))
        P0 = np.zeros(masks.number)
        P0[is_sampled] = _products(tables, (*heavy, np.zeros(len(heavy.qubits))), couplings)[:, 0]
        cosines, sines = (each[heavy.qubits, self._field_column] for each in tables)
        mean_H, to_cosines = products_of(cosines[None], heavy.starts)

        # A sweep of under five qubits has fewer patterns, and zeros in place of the others.
        shares = (
            0.5 ** (np.minimum(dealt.sizes, _GROUPS) - 1) / np.where(is_sampled, 1, needed)[owners]
        )
        excess = P - P0[owners, None]
        of_sweeps = shares * np.einsum("sp,sp->s", H, excess)
        values = np.zeros((count if is_sampled.any() else 1, masks.number))
        values += np.bincount(owners, of_sweeps, masks.number)
        drawn = is_sampled[owners]
        values[numbers[drawn], owners[drawn]] = of_sweeps[drawn]
        values[:, is_sampled] += P0[is_sampled] * mean_H

        def pull_back(cotangent: Floats) -> Floats:
            totals = cotangent.sum(axis=0)
            of_sweeps = totals[owners]
            of_sweeps[drawn] = cotangent[numbers[drawn], owners[drawn]]
            weighted = (shares * of_sweeps)[:, None] * H
            by_table = np.zeros(self._shape)
            _add_derivatives(tables, sweeps, couplings, weighted * P, by_table)
            _add_derivatives(tables, sweeps, fields, weighted * excess, by_table)
            by_cosines = to_cosines((totals * P0)[None, is_sampled])[0]
            np.add.at(by_table[:, self._field_column], heavy.qubits, -sines * by_cosines)
            return to_weights(by_table.take(self._places) + by_table.take(self._mirrors))

        return Draws(values, is_sampled, pull_back)


@compiled
def _deal(starts: Ints, qubits: Ints, numbers: Ints, is_random: Bools, state: Ints) -> Floats:
    """The signs of each sweep. Its qubit at position k is in the group k modulo 5.

    A random sweep's qubits are shuffled in place. In any other, the bits of its number are the
    signs of the qubits after the first five.
    """
    signs = np.ones(len(qubits))
    for sweep in range(len(numbers)):
        first = starts[sweep]
        for position in range(starts[sweep + 1] - first):
            entry = first + position
            if is_random[sweep]:
                bits = np.int64(random_bits(state) >> np.uint64(1))
                other = first + (bits >> 1) % (position + 1)
                qubits[entry], qubits[other] = qubits[other], qubits[entry]
                signs[entry] = 1 - 2 * (bits & 1)
            elif position >= _GROUPS:
                signs[entry] = 1 - 2 * (numbers[sweep] >> (position - _GROUPS) & 1)
    return signs


def _seconds(sweeps: Sweeps, columns: tuple[int, int]) -> float:
    return _SECONDS_PER_ENTRY * len(sweeps[1]) * (columns[1] - columns[0])


def _products(tables: Tables, sweeps: Sweeps, columns: tuple[int, int]) -> Floats:
    """The product of the cosines in this range of columns, (sweeps, patterns)."""
    products = np.zeros((len(sweeps[0]) - 1, _PATTERNS))

    def work(start: int, stop: int) -> None:
        _multiply(tables, sweeps, start, stop, columns[0], columns[1], products)

    threads.split(work, len(products), _seconds(sweeps, columns))
    return products


def _add_derivatives(
    tables: Tables, sweeps: Sweeps, columns: tuple[int, int], terms: Floats, by_table: Floats
) -> None:
    """Add the derivatives of Σ terms, each of which is a multiple of its pattern's product."""
    terms[np.abs(terms) < _NEGLIGIBLE] = 0
    first, last = columns

    def work(start: int, stop: int) -> None:
        _differentiate(tables, sweeps, first + LANES * start, first + LANES * stop, terms, by_table)

    threads.split(work, (last - first) // LANES, 2 * _seconds(sweeps, columns))


@inlined
def _add_angles(
    tables: Tables, sweeps: Sweeps, sweep: int, column: int, outside: Floats, c: Floats, s: Floats
) -> int:
    """Write cos and sin of Σ J_ij z_i for LANES columns and each pattern. Return their number.

    Columns within the mask get the angle 0. Every product is fused explicitly, since the derivative
    divides by these cosines, and needs the very bits that the value multiplied by.
    """
    cosines, sines = tables
    starts, qubits, signs = sweeps
    first, last = starts[sweep], starts[sweep + 1]
    keep = load(outside, column)
    patterns = 0
    for leader in range(first, min(first + _GROUPS, last)):
        place = qubits[leader] * cosines.shape[1] + column
        cosine = load(cosines, place)
        sine = load(sines, place) * signs[leader]
        for entry in range(leader + _GROUPS, last, _GROUPS):
            place = qubits[entry] * cosines.shape[1] + column
            u = load(cosines, place)
            v = load(sines, place) * signs[entry]
            cosine, sine = multiply_add(cosine, u, -sine * v), multiply_add(sine, u, cosine * v)
        cosine = multiply_add(cosine, keep, splat(1.0) - keep)
        sine = sine * keep
        if patterns == 0:
            store(c, 0, cosine)
            store(s, 0, sine)
        for place in range(0, patterns * LANES, LANES):
            u = load(c, place)
            v = load(s, place)
            store(c, place, multiply_add(-v, sine, u * cosine))
            store(s, place, multiply_add(u, sine, v * cosine))
            store(c, place + patterns * LANES, multiply_add(v, sine, u * cosine))
            store(s, place + patterns * LANES, multiply_add(-u, sine, v * cosine))
        patterns = max(2 * patterns, 1)
    return patterns


@compiled
def _multiply(
    tables: Tables, sweeps: Sweeps, start: int, stop: int, first: int, last: int, products: Floats
) -> None:
    starts, qubits, _ = sweeps
    outside = np.ones(tables[0].shape[1])
    c, s, partial = np.empty((3, _PATTERNS * LANES))
    for sweep in range(start, stop):
        for entry in range(starts[sweep], starts[sweep + 1]):
            outside[qubits[entry]] = 0.0
        patterns = 1 << (min(starts[sweep + 1] - starts[sweep], _GROUPS) - 1)
        for place in range(0, patterns * LANES, LANES):
            store(partial, place, splat(1.0))
        for column in range(first, last, LANES):
            _add_angles(tables, sweeps, sweep, column, outside, c, s)
            for place in range(0, patterns * LANES, LANES):
                store(partial, place, load(partial, place) * (load(c, place) + TINY))
        for pattern in range(patterns):
            product = 1.0
            for lane in range(LANES):
                product *= partial[pattern * LANES + lane]
            products[sweep, pattern] = product
        for entry in range(starts[sweep], starts[sweep + 1]):
            outside[qubits[entry]] = 1.0


@compiled
def _differentiate(
    tables: Tables, sweeps: Sweeps, first: int, last: int, terms: Floats, by_table: Floats
) -> None:
    starts, qubits, signs = sweeps
    outside = np.ones(by_table.shape[1])
    c, s = np.empty((2, _PATTERNS * LANES))
    for sweep in range(len(terms)):
        begin, end = starts[sweep], starts[sweep + 1]
        for entry in range(begin, end):
            outside[qubits[entry]] = 0.0
        for column in range(first, last, LANES):
            patterns = _add_angles(tables, sweeps, sweep, column, outside, c, s)
            for pattern in range(patterns):
                place = pattern * LANES
                store(s, place, load(s, place) * -terms[sweep, pattern] / (load(c, place) + TINY))
            # The last group's sign tells the upper half of the patterns from the lower.
            for leader in range(min(begin + _GROUPS, end) - 1, begin - 1, -1):
                patterns >>= 1
                slope = splat(0.0) if patterns else load(s, 0)
                for place in range(0, patterns * LANES, LANES):
                    lower = load(s, place)
                    upper = load(s, place + patterns * LANES)
                    slope = slope + (lower - upper)
                    store(s, place, lower + upper)
                for entry in range(leader, end, _GROUPS):
                    place = qubits[entry] * by_table.shape[1] + column
                    store(by_table, place, load(by_table, place) + slope * signs[entry])
        for entry in range(begin, end):
            outside[qubits[entry]] = 1.0
