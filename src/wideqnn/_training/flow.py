"""Gradient flow, by SciPy's adaptive solvers."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._checks import positive_number, whole_number
from wideqnn._errors import InputError
from wideqnn._training.losses import ConvexLoss
from wideqnn._training.objective import Objective
from wideqnn._training.optimizers import Optimizer, State
from wideqnn._training.schedules import read_lengths, read_report_times

_EXPLICIT_GRADIENTS = 12  # for each step
_IMPLICIT_GRADIENTS, _IMPLICIT_JACOBIANS = 1200, 60  # for a whole run, typically
_STABILITY_BOUND = 3.0  # step × curvature from which it is stability that limits DOP853's step
_PATIENCE = 8  # steps between checks for stiffness, which can set in as the weights move
_MOST_JACOBIAN_DOUBLES = 1 << 26
_DOUBLINGS = 50  # of the time, on the way to infinity


@dataclass(frozen=True)
class GradientFlow(Optimizer):
    """dθ/dt = −∇loss up to `time`, which is η·t (Melchor Hernandez et al., 2.32).

    The run is reported at `steps` equal intervals, or at each time if `time` is a list. With
    `math.inf` it is reported at doubling times until the loss stops changing. `tolerance` is about
    the error allowed in the model's values at each of the solver's own steps.
    """

    time: Any
    _: KW_ONLY
    steps: int = 100
    tolerance: float = 1e-9

    def __post_init__(self) -> None:
        read_report_times(self.time)
        whole_number(self.steps, "steps", minimum=1)
        positive_number(self.tolerance, "tolerance")

    def _times(self, curvature: float) -> Floats:
        """Those after the start."""
        times = read_lengths(self.time, "time")
        if times.ndim:
            return times[times > 0]
        if np.isinf(times):
            return 2.0 ** np.arange(_DOUBLINGS) / curvature
        return np.linspace(0, times, self.steps + 1)[1:]

    @property
    def _last_step(self) -> int | None:
        return None if np.isinf(self.time).any() else len(self._times(1))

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
                "Gradient flow needs exact gradients on fixed rows. Use GradientDescent."
            )
        if not done:
            done = [State(0, 0.0, theta, objective.value(theta))]
            yield done[0]
        curvature = max(float(objective.curvature(theta).max()), 1e-12)
        first, (begun, since, theta, loss) = done[0].loss, done[-1]
        if not len(times := self._times(curvature)[begun:]) or memory.get("settled"):
            return
        path = _Path(objective, theta, times[-1] - since, curvature, self.tolerance)
        for step, time in enumerate(times.tolist(), start=begun + 1):
            moved = path.at(time - since)
            before, loss = loss, objective.value(moved)
            limit = self.tolerance**2 * np.abs(first) + 1e-14 * np.abs(loss)
            memory["settled"] = self._last_step is None and (np.abs(before - loss) <= limit).all()
            yield State(step, time, moved, loss)
            if memory["settled"]:
                return


class _Path:
    """Starts with an explicit solver, and changes to an implicit one if the flow turns stiff.

    It integrates the move from the start, which in a wide network is tiny beside theta.
    """

    def __init__(
        self, objective: Objective, theta: Floats, end: float, curvature: float, tolerance: float
    ) -> None:
        from scipy.integrate import DOP853

        self._objective, self._theta, self._end, self._steps = objective, theta, end, 0
        self._accuracy = {
            "rtol": tolerance,
            "atol": tolerance / math.sqrt(theta.shape[1] * max(curvature, 1) + 1),
        }
        self._solver: Any = DOP853(self._velocity, 0.0, np.zeros(theta.size), end, **self._accuracy)
        self._curve: Any = None
        values = objective.rows.offset.size
        self._may_change = theta.size * values <= _MOST_JACOBIAN_DOUBLES
        side = min(values, theta.shape[1])
        jacobian = theta.size * values * (8e-9 + 6e-11 * side) + 2e-10 * len(theta) * side**3
        extra = _IMPLICIT_JACOBIANS * jacobian / objective.gradient_seconds(len(theta))
        self._break_even = (
            _IMPLICIT_GRADIENTS + extra
        ) / _EXPLICIT_GRADIENTS  # in steps still to go

    def at(self, time: float) -> Floats:
        """The weights at a time that is no earlier than the last one asked for."""
        while self._solver.t < time:
            if self._may_change and self._steps % _PATIENCE == _PATIENCE - 1:
                self._change_if_stiff()
            if (failure := self._solver.step()) is not None:
                raise InputError(
                    f"Gradient flow failed at time {self._solver.t:.3g}: {failure} Raise the tolerance."
                )
            self._steps, self._curve = self._steps + 1, None
        if time == self._solver.t:
            return self._weights(self._solver.y)
        self._curve = self._curve or self._solver.dense_output()
        return self._weights(self._curve(time))

    def _weights(self, move: Floats) -> Floats:
        return self._theta + move.reshape(self._theta.shape)

    def _velocity(self, _: float, move: Floats) -> Floats:
        return -self._objective.gradient(self._weights(move), self._objective.rows)[1].ravel()

    def _change_if_stiff(self) -> None:
        from scipy.integrate import BDF
        from scipy.sparse import csc_array

        time, move, step = self._solver.t, self._solver.y, self._solver.step_size
        if self._end - time < self._break_even * step:
            return
        if step * self._objective.curvature(self._weights(move)).max() < _STABILITY_BOUND:
            return
        self._may_change = False
        if (factor := _factor(self._objective, self._weights(move))) is None:
            return
        nothing = csc_array((move.size, move.size))
        self._solver = solver = BDF(
            self._velocity, time, move, self._end, jac=nothing, **self._accuracy
        )
        solver.D[2:] = 0  # SciPy reads these rows before it sets them, and stray bits can warn
        # BDF would factor a P × P matrix. It gets one of low rank instead, through its own hooks.
        solver.J, solver.I = _LowRank(factor), 1.0
        solver.jac = lambda _, move: _LowRank(_factor(self._objective, self._weights(move)))
        solver.lu, solver.solve_lu = (lambda matrix: matrix), _LowRank.solve


def _factor(objective: Objective, theta: Floats) -> Floats | None:
    if not isinstance(objective.loss, ConvexLoss):
        return None
    rows = objective.rows
    f, jacobian = objective.function.jacobian(theta, rows.X)
    weighted = objective.loss.hessian_root(f + rows.offset).times(jacobian)
    if rows.weights is not None:
        weighted *= np.sqrt(rows.weights)[..., None]
    weighted = weighted.reshape(len(theta), -1, theta.shape[1])
    return weighted if objective.frozen is None else weighted * ~objective.frozen


class _LowRank:
    """−AᵀA for each member, in the one form that BDF asks of a Jacobian J: solving with 1 − c·J."""

    __array_ufunc__ = None  # so that NumPy's scalars defer to __rmul__

    def __init__(self, factor: Any) -> None:
        """AᵀA = RᵀR, where the rows R are orthogonal and their squared lengths the eigenvalues."""
        transposed, is_wide = factor.transpose(0, 2, 1), factor.shape[1] <= factor.shape[2]
        values, vectors = np.linalg.eigh(factor @ transposed if is_wide else transposed @ factor)
        self._eigenvalues, self._step, axes = (
            np.maximum(values, 0)[..., None],
            0.0,
            vectors.transpose(0, 2, 1),
        )
        self._rows = axes @ factor if is_wide else np.sqrt(self._eigenvalues) * axes

    def __rmul__(self, step: float) -> "_LowRank":
        self._step = step
        return self

    def __rsub__(self, _: float) -> "_LowRank":
        return self

    def solve(self, right: Floats) -> Floats:
        along = self._rows @ right.reshape(len(self._rows), -1, 1)
        damped = along * (self._step / (1 + self._step * self._eigenvalues))
        return right - (damped.transpose(0, 2, 1) @ self._rows).ravel()
