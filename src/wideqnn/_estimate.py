"""A number with its sampling error."""

import math
from typing import Any

import numpy as np

from wideqnn._arrays import Floats


class Estimate(float):
    """A number that was estimated from random draws. It computes like any float.

    Parameters
    ----------
    value : float
        The estimate. It is kept as the attribute `value`.
    stderr : float
        Its standard error. It is kept as the attribute `stderr`.
    """

    value: float
    stderr: float

    def __new__(cls, value: float, stderr: float) -> "Estimate":
        estimate = super().__new__(cls, value)
        estimate.value = float(value)
        estimate.stderr = float(stderr)
        return estimate

    def __reduce__(self) -> tuple[Any, ...]:
        return Estimate, (self.value, self.stderr)

    def __repr__(self) -> str:
        return f"{self.value:.6g} ± {self.stderr:.2g}"


def mean_of(draws: Floats) -> Estimate:
    return Estimate(float(np.mean(draws)), float(np.std(draws, ddof=1)) / math.sqrt(len(draws)))
