"""Whole Hessians by the weights."""

import math

from wideqnn._arrays import Floats, namespace
from wideqnn._models.function import WEIGHTS, Direction, Function

_CHUNK_DOUBLES = 1 << 18


def hessians(function: Function, theta: Floats, X: Floats) -> Floats:
    """(S, n, C, P, P). The columns of one member's are computed together, as an ensemble."""
    xp = namespace(theta)
    size = function.num_weights
    shape = (len(theta), len(X), function.num_outputs, size, size)
    function.budget.check_memory(
        16.0 * math.prod(shape), f"The Hessian, of shape {shape},", "Use hessian_product"
    )
    result = xp.empty(shape)
    step = max(_CHUNK_DOUBLES // (math.prod(shape[1:4]) + size + 1), 1)
    for member in range(len(theta)):
        own = function.for_members(slice(member, member + 1))
        for first in range(0, size, step):
            columns = xp.arange(first, min(first + step, size))
            changes = (columns[:, None] == xp.arange(size)).astype(float)
            slope = own.along([Direction(WEIGHTS, changes)])
            jacobian = slope.jacobian(theta[member : member + 1].repeat(len(columns), axis=0), X)[1]
            result[member, :, :, first : first + step] = jacobian.transpose(1, 2, 0, 3)
    result = result + result.transpose(0, 1, 2, 4, 3)
    result /= 2
    return result
