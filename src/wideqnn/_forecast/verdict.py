"""Whether a network is near enough to the limit for its forecast to be trusted."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._errors import TooCostlyError
from wideqnn._models.network import Network

# docs/forecast.md gives the reasons for these three limits.
_FEWEST_INDEPENDENT = 12
_LARGEST_MEAN = 0.1  # in standard deviations
_LARGEST_MOVE = 0.5  # radians


class Check(NamedTuple):
    name: str
    passed: bool
    value: float
    message: str


@dataclass(frozen=True, repr=False)
class Verdict:
    """True if every check passed. `reasons` explains those that did not."""

    checks: tuple[Check, ...]

    @property
    def trusted(self) -> bool:
        return all(check.passed for check in self.checks)

    @property
    def reasons(self) -> tuple[str, ...]:
        return tuple(check.message for check in self.checks if not check.passed)

    def __bool__(self) -> bool:
        return self.trusted

    def __repr__(self) -> str:
        if self.trusted:
            return " ".join(["The limit should hold.", *(check.message for check in self.checks)])
        return " ".join(["The limit cannot be trusted.", *self.reasons])


def check_cones(network: Network) -> Check:
    """The limit is a central limit: it needs many terms that share no weight."""
    try:
        degree = max(network.light_cones().degree, 1)
    except TooCostlyError:
        return Check(
            "cones", False, 0.0, "The light cones are too large to list. Use fewer layers."
        )
    observables = network._core.observables
    # Terms count by their share of the variance, so that one large term cannot hide among many.
    sizes = np.square(
        observables.coefficients / np.abs(observables.coefficients).max(initial=1e-300)
    )
    first, second = (
        np.bincount(observables.outputs, sizes**k, network.num_outputs) for k in (1, 2)
    )
    terms = float(np.min(first**2 / np.maximum(second, 1e-300)))
    independent = terms / degree
    message = (
        f"Each of {terms:,.0f} terms shares a light cone with up to {degree:,}, which leaves about "
        f"{independent:,.{int(independent < 10)}f} independent"
    )
    if independent >= _FEWEST_INDEPENDENT:
        return Check("cones", True, independent, message + ".")
    remedy = "Use more qubits, fewer layers or a more local observable."
    return Check(
        "cones", False, independent, f"{message}; the limit needs {_FEWEST_INDEPENDENT}. {remedy}"
    )


def check_mean(mean: Floats, variance: Floats) -> Check:
    """A mean grows with the width, and training it away is not lazy (assumption A2)."""
    size = float(np.sqrt(np.mean(mean**2) / max(float(np.mean(variance)), 1e-300)))
    if size <= _LARGEST_MEAN:
        return Check("mean", True, size, "The network has no mean to speak of.")
    return Check(
        "mean",
        False,
        size,
        f"The network's mean is {size:.2g} of its standard deviations, so training is not lazy. "
        "Use net.centered().",
    )


def check_move(radians: float) -> Check:
    """The kernel stays frozen only while the angles hardly move."""
    message = f"By the stopping time a typical angle moves {radians:.2g} radians"
    if radians <= _LARGEST_MOVE:
        return Check("move", True, radians, message + ".")
    remedy = "Use more qubits, or labels on the scale of the network's values."
    return Check(
        "move", False, radians, f"{message}, too far for the kernel to stay frozen. {remedy}"
    )
