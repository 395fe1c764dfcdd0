"""A named loss and its derivative, as a stage of an executable."""

import math
from typing import Any, NamedTuple

import numpy as np

from wideqnn._backends.cpu.arguments import Region, Rule, apply, unpack
from wideqnn._backends.cpu.costs import SECONDS_PER_LOSS_TERM
from wideqnn._backends.cpu.executable import Slot, Stage, unfused_loop
from wideqnn._evaluate.cotangent import LossFormula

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


def loss_stage(layout: LossLayout, values: Region, cotangent: Region) -> Stage:
    """It fills `cotangent`, which is laid out as the values are, and the slot of the losses."""
    formula, targets, offset, weights, copies = layout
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
        loss = 0.0
        for row in range(rows):
            # The row's cotangent first holds what the formula takes for f.
            line = cotangent[model * rows * outputs + row * row_step :]
            own_values = values[model * rows * outputs + row * row_step :]
            largest = -math.inf
            for output in range(outputs):
                offset = offsets[(row * outputs + output) * offset_step]
                line[output * output_step] = own_values[output * output_step] + offset
                largest = max(largest, line[output * output_step])
            if takes_log_softmax:
                total = 0.0
                for output in range(outputs):
                    total += math.exp(line[output * output_step] - largest)
                for output in range(outputs):
                    line[output * output_step] -= largest
                    line[output * output_step] -= math.log(total)
            weight = weights[row * weight_step]
            for output in range(outputs):
                f = line[output * output_step]
                y = targets[model * targets_per_model + (row * outputs + output) * target_step]
                loss += weight * apply(term, (f, y))
                line[output * output_step] = weight * apply(slope, (f, y))
        losses[model] = loss
    return 0
