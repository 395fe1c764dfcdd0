"""What every optimiser offers to `train`, and those that step along the gradient."""

import numbers
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from wideqnn._arrays import Floats, Ints, on_host
from wideqnn._checks import positive_number, whole_number
from wideqnn._errors import InputError
from wideqnn._training.compiled_steps import CompiledSteps, UpdateRule
from wideqnn._training.objective import Objective, TrainingRows
from wideqnn._training.rates import LearningRates, read_learning_rate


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


class Stretch(NamedTuple):
    """Steps in a row, from `first` on. Only the last keeps its weights."""

    first: int
    times: Floats  # (steps,)
    losses: Floats  # (steps, S)
    theta: Floats

    @classmethod
    def of(cls, state: State) -> "Stretch":
        return cls(state.step, np.array([state.time]), state.loss[None], state.theta)

    @property
    def last(self) -> State:
        step = self.first + len(self.times) - 1
        return State(step, self.times.item(-1), self.theta, self.losses[-1])


class Pace(NamedTuple):
    """What `train` asks of an optimiser that can take many steps at a time."""

    # Given a stretch's first step, the next step whose weights `train` needs, if any.
    next_stop: Callable[[int], int | None]
    # Whether no step of a stretch ends the run. If one does, it must come in a stretch of its own.
    accepts: Callable[[Stretch], bool]


class Diverged(Exception):
    """Carries up to `train` how the run failed, and a learning rate that should work, or 0."""


def require_finite_gradient(array: Floats, step: int) -> None:
    """Raise `Diverged` if the gradient at this step, or the weights that it led to, are not finite."""
    if not np.isfinite(on_host(array)).all():
        raise Diverged(
            f"Training cannot go on from step {step}, where the slope of the loss is not finite. "
            "Check the scale of y, and that any loss function of your own is defined and "
            "differentiable around the model's values.",
            0.0,
        )


class Unfinished(Exception):
    """Carries up to `train` the reason why an optimiser stopped short."""


class Optimizer(ABC):
    """A rule for steps. Each is a dataclass of its options, and `Guard` judges its runs."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Give the options, so that scikit-learn can search over `optimizer__learning_rate`.

        Parameters
        ----------
        deep : bool
            It is scikit-learn's convention. No option has options of its own.

        Returns
        -------
        dict
            The options by name.
        """
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def set_params(self, **options: Any) -> Self:
        """Change options in place, as scikit-learn's searches do. They are checked first.

        Parameters
        ----------
        **options
            The new values, by name.

        Returns
        -------
        Optimizer
            This optimiser.
        """
        if unknown := sorted(options.keys() - self.get_params().keys()):
            raise InputError(
                f"{type(self).__name__} has no option {unknown[0]}. It has "
                f"{', '.join(self.get_params())}."
            )
        vars(self).update(vars(replace(self, **options)))
        return self

    def __sklearn_clone__(self) -> Self:
        return copy(self)

    @property
    @abstractmethod
    def _last_step(self) -> int | None:
        """The last step's number, if it is known."""

    def _ending_at(self, step: int, time: float) -> "Optimizer":
        """The optimiser that ends where a run of this one got to. This suits one that has `steps`."""
        return replace(self, steps=step)

    @abstractmethod
    def _states(
        self,
        objective: Objective,
        theta: Floats,
        done: Sequence[State],
        memory: dict[str, Any],
    ) -> Iterator[State]:
        """Yield the start and then each step. `done` has the start and the last step of a resumed run.

        At each yield, `memory` holds the arrays that a checkpoint needs besides the weights. They
        are replaced, never changed in place. An optimiser that cannot reach its end raises
        `Unfinished`.
        """

    def _stretches(
        self,
        objective: Objective,
        theta: Floats,
        done: Sequence[State],
        memory: dict[str, Any],
        pace: Pace,
    ) -> Iterator[Stretch]:
        """As `_states`, but with several steps at a time where the optimiser and `pace` allow."""
        return map(Stretch.of, self._states(objective, theta, done, memory))


def last_step_of(optimizer: Optimizer) -> int | None:
    """The last step's number, if it is known in advance."""
    return optimizer._last_step  # noqa: SLF001


def ending_at(optimizer: Optimizer, step: int, time: float) -> Optimizer:
    """See `Optimizer._ending_at`."""
    return optimizer._ending_at(step, time)  # noqa: SLF001


