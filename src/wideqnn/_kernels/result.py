"""Averages over the initial weights, each with its error and method."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from wideqnn._arrays import Floats

AveragingMethod = Literal["auto", "exact", "sample", "paths"]
MethodUsed = Literal["exact", "sample", "paths"]


class Average(NamedTuple):
    """`error` is the standard error of each entry of `value`. It is zero if the method is "exact"."""

    value: Floats
    error: Floats
    method: MethodUsed

    @property
    def is_exact(self) -> bool:
        return self.method == "exact"


@dataclass(frozen=True, eq=False, repr=False)
class Kernels:
    """Kernels averaged over the initial weights, each (n, n2) or, for C outputs, (n, C, n2, C).

    Parameters
    ----------
    ntk : ndarray
        The analytic neural tangent kernel, E[∇f(x)·∇f(x′)] (Melchor Hernandez et al., 2.41).
    covariance : ndarray
        The covariance of f(x) and f(x′) (2.19).
    ntk_stderr, covariance_stderr : ndarray
        The standard error of each entry. They are zero where the kernels are exact.
    samples : tuple of int, optional
        How many networks were drawn for the NTK and for the covariance, if they were sampled. For
        Pauli paths, both numbers are the effort, which is about how many were followed at a time.
    ntk_parts : ndarray, optional
        Independent estimates whose mean is `ntk`. Only a forecast asks for them.
    method : {"exact", "sample", "paths"}
        Whether the kernels are exact, or estimated from drawn networks or from Pauli paths.
    """

    ntk: Floats
    covariance: Floats
    ntk_stderr: Floats
    covariance_stderr: Floats
    samples: tuple[int, int] | None = None
    ntk_parts: Floats | None = None
    method: MethodUsed = "exact"

    @property
    def exact(self) -> bool:
        """Whether the kernels are exact, and not estimated."""
        return self.samples is None

    @classmethod
    def without_error(cls, ntk: Floats, covariance: Floats) -> "Kernels":
        """Wrap two exact kernels.

        Parameters
        ----------
        ntk, covariance : ndarray
            The kernels.

        Returns
        -------
        Kernels
            They, with standard errors of zero.
        """
        return cls(ntk, covariance, np.zeros(ntk.shape), np.zeros(ntk.shape))

    def __repr__(self) -> str:
        how = {"exact": "exact", "sample": "sampled", "paths": "from Pauli paths"}[self.method]
        return f"<Kernels of shape {self.ntk.shape}, {how}>"


def map_kernels(kernels: Kernels, change: Callable[[Floats], Floats]) -> Kernels:
    """The same change of shape, made to both kernels and to their errors."""
    arrays = (kernels.ntk, kernels.covariance, kernels.ntk_stderr, kernels.covariance_stderr)
    ntk, covariance, ntk_stderr, covariance_stderr = map(change, arrays)
    return Kernels(
        ntk, covariance, ntk_stderr, covariance_stderr, kernels.samples, None, kernels.method
    )
