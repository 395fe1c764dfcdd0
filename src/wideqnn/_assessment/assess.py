"""`assess`: from a circuit and raw rows to the answer."""

from collections.abc import Collection

from numpy.typing import ArrayLike

from wideqnn._assessment.facts import scorer_for
from wideqnn._assessment.result import Assessment
from wideqnn._checks import positive_number, whole_number
from wideqnn._data.preparation import CircuitLike, labelled_rows, warn_of
from wideqnn._data.split import choose_test_rows
from wideqnn._data.targets import Classes, Task, fit_target
from wideqnn._errors import InputError
from wideqnn._estimators.base import begin_fit, calibrate
from wideqnn._estimators.qnn import QNNClassifier, QNNRegressor, recipe_of
from wideqnn._estimators.weights import ClassWeight
from wideqnn._recipe.answer import TIME_BUDGET, find_answer
from wideqnn._recipe.limit import why_too_narrow
from wideqnn._recipe.method import LossLike, OptimizerName
from wideqnn._training.optimizers import Optimizer


def assess(
    circuit: CircuitLike,
    X: ArrayLike,
    y: ArrayLike,
    X_test: ArrayLike | None = None,
    y_test: ArrayLike | None = None,
    optimizer: Optimizer | OptimizerName | None = None,
    loss: LossLike | None = None,
    seed: int = 0,
    *,
    task: Task | None = None,
    learning_rate: float | None = None,
    steps: int | None = None,
    batch_size: int | None = None,
    input_scale: float | None = None,
    class_weight: ClassWeight | None = None,
    select_features: bool = True,
    rescale: bool = True,
    keep: Collection[str | int] = (),
    time_budget: float = TIME_BUDGET,
) -> Assessment:
    """Tell what training a circuit on these rows would give.

    It prepares the data, and chooses the input scale and the length of training from the training
    rows alone, exactly as `QNNClassifier` and `QNNRegressor` do. It then makes the forecast and
    really trains a few seeds. Where that costs too much, it gives the forecast, checked by a part
    of the training. Where no value can be computed, it gives the forecast alone, marked untrusted.

    Parameters
    ----------
    circuit : Circuit, Network, Head or callable
        The circuit, or a function of the number of inputs that returns one.
    X : array_like or DataFrame of shape (n, features)
        The rows, as they are. A DataFrame may hold categories and missing cells.
    y : array_like of shape (n,) or (n, targets)
        Their labels or quantities.
    X_test : array_like or DataFrame of shape (m, features), optional
        Test rows. By default a quarter of X is held out.
    y_test : array_like of shape (m,) or (m, targets), optional
        Their labels or quantities.
    optimizer : {"gauss-newton", "adam", "gd", "sgd"} or an optimiser, optional
        The training to answer for. With a name, its length is validated. An object such as
        `wq.Adam(0.01, 500)` is used as it is. By default it is `wq.GaussNewton`.
    loss : {"squared", "logistic", "softmax"} or callable, optional
        By default it is the squared loss.
    seed : int
        Chooses the test rows, if none are given, and the initial weights.
    task : {"classification", "regression"}, optional
        By default text, two values or a few whole numbers are classes.
    learning_rate : float, optional
        The rate of a named optimiser, for a loss that is summed over rows.
    steps : int, optional
        The number of its steps, in place of a validated one.
    batch_size : int, optional
        The rows in each step. Without an `optimizer`, any of these three means gradient descent.
    input_scale : float, optional
        The factor on the standardised features, in place of a validated one.
    class_weight : dict or "balanced", optional
        A factor on the loss of each class. The baseline to beat is then in balanced accuracy.
    select_features : bool
        Whether validation may give the circuit only the few features that matter, or decorrelated
        ones, where that is much better.
    rescale : bool
        Whether to standardise the features. Switch it off for data that are already angles.
    keep : collection of str
        Columns of a DataFrame to use even if they look like identifiers.
    time_budget : float
        The seconds that one seed's real training may take, as estimated from counts for one core.
        No clock is read, so a busy machine gives the same answer.

    Returns
    -------
    Assessment
        The score with its spread, the baselines, the verdict and the trained estimator.

    Examples
    --------
    >>> import wideqnn as wq
    >>> from sklearn.datasets import make_moons
    >>> X, y = make_moons(120, noise=0.1, random_state=0)
    >>> answer = wq.assess(wq.circuits.brickwork(200, 4, 2), X, y)
    >>> answer.score > 0.9 > answer.baselines["majority"]
    True
    """
    if circuit is None:
        raise InputError(
            "assess needs a circuit, such as wq.circuits.brickwork(1000, 4, features)."
        )
    if (X_test is None) != (y_test is None):
        raise InputError("Give both X_test and y_test, or neither.")
    seed = whole_number(seed, "seed")
    time_budget = positive_number(time_budget, "time_budget")
    rows, labels, notes = labelled_rows(X, y)
    warn_of(notes)
    is_classification = isinstance(fit_target(labels, task), Classes)
    task = "classification" if is_classification else "regression"
    if X_test is None:
        is_test = choose_test_rows(rows, labels, task=task, keep=keep, seed=seed)
        X_test = rows[is_test]
        y_test = labels[is_test]
        rows = rows[~is_test]
        labels = labels[~is_test]
    if class_weight is not None and not is_classification:
        raise InputError(
            "class_weight is for classification, but this is a regression. Leave it out, or set "
            "the task to classification."
        )

    estimator = QNNClassifier(class_weight=class_weight) if is_classification else QNNRegressor()
    estimator.set_params(
        circuit=circuit,
        input_scale=input_scale,
        optimizer=optimizer,
        loss=loss,
        learning_rate=learning_rate,
        steps=steps,
        batch_size=batch_size,
        select_features=select_features,
        rescale=rescale,
        keep=keep,
        random_state=seed,
    )
    fitting = begin_fit(estimator, rows, labels, None)
    estimator.circuit = fitting.problem.network  # A function might not pickle.
    test = fitting.prepared.rows(X_test, y_test)
    warn_of(test.notes)
    if not len(test.X):
        raise InputError("X_test has no rows.")
    if not is_classification and not test.targets.var(axis=0).any():
        raise InputError("Every test row has the same target, so R² is undefined. Use more rows.")
    if fitting.problem.has_only_averages and why_too_narrow(fitting.problem):
        fitting.problem.body.plan()  # Only real training could answer, so refuse before any search.
    recipe = recipe_of(estimator, fitting, needs_held_out=True)
    if isinstance(estimator, QNNClassifier):
        assert recipe.held_out is not None
        calibrate(estimator, fitting.problem, recipe.held_out)
    scorer = scorer_for(estimator, test)
    answer = find_answer(recipe, scorer, fitting.seed, time_budget)
    return Assessment(estimator, fitting, recipe, scorer, answer)
