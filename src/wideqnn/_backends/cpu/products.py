"""Products that leave BLAS's own threads asleep, for loops that take turns with the engine."""

import numpy as np

from wideqnn._arrays import Floats, on_host
from wideqnn._backends import threads
from wideqnn._backends.cpu.costs import SECONDS_PER_MATRIX_PRODUCT

_SIDE = 256


def inner_products(left: Floats, right: Floats) -> Floats:
    """(S, n, m) from (S, n, P) and (S, m, P). If they are one array, half is computed."""
    if not isinstance(left, np.ndarray):
        return on_host(left @ right.transpose(0, 2, 1))
    result = np.empty((len(left), left.shape[1], right.shape[1]))
    squares = [
        (slice(i, i + _SIDE), slice(j, j + _SIDE))
        for i in range(0, left.shape[1], _SIDE)
        for j in range(i if left is right else 0, right.shape[1], _SIDE)
    ]
    parts = min(len(left), 8)

    def work(start: int, stop: int) -> None:
        for square, part in (divmod(index, parts) for index in range(start, stop)):
            rows, columns = squares[square]
            members = slice(part, None, parts)
            block = left[members, rows] @ right[members, columns].transpose(0, 2, 1)
            result[members, rows, columns] = block
            if left is right and rows != columns:
                result[members, columns, rows] = block.transpose(0, 2, 1)

    with threads.serial_blas():
        threads.split(
            work, len(squares) * parts, SECONDS_PER_MATRIX_PRODUCT * result.size * left.shape[2]
        )
    return result
