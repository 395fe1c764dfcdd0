"""Many training rows, by Nyström's method: functions are interpolated from some landmark rows.

With W the landmarks' NTK, a row's features are F = K(x, landmarks) W^-½, so K ≈ FFᵀ. Only FᵀF and
Fᵀ·residual are kept, for each part into which the folds cut the rows. That makes the memory
independent of the number of rows.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from wideqnn._arrays import Floats, Ints
from wideqnn._data.split import Fold
from wideqnn._forecast.factors import KernelFactors, Projection
from wideqnn._forecast.stopping import TIMES, Validation
from wideqnn._kernels.sampled import Sampling
from wideqnn._models.network_function import NetworkFunction
from wideqnn._progress import task
from wideqnn._training.schedules import Schedule, Spectrum

_BLOCK_VALUES = 4096  # enough for matrix products at full speed


class LowRankFactors(KernelFactors):
    """It needs exact kernels."""

    def __init__(
        self,
        network: NetworkFunction,
        X: Floats,
        residual: Floats,
        root_weights: Floats,
        folds: Sequence[Fold],
        rank: int,
        sampling: Sampling,
    ) -> None:
        # Each fold trains on, and holds out, whole parts.
        roles = np.zeros((len(residual), len(folds), 2), bool)
        for number, (train, held) in enumerate(folds):
            roles[train, number, 0] = roles[held, number, 1] = True
        self._roles, part_of = np.unique(roles[:: network.num_outputs], axis=0, return_inverse=True)
        network.budget.check_memory(  # Besides one for each part, 15 matrices and blocks are alive.
            8.0 * (15 + len(self._roles)) * rank * max(rank, _BLOCK_VALUES / 4),
            f"A forecast of rank {rank:,}",
            "Lower the rank",
        )
        self._network = network
        self.sampling = sampling
        self._size = len(residual)
        rng = np.random.default_rng(sampling.seed)
        self._choose_landmarks(X[rng.permutation(len(X))[: max(rank // network.num_outputs, 1)]])
        residual = root_weights[:, None] * residual
        self._sum_parts(X, residual, root_weights, part_of.ravel())

        gram = self._grams.sum(axis=0)
        squares = np.square(residual).sum(axis=0)
        self.spectrum = Spectrum(gram, network.device.place)
        values = self.spectrum.values
        # The kernel's eigenvectors are F·V/√λ.
        self._scaled_vectors = self.spectrum.vectors * np.sqrt(values)
        resolved = np.where(values > self.spectrum.noise, values, np.inf)
        self.modes = (self.spectrum.vectors / np.sqrt(resolved)).T @ self._correlations.sum(axis=0)
        self._unexplained = np.maximum(squares - np.square(self.modes).sum(axis=0), 0)
        weights = np.square(root_weights)
        variances = weights * network.variance(X).value.ravel()
        missed_variance = max(float(variances.sum() - np.vdot(gram, self._prior)), 0)
        held = np.concatenate([fold.held for fold in folds] or [np.zeros(0, int)])
        self._held_squares = np.square(residual[held]).mean(axis=1).sum() + variances[held].sum()
        trace = float(weights @ network.exact_ntk_diagonal(X).ravel())
        self.missed_ntk = max(trace - float(np.trace(gram)), 0) / self._size
        self.outside = float(self._unexplained.sum()) + residual.shape[1] * missed_variance

    def _choose_landmarks(self, landmarks: Floats) -> None:
        self._landmarks = landmarks
        kernels = self._network.kernels(landmarks)
        size = len(landmarks) * self._network.num_outputs
        spectrum = Spectrum(kernels.ntk.reshape(size, size), self._network.device.place)
        resolved = spectrum.values > 1e-11 * spectrum.largest  # The others are mostly rounding.
        self._whiten = spectrum.vectors[:, resolved] / np.sqrt(spectrum.values[resolved])
        self._prior = self._whiten.T @ kernels.covariance.reshape(size, size) @ self._whiten

    def _sum_parts(self, X: Floats, residual: Floats, root_weights: Floats, part_of: Ints) -> None:
        rank = self._whiten.shape[1]
        copies = residual.shape[1]
        residual_by_row = residual.reshape(len(X), -1, copies)
        roots_by_row = root_weights.reshape(len(X), -1)
        parts = len(self._roles)
        self._grams = np.zeros((parts, rank, rank))
        self._correlations = np.zeros((parts, rank, copies))
        with task("Kernels") as report:
            for part in range(parts):
                rows = np.flatnonzero(part_of == part)
                for block, features, _ in self._blocks(X[rows]):
                    features *= roots_by_row[rows[block]].reshape(-1, 1)
                    block_residual = residual_by_row[rows[block]].reshape(-1, copies)
                    self._grams[part] += features.T @ features
                    self._correlations[part] += features.T @ block_residual
                    report((part + min(block.stop / len(rows), 1)) / parts)

    def _blocks(self, X: Floats) -> Iterator[tuple[slice, Floats, Floats]]:
        """Blocks of rows, their features, and their covariance with the landmarks."""
        step = max(_BLOCK_VALUES // self._network.num_outputs, 1)
        for start in range(0, len(X), step):
            kernels = self._network.kernels(X[start : start + step], self._landmarks)
            ntk = kernels.ntk.reshape(-1, len(self._whiten))
            covariance = kernels.covariance.reshape(ntk.shape)
            yield slice(start, start + step), ntk @ self._whiten, covariance

    @cached_property
    def mode_covariance(self) -> Floats:
        return self._scaled_vectors.T @ self._prior @ self._scaled_vectors

    def validate(self) -> Validation:
        """As for the full kernel, but in terms of the features' coefficients."""
        times = TIMES / self.spectrum.largest
        copies = self._correlations.shape[2]
        errors = np.full(len(times), self._held_squares)
        with task("Choosing the stopping time") as report:
            for done, roles in enumerate(self._roles.transpose(1, 2, 0), start=1):
                kept_gram, gram = np.tensordot(roles, self._grams, 1)
                kept = Spectrum(kept_gram, self._network.device.place)
                learned, gains = kept.progress(Schedule(times))
                vectors = kept.vectors
                held_gram = vectors.T @ gram @ vectors
                correlations = np.tensordot(roles, self._correlations, 1)
                kept_modes, held_modes = correlations.transpose(0, 2, 1) @ vectors
                for seen, unseen in zip(kept_modes, held_modes, strict=True):
                    fitted = gains * seen
                    errors += np.sum((fitted @ held_gram - 2 * unseen) * fitted, axis=1) / copies
                form = held_gram * (vectors.T @ self._prior @ vectors)
                errors += np.sum((1 - learned) @ form * (1 - learned), axis=1) - form.sum()
                report(done / self._roles.shape[1])
        return Validation(times, np.maximum(errors, 0))

    def project(self, X: Floats) -> Projection:
        outputs = self._network.num_outputs
        ntk, covariance = np.empty((2, len(X) * outputs, len(self._scaled_vectors)))
        missed = self._network.exact_ntk_diagonal(X).ravel()
        for block, features, with_landmarks in self._blocks(X):
            values = slice(block.start * outputs, block.stop * outputs)
            ntk[values] = features @ self._scaled_vectors
            covariance[values] = with_landmarks @ self._landmark_vectors
            missed[values] -= np.square(features).sum(axis=1)
        return Projection(ntk, covariance, np.maximum(missed, 0))

    @cached_property
    def _landmark_vectors(self) -> Floats:
        return self._whiten @ self._scaled_vectors

    def expand(self, coefficients: Floats) -> tuple[Floats, Floats]:
        return self._landmarks, self._landmark_vectors @ coefficients

    def error(self, projection: Projection, schedule: Schedule) -> Floats:
        """A first-order estimate from above.

        The missing part E of the kernel is positive, so by Cauchy-Schwarz it moves the mean by at
        most (√E(x, x) + √(aᵀEa))·√(αᵀEα), where α = φ(K)y and a = φ(K)K(X, x). Off its diagonal,
        E is taken to average out.
        """
        assert projection.error_source is not None
        squared_gains = np.square(self.spectrum.progress(schedule)[1])
        time = min(float(schedule.times), 1 / (self.missed_ntk + self.spectrum.noise))
        missed = self.missed_ntk + self.spectrum.noise / self._size
        alpha_squared = squared_gains @ np.square(self.modes) + time**2 * self._unexplained
        a_squared = np.einsum("ik,ik,k->i", projection.ntk, projection.ntk, squared_gains)
        row_factor = np.sqrt(projection.error_source) + np.sqrt(missed * a_squared)
        return np.outer(row_factor, np.sqrt(missed * alpha_squared))
