"""The training loop."""

import os
import sys
import warnings
from collections.abc import Callable
from copy import deepcopy
from typing import Any

import numpy as np

from wideqnn._arrays import Bools, on_host
from wideqnn._checks import whole_number
from wideqnn._engine.threads import serial_blas
from wideqnn._errors import DivergedError, InputError
from wideqnn._models.model import Model, random_generator
from wideqnn._progress import is_shown, show_progress, task
from wideqnn._training.checkpoint import Checkpoint
from wideqnn._training.losses import read_loss
from wideqnn._training.objective import Objective
from wideqnn._training.optimizers import Diverged, Optimizer, State
from wideqnn._training.parts import train_in_parts
from wideqnn._training.record import Recorder, Run


def train(
    model: Model,
    X: Any,
    y: Any,
    theta: Any,
    optimizer: Optimizer,
    *,
    loss: Any = None,
    frozen: Any = None,
    shots: int | None = None,
    seed: Any = 0,
    record: Any = None,
    record_weights: bool = False,
    record_every: int = 1,
    callback: Callable[[State], Any] | None = None,
    progress: bool | None = None,
    guard: bool = True,
    checkpoint: str | os.PathLike[str] | None = None,
    checkpoint_seconds: float = 60.0,
    client: Any = None,
) -> Run:
    """Train one model, theta (P,), or an ensemble, theta (S, P). theta itself is left unchanged.

    loss: "squared" (½‖f − y‖², the default), "logistic", "softmax", or "value", which minimises
        the values and is the default when y is None. Or a function of one model's values and y
        that returns the loss, or (loss, derivative). All are sums over rows.
    X: may be a function that takes a NumPy generator and returns fresh (X, y) for each step.
    frozen: the weights to hold still, as indices, a slice or a mask.
    shots: estimate values from shots, and gradients by the parameter-shift rule.
    seed: for mini-batches, fresh rows and shots.
    record: rows on which to record predictions, at every `record_every`-th step and the last.
    callback: gets a `State` at the start and after each step; a true result stops the run.
    progress: show a bar on long runs. By default, if standard error is a terminal.
    guard: raise `DivergedError`, which carries the run and a stable rate, if the loss diverges.
    checkpoint: a file that is written every `checkpoint_seconds` and at the end. The same call
        resumes from it, and a different one is refused.
    client: a Dask client, on whose cluster an ensemble is trained in parts.

    Ctrl-C ends the run with a warning, and returns it as far as it got.
    """
    if not isinstance(model, Model) or not isinstance(optimizer, Optimizer):
        raise InputError(
            "The call is train(model, X, y, theta, optimizer), with wq.GradientDescent, wq.Adam or "
            f"wq.GradientFlow; it got a {type(model).__name__} and a {type(optimizer).__name__}."
        )
    start, single = model._weights(theta)
    start, every = start.copy(), whole_number(record_every, "record_every", minimum=1)
    given = deepcopy(generator := random_generator(seed))
    seed = int(generator.integers(1 << 62))
    loss = loss or ("value" if y is None and not callable(X) else "squared")
    mask, shots = (
        _frozen_mask(frozen, model.num_weights),
        None if shots is None else whole_number(shots, "shots", 1),
    )

    def run(
        model: Model,
        recorder: Recorder,
        callback: Any,
        shots: int | None,
        guard: bool,
        path: Any = None,
    ) -> Run:
        objective = Objective(
            model,
            X,
            y,
            None if single else len(start),
            read_loss(loss, model),
            mask,
            shots,
            np.random.default_rng(seed),
        )
        status, failure = "finished", None
        memory: dict[str, Any] = {}
        saved = None
        if path is not None:
            settings = {
                "optimizer": optimizer,
                "shots": shots,
                "seed": seed,
                "record": recorder.settings,
            }
            saved = Checkpoint(
                path, checkpoint_seconds, settings, start, objective, recorder, memory
            )
        states = optimizer._states(objective, start, guard, recorder.steps.copy(), memory)
        length = optimizer._length
        try:
            with task("Training") as report:
                for state in states:
                    recorder.add(state)
                    if saved:
                        saved.write_if_due()
                    report(state.step / (length or state.step + 10))
                    if callback and callback(_as_seen(state, single)):
                        status = "stopped"
                        break
            if saved:
                saved.write()
        except Diverged as diverged:
            status, failure = "diverged", diverged
        except KeyboardInterrupt:
            if not recorder.steps:
                raise
            status = "interrupted"
            warnings.warn(
                f"Training was interrupted after step {recorder.steps[-1].step}.", stacklevel=3
            )
        last = len(recorder.steps) - 1

        def repeat(other: Model) -> Run:
            return run(
                other,
                Recorder(other, None, False, 1),
                lambda state: state.step == last,
                None,
                False,
            )

        if failure and not recorder.steps:
            raise InputError("The loss is not finite at the initial weights.")
        result = Run(
            *recorder.result(start, single),
            status,
            model,
            optimizer,
            _X=objective.rows.X,
            _repeat=repeat,
        )
        if failure:
            raise DivergedError(failure.args[0], failure.args[1], result)
        return result

    recorder = Recorder(
        model, None if record is None else model._inputs(record, "record"), record_weights, every
    )
    with (
        show_progress(is_shown() or sys.stderr.isatty() if progress is None else progress),
        serial_blas(),
    ):
        if client is None:
            return run(model, recorder, callback, shots, guard, checkpoint)
        if single or callback or checkpoint or optimizer._length is None:
            raise InputError(
                "A client needs an ensemble, theta (S, P), and a finite time, and takes no "
                "callback or checkpoint."
            )
        call = {
            "model": model,
            "X": X,
            "y": y,
            "theta": start,
            "optimizer": optimizer,
            "loss": loss,
        }
        call |= {"frozen": frozen, "shots": shots, "seed": given, "guard": guard, "record": record}
        call |= {"record_weights": record_weights, "record_every": every}
        by_member = not callable(loss) and np.ndim(y) > len(model._shape(0))
        return train_in_parts(train, client, call, by_member)


def _as_seen(state: State, single: bool) -> State:
    theta = on_host(state.theta)[0 if single else slice(None)]
    theta.flags.writeable = False
    return state._replace(theta=theta, loss=state.loss[0] if single else state.loss)


def _frozen_mask(frozen: Any, weights: int) -> Bools | None:
    if frozen is None:
        return None
    mask = np.zeros(weights, bool)
    try:
        mask[frozen if isinstance(frozen, slice) else list(np.ravel(frozen))] = True
    except IndexError as error:
        raise InputError(f"frozen must pick among the {weights} weights: {error}.") from None
    return mask
