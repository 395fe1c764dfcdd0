"""Gradient flow, by SciPy's adaptive solvers."""

import math
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._checks import positive_number, whole_number
from wideqnn._errors import InputError
from wideqnn._forecast.dynamics import read_lengths
from wideqnn._training.objective import Objective
from wideqnn._training.optimizers import Optimizer, State

_STIFF = 1000  # time × curvature from which an implicit solver takes fewer gradients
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
        times = read_lengths(self.time, "time")
        if times.ndim and not (
            times.ndim == 1
            and len(times)
            and np.isfinite(times).all()
            and (np.diff(times) > 0).all()
        ):
            raise InputError(
                f"A list of times must be finite and increasing, not {self.time!r:.80}."
            )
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
    def _length(self) -> int | None:
        return None if np.isinf(self.time).any() else len(self._times(1))

    def _states(self, objective: Objective, theta: Floats, guard: bool) -> Iterator[State]:
        if not objective.is_fixed:
            raise InputError(
                "Gradient flow needs exact gradients on fixed rows. Use GradientDescent."
            )
        loss = first = objective.value(theta)
        yield State(0, 0.0, theta, loss)
        curvature = max(float(objective.curvature(theta).max()), 1e-12)
        if not len(times := self._times(curvature)):
            return
        solver, curve = self._solver(objective, theta, times[-1], curvature), None
        for step, time in enumerate(times.tolist(), start=1):
            while solver.t < time:
                if (failure := solver.step()) is not None:
                    raise InputError(
                        f"Gradient flow failed at time {solver.t:.3g}: {failure} Raise the tolerance."
                    )
                curve = None
            if time < solver.t:
                curve = curve or solver.dense_output()
            moved = theta + (curve(time) if curve and time < solver.t else solver.y).reshape(
                theta.shape
            )
            before, loss = loss, objective.value(moved)
            yield State(step, time, moved, loss)
            settled = np.abs(before - loss) <= self.tolerance**2 * np.abs(first) + 1e-14 * np.abs(
                loss
            )
            if self._length is None and settled.all():
                return

    def _solver(self, objective: Objective, theta: Floats, end: float, curvature: float) -> Any:
        """It integrates the move from the start, which in a wide network is tiny beside theta."""
        from scipy.integrate import BDF, DOP853
        from scipy.sparse import csc_array

        def velocity(_: float, move: Floats) -> Floats:
            return -objective.gradient(theta + move.reshape(theta.shape), objective.rows)[1].ravel()

        accuracy = {
            "rtol": self.tolerance,
            "atol": self.tolerance / math.sqrt(theta.shape[1] * max(curvature, 1) + 1),
        }
        affordable = theta.size * objective.rows.offset.size <= _MOST_JACOBIAN_DOUBLES
        if (
            end * curvature < _STIFF
            or not affordable
            or (factor := objective.gauss_newton(theta)) is None
        ):
            return DOP853(velocity, 0.0, np.zeros(theta.size), end, **accuracy)
        solver = BDF(
            velocity, 0.0, np.zeros(theta.size), end, jac=csc_array((theta.size,) * 2), **accuracy
        )
        # BDF would factor a P × P matrix. It gets one of low rank instead, through its own hooks.
        solver.J, solver.I = _LowRank(factor), 1.0
        solver.jac = lambda _, move: _LowRank(
            objective.gauss_newton(theta + move.reshape(theta.shape))
        )
        solver.lu, solver.solve_lu = (lambda matrix: matrix), _LowRank.solve
        return solver


class _LowRank:
    """−AᵀA for each member, in the one form that BDF asks of a Jacobian J: solving with 1 − c·J."""

    __array_ufunc__ = None  # so that NumPy's scalars defer to __rmul__

    def __init__(self, factor: Any) -> None:
        _, sizes, self._axes = np.linalg.svd(factor, full_matrices=False)
        self._eigenvalues, self._step = sizes[..., None] ** 2, 0.0

    def __rmul__(self, step: float) -> "_LowRank":
        self._step = step
        return self

    def __rsub__(self, _: float) -> "_LowRank":
        return self

    def solve(self, right: Floats) -> Floats:
        along = self._axes @ right.reshape(len(self._axes), -1, 1)
        damped = along * (self._step * self._eigenvalues / (1 + self._step * self._eigenvalues))
        return right - (damped.transpose(0, 2, 1) @ self._axes).ravel()