def stretches_of(
    optimizer: Optimizer,
    objective: Objective,
    theta: Floats,
    done: Sequence[State],
    memory: dict[str, Any],
    pace: Pace,
) -> Iterator[Stretch]:
    """See `Optimizer._stretches`."""
    return optimizer._stretches(objective, theta, done, memory, pace)  # noqa: SLF001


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
        self,
        objective: Objective,
        theta: Floats,
        rows: TrainingRows,
        step: int,
        memory: dict[str, Any],
    ) -> tuple[Floats, Floats]:
        """The loss on these rows, and the next weights."""

    def _time(self, step: int | Ints) -> Any:
        return step

    def _states(
        self,
        objective: Objective,
        theta: Floats,
        done: Sequence[State],
        memory: dict[str, Any],
    ) -> Iterator[State]:
        if self.batch_size is not None and objective.draws_rows and not done:
            raise InputError(
                "batch_size has no effect when X is a function, as each step takes all the rows "
                "that it draws. Leave out batch_size."
            )
        memory.update(
            {name: objective.placed(array) for name, array in ({"next": theta} | memory).items()}
        )
        for step in range(done[-1].step + 1 if done else 0, self.steps + 1):
            theta = memory["next"]
            rows = objective.batch(step, self.batch_size)
            is_estimate = rows is not objective.placed_rows or objective.shots
            try:
                if step < self.steps:
                    loss, memory["next"] = self._descend(objective, theta, rows, step, memory)
                if step == self.steps or (step == 0 and is_estimate):
                    loss = objective.exact_loss(theta)
            except InputError:  # The model may refuse weights that the last step has ruined.
                require_finite_gradient(theta, step - 1)
                raise
            yield State(step, float(self._time(step)), theta, loss)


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

    def _rate(self, step: int | Ints) -> Any:
        rate: Any = self.learning_rate
        return rate.array[step] if isinstance(rate, LearningRates) else float(rate)

    def _time(self, step: int | Ints) -> Any:
        if isinstance(self.learning_rate, LearningRates):
            return self.learning_rate.times[step]
        return step * self._rate(step)


class FirstOrder(GradientStepping):
    """An optimiser that moves each weight by its own derivatives. Its steps can be compiled."""

    @property
    @abstractmethod
    def _rule(self) -> UpdateRule: ...

    def _descend(
        self,
        objective: Objective,
        theta: Floats,
        rows: TrainingRows,
        step: int,
        memory: dict[str, Any],
    ) -> tuple[Floats, Floats]:
        loss, gradient = objective.gradient(theta, rows)
        move, names, options = self._rule
        kept = [memory.get(name, 0.0) for name in names]
        theta = theta - move(gradient, kept, self._rate(step), step, options)
        memory.update(zip(names, kept, strict=True))
        return loss, theta

    def _stretches(
        self,
        objective: Objective,
        theta: Floats,
        done: Sequence[State],
        memory: dict[str, Any],
        pace: Pace,
    ) -> Iterator[Stretch]:
        step = done[-1].step + 1 if done else 0
        compiled = CompiledSteps.if_possible(objective, self._rule, len(theta), self.batch_size)
        most_steps = compiled.most_steps if compiled else 0
        memory.setdefault("next", theta)
        while compiled and step < self.steps:
            stop = pace.next_stop(step)
            last = min(step + most_steps, self.steps, self.steps if stop is None else stop + 1)
            stretch = self._try_steps(compiled, objective, np.arange(step, last), memory, pace)
            if stretch is None:  # Shorter tries close in on the step that ends the run.
                most_steps = (last - step) // 2
                continue
            yield stretch
            done = [stretch.last]
            step = last
        yield from super()._stretches(objective, theta, done, memory, pace)

    def _try_steps(
        self,
        compiled: CompiledSteps,
        objective: Objective,
        steps: Ints,
        memory: dict[str, Any],
        pace: Pace,
    ) -> Stretch | None:
        """If these are several steps and one ends the run, nothing changes and there is no result."""
        first = steps.item(0)
        draws = objective.save_draws() if compiled.has_mini_batches else None
        try:
            taken = compiled.take(steps, self._rate(steps), memory)
        except InputError:  # The model may refuse weights that the last step has ruined.
            if len(steps) == 1:
                require_finite_gradient(memory["next"], first - 1)
                raise
        else:
            if first == 0 and compiled.has_mini_batches:
                taken.losses[0] = objective.exact_loss(memory["next"])
            stretch = Stretch(first, self._time(steps), taken.losses, taken.theta)
            if len(steps) == 1 or pace.accepts(stretch):
                memory.update(taken.memory)
                return stretch
        if draws:
            objective.restore_draws(*draws)
        return None


def _fraction(value: float, name: str) -> None:
    if not isinstance(value, numbers.Real) or not 0 <= value < 1:
        raise InputError(f"{name} must be at least 0 and below 1, not {value!r}.")


@dataclass(frozen=True)
class GradientDescent(FirstOrder):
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

    @property
    def _rule(self) -> UpdateRule:
        return UpdateRule(_descent, ("velocity",) if self.momentum else (), (float(self.momentum),))


def _descent(gradient: Any, memory: Any, rate: float, step: float, options: Any) -> Any:
    (momentum,) = options
    if not momentum:
        return rate * gradient
    memory[0] = rate * gradient + momentum * memory[0]
    return memory[0]


@dataclass(frozen=True)
class Adam(FirstOrder):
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

    @property
    def _rule(self) -> UpdateRule:
        options = (float(self.beta1), float(self.beta2), float(self.epsilon))
        return UpdateRule(_adam, ("mean", "square"), options)


def _adam(gradient: Any, memory: Any, rate: float, step: float, options: Any) -> Any:
    beta1, beta2, epsilon = options
    mean = memory[0] = beta1 * memory[0] + (1 - beta1) * gradient
    square = memory[1] = beta2 * memory[1] + (1 - beta2) * gradient**2
    spread = np.sqrt(square / (1 - beta2 ** (step + 1))) + epsilon
    return rate / (1 - beta1 ** (step + 1)) * mean / spread
