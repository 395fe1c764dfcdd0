"""Estimators that train real networks and mixtures."""

import math
from collections.abc import Collection
from typing import Any, ClassVar

import numpy as np

from wideqnn._arrays import Floats, Ints
from wideqnn._checks import positive_number, whole_number
from wideqnn._circuit.circuit import Circuit
from wideqnn._circuit.observables import Projector
from wideqnn._errors import DivergedError
from wideqnn._estimators.base import Classifier, Estimator, Regressor
from wideqnn._estimators.infinite import Forecasting
from wideqnn._forecast.coding import shuffled_ranks
from wideqnn._forecast.forecast import Forecast
from wideqnn._meanfield.mixture import Mixture
from wideqnn._models.model import Model
from wideqnn._models.network import Network
from wideqnn._training.optimizers import Adam, GradientDescent, Optimizer
from wideqnn._training.train import train

_MOST_FORECAST_ROWS = 1500
_RETRIES = 6
_RATE, _BATCH, _MOST_STEPS, _FEWEST_VALIDATED = 0.03, 128, 1000, 50  # for mixtures
_EXPERT_QUBITS, _EXPERT_LAYERS = 6, 3


class _Trained(Estimator):
    """A model with one output is trained once for each column of targets, as an ensemble."""

    fitted_fields: ClassVar[tuple[str, ...]] = (
        "model_",
        "theta_",
        "optimizer_",
        "loss_curve_",
        "input_scale_",
    )

    model_: Model
    input_scale_: float
    optimizer_: Optimizer

    def _train(
        self, X: Floats, targets: Floats, optimizer: Optimizer, seed: int, **options: Any
    ) -> Any:
        model, copies = self.model_, targets.shape[1] // self.model_.num_outputs
        y = targets.T.reshape(copies, *model._shape(len(X))) if model.num_outputs == 1 else targets
        run = train(
            model,
            self.input_scale_ * X,
            y,
            model.init(seed, size=copies),
            optimizer,
            seed=seed,
            **options,
        ).completed()
        self.theta_, self.loss_curve_ = run.theta, run.loss.sum(axis=0)
        return run

    def _held_out_errors(self, X: Floats, targets: Floats, seed: int) -> tuple[Ints, Floats]:
        """Steps of `optimizer_`, and the error at each on a fifth of the rows, held out."""
        ranks = shuffled_ranks(X, np.random.default_rng(seed))
        held = ranks < (ranks.max() + 1) / 5
        record = {"record": self.input_scale_ * X[held], "record_every": 10}
        run = self._train(X[~held], targets[~held], self.optimizer_, seed, **record)
        predictions = np.moveaxis(run.predictions, 0, 2).reshape(len(run.recorded), held.sum(), -1)
        return run.recorded, np.square(predictions - targets[held]).mean(axis=(1, 2))

    def _measure_noise(self, X: Floats, targets: Floats, seed: int) -> None:
        """It takes a training of its own, and only probabilities need it."""
        if isinstance(self, Classifier):
            self.noise_ = float(self._held_out_errors(X, targets, seed)[1][-1])

    def _outputs(self, X: Floats) -> Floats:
        return np.hstack(list(self.model_._values(self.theta_, self.input_scale_ * X)))


class _QNN(_Trained, Forecasting):
    def __init__(
        self,
        circuit: Any = None,
        *,
        qubits: int = 256,
        layers: int = 4,
        input_scale: float | None = None,
        optimizer: Optimizer | None = None,
        max_steps: int = 1000,
        rescale: bool = True,
        keep: Collection[str | int] = (),
        random_state: Any = 0,
        device: str = "cpu",
    ) -> None:
        self.device = device
        self.rescale = rescale
        self.keep = keep
        self.circuit, self.qubits, self.layers, self.input_scale = (
            circuit,
            qubits,
            layers,
            input_scale,
        )
        self.optimizer, self.max_steps, self.random_state = optimizer, max_steps, random_state

    def _fit_targets(self, given: Network | None, X: Floats, targets: Floats, seed: int) -> None:
        rows = np.random.default_rng(seed).permutation(len(X))[:_MOST_FORECAST_ROWS]
        forecast = self._forecast(given, X[rows], targets[rows], seed)
        self.model_, rate = forecast.network, 0.7 * forecast.max_learning_rate * len(rows) / len(X)
        if self.optimizer:
            self.optimizer_ = self.optimizer
            self._measure_noise(X, targets, seed)
            self._train(X, targets, self.optimizer_, seed)
            return
        for retry in range(_RETRIES + 1):
            self.optimizer_ = self._heavy_ball(forecast, rate)
            try:
                self._train(X, targets, self.optimizer_, seed)
                break
            except DivergedError:  # a narrow network's own kernel can be far above the average
                if retry == _RETRIES:
                    raise
                rate /= 2

    def _heavy_ball(self, forecast: Forecast, rate: float) -> Optimizer:
        """Momentum reaches the forecast's stopping time in about the root of the plain steps."""
        plain = forecast.best_time / rate
        steps = math.ceil(
            min(
                max(2.5 * math.sqrt(plain), 20),
                whole_number(self.max_steps, "max_steps", minimum=1),
            )
        )
        friction = min(max(steps / plain, 6 / steps), 1)
        return GradientDescent(min(rate, forecast.best_time / steps), steps, momentum=1 - friction)


