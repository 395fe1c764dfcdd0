"""The one rule of validation: the least error on held-out rows wins.

A judge gives a candidate's held-out outputs at every length of training. The forecast, real
training, a mixture and a kernel machine differ only in how they find those.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit, softmax

from wideqnn._arrays import Floats, Ints
from wideqnn._errors import InputError, TooCostlyError
from wideqnn._forecast.stopping import Validation
from wideqnn._recipe.candidates import Candidate
from wideqnn._recipe.problem import LearningProblem

# Errors are shares of a constant guess's. Those that differ by less than this tie, and the first wins,
# so that neither rounding nor the last digit of R² buys a longer training.
NEGLIGIBLE_ERROR = 0.001
# Folds of a few hundred rows tell an error to about a tenth of itself, so a quarter is beyond chance.
# The margin keeps a change from R² 0.98 to 0.99 from counting.
_CLEAR_FACTOR = 0.75
CLEAR_MARGIN = 0.05
_SHARPNESSES = np.geomspace(0.5, 16, 6)  # from outputs that hardly part the classes to nearly sure


class HeldOut(NamedTuple):
    """The outputs (m, columns) on some training rows, of models that were not trained on them."""

    rows: Ints
    outputs: Floats
    squared_error: float  # as a share of a constant guess's


class Trial(NamedTuple):
    """One row of the validation's table: a candidate at its best length of training."""

    candidate: Candidate
    length: float  # a time η·t, or what else the judge varies
    error: float  # by the rule's measure
    held_out: HeldOut
    curve: Validation  # the squared error at every length
    least_error: float  # at any length, even one that the judge cannot vouch for
    steps: float = 0.0  # that real training took to this length


def trial_of(
    candidate: Candidate,
    problem: LearningProblem,
    rows: Ints,
    lengths: Floats,
    outputs: Floats,
    *,
    are_logits: bool = False,
    squared_errors: Floats | None = None,
    longest: Callable[[float], float] = lambda length: length,
) -> Trial:
    """Choose a length from the held-out `outputs` (lengths, rows, columns).

    The error is the squared one, which a judge may know better than from the outputs. But a line that
    parts two classes perfectly has a large squared error, so for classes half of the error is the
    Brier score of the outputs at their best sharpness. `longest` cuts short a length that is wanted.
    """
    held = problem.take(rows)
    if squared_errors is None:
        squared_errors = mean_squares(predictions(outputs, are_logits), held)
    errors = squared_errors = squared_errors / problem.variance
    if problem.has_classes:
        errors = (errors + np.minimum(errors, _brier_scores(outputs, held) / problem.variance)) / 2
    limit = longest(float(lengths[_first_of_the_least(errors)]))
    best = _first_of_the_least(errors[: max(np.count_nonzero(lengths <= limit), 1)])
    return Trial(
        candidate,
        float(lengths[best]),
        float(errors[best]),
        HeldOut(rows, outputs[best].copy(), float(squared_errors[best])),
        Validation(lengths, squared_errors),
        float(errors.min()),
    )


def error_on(trial: Trial, problem: LearningProblem, rows: Ints) -> float:
    """The error of a trial with the squared loss on those of its held-out rows that are among these."""
    held, outputs, _ = trial.held_out
    is_shared = np.isin(held, rows)
    arrays = (held[is_shared], np.array([trial.length]), outputs[None, is_shared])
    return trial_of(trial.candidate, problem, *arrays).error


def comparable_error(held_out: HeldOut, problem: LearningProblem) -> float:
    """The squared error or, for classes, the Brier score if that is less, which suits either loss.

    The squared error alone would favour logits, as only they are squashed to the targets' range.
    """
    if not problem.has_classes:
        return held_out.squared_error
    brier = _brier_scores(held_out.outputs, problem.take(held_out.rows)) / problem.variance
    return min(held_out.squared_error, float(brier))


def best_trial(table: Sequence[Trial]) -> Trial:
    """The one of least error, but one with an input map only if it is clearly better.

    The map was proposed from the same rows, which flatters it.
    """
    plain = [trial for trial in table if trial.candidate.input_map is None]
    if plain:
        least = min(trial.error for trial in plain)
        table = [trial for trial in table if is_clearly_better(trial.error, least)] or plain
    return table[_first_of_the_least(np.array([trial.error for trial in table]))]


def is_clearly_better(rival: float, error: float) -> bool:
    return rival < min(_CLEAR_FACTOR * error, error - CLEAR_MARGIN)


def search(
    judge: Callable[[Candidate], Trial | None],
    first: Sequence[Candidate],
    neighbours: Callable[[Candidate], list[Candidate]],
) -> list[Trial]:
    """Judge the first candidates, and then the neighbours of the best until none is new.

    The judge returns None once its budget is spent. A candidate that the circuit cannot read is
    passed over, as a circuit may be defined only for small inputs.
    """
    table: list[Trial] = []
    failures: list[InputError] = []
    tried: set[Candidate] = set()
    waiting = list(first)
    while waiting:
        for candidate in dict.fromkeys(waiting):
            tried.add(candidate)
            try:
                if (trial := judge(candidate)) is None:
                    return table
                table.append(trial)
            except TooCostlyError:
                raise
            except InputError as error:
                failures.append(error)
        if not table:
            raise failures[0]
        waiting = [each for each in neighbours(best_trial(table).candidate) if each not in tried]
    return table


def predictions(outputs: Floats, are_logits: bool) -> Floats:
    """Outputs (…, columns) on the scale of the targets."""
    return _sharpened(outputs, 1.0) if are_logits else outputs


def mean_squares(outputs: Floats, rows: LearningProblem) -> Floats:
    """The mean squared error of each of the outputs (…, rows, columns)."""
    squares = np.square(outputs - rows.targets).mean(axis=-1)
    return np.average(squares, axis=-1, weights=rows.weights)


def _brier_scores(outputs: Floats, rows: LearningProblem) -> Floats:
    """The mean squared error of each of the outputs at its best sharpness."""
    return np.min([mean_squares(_sharpened(outputs, each), rows) for each in _SHARPNESSES], axis=0)


def _sharpened(outputs: Floats, sharpness: float) -> Floats:
    """The classes' probabilities, on the targets' scale from −1 to 1."""
    logits = sharpness * outputs
    return 2 * (expit(logits) if outputs.shape[-1] == 1 else softmax(logits, axis=-1)) - 1


def _first_of_the_least(errors: Floats) -> int:
    return int(np.argmax(errors <= errors.min() + NEGLIGIBLE_ERROR))
