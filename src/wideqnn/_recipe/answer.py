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
from wideqnn._recipe.work import OPERATIONS_PER_SECOND, kernel_operations, output_operations

TIME_BUDGET = 15.0  # The seconds for one seed's real training, which are counted in operations.
# These are multiples of the budget, and together keep a default run under a minute.
_WITHOUT_A_FORECAST = 2.5  # for one seed, when nothing else can answer
_CHECK_OF_ANOTHER_LOSS = 0.3  # to check a forecast that plays no part in the answer
_FEWEST_ROWS = 50  # Training on fewer would tell nothing about all of them.
_MOST_KERNEL_OPERATIONS = 8 * TIME_BUDGET * OPERATIONS_PER_SECOND  # Kernels use every core.

# A forecast is worth having if it is this close to real training.
_LARGEST_GAP = 0.02  # in the score, beyond two standard errors of the seeds' mean
_LARGEST_ERROR_GAP = 0.04  # in the squared error, as a share of the targets' variance
_DRAWS = (8, 400)  # of networks from the forecast; 400 give the mean to a twentieth of the spread
_DRAWN_VALUES = 10_000_000  # 80 MB
_MOST_JOINT_VALUES = 1000  # Drawing correlated values takes n³ time.
_FORECAST_SEEDS = 3  # The forecast's spread counts as that of this many more seeds.
_BLOCK_VALUES = 1 << 22  # 32 MB


class _Seeds(NamedTuple):
    """How many seeds to train, while all of them take only this `share` of the budget."""

    share: float
    most: int

    def count(self, affordable: float) -> int:
        """If the whole budget pays for so many seeds."""
        return int(min(self.share * affordable, self.most))


# A few seeds end far below the rest, which a dozen often miss. 32 give such a spread to about a quarter.
_CHEAP_SEEDS = _Seeds(0.08, 32)
_SEEDS_WITHOUT_A_FORECAST = _Seeds(0.35, 16)  # 16 give the mean to a quarter of the spread.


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
    # The forecast and its check, if they are for another loss than the one that was chosen.
    forecast_trial: "Answer | None" = None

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


def find_answer(
    recipe: Recipe,
    scorer: Scorer,
    seed: int,
    time_budget: float = TIME_BUDGET,
    forecast_scorer: Scorer | None = None,
) -> Answer:
    """Real training answers whenever the budget allows it, and otherwise checks the forecast.

    If the recipe's loss is one that the forecast does not cover, the forecast is made and checked
    for `recipe.for_forecast`, whose outputs `forecast_scorer` reads.
    """
    budget = time_budget * OPERATIONS_PER_SECOND
    covered = recipe.for_forecast
    obstacle = _why_no_forecast(covered)
    if covered is recipe or obstacle:
        return _answer(recipe, scorer, seed, budget, obstacle)
    forecast_scorer = forecast_scorer or scorer
    prediction = _predict(covered, forecast_scorer)
    allowed = _CHECK_OF_ANOTHER_LOSS * budget
    check, begun = _partial_trial(covered, forecast_scorer, prediction, seed, allowed)
    verdict = Verdict((check, *prediction.checks))
    trial = _forecasts_answer(prediction, forecast_scorer, verdict, begun)
    answer = _answer(recipe, scorer, seed, budget, _why_no_forecast(recipe), verdict.trusted)
    return answer._replace(
        forecast_score=trial.score,
        verdict=verdict,
        kernel_error=trial.kernel_error,
        forecast_trial=trial,
    )


def score_alone(recipe: Recipe, scorer: Scorer, seed: int, seeds: int, time_budget: float) -> float:
    """The mean score of so many seeds or, for none, the forecast's. Nothing is checked."""
    if not seeds and not _why_no_forecast(recipe):
        return _predict(recipe, scorer).score
    recipe = _affordable(recipe, _WITHOUT_A_FORECAST * time_budget * OPERATIONS_PER_SECOND)
    inputs = recipe.inputs(scorer.X)
    thetas = [recipe.train(_nth_seed(seed, number)).theta for number in range(max(seeds, 1))]
    outputs = [network_outputs(recipe.network, theta, inputs) for theta in thetas]
    return float(scorer.scores(np.array(outputs)).mean())


