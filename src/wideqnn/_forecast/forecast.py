"""The law of a trained network at infinite width (Melchor Hernandez et al., 4.16 and 4.17)."""

import math
import warnings
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._checks import in_order, positive_number, whole_number
from wideqnn._errors import InputError, SampledWarning, UnsupportedError, UntrainableError
from wideqnn._forecast.dynamics import Schedule, describe_rate, read_schedule
from wideqnn._forecast.factors import Factors, FullFactors, Projection
from wideqnn._forecast.gaussian import Gaussian
from wideqnn._forecast.low_rank import LowRankFactors
from wideqnn._forecast.stopping import Validation
from wideqnn._forecast.verdict import Verdict, check_cones, check_mean, check_move
from wideqnn._kernels.sampled import Sampling, read_sampling
from wideqnn._models.copies import Copies
from wideqnn._models.network import Network

_MOST_FULL_RANK, _LOW_RANK = 3000, 2000
_UNSEEN_PROGRESS = 0.05


class _TestRows(NamedTuple):
    """What a prediction needs of its rows at any time."""

    X: Floats
    mean: Floats
    variance: Floats
    projection: Projection


class Forecast:
    """What training `model` on (X, y) with the loss ½‖f(X) − y‖² would give, without training.

    The model, a `Network` or `Copies`, is used as given: centre and normalise it first. The kernel
    is factored once, in O(n³), after which any time is cheap. `method` and `rtol` are those of
    `Network.kernels`; `seed` also shuffles the folds.

    Past 3,000 values, exact kernels are approximated at rank 2,000, and predictions report the
    error in `kernel_error`. `rank` overrides that; one of n or more means no approximation.

    `model` is the model, and `network` its network: one copy, if it is `Copies`.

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
        X: Any,
        y: Any,
        *,
        method: str = "auto",
        rtol: float = Sampling().rtol,
        seed: int = 0,
        rank: int | None = None,
    ) -> None:
        if not isinstance(model, Network | Copies):
            raise InputError(f"Forecast needs a Network or Copies, not {model!r:.80}.")
        self.model = model
        self.network = network = model.network if isinstance(model, Copies) else model
        self._columns = list(getattr(X, "columns", ()))
        self._X = X = model._inputs(X).copy()
        if not len(X):
            raise InputError("X has no rows. A forecast needs at least one training row.")
        size = len(X) * network.num_outputs
        self._targets = targets = model._targets(y, len(X)).reshape(size, -1).copy()
        options = {"method": method, "rtol": rtol, "seed": seed, "rank": rank}
        self._arguments = {
            "model": model,
            "X": X,
            "y": targets.reshape(model._shape(len(X))),
            **options,
        }
        self._method, sampling = method, read_sampling(rtol, seed)
        self._mean = network._mean(X, method, sampling).reshape(size, 1)
        is_exact = method != "sample" and network._core.refusal() is None
        if rank is None:
            rank = _LOW_RANK if size > _MOST_FULL_RANK and is_exact else size
        self.rank = min(whole_number(rank, "rank", minimum=1), size)
        self._factors: Factors
        if self.rank == size:
            self._factors = FullFactors(network, X, targets - self._mean, method, sampling)
        elif is_exact:
            self._factors = LowRankFactors(network, X, targets - self._mean, self.rank, sampling)
        else:
            raise UnsupportedError(
                "A low rank needs exact kernels. Leave rank out, and use fewer rows."
            )
        self._spectrum = self._factors.spectrum
        if not self._spectrum.largest > 0:
            raise UntrainableError(
                "No weight changes the network on these rows, so it cannot be trained."
            )
        self._last_rows: _TestRows | None = None

    @property
    def eigenvalues(self) -> Floats:
        """Those of the NTK on the training rows, in ascending order. Copies share one set.
        At a low rank, only the largest."""
        return self._spectrum.values.copy()

    @property
    def max_learning_rate(self) -> float:
        """2 / λmax: gradient descent is stable below it. For the mean squared error, times n/2."""
        return 2 / self._spectrum.largest

    @cached_property
    def validation(self) -> Validation:
        """One network's cross-validated squared error (`errors`) at each of `times`."""
        if len(self._X) < 2:
            raise InputError("Cross-validation needs at least two rows. Give a time or steps.")
        return self._factors.validate()

    @property
    def best_time(self) -> float:
        """The cross-validated stopping time for one network; infinite if there is only one row."""
        return self.validation.best_time if len(self._X) > 1 else math.inf

    @cached_property
    def verdict(self) -> Verdict:
        """Whether the limit holds for this network, and why."""
        gains = self._spectrum.progress(Schedule(np.asarray(self.best_time)))[1]
        squared_move = (
            float(gains**2 * self._spectrum.values @ self._energies) / self._targets.shape[1]
        )
        return Verdict(
            (
                check_cones(self.network),
                check_mean(
                    self._mean,
                    self.network._variance(self._X, self._method, self._factors.sampling),
                ),
                check_move(math.sqrt(squared_move * self.network._core.squared_angle_rate)),
            )
        )

    def loss(
        self, time: Any = None, *, steps: Any = None, learning_rate: float | None = None
    ) -> Any:
        """One network's expected training loss, shaped like `time` or `steps`."""
        learned = self._learned(self._schedule(time, steps, learning_rate))
        return 0.5 * (np.square(1 - learned) @ self._energies + self._factors.outside)

    def loss_std(
        self, time: Any = None, *, steps: Any = None, learning_rate: float | None = None
    ) -> Any:
        """The standard deviation of that loss between networks."""
        left = np.square(1 - self._learned(self._schedule(time, steps, learning_rate)))
        covariance, modes = self._factors.mode_covariance, self._factors.modes
        form = covariance * (modes.shape[1] * covariance / 2 + modes @ modes.T)
        return np.sqrt(np.maximum(np.sum((left @ form) * left, axis=-1), 0))

    def predict(
        self,
        X: Any = None,
        time: float | None = None,
        *,
        steps: int | None = None,
        learning_rate: float | None = None,
    ) -> Gaussian:
        """The law of the trained network's values on X.

        Give `time` (η·t, possibly `math.inf`) for gradient flow, or `steps` and `learning_rate` for
        gradient descent. With no length, training stops at `best_time`.
        """
        X, schedule = self._inputs(X), self._schedule(time, steps, learning_rate).single()
        rows = self._test_rows(X)
        update = self._update(X, time, steps=steps, learning_rate=learning_rate)
        # With A = [I, -update], the covariance A K₀ Aᵀ is K₀ + update·spreadᵀ + spread·updateᵀ.
        spread = 0.5 * update @ self._factors.mode_covariance - rows.projection.covariance

        def covariance() -> Floats:
            prior = self.network._kernels(
                rows.X, None, self._method, self._factors.sampling
            ).covariance
            return prior.reshape(len(update), len(update)) + 2 * update @ spread.T

        return Gaussian(
            rows.mean + update @ self._factors.modes,
            rows.variance + 2 * np.sum(update * spread, axis=1),
            covariance,
            self._factors.error(rows.projection, schedule),
            self.model._shape(len(X)),
            float(schedule.times),
            self.model.budget,
        )

    def follow(self, theta: Any, X: Any, time: float | None = None, **steps: Any) -> Floats:
        """The values on X that the forecast's dynamics give from these initial weights.

        They differ from `linearize`'s in using the analytic NTK rather than the network's own.
        """
        (weights, single), X = self.model._weights(theta), self._inputs(X)
        update = self._row_update(X, time, **steps)
        start = self.model._values(weights, self._X).reshape(len(weights), *self._targets.shape)
        values = self.model._values(weights, X)
        return self.model._shaped(
            values + (update @ (self._targets - start)).reshape(values.shape), single
        )

    def _learned(self, schedule: Schedule) -> Floats:
        """The share of each mode that is learned, for a loss that must not miss any."""
        longest = np.max(schedule.times, initial=0)
        if self._factors.missed_ntk and self._factors.missed_ntk * longest > _UNSEEN_PROGRESS:
            warnings.warn(
                f"By then training learns what lies outside the rank of {self.rank:,}, so the true "
                "loss is lower. Raise the rank.",
                SampledWarning,
                stacklevel=3,
            )
        return self._spectrum.progress(schedule)[0]

    def _inputs(self, X: Any) -> Floats:
        """A frame with the training frame's columns is read in their order."""
        return self.model._inputs(in_order(X, self._columns))

    def _row_update(self, X: Floats, time: Any = None, **steps: Any) -> Floats:
        """K(X, train) φ(K)."""
        if not isinstance(self._factors, FullFactors):
            raise UnsupportedError(
                f"This needs a forecast of full rank. Pass rank={len(self._targets)}."
            )
        return self._update(X, time, **steps) @ self._spectrum.vectors.T

    def _update(
        self, X: Floats, time: Any = None, *, steps: Any = None, learning_rate: Any = None
    ) -> Floats:
        """The same, with its columns in the eigenbasis."""
        schedule = self._schedule(time, steps, learning_rate).single()
        return self._test_rows(X).projection.ntk * self._spectrum.progress(schedule)[1]

    def __repr__(self) -> str:
        limit = describe_rate(self.max_learning_rate, len(self._X))
        return f"<Forecast from {len(self._X):,} rows; learning rates are stable below {limit}>"

    @cached_property
    def _energies(self) -> Floats:
        """The initial residual's expected square along each eigenvector, summed over copies."""
        spread = np.maximum(np.diag(self._factors.mode_covariance), 0)
        return np.square(self._factors.modes).sum(axis=1) + self._factors.modes.shape[1] * spread

    def _schedule(self, time: Any, steps: Any, learning_rate: float | None) -> Schedule:
        if time is None and steps is None and learning_rate is None:
            time = self.best_time
        elif time is None and steps is None:
            steps = np.ceil(self.best_time / positive_number(learning_rate, "learning_rate"))
        return read_schedule(time, steps, learning_rate, self._spectrum, len(self._X))

    def _test_rows(self, X: Floats) -> _TestRows:
        rows, options = self._last_rows, (self._method, self._factors.sampling)
        if rows is None or not np.array_equal(rows.X, X):
            mean, variance = self.network._mean(X, *options), self.network._variance(X, *options)
            rows = self._last_rows = _TestRows(
                X.copy(), mean.reshape(-1, 1), variance.ravel(), self._factors.project(X)
            )
        return rows
