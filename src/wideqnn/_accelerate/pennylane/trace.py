"""A call of a QNode as a `Network` of one row, whose weights and inputs are the call's numbers."""

import copy
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pennylane as qml

from wideqnn._accelerate.pennylane.call import Call, WriteOnly
from wideqnn._accelerate.pennylane.numbers import is_real, is_tracked, is_whole, shape_of
from wideqnn._arrays import Floats, Ints
from wideqnn._circuit.expressions import unpack
from wideqnn._errors import UnsupportedError
from wideqnn._interop.device.tensors import LiveFunction, framework_of
from wideqnn._interop.pennylane.symbols import as_symbols, is_symbolic
from wideqnn._interop.pennylane.tracing import Tracer
from wideqnn._interop.pennylane_import import checked_import
from wideqnn._interop.verify import SINGLE_PRECISION_TOLERANCE, TOLERANCE
from wideqnn._models.model import function_of

_MOST_GUESSES = 16  # at which arrays hold the batch
_MOST_NUMBERS = 1 << 20
_Shapes = dict[str, tuple[int, ...]]


class Layout(NamedTuple):
    """Where theta and X come from. Each is some arrays, by path, laid end to end."""

    weights: _Shapes
    inputs: _Shapes  # with a length of 1 on the batch's axis
    axes: dict[str, int]  # the batch's axis in each of the inputs

    @classmethod
    def of(cls, numbers: Mapping[str, Any], axes: dict[str, int]) -> "Layout":
        shapes = {path: shape_of(value) for path, value in numbers.items()}
        axes = {path: axes[path] for path in numbers if path in axes}
        inputs = {path: _resized(shapes[path], axis, 1) for path, axis in axes.items()}
        weights = {path: shape for path, shape in shapes.items() if path not in axes}
        return cls(weights, inputs, axes)

    def holds(self, numbers: Mapping[str, Any]) -> bool:
        """Whether these numbers differ from its own in no shape but the length of the batch."""
        shapes = {path: shape_of(numbers[path]) for path in (*self.weights, *self.inputs)}
        lengths = {shapes[path][axis : axis + 1] for path, axis in self.axes.items()}
        if len(lengths) > 1 or () in lengths:
            return False
        return Layout.of({path: numbers[path] for path in shapes}, self.axes) == self


class Trace(NamedTuple):
    function: LiveFunction
    layout: Layout
    points: list[Floats]  # at which the import was checked

    def check_batch(self, call: Call) -> None:
        """Refuse a function that treats a batch of this call's length otherwise than single rows."""
        if self.layout.axes:
            path, axis = next(iter(self.layout.axes.items()))
            length = call.snapshot.numbers[path].shape[axis]
            _PairOfRows(call, self.layout).check_length(self.points, length)


def trace(call: Call, live: Sequence[str], batch_size: int | None) -> Trace:
    """The numbers at the paths `live` become the network's arguments, and the others constants."""
    numbers = {path: call.snapshot.numbers[path] for path in live}
    for path, value in numbers.items():
        if not (is_real(value) or is_whole(value)):
            raise UnsupportedError(f"{path} is trained or traced, but is of type {value.dtype}.")
    # Only the QNode's function gets symbols. A transform or a gate that read a live number for
    # itself would build it in.
    with call.replacing(dict.fromkeys(live, WriteOnly())):
        layout = _layout_of(call, numbers, batch_size)
        qnode = _with_function(call, lambda x, w: call.run(w | _reshaped(x, layout.inputs)))
        tracer = Tracer(
            qml,
            qnode,
            {"x": layout.inputs},
            {"w": layout.weights},
            {},
            _has_tensors(call),
            checks_input_gradient=any(is_tracked(numbers[path]) for path in layout.inputs),
        )
        tolerance = getattr(qnode.device, "tolerance", None)
        network, points = checked_import(qml, qnode, tracer, tolerance=tolerance)
    network = network.on(getattr(qnode.device, "compute_device", "cpu"))
    return Trace(LiveFunction(function_of(network)), layout, points)


def _layout_of(call: Call, numbers: Mapping[str, Any], batch_size: int | None) -> Layout:
    failure = UnsupportedError("Its batch does not come row by row from the arrays that it reads.")
    for axes in itertools.islice(_guesses(numbers, batch_size), _MOST_GUESSES):
        layout = Layout.of(numbers, axes)
        shapes = (*layout.weights.values(), *layout.inputs.values())
        if sum(map(math.prod, shapes)) > _MOST_NUMBERS:
            raise UnsupportedError(f"It reads over {_MOST_NUMBERS:,} numbers for one row.")
        try:
            if not axes or _PairOfRows(call, layout).are_apart():
                return layout
        except UnsupportedError as error:
            failure = failure if failure.__cause__ else error
    raise failure


