"""The JAX primitive that calls a model, with its rules for `vmap` and for each platform."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from wideqnn._interop.request import Request
from wideqnn._interop.xla.calls import Call
from wideqnn._interop.xla.precision import double_precision

MODEL_CALL = Primitive("wideqnn")
MODEL_CALL.multiple_results = True


def call_model(request: Request, *arguments: Any) -> list[Any]:
    """The request's results, which have the type of theta."""
    return MODEL_CALL.bind(*arguments, request=request)


def gathered(array: Any) -> Any:
    """The whole of an array that is sharded over explicit mesh axes, as the model needs it all."""
    kind = jax.typeof(array)
    return jax.sharding.reshard(array, _unsharded(kind)) if any(kind.sharding.spec) else array


def shaped_like(theta: Any, shape: tuple[int, ...]) -> Any:
    """A result's type. Under `shard_map`, it differs between the devices where theta does."""
    return theta.update(shape=shape, sharding=_unsharded(theta))


def _abstract_results(theta: Any, X: Any, *_: Any, request: Request) -> list[Any]:
    return [
        shaped_like(theta, shape) for shape in request.result_shapes(theta.shape[0], X.shape[0])
    ]


def _unsharded(kind: Any) -> Any:
    return jax.sharding.NamedSharding(kind.sharding.mesh, jax.sharding.PartitionSpec())


def _result_types(theta: Any, X: Any, *_: Any, request: Request) -> list[Any]:
    shapes = request.result_shapes(theta.shape[0], X.shape[0])
    return [jax.ShapeDtypeStruct(shape, theta.dtype) for shape in shapes]


def _in_numpy(*arguments: Any, request: Request) -> list[Any]:
    arrays = [np.array(argument, np.float64) for argument in arguments]
    types = _result_types(*arguments, request=request)
    return [
        np.asarray(result, kind.dtype).reshape(kind.shape)
        for result, kind in zip(request(*arrays), types, strict=True)
    ]


def _without_jit(*arguments: Any, request: Request) -> list[Any]:
    return list(map(jax.numpy.asarray, _in_numpy(*arguments, request=request)))


def _by_callback(*arguments: Any, request: Request) -> list[Any]:
    """On a GPU or TPU, JAX moves the arrays to the host and back."""
    types = _result_types(*arguments, request=request)
    return jax.pure_callback(partial(_in_numpy, request=request), types, *arguments)


def _lower_for_cpu(context: Any, *operands: Any, request: Request) -> Any:
    theta, X = context.avals_in[:2]
    call = Call(request, theta.shape[0], X.shape[0])
    # XLA keeps this until the program is deleted and has stopped. It also keeps the program out
    # of JAX's cache on disk.
    context.module_context.add_host_callback(call)
    with double_precision(jax):
        return mlir.lower_fun(call.traced, multiple_results=True)(context, *operands)


def _mapped(arguments: Sequence[Any], axes: Sequence[int | None], *, request: Request) -> Any:
    """The rule for `vmap`: one larger call if there is one, and else a loop."""
    arguments = list(map(gathered, arguments))
    results = request.mapped(jax.numpy, call_model, arguments, axes)
    if results is None:
        mapped = {
            place: jax.numpy.moveaxis(arguments[place], axis, 0)
            for place, axis in enumerate(axes)
            if axis is not None
        }
        results = jax.lax.map(
            lambda each: call_model(request, *(dict(enumerate(arguments)) | each).values()), mapped
        )
    return results, [0] * len(results)


MODEL_CALL.def_impl(_without_jit)
MODEL_CALL.def_abstract_eval(_abstract_results)
batching.primitive_batchers[MODEL_CALL] = _mapped
mlir.register_lowering(MODEL_CALL, _lower_for_cpu, platform="cpu")
# On a TPU each callback needs a channel of its own, so its code must not be reused.
mlir.register_lowering(
    MODEL_CALL, mlir.lower_fun(_by_callback, multiple_results=True), cacheable=False
)
