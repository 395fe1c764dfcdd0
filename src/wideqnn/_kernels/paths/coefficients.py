"""What each operation multiplies a pair of Pauli strings by, once its weight is averaged away.

On each copy of the circuit a string makes one of three moves: it is not hit, it is hit and stays
(the cosine of a rotation), or it is hit and is multiplied by the generator (the sine). A pair is
"steady" while it follows the product of the two copies' means, and "varying" from the first weight
at which it departs from that. So the varying pairs add up to the covariance, with no subtraction.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Floats, Ints
from wideqnn._circuit.gates import Kind
from wideqnn._compile.factors import Source
from wideqnn._compile.pauli.tensors import MONOMIALS
from wideqnn._compile.program import Program
from wideqnn._kernels.averaging import Averaged

MISS = 0
STAY = 1
FLIP = 2
MOVES = 3

# Thinning must not depend on the rows, so it is guided by circuits in which every data gate has one
# of these squared sines.
_GUIDE_SINES = np.array([0.02, 0.2, 0.5, 0.9])
GUIDES = len(_GUIDE_SINES)
# The sine of a small angle has almost no value but a slope of 1, so slopes guide the thinning too.
_SLOPE_SHARE = 0.02
_ROUNDING = 1e-15

DATA_TABLE = 0
PROJECTOR_TABLE = 1  # for |0⟩⟨0|, and the next one for |1⟩⟨1|


class Transition(IntEnum):
    VARYING = 0
    STEADY = 1
    DEPARTING = 2  # from steady to varying


class Coefficients(NamedTuple):
    """Tables by (table, transition, left move, right move). Like operations share a table."""

    table_of: Ints  # of each operation
    values: Floats  # a data gate's are 1, and its cosine and sine come in when rows are given
    slopes: Floats  # the same with the weight's derivative taken on both copies
    guides: Floats  # sizes, with a last axis for the guides; zero only where both others are


def find_coefficients(averaged: Averaged) -> Coefficients:
    program = averaged.program
    kinds = program.ops.kinds
    is_weight = kinds >= Kind.AVERAGE
    is_fixed = (program.source == Source.CONSTANT) & (kinds <= Kind.DAMP)
    fixed, fixed_rank = np.unique(program.factor[is_fixed], return_inverse=True)
    weights, weight_rank = np.unique(program.factor[is_weight], return_inverse=True)

    pairs = program.factors.constants[:, fixed - program.factors.bounds[Source.CONSTANT]].T
    moves = np.vstack([[1, 1], [0.5, 0.5], [0.5, -0.5], pairs])
    alone = _without_weight(_outer(np.column_stack([np.ones(len(moves)), moves])))
    weight_values, weight_slopes = _weight_tables(averaged, weights)
    values = np.concatenate([alone, weight_values])
    slopes = np.concatenate([np.zeros(alone.shape), weight_slopes])

    squared_rates = np.trace(slopes[:, Transition.VARYING], axis1=1, axis2=2)
    unit_slopes = slopes / np.where(squared_rates > 0, squared_rates, 1)[:, None, None, None]
    sizes = np.abs(values) + _SLOPE_SHARE * np.abs(unit_slopes)
    guides = np.repeat(sizes[..., None], GUIDES, axis=-1)
    data_moves = np.sqrt(np.column_stack([np.ones(GUIDES), 1 - _GUIDE_SINES, _GUIDE_SINES]))
    guides[DATA_TABLE] = np.moveaxis(_without_weight(_outer(data_moves)), 0, -1)

    table_of = np.full(len(kinds), DATA_TABLE)
    table_of[is_fixed] = len(moves) - len(fixed) + fixed_rank
    table_of[is_weight] = len(moves) + weight_rank
    return Coefficients(table_of, values, slopes, guides)


def _outer(moves: Floats) -> Floats:
    return moves[:, :, None] * moves[:, None, :]


def _without_weight(products: Floats) -> Floats:
    """Only a weight makes a steady pair vary."""
    return np.stack([products, products, np.zeros(products.shape)], axis=1)


def _weight_tables(averaged: Averaged, factors: Ints) -> tuple[Floats, Floats]:
    second_moments, slopes = _moments(averaged.program, factors)
    steady = _outer(second_moments[:, :, MISS])
    steady_slopes = _outer(_moments(averaged.drift, factors)[1][:, :, MISS])
    covariances = _rounded(second_moments - steady)
    if averaged.first_order is not None:
        covariances = _moments(averaged.first_order, factors)[1]
    return (
        np.stack([second_moments, steady, covariances], axis=1),
        np.stack([slopes, steady_slopes, _rounded(slopes - steady_slopes)], axis=1),
    )


def _moments(program: Program, factors: Ints) -> tuple[Floats, Floats]:
    """The averages of each product of 1, cos and sin with 1, cos and sin, and their slopes."""
    places = len(MONOMIALS) * np.arange(MOVES)[:, None] + np.arange(MOVES)
    first = factors - program.factors.bounds[Source.CONSTANT]
    values, negated_slopes = program.factors.constants[:, first[:, None, None] + places]
    return _rounded(values), -_rounded(negated_slopes)


def _rounded(tables: Floats) -> Floats:
    """Rounding errors become zeros, as a pair with any coefficient at all has to be followed."""
    largest = np.abs(tables).max(axis=(1, 2), keepdims=True)
    return np.where(np.abs(tables) > _ROUNDING * largest, tables, 0.0)
