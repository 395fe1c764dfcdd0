"""Parity checks: strings that tell early which paths can no longer reach the result.

A string ends in a nonzero value only if it commutes with every Z of the start state. And the two
strings of a pair must agree on whether they commute with the generator of each uniform weight.
Carried forward in time, such conditions form a linear space of strings. A gate that may or may not
apply its generator removes one dimension of that space, as one of its two branches can always meet
that condition. The removed string is the gate's parity check. Going backward, only the branch that
commutes with it can reach the result.
"""

from enum import IntEnum

import numpy as np

from wideqnn._arrays import Array, Ints
from wideqnn._circuit.gates import Kind
from wideqnn._compile.paulis import Z, control_changes
from wideqnn._jit import compiled, hot, inlined, int64
from wideqnn._kernels.paths.strings import Strings, anticommuting_with


class Effect(IntEnum):
    """What a step does to the space of conditions."""

    NONE = 0
    CLIFFORD = 1
    BRANCHES = 2
    DEMANDS = 3  # its generator becomes a condition


def find_parity_checks(gates: Strings, kinds: Ints, effects: Ints, wires: int) -> Strings:
    """The parity check of each step, which is empty if it has none. Steps are listed latest first."""
    basis = np.zeros((2 * wires, wires), np.uint8)
    basis[np.arange(2 * wires), np.tile(np.arange(wires), 2)] = np.repeat([Z, 1], wires)
    duals = np.roll(basis, wires, axis=0)
    is_condition = np.arange(2 * wires) < wires
    counts = np.zeros(len(kinds), np.int64)
    pieces = _find(gates, kinds, effects.astype(np.int64), basis, duals, is_condition, counts)
    starts = np.append(0, np.cumsum(counts))
    pieces = pieces[::-1]
    return Strings(starts, pieces >> 2, pieces & 3)


@compiled
def _find(
    gates: Strings,
    kinds: Ints,
    effects: Ints,
    basis: Array,
    duals: Array,
    is_condition: Array,
    counts: Ints,
) -> Ints:
    """The Paulis of all the checks, with the number for each step in `counts`.

    `basis` spans all strings, and `duals[k]` anticommutes with `basis[k]` and with no other.
    """
    pieces = [int64(0) for _ in range(0)]
    involved = np.empty(len(basis), np.int64)
    for step in range(len(kinds) - 1, -1, -1):
        if effects[step] == Effect.CLIFFORD:
            _conjugate(basis, gates, kinds[step], step)
            _conjugate(duals, gates, kinds[step], step)
        elif effects[step] == Effect.DEMANDS:
            _add(basis, duals, is_condition, gates, step, involved)
        elif effects[step] == Effect.BRANCHES:
            removed = _remove(basis, duals, is_condition, gates, step, involved)
            for wire in range(basis.shape[1] if removed >= 0 else 0):
                if basis[removed, wire]:
                    pieces.append(4 * wire + int64(basis[removed, wire]))
                    counts[step] += 1
    return np.array(pieces)


@inlined
def _size(strings: Array, row: int) -> int:
    size = 0
    for wire in range(strings.shape[1]):
        size += strings[row, wire] != 0
    return size


@inlined
def _multiply(strings: Array, row: int, by: int) -> None:
    for wire in range(strings.shape[1]):
        strings[row, wire] ^= strings[by, wire]


@hot
def _conjugate(strings: Array, gates: Strings, kind: int, step: int) -> None:
    """Apply a controlled Pauli or a quarter turn to every row, up to signs."""
    first = gates.starts[step]
    for row in range(len(strings)):
        if kind == Kind.CONTROL:
            a = gates.wires[first]
            b = gates.wires[first + 1]
            on_a, on_b = control_changes(
                int64(strings[row, a]),
                int64(strings[row, b]),
                gates.paulis[first],
                gates.paulis[first + 1],
            )
            strings[row, a] ^= on_a
            strings[row, b] ^= on_b
        elif anticommuting_with(strings, row, gates, step):
            for piece in range(first, gates.starts[step + 1]):
                strings[row, gates.wires[piece]] ^= gates.paulis[piece]


@hot
def _remove(
    basis: Array, duals: Array, is_condition: Array, gates: Strings, step: int, involved: Ints
) -> int:
    """Keep the conditions that commute with the generator. Return the row that left, or -1."""
    count = 0
    shortest = -1
    for row in range(len(basis)):
        if is_condition[row] and anticommuting_with(basis, row, gates, step):
            involved[count] = row
            count += 1
            if shortest < 0 or _size(basis, row) < _size(basis, shortest):
                shortest = row
    for index in range(count):
        if involved[index] != shortest:
            _multiply(basis, involved[index], shortest)
            _multiply(duals, shortest, involved[index])
    if count:
        is_condition[shortest] = False
    return shortest


@hot
def _add(
    basis: Array, duals: Array, is_condition: Array, gates: Strings, step: int, involved: Ints
) -> None:
    """Put the generator into the basis as a condition, in place of a long row that is none yet."""
    count = 0
    replaced = 0
    best = -1
    for row in range(len(basis)):
        if anticommuting_with(duals, row, gates, step):
            involved[count] = row
            count += 1
            merit = _size(basis, row) + (0 if is_condition[row] else basis.shape[1])
            if merit > best:
                best = merit
                replaced = row
    for index in range(count):
        if involved[index] != replaced:
            _multiply(basis, replaced, involved[index])
            _multiply(duals, involved[index], replaced)
    is_condition[replaced] = True
