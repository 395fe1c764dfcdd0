"""Each weight's period, from the angles that it enters."""

import math
from fractions import Fraction

import numpy as np

from wideqnn._arrays import Floats, Ints, distinct, group_by, starts_of, take_rows
from wideqnn._circuit.expressions import ADD, CODES
from wideqnn._circuit.frozen import FrozenCircuit
from wideqnn._compile.formulas import reachable

_PERIODIC = [CODES[np.sin], CODES[np.cos], CODES[np.tan]]
_LARGEST_DENOMINATOR = 1000


def weight_periods(circuit: FrozenCircuit) -> Floats:
    """NaN where a weight has none. A weight that no gate uses has 2π."""
    periods = np.array([period for gate in circuit.definitions for period in gate.periods], float)
    _, index = take_rows(
        starts_of([len(gate.periods) for gate in circuit.definitions]), circuit.gates
    )
    angles = circuit.parameters
    used = periods[index] > 0
    nodes = circuit.nodes[
        reachable(circuit, angles["node"])[circuit.num_weights + circuit.num_inputs :]
    ]
    inner = nodes["left"][np.isin(nodes["operation"], _PERIODIC)]
    weights, frequencies = _linear_uses(
        circuit,
        np.concatenate([angles["node"][used], inner["node"]]),
        np.concatenate(
            [angles["scale"][used] * (2 * np.pi / periods[index][used]), inner["scale"]]
        ),
    )
    order, starts = group_by(weights)
    frequencies = np.abs(frequencies[order])
    fundamental = np.ones(circuit.num_weights)
    if len(order):
        owners = weights[order[starts[:-1]]]
        fundamental[owners] = np.minimum.reduceat(frequencies, starts[:-1])
        for group in np.flatnonzero(
            np.maximum.reduceat(frequencies, starts[:-1]) > fundamental[owners]
        ):
            fundamental[owners[group]] = _common_divisor(
                np.unique(frequencies[starts[group] : starts[group + 1]])
            )
    others = nodes[~np.isin(nodes["operation"], [ADD, *_PERIODIC])]
    operands = np.concatenate([others["left"]["node"], others["right"]["node"]])
    fundamental[_linear_uses(circuit, operands, np.zeros(len(operands)))[0]] = np.nan
    return 2 * np.pi / fundamental


def _linear_uses(circuit: FrozenCircuit, nodes: Ints, scales: Floats) -> tuple[Ints, Floats]:
    """The weights that are summands of the given multiples of nodes, and their coefficients."""
    leaves = circuit.num_weights + circuit.num_inputs
    found = []
    while True:
        is_weight = (nodes >= 0) & (nodes < circuit.num_weights)
        found.append((nodes[is_weight], scales[is_weight]))
        is_derived = nodes >= leaves
        nodes = nodes[is_derived]
        scales = scales[is_derived]
        chosen, _ = distinct(nodes, scales)
        sums = circuit.nodes[nodes[chosen] - leaves]
        scales = scales[chosen]
        is_sum = sums["operation"] == ADD
        sums = sums[is_sum]
        scales = scales[is_sum]
        if not len(sums):
            weights, coefficients = zip(*found, strict=True)
            return np.concatenate(weights), np.concatenate(coefficients)
        operands = np.concatenate([sums["left"], sums["right"]])
        nodes = operands["node"]
        scales = operands["scale"] * np.tile(scales, 2)


def _common_divisor(frequencies: Floats) -> float:
    """The largest frequency of which all are multiples, or NaN if they are incommensurate."""
    ratios = frequencies / frequencies[0]
    fractions = [Fraction(ratio).limit_denominator(_LARGEST_DENOMINATOR) for ratio in ratios]
    if not np.allclose(ratios, np.array(fractions, float), rtol=1e-14, atol=0):
        return math.nan
    return float(frequencies[0]) / math.lcm(*(fraction.denominator for fraction in fractions))
