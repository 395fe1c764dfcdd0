"""The classical models that a network is compared with, tuned on the training rows."""

import math
import warnings
from collections.abc import Callable, Iterator
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from wideqnn._arrays import Array, Floats, Ints
from wideqnn._assessment.measures import MEASURES
from wideqnn._data.split import Splitter

MOST_ROWS = 10_000  # A support vector machine takes n² time or more.
_TUNING_ROWS = 1000
_FOLDS = 5
_TREES = 100
_TUNING_TREES = 12  # These rank the settings as more would, at a fraction of the cost.
_MOST_TREE_ROWS = 3000  # that are drawn for one tree
_MOST_SPLIT_FEATURES = 24  # that a tree tries at one node, unless their square root is more
_ITERATIONS_PER_ROW = 10  # A machine that needs more is fitting noise.
IMPOSSIBLE = -1e9  # The score of a class that the training rows lack.

Settings = dict[str, Any]
Grid = dict[str, list[Any]]


class BaselineRows(NamedTuple):
    """`truth` is each row's class (n,), or its quantities (n, targets)."""

    versions: list[Floats]  # The standardised features, in one or more ways to tune over.
    truth: Array
    weights: Floats | None
    splitter: Splitter
    num_classes: int  # 0 for a regression

    def take(self, rows: Ints) -> "BaselineRows":
        return BaselineRows(
            [X[rows] for X in self.versions],
            self.truth[rows],
            None if self.weights is None else self.weights[rows],
            self.splitter.take(rows),
            self.num_classes,
        )

    def at_most(self, count: int) -> "BaselineRows":
        """A random choice in which each class keeps its share, and a rare one a row for each fold."""
        rows = np.random.default_rng(0).permutation(len(self.truth))
        if not self.num_classes:
            return self.take(np.sort(rows[:count]))
        members = [rows[self.truth[rows] == label] for label in range(self.num_classes)]
        chosen = [each[: max(len(each) * count // len(rows), _FOLDS)] for each in members]
        return self.take(np.sort(np.concatenate(chosen)))


class Baseline(NamedTuple):
    values: Floats  # (test rows, classes or targets)
    settings: Settings


def constant_values(rows: BaselineRows, count: int) -> Floats:
    """The best guess that ignores the features, for `count` rows."""
    if rows.num_classes:
        return np.tile(np.bincount(rows.truth, minlength=rows.num_classes), (count, 1)).astype(
            float
        )
    return np.tile(rows.truth.mean(axis=0), (count, 1))


def tuned_baselines(rows: BaselineRows, test: list[Floats], measure: str) -> dict[str, Baseline]:
    """Each family's predictions for the test rows, whose features come in the same versions."""
    from sklearn import config_context
    from sklearn.exceptions import ConvergenceWarning

    targets = 1 if rows.num_classes else rows.truth.shape[1]
    tuning = rows.at_most(int(_TUNING_ROWS / math.sqrt(targets)))
    rows = rows.at_most(MOST_ROWS)
    baselines = {}
    # scikit-learn's checks of its arguments take longer than a small fit.
    with (
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
        config_context(assume_finite=True, skip_parameter_validation=True),
    ):
        for name, family in _FAMILIES.items():
            version, settings = _best_settings(family, tuning, measure)
            model = family.model(rows, settings, False)
            values = _predictions(model, rows, rows.versions[version], test[version])
            baselines[name] = Baseline(values, settings)
    return baselines


class _Family(NamedTuple):
    grid: Callable[[BaselineRows, str], Grid]  # Of equals, the first is taken.
    model: Callable[[BaselineRows, Settings, bool], Any]  # The flag says that it is for tuning.


def _best_settings(family: _Family, rows: BaselineRows, measure: str) -> tuple[int, Settings]:
    """The version of the features and the settings that do best on the folds' held-out rows."""
    grid = family.grid(rows, measure)
    versions = range(1 if family is _FAMILIES["forest"] else len(rows.versions))  # Trees use ranks.
    candidates = [
        (version, dict(zip(grid, values, strict=True)))
        for version in versions
        for values in product(*grid.values())
    ]
    folds = rows.splitter.folds(_FOLDS, rows.truth if rows.num_classes else None)
    if not folds:
        return candidates[len(candidates) // 2]
    truth = rows.truth[np.concatenate([fold.held for fold in folds])]

    def held_out_values(version: int, settings: Settings) -> Iterator[Floats]:
        X = rows.versions[version]
        if "gamma" in settings:  # One kernel serves all the folds.
            from sklearn.metrics.pairwise import rbf_kernel

            X = rbf_kernel(X, gamma=settings["gamma"])
        for train, held in folds:
            part = rows.take(train)
            features = X[:, train] if "gamma" in settings else X
            model = family.model(part, settings, True)
            yield _predictions(model, part, features[train], features[held])

    scores = [
        MEASURES[measure](np.concatenate(list(held_out_values(*candidate)))[None], truth).value
        for candidate in candidates
    ]
    return candidates[int(np.nan_to_num(scores, nan=-math.inf).argmax())]


def _predictions(model: Any, rows: BaselineRows, X: Floats, X_new: Floats) -> Floats:
    """Fit the model to the features X of these rows, and give its values (new rows, columns)."""
    if not rows.num_classes:
        mean = rows.truth.mean(axis=0)
        spread = np.where(np.ptp(rows.truth, axis=0) > 0, rows.truth.std(axis=0), 1.0)
        columns = [model.fit(X, y).predict(X_new) for y in ((rows.truth - mean) / spread).T]
        return mean + spread * np.transpose(columns)
    present = np.unique(rows.truth)
    values = np.full((len(X_new), rows.num_classes), IMPOSSIBLE)
    if len(present) == 1:
        values[:, present] = 0
        return values
    model.fit(X, rows.truth, None if rows.weights is None else rows.weights / rows.weights.mean())
    if hasattr(model, "decision_function"):
        scores = model.decision_function(X_new)
        values[:, present] = scores if scores.ndim > 1 else np.outer(scores, [-0.5, 0.5])
    else:
        values[:, present] = np.log(model.predict_proba(X_new) + 1 / _TREES)
    return values


def _linear_grid(rows: BaselineRows, measure: str) -> Grid:
    if rows.num_classes:
        return {"C": [0.01, 0.1, 1.0, 10.0, 100.0]}
    return {"alpha": [1000.0, 100.0, 10.0, 1.0, 0.1, 0.001]}


def _linear_model(rows: BaselineRows, settings: Settings, is_for_tuning: bool) -> Any:
    from sklearn.linear_model import LogisticRegression, Ridge

    if rows.num_classes:
        return LogisticRegression(max_iter=100 if is_for_tuning else 1000, **settings)
    return Ridge(solver="svd", **settings)


def _rbf_grid(rows: BaselineRows, measure: str) -> Grid:
    features = rows.versions[0].shape[1]
    gammas = [factor / features for factor in (1 / 16, 1 / 4, 1, 4, 16)]
    grid: Grid = {"C": [1.0, 10.0, 100.0], "gamma": gammas}
    if measure == "auc":
        # Without weights, a machine may give up on a rare class and rank by noise.
        grid["class_weight"] = [None, "balanced"]
    return grid


def _rbf_model(rows: BaselineRows, settings: Settings, is_for_tuning: bool) -> Any:
    from sklearn.svm import SVC, SVR

    kernel = "precomputed" if is_for_tuning else "rbf"
    iterations = _ITERATIONS_PER_ROW * max(len(rows.truth), _TUNING_ROWS)
    return (SVC if rows.num_classes else SVR)(kernel=kernel, max_iter=iterations, **settings)


def _forest_grid(rows: BaselineRows, measure: str) -> Grid:
    features = rows.versions[0].shape[1]
    few = round(math.sqrt(features))
    many = max(min(features, _MOST_SPLIT_FEATURES), few)
    return {"min_samples_leaf": [1, 5], "max_features": sorted({few, many})}


def _forest_model(rows: BaselineRows, settings: Settings, is_for_tuning: bool) -> Any:
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

    return (RandomForestClassifier if rows.num_classes else RandomForestRegressor)(
        _TUNING_TREES if is_for_tuning else _TREES,
        max_samples=_MOST_TREE_ROWS if len(rows.truth) > _MOST_TREE_ROWS else None,
        random_state=0,
        **settings,
    )


_FAMILIES = {
    "linear": _Family(_linear_grid, _linear_model),
    "rbf": _Family(_rbf_grid, _rbf_model),
    "forest": _Family(_forest_grid, _forest_model),
}
