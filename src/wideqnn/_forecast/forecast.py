"""A trained network's distribution at infinite width (Melchor Hernandez et al., 4.16 and 4.17)."""

import bisect
import math
import warnings
from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple, get_args

import numpy as np
from numpy.typing import ArrayLike

from wideqnn._arrays import Floats
from wideqnn._checks import column_names, in_order, positive_number, real_array, whole_number
from wideqnn._data.duplicates import originals
from wideqnn._data.split import Fold
from wideqnn._errors import InputError, SampledWarning, UnsupportedError, UntrainableError
from wideqnn._evaluate.cotangent import fixed
from wideqnn._forecast.factors import FullFactors, KernelFactors, Projection
from wideqnn._forecast.gaussian import Gaussian
from wideqnn._forecast.low_rank import LowRankFactors
from wideqnn._forecast.stopping import Validation, random_folds
from wideqnn._forecast.verdict import (
    LARGEST_MOVE,
    Check,
    Verdict,
    check_mean,
    check_move,
    check_terms,
    expected_move,
    independent_terms,
    learning_move,
    unchecked_terms,
)
from wideqnn._kernels.result import AveragingMethod
from wideqnn._kernels.sampled import Sampling, read_sampling
from wideqnn._models.copies import Copies
from wideqnn._models.model import function_of, shapes_of
from wideqnn._models.network import Network
from wideqnn._progress import task
from wideqnn._training.schedules import Schedule, Spectrum, describe_rate, read_schedule

MOST_FULL_RANK = 3000  # values, for which the kernels and their folds take 0.7 GB
LOW_RANK = 2000  # which takes about as much, whatever the rows


class _TestRows(NamedTuple):
    """What a prediction needs of its rows at any time."""

    X: Floats
    mean: Floats
    variance: Floats
    projection: Projection


