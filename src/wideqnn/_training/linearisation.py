"""The Gauss-Newton model of a loss around some weights.

With J the Jacobian and RᵀR the loss's Hessian by the values, let A = R·J. Near the weights the loss
is then ½‖u + A·move‖² plus a constant, where the residual u satisfies Rᵀu = ∂loss/∂values. For the
squared loss, A is the Jacobian and u is f − y.

All arrays have the members of an ensemble first, and stay on the model's device.
"""

from collections.abc import Iterator

import numpy as np

from wideqnn._arrays import Floats, namespace
from wideqnn._evaluate.cotangent import fixed
from wideqnn._models.copies import CopiesFunction
from wideqnn._models.function import Function
from wideqnn._training.losses import ConvexLoss, HessianRoot
from wideqnn._training.objective import Objective

_MOST_KEPT_DOUBLES = 1 << 29  # of the Jacobian, whatever the budget
_BLOCK_DOUBLES = 1 << 24  # in a block of a Jacobian that is not kept


def kept_doubles(function: Function) -> int:
    """How much of a Jacobian may be held at once. The rest of the budget is for the matrices."""
    return int(min(function.budget.bytes / 32, _MOST_KEPT_DOUBLES))


class Linearisation:
    """A and u at given weights. A is kept if it fits, and else computed again in blocks of rows.

    With `by_copy`, the function is a `CopiesFunction`, and the zeros in its Jacobian are skipped.
    Then only `pull_back` and `normal_product` are available.
    """

    def __init__(
        self, objective: Objective, theta: Floats, values: Floats, by_copy: bool = False
    ) -> None:
        assert isinstance(objective.loss, ConvexLoss)
        self._objective = objective
        self._rows = objective.rows_beside(theta)
        self._theta = theta
        self._by_copy = by_copy
        self._plain_root = objective.loss.hessian_root(values)
        weights = self._rows.weights
        self._row_scale = 1.0 if weights is None else np.sqrt(weights)
        self._root = HessianRoot(
            self._row_scale * self._plain_root.diagonal, self._plain_root.probabilities
        )
        self._row_doubles = theta.size * (1 if by_copy else values.shape[2])
        self._most_doubles = kept_doubles(objective.function)
        fits = self._row_doubles * values.shape[1] <= self._most_doubles
        self._kept = self._block(slice(None)) if fits else None

    def residual(self, values: Floats) -> Floats:
        """u for these values, with R held fixed, (S, rows·C)."""
        derivative = self._objective.loss.derivative(values, self._rows.y)
        return (self._row_scale * derivative / self._plain_root.diagonal).reshape(len(values), -1)

    def whole(self) -> Floats:
        """A, (S, rows·C, P)."""
        return self._block(slice(None)) if self._kept is None else self._kept

    def pull_back(self, residual: Floats) -> Floats:
        """Aᵀu, (S, P)."""
        if self._kept is not None and not self._by_copy:
            return (residual[:, None] @ self._kept)[:, 0]
        cotangent = self._root.transposed_times(residual.reshape(self._root.diagonal.shape))
        if self._kept is not None:
            return self._objective.without_frozen(_pull_back_by_copy(self._kept, cotangent))
        function = self._objective.function
        return self._objective.without_frozen(
            function.gradient(self._theta, self._rows.X, fixed(cotangent))[1]
        )

    def normal_product(self, move: Floats) -> Floats:
        """AᵀA·move, (S, P)."""
        product = np.zeros_like(move)
        for rows, block in self._blocks(_BLOCK_DOUBLES):
            if not self._by_copy:
                product += (transposed(block @ move[..., None]) @ block)[:, 0]
                continue
            change = block @ self._objective.without_frozen(move).reshape(*block.shape[:2], -1, 1)
            root = HessianRoot(*(part if part is None else part[:, rows] for part in self._root))  # type: ignore[arg-type]
            scaled = root.times(change.transpose(0, 2, 1, 3))[..., 0]
            product += self._objective.without_frozen(
                _pull_back_by_copy(block, root.transposed_times(scaled))
            )
        return product

    def weight_matrix(self) -> Floats:
        """AᵀA, (S, P, P)."""
        blocks = (transposed(block) for _, block in self._blocks(_BLOCK_DOUBLES))
        first = next(blocks)
        matrix = first @ transposed(first)
        for block in blocks:
            matrix += block @ transposed(block)
        return matrix

    def row_matrix(self) -> Floats:
        """AAᵀ, (S, rows·C, rows·C)."""
        if self._kept is not None:
            return self._kept @ transposed(self._kept)
        members, rows, outputs = self._root.diagonal.shape
        matrix = namespace(self._theta).empty((members, rows * outputs, rows * outputs))
        for left_rows, left in self._blocks(self._most_doubles):
            above = slice(left_rows.start * outputs, left_rows.stop * outputs)
            matrix[:, above, above] = left @ transposed(left)
            for right_rows, right in self._blocks(self._most_doubles, left_rows.stop):
                below = slice(right_rows.start * outputs, right_rows.stop * outputs)
                matrix[:, above, below] = left @ transposed(right)
                matrix[:, below, above] = transposed(matrix[:, above, below])
        return matrix

    def _blocks(self, doubles: int, first_row: int = 0) -> Iterator[tuple[slice, Floats]]:
        if self._kept is not None:
            yield slice(None), self._kept
            return
        size = max(min(doubles, self._most_doubles // 3) // self._row_doubles, 1)
        for start in range(first_row, len(self._rows.X), size):
            rows = slice(start, start + size)
            yield rows, self._block(rows)

    def _block(self, rows: slice) -> Floats:
        """These rows of A, (S, rows·C, P), or of each copy's Jacobian, (S, C, rows, P / C)."""
        function = self._objective.function
        X = self._rows.X[rows]
        if self._by_copy:
            assert isinstance(function, CopiesFunction)
            return function.jacobian_by_copy(self._theta, X)[1]
        block = self._root.times(function.jacobian(self._theta, X)[1], rows)
        return self._objective.without_frozen(block.reshape(len(block), -1, function.num_weights))


def transposed(matrices: Floats) -> Floats:
    return matrices.transpose(0, 2, 1)


def _pull_back_by_copy(jacobians: Floats, cotangent: Floats) -> Floats:
    return (transposed(cotangent).copy()[:, :, None] @ jacobians).reshape(len(jacobians), -1)
