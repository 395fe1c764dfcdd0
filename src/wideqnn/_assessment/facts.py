"""Results as plain values: what `--json` prints, and what the summary and the page are made from."""

import copy
import math
from typing import Any

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._data.labels import plain_labels
from wideqnn._data.preparation import Rows
from wideqnn._errors import TooCostlyError
from wideqnn._estimators.base import Classifier, Estimator, begin_fit
from wideqnn._models.network import Network
from wideqnn._recipe.answer import Answer
from wideqnn._recipe.method import final_time
from wideqnn._recipe.problem import LearningProblem
from wideqnn._recipe.recipe import Recipe
from wideqnn._recipe.scores import MOST_BASELINE_ROWS, R2, Accuracy, Scorer
from wideqnn._training.gauss_newton import GaussNewton
from wideqnn._training.optimizers import GradientDescent

Facts = dict[str, Any]


def scorer_for(estimator: Estimator, test: Rows) -> Scorer:
    """It scores any network's outputs as this estimator would read them."""
    if isinstance(estimator, Classifier):
        return Accuracy(test.X, test.targets, estimator.calibration_.scores)
    return R2(test.X, test.targets)


def data_facts(estimator: Estimator, training: LearningProblem, scorer: Scorer) -> Facts:
    return {
        "task": estimator.task,
        "classes": plain_labels(estimator.classes_) if isinstance(estimator, Classifier) else None,
        "features": training.X.shape[1],
        "columns": estimator.features_.used_columns,
        "ignored_columns": estimator.features_.ignored_columns,
        "train_rows": len(training.X),
        "test_rows": len(scorer.X),
        "qubits": training.body.num_qubits,
    }


def score_facts(scorer: Scorer, outputs: Floats, training: LearningProblem) -> Facts:
    """The scores of networks with these outputs (networks, rows, columns)."""
    facts: Facts = {
        f"test_{scorer.metric}": float(scorer.scores(outputs).mean()),
        "standard_error": scorer.standard_error(outputs),
        "beats_baseline": scorer.beats_constant(outputs, training),
    }
    if isinstance(scorer, Accuracy):
        balanced, auc, confusion = scorer.by_class(outputs)
        facts |= {"balanced_accuracy": balanced, "auc": auc, "confusion": confusion.tolist()}
    return facts


def baseline_facts(scorer: Scorer, training: LearningProblem) -> Facts:
    scores = {
        f"{name}_{scorer.metric}": score for name, score in scorer.baselines(training).items()
    }
    return scores | {"baseline_rows": min(len(training.X), MOST_BASELINE_ROWS)}


def fitted_facts(
    estimator: Estimator, X: Any, y: Any, X_test: Any, y_test: Any, known: Facts
) -> Facts:
    """The scores of an estimator that was fitted to X and y. Baselines are skipped if `known`."""
    prepared, training, _ = begin_fit(copy.copy(estimator), X, y, None)
    scorer = scorer_for(estimator, prepared.rows(X_test, y_test))
    facts = data_facts(estimator, training, scorer)
    facts |= score_facts(scorer, estimator.outputs(X_test)[None], training)
    return facts if "baseline_rows" in known else facts | baseline_facts(scorer, training)


def answer_facts(answer: Answer, metric: str) -> Facts:
    return {
        "spread": answer.spread,
        "answered_by": "training" if answer.is_from_training else "forecast",
        f"forecast_{metric}": answer.forecast_score,
        f"trained_{metric}": answer.score if answer.is_from_training else None,
        f"ensemble_{metric}": answer.ensemble_score,
        "trained_seeds": len(answer.trained_scores),
        "trained_rows": answer.trained_rows,
        "trusted": answer.verdict.trusted,
        "verdict": str(answer.verdict),
        "checks": [check._asdict() for check in answer.verdict.checks],
        "trial_gap": answer.trial_gap,
        "kernel_error": answer.kernel_error,
    }


def recipe_facts(recipe: Recipe, answer: Answer, estimator: Estimator) -> Facts:
    problem = recipe.problem
    optimizer = answer.trained[0].optimizer if answer.trained else recipe.optimizer
    has_forecast = answer.forecast_score is not None
    rate = _plain_rate(recipe, answer)
    limit = recipe.forecast.max_learning_rate if has_forecast else 2 * rate
    time = final_time(optimizer)
    steps = None if isinstance(optimizer, GaussNewton) else getattr(optimizer, "steps", None)
    if steps is not None:
        rate = getattr(optimizer, "learning_rate", math.nan)
        rate = math.nan if callable(rate) else rate  # A schedule has no one rate.
    elif math.isfinite(time):
        steps = max(math.ceil(time / rate), 1)
    # Adam's steps, for one, are the same for a sum and for a mean.
    scales_with_loss = isinstance(optimizer, GradientDescent) or not math.isnan(time)
    large_steps = None
    if isinstance(optimizer, GaussNewton) and answer.trained:
        large_steps = answer.trained[0].steps
    return {
        "weights": problem.network.num_weights,
        "copies": problem.copies,
        "cones": _cones(problem.body),
        "chosen_by": recipe.chosen_by,
        "input_scale": recipe.input_scale,
        "rescaled": estimator.rescale,
        **_input_facts(recipe, estimator),
        "norm": problem.body.norm,
        "optimizer": type(optimizer).__name__,
        "loss": "custom" if callable(recipe.method.loss) else recipe.method.loss or "squared",
        "batch_size": getattr(optimizer, "batch_size", None),
        "gauss_newton_steps": large_steps,
        "was_improving": bool(recipe.was_improving),
        "ran_out_of_steps": not all(trained.is_complete for trained in answer.trained),
        "best_time": None if math.isnan(time) else time,
        "steps": steps,
        "learning_rate": rate,
        "learning_rate_mse": rate * len(problem.X) / 2 if scales_with_loss else rate,
        "max_learning_rate": limit,
        "max_learning_rate_mse": limit * len(problem.X) / 2,
        "rank": recipe.forecast.rank if has_forecast else None,
    }


def _plain_rate(recipe: Recipe, answer: Answer) -> float:
    """The largest rate of gradient descent at which no direction overshoots."""
    holds = answer.verdict and all(check.passed for check in answer.verdict.checks)
    if holds or recipe.problem.has_only_averages:
        return recipe.forecast.max_learning_rate / 2
    # Away from the limit, each network has a kernel of its own, and it changes in training.
    ends = [trained.theta[:1] for trained in answer.trained[:4]]
    return recipe.problem.stable_rate(np.concatenate([recipe.network.init(0, size=4), *ends]))


def _input_facts(recipe: Recipe, estimator: Estimator) -> Facts:
    input_map = recipe.input_map
    if input_map is None:
        return {"decorrelated": False, "selected_features": None, "input_columns": None}
    names = estimator.features_.input_names
    if names is not None and sorted(names) == sorted(recipe.network.input_names):
        names = recipe.network.input_names  # The inputs are then in the circuit's order.
    labels = range(len(input_map.columns)) if names is None else names
    return {
        "decorrelated": input_map.mixing is not None,
        "selected_features": input_map.selected and [labels[k] for k in input_map.selected],
        "input_columns": [labels[k] for k in input_map.columns],
    }


def _cones(network: Network) -> Facts | None:
    try:
        cones = network.light_cones()
    except TooCostlyError:
        return None
    return {"past": cones.past, "future": cones.future, "degree": cones.degree}