def _answer(
    recipe: Recipe,
    scorer: Scorer,
    seed: int,
    budget: float,
    obstacle: str,
    is_near_limit: bool = False,
) -> Answer:
    """`budget` is in operations. `obstacle` says why there is no forecast, or is empty."""
    prediction = None if obstacle else _predict(recipe, scorer)
    checks = prediction.checks if prediction else (Check("forecast", False, math.nan, obstacle),)
    rows = len(recipe.problem.X)
    first = None
    if recipe.operations > budget and prediction is not None:
        trial, first = _partial_trial(recipe, scorer, prediction, seed, budget)
        verdict = Verdict((trial, *checks))
        if verdict or _least_operations(recipe) > _WITHOUT_A_FORECAST * budget:
            return _forecasts_answer(prediction, scorer, verdict, first)
        checks = (trial, *checks)
    recipe = _affordable(recipe, _WITHOUT_A_FORECAST * budget)
    is_whole = len(recipe.problem.X) == rows
    first = recipe.finish(first, seed) if first and is_whole else recipe.train(seed)

    trained, outputs = _train_more(recipe, scorer, first, seed, prediction, budget, is_near_limit)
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
        or kernel_operations(recipe.problem, entries) > _MOST_KERNEL_OPERATIONS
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


def _least_operations(recipe: Recipe) -> float:
    """For one seed on the fewest rows that tell anything."""
    return recipe.operations_on(min(_FEWEST_ROWS, len(recipe.problem.X)))


def _affordable(recipe: Recipe, budget: float) -> Recipe:
    """The recipe on as many rows as one seed can be trained on within this many operations."""
    problem = recipe.problem
    rows = len(problem.X)
    while rows > _FEWEST_ROWS and recipe.operations_on(rows) > budget:
        rows = max(int(0.8 * rows), _FEWEST_ROWS)
    return recipe if rows == len(problem.X) else recipe.on_rows(rows)


def _train_more(
    recipe: Recipe,
    scorer: Scorer,
    first: Trained,
    seed: int,
    prediction: _Prediction | None,
    budget: float,
    is_near_limit: bool,
) -> tuple[list[Trained], Floats]:
    """Add seeds while they are cheap. More are needed where no forecast gives their spread."""
    inputs = recipe.inputs(scorer.X)
    trained = [first]
    outputs = [network_outputs(recipe.network, first.theta, inputs)]
    steps = recipe.method.given_steps or np.mean([len(curve.times) for curve in first.curves])
    operations = recipe.operations * steps / recipe.steps
    operations += output_operations(recipe.problem, len(inputs))
    with task("Training other seeds") as report:
        while True:
            scores = scorer.scores(np.array(outputs))
            agrees = prediction is not None and all(
                check.passed for check in (_trial(prediction, scores, True), *prediction.checks)
            )
            # One seed has no spread, so it is enough only if the forecast can give that.
            fewest = 1 if agrees or (prediction and operations > budget) else 2
            wanted = max(fewest, _CHEAP_SEEDS.count(budget / operations))
            if not (agrees or is_near_limit):
                wanted = max(wanted, _SEEDS_WITHOUT_A_FORECAST.count(budget / operations))
            if len(trained) >= wanted:
                return trained, np.array(outputs)
            report(len(trained) / wanted)
            trained.append(recipe.train(_nth_seed(seed, len(trained))))
            outputs.append(network_outputs(recipe.network, trained[-1].theta, inputs))


def _nth_seed(seed: int, number: int) -> int:
    return int(np.random.default_rng([seed, number]).integers(2**62)) if number else seed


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
    if _least_operations(recipe) > _WITHOUT_A_FORECAST * budget * len(parts):
        message = "No real networks were trained to check it, as that would take too long."
        return Check("no trial", True, math.nan, message), None
    count = int(np.clip(len(parts) * budget / recipe.operations, 1, len(parts)))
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
    what = [f"{count} of the {len(parts)} copies"] * (count < len(parts))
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
