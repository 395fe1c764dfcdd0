"""The law of a trained network at infinite width (Melchor Hernandez et al., 4.16 and 4.17)."""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._checks import positive_number
from wideqnn._errors import InputError, UntrainableError
from wideqnn._forecast.dynamics import Schedule, Spectrum, describe_rate, read_schedule
from wideqnn._forecast.gaussian import Gaussian
from wideqnn._forecast.stopping import Validation, cross_validate
from wideqnn._forecast.verdict import Verdict, check_cones, check_mean, check_move
from wideqnn._kernels.sampled import Sampling, read_sampling
from wideqnn._models.copies import Copies
from wideqnn._models.network import Network

_MATRICES = 9  # of the kernel's size, alive at once during cross-validation


class _TestRows(NamedTuple):
    """What a prediction needs of its rows at any time, in the eigenbasis of the training rows."""

    X: Floats
    mean: Floats
    variance: Floats
    ntk: Floats
    covariance: Floats
    ntk_parts: Floats | None


class Forecast:
    """What training `model` on (X, y) with the loss ½‖f(X) − y‖² would give, without training.

    The model, a `Network` or `Copies`, is used as given: centre and normalise it first. The kernel
    is factored once, in O(n³), after which any time is cheap. `method` and `rtol` are those of
    `Network.kernels`; `seed` also shuffles the folds.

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
    ) -> None:
        if not isinstance(model, Network | Copies):
            raise InputError(f"Forecast needs a Network or Copies, not {model!r:.80}.")
        self.model = model
        self._network = network = model.network if isinstance(model, Copies) else model
        self._X = X = model._inputs(X).copy()
        if not len(X):
            raise InputError("X has no rows. A forecast needs at least one training row.")
        size = len(X) * network.num_outputs
        self._targets = targets = model._targets(y, len(X)).reshape(size, -1).copy()
        model.budget.check_memory(
            8.0 * _MATRICES * size**2, f"A forecast from {len(X):,} rows", "Use fewer rows"
        )
        sampling = read_sampling(rtol, seed)._replace(parts=True)
        kernels = network._kernels(X, None, method, sampling)
        # Test rows must see the same drawn networks as the training rows.
        self._method, self._sampling = method, sampling._replace(samples=kernels.samples)
        self._ntk, self._covariance = (
            k.reshape(size, size) for k in (kernels.ntk, kernels.covariance)
        )
        self._ntk_parts = kernels._ntk_parts
        self._arguments = {
            "model": model,
            "X": X,
            "y": targets.reshape(model._shape(len(X))),
            "method": method,
            "rtol": rtol,
            "seed": seed,
        }
        self._mean = network._mean(X, method, sampling).reshape(size, 1)
        self._residual = targets - self._mean
        self._spectrum = Spectrum(self._ntk)
        if not self._spectrum.largest > 0:
            raise UntrainableError(
                "No weight changes the network on these rows, so it cannot be trained."
            )
        self._last_rows: _TestRows | None = None

    @property
    def eigenvalues(self) -> Floats:
        """Those of the NTK on the training rows, in ascending order. Copies share one set."""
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
        arrays = (self._ntk, self._covariance, self._residual)
        return cross_validate(*arrays, len(self._X), self._spectrum.largest, self._sampling.seed)

    @property
    def best_time(self) -> float:
        """The cross-validated stopping time for one network; infinite if there is only one row."""
        return self.validation.best_time if len(self._X) > 1 else math.inf

    @cached_property
    def verdict(self) -> Verdict:
        """Whether the limit holds for this network, and why."""
        gains = self._spectrum.progress(Schedule(np.asarray(self.best_time)))[1]
        squared_move = (
            float(gains**2 * self._spectrum.values @ self._energies) / self._residual.shape[1]
        )
        return Verdict(
            (
                check_cones(self._network),
                check_mean(self._mean, np.diag(self._covariance)),
                check_move(math.sqrt(squared_move * self._network._core.squared_angle_rate)),
            )
        )

    def loss(
        self, time: Any = None, *, steps: Any = None, learning_rate: float | None = None
    ) -> Any:
        """One network's expected training loss, shaped like `time` or `steps`."""
        learned = self._spectrum.progress(self._schedule(time, steps, learning_rate))[0]
        return 0.5 * np.square(1 - learned) @ self._energies

    def loss_std(
        self, time: Any = None, *, steps: Any = None, learning_rate: float | None = None
    ) -> Any:
        """The standard deviation of that loss between networks."""
        left = np.square(1 - self._spectrum.progress(self._schedule(time, steps, learning_rate))[0])
        covariance, modes = self._mode_covariance, self._modes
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
        X, schedule = self.model._inputs(X), self._schedule(time, steps, learning_rate).single()
        rows = self._test_rows(X)
        update = self._update(X, time, steps=steps, learning_rate=learning_rate)
        # With A = [I, -update], the covariance A K₀ Aᵀ is K₀ + update·spreadᵀ + spread·updateᵀ.
        spread = 0.5 * update @ self._mode_covariance - rows.covariance

        def covariance() -> Floats:
            prior = self._network._kernels(rows.X, None, self._method, self._sampling).covariance
            return prior.reshape(len(update), len(update)) + 2 * update @ spread.T

        return Gaussian(
            rows.mean + update @ self._modes,
            rows.variance + 2 * np.sum(update * spread, axis=1),
            covariance,
            self._kernel_error(rows, schedule),
            self.model._shape(len(X)),
            float(schedule.lengths) * (schedule.learning_rate or 1),
            self.model.budget,
        )

    def follow(self, theta: Any, X: Any, time: float | None = None, **steps: Any) -> Floats:
        """The values on X that the forecast's dynamics give from these initial weights.

        They differ from `linearize`'s in using the analytic NTK rather than the network's own.
        """
        (weights, single), X = self.model._weights(theta), self.model._inputs(X)
        update = self._update(X, time, **steps) @ self._spectrum.vectors.T
        start = self.model._values(weights, self._X).reshape(len(weights), *self._residual.shape)
        values = self.model._values(weights, X)
        return self.model._shaped(
            values + (update @ (self._targets - start)).reshape(values.shape), single
        )

    def _update(
        self, X: Floats, time: Any = None, *, steps: Any = None, learning_rate: Any = None
    ) -> Floats:
        """K(X, train) φ(K), with its columns in the eigenbasis."""
        schedule = self._schedule(time, steps, learning_rate).single()
        return self._test_rows(X).ntk * self._spectrum.progress(schedule)[1]

    def __repr__(self) -> str:
        limit = describe_rate(self.max_learning_rate, len(self._X))
        return f"<Forecast from {len(self._X):,} rows; learning rates are stable below {limit}>"

    @cached_property
    def _modes(self) -> Floats:
        return self._spectrum.vectors.T @ self._residual

    @cached_property
    def _mode_covariance(self) -> Floats:
        return self._spectrum.vectors.T @ self._covariance @ self._spectrum.vectors

    @cached_property
    def _energies(self) -> Floats:
        """The initial residual's expected square along each eigenvector, summed over copies."""
        spread = np.maximum(np.diag(self._mode_covariance), 0)
        return np.square(self._modes).sum(axis=1) + self._modes.shape[1] * spread

    def _schedule(self, time: Any, steps: Any, learning_rate: float | None) -> Schedule:
        if time is None and steps is None and learning_rate is None:
            time = self.best_time
        elif time is None and steps is None:
            steps = np.ceil(self.best_time / positive_number(learning_rate, "learning_rate"))
        return read_schedule(time, steps, learning_rate, self._spectrum, len(self._X))

    def _test_rows(self, X: Floats) -> _TestRows:
        rows, network = self._last_rows, self._network
        if rows is None or not np.array_equal(rows.X, X):
            options, shape = (
                (self._method, self._sampling),
                (len(X) * network.num_outputs, len(self._ntk)),
            )
            kernels = network._kernels(X, self._X, *options)
            rows = self._last_rows = _TestRows(
                X.copy(),
                network._mean(X, *options).reshape(-1, 1),
                network._variance(X, *options).ravel(),
                kernels.ntk.reshape(shape) @ self._spectrum.vectors,
                kernels.covariance.reshape(shape) @ self._spectrum.vectors,
                kernels._ntk_parts,
            )
        return rows

    @cached_property
    def _spectra_without_each_part(self) -> list[Spectrum]:
        return [Spectrum(kernel) for kernel in _without_each(self._ntk_parts)]

    def _kernel_error(self, rows: _TestRows, schedule: Schedule) -> Floats:
        """A jackknife over the parts of the sampled NTK."""
        if rows.ntk_parts is None:
            return np.zeros((len(rows.mean), self._residual.shape[1]))
        means = [
            ntk
            @ (
                (spectrum.vectors * spectrum.progress(schedule)[1])
                @ (spectrum.vectors.T @ self._residual)
            )
            for ntk, spectrum in zip(
                _without_each(rows.ntk_parts), self._spectra_without_each_part, strict=True
            )
        ]
        return np.std(means, axis=0) * math.sqrt(len(means) - 1)


def _without_each(parts: Any) -> Floats:
    return (parts.sum(axis=0) - parts) / (len(parts) - 1)
