"""Gradient flow in a few large steps, each of which is exact for the linearised model."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from wideqnn._arrays import Bools, Floats, Ints, on_host
from wideqnn._checks import positive_number, whole_number
from wideqnn._errors import InputError
from wideqnn._models.copies import CopiesFunction
from wideqnn._models.function import Function
from wideqnn._training.linear_flow import LinearFlow, plan_steps
from wideqnn._training.losses import ConvexLoss, Loss
from wideqnn._training.objective import Objective
from wideqnn._training.optimizers import Optimizer, State, Unfinished
from wideqnn._training.schedules import read_report_times

_FIRST_LENGTH = 8.0  # times the inverse of the stiffness
_LONGEST = 1e13  # times the same; beyond it, rounding would make the shifted matrix indefinite
_MOST_GROWTH = 6.0  # from one step to the next
_MOST_SHRINKING = 0.05
_STRETCH = 1.5  # A step may be this much longer than planned, to save another.
_NEGLIGIBLE = 1e-10  # a fall of the loss, relative to the loss
_SIGNIFICANT = 1e-3  # likewise
_ROUNDINGS = 4  # the error of a value, in units of the last place of the largest
_CLEAR_OF_ROUNDING = 100  # A fall this many times the loss's rounding error is real.


@dataclass(frozen=True)
class GaussNewton(Optimizer):
    """Gradient flow up to a time, in a few large steps.

    Each step follows the flow of the linearised model exactly, and is then corrected once for what
    that model missed. A wide network so needs 5 to 30 Jacobians where gradient descent needs
    thousands to millions of steps. The loss never rises. It must be "squared", "logistic" or
    "softmax".

    Parameters
    ----------
    time : float or sequence of float
        Where the flow dθ/dt = −∇loss ends. It equals learning rate × steps of gradient descent.
        The run is reported after each step. Give a list to have it reported at those times instead,
        or `math.inf` to go on until the loss stops falling.
    tolerance : float
        The share of a step by which the model may depart from its linearisation, from 0.0001 to
        0.5. The error on held-out rows falls about in proportion to it, and is smaller the wider
        the network is. Use `GradientFlow` where it must meet a bound.
    max_steps : int
        The most steps, and so Jacobians, for any one model. A run that needs more ends with an
        `UnfinishedWarning` and the status "unfinished". It can resume from a checkpoint with a
        larger `max_steps`.

    Examples
    --------
    >>> import numpy as np, wideqnn as wq
    >>> X = np.linspace(-1, 1, 20)[:, None]
    >>> net = wq.Network(wq.circuits.brickwork(200, 4, 1)).normalized(X)
    >>> run = wq.train(net, X, np.sin(2 * X[:, 0]), net.init(seed=0), wq.GaussNewton(1000))
    >>> run.status, len(run.times) < 20, bool(run.loss[-1] < 1e-4)
    ('finished', True, True)
    """

    time: float | Sequence[float] | Floats
    _: KW_ONLY
    tolerance: float = 0.2
    max_steps: int = 1000

    def __post_init__(self) -> None:
        read_report_times(self.time)
        whole_number(self.max_steps, "max_steps", minimum=1)
        if not 1e-4 <= positive_number(self.tolerance, "tolerance") <= 0.5:
            raise InputError(
                f"tolerance must be from 0.0001 to 0.5, not {self.tolerance}. For more accuracy, "
                "use wq.GradientFlow."
            )

    @property
    def steps(self) -> int:
        """The most steps that it takes, which is `max_steps`."""
        return self.max_steps

    @property
    def _last_step(self) -> int | None:
        times = read_report_times(self.time)
        return int(np.count_nonzero(times)) if times.ndim else None

    def _ending_at(self, step: int, time: float) -> Optimizer:
        return replace(self, time=time)

    def _states(
        self,
        objective: Objective,
        theta: Floats,
        done: Sequence[State],
        memory: dict[str, Any],
    ) -> Iterator[State]:
        if not objective.is_fixed:
            raise InputError(
                "GaussNewton needs exact gradients on fixed rows. Use wq.Adam or wq.GradientDescent."
            )
        if not isinstance(objective.loss, ConvexLoss):
            raise InputError(
                'GaussNewton needs the loss "squared", "logistic" or "softmax". For another loss, '
                "use wq.GradientFlow or wq.Adam."
            )
        step, time = done[-1][:2] if done else (0, 0.0)
        members = _Ensemble(objective, done[-1].theta if done else theta, time, self, memory)
        if not done:
            yield members.state(step, time)
        times = read_report_times(self.time)
        for end in np.atleast_1d(times).tolist():
            while time < end:
                time = members.advance_to(end) if times.ndim else members.step_towards(end)
                if time == math.inf:
                    return
                step += 1
                yield members.state(step, time)


def _separate_copies(function: Function, loss: Loss) -> CopiesFunction | None:
    """Copies that the loss does not couple, and which so train as an ensemble of their network."""
    return function if isinstance(function, CopiesFunction) and loss.by_output else None


def _norms(vectors: Floats) -> Floats:
    return np.sqrt(on_host((vectors**2).sum(axis=1)))


def _rounding_error(objective: Objective, values: Floats) -> Floats:
    """About how much the rounding of the model's values changes the loss, (S,)."""
    rows = objective.placed_rows
    largest = on_host(np.abs(values).max(axis=(1, 2)))
    slopes = rows.weighted(np.abs(objective.loss.derivative(values, rows.y)))
    return _ROUNDINGS * objective.epsilon * largest * on_host(slopes.sum(axis=(1, 2)))


