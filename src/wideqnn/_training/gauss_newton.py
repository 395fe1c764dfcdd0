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
from wideqnn._training.losses import ConvexLoss, Loss, read_loss
from wideqnn._training.objective import Objective
from wideqnn._training.optimizers import Diverged, Optimizer, State, Unfinished
from wideqnn._training.quadratic import Problem
from wideqnn._training.schedules import read_report_times

_FIRST_LENGTH = 8.0  # times the inverse of the stiffness
_LONGEST = 1e13  # times the same; beyond it, rounding would make the shifted matrix indefinite
_MOST_GROWTH = 6.0  # from one step to the next
_MOST_SHRINKING = 0.05
_STRETCH = 1.5  # A step may be this much longer than planned, to save another.
_NEGLIGIBLE = 1e-10  # a fall of the loss, relative to the loss
_STUCK = 1e7  # a fall that surely matters, in units of a negligible one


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
        guard: bool,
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
        members = _Members(objective, done[-1].theta if done else theta, time, self, memory)
        if not done:
            if not np.isfinite(members.loss).all():
                raise Diverged("The loss is not finite.", 0.0)
            yield members.state(step, time)
        times = read_report_times(self.time)
        for end in np.atleast_1d(times).tolist():
            while time < end:
                time = members.advance_to(end) if times.ndim else members.step_towards(end)
                if time == math.inf:
                    return
                step += 1
                yield members.state(step, time)


def gauss_newton_step_seconds(function: Function, rows: int, loss: str = "squared") -> float:
    """The rough time of one step of one model on one core, from counts alone."""
    copies = _separate_copies(function, read_loss(loss, function.shapes))
    if copies is None:
        return plan_steps(function, rows).seconds
    return copies.num_outputs * plan_steps(copies.network, rows).seconds


def _separate_copies(function: Function, loss: Loss) -> CopiesFunction | None:
    """Copies that the loss does not couple, and which so train as an ensemble of their network."""
    return function if isinstance(function, CopiesFunction) and loss.by_output else None


def _problem_of(objective: Objective, members: int) -> Problem:
    problem = Problem.of(objective, objective.placed_rows)
    if (copies := _separate_copies(problem.function, problem.loss)) is None:
        return problem
    _, loss, rows, trainable = problem
    y = copies.by_copy(rows.y.repeat(members // len(rows.y), axis=0))
    trainable = None if trainable is None else copies.split(trainable.repeat(members, axis=0))
    return Problem(copies.network, loss, rows._replace(y=y, offset=rows.offset[..., :1]), trainable)


def _norms(vectors: Floats) -> Floats:
    return np.sqrt(on_host((vectors**2).sum(axis=1)))


class _Trial(NamedTuple):
    """Where a step of some members would lead."""

    theta: Floats
    values: Floats
    loss: Floats
    lengths: Floats
    expected_fall: Floats  # of the loss
    error: Floats  # in units of the tolerance


class _Members:
    """Independent models, each with its own time and length of step. They meet at each report.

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
        self._problem = _problem_of(objective, len(theta))
        function = self._problem.function
        self._plan = plan_steps(function, len(objective.rows.X))
        count = len(theta) * objective.function.num_outputs // function.num_outputs
        self._theta = objective.placed(theta.reshape(count, function.num_weights).copy())
        if "values" in memory:
            self._values = objective.placed(memory["values"].copy())
        else:
            self._values = self._problem.values(self._theta)
        self.loss = on_host(self._problem.loss_of(self._values))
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
            if not self._sweep(limit):
                return end  # Every member has settled, so the rest of the time changes nothing.
        return self.advance_to(float(self._times.max()))

    def advance_to(self, end: float) -> float:
        while self._sweep(end):
            pass
        self._times[:] = end
        return end

    def _sweep(self, end: float) -> bool:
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
        problem = self._problem.for_members(group)
        flow = self._plan.flow(problem, self._theta[group], self._values[group])
        force = flow.force(self._values[group])
        stiffness = np.maximum(flow.stiffness(force), 1e-200)
        if not self._lengths.any():
            self._lengths[:] = self._memory["first length"] = _FIRST_LENGTH / stiffness.max()
        while not self._attempt(group, problem, flow, force, end, _LONGEST / stiffness).any():
            pass

    def _attempt(
        self,
        group: Ints,
        problem: Problem,
        flow: LinearFlow,
        force: Floats,
        end: float,
        longest: Floats,
    ) -> Bools:
        """Try a step, keep it where it is good, and plan the next. The result says who is done."""
        planned = np.minimum(self._lengths[group], longest)
        left = end - self._times[group]
        lengths = np.where(left <= _STRETCH * planned, left, np.minimum(planned, left / 2))
        trial = self._try(group, problem, flow, force, lengths)
        theta, values, loss, lengths, expected_fall, error = trial
        is_good = (error <= 2) & (loss <= self.loss[group])
        floor = _NEGLIGIBLE * (self.loss[group] + _NEGLIGIBLE * self._first_loss[group])
        has_settled = ~(expected_fall > floor) & (~is_good | (lengths >= longest))
        # At a minimum the slope vanishes. If it is only the step that did, the run is stuck.
        horizon = np.minimum(
            np.max(self._options.time) - self._times[group], self._memory["first length"]
        )
        fall_if_smooth = expected_fall / lengths * horizon
        if (has_settled & ~is_good & (fall_if_smooth > _STUCK * floor)).any():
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
        # A step that was cut short to meet a report says little against the planned one.
        at_least = np.where(error <= 1, planned * (lengths == left), 0)
        self._lengths[group] = np.maximum(lengths * growth, at_least)
        return is_good | has_settled

    def _try(
        self, group: Ints, problem: Problem, flow: LinearFlow, force: Floats, lengths: Floats
    ) -> _Trial:
        response, lengths = flow.respond(force, lengths)
        expected_force, expected_fall = flow.predicted(force, response)
        move = flow.move_of(response)
        theta = self._theta[group] + move

        # What the model missed at the end of the step has grown during it, and is partly undone.
        missed = flow.force(problem.values(theta)) - expected_force
        correction = flow.move_of(flow.respond_to_growing(missed))
        theta += correction
        values, gradient = problem.values_and_gradient(theta)
        drift = flow.drift(values, gradient, lengths)
        loss = on_host(problem.loss_of(values))

        surprise = np.abs(self.loss[group] - loss - expected_fall)
        with np.errstate(over="ignore"):
            bend = np.maximum(_norms(correction), _norms(drift)) / (_norms(move) + 1e-300)
            error = np.maximum(bend, surprise / np.maximum(expected_fall, 1e-300))
            error = np.nan_to_num(error, nan=np.inf) / self._options.tolerance
        return _Trial(theta, values, loss, lengths, expected_fall, error)
