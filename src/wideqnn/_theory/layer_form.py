"""How a network fits the paper's layer form (2.5) and its assumptions A1 and A2 on the circuit."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Floats, Ints
from wideqnn._circuit.gates import Kind
from wideqnn._circuit.observables import PROJECTOR
from wideqnn._compile.factors import Source
from wideqnn._compile.program import Program
from wideqnn._errors import InputError
from wideqnn._models.model import function_of
from wideqnn._models.network import Network


class LayerForm(NamedTuple):
    """Each `*_fault` says why something fails, or is empty."""

    layers: int
    measured: Ints  # the qubits that have a term
    term_norm: float  # the largest ‖O_k‖
    angle_scale: float  # of the weights; the paper's is 2
    gate_fault: str
    observable_fault: str
    distribution_fault: str
    scale_fault: str


def layer_form(network: Network) -> LayerForm:
    computation = function_of(network).computation
    program = computation.program
    observables = computation.observables
    rotations = np.flatnonzero(program.source == Source.WEIGHT)
    weights = program.column[rotations]
    scales = np.abs(program.rate[rotations])
    if not len(rotations) and not (program.source == Source.MIXED).any():
        raise InputError("No gate depends on a weight, so there is nothing to bound.")

    gate_fault = observable_fault = distribution_fault = scale_fault = ""
    if (program.source == Source.MIXED).any():
        gate_fault = "an angle is nonlinear in the weights, or multiplies a weight by an input"
    elif np.bincount(weights).max() > 1:
        name = computation.circuit.name_of(int(np.bincount(weights).argmax()))
        gate_fault = f"{name} drives several rotations: it is shared, or in a controlled rotation"
    elif np.isin(program.ops.kinds, [Kind.DEPOLARIZE, Kind.SHRINK, Kind.DAMP, Kind.PREPARE]).any():
        gate_fault = "the circuit has noise or a prepared state, and the paper's has only gates"
    if (np.diff(observables.starts) > 1).any() or (observables.letters >= PROJECTOR).any():
        observable_fault = "the observable is not a sum of one-qubit Paulis"
    low, high = computation.law.parameters(network.num_weights)[:, weights]
    if np.any([computation.law.characteristic(k * scales, low, high) for k in (1, 2, 3, 4)]):
        distribution_fault = "the weights are not uniform over their periods"
    if len(scales) and np.ptp(scales) > 0:
        scale_fault = "the weights enter with different multiples, so they train at different rates"

    components = np.zeros((network.num_qubits, PROJECTOR + 2))
    first = observables.starts[:-1]
    np.add.at(
        components,
        (observables.qubits[first], observables.letters[first]),
        observables.coefficients,
    )
    norms: Floats = np.linalg.norm(components, axis=1)
    return LayerForm(
        _count_layers(program),
        np.unique(observables.qubits),
        float(norms.max()),
        float(scales.max(initial=0)) or 2.0,
        gate_fault,
        observable_fault,
        distribution_fault,
        scale_fault,
    )


def _count_layers(program: Program) -> int:
    """Place each operation as early as the form allows: in a layer, a qubit has one weight and then
    fixed gates with one partner. Idle weights fill the gaps, and a longer Pauli string becomes a
    ladder of two-qubit gates around a one-qubit rotation."""
    ops = program.ops
    count = len(program.ops.kinds) - len(program.term_outputs)
    layer = [0] * program.num_wires
    partner = [-1] * program.num_wires
    starts = ops.starts.tolist()
    wires = ops.wires.tolist()
    sources = program.source.tolist()

    def pair(a: int, b: int) -> None:
        if not (partner[a] == b and partner[b] == a):
            layer[a] = layer[b] = max(layer[a] + (partner[a] >= 0), layer[b] + (partner[b] >= 0), 1)
            partner[a] = b
            partner[b] = a

    for op in range(count):
        touched = wires[starts[op] : starts[op + 1]]
        weighted = sources[op] <= Source.MIXED
        ladder = list(pairwise(touched))
        for a, b in ladder:
            pair(a, b)
        if weighted:
            layer[touched[-1]] = layer[touched[-1]] + 1
            partner[touched[-1]] = -1
        else:
            layer[touched[-1]] = max(layer[touched[-1]], 1)
        for a, b in reversed(ladder):
            pair(a, b)
    return max(layer)
