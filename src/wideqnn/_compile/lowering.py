"""From gates and observables to the primitive operations that the engines see."""

from collections.abc import Sequence

import numpy as np

from wideqnn._arrays import Bools, Ints, owners_of, starts_of, take_rows
from wideqnn._circuit.expressions import CONSTANT, make_terms, transformed
from wideqnn._circuit.frozen import FrozenCircuit
from wideqnn._circuit.gates import LETTERS, Kind, Step
from wideqnn._circuit.observables import Observables
from wideqnn._compile.formulas import ON_WEIGHTS, Dependence
from wideqnn._compile.ops import Ops, join
from wideqnn._compile.simplify import simplify
from wideqnn._jit import compiled

_MOST_SUMMANDS = 4  # a longer sum stays one rotation
_SHRINK_TOLERANCE = 2e-15  # the rounding error of a channel's sums
_TURN_TOLERANCE = 4e-16  # in quarter turns: the rounding error of writing k π/2


def term_ops(observables: Observables) -> Ops:
    kinds = np.full(len(observables.coefficients), Kind.TERM)
    values = make_terms(CONSTANT, 0.0, observables.coefficients)
    return Ops(kinds, observables.starts, observables.qubits, observables.letters, values)


def lower(circuit: FrozenCircuit, observables: Observables, dependence: Dependence) -> Ops:
    definitions = [gate.acting_steps for gate in circuit.definitions]
    ops = join(expand(circuit, definitions), term_ops(observables))
    swaps = ops.kinds == Kind.SWAP
    if swaps.any():
        _follow_swaps(swaps, ops.starts, ops.wires, np.arange(circuit.num_qubits))
    ops = simplify(ops.keep(~swaps), circuit.num_qubits)
    return _drop_idle_shrinks(_find_turns(_split_sums(ops, circuit, dependence)))


def _drop_idle_shrinks(ops: Ops) -> Ops:
    """A channel often leaves some Pauli alone, as a bit flip does X."""
    is_idle = (ops.kinds == Kind.SHRINK) & (np.abs(ops.angles["offset"] - 1) <= _SHRINK_TOLERANCE)
    return ops.keep(~is_idle)


def expand(circuit: FrozenCircuit, definitions: Sequence[Sequence[Step]]) -> Ops:
    """Replace every gate by its steps, which are given for each of the circuit's definitions."""
    steps = [step for gate_steps in definitions for step in gate_steps]
    pieces = [
        [
            (position, LETTERS.index(letter))
            for position, letter in enumerate(step.paulis)
            if letter != "I"
        ]
        for step in steps
    ]
    positions, paulis = np.array([piece for step in pieces for piece in step], int).reshape(-1, 2).T
    kinds, parameters = (
        np.array([(step.kind, step.parameter) for step in steps], int).reshape(-1, 2).T
    )
    scales, offsets = np.array([(step.scale, step.offset) for step in steps]).reshape(-1, 2).T

    step_starts = starts_of([len(gate_steps) for gate_steps in definitions])
    op_starts, step = take_rows(step_starts, circuit.gates)
    gate = owners_of(op_starts)
    starts, piece = take_rows(starts_of([len(step) for step in pieces]), step)
    wires = circuit.qubits[
        np.repeat(circuit.qubit_starts()[gate], np.diff(starts)) + positions[piece]
    ]
    source = np.where(parameters[step] < 0, -1, circuit.parameter_starts()[gate] + parameters[step])
    with_constant = np.append(circuit.parameters, make_terms(CONSTANT, 0.0))
    angles = transformed(with_constant[source], scales[step], offsets[step])
    ops = Ops(kinds[step], starts, wires, paulis[piece], angles)
    if len(states := np.flatnonzero(ops.kinds == Kind.PREPARE)):
        _, state_pieces = take_rows(starts, states)
        ops.paulis[state_pieces] = positions[piece[state_pieces]]
        ops.angles["scale"][states] = circuit.parameter_starts()[gate[states]]
    return ops


@compiled
def _follow_swaps(swaps: Bools, starts: Ints, wires: Ints, wire_of: Ints) -> None:
    """Rename the wires after each swap, so that the swap itself can go."""
    for op in range(len(swaps)):
        if swaps[op]:
            a = wires[starts[op]]
            b = wires[starts[op] + 1]
            wire_of[a], wire_of[b] = wire_of[b], wire_of[a]
        else:
            for piece in range(starts[op], starts[op + 1]):
                wires[piece] = wire_of[wires[piece]]


def _split_sums(ops: Ops, circuit: FrozenCircuit, dependence: Dependence) -> Ops:
    """Turn a rotation by θ + g(x) into one by θ and one by g(x)."""
    separable = (dependence.summands > 1) & (dependence.summands <= _MOST_SUMMANDS)
    separable &= dependence.on & ON_WEIGHTS > 0
    while (chosen := separable[ops.angles["node"]]).any():
        sums = ops.angles[chosen]
        nodes = circuit.nodes[sums["node"] - circuit.num_weights - circuit.num_inputs]
        first = starts_of(1 + chosen)[:-1][chosen]
        ops = ops.take(np.repeat(np.arange(len(chosen)), 1 + chosen))
        ops.angles[first] = transformed(nodes["left"], sums["scale"], sums["offset"])
        ops.angles[first + 1] = transformed(nodes["right"], sums["scale"])
    return ops


def _find_turns(ops: Ops) -> Ops:
    """Mark fixed rotations by multiples of π/2 as Cliffords, and drop whole turns."""
    fixed = np.flatnonzero((ops.kinds == Kind.ROTATION) & (ops.angles["node"] == CONSTANT))
    turns = ops.angles["offset"][fixed] / (np.pi / 2)
    whole = (np.abs(turns) < 9) & (np.abs(turns - np.rint(turns)) <= _TURN_TOLERANCE)
    fixed = fixed[whole]
    quarters = np.rint(turns[whole]).astype(int) % 4
    ops.kinds[fixed] = Kind.QUARTER_TURN - 1 + quarters
    keep = np.ones(len(ops.kinds), bool)
    keep[fixed[quarters == 0]] = False
    return ops.keep(keep)
