"""Findings on what training learns from these labels. A remedy is tried before it is given."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from wideqnn._data.duplicates import shuffled_ranks
from wideqnn._data.scaling import Scaling
from wideqnn._diagnosis.findings import Finding, some_of
from wideqnn._forecast.stopping import CrossValidation
from wideqnn._forecast.verdict import Check, Verdict
from wideqnn._models.network import Network
from wideqnn._recipe.answer import find_answer
from wideqnn._recipe.inputs import InputMap
from wideqnn._recipe.limit import can_forecast, why_too_narrow
from wideqnn._recipe.method import Method
from wideqnn._recipe.pilot import Pilots
from wideqnn._recipe.problem import Problem
from wideqnn._recipe.recipe import Recipe, choose_recipe
from wideqnn._recipe.scores import R2
from wideqnn._training.gauss_newton import GaussNewton
from wideqnn.circuits import brickwork

# Errors are shares of the labels' variance. A rival must be better by both a factor and a margin.
_SCALE_GAIN = (0.7, 0.1)
_REACH_GAIN = (0.6, 0.2)
_NO_SIGNAL = 0.95
_RIVAL_QUBITS = 256
_RIVAL_LAYERS = 4
_FEWEST_TRIAL_ROWS = 8
_TRIAL_STEPS = 40
_USUAL_TRIAL_STEPS = 12
_TRIAL_SECONDS = 4.0


class Learning(NamedTuple):
    """What validation and real training have shown about a network on its rows."""

    verdict: Verdict | None  # None if the forecast does not cover the training in question.
    error: float  # at the best scale
    beats_constant: bool
    scale: Finding
    better_inputs: str = ""  # a remedy, if selecting or decorrelating the features helped


def study_learning(problem: Problem, method: Method, seed: int) -> Learning:
    """Judge the inputs as given against those that the recipe would choose."""
    size = math.sqrt(problem.X.var(axis=0).mean()) if problem.X.size else 0.0
    given = choose_recipe(problem, method, 1.0)
    best = chosen = given
    if size:
        standard = problem._replace(X=problem.X / size)
        best = chosen = choose_recipe(standard, method)
        if chosen.input_map is not None:
            best = choose_recipe(standard, method, select_features=False)

    message = f"On held-out rows, {given.error:.0%} of the targets' variance is left unexplained."
    scale = Finding("input scale", False, 1.0, message, "")
    if errors := _confirmed(given, best, _SCALE_GAIN):
        multiple = float(f"{best.input_scale / size:.2g}")
        message = (
            f"{_evidence(problem)}, {errors[0]:.0%} of the targets' variance is left "
            f"unexplained, but only {errors[1]:.0%} with the inputs times {multiple:g}."
        )
        scale = Finding(
            "input scale", True, multiple, message, f"Multiply the inputs by {multiple:g}."
        )
    remedy = ""
    if chosen.input_map is not None and (errors := _confirmed(best, chosen, _SCALE_GAIN)):
        remedy = _input_remedy(chosen.input_map, problem, errors[1])
    error = min(given.error, best.error)
    return Learning(_trial(problem, seed), error, error < _NO_SIGNAL, scale, remedy)


def _evidence(problem: Problem) -> str:
    return "By the forecast" if problem.has_only_averages else "In real training"


def _is_much_better(rival: float, error: float, gain: tuple[float, float]) -> bool:
    factor, margin = gain
    return rival < min(factor * error, error - margin)


def _confirmed(
    before: Recipe, after: Recipe, gain: tuple[float, float]
) -> tuple[float, float] | None:
    """The errors of real training under two recipes, if the second is much better.

    Where no network can be trained, they are the forecast's.
    """
    errors = [before.error, after.error]
    if not _is_much_better(errors[1], errors[0], gain):
        return None
    for index, recipe in enumerate((before, after)):
        if recipe.chosen_by != "training" and not recipe.problem.has_only_averages:
            pilots = Pilots(recipe.problem, recipe.method, recipe.has_forecast)
            if pilots.are_too_costly:
                return None
            errors[index] = pilots.judge(None, 1.0).error
    return (errors[0], errors[1]) if _is_much_better(errors[1], errors[0], gain) else None


def _input_remedy(input_map: InputMap, problem: Problem, error: float) -> str:
    names = problem.network.input_names
    change = "Decorrelate the features"
    if input_map.selected and input_map.mixing is None:
        change = f"Feed only {some_of([names[k] for k in input_map.selected])} to all the inputs"
    judge = "the forecast" if problem.has_only_averages else "real training"
    return (
        f"{change}, as the estimators and commands do: {judge} then leaves {error:.0%} unexplained."
    )


def _trial(problem: Problem, seed: int) -> Verdict:
    """Train real networks to the forecast's best time, and compare on a quarter of the rows."""
    if not can_forecast(problem):
        message = "For this circuit it would cost more than real training."
        return Verdict((Check("forecast", False, math.nan, message),))
    problem = problem.normalized(for_forecast=True)
    ranks = shuffled_ranks(problem.X, np.random.default_rng(seed))
    if ranks.max() < _FEWEST_TRIAL_ROWS or problem.has_only_averages or why_too_narrow(problem):
        return problem.forecast().verdict
    is_held = ranks < ranks.max() / 4
    kept = problem.take(np.flatnonzero(~is_held))
    forecast = kept.forecast()
    recipe = Recipe(
        kept,
        Method(max_steps=_TRIAL_STEPS),
        None,
        1.0,
        GaussNewton(forecast.best_time),
        "forecast",
        has_forecast=True,
        steps=_USUAL_TRIAL_STEPS,
        made_forecast=forecast,
    )
    scorer = R2(problem.X[is_held], problem.targets[is_held])
    return find_answer(recipe, scorer, seed, _TRIAL_SECONDS).verdict


