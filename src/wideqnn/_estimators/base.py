"""What the estimators share: scikit-learn's conventions, prepared data and probabilities."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field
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
from wideqnn._data.relations import Relations, Splitting
from wideqnn._data.targets import Classes, Quantities, Task, as_array, has_label
from wideqnn._errors import InputError
from wideqnn._estimators.calibration import Calibration
from wideqnn._estimators.weights import ClassWeight, weighted_rows, with_class_weights
from wideqnn._models.network import Network
from wideqnn._recipe.problem import LearningProblem
from wideqnn._recipe.validation import HeldOut

_BLOCK_ROWS = 2048  # Predictions are made in blocks, so that their memory does not grow with X.


class Fitting(NamedTuple):
    """A fit that has begun. The problem's rows are the prepared ones in a canonical order."""

    prepared: Prepared
    problem: LearningProblem
    seed: int


@dataclass(eq=False, repr=False)
class Estimator(BaseEstimator, ABC):
    """Fits prepared inputs to columns of targets that are about ±1.

    It is a dataclass so that each subclass inherits the constructor's parameters, which scikit-learn
    needs spelled out. A model file holds them, and the `fitted_fields` of every base class.
    """

    fitted_fields: ClassVar[tuple[str, ...]] = ("features_", "target_", "table_places_")
    task: ClassVar[Task]

    circuit: CircuitLike | None = None
    _: KW_ONLY
    input_scale: float | None = None
    rescale: bool = True
    keep: Collection[str | int] = ()
    random_state: int | np.random.RandomState | None = 0
    device: str = "cpu"

    features_: Features = field(init=False)
    target_: Any = field(init=False)
    input_scale_: float = field(init=False)
    # Set by `wideqnn train`: where each column stood in the table, and then the table's width.
    table_places_: list[int] | None = field(init=False, default=None)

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

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | str | None = None,
        order: ArrayLike | str | None = None,
    ) -> Self:
        """Fit the estimator.

        Parameters
        ----------
        X : array_like or DataFrame of shape (n, features)
            The training rows. A DataFrame may hold categories and missing cells.
        y : array_like of shape (n,) or, for a regressor, (n, targets)
            The labels or quantities. A DataFrame's rows that lack one are left out.
        sample_weight : array_like of shape (n,), optional
            A factor on each row's loss. A weight of 2 counts as the row twice.
        groups : str or array_like of shape (n,), optional
            A column's name, or a value for each row. Validation and calibration hold out whole
            groups. By default, a DataFrame's identifier that repeats makes the groups.
        order : str or array_like of shape (n,), optional
            A column's name, or a time for each row. Validation and calibration hold out later rows
            than they train on. By default, a DataFrame's column of dates gives the order.

        Returns
        -------
        Estimator
            This estimator.
        """
        fitting = begin_fit(self, *self._checked(X, y), sample_weight, Splitting(groups, order))
        held_out = self._fit_targets(fitting)
        if isinstance(self, Classifier):
            assert held_out is not None
            calibrate(self, fitting.problem, held_out)
        return self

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
        warn_of(self.features_.notes_on_cells(X) + self.features_.notes_on_range(X), stacklevel=4)
        return inputs

    def _scored_rows(self, X: Any, y: Any, weights: Any) -> tuple[Any, Array, Array | None]:
        check_is_fitted(self)
        X, labels, notes = labelled_rows(X, y, self.target_)
        warn_of(notes, stacklevel=3)
        if weights is not None and notes:
            weights = np.asarray(weights)[has_label(y, self.target_)]
        return X, labels, weights


@dataclass(eq=False, repr=False, kw_only=True)
class Classifier(ClassifierMixin, Estimator):
    fitted_fields: ClassVar[tuple[str, ...]] = ("calibration_", "noise_")
    task = "classification"

    class_weight: ClassWeight | None = None

    target_: Classes = field(init=False)
    calibration_: Calibration = field(init=False)
    noise_: float = field(init=False)

    @property
    def classes_(self) -> Array:
        """The labels, in the order of the columns of `predict_proba`."""
        return self.target_.labels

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

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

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
    estimator: Estimator,
    X: Any,
    y: Any,
    sample_weight: ArrayLike | None,
    splitting: Splitting | Relations | None = None,
) -> Fitting:
    """Prepare the rows, warn of what that changed, and give the estimator their coding."""
    target = None
    weights = None
    if sample_weight is not None:
        y = as_array(y)
        rows, weights = weighted_rows(X, y, sample_weight)
        if isinstance(estimator, Classifier):  # A class keeps its place even if it has no weight.
            target = Classes.fit(labelled_rows(X, y)[1])
        splitting = splitting and splitting.take(rows, len(y))
        X, y = (X.iloc if is_frame(X) else X)[rows], y[rows]
    prepared = prepare(
        X,
        y,
        estimator.circuit,
        task=estimator.task,
        rescale=estimator.rescale,
        keep=estimator.keep,
        splitting=splitting,
        target=target,
    )
    warn_of(prepared.train.notes, stacklevel=3)
    return begin_prepared_fit(estimator, prepared, weights)


def begin_prepared_fit(
    estimator: Estimator,
    prepared: Prepared,
    weights: Floats | None = None,
    as_written: bool = False,
) -> Fitting:
    """Give the estimator the coding of these rows.

    With `as_written`, quantities keep their units, and the network keeps its own output.
    """
    if as_written and isinstance(prepared.target, Quantities):
        prepared = _in_own_units(prepared, prepared.target)
    train = prepared.train
    has_classes = isinstance(estimator, Classifier)
    if isinstance(estimator, Classifier):
        assert isinstance(prepared.target, Classes)
        weights = with_class_weights(weights, estimator.class_weight, prepared.target, train.y)
    network = prepared.network or estimator._default_network(train.X.shape[1])  # noqa: SLF001
    if estimator.device != "cpu":  # A network that is on the GPU already stays there.
        network = network.on(estimator.device)
    estimator.features_ = prepared.features
    estimator.target_ = prepared.target
    estimator.table_places_ = None
    splitter = prepared.relations.splitter
    problem = LearningProblem(
        network, train.X, train.targets, weights, splitter, has_classes, keeps_output=as_written
    )
    seed = int(check_random_state(estimator.random_state).randint(2**31 - 1))
    return Fitting(prepared, problem.in_canonical_order(), seed)


def _in_own_units(prepared: Prepared, standardising: Quantities) -> Prepared:
    y = standardising.restore(prepared.train.targets)
    unchanged = Quantities(np.zeros_like(standardising.mean), np.ones_like(standardising.spread))
    train = prepared.train._replace(y=y, targets=y.reshape(len(y), -1))
    return prepared._replace(target=unchanged, train=train)


def calibrate(classifier: Classifier, problem: LearningProblem, held_out: HeldOut) -> None:
    """Fit the classifier's probabilities to outputs on rows that were held out."""
    classifier.calibration_ = calibration_of(problem, held_out)
    classifier.noise_ = held_out.squared_error * problem.variance


def calibration_of(problem: LearningProblem, held_out: HeldOut) -> Calibration:
    """Where the network keeps its own output, the largest output keeps deciding the class."""
    totals = np.bincount(problem.classes, problem.weights, max(problem.targets.shape[1], 2))
    held = problem.take(held_out.rows)
    return Calibration.fit(
        held_out.outputs,
        held.classes,
        totals / totals.sum(),
        held.weights,
        independent=None if held.splitter is None else len(np.unique(held.splitter.units)),
        shifts=not problem.keeps_output,
    )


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
