"""A model's derivatives of any order, as one operation that a framework can differentiate.

Write D for the mixed derivative of the values along some directions, or for the values themselves if
there are none. A request gives D, or the gradient of Σ cotangent·D. The derivatives of both are again
requests, with a direction more or another one, so the two rules here serve any nesting of both modes.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from wideqnn._arrays import Floats, namespace
from wideqnn._errors import InputError
from wideqnn._evaluate.batches import Kind
from wideqnn._models.function import INPUTS, WEIGHTS, Direction, Function
from wideqnn._models.network_function import NetworkFunction

_MOST_KEPT_DOUBLES = 1 << 23
_MOST_KEPT_OUTPUTS = 4
# It takes a request and its operands, and gives the results in a way that the framework records.
Apply = Callable[..., Sequence[Any]]


@dataclass(frozen=True)
class Request:
    """Its operands are theta (S, P), X (n, d), the directions and, for a gradient, the cotangent.

    A direction is shaped like the argument that it changes, and the cotangent is (S, n, C).

    | kind       | results                                                   |
    |------------|-----------------------------------------------------------|
    | "values"   | D, (S, n, C)                                              |
    | "gradient" | a gradient for each argument in `by`, shaped like it      |
    | "jacobian" | D, and a Jacobian (S, n, C, P or d) for each one in `by`  |
    """

    function: Function
    kind: Kind = "values"
    along: tuple[int, ...] = ()  # the argument that each direction changes: WEIGHTS or INPUTS
    by: tuple[int, ...] = ()

    def __call__(self, *operands: Floats) -> list[Floats]:
        """The results, for arrays of float64 from NumPy or on the function's device.

        JAX's caches hold only callable objects weakly, so any other would keep the model alive.
        """
        theta, X = operands[:2]
        if not (_are_finite(theta) and _are_finite(X)):
            raise InputError("theta or X holds NaN or infinite values.")
        try:
            return self._results(theta, X, operands)
        except InputError:
            if all(map(_are_finite, operands[2:])):
                raise
        # A loss that has overflowed gives NaN, as it does in the framework's own operations.
        shapes = self.result_shapes(len(theta), len(X))
        return [namespace(theta).zeros(shape) + np.nan for shape in shapes]

    def _results(self, theta: Floats, X: Floats, operands: Sequence[Floats]) -> list[Floats]:
        function = self.function
        if self.along:
            function = function.along(self._directions(operands))
        if self.kind == "values":
            return [function.values(theta, X)]
        if self.kind == "jacobian":
            values, *jacobians = function.jacobians(theta, X, INPUTS in self.by)
            return [values, *(jacobians[argument] for argument in self.by)]
        gradients = function.pull_back(theta, X, operands[-1], INPUTS in self.by)
        return [gradients[argument] for argument in self.by]

    def result_shapes(self, members: int, rows: int) -> list[tuple[int, ...]]:
        values = (members, rows, self.function.num_outputs)
        arguments = (members, self.function.num_weights), (rows, self.function.num_inputs)
        if self.kind == "gradient":
            return [arguments[argument] for argument in self.by]
        return [values, *((*values, arguments[argument][1]) for argument in self.by)]

    def keeps_jacobian(self, points: int, by_inputs: bool) -> bool:
        """Whether to find the Jacobian with the values, which spares the next pass a second run."""
        function = self.function
        size = points * function.num_outputs * (function.num_weights + function.num_inputs)
        return (
            self.kind != "gradient"
            and isinstance(function, NetworkFunction)
            and function.num_outputs <= _MOST_KEPT_OUTPUTS
            and size <= min(_MOST_KEPT_DOUBLES, function.budget.bytes / 8)
            and (
                function.num_outputs == 1
                or function.computation.prefers_jacobian(points, by_inputs)
            )
        )

    def push_forward(
        self,
        apply: Apply,
        operands: Sequence[Any],
        tangents: Sequence[Any],
        add: Callable[[Any, Any], Any] = operator.add,
    ) -> list[Any]:
        """The change of each result. A tangent of None is zero, but not all may be."""
        directions = self._directions(operands)
        terms = []
        for place, tangent in enumerate(tangents):
            if tangent is None:
                continue
            if place in (WEIGHTS, INPUTS):
                further = [*directions, Direction(place, tangent)]
                cotangent = operands[-1] if self.kind == "gradient" else None
                terms.append(self._ask(apply, operands, further, cotangent, self.by))
            else:  # The results are linear in every other operand.
                terms.append(apply(self, *operands[:place], tangent, *operands[place + 1 :]))
        return [reduce(add, of_result) for of_result in zip(*terms, strict=True)]

    def pull_back(
        self,
        apply: Apply,
        operands: Sequence[Any],
        cotangents: Sequence[Any],
        needed: Sequence[bool],
    ) -> list[Any]:
        """The gradient by each operand that is needed, from the results' cotangents. None is zero."""
        own = self._directions(operands)
        # Each product of a result with its cotangent is Σ factors·D along certain directions.
        if self.kind == "gradient":
            given = zip(self.by, cotangents, strict=True)
            products = [
                (operands[-1], [*own, Direction(argument, cotangent)])
                for argument, cotangent in given
                if cotangent is not None
            ]
        else:
            products = [(cotangent, own) for cotangent in cotangents if cotangent is not None]
        terms: list[list[Any]] = [[] for _ in operands]
        by = tuple(argument for argument in (WEIGHTS, INPUTS) if needed[argument])
        for factors, directions in products:
            gradients = self._ask(apply, operands, directions, factors, by) if by else []
            for argument, gradient in zip(by, gradients, strict=True):
                terms[argument].append(gradient)
            for index, argument in enumerate(self.along):
                if needed[2 + index]:
                    others = directions[:index] + directions[index + 1 :]
                    terms[2 + index] += self._ask(apply, operands, others, factors, (argument,))
            if self.kind == "gradient" and needed[-1]:
                terms[-1] += self._ask(apply, operands, directions, None, ())
        return [reduce(operator.add, each) if each else None for each in terms]

    def _directions(self, operands: Sequence[Any]) -> list[Direction]:
        return list(map(Direction, self.along, operands[2:]))

    def _ask(
        self,
        apply: Apply,
        operands: Sequence[Any],
        directions: Sequence[Direction],
        cotangent: Any,
        by: tuple[int, ...],
    ) -> Sequence[Any]:
        """D along other directions at the same theta and X or, given a cotangent, its gradients."""
        along = tuple(direction.argument for direction in directions)
        given = [*operands[:2], *(direction.change for direction in directions)]
        if cotangent is None:
            return apply(Request(self.function, "values", along), *given)
        return apply(Request(self.function, "gradient", along, by), *given, cotangent)

    def mapped(
        self, xp: Any, apply: Apply, operands: Sequence[Any], axes: Sequence[int | None]
    ) -> list[Any] | None:
        """The results over one more axis of some operands, which comes first in each result.

        The axis becomes more members or more rows of one request. If it can be neither, this gives
        None. `xp` has the framework's `moveaxis` and `broadcast_to`.
        """
        # Of each operand and each result: the place of the members' axis, and that of the rows'.
        of_argument = (0, None), (None, 0)
        of_operands: list[Any] = [*of_argument, *(of_argument[each] for each in self.along)]
        of_results: list[Any] = [(0, 1)] * (1 + len(self.by))
        if self.kind == "gradient":
            of_operands.append((0, 1))
            of_results = [of_argument[each] for each in self.by]
        moved = {
            place: xp.moveaxis(operands[place], axis, 0)
            for place, axis in enumerate(axes)
            if axis is not None
        }
        size = next(iter(moved.values())).shape[0]
        must_grow = [*(of_operands[place] for place in moved), *of_results]
        for argument in (INPUTS, WEIGHTS):
            if any(places[argument] is None for places in must_grow):
                continue
            folded = list(operands)
            for place, places in enumerate(of_operands):
                if (axis := places[argument]) is not None:
                    array = moved.get(place)
                    if array is None:
                        array = xp.broadcast_to(operands[place], (size, *operands[place].shape))
                    folded[place] = _folded(xp, array, axis)
            length = moved.get(argument, operands[argument]).shape[-2]
            return [
                _unfolded(xp, result, places[argument], size, length)
                for result, places in zip(apply(self, *folded), of_results, strict=True)
            ]
        return None


def _are_finite(array: Floats) -> bool:
    is_finite = np.isfinite(array)
    if isinstance(is_finite, np.ndarray):
        return np.count_nonzero(is_finite) == array.size  # It is quicker than `all`.
    return bool(is_finite.all())


def _folded(xp: Any, array: Any, axis: int) -> Any:
    """The array's first axis, joined to this one of the others."""
    size, *shape = array.shape
    shape[axis] *= size
    return xp.moveaxis(array, 0, axis).reshape(shape)


def _unfolded(xp: Any, array: Any, axis: int, size: int, length: int) -> Any:
    shape = (*array.shape[:axis], size, length, *array.shape[axis + 1 :])
    return xp.moveaxis(array.reshape(shape), axis, 0)
