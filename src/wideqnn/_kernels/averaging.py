"""The program whose weights are averaged away.

A weight's rotations, with transfer matrix R, become the constant tensor E[R⊗R] + ε E[∂R⊗∂R]. At
ε = 0 the doubled network is the second moment, and its derivative in ε is the tangent kernel.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Array, Floats, Ints, distinct
from wideqnn._circuit.expressions import CONSTANT
from wideqnn._circuit.frozen import FrozenCircuit
from wideqnn._circuit.gates import Kind
from wideqnn._circuit.laws import Law, Normal
from wideqnn._compile.factors import Source, find_factors
from wideqnn._compile.formulas import dependence
from wideqnn._compile.pauli.tensors import MONOMIALS, MOST_JOINT_ROTATIONS
from wideqnn._compile.program import Program
from wideqnn._errors import UnsupportedError

# Where every angle's spread is below this, the covariance is better found to first order, whose
# relative error is the spread squared, than as a small difference of second moments.
_NARROW = 1e-4
_HARMONICS = np.arange(-MOST_JOINT_ROTATIONS, MOST_JOINT_ROTATIONS + 1)


class Averaged(NamedTuple):
    program: Program  # derivatives by a weight's column are E[∂f ∂f′]
    drift: Program  # the same, but on one copy they are E[∂f]
    links: Ints  # of each operation: its weight if other rotations share it, else -1
    # If the weights hardly vary: the same as `program`, but with Var(weight) · E[∂f ∂f′].
    first_order: Program | None


def average(
    program: Program, circuit: FrozenCircuit, distribution: Law, by_inputs: bool = False
) -> Averaged:
    """With `by_inputs`, the averaged program has derivatives by the inputs too."""
    if (program.source == Source.MIXED).any():
        raise UnsupportedError(
            "an angle is a nonlinear function of weights, or a product of a weight and an input"
        )
    if (program.ops.kinds == Kind.PREPARE).any():
        raise UnsupportedError("the circuit starts from a prepared state")
    rotations = np.flatnonzero(program.source == Source.WEIGHT)
    angles = program.ops.angles[rotations]
    weights = angles["node"]
    signs = np.sign(angles["scale"])
    scales = angles["scale"] * signs
    offsets = angles["offset"] * signs
    uses = np.bincount(weights, minlength=program.num_weights)[weights]
    _check_sharing(circuit, weights, uses, scales, offsets)

    parameters = distribution.parameters(program.num_weights)[:, weights]
    chosen, distribution_of = distinct(scales, offsets, *parameters)
    harmonics = _HARMONICS[:, None] + _HARMONICS
    scales, offsets, first, second = (
        array[chosen, None, None] for array in (scales, offsets, *parameters)
    )
    waves = distribution.characteristic(harmonics * scales, first, second) * np.exp(
        1j * harmonics * offsets
    )
    variances = second**2 if isinstance(distribution, Normal) else (second - first) ** 2 / 12
    is_narrow = bool((variances * scales**2 < _NARROW**2).all())
    uniform = ~waves[:, (harmonics == 1) | (harmonics == 2)].any(axis=1)[distribution_of]

    kinds = program.ops.kinds.copy()
    fixed = program.ops.angles.copy()
    joint = np.where(signs > 0, Kind.JOINT_AVERAGE, Kind.NEGATED_JOINT_AVERAGE)
    kinds[rotations] = np.where(uses > 1, joint, np.where(uniform, Kind.FULL_AVERAGE, Kind.AVERAGE))
    fixed["node"][rotations] = CONSTANT
    ops = program.ops._replace(kinds=kinds, angles=fixed)
    factors, factor = find_factors(ops, circuit, dependence(circuit, by_inputs))
    source = program.source.copy()
    column = program.column.copy()
    rate = np.ones(len(kinds))
    if by_inputs:
        reading = np.flatnonzero(source == Source.INPUT)
        source[reading] = Source.MIXED
        column[reading] = program.num_weights + factors.rows[factor[reading]]
        rate[reading] = program.rate[reading]
    links = np.full(len(kinds), -1)
    source[rotations] = Source.CONSTANT
    links[rotations] = np.where(uses > 1, weights, -1)
    # A lone rotation reaches sin·sin at most; a shared weight needs every pair of monomials.
    block = len(MONOMIALS) ** 2 if (uses > 1).any() else 2 * len(MONOMIALS) + 3
    factor[rotations] = factors.bounds[-1] + block * distribution_of

    # A negated angle has the same averages in its own terms, but for the sign of each sine.
    if (flipped := (signs < 0) & (uses == 1)).any():
        factor[rotations[flipped]] += block * len(waves)
        waves = np.concatenate([waves, waves.conj()])
        scales = np.concatenate([scales, -scales])
        variances = np.concatenate([variances, variances])

    def with_slope(slope: Array) -> Program:
        moments = [_moments(waves, 1.0)[:, :block], -_moments(waves, slope)[:, :block]]
        constants = np.hstack([factors.constants, np.reshape(moments, (2, -1))])
        bounds = (*factors.bounds[:-1], factors.bounds[-2] + constants.shape[1])
        return program._replace(
            ops=ops,
            factors=replace(factors, constants=constants, bounds=bounds),
            factor=factor,
            source=source,
            column=column,
            rate=rate,
            by_inputs=by_inputs,
        )

    by_left = 1j * scales * _HARMONICS[:, None]
    by_right = 1j * scales * _HARMONICS
    first_order = with_slope(variances * by_left * by_right) if is_narrow else None
    return Averaged(with_slope(by_left * by_right), with_slope(by_left), links, first_order)


def _check_sharing(
    circuit: FrozenCircuit, weights: Ints, uses: Ints, scales: Floats, offsets: Floats
) -> None:
    shared = np.flatnonzero(uses > 1)
    chosen, _ = distinct(weights[shared], scales[shared], offsets[shared])
    unlike = np.bincount(weights[shared[chosen]], minlength=circuit.num_weights)[weights] > 1
    if (faulty := unlike | (uses > MOST_JOINT_ROTATIONS)).any():
        first = np.argmax(faulty)
        raise UnsupportedError(
            f"the weight {circuit.name_of(weights[first])} is shared by {uses[first]} rotations"
            + (" with different angles" if unlike[first] else "")
        )


def _moments(waves: Array, slope: Array | float) -> Floats:
    """E[m(a) m′(a)] for each distribution and pair of monomials, with harmonics weighted by `slope`."""
    series = np.zeros((len(MONOMIALS), len(_HARMONICS)), complex)
    for row, (cosines, sines) in zip(series, MONOMIALS, strict=True):
        row[MOST_JOINT_ROTATIONS] = 1
        for kernel in [[0.5, 0, 0.5]] * cosines + [[0.5j, 0, -0.5j]] * sines:
            row[:] = np.convolve(row, kernel, "same")
    return (series @ (waves * slope) @ series.T).real.reshape(len(waves), len(MONOMIALS) ** 2)
