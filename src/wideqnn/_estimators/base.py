"""What the estimators share: scikit-learn's conventions, prepared data and probabilities."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, check_X_y, column_or_1d, validate_data

from wideqnn._arrays import Array, Floats
from wideqnn._data.features import Features
from wideqnn._data.frames import as_table, is_frame
from wideqnn._data.preparation import CircuitLike, Prepared, labelled_rows, prepare, warn_of
from wideqnn._data.targets import Classes, Quantities, Task, as_array, has_label
from wideqnn._errors import InputError
from wideqnn._estimators.calibration import Calibration
from wideqnn._estimators.weights import (
    ClassWeight,
    weighted_rows,
    with_class_weights,
)
from wideqnn._models.network import Network
from wideqnn._recipe.limit import HeldOut
from wideqnn._recipe.problem import Problem, classes_of

_BLOCK_ROWS = 2048  # Predictions are made in blocks, so that their memory does not grow with X.


class Fitting(NamedTuple):
    """A fit that has begun. The problem's rows are the prepared ones in a canonical order."""

    prepared: Prepared
    problem: Problem
    seed: int


class Estimator(BaseEstimator, ABC):
    """Fits prepared inputs to columns of targets that are about ±1.

    A model file holds the constructor's parameters, and the `fitted_fields` of every base class.
    """

    fitted_fields: ClassVar[tuple[str, ...]] = ("features_", "target_", "table_places_")
    task: ClassVar[Task]

    circuit: CircuitLike | None
    rescale: bool
    keep: Collection[str | int]
    random_state: int | np.random.RandomState | None
    device: str

    features_: Features
    target_: Any
    # Set by `wideqnn train`: where each column stood in the table, and then the table's width.
    table_places_: list[int] | None = None

    @abstractmethod
    def _default_network(self, inputs: int) -> Network:
        """The network to use if the user gives no circuit."""

    @abstractmethod
    def _fit_targets(self, fitting: Fitting) -> HeldOut | None:
        """Fit the model. A classifier returns held-out outputs, to calibrate its probabilities."""

    @abstractmethod
    def _outputs(self, X: Floats) -> Floats:
        """(n, columns), for prepared inputs."""

    @property
    def n_features_in_(self) -> int:
        """The number of columns of the training rows, including any that were left out."""
        return len(self.features_.columns)

    @property
    def feature_names_in_(self) -> Array:
        """The names of those columns. It exists only if they had names."""
        if self.features_.names is None:
            raise AttributeError("The training rows had no column names.")
        return np.array(self.features_.names, object)

    @property
    def standardiser_(self) -> Callable[[ArrayLike], Floats]:
        """A function that codes and standardises rows, and keeps the order of their columns."""
        return self.features_.standardised

    @property
    def input_order_(self) -> list[int] | None:
        """Which of those columns each input of the circuit reads, if they are matched by name."""
        return self.features_.order

    def outputs(self, X: ArrayLike) -> Floats:
        """The network's own outputs, before any calibration or change of units.

        Parameters
        ----------
        X : array_like or DataFrame of shape (n, n_features_in_)
            The rows. A DataFrame's columns are matched by name.

        Returns
        -------
        ndarray of shape (n, columns)
            What the network gives for targets that are ±1 for classes, or standardised quantities.
        """
        return in_blocks(self._outputs, self._inputs(X))

    def _checked(self, X: Any, y: Any) -> tuple[Any, Any]:
        """scikit-learn's own checks, on all but what a DataFrame may hold besides numbers."""
        X = as_table(X)
        is_regressor = self.task == "regression"
        with _as_input_error():
            if y is None:
                raise ValueError("fit requires y to be passed, but the target y is None.")
            if not is_frame(X):
                options = {"y_numeric": is_regressor, "multi_output": is_regressor}
                X, y = check_X_y(X, y, dtype=np.float64, ensure_min_samples=2, **options)
            if not is_regressor:
                y = column_or_1d(as_array(y), warn=True)
                check_classification_targets(as_array(y[has_label(y)]))
        return X, y

    def _inputs(self, X: Any) -> Floats:
        """New rows, prepared as the training rows were."""
        check_is_fitted(self)
        X = as_table(X)
        if not is_frame(X) and self.features_.is_numeric:
            with _as_input_error():
                X = validate_data(self, X, reset=False, dtype=np.float64)
        inputs = self.features_(X)
        if not len(inputs):
            raise InputError("X has no rows.")
        warn_of(self.features_.notes_on_cells(X), stacklevel=4)
        return inputs

    def _scored_rows(self, X: Any, y: Any, weights: Any) -> tuple[Any, Array, Array | None]:
        check_is_fitted(self)
        X, labels, notes = labelled_rows(X, y, self.target_)
        warn_of(notes, stacklevel=3)
        if weights is not None and notes:
            weights = np.asarray(weights)[has_label(y, self.target_)]
        return X, labels, weights


