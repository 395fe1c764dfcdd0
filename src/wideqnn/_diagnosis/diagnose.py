"""All the findings for one network and data set."""

import math
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from wideqnn._arrays import Floats, Ints
from wideqnn._budget import format_bytes
from wideqnn._checks import positive_number, whole_number
from wideqnn._diagnosis.findings import Diagnosis, Finding
from wideqnn._diagnosis.gradients import (
    ROUGH,
    average_variances,
    dead_weights,
    rough_sampling,
    shots_needed,
    vanishing_gradients,
)
from wideqnn._diagnosis.inputs import input_findings
from wideqnn._diagnosis.learning import Learning, learning_findings, study_learning
from wideqnn._errors import InputError
from wideqnn._forecast.verdict import Verdict, check_mean
from wideqnn._kernels.sampled import RareDrawsError
from wideqnn._models.copies import Copies
from wideqnn._models.model import function_of, shapes_of
from wideqnn._models.network import Network
from wideqnn._progress import task
from wideqnn._recipe.limit import can_forecast
from wideqnn._recipe.problem import LearningProblem
from wideqnn._recipe.recipe import Recipe
from wideqnn._training.schedules import describe_rate

if TYPE_CHECKING:
    import pandas as pd

_MOST_ROWS = 300  # They show every fault that matters, and their kernels take a moment.
_SAMPLED_ROWS = 16  # for an average that has to be sampled
_LABEL_RATIO = 3.0  # Targets so much larger move the angles too far, and smaller ones drown in f₀.
_SLOW_OPERATIONS = 6e8  # for one row, with which a step on 100 rows takes ten seconds


class _Questions(NamedTuple):
    """What the user wants judged besides the network."""

    trend: "pd.DataFrame | None" = None
    learning_rate: float | None = None
    shots: int | None = None
    names: Sequence[str] | None = None  # for the inputs, in place of the circuit's own
    is_shifted: bool = False  # whether a recipe has made the inputs positive
    judges_mean: bool = True  # A recipe takes off the mean itself, as far as training needs.
    knows_row_numbers: bool = True  # A recipe's rows are not in the table's order.


def diagnose(
    model: Network | Copies,
    X: ArrayLike | None = None,
    y: ArrayLike | None = None,
    *,
    trend: "pd.DataFrame | None" = None,
    learning_rate: float | None = None,
    shots: int | None = None,
    seed: int = 0,
) -> Diagnosis:
    """Find what would spoil the training of a network, from up to 300 rows.

    X and y are taken as they would go to `wq.train`, and are not prepared. The mean and the learning
    rate are judged for the model as given. What it can learn, and whether the forecast holds, are
    judged after centring and normalising it. A change of inputs is advised only where
    cross-validation shows that it clearly helps.

    Without y, only the circuit is judged: its gradients, what it sees of its inputs, its shots and
    its cost. That suits VQE and QAOA, which need no X either. Where no value can be computed, the
    findings come from averages and the forecast alone.

    Parameters
    ----------
    model : Network or Copies
        The model to check.
    X : array_like of shape (n, d), optional
        Its inputs, if it has any.
    y : array_like of shape (n,) or (n, C), optional
        Its targets, shaped like its values.
    trend : DataFrame, optional
        The result of `gradient_trend`, to judge the circuit's family too.
    learning_rate : float, optional
        A rate of gradient descent on the summed squared loss, to be judged. It needs y.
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
    >>> ansatz = wq.Network(wq.circuits.brickwork(20, 2, 0), "Z0 Z1")
    >>> wq.diagnose(ansatz)[0].name
    'dead weights'
    """
    if not isinstance(model, Network | Copies):
        raise InputError(f"diagnose needs a Network or Copies, not {model!r:.80}.")
    if X is None and y is not None:
        raise InputError("y was given without X. Give both, or neither to judge only the circuit.")
    X = shapes_of(model).read_inputs(X)
    fewest = 1 if y is None else 2
    if len(X) < fewest:
        raise InputError(f"X has {len(X)} rows, but a diagnosis needs at least {fewest}.")
    network = model.network if isinstance(model, Copies) else model
    if learning_rate is not None:
        learning_rate = positive_number(learning_rate, "learning_rate")
    if shots is not None:
        shots = whole_number(shots, "shots", minimum=1)
    seed = whole_number(seed, "seed")
    questions = _Questions(trend, learning_rate, shots)
    if y is None:
        if learning_rate is not None:
            raise InputError("A learning rate is judged for the squared loss, so it needs y.")
        return _collected(_findings_without_targets(network, X, questions, seed))

    def study(part: LearningProblem) -> Learning:
        return study_learning(part.in_canonical_order(), network.input_names, seed)

    problem = LearningProblem(network, X, shapes_of(model).read_targets(y, len(X))[0])
    return _collected(_findings(problem, study, questions, seed))


