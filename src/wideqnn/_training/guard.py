"""When a run has diverged. The same rules hold for every optimiser."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from wideqnn._arrays import Bools, Floats
from wideqnn._errors import InputError
from wideqnn._training.losses import ConvexLoss
from wideqnn._training.objective import Objective
from wideqnn._training.optimizers import (
    Diverged,
    GradientDescent,
    Optimizer,
    State,
    Stretch,
    require_finite_gradient,
)
from wideqnn._training.rates import LearningRates
from wideqnn._training.record import Recorder
from wideqnn._training.schedules import describe_rate

_BLOW_UP = 1e8  # A loss this many times its start has diverged, at any step.
# So has one that ends this many times its start, and this share of the way to that of random weights.
_FAR_ABOVE = ((10, 0.1), (100, 0.001))
_RANDOM_DRAWS = 16


class Guard:
    """Its checks raise `Diverged`."""

    def __init__(
        self, objective: Objective, optimizer: Optimizer, start: Floats, recorder: Recorder
    ) -> None:
        self._objective = objective
        self._optimizer = optimizer
        self._start = start
        self._recorder = recorder

    def check_start(self, stretch: Stretch) -> None:
        if stretch.first == 0 and not np.isfinite(stretch.losses[0]).all():
            raise InputError(
                "The loss is not finite at the initial weights. Check the scale of y, and any loss "
                "function of your own."
            )

    def accepts(self, stretch: Stretch) -> bool:
        """Whether every step would pass `check_step`."""
        first = stretch.losses[0] if stretch.first == 0 else self._recorder.first.loss
        return not self._failures(stretch.first, stretch.losses, first).any()

    def check_step(self, state: State) -> None:
        if state.step == 0:
            return
        has_failed = self._failures(state.step, state.loss[None], self._recorder.first.loss)[0]
        if has_failed.any():
            if not np.isfinite(state.loss).all():
                require_finite_gradient(state.theta, state.step - 1)
            self._raise_if(has_failed, state)

    def _failures(self, step: int, losses: Floats, first: Floats) -> Bools:
        """Which of the losses (steps, S), from this step on, show the gravest kind of failure.

        A step fails if its loss is not finite, has blown up, or has risen at an unstable rate.
        """
        is_finite = np.isfinite(losses)
        has_risen = losses > first
        if not is_finite.all():
            return ~is_finite
        if not has_risen.any():
            return has_risen
        has_blown_up = losses > _BLOW_UP * np.maximum(np.abs(first), 1)
        if has_blown_up.any() or not isinstance(self._optimizer, GradientDescent):
            return has_blown_up
        rate: Any = self._optimizer.learning_rate
        if isinstance(rate, LearningRates):  # No rate leads to step 0, which cannot have risen.
            rate = rate.array[step - 1 + np.arange(len(losses)), None]
        return has_risen & (rate > self._stable_rates)

    def check_end(self) -> None:
        """A run also fails if it began at good weights, and has lost them by its end.

        A network's values are bounded, so steps that are far too long make its loss wander near
        that of random weights rather than grow. Noise, as from shots or batches, raises it far less.
        """
        first = self._recorder.first.loss
        last = self._recorder.last
        self.check_step(last)
        rise = last.loss - first
        if rise.sum() <= 0:
            return
        with np.errstate(all="ignore"):
            random = self._losses_of_random_weights()
            advantage = random.mean(axis=0) - first
            has_failed = (advantage > 2 * random.std(axis=0)) & (rise > advantage / 2)
        # A ratio of losses means something only if no loss is negative.
        is_positive = isinstance(self._objective.loss, ConvexLoss) | (np.fmin.reduce(random) > 0)
        is_positive &= not self._objective.loss.may_be_negative
        for factor, share in _FAR_ABOVE:
            is_far_above = (first >= 0) & (last.loss / factor > first) & ~(rise < share * advantage)
            has_failed |= is_positive & is_far_above
        self._raise_if(has_failed, last)

    def _losses_of_random_weights(self) -> Floats:
        """(draws, S), about a radian from the start in each weight. A loss that is refused is NaN."""
        objective = self._objective
        rng = np.random.default_rng(0)
        loss_at: Callable[[Floats], Floats]
        if objective.function.tolerance:
            # Truncation would refuse such weights, so the values are moved instead.
            values = objective.values(self._start)
            moves = rng.normal(size=(_RANDOM_DRAWS, *values.shape[1:]))
            start, loss_at = values, objective.loss_of
        else:
            moves = objective.without_frozen(rng.normal(size=(_RANDOM_DRAWS, self._start.shape[1])))
            start, loss_at = self._start, objective.exact_loss
        losses = np.full((_RANDOM_DRAWS, len(start)), np.nan)
        for loss, move in zip(losses, moves, strict=True):
            with suppress(ValueError, ArithmeticError):
                loss[:] = loss_at(start + move)
        return losses

    def _rate_before(self, step: int) -> float | None:
        """The learning rate that led to this step, if the optimiser was given one."""
        rate = getattr(self._optimizer, "learning_rate", None)
        return rate(step - 1) if callable(rate) else rate

    @cached_property
    def _stable_rates(self) -> Floats:
        """The largest stable rate for each member. It is known only for gradient descent."""
        if not isinstance(self._optimizer, GradientDescent):
            return np.full(len(self._start), np.inf)
        with np.errstate(all="ignore"):
            return 2 * (1 + self._optimizer.momentum) / self._objective.curvature(self._start)

    def _raise_if(self, has_failed: Bools, state: State) -> None:
        if not has_failed.any():
            return
        member = np.argmax(has_failed)
        loss = state.loss[member]
        event = (
            f"by step {state.step} the loss {'rose' if np.isfinite(loss) else 'went'} from "
            f"{self._recorder.first.loss[member]:.3g} to {loss:.3g}."
        )
        if not np.isfinite(loss):
            event += " It has overflowed, or the model's values have left its domain."
        used = max(self._rate_before(step + 1) or 0 for step in range(state.step))
        if not used:
            raise Diverged(f"Training diverges: {event} Give wq.Adam a small learning rate.", 0.0)
        limit = self._stable_rates.min()
        advised = float(limit / 2 if limit < used else used / 10)
        rows = len(self._objective.rows.X)
        raise Diverged(
            f"Training diverges at the learning rate {describe_rate(used, rows)}: {event} "
            f"Use a learning rate of {describe_rate(advised, rows)}.",
            advised,
        )
