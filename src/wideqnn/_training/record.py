"""The record of a run."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from wideqnn._arrays import Floats, Ints, on_host
from wideqnn._models.model import Model, function_of
from wideqnn._training.optimizers import Optimizer, State

_RECORDS = ("predictions", "weights")


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """What training gave. With an ensemble, its axis comes first in the weights and the records.

    `loss` and `times` have an entry for the start and one for each step. With mini-batches or
    shots, the losses between the first and the last are estimates. `predictions` (records, n) and
    `weights` (records, P) are None unless asked for, and belong to the steps in `recorded`.
    `status` is "finished", "stopped" (by the callback), "interrupted" or "diverged".
    """

    theta: Floats
    initial_theta: Floats
    loss: Floats
    times: Floats
    recorded: Ints
    predictions: Floats | None
    weights: Floats | None
    status: str
    model: Model
    optimizer: Optimizer
    _X: Floats = field(kw_only=True)
    _job: Any = field(kw_only=True)

    def completed(self) -> "Run":
        """This run, or KeyboardInterrupt if it was interrupted: for code that cannot use a part."""
        if self.status == "interrupted":
            raise KeyboardInterrupt
        return self

    def __repr__(self) -> str:
        first, last = np.mean(self.loss[..., 0]), np.mean(self.loss[..., -1])
        return f"<Run, {self.status} after {len(self.times) - 1:,} steps: loss {first:.4g} → {last:.4g}>"


class Recording(NamedTuple):
    """What to record: predictions on X, the weights, and at which steps."""

    X: Floats | None = None
    weights: bool = False
    every: int = 1


class Recorder:
    """Each step is stored by one append, so an interrupt cannot leave the record inconsistent."""

    def __init__(self, model: Model, recording: Recording) -> None:
        self._model = function_of(model)
        self._X, self._weights, self._every = recording
        self.steps: list[State] = []
        self._records: dict[int, tuple[Any, Any]] = {}

    @property
    def settings(self) -> tuple[Any, ...]:
        return None if self._X is None else self._X.tolist(), bool(self._weights), self._every

    def add(self, state: State) -> None:
        if state.step % self._every == 0:
            self._record(state)
        self.steps.append(state)
        if len(self.steps) > 1:  # only the latest keeps its weights
            self.steps[-2] = self.steps[-2]._replace(theta=np.empty(0))

    def _record(self, state: State) -> None:
        if self._X is not None or self._weights:
            state = state._replace(theta=on_host(state.theta))
            values = (
                None
                if self._X is None
                else self._model.shapes.for_user(self._model.values(state.theta, self._X), False)
            )
            self._records[state.step] = values, state.theta if self._weights else None
            each = (0 if values is None else values.nbytes) + self._weights * state.theta.nbytes
            self._model.budget.check_memory(
                each * len(self._records), "The record", "Raise record_every"
            )

    def as_arrays(self) -> dict[str, Any]:
        """What `restore` needs."""
        arrays = {
            "times": np.array([state.time for state in self.steps]),
            "losses": np.array([state.loss for state in self.steps]),
            "theta": on_host(self.steps[-1].theta),
            "recorded": np.array(list(self._records), int),
        }
        for name, own in zip(_RECORDS, zip(*self._records.values(), strict=True), strict=False):
            if own[0] is not None:
                arrays[name] = np.array(own)
        return arrays

    def restore(self, arrays: dict[str, Any]) -> None:
        self.steps = [
            State(step, time, np.empty(0), loss)
            for step, (time, loss) in enumerate(
                zip(arrays["times"].tolist(), arrays["losses"], strict=True)
            )
        ]
        self.steps[-1] = self.steps[-1]._replace(theta=arrays["theta"])
        for index, step in enumerate(arrays["recorded"].tolist()):
            values, weights = (arrays[name][index] if name in arrays else None for name in _RECORDS)
            self._records[step] = values, weights

    def result(self, start: Floats, single: bool) -> tuple[Any, Any, Any, Any, Any, Any, Any]:
        last = self.steps[-1]
        if last.step not in self._records:
            self._record(last)
        recorded = [step for step in self._records if step <= last.step]

        def shaped(array: Any) -> Any:
            return array[0] if single else array

        def stacked(index: int, wanted: bool) -> Any:
            return (
                shaped(np.stack([self._records[step][index] for step in recorded], axis=1))
                if wanted
                else None
            )

        return (
            shaped(on_host(last.theta).copy()),
            shaped(start),
            shaped(np.stack([state.loss for state in self.steps], axis=1)),
            np.array([state.time for state in self.steps]),
            np.array(recorded, int),
            stacked(0, self._X is not None),
            stacked(1, self._weights),
        )