def recipe_findings(recipe: Recipe, names: Sequence[str] | None = None) -> Diagnosis:
    """Only the findings that need no training. `names` are as in `diagnose_recipe`."""
    chosen = _chosen_rows(len(recipe.problem.X), 0)
    X = recipe.problem.X[chosen]
    questions = _questions_on(recipe, names)
    findings = _circuit_findings(recipe.problem.body, X, chosen, recipe.has_forecast, questions)
    return _collected(chain([_label_scale(recipe.problem.targets)], findings))


def diagnose_recipe(
    recipe: Recipe,
    verdict: Verdict,
    beats_constant: bool,
    seed: int,
    names: Sequence[str] | None = None,
) -> Diagnosis:
    """The findings for a network as its recipe trains it, given what an assessment has shown.

    `names` are those of the prepared features, in the order of the circuit's inputs.
    """
    message = f"The inputs are scaled by {recipe.input_scale:.3g}."
    learning = Learning(
        None if recipe.for_forecast.time is None else verdict,
        recipe.error,
        beats_constant,
        Finding("input scale", False, 1.0, message, ""),
    )
    questions = _questions_on(recipe, names)
    return _collected(_findings(recipe.problem, lambda _: learning, questions, seed))


def _questions_on(recipe: Recipe, names: Sequence[str] | None) -> _Questions:
    if recipe.input_map is not None:
        names = names or recipe.network.input_names
        names = [names[column] for column in recipe.input_map.columns]
    return _Questions(
        learning_rate=recipe.method.learning_rate if recipe.time is not None else None,
        names=names,
        is_shifted=recipe.candidate.is_shifted,
        judges_mean=recipe.problem.keeps_output,
        knows_row_numbers=False,
    )


def _collected(findings: Iterator[Finding]) -> Diagnosis:
    checks = []
    with task("Diagnosing") as report:
        for check in findings:
            checks.append(check._replace(fired=bool(check.fired)))
            report(min(len(checks) / 12, 1))  # There are about a dozen.
    checks.sort(key=lambda check: check.name not in ("baseline", "forecast"))
    return Diagnosis(tuple(checks))


def _chosen_rows(count: int, seed: int) -> Ints:
    return np.sort(np.random.default_rng(seed).permutation(count)[:_MOST_ROWS])


def _circuit_findings(
    network: Network, X: Floats, row_numbers: Ints, tries_exact: bool, questions: _Questions
) -> Generator[Finding, None, bool]:
    """Those that need no targets. It returns whether the other findings can be made."""
    try:
        variances = average_variances(network, X, tries_exact)
    except RareDrawsError:
        message = (
            "The gradients vanish at nearly all initial weights. Their variance comes from weights "
            "so rare that it cannot be sampled, and the other checks need it."
        )
        remedy = "Measure a sum of local terms, or use fewer qubits."
        yield Finding("vanishing gradients", True, 0.0, message, remedy)
        return False
    yield vanishing_gradients(network, X, variances.value, questions.trend)
    yield dead_weights(network, variances)
    if not variances.value.any():
        return False
    if X.size and not function_of(network).computation.has_only_averages:
        numbers = row_numbers if questions.knows_row_numbers else None
        yield from input_findings(network, X, numbers, questions.names, questions.is_shifted)
    return True


