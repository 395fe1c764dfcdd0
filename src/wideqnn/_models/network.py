"""A circuit with an observable, a normalisation and a distribution for its weights."""

import math
import os
import sys
import warnings
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from wideqnn._arrays import Floats
from wideqnn._budget import Budget
from wideqnn._checks import Seed, positive_number, random_generator, read_shots
from wideqnn._circuit.circuit import Circuit, freeze, thaw
from wideqnn._circuit.laws import Law
from wideqnn._circuit.noise import After, Rate
from wideqnn._circuit.observables import Projector, TermSum, read_observables
from wideqnn._compile.strategy import Strategy
from wideqnn._errors import InputError, SampledWarning, UnsupportedError, UntrainableError
from wideqnn._kernels.blocks import kernels_in_blocks
from wideqnn._kernels.result import Average, AveragingMethod, Kernels, map_kernels
from wideqnn._kernels.sampled import read_sampling
from wideqnn._models.computation import Computation
from wideqnn._models.correlators.choice import CorrelatorMethod, Correlators
from wideqnn._models.devices import find_device
from wideqnn._models.export import Observable, as_given
from wideqnn._models.light_cones import LightCones
from wideqnn._models.model import Model, function_of
from wideqnn._models.network_function import DEFAULT_SAMPLING, NetworkFunction
from wideqnn._models.plan import Plan
from wideqnn._models.shots import Measurement
from wideqnn._states.simulation import Simulator

if TYPE_CHECKING:
    from distributed import Client
    from qiskit.providers import BackendV2
    from qiskit_aer.noise import NoiseModel

DeviceName = Literal["cpu", "cuda"] | str  # Editors offer the two names, and any text is checked.
ObservableLike = Mapping[str, float] | str | Projector | TermSum | None

_BYTES_PER_QUBIT = 200  # for the default observable and the compiler's tables


