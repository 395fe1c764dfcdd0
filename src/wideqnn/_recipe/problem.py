"""A network and the rows that it is to learn."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from wideqnn._arrays import Floats, Ints
from wideqnn._data.split import Fold, Splitter
from wideqnn._errors import InputError, UnsupportedError
from wideqnn._forecast.forecast import Forecast
from wideqnn._forecast.stopping import FOLDS
from wideqnn._models.copies import Copies
from wideqnn._models.function import Function
from wideqnn._models.head import Head
from wideqnn._models.model import Model, function_of
from wideqnn._models.network import Network

# The largest eigenvalue grows in proportion to the rows, so this many values tell it closely enough.
_KERNEL_VALUES = 200


@dataclass(frozen=True, eq=False)
class LearningProblem:
    """A network with one output is trained once for each column of the targets."""

    network: Network | Head
    X: Floats  # (n, inputs)
    targets: Floats  # (n, columns)
    weights: Floats | None = None  # (n,), positive
    splitter: Splitter | None = None  # By default only copies of a row depend on each other.
    has_classes: bool = False  # The targets are then ±1.
    keeps_output: bool = False  # The network is then neither centred nor normalised.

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

    def check_trainable(self) -> None:
        """A network whose values are refused says so now, before any search."""
        if self.has_only_averages:
            self.body.plan()

    def drawn_values(self, X: Floats) -> Floats | None:
        """The values (n, outputs) of one drawn network before centring, if any can be computed."""
        if not X.size or self.has_only_averages:
            return None
        function = _uncentered(self.network)
        return function.values(function.draw(np.random.default_rng(0), 1), X)[0]

    @property
    def model(self) -> Network | Copies:
        """One model whose values have the targets' shape. It is for the forecast, so has no head."""
        if isinstance(self.network, Head):
            raise UnsupportedError("The forecast does not cover a Head. Train it instead.")
        if self.network.num_outputs > 1:
            return self.network
        return Copies(self.network, self.targets.shape[1])

    @property
    def classes(self) -> Ints:
        """Each row's class. Quantities count as one class."""
        return classes_of(self.targets) if self.has_classes else np.zeros(len(self.X), int)

    @cached_property
    def variance(self) -> float:
        """The squared error of the best constant, but never zero."""
        mean = np.average(self.targets, axis=0, weights=self.weights)
        squares = np.square(self.targets - mean).mean(axis=1)
        floor = max(1e-3 * float(np.mean(self.targets**2)), 1e-12)
        return max(float(np.average(squares, weights=self.weights)), floor)

    def take(self, rows: Ints) -> "LearningProblem":
        return replace(
            self,
            X=self.X[rows],
            targets=self.targets[rows],
            weights=None if self.weights is None else self.weights[rows],
            splitter=None if self.splitter is None else self.splitter.take(rows),
        )

    def with_inputs(self, X: Floats) -> "LearningProblem":
        return replace(self, X=X)

    def in_canonical_order(self) -> "LearningProblem":
        """In an order that depends on the rows' contents alone, so that shuffling changes no fit."""
        table = np.hstack([self.X, self.targets])
        keys = table @ np.random.default_rng(0).normal(size=table.shape[1])
        return self.take(np.argsort(keys, kind="stable"))

    def some_rows(self, count: int) -> Ints:
        """At most this many, with each class's share. They are in order, and always the same."""
        shuffled = np.random.default_rng(0).permutation(len(self.X))
        classes = self.classes[shuffled]
        places = np.empty(len(classes))
        for label, size in zip(*np.unique(classes, return_counts=True), strict=True):
            places[classes == label] = np.arange(size) / size
        return np.sort(shuffled[np.argsort(places, kind="stable")[:count]])

    def folds(self) -> list[Fold]:
        """The folds of every validation. They respect groups, order and copies.

        A row is held out only where its class is trained on, as no setting could get it right
        otherwise. If so no row can be held out, the training rows themselves judge.
        """
        splitter = self.splitter or Splitter.of_copies(self.X)
        classes = self.classes
        folds = [
            Fold(train, held[np.isin(classes[held], classes[train])])
            for train, held in splitter.folds(FOLDS, classes)
        ]
        folds = [fold for fold in folds if len(fold.held)]
        if not folds and splitter.kind != "random":
            raise InputError(
                f"No rows can be held out by their {splitter.kind}: validation needs two groups or "
                "times and, for classes, one that occurs in both. If the rows are independent, give "
                "no groups or order, and drop any column of identifiers or dates."
            )
        everything = np.arange(len(self.X))
        return folds or [Fold(everything, everything)]

    def forecast(self) -> Forecast:
        return Forecast(
            self.model, self.X, self.targets, sample_weight=self.weights, folds=self.folds()
        )

    def stable_rate(self, theta: Floats) -> float:
        """1 / λmax of these networks' own kernels, (S, P), estimated from some of the rows."""
        function = _uncentered(self.network)
        values = min(_KERNEL_VALUES, 2**24 // function.num_weights)  # The Jacobian stays in 128 MB.
        part = self.take(self.some_rows(max(values // function.num_outputs, 8)))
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