def _findings_without_targets(
    network: Network, X: Floats, questions: _Questions, seed: int
) -> Iterator[Finding]:
    if not network.num_weights:
        raise InputError("The circuit has no weights, so there is no training to diagnose.")
    chosen = _chosen_rows(len(X), seed)
    X = X[chosen]
    if (yield from _circuit_findings(network, X, chosen, True, questions)):
        variance = function_of(network).variance(X[:_SAMPLED_ROWS], "auto", ROUGH).value
        yield shots_needed(network, X, float(variance.mean()), questions.shots)
        yield _cost(network)


def _findings(
    whole: LearningProblem,
    study: Callable[[LearningProblem], Learning],
    questions: _Questions,
    seed: int,
) -> Iterator[Finding]:
    chosen = _chosen_rows(len(whole.X), seed)
    problem = whole.take(chosen)
    X, targets = problem.X, problem.targets
    network = problem.body
    has_forecast = can_forecast(problem)
    if not (yield from _circuit_findings(network, X, chosen, has_forecast, questions)):
        return  # Nothing else is defined for a network that no weight changes.

    function = function_of(network)
    rows = X if has_forecast else X[:_SAMPLED_ROWS]
    average = (rows, "auto", rough_sampling(has_forecast))
    variance = function.variance(*average).value
    mean = function.mean(*average)
    # A sampled mean counts only as far as it is beyond its own error.
    check = check_mean(np.maximum(np.abs(mean.value) - 2 * mean.error, 0), variance)
    message = (
        f"Over the initial weights, the output has a mean of {check.value:.2g} standard deviations."
    )
    fired = questions.judges_mean and not check.passed
    yield Finding("mean", fired, check.value, message, "Subtract it with net.centered().")

    yield (label_scale := _label_scale(targets))
    problem = replace(problem, targets=targets / label_scale.value)
    yield from learning_findings(problem, study(problem))
    yield _learning_rate(whole, problem if has_forecast else None, questions.learning_rate)
    yield shots_needed(network, X, float(variance.mean()), questions.shots)
    yield _cost(network)


def _label_scale(targets: Floats) -> Finding:
    size = max(math.sqrt(np.mean(targets**2)), 1e-300)
    return Finding(
        "label scale",
        not 1 / _LABEL_RATIO < size < _LABEL_RATIO,
        size,
        f"The targets' root mean square is {size:.3g}. A normalised network suits a size near 1.",
        f"Divide y by {size:.3g}. The other findings assume that you do.",
    )


def _learning_rate(
    whole: LearningProblem, part: LearningProblem | None, given: float | None
) -> Finding:
    """`part` has the rows for a forecast, if there is one."""
    rows = len(whole.X)
    has_values = part is None or not function_of(whole.body).computation.has_only_averages
    real_rate = whole.stable_rate(whole.network.init(0, size=8)) if has_values else math.inf
    limit = 2 * real_rate
    if part is not None:  # The largest eigenvalue grows about in proportion to the rows.
        limit = part.forecast().max_learning_rate * len(part.X) / rows
    about = "" if has_values and part is not None and len(part.X) == rows else "about "
    message = (
        f"Gradient descent is stable at learning rates below {about}{describe_rate(limit, rows)}."
    )
    evidence = ", which was stable for all the initial weights that were tried" * has_values
    remedy = f"Use {min(limit / 2, real_rate):.3g}{evidence}."
    return Finding("learning rate", (given or 0) >= limit, limit, message, remedy)


def _cost(network: Network) -> Finding:
    computation = function_of(network).computation
    source = "The other findings come from averages over the weights, not from real training."
    if computation.value_refusal is not None and computation.has_only_averages:
        message = f"This circuit is too costly to simulate at any one choice of weights. {source}"
        return Finding("cost", True, math.inf, message, computation.value_refusal.problem)
    plan = network.plan()
    is_slow = computation.operations > _SLOW_OPERATIONS
    time = "under 0.01 ms" if plan.seconds < 1e-5 else f"about {plan.seconds * 1e3:,.2f} ms"
    message = (
        f"Simulating one row's output and gradient takes {time} and {format_bytes(plan.memory)}."
    )
    if computation.has_only_averages:
        message += f" {source}"
    elif not is_slow:
        message += " A circuit this cheap to simulate offers no quantum advantage."
    remedy = "Print net.plan() to see which light cones cost the most."
    return Finding("cost", is_slow, plan.seconds, message, remedy)
