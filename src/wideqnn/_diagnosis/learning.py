"""Findings on what training learns from these labels. They read the validation's table."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from wideqnn._data.scaling import Scaling
from wideqnn._data.split import Splitter
from wideqnn._diagnosis.findings import Finding, some_of
from wideqnn._forecast.stopping import CrossValidation
from wideqnn._forecast.verdict import Check, Verdict
from wideqnn._recipe.answer import find_answer
from wideqnn._recipe.candidates import Candidate, open_choices
from wideqnn._recipe.limit import can_forecast, why_too_narrow
from wideqnn._recipe.method import Method
from wideqnn._recipe.normalizing import normalized
from wideqnn._recipe.problem import LearningProblem
from wideqnn._recipe.recipe import Recipe, choose_recipe
from wideqnn._recipe.scores import R2
from wideqnn._recipe.validation import CLEAR_MARGIN, Trial, best_trial, is_clearly_better
from wideqnn._training.gauss_newton import GaussNewton

_TRIAL_BUDGET = 4.0  # a `time_budget` for checking the forecast, which is one check of a dozen


class Learning(NamedTuple):
    """What validation and real training have shown about a network on its rows."""

    verdict: Verdict | None  # None if the forecast does not cover the training in question.
    error: float  # at the best scale
    beats_constant: bool
    scale: Finding
    better_inputs: str = ""  # a remedy, if selecting or decorrelating the features helped


def study_learning(problem: LearningProblem, names: Sequence[str], seed: int) -> Learning:
    """Validate once, with the inputs as given among the candidates, and compare the table's rows."""
    size = math.sqrt(problem.X.var(axis=0).mean()) if problem.X.size else 0.0
    standard = problem.with_inputs(problem.X / (size or 1))
    as_given = Candidate(size or 1.0)
    choices = open_choices(standard, None, select_features=True, rescale=size > 0)
    choices = choices._replace(first=[as_given, *choices.first], always=[as_given])
    recipe = choose_recipe(standard, Method(), choices)
    judge = "real training" if recipe.chosen_by == "training" else "the forecast"
    scaled = [
        trial for trial in recipe.table if trial.candidate == Candidate(trial.candidate.scale)
    ]
    if not scaled or scaled[0].candidate != as_given:
        normalized(problem, exactly=False)  # The circuit cannot read the inputs, and this says why.
    given, best, chosen = scaled[0], best_trial(scaled), best_trial(recipe.table)

    message = f"On held-out rows, {given.error:.0%} of the targets' variance is left unexplained."
    scale = Finding("input scale", False, 1.0, message, "")
    if is_clearly_better(best.error, given.error):
        multiple = float(f"{best.candidate.scale / size:.2g}")
        message = (
            f"By {judge}, {given.error:.0%} of the targets' variance is left unexplained, but only "
            f"{best.error:.0%} with the inputs times {multiple:g}."
        )
        remedy = f"Multiply the inputs by {multiple:g}."
        scale = Finding("input scale", True, multiple, message, remedy)
    remedy = ""
    if is_clearly_better(chosen.error, best.error):
        remedy = (
            f"{_change_of_inputs(chosen, names)}, as the estimators and commands do: {judge} then "
            f"leaves {chosen.error:.0%} unexplained."
        )
    return Learning(_trial(problem, seed), best.error, _has_signal(best.error), scale, remedy)


def _has_signal(error: float) -> bool:
    return error < 1 - CLEAR_MARGIN


def _change_of_inputs(trial: Trial, names: Sequence[str]) -> str:
    input_map = trial.candidate.input_map
    if input_map is None:
        return "Shift the inputs so that they are positive"
    if input_map.selected and input_map.mixing is None:
        return f"Feed only {some_of([names[k] for k in input_map.selected])} to all the inputs"
    return "Decorrelate the features"


def _trial(problem: LearningProblem, seed: int) -> Verdict:
    """Train real networks to the forecast's best time, and compare on a quarter of the rows."""
    if not can_forecast(problem):
        message = "For this circuit it would cost more than real training."
        return Verdict((Check("forecast", False, math.nan, message),))
    problem = normalized(problem, exactly=True)
    train_rows, held = Splitter.of_copies(problem.X).test_split(seed=seed)
    if len(held) < 3 or why_too_narrow(problem):
        return problem.forecast().verdict
    train = problem.take(train_rows)
    forecast = train.forecast()
    recipe = Recipe(
        train,
        Method(max_steps=40),  # A network that needs more steps has left the limit anyway.
        Candidate(1.0),
        train,
        GaussNewton(forecast.best_time),
        "forecast",
        has_forecast=True,
        made_forecast=forecast,
    )
    scorer = R2(problem.X[held], problem.targets[held])
    return find_answer(recipe, scorer, seed, _TRIAL_BUDGET).verdict


def learning_findings(problem: LearningProblem, learning: Learning) -> Iterator[Finding]:
    rbf_error = _rbf_error(problem)
    message = (
        f"At its best input scale the circuit leaves {learning.error:.0%} of the targets' "
        f"variance unexplained, and a classical RBF kernel leaves {rbf_error:.0%}."
    )
    remedy = learning.better_inputs
    if not remedy and is_clearly_better(rbf_error, learning.error):
        remedy = (
            "Encode the features more often, on entangled qubits. wq.compare ranks this circuit "
            f"against others, such as wq.circuits.brickwork(256, 4, {problem.X.shape[1]})."
        )
    if not learning.beats_constant:
        cause = (
            "A classical RBF kernel finds no signal either, so look at the data before the circuit."
        )
        if remedy or _has_signal(rbf_error):
            cause = remedy or (
                f"A classical RBF kernel leaves {rbf_error:.0%} of the targets' variance "
                "unexplained."
            )
        headline = "The trained network is no better than a constant guess."
        yield Finding("baseline", True, learning.error, headline, cause)
    yield learning.scale
    yield Finding("reach", bool(remedy), learning.error, message, remedy)
    if learning.verdict is not None:
        verdict = learning.verdict
        remedy = "Go by real training, as wq.assess and the commands do."
        if problem.has_only_averages:
            remedy = "Try fewer layers too, where real training can check the forecast."
        yield Finding("forecast", not verdict, verdict.checks[0].value, str(verdict), remedy)


def _rbf_error(problem: LearningProblem) -> float:
    """The held-out error of a classical kernel, at the best of a wide, a usual and a narrow width."""
    from scipy.spatial.distance import cdist

    if not problem.X.size:
        return 1.0
    standard = Scaling.fit(problem.X)(problem.X)
    distances = cdist(standard, standard, "sqeuclidean") / standard.shape[1]
    folds = problem.folds()
    errors = []
    for sharpness in (0.1, 0.5, 2.5):
        kernel = np.exp(-sharpness * distances)
        largest = kernel.sum(axis=1).max()
        curve = CrossValidation(kernel, 0 * kernel, problem.targets, folds, largest).validation
        errors.append(curve.errors.min() / sum(len(held) for _, held in folds))
    return float(min(errors)) / replace(problem, weights=None).variance
