"""Averages over the initial weights, each with its error and method."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from wideqnn._arrays import Floats

AveragingMethod = Literal["auto", "exact", "sample"]


class Average(NamedTuple):
    """`error` is the standard error of each entry of `value`. It is zero if the method is "exact"."""

    value: Floats
    error: Floats
    method: Literal["exact", "sample"]

    @property
    def is_exact(self) -> bool:
        return self.method == "exact"

    def mean(self, axis: int) -> Floats:  # until _diagnosis has moved to function_of
        return self.value.mean(axis=axis)


@dataclass(frozen=True, eq=False, repr=False)
class Kernels:
    """Kernels averaged over the initial weights, each (n, n2) or (n, C, n2, C).

    `ntk` is E[∇f(x)·∇f(x′)] (Melchor Hernandez et al., 2.41) and `covariance` is that of f(x) and
    f(x′) (2.19). The standard errors are zero where the kernels are exact; otherwise `samples`
    says how many networks were drawn for the NTK and for the covariance.
    """

    ntk: Floats
    covariance: Floats
    ntk_stderr: Floats
    covariance_stderr: Floats
    samples: tuple[int, int] | None = None
    _ntk_parts: Floats | None = field(default=None)  # independent estimates whose mean is `ntk`

    @property
    def exact(self) -> bool:
        return self.samples is None

    @classmethod
    def without_error(cls, ntk: Floats, covariance: Floats) -> "Kernels":
        return cls(ntk, covariance, np.zeros(ntk.shape), np.zeros(ntk.shape))

    def _mapped(self, change: Callable[[Floats], Floats]) -> "Kernels":
        arrays = (self.ntk, self.covariance, self.ntk_stderr, self.covariance_stderr)
        ntk, covariance, ntk_stderr, covariance_stderr = map(change, arrays)
        return Kernels(ntk, covariance, ntk_stderr, covariance_stderr, self.samples)

    def __repr__(self) -> str:
        return f"<Kernels of shape {self.ntk.shape}, {'exact' if self.exact else 'sampled'}>"
