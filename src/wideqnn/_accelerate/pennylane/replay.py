"""A trace, applied to a call's own tensors, with results in the form that the device gave."""

import math
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pennylane as qml

from wideqnn._accelerate.pennylane.numbers import concrete, shape_of
from wideqnn._accelerate.pennylane.trace import Trace
from wideqnn._arrays import starts_of
from wideqnn._errors import UnsupportedError
from wideqnn._interop.device.tensors import (
    columns_of,
    framework_of,
    joined_columns,
    joined_entries,
)

_AGREEMENT = 1e-4  # A QNode may compute its angles in single precision, where a trace never does.


class Replay:
    """`results` are what the device gave for `numbers`. A replay that differs is refused."""

    def __init__(
        self, trace: Trace, numbers: Mapping[str, Any], results: Any, measurements: int
    ) -> None:
        self.trace = trace
        axes = trace.layout.axes
        self._paths = [*trace.layout.weights, *axes]
        self._num_weights = len(trace.layout.weights)
        self._rows = next((numbers[path].shape[axis] for path, axis in axes.items()), None)
        self._is_matrix = all(axis == 0 and numbers[path].ndim == 2 for path, axis in axes.items())
        leaves, self._tree = qml.pytrees.flatten(results)
        self._kind = type(results)
        self._is_flat = self._kind in (list, tuple) and not any(
            isinstance(item, list | tuple | dict) for item in results
        )
        batch = () if self._rows is None else (self._rows,)
        shapes = [shape_of(leaf)[len(batch) :] for leaf in leaves]
        sizes = list(map(math.prod, shapes))
        # An array of several measurements has the batch on its second axis.
        is_stacked = self._rows is not None and len(leaves) != measurements
        if is_stacked or sum(sizes) != trace.function.function.num_outputs:
            raise UnsupportedError("Its results are not one for each measurement.")
        self._batch = batch
        self._joined_shape = shapes[0] if self._tree.is_leaf else (sum(sizes),)
        self._are_scalars = not any(shapes)
        spans = pairwise(starts_of(sizes).tolist())
        self._places = [
            slice(*span) if s else span[0] for span, s in zip(spans, shapes, strict=True)
        ]
        self._convert = _conversion_to(leaves[0])
        is_jax = any(framework_of(numbers[path]) == "jax" for path in self._paths)
        self._compute = sys.modules["jax"].jit(self._leaves) if is_jax else self._leaves
        self._check(numbers, leaves)

    def __call__(self, numbers: Mapping[str, Any]) -> Any:
        leaves = self._compute([numbers[path] for path in self._paths])
        if self._is_flat:
            return self._kind(leaves)
        return leaves[0] if self._tree.is_leaf else qml.pytrees.unflatten(leaves, self._tree)

    def joined(self, numbers: Mapping[str, Any], batch: tuple[int, ...]) -> Any:
        """One tensor or a list of them side by side, as PyTorch's. For any other form it is None."""
        is_joined = self._tree.is_leaf or (self._is_flat and self._kind is list)
        if not is_joined or batch != self._batch:
            return None
        values = self._values([numbers[path] for path in self._paths])
        return sys.modules["torch"].as_tensor(values).reshape(batch + self._joined_shape)

    def _values(self, arrays: Sequence[Any]) -> Any:
        theta = _joined_weights(arrays[: self._num_weights])
        return self.trace.function(theta, self._joined_inputs(arrays[self._num_weights :]))

    def _leaves(self, arrays: Sequence[Any]) -> list[Any]:
        values = self._values(arrays)
        values = self._convert(values[0] if self._rows is None else values)
        if self._are_scalars:
            return columns_of(values)
        return [values[..., place] for place in self._places]

    def _joined_inputs(self, arrays: Sequence[Any]) -> Any:
        if self._rows is None:
            return np.empty((1, 0))
        if len(arrays) == 1 and framework_of(arrays[0]) and self._is_matrix:
            return arrays[0]
        tensors = []
        plain = [np.empty((self._rows, 0))]
        for array, axis in zip(arrays, self.trace.layout.axes.values(), strict=True):
            array = qml.math.moveaxis(array, axis, 0) if axis else array
            if framework_of(array):
                tensors.append(array)
            else:
                plain.append(np.asarray(array).reshape(self._rows, -1))
        return joined_columns(tensors, np.concatenate(plain, axis=1))

    def _check(self, numbers: Mapping[str, Any], expected: Sequence[Any]) -> None:
        found = self._compute([numbers[path] for path in self._paths])
        tolerance = max(_AGREEMENT, 100 * (self.trace.function.function.tolerance or 0))
        for ours, theirs in zip(found, expected, strict=True):
            is_alike = shape_of(ours) == shape_of(theirs)
            ours, theirs = concrete(ours), concrete(theirs)
            if is_alike and ours is not None and theirs is not None:
                is_alike = np.allclose(ours, theirs, tolerance, tolerance)
            if not is_alike:
                raise UnsupportedError("Its trace gives other results than the device.")


def _joined_weights(arrays: Sequence[Any]) -> Any:
    """A trace has the tensors of a framework before any plain numbers."""
    tensors = [array for array in arrays if framework_of(array)]
    plain = [np.asarray(array, float) for array in arrays[len(tensors) :]]
    return joined_entries([], tensors, np.concatenate(plain, axis=None) if plain else np.empty(0))


def _conversion_to(example: Any) -> Any:
    """A function that gives an array the example's framework and type."""
    framework = framework_of(example)
    if framework == "torch":
        return partial(_as_torch_tensor, example.dtype, example.device)
    if framework == "jax":
        return sys.modules["jax"].numpy.asarray
    if isinstance(example, qml.numpy.tensor):
        return partial(qml.numpy.tensor, requires_grad=example.requires_grad)
    return lambda array: array


def _as_torch_tensor(dtype: Any, device: Any, array: Any) -> Any:
    return sys.modules["torch"].as_tensor(array).to(dtype).to(device)
