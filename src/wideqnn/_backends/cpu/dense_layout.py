"""How a dense state and its gates' coefficients lie in memory.

A state is a row of *vectors*: a register of real parts, then one of their imaginary parts. The lanes
are several points (`pad` is the lane bits), or the lowest qubits of one point (`pad` is 0).
"""

from typing import Any

import numpy as np

from wideqnn._arrays import Array, Floats, Ints
from wideqnn._backends.cpu.executable import Allocator
from wideqnn._backends.cpu.registers import filled, lane_bits, read_for
from wideqnn._backends.cpu.vector import LANES
from wideqnn._backends.cpu.workspace import Workspace
from wideqnn._compile.bits import parity
from wideqnn._compile.dense.records import MOST_DIAGONALS
from wideqnn._compile.pauli.tensors import FIRST_SLOT_ROW
from wideqnn._jit import inlined

# Doubles, of the scratch for the gates at hand. Two groups of diagonal ones take most.
TABLE_SIZE = (3 << MOST_DIAGONALS) * LANES
STEPS_EACH = 64
STEPS_SHAPE = (3 * STEPS_EACH,)
_SHIFT = 272

_SIGNS = np.array(
    [(-1.0) ** (mask & lane).bit_count() for mask in range(LANES) for lane in range(LANES)]
)

# Where the coefficients are, and how lanes are used: (rows, first lane, pad).
Point = tuple[Floats, int, int]
# The state, its adjoint or else an empty array, a register for each slope, and the table.
Arrays = tuple[Array, Array, Array, Array]


def adjoint_scratch(
    workspace: Workspace | Allocator, name: str, doubles: int, dtype: type[np.floating]
) -> Array:
    """It is shifted, since a load waits for any store to the same place in another page."""
    return workspace.array(name, doubles + _SHIFT, dtype)[_SHIFT:]


def new_steps() -> Ints:
    """Room for three lists of steps. In a loop over n, an index changes by steps[lowest_bit(n)]."""
    return np.empty(STEPS_SHAPE, np.int64)


@inlined
def row_of(slot: int) -> int:
    return (FIRST_SLOT_ROW + 2 * slot) * LANES


@inlined
def coefficient(state: Array, point: Point, row: int) -> Array:
    rows, lane, pad = point
    return read_for(state, rows, row + lane) if pad else filled(state, rows[row + lane])


@inlined
def lane_signs(state: Array, mask: int) -> Array:
    """(-1)^(mask·lane)."""
    return read_for(state, _SIGNS, (mask & (LANES - 1)) * LANES)


@inlined
def outer_sign(gate: Any, base: int) -> float:
    """A gate's sign in the block whose first amplitude has the index `base`."""
    return gate.sign * (1 - 2 * parity(gate.whole_z & base))


@inlined
def place_of(state: Array, index: int) -> int:
    """Where an amplitude's real part is stored. Its imaginary part is one register further on."""
    return 2 * index - (index & ((1 << lane_bits(state)) - 1))


@inlined
def place_mask(state: Array, mask: int, imaginary: int) -> int:
    """A mask on amplitudes as one on their places, with the bit that tells imaginary from real."""
    return place_of(state, mask) | imaginary << lane_bits(state)
