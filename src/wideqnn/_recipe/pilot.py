"""Choosing the inputs, scale and time by short runs of real training, on held-out rows.

The work is budgeted by the planner's estimates and by counts of steps. So the choice is the same
on a busy machine as on an idle one.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax

from wideqnn._arrays import Floats, Ints
from wideqnn._errors import DivergedError
from wideqnn._forecast.stopping import FOLDS, Validation
from wideqnn._models.model import function_of
from wideqnn._progress import task
from wideqnn._recipe.inputs import InputMap
from wideqnn._recipe.limit import HeldOut
from wideqnn._recipe.method import LossLike, Method, Part
from wideqnn._recipe.problem import Problem
from wideqnn._recipe.search import NEGLIGIBLE_ERROR, Place, Search
from wideqnn._training.gauss_newton import GaussNewton
from wideqnn._training.optimizers import Optimizer, State

_SECONDS = 6.0  # for the whole search, on one core
_TOO_COSTLY = 30.0  # seconds for one candidate
_USUAL_CANDIDATES = 6
_FEWEST_CANDIDATES = 3  # unless each takes as long as the whole search should
_ROWS = (100, 2000)  # the fewest that a run is cut down to, and the most that it takes
_MOST_HELD_ROWS = 500
_LARGE_STEPS = (25, 80)  # the limits on one run's Gauss-Newton steps
_FEWEST_SMALL_STEPS = 200
_LONGEST_TIME = 1e8  # in units of 1 / λmax, as for the forecast
_LOOK_EVERY = 1.2  # the factor of time between looks at the held-out rows
_TIMES = 60  # at which the runs are compared
# A run ends when its held-out error has not fallen for so many steps, and so many times as long.
_PATIENCE_STEPS = 8
_PATIENCE_TIME = 12.0


class Piloted(NamedTuple):
    """What real training gave with one map and scale. The error is a share of a constant's."""

    input_map: InputMap | None
    scale: float
    time: float  # η·t or η·steps, on `rows` rows
    error: float
    mistakes: float
    effort: float  # the steps to that time
    rows: int
    held_out: HeldOut
    validation: Validation
    was_improving: bool  # whether the error still fell when the steps ran out


class _Record(NamedTuple):
    """The held-out outputs (looks, rows, columns) of one run."""

    times: Floats
    steps: Ints
    outputs: Floats
    ran_out_of_steps: bool

    def at(self, times: Floats) -> tuple[Floats, Floats]:
        """The outputs and the steps, interpolated in the logarithm of time."""
        places = np.interp(np.log(times), np.log(self.times), np.arange(len(self.times)))
        before = places.astype(int)
        after = np.minimum(before + 1, len(self.times) - 1)
        share = (places - before)[:, None, None]
        outputs = (1 - share) * self.outputs[before] + share * self.outputs[after]
        return outputs, np.interp(places, np.arange(len(self.steps)), self.steps)


