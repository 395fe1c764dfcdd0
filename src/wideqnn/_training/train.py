"""`train`: its arguments, checked."""

import os
from collections.abc import Callable
from copy import copy, deepcopy
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from wideqnn._arrays import Bools, Floats
from wideqnn._checks import Seed, random_generator, read_shots, real_array, whole_number
from wideqnn._errors import InputError
from wideqnn._models.model import Model, shapes_of
from wideqnn._progress import is_shown, show_progress
from wideqnn._training.generative.mmd import MMD, discrepancy_of
from wideqnn._training.job import Job
from wideqnn._training.losses import LossFunction, LossName
from wideqnn._training.optimizers import Optimizer, State, last_step_of
from wideqnn._training.parts import train_in_parts
from wideqnn._training.record import Recording, Run

if TYPE_CHECKING:
    from distributed import Client

FreshRows = Callable[[np.random.Generator], tuple[ArrayLike, ArrayLike | None]]

_CHECKPOINT_SECONDS = 60.0


def train(
    model: Model,
    X: ArrayLike | FreshRows | None,
    y: ArrayLike | None,
    theta: ArrayLike,
    optimizer: Optimizer,
    *,
    loss: LossName | LossFunction | MMD | None = None,
    sample_weight: ArrayLike | None = None,
    frozen: ArrayLike | slice | None = None,
    shots: int | None = None,
    seed: Seed = None,
    record: ArrayLike | None = None,
    record_weights: bool = False,
    record_every: int = 1,
    callback: Callable[[State], object] | None = None,
    progress: bool | None = None,
    guard: bool = True,
    checkpoint: str | os.PathLike[str] | None = None,
    checkpoint_seconds: float | None = None,
    client: "Client | None" = None,
) -> Run:
    """Train one model, or an ensemble of them.

    Ctrl-C ends the run with a warning, and returns it as far as it got.

    Parameters
    ----------
    model : Model
        A `Network`, `Copies`, `Mixture` or linearised model.
    X : array_like of shape (n, d), callable or None
        The training rows, or a function that takes a NumPy generator and returns fresh (X, y) for
        each step. It may be None if the model has no inputs.
    y : array_like of shape (n,), or None
        The targets. They are shaped like one model's values, or like the ensemble's to give each
        member its own.
    theta : array_like of shape (P,) or (S, P)
        The initial weights. They are left unchanged.
    optimizer : Optimizer
        Such as `GaussNewton`, `GradientFlow`, `GradientDescent` or `Adam`.
    loss : {"squared", "logistic", "softmax", "value"}, callable or MMD, optional
        A named loss is a sum over rows. The default is "squared", ½‖f − y‖², or, if y is None,
        "value", which minimises the values themselves. A function takes one model's values and y,
        and returns the loss, or (loss, derivative), which is faster. With an `MMD`, which holds its
        own data, X and y are None.
    sample_weight : array_like of shape (n,), optional
        Each row's loss is multiplied by its weight. It needs fixed rows and a named loss.
    frozen : indices, slice or boolean mask, optional
        The weights to hold still.
    shots : int, optional
        Estimate the values from this many shots, and gradients by the parameter-shift rule.
    seed : int or numpy.random.Generator, optional
        For mini-batches, fresh rows, shots and masks. By default it is fresh, or 0 with a
        checkpoint.
    record : array_like of shape (n2, d), optional
        Rows on which to record predictions along the way.
    record_weights : bool
        Whether to record the weights along the way.
    record_every : int
        Records are made at each multiple of this many steps, and at the last step.
    callback : callable, optional
        It gets a `State` at the start and after each step. A true result stops the run.
    progress : bool, optional
        Whether to show a bar on long runs. By default it shows if standard error is a terminal.
    guard : bool
        Whether to raise `DivergedError` if the loss diverges. It carries the run and a stable rate.
        Otherwise the run goes on as far as it can, and has the status "diverged".
    checkpoint : path, optional
        A file that keeps the run. The same call resumes from it, and a different one is refused.
    checkpoint_seconds : float, optional
        The time between writes of that file, by default 60. It is also written at the end.
    client : distributed.Client, optional
        An ensemble is then trained in parts on its Dask cluster.

    Returns
    -------
    Run
        The trained weights, the losses along the way, and the records.

    Examples
    --------
    >>> import numpy as np, wideqnn as wq
    >>> X = np.linspace(-1, 1, 20)[:, None]
    >>> net = wq.Network(wq.circuits.brickwork(100, 4, 1)).normalized(X)
    >>> run = wq.train(net, X, X[:, 0] ** 2, net.init(seed=0), wq.Adam(0.01, steps=100))
    >>> run.theta.shape, bool(run.loss[-1] < run.loss[0] / 100)
    ((400,), True)
    """
    if not isinstance(model, Model) or not isinstance(optimizer, Optimizer):
        raise InputError(
            "The call is train(model, X, y, theta, optimizer), with an optimiser such as wq.Adam or "
            f"wq.GaussNewton; it got a {type(model).__name__} and a {type(optimizer).__name__}."
        )
    start, single = shapes_of(model).read_weights(theta)
    if not len(start):
        raise InputError("theta has no members, so there is nothing to train.")
    if callable(X) and y is not None:
        raise InputError("y has no effect when X is a function, which gives both. Pass y=None.")
    if record_every != 1 and record is None and not record_weights:
        raise InputError("record_every has no effect without record or record_weights.")
    if checkpoint_seconds is not None and checkpoint is None:
        raise InputError("checkpoint_seconds has no effect without checkpoint, the file to write.")
    if isinstance(loss, MMD):
        batch_size = getattr(optimizer, "batch_size", None)
        _refuse_with_mmd(X=X, y=y, sample_weight=sample_weight, shots=shots, batch_size=batch_size)
        discrepancy_of(loss, model)  # It refuses a model that does not suit the bits.
    if loss is None:
        loss = "value" if y is None and not callable(X) else "squared"
    generator = random_generator(0 if seed is None and checkpoint is not None else seed)
    run_seed = int(generator.integers(1 << 62))
    shapes = shapes_of(model).named_like(X)
    rows = X if callable(X) else shapes.read_inputs(X).copy()
    job = Job(
        model=model,
        shapes=shapes,
        X=rows,
        y=deepcopy(y),
        start=start.copy(),
        single=single,
        optimizer=copy(optimizer),
        loss=loss,
        sample_weight=_read_sample_weight(sample_weight, rows, loss),
        frozen=_read_frozen(frozen, model.num_weights),
        shots=None if shots is None else read_shots(shots),
        seed=run_seed,
        guard=guard,
        recording=Recording(
            deepcopy(record),
            bool(record_weights),
            whole_number(record_every, "record_every", minimum=1),
        ),
    )
    with show_progress(is_shown() if progress is None else progress):
        if client is None:
            seconds = _CHECKPOINT_SECONDS if checkpoint_seconds is None else checkpoint_seconds
            file = None if checkpoint is None else (Path(checkpoint), seconds)
            return job.run(callback, file)
        if single or callback or checkpoint or last_step_of(optimizer) is None:
            raise InputError(
                "Training on a Dask client needs an ensemble, with theta of shape (networks, "
                "weights), and a finite time. It takes no callback or checkpoint. GaussNewton "
                "needs its time as a list, and LBFGS cannot use a client."
            )
        return train_in_parts(job, client)


def _refuse_with_mmd(**arguments: Any) -> None:
    for name, value in arguments.items():
        if value is not None:
            raise InputError(
                f"{name} has no effect with wq.MMD, which holds its own rows and draws its own "
                f"masks. Leave {name} as None."
            )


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


def _read_frozen(frozen: Any, weights: int) -> Bools | None:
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
