"""Optimisers that take steps."""

import numbers
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._checks import positive_number, whole_number
from wideqnn._errors import InputError
from wideqnn._training.objective import Objective
from wideqnn._training.schedules import describe_rate

_BLOW_UP = 1e8  # a loss this many times its start has diverged, whatever the curvature


class State(NamedTuple):
    """A point of a run, as a callback sees it.

    Parameters
    ----------
    step : int
        Its number. The start is step 0.
    time : float
        The time of a flow, or learning rate × steps.
    theta : ndarray of shape (P,) or (S, P)
        The weights. They are read-only.
    loss : float or ndarray of shape (S,)
        The loss at these weights.
    """

    step: int
    time: float
    theta: Floats
    loss: Floats


class Diverged(Exception):
    """Carries a message and the learning rate to use up to `train`."""


class Unfinished(Exception):
    """Carries up to `train` the reason why an optimiser stopped short."""


class Optimizer(ABC):
    @property
    @abstractmethod
    def _last_step(self) -> int | None:
        """The last step's number, if it is known."""

    def _ending_at(self, step: int, time: float) -> "Optimizer":
        """The optimiser that ends where a run of this one got to. This suits one that has `steps`."""
        return replace(self, steps=step)  # type: ignore[type-var]

    @abstractmethod
    def _states(
        self,
        objective: Objective,
        theta: Floats,
        guard: bool,
        done: Sequence[State],
        memory: dict[str, Any],
    ) -> Iterator[State]:
        """The start, then each step, after those `done`. At each, `memory` has the arrays that
        the next one needs."""


def last_step_of(optimizer: Optimizer) -> int | None:
    """The last step's number, if it is known in advance."""
    return optimizer._last_step  # noqa: SLF001


def ending_at(optimizer: Optimizer, step: int, time: float) -> Optimizer:
    """See `Optimizer._ending_at`."""
    return optimizer._ending_at(step, time)  # noqa: SLF001


def states_of(
    optimizer: Optimizer,
    objective: Objective,
    theta: Floats,
    guard: bool,
    done: Sequence[State],
    memory: dict[str, Any],
) -> Iterator[State]:
    """See `Optimizer._states`."""
    return optimizer._states(objective, theta, guard, done, memory)  # noqa: SLF001


@dataclass(frozen=True)
class _Stepper(Optimizer):
    learning_rate: float
    steps: int
    _: KW_ONLY
    batch_size: int | None = None

    def __post_init__(self) -> None:
        positive_number(self.learning_rate, "learning_rate")
        whole_number(self.steps, "steps")
        if self.batch_size is not None:
            whole_number(self.batch_size, "batch_size", minimum=1)

    @property
    def _last_step(self) -> int:
        return self.steps

    @abstractmethod
    def _move(self, gradient: Floats, step: int, memory: dict[str, Any]) -> Floats:
        """The move downhill. It may overwrite the gradient."""

    def _stable_below(self, objective: Objective, theta: Floats) -> Floats:
        return np.full(len(theta), np.inf)

    def _states(
        self,
        objective: Objective,
        theta: Floats,
        guard: bool,
        done: Sequence[State],
        memory: dict[str, Any],
    ) -> Iterator[State]:
        start = theta
        first = done[0].loss if done else None
        limits = None
        memory.update(
            {name: objective.placed(array) for name, array in ({"next": start} | memory).items()}
        )
        for step in range(len(done), self.steps + 1):
            theta = memory["next"]
            rows = objective.batch(step, self.batch_size)
            if step < self.steps:
                loss, gradient = objective.gradient(theta, rows)
            if step == self.steps or (
                step == 0 and (rows is not objective.placed_rows or objective.shots)
            ):
                loss = objective.value(theta)
            first = loss if first is None else first
            if guard and not (loss <= first).all():
                limits = self._stable_below(objective, start) if limits is None else limits
                self._check(loss, first, limits, step, len(objective.rows.X))
            if step < self.steps:
                memory["next"] = theta - self._move(gradient, step + 1, memory)
            yield State(step, step * self.learning_rate, theta, loss)

    def _check(self, loss: Floats, first: Floats, limits: Floats, step: int, rows: int) -> None:
        """A network's values are bounded, so its loss may wander rather than grow. A loss above its
        start counts as divergence when the rate is also beyond the stable limit."""
        unstable = (loss > first) & (self.learning_rate > limits)
        failed = unstable | ~(loss < _BLOW_UP * np.maximum(np.abs(first), 1))
        if failed.any():
            member = np.argmax(failed)
            rate = min(limits.min() / 2, self.learning_rate / (2 if unstable.any() else 10))
            raise Diverged(
                f"Training diverges at the learning rate {describe_rate(self.learning_rate, rows)}: by "
                f"step {step} the loss rose from {first[member]:.3g} to {loss[member]:.3g}. "
                f"Use a learning rate of {describe_rate(rate, rows)}.",
                float(rate),
            )


def _fraction(value: float, name: str) -> None:
    if not isinstance(value, numbers.Real) or not 0 <= value < 1:
        raise InputError(f"{name} must be at least 0 and below 1, not {value!r}.")


@dataclass(frozen=True)
class GradientDescent(_Stepper):
    """Gradient descent: v ← momentum·v + learning_rate·∇loss, and then θ ← θ − v.

    Parameters
    ----------
    learning_rate : float
        η. The loss is a sum over rows, so multiply a rate for the mean squared error by 2/n.
    steps : int
        The number of steps.
    momentum : float
        From 0 to below 1.
    batch_size : int, optional
        The rows in each step. Each epoch is shuffled anew. By default each step takes all the rows.
    """

    momentum: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        _fraction(self.momentum, "momentum")

    def _move(self, gradient: Floats, step: int, memory: dict[str, Any]) -> Floats:
        gradient *= self.learning_rate
        if self.momentum:
            gradient += self.momentum * memory.get("velocity", 0)
            memory["velocity"] = gradient
        return gradient

    def _stable_below(self, objective: Objective, theta: Floats) -> Floats:
        return 2 * (1 + self.momentum) / np.maximum(objective.curvature(theta), 1e-300)


@dataclass(frozen=True)
class Adam(_Stepper):
    """Adam (Kingma and Ba, 2015, Algorithm 1).

    Parameters
    ----------
    learning_rate : float
        About the most that a weight moves in a step.
    steps : int
        The number of steps.
    batch_size : int, optional
        The rows in each step. Each epoch is shuffled anew. By default each step takes all the rows.
    beta1, beta2 : float
        How much of the running means of the gradient and of its square is kept in a step.
    epsilon : float
        It is added to the root of the latter.
    """

    _: KW_ONLY
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8

    def __post_init__(self) -> None:
        super().__post_init__()
        _fraction(self.beta1, "beta1")
        _fraction(self.beta2, "beta2")
        positive_number(self.epsilon, "epsilon")

    def _move(self, gradient: Floats, step: int, memory: dict[str, Any]) -> Floats:
        memory["mean"] = self.beta1 * memory.get("mean", 0) + (1 - self.beta1) * gradient
        memory["square"] = self.beta2 * memory.get("square", 0) + (1 - self.beta2) * gradient**2
        spread = np.sqrt(memory["square"] / (1 - self.beta2**step)) + self.epsilon
        return self.learning_rate / (1 - self.beta1**step) * memory["mean"] / spread
