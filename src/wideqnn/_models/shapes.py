"""The step between the arrays that users give and get, and the fixed shapes used inside."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from wideqnn._arrays import Floats
from wideqnn._checks import column_names, column_order, in_order, real_array, real_gpu_array
from wideqnn._errors import InputError
from wideqnn._gpu_arrays import converter_to


def _unchanged(array: Floats) -> Floats:
    return array


class Shapes(NamedTuple):
    """A model's sizes. The `read_` methods validate an argument and give it its fixed shape."""

    num_weights: int
    input_names: tuple[Any, ...]
    num_outputs: int
    has_output_axis: bool  # whether users see an axis for the outputs, even if there is only one
    # They differ for a call whose arrays are on the GPU.
    read_array: Callable[[Any, str], Floats] = real_array
    export: Callable[[Floats], Any] = _unchanged

    def on_gpu(self, example: object, place: Callable[[Floats], Floats]) -> "Shapes":
        """The shapes that read arguments onto the GPU, and give results in the example's framework."""
        reader = partial(real_gpu_array, place=place)
        return self._replace(read_array=reader, export=converter_to(example))

    def of_values(self, rows: int) -> tuple[int, ...]:
        """The shape in which users get one model's values."""
        return (rows, self.num_outputs) if self.has_output_axis else (rows,)

    def of_kernel(self, X: Floats, X2: Floats | None) -> tuple[int, ...]:
        """The shape in which users get one model's kernel."""
        return (*self.of_values(len(X)), *self.of_values(len(X if X2 is None else X2)))

    def named_like(self, X: object) -> "Shapes":
        """The shapes with which to read further rows of a call whose first rows are X.

        If X is a data frame that is read by position, further frames are matched to its columns.
        """
        columns = column_names(X)
        if len(columns) != len(self.input_names) or column_order(columns, self.input_names):
            return self
        return self._replace(input_names=tuple(columns))

    def for_user(self, array: Floats, single: bool) -> Floats:
        """An array (S, n, C, …) without the axes that the caller did not ask for."""
        array = array if self.has_output_axis else array[:, :, 0]
        return self.export(array[0] if single else array)

    def read_weights(self, theta: ArrayLike) -> tuple[Floats, bool]:
        """theta as (S, P), and whether it was a single model's."""
        weights = self.read_array(theta, "theta")
        count = self.num_weights
        if weights.ndim not in (1, 2) or weights.shape[-1] != count:
            raise InputError(
                f"theta has shape {weights.shape}, but the model has {count} weights. "
                f"Give ({count},) for one model or (S, {count}) for an ensemble."
            )
        return (weights[None], True) if weights.ndim == 1 else (weights, False)

    def read_inputs(self, X: ArrayLike | None, name: str = "X") -> Floats:
        """X as (n, d). For a model with no inputs, None counts as one row."""
        count = len(self.input_names)
        if X is None:
            if count:
                raise InputError(f"{name} is missing, but the model has {count} inputs.")
            return self.read_array(np.empty((1, 0)), name)
        rows = self.read_array(X if type(X) is np.ndarray else in_order(X, self.input_names), name)
        if rows.ndim != 2 or rows.shape[1] != count:
            one_row = " For one row, pass x[None, :]." if rows.shape == (count,) else ""
            raise InputError(
                f"{name} has shape {rows.shape}, but the model has {count} inputs, so it "
                f"must have shape (rows, {count}).{one_row}"
            )
        return rows

    def read_input_pair(
        self, X: ArrayLike | None, X2: ArrayLike | None, name: str = "X2"
    ) -> tuple[Floats, Floats | None]:
        """X, and the call's further rows if there are any."""
        rows = self.read_inputs(X)
        return rows, None if X2 is None else self.named_like(X).read_inputs(X2, name)

    def read_targets(
        self, y: ArrayLike, rows: int, name: str = "y", members: int | None = None
    ) -> Floats:
        """An array shaped like the values, as (S, n, C). An ensemble's members may share one."""
        targets = self.read_array(y, name)
        shape = self.of_values(rows)
        if targets.shape == shape:
            whole = targets.reshape(1, rows, self.num_outputs)
            return whole if members is None else np.broadcast_to(whole, (members, *whole.shape[1:]))
        if members is None or targets.shape != (members, *shape):
            raise InputError(
                f"{name} has shape {targets.shape}, but the model's values on these {rows} rows "
                f"have shape {shape}. For several outputs, use a list of observables or wq.Copies."
            )
        return targets.reshape(members, rows, self.num_outputs)
