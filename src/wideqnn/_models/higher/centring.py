"""Derivatives by the inputs of what a centred network adds to its values: minus their mean."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from wideqnn._arrays import Floats, moved_like, namespace, on_host
from wideqnn._circuit.frozen import FrozenCircuit
from wideqnn._evaluate.cotangent import Cotangent
from wideqnn._kernels.averaging import average
from wideqnn._kernels.exact import ExactMoments
from wideqnn._models.devices import CPU
from wideqnn._models.function import INPUTS, Direction
from wideqnn._models.higher.derived import Derived
from wideqnn._models.higher.differences import CircuitFunction
from wideqnn._models.higher.frequencies import Rotations

if TYPE_CHECKING:
    from wideqnn._models.network_function import NetworkFunction

_TYPICAL_MEMBERS = 16


class Offset(CircuitFunction):
    """A centred network's `added_constant`, which is the same for every theta.

    `method` is that of the mean. One that is sampled uses the same draws on any rows, so it
    is as smooth as an exact one.
    """

    def __init__(self, network: "NetworkFunction", method: str) -> None:
        super().__init__(network.shapes, network.budget, network.device)
        self.circuit = network.circuit
        self._network = network
        self.method = method

    def with_circuit(self, circuit: FrozenCircuit) -> "Offset":
        return Offset(self._network.rebuilt(circuit=circuit), self.method)

    def rotations_in(self, circuit: FrozenCircuit) -> Rotations:
        return self._network.rotations_in(circuit)

    def draw(self, rng: np.random.Generator, size: int) -> Floats:
        return self._network.draw(rng, size)

    def values(self, theta: Floats, X: Floats) -> Floats:
        mean = self._network.mean_of_terms(on_host(X), self.method).value
        return moved_like(X, -mean)[None].repeat(len(theta), axis=0)

    def exact_slopes(self, X: Floats) -> Floats:
        """The derivatives by the inputs, (n, C, d), if the method is "exact"."""
        return moved_like(X, self._moments.mean_slopes(on_host(X), -1 / self._network.norm))

    @cached_property
    def _moments(self) -> ExactMoments:
        own = self._network.computation
        averaged = average(own.program, self.circuit, own.law, by_inputs=True)
        return ExactMoments(averaged, self.budget, own.strategy, CPU.backend)

    def __reduce__(self) -> tuple[Any, ...]:
        return Offset, (self._network, self.method)

    def jacobian(self, theta: Floats, X: Floats) -> tuple[Floats, Floats]:
        values = self.values(theta, X)
        return values, namespace(theta).zeros((*values.shape, self.num_weights))

    def gradient(self, theta: Floats, X: Floats, cotangent: Cotangent) -> tuple[Floats, Floats]:
        return self.values(theta, X), np.zeros_like(theta)


class OffsetDerivative(Derived):
    """The offset's derivative along some changes of the inputs, or the offset itself along none."""

    def __init__(self, offset: Offset, directions: Sequence[Direction]) -> None:
        super().__init__(offset)
        self._offset = offset
        self._directions = directions

    def _along(self, X: Floats, *further: Direction) -> Floats:
        """(n, C). How fast the angles move may depend on the weights, so typical ones stand in."""
        theta = moved_like(X, self.draw(np.random.default_rng(0), _TYPICAL_MEMBERS))
        directions = [*self._directions, *further]
        return (self.original.along(directions) if directions else self.original).values(theta, X)[
            0
        ]

    def by_inputs(self, X: Floats) -> Floats:
        """The derivatives by each input, (n, C, d)."""
        if self._offset.method == "exact" and not self._directions:
            return self._offset.exact_slopes(X)
        xp = namespace(X)
        slopes = xp.zeros((len(X), self.num_outputs, self.num_inputs))
        for column in range(self.num_inputs):
            change = xp.zeros(X.shape)
            change[:, column] = 1.0
            slopes[..., column] = self._along(X, Direction(INPUTS, change))
        return slopes

    def values(self, theta: Floats, X: Floats) -> Floats:
        return self._along(X)[None].repeat(len(theta), axis=0)

    def pull_back(
        self, theta: Floats, X: Floats, cotangent: Floats, by_inputs: bool
    ) -> tuple[Floats, Floats]:
        if not by_inputs:
            return np.zeros_like(theta), X[:, :0]
        return np.zeros_like(theta), np.einsum("snc,ncd->nd", cotangent, self.by_inputs(X))

    def jacobians(self, theta: Floats, X: Floats, by_inputs: bool) -> tuple[Floats, Floats, Floats]:
        values = self.values(theta, X)
        by_weights = namespace(theta).zeros((*values.shape, self.num_weights))
        slopes = self.by_inputs(X)[None].repeat(len(theta), 0) if by_inputs else by_weights[..., :0]
        return values, by_weights, slopes
