"""A model, its data and a loss, as a function of the weights (S, P)."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from wideqnn._arrays import Bools, Floats, moved_like, on_host
from wideqnn._errors import InputError
from wideqnn._evaluate.cotangent import fixed
from wideqnn._models.function import Function
from wideqnn._training.losses import Loss

_POWER_STEPS = 12
_PROBE = 1e-5  # the length of a finite difference in the weights


class Rows(NamedTuple):
    X: Floats
    y: Floats  # (S or 1, rows, …)
    offset: Floats  # added to the model's values
    scale: float = 1.0  # makes a mini-batch's loss an estimate of the whole


class Objective:
    """`X` is an array, or a function that draws fresh (X, y) from a generator at each step.

    Weights are NumPy arrays beside `rows`, or `placed` ones beside `placed_rows` and batches.
    """

    def __init__(
        self,
        model: Function,
        X: Any,
        y: Any,
        members: int | None,
        loss: Loss,
        frozen: Bools | None,
        shots: int | None,
        rng: np.random.Generator,
    ) -> None:
        self._whole_model, self._members, self._loss, self._frozen = model, members, loss, frozen
        self._draw, self.rng, self.shots = X if callable(X) else None, rng, shots
        self.rows = self._read(*X(rng)) if callable(X) else self._read(X, y)
        self.gradient_calls = 0
        self.waiting = np.empty(0, int)  # the rows left in this epoch

    @property
    def is_fixed(self) -> bool:
        """Whether the loss is the same function at every step."""
        return self._draw is None and self.shots is None

    def placed(self, array: Floats) -> Floats:
        """On the model's device, unless shots or a user's loss need every step on the host."""
        return (
            self._whole_model.device.place(array) if self._loss.by_row and not self.shots else array
        )

    @cached_property
    def placed_rows(self) -> Rows:
        return self._place(self.rows)

    def _place(self, rows: Rows) -> Rows:
        return Rows(self.placed(rows.X), self.placed(rows.y), self.placed(rows.offset))

    def _read(self, X: Any, y: Any) -> Rows:
        X = self._whole_model.shapes.read_inputs(X).copy()
        if not len(X):
            raise InputError("X has no rows, so there is nothing to train on.")
        self._model, offset = self._whole_model.split_offset(X)
        return Rows(
            X, self._loss.targets(self._whole_model, y, len(X), self._members).copy(), offset
        )

    def batch(self, step: int, size: int | None) -> Rows:
        """Each epoch is shuffled anew. A last, short batch is filled up from the next."""
        X, y, offset, _ = self.placed_rows
        if self._draw is not None and step:
            return self._place(self._read(*self._draw(self.rng)))
        if self._draw is not None or size is None or size >= len(X):
            return self.placed_rows
        if len(self.waiting) < size:
            self.waiting = np.concatenate([self.waiting, self.rng.permutation(len(X))])
        chosen, self.waiting = moved_like(X, self.waiting[:size]), self.waiting[size:]
        return Rows(X[chosen], y[:, chosen], offset[chosen], len(X) / size)

    def value(self, theta: Floats) -> Floats:
        """The exact loss on all the rows."""
        X, y, offset, _ = self.rows if isinstance(theta, np.ndarray) else self.placed_rows
        return on_host(self._loss.value(self._model.values(theta, X) + offset, y))

    def gradient(self, theta: Floats, rows: Rows, exact: bool = False) -> tuple[Floats, Floats]:
        """The loss (S,) and its gradient."""
        X, y, offset, scale = rows
        model, loss = self._model, self._loss
        self.gradient_calls += 1
        if self.shots and not exact:
            f = model.measured_values(theta, X, self.shots, self.rng) + offset
            gradient = model.measured_gradient(
                theta, X, scale * loss.derivative(f, y), self.shots, self.rng
            )
        elif loss.by_row:

            def cotangent(f: Floats, members: slice, own: slice) -> Floats:
                return scale * loss.derivative(
                    f + offset[own], y[members if len(y) > 1 else slice(1), own]
                )

            f, gradient = model.gradient(theta, X, cotangent)
            f = f + offset
        else:
            f = model.values(theta, X) + offset
            weights = scale * loss.derivative(f, y)
            gradient = model.gradient(theta, X, fixed(weights))[1]
        if self._frozen is not None:
            gradient *= moved_like(gradient, ~self._frozen)
        return scale * on_host(loss.value(f, y)), gradient

    def gradient_seconds(self, members: int) -> float:
        """Roughly, with the cost of the call itself."""
        return 1e-4 + members * self._model.gradient_seconds(len(self.rows.X))

    def gauss_newton(self, theta: Floats) -> Floats | None:
        """A (S, values, P) such that AᵀA is the stiff part of the loss's Hessian."""
        f, jacobian = self._model.jacobian(theta, self.rows.X)
        if (weighted := self._loss.weigh(f + self.rows.offset, jacobian)) is None:
            return None
        weighted = weighted.reshape(len(theta), -1, theta.shape[1])
        return weighted if self._frozen is None else weighted * ~self._frozen

    def curvature(self, theta: Floats) -> Floats:
        """The size of the Hessian's largest eigenvalue (S,), by power iteration from below."""
        centre = self.gradient(theta, self.rows, exact=True)[1]
        direction = np.random.default_rng(0).normal(size=theta.shape)
        if self._frozen is not None:
            direction[:, self._frozen] = 0
        for _ in range(_POWER_STEPS):
            direction *= _PROBE / np.maximum(
                np.linalg.norm(direction, axis=1, keepdims=True), 1e-300
            )
            direction = self.gradient(theta + direction, self.rows, exact=True)[1] - centre
        return np.linalg.norm(direction, axis=1) / _PROBE
