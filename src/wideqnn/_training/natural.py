"""Steepest descent in the geometry of quantum states."""

import numbers
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from wideqnn._arrays import Floats, moved_like, on_host
from wideqnn._backends.linear_algebra import decompose
from wideqnn._errors import InputError, UnsupportedError
from wideqnn._models.copies import CopiesFunction
from wideqnn._models.function import Function
from wideqnn._models.head import HeadFunction
from wideqnn._models.network_function import NetworkFunction
from wideqnn._training.objective import Objective, TrainingRows
from wideqnn._training.optimizers import GradientStepping

_RESOLUTION = 1e-13  # of the metric's eigenvalues, relative to the largest


@dataclass(frozen=True)
class NaturalGradient(GradientStepping):
    """The quantum natural gradient (Stokes et al., 2020): θ ← θ − η·(g + λ)⁺∇loss.

    g is the whole Fubini-Study metric of the circuit's state, as a mean over the step's rows. It
    is exact, with shots too, and needs a circuit without noise whose light cones fit a dense state.
    The model is a `Network`, `Copies`, or a `Head` on one, whose own weights take plain steps.

    Parameters
    ----------
    learning_rate : float or callable
        η. The loss is a sum over rows, so multiply a rate for the mean squared error by 2/n. A
        schedule is a function from the step, counted from 0, to its rate.
    steps : int
        The number of steps.
    batch_size : int, optional
        The rows in each step. By default each step takes all the rows.
    regularization : float
        λ. A metric that is nearly singular gives long steps, which about 0.01 tames.

    Examples
    --------
    >>> import wideqnn as wq
    >>> net = wq.Network(wq.circuits.brickwork(4, 2, 0))
    >>> optimizer = wq.NaturalGradient(0.1, steps=60, regularization=0.01)
    >>> float(wq.train(net, None, None, net.init(seed=0), optimizer).loss[-1].round(2))
    -4.0
    """

    _: KW_ONLY
    regularization: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        value = self.regularization
        if not isinstance(value, numbers.Real) or not 0 <= value < np.inf:
            raise InputError(f"regularization must be a number of at least 0, not {value!r:.80}.")

    def _descend(
        self,
        objective: Objective,
        theta: Floats,
        rows: TrainingRows,
        step: int,
        memory: dict[str, Any],
    ) -> tuple[Floats, Floats]:
        loss, gradient = objective.gradient(theta, rows)
        frozen = np.zeros(theta.shape[1], bool) if objective.frozen is None else objective.frozen
        is_free = np.broadcast_to(~frozen, theta.shape)
        arrays = (on_host(theta), on_host(rows.X), on_host(gradient), is_free)
        direction = self._preconditioned(objective.function, *arrays)
        return loss, theta - self._rate(step) * moved_like(theta, direction)

    def _preconditioned(
        self, function: Function, theta: Floats, X: Floats, gradient: Floats, is_free: Any
    ) -> Floats:
        if isinstance(function, HeadFunction):
            size = function.body.num_weights
            parts = (theta[:, :size], X, gradient[:, :size], is_free[:, :size])
            return np.hstack([self._preconditioned(function.body, *parts), gradient[:, size:]])
        if isinstance(function, CopiesFunction):
            parts = (function.split(theta), X, function.split(gradient), function.split(is_free))
            return self._preconditioned(function.network, *parts).reshape(theta.shape)
        if not isinstance(function, NetworkFunction):
            raise UnsupportedError(
                f"NaturalGradient needs the state of one circuit, which a {function.kind} does "
                "not have. Use wq.Adam."
            )
        direction = np.zeros(theta.shape)
        for member in np.flatnonzero(np.isfinite(theta).all(axis=1)):  # The others have diverged.
            free = is_free[member]
            metric = function.metric.mean(theta[member, None], X)[0][np.ix_(free, free)]
            metric[np.diag_indices_from(metric)] += self.regularization
            inverse = decompose(np.linalg.pinv, metric, _RESOLUTION, hermitian=True)
            direction[member, free] = inverse @ gradient[member, free]
        return direction
