"""The two ends of a dense run: the start state, and the observable."""

import numpy as np

from wideqnn._arrays import Array, Floats, Ints
from wideqnn._backends.cpu.amplitudes import filled, lane_bits, read, read_flipped, twice, write
from wideqnn._backends.cpu.dense_gates import Arrays, Point, lane_mask, lane_signs, row_of
from wideqnn._backends.cpu.vector import LANES, splat, store
from wideqnn._compile.bits import parity
from wideqnn._compile.dense.frame import QUARTER_TURN, UNIT
from wideqnn._jit import hot, inlined, int64

STRIP = 256  # weights that are computed at a time


@hot
def halve_angles(rows: Floats, count: int) -> None:
    """Turn the first slots' (cos a, sin a) into ±(cos a/2, sin a/2); the sign is a global phase."""
    for row in range(2):
        store(rows, row_of(QUARTER_TURN) + row * LANES, splat(np.sqrt(0.5)))
        store(rows, row_of(UNIT) + row * LANES, splat(1.0 - row))
    for slot in range(count):
        pair = rows[row_of(slot) : row_of(slot + 1)]
        for lane in range(LANES):
            cos = pair[lane]
            sin = pair[LANES + lane]
            large = np.sqrt((1 + abs(cos)) / 2)
            small = sin / (2 * large)
            pair[lane], pair[LANES + lane] = (large, small) if cos >= 0 else (small, large)


@inlined
def places_of(state: Array, index: int) -> tuple[int, int]:
    """Where an amplitude's real and imaginary parts are stored."""
    half = 1 << lane_bits(state)
    real = 2 * index - (index & (half - 1))
    return real, real + half


@inlined
def set_amplitude(state: Array, index: int, amplitude: complex) -> None:
    real, imaginary = places_of(state, index)
    state[real] = amplitude.real
    state[imaginary] = amplitude.imag


@hot
def clear(state: Array, start: int, stop: int) -> None:
    for h in range(start, stop):
        write(state, h, filled(state, 0.0))


@hot
def prepare(
    preparations: Array,
    table: tuple[Floats, int, Ints, Ints],
    tile: tuple[Ints, Ints],
    lanes: Ints,
    first: int,
    count: int,
    pad: int,
    state: Array,
) -> None:
    """Write the start state of `count` points, from lane `first` on, into a cleared state."""
    pairs, half, base, extent = table
    factors, sources = tile
    support = 0
    for part in preparations:
        support |= ((1 << part.bits) - 1) << part.shift
    for lane in range(count):
        index = 0
        while True:
            amplitude = 1.0 + 0.0j
            for part in preparations:
                source = sources[part.slot]
                factor = factors[part.slot] + (index >> part.shift & (1 << part.bits) - 1)
                place = base[source] + factor * extent[source] + lanes[source, first + lane]
                amplitude *= complex(pairs[place], pairs[place + half] * (1 - 2 * part.conjugate))
            set_amplitude(state, (index << pad) + lane, amplitude)
            index = (index - support) & support
            if index == 0:
                break


@hot
def _weigh(factors: Array, point: Point, first: int, weights: Floats, product: Floats) -> None:
    """A group's weight at each of the elements from `first` on."""
    rows, lane, pad = point
    for start in range(0, len(weights), STRIP):
        strip = weights[start : start + STRIP]
        fresh = True
        for index in range(len(strip)):
            strip[index] = 0.0
        for factor in factors:
            mask = factor.z << pad
            a = factor.a
            b = factor.b * rows[row_of(factor.slot) + lane]
            for index in range(len(strip)):
                value = (a - b if parity(first + start + index & mask) else a + b) * (
                    1.0 if fresh else product[index]
                )
                product[index] = value
                strip[index] += value if factor.last else 0.0
            fresh = factor.last != 0


@hot
def observe(
    observable: tuple[Array, Array],
    point: Point,
    start: int,
    stop: int,
    arrays: Arrays,
    weights: Floats,
    kept: int,
    known: bool,
) -> None:
    """Set adjoint = O·state on vectors start:stop, and leave ⟨state, adjoint⟩ in the table.

    Group g's weights go to `weights[STRIP + g * kept:]`. If they are `known`, they are there already.
    """
    groups, factors = observable
    state, adjoint, _, table = arrays
    bits = lane_bits(state)
    clear(adjoint, start, stop)
    for index in range(len(groups)):
        group = groups[index]
        group_weights = weights[STRIP + index * kept :][: (stop - start) << bits]
        if not known:
            _weigh(factors[group.start : group.stop], point, start << bits, group_weights, weights)
        x = group.x << point[2]
        signs = lane_signs(state, int64(0), group.imaginary)
        flip = lane_mask(state, x, group.imaginary)
        for h in range(start, stop):
            weight = twice(state, group_weights, (h - start) << bits) * signs
            write(adjoint, h, read(adjoint, h) + weight * read_flipped(state, h ^ x >> bits, flip))
    value = filled(state, 0.0)
    for h in range(start, stop):
        value = value + read(state, h) * read(adjoint, h)
    write(table, 0, value)


@hot
def observe_density(
    observable: tuple[Array, Array],
    point: Point,
    qubits: int,
    matrix: Floats,
    adjoint: Floats,
    weights: Floats,
    scratch: Floats,
) -> float:
    """Add O's entries to a cleared adjoint, and return Tr Oρ."""
    groups, factors = observable
    value = 0.0
    for group in groups:
        _weigh(factors[group.start : group.stop], point, int64(0), weights[: 1 << qubits], scratch)
        for ket in range(1 << qubits):
            place = places_of(matrix, ket | (ket ^ group.x) << qubits)[group.imaginary]
            adjoint[place] += weights[ket]
            value += weights[ket] * matrix[place]
    return value
