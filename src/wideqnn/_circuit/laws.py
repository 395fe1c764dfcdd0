"""The distributions from which weights are drawn, independently of each other."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wideqnn._arrays import Array, Floats
from wideqnn._checks import real_array
from wideqnn._errors import InputError

_WHOLE_PERIODS = 1e-14  # how near a whole number of periods an interval counts as one


class _Distribution:
    """A dataclass of two parameters, each a number or one number for each weight."""

    def _set(self: Any, *given: ArrayLike) -> None:
        kind = type(self).__name__
        values = []
        for field, numbers in zip(fields(self), given, strict=True):
            value = real_array(numbers, f"{kind}'s {field.name}").copy()
            if value.ndim > 1:
                raise InputError(
                    f"{kind}'s {field.name} must be a number or one for each weight, not of "
                    f"shape {value.shape}."
                )
            object.__setattr__(self, field.name, value)
            values.append(value)
        first, second = values
        if first.ndim and second.ndim and len(first) != len(second):
            raise InputError(
                f"{kind} was given {len(first)} and {len(second)} values. Each of its two "
                "arguments must be one number, or one for each weight."
            )

    def parameters(self: Any, num_weights: int) -> Floats:
        """Give both parameters of every weight's distribution.

        Parameters
        ----------
        num_weights : int
            The number of weights, P.

        Returns
        -------
        ndarray of shape (2, P)
            The two parameters, in the order that the constructor takes them.
        """
        values = [getattr(self, field.name) for field in fields(self)]
        for value in values:
            if value.ndim and len(value) != num_weights:
                raise InputError(
                    f"init has {len(value)} values, but the circuit has {num_weights} weights."
                )
        return np.array([np.broadcast_to(value, num_weights) for value in values])


@dataclass(frozen=True, eq=False)
class Uniform(_Distribution):
    """Weights that are uniform on [low, high), for a network's `init`.

    Parameters
    ----------
    low, high : float or array_like of shape (P,)
        The bounds, for all weights or for each.

    Examples
    --------
    >>> import wideqnn as wq
    >>> net = wq.Network(wq.circuits.brickwork(4, layers=1), init=wq.Uniform(0, 0.1))
    >>> bool(net.init(seed=0).max() < 0.1)
    True
    """

    low: Floats
    high: Floats

    def __init__(self, low: ArrayLike, high: ArrayLike) -> None:
        self._set(low, high)
        if np.any(self.high < self.low):
            raise InputError(f"Uniform needs low ≤ high, not low={self.low} and high={self.high}.")

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
        """Draw weights.

        Parameters
        ----------
        rng : numpy.random.Generator
            The source of randomness.
        shape : tuple of int
            The shape of the result, whose last axis runs over the weights.

        Returns
        -------
        ndarray
            The weights.
        """
        return self.low + (self.high - self.low) * rng.random(shape)

    @staticmethod
    def characteristic(frequency: Floats, low: Floats, high: Floats) -> Array:
        """Give the characteristic function, which is exactly zero over whole periods.

        Parameters
        ----------
        frequency, low, high : ndarray
            The frequencies and the bounds, which broadcast together.

        Returns
        -------
        ndarray of complex
            The mean of exp(i frequency w).
        """
        periods = frequency * (high - low) / (2 * np.pi)
        whole = np.abs(periods - np.rint(periods)) < _WHOLE_PERIODS * np.abs(periods)
        return np.where(whole, 0, np.exp(0.5j * frequency * (low + high)) * np.sinc(periods))


@dataclass(frozen=True, eq=False)
class Normal(_Distribution):
    """Normally distributed weights, for a network's `init`.

    Parameters
    ----------
    mean, std : float or array_like of shape (P,)
        The mean and the standard deviation, for all weights or for each.

    Examples
    --------
    >>> import wideqnn as wq
    >>> wq.Network(wq.circuits.brickwork(4, layers=1), init=wq.Normal(0, 0.1)).init(seed=0).shape
    (4,)
    """

    mean: Floats
    std: Floats

    def __init__(self, mean: ArrayLike, std: ArrayLike) -> None:
        self._set(mean, std)
        if np.any(self.std < 0):
            raise InputError(f"Normal needs std ≥ 0, not {self.std}.")

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
        """Draw weights.

        Parameters
        ----------
        rng : numpy.random.Generator
            The source of randomness.
        shape : tuple of int
            The shape of the result, whose last axis runs over the weights.

        Returns
        -------
        ndarray
            The weights.
        """
        return self.mean + self.std * rng.standard_normal(shape)

    @staticmethod
    def characteristic(frequency: Floats, mean: Floats, std: Floats) -> Array:
        """Give the characteristic function.

        Parameters
        ----------
        frequency, mean, std : ndarray
            The frequencies and the parameters, which broadcast together.

        Returns
        -------
        ndarray of complex
            The mean of exp(i frequency w).
        """
        return np.exp(1j * frequency * mean - 0.5 * (frequency * std) ** 2)


Law = Uniform | Normal
