"""A program: operations, the factors they use, and where their derivatives go."""

from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Floats, Ints
from wideqnn._circuit.frozen import FrozenCircuit
from wideqnn._circuit.observables import Observables
from wideqnn._circuit.packing import with_differentiable_states
from wideqnn._compile.factors import Factors, Source, find_factors
from wideqnn._compile.formulas import dependence
from wideqnn._compile.lowering import lower
from wideqnn._compile.ops import Ops


class Program(NamedTuple):
    """Derivatives go to columns: the weights, then the rows of `factors.mixed`."""

    num_wires: int
    num_weights: int
    ops: Ops
    factors: Factors
    factor: Ints  # of each operation, or -1
    source: Ints  # of that factor
    column: Ints  # of each operation, or -1
    rate: Floats  # the derivative of its angle by that column
    term_outputs: Ints
    num_outputs: int
    by_inputs: bool  # whether the inputs get derivatives too

    @property
    def terms(self) -> Ints:
        """The operations that are terms of an observable."""
        return np.arange(len(self.ops.kinds) - len(self.term_outputs), len(self.ops.kinds))

    def outputs_of(self, terms: Ints) -> Ints:
        return self.term_outputs[terms - (len(self.ops.kinds) - len(self.term_outputs))]


def make_program(
    circuit: FrozenCircuit, observables: Observables, by_inputs: bool = False
) -> Program:
    circuit = with_differentiable_states(circuit) if by_inputs else circuit
    facts = dependence(circuit, by_inputs)
    ops = lower(circuit, observables, facts)
    factors, factor = find_factors(ops, circuit, facts)
    counts = [*np.diff(factors.bounds), 1]  # the extra entry answers for factor -1
    source = np.repeat(np.array(list(Source), np.uint8), counts)[factor]
    columns = np.full(sum(counts), -1, np.int32)
    weights, mixed = (slice(*factors.bounds[s : s + 2]) for s in (Source.WEIGHT, Source.MIXED))
    columns[weights] = factors.rows[weights]
    columns[mixed] = circuit.num_weights + factors.rows[mixed]
    return Program(
        circuit.num_qubits,
        circuit.num_weights,
        ops,
        factors,
        factor,
        source,
        columns[factor],
        ops.angles["scale"],
        observables.outputs,
        len(observables.constants),
        by_inputs,
    )
