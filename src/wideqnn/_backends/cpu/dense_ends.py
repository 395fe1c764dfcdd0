"""The two ends of a dense run: the start state, and the observable."""

import numpy as np

from wideqnn._arrays import Array, Floats, Ints
from wideqnn._backends.cpu.dense_layout import (
    Arrays,
    Point,
    lane_signs,
    place_mask,
    place_of,
    row_of,
)
from wideqnn._backends.cpu.registers import filled, flipped, lane_bits, read, read_for, write
from wideqnn._backends.cpu.vector import LANES, splat, store
from wideqnn._compile.bits import parity
from wideqnn._compile.dense.frame import QUARTER_TURN, UNIT
from wideqnn._jit import hot, inlined, int64, keep_loops_rolled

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
def amplitude_at(state: Array, index: int) -> complex:
    place = np.uint64(place_of(state, index))
    return complex(state[place], state[place + np.uint64(1 << lane_bits(state))])


@inlined
def set_amplitude(state: Array, index: int, amplitude: complex) -> None:
    place = np.uint64(place_of(state, index))
    state[place] = amplitude.real
    state[place + np.uint64(1 << lane_bits(state))] = amplitude.imag


@hot
def clear(state: Array, start: int, stop: int) -> None:
    """Set the registers start:stop to zero."""
    for register in range(start, stop):
        write(state, register << lane_bits(state), filled(state, 0.0))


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
    """A group's weight at each of the elements from `first` on, written a register at a time."""
    keep_loops_rolled()
    rows, lane, pad = point
    width = 1 << lane_bits(weights)
    for start in range(0, len(weights), STRIP):
        places = range(0, min(STRIP, len(weights) - start), width)
        for place in places:
            write(weights, start + place, filled(weights, 0.0))
        is_fresh = True
        for factor in factors:
            mask = factor.z << pad
            a = factor.a
            is_last = factor.last != 0
            signed = lane_signs(weights, mask) * (factor.b * rows[row_of(factor.slot) + lane])
            for place in places:
                value = signed * (1 - 2 * parity(first + start + place & mask)) + a
                if not is_fresh:
                    value = value * read(product, place)
                if is_last:
                    write(weights, start + place, read(weights, start + place) + value)
                else:
                    write(product, place, value)
            is_fresh = is_last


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
    width = 1 << bits
    clear(adjoint, 2 * start, 2 * stop)
    for index in range(len(groups)):
        group = groups[index]
        group_weights = weights[STRIP + index * kept :][: (stop - start) << bits]
        if not known:
            _weigh(factors[group.start : group.stop], point, start << bits, group_weights, weights)
        x = place_mask(state, group.x << point[2], group.imaginary)
        flip = x & (width - 1)
        for h in range(start, stop):
            weight = read_for(state, group_weights, (h - start) << bits)
            for part in range(2):
                here = (2 * h + part) * width
                image = weight * flipped(read(state, here ^ x ^ flip), flip)
                sign = -1.0 if group.imaginary and not part else 1.0
                write(adjoint, here, read(adjoint, here) + image * sign)
    real = imaginary = filled(state, 0.0)
    for here in range(2 * start * width, 2 * stop * width, 2 * width):
        real = real + read(state, here) * read(adjoint, here)
        imaginary = imaginary + read(state, here + width) * read(adjoint, here + width)
    write(table, 0, real + imaginary)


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
            place = place_mask(matrix, ket | (ket ^ group.x) << qubits, group.imaginary)
            adjoint[place] += weights[ket]
            value += weights[ket] * matrix[place]
    return value
