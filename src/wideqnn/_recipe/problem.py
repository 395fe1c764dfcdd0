"""A network and the rows that it is to learn."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, softmax

from wideqnn._arrays import Floats, Ints
from wideqnn._data.duplicates import shuffled_ranks
from wideqnn._errors import InputError, Remedy, TooCostlyError, UnsupportedError, UntrainableError
from wideqnn._forecast.forecast import Forecast
from wideqnn._models.copies import Copies
from wideqnn._models.function import Function
from wideqnn._models.head import Head
from wideqnn._models.model import Model, function_of
from wideqnn._models.network import Network, as_network
from wideqnn._recipe.inputs import InputMap, circuit_inputs

_KEEP_INPUTS = Remedy(
    "rescale",
    "If the circuit should get the features without standardising, pass {}.",
    "rescale=False",
)
_DRAWS = 128
_FEWEST_DRAWS = 16
_DRAWN_ROWS = 16
_DRAWING_SECONDS = 0.1
_NEGLIGIBLE_MEAN = 0.3  # in standard deviations
_SHARPNESSES = np.geomspace(0.5, 16, 11)[:, None, None]
_KERNEL_ROWS = 200
_KERNEL_DOUBLES = 1 << 24


class Problem(NamedTuple):
    """A network with one output is trained once for each column of the targets."""

    network: Network | Head
    X: Floats  # (n, inputs)
    targets: Floats  # (n, columns), of about unit size
    weights: Floats | None = None  # (n,), positive

    @property
    def copies(self) -> int:
        return self.targets.shape[1] // self.network.num_outputs

    @property
    def body(self) -> Network:
        """The network or, if it has a head, the one under that."""
        model: Any = self.network
        while not isinstance(model, Network):
            model = model.model if isinstance(model, Head) else model.network
        return model

    @property
    def has_only_averages(self) -> bool:
        """Whether the network is too deep to train, so that only its forecast can answer."""
        is_plain = isinstance(self.network, Network)
        return is_plain and function_of(self.body).computation.has_only_averages

    @property
    def model(self) -> Network | Copies:
        """One model whose values have the targets' shape. It is for the forecast, so has no head."""
        if isinstance(self.network, Head):
            raise UnsupportedError("The forecast does not cover a Head. Train it instead.")
        if self.network.num_outputs > 1:
            return self.network
        return Copies(self.network, self.targets.shape[1])

    @property
    def has_classes(self) -> bool:
        return bool((np.abs(self.targets) == 1).all())

    @property
    def variance(self) -> float:
        """The squared error of the best constant, but never zero."""
        mean = np.average(self.targets, axis=0, weights=self.weights)
        squares = np.square(self.targets - mean).mean(axis=1)
        floor = max(1e-3 * float(np.mean(self.targets**2)), 1e-12)
        return max(float(np.average(squares, weights=self.weights)), floor)

    def take(self, rows: Ints) -> "Problem":
        weights = None if self.weights is None else self.weights[rows]
        return Problem(self.network, self.X[rows], self.targets[rows], weights)

    def in_canonical_order(self) -> "Problem":
        """In an order that depends on the rows' contents alone, so that shuffling changes no fit."""
        table = np.hstack([self.X, self.targets])
        keys = table @ np.random.default_rng(0).normal(size=table.shape[1])
        return self.take(np.argsort(keys, kind="stable"))

    def some_rows(self, count: int) -> Ints:
        """A random choice of at most this many, in their order, and the same at every call."""
        return np.sort(np.random.default_rng(0).permutation(len(self.X))[:count])

    def shuffled_places(self) -> Floats:
        """For each row a random place in [0, 1), to cut folds from. Copies of a row share theirs.

        Each class is spread evenly, so that every stretch has its share of a rare one.
        """
        ranks = shuffled_ranks(self.X, np.random.default_rng(0))
        _, originals = np.unique(ranks, return_index=True)
        classes = classes_of(self.targets[originals]) if self.has_classes else 0 * originals
        places = np.empty(len(originals))
        for label in np.unique(classes):
            count = np.count_nonzero(classes == label)
            places[classes == label] = (np.arange(count) + 0.5) / count
        return np.argsort(np.argsort(places, kind="stable"))[ranks] / len(originals)

    def mistakes(self, outputs: Floats, error: float) -> float:
        """How bad these held-out outputs (n, columns) are, given their `error` by the loss.

        A line that parts two classes perfectly still has a large squared error. So for classes, half
        of the measure is the Brier score of the outputs at their best sharpness.
        """
        if not self.has_classes:
            return error
        if outputs.shape[1] == 1:
            chances = expit(_SHARPNESSES * outputs)
        else:
            chances = softmax(_SHARPNESSES * outputs, axis=2)
        squares = np.square(2 * chances - 1 - self.targets).mean(axis=2)
        sharpened = np.average(squares, axis=1, weights=self.weights).min() / self.variance
        return (error + min(float(sharpened), error)) / 2

    def scaled(self, input_map: InputMap | None, scale: float) -> "Problem":
        return self._replace(X=circuit_inputs(self.X, input_map, scale))

    def normalized(self, for_forecast: bool) -> "Problem":
        """With the network brought to zero mean and unit variance on these rows."""
        function = _uncentered(self.network)
        # A circuit that is undefined for the outermost rows says so now.
        if self.X.size and not self.has_only_averages:
            outermost = self.X[[self.X.min(axis=1).argmin(), self.X.max(axis=1).argmax()]]
            theta = function.draw(np.random.default_rng(0), 1)
            try:
                function.values(theta, outermost)
            except (TooCostlyError, UnsupportedError):
                raise
            except InputError as error:
                span = f"The inputs range from {self.X.min():.3g} to {self.X.max():.3g}."
                raise InputError(f"{error.problem} {span}", _KEEP_INPUTS) from None
        if isinstance(self.network, Head):
            if not isinstance(self.network.model, Network):
                return self
            body = _normalized_by_draws(self._replace(network=self.body))
            return self._replace(network=Head(body, self.network.outputs))
        if for_forecast:
            return self._replace(network=self.network.centered().normalized(self.X))
        return self._replace(network=_normalized_by_draws(self))

    def forecast(self) -> Forecast:
        return Forecast(self.model, self.X, self.targets, sample_weight=self.weights)

    def stable_rate(self, theta: Floats) -> float:
        """1 / λmax of these networks' own kernels, (S, P), estimated from some of the rows."""
        function = _uncentered(self.network)
        most = _KERNEL_DOUBLES // (function.num_weights * function.num_outputs)
        part = self.take(
            self.some_rows(int(np.clip(most, 8, _KERNEL_ROWS // function.num_outputs + 8)))
        )
        roots = np.ones(len(part.X)) if part.weights is None else np.sqrt(part.weights)
        largest = 1e-300
        for member in theta:
            jacobian = function.jacobian(member[None], part.X)[1][0] * roots[:, None, None]
            jacobian = jacobian.reshape(-1, function.num_weights)
            largest = max(largest, np.linalg.eigvalsh(jacobian @ jacobian.T)[-1])
        total = len(self.X) if self.weights is None else self.weights.sum()
        return float(np.square(roots).sum() / total / largest)


def classes_of(targets: Floats) -> Ints:
    """The class numbers behind columns of ±1."""
    return targets.argmax(axis=1) if targets.shape[1] > 1 else (targets[:, 0] > 0).astype(int)


def _uncentered(model: Model) -> Function:
    """It has the same gradients, and spares computing a mean."""
    if isinstance(model, Network):
        return function_of(model).changed(is_centered=False)
    return function_of(model)


def _normalized_by_draws(problem: Problem) -> Network:
    """Real training needs only about the right size, which a few drawn networks give.

    A sampled mean would cost thousands of networks for every row, so only a constant is taken off.
    """
    function = function_of(problem.body).changed(norm=1.0, is_centered=False)
    X = problem.X[problem.some_rows(_DRAWN_ROWS)]
    affordable = _DRAWING_SECONDS / max(function.gradient_seconds(len(X)), 1e-9)
    count = int(np.clip(affordable, _FEWEST_DRAWS, _DRAWS))
    values = function.values(function.draw(np.random.default_rng(0), count), X)
    spread = math.sqrt(values.var(axis=0).mean())
    if not spread > 1e-13 * np.abs(values).max():
        raise UntrainableError(
            "The network does not vary with its weights on these rows, so it cannot be trained. "
            "Check that some weight reaches the observable."
        )
    mean = values.mean(axis=(0, 1))
    if np.abs(mean).max() > _NEGLIGIBLE_MEAN * spread:
        observables = function.observables
        shifted = observables._replace(constants=observables.constants - mean)
        function = function.rebuilt(observables=shifted)
        values = values - mean
    return as_network(function.changed(norm=math.sqrt(np.square(values).mean(axis=(0, 1)).max())))
