"""A model's values in JAX, with the rules for their derivatives of any order.

A request's own rules do the work. Two further primitives only spare runs of the engine. Each has the
value of some plain requests, and is replaced by them when it is differentiated in its turn.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from wideqnn._interop.request import Request
from wideqnn._interop.xla.primitive import MODEL_CALL, call_model, gathered, shaped_like
from wideqnn._models.function import INPUTS, WEIGHTS, Function

# A request's operands, and then a Jacobian that was found with the values. The result is that
# Jacobian times the last operand. `vmap` adds leading axes to all of them, which broadcast.
_PRODUCT = Primitive("wideqnn_product")
# The operands of a request for values, and then changes of both theta and X. The result is the
# change of the values, which reverse mode turns into one run for both gradients.
_CHANGE = Primitive("wideqnn_change")
_BOTH = (WEIGHTS, INPUTS)


def values_of(function: Function, theta: Any, X: Any) -> Any:
    """The values (S, n, C) at theta (S, P) and X (n, d), in JAX's default type of float."""
    theta, X = (gathered(jax.numpy.asarray(array)).astype(float) for array in (theta, X))
    # Under shard_map, this makes both arrays differ between devices wherever one of them does.
    # JAX then sums the devices' gradients.
    zero = jax.numpy.zeros_like(theta, shape=()) + jax.numpy.zeros_like(X, shape=())
    return call_model(Request(function), theta + zero, X + zero)[0]


def _results_and_changes(operands: Sequence[Any], tangents: Any, *, request: Request) -> Any:
    tangents = _with_none_for_zero(tangents)
    if request.kind == "gradient":
        return call_model(request, *operands), request.push_forward(call_model, operands, tangents)
    plain = Request(request.function, "values", request.along)
    moving = [argument for argument in _BOTH if tangents[argument] is not None]
    by = _BOTH if INPUTS in (*moving, *request.by) else (WEIGHTS,)
    points = len(operands[WEIGHTS]) * len(operands[INPUTS])
    if moving and plain.keeps_jacobian(points, INPUTS in by):
        results = call_model(Request(plain.function, "jacobian", plain.along, by), *operands)

        def apply(related: Request, *given: Any) -> list[Any]:
            if related == plain:
                return call_model(related, *given)
            return [_PRODUCT.bind(*given, results[1 + related.along[-1]], request=related)]

        (change,) = plain.push_forward(apply, operands, tangents)
        results = results[: 1 + len(request.by)]
    else:
        results = call_model(request, *operands)
        if len(moving) == 2 and all(tangent is None for tangent in tangents[2:]):
            change = _CHANGE.bind(*operands, *tangents[:2], request=plain)
        else:
            (change,) = plain.push_forward(call_model, operands, tangents)
    # Only _PRODUCT reads a Jacobian, and it never asks how that changes.
    unchanged = [ad.Zero(jax.typeof(jacobian).to_tangent_aval()) for jacobian in results[1:]]
    return results, [change, *unchanged]


def _transposed_call(cotangents: Sequence[Any], *operands: Any, request: Request) -> list[Any]:
    is_linear = list(map(ad.is_undefined_primal, operands))
    return request.pull_back(call_model, operands, _with_none_for_zero(cotangents), is_linear)


def _with_none_for_zero(arrays: Sequence[Any]) -> list[Any]:
    return [None if isinstance(array, ad.Zero) else array for array in arrays]


def _as_function_of(
    places: Sequence[int], plain: Callable[..., Any], operands: Sequence[Any], request: Request
) -> Callable[..., Any]:
    def function(*given: Any) -> Any:
        every = dict(enumerate(operands)) | dict(zip(places, given, strict=True))
        return plain(*every.values(), request=request)

    return function


def _jvp_of(plain: Callable[..., Any], operands: Any, tangents: Any, *, request: Request) -> Any:
    moving = [place for place, each in enumerate(tangents) if not isinstance(each, ad.Zero)]
    function = _as_function_of(moving, plain, operands, request)
    return jax.jvp(function, *([each[place] for place in moving] for each in (operands, tangents)))


def _transpose_of(
    plain: Callable[..., Any], cotangent: Any, operands: Sequence[Any], request: Request
) -> list[Any]:
    linear = [place for place, each in enumerate(operands) if ad.is_undefined_primal(each)]
    function = _as_function_of(linear, plain, operands, request)
    transpose = jax.linear_transpose(function, *(operands[place].aval for place in linear))
    gradients = dict(zip(linear, transpose(ad.instantiate_zeros(cotangent)), strict=True))
    return [gradients.get(place) for place in range(len(operands))]


