"""What a `Mixture` computes, on fixed shapes."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from wideqnn._arrays import Floats, namespace
from wideqnn._errors import InputError
from wideqnn._evaluate.cotangent import Cotangent
from wideqnn._meanfield.experts import Backward, Experts
from wideqnn._meanfield.factored import Factorisation
from wideqnn._models.function import WEIGHTS, Direction, Function
from wideqnn._models.higher.derived import Derived, by_product_rule
from wideqnn._models.network_function import NetworkFunction


class MixtureFunction(Function):
    """Expert j is `networks[j % len(networks)]`. These differ from `network` only in their observables."""

    kind = "Mixture"

    def __init__(
        self, network: NetworkFunction, experts: int, networks: list[NetworkFunction]
    ) -> None:
        value_shapes = {expert.shapes.of_values(0) for expert in networks}
        if not 0 < len(networks) <= experts or len(value_shapes) > 1:
            raise InputError(
                f"There are {len(networks)} observables for {experts} experts. Give at least one "
                "and at most one for each expert, all with the same number of outputs."
            )
        shapes = networks[0].shapes._replace(num_weights=experts * (network.num_weights + 1))
        super().__init__(shapes, network.budget, network.device)
        self.network = network
        self.experts = experts
        self.networks = networks

    @property
    def tolerance(self) -> float | None:
        return self.network.tolerance

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "kinds"}

    @cached_property
    def kinds(self) -> list[tuple[slice, Experts]]:
        """The experts that share each observable."""
        halves = Factorisation.of(self.network)
        count = len(self.networks)
        return [
            (slice(index, None, count), Experts(network, halves))
            for index, network in enumerate(self.networks)
        ]

    def split(self, theta: Floats) -> tuple[Floats, Floats]:
        shape = (len(theta), self.experts, self.network.num_weights)
        return theta[:, : -self.experts].reshape(shape), theta[:, -self.experts :]

    def ensemble(self, theta: Floats, kind: int) -> Floats:
        """The weights of the experts that `networks[kind]` serves, as an ensemble of it."""
        weights = self.split(theta)[0][:, kind :: len(self.networks)]
        return weights.reshape(len(theta) * weights.shape[1], weights.shape[2])

    def features(self, theta: Floats, X: Floats) -> Floats:
        """Each expert's values, (S, experts, n, C)."""
        return _OneByOne(self, self.networks).features(theta, X)

    def draw(self, rng: np.random.Generator, size: int) -> Floats:
        weights = self.network.draw(rng, size * self.experts).reshape(
            size, self.num_weights - self.experts
        )
        return np.hstack([weights, rng.standard_normal((size, self.experts))])

    def gradient_seconds(self, rows: int) -> float:
        return sum(
            kind.seconds(len(range(self.experts)[served]), rows) for served, kind in self.kinds
        )

    def _forward(self, theta: Floats, X: Floats) -> tuple[Floats, list[Backward]]:
        weights, c = self.split(theta)
        sums, backwards = zip(
            *(kind.forward(weights[:, served], c[:, served], X) for served, kind in self.kinds),
            strict=True,
        )
        return sum(sums[1:], sums[0]) / self.experts, list(backwards)

    def values(self, theta: Floats, X: Floats) -> Floats:
        return self._forward(theta, X)[0]

    def with_shots(self, shots: int, generator: Callable[[], np.random.Generator]) -> Function:
        return _OneByOne(self, [each.with_shots(shots, generator) for each in self.networks])

    def pull_back(
        self, theta: Floats, X: Floats, cotangent: Floats, by_inputs: bool
    ) -> tuple[Floats, Floats]:
        if by_inputs:
            return _OneByOne(self, self.networks).pull_back(theta, X, cotangent, True)
        return super().pull_back(theta, X, cotangent, False)

    def jacobian(self, theta: Floats, X: Floats) -> tuple[Floats, Floats]:
        return _OneByOne(self, self.networks).jacobian(theta, X)

    def along(self, directions: Sequence[Direction]) -> Function:
        first_coefficient = self.num_weights - self.experts
        return by_product_rule(self._with_experts_along, first_coefficient, directions)

    def _with_experts_along(self, directions: Sequence[Direction]) -> Function:
        if not directions:
            return self
        networks = []
        for kind, network in enumerate(self.networks):
            own = [
                Direction(argument, self.ensemble(change, kind) if argument == WEIGHTS else change)
                for argument, change in directions
            ]
            networks.append(network.along(own))
        return _OneByOne(self, networks)

    def gradient(self, theta: Floats, X: Floats, cotangent: Cotangent) -> tuple[Floats, Floats]:
        values, backwards = self._forward(theta, X)
        weighted = cotangent(values, slice(None), slice(None)) / self.experts
        gradient = namespace(theta).empty(theta.shape)
        by_weights, by_c = self.split(gradient)
        for (served, _), backward in zip(self.kinds, backwards, strict=True):
            by_weights[:, served], by_c[:, served] = backward(weighted)
        return values, gradient


