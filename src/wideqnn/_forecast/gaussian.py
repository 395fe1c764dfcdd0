"""What `Forecast.predict` returns."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._backends.linear_algebra import decompose
from wideqnn._budget import Budget
from wideqnn._checks import whole_number
from wideqnn._models.copies import for_each_copy
from wideqnn._models.model import random_generator


class Gaussian:
    """The distribution of one trained network's values, over its initial weights.

    `Forecast.predict` makes it. It can be pickled, and takes its forecast along.

    Parameters
    ----------
    mean : ndarray of shape (values, copies)
        The mean, with a column for each independent copy of the network.
    variance : ndarray of shape (values,)
        The variance, which the copies share.
    covariance : callable
        Returns one copy's covariance, (values, values). It is called only if that is needed.
    kernel_error : ndarray of shape (values, copies)
        The error of the mean.
    shape : tuple of int
        The shape of the model's values, (n,) or (n, C).
    time : float
        The training time.
    budget : Budget
        Limits the size of the covariance.

    Attributes
    ----------
    mean, std : ndarray of shape (n,) or (n, C)
        The mean and the standard deviation of each value. `std` is the spread between networks
        with different initial weights, and not an error bar on the label.
    kernel_error : ndarray of shape (n,) or (n, C)
        The error that sampled or low-rank kernels leave in the mean. It is zero for exact ones.
    time : float
        η·t for a gradient flow, or η·steps for gradient descent.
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
        self._copies = mean.shape[1]
        self._find_covariance = covariance
        self._budget = budget
        self.mean = mean.reshape(shape)
        self.kernel_error = kernel_error.reshape(shape)
        self.std = np.repeat(np.sqrt(np.maximum(variance, 0)), self._copies).reshape(shape)
        self.time = time

    @cached_property
    def _shared_covariance(self) -> Floats:
        covariance = self._find_covariance()
        return (covariance + covariance.T) / 2

    @cached_property
    def _root(self) -> Floats:
        values, vectors = decompose(np.linalg.eigh, self._shared_covariance)
        return vectors * np.sqrt(np.maximum(values, 0))

    @cached_property
    def covariance(self) -> Floats:
        """The covariance of the values, (n, n) or (n, C, n, C). It is computed on first use."""
        self._budget.check_memory(8.0 * self.mean.size**2, "The covariance")
        return for_each_copy(self._shared_covariance, self._copies).reshape(self.mean.shape * 2)

    def sample(self, size: int, seed: int | np.random.Generator | None = None) -> Floats:
        """Draw the values of trained networks.

        Parameters
        ----------
        size : int
            The number of networks.
        seed : int or numpy.random.Generator, optional
            By default the draws are fresh.

        Returns
        -------
        ndarray of shape (size, n) or (size, n, C)
            Each network's values.
        """
        shape = (whole_number(size, "size"), self._copies, len(self._root))
        noise = random_generator(seed).standard_normal(shape) @ self._root.T
        return self.mean + noise.transpose(0, 2, 1).reshape(size, *self.mean.shape)

    def __repr__(self) -> str:
        return f"<Gaussian of shape {self.mean.shape} at time {self.time:.4g}>"
