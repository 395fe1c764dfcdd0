"""The training loop, and its record."""

import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from wideqnn._arrays import Bools, Floats, Ints
from wideqnn._checks import whole_number
from wideqnn._engine.threads import serial_blas
from wideqnn._errors import DivergedError, InputError
from wideqnn._models.model import Model, random_generator
from wideqnn._progress import is_shown, show_progress, task
from wideqnn._training.losses import read_loss
from wideqnn._training.objective import Objective
from wideqnn._training.optimizers import Diverged, Optimizer, State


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
    _repeat: Callable[[Model], "Run"] = field(kw_only=True)  # the same training, for another model

    def completed(self) -> "Run":
        """This run, or KeyboardInterrupt if it was interrupted: for code that cannot use a part."""
        if self.status == "interrupted":
            raise KeyboardInterrupt
        return self

    def __repr__(self) -> str:
        first, last = np.mean(self.loss[..., 0]), np.mean(self.loss[..., -1])
        return f"<Run, {self.status} after {len(self.times) - 1:,} steps: loss {first:.4g} → {last:.4g}>"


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

    Ctrl-C ends the run with a warning, and returns it as far as it got.
    """
    if not isinstance(model, Model) or not isinstance(optimizer, Optimizer):
        raise InputError(
            "The call is train(model, X, y, theta, optimizer), with wq.GradientDescent, wq.Adam or "
            f"wq.GradientFlow; it got a {type(model).__name__} and a {type(optimizer).__name__}."
        )
    start, single = model._weights(theta)
    start, every = start.copy(), whole_number(record_every, "record_every", minimum=1)
    seed = random_generator(seed).integers(1 << 62)
    loss = loss or ("value" if y is None and not callable(X) else "squared")
    mask, shots = (
        _frozen_mask(frozen, model.num_weights),
        None if shots is None else whole_number(shots, "shots", 1),
    )

    def run(
        model: Model, recorder: _Recorder, callback: Any, shots: int | None, guard: bool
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
        try:
            with task("Training") as report:
                for state in optimizer._states(objective, start, guard):
                    recorder.add(state)
                    report(state.step / (optimizer._length or state.step + 10))
                    if callback and callback(_as_seen(state, single)):
                        status = "stopped"
                        break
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
                _Recorder(other, None, False, 1),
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

    recorder = _Recorder(
        model, None if record is None else model._inputs(record, "record"), record_weights, every
    )
    with (
        show_progress(is_shown() or sys.stderr.isatty() if progress is None else progress),
        serial_blas(),
    ):
        return run(model, recorder, callback, shots, guard)


def _as_seen(state: State, single: bool) -> State:
    theta = state.theta[0] if single else state.theta.view()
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


class _Recorder:
    """Each step is stored by one append, so an interrupt cannot leave the record inconsistent."""

    def __init__(self, model: Model, X: Floats | None, weights: bool, every: int) -> None:
        self._model, self._X, self._weights, self._every = model, X, weights, every
        self.steps: list[State] = []
        self._records: dict[int, tuple[Any, Any]] = {}

    def add(self, state: State) -> None:
        if state.step % self._every == 0:
            self._record(state)
        self.steps.append(state)
        if len(self.steps) > 1:  # only the latest keeps its weights
            self.steps[-2] = self.steps[-2]._replace(theta=np.empty(0))

    def _record(self, state: State) -> None:
        if self._X is not None or self._weights:
            values = (
                None
                if self._X is None
                else self._model._shaped(self._model._values(state.theta, self._X), False)
            )
            self._records[state.step] = values, state.theta if self._weights else None
            each = (0 if values is None else values.nbytes) + self._weights * state.theta.nbytes
            self._model.budget.check_memory(
                each * len(self._records), "The record", "Raise record_every"
            )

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
            shaped(last.theta.copy()),
            shaped(start),
            shaped(np.stack([state.loss for state in self.steps], axis=1)),
            np.array([state.time for state in self.steps]),
            np.array(recorded, int),
            stacked(0, self._X is not None),
            stacked(1, self._weights),
        )
