"""The one recipe by which every command, estimator and diagnosis trains a network.

It is chosen on the training rows alone, and among the settings that real training can reach. It
does not depend on the seed, which only draws the initial weights and the batches. So what some
seeds score under it is what another will.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._errors import DivergedError
from wideqnn._forecast.forecast import Forecast
from wideqnn._forecast.stopping import Validation
from wideqnn._forecast.verdict import LARGEST_LATE_CHANGE, Verdict
from wideqnn._models.head import Head
from wideqnn._models.model import function_of
from wideqnn._models.network import Network
from wideqnn._progress import task
from wideqnn._recipe.by_forecast import USUAL_STEPS, ForecastJudge
from wideqnn._recipe.by_training import TrainingJudge
from wideqnn._recipe.candidates import Candidate, Choices
from wideqnn._recipe.inputs import InputMap, circuit_inputs
from wideqnn._recipe.limit import can_forecast
from wideqnn._recipe.method import Method, Part, final_time, flow_time
from wideqnn._recipe.normalizing import normalized
from wideqnn._recipe.problem import LearningProblem
from wideqnn._recipe.validation import HeldOut, Trial, best_trial, error_on, is_clearly_better
from wideqnn._recipe.work import step_operations
from wideqnn._training.gauss_newton import GaussNewton
from wideqnn._training.optimizers import GradientDescent, Optimizer, State
from wideqnn._training.record import Run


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
    """How to train the network of the `given` problem, whose rows are the prepared ones."""

    given: LearningProblem
    asked: Method
    candidate: Candidate
    problem: LearningProblem  # with the normalised network, and the rows as the circuit reads them
    optimizer: Optimizer
    chosen_by: Literal["forecast", "training", "user"]
    has_forecast: bool  # as `can_forecast` says
    steps: float = USUAL_STEPS  # as many as training is expected to take
    # These come from validation, which is skipped if nothing is left to choose or to calibrate.
    table: Sequence[Trial] = ()  # every candidate that `chosen_by` judged
    was_improving: bool = False  # whether the error still fell when the steps ran out
    verdict: Verdict | None = None  # if the forecast chose
    made_forecast: Forecast | None = None
    squared_loss_recipe: "Recipe | None" = None  # the best such, if cross-entropy was better

    @property
    def method(self) -> Method:
        """What was asked for, with the loss that was chosen."""
        return self.asked.with_cross_entropy(self.candidate.uses_cross_entropy)

    @property
    def input_map(self) -> InputMap | None:
        return self.candidate.input_map

    @property
    def input_scale(self) -> float:
        return self.candidate.scale

    @property
    def input_shift(self) -> float:
        return self.candidate.shift

    @property
    def trial(self) -> Trial | None:
        """The chosen row of the table."""
        return next((trial for trial in self.table if trial.candidate == self.candidate), None)

    @property
    def held_out(self) -> HeldOut | None:
        return self.trial and self.trial.held_out

    @property
    def error(self) -> float:
        """The held-out squared error, as a share of a constant guess's."""
        return self.trial.held_out.squared_error if self.trial else math.nan

    @property
    def validation(self) -> Validation | None:
        """That error at each time."""
        return self.trial and self.trial.curve

    @property
    def for_forecast(self) -> "Recipe":
        """Itself or, as the forecast does not cover cross-entropy, the best with the squared loss."""
        return self.squared_loss_recipe or self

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
    def operations(self) -> float:
        """What one seed's training costs."""
        return self.operations_on(len(self.problem.X))

    def operations_on(self, rows: int) -> float:
        """The same on so many rows. It is infinite if no value can be computed."""
        return self.steps * step_operations(self.problem, self.method, rows)

    @property
    def changes(self) -> list[str]:
        """A sentence for each way in which this differs from the given network on the given rows."""
        changes = [f"The features are {self.input_map.effect}."] if self.input_map else []
        if self.input_scale != 1:
            changes.append(f"The inputs are multiplied by {self.input_scale:.3g}.")
        if self.input_shift:
            changes.append(
                f"Then {self.input_shift:.3g} is added to each input, as the circuit cannot tell x "
                "from −x."
            )
        return changes + self._output_changes

    @property
    def changes_output(self) -> bool:
        return bool(self._output_changes)

    @cached_property
    def _output_changes(self) -> list[str]:
        before, after = function_of(self.given.body), function_of(self.problem.body)
        X = self.problem.X[:2]
        own, changed = [function.added_constant(X) * function.norm for function in (before, after)]
        changes = []
        if not np.allclose(own, changed, atol=1e-9 * after.norm):
            changes.append("The output's mean over the initial weights is subtracted from it.")
        if not math.isclose(factor := before.norm / after.norm, 1, rel_tol=0.005):
            changes.append(f"The output is multiplied by {factor:.3g}.")
        return changes

    def with_output_as_written(self) -> "Recipe":
        """The same inputs with the given network's own output, and a length that suits that."""
        if not self.changes_output:
            return self
        choices = Choices([self.candidate._replace(uses_cross_entropy=False)], tunes_scale=False)
        return choose_recipe(replace(self.given, keeps_output=True), self.asked, choices)

    def inputs(self, X: Floats) -> Floats:
        """Prepared rows as the circuit reads them."""
        return circuit_inputs(X, self.input_map, self.input_scale, self.input_shift)

    def on_rows(self, count: int) -> "Recipe":
        """The same training on fewer rows."""
        problem = self.problem.take(self.problem.some_rows(count))
        return replace(self, problem=problem, made_forecast=None, table=())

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
        for _ in range(6 if is_our_rate else 0):  # down to a 64th of the rate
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
    problem: LearningProblem, method: Method, choices: Choices, *, needs_held_out: bool = True
) -> Recipe:
    """Cross-validate the choices: by the forecast where its verdict holds, and else by training.

    Without `needs_held_out`, nothing is validated unless there is something to choose.
    """
    has_forecast = can_forecast(problem)
    has_choice = choices.tunes_scale or len(choices.first) > 1
    if method.has_length and not (has_choice or needs_held_out):
        [candidate] = choices.first
        scaled = normalized(candidate.applied_to(problem), has_forecast)
        optimizer = method.stepper(scaled, 0)
        steps = method.given_steps or USUAL_STEPS
        return Recipe(problem, method, candidate, scaled, optimizer, "user", has_forecast, steps)

    training = TrainingJudge(problem, method, has_forecast)
    if has_forecast and (method.is_default or choices.tunes_scale):
        recipe = _by_forecast(problem, method, choices)
        if method.is_default and _stands(recipe, training):
            return recipe
        ranked = sorted(recipe.table, key=lambda trial: round(trial.error, 9))
        choices = choices.starting_from([trial.candidate for trial in ranked])
    table = training.table(choices)
    recipe = _by_training(problem, method, table, best_trial(table), training, has_forecast)
    if not recipe.candidate.uses_cross_entropy:
        return recipe
    best = best_trial([trial for trial in table if not trial.candidate.uses_cross_entropy])
    other = _by_training(problem, method, table, best, training, has_forecast)
    return replace(recipe, squared_loss_recipe=other)


