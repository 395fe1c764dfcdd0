"""A named loss and its derivative, as a stage of an executable."""

import math
from typing import Any, NamedTuple

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._backends.cpu.arguments import Region, Rule, apply, unpack
from wideqnn._backends.cpu.costs import SECONDS_PER_LOSS_TERM
from wideqnn._backends.cpu.executable import Slot, Stage, unfused_loop
from wideqnn._evaluate.cotangent import LossFormula
from wideqnn._jit import inlined

_ZERO = np.zeros(1)
_ONE = np.ones(1)


class LossLayout(NamedTuple):
    """What an executable must know of a `RowLoss`."""

    formula: LossFormula
    # The shapes of its arrays, or None for one that it lacks.
    targets: tuple[int, ...]
    offset: tuple[int, ...] | None
    weights: tuple[int, ...] | None
    copies: int = 1  # So many members in a row are the outputs of one model.
    head_outputs: int = 0  # If there are any, the loss is that of a `Head` on the values.


def loss_stage(layout: LossLayout, values: Region, cotangent: Region) -> Stage:
    """It fills `cotangent`, which is laid out as the values are, and the slot of the losses."""
    formula, targets, offset, weights, copies, _ = layout
    members, rows, outputs = values.shape
    models = members // copies
    steps = (outputs, 1) if copies == 1 else (1, rows)  # between rows, and between outputs
    outputs *= copies
    assert targets in ((1, rows, outputs), (models, rows, outputs), (1, rows, 0))
    assert offset in (None, (rows, outputs))
    assert weights in (None, (rows, 1))
    # An array that is missing stands as one number, with a step of zero.
    given = (
        (Region(Slot.TARGETS, (math.prod(targets),)), 1) if targets[2] else (_ZERO, 0),
        (Region(Slot.OFFSETS, (rows * outputs,)), 1) if offset else (_ZERO, 0),
        (Region(Slot.ROW_WEIGHTS, (rows,)), 1) if weights else (_ONE, 0),
    )
    rules = (Rule(formula.term), Rule(formula.slope), formula.takes_log_softmax)
    sizes = (rows, outputs, *steps, rows * outputs * (targets[0] > 1))
    results = (cotangent.ravel(), Region(Slot.LOSSES, (models,)))
    seconds = SECONDS_PER_LOSS_TERM * models * rows * outputs
    return Stage(_apply_loss, (rules, sizes, values.ravel(), given, results), models, seconds)


@unfused_loop
def _apply_loss(packed: Any, addresses: int, start: int, stop: int) -> int:
    rules, sizes, values, given, (cotangent, losses) = unpack(packed, addresses)
    term, slope, takes_log_softmax = rules
    rows, outputs, row_step, output_step, targets_per_model = sizes
    (targets, target_step), (offsets, offset_step), (weights, weight_step) = given
    for model in range(start, stop):
        own_values = values[model * rows * outputs :]
        own_targets = targets[model * targets_per_model :]
        f = cotangent[model * rows * outputs :]  # Its slope replaces each value in the end.
        for output in range(outputs):
            for row in range(rows):
                place = np.uint64(row * row_step + output * output_step)
                offset = offsets[np.uint64((row * outputs + output) * offset_step)]
                f[place] = own_values[place] + offset
        for row in range(rows if takes_log_softmax else 0):
            _take_log_softmax(f[row * row_step :], outputs, output_step)
        loss = 0.0
        for output in range(outputs):
            for row in range(rows):
                place = np.uint64(row * row_step + output * output_step)
                y = own_targets[np.uint64((row * outputs + output) * target_step)]
                weight = weights[np.uint64(row * weight_step)]
                loss += weight * apply(term, (f[place], y))
                f[place] = weight * apply(slope, (f[place], y))
        losses[model] = loss
    return 0


@inlined
def _take_log_softmax(numbers: Floats, count: int, step: int) -> None:
    largest = -math.inf
    for index in range(count):
        largest = max(largest, numbers[index * step])
    total = 0.0
    for index in range(count):
        numbers[index * step] -= largest
        total += math.exp(numbers[index * step])
    for index in range(count):
        numbers[index * step] -= math.log(total)
