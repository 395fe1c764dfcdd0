"""Factors: the pairs of numbers, most often (cos, sin), that operations multiply by.

Each distinct factor is computed once, outside the engines, for as few points as it varies over.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Array, Floats, Ints, distinct, starts_of
from wideqnn._circuit.expressions import CONSTANT
from wideqnn._circuit.frozen import FrozenCircuit
from wideqnn._circuit.gates import Kind
from wideqnn._compile.formulas import ON_WEIGHTS, Dependence, Formula
from wideqnn._compile.ops import Ops
from wideqnn._errors import UnsupportedError


class Source(IntEnum):
    """What a factor varies with. Factors are numbered in this order."""

    WEIGHT = 0  # scale * weight + offset: one value for each member of the ensemble
    MIXED = 1  # any other function of weights: one value for each member and input
    INPUT = 2
    CONSTANT = 3
    NONE = 4


class Encoding(NamedTuple):
    """A start state that varies with the inputs: one factor (real, imaginary) an amplitude."""

    first: int
    terms: Array  # (2, amplitudes); their nodes are rows of the inputs' formula
    normalize: bool


@dataclass(frozen=True)
class Factors:
    """A program's distinct factors. A back end fills a table of their values for each batch."""

    bounds: tuple[int, ...]  # where each source's factors begin
    rows: Ints  # of each varying factor: its weight, or its row of a formula
    scales: Floats
    offsets: Floats
    constants: Floats  # (2, count)
    mixed: Formula
    inputs: Formula
    encodings: list[Encoding]  # their factors end those of Source.INPUT

    def doubles(self, members: int, rows: int) -> int:
        """The memory in which their table is filled."""
        counts = np.diff(self.bounds).tolist()
        mixed = 2 * counts[1] + 6 * self.mixed.num_rows
        inputs = 2 * counts[2] + self.inputs.num_rows
        return members * (2 * counts[0] + rows * mixed) + rows * inputs

    def angles_of(self, source: Source) -> tuple[int, int]:
        """The first of a source's factors, and how many are a cosine and a sine."""
        first = self.bounds[source]
        return first, min(self.bounds[source + 1], len(self.rows)) - first


def find_factors(ops: Ops, circuit: FrozenCircuit, dependence: Dependence) -> tuple[Factors, Ints]:
    """The distinct factors, and the one that each operation uses, or -1."""
    nodes = ops.angles["node"]
    values = ops.angles["offset"]
    varying = np.flatnonzero(nodes != CONSTANT)
    angles = ops.angles[varying]
    sources = np.where(dependence.on[angles["node"]] & ON_WEIGHTS, Source.MIXED, Source.INPUT)
    sources[angles["node"] < circuit.num_weights] = Source.WEIGHT
    key = sources * len(dependence.on) + angles["node"]
    chosen, rank = distinct(key, angles["scale"], angles["offset"])
    angles = angles[chosen]
    sources = sources[chosen]

    is_rotation = ops.kinds == Kind.ROTATION
    is_term = ops.kinds == Kind.TERM
    is_channel = (ops.kinds >= Kind.DEPOLARIZE) & (ops.kinds <= Kind.DAMP)
    fixed = np.flatnonzero(
        (is_rotation & (nodes == CONSTANT)) | is_channel | (is_term & (values != 1))
    )
    value = values[fixed]
    # A term's second number serves the doubled network, which multiplies it by itself.
    other = np.where(is_term[fixed], value * value, 1 - value)
    pairs = np.where(is_rotation[fixed], [np.cos(value), np.sin(value)], [value, other])
    chosen_pairs, pair_rank = distinct(*pairs)

    of_op = np.full(len(nodes), -1, np.int32)
    of_op[varying] = rank
    encoded, given = _start_states(ops, circuit, dependence)
    encodings = []
    count = len(angles)
    for op, terms in encoded.items():
        encodings.append(Encoding(count, terms, bool(values[op])))
        of_op[op] = count
        count = count + terms.shape[1]
    bounds = [*np.searchsorted(sources, range(3)).tolist(), count]
    of_op[fixed] = count + pair_rank
    count = count + len(chosen_pairs)
    for op, terms in given.items():
        of_op[op] = count
        count = count + terms.shape[1]
    constants = np.hstack([pairs[:, chosen_pairs], *(terms["offset"] for terms in given.values())])

    rows = angles["node"].copy()
    is_mixed = sources == Source.MIXED
    is_input = sources == Source.INPUT
    mixed = Formula(circuit, rows[is_mixed], dependence.depth)
    roots = [rows[is_input], *(terms["node"].ravel() for terms in encoded.values())]
    inputs = Formula(circuit, np.concatenate(roots), dependence.depth)
    rows[is_mixed] = mixed.root_rows
    rows[is_input], *amplitude_rows = np.split(
        inputs.root_rows, starts_of(list(map(len, roots)))[1:-1]
    )
    for terms, encoded_rows in zip(encoded.values(), amplitude_rows, strict=True):
        terms["node"] = encoded_rows.reshape(terms.shape)
    scales = angles["scale"].copy()
    offsets = angles["offset"].copy()
    factors = Factors((*bounds, count), rows, scales, offsets, constants, mixed, inputs, encodings)
    return factors, of_op


def _start_states(
    ops: Ops, circuit: FrozenCircuit, dependence: Dependence
) -> tuple[dict[int, Array], dict[int, Array]]:
    """The (2, amplitudes) terms of each start state: those that read inputs, and the fixed ones."""
    encoded = dict[int, Array]()
    given = dict[int, Array]()
    for op in np.flatnonzero(ops.kinds == Kind.PREPARE).tolist():
        first = int(ops.angles["scale"][op])
        count = 2 << (ops.starts[op + 1] - ops.starts[op])
        terms = circuit.parameters[first : first + count].reshape(-1, 2).T.copy()
        if (dependence.on[terms["node"]] & ON_WEIGHTS).any():
            raise UnsupportedError(
                "prepare_state's amplitudes have no derivatives: they may depend on fixed "
                "inputs, but not on weights."
            )
        (given if (terms["node"] == CONSTANT).all() else encoded)[op] = terms
    return encoded, given
