"""What a `Mixture` computes, on fixed shapes."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from wideqnn._arrays import Floats, namespace
from wideqnn._errors import InputError
from wideqnn._evaluate.cotangent import Cotangent
from wideqnn._meanfield.experts import Backward, Experts
from wideqnn._meanfield.factored import Factorisation
from wideqnn._models.function import Function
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

    def _by_expert(
        self, theta: Floats, X: Floats, call: Any, *sizes: tuple[int, ...]
    ) -> list[Floats]:
        """The results of `call(network, weights)` for every expert, each (S, experts, n, C, …)."""
        shapes = [(len(theta), self.experts, len(X), self.num_outputs, *size) for size in sizes]
        self.budget.check_memory(8.0 * sum(map(math.prod, shapes)), "The experts' values")
        results = [namespace(theta).empty(shape) for shape in shapes]
        weights = self.split(theta)[0]
        for served, kind in self.kinds:
            chosen = weights[:, served]
            parts = call(
                kind.network, chosen.reshape(len(theta) * chosen.shape[1], chosen.shape[2])
            )
            for result, part in zip(results, parts, strict=True):
                result[:, served] = part.reshape(result[:, served].shape)
        return results

    def features(self, theta: Floats, X: Floats) -> Floats:
        return self._by_expert(theta, X, lambda network, weights: [network.values(weights, X)], ())[
            0
        ]

    def _mixed(self, theta: Floats, features: Floats) -> Floats:
        return np.einsum("se,senc->snc", self.split(theta)[1], features) / self.experts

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

    def measured_values(
        self, theta: Floats, X: Floats, shots: int, rng: np.random.Generator
    ) -> Floats:
        features = self._by_expert(
            theta, X, lambda network, weights: [network.measured_values(weights, X, shots, rng)], ()
        )
        return self._mixed(theta, features[0])

    def pull_back(
        self, theta: Floats, X: Floats, cotangent: Floats, by_inputs: bool
    ) -> tuple[Floats, Floats]:
        gradient = super().pull_back(theta, X, cotangent, False)[0]
        of_inputs = np.zeros((len(X), X.shape[1] * by_inputs))
        weights, c = self.split(theta)
        for served, kind in self.kinds if by_inputs else ():
            each = (c[:, served, None, None] * cotangent[:, None] / self.experts).reshape(
                c[:, served].size, *cotangent.shape[1:]
            )
            of_inputs += kind.network.pull_back(
                weights[:, served].reshape(len(each), weights.shape[2]), X, each, True
            )[1]
        return gradient, of_inputs

    def jacobian(self, theta: Floats, X: Floats) -> tuple[Floats, Floats]:
        size = self.network.num_weights
        features, slopes = self._by_expert(
            theta, X, lambda network, weights: network.jacobian(weights, X), (), (size,)
        )
        slopes *= self.split(theta)[1][:, :, None, None, None]
        by_weights = np.moveaxis(slopes, 1, 3).reshape(
            len(theta), len(X), self.num_outputs, self.experts * size
        )
        jacobian = np.concatenate([by_weights, np.moveaxis(features, 1, 3)], axis=3)
        return self._mixed(theta, features), np.divide(jacobian, self.experts, out=jacobian)

    def gradient(self, theta: Floats, X: Floats, cotangent: Cotangent) -> tuple[Floats, Floats]:
        values, backwards = self._forward(theta, X)
        weighted = cotangent(values, slice(None), slice(None)) / self.experts
        gradient = namespace(theta).empty(theta.shape)
        by_weights, by_c = self.split(gradient)
        for (served, _), backward in zip(self.kinds, backwards, strict=True):
            by_weights[:, served], by_c[:, served] = backward(weighted)
        return values, gradient
