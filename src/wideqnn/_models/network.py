"""A circuit with an observable, a normalisation and a law for its weights."""

import math
import os
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._budget import Budget
from wideqnn._checks import positive_number
from wideqnn._circuit.circuit import Circuit, freeze, thaw
from wideqnn._circuit.laws import Law
from wideqnn._circuit.observables import read_observables
from wideqnn._compile.strategy import Strategy
from wideqnn._errors import InputError, SampledWarning, UnsupportedError, UntrainableError
from wideqnn._kernels.blocks import kernels_in_blocks
from wideqnn._kernels.result import Average, Kernels
from wideqnn._kernels.sampled import read_sampling
from wideqnn._models.computation import Computation
from wideqnn._models.devices import find_device
from wideqnn._models.light_cones import LightCones
from wideqnn._models.model import Model, function_of
from wideqnn._models.network_function import DEFAULT_SAMPLING, NetworkFunction
from wideqnn._models.plan import Plan
from wideqnn._models.shots import Measurement


class Network(Model):
    """The function f(theta, x) = ⟨O⟩ / norm of a circuit.

    `observable` is by default the sum of Z over all qubits. It may be a Pauli sum such as
    `{"Z0": 1.0, "X3 Z4": 0.5}`, a `Projector`, or a list of these, which gives one output each.
    `init` is the law of the weights; by default each is uniform over its own period. The network
    keeps the circuit as it is now, and later changes to the circuit do not reach it.

    `budget` limits time and memory. `strategy` overrides the planner, for tests and benchmarks.

    >>> import numpy as np, wideqnn as wq
    >>> net = wq.Network(wq.circuits.brickwork(qubits=1000, layers=4, inputs=8))
    >>> net.jacobian(net.init(seed=0), np.zeros((5, 8))).shape
    (5, 4000)
    """

    _function: NetworkFunction

    def __init__(
        self,
        circuit: Circuit,
        observable: Any = None,
        norm: float = 1.0,
        init: Law | None = None,
        *,
        budget: Budget | None = None,
        strategy: Strategy | None = None,
    ) -> None:
        for name, value, kind, expected in (
            ("circuit", circuit, Circuit, "a wq.Circuit"),
            ("init", init, Law | None, "wq.Uniform or wq.Normal"),
            ("budget", budget, Budget | None, "a wq.Budget"),
            ("strategy", strategy, Strategy | None, "a wq.Strategy"),
        ):
            if not isinstance(value, kind):
                raise InputError(f"{name} must be {expected}, not {value!r:.80}.")
        if init is not None:
            init.parameters(circuit.num_weights)
        observables = read_observables(observable, circuit.num_qubits)
        computation = Computation(
            freeze(circuit), observables, init, budget or Budget(), strategy or Strategy()
        )
        super().__init__(
            NetworkFunction(
                computation,
                positive_number(norm, "norm"),
                has_default_observable=observable is None,
            )
        )

    @property
    def num_qubits(self) -> int:
        """The circuit's width."""
        return self._function.circuit.num_qubits

    @property
    def circuit(self) -> Circuit:
        """A copy of the circuit, to extend or to export with `to_qiskit` or `to_qasm`."""
        return thaw(self._function.circuit)

    @property
    def norm(self) -> float:
        """What the expectation value is divided by."""
        return self._function.norm

    @property
    def weight_names(self) -> list[str]:
        """The name of each entry of theta."""
        return [self._function.circuit.name_of(index) for index in range(self.num_weights)]

    def plan(self) -> Plan:
        """The engine, operations, time and memory that the network will take, before any work."""
        return Plan.of(self._function.computation.evaluator)

    def input_jacobian(self, theta: Any, X: Any) -> Floats:
        """The derivative of each value by its own row's inputs, (n, d)."""
        weights, single = self._shapes.read_weights(theta)
        return self._shapes.for_user(
            self._function.jacobians(weights, self._shapes.read_inputs(X), True)[2], single
        )

    def measurements(self) -> list[Measurement]:
        """The groups of terms that `shots` measures together, and how each group is sampled."""
        return self._function.computation.shots.measurements

    def shot_variance(self, theta: Any, X: Any = None) -> Floats:
        """The variance of each value measured with one shot, (n,). It falls as 1 / shots."""
        weights, single = self._shapes.read_weights(theta)
        return self._shapes.for_user(
            self._function.computation.shots.variance(weights, self._shapes.read_inputs(X))
            / self._function.norm**2,
            single,
        )

    def light_cones(self) -> LightCones:
        """The paper's extended light cones and dependency graph."""
        return self._function.computation.light_cones

    def kernels(
        self,
        X: Any = None,
        X2: Any = None,
        *,
        method: str = "auto",
        rtol: float = DEFAULT_SAMPLING.rtol,
        seed: int = 0,
        out: str | os.PathLike[str] | None = None,
        client: Any = None,
    ) -> Kernels:
        """The analytic NTK and the covariance, averaged over `init`, each (n, n2).

        They are exact where that is within reach, and else sampled until each standard error is
        below `rtol` times the largest diagonal entry. `method="exact"` or `"sample"` insists.

        With `out`, a new or empty folder, exact kernels of any size are computed in blocks into
        ntk.npy and covariance.npy there, and returned as memory maps. With a Dask `client`, exact
        kernels are computed in blocks on its cluster.
        """
        X, X2 = (
            self._shapes.read_inputs(X),
            None if X2 is None else self._shapes.read_inputs(X2, "X2"),
        )
        shape = (
            *self._shapes.of_values(len(X)),
            *self._shapes.of_values(len(X if X2 is None else X2)),
        )
        if out is not None or client is not None:
            if method not in ("auto", "exact"):
                raise InputError(f"out and client are for exact kernels, not method={method!r}.")
            exact, folder = (
                partial(self._function.kernels, method="exact"),
                None if out is None else Path(out),
            )
            return kernels_in_blocks(exact, X, X2, shape, self.budget, folder, client)
        kernels = self._function.kernels(X, X2, method, read_sampling(rtol, seed))
        return kernels._mapped(lambda array: array.reshape(shape))

    def mean(
        self,
        X: Any = None,
        *,
        method: str = "auto",
        rtol: float = DEFAULT_SAMPLING.rtol,
        seed: int = 0,
    ) -> Floats:
        """E f over `init`, (n,). If it has to be sampled, a `SampledWarning` says so."""
        X = self._shapes.read_inputs(X)
        return self._reported(
            self._function.mean(X, method, read_sampling(rtol, seed)), method, rtol
        )

    def gradient_variance(
        self,
        X: Any = None,
        *,
        method: str = "auto",
        rtol: float = DEFAULT_SAMPLING.rtol,
        seed: int = 0,
    ) -> Floats:
        """The variance of each derivative over `init`, (n, P). Sampled ones bring a warning."""
        X = self._shapes.read_inputs(X)
        variance = self._function.gradient_variance(X, method, read_sampling(rtol, seed))
        return self._reported(variance, method, rtol)

    def normalized(self, X: Any = None) -> "Network":
        """This network with norm = N(m), so that its largest variance on X is 1 (2.20)."""
        X = self._shapes.read_inputs(X)
        if not len(X):
            raise InputError("X has no rows, so there is no variance to normalise by.")
        bare = self._function.changed(norm=1.0)
        variance = float(bare.variance(X).value.max())
        # The variance is a difference of second moments, so it is known only beside them.
        floor = 1e-13 * float(np.square(bare.mean_of_terms(X).value).max())
        if not variance > floor / max(len(self._function.observables.outputs), 1):
            raise UntrainableError(
                "The network does not vary with its weights on these rows, so it cannot be "
                "normalised. Check that some weight reaches the observable."
            )
        return as_network(self._function.changed(norm=math.sqrt(variance)))

    def centered(self) -> "Network":
        """The network f − E f. It has the same gradients and kernels, and no mean."""
        _ = self._function.computation.law
        return as_network(self._function.changed(is_centered=True))

    def on(self, device: str) -> "Network":
        """This network, computed on "cpu" or "cuda". Arrays in and out are NumPy's on both."""
        if device == self.device:
            return self
        return as_network(self._function.rebuilt(device=find_device(device)))

    def with_noise(self, **model: Any) -> "Network":
        """This network on `circuit.with_noise(**model)`."""
        return as_network(self._function.rebuilt(circuit=freeze(self.circuit.with_noise(**model))))

    def infinite_width(self) -> "Network":
        """A small network whose mean and kernels are this one's at infinite width.

        The limit keeps norm² / qubits fixed. It exists for the periodic ready-made circuits,
        unchanged, with the default observable and one law for all weights.
        """
        core = self._function.computation
        uniform = (
            core.init is None or not np.ptp(core.init.parameters(self.num_weights), axis=1).any()
        )
        if (
            core.circuit.seamless is None
            or not self._function.has_default_observable
            or not uniform
        ):
            raise UnsupportedError(
                "Only an unchanged brickwork, lattice or abedi circuit, with the default observable "
                "and one law for all weights, knows its period. For another periodic circuit, build "
                "a ring of whole periods that is over twice as wide as a light cone: its kernels "
                "per qubit are already the limit."
            )
        circuit = core.circuit.seamless()
        init = core.init and type(core.init)(*core.init.parameters(self.num_weights)[:, 0])
        norm = self._function.norm * math.sqrt(circuit.num_qubits / self.num_qubits)
        limit = Network(circuit, None, norm, init, budget=self.budget).on(self.device)
        if not self._function.is_centered and function_of(limit).computation.has_mean():
            raise UnsupportedError(
                "This network's mean grows with its width. Take centered() first."
            )
        return as_network(function_of(limit).changed(is_centered=self._function.is_centered))

    def __repr__(self) -> str:
        return (
            f"<Network: {self.num_qubits:,} qubits, {self.num_inputs:,} inputs, {self.num_weights:,} "
            f"weights, {self.num_outputs:,} output{'s' * (self.num_outputs > 1)}, "
            f"norm {self._function.norm:.4g}{', centred' * self._function.is_centered}"
            f"{', on the GPU' * (self.device != 'cpu')}>"
        )

    def _reported(self, average: Average, method: str, rtol: float) -> Floats:
        """An average as users get it, with a warning if it was sampled unasked."""
        if method == "auto" and not average.is_exact:
            message = f'This average is sampled, to about {rtol:.0%}. Pass method="sample" to accept that.'
            warnings.warn(message, SampledWarning, stacklevel=3)
        return self._shapes.for_user(average.value[None], single=True)


def as_network(function: NetworkFunction) -> Network:
    """The public face of a function. It is the inverse of `function_of`."""
    network = Network.__new__(Network)
    Model.__init__(network, function)
    return network
