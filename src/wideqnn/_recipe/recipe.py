"""The one recipe by which every command, estimator and diagnosis trains a network.

It is chosen on the training rows alone, and among the settings that real training can reach. It
does not depend on the seed, which only draws the initial weights and the batches. So what some
seeds score under it is what another will.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._checks import positive_number
from wideqnn._errors import DivergedError, TooCostlyError
from wideqnn._forecast.forecast import Forecast
from wideqnn._forecast.stopping import Validation
from wideqnn._forecast.verdict import Verdict
from wideqnn._models.head import Head
from wideqnn._models.network import Network
from wideqnn._progress import task
from wideqnn._recipe.inputs import InputMap, circuit_inputs, propose_maps
from wideqnn._recipe.limit import (
    Forecasted,
    HeldOut,
    can_forecast,
    held_out_outputs,
    judge_by_forecast,
    search_by_forecast,
    validated_rows,
)
from wideqnn._recipe.method import Method, Part, final_time, flow_time
from wideqnn._recipe.pilot import Piloted, Pilots
from wideqnn._recipe.problem import Problem
from wideqnn._recipe.search import COARSE_RUNGS, Place
from wideqnn._training.gauss_newton import GaussNewton
from wideqnn._training.optimizers import GradientDescent, Optimizer, State
from wideqnn._training.record import Run

# Real training is tried if the limit could do this much better with angles that move far.
_WORTH_TRYING = 0.02
_USUAL_LARGE_STEPS = 12
_HALVINGS = 6


class Curve(NamedTuple):
    """The training loss of one part, at the start and after each step."""

    times: Floats
    loss: Floats


class Trained(NamedTuple):
    theta: Floats  # (copies, P)
    curves: list[Curve]  # one for each part
    optimizer: Optimizer
    is_complete: bool  # False if `max_steps` ended it

    @property
    def time(self) -> float:
        """The least that any part reached."""
        return min(float(curve.times[-1]) for curve in self.curves)

    @property
    def steps(self) -> int:
        """The most that any part took."""
        return max(len(curve.times) for curve in self.curves) - 1

    @property
    def loss_curve(self) -> Floats:
        """The whole loss by step. A part that ends early stays at its last value."""
        padded = [np.pad(loss, (0, self.steps + 1 - len(loss)), "edge") for _, loss in self.curves]
        return np.sum(padded, axis=0)

    def joined(self, later: "Trained") -> "Trained":
        """These parts, followed by the later ones."""
        theta = np.concatenate([self.theta, later.theta])
        is_complete = self.is_complete and later.is_complete
        return Trained(theta, self.curves + later.curves, later.optimizer, is_complete)


@dataclass(frozen=True, eq=False)
class Recipe:
    """`problem` has the centred and normalised network, and the rows after the map and scale."""

    problem: Problem
    method: Method
    input_map: InputMap | None
    input_scale: float
    optimizer: Optimizer
    chosen_by: Literal["forecast", "training", "user"]
    has_forecast: bool  # as `can_forecast` says
    steps: float  # as many as training is expected to take
    # These come from validation, which is skipped if nothing is left to choose or to calibrate.
    error: float = math.nan  # as a share of a constant's
    validation: Validation | None = None
    held_out: HeldOut | None = None
    was_improving: bool = False
    verdict: Verdict | None = None  # if the forecast chose
    made_forecast: Forecast | None = None

    @property
    def network(self) -> Network | Head:
        return self.problem.network

    @property
    def time(self) -> float | None:
        """η·t, if the training is one that the forecast covers."""
        return flow_time(self.optimizer, self.method.loss)

    @cached_property
    def forecast(self) -> Forecast:
        """The forecast from all the rows."""
        return self.made_forecast or self.problem.forecast()

    @property
    def seconds(self) -> float:
        """The planner's estimate of one seed's training, on one core."""
        return self.seconds_on(len(self.problem.X))

    def seconds_on(self, rows: int) -> float:
        """The same on so many rows. It is infinite if no value can be computed."""
        try:
            return self.steps * self.method.step_seconds(self.problem, rows)
        except TooCostlyError:
            return math.inf

    def inputs(self, X: Floats) -> Floats:
        """Prepared rows as the circuit reads them."""
        return circuit_inputs(X, self.input_map, self.input_scale)

    def on_rows(self, count: int) -> "Recipe":
        """The same training on fewer rows."""
        problem = self.problem.take(self.problem.some_rows(count))
        return replace(self, problem=problem, made_forecast=None, held_out=None)

    def train(self, seed: int, parts: slice = slice(None)) -> Trained:
        """Train the copies in these `Method.parts`, by default all of them."""
        start = self.network.init(seed, size=self.problem.copies)
        chosen = self.method.parts(self.problem)[parts]
        runs: list[Run] = []
        with task("Training") as report:

            def is_out_of_steps(state: State) -> bool:
                report((len(runs) + min(state.step / self.steps, 1)) / len(chosen))
                is_ours = self.method.name == "gauss-newton"
                is_short = is_ours and state.time < final_time(self.optimizer)
                return is_short and state.step >= self.method.max_steps

            for part in chosen:
                runs.append(self._train_part(part, start, seed, is_out_of_steps))
        return Trained(
            np.concatenate([run.theta for run in runs]).reshape(-1, self.network.num_weights),
            [Curve(run.times, run.loss) for run in runs],
            runs[-1].optimizer,
            all(run.status == "finished" for run in runs),
        )

    def finish(self, begun: Trained, seed: int) -> Trained:
        """Train the parts that are still missing."""
        if len(begun.theta) == self.problem.copies:
            return begun
        return begun.joined(self.train(seed, slice(len(begun.curves), None)))

    def _train_part(
        self, part: Part, start: Floats, seed: int, callback: Callable[[State], bool]
    ) -> Run:
        optimizer = self.optimizer
        is_our_rate = self.method.name in ("gd", "sgd") and self.method.learning_rate is None
        for _ in range(_HALVINGS if is_our_rate else 0):
            try:
                return part.train(self.problem, start, optimizer, seed, callback)
            except DivergedError:  # A narrow network's own kernel can be far above the others'.
                assert isinstance(optimizer, GradientDescent)
                assert not callable(optimizer.learning_rate)
                steps = self.method.steps or 2 * optimizer.steps
                optimizer = replace(
                    optimizer, learning_rate=optimizer.learning_rate / 2, steps=steps
                )
        return part.train(self.problem, start, optimizer, seed, callback)


def choose_recipe(
    problem: Problem,
    method: Method,
    input_scale: float | None = None,
    *,
    select_features: bool = True,
    needs_held_out: bool = True,
) -> Recipe:
    """The forecast chooses where its limit holds, and short runs of real training elsewhere.

    A given `input_scale` applies to the features as they are. Without `needs_held_out`, nothing is
    validated unless there is something to choose.
    """
    if input_scale is not None:
        input_scale = positive_number(input_scale, "input_scale")
    has_forecast = can_forecast(problem)
    if input_scale is not None and method.has_length and not needs_held_out:
        scaled = problem.scaled(None, input_scale).normalized(has_forecast)
        optimizer = method.stepper(scaled, 0)
        steps = method.given_steps or _USUAL_LARGE_STEPS
        return Recipe(scaled, method, None, input_scale, optimizer, "user", has_forecast, steps)

    maps = propose_maps(problem.X, problem.targets) if select_features and not input_scale else []
    starts = [Place(0, rung) for rung in COARSE_RUNGS]
    if problem.has_only_averages and method.is_default:
        if input_scale is not None:
            part = problem.take(validated_rows(problem))
            return _by_forecast(problem, method, judge_by_forecast(part, None, input_scale, True))
        best, results = search_by_forecast(problem, maps, reachable=True)
        return _by_forecast(problem, method, results[best])
    pilots = Pilots(problem, method, has_forecast)
    if has_forecast and (input_scale is None or method.is_default):
        if input_scale is None:
            best, results = search_by_forecast(problem, maps, reachable=True)
            choice = results[best]
            starts = _starts(best, results)
            rivals = [results[place] for place in results if place.map_number == best.map_number]
        else:
            part = problem.take(validated_rows(problem))
            choice = judge_by_forecast(part, None, input_scale, reachable=True)
            rivals = [choice]
        if method.is_default:
            reachable_error = min(rival.error for rival in rivals)
            is_enough = (
                reachable_error <= min(rival.least_error for rival in rivals) + _WORTH_TRYING
            )
            if is_enough or pilots.are_too_costly:
                recipe = _by_forecast(problem, method, choice)
                if recipe.verdict or pilots.are_too_costly:
                    return recipe
    piloted = (
        pilots.search(maps, starts) if input_scale is None else pilots.judge(None, input_scale)
    )
    return _by_training(problem, method, piloted, has_forecast)


def _starts(best: Place, results: dict[Place, Forecasted]) -> list[Place]:
    """The forecast's best place, and its best for each other map."""
    by_error = sorted(results, key=lambda place: results[place].mistakes, reverse=True)
    for_each_map = {place.map_number: place for place in by_error}
    return [best, *(place for number, place in for_each_map.items() if number != best.map_number)]


