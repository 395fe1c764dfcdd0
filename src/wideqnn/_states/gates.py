"""Applies the steps of a circuit to one state, given the rows of masks that `CircuitSteps` makes."""

import numpy as np

from wideqnn._arrays import Array, Ints
from wideqnn._backends.cpu.dense_layout import lane_signs
from wideqnn._backends.cpu.registers import filled, flipped, read, write
from wideqnn._backends.cpu.vector import LANES
from wideqnn._circuit.gates import Kind
from wideqnn._compile.bits import parity
from wideqnn._jit import hot, inlined, int64

COST_PER_AMPLITUDE = 9  # operations, for one step

_ROTATION = int(Kind.ROTATION)
_CONTROL = int(Kind.CONTROL)
_WIDTH = LANES // 4  # amplitudes in a register, each a real and then an imaginary part


@hot
def run(state: Array, masks: Ints, turns: Array, backward: bool) -> None:
    """Apply the steps in turn or, backward, undo them."""
    for position in range(len(masks)):
        row = masks[len(masks) - 1 - position if backward else position]
        if row[0] == _ROTATION:
            turn = turns[row[1]]
            add = complex(0.0, turn.imag if backward else -turn.imag)
            combine(state, row[2] | row[4], row[3] | row[5], turn.real, add)
        elif row[0] == _CONTROL:
            # One of the two Paulis is Z, and its qubit is the control.
            control, x, z = (row[3], row[4], row[5]) if row[2] == 0 else (row[5], row[2], row[3])
            _combine_vectors(state, x, z, 0.0, _phase_of(x, z), control)
        else:
            both = row[2] | row[4]
            for index in range(len(state)):
                if index & both == row[2]:
                    state[index], state[index ^ both] = state[index ^ both], state[index]


@hot
def apply_generator(state: Array, rotation: Ints, factor: float) -> None:
    """Multiply the state by `factor` and by the Pauli string of a rotation's row of masks."""
    x = rotation[2] | rotation[4]
    z = rotation[3] | rotation[5]
    combine(state, x, z, 0.0, complex(factor))


@inlined
def _phase_of(x: int, z: int) -> complex:
    """The factor in P = phase · Xˣ Zᶻ, which is i for each Y."""
    phase = 1.0 + 0.0j
    both = x & z
    while both:
        phase *= 1j
        both &= both - 1
    return phase


@hot
def combine(state: Array, x: int, z: int, keep: float, add: complex) -> None:
    """Replace the state by keep·state + add·P·state, for the Pauli string with these masks."""
    add *= _phase_of(x, z)
    if len(state) >= _WIDTH:
        _combine_vectors(state, x, z, keep, add, int64(0))
        return
    images = (state[0], state[1] * (1.0 - 2.0 * z))  # The state is that of a single qubit.
    state[0] = keep * state[0] + add * images[x]
    state[1] = keep * state[1] + add * images[1 - x]


@hot
def _combine_vectors(state: Array, x: int, z: int, keep: float, add: complex, control: int) -> None:
    """keep·state + add·XˣZᶻ·state, where the bit `control` is set, or everywhere if that is 0.

    `add` is real or imaginary. To multiply by i is to exchange neighbouring lanes, with a sign.
    """
    numbers = state.view(np.float64)
    is_imaginary = int(add.real == 0)
    size = (add.real - add.imag) * (1 - 2 * parity(x & z))
    low = _WIDTH - 1
    flip = 2 * (x & low) + is_imaginary
    idle = filled(numbers, 0.0)
    if control & low:
        idle = lane_signs(numbers, 2 * control) * 0.5 + 0.5
    acting = -idle + 1.0
    kept = idle + acting * keep
    added = acting * size * lane_signs(numbers, 2 * (z & low) + is_imaginary)
    x &= ~low
    control &= ~low
    if x == 0:
        for first in range(0, len(state), _WIDTH):
            if first & control == control:
                u = read(numbers, 2 * first)
                sign = 1.0 - 2.0 * parity(first & z)
                write(numbers, 2 * first, kept * u + added * sign * flipped(u, flip))
        return
    below = (x & -x) - 1
    back = added * (1.0 - 2.0 * parity(x & z))
    for pair in range(0, len(state) >> 1, _WIDTH):
        first = pair + (pair & ~below)
        if first & control == control:
            sign = 1.0 - 2.0 * parity(first & z)
            u = read(numbers, 2 * first)
            v = read(numbers, 2 * (first ^ x))
            write(numbers, 2 * first, kept * u + added * sign * flipped(v, flip))
            write(numbers, 2 * (first ^ x), kept * v + back * sign * flipped(u, flip))
