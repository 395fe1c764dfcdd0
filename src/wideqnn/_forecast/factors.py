"""The training rows' kernels in the NTK's eigenbasis: all that a forecast needs of them."""

import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._forecast.dynamics import Schedule, Spectrum
from wideqnn._forecast.stopping import Validation, cross_validate
from wideqnn._kernels.sampled import Sampling
from wideqnn._models.network import Network

_MATRICES = 9  # of the kernel's size, alive at once during cross-validation


class Projection(NamedTuple):
    """The kernels between test rows and the eigenvectors, and what their error is found from."""

    ntk: Floats
    covariance: Floats
    doubt: Floats | None


class Factors(ABC):
    """`residual` is y - E f, with a row for each value and a column for each copy."""

    spectrum: Spectrum
    sampling: Sampling  # for any further rows, which must see the same drawn networks
    modes: Floats  # the residual along each eigenvector
    missed_ntk: float = 0.0  # the mean diagonal entry of what a low rank leaves out
    outside: float = 0.0  # the expected square of the initial residual along none of them

    @property
    @abstractmethod
    def mode_covariance(self) -> Floats:
        """UᵀK₀U."""

    @abstractmethod
    def validate(self) -> Validation: ...

    @abstractmethod
    def project(self, X: Floats) -> Projection: ...

    @abstractmethod
    def error(self, projection: Projection, schedule: Schedule) -> Floats:
        """Of the mean, because the kernel is not the exact one."""


class FullFactors(Factors):
    def __init__(
        self, network: Network, X: Floats, residual: Floats, method: str, sampling: Sampling
    ) -> None:
        size = len(residual)
        network.budget.check_memory(
            8.0 * _MATRICES * size**2,
            f"A forecast of full rank from {len(X):,} rows",
            "Use fewer rows",
        )
        kernels = network._kernels(X, None, method, sampling._replace(parts=True))
        self._network, self._X, self._residual, self._method = network, X, residual, method
        self.sampling, self._parts = sampling._replace(samples=kernels.samples), kernels._ntk_parts
        self._ntk, self._covariance = (
            k.reshape(size, size) for k in (kernels.ntk, kernels.covariance)
        )
        self.spectrum = Spectrum(self._ntk)
        self.modes = self.spectrum.vectors.T @ residual

    @cached_property
    def mode_covariance(self) -> Floats:
        return self.spectrum.vectors.T @ self._covariance @ self.spectrum.vectors

    def validate(self) -> Validation:
        arrays = (self._ntk, self._covariance, self._residual)
        return cross_validate(*arrays, self._X, self.spectrum.largest, self.sampling.seed)

    def project(self, X: Floats) -> Projection:
        kernels = self._network._kernels(
            X, self._X, self._method, self.sampling._replace(parts=True)
        )
        shape, vectors = (len(X) * self._network.num_outputs, len(self._ntk)), self.spectrum.vectors
        return Projection(
            kernels.ntk.reshape(shape) @ vectors,
            kernels.covariance.reshape(shape) @ vectors,
            kernels._ntk_parts,
        )

    def error(self, projection: Projection, schedule: Schedule) -> Floats:
        """A standard error, by a jackknife over the parts of a sampled NTK."""
        if projection.doubt is None:
            return np.zeros((len(projection.ntk), self._residual.shape[1]))
        means = [
            ntk @ ((own.vectors * own.progress(schedule)[1]) @ (own.vectors.T @ self._residual))
            for ntk, own in zip(
                _without_each(projection.doubt), self._spectra_without_each_part, strict=True
            )
        ]
        return np.std(means, axis=0) * math.sqrt(len(means) - 1)

    @cached_property
    def _spectra_without_each_part(self) -> list[Spectrum]:
        return (
            []
            if self._parts is None
            else [Spectrum(kernel) for kernel in _without_each(self._parts)]
        )


def _without_each(parts: Floats) -> Floats:
    return (parts.sum(axis=0) - parts) / (len(parts) - 1)