def _by_forecast(problem: Problem, method: Method, choice: Forecasted) -> Recipe:
    """The forecast's choice, with its time validated on more rows if there are any."""
    rows = validated_rows(problem)
    if choice.forecast is None:
        choice = judge_by_forecast(problem.take(rows), choice.input_map, choice.scale, True)
    forecast = choice.forecast
    assert forecast is not None
    scaled = problem.scaled(choice.input_map, choice.scale)._replace(network=forecast.network)
    times, errors = forecast.validation
    return Recipe(
        scaled,
        method,
        choice.input_map,
        choice.scale,
        _large_steps(choice.time, len(rows), problem, method),
        "forecast",
        True,
        _USUAL_LARGE_STEPS,
        choice.error,
        Validation(times, errors / problem.variance),
        HeldOut(rows, held_out_outputs(forecast, choice.time, single=True)),
        verdict=forecast.verdict_at(choice.time),
        made_forecast=forecast if len(rows) == len(problem.X) else None,
    )


def _by_training(problem: Problem, method: Method, choice: Piloted, has_forecast: bool) -> Recipe:
    scaled = problem.scaled(choice.input_map, choice.scale).normalized(has_forecast)
    if method.name == "gauss-newton":
        optimizer: Optimizer = _large_steps(choice.time, choice.rows, problem, method)
    else:
        optimizer = method.stepper(scaled, max(round(choice.effort), 1))
    return Recipe(
        scaled,
        method,
        choice.input_map,
        choice.scale,
        optimizer,
        "training",
        has_forecast,
        method.given_steps or max(choice.effort, 1),
        choice.error,
        choice.validation,
        choice.held_out,
        choice.was_improving,
    )


def _large_steps(time: float, rows: int, problem: Problem, method: Method) -> GaussNewton:
    """The optimiser for all the rows, from a time that was validated on some of them.

    The loss is a sum, so more rows make the same fit sooner, but they also support a closer fit.
    This lies halfway between keeping the fit and keeping the time.
    """
    return GaussNewton(time * math.sqrt(rows / len(problem.X)), max_steps=method.max_steps)
