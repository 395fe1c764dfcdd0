"""Judging candidates by the forecast, which trains nothing."""

from functools import partial

import numpy as np

from wideqnn._arrays import Ints
from wideqnn._forecast.forecast import Forecast
from wideqnn._forecast.verdict import LARGEST_MOVE
from wideqnn._progress import task
from wideqnn._recipe.candidates import Candidate, Choices
from wideqnn._recipe.limit import forecast_rows
from wideqnn._recipe.method import Method
from wideqnn._recipe.normalizing import normalized
from wideqnn._recipe.problem import LearningProblem
from wideqnn._recipe.validation import Trial, mean_squares, search, trial_of
from wideqnn._recipe.work import step_operations

# Where the error hardly changes after the verdict's largest move, the verdict holds at any time. But
# real training takes about these steps to that move and to twice it, and hundreds to go further.
USUAL_STEPS = 12
_FURTHER_STEPS = 36
_FURTHER_OPERATIONS = 1e11  # The further steps may take about a quarter of a minute.


class ForecastJudge:
    """It judges one real network, at the times at which the verdict holds and training is quick.

    Without a `method` it judges the mean of endless networks, at `time` or else the forecast's best.
    """

    def __init__(
        self, problem: LearningProblem, method: Method | None, time: float | None = None
    ) -> None:
        self._time = time
        self._rows = problem.some_rows(forecast_rows(problem))
        self._problem = problem.take(self._rows)
        self._method = method
        self._whole = problem
        self._last: tuple[Candidate, Forecast] | None = None
        self.share_of_rows = len(self._rows) / len(problem.X)

    def table(self, choices: Choices) -> list[Trial]:
        steps = (2, -2, 1, -1) if choices.tunes_scale else ()
        with task("Choosing the input scale") as report:
            done: list[Candidate] = []

            def judge(candidate: Candidate) -> Trial:
                report(len(done) / (len(done) + len(steps) + 1))
                done.append(candidate)
                return self._trial(candidate)

            return search(judge, choices.first, lambda best: best.at_other_scales(steps))

    def forecast(self, candidate: Candidate) -> Forecast:
        """The forecast from the validated rows. Only the last is kept, as each is large."""
        if self._last is None or self._last[0] != candidate:
            self._last = None
            problem = normalized(candidate.applied_to(self._problem), exactly=True)
            self._last = candidate, problem.forecast()
        return self._last[1]

    def _trial(self, candidate: Candidate) -> Trial:
        forecast = self.forecast(candidate)
        held = np.concatenate([fold.held for fold in self._problem.folds()])
        judge = self._trial_of_one_network if self._method else self._trial_of_mean
        trial = judge(candidate, forecast, held)
        return trial._replace(held_out=trial.held_out._replace(rows=self._rows[held]))

    def _trial_of_mean(self, candidate: Candidate, forecast: Forecast, held: Ints) -> Trial:
        time = forecast.best_time if self._time is None else self._time
        means = forecast.held_out_mean(time)[None, held]
        return trial_of(candidate, self._problem, held, np.array([time]), means)

    def _trial_of_one_network(self, candidate: Candidate, forecast: Forecast, held: Ints) -> Trial:
        times, squared_errors = forecast.validation
        means = np.array([forecast.held_out_mean(time)[held] for time in times])
        # One network's outputs scatter about the mean, by what its error has beyond the mean's.
        variances = np.maximum(squared_errors - mean_squares(means, self._problem.take(held)), 0)
        noise = np.random.default_rng(0).standard_normal(means.shape[1:])
        trial = trial_of(
            candidate,
            self._problem,
            held,
            times,
            means + np.sqrt(variances)[:, None, None] * noise,
            squared_errors=squared_errors,
            longest=partial(self._longest_time, forecast),
        )
        is_near = forecast.angle_move(trial.length) <= LARGEST_MOVE
        return trial._replace(steps=USUAL_STEPS if is_near else _FURTHER_STEPS)

    def _longest_time(self, forecast: Forecast, wanted: float) -> float:
        assert self._method is not None
        time = forecast.reachable_time(wanted)
        step = step_operations(self._whole, self._method, len(self._whole.X))
        if min(self._method.most_planned_steps, _FURTHER_OPERATIONS / step) < _FURTHER_STEPS:
            return time
        further = forecast.reachable_time(wanted, move=2 * LARGEST_MOVE)
        return further if further > time and forecast.verdict_at(further) else time
