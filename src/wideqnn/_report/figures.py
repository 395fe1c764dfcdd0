"""The page's plots, as images inside it."""

import base64
import io
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from wideqnn import plots
from wideqnn._arrays import Floats
from wideqnn._diagnosis.gradients import weight_variances
from wideqnn._errors import TooCostlyError
from wideqnn._models.model import function_of
from wideqnn._plots.drawing import (
    FORECAST_COLOUR,
    REAL_COLOUR,
    draw_loss_band,
    draw_variances,
    mark_classes,
)
from wideqnn._recipe.answer import Answer
from wideqnn._recipe.problem import classes_of
from wideqnn._recipe.recipe import Recipe, Trained

_KERNEL_ROWS = 300
_CURVE_POINTS = 60
_UNEVEN_GRADIENTS = 10  # Variances within this factor of each other make a plot of one colour.


def draw_figures(recipe: Recipe, answer: Answer, class_names: Sequence[str]) -> dict[str, str]:
    """Data URLs by name, of those plots that have something to show."""
    network = recipe.problem.body
    figures = {
        "cone": _image(lambda ax: plots.light_cone(network, ax=ax)),
        "kernel": _image(lambda ax: _draw_kernel(ax, recipe, class_names)),
    }
    if recipe.validation is not None and len(recipe.validation.times) > 1:
        figures["validation"] = _image(lambda ax: _draw_validation(ax, recipe))
    with suppress(TooCostlyError):
        variances = weight_variances(network, recipe.problem.X, recipe.has_forecast)
        if variances.max() > _UNEVEN_GRADIENTS * variances.min():
            figures["gradients"] = _image(lambda ax: draw_variances(ax, network, variances))
    # The forecast is drawn beside the training that it covers, which may be on another loss.
    covered = recipe if answer.forecast_trial is None else recipe.for_forecast
    trial = answer.forecast_trial or answer
    has_curve = any(len(_loss_times(trained)) > 1 for trained in trial.trained)
    if has_curve or trial.forecast_score is not None:
        figures["curves"] = _image(lambda ax: _draw_losses(ax, covered, trial))
    if trial.forecast_score is not None and trial.verdict.trusted:
        figures["spectrum"] = _image(
            lambda ax: plots.spectrum(covered.forecast, ax, time=covered.time)
        )
    return figures


def _image(draw: Callable[[Axes], object]) -> str:
    figure = Figure(figsize=(5.0, 3.7), layout="constrained")
    draw(figure.subplots())
    data = io.BytesIO()
    figure.savefig(data, format="png", dpi=150)
    return "data:image/png;base64," + base64.b64encode(data.getvalue()).decode()


def _draw_kernel(ax: Axes, recipe: Recipe, class_names: Sequence[str]) -> None:
    part = recipe.problem.take(recipe.problem.some_rows(_KERNEL_ROWS))
    network = part.network
    X = part.X
    targets = part.targets
    if recipe.has_forecast:
        ntk = function_of(recipe.problem.body).kernels(X).ntk
    else:
        shape = (len(X), network.num_outputs)
        ntk = network.empirical_ntk(network.init(0), X).reshape(*shape, *shape)
    kernel = ntk[:, 0, :, 0]
    if class_names:
        classes = classes_of(targets)
        plots.kernel(kernel, classes, ax)
        mark_classes(ax, classes, class_names)
        ax.set(xlabel="training rows, by class")
    else:
        # Without blocks to stand out, the rows' own means would hide the trend.
        centred = kernel - kernel.mean(axis=0) - kernel.mean(axis=1)[:, None] + kernel.mean()
        plots.kernel(centred, targets[:, 0], ax)
        ax.images[0].set_clim(*np.quantile(centred, [0.02, 0.98]))
        ax.set(xlabel="training rows, from the lowest target to the highest")


def _loss_times(trained: Trained) -> Floats:
    """The times of a seed's recorded losses that fit on a logarithmic axis."""
    times = np.unique(np.concatenate([curve.times[1:] for curve in trained.curves]))
    return times[np.isfinite(times) & (times > 0)]


def _draw_losses(ax: Axes, recipe: Recipe, answer: Answer) -> None:
    """Each seed's loss, summed over its copies, beside the forecast's."""
    rows = len(recipe.problem.X)
    parts = len(recipe.method.parts(recipe.problem))
    first_times = []
    for index, trained in enumerate(answer.trained):
        times = _loss_times(trained)
        if not len(times):
            continue
        loss = np.zeros(len(times))
        for curve in trained.curves:
            known_times = np.maximum(curve.times, times[0] / 100)
            loss += np.interp(np.log(times), np.log(known_times), curve.loss)
        # Training on some of the copies or rows is scaled up to all of them.
        loss *= parts / len(trained.curves) * rows / (answer.trained_rows or rows)
        if len(times) > _CURVE_POINTS:  # Averaging smooths the noise of batches.
            starts = np.unique(np.geomspace(1, len(times), _CURVE_POINTS).astype(int)) - 1
            counts = np.diff(starts, append=len(times))
            times, loss = (np.add.reduceat(values, starts) / counts for values in (times, loss))
        label = None if index else "real training"
        marker = "o" if len(times) == 1 else ""  # One step makes no line.
        ax.loglog(
            times, loss, marker=marker, color=REAL_COLOUR, linewidth=1, alpha=0.8, label=label
        )
        first_times.append(times[0])
    if answer.forecast_score is not None and recipe.time is not None:
        forecast = recipe.forecast
        first = min(first_times, default=forecast.max_learning_rate / 20)
        last = min(recipe.time, 1e8 * forecast.max_learning_rate)
        draw_loss_band(ax, forecast, np.geomspace(min(first, last / 10), last, _CURVE_POINTS))
    ax.set(xlabel="training time (learning rate × steps)", ylabel="training loss")
    earliest, latest = ax.get_xlim()
    if latest > 10 * earliest:  # The minor ticks' labels would collide.
        ax.tick_params("x", which="minor", labelbottom=False)
    if ax.lines:
        ax.legend(fontsize=8)


def _draw_validation(ax: Axes, recipe: Recipe) -> None:
    assert recipe.validation is not None
    times, errors = recipe.validation
    chosen = times[np.abs(errors - recipe.error).argmin()]
    shown = (times < 1e3 * chosen) & (errors < 1.5 * errors[0])
    is_real = recipe.chosen_by == "training"
    ax.semilogx(
        times[shown],
        errors[shown],
        color=REAL_COLOUR if is_real else FORECAST_COLOUR,
        label="real training" if is_real else "forecast",
    )
    ax.set_ylim(bottom=0)
    ax.axvline(chosen, color="black", linestyle="--", linewidth=1, label="stopping time")
    ax.set(
        xlabel="training time (learning rate × steps)",
        ylabel="held-out error (a constant guess is 1)",
    )
    ax.legend(fontsize=8)