def _stands(recipe: Recipe, training: TrainingJudge) -> bool:
    """Whether the forecast's choice stands, or real training is to judge instead.

    Even where the verdict holds, real training may gain by what the forecast does not cover: a far
    longer time, or cross-entropy. That counts only if the budget allows a thorough trial.
    """
    if not training.is_affordable:
        return True
    if not recipe.verdict or not training.is_thorough:
        return bool(recipe.verdict)
    chosen = best_trial(recipe.table)
    rivals = [trial for trial in recipe.table if trial.candidate.input_map is recipe.input_map]
    if chosen.error - min(trial.least_error for trial in rivals) > LARGEST_LATE_CHANGE:
        return False
    has_room = is_clearly_better(0.0, chosen.error)
    if not (training.tries_both_losses and has_room):
        return True
    rival = training.trial(chosen.candidate._replace(uses_cross_entropy=True))
    return not is_clearly_better(rival.error, error_on(chosen, recipe.given, rival.held_out.rows))


def _by_forecast(problem: LearningProblem, method: Method, choices: Choices) -> Recipe:
    judge = ForecastJudge(problem, method)
    table = judge.table(choices)
    best = best_trial(table)
    forecast = judge.forecast(best.candidate)
    return Recipe(
        problem,
        method,
        best.candidate,
        replace(best.candidate.applied_to(problem), network=forecast.network),
        _large_steps(best.length, judge.share_of_rows, method),
        "forecast",
        has_forecast=True,
        steps=best.steps,
        table=table,
        verdict=forecast.verdict_at(best.length),
        made_forecast=forecast if judge.share_of_rows == 1 else None,
    )


def _by_training(
    problem: LearningProblem,
    method: Method,
    table: Sequence[Trial],
    best: Trial,
    judge: TrainingJudge,
    has_forecast: bool,
) -> Recipe:
    scaled = normalized(best.candidate.applied_to(problem), has_forecast)
    steps = max(round(best.steps), 1)
    if method.name == "gauss-newton":
        optimizer: Optimizer = _large_steps(best.length, judge.share_of_rows, method)
    else:
        optimizer = method.stepper(scaled, steps)
    return Recipe(
        problem,
        method,
        best.candidate,
        scaled,
        optimizer,
        "training",
        has_forecast,
        method.given_steps or steps,
        table,
        was_improving=not method.has_length and steps >= 0.9 * judge.most_steps,
    )


def _large_steps(time: float, share_of_rows: float, method: Method) -> GaussNewton:
    """The optimiser for all the rows, from a time that was validated on a share of them.

    The loss is a sum, so more rows make the same fit sooner, but they also support a closer fit.
    This lies halfway between keeping the fit and keeping the time.
    """
    return GaussNewton(time * math.sqrt(share_of_rows), max_steps=method.max_steps)