class _Trial(NamedTuple):
    """Where a step of some members would lead."""

    theta: Floats
    values: Floats
    loss: Floats
    lengths: Floats
    expected_fall: Floats  # of the loss
    rounding: Floats  # the error of the loss
    error: Floats  # in units of the tolerance


class _Ensemble:
    """Independent models, each with its own time and length of step. All reach each reported time.

    `memory` has what a checkpoint needs besides the weights. At the start of a run it is empty.
    """

    def __init__(
        self,
        objective: Objective,
        theta: Floats,
        time: float,
        options: GaussNewton,
        memory: dict[str, Any],
    ) -> None:
        self._options = options
        self._memory = memory
        self._shape = theta.shape
        self._objective = objective
        if _separate_copies(objective.function, objective.loss):
            self._objective = objective.with_copies_as_members(len(theta))
        function = self._objective.function
        self._plan = plan_steps(function, len(objective.rows.X))
        count = len(theta) * objective.function.num_outputs // function.num_outputs
        self._theta = objective.placed(theta.reshape(count, function.num_weights).copy())
        if "values" in memory:
            self._values = objective.placed(memory["values"].copy())
        else:
            self._values = self._objective.values(self._theta)
        self.loss = self._objective.loss_of(self._values)
        self._first_loss = memory.setdefault("first loss", self.loss.copy())
        self._times = np.full(count, time)
        self._lengths = memory.get("lengths", np.zeros(count)).copy()  # zero until the first step
        self._steps = memory.get("steps", np.zeros(count, int)).copy()
        self._is_settled = memory.get("settled", np.full(count, not function.num_weights)).copy()

    def state(self, step: int, time: float) -> State:
        self._memory.update(
            values=self._values.copy(),
            lengths=self._lengths.copy(),
            steps=self._steps.copy(),
            settled=self._is_settled.copy(),
        )
        copies = len(self.loss) // max(self._shape[0], 1)
        loss = self.loss.reshape(self._shape[0], copies).sum(axis=1)
        return State(step, time, self._theta.reshape(self._shape).copy(), loss)

    def step_towards(self, end: float) -> float:
        """Take one step of a typical member's length, and let slower members catch up."""
        moving = ~self._is_settled
        now = self._times.max(initial=0)
        limit = end
        if self._lengths[moving].any():
            typical = float(np.median(self._lengths[moving]))
            limit = end if end - now <= 2 * typical else now + typical
        while self._times.max(initial=0) == now:
            if not self._step_those_behind(limit):
                return end  # Every member has settled, so the rest of the time changes nothing.
        return self.advance_to(float(self._times.max()))

    def advance_to(self, end: float) -> float:
        while self._step_those_behind(end):
            pass
        self._times[:] = end
        return end

    def _step_those_behind(self, end: float) -> bool:
        """Try one step of each member that is not there yet. The result says whether any was."""
        behind = np.flatnonzero((self._times < end) & ~self._is_settled)
        if (self._steps[behind] >= self._options.max_steps).any():
            raise Unfinished(
                f"GaussNewton ran out of its {self._options.max_steps:,} steps. The model is far "
                "from linear in its weights here, so that steps must be short. Raise max_steps or "
                "tolerance, or use wq.Adam."
            )
        for first in range(0, len(behind), self._plan.members):
            self._step(behind[first : first + self._plan.members], end)
        return bool(len(behind))

    def _step(self, group: Ints, end: float) -> None:
        """Linearise these members, and shorten their steps until some are good."""
        objective = self._objective.for_members(group)
        flow = self._plan.flow(objective, self._theta[group], self._values[group])
        force = flow.force(self._values[group])
        stiffness = np.maximum(flow.stiffness(force), 1e-200)
        if not self._lengths.any():
            self._lengths[:] = self._memory["first length"] = _FIRST_LENGTH / stiffness.max()
        while not self._attempt(group, objective, flow, force, end, _LONGEST / stiffness).any():
            pass

    def _attempt(
        self,
        group: Ints,
        objective: Objective,
        flow: LinearFlow,
        force: Floats,
        end: float,
        longest: Floats,
    ) -> Bools:
        """Try a step, keep it where it is good, and plan the next. The result says who is done."""
        planned = np.minimum(self._lengths[group], longest)
        left = end - self._times[group]
        lengths = np.where(left <= _STRETCH * planned, left, np.minimum(planned, left / 2))
        trial = self._try(group, objective, flow, force, lengths)
        theta, values, loss, lengths, expected_fall, rounding, error = trial
        is_good = (error <= 2) & (loss <= self.loss[group])
        scale = self.loss[group] + _NEGLIGIBLE * self._first_loss[group]
        is_negligible = ~(expected_fall > np.maximum(_NEGLIGIBLE * scale, rounding))
        has_settled = is_negligible & (~is_good | (lengths >= longest))
        # The fall is negligible at a minimum, but also at a kink, where steps have become tiny.
        # Only at a kink would the same slope give a large fall over a step of the usual length.
        usual_length = np.minimum(
            np.max(self._options.time) - self._times[group], self._memory["first length"]
        )
        significant = np.maximum(_SIGNIFICANT * scale, _CLEAR_OF_ROUNDING * rounding)
        is_minimum = expected_fall / lengths * usual_length <= significant
        if (has_settled & ~is_good & ~is_minimum).any():
            raise Unfinished(
                "No step, however short, lowers the loss as its gradient predicts. The model is not "
                "smooth enough in its weights here for GaussNewton. Use wq.Adam."
            )

        good = np.flatnonzero(is_good)
        self._theta[group[good]] = theta[good]
        self._values[group[good]] = values[good]
        self.loss[group[good]] = loss[good]
        reached = np.where(lengths == left, end, self._times[group] + lengths)
        self._times[group[good]] = reached[good]
        self._steps[group[good]] += 1
        self._is_settled[group] = has_settled
        growth = np.clip(1 / np.maximum(error, 1e-9), _MOST_SHRINKING, _MOST_GROWTH)
        # If a good step was cut short to end at a reported time, the planned length still holds.
        at_least = np.where(error <= 1, planned * (lengths == left), 0)
        self._lengths[group] = np.maximum(lengths * growth, at_least)
        return is_good | has_settled

    def _try(
        self, group: Ints, objective: Objective, flow: LinearFlow, force: Floats, lengths: Floats
    ) -> _Trial:
        response, lengths = flow.respond(force, lengths)
        expected_force, expected_fall = flow.predicted(force, response)
        move = flow.move_of(response)
        theta = self._theta[group] + move

        # The linearisation's error is zero at the start of the step, and grows as the square of
        # the time. The correction is the flow's response to that error.
        missed = flow.force(objective.values(theta)) - expected_force
        correction = flow.move_of(flow.respond_to_growing(missed))
        theta += correction
        values, gradient = objective.values_and_gradient(theta, objective.placed_rows)
        drift = flow.drift(values, gradient, lengths)
        loss = objective.loss_of(values)

        rounding = _rounding_error(objective, self._values[group])
        fall_error = np.abs(self.loss[group] - loss - expected_fall)
        move_error = np.maximum(_norms(correction), _norms(drift)) / (_norms(move) + 1e-300)
        error = np.maximum(move_error, fall_error / np.maximum(expected_fall, 1e-300))
        error = np.nan_to_num(error, nan=np.inf) / self._options.tolerance
        return _Trial(theta, values, loss, lengths, expected_fall, rounding, error)
