"""A weighted sum over many experts of one network, and its gradient."""

from collections.abc import Callable, Iterator

import numpy as np

from wideqnn._arrays import Floats, namespace
from wideqnn._evaluate.cotangent import fixed
from wideqnn._meanfield.factored import FactoredExperts, Factorisation
from wideqnn._models.network_function import NetworkFunction

_CHUNK_DOUBLES = 1 << 21
# From a cotangent (S, n, C) to the gradients by the weights (S, E, P) and coefficients (S, E).
Backward = Callable[[Floats], tuple[Floats, Floats]]


class Experts:
    def __init__(self, network: NetworkFunction, halves: Factorisation | None) -> None:
        self.network = network
        self.factored = None
        if halves is not None and network.num_outputs == 1:
            self.factored = FactoredExperts.of(
                halves, network.observables, network.circuit.num_qubits
            )

    def seconds(self, experts: int, rows: int) -> float:
        """For values and gradient, the cheaper way."""
        one_by_one = 1.4 * experts * self.network.gradient_seconds(rows)
        return (
            one_by_one
            if self.factored is None
            else min(one_by_one, self.factored.seconds(experts, rows))
        )

    def is_factored(self, experts: int, rows: int) -> bool:
        return self.factored is not None and self.factored.seconds(experts, rows) <= self.seconds(
            experts, rows
        )

    def forward(self, weights: Floats, coefficients: Floats, X: Floats) -> tuple[Floats, Backward]:
        """Σ_j c_j φ(θ_j, x), (S, n, C)."""
        if self.factored is None or not self.is_factored(weights.shape[1], len(X)):
            return self._one_by_one(weights, coefficients, X)
        factored = self.factored
        norm = self.network.norm
        offset = self.network.added_constant(X)
        values, chi = factored.forward(weights, coefficients / norm, X)

        def backward(cotangent: Floats) -> tuple[Floats, Floats]:
            by_weights, by_coefficients = factored.backward(
                weights, coefficients, X, chi, cotangent[..., 0] / norm
            )
            return by_weights, by_coefficients + cotangent[..., 0] @ offset

        return values[..., None] + coefficients.sum(axis=1)[:, None, None] * offset, backward

    def _one_by_one(
        self, weights: Floats, coefficients: Floats, X: Floats
    ) -> tuple[Floats, Backward]:
        """The experts are an ensemble of the network, taken a chunk at a time."""
        network = self.network
        (members, experts, size) = weights.shape
        step = max(_CHUNK_DOUBLES // (len(X) * network.num_outputs * members + 1), 1)

        def chunks() -> Iterator[tuple[slice, Floats, int]]:
            for first in range(0, experts, step):
                count = min(step, experts - first)
                yield (
                    slice(first, first + count),
                    weights[:, first : first + count].reshape(members * count, size),
                    count,
                )

        values = namespace(X).zeros((members, len(X), network.num_outputs))
        for part, theta, count in chunks():
            features = network.values(theta, X).reshape(members, count, *values.shape[1:])
            values += np.einsum("se,senc->snc", coefficients[:, part], features)

        def backward(cotangent: Floats) -> tuple[Floats, Floats]:
            by_weights, by_coefficients = (
                namespace(X).empty(array.shape) for array in (weights, coefficients)
            )
            for part, theta, count in chunks():
                each = np.repeat(cotangent, count, axis=0)
                features, gradient = network.gradient(theta, X, fixed(each))
                by_weights[:, part] = (
                    gradient.reshape(members, count, size) * coefficients[:, part, None]
                )
                by_coefficients[:, part] = (
                    (features * each).sum(axis=(1, 2)).reshape(members, count)
                )
            return by_weights, by_coefficients

        return values, backward
