"""The training rows' kernels in the NTK's eigenbasis: all that a forecast needs of them.

A loss with row weights w is the plain loss of √w·f and √w·y, so each training value and its kernel
entries are multiplied by the root of its weight.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Floats, on_host
from wideqnn._data.split import Fold
from wideqnn._forecast.stopping import CrossValidation, Validation
from wideqnn._kernels.sampled import Sampling
from wideqnn._models.network_function import NetworkFunction
from wideqnn._training.schedules import Schedule, Spectrum


class Projection(NamedTuple):
    """The kernels between test rows and the eigenvectors."""

    ntk: Floats
    covariance: Floats
    # For a sampled NTK, its independent parts. At a low rank, what is missing from its diagonal.
    error_source: Floats | None


class KernelFactors(ABC):
    """`residual` is y - E f, with a row for each value and a column for each copy.

    The folds list rows of it, and so values.
    """

    spectrum: Spectrum
    sampling: Sampling  # for any further rows, which must see the same drawn networks
    modes: Floats  # the residual along each eigenvector
    missed_ntk: float = 0.0  # the mean diagonal entry of what a low rank leaves out
    outside: float = 0.0  # the expected square of the initial residual along no eigenvector

    @property
    @abstractmethod
    def mode_covariance(self) -> Floats:
        """UᵀK₀U."""

    @abstractmethod
    def validate(self) -> Validation:
        """The weighted sum of the held-out values' errors."""

    @abstractmethod
    def project(self, X: Floats) -> Projection: ...

    @abstractmethod
    def expand(self, coefficients: Floats) -> tuple[Floats, Floats]:
        """Rows Z and a matrix A such that `project(X).ntk @ coefficients` is K(X, Z) A."""

    @abstractmethod
    def error(self, projection: Projection, schedule: Schedule) -> Floats:
        """The error of the mean, where the kernel is not the exact one."""


class FullFactors(KernelFactors):
    def __init__(
        self,
        network: NetworkFunction,
        X: Floats,
        residual: Floats,
        root_weights: Floats,
        folds: Sequence[Fold],
        method: str,
        sampling: Sampling,
    ) -> None:
        size = len(residual)
        kernels = network.kernels(X, None, method, sampling._replace(parts=True))
        self._network = network
        self._X = X
        self._root_weights = root_weights
        self._residual = root_weights[:, None] * residual
        self._folds = folds
        self._method = method
        self.sampling = sampling.matching(kernels)
        weights = np.outer(root_weights, root_weights)
        self._parts = None if kernels.ntk_parts is None else kernels.ntk_parts * weights
        self._ntk = kernels.ntk.reshape(size, size) * weights
        self._covariance = kernels.covariance.reshape(size, size) * weights
        del kernels, weights  # The eigendecomposition needs the room.
        self.spectrum = Spectrum(self._ntk, network.device.place)
        self.modes = self.spectrum.vectors.T @ self._residual

    @staticmethod
    def check_memory(network: NetworkFunction, rows: int) -> None:
        network.budget.check_memory(  # Cross-validation holds ten matrices of the kernel's size.
            8.0 * 10 * (rows * network.num_outputs) ** 2,
            f"A forecast of full rank from {rows:,} rows",
            "Use fewer rows",
        )

    @cached_property
    def mode_covariance(self) -> Floats:
        place = self._network.device.place
        vectors = place(self.spectrum.vectors)
        return on_host(vectors.T @ place(self._covariance) @ vectors)

    @cached_property
    def cross_validation(self) -> CrossValidation:
        arrays = map(self._network.device.place, (self._ntk, self._covariance, self._residual))
        ntk, covariance, residual = arrays
        return CrossValidation(ntk, covariance, residual, self._folds, self.spectrum.largest)

    def validate(self) -> Validation:
        return self.cross_validation.validation

    def project(self, X: Floats) -> Projection:
        sampling = self.sampling._replace(parts=True)
        kernels = self._network.kernels(X, self._X, self._method, sampling)
        shape = (len(X) * self._network.num_outputs, len(self._ntk))
        return Projection(
            (kernels.ntk.reshape(shape) * self._root_weights) @ self.spectrum.vectors,
            (kernels.covariance.reshape(shape) * self._root_weights) @ self.spectrum.vectors,
            None if kernels.ntk_parts is None else kernels.ntk_parts * self._root_weights,
        )

    def expand(self, coefficients: Floats) -> tuple[Floats, Floats]:
        return self._X, self._root_weights[:, None] * (self.spectrum.vectors @ coefficients)

    def error(self, projection: Projection, schedule: Schedule) -> Floats:
        """A standard error, by a jackknife over the parts of a sampled NTK."""
        if projection.error_source is None:
            return np.zeros((len(projection.ntk), self._residual.shape[1]))
        means = []
        test_kernels = _without_each(projection.error_source)
        for ntk, spectrum in zip(test_kernels, self._spectra_without_each_part, strict=True):
            modes = spectrum.vectors.T @ self._residual
            means.append(ntk @ ((spectrum.vectors * spectrum.progress(schedule)[1]) @ modes))
        return np.std(means, axis=0) * math.sqrt(len(means) - 1)

    @cached_property
    def _spectra_without_each_part(self) -> list[Spectrum]:
        if self._parts is None:
            return []
        return [
            Spectrum(kernel, self._network.device.place) for kernel in _without_each(self._parts)
        ]


def _without_each(parts: Floats) -> Floats:
    return (parts.sum(axis=0) - parts) / (len(parts) - 1)
