"""Findings on what the kernel can learn from these labels."""

from collections.abc import Iterator

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._diagnosis.findings import Finding
from wideqnn._errors import InputError
from wideqnn._forecast.coding import Standardiser
from wideqnn._forecast.forecast import Forecast
from wideqnn._forecast.stopping import CrossValidation
from wideqnn._forecast.tuning import forecast_at
from wideqnn._models.network import Network

_SCALES = (1 / 16, 1 / 4, 1 / 2, 2, 4, 16)
# Errors are shares of the labels' variance. A rival must be better by both a factor and a margin.
_SCALE_FACTOR, _SCALE_MARGIN = 0.7, 0.1
_REACH_FACTOR, _REACH_MARGIN = 0.6, 0.2


def learning_findings(
    network: Network, X: Floats, targets: Floats, forecast: Forecast
) -> Iterator[Finding]:
    """`forecast` is that of the centred, normalised network at the scale given."""
    variance = max(float(targets.var(axis=0).mean()), 1e-3 * float(np.mean(targets**2)), 1e-300)
    errors = {1.0: float(forecast.validation.errors.min()) / variance}
    for scale in _SCALES:
        try:
            errors[scale] = (
                float(forecast_at(network, scale * X, targets, 0).validation.errors.min())
                / variance
            )
        except InputError:
            continue  # the circuit is undefined or constant at this scale
    best = min(errors, key=errors.__getitem__)
    fired = errors[best] < min(_SCALE_FACTOR * errors[1], errors[1] - _SCALE_MARGIN)
    message = f"The cross-validated error is {errors[1]:.2f} of the labels' variance"
    message += "." if best == 1 else f", and {errors[best]:.2f} with the inputs times {best:g}."
    yield Finding("input scale", fired, best, message, f"Multiply the inputs by {best:g}.")

    rival, spectrum = _rbf_error(X, targets) / variance, forecast._spectrum
    outside = np.square(
        forecast._factors.modes[spectrum.values < 1e-10 * spectrum.largest]
    ).sum() / max(np.square(targets).sum(), 1e-300)
    fired = rival < min(_REACH_FACTOR * errors[best], errors[best] - _REACH_MARGIN)
    message = (
        f"At its best scale the error is {errors[best]:.2f}, against {rival:.2f} for an RBF kernel. "
        f"{outside:.0%} of the labels lies outside the kernel's range."
    )
    yield Finding(
        "reach",
        fired,
        errors[best],
        message,
        "Read the features more often, and entangle the qubits that read different ones.",
    )


def _rbf_error(X: Floats, targets: Floats) -> float:
    from scipy.spatial.distance import cdist

    standard = Standardiser.of(X)(X)
    distances, errors = cdist(standard, standard, "sqeuclidean") / max(X.shape[1], 1), []
    for sharpness in (0.1, 0.5, 2.5):
        kernel = np.exp(-sharpness * distances)
        errors.append(
            CrossValidation(
                kernel, 0 * kernel, targets, X, kernel.sum(axis=1).max(), 0
            ).validation.errors.min()
        )
    return float(min(errors))
