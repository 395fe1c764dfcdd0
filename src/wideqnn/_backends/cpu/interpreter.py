"""Runs tapes on vectors of LANES points, forward and in reverse.

`printing.py` writes machine code with the same roundings in the same order. For that to hold, a
product is added only through `multiply_add`.
"""

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._backends.cpu.tape import FORK, MIX, NO_SLOT, ONE, ROTATE, ZERO, Tape
from wideqnn._backends.cpu.vector import LANES, load, multiply_add, splat, store
from wideqnn._compile.pauli.tensors import FIRST_SLOT_ROW, FIXED_ROWS
from wideqnn._jit import hot, inlined


@inlined
def set_fixed_rows(rows: Floats) -> None:
    for row in range(FIRST_SLOT_ROW):
        store(rows, row * LANES, splat(FIXED_ROWS[row]))


@hot
def run_tape(tape: Tape, rows: Floats, registers: Floats, value: Floats, slopes: Floats) -> None:
    """Write one vector to `value`, and one for each differentiated slot to `slopes`."""
    segments, instructions, backward, _, result, sign, differentiated = tape
    zero = splat(0.0)
    store(registers, ONE, splat(1.0))
    for index in range(len(segments)):
        segment = segments[index]
        a = load(rows, segment.a)
        if segment.kind == ROTATE:
            b = load(rows, segment.b)
            for n in range(segment.start, segment.stop):
                op = instructions[n]
                u = load(registers, op.i)
                v = load(registers, op.j)
                store(registers, op.k, multiply_add(a, u, b * v))
                store(registers, op.l, multiply_add(-b, u, a * v))
        elif segment.kind == MIX:
            b = load(rows, segment.b) * splat(segment.sign)
            for n in range(segment.start, segment.stop):
                op = instructions[n]
                mixed = multiply_add(a, load(registers, op.i), b * load(registers, op.j))
                store(registers, op.k, mixed)
        elif segment.kind == FORK:
            b = load(rows, segment.b)
            for n in range(segment.start, segment.stop):
                op = instructions[n]
                u = load(registers, op.i)
                store(registers, op.k, a * u)
                store(registers, op.l, b * u)
        else:
            for n in range(segment.start, segment.stop):
                op = instructions[n]
                store(registers, op.k, a * load(registers, op.i))
    store(value, 0, load(registers, result) * splat(sign))
    if not differentiated:
        return

    for slot in range(differentiated):
        store(slopes, slot * LANES, zero)
    store(registers, ZERO, zero)
    store(registers, result, splat(sign))
    for index in range(len(segments) - 1, -1, -1):
        segment = segments[np.uint64(index)]
        a = load(rows, segment.a)
        varies = segment.slot != NO_SLOT
        by_a = by_b = zero  # the adjoints of the two coefficients
        if segment.kind == ROTATE:
            b = load(rows, segment.b)
            for n in range(segment.stop - 1, segment.start - 1, -1):
                op = backward[np.uint64(n)]
                first_adjoint = load(registers, op.k)
                second_adjoint = load(registers, op.l)
                of_u = multiply_add(-b, second_adjoint, a * first_adjoint)
                of_v = multiply_add(b, first_adjoint, a * second_adjoint)
                if varies:  # a plane rotation's derivative is a quarter turn of its operands
                    by_a = multiply_add(of_u, load(registers, op.v), by_a)
                    by_b = multiply_add(of_v, load(registers, op.u), by_b)
                store(registers, op.i, load(registers, op.i_so_far) + of_u)
                store(registers, op.j, load(registers, op.j_so_far) + of_v)
            if varies:
                store(slopes, segment.slot, load(slopes, segment.slot) + (by_a - by_b))
        elif segment.kind == MIX:
            b = load(rows, segment.b) * splat(segment.sign)
            for n in range(segment.stop - 1, segment.start - 1, -1):
                op = backward[np.uint64(n)]
                adjoint = load(registers, op.k)
                if varies:
                    by_a = multiply_add(adjoint, load(registers, op.u), by_a)
                    by_b = multiply_add(adjoint, load(registers, op.v), by_b)
                store(registers, op.i, multiply_add(a, adjoint, load(registers, op.i_so_far)))
                store(registers, op.j, multiply_add(b, adjoint, load(registers, op.j_so_far)))
            if varies:
                slope = multiply_add(_slope(rows, segment.a), by_a, load(slopes, segment.slot))
                of_b = _slope(rows, segment.b) * splat(segment.sign)
                store(slopes, segment.slot, multiply_add(of_b, by_b, slope))
        elif segment.kind == FORK:
            b = load(rows, segment.b)
            for n in range(segment.stop - 1, segment.start - 1, -1):
                op = backward[np.uint64(n)]
                first_adjoint = load(registers, op.k)
                second_adjoint = load(registers, op.l)
                if varies:
                    u = load(registers, op.u)
                    by_a = multiply_add(first_adjoint, u, by_a)
                    by_b = multiply_add(second_adjoint, u, by_b)
                so_far = multiply_add(a, first_adjoint, load(registers, op.i_so_far))
                store(registers, op.i, multiply_add(b, second_adjoint, so_far))
            if varies:
                slope = multiply_add(-b, by_a, load(slopes, segment.slot))
                store(slopes, segment.slot, multiply_add(a, by_b, slope))
        else:
            for n in range(segment.stop - 1, segment.start - 1, -1):
                op = backward[np.uint64(n)]
                adjoint = load(registers, op.k)
                if varies:
                    by_a = multiply_add(adjoint, load(registers, op.u), by_a)
                store(registers, op.i, multiply_add(a, adjoint, load(registers, op.i_so_far)))
            if varies:
                slope = multiply_add(_slope(rows, segment.a), by_a, load(slopes, segment.slot))
                store(slopes, segment.slot, slope)


@inlined
def _slope(rows: Floats, row: int) -> Floats:
    """A coefficient row's derivative, by the rule that `Graph` states."""
    return load(rows, row ^ LANES) * splat(1.0 if row & LANES else -1.0)
