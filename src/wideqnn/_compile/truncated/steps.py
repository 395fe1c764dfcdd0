"""One term's light cone as the steps that its Pauli strings go through, the latest gate first."""

from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Array, Ints, owners_of, starts_of
from wideqnn._circuit.gates import Kind
from wideqnn._circuit.observables import PROJECTOR
from wideqnn._compile.engine import SLOT
from wideqnn._compile.factors import Source
from wideqnn._compile.pauli.tensors import FIRST_SLOT_ROW
from wideqnn._compile.paulis import Z
from wideqnn._compile.program import Program

MOST_PROJECTORS = 12  # in one term, which starts as two strings for each


class TermSteps(NamedTuple):
    """Step k acts with the Paulis starts[k]:starts[k + 1] on as many wires.

    A string is stored as bits: two for each wire, which hold its label, and 32 wires to a word.
    """

    kinds: Ints  # a rotation, a turn or a channel
    rows: Ints  # the first of the step's two coefficient rows, as `Graph` numbers them
    starts: Ints
    wires: Ints
    paulis: Ints
    num_wires: int
    # The term is the mean of these strings, (words, count), each with its sign.
    strings: Array
    signs: Ints


def can_truncate(shape: Array) -> bool:
    """Whether a cone starts from |0…0⟩ and its term is a sum of few enough strings."""
    is_projector = (shape["kind"] == Kind.TERM) & (shape["pauli"] >= PROJECTOR)
    return not (shape["kind"] == Kind.PREPARE).any() and is_projector.sum() <= MOST_PROJECTORS


def find_steps(program: Program, cone: Ints) -> tuple[TermSteps, Array]:
    """The steps of a cone, given as its operations in its shape's numbering, and their slots.

    The slots with derivatives come first. The last slot is the term's coefficient, unless that is 1.
    """
    latest_first = np.argsort(-cone)
    ops = program.ops.take(cone[latest_first])
    sources = program.source[cone[latest_first]]
    is_varying = sources <= Source.MIXED
    rank = np.where(is_varying, 0, np.where(ops.kinds == Kind.TERM, 2, 1))
    with_factor = np.flatnonzero(sources != Source.NONE)
    with_factor = with_factor[np.argsort(rank[with_factor], kind="stable")]
    slots = np.zeros(len(with_factor), SLOT)
    slots["op"] = latest_first[with_factor]
    slots["source"] = sources[with_factor]
    rows = np.zeros(len(cone), np.int64)
    rows[with_factor] = FIRST_SLOT_ROW + 2 * np.arange(len(slots))

    # Wires are numbered as they are met, so that like cones give equal steps.
    _, first_met, wires = np.unique(ops.wires, return_index=True, return_inverse=True)
    wires = np.argsort(np.argsort(first_met))[wires]
    term = slice(0, ops.starts[1])
    strings, signs = _term_strings(wires[term], ops.paulis[term], len(first_met))

    # A controlled Pauli is a quarter turn back about both Paulis, and one forward about each.
    is_control = ops.kinds == Kind.CONTROL
    owners = owners_of(ops.starts)
    first_step = starts_of(1 + 2 * is_control)
    controlled = np.flatnonzero(is_control[owners])
    alone = first_step[owners[controlled]] + 1 + controlled - ops.starts[owners[controlled]]
    step_of_piece = np.concatenate([first_step[owners], alone])
    pieces = np.concatenate([np.arange(len(owners)), controlled])
    pieces = pieces[np.argsort(step_of_piece, kind="stable")][term.stop :]
    kinds = np.repeat(np.where(is_control, Kind.QUARTER_TURN, ops.kinds), 1 + 2 * is_control)
    kinds[first_step[:-1][is_control]] = Kind.THREE_QUARTER_TURN
    steps = TermSteps(
        kinds[1:].astype(np.int64),
        np.repeat(rows, 1 + 2 * is_control)[1:],
        starts_of(np.bincount(step_of_piece)[1:]),
        wires[pieces].astype(np.int64),
        ops.paulis[pieces].astype(np.int64),
        len(first_met),
        strings,
        signs,
    )
    return steps, slots


def _term_strings(wires: Ints, letters: Ints, num_wires: int) -> tuple[Array, Ints]:
    """A projector on 0 or 1 is the mean of I and ±Z."""
    strings = np.zeros((-(-num_wires // 32), 1), np.uint64)
    signs = np.ones(1, np.int64)
    for wire, letter in zip(wires.tolist(), letters.tolist(), strict=True):
        placed = strings.copy()
        placed[wire >> 5] |= np.uint64((letter if letter < PROJECTOR else Z) << 2 * (wire & 31))
        if letter < PROJECTOR:
            strings = placed
        else:
            strings = np.hstack([strings, placed])
            signs = np.concatenate([signs, signs * (-1) ** (letter - PROJECTOR)])
    return strings, signs
