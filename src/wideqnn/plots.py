"""Plots. Each draws on a Matplotlib axis, by default the current one, and returns it."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from wideqnn._circuit.drawing import axis_or_current
from wideqnn._diagnosis.gradients import weight_variances
from wideqnn._errors import InputError
from wideqnn._forecast.forecast import Forecast
from wideqnn._models.copies import Copies
from wideqnn._models.model import function_of, shapes_of
from wideqnn._models.network import Network
from wideqnn._plots.drawing import (
    FORECAST_COLOUR,
    REAL_COLOUR,
    draw_cone,
    draw_loss_band,
    draw_variances,
)
from wideqnn._plots.measures import (
    circuit,
    effective_dimension,
    expressibility,
    fisher_spectrum,
    fourier_spectrum,
    gradient_trend,
)
from wideqnn._training.record import Run

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = [
    "circuit",
    "effective_dimension",
    "expressibility",
    "fisher_spectrum",
    "fourier_spectrum",
    "gradient_trend",
    "gradient_variance",
    "kernel",
    "learning_curves",
    "light_cone",
    "spectrum",
    "validation",
]


def light_cone(
    network: Network | Copies, term: int | None = None, ax: "Axes | None" = None
) -> "Axes":
    """Draw the last gates on the qubits around one term, with its light cone in colour.

    Parameters
    ----------
    network : Network or Copies
        The network whose circuit is drawn.
    term : int, optional
        The number of the observable's term; by default the middle one.
    ax : matplotlib.axes.Axes, optional
        Where to draw; by default the current axis.

    Returns
    -------
    matplotlib.axes.Axes
        The axis that was drawn on.
    """
    function = function_of(network.network if isinstance(network, Copies) else network)
    terms = function.observables.terms()
    term = len(terms) // 2 if term is None else term
    if not -len(terms) <= term < len(terms):
        raise InputError(f"There is no term {term}: the observable has {len(terms)}.")
    ax = axis_or_current(ax)
    draw_cone(ax, function.circuit, list(terms[term].qubits))
    return ax


def kernel(matrix: ArrayLike, labels: ArrayLike | None = None, ax: "Axes | None" = None) -> "Axes":
    """Draw a square kernel as an image.

    Parameters
    ----------
    matrix : array_like of shape (n, n)
        A kernel, such as `net.kernels(X).ntk`.
    labels : array_like of shape (n,), optional
        The rows are sorted by these.
    ax : matplotlib.axes.Axes, optional
        Where to draw; by default the current axis.

    Returns
    -------
    matplotlib.axes.Axes
        The axis that was drawn on.
    """
    matrix = np.asarray(matrix)
    if matrix.shape != matrix.shape[:1] * 2 or not matrix.ndim:
        raise InputError(
            f"This needs one square kernel, such as k.ntk, not the shape {matrix.shape}."
        )
    order = np.arange(len(matrix)) if labels is None else np.argsort(labels, kind="stable")
    ax = axis_or_current(ax)
    ax.figure.colorbar(ax.imshow(matrix[np.ix_(order, order)], cmap="viridis"), ax=ax)
    ax.set(xlabel="row" if labels is None else "row, sorted by label")
    return ax


def spectrum(forecast: Forecast, ax: "Axes | None" = None, *, time: float | None = None) -> "Axes":
    """Draw the NTK's eigenvalues. Those above 1 / time have been learned by that time.

    Parameters
    ----------
    forecast : Forecast
        The forecast whose kernel it is.
    ax : matplotlib.axes.Axes, optional
        Where to draw; by default the current axis.
    time : float, optional
        The stopping time; by default `forecast.best_time`.

    Returns
    -------
    matplotlib.axes.Axes
        The axis that was drawn on.
    """
    values = forecast.eigenvalues[::-1]
    values = values[values > 1e-13 * values[0]]
    ax = axis_or_current(ax)
    ax.loglog(np.arange(1, len(values) + 1), values, color=FORECAST_COLOUR)
    level = 1 / (time or forecast.best_time)
    ax.axhline(level, color=REAL_COLOUR, linestyle="--", label="learned by the stopping time")
    ax.set(xlabel="rank", ylabel="eigenvalue")
    ax.legend(fontsize=8)
    return ax


def validation(forecast: Forecast, ax: "Axes | None" = None) -> "Axes":
    """Draw one network's cross-validated squared error against the training time.

    Parameters
    ----------
    forecast : Forecast
        The forecast whose `validation` is drawn.
    ax : matplotlib.axes.Axes, optional
        Where to draw; by default the current axis.

    Returns
    -------
    matplotlib.axes.Axes
        The axis that was drawn on.
    """
    times, errors = forecast.validation
    shown = (times < 1e3 * forecast.best_time) & (errors < 1.5 * errors[0])
    ax = axis_or_current(ax)
    ax.loglog(times[shown], errors[shown], color=FORECAST_COLOUR)
    ax.axvline(forecast.best_time, color=REAL_COLOUR, linestyle="--", label="stopping time")
    ax.set(xlabel="training time (learning rate × steps)", ylabel="held-out squared error")
    ax.legend(fontsize=8)
    return ax


def gradient_variance(
    network: Network, X: ArrayLike | None = None, ax: "Axes | None" = None
) -> "Axes":
    """Draw the variance of each weight's gradient by layer and qubit. Dead weights are blank.

    Parameters
    ----------
    network : Network
        The network whose weights are drawn.
    X : array_like of shape (n, d)
        Its inputs, of which a few rows are used.
    ax : matplotlib.axes.Axes, optional
        Where to draw; by default the current axis.

    Returns
    -------
    matplotlib.axes.Axes
        The axis that was drawn on.
    """
    variances = weight_variances(network, shapes_of(network).read_inputs(X))
    ax = axis_or_current(ax)
    draw_variances(ax, network, variances)
    return ax


def learning_curves(forecast: Forecast, run: Run | None = None, ax: "Axes | None" = None) -> "Axes":
    """Draw the forecast training loss within one standard deviation, and a real run's beside it.

    Parameters
    ----------
    forecast : Forecast
        The forecast whose loss is drawn.
    run : Run, optional
        Real training on the same rows, of one network or of an ensemble.
    ax : matplotlib.axes.Axes, optional
        Where to draw; by default the current axis.

    Returns
    -------
    matplotlib.axes.Axes
        The axis that was drawn on.
    """
    ax = axis_or_current(ax)
    if run is None:
        times = np.geomspace(forecast.max_learning_rate / 20, 10 * forecast.best_time, 60)
    else:
        times = run.times[1:]
    draw_loss_band(ax, forecast, times)
    if run is not None:
        losses = np.atleast_2d(run.loss)[:, 1:]
        extremes = (losses.min(axis=0), losses.max(axis=0))
        ax.fill_between(times, *extremes, color=REAL_COLOUR, alpha=0.2, linewidth=0)
        label = f"real: mean and range of {len(losses)}"
        ax.loglog(times, losses.mean(axis=0), color=REAL_COLOUR, linestyle="--", label=label)
    ax.set(xlabel="training time (learning rate × steps)", ylabel="training loss")
    ax.legend(fontsize=8)
    return ax
