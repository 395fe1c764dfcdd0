"""The linearised model, and how closely a real run follows it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from wideqnn._arrays import Floats, Ints
from wideqnn._checks import Seed
from wideqnn._errors import InputError
from wideqnn._evaluate.cotangent import Cotangent
from wideqnn._models.function import Function
from wideqnn._models.model import Model, function_of, shapes_of
from wideqnn._training.record import Run, job_of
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

    @property
    def tolerance(self) -> float | None:
        return self.original.tolerance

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
        values = self.values(theta, X)
        jacobian = self.expansion(X)[1]
        self.budget.check_memory(8.0 * values.size * self.num_weights, "The Jacobian")
        whole = np.broadcast_to(jacobian, (len(theta), *jacobian.shape[1:]))
        return values, whole.reshape(*values.shape, self.num_weights).copy()

    def gradient(self, theta: Floats, X: Floats, cotangent: Cotangent) -> tuple[Floats, Floats]:
        values = self.values(theta, X)
        jacobian = self.expansion(X)[1]
        weights = cotangent(values, slice(None), slice(None)).reshape(
            len(theta), 1, jacobian.shape[1]
        )
        return values, (weights @ jacobian)[:, 0]

    def for_members(self, members: slice | Ints) -> Function:
        return self if self.single else LinearFunction(self.original, self.centre[members], False)


class LinearModel(Model):
    """A model's expansion f(θ₀, x) + ∇f(θ₀, x)·(θ − θ₀) (Melchor Hernandez et al., 4.10).

    It is called and trained like the model. `linearize` makes one.

    Parameters
    ----------
    model : Model
        The model to expand. It is kept as the attribute `model`.
    theta : array_like of shape (P,) or (S, P)
        θ₀. Each member of an ensemble is expanded around its own weights.
    """

    _function: LinearFunction

    def __init__(self, model: Model, theta: ArrayLike) -> None:
        if not isinstance(model, Model):
            raise InputError(f"linearize needs a model such as a Network, not {model!r:.80}.")
        centre, single = shapes_of(model).read_weights(theta)
        super().__init__(LinearFunction(function_of(model), centre.copy(), single))
        self.model = model

    def init(self, seed: Seed = None, size: int | None = None) -> Floats:
        """Give the weights around which the model was linearised.

        Parameters
        ----------
        seed : int or numpy.random.Generator, optional
            It has no effect.
        size : int, optional
            The number of members. For the expansion of an ensemble, it can only be its size.

        Returns
        -------
        ndarray of shape (P,) or (S, P)
            θ₀.
        """
        if size is None and not self._function.single:
            size = len(self._function.centre)
        return super().init(seed, size)

    def trained(
        self,
        X: ArrayLike | None,
        y: ArrayLike,
        time: float | None = None,
        *,
        steps: int | None = None,
        learning_rate: float | None = None,
    ) -> Floats:
        """Train on ½‖f − y‖² from θ₀, in closed form.

        Parameters
        ----------
        X : array_like of shape (n, d)
            The training rows.
        y : array_like of shape (n,)
            Their targets.
        time : float, optional
            The time of gradient flow, which may be `math.inf`.
        steps : int, optional
            The steps of gradient descent, in place of a time.
        learning_rate : float, optional
            The learning rate of those steps.

        Returns
        -------
        ndarray of shape (P,)
            The trained weights.
        """
        rows = self._shapes.read_inputs(X)
        size = float(len(rows) * self.num_outputs)
        self.budget.check_memory(24 * size**2, "The kernel", "Use fewer rows, or wq.GaussNewton")
        values, jacobians = self._function.expansion(rows)
        targets = self._shapes.read_targets(y, len(rows), "y", len(values))
        residuals = (targets - values).reshape(len(values), -1)
        theta = self._function.centre.copy()
        for member, jacobian, residual in zip(theta, jacobians, residuals, strict=True):
            spectrum = Spectrum(jacobian @ jacobian.T)
            schedule = read_schedule(time, steps, learning_rate, spectrum, len(rows)).single()
            gains = spectrum.progress(schedule)[1]
            member += spectrum.vectors @ (gains * (residual @ spectrum.vectors)) @ jacobian
        return theta[0] if self._function.single else theta

    def predict(
        self,
        X: ArrayLike | None,
        y: ArrayLike,
        X_test: ArrayLike | None,
        time: float | None = None,
        *,
        steps: int | None = None,
        learning_rate: float | None = None,
    ) -> Floats:
        """Train as `trained` does, and compute the values on other rows (equation 4.15).

        Parameters
        ----------
        X : array_like of shape (n, d)
            The training rows.
        y : array_like of shape (n,)
            Their targets.
        X_test : array_like of shape (n2, d)
            The rows to predict.
        time : float, optional
            The time of gradient flow, which may be `math.inf`.
        steps : int, optional
            The steps of gradient descent, in place of a time.
        learning_rate : float, optional
            The learning rate of those steps.

        Returns
        -------
        ndarray of shape (n2,)
            The values.
        """
        rows, test_rows = self._shapes.read_input_pair(X, X_test, "X_test")
        return self(
            self.trained(rows, y, time, steps=steps, learning_rate=learning_rate), test_rows
        )

    def __repr__(self) -> str:
        return f"<Linearisation of {self.model!r}>"


def linearize(model: Model, theta: ArrayLike) -> LinearModel:
    """Expand a model to first order in its weights.

    Parameters
    ----------
    model : Model
        The model to expand.
    theta : array_like of shape (P,) or (S, P)
        The weights around which to expand it. Each member of an ensemble has its own.

    Returns
    -------
    LinearModel
        The expansion, which is called and trained like the model.

    Examples
    --------
    >>> import math, wideqnn as wq
    >>> net = wq.Network(wq.circuits.brickwork(50, 2, 1))
    >>> linear = wq.linearize(net, net.init(seed=0))
    >>> linear.predict([[0.0], [1.0]], [1.0, -1.0], [[1.0]], time=math.inf).round(6)
    array([-1.])
    """
    return LinearModel(model, theta)


@dataclass(frozen=True)
class Laziness:
    """How far a run strayed from its linearisation. An ensemble has arrays (S,) for the numbers.

    Parameters
    ----------
    weight_move : float
        The largest change of any weight (Melchor Hernandez et al., 7.5).
    kernel_drift : float
        The change of the empirical NTK on the training rows, relative to its Frobenius norm.
    linear_gap : float
        The largest difference from the linearised model's values, on the training and test rows
        (7.6).
    """

    weight_move: float | Floats
    kernel_drift: float | Floats
    linear_gap: float | Floats


def laziness(run: Run, X_test: ArrayLike | None = None) -> Laziness:
    """Measure how far a run strayed from its linearisation, which is trained in the same way.

    Parameters
    ----------
    run : Run
        What `train` returned.
    X_test : array_like of shape (n2, d), optional
        TrainingRows on which to compare the two, besides the training rows.

    Returns
    -------
    Laziness
        The measures. They all fall as a network widens.
    """
    if not isinstance(run, Run):
        raise InputError(f"laziness needs the Run that train returned, not {run!r:.80}.")
    job = job_of(run)
    model = run.model
    objective = job.objective()
    X = objective.rows.X
    rows = X if X_test is None else np.vstack([X, objective.shapes.read_inputs(X_test, "X_test")])
    start = np.atleast_2d(run.initial_theta)
    end = np.atleast_2d(run.theta)
    before = model.empirical_ntk(start, X).reshape(len(start), -1)
    after = model.empirical_ntk(end, X).reshape(len(end), -1)
    linear = linearize(model, run.initial_theta)
    linear_end = np.atleast_2d(job.repeat(linear, run).theta)
    gaps = function_of(model).values(end, rows) - function_of(linear).values(linear_end, rows)
    measures = (
        np.abs(end - start).max(axis=1),
        np.linalg.norm(after - before, axis=1) / np.linalg.norm(before, axis=1),
        np.abs(gaps).max(axis=(1, 2)),
    )
    return Laziness(
        *(float(measure[0]) if run.theta.ndim == 1 else measure for measure in measures)
    )
