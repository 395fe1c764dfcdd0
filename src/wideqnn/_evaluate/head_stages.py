"""A named loss of a `Head`'s outputs, as stages of an executable.

The head's matrix and bias are the last of each member's weights. The offsets belong to the values
that go into the head, which are called its features.
"""

from typing import Any

from wideqnn._backends.cpu.arguments import Region, unpack
from wideqnn._backends.cpu.costs import SECONDS_PER_LOSS_TERM
from wideqnn._backends.cpu.executable import Allocator, Loop, Slot, Stage
from wideqnn._evaluate.loss_stage import LossLayout, loss_stage


def head_stages(
    loss: LossLayout, weights: int, features: Region, cotangent: Region, workspace: Allocator
) -> list[Stage]:
    """They fill the features' `cotangent`, the losses, and the gradient by the head's own weights."""
    members, rows, count = features.shape
    outputs = workspace.region(members, rows, loss.head_outputs)
    by_outputs = workspace.region(*outputs.shape)
    first = weights - loss.head_outputs * (count + 1)
    head = (Region(Slot.THETA, (members, weights)), first, features)
    offsets = Region(Slot.OFFSETS, (rows, count))
    results = (cotangent.reshape(*features.shape), Region(Slot.BY_WEIGHTS, (members, weights)))
    seconds = SECONDS_PER_LOSS_TERM * members * rows * loss.head_outputs * count
    return [
        Stage(_apply_head, (head, offsets, outputs), members, seconds),
        loss_stage(loss._replace(offset=None), outputs, by_outputs),
        Stage(_pull_back_head, (head, offsets, by_outputs, results), members, seconds),
    ]


@Loop
def _apply_head(packed: Any, addresses: int, start: int, stop: int) -> int:
    (theta, first, features), offsets, outputs = unpack(packed, addresses)
    _, rows, count = features.shape
    first_bias = first + outputs.shape[2] * count
    for member in range(start, stop):
        for row in range(rows):
            for output in range(outputs.shape[2]):
                total = theta[member, first_bias + output]
                for feature in range(count):
                    value = features[member, row, feature] + offsets[row, feature]
                    total += theta[member, first + output * count + feature] * value
                outputs[member, row, output] = total
    return 0


@Loop
def _pull_back_head(packed: Any, addresses: int, start: int, stop: int) -> int:
    (theta, first, features), offsets, by_outputs, results = unpack(packed, addresses)
    cotangent, gradient = results
    _, rows, count = features.shape
    first_bias = first + by_outputs.shape[2] * count
    for member in range(start, stop):
        for row in range(rows):
            for feature in range(count):
                cotangent[member, row, feature] = 0.0
            for output in range(by_outputs.shape[2]):
                slope = by_outputs[member, row, output]
                gradient[member, first_bias + output] += slope
                for feature in range(count):
                    entry = first + output * count + feature
                    value = features[member, row, feature] + offsets[row, feature]
                    gradient[member, entry] += slope * value
                    cotangent[member, row, feature] += slope * theta[member, entry]
    return 0
