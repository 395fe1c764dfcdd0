"""Choosing the inputs, scale and time by the forecast."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Floats, Ints
from wideqnn._forecast.forecast import Forecast
from wideqnn._forecast.verdict import check_terms, independent_terms
from wideqnn._models.head import Head
from wideqnn._models.model import function_of
from wideqnn._progress import task
from wideqnn._recipe.inputs import InputMap
from wideqnn._recipe.problem import Problem
from wideqnn._recipe.search import COARSE_RUNGS, NEGLIGIBLE_ERROR, Place, Search

_FEWEST_SEARCH_VALUES = 500  # if there are as many
MOST_VALIDATED_VALUES = 1500
_USUAL_CANDIDATES = 9
_TOO_NARROW = 5.0  # independent terms
_SEARCH_SECONDS = 20.0  # for the kernels of all the candidates
# Planning the kernels of a circuit whose terms all overlap takes seconds, unless it is this cheap.
_CHEAP_ROW_SECONDS = 5e-6


class HeldOut(NamedTuple):
    """The outputs (m, columns) on some training rows, of models that were not trained on them."""

    rows: Ints
    outputs: Floats


class Forecasted(NamedTuple):
    """What the forecast says of one map and scale. Errors are shares of the best constant's."""

    input_map: InputMap | None
    scale: float
    time: float
    error: float
    mistakes: float
    effort: float
    least_error: float  # at any time, whether or not real training could follow that far
    forecast: Forecast | None


def can_forecast(problem: Problem) -> bool:
    """Whether exact kernels come cheaply, or else real training is out of reach."""
    if problem.has_only_averages:
        return True
    if isinstance(problem.network, Head):
        return False
    function = function_of(problem.network)
    if function.gradient_seconds(1) > _CHEAP_ROW_SECONDS:
        plan = problem.network.plan()
        if 2 * max((part.qubits for part in plan.parts), default=0) > problem.network.num_qubits:
            cones = problem.network.light_cones()
            if 2 * cones.degree > cones.terms:
                return False
    if not function.has_exact_kernels:
        return False
    rows = len(search_rows(problem))
    return _USUAL_CANDIDATES * kernel_seconds(problem, rows**2 / 2) <= _SEARCH_SECONDS


def why_too_narrow(problem: Problem) -> str:
    """A sentence, if the network is so far from wide that a forecast could agree only by luck."""
    if problem.has_only_averages:
        # Without drawn networks, all that is known is that a term is at most one part.
        independent = float(np.bincount(function_of(problem.body).observables.outputs).min())
    else:
        independent = independent_terms(function_of(problem.body), problem.X)
    return check_terms(independent).message if independent < _TOO_NARROW else ""


def kernel_seconds(problem: Problem, entries: float) -> float:
    return entries * function_of(problem.body).computation.kernel_entry_seconds()


def search_rows(problem: Problem) -> Ints:
    values = np.clip(len(problem.X) // 10, _FEWEST_SEARCH_VALUES, MOST_VALIDATED_VALUES)
    return problem.some_rows(max(int(values) // problem.network.num_outputs, 20))


def validated_rows(problem: Problem) -> Ints:
    return problem.some_rows(max(MOST_VALIDATED_VALUES // problem.network.num_outputs, 20))


def judge_by_forecast(
    problem: Problem, input_map: InputMap | None, scale: float, reachable: bool
) -> Forecasted:
    """With `reachable`, only those times count up to which the angles move little."""
    forecast = problem.scaled(input_map, scale).normalized(for_forecast=True).forecast()
    validation = forecast.validation
    slack = NEGLIGIBLE_ERROR * problem.variance * reachable
    time = validation.earliest_good_time(slack)
    if reachable:
        time = validation.until(forecast.reachable_time(time)).earliest_good_time(slack)
    error = validation.error_at(time) / problem.variance
    least_error = float(validation.errors.min()) / problem.variance
    steps = time / forecast.max_learning_rate
    mistakes = error
    if problem.has_classes:
        mistakes = problem.mistakes(held_out_outputs(forecast, time, single=reachable), error)
    return Forecasted(input_map, scale, time, error, mistakes, steps, least_error, forecast)


def search_by_forecast(
    problem: Problem, maps: Sequence[InputMap], reachable: bool
) -> tuple[Place, dict[Place, Forecasted]]:
    """The best place, and every place that was tried, on a share of the rows."""
    part = problem.take(search_rows(problem))
    is_whole = len(part.X) == len(problem.X)
    with task("Choosing the input scale") as report:

        def judge(input_map: InputMap | None, scale: float) -> Forecasted:
            result = judge_by_forecast(part, input_map, scale, reachable)
            report(len(search.results) / max(_USUAL_CANDIDATES, len(search.results) + 1))
            return result if is_whole else result._replace(forecast=None)

        search = Search(judge, maps, problem.has_classes)
        best = search.run([Place(0, rung) for rung in COARSE_RUNGS], strides=(2, 1))
    return best, search.results


def held_out_outputs(forecast: Forecast, time: float, single: bool) -> Floats:
    """With `single`, the outputs scatter about the mean as those of one network would."""
    mean = forecast.held_out_mean(time)
    if not single:
        return mean
    weights = forecast.arguments()["sample_weight"]
    squared_bias = np.average(np.square(mean - forecast.y).mean(axis=1), weights=weights)
    variance = max(forecast.validation.error_at(time) - squared_bias, 0)
    return np.random.default_rng(0).normal(mean, math.sqrt(variance))
