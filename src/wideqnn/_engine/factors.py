"""Factors: the pairs of numbers, most often (cos, sin), that operations multiply by.

Each distinct factor is computed once, outside the engines, for as few points as it varies over.
"""

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Floats, Ints, distinct
from wideqnn._circuit.circuit import FrozenCircuit
from wideqnn._circuit.expressions import CONSTANT
from wideqnn._circuit.gates import Kind
from wideqnn._engine import threads
from wideqnn._engine.formulas import ON_WEIGHTS, Dependence, Formula
from wideqnn._engine.lowering import Ops
from wideqnn._engine.trigonometry import SECONDS_PER_ANGLE, fill_trigonometry
from wideqnn._engine.vector import LANES


class Source(IntEnum):
    """What a factor varies with. Factors are numbered in this order."""

    WEIGHT = 0  # scale * weight + offset: one value for each member of the ensemble
    MIXED = 1  # any other function of weights: one value for each member and input
    INPUT = 2
    CONSTANT = 3
    NONE = 4


class Table(NamedTuple):
    """Factor f of source s at index i is `pairs[:, base[s] + f * extent[s] + i]`."""

    pairs: Floats  # the first numbers, then from `half` on the second ones
    half: int
    base: Ints
    extent: Ints


class Factors(NamedTuple):
    bounds: tuple[int, ...]  # where each source's factors begin
    rows: Ints  # of each varying factor: its weight, or its row of a formula
    scales: Floats
    offsets: Floats
    constants: Floats  # (2, count)
    mixed: Formula
    inputs: Formula

    def doubles(self, members: int, rows: int) -> int:
        """The memory that `table` works in."""
        counts = np.diff(self.bounds).tolist()
        mixed, inputs = (
            2 * counts[1] + 6 * self.mixed.num_rows,
            2 * counts[2] + self.inputs.num_rows,
        )
        return members * (2 * counts[0] + rows * mixed) + rows * inputs

    def table(
        self, theta: Floats, X: Floats, partials: Floats | None = None, name: str = "table"
    ) -> Table:
        """Every factor for the given members and inputs, in this thread's scratch."""
        bounds = self.bounds
        extent = (len(theta), len(theta) * len(X), len(X), 1)
        fixed = self.constants.shape[1]
        base, half = [0, 0, 0, -bounds[Source.CONSTANT]], fixed
        for source in range(Source.CONSTANT):
            base[source] = half - bounds[source] * extent[source]
            half += (bounds[source + 1] - bounds[source]) * extent[source]
        half += LANES  # the idle lanes of a last, partial block read on into this padding
        pairs = threads.scratch(name, 2 * half)
        both = pairs[: 2 * half].reshape(2, half)
        both[:, :fixed], both[:, -LANES:] = self.constants, math.sqrt(0.5)
        table = Table(pairs, half, np.array(base), np.array(extent))
        if bounds[1] > bounds[0]:
            self._fill(table, Source.WEIGHT, theta.T)
        if bounds[2] > bounds[1]:
            self._fill(table, Source.MIXED, self.mixed.evaluate(theta, X, partials))
        if bounds[3] > bounds[2] and self.inputs.num_derived:
            self._fill(table, Source.INPUT, self.inputs.evaluate(theta[:1], X))
        elif bounds[3] > bounds[2]:
            self._fill(table, Source.INPUT, X.T[self.inputs.inputs])
        return table

    def _fill(self, table: Table, source: Source, values: Floats) -> None:
        first, count = self.bounds[source], self.bounds[source + 1] - self.bounds[source]
        values, base = np.require(values, requirements="CW"), int(table.base[source])

        def work(start: int, stop: int) -> None:
            arrays = (values, self.rows, self.scales, self.offsets, table.pairs)
            fill_trigonometry(*arrays, base, table.half, first + start, first + stop)

        threads.split(work, count, count * values.shape[1] * SECONDS_PER_ANGLE)


def find_factors(ops: Ops, circuit: FrozenCircuit, dependence: Dependence) -> tuple[Factors, Ints]:
    """The distinct factors, and the one that each operation uses, or -1."""
    nodes, values = ops.angles["node"], ops.angles["offset"]
    varying = np.flatnonzero(nodes != CONSTANT)
    angles = ops.angles[varying]
    sources = np.where(dependence.on[angles["node"]] & ON_WEIGHTS, Source.MIXED, Source.INPUT)
    sources[angles["node"] < circuit.num_weights] = Source.WEIGHT
    key = sources * len(dependence.on) + angles["node"]
    chosen, rank = distinct(key, angles["scale"], angles["offset"])
    angles, sources = angles[chosen], sources[chosen]

    is_rotation, is_term = ops.kinds == Kind.ROTATION, ops.kinds == Kind.TERM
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
    of_op[varying], of_op[fixed] = rank, len(angles) + pair_rank
    rows = angles["node"].copy()
    formulas = []
    for source in (Source.MIXED, Source.INPUT):
        formulas.append(Formula(circuit, rows[sources == source], dependence.depth))
        rows[sources == source] = formulas[-1].root_rows
    bounds = (*np.searchsorted(sources, range(4)).tolist(), len(angles) + len(chosen_pairs))
    scales, offsets = angles["scale"].copy(), angles["offset"].copy()
    return Factors(bounds, rows, scales, offsets, pairs[:, chosen_pairs], *formulas), of_op
