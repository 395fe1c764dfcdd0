"""Plans for the circuits that another framework hands over with numbers in them, call after call.

A plan is whatever its owner makes of one structure of circuit. The circuit's angles stay constants
of the plan until they are seen to change, since Clifford gates cost the engines nothing.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from wideqnn._arrays import Bools, Floats
from wideqnn._budget import Budget
from wideqnn._checks import positive_number
from wideqnn._circuit.frozen import FrozenCircuit
from wideqnn._circuit.observables import Observables
from wideqnn._compile.strategy import Strategy
from wideqnn._errors import InputError
from wideqnn._models.computation import Computation
from wideqnn._models.devices import Device, find_device
from wideqnn._models.network_function import NetworkFunction

MOST_PLANS = 512
MOST_GATES = 1 << 20  # in all the plans together
_MOST_REVISIONS = 3  # of one structure's plan, before all its angles are freed
Plan = TypeVar("Plan")


class FunctionMaker:
    """Makes the functions of a cache's plans. They share one workspace, which bounds their memory."""

    def __init__(self, device: str = "cpu", tolerance: float | None = None) -> None:
        if tolerance is not None and not positive_number(tolerance, "tolerance") < 1:
            raise InputError(f"tolerance must be below 1, not {tolerance}.")
        self.budget = Budget()
        self._device = Device(find_device(device).backend.with_workspace(self.budget))
        self._tolerance = tolerance

    def __call__(self, circuit: FrozenCircuit, observables: Observables) -> NetworkFunction:
        computation = Computation(
            circuit, observables, None, self.budget, Strategy(), self._device, self._tolerance
        )
        computation.defer_planning()
        return NetworkFunction(computation)


class _Entry(NamedTuple):
    plan: Any
    angles: Floats
    free: Bools
    revisions: int
    gates: int


class PlanCache(Generic[Plan]):
    """When it is full, it drops what has gone unused for longest. Threads may share it."""

    def __init__(self) -> None:
        self._entries: OrderedDict[Hashable, _Entry] = OrderedDict()
        self._gates = 0
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return PlanCache, ()  # A copy starts empty.

    def __len__(self) -> int:
        return len(self._entries)

    def get(
        self, structure: Hashable, angles: Floats, make: Callable[[Bools], Plan], gates: int
    ) -> tuple[Plan, Bools]:
        """A plan that holds for these angles, and which of them it leaves free.

        `structure` must tell apart any two circuits that differ in more than their `angles`.
        `make(free)` makes a plan that takes `angles[free]` as arguments, and has the others built
        in. `gates` is the circuit's size, by which the cache is bounded.
        """
        with self._lock:
            if (entry := self._entries.get(structure)) is not None:
                self._entries.move_to_end(structure)
        if entry is None:
            # Other angles gain nothing as constants, and would cost a second plan if they changed.
            free = ~_is_clifford(angles)
            revisions = 0
        else:
            kept = entry.free | (angles == entry.angles)
            if kept.all():
                return entry.plan, entry.free
            # An optimiser may move its weights away from zero one at a time.
            revisions = entry.revisions + 1
            free = entry.free | ~kept | (revisions > _MOST_REVISIONS)
        plan = make(free)
        self._add(structure, _Entry(plan, angles.copy(), free, revisions, gates))
        return plan, free

    def _add(self, structure: Hashable, entry: _Entry) -> None:
        with self._lock:
            if (replaced := self._entries.pop(structure, None)) is not None:
                self._gates -= replaced.gates
            while self._entries and (
                len(self._entries) >= MOST_PLANS or self._gates + entry.gates > MOST_GATES
            ):
                self._gates -= self._entries.popitem(last=False)[1].gates
            self._entries[structure] = entry
            self._gates += entry.gates


def _is_clifford(angles: Floats) -> Bools:
    with np.errstate(invalid="ignore"):
        quarter_turns = angles / (np.pi / 2)
        return np.abs(quarter_turns - np.rint(quarter_turns)) < 1e-12
