"""A model, its data and a loss, as a function of the weights (S, P)."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from wideqnn._arrays import Bools, Floats, Ints, moved_like, on_host
from wideqnn._errors import InputError
from wideqnn._evaluate.cotangent import fixed
from wideqnn._models.function import Function
from wideqnn._models.shapes import Shapes
from wideqnn._training.losses import Loss

_POWER_STEPS = 12
_PROBE = 1e-5  # the length of a finite difference in the weights


class Rows(NamedTuple):
    """The training rows, or a batch of them."""

    X: Floats
    y: Floats  # (S or 1, rows, …)
    offset: Floats  # (rows, C), added to the function's values
    weights: Floats | None = None  # (rows, 1), which multiplies each row's loss

    def targets_of(self, members: slice | Ints) -> Floats:
        """The targets of a part of the ensemble."""
        return self.y[members] if len(self.y) > 1 else self.y

    def weighted(self, array: Floats, rows: slice = slice(None)) -> Floats:
        """An array (S, rows, C) times the weights of these rows."""
        return array if self.weights is None else array * self.weights[rows]


class Objective:
    """`X` is an array, or a function that draws fresh (X, y) from a generator at each step.

    Weights that are NumPy arrays go with `rows`. Weights that have been `placed` go with
    `placed_rows` and with batches. `function` lacks the rows' offset, which is found only once.
    """

    def __init__(
        self,
        function: Function,
        X: Any,
        y: Any,
        members: int | None,
        loss: Loss,
        *,
        shapes: Shapes,
        sample_weight: Floats | None,
        frozen: Bools | None,
        shots: int | None,
        rng: np.random.Generator,
    ) -> None:
        self.loss = loss
        self.frozen = frozen
        self.shots = shots
        self.rng = rng
        self.waiting = np.empty(0, int)  # the rows left in this epoch
        self._whole_function = function
        self._members = members
        self._batch_weights: Floats | None = None
        self._draw_rows = X if callable(X) else None
        first_X, first_y = X(rng) if callable(X) else (X, y)
        self.shapes = shapes.named_like(first_X)
        self.rows = self._read(first_X, first_y)
        if sample_weight is not None:
            self.rows = self.rows._replace(weights=sample_weight[:, None])

    @property
    def draws_rows(self) -> bool:
        return self._draw_rows is not None

    @property
    def is_fixed(self) -> bool:
        """Whether the loss is the same function at every step."""
        return self._draw_rows is None and self.shots is None

    def placed(self, array: Floats) -> Floats:
        """The array on the model's device, unless shots or a user's loss keep steps on the host."""
        return self.function.device.place(array) if self.loss.by_row and not self.shots else array

    @cached_property
    def placed_rows(self) -> Rows:
        return self._place(self.rows)

    def _place(self, rows: Rows) -> Rows:
        weights = None if rows.weights is None else self.placed(rows.weights)
        return Rows(self.placed(rows.X), self.placed(rows.y), self.placed(rows.offset), weights)

    def _read(self, X: Any, y: Any) -> Rows:
        shapes = self.shapes
        X = shapes.read_inputs(X).copy()
        if not len(X):
            raise InputError("X has no rows, so there is nothing to train on.")
        self.function, offset = self._whole_function.split_offset(X)
        return Rows(X, self.loss.read_targets(shapes, y, len(X), self._members).copy(), offset)

    def batch(self, step: int, size: int | None) -> Rows:
        """Each epoch is shuffled anew. A last, short batch is filled up from the next epoch.

        A batch is weighted so that its loss estimates the whole loss.
        """
        X, y, offset, weights = self.placed_rows
        if self._draw_rows is not None and step:
            return self._place(self._read(*self._draw_rows(self.rng)))
        if self._draw_rows is not None or size is None or size >= len(X):
            return self.placed_rows
        if len(self.waiting) < size:
            self.waiting = np.concatenate([self.waiting, self.rng.permutation(len(X))])
        chosen = moved_like(X, self.waiting[:size])
        self.waiting = self.waiting[size:]
        if weights is not None:
            weights = len(X) / size * weights[chosen]
        elif (weights := self._batch_weights) is None:
            weights = self._batch_weights = moved_like(X, np.full((size, 1), len(X) / size))
        return Rows(X[chosen], y[:, chosen], offset[chosen], weights)

    def value(self, theta: Floats, rows: Rows | None = None, exact: bool = True) -> Floats:
        """The loss (S,). By default it is exact, and on all the rows."""
        if rows is None:
            rows = self.rows if isinstance(theta, np.ndarray) else self.placed_rows
        if self.shots and not exact:
            f = self.function.measured_values(theta, rows.X, self.shots, self.rng)
        else:
            f = self.function.values(theta, rows.X)
        return on_host(self.loss.value(f + rows.offset, rows.y, rows.weights))

    def gradient(self, theta: Floats, rows: Rows, exact: bool = False) -> tuple[Floats, Floats]:
        """The loss (S,) and its gradient."""
        X, y, offset, weights = rows
        function = self.function
        loss = self.loss
        if self.shots and not exact:
            f = function.measured_values(theta, X, self.shots, self.rng) + offset
            derivative = rows.weighted(loss.derivative(f, y))
            gradient = function.measured_gradient(theta, X, derivative, self.shots, self.rng)
        elif loss.by_row:

            def cotangent(f: Floats, members: slice, part: slice) -> Floats:
                targets = rows.targets_of(members)[:, part]
                return rows.weighted(loss.derivative(f + offset[part], targets), part)

            f, gradient = function.gradient(theta, X, cotangent)
            f = f + offset
        else:
            f = function.values(theta, X) + offset
            gradient = function.gradient(theta, X, fixed(rows.weighted(loss.derivative(f, y))))[1]
        if self.frozen is not None:
            gradient *= moved_like(gradient, ~self.frozen)
        return on_host(loss.value(f, y, weights)), gradient

    def gradient_seconds(self, members: int) -> float:
        """The rough time of a gradient, with the cost of the call itself."""
        return 1e-4 + members * self.function.gradient_seconds(len(self.rows.X))

    def curvature(self, theta: Floats) -> Floats:
        """The size of the Hessian's largest eigenvalue (S,), by power iteration from below."""
        centre = self.gradient(theta, self.rows, exact=True)[1]
        direction = np.random.default_rng(0).normal(size=theta.shape)
        if self.frozen is not None:
            direction[:, self.frozen] = 0
        for _ in range(_POWER_STEPS):
            length = np.linalg.norm(direction, axis=1, keepdims=True)
            direction *= _PROBE / np.maximum(length, 1e-300)
            direction = self.gradient(theta + direction, self.rows, exact=True)[1] - centre
        return np.linalg.norm(direction, axis=1) / _PROBE
