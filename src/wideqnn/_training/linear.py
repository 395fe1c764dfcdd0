"""The linearised model, and how closely a real run follows it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from wideqnn._arrays import Floats, Ints
from wideqnn._errors import InputError
from wideqnn._evaluate.cotangent import Cotangent
from wideqnn._models.function import Function
from wideqnn._models.model import Model, function_of, shapes_of
from wideqnn._training.record import Run
from wideqnn._training.schedules import Spectrum, read_schedule

_KEPT = 2  # expansions: the training rows, and those being recorded


class LinearFunction(Function):
    """The first-order expansion around `centre` (S, P). A `single` centre serves any ensemble."""

    kind = "LinearModel"

    def __init__(self, original: Function, centre: Floats, single: bool) -> None:
        super().__init__(original.shapes, original.budget)
        self.original = original
        self.centre = centre
        self.single = single
        self._expansions: list[tuple[Floats, Floats, Floats]] = []

    def expansion(self, X: Floats) -> tuple[Floats, Floats]:
        """The values (S, n, C) and Jacobian (S, n·C, P) at θ₀."""
        for rows, values, jacobian in self._expansions:
            if np.array_equal(rows, X):
                return values, jacobian
        values, jacobian = self.original.jacobian(self.centre, X)
        jacobian = jacobian.reshape(len(values), len(X) * self.num_outputs, self.num_weights)
        self._expansions = [(X.copy(), values, jacobian), *self._expansions[: _KEPT - 1]]
        return values, jacobian

    def _check_members(self, count: int) -> None:
        if not self.single and count != len(self.centre):
            raise InputError(
                f"The model was linearised around {len(self.centre)} networks, so theta needs "
                f"as many, not {count}."
            )

    def draw(self, rng: np.random.Generator, size: int) -> Floats:
        self._check_members(size)
        return np.broadcast_to(self.centre, (size, self.num_weights)).copy()

    def values(self, theta: Floats, X: Floats) -> Floats:
        self._check_members(len(theta))
        values, jacobian = self.expansion(X)
        return values + (jacobian @ (theta - self.centre)[..., None]).reshape(
            len(theta), *values.shape[1:]
        )

    def jacobian(self, theta: Floats, X: Floats) -> tuple[Floats, Floats]:
        values, jacobian = self.values(theta, X), self.expansion(X)[1]
        self.budget.check_memory(8.0 * values.size * self.num_weights, "The Jacobian")
        whole = np.broadcast_to(jacobian, (len(theta), *jacobian.shape[1:]))
        return values, whole.reshape(*values.shape, self.num_weights).copy()

    def gradient(self, theta: Floats, X: Floats, cotangent: Cotangent) -> tuple[Floats, Floats]:
        values, jacobian = self.values(theta, X), self.expansion(X)[1]
        weights = cotangent(values, slice(None), slice(None)).reshape(
            len(theta), 1, jacobian.shape[1]
        )
        return values, (weights @ jacobian)[:, 0]

    def for_members(self, members: slice | Ints) -> Function:
        return self if self.single else LinearFunction(self.original, self.centre[members], False)


class LinearModel(Model):
    """f(θ₀, x) + ∇f(θ₀, x)·(θ − θ₀) (Melchor Hernandez et al., 4.10). `init` gives θ₀."""

    _function: LinearFunction

    def __init__(self, model: Model, theta: Any) -> None:
        if not isinstance(model, Model):
            raise InputError(f"linearize needs a model such as a Network, not {model!r:.80}.")
        centre, single = shapes_of(model).read_weights(theta)
        super().__init__(LinearFunction(function_of(model), centre.copy(), single))
        self.model = model

    def init(self, seed: Any = None, size: int | None = None) -> Floats:
        """The weights around which the model was linearised."""
        return super().init(
            seed, size if size is not None or self._function.single else len(self._function.centre)
        )

    def trained(
        self,
        X: Any,
        y: Any,
        time: float | None = None,
        *,
        steps: int | None = None,
        learning_rate: float | None = None,
    ) -> Floats:
        """The weights after training on ½‖f − y‖² from θ₀, in closed form."""
        X = self._shapes.read_inputs(X)
        values, jacobians = self._function.expansion(X)
        residuals = (self._shapes.read_targets(y, len(X), "y", len(values)) - values).reshape(
            len(values), -1
        )
        theta = self._function.centre.copy()
        for own, jacobian, residual in zip(theta, jacobians, residuals, strict=True):
            spectrum = Spectrum(jacobian @ jacobian.T)
            gains = spectrum.progress(
                read_schedule(time, steps, learning_rate, spectrum, len(X)).single()
            )[1]
            own += spectrum.vectors @ (gains * (residual @ spectrum.vectors)) @ jacobian
        return theta[0] if self._function.single else theta

    def predict(
        self, X: Any, y: Any, X_test: Any, time: float | None = None, **steps: Any
    ) -> Floats:
        """The values on X_test after that training: equation 4.15."""
        return self(self.trained(X, y, time, **steps), X_test)

    def __repr__(self) -> str:
        return f"<Linearisation of {self.model!r}>"


def linearize(model: Model, theta: Any) -> LinearModel:
    """The model's first-order expansion in its weights, called and trained like the model.

    With theta of shape (S, P), each member of the ensemble is expanded around its own weights.
    """
    return LinearModel(model, theta)


@dataclass(frozen=True)
class Laziness:
    """Numbers for one model, arrays (S,) for an ensemble."""

    weight_move: Any  # the largest change of any weight (7.5)
    kernel_drift: Any  # ‖K̂ₜ − K̂₀‖ / ‖K̂₀‖ on the training rows, in the Frobenius norm
    linear_gap: Any  # the largest |f − f_lin| on the training and test rows (7.6)


def laziness(run: Run, X_test: Any = None) -> Laziness:
    """How far a run strayed from its linearisation, which is trained in the same way."""
    model, X = run.model, run._X
    rows = X if X_test is None else np.vstack([X, shapes_of(model).read_inputs(X_test, "X_test")])
    start, end = np.atleast_2d(run.initial_theta), np.atleast_2d(run.theta)
    before, after = (
        model.empirical_ntk(theta, X).reshape(len(theta), -1) for theta in (start, end)
    )
    linear = linearize(model, run.initial_theta)
    gaps = np.abs(
        function_of(model).values(end, rows)
        - function_of(linear).values(
            np.atleast_2d(run._job.repeat(linear, len(run.times) - 1).theta), rows
        )
    )
    measures = (
        np.abs(end - start).max(axis=1),
        np.linalg.norm(after - before, axis=1) / np.linalg.norm(before, axis=1),
        gaps.max(axis=(1, 2)),
    )
    return Laziness(
        *(float(measure[0]) if run.theta.ndim == 1 else measure for measure in measures)
    )
