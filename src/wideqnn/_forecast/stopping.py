"""When to stop training, by cross-validation on the training rows."""

from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._forecast.coding import shuffled_ranks
from wideqnn._forecast.dynamics import Schedule, Spectrum
from wideqnn._progress import task

FOLDS = 5
TIMES = np.geomspace(1e-2, 1e8, 81)  # in units of 1 / λmax
_AS_GOOD = 1.005  # the earliest time whose error is within this factor of the least is taken


class Validation(NamedTuple):
    """One trained network's expected squared error on held-out rows, per value, at each time."""

    times: Floats
    errors: Floats

    @property
    def best_time(self) -> float:
        return float(self.times[np.argmax(self.errors <= _AS_GOOD * self.errors.min())])


def cross_validate(
    ntk: Floats, covariance: Floats, residual: Floats, X: Floats, largest: float, seed: int
) -> Validation:
    """The error is bias² plus variance: the mean alone would score the ensemble, not a network.

    `residual` is y - E f, with a column for each copy. A row's outputs, and its duplicates,
    stay in one fold.
    """
    ranks = shuffled_ranks(X, np.random.default_rng(seed))
    times, folds = TIMES / largest, min(FOLDS, ranks.max() + 1)
    fold_of = np.repeat(ranks % folds, len(ntk) // len(X))
    errors = np.full(len(times), np.trace(covariance))
    with task("Choosing the stopping time") as report:
        for fold in range(folds):
            held, kept = np.flatnonzero(fold_of == fold), np.flatnonzero(fold_of != fold)
            spectrum = Spectrum(ntk[np.ix_(kept, kept)])
            vectors, gains = spectrum.vectors, spectrum.progress(Schedule(times))[1]
            reach = ntk[np.ix_(held, kept)] @ vectors
            modes = vectors.T @ residual[kept]
            for copy in range(residual.shape[1]):
                bias = (gains * modes[:, copy]) @ reach.T - residual[held, copy]
                errors += np.square(bias).sum(axis=1) / residual.shape[1]
            linear = np.sum(reach * (covariance[np.ix_(held, kept)] @ vectors), axis=0)
            quadratic = (reach.T @ reach) * (vectors.T @ covariance[np.ix_(kept, kept)] @ vectors)
            errors += np.sum((gains @ quadratic - 2 * linear) * gains, axis=1)
            report((fold + 1) / folds)
    return Validation(times, np.maximum(errors, 0) / len(ntk))