class QNNClassifier(Classifier, _QNN):
    """A real wide network, trained on the squared loss; one copy a class if there are over two.

    `circuit` and `input_scale` are as in `InfiniteWidthClassifier`. Unless an `optimizer` is given,
    the forecast chooses gradient descent with momentum, for at most `max_steps`.
    Fitted: `model_`, `theta_` (copies, P), `optimizer_`, `input_scale_`, `loss_curve_`.
    """


class QNNRegressor(Regressor, _QNN):
    """As `QNNClassifier`, for one or several quantities."""


class _Mixture(_Trained):
    def __init__(
        self,
        circuit: Any = None,
        *,
        experts: int = 64,
        input_scale: float | None = None,
        optimizer: Optimizer | None = None,
        rescale: bool = True,
        keep: Collection[str | int] = (),
        random_state: Any = 0,
        device: str = "cpu",
    ) -> None:
        self.device = device
        self.rescale = rescale
        self.keep = keep
        self.circuit, self.experts, self.input_scale = circuit, experts, input_scale
        self.optimizer, self.random_state = optimizer, random_state

    def _fit_targets(self, given: Network | None, X: Floats, targets: Floats, seed: int) -> None:
        self.model_ = Mixture(self._placed(given or _amplitude_expert(X.shape[1])), self.experts)
        default_scale = 0.5 if given else 0.7 / math.sqrt(X.shape[1])
        default_scale = default_scale if self.rescale else 1.0
        self.input_scale_ = positive_number(self.input_scale or default_scale, "input_scale")
        self.optimizer_ = self.optimizer or Adam(
            _RATE, min(200 + len(X), _MOST_STEPS), batch_size=_BATCH
        )
        if self.optimizer is None and len(X) >= _FEWEST_VALIDATED:
            steps, errors = self._held_out_errors(X, targets, seed)
            self.optimizer_ = Adam(_RATE, max(int(steps[errors.argmin()]), 1), batch_size=_BATCH)
            self.noise_ = float(errors.min())
        else:
            self._measure_noise(X, targets, seed)
        self._train(X, targets, self.optimizer_, seed)


def _amplitude_expert(features: int) -> Network:
    """(1, x) as amplitudes, in as many registers as fit. A mixture of these is a ratio of
    polynomials in x, of degree two for each register."""
    size = features.bit_length()
    qubits = size * max(min(_EXPERT_QUBITS // size, 3), 1)
    circuit, each = Circuit(qubits, features, _EXPERT_LAYERS * qubits), np.arange(qubits)
    for register in each.reshape(-1, size):
        circuit.prepare_state([1.0, *circuit.inputs], register, normalize=True)
    for layer, weights in enumerate(circuit.weights.reshape(_EXPERT_LAYERS, qubits)):
        if layer:
            circuit.cx(each[:-1], each[1:])
        circuit.ry(weights, each)
    return Network(circuit, Projector("0" * qubits), norm=2.0**-qubits)


class MixtureClassifier(Classifier, _Mixture):
    """A mixture of small circuits, trained by Adam; one mixture a class if there are over two.

    `circuit` is the expert. By default it encodes the features as amplitudes, so that the mixture
    factors. Fitted: `model_`, `theta_` (copies, P), `optimizer_`, `input_scale_`, `loss_curve_`.
    """


class MixtureRegressor(Regressor, _Mixture):
    """As `MixtureClassifier`, for one or several quantities."""
