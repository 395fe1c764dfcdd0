"""MMD² as the objective of a run."""

from typing import Any, cast

import numpy as np

from wideqnn._arrays import Bools, Floats
from wideqnn._models.model import Model, function_of, shapes_of
from wideqnn._models.network import Network
from wideqnn._training.generative.mmd import MMD, discrepancy_of, identity_of
from wideqnn._training.losses import Value
from wideqnn._training.objective import Objective, TrainingRows

_FIXED_SEED = 0  # for the masks of losses that are compared with one another


class _MmdLoss(Value):
    by_row = False
    may_be_negative = True

    def __init__(self, loss: MMD) -> None:
        self._loss = loss

    @property
    def identity(self) -> Any:
        return identity_of(self._loss)


class MmdObjective(Objective):
    """It has one empty row. The members of an ensemble share each step's masks."""

    def __init__(
        self, model: Model, loss: MMD, frozen: Bools | None, rng: np.random.Generator
    ) -> None:
        self._discrepancy = discrepancy_of(loss, model)
        # Centring plays no part, and would compute the mean of the observable.
        function = function_of(cast(Network, model)).changed(is_centered=False)
        options: dict[str, Any] = {"sample_weight": None, "frozen": frozen, "shots": None}
        super().__init__(
            function, None, None, None, _MmdLoss(loss), shapes=shapes_of(model), rng=rng, **options
        )

    @property
    def is_fixed(self) -> bool:
        return self._discrepancy.is_exact

    def values(self, theta: Floats) -> Floats:
        """The loss on fixed masks is all that the model computes, so it serves as its value."""
        return self._losses(theta, _FIXED_SEED)[:, None, None]

    def estimated_losses(self, ensembles: list[Floats], rows: TrainingRows) -> Floats:
        seed = self._fresh_seed()
        return np.array([self._losses(theta, seed) for theta in ensembles])

    def values_and_gradient(
        self, theta: Floats, rows: TrainingRows, exact: bool = False
    ) -> tuple[Floats, Floats]:
        seed = _FIXED_SEED if exact else self._fresh_seed()
        losses, gradients = zip(*(self._discrepancy(own, seed, True) for own in theta), strict=True)
        return np.array(losses)[:, None, None], self.without_frozen(np.array(gradients))

    def _losses(self, theta: Floats, seed: int) -> Floats:
        return np.array([self._discrepancy(own, seed, False).estimate for own in theta])

    def _fresh_seed(self) -> int:
        return int(self.rng.integers(1 << 62))
