"""A model, its data and a loss, as a function of the weights (S, P)."""

import math
from copy import copy
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from wideqnn._arrays import Bools, Floats, Ints, moved_like, namespace, on_host
from wideqnn._errors import InputError
from wideqnn._evaluate.cotangent import RowLoss, fixed
from wideqnn._models.copies import CopiesFunction
from wideqnn._models.function import Function
from wideqnn._models.shapes import Shapes
from wideqnn._training.losses import Loss

_POWER_STEPS = 12


class TrainingRows(NamedTuple):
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

    def mini_batch(self, chosen: Ints) -> "TrainingRows":
        """These rows, weighted so that their loss estimates the whole loss.

        If `chosen` is (steps, size), each array has an axis for the steps before that of the rows.
        """
        factor = len(self.X) / chosen.shape[-1]
        if self.weights is None:
            weights = factor + namespace(self.X).zeros((*chosen.shape, 1))
        else:
            weights = factor * self.weights[chosen]
        return TrainingRows(self.X[chosen], self.y[:, chosen], self.offset[chosen], weights)


class Objective:
    """The loss of each member of an ensemble, and its gradient.

    `X` is an array, or a function that draws fresh (X, y) from a generator at each step. `rows` are
    on the host, and `placed_rows` and batches are on the model's device. The model's values are
    those of `function` plus the rows' offset, which does not depend on the weights.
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
        self.frozen = frozen  # (P,), or (S, P) once copies are members
        self.shots = shots
        self.rng = rng
        self.waiting = np.empty(0, int)  # the rows left in this epoch
        self.epsilon = float(np.finfo(function.device.dtype).eps)  # of the model's arithmetic
        self._whole_function = function
        self._members = members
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
    def placed_rows(self) -> TrainingRows:
        return self._place(self.rows)

    def rows_beside(self, array: Floats) -> TrainingRows:
        """All the rows, on the host or on the device as this array is."""
        return self.rows if isinstance(array, np.ndarray) else self.placed_rows

    def for_members(self, members: Ints) -> "Objective":
        """The objective of a part of the ensemble, on fixed rows."""
        part = copy(self)
        part.function = self.function.for_members(members)
        part.rows, part.placed_rows = (
            rows._replace(y=rows.targets_of(members)) for rows in (self.rows, self.placed_rows)
        )
        if self.frozen is not None and self.frozen.ndim == 2:
            part.frozen = self.frozen[members]
        return part

    def with_copies_as_members(self, members: int) -> "Objective":
        """The objective of an ensemble of `Copies`, as a larger ensemble of their one network."""
        copies = self.function
        assert isinstance(copies, CopiesFunction)
        ensemble = copy(self)
        ensemble.function = copies.network
        y = copies.by_copy(self.rows.y.repeat(members // len(self.rows.y), axis=0))
        ensemble.rows = self.rows._replace(y=y, offset=self.rows.offset[:, :1])
        ensemble.placed_rows = self._place(ensemble.rows)
        if self.frozen is not None:
            ensemble.frozen = np.tile(self.frozen.reshape(copies.num_outputs, -1), (members, 1))
        return ensemble

    def _place(self, rows: TrainingRows) -> TrainingRows:
        weights = None if rows.weights is None else self.placed(rows.weights)
        return TrainingRows(
            self.placed(rows.X), self.placed(rows.y), self.placed(rows.offset), weights
        )

    def _read(self, X: Any, y: Any) -> TrainingRows:
        shapes = self.shapes
        X = shapes.read_inputs(X).copy()
        if not len(X):
            raise InputError("X has no rows, so there is nothing to train on.")
        self.function, offset = self._whole_function.split_offset(X)
        return TrainingRows(
            X, self.loss.read_targets(shapes, y, len(X), self._members).copy(), offset
        )

    def batch(self, step: int, size: int | None) -> TrainingRows:
        """The rows of this step."""
        rows = self.placed_rows
        if self._draw_rows is not None and step:
            return self._place(self._read(*self._draw_rows(self.rng)))
        if self._draw_rows is not None or size is None or size >= len(rows.X):
            return rows
        return rows.mini_batch(moved_like(rows.X, self.choose_rows(1, size)[0]))

    def choose_rows(self, steps: int, size: int) -> Ints:
        """The rows of the next mini-batches, (steps, size).

        Each epoch is shuffled anew. A last, short batch is filled up from the next epoch.
        """
        count = len(self.rows.X)
        if (missing := steps * size - len(self.waiting)) > 0:
            epochs = np.arange(count)[None].repeat(math.ceil(missing / count), axis=0)
            self.waiting = np.append(self.waiting, self.rng.permuted(epochs, axis=1))
        chosen = self.waiting[: steps * size]
        self.waiting = self.waiting[steps * size :]
        return chosen.reshape(steps, size)

    def save_draws(self) -> tuple[Any, Ints]:
        """What decides the batches and shots to come: the generator's state and the rows waiting."""
        return self.rng.bit_generator.state, self.waiting

    def restore_draws(self, rng_state: Any, waiting: Ints) -> None:
        self.rng.bit_generator.state = rng_state
        self.waiting = waiting

    def values(self, theta: Floats) -> Floats:
        """The model's exact values on all the rows, (S, rows, C)."""
        rows = self.rows_beside(theta)
        return self.function.values(theta, rows.X) + rows.offset

    def loss_of(self, values: Floats, rows: TrainingRows | None = None) -> Floats:
        """The loss (S,) of the model's values on these rows, by default on all."""
        rows = rows or self.rows_beside(values)
        return on_host(self.loss.value(values, rows.y, rows.weights))

    def exact_loss(self, theta: Floats) -> Floats:
        """The loss (S,) on all the rows, without shots."""
        return self.loss_of(self.values(theta))

    def estimated_losses(self, ensembles: list[Floats], rows: TrainingRows) -> Floats:
        """Each ensemble's loss (S,) on these rows, from one call, and from shots if the run has any."""
        members = np.arange(len(ensembles) * len(ensembles[0])) % len(ensembles[0])
        function = self.function.for_members(members)
        theta = np.concatenate(ensembles)
        if self.shots:
            values = function.measured_values(theta, rows.X, self.shots, self.rng)
        else:
            values = function.values(theta, rows.X)
        losses = self.loss_of(values + rows.offset, rows._replace(y=rows.targets_of(members)))
        return losses.reshape(len(ensembles), -1)

    def gradient(
        self, theta: Floats, rows: TrainingRows, exact: bool = False
    ) -> tuple[Floats, Floats]:
        """The loss (S,) and its gradient. They come from the run's shots, unless `exact`."""
        values, gradient = self.values_and_gradient(theta, rows, exact)
        return self.loss_of(values, rows), gradient

    def values_and_gradient(
        self, theta: Floats, rows: TrainingRows, exact: bool = False
    ) -> tuple[Floats, Floats]:
        """The model's values, and the gradient of the loss."""
        X, y, offset, weights = rows
        function = self.function
        shots = None if exact else self.shots
        if self.loss.by_row and not shots:
            loss = RowLoss(self.loss.formula, y, offset, weights)
            values, gradient = function.gradient(theta, X, loss)
            return values + offset, self.without_frozen(gradient)

        if shots:
            values = function.measured_values(theta, X, shots, self.rng) + offset
        else:
            values = function.values(theta, X) + offset
        derivative = rows.weighted(self.loss.derivative(values, y))
        # The model would blame its own angles for a derivative of the loss that is not finite.
        is_undefined = ~np.isfinite(derivative).all(axis=(1, 2))
        derivative[is_undefined] = 0
        if shots:
            gradient = function.measured_gradient(theta, X, derivative, shots, self.rng)
        else:
            gradient = function.gradient(theta, X, fixed(derivative))[1]
        gradient[is_undefined] = np.nan
        return values, self.without_frozen(gradient)

    def without_frozen(self, derivatives: Floats) -> Floats:
        """Derivatives by the weights, (S, P) or (S, k, P), with zeros for the frozen weights."""
        if self.frozen is None:
            return derivatives
        frozen = self.frozen if derivatives.ndim == 2 else self.frozen[..., None, :]
        return np.where(moved_like(derivatives, frozen), 0.0, derivatives)

    def gradient_seconds(self, members: int) -> float:
        """The rough time of a gradient, with the cost of the call itself."""
        return 1e-4 + members * self.function.gradient_seconds(len(self.rows.X))

    def curvature(self, theta: Floats) -> Floats:
        """The size of the Hessian's largest eigenvalue (S,), by power iteration from below.

        It is zero where the gradient is not finite nearby.
        """
        step = 1e-5 * (self.epsilon / np.finfo(float).eps) ** (1 / 3)  # of a finite difference
        centre = self.gradient(theta, self.rows, exact=True)[1]
        direction = self.without_frozen(np.random.default_rng(0).normal(size=theta.shape))
        for _ in range(_POWER_STEPS):
            length = np.linalg.norm(direction, axis=1, keepdims=True)
            direction *= step / np.maximum(length, 1e-300)
            change = self.gradient(theta + direction, self.rows, exact=True)[1] - centre
            direction = np.where(np.isfinite(change), change, 0.0)
        return np.linalg.norm(direction, axis=1) / step
