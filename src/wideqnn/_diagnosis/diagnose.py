"""All the findings for one network and data set."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from wideqnn._arrays import Floats, Ints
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
from wideqnn._diagnosis.learning import learning_findings
from wideqnn._diagnosis.trial import run_trial
from wideqnn._errors import InputError
from wideqnn._forecast.tuning import forecast_at
from wideqnn._forecast.verdict import Verdict, check_mean
from wideqnn._models.copies import Copies
from wideqnn._models.network import Network
from wideqnn._progress import task
from wideqnn._training.schedules import describe_rate

_MOST_ROWS = 300
_LABEL_RATIO = 3.0
_SLOW = 0.1  # seconds for one input


def diagnose(
    model: Network | Copies,
    X: Any,
    y: Any,
    *,
    trend: Any = None,
    learning_rate: float | None = None,
    shots: int | None = None,
    seed: int = 0,
    _verdict: Verdict | None = None,  # for a caller that has run the trial already
) -> Diagnosis:
    """Check a network on (X, y), from up to 300 of its rows. The result lists the faults found.

    The mean and the learning rate are judged for the model as given. What it can learn, and whether
    the forecast holds, are judged after centring and normalising it. Give `learning_rate` or `shots`
    to have them judged too, and a `trend` from `gradient_trend` to judge the circuit's family.
    """
    if not isinstance(model, Network | Copies):
        raise InputError(f"diagnose needs a Network or Copies, not {model!r:.80}.")
    network, X = model.network if isinstance(model, Copies) else model, model._inputs(X)
    if len(X) < 2:
        raise InputError(f"X has {len(X)} rows, but a diagnosis needs at least 2.")
    chosen = np.sort(
        np.random.default_rng(whole_number(seed, "seed")).permutation(len(X))[:_MOST_ROWS]
    )
    targets = model._targets(y, len(X))[0][chosen]
    options = (
        None if learning_rate is None else positive_number(learning_rate, "learning_rate"),
        shots,
        seed,
        _verdict,
    )
    checks = []
    with task("Diagnosing") as report:
        for check in _findings(network, X[chosen], targets, chosen, len(X), trend, *options):
            checks.append(check._replace(fired=bool(check.fired)))
            report(len(checks) / 12)
    return Diagnosis(tuple(sorted(checks, key=lambda check: check.name != "forecast")))


def _findings(
    network: Network,
    X: Floats,
    targets: Floats,
    chosen: Ints,
    rows: int,
    trend: Any,
    learning_rate: float | None,
    shots: int | None,
    seed: int,
    verdict: Verdict | None,
) -> Iterator[Finding]:
    variances = weight_variances(network, X)
    yield vanishing_gradients(network, variances, trend)
    yield dead_weights(network, variances)
    if not variances.any():
        return  # nothing else is defined for a network that no weight changes
    yield from input_findings(network, X, chosen)
    variance = network._variance(X)
    mean = check_mean(network._mean(X), variance)
    yield Finding(
        "mean",
        not mean.passed,
        mean.value,
        f"The mean is {mean.value:.2g} standard deviations.",
        "Use net.centered().",
    )

    size = max(float(np.sqrt(np.mean(targets**2))), 1e-300)
    yield Finding(
        "label scale",
        not 1 / _LABEL_RATIO < size < _LABEL_RATIO,
        size,
        f"The labels' root mean square is {size:.3g}; a normalised network's is at most 1.",
        f"Divide y by {size:.3g}, as the other findings do.",
    )
    targets = targets / size
    forecast = forecast_at(network, X, targets, seed)
    yield from learning_findings(network, X, targets, forecast)
    # The largest eigenvalue grows about in proportion to the rows.
    limit = forecast.max_learning_rate / variance.max() * len(X) / rows
    message = f"Gradient descent is stable below {'about ' * (rows > len(X))}{describe_rate(limit, rows)}."
    yield Finding(
        "learning rate", (learning_rate or 0) >= limit, limit, message, f"Use {limit / 2:.3g}."
    )
    yield shots_needed(network, X, float(variance.mean()), shots)
    yield _cost(network)

    if verdict is None:
        verdict = run_trial(forecast.network, X, targets, seed).verdict_on(forecast)
    yield Finding(
        "forecast",
        not verdict,
        verdict.checks[0].value,
        str(verdict),
        "wq.train does not rely on the limit.",
    )


def _cost(network: Network) -> Finding:
    plan = network.plan()
    message = (
        f"One input's value and gradient take about {plan.seconds * 1e3:.2g} ms and "
        f"{format_bytes(plan.memory)}."
    )
    if plan.seconds <= _SLOW:
        message += " A circuit this cheap to simulate offers no quantum advantage."
    return Finding(
        "cost",
        plan.seconds > _SLOW,
        plan.seconds,
        message,
        "Use fewer layers or a more local observable.",
    )
