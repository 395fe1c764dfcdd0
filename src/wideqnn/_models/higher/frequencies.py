"""How fast a circuit's results can oscillate as its angles change.

A rotation by φ brings in one cosine or sine of φ. So along a line on which the angles change at steady
rates, a term is a sum of waves with frequencies up to the sum of |rate| over its light cone.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from wideqnn._arrays import Array, Bools, Floats, Ints, joined, owners_of, starts_of, take_rows
from wideqnn._circuit.expressions import CONSTANT, Expression, transformed, unpack
from wideqnn._circuit.frozen import FrozenCircuit
from wideqnn._circuit.gates import Kind, state_preparation
from wideqnn._circuit.observables import Observables
from wideqnn._circuit.packing import graph_of
from wideqnn._compile.cones import Side, Tiles, Walker
from wideqnn._compile.program import make_program

_WIDE_CONE = 1 / 3  # of all the rotations. Beyond it, the sum over all is about as good a bound.
# An amplitude of a unit vector counts as a rotation at this many times its rate. Results are ratios
# of quadratic forms in the amplitudes, and this keeps a stencil well inside their radius of convergence.
_AMPLITUDE_SPEED = 4.0
_CHUNK_DOUBLES = 1 << 21


class Rotations(NamedTuple):
    """A circuit's angles, and the light cones that they lie in."""

    angles: Array  # as TERM
    cones: Ints  # Each pair of an entry here and one of `members` puts an angle in a cone.
    members: Ints

    @classmethod
    def in_cones(cls, circuit: FrozenCircuit, observables: Observables) -> "Rotations":
        program = make_program(circuit, observables)
        angles = program.ops.angles
        counts = np.ones(len(angles), int)  # A start state counts as one angle for each amplitude.
        states = np.flatnonzero(program.ops.kinds == Kind.PREPARE)
        counts[states] = 2 << np.diff(program.ops.starts)[states]
        firsts = starts_of(counts)
        angles = np.repeat(angles, counts)
        for state in states:
            first = int(program.ops.angles["scale"][state])
            amplitudes = circuit.parameters[first : first + counts[state]]
            angles[firsts[state] : firsts[state + 1]] = transformed(amplitudes, _AMPLITUDE_SPEED)
        walker = Walker(program.ops, program.num_wires, program.source)
        tiles = Tiles.single(program.terms, Side.LEFT)
        if not tiles.size or walker.typical_size(tiles) > _WIDE_CONE * program.terms[0]:
            return cls.in_one_cone(angles)
        chunks = [(ops.copy(), np.diff(starts)) for _, _, ops, starts, _ in walker.walk(tiles)]
        members, sizes = (joined(list(parts)) for parts in zip(*chunks, strict=True))
        if sizes.max() > _WIDE_CONE * program.terms[0]:
            return cls.in_one_cone(angles)
        cones = np.repeat(owners_of(starts_of(sizes)), counts[members])
        return cls(angles, cones, take_rows(firsts, members)[1])

    @classmethod
    def of_whole_state(cls, circuit: FrozenCircuit) -> "Rotations":
        """Each gate's parameter counts as one rotation, which is as fast as all its steps together."""
        speeds = [np.zeros(len(gate.periods)) for gate in circuit.definitions]
        for gate, of_gate in zip(circuit.definitions, speeds, strict=True):
            for step in gate.steps if gate.periods else ():
                if step.kind == Kind.ROTATION and step.parameter >= 0:
                    of_gate[step.parameter] += abs(step.scale)
                elif step.kind == Kind.PREPARE:
                    of_gate[:] = _AMPLITUDE_SPEED
        index = take_rows(starts_of(list(map(len, speeds))), circuit.gates)[1]
        angles = circuit.parameters.copy()
        angles["scale"] *= np.concatenate([np.empty(0), *speeds])[index]
        return cls.in_one_cone(angles)

    @classmethod
    def in_one_cone(cls, angles: Array) -> "Rotations":
        return cls(angles, np.zeros(len(angles), int), np.arange(len(angles)))


def with_unit_amplitudes(circuit: FrozenCircuit) -> FrozenCircuit:
    """The same circuit, in which amplitudes that read inputs are divided by their length.

    Their rates then show how fast the state turns. Its gates also take any vector nearby.
    """
    is_state = np.array([gate.name == "prepare_state" for gate in circuit.definitions], bool)
    if not is_state.any():
        return circuit
    graph = graph_of(circuit)
    parameters = circuit.parameters.copy()
    starts = circuit.parameter_starts()
    for index in np.flatnonzero(is_state[circuit.gates]):
        terms = parameters[starts[index] : starts[index + 1]]
        amplitudes: Any = Expression(graph, terms.copy())
        terms[:] = unpack(amplitudes * (amplitudes * amplitudes).sum() ** -0.5)[1]
    definitions = [
        state_preparation(gate.num_qubits, normalize=True) if is_prepared else gate
        for gate, is_prepared in zip(circuit.definitions, is_state, strict=True)
    ]
    return circuit._replace(
        definitions=tuple(definitions), parameters=parameters, nodes=graph.nodes(), source=None
    )


class Frequencies:
    """Those of the rotations by some nodes of the expression graph, given each node's rate."""

    def __init__(
        self, rotations: Rotations, is_chosen: Bools, place: Callable[[Array], Array]
    ) -> None:
        """`is_chosen` has an entry for each node, and a last one for CONSTANT."""
        angles = rotations.angles
        counts = is_chosen[angles["node"]] & (angles["node"] != CONSTANT)
        self.nodes = np.unique(angles["node"][counts])
        self.largest_offset = float(np.abs(angles["offset"][counts]).max(initial=0))
        columns = np.searchsorted(self.nodes, angles["node"])
        scales = np.abs(angles["scale"])
        fastest = np.zeros(len(self.nodes))
        np.maximum.at(fastest, columns[counts], scales[counts])
        self._fastest = place(fastest[:, None])
        kept = counts[rotations.members]
        members = rotations.members[kept]
        table = _cone_table(rotations.cones[kept], columns[members], scales[members])
        self._columns = place(table[0].astype(int))
        self._scales = place(table[1][..., None].copy())

    def highest(self, rates: Floats) -> Floats:
        """The bound in the worst cone at each point, from the rates' sizes, (nodes, points)."""
        step = max(_CHUNK_DOUBLES // self._columns.size, 1)
        parts = [
            (rates[:, start : start + step][self._columns] * self._scales).sum(axis=0).max(axis=0)
            for start in range(0, rates.shape[1], step)
        ]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def fastest(self, rates: Floats) -> float:
        """The largest rate of any one rotation, at any point."""
        return float((rates * self._fastest).max()) if len(rates) else 0.0


def _cone_table(cones: Ints, columns: Ints, scales: Floats) -> Floats:
    """The columns and the summed scales of each distinct cone, padded with zeros: (2, width, cones)."""
    if not len(cones):
        return np.zeros((2, 1, 1))
    stride = columns.max() + 1
    pairs, rank = np.unique(cones * stride + columns, return_inverse=True)
    cones, columns = np.divmod(pairs, stride)
    places = np.arange(len(pairs)) - np.searchsorted(cones, cones)
    table = np.zeros((2, places.max() + 1, cones.max() + 1))
    table[:, places, cones] = columns, np.bincount(rank, scales)
    return np.unique(table, axis=2)
