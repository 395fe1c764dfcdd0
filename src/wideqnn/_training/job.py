"""The training loop."""

import pickle
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from wideqnn._arrays import Bools, Floats, on_host
from wideqnn._errors import (
    DivergedError,
    UnfinishedWarning,
    UnsettledError,
    UnsupportedError,
)
from wideqnn._models.model import Model, function_of
from wideqnn._models.shapes import Shapes
from wideqnn._progress import task
from wideqnn._training.checkpoint import Checkpoint
from wideqnn._training.generative.mmd import MMD
from wideqnn._training.generative.objective import MmdObjective
from wideqnn._training.guard import Guard
from wideqnn._training.identity import Identity
from wideqnn._training.losses import read_loss
from wideqnn._training.objective import Objective
from wideqnn._training.optimizers import (
    Diverged,
    Optimizer,
    Pace,
    State,
    Stretch,
    Unfinished,
    ending_at,
    last_step_of,
    stretches_of,
)
from wideqnn._training.record import Recorder, Recording, Run, Status


@dataclass(frozen=True, kw_only=True)
class Job:
    """What decides a run, as `train` has checked and copied it."""

    model: Model
    shapes: Shapes  # the model's, with the column names of X
    X: Any
    y: Any
    start: Floats  # (S, P)
    single: bool
    optimizer: Optimizer
    loss: Any
    sample_weight: Floats | None
    frozen: Bools | None
    shots: int | None
    seed: Any
    guard: bool
    recording: Recording

    def objective(self) -> Objective:
        rng = np.random.default_rng(self.seed)
        if isinstance(self.loss, MMD):
            return MmdObjective(self.model, self.loss, self.frozen, rng)
        return Objective(
            function_of(self.model),
            self.X,
            self.y,
            None if self.single else len(self.start),
            read_loss(self.loss, self.shapes),
            shapes=self.shapes,
            sample_weight=self.sample_weight,
            frozen=self.frozen,
            shots=self.shots,
            rng=rng,
        )

    def run(
        self,
        callback: Callable[[State], Any] | None = None,
        checkpoint: tuple[Path, float] | None = None,
    ) -> Run:
        objective = self.objective()
        recording = self.recording
        if recording.X is not None:  # Only now are the column names of fresh rows known.
            recording = recording._replace(X=objective.shapes.read_inputs(recording.X, "record"))
        recorder = Recorder(function_of(self.model), recording)
        memory: dict[str, Any] = {}
        saved = None
        if checkpoint:
            identity = Identity(objective, self.optimizer, self.start, self.seed, recording)
            saved = Checkpoint(*checkpoint, identity, objective, recorder, memory)
        guard = Guard(objective, self.optimizer, self.start, recorder)
        last_step = last_step_of(self.optimizer)
        status: Status = "finished"

        def next_stop(step: int) -> int | None:
            # A checkpoint is first written at the start, so that a bad path shows before any work.
            return step if callback or (saved and step == 0) else recorder.next_record(step)

        done = [] if recorder.is_empty else [recorder.first, recorder.last]
        pace = Pace(next_stop, guard.accepts if self.guard else lambda _: True)
        stretches = stretches_of(self.optimizer, objective, self.start, done, memory, pace)
        try:
            with task("Training") as report:
                for stretch in _without_warnings(stretches):
                    state = stretch.last
                    guard.check_start(stretch)
                    if self.guard and len(stretch.times) == 1:  # It has accepted any longer one.
                        guard.check_step(state)
                    recorder.add(stretch)
                    if saved:
                        saved.take_snapshot()
                    report(state.step / (last_step or state.step + 10))
                    if callback and callback(self._as_seen(state)):
                        status = "stopped"
                        break
                else:
                    guard.check_end()
        except Diverged as diverged:
            status = "diverged"
            message, learning_rate = diverged.args
        except Unfinished as reason:
            status = "unfinished"
            message = f"Training stopped short, at the time {recorder.last.time:.3g}. {reason}"
        except UnsettledError as error:
            if recorder.is_empty:
                raise
            status = "unfinished"
            message = (
                f"Training stopped after step {recorder.last.step}, at the last weights whose "
                f"error is within the tolerance. {error}"
            )
        except KeyboardInterrupt:
            if recorder.is_empty:
                raise
            status = "interrupted"
            message = f"Training was interrupted after step {recorder.last.step}."
        if saved and status != "diverged":
            saved.write()
        if status != "finished" and not (objective.is_fixed and self._takes_all_rows):
            # The last loss was an estimate. It stays one only if the model refuses the other rows.
            with suppress(UnsettledError), np.errstate(all="ignore"):
                recorder.replace_last_loss(objective.exact_loss(recorder.last.theta))
        run = self._result(recorder, status)
        if status == "diverged" and self.guard:
            raise DivergedError(message, learning_rate, run)
        if status in ("unfinished", "interrupted"):
            category = UnfinishedWarning if status == "unfinished" else UserWarning
            warnings.warn(message, category, stacklevel=3)
        return run

    @property
    def _takes_all_rows(self) -> bool:
        return getattr(self.optimizer, "batch_size", None) is None

    def repeat(self, model: Model, run: Run) -> Run:
        """The same training as far as that run got, without noise, for another model."""
        optimizer = ending_at(self.optimizer, len(run.times) - 1, float(run.times[-1]))
        return replace(
            self, model=model, optimizer=optimizer, shots=None, guard=False, recording=Recording()
        ).run()

    def _result(self, recorder: Recorder, status: Status) -> Run:
        arrays = recorder.result(self.start, self.single)
        return Run(**arrays, status=status, model=self.model, optimizer=self.optimizer, _job=self)

    def _as_seen(self, state: State) -> State:
        theta = on_host(state.theta)[0 if self.single else slice(None)]
        theta.flags.writeable = False
        return state._replace(theta=theta, loss=state.loss[0] if self.single else state.loss)

    def without_local_code(self) -> "Job":
        """The job without those of the user's functions that cannot be pickled, such as lambdas."""
        job = self
        for name in ("X", "loss"):
            if callable(code := getattr(self, name)):
                try:
                    pickle.dumps(code)
                except (pickle.PicklingError, AttributeError, TypeError):
                    job = replace(job, **{name: _lost_function})  # type: ignore[arg-type]
        return job


def _without_warnings(stretches: Iterator[Stretch]) -> Iterator[Stretch]:
    """An optimiser may try weights at which the loss overflows or is NaN. `Guard` judges the result."""
    while True:
        with np.errstate(all="ignore"):
            stretch = next(stretches, None)
        if stretch is None:
            return
        yield stretch


def _lost_function(*_: Any) -> None:
    raise UnsupportedError(
        "This run was pickled or copied without its function for the loss or the rows, which was "
        "a lambda or a local function. Define that function at the top level of a module."
    )
