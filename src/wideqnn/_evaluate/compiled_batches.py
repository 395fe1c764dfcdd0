"""Batches on the CPU. Each shape of batch is compiled to an executable, once."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._backends.cpu.arguments import Region
from wideqnn._backends.cpu.backend import CpuBackend
from wideqnn._backends.cpu.dense_small import SmallDenseExecutor
from wideqnn._backends.cpu.executable import (
    UNUSED,
    Allocator,
    Executable,
    Executables,
    PythonStage,
    Slot,
    Stage,
    filling,
)
from wideqnn._backends.cpu.formulas import pull_back_stage
from wideqnn._backends.cpu.lanes import block_width
from wideqnn._backends.cpu.pauli import TapeExecutor
from wideqnn._backends.cpu.sums import sum_stages
from wideqnn._backends.cpu.tables import table_in
from wideqnn._backends.cpu.vector import LANES
from wideqnn._backends.protocol import Batch, Executor, Table
from wideqnn._evaluate.batches import EVERYTHING, Execute, Kind, Results, Span
from wideqnn._evaluate.cotangent import Cotangent, FixedCotangent, RowLoss
from wideqnn._evaluate.head_stages import head_stages
from wideqnn._evaluate.layout import BufferLayout
from wideqnn._evaluate.loss_stage import LossLayout, loss_stage

_COMPILED_EXECUTORS = (TapeExecutor, SmallDenseExecutor)


class BatchShape(NamedTuple):
    """All that an executable depends on, besides the plan."""

    kind: Kind
    theta: tuple[int, ...]
    X: tuple[int, ...]
    scale: float
    # A gradient's is a named loss, the shape of a fixed array, or None for a function in Python.
    cotangent: LossLayout | tuple[int, ...] | None = None
    replaces_executors: bool = False


class BatchStages(NamedTuple):
    """A batch's stages in order, grouped by what their results vary with."""

    constant: list[Stage]
    of_inputs: list[Stage]
    of_weights: list[Stage | PythonStage]
    workspace_doubles: int


class _Callbacks(NamedTuple):
    """What the stages in Python need of a call."""

    cotangent: Any
    execute: Any
    span: Span


