"""The record of a run."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from wideqnn._arrays import Floats, Ints, on_host
from wideqnn._models.function import Function
from wideqnn._models.model import Model
from wideqnn._training.optimizers import Optimizer, State, Stretch

Status = Literal["finished", "stopped", "unfinished", "interrupted", "diverged"]
_NO_WEIGHTS = np.empty(0)


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """What `train` returns. An ensemble's axis comes first in the weights, losses and records.

    Parameters
    ----------
    theta, initial_theta : ndarray of shape (P,)
        The weights at the end and at the start.
    loss : ndarray of shape (steps + 1,)
        The loss at the start and after each step. With mini-batches or shots, all but the first
        and the last are estimates. The last is the loss at `theta`, whatever the status.
    times : ndarray of shape (steps + 1,)
        The time of each: that of a flow, or learning rate × steps. It has no axis for an ensemble.
    recorded : ndarray of shape (R,)
        The steps at which records were made. It has no axis for an ensemble.
    predictions : ndarray of shape (R, n2), or None
        The values on the rows in `record`, if there were any.
    weights : ndarray of shape (R, P), or None
        The weights, if `record_weights` was set.
    status : {"finished", "stopped", "unfinished", "interrupted", "diverged"}
        Whether the run reached its end, was stopped by the callback, stopped short, was
        interrupted by Ctrl-C, or diverged. It stops short if it runs out of `max_steps`, if it is
        stuck at a kink, or if a network can no longer be kept within its `tolerance`.
    model : Model
        The model that was trained.
    optimizer : Optimizer
        The optimiser that trained it.
    _job : Job
        The call's other arguments, with which `laziness` repeats it.
    """

    theta: Floats
    initial_theta: Floats
    loss: Floats
    times: Floats
    recorded: Ints
    predictions: Floats | None
    weights: Floats | None
    status: Status
    model: Model
    optimizer: Optimizer
    _job: Any = field(kw_only=True)

    def completed(self) -> "Run":
        """Raise `KeyboardInterrupt` if the run was interrupted, for code that cannot use a part.

        Returns
        -------
        Run
            This run.
        """
        if self.status == "interrupted":
            raise KeyboardInterrupt
        return self

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_job": self._job.without_local_code()}

    def __repr__(self) -> str:
        first = np.mean(self.loss[..., 0])
        last = np.mean(self.loss[..., -1])
        return f"<Run, {self.status} after {len(self.times) - 1:,} steps: loss {first:.4g} → {last:.4g}>"


def job_of(run: Run) -> Any:
    """The `Job` that made a run."""
    return run._job  # noqa: SLF001


class Recording(NamedTuple):
    """What to record: predictions on X, the weights, and at which steps."""

    X: Any = None
    weights: bool = False
    every: int = 1


class Recorder:
    """Each stretch is stored by one append, so an interrupt cannot leave the record inconsistent."""

    def __init__(self, function: Function, recording: Recording) -> None:
        self._function = function
        self._recording = recording
        self._stretches: list[Stretch] = []
        self._records: dict[int, dict[str, Floats]] = {}  # by step
        wanted = {"predictions": recording.X is not None, "weights": recording.weights}
        self._names = [name for name, is_wanted in wanted.items() if is_wanted]

    @property
    def is_empty(self) -> bool:
        return not self._stretches

    @property
    def first(self) -> State:
        """The start, without its weights."""
        stretch = self._stretches[0]
        return State(0, stretch.times.item(0), _NO_WEIGHTS, stretch.losses[0])

    @property
    def last(self) -> State:
        return self._stretches[-1].last

    def next_record(self, step: int) -> int | None:
        """The first step from this one on at which a record is made, if any are."""
        return step + -step % self._recording.every if self._names else None

    def add(self, stretch: Stretch) -> None:
        if self._names and stretch.last.step % self._recording.every == 0:
            self._record(stretch.last)
        self._stretches.append(stretch)
        if len(self._stretches) > 1:  # Only the latest keeps its weights.
            self._stretches[-2] = self._stretches[-2]._replace(theta=_NO_WEIGHTS)

    def replace_last_loss(self, loss: Floats) -> None:
        last = self._stretches[-1]
        self._stretches[-1] = last._replace(losses=np.vstack([last.losses[:-1], loss]))

    def _times(self) -> Floats:
        return np.concatenate([stretch.times for stretch in self._stretches], dtype=float)

    def _losses(self) -> Floats:
        """(steps, S)."""
        return np.concatenate([stretch.losses for stretch in self._stretches])

    def _record(self, state: State) -> None:
        if not self._names:
            return
        theta = on_host(state.theta)
        record = {"weights": theta} if self._recording.weights else {}
        if self._recording.X is not None:
            values = self._function.values(theta, self._recording.X)
            record["predictions"] = self._function.shapes.for_user(values, single=False)
        self._records[state.step] = record
        size = len(self._records) * sum(array.nbytes for array in record.values())
        self._function.budget.check_memory(size, "The record", "Raise record_every")

    def as_arrays(self) -> dict[str, Any]:
        """What `restore` needs."""
        records = self._records.values()
        return {name: np.array([record[name] for record in records]) for name in self._names} | {
            "times": self._times(),
            "losses": self._losses(),
            "theta": on_host(self.last.theta),
            "recorded": np.array(list(self._records), int),
        }

    def restore(self, arrays: dict[str, Any]) -> None:
        self._stretches = [Stretch(0, arrays["times"], arrays["losses"], arrays["theta"])]
        for index, step in enumerate(arrays["recorded"].tolist()):
            self._records[step] = {name: arrays[name][index] for name in self._names}

    def result(self, start: Floats, single: bool) -> dict[str, Any]:
        """The arrays of a `Run`."""
        last = self.last
        if last.step not in self._records:
            self._record(last)
        recorded = [step for step in self._records if step <= last.step]
        by_member = {
            name: np.stack([self._records[step][name] for step in recorded], axis=1)
            for name in self._names
        } | {
            "theta": on_host(last.theta).copy(),
            "initial_theta": start,
            "loss": np.ascontiguousarray(self._losses().T),
        }
        return {
            "times": self._times(),
            "recorded": np.array(recorded, int),
            "predictions": None,
            "weights": None,
        } | {name: array[0] if single else array for name, array in by_member.items()}