class Forecast:
    """What training a wide model on the loss ½‖f(X) − y‖² would give, without training it.

    The kernel is factored once, in O(n³), after which any training time is cheap. `wq.assess`
    prepares raw data, chooses the input scale and checks the forecast by real training.

    Parameters
    ----------
    model : Network or Copies
        It is used as given, so centre and normalise it first.
    X : array_like of shape (n, d)
        The training rows. If they have column names, later data frames are matched to those.
    y : array_like of shape (n,) or (n, C)
        The targets, shaped like the model's values.
    method : {"auto", "exact", "sample", "paths"}
        How the kernels are averaged, as in `Network.kernels`.
    rtol : float
        The relative standard error of sampled kernels.
    seed : int
        Draws the sampled networks or paths, and shuffles the folds.
    rank : int, optional
        The rank at which exact kernels are approximated; `kernel_error` in a prediction then gives
        the error. By default it is full up to 3,000 values, and 2,000 beyond.
    sample_weight : array_like of shape (n,), optional
        A positive factor on each row's loss.
    columns : sequence, optional
        The names of the columns of X, if it does not carry them itself.
    folds : iterable of (train, held) pairs, optional
        The indices of the rows that cross-validation trains on and holds out, as a scikit-learn
        splitter gives them. Pass them if rows come in groups or in order. By default there are five
        random folds, in which copies of a row stay together.

    Attributes
    ----------
    model : Network or Copies
        The model as given.
    network : Network
        The model or, of `Copies`, one copy.
    X, y : ndarray
        Copies of the training rows, in the order of the model's inputs, and of their targets.
    rank : int
        The rank in use.

    Examples
    --------
    >>> import numpy as np, wideqnn as wq
    >>> X = np.linspace(-1, 1, 20)[:, None]
    >>> net = wq.Network(wq.circuits.brickwork(1000, 4, 1)).normalized(X)
    >>> forecast = wq.Forecast(net, X, np.sin(2 * X[:, 0]))
    >>> forecast.predict([[0.25]]).mean.round(3)
    array([0.479])
    """

    def __init__(
        self,
        model: Network | Copies,
        X: ArrayLike | None,
        y: ArrayLike,
        *,
        method: AveragingMethod = "auto",
        rtol: float = Sampling().rtol,
        seed: int = 0,
        rank: int | None = None,
        sample_weight: ArrayLike | None = None,
        columns: Sequence[Hashable] | None = None,
        folds: Iterable[tuple[ArrayLike, ArrayLike]] | None = None,
    ) -> None:
        if not isinstance(model, Network | Copies):
            raise InputError(f"Forecast needs a Network or Copies, not {model!r:.80}.")
        self.model = model
        self.network = model.network if isinstance(model, Copies) else model
        self._function = function = function_of(self.network)
        self._shapes = shapes_of(model)
        self._columns = column_names(X) if columns is None else list(columns)
        self.X = X = self._shapes.read_inputs(X).copy()
        if not len(X):
            raise InputError("X has no rows. A forecast needs at least one training row.")
        if self._columns and len(self._columns) != X.shape[1]:
            raise InputError(f"columns has {len(self._columns)} names, but X has {X.shape[1]}.")
        size = len(X) * function.num_outputs
        self._targets = self._shapes.read_targets(y, len(X)).reshape(size, -1).copy()
        self.y = self._targets.reshape(self._shapes.of_values(len(X)))
        self._weights = None if sample_weight is None else _read_weights(sample_weight, len(X))
        self._root_weights = np.ones(size)
        if self._weights is not None:
            self._root_weights = np.sqrt(self._weights).repeat(function.num_outputs)
        self._options = {"method": method, "rtol": rtol, "seed": seed, "rank": rank}
        self._method = method
        self._sampling = read_sampling(rtol, seed)
        self._is_exact = method in ("auto", "exact") and function.has_exact_kernels
        if method not in get_args(AveragingMethod):
            raise InputError(
                f'method must be "auto", "exact", "sample" or "paths", not {method!r:.80}.'
            )
        if rank is None:
            rank = LOW_RANK if size > MOST_FULL_RANK and self._is_exact else size
        self.rank = min(whole_number(rank, "rank", minimum=1), size)
        self._given_folds = None if folds is None else _read_folds(folds, len(X))
        if self.rank == size:
            FullFactors.check_memory(function, len(X))
        elif not self._is_exact:
            raise UnsupportedError(
                "A low-rank forecast needs exact kernels, and this one's are sampled. Leave "
                "rank out, and use fewer rows."
            )
        # Sampled kernels are slow, and wait for their first use: a verdict may not need them.
        if self._is_exact or method == "exact":
            _ = self._factors
        self._last_rows: _TestRows | None = None
        self._moves: dict[float, float] = {}

    def arguments(self) -> dict[str, Any]:
        """The arguments that make this forecast again. They are what its file holds.

        Returns
        -------
        dict
            Keyword arguments for `Forecast`.
        """
        has_plain_names = all(isinstance(name, str | int) for name in self._columns)
        return {
            "model": self.model,
            "X": self.X,
            "y": self.y,
            **self._options,
            "sample_weight": self._weights,
            "columns": self._columns if has_plain_names else None,
            "folds": self._given_folds and [list(fold) for fold in self._given_folds],
        }

    @property
    def eigenvalues(self) -> Floats:
        """The eigenvalues of the NTK on the training rows, in ascending order.

        Copies share one set. At a low rank there are only the largest.
        """
        return self._spectrum.values.copy()

    @property
    def max_learning_rate(self) -> float:
        """2 / λmax, below which gradient descent is stable. For the mean squared error, times n/2."""
        return 2 / self._spectrum.largest

    @cached_property
    def validation(self) -> Validation:
        """One network's cross-validated squared error (`errors`) at each of `times`."""
        if len(self.X) < 2:
            raise InputError("Cross-validation needs at least two rows. Give a time or steps.")
        times, errors = self._factors.validate()
        held = np.concatenate([fold.held for fold in self._folds])
        return Validation(times, errors / np.sum(self._root_weights[held] ** 2))

    @property
    def best_time(self) -> float:
        """The cross-validated stopping time for one network. It is infinite for a single row."""
        return self.validation.best_time if len(self.X) > 1 else math.inf

    @cached_property
    def verdict(self) -> Verdict:
        """Whether the limit holds for this network up to `best_time`, and why."""
        return self.verdict_at(None)

    def verdict_at(self, time: float | None) -> Verdict:
        """Judge whether the limit holds for this network up to some training time.

        Parameters
        ----------
        time : float or None
            The training time η·t. None stands for `best_time`.

        Returns
        -------
        Verdict
            The rules of thumb, without any real training. If the network is too narrow and its
            kernels would have to be sampled, that is the only check. If no value of the network can
            be computed, its width cannot be checked, and the limit is not trusted.
        """
        is_cheap = self._is_exact or self._function.computation.has_only_averages
        if not (self._terms_check.passed or is_cheap):
            return Verdict((self._terms_check,))
        time = self.best_time if time is None else time
        move = self.angle_move(time)
        late_change = math.inf
        if move > LARGEST_MOVE and len(self.X) > 1 and self._target_variance:
            errors = (
                self.validation.error_at(self.reachable_time(time)),
                self.validation.error_at(time),
            )
            late_change = abs(errors[0] - errors[1]) / self._target_variance
        return Verdict((self._terms_check, self._mean_check, check_move(move, late_change)))

    def reachable_time(self, time: float | None = None, *, move: float = LARGEST_MOVE) -> float:
        """How far real training can be expected to follow the forecast.

        Parameters
        ----------
        time : float, optional
            The training time η·t that is wanted; by default `best_time`.
        move : float
            How far the angles may move, in radians.

        Returns
        -------
        float
            That time if the angles move little until then, or else the last of `validation.times`
            at which they do.
        """
        time = self.best_time if time is None else time
        if self.angle_move(time) <= move:
            return time
        times = self.validation.until(time).times.tolist()
        return times[max(bisect.bisect_right(times, move, key=self.angle_move) - 1, 0)]

    def angle_move(self, time: float | None = None) -> float:
        """How far the angles that do the learning move, if the kernel stays frozen.

        Parameters
        ----------
        time : float, optional
            The training time η·t; by default `best_time`.

        Returns
        -------
        float
            A root mean square in radians, in which each angle counts by its share of the learning.
        """
        schedule = self._schedule(time, None, None).single()
        if (key := float(schedule.times)) not in self._moves:
            self._moves[key] = self._angle_move(schedule)
        return self._moves[key]

    def loss(
        self,
        time: ArrayLike | None = None,
        *,
        steps: ArrayLike | None = None,
        learning_rate: float | None = None,
    ) -> Floats:
        """One network's expected training loss.

        At a low rank, what lies outside the rank counts as never learned, and a `SampledWarning`
        tells when that matters.

        Parameters
        ----------
        time : float or array_like, optional
            Times η·t of a gradient flow; by default `best_time`.
        steps : int or array_like, optional
            Numbers of steps of gradient descent, in place of `time`.
        learning_rate : float, optional
            The rate of those steps.

        Returns
        -------
        ndarray
            The loss, shaped like `time` or `steps`.
        """
        learned = self._learned(self._schedule(time, steps, learning_rate))
        modes = self._factors.modes
        energies = np.square(modes).sum(axis=1) + modes.shape[1] * self._mode_variances
        return 0.5 * (np.square(1 - learned) @ energies + self._factors.outside)

    def loss_std(
        self,
        time: ArrayLike | None = None,
        *,
        steps: ArrayLike | None = None,
        learning_rate: float | None = None,
    ) -> Floats:
        """The standard deviation of the training loss between networks.

        Parameters
        ----------
        time : float or array_like, optional
            Times η·t of a gradient flow; by default `best_time`.
        steps : int or array_like, optional
            Numbers of steps of gradient descent, in place of `time`.
        learning_rate : float, optional
            The rate of those steps.

        Returns
        -------
        ndarray
            The standard deviation, shaped like `time` or `steps`.
        """
        left = np.square(1 - self._learned(self._schedule(time, steps, learning_rate)))
        covariance = self._factors.mode_covariance
        modes = self._factors.modes
        form = covariance * (modes.shape[1] * covariance / 2 + modes @ modes.T)
        return np.sqrt(np.maximum(np.sum((left @ form) * left, axis=-1), 0))

    def predict(
        self,
        X: ArrayLike | None = None,
        time: float | None = None,
        *,
        steps: int | None = None,
        learning_rate: float | None = None,
    ) -> Gaussian:
        """The distribution of the trained network's values on any number of rows.

        Parameters
        ----------
        X : array_like of shape (m, d)
            The rows to predict.
        time : float, optional
            The time η·t of a gradient flow, which may be `math.inf`; by default `best_time`.
        steps : int, optional
            The number of steps of gradient descent, in place of `time`.
        learning_rate : float, optional
            The rate of those steps; an unstable one is an error. Without `steps`, it takes as many
            as reach `best_time`.

        Returns
        -------
        Gaussian
            Its `mean` and `std` have the shape (m,) or (m, C).
        """
        X = self._read_inputs(X).copy()
        schedule = self._schedule(time, steps, learning_rate).single()
        # A block of test rows holds about eight matrices of so many entries, or 0.5 GB.
        entries = min(2**23, self.model.budget.bytes / 64)
        step = max(int(entries / (self.rank * self._function.num_outputs)), 1)
        blocks = []
        with task("Predicting") as report:
            for start in range(0, max(len(X), 1), step):
                rows = self._test_rows(X[start : start + step])
                update, spread = self._update_and_spread(rows, schedule)
                mean = rows.mean + update @ self._factors.modes
                variance = rows.variance + 2 * np.sum(update * spread, axis=1)
                blocks.append((mean, variance, self._factors.error(rows.projection, schedule)))
                report(min((start + step) / max(len(X), 1), 1))
        mean, variance, error = map(np.concatenate, zip(*blocks, strict=True))
        covariance = partial(self._covariance, X, schedule)
        shape = self._shapes.of_values(len(X))
        return Gaussian(
            mean, variance, covariance, error, shape, float(schedule.times), self.model.budget
        )

    def held_out_mean(self, time: float | None = None) -> Floats:
        """Each training row's forecast mean, from the folds that left it out.

        It needs a forecast of full rank.

        Parameters
        ----------
        time : float, optional
            It is rounded up to one of `validation.times`; by default it is `best_time`.

        Returns
        -------
        ndarray of shape (n,) or (n, C)
            The means, shaped like `y`. A row that no fold holds out has NaN.
        """
        time = float(self._schedule(time, None, None).single().times)
        learned = self._full_factors().cross_validation.learned(time)
        return (self._mean + learned / self._root_weights[:, None]).reshape(self.y.shape)

    def influence(
        self,
        X: ArrayLike,
        time: float | None = None,
        *,
        steps: int | None = None,
        learning_rate: float | None = None,
    ) -> Floats:
        """The matrix K(X, train) φ(K), which turns initial residuals into changes of the values.

        It needs a forecast of full rank.

        Parameters
        ----------
        X : array_like of shape (m, d)
            The rows whose values change.
        time : float, optional
            As in `predict`.
        steps : int, optional
            As in `predict`.
        learning_rate : float, optional
            As in `predict`.

        Returns
        -------
        ndarray of shape (m, n)
            With C observables in one network it is (m·C, n·C). Copies share one matrix.
        """
        vectors = self._full_factors().spectrum.vectors
        gains = self._gains(self._schedule(time, steps, learning_rate).single())
        update = self._test_rows(self._read_inputs(X)).projection.ntk * gains
        return update @ vectors.T * self._root_weights

    def follow(
        self,
        theta: ArrayLike,
        X: ArrayLike,
        time: float | None = None,
        *,
        steps: int | None = None,
        learning_rate: float | None = None,
    ) -> Floats:
        """The values that the forecast's dynamics give from these initial weights.

        They differ from those of `wq.linearize` in using the analytic NTK rather than the
        network's own. It needs a forecast of full rank.

        Parameters
        ----------
        theta : array_like of shape (P,) or (S, P)
            The initial weights of one model or of an ensemble.
        X : array_like of shape (m, d)
            The rows to predict.
        time : float, optional
            As in `predict`.
        steps : int, optional
            As in `predict`.
        learning_rate : float, optional
            As in `predict`.

        Returns
        -------
        ndarray
            The values, shaped like `model(theta, X)`.
        """
        weights, single = self._shapes.read_weights(theta)
        X = self._read_inputs(X)
        influence = self.influence(X, time, steps=steps, learning_rate=learning_rate)
        model = function_of(self.model)
        start = model.values(weights, self.X).reshape(len(weights), *self._targets.shape)
        values = model.values(weights, X)
        change = (influence @ (self._targets - start)).reshape(values.shape)
        return self._shapes.for_user(values + change, single)

    def __repr__(self) -> str:
        limit = describe_rate(self.max_learning_rate, len(self.X))
        return f"<Forecast from {len(self.X):,} rows; learning rates are stable below {limit}>"

    def _angle_move(self, schedule: Schedule) -> float:
        """A few drawn networks take the forecast's step, each from its own initial values."""
        if self._function.computation.has_only_averages:
            return self._expected_move(schedule)
        function = self._function.changed(is_centered=False)
        # The move is an average over weights, and a few thousand of them make it steady.
        draws = int(np.clip(4000 // function.num_weights, 2, 8))
        rng = np.random.default_rng(self._factors.sampling.seed)
        gains = self._gains(schedule)
        modes = self._factors.modes
        hardest_first = np.argsort(-np.square(gains[:, None] * modes).T @ self._spectrum.values)
        modes = modes[:, np.resize(hardest_first, draws)]
        modes = modes - np.sqrt(self._mode_variances)[:, None] * rng.standard_normal(modes.shape)
        rows, coefficients = self._factors.expand(gains[:, None] * modes)
        cotangent = np.ascontiguousarray(coefficients.T).reshape(draws, len(rows), -1)
        changes = function.gradient(function.draw(rng, draws), rows, fixed(cotangent))[1]
        return learning_move(function, changes)

    def _expected_move(self, schedule: Schedule) -> float:
        """For the copy that moves most. A mode of eigenvalue λ adds λ (gain · residual)² to ‖Δtheta‖²."""
        energies = np.square(self._factors.modes) + self._mode_variances[:, None]
        squares = (self._spectrum.values * np.square(self._gains(schedule))) @ energies
        return expected_move(self._function, self.X, float(squares.max()))

    def _read_inputs(self, X: ArrayLike | None) -> Floats:
        return self._shapes.read_inputs(in_order(X, self._columns))

    @cached_property
    def _mean(self) -> Floats:
        return self._function.mean(self.X, self._method, self._sampling).value.reshape(-1, 1)

    @cached_property
    def _folds(self) -> list[Fold]:
        """The folds in terms of values, of which a row has one for each output."""
        folds = self._given_folds or random_folds(
            originals(self.X), self._sampling.seed, self.rank < len(self._targets)
        )
        values = np.arange(len(self._targets)).reshape(len(self.X), -1)
        return [Fold(values[train].ravel(), values[held].ravel()) for train, held in folds]

    @cached_property
    def _factors(self) -> KernelFactors:
        residual = self._targets - self._mean
        training = (self._function, self.X, residual, self._root_weights, self._folds)
        factors: KernelFactors
        if self.rank == len(self._targets):
            factors = FullFactors(*training, self._method, self._sampling)
        else:
            factors = LowRankFactors(*training, self.rank, self._sampling)
        if not factors.spectrum.largest > 0:
            raise UntrainableError(
                "No weight changes the network on these rows, so it cannot be trained. Check "
                "that some weight reaches the observable."
            )
        return factors

    @property
    def _spectrum(self) -> Spectrum:
        return self._factors.spectrum

    def _full_factors(self) -> FullFactors:
        if not isinstance(self._factors, FullFactors):
            raise UnsupportedError(
                f"This needs a forecast of full rank. Pass rank={len(self._targets)}."
            )
        return self._factors

    @cached_property
    def _target_variance(self) -> float:
        by_row = self._targets.reshape(len(self.X), -1)
        deviations = by_row - np.average(by_row, axis=0, weights=self._weights)
        return float(np.average(np.square(deviations).mean(axis=1), weights=self._weights))

    @cached_property
    def _terms_check(self) -> Check:
        if self._function.computation.has_only_averages:
            return unchecked_terms()
        return check_terms(independent_terms(self._function, self.X))

    @cached_property
    def _mean_check(self) -> Check:
        if not self._mean.any():
            return check_mean(self._mean, np.ones(1))
        variance = self._function.variance(self.X, self._method, self._factors.sampling)
        return check_mean(self._mean, variance.value)

    @cached_property
    def _mode_variances(self) -> Floats:
        """The variance of the initial values along each eigenvector."""
        return np.maximum(np.diag(self._factors.mode_covariance), 0)

    def _schedule(
        self, time: ArrayLike | None, steps: ArrayLike | None, learning_rate: float | None
    ) -> Schedule:
        if time is None and steps is None and learning_rate is None:
            time = self.best_time
        elif time is None and steps is None:
            steps = np.ceil(self.best_time / positive_number(learning_rate, "learning_rate"))
        return read_schedule(time, steps, learning_rate, self._spectrum, len(self.X))

    def _gains(self, schedule: Schedule) -> Floats:
        return self._spectrum.progress(schedule)[1]

    def _learned(self, schedule: Schedule) -> Floats:
        """The share of each mode that is learned, for a loss that must not miss any."""
        longest = np.max(schedule.times, initial=0)
        # The modes that are left out would have been learned by more than a twentieth.
        if self._factors.missed_ntk and self._factors.missed_ntk * longest > 0.05:
            warnings.warn(
                f"This forecast keeps only {self.rank:,} eigenvectors of the kernel. Training "
                "this long learns others too, so the true loss is lower. Raise the rank.",
                SampledWarning,
                stacklevel=3,
            )
        return self._spectrum.progress(schedule)[0]

    def _test_rows(self, X: Floats) -> _TestRows:
        """The last rows are kept, as callers often ask for them at several times."""
        rows = self._last_rows
        if rows is None or not np.array_equal(rows.X, X):
            options = (self._method, self._factors.sampling)
            mean = self._function.mean(X, *options).value.reshape(-1, 1)
            variance = self._function.variance(X, *options).value.ravel()
            rows = _TestRows(X.copy(), mean, variance, self._factors.project(X))
            self._last_rows = rows
        return rows

    def _update_and_spread(self, rows: _TestRows, schedule: Schedule) -> tuple[Floats, Floats]:
        """With A = [I, -update], the covariance A K₀ Aᵀ is K₀ + update·spreadᵀ + spread·updateᵀ."""
        update = rows.projection.ntk * self._gains(schedule)
        return update, 0.5 * update @ self._factors.mode_covariance - rows.projection.covariance

    def _covariance(self, X: Floats, schedule: Schedule) -> Floats:
        """One copy's, before it is made symmetric."""
        prior = self._function.kernels(X, None, self._method, self._factors.sampling).covariance
        update, spread = self._update_and_spread(self._test_rows(X), schedule)
        return prior.reshape(len(update), len(update)) + 2 * update @ spread.T


def _read_folds(folds: Iterable[tuple[ArrayLike, ArrayLike]], rows: int) -> list[Fold]:
    message = (
        "folds must be pairs (train, held) of arrays, each with some distinct row numbers from 0 to "
        f"{rows - 1}."
    )
    try:
        read = [Fold(np.array(train), np.array(held)) for train, held in folds]
    except (TypeError, ValueError):
        raise InputError(message) from None
    for part in [part for fold in read for part in fold] or [np.empty(0)]:
        are_numbers = part.ndim == 1 and part.size and part.dtype.kind in "iu"
        if not (are_numbers and len(np.intersect1d(part, np.arange(rows))) == len(part)):
            raise InputError(message)
    return read


def _read_weights(sample_weight: ArrayLike, rows: int) -> Floats:
    weights = real_array(sample_weight, "sample_weight")
    if weights.shape != (rows,) or not (weights > 0).all():
        raise InputError(f"sample_weight must hold a positive number for each of the {rows} rows.")
    return weights.copy()