class Pilots:
    """Every candidate gets the same folds, initial weights and number of steps."""

    def __init__(self, problem: Problem, method: Method, for_forecast: bool) -> None:
        self._problem = problem
        self._method = method
        self._for_forecast = for_forecast
        self._seconds = 0.0
        self._candidates = 0
        allowed = _SECONDS / _USUAL_CANDIDATES
        fewest_steps = _FEWEST_SMALL_STEPS
        most_steps = method.max_steps
        if method.takes_large_steps:
            # The steps to a time vary between seeds, so the real training needs some to spare.
            fewest_steps = _LARGE_STEPS[0]
            most_steps = min(_LARGE_STEPS[1], math.ceil(method.max_steps / 3))
        fewest_steps = method.given_steps or min(fewest_steps, most_steps)
        most_steps = method.given_steps or most_steps

        rows = min(len(problem.X) - len(problem.X) // FOLDS, _ROWS[1])
        while rows > _ROWS[0] and fewest_steps * method.step_seconds(problem, rows) > 2 * allowed:
            rows = max(int(0.8 * rows), _ROWS[0])
        affordable_steps = allowed / method.step_seconds(problem, rows)
        folds = int(np.clip(affordable_steps / fewest_steps, 1, FOLDS))
        self._steps = int(np.clip(affordable_steps / folds, fewest_steps, most_steps))
        self._folds = split_into_folds(problem, rows, folds)
        self.are_too_costly = self._steps / affordable_steps * allowed > _TOO_COSTLY

    def search(self, maps: Sequence[InputMap], starts: Sequence[Place]) -> Piloted:
        with task("Trying real training") as report:

            def judge(input_map: InputMap | None, scale: float) -> Piloted:
                result = self.judge(input_map, scale)
                report(min(self._seconds / _SECONDS, 0.95))
                return result

            def can_go_on() -> bool:
                is_early = self._candidates < _FEWEST_CANDIDATES + len(maps)
                return self._seconds < (3 if is_early else 1) * _SECONDS

            search = Search(judge, maps, self._problem.has_classes, can_go_on)
            return search.results[search.run(starts, strides=(2,))]

    def judge(self, input_map: InputMap | None, scale: float) -> Piloted:
        self._candidates += 1
        problem = self._problem.scaled(input_map, scale).normalized(self._for_forecast)
        optimizer = self._optimizer(problem)
        parts = self._method.parts(problem)
        records = []
        for fold, (kept, held) in enumerate(self._folds):
            theta = problem.network.init(np.random.default_rng([1, fold]), size=problem.copies)
            rows = (problem.take(kept), problem.take(held))
            records.append([self._run(part, *rows, theta, optimizer) for part in parts])

        everyone = [record for fold in records for record in fold]
        times = self._common_times(everyone)
        outputs = np.concatenate(
            [np.concatenate([record.at(times)[0] for record in fold], axis=2) for fold in records],
            axis=1,
        )
        held_rows = np.concatenate([held for _, held in self._folds])
        held_out = problem.take(held_rows)
        validation = Validation(times, _errors(outputs, held_out, parts[0].loss))
        best = int(np.searchsorted(times, validation.earliest_good_time(NEGLIGIBLE_ERROR)))
        steps = float(np.median([record.at(times[[best]])[1] for record in everyone]))
        error = float(validation.errors[best])
        return Piloted(
            input_map,
            scale,
            float(times[best]),
            error,
            held_out.mistakes(outputs[best], error),
            steps,
            len(self._folds[0][0]),
            HeldOut(held_rows, outputs[best]),
            validation,
            len(times) > 1 and steps >= 0.9 * self._steps,
        )

    def _optimizer(self, problem: Problem) -> Optimizer:
        if self._method.name != "gauss-newton":
            return self._method.stepper(problem, self._steps)
        return GaussNewton(_LONGEST_TIME * problem.stable_rate(problem.network.init(0, size=1)))

    def _common_times(self, records: Sequence[_Record]) -> Floats:
        """They end where a typical run that ran out of steps did, as later times are out of reach."""
        end = max(record.times[-1] for record in records)
        if self._method.has_length:
            return np.array([end])
        if cut := [record.times[-1] for record in records if record.ran_out_of_steps]:
            end = float(np.exp(np.median(np.log(cut))))
        return np.unique(np.geomspace(min(record.times[0] for record in records), end, _TIMES))

    def _run(
        self, part: Part, kept: Problem, held: Problem, theta: Floats, optimizer: Optimizer
    ) -> _Record:
        function = function_of(part.model)
        held = held._replace(targets=held.targets[:, part.columns])
        looks: list[tuple[float, int, Floats]] = []
        errors = []

        def look(state: State) -> bool:
            if not state.step or (looks and state.time < _LOOK_EVERY * looks[-1][0]):
                return state.step >= self._steps
            outputs = function.values(state.theta[None], held.X)
            looks.append((state.time, state.step, outputs[0]))
            errors.append(_errors(outputs, held, part.loss)[0])
            time, step, _ = looks[int(np.argmin(errors))]
            patience = _PATIENCE_STEPS if self._method.takes_large_steps else _FEWEST_SMALL_STEPS
            is_stale = state.step >= step + patience and state.time > _PATIENCE_TIME * time
            return is_stale or state.step >= self._steps

        try:
            run = part.train(kept, theta, optimizer, 0, None if self._method.has_length else look)
        except DivergedError:
            self._seconds += self._method.step_seconds(kept, len(kept.X))
            raise
        steps = len(run.times) - 1
        if not looks or looks[-1][1] < steps:
            time = float(np.clip(run.times[-1], 1e-300, 1e300))
            looks.append((time, steps, function.values(run.theta[None], held.X)[0]))
        share = (part.columns.stop - part.columns.start) / kept.targets.shape[1]
        cost = share * self._method.step_seconds(kept, len(kept.X))
        self._seconds += cost * (self._method.given_steps or steps)
        times, counts, outputs = map(np.array, zip(*looks, strict=True))
        return _Record(times, counts, outputs, steps >= self._steps)


def split_into_folds(problem: Problem, rows: int, folds: int) -> list[tuple[Ints, Ints]]:
    """For each fold, up to this many rows to train on, and others to hold out."""
    places = problem.shuffled_places()
    everything = np.arange(len(places))
    # Rows that the budget keeps from being trained on are held out instead.
    share = max(min(1 - rows / len(places), 1 / folds), 1 / FOLDS)
    fold_of = (places / share + 1e-9).astype(int)
    splits = []
    for fold in np.unique(fold_of[fold_of < folds]):
        if (fold_of != fold).any():
            kept = _evenly(everything[fold_of != fold], places, rows)
            splits.append((kept, _evenly(everything[fold_of == fold], places, _MOST_HELD_ROWS)))
    return splits or [(everything, everything)]  # All the rows may be copies of one.


def _evenly(rows: Ints, places: Floats, count: int) -> Ints:
    """At most this many of the rows, with each class's share of them."""
    return np.sort(rows[np.argsort(places[rows], kind="stable")[:count]])


def _errors(outputs: Floats, rows: Problem, loss: LossLike) -> Floats:
    """For outputs (times, rows, columns), the mean loss as a share of a constant's."""
    if loss == "logistic":
        losses = np.logaddexp(0, -rows.targets * outputs).mean(axis=2) / math.log(2)
    elif loss == "softmax":
        picked = np.sum(log_softmax(outputs, axis=2) * (rows.targets > 0), axis=2)
        losses = -picked / math.log(outputs.shape[2])
    else:
        losses = np.square(outputs - rows.targets).mean(axis=2) / rows.variance
    return np.average(losses, axis=1, weights=rows.weights)
