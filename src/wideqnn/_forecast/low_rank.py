"""Many training rows, by Nyström's method: functions are interpolated from some landmark rows.

With W the landmarks' NTK, a row's features are F = K(x, landmarks) W^-½, so K ≈ FFᵀ. Only each
fold's FᵀF is kept, which makes the memory independent of the number of rows.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._forecast.coding import shuffled_ranks
from wideqnn._forecast.dynamics import Schedule, Spectrum
from wideqnn._forecast.factors import Factors, Projection
from wideqnn._forecast.stopping import FOLDS, TIMES, Validation
from wideqnn._kernels.sampled import Sampling
from wideqnn._models.network import Network
from wideqnn._progress import task

_RESOLUTION = 1e-11  # of the landmarks' eigenvalues, beside the largest
_BLOCK_VALUES = 4096
_MATRICES = 20  # of the rank's size, and blocks


class LowRankFactors(Factors):
    """For exact kernels."""

    def __init__(
        self, network: Network, X: Floats, residual: Floats, rank: int, sampling: Sampling
    ) -> None:
        network.budget.check_memory(
            8.0 * _MATRICES * rank * max(rank, _BLOCK_VALUES / 4),
            f"A forecast of rank {rank:,}",
            "Lower the rank",
        )
        self._network, self.sampling, self._size = network, sampling, len(residual)
        rng = np.random.default_rng(sampling.seed)
        self._landmarks = X[rng.permutation(len(X))[: max(rank // network.num_outputs, 1)]]
        kernels, size = (
            network._kernels(self._landmarks, None),
            len(self._landmarks) * network.num_outputs,
        )
        own = Spectrum(kernels.ntk.reshape(size, size))
        resolved = own.values > _RESOLUTION * own.largest
        self._whiten = own.vectors[:, resolved] / np.sqrt(own.values[resolved])
        self._prior = self._whiten.T @ kernels.covariance.reshape(size, size) @ self._whiten

        rank, by_row = int(resolved.sum()), residual.reshape(len(X), -1, residual.shape[1])
        self._grams, self._pulls = (
            np.zeros((FOLDS, rank, rank)),
            np.zeros((FOLDS, rank, residual.shape[1])),
        )
        fold_of = shuffled_ranks(X, rng) % FOLDS
        with task("Kernels") as report:
            for fold in range(FOLDS):
                rows = np.flatnonzero(fold_of == fold)
                for block, features, _ in self._blocks(X[rows]):
                    self._grams[fold] += features.T @ features
                    self._pulls[fold] += features.T @ by_row[rows[block]].reshape(len(features), -1)
                    report((fold + min(block.stop / len(rows), 1)) / FOLDS)

        gram, self._squares = self._grams.sum(axis=0), np.square(residual).sum(axis=0)
        self.spectrum = Spectrum(gram)
        # The kernel's eigenvectors are F·V/√λ.
        self._scaled = self.spectrum.vectors * np.sqrt(self.spectrum.values)
        safe = np.where(self.spectrum.values > self.spectrum.noise, self.spectrum.values, np.inf)
        self.modes = (self.spectrum.vectors / np.sqrt(safe)).T @ self._pulls.sum(axis=0)
        self._unexplained = np.maximum(self._squares - np.square(self.modes).sum(axis=0), 0)
        variance = float(network._variance(X).sum())
        self._missed_variance = max(variance - float(np.vdot(gram, self._prior)), 0)
        self.missed_ntk = (
            max(float(network._ntk_diagonal(X).sum() - np.trace(gram)), 0) / self._size
        )
        self.outside = float(self._unexplained.sum()) + residual.shape[1] * self._missed_variance

    def _blocks(self, X: Floats) -> Iterator[tuple[slice, Floats, Floats]]:
        """(rows, their features, their covariance with the landmarks)."""
        step = max(_BLOCK_VALUES // self._network.num_outputs, 1)
        for start in range(0, len(X), step):
            kernels = self._network._kernels(X[start : start + step], self._landmarks)
            ntk, covariance = (
                k.reshape(-1, len(self._whiten)) for k in (kernels.ntk, kernels.covariance)
            )
            yield slice(start, start + step), ntk @ self._whiten, covariance

    @cached_property
    def mode_covariance(self) -> Floats:
        return self._scaled.T @ self._prior @ self._scaled

    def validate(self) -> Validation:
        """As for the full kernel, but in terms of the features' weights."""
        times, copies = TIMES / self.spectrum.largest, len(self._squares)
        errors = np.full(len(times), self._squares.mean() + self._missed_variance)
        with task("Choosing the stopping time") as report:
            for fold, (gram, pull) in enumerate(zip(self._grams, self._pulls, strict=True)):
                kept = Spectrum(self._grams.sum(axis=0) - gram)
                (learned, gains), vectors = kept.progress(Schedule(times)), kept.vectors
                held = vectors.T @ gram @ vectors
                for seen, unseen in zip(
                    (self._pulls.sum(axis=0) - pull).T @ vectors, pull.T @ vectors, strict=True
                ):
                    errors += (
                        np.sum((gains * seen @ held - 2 * unseen) * gains * seen, axis=1) / copies
                    )
                errors += np.sum(
                    (1 - learned) @ (held * (vectors.T @ self._prior @ vectors)) * (1 - learned),
                    axis=1,
                )
                report((fold + 1) / FOLDS)
        return Validation(times, np.maximum(errors, 0) / self._size)

    def project(self, X: Floats) -> Projection:
        outputs = self._network.num_outputs
        self._network.budget.check_memory(
            32.0 * len(X) * outputs * len(self._scaled), f"Predicting {len(X):,} rows"
        )
        ntk, covariance = np.empty((2, len(X) * outputs, len(self._scaled)))
        missed, turned = self._network._ntk_diagonal(X).ravel(), self._whiten @ self._scaled
        for block, features, with_landmarks in self._blocks(X):
            own = slice(block.start * outputs, block.stop * outputs)
            ntk[own], covariance[own] = features @ self._scaled, with_landmarks @ turned
            missed[own] -= np.square(features).sum(axis=1)
        return Projection(ntk, covariance, np.maximum(missed, 0))

    def error(self, projection: Projection, schedule: Schedule) -> Floats:
        """A first-order estimate from above. The missing part E of the kernel is positive, so by
        Cauchy-Schwarz it moves the mean by at most (√E(x, x) + √(aᵀEa))·√(αᵀEα), where α = φ(K)y
        and a = φ(K)K(X, x). Off its diagonal, E is taken to average out."""
        gains = self.spectrum.progress(schedule)[1]
        time = min(
            float(schedule.times),
            1 / (self.missed_ntk + self.spectrum.noise),
        )
        missed = self.missed_ntk + self.spectrum.noise / self._size
        pulls = np.sqrt(missed * (gains**2 @ np.square(self.modes) + time**2 * self._unexplained))
        reach = np.sqrt(missed * np.einsum("ik,ik,k->i", projection.ntk, projection.ntk, gains**2))
        assert projection.doubt is not None
        return np.outer(np.sqrt(projection.doubt) + reach, pulls)
