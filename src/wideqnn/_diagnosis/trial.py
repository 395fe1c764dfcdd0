"""A short run of real training, beside its forecast."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._forecast.forecast import Forecast
from wideqnn._forecast.verdict import Check, Verdict
from wideqnn._models.network import Network
from wideqnn._training.flow import GradientFlow
from wideqnn._training.objective import Objective
from wideqnn._training.optimizers import State
from wideqnn._training.train import train

_MOST_ROWS, _FEWEST_ROWS, _MEMBERS = 48, 4, 4
_SECONDS, _GRADIENTS = 4.0, 400  # allowed, and what a run takes
_REPORTS = 20
_LARGEST_GAP = 0.15  # of the labels' root mean square


class Trial(NamedTuple):
    """The forecast and the run are None if there was no trial."""

    check: Check
    forecast: Any = None
    run: Any = None

    def verdict_on(self, forecast: Forecast) -> Verdict:
        """The trial's check first, then the forecast's own."""
        return Verdict((self.check, *forecast.verdict.checks))


class _BoundedFlow(GradientFlow):
    """Weights that run away make a flow ever stiffer. It ends by a count, so that a trial repeats."""

    def _states(self, objective: Objective, *arguments: Any, **options: Any) -> Iterator[State]:
        most = max(_SECONDS / objective.gradient_seconds(_MEMBERS), 5 * _GRADIENTS)
        for state in super()._states(objective, *arguments, **options):
            yield state
            if objective.gradient_calls > most:
                return


def run_trial(network: Network, X: Floats, targets: Floats, seed: int) -> Trial:
    """Train a few networks on a few rows until their best time, and compare on as many others.

    Each is compared with where the forecast takes its own initial values, so that the spread over
    initial weights, which the forecast knows, does not count against it.
    """
    y = targets[:, : network.num_outputs].reshape(network._shape(len(X)))  # one copy stands for all
    seconds = network.plan().seconds * _MEMBERS * _GRADIENTS
    rows = min(_MOST_ROWS, int(_SECONDS / seconds), max(len(X) * 2 // 3, min(len(X), 2)))
    if rows < min(_FEWEST_ROWS, len(X) * 2 // 3) or rows < 2:
        message = (
            "No real networks were trained to confirm it, as that would take too long or there "
            "are too few rows."
        )
        return Trial(Check("trial", True, float("nan"), message))
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(X))
    own, seen = order[:rows], X[order[: 2 * rows]]
    forecast, theta = Forecast(network, X[own], y[own], seed=seed), network.init(rng, size=_MEMBERS)
    first = forecast.max_learning_rate / 20
    times = np.geomspace(first, max(forecast.best_time, 200 * first), _REPORTS)
    flow = _BoundedFlow(times, tolerance=1e-4)
    run = train(network, X[own], y[own], theta, flow, progress=False).completed()
    scale = max(float(np.sqrt(np.mean(y**2))), 1e-300)
    gap = (
        float(
            np.sqrt(
                np.mean(
                    (network(run.theta, seen) - forecast.follow(theta, seen, run.times[-1])) ** 2
                )
            )
        )
        / scale
    )
    message = f"Real networks trained on {rows} rows ended {gap:.0%} of the labels' size from the forecast"
    ending = "." if gap <= _LARGEST_GAP else ". Use more qubits, or train the network itself."
    check = Check("trial", gap <= _LARGEST_GAP, gap, message + ending)
    return Trial(check, forecast, run)
