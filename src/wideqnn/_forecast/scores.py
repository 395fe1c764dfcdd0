"""The scores expected of a trained network."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from wideqnn._arrays import Array, Ints
from wideqnn._forecast.gaussian import Gaussian

_NODES = 64
_DRAWS = 4000


class Scores(NamedTuple):
    network: float  # expected of one trained network
    ensemble: float  # of the mean of infinitely many


def expected_accuracy(prediction: Gaussian, classes: Ints, independent: bool) -> Scores:
    """The class is the output's sign, or the largest of several outputs."""
    mean, std = prediction.mean, np.maximum(prediction.std, 1e-150)
    if mean.shape[1] == 1:
        margin = mean[:, 0] * (2 * classes - 1)
        return Scores(
            float(ndtr(margin / std[:, 0]).mean()), float(np.mean((mean[:, 0] > 0) == classes))
        )
    ensemble = float(np.mean(mean.argmax(axis=1) == classes))
    if not independent:
        return Scores(
            float(np.mean(prediction.sample(_DRAWS, seed=0).argmax(axis=2) == classes)), ensemble
        )
    # Given the true class's output, each other one falls below it independently.
    nodes, weights = np.polynomial.hermite_e.hermegauss(_NODES)
    own = np.arange(mean.shape[1]) == classes[:, None]
    leads = (mean[own][:, None] - mean) / std
    wins = [np.where(own, 1, ndtr(leads + node)).prod(axis=1).mean() for node in nodes]
    return Scores(float(np.average(wins, weights=weights)), ensemble)


def expected_r2(prediction: Gaussian, targets: Array) -> Scores:
    bias = np.mean((prediction.mean - targets) ** 2)
    spread = targets.var()
    return Scores(float(1 - (bias + np.mean(prediction.std**2)) / spread), float(1 - bias / spread))
