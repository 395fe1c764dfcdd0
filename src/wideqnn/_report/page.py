"""One self-contained HTML page for a forecast."""

import base64
import io
import platform
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure

from wideqnn import plots
from wideqnn._diagnosis.findings import Diagnosis
from wideqnn._diagnosis.trial import Trial
from wideqnn._errors import InputError
from wideqnn._files import atomic_write
from wideqnn._forecast.forecast import Forecast
from wideqnn._theory.bounds import Bounds, bounds

_KERNEL_ROWS = 300
_BOUND_ROWS = 2  # the bounds grow with the rows, so the fewest show them at their best
_PACKAGES = ("wideqnn", "numpy", "scipy", "numba", "scikit-learn")


def write_page(
    path: Path,
    report: dict[str, Any],
    summary: list[tuple[str, str]],
    diagnosis: Diagnosis,
    forecast: Forecast,
    trial: Trial,
    command: str,
) -> None:
    network, X, targets = (
        forecast.network,
        forecast._X,
        forecast._targets.reshape(len(forecast._X), -1),
    )
    rows = np.random.default_rng(0).permutation(len(X))[:_KERNEL_ROWS]
    labels = targets[rows].argmax(axis=1) if targets.shape[1] > 1 else targets[rows, 0]
    ntk = network._kernels(X[rows], None).ntk[:, 0, :, 0]
    curves = (forecast, None) if trial.run is None else (trial.forecast, trial.run)
    figures = {
        "cone": _image(lambda ax: plots.light_cone(network, ax=ax)),
        "gradients": _image(lambda ax: plots.gradient_variance(network, X, ax)),
        "kernel": _image(lambda ax: plots.kernel(ntk, labels, ax)),
        "spectrum": _image(lambda ax: plots.spectrum(forecast, ax)),
        "curves": _image(lambda ax: plots.learning_curves(curves[0], curves[1], ax)),
        "validation": _image(lambda ax: plots.validation(forecast, ax)),
    }
    theory: Bounds | str
    try:
        first = rows[: _BOUND_ROWS + 1]
        theory = bounds(network, X[first[:-1]], targets[first[:-1], 0], X[first[-1:]])
    except InputError as error:
        theory = str(error)
    page = Environment(loader=PackageLoader("wideqnn._report", ""), autoescape=True).get_template(
        "page.html"
    )
    versions = ", ".join(
        [f"Python {platform.python_version()}", *(f"{name} {version(name)}" for name in _PACKAGES)]
    )
    text = page.render(
        report=report,
        summary=summary[:-1],
        findings=diagnosis._rows(),
        figures=figures,
        theory=theory,
        command=command,
        versions=versions,
        trial_rows=len(curves[0]._X),
        has_trial=trial.run is not None,
    )
    with atomic_write(path) as file:
        file.write(text.encode(errors="replace"))


def _image(draw: Callable[[Any], Any]) -> str:
    figure, data = Figure(figsize=(5.0, 3.7), layout="constrained"), io.BytesIO()
    draw(figure.subplots())
    figure.savefig(data, format="png", dpi=150)
    return "data:image/png;base64," + base64.b64encode(data.getvalue()).decode()
