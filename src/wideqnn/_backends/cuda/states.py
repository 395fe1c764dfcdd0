"""Whole states of a small circuit on the GPU."""

from typing import Any

import numpy as np

from wideqnn._arrays import Array, Floats, on_host
from wideqnn._backends.cpu.batch import Batch
from wideqnn._backends.cuda.dense import Steps
from wideqnn._backends.cuda.dense_steps import Action
from wideqnn._backends.cuda.evaluator import CudaEvaluator
from wideqnn._backends.cuda.runtime import upload
from wideqnn._budget import Budget
from wideqnn._circuit.frozen import FrozenCircuit
from wideqnn._compile.factors import Table
from wideqnn._evaluate.states import NO_STARTS, States


class CudaStates(States, CudaEvaluator):
    def __init__(self, circuit: FrozenCircuit, budget: Budget) -> None:
        super().__init__(circuit, budget)
        self._circuit = circuit
        self._unchecked = {"states", "pull_back"}
        first, last, phases = self._basis
        self._orders = tuple(map(upload, (np.argsort(first), last, np.argsort(last), phases)))
        self._steps = self._list_steps()

    def states(self, theta: Floats, X: Floats, starts: Array = NO_STARTS) -> Array:
        states = super().states(theta, X, starts)
        self._check(
            "states",
            theta,
            X,
            lambda cpu, *at: [(states[-1:, -1:], cpu.states(*at, on_host(starts[-1:])))],
        )
        return states

    def pull_back(self, theta: Floats, X: Floats, starts: Array, adjoints: Array) -> Floats:
        def pairs(cpu: States, *at: Any) -> Any:
            last = (at[0], at[1], on_host(starts[-1:]), on_host(adjoints[-1:, -1:]))
            return [(self.pull_back(*last), cpu.pull_back(*last))]

        self._check("pull_back", theta, X, pairs)
        return super().pull_back(theta, X, starts, adjoints)

    def _on_cpu(self) -> States:
        return States(self._circuit, self.budget)

    def _list_steps(self) -> dict[tuple[bool, bool], Steps]:
        """By whether there are start states, and whether there are derivatives."""
        (dense,) = self._executors
        ends = (
            [(Action.WRITE_STATE, 0, 0, 1)],
            [(Action.READ_ADJOINT, 0, 0, 1), *dense.return_pass()],
        )
        return {
            (given, backward): Steps([*dense.evolution(start), *ends[backward]])
            for given, start in ((False, Action.PREPARE), (True, Action.READ_START))
            for backward in (False, True)
        }

    def _execute(
        self, batch: Batch, table: Table, derivatives: bool, members: slice, rows: slice
    ) -> None:
        from_start, to_end, from_end, phases = self._orders
        given = len(self._starts) > 0
        exchanged = self._exchanged[members, rows]
        stored: Array = upload((exchanged * phases)[..., from_end])
        starts = upload(upload(self._starts[rows])[:, from_start]) if given else stored
        self._executors[0].take(self._steps[given, derivatives], batch, table, starts, stored)
        if not derivatives:
            exchanged[...] = stored[..., to_end] * phases.conj()
