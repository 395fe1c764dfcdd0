"""What every optimiser offers to `train`, and those that step along the gradient."""

import numbers
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from wideqnn._arrays import Bools, Floats
from wideqnn._backends.cpu.threads import split
from wideqnn._checks import positive_number, whole_number
from wideqnn._errors import InputError
from wideqnn._training.objective import Objective, Rows
from wideqnn._training.rates import LearningRates, read_learning_rate
from wideqnn._training.schedules import describe_rate

_PART_WEIGHTS = 1 << 15
_SECONDS_PER_WEIGHT = 2e-9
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


class Stepping(Optimizer):
    """An optimiser that takes a given number of steps, each on one batch of rows."""

    steps: int
    batch_size: int | None

    def __post_init__(self) -> None:
        whole_number(self.steps, "steps")
        if self.batch_size is not None:
            whole_number(self.batch_size, "batch_size", minimum=1)

    @property
    def _last_step(self) -> int:
        return self.steps

    @abstractmethod
    def _descend(
        self, objective: Objective, theta: Floats, rows: Rows, step: int, memory: dict[str, Any]
    ) -> tuple[Floats, Floats]:
        """The loss on these rows, and the next weights."""

    def _time(self, step: int) -> float:
        return float(step)

    def _check(
        self,
        objective: Objective,
        start: Floats,
        state: State,
        first: Floats,
        cache: dict[str, Any],
    ) -> None:
        """Raise `Diverged` if that is why the loss is above its `first` value."""
        if blown_up(state.loss, first).any():
            raise Diverged(
                f"Training diverges: by step {state.step} the loss has blown up. Lower the "
                "learning rate.",
                0.0,
            )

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
        cache: dict[str, Any] = {}
        memory.update(
            {name: objective.placed(array) for name, array in ({"next": start} | memory).items()}
        )
        for step in range(len(done), self.steps + 1):
            theta = memory["next"]
            rows = objective.batch(step, self.batch_size)
            if step < self.steps:
                with np.errstate(over="ignore", invalid="ignore"):  # The guard reports it.
                    loss, memory["next"] = self._descend(objective, theta, rows, step, memory)
            is_estimate = rows is not objective.placed_rows or objective.shots
            if step == self.steps or (step == 0 and is_estimate):
                loss = objective.value(theta)
            first = loss if first is None else first
            state = State(step, self._time(step), theta, loss)
            if guard and not (loss <= first).all():
                self._check(objective, start, state, first, cache)
            yield state


def blown_up(loss: Floats, first: Floats) -> Bools:
    return ~(loss < _BLOW_UP * np.maximum(np.abs(first), 1))


