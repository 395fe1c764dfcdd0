"""Schedules of learning rates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._budget import Budget
from wideqnn._checks import positive_number, real_array
from wideqnn._errors import InputError


@dataclass(frozen=True, repr=False)
class LearningRates:
    """A schedule's rate at each step. Unlike a lambda, it can be pickled, saved and compared."""

    rates: Sequence[float]

    def __post_init__(self) -> None:
        rates = real_array(self.rates, "The schedule of learning rates")
        if rates.ndim != 1 or (rates < 0).any():
            raise InputError("A schedule must give one number for each step, and none below 0.")
        object.__setattr__(self, "rates", tuple(rates.tolist()))

    def __call__(self, step: int) -> float:
        if step >= len(self.rates):
            raise InputError(
                f"This schedule was made for {len(self.rates):,} steps, and training asks for "
                "more. Make a longer one."
            )
        return self.rates[step]

    @cached_property
    def array(self) -> Floats:
        return np.array(self.rates)

    @cached_property
    def times(self) -> Floats:
        """The sum of the rates before each step."""
        return np.concatenate([[0.0], np.cumsum(self.rates)])

    def __repr__(self) -> str:
        span = f", from {self.rates[0]:.3g} to {self.rates[-1]:.3g}" if self.rates else ""
        return f"<a schedule of {len(self.rates):,} rates{span}>"


def read_learning_rate(learning_rate: Any, steps: int) -> float | Callable[[int], float]:
    """A number as it is, or a function as the table of its values."""
    if not callable(learning_rate):
        positive_number(learning_rate, "learning_rate")
        return learning_rate
    Budget().check_memory(50.0 * min(steps, 1e200), "The schedule", "Use fewer steps")
    return LearningRates([learning_rate(step) for step in range(steps)])
