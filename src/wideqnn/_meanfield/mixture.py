"""A mixture of circuits, as a model and as a system of particles. Equations are Cohen's (2024)."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from wideqnn._arrays import Floats
from wideqnn._backends.linear_algebra import decompose
from wideqnn._checks import positive_number, whole_number
from wideqnn._circuit.observables import Projector, read_observables
from wideqnn._errors import InputError
from wideqnn._meanfield.mixture_function import MixtureFunction
from wideqnn._models.model import Model, function_of
from wideqnn._models.network import DeviceName, Network, ObservableLike, as_network
from wideqnn._models.network_function import NetworkFunction
from wideqnn._training.flow import GradientFlow
from wideqnn._training.optimizers import GradientDescent, Optimizer
from wideqnn._training.record import Run
from wideqnn._training.schedules import read_lengths
from wideqnn._training.train import FreshRows, train

_BYTES_PER_FACTOR = 200  # of a projector, with the network that measures it


class Particles(NamedTuple):
    """A mixture's weights as the empirical measure 2.16: an equal mass on each pair (θ_j, c_j).

    Parameters
    ----------
    theta : ndarray of shape (E, P)
        Each expert's weights, after an ensemble's axis if there is one.
    c : ndarray of shape (E,)
        Each expert's coefficient.
    """

    theta: Floats
    c: Floats


class Mixture(Model):
    """A mixture of E small circuits, f = (1/E) Σ_j c_j·net(θ_j, x) (Cohen, 2.2).

    theta has E·(P + 1) entries: every θ_j in turn, and then every c_j. `init` draws each θ_j from the
    network's distribution and each c_j from N(0, 1). Where the inputs enter only before the weights,
    each input and each expert is simulated once.

    Parameters
    ----------
    network : Network
        The expert. It is kept as the attribute `network`.
    experts : int
        E. It is kept as the attribute `experts`.
    observables : list or "each", optional
        Expert j measures number j, cycling through the list. "each" stands for the projectors on the
        basis states 0, 1, 2, … By default all experts measure the network's observable.

    Examples
    --------
    >>> import numpy as np, wideqnn as wq
    >>> expert = wq.Network(wq.circuits.thesis(3), wq.Projector("000"))
    >>> mixture = wq.Mixture(expert, experts=256)
    >>> mixture(mixture.init(seed=0), np.zeros((5, 3))).shape
    (5,)
    """

    _function: MixtureFunction

    def __init__(
        self,
        network: Network,
        experts: int,
        *,
        observables: Sequence[ObservableLike] | Literal["each"] | None = None,
    ) -> None:
        if not isinstance(network, Network):
            raise InputError(f"Mixture needs a Network as its expert, not {network!r:.80}.")
        self.network = network
        self.experts = whole_number(experts, "experts", minimum=1)
        expert = function_of(network)
        networks = _expert_networks(expert, self.experts, observables)
        super().__init__(MixtureFunction(expert, self.experts, networks))

    def on(self, device: DeviceName) -> "Mixture":
        """Move the computation to a device.

        Parameters
        ----------
        device : {"cpu", "cuda"}
            Where to compute.

        Returns
        -------
        Mixture
            The same function, computed there.
        """
        network, *networks = (
            function_of(as_network(expert).on(device))
            for expert in (self._function.network, *self._function.networks)
        )
        return as_mixture(MixtureFunction(network, self.experts, networks))

    def is_factored(self, rows: int) -> bool:
        """Say whether a call simulates the inputs and the experts apart, which is far faster.

        Parameters
        ----------
        rows : int
            The number of rows in the call.

        Returns
        -------
        bool
            Whether it does.
        """
        return self._function.kinds[0][1].is_factored(
            math.ceil(self.experts / len(self._function.kinds)), rows
        )

    def particles(self, theta: ArrayLike) -> Particles:
        """Split the weights into those of each expert and its coefficient.

        Parameters
        ----------
        theta : array_like of shape (E·(P + 1),) or (S, E·(P + 1))
            The weights.

        Returns
        -------
        Particles
            The pairs (θ_j, c_j).
        """
        weights, single = self._shapes.read_weights(theta)
        return Particles(*(part[0] if single else part for part in self._function.split(weights)))

    def features(self, theta: ArrayLike, X: ArrayLike | None = None) -> Floats:
        """Compute each expert's values.

        Parameters
        ----------
        theta : array_like of shape (E·(P + 1),) or (S, E·(P + 1))
            The weights.
        X : array_like of shape (n, d), optional
            The inputs.

        Returns
        -------
        ndarray of shape (E, n)
            φ(x, θ_j).
        """
        (weights, single) = self._shapes.read_weights(theta)
        X = self._shapes.read_inputs(X)
        features = self._function.features(weights, X).reshape(
            len(weights), self.experts, *self._shapes.of_values(len(X))
        )
        return features[0] if single else features

    def potential(self, theta: ArrayLike, X: ArrayLike | None, y: ArrayLike) -> Floats:
        """Compute how well each expert agrees with the targets.

        Parameters
        ----------
        theta : array_like of shape (E·(P + 1),) or (S, E·(P + 1))
            The weights.
        X : array_like of shape (n, d)
            The training rows.
        y : array_like of shape (n,)
            Their targets.

        Returns
        -------
        ndarray of shape (E,)
            F(θ_j), the mean over the rows of y·φ_j (2.5).
        """
        (weights, single) = self._shapes.read_weights(theta)
        X = self._shapes.read_inputs(X)
        potential = np.einsum(
            "senc,nc->se",
            self._function.features(weights, X),
            self._shapes.read_targets(y, len(X))[0],
        ) / len(X)
        return potential[0] if single else potential

    def interaction(self, theta: ArrayLike, X: ArrayLike | None = None) -> Any:
        """Compute how well each pair of experts agrees.

        Parameters
        ----------
        theta : array_like of shape (E·(P + 1),) or (S, E·(P + 1))
            The weights.
        X : array_like of shape (n, d), optional
            The inputs.

        Returns
        -------
        ndarray of shape (E, E)
            K(θ_i, θ_j), the mean over the rows of φ_i·φ_j (2.7).
        """
        (weights, single) = self._shapes.read_weights(theta)
        X = self._shapes.read_inputs(X)
        self.budget.check_memory(
            8.0 * len(weights) * self.experts**2, "The interaction", "Use fewer experts"
        )
        features = self._function.features(weights, X).reshape(len(weights), self.experts, -1)
        interaction = features @ features.transpose(0, 2, 1) / len(X)
        return interaction[0] if single else interaction

    def particle_loss(self, theta: ArrayLike, X: ArrayLike | None, y: ArrayLike) -> Any:
        """Compute the thesis's loss from the potential and the interaction (2.8).

        Parameters
        ----------
        theta : array_like of shape (E·(P + 1),) or (S, E·(P + 1))
            The weights.
        X : array_like of shape (n, d)
            The training rows.
        y : array_like of shape (n,)
            Their targets.

        Returns
        -------
        float
            ℓ, which is ½‖f − y‖² over the number of rows.
        """
        c = self.particles(theta).c / self.experts
        rows = len(self._shapes.read_inputs(X))
        pairs = np.einsum("...i,...ij,...j->...", c, self.interaction(theta, X), c)
        return (
            np.square(self._shapes.read_targets(y, rows)).sum() / (2 * rows)
            - (c * self.potential(theta, X, y)).sum(axis=-1)
            + pairs / 2
        )

    def kernel(
        self, theta: ArrayLike, X: ArrayLike | None = None, X2: ArrayLike | None = None
    ) -> Floats:
        """Compute the kernel that drives the mean-field flow.

        Parameters
        ----------
        theta : array_like of shape (E·(P + 1),) or (S, E·(P + 1))
            The weights.
        X : array_like of shape (n, d), optional
            The inputs.
        X2 : array_like of shape (n2, d), optional
            The rows x′. By default they are X.

        Returns
        -------
        ndarray of shape (n, n2)
            M(x, x′), the mean over the experts of c²∇φ·∇φ′ + φφ′ (2.33).
        """
        return self.experts * self.empirical_ntk(theta, X, X2)

    def spectrum(self, theta: ArrayLike, X: ArrayLike | None = None) -> Floats:
        """Compute the rates at which the flow removes the residual (2.34).

        For the spectrum along a flow, pass its recorded `weights` as an ensemble.

        Parameters
        ----------
        theta : array_like of shape (E·(P + 1),) or (S, E·(P + 1))
            The weights.
        X : array_like of shape (n, d), optional
            The inputs.

        Returns
        -------
        ndarray of shape (n,)
            The eigenvalues of M as an operator on the rows, in ascending order.
        """
        (weights, single) = self._shapes.read_weights(theta)
        X = self._shapes.read_inputs(X)
        size = len(X) * self.num_outputs
        values = decompose(
            np.linalg.eigvalsh, self.kernel(weights, X).reshape(len(weights), size, size) / len(X)
        )
        return np.asarray(values[0] if single else values, float)

    def flow(
        self,
        X: ArrayLike | FreshRows | None,
        y: ArrayLike | None,
        theta: ArrayLike,
        mean_field_time: float | Sequence[float] | Floats,
        *,
        step: float | None = None,
        tolerance: float = 1e-9,
        **options: Any,
    ) -> Run:
        """Train by the flow 2.15, of E·ℓ. It is `train`, with the time in the thesis's scale.

        Parameters
        ----------
        X : array_like of shape (n, d), or callable
            The training rows. With `step`, it may be a function from a NumPy generator to fresh (X, y).
        y : array_like of shape (n,), or None
            Their targets.
        theta : array_like of shape (E·(P + 1),) or (S, E·(P + 1))
            The weights.
        mean_field_time : float or sequence of float
            Where the flow ends, or the times at which to report it.
        step : float, optional
            The flow then takes Euler steps of at most this length.
        tolerance : float
            Without `step`, that of `GradientFlow`.
        **options
            Further options of `train`.

        Returns
        -------
        Run
            Its `times` are in this scale. Its `loss` is still a sum over the rows.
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
            raise InputError(
                "When X is a function that draws fresh rows, training needs a step size, as in "
                "step=0.1."
            )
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
        size = _BYTES_PER_FACTOR * float(min(experts, 2**qubits, 10**100)) * (qubits + 10)
        network.budget.check_memory(size, "The experts' observables", "Use fewer experts")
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
