"""`assess`: from a circuit and raw rows to the answer."""

from collections.abc import Collection

from numpy.typing import ArrayLike

from wideqnn._assessment.evaluation import evaluate, of_test_rows
from wideqnn._assessment.result import Assessment
from wideqnn._checks import positive_number, whole_number
from wideqnn._data.holdout import (
    check_running_numbers,
    hold_out,
    labelled_table,
    labelled_test_rows,
)
from wideqnn._data.preparation import CircuitLike, warn_of
from wideqnn._data.relations import Splitting
from wideqnn._data.targets import Task
from wideqnn._errors import InputError
from wideqnn._estimators.weights import ClassWeight
from wideqnn._recipe.answer import TIME_BUDGET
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
    groups: str | int | ArrayLike | None = None,
    order: str | int | ArrayLike | None = None,
    shuffle: bool = False,
    folds: int | None = None,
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

    Given an optimiser object and `rescale=False`, it changes neither the inputs, the output nor the
    targets, and answers for your own training loop.

    Parameters
    ----------
    circuit : Circuit, Network, Head or callable
        The circuit, or a function of the number of inputs that returns one.
    X : array_like or DataFrame of shape (n, features)
        The rows, as they are. A DataFrame may hold categories and missing cells.
    y : array_like of shape (n,) or (n, targets)
        Their labels or quantities.
    X_test : array_like or DataFrame of shape (m, features), optional
        Test rows. By default a quarter of X is held out: whole groups, the latest rows, or rows
        at random.
    y_test : array_like of shape (m,) or (m, targets), optional
        Their labels or quantities.
    optimizer : {"gauss-newton", "adam", "gd", "sgd"} or an optimiser, optional
        The training to answer for. With a name, its length is validated. An object such as
        `wq.Adam(0.01, 500)` is used as it is. By default it is `wq.GaussNewton`.
    loss : {"squared", "logistic", "softmax"} or callable, optional
        By default it is the squared loss.
    seed : int
        Chooses the test rows, if none are given, and the initial weights.
    groups : str or array_like of shape (n,), optional
        A column's name, or a value for each row. The rows of a group, such as one patient's, are
        never held out from each other. By default an identifier that repeats gives the groups.
    order : str or array_like of shape (n,), optional
        Likewise, the rows' times. The rows that are held out come after those that are trained on.
        By default a column of dates or times gives the order.
    shuffle : bool
        Whether the rows are independent, whatever identifiers or dates they have.
    folds : int, optional
        Cross-validate on so many folds, in place of one set of test rows.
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
        A factor on the loss of each class. Models are then compared by balanced accuracy.
    select_features : bool
        Whether validation may give the circuit only the few features that matter, or decorrelated
        ones, where that is much better.
    rescale : bool
        Whether to standardise the features. Switch it off for data that are already angles.
        With an optimiser object, False also leaves the output and the targets as they are.
    keep : collection of str
        Columns of a DataFrame to use even if they look like identifiers.
    time_budget : float
        About the seconds that one seed's real training may take, counted in operations.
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
    table, notes = labelled_table(X, y, Splitting(groups, order, shuffle), keep)
    warn_of(notes)
    test = None
    if X_test is not None:
        test, notes = labelled_test_rows(table, X_test, y_test, task)
        warn_of(of_test_rows(notes))
    holdout = hold_out(table, test, task, folds, seed)
    if holdout.task == "classification":
        check_running_numbers(table, keep)
    evaluation = evaluate(
        holdout,
        time_budget,
        circuit=circuit,
        input_scale=input_scale,
        optimizer=optimizer,
        loss=loss,
        learning_rate=learning_rate,
        steps=steps,
        batch_size=batch_size,
        class_weight=class_weight,
        select_features=select_features,
        rescale=rescale,
        keep=keep,
        random_state=seed,
    )
    return Assessment(evaluation)