@dataclass(frozen=True)
class GradientStepping(Stepping):
    """An optimiser whose move is a learning rate times some function of the gradient."""

    learning_rate: float | Callable[[int], float]
    steps: int
    _: KW_ONLY
    batch_size: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(
            self, "learning_rate", read_learning_rate(self.learning_rate, self.steps)
        )

    def _rate(self, step: int) -> float:
        return self.learning_rate(step) if callable(self.learning_rate) else self.learning_rate

    def _time(self, step: int) -> float:
        if isinstance(self.learning_rate, LearningRates):
            return float(self.learning_rate.times[step])
        return step * self._rate(step)

    @abstractmethod
    def _move(self, gradient: Floats, rate: float, step: int, memory: dict[str, Any]) -> Floats:
        """The move to subtract. It may overwrite the gradient."""

    def _descend(
        self, objective: Objective, theta: Floats, rows: Rows, step: int, memory: dict[str, Any]
    ) -> tuple[Floats, Floats]:
        loss, gradient = objective.gradient(theta, rows)
        return loss, self._moved(theta, gradient, step, memory)

    def _moved(self, theta: Floats, gradient: Floats, step: int, memory: dict[str, Any]) -> Floats:
        """The next weights. A large ensemble moves on all threads, in parts that the cache holds."""
        rate = self._rate(step)
        members = max(_PART_WEIGHTS // max(theta.shape[1], 1), 1)
        if len(theta) <= members or not isinstance(theta, np.ndarray):
            return theta - self._move(gradient, rate, step, memory)
        moved = np.empty_like(theta)
        remembered: dict[str, Floats] = {}  # New arrays, since a checkpoint may hold the old ones.

        def work(start: int, stop: int) -> None:
            for first in range(start * members, stop * members, members):
                part = slice(first, first + members)
                before = {name: array[part] for name, array in memory.items()}
                after = before.copy()
                move = self._move(gradient[part], rate, step, after)
                np.subtract(theta[part], move, out=moved[part])
                for name, array in after.items():
                    if array is not before.get(name):
                        remembered.setdefault(name, np.empty_like(theta))[part] = array

        split(work, -(-len(theta) // members), theta.size * _SECONDS_PER_WEIGHT)
        memory.update(remembered)
        return moved

    def _stable_below(self, objective: Objective, theta: Floats) -> Floats:
        return np.full(len(theta), np.inf)

    def _check(
        self,
        objective: Objective,
        start: Floats,
        state: State,
        first: Floats,
        cache: dict[str, Any],
    ) -> None:
        """A network's values are bounded, so its loss may wander rather than grow.

        A loss above its start counts as divergence when the rate is also beyond the stable limit.
        """
        if "limits" not in cache:
            cache["limits"] = self._stable_below(objective, start)
        limits = cache["limits"]
        used = self._rate(max(state.step - 1, 0)) if self.steps else 0.0
        unstable = (state.loss > first) & (used > limits)
        failed = unstable | blown_up(state.loss, first)
        if failed.any():
            member = np.argmax(failed)
            rate = min(limits.min() / 2, used / (2 if unstable.any() else 10))
            rows = len(objective.rows.X)
            raise Diverged(
                f"Training diverges at the learning rate {describe_rate(used, rows)}: by step "
                f"{state.step} the loss rose from {first[member]:.3g} to {state.loss[member]:.3g}. "
                f"Use a learning rate of {describe_rate(rate, rows)}.",
                float(rate),
            )


def _fraction(value: float, name: str) -> None:
    if not isinstance(value, numbers.Real) or not 0 <= value < 1:
        raise InputError(f"{name} must be at least 0 and below 1, not {value!r}.")


@dataclass(frozen=True)
class GradientDescent(GradientStepping):
    """Gradient descent: v ← momentum·v + learning_rate·∇loss, and then θ ← θ − v.

    Parameters
    ----------
    learning_rate : float or callable
        η. The loss is a sum over rows, so multiply a rate for the mean squared error by 2/n.
        A schedule is a function from the step, counted from 0, to its rate.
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

    def _move(self, gradient: Floats, rate: float, step: int, memory: dict[str, Any]) -> Floats:
        gradient *= rate
        if self.momentum:
            gradient += self.momentum * memory.get("velocity", 0)
            memory["velocity"] = gradient
        return gradient

    def _stable_below(self, objective: Objective, theta: Floats) -> Floats:
        return 2 * (1 + self.momentum) / np.maximum(objective.curvature(theta), 1e-300)


@dataclass(frozen=True)
class Adam(GradientStepping):
    """Adam (Kingma and Ba, 2015, Algorithm 1).

    Parameters
    ----------
    learning_rate : float or callable
        About the most that a weight moves in a step. A schedule is a function from the step,
        counted from 0, to its rate.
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

    def _move(self, gradient: Floats, rate: float, step: int, memory: dict[str, Any]) -> Floats:
        memory["mean"] = self.beta1 * memory.get("mean", 0) + (1 - self.beta1) * gradient
        memory["square"] = self.beta2 * memory.get("square", 0) + (1 - self.beta2) * gradient**2
        spread = np.sqrt(memory["square"] / (1 - self.beta2 ** (step + 1))) + self.epsilon
        return rate / (1 - self.beta1 ** (step + 1)) * memory["mean"] / spread
