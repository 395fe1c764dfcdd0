"""A stiff solver for gradient flow: backward differentiation formulas of variable step and order.

SciPy's solvers would factor a matrix of the size of the weights. This one is given a way to solve
with a matrix of low rank instead. The method is that of Hairer and Wanner, "Solving Ordinary
Differential Equations II", in Lagrange's form: a step of order k finds the polynomial through the
last k points whose slope at the new point is the velocity there.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Floats

# Given a shift a and a vector b, it solves (a − J)·x = b, where J approximates the Jacobian.
ShiftedSolver = Callable[[float, Floats], Floats]

MOST_ORDER = 5
_NEWTON_STEPS = 5
_NEWTON_TOLERANCE = 0.02  # of the error allowed in a step
_SAFETY = 0.7
_MOST_GROWTH = 3.0


class Point(NamedTuple):
    time: float
    y: Floats


class StiffSolver:
    """It continues from the last points of another solver, of which it needs MOST_ORDER + 2.

    `t`, `y`, `step` and `dense_output` are as in SciPy's `OdeSolver`.
    """

    def __init__(
        self,
        velocity: Callable[[float, Floats], Floats],
        linearise: Callable[[Floats], ShiftedSolver],
        history: Sequence[Point],
        end: float,
        rtol: float,
        atol: float,
    ) -> None:
        self._velocity = velocity
        self._linearise = linearise
        self._points = list(reversed(history))  # the newest first
        self._end = end
        self._rtol = rtol
        self._atol = atol
        self.t, self.y = history[-1]
        self._length = self.t - history[-2].time
        self._order = self._used_order = 3
        self._steady_steps = 0  # since the length or the order changed
        self._solve = linearise(self.y)
        self._is_fresh = True  # whether `_solve` was made at the latest point

    def step(self) -> str | None:
        """Take one step. The result is None, or says why that failed."""
        while True:
            time = min(self.t + self._length, self._end)
            if time - self.t <= 10 * np.spacing(self.t) and time < self._end:
                return "Its steps have become too short."
            y = self._corrected(time)
            if y is None and not self._is_fresh:
                self._solve = self._linearise(self.y)
                self._is_fresh = True
            elif y is None:
                self._resize(time, 0.5)
            elif (growth := self._growth(time, y, self._order)) < 1:
                self._resize(time, max(_SAFETY * growth, 0.2))
            else:
                self._accept(time, y)
                return None

    def dense_output(self) -> Callable[[float], Floats]:
        """The solution during the last step."""
        points = self._points[: self._used_order + 1]
        return lambda time: _polynomial(points, time)[0]

    def _resize(self, time: float, factor: float) -> None:
        self._length = factor * (time - self.t)
        self._steady_steps = 0

    def _accept(self, time: float, y: Floats) -> None:
        self._used_order = self._order
        self._steady_steps += 1
        if self._steady_steps > self._order:  # More frequent changes would be unstable.
            orders = range(max(self._order - 1, 1), min(self._order + 1, MOST_ORDER) + 1)
            growth, self._order = max((self._growth(time, y, order), order) for order in orders)
            self._resize(time, min(_SAFETY * growth, _MOST_GROWTH))
        self._points = [Point(time, y), *self._points[: MOST_ORDER + 1]]
        self.t = time
        self.y = y
        self._is_fresh = False

    def _shift(self, time: float, order: int) -> float:
        """How the polynomial's slope at the new point changes with the value there."""
        return sum(1 / (time - point.time) for point in self._points[:order])

    def _size(self, error: Floats) -> float:
        """An error, in units of what is allowed."""
        return float(
            np.sqrt(np.mean(np.square(error / (self._atol + self._rtol * np.abs(self.y)))))
        )

    def _growth(self, time: float, y: Floats, order: int) -> float:
        """By what factor a step of this order could be longer, and still meet the tolerance."""
        deviation = y - _polynomial(self._points[: order + 1], time)[0]
        # This estimates what the step adds to the global error, which exceeds its local error.
        error = self._size(deviation) * (time - self.t) / (time - self._points[order].time)
        return float(max(error, 1e-12) ** (-1 / (order + 1)))

    def _corrected(self, time: float) -> Floats | None:
        """The new point, or None if Newton's iteration does not converge."""
        predicted, slope = _polynomial(self._points[: self._order + 1], time)
        shift = self._shift(time, self._order)
        correction = np.zeros_like(predicted)
        last_size = np.inf
        for iteration in range(_NEWTON_STEPS):
            residual = self._velocity(time, predicted + correction) - slope - shift * correction
            change = self._solve(shift, residual)
            size = self._size(change)
            rate = size / last_size
            if not rate < 1 and not size < _NEWTON_TOLERANCE / 10:
                return None
            correction += change
            if size < _NEWTON_TOLERANCE / 10:
                return predicted + correction
            if iteration and size * rate / (1 - rate) < _NEWTON_TOLERANCE:
                return predicted + correction
            if size * rate ** (_NEWTON_STEPS - iteration) / (1 - rate) > _NEWTON_TOLERANCE:
                return None
            last_size = size
        return None


def _polynomial(points: Sequence[Point], time: float) -> tuple[Floats, Floats]:
    """The value and the slope of the polynomial through these points, by Neville's scheme."""
    count = len(points)
    times = np.array([point.time for point in points])[:, None]
    values = np.eye(count)  # Each row holds the weights of the points.
    slopes = np.zeros((count, count))
    for span in range(1, count):
        left = time - times[:-span]
        right = time - times[span:]
        width = times[:-span] - times[span:]
        slopes = (values[:-1] - values[1:] + right * slopes[:-1] - left * slopes[1:]) / width
        values = (right * values[:-1] - left * values[1:]) / width
    # Differences from the newest point keep the rounding errors small.
    differences = np.array([point.y - points[0].y for point in points])
    return points[0].y + values[0] @ differences, slopes[0] @ differences