class Classifier(ClassifierMixin, Estimator):
    fitted_fields: ClassVar[tuple[str, ...]] = ("calibration_", "noise_")
    task = "classification"
    target_: Classes
    class_weight: ClassWeight | None
    calibration_: Calibration
    noise_: float

    @property
    def classes_(self) -> Array:
        """The labels, in the order of the columns of `predict_proba`."""
        return self.target_.labels

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the classifier.

        Parameters
        ----------
        X : array_like or DataFrame of shape (n, features)
            The training rows. A DataFrame may hold categories and missing cells.
        y : array_like of shape (n,)
            The labels. A DataFrame's rows that have none are left out.
        sample_weight : array_like of shape (n,), optional
            A factor on each row's loss. A weight of 2 counts as the row twice.

        Returns
        -------
        Classifier
            This estimator.
        """
        fitting = begin_fit(self, *self._checked(X, y), sample_weight)
        held_out = self._fit_targets(fitting)
        assert held_out is not None
        calibrate(self, fitting.problem, held_out)
        return self

    def decision_function(self, X: ArrayLike) -> Floats:
        """Score each class: the network's output, shifted where the classes differ in size.

        Parameters
        ----------
        X : array_like or DataFrame of shape (n, n_features_in_)
            The rows. A DataFrame's columns are matched by name.

        Returns
        -------
        ndarray of shape (n, classes), or (n,) for two classes
            The largest score is the predicted class's. A single one is positive for the second.
        """
        outputs = self.outputs(X)
        scores = self.calibration_.scores(outputs)
        return scores if len(self.classes_) > 2 else scores[:, 1] - scores[:, 0]

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Give each class's probability, as calibrated on held-out training rows.

        Parameters
        ----------
        X : array_like or DataFrame of shape (n, n_features_in_)
            The rows. A DataFrame's columns are matched by name.

        Returns
        -------
        ndarray of shape (n, classes)
            The probabilities, in the order of `classes_`.
        """
        outputs = self.outputs(X)
        return self.calibration_.probabilities(outputs)

    def predict(self, X: ArrayLike) -> Array:
        """Predict the likeliest class.

        Parameters
        ----------
        X : array_like or DataFrame of shape (n, n_features_in_)
            The rows. A DataFrame's columns are matched by name.

        Returns
        -------
        ndarray of shape (n,)
            The labels, as they were typed in the training rows.
        """
        outputs = self.outputs(X)
        return self.classes_[self.calibration_.scores(outputs).argmax(axis=1)]

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Measure the accuracy.

        Parameters
        ----------
        X : array_like or DataFrame of shape (n, n_features_in_)
            The rows. A DataFrame's columns are matched by name.
        y : array_like of shape (n,)
            The true labels. A DataFrame's rows that have none are left out.
        sample_weight : array_like of shape (n,), optional
            How much each row counts.

        Returns
        -------
        float
            The share of rows whose class is predicted.
        """
        X, y, weights = self._scored_rows(X, y, sample_weight)
        predicted = self.predict(X)
        is_right = self.target_(predicted) == self.target_(y, strict=False)
        return float(np.average(is_right, weights=weights))


class Regressor(RegressorMixin, Estimator):
    task = "regression"
    target_: Quantities

    @property
    def target_mean_(self) -> Floats:
        """The mean of the training targets, shaped like one row of y."""
        return self.target_.mean[()]

    @property
    def target_std_(self) -> Floats:
        """Their standard deviation."""
        return self.target_.spread[()]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the regressor.

        Parameters
        ----------
        X : array_like or DataFrame of shape (n, features)
            The training rows. A DataFrame may hold categories and missing cells.
        y : array_like of shape (n,) or (n, targets)
            The quantities. A DataFrame's rows that lack one are left out.
        sample_weight : array_like of shape (n,), optional
            A factor on each row's loss. A weight of 2 counts as the row twice.

        Returns
        -------
        Regressor
            This estimator.
        """
        self._fit_targets(begin_fit(self, *self._checked(X, y), sample_weight))
        return self

    def predict(self, X: ArrayLike) -> Floats:
        """Predict the quantities.

        Parameters
        ----------
        X : array_like or DataFrame of shape (n, n_features_in_)
            The rows. A DataFrame's columns are matched by name.

        Returns
        -------
        ndarray of shape (n,) or (n, targets)
            The predictions, in the units of the training targets.
        """
        outputs = self.outputs(X)
        return self.target_.restore(outputs)

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Measure R², the share of the targets' variance that the predictions explain.

        Parameters
        ----------
        X : array_like or DataFrame of shape (n, n_features_in_)
            The rows. A DataFrame's columns are matched by name.
        y : array_like of shape (n,) or (n, targets)
            The true quantities. A DataFrame's rows that lack one are left out.
        sample_weight : array_like of shape (n,), optional
            How much each row counts.

        Returns
        -------
        float
            R², averaged over the targets.
        """
        X, y, weights = self._scored_rows(X, y, sample_weight)
        return float(r2_score(y, self.predict(X), sample_weight=weights))


def begin_fit(
    estimator: Estimator, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None
) -> Fitting:
    """Prepare the rows, and give the estimator their coding."""
    X, y, weights = weighted_rows(X, y, sample_weight)
    prepared = prepare(
        X, y, estimator.circuit, task=estimator.task, rescale=estimator.rescale, keep=estimator.keep
    )
    train = prepared.train
    warn_of(train.notes, stacklevel=3)
    if isinstance(estimator, Classifier):
        assert isinstance(prepared.target, Classes)
        weights = with_class_weights(weights, estimator.class_weight, prepared.target, train.y)
    network = prepared.network or estimator._default_network(train.X.shape[1])  # noqa: SLF001
    if estimator.device != "cpu":  # A network that is on the GPU already stays there.
        network = network.on(estimator.device)
    estimator.features_ = prepared.features
    estimator.target_ = prepared.target
    estimator.table_places_ = None
    problem = Problem(network, train.X, train.targets, weights)
    seed = int(check_random_state(estimator.random_state).randint(2**31 - 1))
    return Fitting(prepared, problem.in_canonical_order(), seed)


def calibrate(classifier: Classifier, problem: Problem, held_out: HeldOut) -> None:
    """Fit the classifier's probabilities to outputs on rows that were held out."""
    totals = np.bincount(classes_of(problem.targets), problem.weights)
    held = problem.take(held_out.rows)
    classifier.calibration_ = Calibration.fit(
        held_out.outputs, classes_of(held.targets), totals / totals.sum(), held.weights
    )
    squares = np.square(held_out.outputs - held.targets).mean(axis=1)
    classifier.noise_ = float(np.average(squares, weights=held.weights))


def in_blocks(function: Callable[[Floats], Floats], X: Floats) -> Floats:
    """`function(X)`, for one that treats each row apart."""
    starts = range(0, len(X), _BLOCK_ROWS)
    return np.concatenate([function(X[start : start + _BLOCK_ROWS]) for start in starts])


@contextmanager
def _as_input_error() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InputError(str(error)) from None
