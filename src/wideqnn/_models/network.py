"""A circuit with an observable, a normalisation and a law for its weights."""

import copy
import math
import os
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from wideqnn._arrays import Floats, beside, on_host
from wideqnn._budget import Budget
from wideqnn._checks import positive_number
from wideqnn._circuit.circuit import Circuit
from wideqnn._circuit.frozen import FrozenCircuit
from wideqnn._circuit.laws import Law
from wideqnn._circuit.observables import Observables, read_observables
from wideqnn._compile.strategy import Strategy
from wideqnn._errors import InputError, SampledWarning, UnsupportedError, UntrainableError
from wideqnn._evaluate.cotangent import Cotangent, fixed
from wideqnn._evaluate.evaluator import Evaluator
from wideqnn._kernels.blocks import kernels_in_blocks
from wideqnn._kernels.result import Kernels
from wideqnn._kernels.sampled import Sampling, read_sampling
from wideqnn._models.computation import Computation
from wideqnn._models.devices import Device, find_device
from wideqnn._models.light_cones import LightCones
from wideqnn._models.model import Model
from wideqnn._models.plan import Plan
from wideqnn._models.shots import Measurement

_DEFAULT = Sampling()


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
        self.num_qubits, self.num_inputs, self.num_weights = (
            circuit.num_qubits,
            circuit.num_inputs,
            circuit.num_weights,
        )
        self.num_outputs, self._listed = len(observables.constants), observables.listed
        self.budget = budget or Budget()
        self._norm = positive_number(norm, "norm")
        self._has_default_observable = observable is None
        self._is_centered = False
        self._last_offset: tuple[Floats, Floats] | None = None
        self._core = Computation(
            circuit._freeze(), observables, init, self.budget, strategy or Strategy()
        )

    @property
    def circuit(self) -> Circuit:
        """A copy of the circuit, to extend or to export with `to_qiskit` or `to_qasm`."""
        return Circuit._from(self._core.circuit)

    @property
    def norm(self) -> float:
        """What the expectation value is divided by."""
        return self._norm

    @property
    def weight_names(self) -> list[str]:
        """The name of each entry of theta."""
        return [self._core.circuit.name_of(index) for index in range(self.num_weights)]

    @property
    def input_names(self) -> list[str]:
        return [
            self._core.circuit.name_of(self.num_weights + index) for index in range(self.num_inputs)
        ]

    def plan(self) -> Plan:
        """The engine, operations, time and memory that the network will take, before any work."""
        return Plan.of(self._core.evaluator)

    def input_jacobian(self, theta: Any, X: Any) -> Floats:
        """The derivative of each value by its own row's inputs, (n, d)."""
        weights, single = self._weights(theta)
        return self._shaped(self._jacobians(weights, self._inputs(X), True)[2], single)

    def measurements(self) -> list[Measurement]:
        """The groups of terms that `shots` measures together, and how each group is sampled."""
        return self._core.shots.measurements

    def shot_variance(self, theta: Any, X: Any = None) -> Floats:
        """The variance of each value measured with one shot, (n,). It falls as 1 / shots."""
        weights, single = self._weights(theta)
        return self._shaped(
            self._core.shots.variance(weights, self._inputs(X)) / self._norm**2, single
        )

    def light_cones(self) -> LightCones:
        """The paper's extended light cones and dependency graph."""
        return self._core.light_cones

    def kernels(
        self,
        X: Any = None,
        X2: Any = None,
        *,
        method: str = "auto",
        rtol: float = _DEFAULT.rtol,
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
        X, X2 = self._inputs(X), None if X2 is None else self._inputs(X2, "X2")
        shape = (*self._shape(len(X)), *self._shape(len(X if X2 is None else X2)))
        if out is not None or client is not None:
            if method not in ("auto", "exact"):
                raise InputError(f"out and client are for exact kernels, not method={method!r}.")
            exact, folder = (
                partial(self._kernels, method="exact"),
                None if out is None else Path(out),
            )
            return kernels_in_blocks(exact, X, X2, shape, self.budget, folder, client)
        kernels = self._kernels(X, X2, method, read_sampling(rtol, seed))
        return kernels._mapped(lambda array: array.reshape(shape))

    def mean(
        self, X: Any = None, *, method: str = "auto", rtol: float = _DEFAULT.rtol, seed: int = 0
    ) -> Floats:
        """E f over `init`, (n,). If it has to be sampled, a `SampledWarning` says so."""
        X = self._inputs(X)
        if not self._is_centered:
            self._warn_if_sampled(method, rtol, doubled=False)
        return self._shaped(self._mean(X, method, read_sampling(rtol, seed))[None], True)

    def gradient_variance(
        self, X: Any = None, *, method: str = "auto", rtol: float = _DEFAULT.rtol, seed: int = 0
    ) -> Floats:
        """The variance of each derivative over `init`, (n, P). Sampled ones bring a warning."""
        X, moments = self._inputs(X), self._core.moments(method, read_sampling(rtol, seed))
        self._warn_if_sampled(method, rtol, doubled=True)
        return self._shaped(moments.gradient_variance(X, 1 / self._norm)[None], True)

    def normalized(self, X: Any = None) -> "Network":
        """This network with norm = N(m), so that its largest variance on X is 1 (2.20)."""
        X = self._inputs(X)
        if not len(X):
            raise InputError("X has no rows, so there is no variance to normalise by.")
        variance = float(self._core.moments("auto", _DEFAULT).variance(X, 1.0).max())
        # The variance is a difference of second moments, so it is known only beside them.
        floor = 1e-13 * float(
            np.square(self._core.moments("auto", _DEFAULT, False).mean(X, 1.0)).max()
        )
        if not variance > floor / max(len(self._core.observables.outputs), 1):
            raise UntrainableError(
                "The network does not vary with its weights on these rows, so it cannot be "
                "normalised. Check that some weight reaches the observable."
            )
        return self._changed(_norm=math.sqrt(variance))

    def centered(self) -> "Network":
        """The network f − E f. It has the same gradients and kernels, and no mean."""
        _ = self._core.law
        return self._changed(_is_centered=True)

    def on(self, device: str) -> "Network":
        """This network, computed on "cpu" or "cuda". Arrays in and out are NumPy's on both."""
        if device == self.device:
            return self
        return self._rebuilt(self._core.circuit, self._core.observables, find_device(device))

    def with_noise(self, **model: Any) -> "Network":
        """This network on `circuit.with_noise(**model)`."""
        return self._rebuilt(self.circuit.with_noise(**model)._freeze(), self._core.observables)

    def infinite_width(self) -> "Network":
        """A small network whose mean and kernels are this one's at infinite width.

        The limit keeps norm² / qubits fixed. It exists for the periodic ready-made circuits,
        unchanged, with the default observable and one law for all weights.
        """
        core = self._core
        uniform = (
            core.init is None or not np.ptp(core.init.parameters(self.num_weights), axis=1).any()
        )
        if core.circuit.seamless is None or not self._has_default_observable or not uniform:
            raise UnsupportedError(
                "Only an unchanged brickwork, lattice or abedi circuit, with the default observable "
                "and one law for all weights, knows its period. For another periodic circuit, build "
                "a ring of whole periods that is over twice as wide as a light cone: its kernels "
                "per qubit are already the limit."
            )
        circuit = core.circuit.seamless()
        init = core.init and type(core.init)(*core.init.parameters(self.num_weights)[:, 0])
        norm = self._norm * math.sqrt(circuit.num_qubits / self.num_qubits)
        limit = Network(circuit, None, norm, init, budget=self.budget).on(self.device)
        if not self._is_centered and limit._core.has_mean():
            raise UnsupportedError(
                "This network's mean grows with its width. Take centered() first."
            )
        return limit._changed(_is_centered=self._is_centered)

    def __repr__(self) -> str:
        return (
            f"<Network: {self.num_qubits:,} qubits, {self.num_inputs:,} inputs, {self.num_weights:,} "
            f"weights, {self.num_outputs:,} output{'s' * (self.num_outputs > 1)}, "
            f"norm {self._norm:.4g}{', centred' * self._is_centered}"
            f"{', on the GPU' * (self.device != 'cpu')}>"
        )

    def _changed(self, **attributes: Any) -> "Network":
        network = copy.copy(self)
        vars(network).update(attributes, _last_offset=None)
        return network

    @property
    def _device(self) -> Device:
        return self._core.device

    def _rebuilt(
        self, circuit: FrozenCircuit, observables: Observables, device: Device | None = None
    ) -> "Network":
        init, strategy = self._core.init, self._core.strategy
        core = Computation(
            circuit, observables, init, self.budget, strategy, device or self._device
        )
        return self._changed(
            _core=core, num_outputs=len(observables.constants), _listed=observables.listed
        )

    def _by_term(self) -> "Network":
        """The uncentred network with one output for each term."""
        terms = self._core.observables
        count = len(terms.outputs)
        apart = terms._replace(outputs=np.arange(count), constants=np.zeros(count), listed=True)
        return self._rebuilt(self._core.circuit, apart)._changed(_is_centered=False)

    def _warn_if_sampled(self, method: str, rtol: float, doubled: bool) -> None:
        if method == "auto" and self._core.refusal(doubled):
            message = f'This average is sampled, to about {rtol:.0%}. Pass method="sample" to accept that.'
            warnings.warn(message, SampledWarning, stacklevel=3)

    def _kernels(
        self, X: Floats, X2: Floats | None, method: str = "auto", sampling: Sampling = _DEFAULT
    ) -> Kernels:
        X2 = None if X2 is not None and np.array_equal(X, X2) else X2
        entries = float(len(X)) * len(X if X2 is None else X2) * self.num_outputs**2
        self.budget.check_memory(
            16 * entries,
            f"Two kernels of {entries:,.0f} entries",
            "Use fewer rows or kernels(..., out=folder)",
        )
        return self._core.moments(method, sampling).kernels(X, X2, 1 / self._norm)

    def _ntk_diagonal(self, X: Floats) -> Floats:
        """Exactly, (n, C)."""
        return self._core.ntk_diagonal(X, 1 / self._norm)

    def _variance(self, X: Floats, method: str = "auto", sampling: Sampling = _DEFAULT) -> Floats:
        return self._core.moments(method, sampling).variance(X, 1 / self._norm)

    def _mean(self, X: Floats, method: str = "auto", sampling: Sampling = _DEFAULT) -> Floats:
        if self._is_centered:
            return np.zeros((len(X), self.num_outputs))
        mean = self._core.moments(method, sampling, doubled=False).mean(X, 1 / self._norm)
        return mean + self._core.observables.constants / self._norm

    def _offset(self, X: Floats) -> Floats:
        """What is added to the terms' sum, (n, C). Training asks again and again for the same."""
        if not self._is_centered:
            constants = self._core.observables.constants / self._norm
            return beside(X, constants)[None].repeat(len(X), axis=0)
        last, rows = self._last_offset, on_host(X)
        if last is None or not np.array_equal(last[0], rows):
            mean = self._core.moments("auto", _DEFAULT, doubled=False).mean(rows, 1 / self._norm)
            last = self._last_offset = rows.copy(), -mean
        return beside(X, last[1])

    def _draw(self, rng: np.random.Generator, size: int) -> Floats:
        self.budget.check_memory(
            8.0 * size * self.num_weights, "The weights", "Use a smaller ensemble"
        )
        return self._core.law.sample(rng, (size, self.num_weights))

    def _values(self, theta: Floats, X: Floats) -> Floats:
        return self._core.summing_evaluator.values(theta, X, 1 / self._norm) + self._offset(X)

    def _measured(self, theta: Floats, X: Floats, shots: int, rng: np.random.Generator) -> Floats:
        return self._core.shots.sample(theta, X, shots, rng) / self._norm + self._offset(X)

    def _measured_gradient(
        self, theta: Floats, X: Floats, cotangent: Floats, shots: int, rng: np.random.Generator
    ) -> Floats:
        return self._core.parameter_shift.gradient(theta, X, cotangent, shots, rng) / self._norm

    def _seconds(self, rows: int) -> float:
        return rows * self._core.summing_evaluator.seconds

    def _without_offset(self, X: Floats) -> tuple["Network", Floats]:
        plain = self._changed(_is_centered=False)
        return plain, self._offset(X) - plain._offset(X)

    def _evaluator(self, by_inputs: bool) -> Evaluator:
        if (
            by_inputs
            and self._is_centered
            and (self._core.refusal(doubled=False) or self._core.has_mean())
        ):
            raise UnsupportedError(
                "The mean that centered() subtracts has no derivative by the inputs. "
                "Use the network before centring."
            )
        return self._core.input_evaluator if by_inputs else self._core.evaluator

    def _jacobian(self, theta: Floats, X: Floats) -> tuple[Floats, Floats]:
        return self._jacobians(theta, X, False)[:2]

    def _jacobians(
        self, theta: Floats, X: Floats, by_inputs: bool
    ) -> tuple[Floats, Floats, Floats]:
        """The values, and their derivatives by the weights and, if asked, by the inputs."""
        values, jacobian, of_inputs = self._evaluator(by_inputs).jacobian(theta, X, 1 / self._norm)
        return values + self._offset(X), jacobian, of_inputs

    def _pull_back(
        self, theta: Floats, X: Floats, cotangent: Floats, by_inputs: bool
    ) -> tuple[Floats, Floats]:
        evaluator = self._evaluator(True) if by_inputs else self._core.summing_evaluator
        return evaluator.gradient(theta, X, fixed(cotangent), 1 / self._norm)[1:]

    def _gradient(self, theta: Floats, X: Floats, cotangent: Cotangent) -> tuple[Floats, Floats]:
        offset = self._offset(X)

        def shifted(values: Floats, members: slice, rows: slice) -> Floats:
            return cotangent(values + offset[rows], members, rows)

        values, gradient, _ = self._core.summing_evaluator.gradient(
            theta, X, shifted, 1 / self._norm
        )
        return values + offset, gradient
