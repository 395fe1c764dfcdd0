"""A network as hardware would compute it, with finite shots."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NoReturn

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._errors import UnsupportedError
from wideqnn._models.devices import CPU
from wideqnn._models.function import Direction
from wideqnn._models.higher.derived import Derived

if TYPE_CHECKING:
    from wideqnn._models.network_function import NetworkFunction


class Measured(Derived):
    """Its values are sampled on the CPU, and its gradients follow the parameter-shift rule."""

    def __init__(
        self, network: "NetworkFunction", shots: int, generator: Callable[[], np.random.Generator]
    ) -> None:
        super().__init__(network)
        self.device = CPU
        self._network = network
        self._shots = shots
        self._generator = generator

    def values(self, theta: Floats, X: Floats) -> Floats:
        network = self._network
        sums = network.computation.shots.sample(theta, X, self._shots, self._generator())
        return sums / network.norm + network.added_constant(X)

    def pull_back(
        self, theta: Floats, X: Floats, cotangent: Floats, by_inputs: bool
    ) -> tuple[Floats, Floats]:
        network = self._network
        shifts = network.computation.parameter_shift.by(inputs=by_inputs)
        gradient, of_inputs = shifts.pull_back(
            theta, X, cotangent / network.norm, self._shots, self._generator()
        )
        if by_inputs and (offset := network.offset_along([])):
            of_inputs += offset.pull_back(theta, X, cotangent, True)[1]
        return gradient, of_inputs

    def jacobians(self, theta: Floats, X: Floats, by_inputs: bool) -> NoReturn:
        self.along([])

    def along(self, directions: Sequence[Direction]) -> NoReturn:
        raise UnsupportedError(
            "With shots there are only first derivatives, in reverse mode. Leave out the shots."
        )
