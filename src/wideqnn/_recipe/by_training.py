"""Judging candidates by really training them on the folds, within a fixed count of operations."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Floats, Ints
from wideqnn._data.split import Fold
from wideqnn._forecast.stopping import TIMES
from wideqnn._models.model import function_of
from wideqnn._progress import task
from wideqnn._recipe.candidates import Candidate, Choices
from wideqnn._recipe.method import Method, Part
from wideqnn._recipe.normalizing import normalized
from wideqnn._recipe.problem import LearningProblem
from wideqnn._recipe.validation import Trial, mean_squares, predictions, search, trial_of
from wideqnn._recipe.work import step_operations
from wideqnn._training.gauss_newton import GaussNewton
from wideqnn._training.optimizers import Optimizer, State

# For each candidate. It is about a second, and a search has the budget of a usual one's candidates.
_OPERATIONS = 6e9
_CANDIDATES = 8
# Fewer rows would favour smaller scales than the whole table does, so a costly circuit gets these
# even beyond the budget, and gets fewer candidates instead.
_FEWEST_ROWS = 100
# The fewest steps that a run is allowed. By then most have passed their best time.
_LARGE_STEPS = 25
_SMALL_STEPS = 200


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


class TrainingJudge:
    """Every candidate gets the same folds, initial weights and number of steps.

    Where the budget is short, there are first fewer steps, then fewer folds, and then fewer rows.
    """

    def __init__(self, problem: LearningProblem, method: Method, has_forecast: bool) -> None:
        self._problem = problem
        self._method = method
        self._has_forecast = has_forecast
        self._spent = 0.0
        self._trials: dict[Candidate, Trial] = {}
        self.tries_both_losses = problem.has_classes and method.leaves_loss_open
        fewest_steps = self._patience = _SMALL_STEPS
        most_steps = method.most_planned_steps
        if method.takes_large_steps:
            fewest_steps = self._patience = _LARGE_STEPS
            most_steps = min(most_steps, 4 * _LARGE_STEPS)  # Later ones hardly add to the time.
        fewest_steps = method.given_steps or min(fewest_steps, most_steps)
        most_steps = method.given_steps or most_steps

        folds = problem.folds()[::-1]  # For rows in order, the latest fold is most like the future.
        rows = all_rows = max(len(fold.train) for fold in folds)
        while rows > _FEWEST_ROWS and fewest_steps * self._step_operations(rows) > _OPERATIONS:
            rows = max(int(0.8 * rows), _FEWEST_ROWS)
        affordable_steps = _OPERATIONS / self._step_operations(rows)
        folds = folds[: max(int(affordable_steps / fewest_steps), 1)]
        self._folds = [self._cut(fold, rows, len(folds)) for fold in folds]
        self.most_steps = int(np.clip(affordable_steps / len(folds), fewest_steps, most_steps))
        self.share_of_rows = rows / all_rows
        held = sum(len(fold.held) for fold in self._folds)
        # Whether it trains on all the rows, and holds out enough to overrule a forecast.
        self.is_thorough = rows == all_rows and held >= min(_FEWEST_ROWS, len(problem.X) // 2)
        self.is_affordable = affordable_steps * _CANDIDATES >= fewest_steps

    def table(self, choices: Choices) -> list[Trial]:
        budget = _CANDIDATES * _OPERATIONS

        def neighbours(best: Candidate) -> list[Candidate]:
            other_loss = best._replace(uses_cross_entropy=not best.uses_cross_entropy)
            if self.tries_both_losses and other_loss not in self._trials:
                return [other_loss]
            return best.at_other_scales((2, -2) if choices.tunes_scale else ())

        with task("Trying real training") as report:

            def judge(candidate: Candidate) -> Trial | None:
                report(min(self._spent / budget, 0.95))
                # The first candidates differ in kind, so they may overdraw the budget.
                is_spent = self._spent > (3 * budget if candidate in choices.first else budget)
                return None if is_spent else self.trial(candidate)

            return search(judge, [*self._trials, *choices.first], neighbours)

    def trial(self, candidate: Candidate) -> Trial:
        if candidate not in self._trials:
            self._trials[candidate] = self._trial(candidate)
        return self._trials[candidate]

    def _step_operations(self, rows: int) -> float:
        return step_operations(self._problem, self._method, rows)

    def _cut(self, fold: Fold, rows: int, folds: int) -> Fold:
        """At most so many rows to train on. Holding out five times as many costs about as much."""
        train, held = (
            part[self._problem.take(part).some_rows(count)]
            for part, count in ((fold.train, rows), (fold.held, 5 * rows // folds))
        )
        return Fold(train, held)

    def _trial(self, candidate: Candidate) -> Trial:
        problem = normalized(candidate.applied_to(self._problem), self._has_forecast)
        method = self._method.with_cross_entropy(candidate.uses_cross_entropy)
        optimizer = self._optimizer(problem)
        parts = method.parts(problem)
        records = []
        operations = 0.0
        for number, (train, held) in enumerate(self._folds):
            theta = problem.network.init(np.random.default_rng([1, number]), size=problem.copies)
            rows = (problem.take(train), problem.take(held))
            records.append([self._run(part, *rows, theta, optimizer) for part in parts])
            steps = method.given_steps or np.mean([record.steps[-1] for record in records[-1]])
            operations += steps * self._step_operations(len(train))
        self._spent += operations

        runs = [record for fold in records for record in fold]
        times = self._common_times(runs)
        outputs = np.hstack([np.dstack([run.at(times)[0] for run in fold]) for fold in records])
        held = np.concatenate([fold.held for fold in self._folds])
        trial = trial_of(candidate, problem, held, times, outputs, are_logits=parts[0].gives_logits)
        steps = np.median([run.at(np.array([trial.length]))[1] for run in runs])
        return trial._replace(steps=float(steps))

    def _optimizer(self, problem: LearningProblem) -> Optimizer:
        if self._method.name != "gauss-newton":
            return self._method.stepper(problem, self.most_steps)
        return GaussNewton(TIMES[-1] * problem.stable_rate(problem.network.init(0, size=1)))

    def _common_times(self, records: Sequence[_Record]) -> Floats:
        """They end where a typical run that ran out of steps did, as later times are out of reach."""
        end = max(record.times[-1] for record in records)
        if self._method.has_length:
            return np.array([end])
        if cut := [record.times[-1] for record in records if record.ran_out_of_steps]:
            end = float(np.exp(np.median(np.log(cut))))
        return np.unique(np.geomspace(min(record.times[0] for record in records), end, len(TIMES)))

    def _run(
        self,
        part: Part,
        train: LearningProblem,
        held: LearningProblem,
        theta: Floats,
        optimizer: Optimizer,
    ) -> _Record:
        """Train until the steps run out, or the held-out error has not fallen for half of the run."""
        function = function_of(part.model)
        held = replace(held, targets=held.targets[:, part.columns])
        looks: list[tuple[float, int, Floats]] = []
        errors = []

        def look(state: State) -> bool:
            # The outputs change little while the time grows by a fifth.
            if not state.step or (looks and state.time < 1.2 * looks[-1][0]):
                return state.step >= self.most_steps
            outputs = function.values(state.theta[None], held.X)[0]
            looks.append((state.time, state.step, outputs))
            errors.append(mean_squares(predictions(outputs, part.gives_logits), held))
            best_step = looks[int(np.argmin(errors))][1]
            return state.step >= min(2 * best_step + self._patience / 2, self.most_steps)

        run = part.train(train, theta, optimizer, 0, None if self._method.has_length else look)
        steps = len(run.times) - 1
        if not looks or looks[-1][1] < steps:
            time = float(np.clip(run.times[-1], 1e-300, 1e300))
            looks.append((time, steps, function.values(run.theta[None], held.X)[0]))
        times, counts, outputs = map(np.array, zip(*looks, strict=True))
        return _Record(times, counts, outputs, steps >= self.most_steps)
