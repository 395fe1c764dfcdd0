"""Steps from two values of the loss, as on hardware."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from wideqnn._arrays import Floats, moved_like
from wideqnn._checks import positive_number
from wideqnn._training.objective import Objective, TrainingRows
from wideqnn._training.optimizers import Stepping
from wideqnn._training.rates import read_learning_rate

# Spall (1998) recommends these three.
_RATE_DECAY = 0.602
_PERTURBATION_DECAY = 0.101
_DELAY = 0.1  # of the rate's decay, as a share of the steps
_CALIBRATIONS = 12
_LARGEST_FIRST_MOVE = 0.3  # of a weight


@dataclass(frozen=True)
class SPSA(Stepping):
    """Simultaneous perturbation stochastic approximation (Spall, 1992).

    Each step moves all the weights at once by ±c, with random signs, and takes the slope between
    those two losses for the gradient. So its cost does not grow with the number of weights, and with
    `shots` it trains any model that can be measured. A third loss is taken for the run's record.
    The run's `times` are the steps.

    Parameters
    ----------
    steps : int
        The number of steps.
    learning_rate : float or callable, optional
        The first step's rate, which then falls as (1 + 10·step / steps)^−0.602. A schedule, a
        function from the step to its rate, is used as it is. By default the first rate is chosen
        for each member, from the slope and curvature of its loss along 12 random perturbations.
    perturbation : float
        The first step's c, which then falls as (1 + step)^−0.101.
    batch_size : int, optional
        The rows in each step. By default each step takes all the rows.

    Examples
    --------
    >>> import wideqnn as wq
    >>> net = wq.Network(wq.circuits.brickwork(4, 2, 0))
    >>> run = wq.train(net, None, None, net.init(seed=0), wq.SPSA(300), shots=1000, seed=0)
    >>> bool(run.loss[-1] < -3.5)
    True
    """

    steps: int
    _: KW_ONLY
    learning_rate: float | Callable[[int], float] | None = None
    perturbation: float = 0.1
    batch_size: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        positive_number(self.perturbation, "perturbation")
        if self.learning_rate is not None:
            rate = read_learning_rate(self.learning_rate, self.steps)
            object.__setattr__(self, "learning_rate", rate)

    def _descend(
        self,
        objective: Objective,
        theta: Floats,
        rows: TrainingRows,
        step: int,
        memory: dict[str, Any],
    ) -> tuple[Floats, Floats]:
        if self.learning_rate is None and "rates" not in memory:
            memory["rates"] = moved_like(theta, self._calibrated(objective, theta, rows))
        size = self.perturbation / (1 + step) ** _PERTURBATION_DECAY
        signs, (loss, above, below) = _perturbed(objective, theta, rows, size)
        if callable(self.learning_rate):
            rate = self.learning_rate(step)
        else:
            first = memory["rates"] if self.learning_rate is None else self.learning_rate
            rate = first / (1 + step / (1 + _DELAY * self.steps)) ** _RATE_DECAY
        slopes = moved_like(theta, (above - below)[:, None] / (2 * size))
        return loss, theta - rate * slopes * signs

    def _calibrated(self, objective: Objective, theta: Floats, rows: TrainingRows) -> Floats:
        """The rates (S, 1). Along random signs the curvature is about the Hessian's trace."""
        size = self.perturbation
        loss, above, below = np.transpose(
            [_perturbed(objective, theta, rows, size)[1] for _ in range(_CALIBRATIONS)], (1, 2, 0)
        )
        slope = np.sqrt(np.square(above - below).mean(axis=1)) / (2 * size)
        curvature = np.sqrt(np.square(above + below - 2 * loss).mean(axis=1)) / size**2
        # The effects of all the weights add up, so on a wide network each must move less.
        spread = np.sqrt(max(theta.shape[1] / 10, 1))
        inverse = np.maximum(curvature, spread * slope / _LARGEST_FIRST_MOVE)
        return np.divide(1, inverse, out=np.zeros_like(inverse), where=inverse != 0)[:, None]


def _perturbed(
    objective: Objective, theta: Floats, rows: TrainingRows, size: float
) -> tuple[Floats, Floats]:
    """Random signs (P,), and the losses (3, S) at theta and on either side.

    Members share the signs, as they do batches.
    """
    signs = np.where(objective.rng.integers(2, size=theta.shape[1]), 1.0, -1.0)
    if objective.frozen is not None:
        signs[objective.frozen] = 0
    signs = moved_like(theta, signs)
    move = size * signs
    return signs, objective.estimated_losses([theta, theta + move, theta - move], rows)
