"""Results as plain values: what `--json` prints, and what the summary and the page are made from."""

import math
from collections.abc import Sequence

import numpy as np

from wideqnn._assessment.comparison import Facts
from wideqnn._assessment.evaluation import Fit, is_as_written
from wideqnn._data.features import Features
from wideqnn._data.holdout import Holdout, Labelled
from wideqnn._data.labels import plain_labels
from wideqnn._diagnosis.findings import some_of
from wideqnn._errors import TooCostlyError
from wideqnn._estimators.base import Classifier, Estimator
from wideqnn._models.network import Network
from wideqnn._recipe.answer import Answer
from wideqnn._recipe.method import final_time
from wideqnn._recipe.recipe import Recipe
from wideqnn._training.gauss_newton import GaussNewton
from wideqnn._training.optimizers import GradientDescent

_NOTABLE_SHIFT = 1e-3  # of outputs that are trained towards ±1


def data_facts(holdout: Holdout, features: Features) -> Facts:
    """`features` is the coding of the model that the user gets."""
    relations = holdout.final.relations
    return {
        "task": holdout.task,
        "classes": None if holdout.classes is None else plain_labels(holdout.classes.labels),
        "features": features.num_inputs,
        "columns": features.used_columns,
        "ignored_columns": features.ignored_columns,
        "train_rows": len(holdout.final.y),
        "test_rows": sum(len(test.y) for _, test in holdout.pairs),
        "split": holdout.kind,
        "grouped_by": relations.grouped_by,
        "ordered_by": relations.ordered_by,
        "shared_group_rows": sum(
            test.relations.rows_in_groups_of(train.relations) for train, test in holdout.pairs
        ),
        "folds": len(holdout.pairs) if holdout.pairs[1:] else None,
    }


def answer_facts(answers: Sequence[Answer], metric: str) -> Facts:
    """With folds, each score is the mean over them, and the verdict is that of the worst."""

    def mean(scores: list[float | None]) -> float | None:
        return None if None in scores else float(np.mean(np.array(scores)))

    is_trained = all(answer.is_from_training for answer in answers)
    judged = least_trusted(answers)
    return {
        "spread": math.hypot(*(answer.spread for answer in answers)) / len(answers),
        "answered_by": "training" if is_trained else "forecast",
        f"forecast_{metric}": mean([answer.forecast_score for answer in answers]),
        f"trained_{metric}": mean([answer.score if is_trained else None for answer in answers]),
        f"ensemble_{metric}": mean([answer.ensemble_score for answer in answers]),
        "trained_seeds": min(len(answer.trained_scores) for answer in answers),
        "trained_rows": min(answer.trained_rows for answer in answers),
        "forecast_loss": "squared" if any(answer.forecast_trial for answer in answers) else None,
        "trusted": judged.verdict.trusted,
        "verdict": str(judged.verdict),
        "checks": [check._asdict() for check in judged.verdict.checks],
        "trial_gap": judged.trial_gap,
        "kernel_error": judged.kernel_error,
    }


def least_trusted(answers: Sequence[Answer]) -> Answer:
    return min(answers, key=lambda answer: answer.verdict.trusted)


def changes(fit: Fit, rows: Labelled) -> list[str]:
    """A sentence for each thing that is done beyond training the circuit on the rows as they are."""
    estimator, _, recipe = fit
    features = estimator.features_
    sentences = []
    if any(column.kind == "category" for column in features.columns):
        sentences.append("Categories are coded as inputs of 0 and 1.")
    if np.isnan(features.read(rows.X)).any():
        sentences.append("Missing cells are filled in.")
    if features.scaling is not None:
        sentences.append(
            "The features are standardised, and new ones clipped to the training range."
        )
        if features.scaling.knots:
            sentences.append("Outliers are drawn in.")
    of_recipe = recipe.changes
    if recipe.input_map and recipe.input_map.selected:
        names = input_names(fit) or [f"feature {k}" for k in range(features.num_inputs)]
        read = some_of([names[k] for k in recipe.input_map.selected])
        of_recipe.insert(1, f"The circuit reads {read}.")  # after the sentence on the input map
    sentences += of_recipe
    if isinstance(estimator, Classifier):
        sentences.append("The classes are coded as −1 and +1.")
        if np.ptp(estimator.calibration_.shift) > _NOTABLE_SHIFT:
            sentences.append("The boundary between them is moved, as they differ in size.")
    elif not is_as_written(estimator):
        sentences.append("The targets are standardised.")
    return sentences


def input_names(fit: Fit) -> list[str] | None:
    """The table's own name for each feature, in the order of the circuit's inputs, if it has names."""
    features = fit.estimator.features_
    own = [name for column in features.columns for name in column.input_names]
    if None in own:
        return None
    names = [name if isinstance(name, str) else f"column {name}" for name in own]
    return [names[place] for place in features.order or range(len(names))]


def recipe_facts(recipe: Recipe, answer: Answer, estimator: Estimator) -> Facts:
    problem = recipe.problem
    optimizer = answer.trained[0].optimizer if answer.trained else recipe.optimizer
    has_forecast = answer.forecast_score is not None and recipe.for_forecast is recipe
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
        "qubits": problem.body.num_qubits,
        "weights": problem.network.num_weights,
        "copies": problem.copies,
        "cones": _cones(problem.body),
        "chosen_by": recipe.chosen_by,
        "input_scale": recipe.input_scale,
        "input_shift": recipe.input_shift,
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
    if (holds and recipe.time is not None) or recipe.problem.has_only_averages:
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