def _guesses(numbers: Mapping[str, Any], batch_size: int | None) -> Iterator[dict[str, int]]:
    """Axes of the batch's length. Some may be of that length by chance, so the fewest come first."""
    if batch_size is None:
        yield {}
        return
    axes = [
        (path, axis)
        for path, value in sorted(numbers.items(), key=lambda item: is_tracked(item[1]))
        for axis, length in enumerate(shape_of(value))
        if length == batch_size
    ]
    # Many arrays of that length are seldom so by chance.
    for count in dict.fromkeys([1, len(axes), *range(2, len(axes))]):
        for chosen in itertools.combinations(axes, count):
            if chosen and len(dict(chosen)) == count:
                yield dict(chosen)


class _PairOfRows:
    """Builds the tape of any batch that is made of two rows, which are its last weights."""

    def __init__(self, call: Call, layout: Layout) -> None:
        self._call = call
        self._layout = layout
        self._choice: Ints = np.arange(2)
        shapes = {"w": layout.weights, "first": layout.inputs, "second": layout.inputs}
        qnode = _with_function(call, self._run)
        self._tracer = Tracer(qml, qnode, {}, shapes, {}, _has_tensors(call), keeps_batch=True)
        self._num_weights = sum(map(math.prod, layout.weights.values()))

    def _run(self, w: dict[str, Any], first: dict[str, Any], second: dict[str, Any]) -> Any:
        batches = {}
        for path, axis in self._layout.axes.items():
            pair = qml.math.concatenate([first[path], second[path]], axis)
            batches[path] = pair[(*[slice(None)] * axis, self._choice)]
        return self._call.run(w | batches)

    def are_apart(self) -> bool:
        """Whether each row reaches only its own entry of the batch, whatever the numbers are."""
        tape = self._tracer.symbolic_tape()
        graph, _ = unpack(self._tracer.symbols.weights)
        row_size = (graph.num_weights - self._num_weights) // 2
        row_of_leaf = np.repeat([-1, 0, 1], [self._num_weights, row_size, row_size])
        parts: dict[int, list[Any]] = {-1: [], 0: [], 1: []}
        for value, is_batched in _parameters(tape):
            for part in as_symbols(value, graph).parts if is_symbolic(value) else ():
                for row, entries in enumerate(part) if is_batched else [(-1, part)]:
                    parts.setdefault(row, []).append(entries)
        return tape.batch_size == 2 and all(
            np.isin(row_of_leaf[graph.leaves_below(graph.terms_in(entries))], (-1, row)).all()
            for row, entries in parts.items()
        )

    def check_length(self, points: list[Floats], length: int) -> None:
        point = np.concatenate([points[0], points[1][self._num_weights :]])
        choice = np.random.default_rng(0).permutation(length) % 2
        tapes = []
        for self._choice in (choice, np.array([0]), np.array([1])):
            tapes.append(self._tracer.numeric_tape(point))
        tolerance = SINGLE_PRECISION_TOLERANCE if self._tracer.may_round else TOLERANCE
        is_alike = tapes[0].batch_size == length and _outline(tapes[0]) == _outline(tapes[1])
        for (whole, is_batched), *rows in zip(*map(_parameters, tapes), strict=False):
            single = np.concatenate([row for row, _ in rows])[choice] if is_batched else rows[0][0]
            is_alike = is_alike and np.allclose(whole, single, tolerance, tolerance, equal_nan=True)
        if not is_alike:
            raise UnsupportedError(f"It treats a batch of {length} rows otherwise than each alone.")


def _parameters(tape: Any) -> Iterator[tuple[Any, bool]]:
    """Each parameter of the gates and observables, and whether it has an axis for the batch."""
    for op in tape.operations:
        for value, axes in zip(op.data, op.ndim_params, strict=True):
            yield value, op.batch_size is not None and qml.math.ndim(value) > axes
    for measurement in tape.measurements:
        for value in getattr(measurement.obs, "data", ()):
            yield value, False


def _outline(tape: Any) -> list[Any]:
    return [(type(item), item.wires) for item in (*tape.operations, *tape.measurements)]


def _with_function(call: Call, function: Any) -> Any:
    qnode = copy.copy(call.qnode)
    qnode.func = function
    return qnode


def _has_tensors(call: Call) -> bool:
    return any(framework_of(value) == "torch" for value in call.snapshot.numbers.values())


def _reshaped(arrays: Mapping[str, Any], shapes: _Shapes) -> dict[str, Any]:
    """The importer may have given them an axis for a batch of its own."""
    return {path: arrays[path].reshape(shape) for path, shape in shapes.items()}


def _resized(shape: tuple[int, ...], axis: int, length: int) -> tuple[int, ...]:
    return (*shape[:axis], length, *shape[axis + 1 :])
