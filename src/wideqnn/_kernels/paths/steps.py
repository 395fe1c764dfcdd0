"""A light cone as the steps that pairs of strings go through, latest first."""

from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Bools, Ints, owners_of, starts_of
from wideqnn._circuit.gates import Kind
from wideqnn._circuit.observables import PROJECTOR
from wideqnn._compile.factors import Source
from wideqnn._compile.ops import Ops
from wideqnn._compile.paulis import Z
from wideqnn._compile.program import Program
from wideqnn._jit import compiled
from wideqnn._kernels.paths.coefficients import (
    FLIP,
    MISS,
    PROJECTOR_TABLE,
    STAY,
    Coefficients,
    Transition,
)
from wideqnn._kernels.paths.parity_checks import Effect, find_parity_checks
from wideqnn._kernels.paths.strings import Strings

_CLIFFORDS = (Kind.CONTROL, Kind.QUARTER_TURN, Kind.THREE_QUARTER_TURN)


class PairSteps(NamedTuple):
    """A projector of a term is a step of the kind TERM, which turns I into (I ± Z) / 2."""

    kinds: Ints
    gates: Strings
    tables: Ints  # of coefficients
    places: Ints  # of each step's operation in the cone's list
    data_factors: Ints  # of a data gate, else -1
    ends_run: Bools  # whether the next step acts on other wires
    last_steps: Ints  # of each wire
    string_checks: Strings  # each string must commute with it after the step
    pair_checks: Strings  # likewise, for the product of a pair's two strings


def make_steps(program: Program, coefficients: Coefficients, cone: Ints) -> tuple[PairSteps, Ops]:
    """The steps of a cone's operations, and those operations on wires numbered from 0."""
    ops = program.ops.take(cone)
    used, wires = np.unique(ops.wires, return_inverse=True)
    ops = ops._replace(wires=wires, paulis=ops.paulis.astype(np.int64))

    latest_first = np.argsort(-cone)
    places = latest_first[ops.kinds[latest_first] != Kind.TERM]
    places = places[_in_runs(ops.take(places), len(used))]
    acting = ops.take(places)
    projectors = np.flatnonzero(ops.paulis >= PROJECTOR)
    count = len(projectors)

    sizes = np.append(np.ones(count, np.int64), np.diff(acting.starts))
    gates = Strings(
        starts_of(sizes),
        np.append(wires[projectors], acting.wires),
        np.append(np.full(count, Z), acting.paulis),
    )
    kinds = np.append(np.full(count, Kind.TERM), acting.kinds).astype(np.int64)
    tables = np.append(
        PROJECTOR_TABLE + ops.paulis[projectors] - PROJECTOR, coefficients.table_of[cone[places]]
    )
    places = np.append(owners_of(ops.starts)[projectors], places)
    is_data = program.source[cone[places]] == Source.INPUT
    first_wires = gates.wires[gates.starts[:-1]]
    last_steps = np.full(len(used), -1)
    np.maximum.at(last_steps, gates.wires, owners_of(gates.starts))
    string_effects, pair_effects = _effects(kinds, coefficients.guides[tables, ..., 0] > 0)
    steps = PairSteps(
        kinds,
        gates,
        tables,
        places,
        np.where(is_data, program.factor[cone[places]], -1).astype(np.int64),
        np.append((np.diff(first_wires) != 0) | (np.diff(sizes) != 0), True),
        last_steps,
        find_parity_checks(gates, kinds, string_effects, len(used)),
        find_parity_checks(gates, kinds, pair_effects, len(used)),
    )
    return steps, ops


def _in_runs(ops: Ops, wires: int) -> Ints:
    """An order in which the one-qubit gates between two larger ones on a wire come together.

    Thinning waits for the end of such a run, within which many branches merge again. A run comes as
    late in the list as it can, so that strings branch no sooner than they must.
    """
    anchors = _anchors(ops.starts, ops.wires, np.full(wires, len(ops.kinds)))
    is_single = np.diff(ops.starts) == 1
    return np.lexsort((np.where(is_single, ops.wires[ops.starts[:-1]], wires), anchors))


@compiled
def _anchors(starts: Ints, wires: Ints, following: Ints) -> Ints:
    """For a one-qubit gate, the next larger gate in the list on its wire. Else itself."""
    anchors = np.arange(len(starts) - 1)
    for op in range(len(anchors) - 1, -1, -1):
        if starts[op + 1] - starts[op] == 1:
            anchors[op] = following[wires[starts[op]]]
        else:
            for piece in range(starts[op], starts[op + 1]):
                following[wires[piece]] = op
    return anchors


def _effects(kinds: Ints, is_possible: Bools) -> tuple[Ints, Ints]:
    """Each step's effect on the conditions for one string, and on those for a pair's product."""
    moves = is_possible[:, Transition.VARYING]
    flips_alone = moves[:, FLIP, MISS] | moves[:, FLIP, STAY]
    stays_alone = moves[:, STAY, MISS]
    for_pairs = np.where(stays_alone, Effect.NONE, Effect.DEMANDS)
    for_pairs[flips_alone] = Effect.BRANCHES
    for_strings = np.full(len(kinds), Effect.BRANCHES)
    for effects in (for_strings, for_pairs):
        effects[np.isin(kinds, (Kind.HALF_TURN, Kind.DEPOLARIZE, Kind.SHRINK))] = Effect.NONE
        effects[np.isin(kinds, _CLIFFORDS)] = Effect.CLIFFORD
        effects[np.isin(kinds, (Kind.DAMP, Kind.TERM))] = Effect.BRANCHES
    return for_strings, for_pairs
