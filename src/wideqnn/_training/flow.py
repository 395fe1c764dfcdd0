"""Gradient flow to a tolerance, by adaptive solvers."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._backends.linear_algebra import decompose
from wideqnn._budget import Budget
from wideqnn._checks import positive_number, whole_number
from wideqnn._errors import InputError
from wideqnn._training.bdf import MOST_ORDER, Point, ShiftedSolver, StiffSolver
from wideqnn._training.linearisation import Linearisation, kept_doubles, transposed
from wideqnn._training.losses import ConvexLoss
from wideqnn._training.objective import Objective
from wideqnn._training.optimizers import Optimizer, State, Unfinished, require_finite_gradient
from wideqnn._training.schedules import read_report_times

_EXPLICIT_GRADIENTS = 12  # for each step
_IMPLICIT_GRADIENTS = 1200  # for a whole run, typically
_IMPLICIT_JACOBIANS = 60  # likewise
_STABILITY_BOUND = 3.0  # step × curvature from which it is stability that limits DOP853's step
_STIFFNESS_CHECK_STEPS = 8  # between checks for stiffness, which can set in as the weights move
_MOST_JACOBIAN_DOUBLES = 1 << 26
_DOUBLINGS = 50  # of the time, on the way to infinity
_PROBED_ROWS = 8
_DEFAULT_REPORTS = 100
_STALL_CHECK_STEPS = 250
_LEAST_PROGRESS = 0.01  # in that many steps, relative to the time so far
_MOST_STEPS_LEFT = 1e6


@dataclass(frozen=True)
class GradientFlow(Optimizer):
    """The flow dθ/dt = −∇loss, solved to a tolerance (Melchor Hernandez et al., 2.32).

    It takes any loss. Where an error of a few percent will do, `GaussNewton` is far faster. At a
    kink or a pole of the loss, where the flow cannot be followed, the run ends as "unfinished".

    Parameters
    ----------
    time : float or sequence of float
        Where the flow ends. It is the paper's η·t, and equals learning rate × steps of gradient
        descent. A list gives the times at which to report the run. With `math.inf`, the run is
        reported at doubling times until the loss stops changing.
    steps : int
        For one finite time, the number of equal intervals at which the run is reported.
    tolerance : float
        About the error allowed in the model's values at each of the solver's own steps. It is
        never below the precision of the model's type of number.

    Examples
    --------
    >>> import wideqnn as wq
    >>> net = wq.Network(wq.circuits.brickwork(50, 2, 1))
    >>> flow = wq.GradientFlow([0.01, 0.1])
    >>> wq.train(net, [[0.0], [1.0]], [1.0, -1.0], net.init(seed=0), flow).times
    array([0.  , 0.01, 0.1 ])
    """

    time: float | Sequence[float] | Floats
    _: KW_ONLY
    steps: int = _DEFAULT_REPORTS
    tolerance: float = 1e-9

    def __post_init__(self) -> None:
        read_report_times(self.time)
        steps = min(whole_number(self.steps, "steps", minimum=1), 1e200)
        Budget().check_memory(200.0 * steps, "The reports", "Use fewer steps")
        positive_number(self.tolerance, "tolerance")

    def _report_times(self, curvature: float) -> Floats:
        """Those after the start."""
        times = read_report_times(self.time)
        if times.ndim:
            return times[times > 0]
        if np.isinf(times):
            return 2.0 ** np.arange(_DOUBLINGS) / curvature
        return np.linspace(0, times, self.steps + 1)[1:]

    @property
    def _last_step(self) -> int | None:
        return None if np.isinf(self.time).any() else len(self._report_times(1))

    def _ending_at(self, step: int, time: float) -> Optimizer:
        return GradientFlow([time], tolerance=self.tolerance)

    def _states(
        self,
        objective: Objective,
        theta: Floats,
        done: Sequence[State],
        memory: dict[str, Any],
    ) -> Iterator[State]:
        if not objective.is_fixed:
            raise InputError(
                "Gradient flow needs exact gradients on fixed rows. Use GradientDescent."
            )
        if not done:
            if self.steps != _DEFAULT_REPORTS and (np.ndim(self.time) or self._last_step is None):
                raise InputError(
                    "GradientFlow's steps has no effect with a list of times or an infinite time. "
                    "Leave it out."
                )
            done = [State(0, 0.0, theta, objective.exact_loss(theta))]
            yield done[0]
        curvature = max(float(objective.curvature(theta).max(initial=0)), 1e-12)
        first_loss = done[0].loss
        last_done, since, theta, loss = done[-1]
        times = self._report_times(curvature)[last_done:]
        if not len(times) or memory.get("settled"):
            return
        require_finite_gradient(objective.gradient(theta, objective.rows)[1], last_done)
        tolerance = max(self.tolerance, objective.epsilon)
        path = _Trajectory(objective, theta, times[-1] - since, curvature, tolerance)
        is_endless = self._last_step is None
        for step, time in enumerate(times.tolist(), start=last_done + 1):
            moved = path.at(time - since, (time if is_endless else times[-1]) - since)
            loss_before = loss
            loss = objective.exact_loss(moved)
            change = np.abs(loss_before - loss)
            limit = tolerance**2 * np.abs(first_loss) + 45 * objective.epsilon * np.abs(loss)
            memory["settled"] = is_endless and (change <= limit).all()
            yield State(step, time, moved, loss)
            if memory["settled"]:
                return
        if is_endless and (change > tolerance * np.abs(first_loss)).any():
            raise Unfinished("The loss is still falling, and may have no minimum.")


class _Trajectory:
    """The solution, by an explicit solver at first, and by an implicit one if the flow turns stiff.

    It integrates the move from the start, which in a wide network is tiny beside theta.
    """

    def __init__(
        self, objective: Objective, theta: Floats, end: float, curvature: float, tolerance: float
    ) -> None:
        from scipy.integrate import DOP853

        self._objective = objective
        self._theta = theta
        self._end = end
        self._steps = 0
        self._checked_time = 0.0
        self._rtol = max(tolerance, 1e-13)  # SciPy's solver warns of a smaller one.
        # A value's error is its gradient times the weights' error. The curvature shows the size of
        # that gradient only if the loss itself is curved, so it is also measured directly.
        amplification = max(curvature, self._squared_gradient(), 1)
        self._atol = tolerance / math.sqrt(theta.shape[1] * amplification + 1)
        start = np.zeros(theta.size)
        self._solver: Any = DOP853(
            self._velocity, 0.0, start, end, rtol=self._rtol, atol=self._atol
        )
        self._curve: Any = None
        size = theta.size * objective.rows.offset.size
        self._may_change = isinstance(objective.loss, ConvexLoss) and size <= min(
            _MOST_JACOBIAN_DOUBLES, kept_doubles(objective.function)
        )
        self._history: deque[Point] = deque(maxlen=(MOST_ORDER + 2) * self._may_change)

    def _squared_gradient(self) -> float:
        """The largest ‖∇f‖² of the first member on a few rows."""
        X = self._objective.rows.X
        function = self._objective.function.for_members(slice(1))
        size = function.num_outputs * function.num_weights
        if not len(self._theta) or size * _PROBED_ROWS > kept_doubles(function):
            return 0.0
        jacobian = function.jacobian(self._theta[:1], X[:: -(-len(X) // _PROBED_ROWS)])[1]
        return float(np.square(jacobian).sum(axis=3).max())

    def at(self, time: float, goal: float) -> Floats:
        """The weights at a time that is no earlier than the last one, on the way to the goal."""
        while self._solver.t < time:
            if self._may_change and (self._steps + 1) % _STIFFNESS_CHECK_STEPS == 0:
                self._change_if_stiff()
            if self._solver.step() is not None or self._has_stalled(goal):
                raise Unfinished(
                    "The steps that follow the flow have become too short to reach its end, as "
                    "they do where the loss has a kink or a pole, is not defined, or is very stiff. "
                    "Use wq.Adam or wq.LBFGS, or raise the tolerance."
                )
            self._history.append(Point(self._solver.t, self._solver.y))
            self._steps += 1
            self._curve = None
        if time == self._solver.t:
            return self._weights(self._solver.y)
        self._curve = self._curve or self._solver.dense_output()
        return self._weights(self._curve(time))

    def _has_stalled(self, goal: float) -> bool:
        """Whether the last steps hardly advanced the time, and the goal is out of their reach."""
        if (self._steps + 1) % _STALL_CHECK_STEPS:
            return False
        now = self._solver.t
        advance = now - self._checked_time
        self._checked_time = now
        reach = advance / _STALL_CHECK_STEPS * _MOST_STEPS_LEFT
        return bool(advance < _LEAST_PROGRESS * now and now + reach < goal)

    def _weights(self, move: Floats) -> Floats:
        return self._theta + move.reshape(self._theta.shape)

    def _velocity(self, _: float, move: Floats) -> Floats:
        if not np.isfinite(move).all():  # The solver then tries a shorter step.
            return move
        return -self._objective.gradient(self._weights(move), self._objective.rows)[1].ravel()

    def _break_even_steps(self) -> float:
        """The number of explicit steps that cost as much as finishing with the implicit solver."""
        members, weights = self._theta.shape
        values = self._objective.rows.offset.size
        side = min(values, weights)
        jacobian_seconds = members * (weights * values * (8e-9 + 6e-11 * side) + 2e-10 * side**3)
        extra = _IMPLICIT_JACOBIANS * jacobian_seconds / self._objective.gradient_seconds(members)
        return (_IMPLICIT_GRADIENTS + extra) / _EXPLICIT_GRADIENTS

    def _change_if_stiff(self) -> None:
        step = self._solver.step_size
        if self._end - self._solver.t < self._break_even_steps() * step:
            return
        curvature = self._objective.curvature(self._weights(self._solver.y)).max()
        if step * curvature >= _STABILITY_BOUND:
            self._may_change = False
            self._solver = StiffSolver(
                self._velocity, self._linearise, self._history, self._end, self._rtol, self._atol
            )

    def _linearise(self, move: Floats) -> ShiftedSolver:
        """The Jacobian of the velocity is taken as −AᵀA, the Gauss-Newton matrix of each member."""
        theta = self._weights(move)
        factor = Linearisation(self._objective, theta, self._objective.values(theta)).whole()
        is_wide = factor.shape[1] <= factor.shape[2]
        eigenvalues, vectors = decompose(
            np.linalg.eigh, factor @ transposed(factor) if is_wide else transposed(factor) @ factor
        )
        eigenvalues = np.maximum(eigenvalues, 0)[..., None]
        # AᵀA = RᵀR, where the rows of R are orthogonal and their squared lengths the eigenvalues.
        rows = (
            transposed(vectors) @ factor if is_wide else np.sqrt(eigenvalues) * transposed(vectors)
        )

        def solve(shift: float, right: Floats) -> Floats:
            along = rows @ right.reshape(len(rows), -1, 1) / (shift + eigenvalues)
            return (right - (transposed(along) @ rows).ravel()) / shift

        return solve
