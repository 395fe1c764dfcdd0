"""An upper bound on the distance from a trained ensemble to its forecast, with no sampling floor."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from wideqnn._checks import positive_number
from wideqnn._errors import InputError
from wideqnn._forecast.forecast import Forecast
from wideqnn._models.model import shapes_of
from wideqnn._models.network import Network
from wideqnn._theory.bounds import bounds
from wideqnn._training.flow import GradientFlow
from wideqnn._training.optimizers import GradientDescent
from wideqnn._training.record import Run, job_of


class CouplingBound(NamedTuple):
    """A bound on the truncated W₁, which holds at the confidence that was asked for.

    Parameters
    ----------
    mismatch : float
        The mean of min(‖f_t − A_t f₀ − μ_t‖, s) over the ensemble.
    margin : float
        Hoeffding's allowance for that mean.
    amplification : float
        ‖A_t‖.
    initial : float
        A bound on W₁ at initialisation, over the training and test rows.
    """

    mismatch: float
    margin: float
    amplification: float
    initial: float

    @property
    def value(self) -> float:
        """The bound: mismatch + margin + amplification · initial."""
        return self.mismatch + self.margin + self.amplification * self.initial


def coupling_bound(
    forecast: Forecast,
    run: Run,
    X_test: ArrayLike | None,
    truncation: float = 1.0,
    *,
    confidence: float = 0.95,
    initial: float | None = None,
) -> CouplingBound:
    """Bound the truncated W₁ between a trained ensemble and its forecast, with no sampling floor.

    Each member is coupled to where the forecast's dynamics take its own initial values.

    Parameters
    ----------
    forecast : Forecast
        A forecast of full rank for a `Network`.
    run : Run
        An ensemble of that network, trained from `init` on the forecast's rows, by `GradientFlow` or
        plain `GradientDescent`.
    X_test : array_like of shape (n2, d)
        The rows on which the distance is taken.
    truncation : float
        s, at which the cost is capped.
    confidence : float
        The probability with which the bound holds.
    initial : float, optional
        Your own bound on W₁ at initialisation. By default it is the best guarantee of `bounds`, or else
        the trivial bound.

    Returns
    -------
    CouplingBound
        The bound and its parts.
    """
    model = forecast.model
    optimizer = run.optimizer
    if not isinstance(model, Network) or run.model is not model or run.theta.ndim != 2:
        raise InputError("The run must train an ensemble of the forecast's own Network.")
    if isinstance(optimizer, GradientFlow):
        when: dict[str, Any] = {"time": run.times[-1]}
    elif isinstance(optimizer, GradientDescent) and not (
        optimizer.momentum or callable(optimizer.learning_rate)
    ):
        when = {"steps": len(run.times) - 1, "learning_rate": optimizer.learning_rate}
    else:
        raise InputError(
            "The forecast covers gradient flow, and gradient descent without momentum or a schedule."
        )
    job = job_of(run)
    if (
        getattr(optimizer, "batch_size", None)
        or callable(job.X)
        or job.shots
        or job.sample_weight is not None
        or job.frozen is not None
        or job.loss != "squared"
    ):
        raise InputError(
            "The forecast covers the squared loss on all the rows, with no shots, no sample_weight "
            "and no frozen weights."
        )
    if not 0 < confidence < 1:
        raise InputError(f"confidence must lie between 0 and 1, not {confidence}.")
    X = job.shapes.read_inputs(X_test, "X_test")
    limit = positive_number(truncation, "truncation")
    if initial is None:
        report = bounds(
            model,
            forecast.X,
            np.zeros(shapes_of(model).of_values(len(forecast.X))),
            X,
            periodic=False,
        )
        joint = [report[name] for name in ("5.1", "6.15", "several outputs")]
        initial = min(joint[0].trivial, *(bound.guarantee or math.inf for bound in joint))
    gaps = (model(run.theta, X) - forecast.follow(run.initial_theta, X, **when)).reshape(
        len(run.theta), -1
    )
    return CouplingBound(
        float(np.minimum(np.linalg.norm(gaps, axis=1), limit).mean()),
        limit * math.sqrt(-math.log(1 - confidence) / (2 * len(gaps))),
        _amplification(forecast, X, when),
        initial,
    )


def _amplification(forecast: Forecast, X: Any, when: dict[str, Any]) -> float:
    """‖A_t‖. Rows that X repeats, or shares with the training rows, are one coordinate of f₀."""
    matrix = np.hstack([np.eye(len(X)), -forecast.influence(X, **when)])
    _, coordinate = np.unique(np.vstack([X, forecast.X]), axis=0, return_inverse=True)
    return float(
        np.linalg.norm(matrix @ (coordinate[:, None] == np.arange(coordinate.max() + 1)), 2)
    )
