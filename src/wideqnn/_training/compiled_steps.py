"""Many steps of a first-order optimiser in one compiled call.

A step is a batch's stages, with a named loss among them, and then the update of the weights. The
members of an ensemble are independent, so each part of it takes all its steps on one thread.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from wideqnn._arrays import Floats, Ints
from wideqnn._backends import threads
from wideqnn._backends.cpu.arguments import Region, Rule, apply, unpack
from wideqnn._backends.cpu.costs import SECONDS_PER_UPDATE
from wideqnn._backends.cpu.executable import UNUSED, Executable, Slot, Stage, unfused_loop
from wideqnn._evaluate.batches import BatchSize
from wideqnn._evaluate.compiled_batches import BatchShape
from wideqnn._evaluate.evaluator import Evaluator
from wideqnn._evaluate.loss_stage import LossLayout
from wideqnn._models.copies import CopiesFunction
from wideqnn._models.head import HeadFunction
from wideqnn._models.network_function import NetworkFunction
from wideqnn._training.objective import Objective, TrainingRows

_CALL_SECONDS = 0.1  # between chances to interrupt, to show progress and to write a checkpoint
_MOST_CALL_DOUBLES = 1 << 20  # of the mini-batches and the losses of one call
# The parts of an ensemble do not depend on the number of threads, so neither do the results.
_MOST_PARTS = 64
_FEWEST_POINTS_IN_PART = 128


class UpdateRule(NamedTuple):
    """`move(gradient, memory, rate, step, options)` gives the move to subtract from a weight.

    It replaces the entries of `memory`, which start at zero. It uses only arithmetic and ufuncs, so
    it takes one weight's numbers in compiled code, and whole arrays elsewhere.
    """

    move: Callable[..., Any]
    memory_names: tuple[str, ...]
    options: tuple[float, ...]


class StepsTaken(NamedTuple):
    losses: Floats  # (steps, S), each before its step
    theta: Floats  # before the last step
    memory: dict[str, Floats]  # after it, with the weights as "next"


class CompiledSteps:
    @classmethod
    def if_possible(
        cls, objective: Objective, rule: UpdateRule, members: int, batch_size: int | None
    ) -> "CompiledSteps | None":
        """They need a named loss, exact values, given rows, and a model whose step is one batch."""
        function = objective.function
        network = function
        copies = 1
        if isinstance(function, CopiesFunction):
            network = function.network
            copies = function.num_outputs
        elif isinstance(function, HeadFunction):
            network = function.body
        if not (
            objective.loss.by_row and objective.is_fixed and isinstance(network, NetworkFunction)
        ):
            return None
        rows = min(batch_size or len(objective.rows.X), len(objective.rows.X))
        if (evaluator := network.compiled_evaluator("gradient", copies, rows)) is None:
            return None
        return cls(objective, rule, network, evaluator, (members, copies, rows))

    def __init__(
        self,
        objective: Objective,
        rule: UpdateRule,
        network: NetworkFunction,
        evaluator: Evaluator,
        sizes: tuple[int, int, int],
    ) -> None:
        members, self._copies, self._batch_size = sizes
        self._batches = evaluator.compiled
        self._objective = objective
        self._rule = rule
        self._network = network
        function = objective.function
        self._theta_shape = (members, function.num_weights)
        self._head_outputs = function.num_outputs * isinstance(function, HeadFunction)
        X, y, offset, weights = objective.rows
        if self._head_outputs:  # A head has no offset, but the network below it may have one.
            offset = np.zeros((len(X), network.num_outputs))
        self._rows = TrainingRows(X, y, offset + network.added_constant(X), weights)
        self._frozen = UNUSED if objective.frozen is None else objective.frozen.astype(float)
        self.has_mini_batches = self._batch_size < len(X)

        size = _members_in_part(evaluator.batch_sizes["gradient"], *sizes)
        self._parts = [
            (slice(first, first + size), self._executable(min(size, members - first)))
            for first in range(0, members, size)
        ]
        self._part_bytes = evaluator.batch_bytes("gradient", size * self._copies * self._batch_size)
        self._step_seconds = sum(executable.seconds for _, executable in self._parts)
        side_by_side = min(threads.get_threads(), len(self._parts))
        row_doubles = X.shape[1] + (members + 1) * offset.shape[1] + 2
        step_doubles = members + 2 + self.has_mini_batches * self._batch_size * row_doubles
        most = min(
            _CALL_SECONDS * side_by_side / self._step_seconds, _MOST_CALL_DOUBLES / step_doubles
        )
        self.most_steps = max(int(most), 1)

    def take(self, steps: Ints, rates: Floats | float, memory: dict[str, Floats]) -> StepsTaken:
        """Take the steps of these numbers from `memory["next"]`. No given array is changed."""
        count = len(steps)
        names = self._rule.memory_names
        schedule = np.empty((count, 2))
        schedule[:, 0] = rates
        schedule[:, 1] = steps
        rows = self._rows
        if self.has_mini_batches:
            rows = rows.mini_batch(self._objective.choose_rows(count, self._batch_size))
        weights = UNUSED if rows.weights is None else rows.weights
        theta = np.empty(self._theta_shape)
        last_theta = np.empty(theta.shape)
        kept = np.empty((len(theta), len(names), theta.shape[1]))
        losses = np.empty((count, len(theta)))

        def run(part: tuple[slice, Executable]) -> None:
            members, executable = part
            own_theta = theta[members]
            own_theta[...] = memory["next"][members]
            for index, name in enumerate(names):
                kept[members, index] = memory[name][members] if name in memory else 0.0
            y = rows.targets_of(members)
            y = y.swapaxes(0, 1) if self.has_mini_batches else y
            values = np.zeros((len(own_theta), self._batch_size, self._rows.offset.shape[1]))
            own_losses = np.empty((count, len(own_theta)))
            of_model = (own_theta, rows.X, values, np.zeros(own_theta.shape), UNUSED)
            of_loss = (y, rows.offset, weights, own_losses)
            of_update = (schedule, kept[members], self._frozen, last_theta[members])
            executable.run(self._batches.workspace, of_model + of_loss + of_update, repeats=count)
            losses[:, members] = own_losses

        self._run_parts(run, count)
        after = {name: kept[:, index] for index, name in enumerate(names)}
        return StepsTaken(losses, last_theta, after | {"next": theta})

    def _run_parts(self, run: Callable[[tuple[slice, Executable]], None], steps: int) -> None:
        parts = self._parts
        if parts[0][1].is_worth_sharing:  # If the parts are too few, the threads share each one.
            list(threads.map_batches(run, parts, self._part_bytes))
            return

        def work(start: int, stop: int) -> None:
            for part in parts[start:stop]:
                run(part)

        threads.split(work, len(parts), steps * self._step_seconds)

    def _executable(self, members: int) -> Executable:
        """One step of so many members."""
        _, y, offset, weights = self._rows
        network = self._network
        rows = self._batch_size
        loss = LossLayout(
            self._objective.loss.formula,
            (members if len(y) > 1 else 1, rows, y.shape[2]),
            (rows, offset.shape[1]),
            (rows, 1) if weights is not None or self.has_mini_batches else None,
            self._copies,
            self._head_outputs,
        )
        theta = (members * self._copies, self._theta_shape[1] // self._copies)
        shape = BatchShape("gradient", theta, (rows, network.num_inputs), 1 / network.norm, loss)
        key = (shape, self._rule, self._frozen is UNUSED, self.has_mini_batches)
        executables = self._batches.executables
        return executables.get(key) or executables.keep(key, self._link(shape, loss, members))

    def _link(self, shape: BatchShape, loss: LossLayout, members: int) -> Executable:
        constant, of_inputs, of_weights, workspace_doubles = self._batches.stages(shape)
        weights = self._theta_shape[1]
        update = _update_stage(self._rule, members, weights, self._frozen is not UNUSED)
        stages = [*constant, *of_inputs, *of_weights, update]
        strides = {Slot.SCHEDULE: 2, Slot.LOSSES: members}
        if not self.has_mini_batches:
            return Executable(stages, workspace_doubles, len(constant) + len(of_inputs), strides)
        strides[Slot.X] = math.prod(shape.X)
        strides[Slot.TARGETS] = math.prod(loss.targets)
        strides[Slot.OFFSETS] = self._batch_size * self._rows.offset.shape[1]
        strides[Slot.ROW_WEIGHTS] = self._batch_size
        return Executable(stages, workspace_doubles, len(constant), strides)


def _members_in_part(size: BatchSize, members: int, copies: int, rows: int) -> int:
    points = copies * rows
    wanted = max(members / _MOST_PARTS, _FEWEST_POINTS_IN_PART / points)
    filling_lanes = size.lanes // math.gcd(size.lanes, points)
    most = min(size.points // points, size.members // copies, members)
    return int(min(math.ceil(wanted / filling_lanes) * filling_lanes, most))


def _update_stage(rule: UpdateRule, members: int, weights: int, has_frozen: bool) -> Stage:
    arguments = (
        (Rule(rule.move), rule.options, Region(Slot.SCHEDULE, (2,))),
        Region(Slot.THETA, (members, weights)),
        Region(Slot.LAST_THETA, (members, weights)),
        Region(Slot.BY_WEIGHTS, (members, weights)),
        Region(Slot.MEMORY, (members, len(rule.memory_names), weights)),
        Region(Slot.FROZEN, (weights * has_frozen,)),
    )
    return Stage(_update, arguments, members, SECONDS_PER_UPDATE * members * weights)


@unfused_loop
def _update(packed: Any, addresses: int, start: int, stop: int) -> int:
    """It keeps the weights that it replaces, and clears the gradient for the next step."""
    rule, theta, last_theta, gradient, memory, frozen = unpack(packed, addresses)
    move, options, schedule = rule
    rate = schedule[0]
    step = schedule[1]
    for member in range(start, stop):
        for weight in range(len(frozen)):
            if frozen[weight]:
                gradient[member, weight] = 0.0
        for weight in range(theta.shape[1]):
            last_theta[member, weight] = theta[member, weight]
            given = (gradient[member, weight], memory[member, :, weight], rate, step, options)
            theta[member, weight] -= apply(move, given)
            gradient[member, weight] = 0.0
    return 0
