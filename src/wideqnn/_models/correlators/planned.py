"""Clusters as terms for the engines. Like clusters share a shape, which is compiled only once."""

from functools import lru_cache

import numpy as np

from wideqnn._arrays import Floats, Ints, distinct, starts_of, totals_by
from wideqnn._budget import Budget
from wideqnn._circuit.frozen import FrozenCircuit
from wideqnn._circuit.observables import Observables, read_observables
from wideqnn._compile.cones import Side, Tiles, Walker
from wideqnn._compile.paulis import Z
from wideqnn._compile.program import make_program
from wideqnn._compile.strategy import Strategy
from wideqnn._errors import TooCostlyError
from wideqnn._evaluate.cotangent import fixed
from wideqnn._evaluate.evaluator import Evaluator
from wideqnn._models.correlators.masks import Draws, Masks, Method

_NO_INPUTS = np.empty((1, 0))
_KEPT_PLANS = 4


def cones_of(circuit: FrozenCircuit) -> Masks:
    """The wires in the light cone of each qubit's Z."""
    qubits = circuit.num_qubits
    program = make_program(circuit, read_observables(None, qubits))
    cones = Walker(program.ops, qubits, program.source).cones(
        Tiles.single(program.terms, Side.LEFT)
    )
    wires_of_ops = Masks(program.ops.starts, program.ops.wires).as_matrix(qubits)
    wires = Masks(cones.starts, cones.ops).as_matrix(len(program.ops.kinds)) @ wires_of_ops
    return Masks(wires.indptr.astype(np.int64), wires.indices.astype(np.int64))


class PlannedTerms(Method):
    """Single qubits and pairs recur at each step of training, so they have plans of their own."""

    def __init__(self, circuit: FrozenCircuit, budget: Budget, strategy: Strategy) -> None:
        self._circuit = circuit
        self._budget = budget
        self._strategy = strategy
        self._plan = lru_cache(_KEPT_PLANS)(self._make_plan)

    def draw(self, theta: Floats, masks: Masks, count: int, rng: np.random.Generator) -> Draws:
        kinds = np.minimum(masks.sizes, 3)
        values = np.empty(masks.number)
        parts = []
        for kind in np.unique(kinds):
            chosen = np.flatnonzero(kinds == kind)
            rows = _padded(masks.take(chosen))
            firsts, outputs = distinct(*rows.T)
            plan = self._plan(rows[firsts].tobytes(), len(firsts))
            values[chosen] = plan.values(theta[None], _NO_INPUTS)[0, 0, outputs]
            parts.append((plan, chosen, outputs))

        def pull_back(cotangent: Floats) -> Floats:
            gradient = np.zeros(len(theta))
            for plan, chosen, outputs in parts:
                totals = fixed(totals_by(outputs, cotangent[chosen])[None, None])
                gradient += plan.gradient(theta[None], _NO_INPUTS, totals)[1][0]
            return gradient

        return Draws.exact(values, pull_back)

    def _make_plan(self, padded: bytes, count: int) -> Evaluator:
        rows = np.frombuffer(padded, np.int64).reshape(count, -1)
        qubits = rows[rows >= 0]
        starts = starts_of((rows >= 0).sum(axis=1))
        terms = (starts, qubits, np.full(len(qubits), Z), np.ones(count))
        observables = Observables(*terms, np.arange(count), np.zeros(count), True)
        try:
            return Evaluator.plan(
                make_program(self._circuit, observables), self._budget, self._strategy
            )
        except TooCostlyError as error:
            problem = (
                f"{error.problem} Correlators are exact, whatever the tolerance. Of these masks' "
                f"qubits, up to {rows.shape[1]:,} have light cones that join, and fewer would with "
                "lighter masks, as from a larger bandwidth."
            )
            usable = [remedy for remedy in error.remedies if remedy.setting != "tolerance"]
            raise TooCostlyError(problem, *usable) from None


def _padded(masks: Masks) -> Ints:
    """The qubits of each mask as a row, filled up with -1."""
    rows = np.full((masks.number, masks.sizes.max()), -1, np.int64)
    rows[np.arange(rows.shape[1]) < masks.sizes[:, None]] = masks.qubits
    return rows
