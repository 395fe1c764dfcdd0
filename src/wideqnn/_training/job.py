"""The training loop."""

import pickle
import warnings
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from wideqnn._arrays import Bools, Floats, on_host
from wideqnn._backends.cpu.threads import serial_blas
from wideqnn._errors import (
    DivergedError,
    InputError,
    UnfinishedWarning,
    UnsettledError,
    UnsupportedError,
)
from wideqnn._models.model import Model, function_of
from wideqnn._models.shapes import Shapes
from wideqnn._progress import task
from wideqnn._training.checkpoint import Checkpoint
from wideqnn._training.identity import Identity
from wideqnn._training.losses import read_loss
from wideqnn._training.objective import Objective
from wideqnn._training.optimizers import (
    Diverged,
    Optimizer,
    State,
    Unfinished,
    ending_at,
    last_step_of,
    states_of,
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
            rng=np.random.default_rng(self.seed),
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
        done = recorder.steps.copy()
        last_step = last_step_of(self.optimizer)
        status: Status = "finished"
        states: Any = states_of(self.optimizer, objective, self.start, self.guard, done, memory)
        try:
            with task("Training") as report, serial_blas(), closing(states):
                for state in states:
                    recorder.add(state)
                    if saved:
                        saved.mark()
                    report(state.step / (last_step or state.step + 10))
                    if callback and callback(self._as_seen(state)):
                        status = "stopped"
                        break
        except Diverged as diverged:
            if not recorder.steps:
                raise InputError(
                    "The loss is not finite at the initial weights. Check the scale of y, and "
                    "any loss function of your own."
                ) from None
            message, learning_rate = diverged.args
            raise DivergedError(
                message, learning_rate, self._result(recorder, "diverged")
            ) from None
        except Unfinished as reason:
            status = "unfinished"
            message = f"Training stopped short, at the time {recorder.steps[-1].time:.3g}. {reason}"
        except UnsettledError as error:
            if not recorder.steps:
                raise
            status = "unfinished"
            message = (
                f"Training stopped after step {recorder.steps[-1].step}, at the last weights whose "
                f"error is within the tolerance. {error}"
            )
        except KeyboardInterrupt:
            if not recorder.steps:
                raise
            status = "interrupted"
            message = f"Training was interrupted after step {recorder.steps[-1].step}."
        if saved:
            saved.write()
        if status in ("unfinished", "interrupted"):
            category = UnfinishedWarning if status == "unfinished" else UserWarning
            warnings.warn(message, category, stacklevel=3)
        return self._result(recorder, status)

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


def _lost_function(*_: Any) -> None:
    raise UnsupportedError(
        "This run was pickled or copied without its function for the loss or the rows, which was "
        "a lambda or a local function. Define that function at the top level of a module."
    )