class CompiledBatches:
    """A `BatchRunner`."""

    def __init__(
        self,
        layout: BufferLayout,
        executors: Sequence[Executor],
        num_outputs: int,
        backend: CpuBackend,
    ) -> None:
        self._layout = layout
        self._executors = executors
        self._outputs = num_outputs
        self._tables = backend.table_filler(layout.program.factors)
        self._value_sums = layout.value_sums()
        self.executables = Executables()
        self.workspace = backend.workspace
        self.needs_python = not all(isinstance(each, _COMPILED_EXECUTORS) for each in executors)

    def run(
        self,
        kind: Kind,
        theta: Floats,
        X: Floats,
        scale: float,
        results: Results,
        cotangent: Cotangent | None,
        execute: Execute | None,
        span: Span,
    ) -> None:
        layout: LossLayout | tuple[int, ...] | None = None
        of_loss: tuple[Floats, ...] = (UNUSED, UNUSED, UNUSED, UNUSED)
        if isinstance(cotangent, RowLoss):
            loss = cotangent if span is EVERYTHING else cotangent.part(*span)
            layout, of_loss = _loss_arguments(loss, np.empty(len(theta)))
        elif isinstance(cotangent, FixedCotangent):
            of_loss = (cotangent.array[span], UNUSED, UNUSED, UNUSED)
            layout = of_loss[0].shape
        shape = BatchShape(kind, theta.shape, X.shape, scale, layout, execute is not None)
        executable = self.executable(shape)
        callbacks = None if executable.is_compiled else _Callbacks(cotangent, execute, span)
        executable.run(self.workspace, (theta, X, *results, *of_loss), callbacks)

    def loss_and_gradient(
        self, theta: Floats, X: Floats, loss: RowLoss, scale: float
    ) -> tuple[Floats, Floats]:
        """For a call of one batch, whose stages need no Python."""
        losses = np.empty(len(theta))
        values = np.zeros(len(theta) * len(X) * self._outputs)
        gradient = np.zeros(theta.shape)
        layout, of_loss = _loss_arguments(loss, losses)
        executable = self.executable(BatchShape("gradient", theta.shape, X.shape, scale, layout))
        executable.run(self.workspace, (theta, X, values, gradient, UNUSED, *of_loss))
        return losses, gradient

    def executable(self, shape: BatchShape) -> Executable:
        return self.executables.get(shape) or self.executables.keep(shape, self._link(shape))

    def _link(self, shape: BatchShape) -> Executable:
        constant, of_inputs, of_weights, doubles = self.stages(shape)
        return Executable([*constant, *of_inputs, *of_weights], doubles)

    def stages(self, shape: BatchShape) -> BatchStages:
        """From angles to factors, from those to each tile's rows, and from those to sums."""
        workspace = Allocator(Slot.WORKSPACE)
        members, rows = shape.theta[0], shape.X[0]
        derivatives = shape.kind != "values"
        batch, clearing = _new_batch(members, rows, self._layout.height(derivatives), workspace)
        derived = self._tables.mixed.num_derived * derivatives
        partials = workspace.region(2, derived, batch.points)
        theta, X = Region(Slot.THETA, shape.theta), Region(Slot.X, shape.X)
        factors = self._tables.stages(theta, X, partials, workspace, workspace)

        stages: list[Stage | PythonStage] = [*factors.of_weights]
        for executor in [None] if shape.replaces_executors else self._executors:
            if isinstance(executor, _COMPILED_EXECUTORS):
                stages.append(executor.stage(batch, factors.table, derivatives))
            else:
                stages.append(_executing_in_python(executor, batch, factors.table, derivatives))
        values = Region(Slot.VALUES, (batch.points, self._outputs))
        stages += sum_stages(self._value_sums, batch, values, shape.scale)
        if derivatives:
            stages += self._derivative_stages(shape, batch, partials, workspace)
        return BatchStages(
            clearing + factors.constant, factors.of_inputs, stages, workspace.doubles
        )

    def _derivative_stages(
        self, shape: BatchShape, batch: Batch, partials: Region, workspace: Allocator
    ) -> list[Stage | PythonStage]:
        weights = shape.theta[1] if shape.kind == "gradient" else self._layout.program.num_weights
        inputs = shape.X[1] * self._layout.program.by_inputs
        is_gradient = shape.kind == "gradient"
        if is_gradient:
            cotangent, stages = self._cotangent(shape, batch, workspace)
            outputs = 1
            by_weights = Region(Slot.BY_WEIGHTS, (batch.members, 1, weights))
            by_inputs = Region(Slot.BY_INPUTS, (batch.inputs, 1, inputs))
        else:
            cotangent, stages = None, []
            outputs = self._outputs
            by_weights = Region(Slot.BY_WEIGHTS, (batch.points, outputs, weights))
            by_inputs = Region(Slot.BY_INPUTS, (batch.points, outputs, inputs))
        direct, mixed = self._layout.derivative_sums(each_output=outputs > 1)
        matrix = by_weights.reshape(by_weights.shape[0], outputs * weights)
        stages += sum_stages(direct, batch, matrix, shape.scale, cotangent, is_gradient)
        if not len(mixed.targets):
            return stages
        formula = self._tables.mixed
        adjoints = workspace.region(batch.points, outputs, formula.num_rows)
        matrix = adjoints.reshape(batch.points, outputs * formula.num_rows)
        rows = batch.inputs if is_gradient else None
        return [
            *stages,
            filling(adjoints.ravel(), 0.0, 0, math.prod(adjoints.shape)),
            *sum_stages(mixed, batch, matrix, shape.scale, cotangent),
            pull_back_stage(formula, partials, adjoints, (by_weights, by_inputs), rows),
        ]

    def _cotangent(
        self, shape: BatchShape, batch: Batch, workspace: Allocator
    ) -> tuple[Region | None, list[Stage | PythonStage]]:
        """Where it is, as [point, output], and the stages that put it there."""
        values = Region(Slot.VALUES, (batch.members, batch.inputs, self._outputs))
        if isinstance(shape.cotangent, LossLayout):
            cotangent = workspace.region(batch.points, self._outputs)
            loss = shape.cotangent
            if loss.head_outputs:
                return cotangent, [*head_stages(loss, shape.theta[1], values, cotangent, workspace)]
            return cotangent, [loss_stage(loss, values, cotangent)]
        if shape.cotangent is not None:
            assert math.prod(shape.cotangent) == math.prod(values.shape)
            return Region(Slot.TARGETS, (batch.points, self._outputs)), []
        cotangent = workspace.region(batch.points, self._outputs)

        def ask(arrays: Sequence[Floats], callbacks: _Callbacks) -> None:
            answer = callbacks.cotangent(values.of(arrays), *callbacks.span)
            cotangent.of(arrays)[...] = answer.reshape(cotangent.shape)

        return cotangent, [ask]


def _loss_arguments(loss: RowLoss, losses: Floats) -> tuple[LossLayout, tuple[Floats, ...]]:
    """The loss's layout, and the arrays from `Slot.TARGETS` to `Slot.LOSSES`."""
    y, offset, weights = loss.y, loss.offset, loss.weights
    offset, offset_shape = (UNUSED, None) if offset is None else (offset, offset.shape)
    weights, weights_shape = (UNUSED, None) if weights is None else (weights, weights.shape)
    layout = LossLayout(loss.formula, y.shape, offset_shape, weights_shape)
    return layout, (y, offset, weights, losses)


def _new_batch(
    members: int, rows: int, height: int, workspace: Allocator
) -> tuple[Batch, list[Stage]]:
    """Idle lanes, and the lanes past a narrow row, are read and weighted by zero, so a stage clears them."""
    points = members * rows
    width = block_width(points)
    size = -(-points // width) * width * height
    batch = Batch(workspace.region(size + LANES), members, rows, width, height)
    start = size - (width * height if points % width else 0)
    return batch, [filling(batch.buffer, 0.0, start, size + LANES)] if points % LANES else []


def _executing_in_python(
    executor: Executor | None, batch: Any, table: Table, derivatives: bool
) -> PythonStage:
    """A stage for this executor, or else for the call's own `execute`."""

    def execute(arrays: Sequence[Floats], callbacks: _Callbacks) -> None:
        given = (Batch(batch.buffer.of(arrays), *batch[1:]), table_in(table, arrays), derivatives)
        if executor is None:
            callbacks.execute(*given, callbacks.span)
        else:
            executor.run(*given)

    return execute