class Network(Model):
    """The function f(theta, x) = ⟨O⟩ / norm of a circuit.

    `Model` describes the shapes of arguments and results, for ensembles and several outputs.

    Parameters
    ----------
    circuit : Circuit
        The network keeps it as it is now. Later changes to the circuit do not reach it.
    observable : dict, str, Projector or a list of these, optional
        O, as a Pauli sum such as `{"Z0": 1.0, "X3 Z4": 0.5}`, one Pauli string or a projector. A
        list gives one output each. By default it is the sum of Z over all qubits.
    norm : float
        What the expectation value is divided by. `normalized` chooses it from data.
    init : Uniform or Normal, optional
        The distribution of the initial weights. By default each is uniform over its own period.
    tolerance : float, optional
        By default values and gradients are exact, or refused. With a tolerance they may be
        approximated where that is cheaper. It is the root-mean-square error allowed in one Pauli
        term of coefficient 1, whatever the norm. That term's gradient is within ten times the
        tolerance, in Euclidean norm. See `error`.
    budget : Budget, optional
        Limits on time and memory.
    strategy : Strategy, optional
        It overrides the planner, for tests and benchmarks.

    Examples
    --------
    >>> import numpy as np, wideqnn as wq
    >>> net = wq.Network(wq.circuits.brickwork(qubits=1000, layers=4, inputs=8))
    >>> net.jacobian(net.init(seed=0), np.zeros((5, 8))).shape
    (5, 4000)
    """

    _function: NetworkFunction

    def __init__(
        self,
        circuit: Circuit,
        observable: ObservableLike | Sequence[ObservableLike] = None,
        norm: float = 1.0,
        init: Law | None = None,
        *,
        tolerance: float | None = None,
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
        if positive_number(norm, "norm") < sys.float_info.min:
            raise InputError(f"norm must be at least {sys.float_info.min:.1e}, not {norm}.")
        budget = budget or Budget()
        size = _BYTES_PER_QUBIT * (circuit.num_qubits + circuit.num_inputs)
        budget.check_memory(size, "This circuit", "Use fewer qubits or inputs")
        if init is not None:
            init.parameters(circuit.num_weights)
        observables = read_observables(observable, circuit.num_qubits)
        strategy = strategy or Strategy()
        tolerance = _read_tolerance(tolerance, strategy)
        computation = Computation(
            freeze(circuit), observables, init, budget, strategy, tolerance=tolerance
        )
        super().__init__(
            NetworkFunction(computation, float(norm), has_default_observable=observable is None)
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
    def observable(self) -> Observable | list[Observable]:
        """The observable O in f = (⟨O⟩ − offset) / norm, in a form that `Network` takes.

        It is a dict of Pauli strings, in which "I" is the identity, or a `Projector`. A network
        with a list of observables gives a list. An imported sum of projectors that would take over
        65,536 Pauli strings comes as an object whose `terms` each have a `coefficient`, `letters`
        from "XYZ01", and `qubits`.
        """
        return as_given(self._function.observables)

    @property
    def norm(self) -> float:
        """What the expectation value is divided by."""
        return self._function.norm

    @property
    def tolerance(self) -> float | None:
        """The error allowed in one Pauli term, or None if values are exact."""
        return self._function.tolerance

    @property
    def weight_names(self) -> list[str]:
        """The name of each entry of theta."""
        return [self._function.circuit.name_of(index) for index in range(self.num_weights)]

    def offset(self, X: ArrayLike | None = None) -> Floats:
        """Compute what `centered` subtracts, so that f = (⟨O⟩ − offset) / norm.

        With `circuit`, `observable` and `norm`, it is all that is needed to run the network
        elsewhere.

        Parameters
        ----------
        X : array_like of shape (n, d), optional
            The inputs.

        Returns
        -------
        ndarray of shape (n,)
            The mean of ⟨O⟩ over the initial weights if the network is centred, and else zero.
        """
        offset = self._function.split_offset(self._shapes.read_inputs(X))[1]
        return self._shapes.for_user(0.0 - self.norm * offset[None], single=True)

    def error(self, theta: ArrayLike, X: ArrayLike | None = None) -> Floats:
        """Estimate how far off each value may be, for a network with a `tolerance`.

        Parameters
        ----------
        theta : array_like of shape (P,) or (S, P)
            The weights.
        X : array_like of shape (n, d), optional
            The inputs.

        Returns
        -------
        ndarray of shape (n,)
            The errors, in the network's own units. They cover about 95% of values or more, and are
            zero where those are exact.
        """
        weights, single = self._shapes.read_weights(theta)
        errors = self._function.computation.errors(weights, self._shapes.read_inputs(X))
        return self._shapes.for_user(errors / self.norm, single)

    def plan(self) -> Plan:
        """Plan the computation, without running it.

        Returns
        -------
        Plan
            The engine, operations, time and memory that the network will take.
        """
        return Plan.of(self._function.computation.summing_evaluator)

    def input_jacobian(self, theta: ArrayLike, X: ArrayLike) -> Floats:
        """Compute the derivative of each value by its own row's inputs.

        Parameters
        ----------
        theta : array_like of shape (P,) or (S, P)
            The weights.
        X : array_like of shape (n, d)
            The inputs.

        Returns
        -------
        ndarray of shape (n, d)
            The derivatives.
        """
        weights, single = self._shapes.read_weights(theta)
        rows = self._shapes.read_inputs(X)
        jacobian = self._function.jacobians(weights, rows, by_inputs=True)[2]
        return self._shapes.for_user(jacobian, single)

    def state(self, theta: ArrayLike, X: ArrayLike | None = None) -> NDArray[np.complex128]:
        """Compute the circuit's state vector, on the CPU.

        The circuit must have no noise, and the states must fit the memory budget.

        Parameters
        ----------
        theta : array_like of shape (P,) or (S, P)
            The weights.
        X : array_like of shape (n, d), optional
            The inputs.

        Returns
        -------
        ndarray of shape (n, 2**num_qubits)
            The amplitudes, with the circuit's global phase. As in Qiskit, qubit 0 is the lowest bit
            of an amplitude's index. In PennyLane it is the highest.

        Examples
        --------
        >>> import wideqnn as wq
        >>> circuit = wq.Circuit(2)
        >>> circuit.x(0)
        >>> wq.Network(circuit).state([]).real.round(6) + 0
        array([[0., 1., 0., 0.]])
        """
        weights, single = self._shapes.read_weights(theta)
        simulator = Simulator(self._function.circuit, self.budget, "A state vector")
        states = simulator.states(weights, self._shapes.read_inputs(X))
        return states[0] if single else states

    def sample(
        self, theta: ArrayLike, X: ArrayLike | None, shots: int, seed: Seed = None
    ) -> NDArray[np.int8]:
        """Measure every qubit in the computational basis.

        The bits follow their exact distribution, with noise too. Memory must hold a state of the
        qubits that are entangled at once, which in a shallow chain or lattice are few.

        Parameters
        ----------
        theta : array_like of shape (P,) or (S, P)
            The weights.
        X : array_like of shape (n, d), or None
            The inputs.
        shots : int
            The number of measurements for each row.
        seed : int or numpy.random.Generator, optional
            For the outcomes. By default each call gives fresh ones.

        Returns
        -------
        ndarray of shape (n, shots, num_qubits)
            The bits, 0 or 1. Column q belongs to qubit q.
        """
        weights, single = self._shapes.read_weights(theta)
        rows = self._shapes.read_inputs(X)
        rng = random_generator(seed)
        bits = self._function.computation.sampler.bits(weights, rows, read_shots(shots), rng)
        return bits[0] if single else bits

    def correlators(
        self,
        theta: ArrayLike,
        masks: ArrayLike,
        *,
        method: CorrelatorMethod = "auto",
        draws: int = 128,
        seed: Seed = None,
    ) -> tuple[Floats, Floats]:
        """Compute ⟨Z_a⟩, the mean product of Z over the qubits of a, for many masks a.

        The circuit must have no inputs. The observable, norm and tolerance play no part, and the
        work is done on the CPU.

        Parameters
        ----------
        theta : array_like of shape (P,) or (S, P)
            The weights.
        masks : array_like of shape (k, num_qubits)
            Rows of 0 and 1. Column q belongs to qubit q.
        method : {"auto", "state", "commuting", "cones"}
            By default few qubits take one state, commuting gates their closed form, and any other
            circuit products of light cones. Only "commuting" ever samples.
        draws : int
            The independent estimates of each sampled correlator. If no gate has over two qubits,
            masks of up to 5 + log₂(draws) qubits are exact.
        seed : int or numpy.random.Generator, optional
            For sampling. By default each call draws anew.

        Returns
        -------
        values : ndarray of shape (k,)
            The correlators.
        errors : ndarray of shape (k,)
            How far off each may be. They cover 95% of values or more, and are 0 where exact.

        Examples
        --------
        >>> import wideqnn as wq
        >>> net = wq.Network(wq.circuits.iqp(3, [[0, 1]]))
        >>> values, errors = net.correlators([0.5], [[1, 0, 0], [1, 1, 0]])
        >>> values.round(4), errors
        (array([0.5403, 1.    ]), array([0., 0.]))
        """
        return self._correlators.values(theta, masks, method, draws, seed)

    def correlators_vjp(
        self,
        theta: ArrayLike,
        masks: ArrayLike,
        cotangent: ArrayLike,
        *,
        method: CorrelatorMethod = "auto",
        draws: int = 128,
        seed: Seed = None,
    ) -> Floats:
        """Compute the gradient of a weighted sum of `correlators`. If sampled, it is unbiased.

        Parameters
        ----------
        theta : array_like of shape (P,) or (S, P)
            The weights.
        masks : array_like of shape (k, num_qubits)
            Rows of 0 and 1.
        cotangent : array_like of shape (k,)
            It is shaped like the correlators. An ensemble's members may also share one.
        method : {"auto", "state", "commuting", "cones"}
            As in `correlators`.
        draws : int
            As in `correlators`.
        seed : int or numpy.random.Generator, optional
            For sampling. With the seed of a call of `correlators`, the draws are the same.

        Returns
        -------
        ndarray of shape (P,)
            The gradient of the sum of cotangent × correlators.
        """
        return self._correlators.vjp(theta, masks, cotangent, method, draws, seed)

    @cached_property
    def _correlators(self) -> Correlators:
        return Correlators(self._function)

    def measurements(self) -> list[Measurement]:
        """List the groups of terms that shots measure together.

        Returns
        -------
        list
            For each group, its numbers of `terms` and `qubits`, and the `method` by which its shots
            are drawn: "exact" or "gaussian". The shots of a "gaussian" group are drawn exactly
            too, where that is cheap.
        """
        return self._function.computation.shots.measurements

    def shot_variance(self, theta: ArrayLike, X: ArrayLike | None = None) -> Floats:
        """Compute the exact variance of each value when it is measured with one shot.

        Parameters
        ----------
        theta : array_like of shape (P,) or (S, P)
            The weights.
        X : array_like of shape (n, d), optional
            The inputs.

        Returns
        -------
        ndarray of shape (n,)
            The variances. They fall as 1 / shots.
        """
        weights, single = self._shapes.read_weights(theta)
        variance = self._function.shot_variance(weights, self._shapes.read_inputs(X))
        return self._shapes.for_user(variance, single)

    def light_cones(self) -> LightCones:
        """Find which weights each term of the observable depends on.

        Returns
        -------
        LightCones
            The extended light cones and the dependency graph of Melchor Hernandez et al.
        """
        return self._function.computation.light_cones

    def kernels(
        self,
        X: ArrayLike | None = None,
        X2: ArrayLike | None = None,
        *,
        method: AveragingMethod = "auto",
        rtol: float = DEFAULT_SAMPLING.rtol,
        seed: int = 0,
        out: str | os.PathLike[str] | None = None,
        client: "Client | None" = None,
    ) -> Kernels:
        """Compute the analytic NTK and the covariance, as averages over the initial weights.

        Parameters
        ----------
        X : array_like of shape (n, d), optional
            The rows x.
        X2 : array_like of shape (n2, d), optional
            The rows x′. By default they are X.
        method : {"auto", "exact", "sample", "paths"}
            By default the kernels are exact where that is within reach. Otherwise they are
            estimated: from drawn networks ("sample") if those are cheap, and else from a random
            choice of Pauli paths ("paths"), which works where no value can be computed.
        rtol : float
            Sampling goes on until each standard error is below this times the largest diagonal
            entry.
        seed : int
            For sampling. The same seed draws the same networks or paths.
        out : path, optional
            A new or empty folder. Exact kernels of any size are then computed in blocks into
            ntk.npy and covariance.npy there, and returned as memory maps.
        client : distributed.Client, optional
            Exact kernels are then computed in blocks on its Dask cluster.

        Returns
        -------
        Kernels
            Both kernels, each (n, n2), with their standard errors.

        Examples
        --------
        >>> import wideqnn as wq
        >>> kernels = wq.Network(wq.circuits.brickwork(100)).kernels([[0.0], [0.5], [1.0]])
        >>> kernels.ntk.shape, kernels.exact
        ((3, 3), True)
        """
        rows, other = self._shapes.read_input_pair(X, X2)
        shape = self._shapes.of_kernel(rows, other)
        if out is None and client is None:
            kernels = self._function.kernels(rows, other, method, read_sampling(rtol, seed))
            return map_kernels(kernels, lambda array: array.reshape(shape))
        if method not in ("auto", "exact"):
            raise InputError(f"out and client are for exact kernels, not method={method!r}.")
        exact = partial(self._function.kernels, method="exact")
        folder = None if out is None else Path(out)
        return kernels_in_blocks(exact, rows, other, shape, self.budget, folder, client)

    def mean(
        self,
        X: ArrayLike | None = None,
        *,
        method: AveragingMethod = "auto",
        rtol: float = DEFAULT_SAMPLING.rtol,
        seed: int = 0,
    ) -> Floats:
        """Compute the mean of the values over the initial weights.

        Parameters
        ----------
        X : array_like of shape (n, d), optional
            The inputs.
        method : {"auto", "exact", "sample", "paths"}
            By default the mean is exact where that is within reach, and else estimated as in
            `kernels`, with a `SampledWarning`.
        rtol : float
            A sampled mean comes from 2 / rtol² networks, or more if rare ones carry it. One from
            Pauli paths has a standard error of about rtol times the values' standard deviation or,
            if that cannot be found, the mean.
        seed : int
            For sampling.

        Returns
        -------
        ndarray of shape (n,)
            E f.
        """
        rows = self._shapes.read_inputs(X)
        sampling = read_sampling(rtol, seed)._replace(checks_each_row=True)
        return self._reported(self._function.mean(rows, method, sampling), method)

    def gradient_variance(
        self,
        X: ArrayLike | None = None,
        *,
        method: AveragingMethod = "auto",
        rtol: float = DEFAULT_SAMPLING.rtol,
        seed: int = 0,
    ) -> Floats:
        """Compute the variance of each derivative over the initial weights.

        Parameters
        ----------
        X : array_like of shape (n, d), optional
            The inputs.
        method : {"auto", "exact", "sample", "paths"}
            By default the variances are exact where that is within reach, and else estimated as in
            `kernels`, with a `SampledWarning`.
        rtol : float
            Sampled variances come from 2 / rtol² networks, or more if rare ones carry them. Those
            from Pauli paths have standard errors below rtol times the largest variance, so a far
            smaller one may come out as 0.
        seed : int
            For sampling.

        Returns
        -------
        ndarray of shape (n, P)
            The variances. A barren plateau makes them fall exponentially with the width.
        """
        rows = self._shapes.read_inputs(X)
        sampling = read_sampling(rtol, seed)._replace(checks_each_row=True)
        return self._reported(self._function.gradient_variance(rows, method, sampling), method)

    def normalized(self, X: ArrayLike | None = None) -> "Network":
        """Choose the norm so that the largest variance over the initial weights is 1.

        Parameters
        ----------
        X : array_like of shape (n, d), optional
            The rows among which the variance is largest.

        Returns
        -------
        Network
            This network with norm = N(m) (Melchor Hernandez et al., 2.20).
        """
        rows = self._shapes.read_inputs(X)
        if not len(rows):
            raise InputError("X has no rows, so there is no variance to normalise by.")
        bare = self._function.changed(norm=1.0)
        variance = float(bare.variance(rows).value.max())
        # The variance is a difference of second moments, so their rounding limits it.
        floor = 1e-13 * float(np.square(bare.mean_of_terms(rows).value).max())
        if not variance > floor / max(len(bare.observables.outputs), 1):
            raise UntrainableError(
                "The network does not vary with its weights on these rows, so it cannot be "
                "normalised. Check that some weight reaches the observable."
            )
        return as_network(self._function.changed(norm=math.sqrt(variance)))

    def centered(self) -> "Network":
        """Subtract the mean over the initial weights.

        Returns
        -------
        Network
            The network f − E f. It has the same gradients and kernels. `offset` gives what is
            subtracted.
        """
        _ = self._function.computation.law  # A weight without a distribution is refused now.
        return as_network(self._function.changed(is_centered=True))

    def on(self, device: DeviceName, *, dtype: DTypeLike = "float64") -> "Network":
        """Move the computation to a device. Arrays in and out are NumPy's on every device.

        Parameters
        ----------
        device : {"cpu", "cuda"}
            Where to compute.
        dtype : {"float64", "float32"}
            With "float32", the CPU holds noiseless state vectors of 8 or more qubits in single
            precision. That is nearly twice as fast, and leaves errors of up to 10⁻⁵. All other work,
            and every result, stays in float64. A model file does not keep this choice.

        Returns
        -------
        Network
            The same function, computed there.
        """
        found = find_device(device, dtype)
        if found == self._function.device:
            return self
        return as_network(self._function.rebuilt(device=found))

    def with_noise(
        self,
        *,
        depolarize: Rate = 0.0,
        amplitude_damp: Rate = 0.0,
        pauli: Sequence[Rate] | None = None,
        after: After = None,
        model: "BackendV2 | NoiseModel | None" = None,
        readout: bool = True,
    ) -> "Network":
        """Add noise after the gates, as `Circuit.with_noise` does.

        Parameters
        ----------
        depolarize : float, array of shape (num_qubits,) or dict
            The rate of depolarisation.
        amplitude_damp : float, array of shape (num_qubits,) or dict
            The rate of amplitude damping.
        pauli : tuple of three rates, optional
            The probabilities of X, Y and Z errors.
        after : str or sequence of str, optional
            The gates that the noise follows. By default it follows all.
        model : Qiskit backend or NoiseModel, optional
            A device's noise, in place of rates.
        readout : bool
            Whether to include that device's readout errors.

        Returns
        -------
        Network
            This network on the noisy circuit, with the same norm.
        """
        circuit = self.circuit.with_noise(
            depolarize=depolarize,
            amplitude_damp=amplitude_damp,
            pauli=pauli,
            after=after,
            model=model,
            readout=readout,
        )
        return as_network(self._function.rebuilt(circuit=freeze(circuit)))

    def infinite_width(self) -> "Network":
        """Take the limit of infinite width, with norm² / qubits fixed.

        It exists for the periodic ready-made circuits, unchanged, with the default observable and
        one distribution for all weights.

        Returns
        -------
        Network
            A small network whose mean and kernels are those of the limit.
        """
        function = self._function
        init = function.computation.init
        parameters = None if init is None else init.parameters(self.num_weights)
        is_alike = parameters is None or not np.ptp(parameters, axis=1).any()
        if function.circuit.seamless is None or not function.has_default_observable or not is_alike:
            raise UnsupportedError(
                "The infinite-width version is known only for an unchanged brickwork, lattice "
                "or abedi circuit, with the default observable and one distribution for all "
                "weights. For another periodic circuit, build a ring of whole periods that is "
                "over twice as wide as a light cone: its kernels per qubit are already those of "
                "infinite width."
            )
        circuit = function.circuit.seamless()
        if init is not None and parameters is not None:
            init = type(init)(*parameters[:, 0])
        norm = function.norm * math.sqrt(circuit.num_qubits / self.num_qubits)
        limit = function_of(
            Network(circuit, None, norm, init, tolerance=self.tolerance, budget=self.budget)
        )
        if not function.is_centered and limit.computation.has_mean():
            raise UnsupportedError(
                "This network's mean output grows with its width, so it has no infinite-width "
                "version. Call centered() first."
            )
        limit = limit.changed(is_centered=function.is_centered)
        return as_network(limit if self.device == "cpu" else limit.rebuilt(device=function.device))

    def __repr__(self) -> str:
        return (
            f"<Network: {self.num_qubits:,} qubits, {self.num_inputs:,} inputs, {self.num_weights:,} "
            f"weights, {self.num_outputs:,} output{'s' * (self.num_outputs > 1)}, "
            f"norm {self.norm:.4g}{', centred' * self._function.is_centered}"
            f"{f', tolerance {self.tolerance:g}' if self.tolerance else ''}"
            f"{', on the GPU' * (self.device != 'cpu')}>"
        )

    def _reported(self, average: Average, method: str) -> Floats:
        """An average as users get it, with a warning if it was estimated unasked."""
        if method == "auto" and not average.is_exact:
            source = " from Pauli paths" * (average.method == "paths")
            message = (
                f"This average is sampled{source}. Its standard errors are up to "
                f"{average.error.max(initial=0):.1e}, beside entries of up to "
                f"{np.abs(average.value).max(initial=0):.1e}. "
                f'Pass method="{average.method}" to accept that and silence this warning.'
            )
            warnings.warn(message, SampledWarning, stacklevel=3)
        return self._shapes.for_user(average.value[None], single=True)


def _read_tolerance(tolerance: float | None, strategy: Strategy) -> float | None:
    if tolerance is None:
        if strategy.engine == "truncated":
            raise InputError('The engine "truncated" needs a tolerance, such as tolerance=0.01.')
        return None
    if not positive_number(tolerance, "tolerance") < 1:
        raise InputError(
            f"tolerance must be below 1, not {tolerance}, since a Pauli term lies between −1 and 1."
        )
    return float(tolerance)


def correlators_for(network: Network) -> Correlators:
    """The object that computes a network's correlators."""
    return network._correlators  # noqa: SLF001


def as_network(function: NetworkFunction) -> Network:
    """The public face of a function. It is the inverse of `function_of`."""
    network = Network.__new__(Network)
    Model.__init__(network, function)
    return network
