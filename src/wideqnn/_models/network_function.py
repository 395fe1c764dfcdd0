"""What a `Network` computes, on fixed shapes."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import methodcaller

import numpy as np

from wideqnn._arrays import Floats, moved_like, on_host
from wideqnn._backends.cpu.executable import Executable
from wideqnn._budget import Budget
from wideqnn._circuit.frozen import FrozenCircuit
from wideqnn._circuit.observables import Observables
from wideqnn._errors import InputError, Remedy, UnsupportedError
from wideqnn._evaluate.batches import Kind
from wideqnn._evaluate.compiled_batches import BatchShape
from wideqnn._evaluate.cotangent import Cotangent, RowLoss, fixed, shifted
from wideqnn._evaluate.evaluator import Evaluator
from wideqnn._evaluate.truncated import TruncatedEvaluator
from wideqnn._kernels.result import Average, Kernels
from wideqnn._kernels.sampled import Sampling
from wideqnn._models.computation import Computation
from wideqnn._models.devices import CPU, Device
from wideqnn._models.function import INPUTS, Direction, Function
from wideqnn._models.higher.centring import Offset, OffsetDerivative
from wideqnn._models.higher.derived import Sum
from wideqnn._models.higher.differences import CircuitFunction, Difference, Slope
from wideqnn._models.higher.frequencies import Rotations
from wideqnn._models.measured import Measured
from wideqnn._models.shapes import Shapes
from wideqnn._states.gpu_evaluator import GpuStateEvaluator
from wideqnn._states.metric import Metric

DEFAULT_SAMPLING = Sampling()

_MOST_OUTPUTS_OF_EXACT_SLOPES = 16  # With more, a stencil is far cheaper than the Jacobian.
_LEAST_SQUARABLE_NORM = 1e-145
_WRITE_TO_DISK = Remedy("out", "Exact kernels can go to disk with {}.", "kernels(..., out=folder)")


class NetworkFunction(CircuitFunction):
    """⟨O⟩ / norm, less its mean over the initial weights if it is centred.

    `computation` holds the compiled circuit, which functions share if they differ only in their
    norm or centring. Averages take a `method`, "auto", "exact", "sample" or "paths", and "auto" is
    exact wherever that is within reach.
    """

    kind = "Network"

    def __init__(
        self,
        computation: Computation,
        norm: float = 1.0,
        *,
        is_centered: bool = False,
        has_default_observable: bool = False,
    ) -> None:
        circuit = computation.circuit
        observables = computation.observables
        leaves = range(circuit.num_weights, circuit.num_weights + circuit.num_inputs)
        shapes = Shapes(
            circuit.num_weights,
            tuple(map(circuit.name_of, leaves)),
            len(observables.constants),
            observables.listed,
        )
        super().__init__(shapes, computation.budget, computation.device)
        self.computation = computation
        self.circuit = circuit
        self.observables = observables
        self.norm = norm
        self.is_centered = is_centered
        self.has_default_observable = has_default_observable
        self._has_identity = bool(observables.constants.any())
        self._metric: Metric | None = None
        self._last_offset: tuple[Floats, Floats] | None = None
        self._offset: Offset | None = None

    @property
    def tolerance(self) -> float | None:
        return self.computation.tolerance

    # Related functions

    def changed(
        self, *, norm: float | None = None, is_centered: bool | None = None
    ) -> "NetworkFunction":
        """The same compiled circuit, with another norm or centring."""
        function = copy.copy(self)
        function.norm = self.norm if norm is None else norm
        function.is_centered = self.is_centered if is_centered is None else is_centered
        function._last_offset = function._offset = function._motions = None  # noqa: SLF001
        return function

    def rebuilt(
        self,
        *,
        circuit: FrozenCircuit | None = None,
        observables: Observables | None = None,
        device: Device | None = None,
        budget: Budget | None = None,
        tolerance: float | None = None,
    ) -> "NetworkFunction":
        """The function with these parts replaced, to be compiled anew."""
        computation = Computation(
            circuit or self.circuit,
            observables or self.observables,
            self.computation.init,
            budget or self.budget,
            self.computation.strategy,
            device or self.device,
            tolerance or self.tolerance,
        )
        function = NetworkFunction(
            computation,
            self.norm,
            is_centered=self.is_centered,
            has_default_observable=self.has_default_observable,
        )
        function.source = self.source
        return function

    def by_term(self) -> "NetworkFunction":
        """The uncentred function with one output for each term."""
        count = len(self.observables.outputs)
        terms = self.observables._replace(
            outputs=np.arange(count), constants=np.zeros(count), listed=True
        )
        return self.rebuilt(observables=terms).changed(is_centered=False)

    def split_offset(self, X: Floats) -> tuple["NetworkFunction", Floats]:
        uncentered = self.changed(is_centered=False)
        return uncentered, self.added_constant(X) - uncentered.added_constant(X)

    # Values and derivatives

    def draw(self, rng: np.random.Generator, size: int) -> Floats:
        size_in_bytes = 8.0 * min(size, 1e200) * self.num_weights
        self.budget.check_memory(size_in_bytes, "The weights", "Use a smaller ensemble")
        return self.computation.law.sample(rng, (size, self.num_weights))

    def added_constant(self, X: Floats) -> Floats:
        """What is added to the sum of the Pauli terms over the norm, (n, C).

        It is the observable's multiple of the identity or, if centred, minus the terms' mean.
        """
        if not self.is_centered:
            constants = self.observables.constants / self.norm
            return moved_like(X, constants)[None].repeat(len(X), axis=0)
        rows = on_host(X)
        last = self._last_offset  # Training asks for the same rows again and again.
        if last is None or not np.array_equal(last[0], rows):
            last = self._last_offset = rows.copy(), -self.mean_of_terms(rows).value
        return moved_like(X, last[1])

    def _with_constant(self, sums: Floats, X: Floats) -> Floats:
        return sums + self.added_constant(X) if self.is_centered or self._has_identity else sums

    def values(self, theta: Floats, X: Floats) -> Floats:
        evaluator = self.computation.evaluator_for("values", len(theta) * len(X), False)
        return self._with_constant(evaluator.values(theta, X, 1 / self.norm), X)

    def jacobian(self, theta: Floats, X: Floats) -> tuple[Floats, Floats]:
        return self.jacobians(theta, X, by_inputs=False)[:2]

    def jacobians(self, theta: Floats, X: Floats, by_inputs: bool) -> tuple[Floats, Floats, Floats]:
        evaluator = self.computation.evaluator_for("jacobian", len(theta) * len(X), by_inputs)
        assert not isinstance(evaluator, GpuStateEvaluator)  # which is chosen only for gradients
        values, jacobian, input_jacobian = evaluator.jacobian(theta, X, 1 / self.norm)
        if by_inputs and (offset := self.offset_along([])):
            input_jacobian += offset.by_inputs(X)
        return self._with_constant(values, X), jacobian, input_jacobian

    def gradient(self, theta: Floats, X: Floats, cotangent: Cotangent) -> tuple[Floats, Floats]:
        evaluator = self.computation.evaluator_for("gradient", len(theta) * len(X), False)
        if not (self.is_centered or self._has_identity):
            return evaluator.gradient(theta, X, cotangent, 1 / self.norm)[:2]
        constant = self.added_constant(X)
        values, gradient, _ = evaluator.gradient(
            theta, X, shifted(cotangent, constant), 1 / self.norm
        )
        return values + constant, gradient

    def loss_and_gradient(self, theta: Floats, X: Floats, loss: RowLoss) -> tuple[Floats, Floats]:
        if (evaluator := self.compiled_evaluator("gradient", len(theta), len(X))) is None:
            return super().loss_and_gradient(theta, X, loss)
        if self._has_identity:
            loss = loss.shifted(self.added_constant(X))
        return evaluator.compiled.loss_and_gradient(theta, X, loss, 1 / self.norm)

    def pull_back(
        self, theta: Floats, X: Floats, cotangent: Floats, by_inputs: bool
    ) -> tuple[Floats, Floats]:
        evaluator = self.computation.evaluator_for("gradient", len(theta) * len(X), by_inputs)
        _, gradient, of_inputs = evaluator.gradient(theta, X, fixed(cotangent), 1 / self.norm)
        if by_inputs and (offset := self.offset_along([])):
            of_inputs += offset.pull_back(theta, X, cotangent, True)[1]
        return gradient, of_inputs

    def compiled_evaluator(
        self, kind: Kind, members: int, rows: int, by_inputs: bool = False
    ) -> Evaluator | None:
        """The one for this kind of call, if a call of this size is one batch that needs no Python."""
        if self.is_centered or self.device.name != "cpu" or not members * rows:
            return None
        evaluator = self.computation.planned_evaluator(kind, members * rows, by_inputs)
        if not (isinstance(evaluator, Evaluator) and evaluator.is_compiled):
            return None
        return evaluator if evaluator.batch_sizes[kind].holds(members, rows) else None

    def executable(
        self, kind: Kind, members: int, rows: int, by_inputs: bool = False
    ) -> Executable | None:
        if (evaluator := self.compiled_evaluator(kind, members, rows, by_inputs)) is None:
            return None
        shapes = ((members, self.num_weights), (rows, self.num_inputs))
        cotangent = (members, rows, self.num_outputs) if kind == "gradient" else None
        return evaluator.compiled.executable(BatchShape(kind, *shapes, 1 / self.norm, cotangent))

    def with_shots(self, shots: int, generator: Callable[[], np.random.Generator]) -> Function:
        return Measured(self, shots, generator)

    def shot_variance(self, theta: Floats, X: Floats) -> Floats:
        """The variance of one shot, (S, n, C)."""
        return self.computation.shots.variance(theta, X) * self._squarable_scale() ** 2

    def _squarable_scale(self) -> float:
        """1 / norm, for a result that grows as its square."""
        if self.norm < _LEAST_SQUARABLE_NORM:
            raise InputError(
                f"With norm={self.norm:.3g}, variances and kernels are beyond the range of floating "
                f"point numbers. Use a norm above {_LEAST_SQUARABLE_NORM:.0e}, or normalized()."
            )
        return 1 / self.norm

    @property
    def metric(self) -> Metric:
        """The Fubini-Study metric of the circuit's state."""
        self._metric = self._metric or Metric(self.circuit, self.budget)
        return self._metric

    def gradient_seconds(self, rows: int) -> float:
        return rows * self.computation.summing_evaluator.seconds

    # Derivatives of any order

    def along(self, directions: Sequence[Direction]) -> Function:
        derivative: Function
        derivative = difference = Difference(self, directions)
        if len(directions) == 1 and (
            self.num_outputs <= _MOST_OUTPUTS_OF_EXACT_SLOPES or self._is_truncated
        ):
            uncentered = self.changed(is_centered=False) if self.is_centered else self
            derivative = Slope(difference, uncentered, directions[0])
        offset = self.offset_along(directions)
        return derivative if offset is None else Sum([derivative, offset])

    def offset_along(self, directions: Sequence[Direction]) -> OffsetDerivative | None:
        """That of what centring adds, unless it is zero everywhere."""
        if not self.is_centered or any(each.argument != INPUTS for each in directions):
            return None
        if self.has_exact_mean and not self.computation.has_mean():
            return None
        if self._offset is None:
            drawn = "sample" if self.computation.can_draw_cheaply else "auto"
            method = "exact" if self.has_exact_mean else drawn
            self._offset = Offset(self._exact_sum_of_terms(self.circuit), method)
        return OffsetDerivative(self._offset, directions)

    @property
    def _is_truncated(self) -> bool:
        return bool(self.tolerance) and isinstance(self.computation.evaluator, TruncatedEvaluator)

    def for_stencils(self) -> "NetworkFunction":
        if self._is_truncated:
            raise UnsupportedError(
                f"This network is truncated to its tolerance of {self.tolerance:g}, and derivatives "
                "past the first would magnify that error without bound. Leave out the tolerance."
            )
        return self._exact_sum_of_terms(self.circuit)

    def with_circuit(self, circuit: FrozenCircuit) -> "NetworkFunction":
        return self._exact_sum_of_terms(circuit)

    def _exact_sum_of_terms(self, circuit: FrozenCircuit) -> "NetworkFunction":
        """It has no tolerance, single precision or added constant, whose errors a stencil would magnify."""
        own = computation = self.computation
        device = self.device if self.device.dtype == "float64" else CPU
        if circuit is not self.circuit or own.tolerance or device is not self.device:
            strategy = own.strategy
            if strategy.engine == "truncated":
                strategy = replace(strategy, engine=None)
            computation = Computation(
                circuit, self.observables, own.init, self.budget, strategy, device
            )
        function = NetworkFunction(computation, self.norm)
        function._has_identity = False
        return function

    def rotations_in(self, circuit: FrozenCircuit) -> Rotations:
        return Rotations.in_cones(circuit, self.observables)

    # Averages over the initial weights

    @property
    def has_exact_mean(self) -> bool:
        """Whether the exact mean is within reach."""
        return self.computation.refusal(doubled=False) is None

    @property
    def has_exact_kernels(self) -> bool:
        """Whether exact kernels and variances are within reach."""
        return self.why_kernels_are_sampled() is None

    def why_kernels_are_sampled(self) -> InputError | None:
        """The error that asking for exact kernels would raise, if any."""
        return self.computation.refusal(doubled=True)

    def mean(
        self, X: Floats, method: str = "auto", sampling: Sampling = DEFAULT_SAMPLING
    ) -> Average:
        """E f, (n, C)."""
        if self.is_centered:
            return _average(np.zeros((len(X), self.num_outputs)))
        terms = self.mean_of_terms(X, method, sampling)
        return terms._replace(value=terms.value + self.observables.constants / self.norm)

    def mean_of_terms(
        self, X: Floats, method: str = "auto", sampling: Sampling = DEFAULT_SAMPLING
    ) -> Average:
        """The mean before centring and without the observable's multiple of the identity, (n, C)."""
        mean = methodcaller("mean", X, 1 / self.norm)
        return _average(self.computation.averaged(mean, method, sampling, doubled=False))

    def variance(
        self, X: Floats, method: str = "auto", sampling: Sampling = DEFAULT_SAMPLING
    ) -> Average:
        """Var f, (n, C)."""
        variance = methodcaller("variance", X, self._squarable_scale())
        return _average(self.computation.averaged(variance, method, sampling))

    def gradient_variance(
        self, X: Floats, method: str = "auto", sampling: Sampling = DEFAULT_SAMPLING
    ) -> Average:
        """The variance of each derivative, (n, C, P)."""
        variance = methodcaller("gradient_variance", X, self._squarable_scale())
        return _average(self.computation.averaged(variance, method, sampling))

    def kernels(
        self,
        X: Floats,
        X2: Floats | None = None,
        method: str = "auto",
        sampling: Sampling = DEFAULT_SAMPLING,
    ) -> Kernels:
        """The analytic NTK and the covariance, each (n, C, n2, C)."""
        X2 = None if X2 is not None and np.array_equal(X, X2) else X2
        entries = float(len(X)) * len(X if X2 is None else X2) * self.num_outputs**2
        self.budget.check_memory(
            16 * entries,
            f"Two kernels of {entries:,.0f} entries",
            "Use fewer rows",
            _WRITE_TO_DISK,
        )
        kernels = methodcaller("kernels", X, X2, self._squarable_scale())
        return self.computation.averaged(kernels, method, sampling)

    def exact_ntk_diagonal(self, X: Floats) -> Floats:
        """The analytic NTK of each row with itself, (n, C). It needs `has_exact_kernels`."""
        return self.computation.ntk_diagonal(X, self._squarable_scale())


def _average(result: Floats | Average) -> Average:
    """Exact moments are bare arrays."""
    if isinstance(result, Average):
        return result
    return Average(result, np.broadcast_to(0.0, result.shape), "exact")
