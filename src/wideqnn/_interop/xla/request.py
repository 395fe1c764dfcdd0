"""What JAX asks of a model in one call."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._errors import InputError
from wideqnn._evaluate.batches import Kind
from wideqnn._models.function import Function


@dataclass(frozen=True)
class Request:
    """Its arguments are theta (S, P) and X (n, d) and, for a gradient, the cotangent (S, n, C)."""

    function: Function
    kind: Kind
    by_inputs: bool = False

    def result_shapes(self, members: int, rows: int) -> list[tuple[int, ...]]:
        """Derivatives by the inputs are empty unless they are asked for."""
        values = (members, rows, self.function.num_outputs)
        weights = self.function.num_weights
        inputs = self.function.num_inputs * self.by_inputs
        if self.kind == "values":
            return [values]
        if self.kind == "jacobian":
            return [values, (*values, weights), (*values, inputs)]
        return [(members, weights), (rows, inputs)]

    def __call__(self, *arrays: Floats) -> Sequence[Floats]:
        """The results, by way of Python.

        JAX's caches hold only callable objects weakly, so any other would keep the model alive.
        """
        if not all(np.isfinite(array).all() for array in arrays[:2]):
            raise InputError("theta or X holds NaN or infinite values.")
        function: Any = self.function
        if self.kind == "values":
            return [function.values(*arrays)]
        method = function.jacobians if self.kind == "jacobian" else function.pull_back
        return method(*arrays, by_inputs=self.by_inputs)
