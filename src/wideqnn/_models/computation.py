"""What follows from a circuit, its observables and its `init`, worked out once and on demand."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar, get_args

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._budget import Budget
from wideqnn._circuit.frozen import FrozenCircuit
from wideqnn._circuit.laws import Law, Uniform
from wideqnn._circuit.observables import Observables
from wideqnn._compile.counting import count_operations
from wideqnn._compile.periods import weight_periods
from wideqnn._compile.strategy import Strategy
from wideqnn._errors import InputError, TooCostlyError, UnsupportedError
from wideqnn._evaluate.truncated import errors_of
from wideqnn._kernels.averaging import average
from wideqnn._kernels.exact import ExactMoments
from wideqnn._kernels.paths.moments import PathMoments
from wideqnn._kernels.paths.repeats import PathSampler
from wideqnn._kernels.result import AveragingMethod
from wideqnn._kernels.sampled import RareDrawsError, SampledMoments, Sampling
from wideqnn._models.devices import CPU, Device
from wideqnn._models.evaluators import Evaluators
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
_TRUNCATED_TERM_OPERATIONS = 1e5  # about the longest tape that truncated points share


class Computation(Evaluators):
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
        super().__init__(circuit, observables, budget, strategy, device, tolerance)
        self.init = init
        self._refusals: dict[bool, InputError | None] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        given = (self.circuit, self.observables, self.init, self.budget, self.strategy, self.device)
        return Computation, (*given, self.tolerance)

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
        if self.needs_whole_state():
            return 2.0 * len(self.circuit.gates) * 2**self.circuit.num_qubits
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