def learning_findings(problem: Problem, learning: Learning) -> Iterator[Finding]:
    rbf_error = _rbf_error(problem)
    message = (
        f"At its best input scale the circuit leaves {learning.error:.0%} of the targets' "
        f"variance unexplained, and a classical RBF kernel leaves {rbf_error:.0%}."
    )
    is_beaten = _is_much_better(rbf_error, learning.error, _REACH_GAIN)
    remedy = learning.better_inputs
    if is_beaten and not remedy:
        remedy = _circuit_remedy(problem, learning.error)
    if not learning.beats_constant:
        cause = (
            "A classical RBF kernel finds no signal either, so look at the data before the circuit."
        )
        if remedy or rbf_error < _NO_SIGNAL:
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


def _circuit_remedy(problem: Problem, error: float) -> str:
    """The ready-made ring, if really training it does much better."""
    sizes = (_RIVAL_QUBITS, _RIVAL_LAYERS, problem.X.shape[1])
    rival = Problem(Network(brickwork(*sizes)), Scaling.fit(problem.X)(problem.X), problem.targets)
    recipe = choose_recipe(rival, Method(), select_features=False)
    real = Pilots(recipe.problem, Method(), recipe.has_forecast).judge(None, 1.0).error
    if not _is_much_better(real, error, _SCALE_GAIN):
        return "No other circuit that was tried does better, so use a classical model."
    return (
        f"Encode the features more often, on entangled qubits: wq.circuits.brickwork{sizes} "
        f"leaves {real:.0%} when really trained."
    )


def _rbf_error(problem: Problem) -> float:
    from scipy.spatial.distance import cdist

    _, X, targets, _ = problem
    if not X.size:
        return 1.0
    standard = Scaling.fit(X)(X)
    distances = cdist(standard, standard, "sqeuclidean") / X.shape[1]
    errors = []
    for sharpness in (0.1, 0.5, 2.5):
        kernel = np.exp(-sharpness * distances)
        folds = CrossValidation(kernel, 0 * kernel, targets, X, kernel.sum(axis=1).max(), 0)
        errors.append(folds.validation.errors.min())
    return float(min(errors)) / problem._replace(weights=None).variance
