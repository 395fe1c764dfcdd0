"""Products of Jacobians, which are computed a block of rows at a time."""

import numpy as np

from wideqnn._arrays import Floats, namespace
from wideqnn._backends.cpu.products import inner_products
from wideqnn._models.function import INPUTS, Direction, Function

_BLOCK_DOUBLES = 1 << 25


def _rows_per_block(function: Function, members: int) -> int:
    doubles = min(_BLOCK_DOUBLES, int(function.budget.bytes / 32))
    return max(doubles // (members * function.num_outputs * function.num_weights + 1), 1)


def empirical_ntk(function: Function, theta: Floats, X: Floats, X2: Floats | None) -> Floats:
    """The kernel (S, n·C, n2·C). Without X2 it is symmetric, and half of it is computed."""
    other = X if X2 is None else X2
    outputs = function.num_outputs
    shape = (len(theta), len(X) * outputs, len(other) * outputs)
    function.budget.check_memory(8.0 * np.prod(shape, dtype=float), "The kernel")
    kernel = np.empty(shape)
    step = _rows_per_block(function, 1)
    together = max(step // max(len(X), len(other), 1), 1)

    def jacobian(members: slice, rows: Floats) -> Floats:
        place = function.device.place
        block = function.for_members(members).jacobian(place(theta[members]), place(rows))[1]
        return block.reshape(len(block), len(rows) * outputs, function.num_weights)

    for first in range(0, len(theta), together):
        members = slice(first, first + together)
        for i in range(0, len(X), step):
            left = jacobian(members, X[i : i + step])
            rows = slice(i * outputs, (i + step) * outputs)
            for j in range(i if X2 is None else 0, len(other), step):
                right = left if X2 is None and j == i else jacobian(members, other[j : j + step])
                columns = slice(j * outputs, (j + step) * outputs)
                kernel[members, rows, columns] = inner_products(left, right)
                if X2 is None and j > i:
                    kernel[members, columns, rows] = kernel[members, rows, columns].swapaxes(1, 2)
    return kernel


def push_forward(function: Function, theta: Floats, X: Floats, direction: Direction) -> Floats:
    """The Jacobian times a direction, as (S, n, C)."""
    argument, change = direction
    product = namespace(theta).empty((len(theta), len(X), function.num_outputs))
    step = _rows_per_block(function, len(theta))
    for start in range(0, len(X), step):
        rows = slice(start, start + step)
        jacobian = function.jacobians(theta, X[rows], argument == INPUTS)[1 + argument]
        factors = change[rows, :, None] if argument == INPUTS else change[:, None, :, None]
        product[:, rows] = (jacobian @ factors)[..., 0]
    return product
