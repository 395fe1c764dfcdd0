"""A mixture of circuits, as a model and as a system of particles. Equations are Cohen's (2024)."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._checks import positive_number, whole_number
from wideqnn._circuit.observables import Projector, read_observables
from wideqnn._errors import InputError
from wideqnn._meanfield.mixture_function import MixtureFunction
from wideqnn._models.model import Model, function_of
from wideqnn._models.network import Network, as_network
from wideqnn._models.network_function import NetworkFunction
from wideqnn._training.flow import GradientFlow
from wideqnn._training.optimizers import GradientDescent, Optimizer
from wideqnn._training.record import Run
from wideqnn._training.schedules import read_lengths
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

    _function: MixtureFunction

    def __init__(self, network: Network, experts: int, *, observables: Any = None) -> None:
        if not isinstance(network, Network):
            raise InputError(f"Mixture needs a Network as its expert, not {network!r:.80}.")
        self.network = network
        self.experts = whole_number(experts, "experts", minimum=1)
        expert = function_of(network)
        networks = _expert_networks(expert, self.experts, observables)
        super().__init__(MixtureFunction(expert, self.experts, networks))

    def on(self, device: str) -> "Mixture":
        """This mixture, computed on "cpu" or "cuda"."""
        network, *networks = (
            function_of(as_network(expert).on(device))
            for expert in (self._function.network, *self._function.networks)
        )
        return as_mixture(MixtureFunction(network, self.experts, networks))

    def is_factored(self, rows: int) -> bool:
        """Whether a call on this many rows simulates inputs and experts apart."""
        return self._function.kinds[0][1].is_factored(
            math.ceil(self.experts / len(self._function.kinds)), rows
        )

    def particles(self, theta: Any) -> Particles:
        """theta as its particles."""
        weights, single = self._shapes.read_weights(theta)
        return Particles(*(part[0] if single else part for part in self._function.split(weights)))

    def features(self, theta: Any, X: Any = None) -> Floats:
        """φ(x, θ_j), (experts, n)."""
        (weights, single) = self._shapes.read_weights(theta)
        X = self._shapes.read_inputs(X)
        features = self._function.features(weights, X).reshape(
            len(weights), self.experts, *self._shapes.of_values(len(X))
        )
        return features[0] if single else features

    def potential(self, theta: Any, X: Any, y: Any) -> Floats:
        """F(θ_j), the mean over rows of y·φ_j (2.5), (experts,)."""
        (weights, single) = self._shapes.read_weights(theta)
        X = self._shapes.read_inputs(X)
        potential = np.einsum(
            "senc,nc->se",
            self._function.features(weights, X),
            self._shapes.read_targets(y, len(X))[0],
        ) / len(X)
        return potential[0] if single else potential

    def interaction(self, theta: Any, X: Any = None) -> Any:
        """K(θ_i, θ_j), the mean over rows of φ_i·φ_j (2.7), (experts, experts)."""
        (weights, single) = self._shapes.read_weights(theta)
        X = self._shapes.read_inputs(X)
        self.budget.check_memory(
            8.0 * len(weights) * self.experts**2, "The interaction", "Use fewer experts"
        )
        features = self._function.features(weights, X).reshape(len(weights), self.experts, -1)
        interaction = features @ features.transpose(0, 2, 1) / len(X)
        return interaction[0] if single else interaction

    def particle_loss(self, theta: Any, X: Any, y: Any) -> Any:
        """The thesis's loss ℓ from F and K (2.8). It is ½‖f − y‖² over the number of rows."""
        c = self.particles(theta).c / self.experts
        rows = len(self._shapes.read_inputs(X))
        pairs = np.einsum("...i,...ij,...j->...", c, self.interaction(theta, X), c)
        return (
            np.square(self._shapes.read_targets(y, rows)).sum() / (2 * rows)
            - (c * self.potential(theta, X, y)).sum(axis=-1)
            + pairs / 2
        )

    def kernel(self, theta: Any, X: Any = None, X2: Any = None) -> Floats:
        """M(x, x′), the mean over experts of c²∇φ·∇φ′ + φφ′ (2.33), (n, n2)."""
        return self.experts * self.empirical_ntk(theta, X, X2)

    def spectrum(self, theta: Any, X: Any = None) -> Floats:
        """The eigenvalues of M as an operator on the rows, ascending: the rates at which 2.34 removes
        the residual. For the spectrum along a flow, pass its recorded `weights`."""
        (weights, single) = self._shapes.read_weights(theta)
        X = self._shapes.read_inputs(X)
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
            len(self._shapes.read_inputs(X(np.random.default_rng(0))[0] if callable(X) else X)), 1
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


def as_mixture(function: MixtureFunction) -> Mixture:
    """The public face of a function. It is the inverse of `function_of`."""
    mixture = Mixture.__new__(Mixture)
    Model.__init__(mixture, function)
    mixture.network = as_network(function.network)
    mixture.experts = function.experts
    return mixture


def _expert_networks(
    network: NetworkFunction, experts: int, observables: Any
) -> list[NetworkFunction]:
    """The network with each of the observables that the experts cycle through."""
    if observables is None:
        return [network]
    qubits = network.circuit.num_qubits
    if isinstance(observables, str) and observables == "each":
        states = range(min(experts, 2**qubits))
        observables = [Projector(f"{state:0{qubits}b}"[::-1]) for state in states]
    if (
        not isinstance(observables, list | tuple)
        or not observables
        or any(isinstance(observable, list | tuple) for observable in observables)
    ):
        raise InputError(
            f'observables must be "each" or a list of observables, not {observables!r:.80}.'
        )
    return [
        network.rebuilt(observables=read_observables(observable, qubits))
        for observable in observables[:experts]
    ]
