"""When to stop training, by cross-validation on the training rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Floats, Ints, moved_like, on_host
from wideqnn._data.split import Fold
from wideqnn._progress import task
from wideqnn._training.schedules import Schedule, Spectrum

FOLDS = 5  # the customary number, with which a model sees most of the rows
# In units of 1 / λmax: from before anything is learned, until rounding would matter.
TIMES = np.geomspace(1e-2, 1e8, 81)


class Validation(NamedTuple):
    """One trained network's expected squared error on held-out rows, per value, at each time."""

    times: Floats
    errors: Floats

    @property
    def best_time(self) -> float:
        """The first whose error is within 0.5% of the least, as the curve often ends flat."""
        return float(self.times[np.argmax(self.errors <= 1.005 * self.errors.min())])

    def error_at(self, time: float) -> float:
        return float(np.interp(time, self.times, self.errors))

    def until(self, time: float) -> "Validation":
        """The part up to this time. It keeps at least the first entry."""
        count = max(int(np.searchsorted(self.times, time, side="right")), 1)
        return Validation(self.times[:count], self.errors[:count])


def random_folds(units: Ints, seed: int, is_low_rank: bool) -> list[Fold]:
    """Folds in which the rows that have the same number in `units` stay together."""
    rng = np.random.default_rng(seed)
    if is_low_rank:  # The seed's first shuffle chooses the landmarks, and must not sort the folds.
        rng.permutation(len(units))
    ranks = np.unique(units, return_inverse=True)[1]
    fold_of = rng.permutation(ranks.max() + 1)[ranks] % FOLDS
    return [
        Fold(np.flatnonzero(fold_of != fold), np.flatnonzero(fold_of == fold))
        for fold in np.unique(fold_of)
    ]


class _Learned(NamedTuple):
    """What the held-out values learn from the others: (gains[time] * ntk) @ modes."""

    held: Ints
    ntk: Floats  # between the held-out values and the others' eigenvectors
    modes: Floats
    gains: Floats


class CrossValidation:
    """The error is bias² plus variance: the mean alone would score the ensemble, not a network.

    `residual` is y - E f, with a column for each copy, and the folds list its rows. `largest` is the
    NTK's largest eigenvalue. The errors are summed over the held-out values. The work is done where
    the kernels are.
    """

    def __init__(
        self,
        ntk: Floats,
        covariance: Floats,
        residual: Floats,
        folds: Sequence[Fold],
        largest: float,
    ) -> None:
        times = TIMES / largest
        errors = moved_like(ntk, np.zeros(len(times)))
        self._shape = residual.shape
        self._folds = []
        with task("Choosing the stopping time") as report:
            for done, (kept, held) in enumerate(folds, start=1):
                errors += np.einsum("ii", covariance[np.ix_(held, held)])
                spectrum = Spectrum(ntk[np.ix_(kept, kept)])
                vectors = spectrum.vectors
                gains = moved_like(ntk, spectrum.progress(Schedule(times))[1])
                reach = ntk[np.ix_(held, kept)] @ vectors
                modes = vectors.T @ residual[kept]
                self._folds.append(_Learned(held, on_host(reach), on_host(modes), on_host(gains)))
                for copy in range(residual.shape[1]):
                    bias = (gains * modes[:, copy]) @ reach.T - residual[held, copy]
                    errors += np.square(bias).sum(axis=1) / residual.shape[1]
                linear = (reach * (covariance[np.ix_(held, kept)] @ vectors)).sum(axis=0)
                mode_covariance = vectors.T @ covariance[np.ix_(kept, kept)] @ vectors
                quadratic = (reach.T @ reach) * mode_covariance
                errors += ((gains @ quadratic - 2 * linear) * gains).sum(axis=1)
                report(done / len(folds))
        self.validation = Validation(times, np.maximum(on_host(errors), 0))

    def learned(self, time: float) -> Floats:
        """What each residual is predicted to be by the folds that left it out, near this time."""
        times = self.validation.times
        index = min(int(np.searchsorted(times, time)), len(times) - 1)
        learned = np.full(self._shape, np.nan)
        for fold in self._folds:
            learned[fold.held] = (fold.gains[index] * fold.ntk) @ fold.modes
        return learned
