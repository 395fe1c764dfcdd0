"""The laws from which weights are drawn, independently of each other."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from wideqnn._arrays import Array, Floats
from wideqnn._checks import real_array
from wideqnn._errors import InputError

_WHOLE_PERIODS = 1e-14  # how near a whole number of periods an interval counts as one


class _Law:
    def __post_init__(self: Any) -> None:
        for field in fields(self):
            name = f"{type(self).__name__}'s {field.name}"
            value = real_array(getattr(self, field.name), name).copy()
            if value.ndim > 1:
                raise InputError(
                    f"{name} must be a number or one number a weight, not of shape {value.shape}."
                )
            object.__setattr__(self, field.name, value)
        first, second = (getattr(self, field.name) for field in fields(self))
        if first.ndim and second.ndim and len(first) != len(second):
            raise InputError(
                f"{type(self).__name__} was given {len(first)} and {len(second)} values."
            )

    def parameters(self: Any, num_weights: int) -> Floats:
        """Both parameters of every weight, (2, P)."""
        values = [getattr(self, field.name) for field in fields(self)]
        for value in values:
            if value.ndim and len(value) != num_weights:
                raise InputError(
                    f"init has {len(value)} values, but the circuit has {num_weights} weights."
                )
        return np.array([np.broadcast_to(value, num_weights) for value in values])


@dataclass(frozen=True, eq=False)
class Uniform(_Law):
    """Weights uniform on [low, high). Each bound is a number, or one number a weight."""

    low: Any
    high: Any

    def __post_init__(self) -> None:
        super().__post_init__()
        if np.any(self.high < self.low):
            raise InputError(f"Uniform needs low ≤ high, not low={self.low} and high={self.high}.")

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
        return self.low + (self.high - self.low) * rng.random(shape)

    @staticmethod
    def characteristic(frequency: Floats, low: Floats, high: Floats) -> Array:
        """E exp(i frequency w), exactly zero over whole periods."""
        periods = frequency * (high - low) / (2 * np.pi)
        whole = np.abs(periods - np.rint(periods)) < _WHOLE_PERIODS * np.abs(periods)
        return np.where(whole, 0, np.exp(0.5j * frequency * (low + high)) * np.sinc(periods))


@dataclass(frozen=True, eq=False)
class Normal(_Law):
    """Normally distributed weights. Each parameter is a number, or one number a weight."""

    mean: Any
    std: Any

    def __post_init__(self) -> None:
        super().__post_init__()
        if np.any(self.std < 0):
            raise InputError(f"Normal needs std ≥ 0, not {self.std}.")

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
        return self.mean + self.std * rng.standard_normal(shape)

    @staticmethod
    def characteristic(frequency: Floats, mean: Floats, std: Floats) -> Array:
        """E exp(i frequency w)."""
        return np.exp(1j * frequency * mean - 0.5 * (frequency * std) ** 2)


Law = Uniform | Normal
