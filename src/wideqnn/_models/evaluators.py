"""What computes a network's values and derivatives: its planned light cones, or one whole state."""

import math
from contextlib import suppress
from functools import cached_property, partial
from typing import cast

import numpy as np

from wideqnn._backends.cpu.costs import (
    COSTS,
    SECONDS_PER_PLAN,
    SECONDS_PER_PLANNED_STEP,
    SECONDS_PER_STATE_CALL,
)
from wideqnn._backends.protocol import ArrayBackend
from wideqnn._budget import Budget
from wideqnn._circuit.frozen import FrozenCircuit
from wideqnn._circuit.observables import Observables
from wideqnn._circuit.unitaries import count_steps, is_matrix
from wideqnn._compile.formulas import ON_WEIGHTS, dependence
from wideqnn._compile.planner import Planner
from wideqnn._compile.program import Program, make_program
from wideqnn._compile.strategy import Strategy
from wideqnn._errors import TooCostlyError
from wideqnn._evaluate.batches import Kind
from wideqnn._evaluate.evaluator import Evaluator
from wideqnn._evaluate.truncated import TruncatedEvaluator, plan_within
from wideqnn._models.devices import CPU, Device
from wideqnn._states.evaluator import StateEvaluator
from wideqnn._states.gpu_evaluator import GpuStateEvaluator
from wideqnn._states.gpu_states import MOST_STATE_QUBITS, GpuStates
from wideqnn._states.readouts import Expectations

AnyEvaluator = Evaluator | StateEvaluator | GpuStateEvaluator
_QUICKLY_PLANNED_SECONDS = 4e-6  # for a point; a circuit this small plans its cones in milliseconds
_FEW_STEPS = 500  # Matrices and amplitudes of no more rotations than this are planned quickly.
_MARGIN = 2  # by which cones must seem to lose to the whole state, to be left unplanned


