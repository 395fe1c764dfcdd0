"""What follows from a circuit, its observables and its `init`, worked out once and on demand."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar, get_args

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._backends.cpu.costs import SECONDS_PER_SHARED_CALL
from wideqnn._budget import Budget
from wideqnn._circuit.frozen import FrozenCircuit
from wideqnn._circuit.laws import Law, Uniform
from wideqnn._circuit.observables import Observables
from wideqnn._circuit.packing import with_differentiable_states
from wideqnn._compile.counting import count_operations
from wideqnn._compile.periods import weight_periods
from wideqnn._compile.planner import Planner
from wideqnn._compile.program import Program, make_program
from wideqnn._compile.strategy import Strategy
from wideqnn._errors import InputError, TooCostlyError, UnsupportedError
from wideqnn._evaluate.batches import Kind
from wideqnn._evaluate.evaluator import Evaluator
from wideqnn._evaluate.shared import SharedState
from wideqnn._evaluate.states import MOST_STATE_QUBITS, States
from wideqnn._evaluate.truncated import TruncatedEvaluator, errors_of, plan_within
from wideqnn._kernels.averaging import average
from wideqnn._kernels.exact import ExactMoments
from wideqnn._kernels.paths.moments import PathMoments
from wideqnn._kernels.paths.repeats import PathSampler
from wideqnn._kernels.result import AveragingMethod
from wideqnn._kernels.sampled import RareDrawsError, SampledMoments, Sampling
from wideqnn._models.devices import CPU, Device
from wideqnn._models.light_cones import LightCones
from wideqnn._models.parameter_shift import ParameterShift
from wideqnn._models.sampler import BitSampler
from wideqnn._models.shots import Shots

METHODS = get_args(AveragingMethod)
Moments = ExactMoments | SampledMoments | PathMoments
_Result = TypeVar("_Result")
# The operations for one value and its gradient that take about a millisecond, and a second.
_CHEAP_OPERATIONS = 6e6
_SLOW_OPERATIONS = 6e9
_QUICKLY_PLANNED_SECONDS = 4e-6  # for a point; a circuit this small plans its cones in milliseconds
_TRUNCATED_TERM_OPERATIONS = 1e5  # about the longest tape that truncated points share


class Computation:
    """Shared by a network and its normalised and centred forms."""

    def __init__(
        self,
        circuit: FrozenCircuit,
        observables: Observables,
        init: Law | None,
        budget: Budget,
        strategy: Strategy,
        device: Device = CPU,
        tolerance: float | None = None,
    ) -> None:
        self.circuit = circuit
        self.observables = observables
        self.init = init
        self.budget = budget
        self.strategy = strategy
        self.device = device
        self._backend = device.backend.with_workspace(budget)  # which all its evaluators share
        self.tolerance = tolerance
        self._refusals: dict[bool, InputError | None] = {}
        self._defers_planning = False

    def __reduce__(self) -> tuple[Any, ...]:
        given = (self.circuit, self.observables, self.init, self.budget, self.strategy, self.device)
        return Computation, (*given, self.tolerance)

    def defer_planning(self) -> None:
        """For a circuit that may be run only once: plan it only when a plan would have paid."""
        self._defers_planning = True

    @cached_property
    def program(self) -> Program:
        return make_program(self.circuit, self.observables)

    @cached_property
    def evaluator(self) -> Evaluator:
        return self._plan(self.program)

    @cached_property
    def summing_evaluator(self) -> Evaluator | SharedState:
        """The cheapest way to the values and to a gradient summed over the outputs."""
        circuit = self.circuit
        if (
            len(np.unique(self.observables.outputs)) < 2
            or circuit.num_qubits > MOST_STATE_QUBITS
            or self.strategy.engine in ("pauli", "tensor")
            # Then `errors` describes the values of every kind of call.
            or (self.tolerance and isinstance(self.evaluator, TruncatedEvaluator))
            or any(gate.is_channel for gate in circuit.definitions)
        ):
            return self.evaluator
        states = States(circuit, self.budget, self._backend)
        shared = SharedState(states, self.observables, circuit.num_qubits)
        # Planning every cone can take far longer than using the shared state.
        costs = self.device.backend.costs
        limit = 2 * shared.seconds / costs.seconds_per_operation
        if Planner(self.program, self.budget, self.strategy, costs).surely_exceeds(limit):
            return shared
        return shared if shared.seconds < self.evaluator.seconds else self.evaluator

    def summing_evaluator_for(self, points: int) -> Evaluator | SharedState:
        """For few points, one compiled call on every cone may beat a shared state's calls in Python."""
        shared = self.summing_evaluator
        if isinstance(shared, SharedState) and shared.seconds < _QUICKLY_PLANNED_SECONDS:
            with suppress(TooCostlyError):
                if points * (self.evaluator.seconds - shared.seconds) < SECONDS_PER_SHARED_CALL:
                    return self.evaluator
        return shared

    def evaluator_for(self, kind: Kind, points: int, by_inputs: bool = False) -> Any:
        """The one for a call that is about to be made."""
        if kind == "jacobian" or by_inputs:
            return self.planned_evaluator(kind, points, by_inputs)
        return self.summing_evaluator

    def planned_evaluator(self, kind: Kind, points: int, by_inputs: bool = False) -> Any:
        """The fastest one for many calls of this kind and size."""
        if by_inputs:
            return self.input_evaluator
        return self.evaluator if kind == "jacobian" else self.summing_evaluator_for(points)

    @cached_property
    def input_evaluator(self) -> Evaluator:
        """One that differentiates by the inputs as well."""
        circuit = with_differentiable_states(self.circuit)
        program = make_program(circuit, self.observables, by_inputs=True)
        return self._plan(program)

    def _plan(self, program: Program) -> Evaluator:
        return plan_within(self.tolerance, program, self.budget, self.strategy, self._backend)

    def errors(self, theta: Floats, X: Floats) -> Floats:
        """How far off each value may be, before the norm, (S, n, C)."""
        return errors_of(self.summing_evaluator, theta, X, len(self.observables.constants))

    @cached_property
    def sampler(self) -> BitSampler:
        return BitSampler(self.circuit, range(self.circuit.num_qubits), self.budget)

    @cached_property
    def shots(self) -> Shots:
        return Shots(self.circuit, self.observables, self.budget, self.strategy)

    @cached_property
    def parameter_shift(self) -> ParameterShift:
        return ParameterShift(self.circuit, self.observables, self.budget, self.strategy)

    @cached_property
    def light_cones(self) -> LightCones:
        return LightCones(self.circuit, self.observables, self.budget)

    @cached_property
    def law(self) -> Law:
        if self.init is not None:
            return self.init
        periods = weight_periods(self.circuit)
        if np.isnan(periods).any():
            raise InputError(
                f"The weight {self.circuit.name_of(int(np.argmax(np.isnan(periods))))} has no "
                "period, so there is no default distribution for it. Give the network an init, such as "
                "init=wq.Normal(0, 1) or init=wq.Uniform(0, 1)."
            )
        return Uniform(0.0, periods)

    @cached_property
    def _exact(self) -> ExactMoments:
        return ExactMoments(
            average(self.program, self.circuit, self.law),
            self.budget,
            self.strategy,
            self._backend,
        )

    @cached_property
    def _paths(self) -> PathSampler:
        try:
            averaged = average(self.program, self.circuit, self.law)
            return PathSampler(averaged, self.circuit, self.budget)
        except UnsupportedError as error:
            raise UnsupportedError(f"Pauli paths cannot give this average, as {error}.") from None

    @cached_property
    def value_refusal(self) -> TooCostlyError | None:
        """Why a network's values and gradients cannot be computed, if they cannot."""
        try:
            _ = self.evaluator
        except TooCostlyError as error:
            return error
        return None

    @cached_property
    def operations(self) -> float:
        """The count for one value and its gradient, on any device. It is infinite if they are refused."""
        try:
            _ = self.summing_evaluator
        except TooCostlyError:
            return math.inf
        limit = self.budget.operations
        if self.tolerance is not None:
            limit = _TRUNCATED_TERM_OPERATIONS * len(self.program.terms)
        return count_operations(self.program, self.budget, limit)

    @cached_property
    def has_only_averages(self) -> bool:
        """Whether values are out of reach or take very long, while Pauli paths give averages."""
        if self.operations <= _SLOW_OPERATIONS:
            return False
        try:
            _ = self._paths
        except InputError:
            return False
        return True

    @property
    def can_draw_cheaply(self) -> bool:
        """Whether thousands of networks can be computed exactly, in seconds for each row."""
        if self.tolerance is not None:
            return self._without_tolerance.can_draw_cheaply
        return self.value_refusal is None and self.operations <= _CHEAP_OPERATIONS

    @cached_property
    def _without_tolerance(self) -> "Computation":
        """Averages are those of the true network, and truncated values would bias them."""
        engine = None if self.strategy.engine == "truncated" else self.strategy.engine
        strategy = replace(self.strategy, engine=engine)
        return Computation(
            self.circuit, self.observables, self.init, self.budget, strategy, self.device
        )

    def averaged(
        self,
        quantity: Callable[[Moments], _Result],
        method: str,
        sampling: Sampling,
        doubled: bool = True,
    ) -> _Result:
        """A quantity from the moments of this method. Only the mean is not `doubled`.

        "auto" is exact if it can be. Otherwise it draws networks if they are cheap, and else tries
        Pauli paths before them. Paths also take over where drawn networks are refused.
        """
        if method not in METHODS:
            raise InputError(f"method must be one of {', '.join(METHODS)}, not {method!r}.")
        if method == "auto" and doubled:
            method = sampling.method or method
        drawn = self if self.tolerance is None else self._without_tolerance

        def from_draws() -> _Result:
            return quantity(SampledMoments(drawn.evaluator, self.law, self.budget, sampling))

        if method == "auto" and sampling.draws_first and self.can_draw_cheaply:
            with suppress(RareDrawsError):
                return from_draws()
        if method in ("auto", "exact"):
            refusal = self.refusal(doubled)
            if refusal is None:
                return quantity(self._exact)
            if method == "exact":
                raise refusal
        if method == "paths" or (method == "auto" and not self.can_draw_cheaply):
            try:
                return quantity(PathMoments(self._paths, sampling))
            except (TooCostlyError, UnsupportedError) as error:
                if method == "paths":
                    raise
                if (values := drawn.value_refusal) is not None:
                    problem = (
                        f"{error.problem} Nor can it be estimated from random weights. "
                        f"{values.problem}"
                    )
                    remedies = dict.fromkeys([*error.remedies, *values.remedies])
                    usable = [remedy for remedy in remedies if remedy.setting != "tolerance"]
                    raise TooCostlyError(problem, *usable) from None
        try:
            return from_draws()
        except TooCostlyError:
            if method == "auto" and self.can_draw_cheaply:
                with suppress(TooCostlyError, UnsupportedError):
                    return quantity(PathMoments(self._paths, sampling))
            raise

    def ntk_diagonal(self, X: Floats, scale: float) -> Floats:
        return self._exact.ntk_diagonal(X, scale)

    def kernel_entry_operations(self) -> float:
        """The count for one entry of the exact kernels."""
        return self._exact.entry_operations

    def has_mean(self) -> bool:
        return self._exact.has_mean

    def signs_are_independent(self) -> bool:
        return self.refusal(doubled=False) is None and self._exact.signs_are_independent

    def refusal(self, doubled: bool = True) -> InputError | None:
        """Why the mean, or the doubled network, is out of reach exactly, if it is."""
        if doubled not in self._refusals:
            refusal: InputError | None = None
            try:
                self._exact.prepare(doubled)
            except UnsupportedError as error:
                refusal = UnsupportedError(
                    f'There is no exact average, as {error}. Use method="sample".'
                )
            except TooCostlyError as error:
                refusal = error
            self._refusals[doubled] = refusal
        return self._refusals[doubled]
