"""All the findings for one network and data set."""

import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from wideqnn._budget import format_bytes
from wideqnn._checks import positive_number, whole_number
from wideqnn._diagnosis.findings import Diagnosis, Finding
from wideqnn._diagnosis.gradients import (
    dead_weights,
    shots_needed,
    vanishing_gradients,
    weight_variances,
)
from wideqnn._diagnosis.inputs import input_findings
from wideqnn._diagnosis.learning import Learning, learning_findings, study_learning
from wideqnn._errors import InputError
from wideqnn._forecast.verdict import Verdict, check_mean
from wideqnn._kernels.sampled import Sampling
from wideqnn._models.copies import Copies
from wideqnn._models.model import function_of, shapes_of
from wideqnn._models.network import Network
from wideqnn._progress import task
from wideqnn._recipe.limit import can_forecast
from wideqnn._recipe.method import Method
from wideqnn._recipe.problem import Problem
from wideqnn._recipe.recipe import Recipe
from wideqnn._training.schedules import describe_rate

if TYPE_CHECKING:
    import pandas as pd

_MOST_ROWS = 300
_SAMPLED_ROWS = 16
_ROUGH = Sampling(rtol=0.1)
_LABEL_RATIO = 3.0
_SLOW = 0.1  # seconds for one input
_CHECKS = 12
_FIRST = ("baseline", "forecast")


class _Questions(NamedTuple):
    """What the user wants judged besides the network."""

    trend: "pd.DataFrame | None" = None
    learning_rate: float | None = None
    shots: int | None = None
    judges_mean: bool = True  # A recipe takes off the mean itself, as far as training needs.


def diagnose(
    model: Network | Copies,
    X: ArrayLike,
    y: ArrayLike,
    *,
    trend: "pd.DataFrame | None" = None,
    learning_rate: float | None = None,
    shots: int | None = None,
    seed: int = 0,
) -> Diagnosis:
    """Find what would spoil the training of a network, from up to 300 rows.

    X and y are taken as they would go to `wq.train`, and are not prepared. The mean and the learning
    rate are judged for the model as given. What it can learn, and whether the forecast holds, are
    judged after centring and normalising it. A change of inputs or circuit is advised only after
    real training has confirmed that it helps.

    Parameters
    ----------
    model : Network or Copies
        The model to check.
    X : array_like of shape (n, d)
        Its inputs.
    y : array_like of shape (n,) or (n, C)
        Its targets, shaped like its values.
    trend : DataFrame, optional
        The result of `gradient_trend`, to judge the circuit's family too.
    learning_rate : float, optional
        A rate of gradient descent on the summed squared loss, to be judged.
    shots : int, optional
        A number of shots for each value, to be judged.
    seed : int
        Chooses the rows, and the weights of the trial.

    Returns
    -------
    Diagnosis
        The findings that fired, as a sequence. Its `checks` has them all.

    Examples
    --------
    >>> import numpy as np, wideqnn as wq
    >>> X = np.random.default_rng(0).normal(size=(40, 2))
    >>> net = wq.Network(wq.circuits.brickwork(200, 3, 2))
    >>> wq.diagnose(net, 0.3 * X, 100 * X[:, 0])[0].name
    'label scale'
    """
    if not isinstance(model, Network | Copies):
        raise InputError(f"diagnose needs a Network or Copies, not {model!r:.80}.")
    X = shapes_of(model).read_inputs(X)
    if len(X) < 2:
        raise InputError(f"X has {len(X)} rows, but a diagnosis needs at least 2.")
    network = model.network if isinstance(model, Copies) else model
    problem = Problem(network, X, shapes_of(model).read_targets(y, len(X))[0])
    if learning_rate is not None:
        learning_rate = positive_number(learning_rate, "learning_rate")

    def study(part: Problem) -> Learning:
        return study_learning(part.in_canonical_order(), Method(), seed)

    questions = _Questions(trend, learning_rate, shots)
    return _diagnose(problem, study, questions, whole_number(seed, "seed"))


