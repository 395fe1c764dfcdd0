"""Whether a network is near enough to the limit for its forecast to be trusted."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._kernels.sampled import Sampling
from wideqnn._models.network_function import NetworkFunction

LARGEST_MEAN = 0.1  # standard deviations. A mean this small adds only 1% to the initial loss.
# These come from benchmarks/assessment/promises.py; docs/forecast.md has the evidence.
FEWEST_INDEPENDENT = 12
LARGEST_MOVE = 1.2  # in radians
LARGEST_LATE_CHANGE = 0.03  # as a share of the targets' variance

_DRAWS = 48  # They give a variance, and so the number of independent parts, to a fifth.
_ROWS = 4  # A kernel's diagonal hardly varies between rows.


class Check(NamedTuple):
    name: str
    passed: bool
    value: float
    message: str


@dataclass(frozen=True, repr=False)
class Verdict:
    """Whether the infinite-width limit holds for a network. It is true if the limit is trusted.

    Parameters
    ----------
    checks : tuple of Check
        Each has a `name`, whether it `passed`, its measured `value` and a `message`. A check named
        "trial" compares the forecast with real training, and decides alone. Without one, the rules
        of thumb "cones", "mean" and "move" must all pass. A failed check named "forecast" says why
        none was made.
    """

    checks: tuple[Check, ...]

    @property
    def _deciding(self) -> tuple[Check, ...]:
        return tuple(check for check in self.checks if check.name == "trial") or self.checks

    @property
    def trusted(self) -> bool:
        """Whether the forecast can be taken for what training gives."""
        return all(check.passed for check in self._deciding)

    @property
    def reasons(self) -> tuple[str, ...]:
        """Why the limit is not trusted, as sentences. It is empty if the limit is trusted."""
        return tuple(check.message for check in self.checks if not (check.passed or self.trusted))

    def __bool__(self) -> bool:
        return self.trusted

    def __repr__(self) -> str:
        if self.trusted:
            return " ".join(["The forecast should hold.", *(c.message for c in self._deciding)])
        is_made = all(check.name != "forecast" for check in self.checks)
        headline = "The forecast cannot be trusted." if is_made else "No forecast was made."
        return " ".join([headline, *self.reasons])


def independent_terms(network: NetworkFunction, X: Floats) -> float:
    """The number of equal, independent terms whose kernel would vary as much between draws.

    So a term counts by its share of the variance, an idle qubit counts for nothing, and terms that
    share weights count only as far as they really move together.
    """
    rng = np.random.default_rng(0)
    rows = X[rng.permutation(len(X))[:_ROWS]]
    uncentered = network.changed(is_centered=False)
    # The Jacobians of one batch of draws stay within 32 MB.
    step = max(2**22 // (len(rows) * network.num_outputs * network.num_weights + 1), 1)
    diagonals = []
    for done in range(0, _DRAWS, step):
        jacobian = uncentered.jacobian(network.draw(rng, min(step, _DRAWS - done)), rows)[1]
        diagonals.append(np.einsum("sncp,sncp->snc", jacobian, jacobian))
    diagonal = np.concatenate(diagonals)
    diagonal /= max(diagonal.max(), 1e-300)
    squared_mean = np.square(diagonal.mean(axis=0)).sum(axis=0)
    variance = diagonal.var(axis=0, ddof=1).sum(axis=0)
    # The kernel of one qubit with one uniform angle has a relative variance of ½.
    return float(np.min(0.5 * squared_mean / np.maximum(variance, 1e-12)))


def check_terms(independent: float) -> Check:
    """The limit is a central limit: it needs a sum of many terms that vary independently."""
    if independent >= FEWEST_INDEPENDENT:
        message = (
            f"The circuit is wide enough: its output is a sum of about {independent:,.0f} "
            "independent parts."
        )
        return Check("cones", True, independent, message)
    count = "a single part" if independent < 1.5 else f"about {independent:.0f} independent parts"
    message = (
        f"The circuit is too narrow: its output behaves like {count}, and the wide-network "
        f"approximation needs {FEWEST_INDEPENDENT} or more."
    )
    return Check("cones", False, independent, message)


def unchecked_terms() -> Check:
    """How far the kernel varies between networks is beyond any average of two copies."""
    message = (
        "This circuit is too deep to simulate at any one choice of weights, so nothing confirms "
        "that it is wide enough. The forecast uses its averages over the weights."
    )
    return Check("cones", False, math.nan, message)


def check_mean(mean: Floats, variance: Floats) -> Check:
    """A mean grows with the width, and training it away is not lazy (assumption A2)."""
    size = float(np.sqrt(np.mean(mean**2) / max(float(np.mean(variance)), 1e-300)))
    if size <= LARGEST_MEAN:
        return Check(
            "mean", True, size, "The output averages to about zero over the initial weights."
        )
    message = (
        f"Over the initial weights, the output has a mean of {size:.2g} standard deviations, and "
        "training it away moves the weights far. Subtract it with net.centered()."
    )
    return Check("mean", False, size, message)


def learning_move(network: NetworkFunction, changes: Floats) -> float:
    """The root mean square move of the angles, each counted by its share of the learning.

    `changes` (S, P) are those of the weights. In a linear model a weight's share of the learned
    function is its share of the squared change, so weights that learn nothing hide nothing.
    """
    rates = _angle_rates(network)
    shares = np.square(changes / max(np.abs(changes).max(), 1e-300))
    return float(np.sqrt(np.sum(shares * np.square(rates * changes)) / max(shares.sum(), 1)))


def expected_move(network: NetworkFunction, X: Floats, squared_change: float) -> float:
    """`learning_move` without any drawn network, from the expected ‖Δtheta‖².

    Each weight's change is taken to be Gaussian, with a share of that square in proportion to the
    variance of its gradient.
    """
    rows = X[np.random.default_rng(0).permutation(len(X))[:_ROWS]]
    variances = network.gradient_variance(rows, "auto", Sampling(rtol=0.2)).value.sum(axis=(0, 1))
    shares = variances / max(variances.sum(), 1e-300)
    return math.sqrt(3 * squared_change * np.sum(np.square(shares * _angle_rates(network))))


def _angle_rates(network: NetworkFunction) -> Floats:
    """The most that an angle moves for each unit of each weight."""
    program = network.computation.program
    is_weight = (program.column >= 0) & (program.column < network.num_weights)
    rates = np.zeros(network.num_weights)
    np.maximum.at(rates, program.column[is_weight], np.abs(program.rate[is_weight]))
    rates[rates == 0] = 1  # A weight inside a formula has no fixed rate.
    return rates


def check_move(radians: float, late_change: float) -> Check:
    """The kernel stays frozen only while the angles hardly move.

    A longer move does no harm if the forecast owes almost nothing to it. `late_change` is how much
    the validated error changes beyond the largest move, as a share of the targets' variance.
    """
    message = f"Training moves the angles that matter by {radians:.2g} radians"
    if radians <= LARGEST_MOVE:
        return Check("move", True, radians, message + ".")
    if late_change <= LARGEST_LATE_CHANGE:
        ending = f", but the error hardly changes after the first {LARGEST_MOVE}."
        return Check("move", True, radians, message + ending)
    return Check(
        "move",
        False,
        radians,
        message + f", and the wide-network approximation needs {LARGEST_MOVE} or less.",
    )
