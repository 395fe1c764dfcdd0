"""From raw rows to a forecast: standardise, choose the input scale, centre and normalise."""

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._forecast.forecast import Forecast
from wideqnn._models.copies import Copies
from wideqnn._models.network import Network
from wideqnn._progress import task

_SCALES = 0.025 * 2.0 ** np.arange(7)  # of standardised inputs; the best one is then refined
_TUNING_ROWS = 500, 1500  # the fewest, if there are as many, and the most
_AS_GOOD = 1.02


def forecast_at(network: Network, X: Floats, targets: Floats, seed: int) -> Forecast:
    """The forecast for the centred, normalised network, with a copy for each target column."""
    model = network.centered().normalized(X)
    if model.num_outputs == targets.shape[1] > 1:
        return Forecast(model, X, targets, seed=seed)
    return Forecast(Copies(model, targets.shape[1]), X, targets, seed=seed)


def best_scale(network: Network, X: Floats, targets: Floats, seed: int) -> float:
    """The multiple of X with the least cross-validated error for one network, on a share of rows.

    Among scales that are about as good, it is the one that trains in the fewest steps: a tiny
    scale gains little, and moves the weights so far that the forecast no longer holds.
    """
    rows = np.random.default_rng(seed).permutation(len(X))[: np.clip(len(X) // 10, *_TUNING_ROWS)]
    errors: dict[float, float] = {}
    steps: dict[float, float] = {}
    with task("Choosing the input scale") as report:

        def best_after(scales: Floats) -> float:
            for scale in scales.tolist():
                forecast = forecast_at(network, scale * X[rows], targets[rows], seed)
                errors[scale] = forecast.validation.errors.min()
                steps[scale] = forecast.best_time / forecast.max_learning_rate
                report(len(errors) / (len(_SCALES) + 2))
            good = [scale for scale in errors if errors[scale] <= _AS_GOOD * min(errors.values())]
            return min(good, key=steps.__getitem__)

        return best_after(best_after(_SCALES) * np.sqrt([0.5, 2.0]))
