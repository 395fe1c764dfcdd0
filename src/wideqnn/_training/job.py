"""The training loop."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from wideqnn._arrays import Bools, Floats, on_host
from wideqnn._backends.cpu.threads import serial_blas
from wideqnn._errors import DivergedError, InputError, UnfinishedWarning
from wideqnn._models.model import Model, function_of
from wideqnn._progress import task
from wideqnn._training.checkpoint import Checkpoint
from wideqnn._training.losses import read_loss
from wideqnn._training.objective import Objective
from wideqnn._training.optimizers import (
    Diverged,
    Optimizer,
    State,
    Unfinished,
    last_step_of,
    states_of,
)
from wideqnn._training.record import Recorder, Recording, Run


@dataclass(frozen=True)
class Job:
    """What decides a run, as `train` has checked and copied it."""

    model: Model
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

    def run(
        self,
        callback: Callable[[State], Any] | None = None,
        checkpoint: tuple[Path, float] | None = None,
    ) -> Run:
        recorder, members = Recorder(self.model, self.recording), len(self.start)
        objective = Objective(
            function_of(self.model),
            self.X,
            self.y,
            None if self.single else members,
            read_loss(self.loss, function_of(self.model).shapes),
            sample_weight=self.sample_weight,
            frozen=self.frozen,
            shots=self.shots,
            rng=np.random.default_rng(self.seed),
        )
        memory: dict[str, Any] = {}
        saved = None
        if checkpoint:
            settings = {name: getattr(self, name) for name in ("optimizer", "shots", "seed")}
            settings["record"] = recorder.settings
            saved = Checkpoint(*checkpoint, settings, self.start, objective, recorder, memory)
        done = recorder.steps.copy()
        status, failure, length = "finished", None, last_step_of(self.optimizer)
        try:
            with task("Training") as report, serial_blas():
                for state in states_of(
                    self.optimizer, objective, self.start, self.guard, done, memory
                ):
                    recorder.add(state)
                    if saved:
                        saved.mark()
                    report(state.step / (length or state.step + 10))
                    if callback and callback(self._as_seen(state)):
                        status = "stopped"
                        break
        except Diverged as diverged:
            if not recorder.steps:
                raise InputError("The loss is not finite at the initial weights.") from None
            status, failure = "diverged", diverged
        except Unfinished as reason:
            status = "unfinished"
            message = f"Training stopped short, at the time {recorder.steps[-1].time:.3g}. {reason}"
            warnings.warn(message, UnfinishedWarning, stacklevel=3)
        except KeyboardInterrupt:
            if not recorder.steps:
                raise
            status = "interrupted"
            message = f"Training was interrupted after step {recorder.steps[-1].step}."
            warnings.warn(message, stacklevel=3)
        if saved and not failure:
            saved.write()
        record = recorder.result(self.start, self.single)
        run = Run(*record, status, self.model, self.optimizer, _X=objective.rows.X, _job=self)
        if failure:
            raise DivergedError(failure.args[0], failure.args[1], run)
        return run

    def repeat(self, model: Model, steps: int) -> Run:
        """The same training without noise, for another model."""
        job = replace(self, model=model, shots=None, guard=False, recording=Recording())
        return job.run(lambda state: state.step == steps)

    def _as_seen(self, state: State) -> State:
        theta = on_host(state.theta)[0 if self.single else slice(None)]
        theta.flags.writeable = False
        return state._replace(theta=theta, loss=state.loss[0] if self.single else state.loss)
