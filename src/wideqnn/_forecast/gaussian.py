"""What `Forecast.predict` returns."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._budget import Budget
from wideqnn._checks import whole_number
from wideqnn._models.copies import for_each_copy
from wideqnn._models.model import random_generator


class Gaussian:
    """The law of one trained network's values, over its initial weights.

    `mean`, `std` and `kernel_error` are shaped like the model's values, (n,) or (n, C), and
    `covariance` is (n, n) or (n, C, n, C). `kernel_error` is the error that sampled or low-rank
    kernels leave in the mean; it is zero where they are exact. `time` is η·t, or η·steps.
    """

    def __init__(
        self,
        mean: Floats,
        variance: Floats,
        covariance: Callable[[], Floats],
        kernel_error: Floats,
        shape: tuple[int, ...],
        time: float,
        budget: Budget,
    ) -> None:
        # The columns of `mean` are independent copies, which share the variance and covariance.
        self._copies, self._find_covariance, self._budget = mean.shape[1], covariance, budget
        self.mean, self.kernel_error = mean.reshape(shape), kernel_error.reshape(shape)
        self.std = np.repeat(np.sqrt(np.maximum(variance, 0)), self._copies).reshape(shape)
        self.time = time

    @cached_property
    def _shared_covariance(self) -> Floats:
        covariance = self._find_covariance()
        return (covariance + covariance.T) / 2

    @cached_property
    def _root(self) -> Floats:
        values, vectors = np.linalg.eigh(self._shared_covariance)
        return vectors * np.sqrt(np.maximum(values, 0))

    @cached_property
    def covariance(self) -> Floats:
        self._budget.check_memory(8.0 * self.mean.size**2, "The covariance")
        return for_each_copy(self._shared_covariance, self._copies).reshape(self.mean.shape * 2)

    def sample(self, size: int, seed: Any = None) -> Floats:
        """The values of `size` trained networks, (size, n) or (size, n, C)."""
        shape = (whole_number(size, "size"), self._copies, len(self._root))
        noise = random_generator(seed).standard_normal(shape) @ self._root.T
        return self.mean + noise.transpose(0, 2, 1).reshape(size, *self.mean.shape)

    def __repr__(self) -> str:
        return f"<Gaussian of shape {self.mean.shape} at time {self.time:.4g}>"