class Evaluators:
    """Each is made when it is first needed. Unless planning is deferred, the choice among them
    depends on the call alone, so a call always gives the same bits."""

    def __init__(
        self,
        circuit: FrozenCircuit,
        observables: Observables,
        budget: Budget,
        strategy: Strategy,
        device: Device,
        tolerance: float | None,
    ) -> None:
        self.circuit = circuit
        self.observables = observables
        self.budget = budget
        self.strategy = strategy
        self.device = device
        self.tolerance = tolerance
        self._backend = device.backend.with_workspace(budget)  # which all its plans share
        self._unplanned_seconds = math.inf  # spent on the whole state while planning is deferred
        self._programs: dict[bool, Program] = {}
        self._cones: dict[bool, Evaluator] = {}
        self._fastest: dict[tuple[Kind, bool], AnyEvaluator] = {}

    def defer_planning(self) -> None:
        """For a circuit that may be run only once. It runs on one whole state, if that fits, until
        those runs have taken as long as a plan would."""
        if self.tolerance is None and math.isinf(self._unplanned_seconds):
            self._unplanned_seconds = 0.0

    @property
    def program(self) -> Program:
        return self._program(by_inputs=False)

    @property
    def evaluator(self) -> Evaluator:
        """That of the light cones."""
        return self._planned_cones(by_inputs=False)

    @property
    def summing_evaluator(self) -> AnyEvaluator:
        """The fastest way to the values and to a gradient summed over the outputs, at many points."""
        return self._fastest_for("gradient", by_inputs=False)

    def evaluator_for(self, kind: Kind, points: int, by_inputs: bool = False) -> AnyEvaluator:
        """The one for a call that is about to be made."""
        if state := self._unplanned_state:
            self._unplanned_seconds += SECONDS_PER_STATE_CALL + points * state.seconds_of(kind)
        if state := self._unplanned_state:  # This call may be the one that pays for a plan.
            return state.with_inputs if by_inputs else state
        return self.planned_evaluator(kind, points, by_inputs)

    def prefers_jacobian(self, points: int, by_inputs: bool) -> bool:
        """Whether a Jacobian is quicker than the values and then, in a second call, a gradient."""
        summing = self._unplanned_state or self.planned_evaluator("gradient", points, by_inputs)
        if isinstance(summing, Evaluator):
            return True  # Each output has its own cones either way.
        apart = self._unplanned_state or self.planned_evaluator("jacobian", points, by_inputs)
        return points * (_seconds_of(apart, "jacobian") - summing.seconds) < SECONDS_PER_STATE_CALL

    def planned_evaluator(self, kind: Kind, points: int, by_inputs: bool = False) -> AnyEvaluator:
        """The fastest one for many calls of this kind and size."""
        fastest = self._fastest_for("gradient" if kind == "values" else kind, by_inputs)
        if (
            isinstance(fastest, StateEvaluator)
            and fastest.seconds < _QUICKLY_PLANNED_SECONDS
            and not self.needs_whole_state(by_inputs)
        ):
            # For few points, one compiled call on every cone beats a whole state's calls in Python.
            with suppress(TooCostlyError):
                cones = self._planned_cones(by_inputs)
                if points * (cones.seconds - _seconds_of(fastest, kind)) < SECONDS_PER_STATE_CALL:
                    return cones
        return fastest

    def needs_whole_state(self, by_inputs: bool = False) -> bool:
        """Whether matrices or amplitudes would become so many rotations that no plan is tried."""
        steps = self._added_steps[by_inputs]
        if steps <= _FEW_STEPS or not isinstance(state := self._state, StateEvaluator):
            return False
        as_rotations = COSTS.seconds_per_operation * COSTS.dense.rotation * state.simulator.size
        return state.seconds < steps * min(as_rotations / _MARGIN, SECONDS_PER_PLANNED_STEP) or (
            state.seconds < _QUICKLY_PLANNED_SECONDS
        )

    def _fastest_for(self, kind: Kind, by_inputs: bool) -> AnyEvaluator:
        if (kind, by_inputs) not in self._fastest:
            self._fastest[kind, by_inputs] = self._find_fastest(kind, by_inputs)
        return self._fastest[kind, by_inputs]

    def _find_fastest(self, kind: Kind, by_inputs: bool) -> AnyEvaluator:
        # Otherwise the planner's own dense engine does what a whole state would.
        may_gain = self._added_steps[by_inputs] or len(np.unique(self.observables.outputs)) > 1
        state = self._state if may_gain else None
        if isinstance(state, StateEvaluator) and by_inputs:
            state = state.with_inputs
        if state is None:
            return self._planned_cones(by_inputs)
        if self.needs_whole_state(by_inputs):
            return state
        # On the GPU and in single precision, a whole state pays only for a sum over the outputs.
        if self.device is not CPU and (by_inputs or kind == "jacobian"):
            return self._planned_cones(by_inputs)
        # Then `errors` describes the values of every kind of call.
        if self.tolerance and isinstance(self.evaluator, TruncatedEvaluator):
            return self._planned_cones(by_inputs)
        # Planning every cone can take far longer than using the whole state.
        seconds = _seconds_of(state, kind)
        costs = self.device.backend.costs
        margin = 1 if kind == "jacobian" else _MARGIN
        planner = Planner(self._program(by_inputs), self.budget, self.strategy, costs)
        if planner.surely_exceeds(margin * seconds / costs.seconds_per_operation):
            return state
        cones = self._planned_cones(by_inputs)
        return state if seconds < cones.seconds else cones

    def _program(self, by_inputs: bool) -> Program:
        if by_inputs not in self._programs:
            self._programs[by_inputs] = make_program(self.circuit, self.observables, by_inputs)
        return self._programs[by_inputs]

    def _planned_cones(self, by_inputs: bool) -> Evaluator:
        if by_inputs not in self._cones:
            given = (self._program(by_inputs), self.budget, self.strategy, self._backend)
            self._cones[by_inputs] = plan_within(self.tolerance, *given)
        return self._cones[by_inputs]

    @property
    def _unplanned_state(self) -> StateEvaluator | None:
        """The whole state, for as long as planning is deferred."""
        if math.isinf(self._unplanned_seconds) or self._unplanned_seconds >= self._seconds_to_plan:
            return None
        return self._state if isinstance(self._state, StateEvaluator) else None

    @cached_property
    def _state(self) -> StateEvaluator | GpuStateEvaluator | None:
        circuit = self.circuit
        if self.strategy.engine not in (None, "dense"):
            return None
        if self.device.name == "cpu":
            readout = partial(Expectations, self.observables, circuit.num_qubits)
            with suppress(TooCostlyError):
                return StateEvaluator(circuit, readout, self.budget)
        elif circuit.num_qubits <= MOST_STATE_QUBITS and not circuit.has_noise:
            states = GpuStates(circuit, self.budget, cast(ArrayBackend, self._backend))
            return GpuStateEvaluator(states, self.observables, circuit.num_qubits)
        return None

    @cached_property
    def _added_steps(self) -> tuple[float, float]:
        """The rotations into which cones would take the matrices and the differentiated amplitudes:
        without derivatives by the inputs, and with them. The GPU has no other way."""
        circuit = self.circuit
        if self.device.name != "cpu":
            return 0, 0
        steps = np.zeros(2)
        for index, gate in enumerate(circuit.definitions):
            if is_matrix(gate) and (count := np.count_nonzero(circuit.gates == index)):
                steps += count * count_steps(gate)
            elif gate.name == "prepare_state":
                nodes = circuit.take(np.flatnonzero(circuit.gates == index)).parameters["node"]
                on = dependence(circuit).on[nodes]
                steps += len(nodes) / 2 * np.array([(on & ON_WEIGHTS).any(), on.any()])
        return steps[0], steps[1]

    @cached_property
    def _seconds_to_plan(self) -> float:
        steps = len(self.circuit.gates) + len(self.observables.outputs) + self._added_steps[0]
        return SECONDS_PER_PLAN + SECONDS_PER_PLANNED_STEP * steps


def _seconds_of(evaluator: AnyEvaluator, kind: Kind) -> float:
    """For one point, with its derivatives."""
    if isinstance(evaluator, StateEvaluator) and kind == "jacobian":
        return evaluator.seconds_of(kind)
    return evaluator.seconds
