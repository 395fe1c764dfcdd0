"""What a recipe gives on test rows: by the forecast, by real training, or by both."""

import math
from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._forecast.forecast import LOW_RANK, MOST_FULL_RANK
from wideqnn._forecast.gaussian import Gaussian
from wideqnn._forecast.verdict import Check, Verdict
from wideqnn._models.head import Head
from wideqnn._models.model import Model, function_of
from wideqnn._progress import task
from wideqnn._recipe.limit import why_too_narrow
from wideqnn._recipe.recipe import Recipe, Trained
from wideqnn._recipe.scores import Scorer
from wideqnn._recipe.work import OPERATIONS_PER_SECOND, kernel_operations

TIME_BUDGET = 15.0  # for real training, in the planner's estimated seconds on one core
# These are multiples of the budget.
_WITHOUT_A_FORECAST = 2.5  # for one seed, when nothing else can answer
_MORE_SEEDS = (0.08, 0.35)  # for all the seeds, when the forecast agrees and when it does not
_SEEDS = (10, 16)  # the most, likewise
_FEWEST_ROWS = 50
_KERNEL_SECONDS = 120.0

_LARGEST_GAP = 0.02  # in the score, beyond two standard errors of the seeds' mean
_LARGEST_ERROR_GAP = 0.04  # in the squared error, as a share of the targets' variance
_DRAWS = (8, 400)  # of networks from the forecast, by how many values each has
_DRAWN_VALUES = 10_000_000
_MOST_JOINT_VALUES = 1000
_FORECAST_SEEDS = 3  # The forecast's spread counts as that of this many more seeds.
_BLOCK_VALUES = 1 << 22


class Answer(NamedTuple):
    """`outputs` (networks, rows, columns) are those of the networks behind the score."""

    score: float
    spread: float
    is_from_training: bool
    outputs: Floats
    ensemble_score: float
    forecast_score: float | None
    trained_scores: tuple[float, ...]
    trained_rows: int
    trained: tuple[Trained, ...]  # The first has the seed. It may have only some of the parts.
    verdict: Verdict
    kernel_error: float | None

    @property
    def trial_gap(self) -> float | None:
        """How far real training ended from the forecast, if the two were compared."""
        gaps = [
            check.value for check in self.verdict.checks if check.name in ("trial", "small trial")
        ]
        return gaps[0] if gaps else None


class _Prediction(NamedTuple):
    gaussian: Gaussian
    outputs: Floats
    score: float
    spread: float
    checks: tuple[Check, ...]


def find_answer(recipe: Recipe, scorer: Scorer, seed: int, budget: float = TIME_BUDGET) -> Answer:
    """Real training answers whenever the budget allows it, and otherwise checks the forecast."""
    obstacle = _why_no_forecast(recipe)
    prediction = None if obstacle else _predict(recipe, scorer)
    checks = prediction.checks if prediction else (Check("forecast", False, math.nan, obstacle),)
    rows = len(recipe.problem.X)
    first = None
    if (recipe.operations / OPERATIONS_PER_SECOND) > budget and prediction is not None:
        trial, first = _partial_trial(recipe, scorer, prediction, seed, budget)
        verdict = Verdict((trial, *checks))
        if verdict or _least_seconds(recipe) > _WITHOUT_A_FORECAST * budget:
            return _forecasts_answer(prediction, scorer, verdict, first)
        checks = (trial, *checks)
    recipe = _affordable(recipe, _WITHOUT_A_FORECAST * budget)
    is_whole = len(recipe.problem.X) == rows
    first = recipe.finish(first, seed) if first and is_whole else recipe.train(seed)

    trained, outputs = _train_more(recipe, scorer, first, seed, prediction, budget)
    scores = scorer.scores(outputs)
    if prediction is not None and is_whole:
        trial = _trial(prediction, scores, all(run.is_complete for run in trained))
        checks = (trial, *prediction.checks)
    verdict = Verdict(checks)
    forecast_spread = None
    if prediction is not None and (verdict.trusted or len(scores) == 1):
        forecast_spread = prediction.spread
    return Answer(
        score=float(scores.mean()),
        spread=_spread(scorer.by_row(outputs), forecast_spread),
        is_from_training=True,
        outputs=outputs,
        ensemble_score=float(scorer.scores(outputs.mean(axis=0))),
        forecast_score=None if prediction is None else prediction.score,
        trained_scores=tuple(scores.tolist()),
        trained_rows=len(recipe.problem.X),
        trained=tuple(trained),
        verdict=verdict,
        kernel_error=None if prediction is None else _kernel_error(prediction),
    )


