"""`train`: its arguments, checked."""

import os
import sys
from collections.abc import Callable
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np

from wideqnn._arrays import Bools, Floats
from wideqnn._checks import random_generator, real_array, whole_number
from wideqnn._errors import InputError
from wideqnn._models.model import Model, shapes_of
from wideqnn._progress import is_shown, show_progress
from wideqnn._training.job import Job
from wideqnn._training.optimizers import Optimizer, State, last_step_of
from wideqnn._training.parts import train_in_parts
from wideqnn._training.record import Recording, Run


def train(
    model: Model,
    X: Any,
    y: Any,
    theta: Any,
    optimizer: Optimizer,
    *,
    loss: Any = None,
    sample_weight: Any = None,
    frozen: Any = None,
    shots: int | None = None,
    seed: Any = None,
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
    seed: for mini-batches, fresh rows and shots. By default it is fresh, or 0 with a checkpoint.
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
    start, single = shapes_of(model).read_weights(theta)
    generator = random_generator(0 if seed is None and checkpoint is not None else seed)
    recording = Recording(
        None if record is None else shapes_of(model).read_inputs(record, "record").copy(),
        record_weights,
        whole_number(record_every, "record_every", minimum=1),
    )
    X = X if callable(X) else shapes_of(model).read_inputs(X).copy()
    job = Job(
        model,
        X,
        deepcopy(y),
        start.copy(),
        single,
        optimizer,
        loss or ("value" if y is None and not callable(X) else "squared"),
        _read_sample_weight(sample_weight, X, loss),
        _frozen_mask(frozen, model.num_weights),
        None if shots is None else whole_number(shots, "shots", 1),
        int(generator.integers(1 << 62)),
        guard,
        recording,
    )
    with show_progress(is_shown() or sys.stderr.isatty() if progress is None else progress):
        if client is None:
            return job.run(
                callback, None if checkpoint is None else (Path(checkpoint), checkpoint_seconds)
            )
        if single or callback or checkpoint or last_step_of(optimizer) is None:
            raise InputError(
                "A client needs an ensemble, theta (S, P), and a finite time, and takes no "
                "callback or checkpoint."
            )
        return train_in_parts(job, client)


def _read_sample_weight(sample_weight: Any, X: Any, loss: Any) -> Floats | None:
    if sample_weight is None:
        return None
    if callable(X) or callable(loss):
        raise InputError(
            "sample_weight needs fixed rows and a named loss. Otherwise, weight the rows in a loss "
            "function of your own."
        )
    weights = real_array(sample_weight, "sample_weight")
    if weights.shape != (len(X),):
        raise InputError(f"sample_weight has shape {weights.shape}, but X has {len(X)} rows.")
    if (weights < 0).any() or not weights.any():
        raise InputError("sample_weight must not be negative, nor all zero.")
    return weights.copy()


def _frozen_mask(frozen: Any, weights: int) -> Bools | None:
    if frozen is None:
        return None
    mask = np.zeros(weights, bool)
    try:
        mask[frozen if isinstance(frozen, slice) else list(np.ravel(frozen))] = True
    except IndexError as error:
        raise InputError(f"frozen must pick among the {weights} weights: {error}.") from None
    if np.asarray(frozen).dtype.kind in "iu" and mask.sum() < np.size(frozen):
        raise InputError("frozen repeats an index. If it is a mask, give it the type bool.")
    return mask