def diagnose_recipe(recipe: Recipe, verdict: Verdict, beats_constant: bool, seed: int) -> Diagnosis:
    """The findings for a network as its recipe trains it, given what an assessment has shown."""
    message = f"The inputs are scaled by {recipe.input_scale:.3g}."
    learning = Learning(
        None if recipe.time is None else verdict,
        recipe.error,
        beats_constant,
        Finding("input scale", False, 1.0, message, ""),
    )
    rate = recipe.method.learning_rate if recipe.time is not None else None
    questions = _Questions(learning_rate=rate, judges_mean=False)
    return _diagnose(recipe.problem, lambda _: learning, questions, seed)


def _diagnose(
    problem: Problem, study: Callable[[Problem], Learning], questions: _Questions, seed: int
) -> Diagnosis:
    checks = []
    with task("Diagnosing") as report:
        for check in _findings(problem, study, questions, seed):
            checks.append(check._replace(fired=bool(check.fired)))
            report(min(len(checks) / _CHECKS, 1))
    return Diagnosis(tuple(sorted(checks, key=lambda check: check.name not in _FIRST)))


def _findings(
    whole: Problem, study: Callable[[Problem], Learning], questions: _Questions, seed: int
) -> Iterator[Finding]:
    chosen = np.sort(np.random.default_rng(seed).permutation(len(whole.X))[:_MOST_ROWS])
    problem = whole.take(chosen)
    _, X, targets, _ = problem
    network = problem.body
    is_exact = can_forecast(problem)
    variances = weight_variances(network, X, is_exact)
    yield vanishing_gradients(network, X, variances, questions.trend)
    yield dead_weights(network, variances)
    if not variances.any():
        return  # Nothing else is defined for a network that no weight changes.
    yield from input_findings(network, X, chosen)

    function = function_of(network)
    average = (X, "exact", _ROUGH) if is_exact else (X[:_SAMPLED_ROWS], "sample", _ROUGH)
    variance = function.variance(*average).value
    mean = function.mean(*average)
    # A sampled mean counts only as far as it is beyond its own error.
    check = check_mean(np.maximum(np.abs(mean.value) - 2 * mean.error, 0), variance)
    message = f"The mean is {check.value:.2g} standard deviations."
    fired = questions.judges_mean and not check.passed
    yield Finding("mean", fired, check.value, message, "Use net.centered().")

    size = max(math.sqrt(np.mean(targets**2)), 1e-300)
    yield Finding(
        "label scale",
        not 1 / _LABEL_RATIO < size < _LABEL_RATIO,
        size,
        f"The labels' root mean square is {size:.3g}; a normalised network's is at most 1.",
        f"Divide y by {size:.3g}, as the other findings do.",
    )
    problem = problem._replace(targets=targets / size)
    yield from learning_findings(problem, study(problem))
    yield _learning_rate(whole, problem if is_exact else None, questions.learning_rate)
    yield shots_needed(network, X, float(variance.mean()), questions.shots)
    yield _cost(network)


def _learning_rate(whole: Problem, part: Problem | None, given: float | None) -> Finding:
    """`part` has the rows for an exact kernel, if there is one."""
    rows = len(whole.X)
    real_rate = whole.stable_rate(whole.network.init(0, size=8))
    limit = 2 * real_rate
    if part is not None:  # The largest eigenvalue grows about in proportion to the rows.
        limit = part.forecast().max_learning_rate * len(part.X) / rows
    about = "" if part is not None and len(part.X) == rows else "about "
    message = f"Gradient descent is stable below {about}{describe_rate(limit, rows)}."
    remedy = f"Use {min(limit / 2, real_rate):.3g}, which was stable for every network drawn."
    return Finding("learning rate", (given or 0) >= limit, limit, message, remedy)


def _cost(network: Network) -> Finding:
    plan = network.plan()
    message = (
        f"One input's value and gradient take about {plan.seconds * 1e3:.2g} ms and "
        f"{format_bytes(plan.memory)}."
    )
    if plan.seconds <= _SLOW:
        message += " A circuit this cheap to simulate offers no quantum advantage."
    remedy = "Print net.plan() to see which light cones cost the most."
    return Finding("cost", plan.seconds > _SLOW, plan.seconds, message, remedy)