class _OneByOne(Derived):
    """A mixture whose experts are ensembles of its networks, or of functions made from those."""

    def __init__(self, mixture: MixtureFunction, networks: Sequence[Function]) -> None:
        super().__init__(mixture)
        self.device = networks[0].device
        self._mixture = mixture
        self._networks = networks

    def _kinds(self, theta: Floats) -> Iterator[tuple[slice, Function, Floats]]:
        """The experts that each network serves, that network, and their weights."""
        for kind, network in enumerate(self._networks):
            served = slice(kind, None, len(self._networks))
            yield served, network, self._mixture.ensemble(theta, kind)

    def _by_expert(
        self, theta: Floats, X: Floats, call: Any, *sizes: tuple[int, ...]
    ) -> list[Floats]:
        """The results of `call(network, weights)` for every expert, each (S, experts, n, C, …)."""
        experts = self._mixture.experts
        shapes = [(len(theta), experts, len(X), self.num_outputs, *size) for size in sizes]
        self.budget.check_memory(8.0 * sum(map(math.prod, shapes)), "The experts' values")
        results = [namespace(theta).empty(shape) for shape in shapes]
        for served, network, weights in self._kinds(theta):
            parts = call(network, weights)
            for result, part in zip(results, parts, strict=True):
                result[:, served] = part.reshape(result[:, served].shape)
        return results

    def features(self, theta: Floats, X: Floats) -> Floats:
        (features,) = self._by_expert(theta, X, lambda each, weights: [each.values(weights, X)], ())
        return features

    def values(self, theta: Floats, X: Floats) -> Floats:
        return _mixed(self._mixture.split(theta)[1], self.features(theta, X))

    def jacobians(self, theta: Floats, X: Floats, by_inputs: bool) -> tuple[Floats, Floats, Floats]:
        assert not by_inputs
        experts, size = self._mixture.experts, self._mixture.network.num_weights
        coefficients = self._mixture.split(theta)[1]
        features, slopes = self._by_expert(
            theta, X, lambda network, weights: network.jacobian(weights, X), (), (size,)
        )
        slopes *= coefficients[:, :, None, None, None]
        by_weights = np.moveaxis(slopes, 1, 3).reshape(
            len(theta), len(X), self.num_outputs, experts * size
        )
        jacobian = np.concatenate([by_weights, np.moveaxis(features, 1, 3)], axis=3)
        np.divide(jacobian, experts, out=jacobian)
        return _mixed(coefficients, features), jacobian, jacobian[..., :0]

    def pull_back(
        self, theta: Floats, X: Floats, cotangent: Floats, by_inputs: bool
    ) -> tuple[Floats, Floats]:
        cotangent = cotangent / self._mixture.experts
        coefficients = self._mixture.split(theta)[1]
        gradient = namespace(theta).empty(theta.shape)
        of_inputs = namespace(X).zeros((len(X), X.shape[1] * by_inputs))
        by_weights, by_coefficients = self._mixture.split(gradient)
        by_coefficients[...] = np.einsum("senc,snc->se", self.features(theta, X), cotangent)
        for served, network, weights in self._kinds(theta):
            each = coefficients[:, served, None, None] * cotangent[:, None]
            each = each.reshape(len(weights), *cotangent.shape[1:])
            of_weights, of_own_inputs = network.pull_back(weights, X, each, by_inputs)
            by_weights[:, served] = of_weights.reshape(by_weights[:, served].shape)
            of_inputs += of_own_inputs
        return gradient, of_inputs


def _mixed(coefficients: Floats, features: Floats) -> Floats:
    return np.einsum("se,senc->snc", coefficients, features) / coefficients.shape[1]