def _forecasts_answer(
    prediction: _Prediction, scorer: Scorer, verdict: Verdict, begun: Trained | None
) -> Answer:
    return Answer(
        score=prediction.score,
        spread=prediction.spread,
        is_from_training=False,
        outputs=prediction.outputs,
        ensemble_score=float(scorer.scores(prediction.gaussian.mean)),
        forecast_score=prediction.score,
        trained_scores=(),
        trained_rows=0,
        trained=() if begun is None else (begun,),
        verdict=verdict,
        kernel_error=_kernel_error(prediction),
    )


def network_outputs(network: Model, theta: Floats, inputs: Floats) -> Floats:
    """The outputs (n, columns) of the copies theta (copies, P), found in blocks of rows."""
    function = function_of(network)
    step = max(_BLOCK_VALUES // (len(theta) * function.num_outputs), 1)
    starts = range(0, max(len(inputs), 1), step)
    return np.vstack(
        [np.hstack(list(function.values(theta, inputs[i : i + step]))) for i in starts]
    )


def _why_no_forecast(recipe: Recipe) -> str:
    if recipe.time is None:
        return "It covers only plain gradient steps on the squared loss."
    if isinstance(recipe.network, Head):
        return "It does not cover a model with a classical output layer (wq.Head)."
    if (reason := why_too_narrow(recipe.problem)) or recipe.problem.has_only_averages:
        return reason
    rows = len(recipe.problem.X)
    entries = rows * (rows if rows <= MOST_FULL_RANK else LOW_RANK)
    if (
        not recipe.has_forecast
        or kernel_operations(recipe.problem, entries) / OPERATIONS_PER_SECOND > _KERNEL_SECONDS
    ):
        return "For this circuit it would cost more than real training."
    return ""


def _predict(recipe: Recipe, scorer: Scorer) -> _Prediction:
    """Draw trained networks from the forecast, and score them as real ones are scored."""
    assert recipe.time is not None
    forecast = recipe.forecast
    inputs = recipe.inputs(scorer.X)
    gaussian = forecast.predict(inputs, recipe.time)
    draws = int(np.clip(_DRAWN_VALUES // gaussian.mean.size, *_DRAWS))
    most_rows = _MOST_JOINT_VALUES // recipe.network.num_outputs
    if len(inputs) <= most_rows:
        outputs = gaussian.sample(draws, seed=0)
        spread = scorer.scores(outputs).std()
    else:
        # The mean score needs no correlations between rows. The spread does, so it takes fewer.
        rng = np.random.default_rng(0)
        outputs = rng.normal(gaussian.mean, gaussian.std, (draws, *gaussian.mean.shape))
        rows = rng.permutation(len(inputs))[:most_rows]
        joint = forecast.predict(inputs[rows], recipe.time).sample(_DRAWS[1], rng)
        by_row = scorer.by_row(joint, rows)
        independent = by_row.var(axis=0).mean()
        shared = max(by_row.mean(axis=1).var() - independent / len(rows), 0)
        spread = math.sqrt(shared + independent / len(inputs))
    checks = forecast.verdict_at(recipe.time).checks
    return _Prediction(
        gaussian, outputs, float(scorer.scores(outputs).mean()), float(spread), checks
    )


def _kernel_error(prediction: _Prediction) -> float:
    return float(np.sqrt(np.mean(prediction.gaussian.kernel_error**2)))


def _least_seconds(recipe: Recipe) -> float:
    """For one seed on the fewest rows that tell anything."""
    return recipe.operations_on(min(_FEWEST_ROWS, len(recipe.problem.X))) / OPERATIONS_PER_SECOND


def _affordable(recipe: Recipe, seconds: float) -> Recipe:
    """The recipe on as many rows as one seed can be trained on in this time."""
    problem = recipe.problem
    rows = len(problem.X)
    while rows > _FEWEST_ROWS and recipe.operations_on(rows) / OPERATIONS_PER_SECOND > seconds:
        rows = max(int(0.8 * rows), _FEWEST_ROWS)
    return recipe if rows == len(problem.X) else recipe.on_rows(rows)


def _train_more(
    recipe: Recipe,
    scorer: Scorer,
    first: Trained,
    seed: int,
    prediction: _Prediction | None,
    budget: float,
) -> tuple[list[Trained], Floats]:
    """Add seeds while they are cheap. More are needed where no forecast vouches for the spread."""
    inputs = recipe.inputs(scorer.X)
    trained = [first]
    outputs = [network_outputs(recipe.network, first.theta, inputs)]
    steps = recipe.method.given_steps or np.mean([len(curve.times) for curve in first.curves])
    seconds = (recipe.operations / OPERATIONS_PER_SECOND) * steps / recipe.steps
    with task("Training other seeds") as report:
        while True:
            scores = scorer.scores(np.array(outputs))
            is_vouched = prediction is not None and all(
                check.passed for check in (_trial(prediction, scores, True), *prediction.checks)
            )
            kind = 0 if is_vouched else 1
            # One seed has no spread, so it is enough only if the forecast can give that.
            fewest = 1 if is_vouched or (prediction and seconds > budget) else 2
            wanted = int(np.clip(_MORE_SEEDS[kind] * budget / seconds, fewest, _SEEDS[kind]))
            if len(trained) >= wanted:
                return trained, np.array(outputs)
            report(len(trained) / wanted)
            trained.append(
                recipe.train(int(np.random.default_rng([seed, len(trained)]).integers(2**62)))
            )
            outputs.append(network_outputs(recipe.network, trained[-1].theta, inputs))


def _spread(by_row: Floats, forecast_spread: float | None) -> float:
    """The standard deviation of the score between seeds, from what each earned on each row."""
    seeds, rows = by_row.shape
    squares = seeds * by_row.mean(axis=1).var()
    if forecast_spread is not None:
        squares += _FORECAST_SEEDS * forecast_spread**2
        return math.sqrt(squares / (seeds - 1 + _FORECAST_SEEDS))
    # A few seeds may score alike by luck. How they differ on single rows then gives a floor.
    return math.sqrt(max(squares / (seeds - 1), by_row.var(axis=0, ddof=1).mean() / rows))


def _trial(prediction: _Prediction, scores: Floats, is_complete: bool) -> Check:
    gap = abs(prediction.score - float(scores.mean()))
    allowed = _LARGEST_GAP + 2 * prediction.spread / math.sqrt(len(scores))
    early = "" if is_complete else " ran out of steps, and"
    message = (
        f"Real training{early} scored {scores.mean():.3f}, where the forecast gives "
        f"{prediction.score:.3f}."
    )
    return Check("trial", gap <= min(allowed, 3 * _LARGEST_GAP), gap, message)


def _partial_trial(
    recipe: Recipe, scorer: Scorer, prediction: _Prediction, seed: int, budget: float
) -> tuple[Check, Trained | None]:
    """Train some of the copies or, if one is too costly, one copy on some of the rows.

    Fewer rows move the angles less, so the second kind cannot overrule a rule of thumb.
    """
    parts = recipe.method.parts(recipe.problem)
    if _least_seconds(recipe) > _WITHOUT_A_FORECAST * budget * len(parts):
        message = "No real networks were trained to check it, as that would take too long."
        return Check("no trial", True, math.nan, message), None
    count = max(int(len(parts) * budget / (recipe.operations / OPERATIONS_PER_SECOND)), 1)
    small = _affordable(recipe, len(parts) * budget)
    inputs = recipe.inputs(scorer.X)
    gaussian = (
        prediction.gaussian if small is recipe else small.forecast.predict(inputs, small.time)
    )
    trained = small.train(seed, slice(count))
    columns = slice(parts[count - 1].columns.stop)
    targets = scorer.targets[:, columns]
    squares = np.square(network_outputs(recipe.network, trained.theta, inputs) - targets)
    real = float(squares.mean()) / recipe.problem.variance
    squares = np.square(gaussian.mean[:, columns] - targets) + np.square(gaussian.std[:, columns])
    expected = float(squares.mean()) / recipe.problem.variance
    what = [f"{count} of the {len(parts)} copies"] * (len(parts) > 1)
    what += [f"{len(small.problem.X):,} of the {len(recipe.problem.X):,} rows"] * (
        small is not recipe
    )
    message = (
        f"Real training on {' and '.join(what) or 'all the rows'} left {real:.1%} of the targets' "
        f"variance unexplained, where the forecast gives {expected:.1%}."
    )
    gap = abs(real - expected)
    if small is recipe:
        return Check("trial", gap <= _LARGEST_ERROR_GAP, gap, message), trained
    return Check("small trial", gap <= _LARGEST_ERROR_GAP, gap, message), None
