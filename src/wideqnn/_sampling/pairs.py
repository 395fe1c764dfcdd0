"""Compiled loops for two places of a state, and for their 4 × 4 matrices.

The places have the masks a and b, and a is the low bit of a matrix's index. A matrix is
contiguous, so registers reach all its rows from a view of the first.
"""

import numpy as np

from wideqnn._arrays import Array, Floats
from wideqnn._backends.cpu.dense_layout import lane_signs
from wideqnn._backends.cpu.registers import filled, flipped, read, write
from wideqnn._backends.cpu.vector import LANES, total
from wideqnn._jit import hot, inlined

_DOUBLES = LANES // 2  # in a register. Each amplitude is a real and then an imaginary part.
_LOW = _DOUBLES // 2 - 1  # the places that lie within a register
TABLE_SIZE = 32 * _DOUBLES


@inlined
def _lanes_with(numbers: Floats, mask: int, bit: int) -> Array:
    """1 in the lanes where a place has this bit, else 0. A place outside the register counts as 0."""
    return lane_signs(numbers, 2 * (mask & _LOW)) * (0.5 - bit) + 0.5


@inlined
def _next_base(base: int, outer: int) -> int:
    """The next register in which the `outer` places are 0."""
    return ((base | outer | _LOW) + 1) & ~outer


@inlined
def _partner(numbers: Floats, base: int, mask: int) -> Array:
    """For each lane of a register, the amplitude whose index differs by the mask."""
    return flipped(read(numbers, 2 * (base | mask & ~_LOW)), 2 * (mask & _LOW))


@hot
def apply_matrix(state: Array, a: int, b: int, matrix: Array, table: Floats) -> None:
    """A place within a register gives each lane its own row of the matrix, which `table` holds."""
    numbers = state.view(np.float64)
    inner = int(a <= _LOW) + 2 * int(b <= _LOW)
    for row in range(4):
        own = row & inner
        lanes = _lanes_with(numbers, a, own & 1) * _lanes_with(numbers, b, own >> 1)
        for column in range(4):
            entry = matrix[row, column ^ own]
            at = (4 * (row ^ own) + column) * 2 * _DOUBLES
            real = lanes * entry.real
            imag = lanes * entry.imag
            if own:
                real = real + read(table, at)
                imag = imag + read(table, at + _DOUBLES)
            write(table, at, real)
            write(table, at + _DOUBLES, imag)
    signs = lane_signs(numbers, 1)
    outer = (a | b) & ~_LOW
    base = 0
    while base < len(state):
        v0 = read(numbers, 2 * base)
        v1 = _partner(numbers, base, a)
        v2 = _partner(numbers, base, b)
        v3 = _partner(numbers, base, a | b)
        for row in range(4):
            if not row & inner:
                at = 8 * row * _DOUBLES
                real = _combined(table, at, v0, v1, v2, v3)
                imag = _combined(table, at + _DOUBLES, v0, v1, v2, v3)
                target = base | a * (row & 1) | b * (row >> 1)
                write(numbers, 2 * target, real - signs * flipped(imag, 1))
        base = _next_base(base, outer)


@inlined
def _combined(table: Floats, at: int, v0: Array, v1: Array, v2: Array, v3: Array) -> Array:
    step = 2 * _DOUBLES
    return (
        read(table, at) * v0
        + read(table, at + step) * v1
        + read(table, at + 2 * step) * v2
        + read(table, at + 3 * step) * v3
    )


@hot
def reduce_state(state: Array, a: int, b: int, density: Array) -> None:
    """Write the density matrix of the two places."""
    numbers = state.view(np.float64)
    outer = (a | b) & ~_LOW
    lanes = _lanes_with(numbers, a, 0) * _lanes_with(numbers, b, 0)
    signed = lanes * lane_signs(numbers, 1)
    for row in range(4):
        for column in range(row + 1):
            real = imag = filled(numbers, 0.0)
            base = 0
            while base < len(state):
                u = _partner(numbers, base, a * (row & 1) | b * (row >> 1))
                v = _partner(numbers, base, a * (column & 1) | b * (column >> 1))
                real = real + u * v
                imag = imag + flipped(u, 1) * v
                base = _next_base(base, outer)
            density[row, column] = complex(total(real * lanes), total(imag * signed))
            density[column, row] = density[row, column].conjugate()


@hot
def weigh_bits(state: Array, mask: int) -> tuple[float, float]:
    """The squared lengths of the parts in which a place is 0 and 1."""
    numbers = state.view(np.float64)
    zero = one = filled(numbers, 0.0)
    base = 0
    while base < len(state):
        u = read(numbers, 2 * base)
        v = _partner(numbers, base, mask)
        zero = zero + u * u
        one = one + v * v
        base = _next_base(base, mask & ~_LOW)
    lanes = _lanes_with(numbers, mask, 0)
    return total(zero * lanes), total(one * lanes)


@inlined
def set_identity(matrix: Array, factor: float) -> None:
    for row in range(4):
        for column in range(4):
            matrix[row, column] = factor * (row == column)


@hot
def multiply(matrix: Array, keep: float, add: complex, operator: Array) -> None:
    """Replace the matrix by keep·matrix + add·operator·matrix."""
    numbers = matrix[0].view(np.float64)
    signs = lane_signs(numbers, 1)
    for at in range(0, 8, _DOUBLES):
        old = (
            read(numbers, at),
            read(numbers, at + 8),
            read(numbers, at + 16),
            read(numbers, at + 24),
        )
        for row in range(4):
            real = old[row] * keep
            imag = filled(numbers, 0.0)
            for inner in range(4):
                entry = add * operator[row, inner]
                real = real + old[inner] * entry.real
                imag = imag + old[inner] * entry.imag
            write(numbers, at + 8 * row, real - signs * flipped(imag, 1))


@hot
def factor_density(density: Array, root: Array) -> None:
    """Write a matrix R with RR† = density, by Cholesky's method with pivots. It uses `density` up."""
    set_identity(root, 0.0)
    trace = (density[0, 0] + density[1, 1] + density[2, 2] + density[3, 3]).real
    for column in range(4):
        pivot = 0
        for row in range(4):
            if density[row, row].real > density[pivot, pivot].real:
                pivot = row
        if density[pivot, pivot].real < 1e-14 * trace:
            return
        scale = 1 / np.sqrt(density[pivot, pivot].real)
        for row in range(4):
            root[row, column] = density[row, pivot] * scale
        for row in range(4):
            for other in range(4):
                density[row, other] -= root[row, column] * root[other, column].conjugate()


@inlined
def copy_matrix(source: Array, target: Array) -> None:
    for at in range(0, 32, _DOUBLES):
        write(target[0].view(np.float64), at, read(source[0].view(np.float64), at))


@inlined
def squared_length(matrix: Array) -> float:
    numbers = matrix[0].view(np.float64)
    sums = filled(numbers, 0.0)
    for at in range(0, 32, _DOUBLES):
        sums = sums + read(numbers, at) * read(numbers, at)
    return total(sums)
