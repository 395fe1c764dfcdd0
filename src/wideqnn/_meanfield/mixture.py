"""A mixture of circuits, as a model and as a system of particles. Equations are Cohen's (2024)."""

import copy
import math
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from wideqnn._arrays import Floats, namespace
from wideqnn._checks import positive_number, whole_number
from wideqnn._circuit.observables import Projector, read_observables
from wideqnn._errors import InputError
from wideqnn._evaluate.cotangent import Cotangent
from wideqnn._forecast.dynamics import read_lengths
from wideqnn._meanfield.experts import Backward, Experts
from wideqnn._meanfield.factored import Factorisation
from wideqnn._models.devices import Device
from wideqnn._models.model import Model
from wideqnn._models.network import Network
from wideqnn._training.flow import GradientFlow
from wideqnn._training.optimizers import GradientDescent, Optimizer
from wideqnn._training.record import Run
from wideqnn._training.train import train


class Particles(NamedTuple):
    """The empirical measure 2.16: an equal mass on each pair (θ_j, c_j)."""

    theta: Floats  # (experts, P), after an ensemble's axis if there is one
    c: Floats  # (experts,)


class Mixture(Model):
    """f = (1/experts) Σ_j c_j·net(θ_j, x) (2.2). theta is every θ_j in turn, then every c_j.

    `init` draws each θ_j from the network's law and each c_j from N(0, 1). By default all experts
    measure the network's observable. With a list of `observables`, expert j measures number j,
    cycling through them; "each" stands for the projectors on the basis states 0, 1, 2, …

    Where inputs enter only before the weights, each input and expert is simulated once.

    >>> import numpy as np, wideqnn as wq
    >>> expert = wq.Network(wq.circuits.thesis(3), wq.Projector("000"))
    >>> mixture = wq.Mixture(expert, experts=256)
    >>> mixture(mixture.init(seed=0), np.zeros((5, 3))).shape
    (5,)
    """

    def __init__(self, network: Network, experts: int, *, observables: Any = None) -> None:
        if not isinstance(network, Network):
            raise InputError(f"Mixture needs a Network as its expert, not {network!r:.80}.")
        self.network, self.experts, self.budget = (
            network,
            whole_number(experts, "experts", minimum=1),
            network.budget,
        )
        qubits, circuit = network.num_qubits, network._core.circuit
        if isinstance(observables, str) and observables == "each":
            states = range(min(self.experts, 2**qubits))
            observables = [Projector(f"{state:0{qubits}b}"[::-1]) for state in states]
        if observables is None:
            self._measure([network])
        elif (
            isinstance(observables, list | tuple)
            and observables
            and not any(isinstance(o, list | tuple) for o in observables)
        ):
            self._measure(
                [
                    network._rebuilt(circuit, read_observables(o, qubits))
                    for o in observables[: self.experts]
                ]
            )
        else:
            raise InputError(
                f'observables must be "each" or a list of observables, not {observables!r:.80}.'
            )
        self.num_inputs, self.num_weights = (
            network.num_inputs,
            self.experts * (network.num_weights + 1),
        )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_kinds"}

    @property
    def input_names(self) -> list[str]:
        return self.network.input_names

    def on(self, device: str) -> "Mixture":
        """This mixture, computed on "cpu" or "cuda"."""
        mixture = copy.copy(self)
        mixture.network = self.network.on(device)
        mixture._measure([network.on(device) for network in self._networks])
        return mixture

    def is_factored(self, rows: int) -> bool:
        """Whether a call on this many rows simulates inputs and experts apart."""
        return self._kinds[0][1].is_factored(math.ceil(self.experts / len(self._kinds)), rows)

    def particles(self, theta: Any) -> Particles:
        """theta as its particles."""
        weights, single = self._weights(theta)
        return Particles(*(part[0] if single else part for part in self._split(weights)))

    def features(self, theta: Any, X: Any = None) -> Floats:
        """φ(x, θ_j), (experts, n)."""
        (weights, single), X = self._weights(theta), self._inputs(X)
        features = self._features(weights, X).reshape(
            len(weights), self.experts, *self._shape(len(X))
        )
        return features[0] if single else features

    def potential(self, theta: Any, X: Any, y: Any) -> Floats:
        """F(θ_j), the mean over rows of y·φ_j (2.5), (experts,)."""
        (weights, single), X = self._weights(theta), self._inputs(X)
        potential = np.einsum(
            "senc,nc->se", self._features(weights, X), self._targets(y, len(X))[0]
        ) / len(X)
        return potential[0] if single else potential

    def interaction(self, theta: Any, X: Any = None) -> Any:
        """K(θ_i, θ_j), the mean over rows of φ_i·φ_j (2.7), (experts, experts)."""
        (weights, single), X = self._weights(theta), self._inputs(X)
        self.budget.check_memory(
            8.0 * len(weights) * self.experts**2, "The interaction", "Use fewer experts"
        )
        features = self._features(weights, X).reshape(len(weights), self.experts, -1)
        interaction = features @ features.transpose(0, 2, 1) / len(X)
        return interaction[0] if single else interaction

    def particle_loss(self, theta: Any, X: Any, y: Any) -> Any:
        """The thesis's loss ℓ from F and K (2.8). It is ½‖f − y‖² over the number of rows."""
        c, rows = self.particles(theta).c / self.experts, len(self._inputs(X))
        pairs = np.einsum("...i,...ij,...j->...", c, self.interaction(theta, X), c)
        return (
            np.square(self._targets(y, rows)).sum() / (2 * rows)
            - (c * self.potential(theta, X, y)).sum(axis=-1)
            + pairs / 2
        )

    def kernel(self, theta: Any, X: Any = None, X2: Any = None) -> Floats:
        """M(x, x′), the mean over experts of c²∇φ·∇φ′ + φφ′ (2.33), (n, n2)."""
        return self.experts * self.empirical_ntk(theta, X, X2)

    def spectrum(self, theta: Any, X: Any = None) -> Floats:
        """The eigenvalues of M as an operator on the rows, ascending: the rates at which 2.34 removes
        the residual. For the spectrum along a flow, pass its recorded `weights`."""
        (weights, single), X = self._weights(theta), self._inputs(X)
        size = len(X) * self.num_outputs
        values = np.linalg.eigvalsh(
            self.kernel(weights, X).reshape(len(weights), size, size) / len(X)
        )
        return np.asarray(values[0] if single else values, float)

    def flow(
        self,
        X: Any,
        y: Any,
        theta: Any,
        mean_field_time: Any,
        *,
        step: float | None = None,
        tolerance: float = 1e-9,
        **options: Any,
    ) -> Run:
        """The flow 2.15, of experts × ℓ. It is `train` with the time in the thesis's scale.

        `mean_field_time` may be a list of times to report. With `step` the flow takes Euler steps of
        at most that length, and X may then be a function from a NumPy generator to fresh (X, y).
        Further options go to `train`. The run's `times` are in this scale; its `loss` is still a sum.
        """
        times = read_lengths(mean_field_time, "mean_field_time")
        scale = self.experts / max(
            len(self._inputs(X(np.random.default_rng(0))[0] if callable(X) else X)), 1
        )
        optimizer: Optimizer = GradientFlow(times * scale, tolerance=tolerance)
        if step is not None:
            if times.ndim or not 0 < times < math.inf:
                raise InputError(
                    "With step, mean_field_time must be one positive number, not "
                    f"{mean_field_time!r:.80}."
                )
            steps = math.ceil(times / positive_number(step, "step"))
            optimizer = GradientDescent(float(times / steps * scale), steps)
        elif callable(X):
            raise InputError("Fresh samples need a step, as in step=0.1.")
        run = train(self, X, y, theta, optimizer, **options)
        return replace(run, times=run.times / scale)

    def __repr__(self) -> str:
        return f"<Mixture of {self.experts:,} experts {self.network!r}>"

    @property
    def _device(self) -> Device:
        return self.network._device

    def _measure(self, networks: list[Network]) -> None:
        """Set the expert networks, which differ only in their observables."""
        if (
            not 0 < len(networks) <= self.experts
            or len({network._shape(0) for network in networks}) > 1
        ):
            raise InputError("The experts' observables must be alike, and at most one an expert.")
        self._networks, self.num_outputs, self._listed = (
            networks,
            networks[0].num_outputs,
            networks[0]._listed,
        )

    @cached_property
    def _kinds(self) -> list[tuple[slice, Experts]]:
        """The experts that share each observable."""
        halves, count = (
            Factorisation.of(self.network),
            len(self._networks),
        )
        return [
            (slice(index, None, count), Experts(network, halves))
            for index, network in enumerate(self._networks)
        ]

    def _split(self, theta: Floats) -> tuple[Floats, Floats]:
        shape = (len(theta), self.experts, self.network.num_weights)
        return theta[:, : -self.experts].reshape(shape), theta[:, -self.experts :]

    def _by_expert(
        self, theta: Floats, X: Floats, call: Any, *sizes: tuple[int, ...]
    ) -> list[Floats]:
        """The results of `call(network, weights)` for every expert, each (S, experts, n, C, …)."""
        shapes = [(len(theta), self.experts, len(X), self.num_outputs, *size) for size in sizes]
        self.budget.check_memory(8.0 * sum(map(math.prod, shapes)), "The experts' values")
        results, weights = (
            [namespace(theta).empty(shape) for shape in shapes],
            self._split(theta)[0],
        )
        for own, kind in self._kinds:
            chosen = weights[:, own]
            parts = call(
                kind.network, chosen.reshape(len(theta) * chosen.shape[1], chosen.shape[2])
            )
            for result, part in zip(results, parts, strict=True):
                result[:, own] = part.reshape(result[:, own].shape)
        return results

    def _features(self, theta: Floats, X: Floats) -> Floats:
        return self._by_expert(
            theta, X, lambda network, weights: [network._values(weights, X)], ()
        )[0]

    def _mixed(self, theta: Floats, features: Floats) -> Floats:
        return np.einsum("se,senc->snc", self._split(theta)[1], features) / self.experts

    def _draw(self, rng: np.random.Generator, size: int) -> Floats:
        weights = self.network._draw(rng, size * self.experts).reshape(
            size, self.num_weights - self.experts
        )
        return np.hstack([weights, rng.standard_normal((size, self.experts))])

    def _seconds(self, rows: int) -> float:
        return sum(kind.seconds(len(range(self.experts)[own]), rows) for own, kind in self._kinds)

    def _forward(self, theta: Floats, X: Floats) -> tuple[Floats, list[Backward]]:
        weights, c = self._split(theta)
        sums, backwards = zip(
            *(kind.forward(weights[:, own], c[:, own], X) for own, kind in self._kinds), strict=True
        )
        return sum(sums[1:], sums[0]) / self.experts, list(backwards)

    def _values(self, theta: Floats, X: Floats) -> Floats:
        return self._forward(theta, X)[0]

    def _measured(self, theta: Floats, X: Floats, shots: int, rng: np.random.Generator) -> Floats:
        features = self._by_expert(
            theta, X, lambda network, weights: [network._measured(weights, X, shots, rng)], ()
        )
        return self._mixed(theta, features[0])

    def _pull_back(
        self, theta: Floats, X: Floats, cotangent: Floats, by_inputs: bool
    ) -> tuple[Floats, Floats]:
        gradient, of_inputs = (
            super()._pull_back(theta, X, cotangent, False)[0],
            np.zeros((len(X), X.shape[1] * by_inputs)),
        )
        weights, c = self._split(theta)
        for own, kind in self._kinds if by_inputs else ():
            each = (c[:, own, None, None] * cotangent[:, None] / self.experts).reshape(
                c[:, own].size, *cotangent.shape[1:]
            )
            of_inputs += kind.network._pull_back(
                weights[:, own].reshape(len(each), weights.shape[2]), X, each, True
            )[1]
        return gradient, of_inputs

    def _jacobian(self, theta: Floats, X: Floats) -> tuple[Floats, Floats]:
        size = self.network.num_weights
        features, slopes = self._by_expert(
            theta, X, lambda network, weights: network._jacobian(weights, X), (), (size,)
        )
        slopes *= self._split(theta)[1][:, :, None, None, None]
        by_weights = np.moveaxis(slopes, 1, 3).reshape(
            len(theta), len(X), self.num_outputs, self.experts * size
        )
        jacobian = np.concatenate([by_weights, np.moveaxis(features, 1, 3)], axis=3)
        return self._mixed(theta, features), np.divide(jacobian, self.experts, out=jacobian)

    def _gradient(self, theta: Floats, X: Floats, cotangent: Cotangent) -> tuple[Floats, Floats]:
        values, backwards = self._forward(theta, X)
        weighted, gradient = (
            cotangent(values, slice(None), slice(None)) / self.experts,
            namespace(theta).empty(theta.shape),
        )
        by_weights, by_c = self._split(gradient)
        for (own, _), backward in zip(self._kinds, backwards, strict=True):
            by_weights[:, own], by_c[:, own] = backward(weighted)
        return values, gradient
