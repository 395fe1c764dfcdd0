"""A network as a JAX function."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._checks import in_order
from wideqnn._errors import InputError
from wideqnn._extras import require
from wideqnn._interop.derivatives import (
    keeps_jacobian,
    read_model,
    refuse_complex,
    refuse_second_derivative,
)
from wideqnn._models.function import Function
from wideqnn._models.model import Model

if TYPE_CHECKING:
    import jax
else:
    jax = require("jax")

__all__ = ["as_function"]

_Shapes = list[tuple[int, ...]]


def as_function(model: Model) -> Callable[..., "jax.Array"]:
    """Wrap a model for `jax.jit`, `jax.grad`, `jax.vmap` and `jax.shard_map`.

    The function has first derivatives by both arguments. Differentiating a derivative raises
    `UnsupportedError`. Forward mode needs a `Network` with at most four outputs and a Jacobian of
    at most 64 MB. The work is done in float64, and results are float32 unless JAX's 64-bit mode is
    on.

    Parameters
    ----------
    model : Model
        A `Network`, `Copies` or `Mixture`.

    Returns
    -------
    callable
        `f(theta, X)`, with the model's shapes. X may also be one row (d,), which gives a number.

    Examples
    --------
    >>> import jax, numpy as np, wideqnn as wq
    >>> from wideqnn.jax import as_function
    >>> net = wq.Network(wq.circuits.brickwork(100, 2, 3))
    >>> jax.grad(as_function(net))(net.init(seed=0), np.ones(3)).shape
    (200,)
    """
    function = read_model(model)
    with_jacobian = _with_jacobian(function)
    with_pull_back = _with_pull_back(function)

    def evaluate(theta: Any, X: Any = None) -> Any:
        X = np.empty((1, 0)) if X is None else in_order(X, function.shapes.input_names)
        theta = _read_array(theta, "theta", function.num_weights)
        X = _read_array(X, "X", function.num_inputs)
        zero = _zero_like(theta, X)
        members = jax.numpy.atleast_2d(theta) + zero
        rows = jax.numpy.atleast_2d(X) + zero
        is_small = keeps_jacobian(function, len(members) * len(rows))
        values = (with_jacobian if is_small else with_pull_back)(members, rows)
        return values.reshape((*theta.shape[:-1], *X.shape[:-1], *function.shapes.of_values(0)[1:]))

    return evaluate


def _read_array(given: Any, name: str, size: int) -> Any:
    array = jax.numpy.asarray(given)
    if jax.numpy.iscomplexobj(array):
        refuse_complex(name)
    if array.ndim not in (1, 2) or array.shape[-1] != size:
        raise InputError(
            f"{name} has shape {array.shape}, but must be ({size},) or (rows, {size})."
        )
    sharding = jax.typeof(array).sharding
    if any(
        sharding.spec
    ):  # An array with explicit mesh axes is gathered, as the host needs it all.
        whole = jax.sharding.NamedSharding(sharding.mesh, jax.sharding.PartitionSpec())
        array = jax.sharding.reshard(array, whole)
    return array.astype(float)


def _zero_like(*arrays: Any) -> Any:
    """A zero that, under `shard_map`, differs between devices wherever one of the arrays does.

    JAX takes a callback's result to be the same on all devices, and would then not sum the
    devices' gradients. Adding this zero tells it otherwise.
    """
    return sum(jax.lax.stop_gradient(array)[..., :0].sum() for array in arrays)


def _values(function: Function, theta: Any, X: Any) -> Any:
    shape = (len(theta), len(X), function.num_outputs)
    return _on_host(lambda *arrays: [function.values(*arrays)], [shape], theta, X)[0]


def _with_jacobian(function: Any) -> Callable[..., Any]:
    """The values, with derivatives in both modes from the Jacobians."""
    values = jax.custom_jvp(lambda theta, X: _values(function, theta, X))

    @partial(values.defjvp, symbolic_zeros=True)
    def push_forward(primals: Any, tangents: Any) -> Any:
        by_weights, by_inputs = (
            not isinstance(tangent, jax.custom_derivatives.SymbolicZero) for tangent in tangents
        )
        shape = (len(primals[0]), len(primals[1]), function.num_outputs)
        shapes = [shape, (*shape, function.num_weights), (*shape, function.num_inputs * by_inputs)]
        jacobians = partial(function.jacobians, by_inputs=by_inputs)
        result, weight_jacobian, input_jacobian = _on_host(jacobians, shapes, *primals)
        change = jax.numpy.zeros_like(result)
        if by_weights:
            change = change + jax.numpy.einsum("sncp,sp->snc", weight_jacobian, tangents[0])
        if by_inputs:
            change = change + jax.numpy.einsum("sncd,nd->snc", input_jacobian, tangents[1])
        return result, change

    return values


def _with_pull_back(function: Function) -> Callable[..., Any]:
    """The values, with derivatives in reverse mode from a second run."""
    values = jax.custom_vjp(lambda theta, X: _values(function, theta, X))

    def forward(theta: Any, X: Any) -> Any:
        # A flag would become a traced array. An empty tuple or None stays known.
        saved = theta.value, X.value, () if X.perturbed else None
        return _values(function, theta.value, X.value), saved

    def backward(saved: Any, cotangent: Any) -> Any:
        if isinstance(cotangent, jax.custom_derivatives.SymbolicZero):
            return None, None
        theta, X, flag = saved
        by_inputs = flag is not None
        shapes = [theta.shape, (len(X), function.num_inputs * by_inputs)]
        pull_back = partial(function.pull_back, by_inputs=by_inputs)
        weight_gradient, input_gradient = _on_host(pull_back, shapes, theta, X, cotangent)
        return weight_gradient, input_gradient if by_inputs else None

    values.defvjp(forward, backward, symbolic_zeros=True)
    return values


def _on_host(call: Callable[..., Sequence[Floats]], shapes: _Shapes, *arguments: Any) -> list[Any]:
    """`call(theta, X, …)` outside JAX. Its results have these shapes, and no derivatives."""
    dtype = arguments[0].dtype
    ranks = [argument.ndim for argument in arguments]

    def host(*given: Any) -> list[Any]:
        arrays = [np.array(array, np.float64) for array in given]
        if not all(np.isfinite(array).all() for array in arrays[:2]):
            raise InputError("theta or X holds NaN or infinite values.")
        axes = [array.shape[: array.ndim - rank] for array, rank in zip(arrays, ranks, strict=True)]
        batch = np.broadcast_shapes(*axes)
        results = _mapped(call, shapes, arrays, axes) if batch else call(*arrays)
        return [
            np.asarray(result, dtype).reshape(batch + shape)
            for result, shape in zip(results, shapes, strict=True)
        ]

    results = [jax.ShapeDtypeStruct(shape, dtype) for shape in shapes]
    callback = jax.custom_jvp(
        lambda *given: jax.pure_callback(host, results, *given, vmap_method="expand_dims")
    )
    callback.defjvp(refuse_second_derivative)
    zero = _zero_like(*arguments)
    return [result + zero for result in callback(*arguments)]


def _mapped(
    call: Callable[..., Sequence[Floats]], shapes: _Shapes, arrays: list[Floats], axes: _Shapes
) -> Sequence[Any]:
    """The call under `vmap`. Axes added to theta or to X alone become members or rows of one call."""
    batch = np.broadcast_shapes(*axes)
    if len(arrays) > 2 or min(map(math.prod, axes)) > 1:
        arrays = [np.broadcast_to(array, batch + array.shape[len(batch) :]) for array in arrays]
        each = (call(*(array[index] for array in arrays)) for index in np.ndindex(batch))
        return list(zip(*each, strict=True))
    results = call(
        *(array.reshape(math.prod(array.shape[:-1]), array.shape[-1]) for array in arrays)
    )
    if math.prod(axes[0]) > 1:
        return results
    return [
        np.moveaxis(result.reshape(shape[0], math.prod(batch), *shape[1:]), 1, 0)
        for result, shape in zip(results, shapes, strict=True)
    ]
