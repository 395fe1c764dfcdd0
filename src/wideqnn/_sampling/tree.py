"""Runs instructions for many shots, which share a state until their outcomes differ.

A *branch* is some shots with one state. At a measurement or a block with noise, each shot gets a
*path*: its bit, or its choice of Kraus operators. Shots whose paths differ part there. The smaller
branch runs first, so at most log₂(shots) states wait.

Each random number is a function of the key, the shot and the instruction. So a shot's outcome does
not depend on which others run with it.
"""

from typing import Any, NamedTuple

import numpy as np

from wideqnn._arrays import Array, Floats, Ints
from wideqnn._jit import hot, inlined, int64
from wideqnn._sampling.draws import bisect, uniform
from wideqnn._sampling.instructions import NO_ANGLE, Code
from wideqnn._sampling.pairs import (
    apply_matrix,
    copy_matrix,
    factor_density,
    multiply,
    reduce_state,
    set_identity,
    squared_length,
    weigh_bits,
)
from wideqnn._states.gates import combine

# The shots start:stop of `Shots.order` are at instruction `row`, with their state at `offset`.
BRANCH = np.dtype([(name, np.int64) for name in ("row", "start", "stop", "offset", "has_paths")])
LEAST_SIZE = 4  # amplitudes, to which a state is padded with zeros
_JOIN, _BLOCK, _ROTATE, _MEASURE, _DRAW = map(int, Code)
_AMPLITUDES_PER_CALL = 1 << 28  # about a tenth of a second, after which Ctrl-C gets its chance
_ROW_IN_AMPLITUDES = 64


class Point(NamedTuple):
    """The instructions, with what depends on the weights and inputs."""

    rows: Array
    steps: Array
    operators: Array
    wires: Ints
    turns: Array  # exp(i·angle/2)
    amplitudes: Array
    products: Array  # of each block, along its likeliest path
    key: int


class Shots(NamedTuple):
    """The working arrays of some shots, of which the first has the number `first`."""

    first: int
    bits: Array  # (wires, shots)
    order: Ints
    paths: Ints
    weights: Floats  # the squared length that each shot's path leaves the state with
    branches: Array
    states: Array
    matrices: Array  # three, of 4 × 4
    table: Floats


@hot
def multiply_blocks(point: Point) -> None:
    for row in point.rows:
        if row.code == _BLOCK:
            _multiply_path(point, row, int64(0), 1.0, point.products[row.number])


@hot
def _multiply_path(point: Point, row: Any, path: int, factor: float, product: Array) -> None:
    set_identity(product, factor)
    for step in point.steps[row.start : row.stop]:
        _take_step(point, step, path % step.count, product)
        path //= step.count


@inlined
def _take_step(point: Point, step: Any, choice: int, matrix: Array) -> None:
    operator = point.operators[step.operator + choice]
    if step.angle == NO_ANGLE:
        multiply(matrix, 0.0, 1.0 + 0j, operator)
    else:
        turn = point.turns[step.angle]
        multiply(matrix, turn.real, complex(0.0, -turn.imag), operator)


@hot
def advance(point: Point, shots: Shots, depth: int) -> int:
    """Run the last of the `depth` branches, and so on for a while. Returns how many are left."""
    work = 0
    while depth and work < _AMPLITUDES_PER_CALL:
        branch = shots.branches[depth - 1]
        row = point.rows[branch.row]
        state = shots.states[branch.offset : branch.offset + max(row.size, LEAST_SIZE)]
        members = shots.order[branch.start : branch.stop]
        work += len(state) + len(members) + _ROW_IN_AMPLITUDES
        path = int64(0)
        if row.code == _MEASURE or row.chance > 0:
            if not branch.has_paths:
                _draw_paths(point, shots, branch.row, state, members)
            alike = _gather_alike(members, shots.paths)
            if alike < len(members):
                _part(shots, depth, alike, len(state))
                depth += 1
                continue
            branch.has_paths = False
            path = shots.paths[members[0]]
        if row.code == _BLOCK:
            matrix = point.products[row.number]
            if row.chance > 0 and (path or shots.weights[members[0]] != 1):
                matrix = shots.matrices[0]
                _multiply_path(point, row, path, 1 / np.sqrt(shots.weights[members[0]]), matrix)
            apply_matrix(state, row.a, row.b, matrix, shots.table)
        elif row.code == _MEASURE:
            _collapse(shots, row, state, members)
        elif row.code == _ROTATE:
            turn = point.turns[row.number]
            for wire in point.wires[row.start : row.stop]:
                turn = turn.conjugate() if shots.bits[wire, members[0]] else turn
            combine(state, row.a, row.b, turn.real, complex(0.0, -turn.imag))
        elif row.code == _JOIN:
            _join(shots.states[branch.offset :], row.size, point.amplitudes[row.start : row.stop])
        else:
            _draw_all(point, shots, branch.row, state, members)
            depth -= 1
        branch.row += 1
    return depth


