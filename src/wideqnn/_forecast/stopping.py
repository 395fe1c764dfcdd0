"""When to stop training, by cross-validation on the training rows."""

from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Floats, Ints, moved_like, on_host
from wideqnn._data.duplicates import shuffled_ranks
from wideqnn._progress import task
from wideqnn._training.schedules import Schedule, Spectrum

FOLDS = 5
TIMES = np.geomspace(1e-2, 1e8, 81)  # in units of 1 / λmax
_AS_GOOD = 1.005  # The earliest time whose error is within this factor of the least is taken.


class Validation(NamedTuple):
    """One trained network's expected squared error on held-out rows, per value, at each time."""

    times: Floats
    errors: Floats

    @property
    def best_time(self) -> float:
        return self.earliest_good_time(0.0)

    def earliest_good_time(self, slack: float) -> float:
        """The first whose error is about the least, or no more than `slack` above that."""
        return float(self.times[np.argmax(self.errors <= _AS_GOOD * self.errors.min() + slack)])

    def error_at(self, time: float) -> float:
        return float(np.interp(time, self.times, self.errors))

    def until(self, time: float) -> "Validation":
        """The part up to this time. It keeps at least the first entry."""
        count = max(int(np.searchsorted(self.times, time, side="right")), 1)
        return Validation(self.times[:count], self.errors[:count])


class _Fold(NamedTuple):
    """What the held-out values learn from the others: (gains[time] * ntk) @ modes."""

    held: Ints
    ntk: Floats  # between the held-out values and the others' eigenvectors
    modes: Floats
    gains: Floats


class CrossValidation:
    """The error is bias² plus variance: the mean alone would score the ensemble, not a network.

    `residual` is y - E f, with a column for each copy. A row's outputs, and its duplicates, stay in
    one fold. `largest` is the NTK's largest eigenvalue. The work is done where the kernels are.
    """

    def __init__(
        self,
        ntk: Floats,
        covariance: Floats,
        residual: Floats,
        X: Floats,
        largest: float,
        seed: int,
    ) -> None:
        ranks = shuffled_ranks(X, np.random.default_rng(seed))
        fold_count = min(FOLDS, ranks.max() + 1)
        fold_of = np.repeat(ranks % fold_count, len(ntk) // len(X))
        times = TIMES / largest
        errors = moved_like(ntk, np.zeros(len(times))) + np.einsum("ii", covariance)
        self._shape = residual.shape
        self._folds = []
        with task("Choosing the stopping time") as report:
            for fold in range(fold_count):
                held = np.flatnonzero(fold_of == fold)
                kept = np.flatnonzero(fold_of != fold)
                spectrum = Spectrum(ntk[np.ix_(kept, kept)])
                vectors = spectrum.vectors
                gains = moved_like(ntk, spectrum.progress(Schedule(times))[1])
                reach = ntk[np.ix_(held, kept)] @ vectors
                modes = vectors.T @ residual[kept]
                self._folds.append(_Fold(held, on_host(reach), on_host(modes), on_host(gains)))
                for copy in range(residual.shape[1]):
                    bias = (gains * modes[:, copy]) @ reach.T - residual[held, copy]
                    errors += np.square(bias).sum(axis=1) / residual.shape[1]
                linear = (reach * (covariance[np.ix_(held, kept)] @ vectors)).sum(axis=0)
                mode_covariance = vectors.T @ covariance[np.ix_(kept, kept)] @ vectors
                quadratic = (reach.T @ reach) * mode_covariance
                errors += ((gains @ quadratic - 2 * linear) * gains).sum(axis=1)
                report((fold + 1) / fold_count)
        self.validation = Validation(times, np.maximum(on_host(errors), 0) / len(ntk))

    def learned(self, time: float) -> Floats:
        """What each residual is predicted to be by the folds that left it out, near this time."""
        times = self.validation.times
        index = min(int(np.searchsorted(times, time)), len(times) - 1)
        learned = np.empty(self._shape)
        for fold in self._folds:
            learned[fold.held] = (fold.gains[index] * fold.ntk) @ fold.modes
        return learned
