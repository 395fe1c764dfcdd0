"""Choosing a recipe on each set of training rows, and finding what it gives on the test rows."""

import copy
import warnings
from typing import NamedTuple

import numpy as np

from wideqnn._assessment.comparison import Comparison, check_test_targets
from wideqnn._data.holdout import Holdout, Labelled
from wideqnn._data.preparation import Rows, prepare, warn_of
from wideqnn._data.targets import Classes
from wideqnn._errors import DivergedError, InputError, TooCostlyError, UnfinishedWarning
from wideqnn._estimators.base import Fitting, begin_prepared_fit, calibrate, calibration_of
from wideqnn._estimators.calibration import Calibration
from wideqnn._estimators.qnn import QNNClassifier, QNNRegressor, recipe_of
from wideqnn._estimators.weights import for_every_class
from wideqnn._recipe.answer import Answer, find_answer, score_alone
from wideqnn._recipe.limit import why_too_narrow
from wideqnn._recipe.recipe import Recipe
from wideqnn._recipe.scores import R2, Accuracy, Scorer
from wideqnn._training.optimizers import Optimizer

_SEEDS_AS_WRITTEN = 4  # This score is for comparison, and needs fewer seeds than the answer.


class Fit(NamedTuple):
    """An estimator that is fitted but for its weights, and how those are to be trained."""

    estimator: QNNClassifier | QNNRegressor
    fitting: Fitting
    recipe: Recipe


class ScoredFit(NamedTuple):
    """What a fit gives on its test rows."""

    fit: Fit
    test: Rows
    answer: Answer


class Evaluation(NamedTuple):
    holdout: Holdout
    runs: list[ScoredFit]  # One for each pair of training and test rows.
    final: Fit  # That of the model which the user gets.
    comparison: Comparison
    time_budget: float


def is_as_written(estimator: QNNClassifier | QNNRegressor) -> bool:
    """Whether the user has settled both the inputs and the training, so that nothing is changed."""
    return isinstance(estimator.optimizer, Optimizer) and not estimator.rescale


def evaluate(holdout: Holdout, time_budget: float, **parameters: object) -> Evaluation:
    """`parameters` are those of `QNNClassifier`. For a regression, `class_weight` must be None."""
    class_weight = parameters.pop("class_weight", None)
    template: QNNClassifier | QNNRegressor = QNNRegressor()
    if holdout.classes is not None:
        class_weight = for_every_class(class_weight, holdout.classes)
        template = QNNClassifier().set_params(class_weight=class_weight)
    elif class_weight is not None:
        raise InputError(
            "class_weight is for classification, but this is a regression. Leave it out, or set "
            "the task to classification."
        )
    template.set_params(**parameters)
    check_test_targets(holdout)

    estimator, fitting = _begin(template, holdout.final)
    warn_of(fitting.prepared.train.notes, stacklevel=3)
    if len(holdout.pairs) == 1:
        test = fitting.prepared.rows(holdout.pairs[0][1].X, holdout.pairs[0][1].y)
        warn_of(of_test_rows(test.notes), stacklevel=3)
        final = _with_recipe(estimator, fitting)
        runs = [_run(final, test, time_budget)]
    else:
        final = _with_recipe(estimator, fitting)
        runs = []
        for train, held in holdout.pairs:
            fit = _with_recipe(*_begin(template, train))
            runs.append(_run(fit, fit.fitting.prepared.rows(held.X, held.y), time_budget))
    comparison = Comparison(holdout, [run.fit.estimator for run in runs])
    return Evaluation(holdout, runs, final, comparison, time_budget)


def of_test_rows(notes: list[str]) -> list[str]:
    return [f"Test rows: {note}" for note in notes]


def score_as_written(run: ScoredFit, time_budget: float) -> float:
    """The score on the same inputs with the circuit's own output, or NaN if that fails."""
    recipe = run.fit.recipe
    if not recipe.changes_output:
        return run.answer.score
    target = run.fit.fitting.prepared.target
    calibration = None
    if isinstance(target, Classes):  # The largest output, or the sign of a single one, decides.
        calibration = Calibration(1.0, np.zeros(len(target.labels)))
    seeds = min(len(run.answer.trained_scores), _SEEDS_AS_WRITTEN)
    try:
        with warnings.catch_warnings(action="ignore", category=UnfinishedWarning):
            return score_alone(
                recipe.with_output_as_written(),
                _scorer(run.test, calibration),
                run.fit.fitting.seed,
                seeds,
                time_budget,
            )
    except (DivergedError, TooCostlyError):
        return np.nan


def _begin(
    template: QNNClassifier | QNNRegressor, rows: Labelled
) -> tuple[QNNClassifier | QNNRegressor, Fitting]:
    estimator = copy.copy(template)
    prepared = prepare(
        rows.X,
        rows.y,
        estimator.circuit,
        task=estimator.task,
        rescale=estimator.rescale,
        keep=estimator.keep,
        splitting=rows.relations,
    )
    fitting = begin_prepared_fit(estimator, prepared, as_written=is_as_written(estimator))
    estimator.circuit = fitting.problem.network  # A function might not pickle.
    return estimator, fitting


def _with_recipe(estimator: QNNClassifier | QNNRegressor, fitting: Fitting) -> Fit:
    if fitting.problem.has_only_averages and why_too_narrow(fitting.problem):
        fitting.problem.body.plan()  # Only real training could answer, so refuse before any search.
    recipe = recipe_of(estimator, fitting, needs_held_out=True)
    if isinstance(estimator, QNNClassifier):
        assert recipe.held_out is not None
        calibrate(estimator, fitting.problem, recipe.held_out)
    return Fit(estimator, fitting, recipe)


def _run(fit: Fit, test: Rows, time_budget: float) -> ScoredFit:
    estimator, fitting, recipe = fit
    scorer = forecast_scorer = _scorer(test, getattr(estimator, "calibration_", None))
    covered = recipe.for_forecast
    if covered is not recipe and isinstance(estimator, QNNClassifier):
        assert covered.held_out is not None
        forecast_scorer = _scorer(test, calibration_of(covered.problem, covered.held_out))
    answer = find_answer(recipe, scorer, fitting.seed, time_budget, forecast_scorer)
    return ScoredFit(fit, test, answer)


def _scorer(test: Rows, calibration: Calibration | None) -> Scorer:
    if calibration is None:
        return R2(test.X, test.targets)
    return Accuracy(test.X, test.targets, test.y, calibration.scores)