@inlined
def _draw_paths(point: Point, shots: Shots, number: int, state: Array, members: Ints) -> None:
    row = point.rows[number]
    if row.code == _MEASURE:
        zero, one = weigh_bits(state, row.a)
        for shot in members:
            is_one = uniform(point.key, shots.first + shot, number) * (zero + one) < one
            shots.paths[shot] = is_one
            shots.weights[shot] = one if is_one else zero
        return
    # Other paths are at most as likely as `chance`, so most shots need no look at the state.
    is_reduced = False
    for shot in members:
        shots.paths[shot] = 0
        shots.weights[shot] = 1.0
        level = uniform(point.key, shots.first + shot, number)
        if level < row.chance:
            if not is_reduced:
                reduce_state(state, row.a, row.b, shots.matrices[1])
                factor_density(shots.matrices[1], shots.matrices[0])
                is_reduced = True
            shots.paths[shot], shots.weights[shot] = _walk(point, row, shots.matrices, level)


@hot
def _walk(point: Point, row: Any, matrices: Array, level: float) -> tuple[int, float]:
    """The path through a block at which the paths' summed chances pass the level, and its weight.

    `matrices[0]` is a root of the places' density matrix. The likeliest path comes last.
    """
    root = matrices[1]
    trial = matrices[2]
    copy_matrix(matrices[0], root)
    level *= squared_length(root)
    path = 0
    unit = 1
    for step in point.steps[row.start : row.stop]:
        choice = int64(0)
        for rare in range(1, step.count):
            copy_matrix(root, trial)
            _take_step(point, step, rare, trial)
            weight = squared_length(trial)
            if level < weight:
                choice = rare
                break
            level -= weight
        _take_step(point, step, choice, root)
        path += choice * unit
        unit *= step.count
    return path, squared_length(root)


@inlined
def _gather_alike(members: Ints, paths: Ints) -> int:
    """Move the shots that have the first one's path to the front, and count them."""
    path = paths[members[0]]
    alike = 1
    for index in range(1, len(members)):
        shot = members[index]
        members[index] = members[alike]
        members[alike] = shot
        alike += paths[shot] == path
    return alike


@inlined
def _part(shots: Shots, depth: int, alike: int, size: int) -> None:
    """Cut the last branch after `alike` shots. The smaller side gets a copy of the state."""
    old = shots.branches[depth - 1]
    new = shots.branches[depth]
    middle = old.start + alike
    if 2 * alike < old.stop - old.start:
        new.start, new.stop, old.start = old.start, middle, middle
    else:
        new.start, new.stop, old.stop = middle, old.stop, middle
    new.row = old.row
    new.offset = old.offset + size
    new.has_paths = old.has_paths = True
    _scale(shots.states[old.offset : new.offset], 1.0 + 0j, shots.states[new.offset :])


@inlined
def _collapse(shots: Shots, row: Any, state: Array, members: Ints) -> None:
    bit = shots.paths[members[0]]
    for shot in members:
        shots.bits[row.number, shot] = bit
    scale = 1 / np.sqrt(shots.weights[members[0]])
    matrix = shots.matrices[0]
    highest = row.size >> 1
    set_identity(matrix, 0.0)
    matrix[0, bit] = scale
    matrix[2 if row.a == highest else 1, 2 + bit] = scale
    apply_matrix(state, row.a, 1 if row.a == highest else highest, matrix, shots.table)


@inlined
def _join(state: Array, size: int, amplitudes: Array) -> None:
    if size == 1:
        for index in range(LEAST_SIZE):
            state[index] = index == 0
    for index in range(len(amplitudes) - 1, -1, -1):
        if index or amplitudes[index] != 1:
            _scale(state[:size], amplitudes[index], state[index * size :])


@hot
def _scale(source: Array, factor: complex, target: Array) -> None:
    for index in range(len(source)):
        target[index] = factor * source[index]


@inlined
def _draw_all(point: Point, shots: Shots, number: int, state: Array, members: Ints) -> None:
    row = point.rows[number]
    totals = state.view(np.float64)[: row.size]
    total = 0.0
    for index in range(row.size):
        total += state[index].real ** 2 + state[index].imag ** 2
        totals[index] = total
    for shot in members:
        outcome = bisect(totals, total * uniform(point.key, shots.first + shot, number))
        for place, wire in enumerate(point.wires[row.start : row.stop]):
            shots.bits[wire, shot] = outcome >> place & 1