def _product(*operands: Any, request: Request) -> Any:
    *_, vector, jacobian = operands
    argument = request.by[0] if request.kind == "gradient" else request.along[-1]
    of_argument = "...sk" if argument == WEIGHTS else "...nk"
    if request.kind == "gradient":
        return jax.numpy.einsum(f"...snck,...snc->{of_argument}", jacobian, vector)
    return jax.numpy.einsum(f"...snck,{of_argument}->...snc", jacobian, vector)


def _type_of_product(*operands: Any, request: Request) -> Any:
    theta, X = operands[:2]
    leading = jax.numpy.broadcast_shapes(*(each.shape[: theta.ndim - 2] for each in operands))
    return shaped_like(theta, (*leading, *request.result_shapes(theta.shape[-2], X.shape[-2])[0]))


def _product_by_request(*operands: Any, request: Request) -> Any:
    """The same result, without the Jacobian."""
    if operands[0].ndim == 2:
        return call_model(request, *operands[:-1])[0]
    axes = [None if len(operand) == 1 else 0 for operand in operands]
    given = [operand[0] if len(operand) == 1 else operand for operand in operands]
    size = next((len(operand) for operand in operands if len(operand) != 1), 1)
    return jax.vmap(partial(_product_by_request, request=request), axes, axis_size=size)(*given)


def _transposed_product(cotangent: Any, *operands: Any, request: Request) -> list[Any]:
    *fixed, vector, jacobian = operands
    if not ad.is_undefined_primal(vector):
        return _transpose_of(_product_by_request, cotangent, operands, request)
    if request.kind == "gradient":
        transpose = Request(request.function, "values", (*request.along, *request.by))
    else:
        transpose = Request(request.function, "gradient", request.along[:-1], request.along[-1:])
    result = _PRODUCT.bind(*fixed, ad.instantiate_zeros(cotangent), jacobian, request=transpose)
    shared = [axis for axis in range(jacobian.ndim - 4) if vector.aval.shape[axis] == 1]
    return [*(None for _ in fixed), result.sum(shared, keepdims=True), None]


def _mapped_product(operands: Sequence[Any], axes: Any, *, request: Request) -> Any:
    with_axis = [
        operand[None] if axis is None else jax.numpy.moveaxis(gathered(operand), axis, 0)
        for operand, axis in zip(operands, axes, strict=True)
    ]
    return _PRODUCT.bind(*with_axis, request=request), 0


def _change(*operands: Any, request: Request) -> Any:
    tangents = [*operands[-2:], *(None for _ in request.along)]
    return request.push_forward(call_model, operands[:-2], tangents)[0]


def _type_of_change(theta: Any, X: Any, *_: Any, request: Request) -> Any:
    return shaped_like(theta, request.result_shapes(theta.shape[0], X.shape[0])[0])


def _transposed_change(cotangent: Any, *operands: Any, request: Request) -> list[Any]:
    if any(map(ad.is_undefined_primal, operands[:-2])):
        return _transpose_of(_change, cotangent, operands, request)
    needed = [*map(ad.is_undefined_primal, operands[-2:]), *(False for _ in request.along)]
    cotangents = _with_none_for_zero([cotangent])
    gradients = request.pull_back(call_model, operands[:-2], cotangents, needed)
    return [*(None for _ in gradients), *gradients[:2]]


def _mapped_change(operands: Sequence[Any], axes: Any, *, request: Request) -> Any:
    return jax.vmap(partial(_change, request=request), tuple(axes))(*operands), 0


ad.primitive_jvps[MODEL_CALL] = _results_and_changes
ad.primitive_transposes[MODEL_CALL] = _transposed_call

_PRODUCT.def_impl(_product)
_PRODUCT.def_abstract_eval(_type_of_product)
ad.primitive_jvps[_PRODUCT] = partial(_jvp_of, _product_by_request)
ad.primitive_transposes[_PRODUCT] = _transposed_product
batching.primitive_batchers[_PRODUCT] = _mapped_product
mlir.register_lowering(_PRODUCT, mlir.lower_fun(_product, multiple_results=False))

_CHANGE.def_impl(_change)
_CHANGE.def_abstract_eval(_type_of_change)
ad.primitive_jvps[_CHANGE] = partial(_jvp_of, _change)
ad.primitive_transposes[_CHANGE] = _transposed_change
batching.primitive_batchers[_CHANGE] = _mapped_change
mlir.register_lowering(_CHANGE, mlir.lower_fun(_change, multiple_results=False))
