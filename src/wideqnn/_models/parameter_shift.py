"""Gradients as hardware measures them: each rotation shifted by ±π/2, each shift with its own shots."""

import numpy as np

from wideqnn._arrays import Array, Floats, owners_of, starts_of, take_rows
from wideqnn._budget import Budget
from wideqnn._circuit.expressions import CONSTANT, make_terms, transformed
from wideqnn._circuit.frozen import FrozenCircuit
from wideqnn._circuit.gates import Gate, Kind
from wideqnn._circuit.observables import Observables
from wideqnn._circuit.packing import with_differentiable_states
from wideqnn._compile.formulas import ON_WEIGHTS, Formula, dependence
from wideqnn._compile.strategy import Strategy
from wideqnn._models.shots import Shots

_CHUNK_DOUBLES = 1 << 21


class ParameterShift:
    """A circuit's shifts for gradients by the weights alone, and for those by the inputs too."""

    def __init__(
        self, circuit: FrozenCircuit, observables: Observables, budget: Budget, strategy: Strategy
    ) -> None:
        self._given = circuit, observables, budget, strategy
        self._shifts: dict[bool, Shifts] = {}

    def by(self, inputs: bool) -> "Shifts":
        if inputs not in self._shifts:
            self._shifts[inputs] = Shifts(*self._given, by_inputs=inputs)
        return self._shifts[inputs]


class Shifts:
    """The shifts are extra weights, one for each rotation that is differentiated. So shared weights
    and controlled rotations are right, and the chain rule takes the rest."""

    def __init__(
        self,
        circuit: FrozenCircuit,
        observables: Observables,
        budget: Budget,
        strategy: Strategy,
        by_inputs: bool,
    ) -> None:
        circuit = with_differentiable_states(circuit) if by_inputs else circuit
        shifted, self._angles = _with_shifts(circuit, by_inputs)
        self._shots = Shots(shifted, observables, budget, strategy)
        self._weights = circuit.num_weights
        self._by_inputs = by_inputs
        self._formula = Formula(circuit, self._angles["node"], dependence(circuit).depth)

    def pull_back(
        self, theta: Floats, X: Floats, cotangent: Floats, shots: int, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        of_inputs = np.zeros((len(X), X.shape[1] * self._by_inputs))
        count = len(self._angles)
        formula = self._formula
        gradient = np.zeros(theta.shape)
        step = max(_CHUNK_DOUBLES // (self._weights + count * (1 + len(X))), 1)
        for member, factors, total in zip(theta, cotangent, gradient, strict=True):
            adjoints = np.zeros((len(X), formula.num_rows))
            for first in range(0, count, step):
                shifts = np.pi / 2 * np.eye(min(step, count - first), count, first)
                both = np.hstack(
                    [
                        np.broadcast_to(member, (2 * len(shifts), len(member))),
                        np.vstack([shifts, -shifts]),
                    ]
                )
                plus, minus = np.split(self._shots.sample(both, X, shots, rng), 2)
                slopes = np.einsum("rnc,nc->rn", (plus - minus) / 2, factors)
                chosen = slice(first, first + step)
                np.add.at(
                    adjoints.T,
                    formula.root_rows[chosen],
                    self._angles["scale"][chosen, None] * slopes,
                )
            partials = np.empty((2, formula.num_derived, len(X)))
            formula.evaluate(member[None], X, partials)
            by_weights, by_inputs = formula.pull_back(partials, adjoints[:, None], self._by_inputs)
            total[formula.weights] = by_weights.sum(axis=(0, 1))
            if self._by_inputs:
                of_inputs[:, formula.inputs] += by_inputs[:, 0]
        return gradient, of_inputs


def _with_shifts(circuit: FrozenCircuit, by_inputs: bool) -> tuple[FrozenCircuit, Array]:
    """The circuit with its shifts as further weights, and the angle that each one is added to."""
    driven = [
        [s for s in gate.acting_steps if s.kind == Kind.ROTATION and s.parameter >= 0]
        for gate in circuit.definitions
    ]
    starts, steps = take_rows(starts_of([len(steps) for steps in driven]), circuit.gates)
    owners = owners_of(starts)
    table = np.array([(s.parameter, s.scale) for steps in driven for s in steps]).reshape(-1, 2)
    angles = transformed(
        circuit.parameters[circuit.parameter_starts()[owners] + table[steps, 0].astype(int)],
        table[steps, 1],
    )
    varies = dependence(circuit, by_inputs).on[angles["node"]] & ON_WEIGHTS > 0
    shifts = make_terms(
        np.where(varies, circuit.num_weights + np.cumsum(varies) - 1, CONSTANT), varies
    )

    parameters = circuit.parameters.copy()
    nodes = circuit.nodes.copy()
    for terms in (parameters, nodes["left"], nodes["right"]):
        terms["node"] += varies.sum() * (terms["node"] >= circuit.num_weights)
    order = np.argsort(
        np.concatenate([owners_of(circuit.parameter_starts()), owners]), kind="stable"
    )
    shifted = circuit._replace(
        num_weights=circuit.num_weights + int(varies.sum()),
        definitions=tuple(map(_shiftable, circuit.definitions)),
        parameters=np.concatenate([parameters, shifts])[order],
        nodes=nodes,
        weight_names=None,
    )
    return shifted, angles[varies]


def _shiftable(gate: Gate) -> Gate:
    steps = []
    count = len(gate.periods)
    for step in gate.acting_steps:
        steps.append(step)
        if step.kind == Kind.ROTATION and step.parameter >= 0:
            steps.append(step._replace(parameter=count, scale=1.0, offset=0.0))
            count += 1
    periods = gate.periods + (2 * np.pi,) * (count - len(gate.periods))
    return gate._replace(name="shifted " + gate.name, periods=periods, steps=tuple(steps))
