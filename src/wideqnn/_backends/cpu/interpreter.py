"""Runs tapes on vectors of LANES points, forward and in reverse."""

import numpy as np

from wideqnn._arrays import Array, Floats
from wideqnn._backends.cpu.tape import MIX, NO_SLOT, ROTATE
from wideqnn._backends.cpu.vector import LANES, load, splat, store
from wideqnn._compile.pauli.tensors import FIRST_SLOT_ROW, FIXED_ROWS
from wideqnn._jit import hot, inlined


@inlined
def set_fixed_rows(rows: Floats) -> None:
    for row in range(FIRST_SLOT_ROW):
        store(rows, row * LANES, splat(FIXED_ROWS[row]))


@inlined
def _slope(rows: Floats, row: int) -> Floats:
    """A coefficient row's derivative, by the rule that `Graph` states."""
    return load(rows, row ^ LANES) * splat(1.0 if row & LANES else -1.0)


@hot
def forward(
    segments: Array, instructions: Array, rows: Floats, values: Floats, saved: Floats, save: bool
) -> int:
    """Run a tape. With `save`, keep each varying result's derivative; return how much was kept."""
    store(values, 0, splat(1.0))
    top = 0
    for index in range(len(segments)):
        segment = segments[index]
        a = load(rows, segment.a)
        b = load(rows, segment.b) * splat(segment.sign)
        varies = save and segment.slot != NO_SLOT
        if segment.kind == ROTATE:
            for n in range(segment.start, segment.stop):
                op = instructions[n]
                u = load(values, op.i)
                v = load(values, op.j)
                first = a * u + b * v
                second = a * v - b * u
                store(values, op.k, first)
                store(values, op.l, second)
                if varies:
                    store(saved, top, first)
                    store(saved, top + LANES, second)
                    top += 2 * LANES
        elif segment.kind == MIX and varies:
            da = _slope(rows, segment.a)
            db = _slope(rows, segment.b) * splat(segment.sign)
            for n in range(segment.start, segment.stop):
                op = instructions[n]
                u = load(values, op.i)
                v = load(values, op.j)
                store(values, op.k, a * u + b * v)
                store(saved, top, da * u + db * v)
                top += LANES
        elif segment.kind == MIX:
            for n in range(segment.start, segment.stop):
                op = instructions[n]
                store(values, op.k, a * load(values, op.i) + b * load(values, op.j))
        else:
            da = _slope(rows, segment.a)
            for n in range(segment.start, segment.stop):
                op = instructions[n]
                u = load(values, op.i)
                store(values, op.k, a * u)
                if varies:
                    store(saved, top, da * u)
                    top += LANES
    return top


@hot
def reverse(
    segments: Array,
    instructions: Array,
    rows: Floats,
    adjoints: Floats,
    saved: Floats,
    top: int,
    slopes: Floats,
) -> None:
    """Add each slot's derivative to `slopes`. `adjoints` is zero but for the result's register."""
    zero = splat(0.0)
    for index in range(len(segments) - 1, -1, -1):
        segment = segments[index]
        a = load(rows, segment.a)
        b = load(rows, segment.b) * splat(segment.sign)
        varies = segment.slot != NO_SLOT
        slope = zero
        count = segment.stop - segment.start
        if segment.kind == ROTATE:
            for back in range(count):
                op = instructions[np.uint64(segment.stop - 1 - back)]
                first = load(adjoints, op.k)
                second = load(adjoints, op.l)
                if varies:
                    top -= 2 * LANES
                    slope = slope + (first * load(saved, top + LANES) - second * load(saved, top))
                if op.k == op.i and op.l == op.j:
                    store(adjoints, op.i, a * first - b * second)
                    store(adjoints, op.j, a * second + b * first)
                else:
                    store(adjoints, op.k, zero)
                    store(adjoints, op.l, zero)
                    store(adjoints, op.i, load(adjoints, op.i) + a * first - b * second)
                    store(adjoints, op.j, load(adjoints, op.j) + a * second + b * first)
        else:
            for back in range(count):
                op = instructions[np.uint64(segment.stop - 1 - back)]
                adjoint = load(adjoints, op.k)
                if varies:
                    top -= LANES
                    slope = slope + adjoint * load(saved, top)
                store(adjoints, op.k, zero)
                store(adjoints, op.i, load(adjoints, op.i) + a * adjoint)
                if segment.kind == MIX:
                    store(adjoints, op.j, load(adjoints, op.j) + b * adjoint)
        if varies:
            store(slopes, segment.slot * LANES, load(slopes, segment.slot * LANES) + slope)
