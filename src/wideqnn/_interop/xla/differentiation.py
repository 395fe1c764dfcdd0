"""A model's values in JAX, with the rules for their first derivatives.

A small Jacobian is found with the values, and JAX multiplies by it in either mode. Otherwise the
change of the values is a primitive of its own, which reverse mode turns into a second run.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from wideqnn._errors import UnsupportedError
from wideqnn._interop.derivatives import keeps_jacobian, refuse_second_derivative
from wideqnn._interop.xla.primitive import MODEL_CALL, abstract_results, call_model, gathered
from wideqnn._interop.xla.request import Request
from wideqnn._models.function import Function
from wideqnn._models.network_function import NetworkFunction

# It takes theta, X, the change of theta and, if the request is by inputs too, the change of X.
_CHANGE = Primitive("wideqnn_change")


def values_of(function: Function, theta: Any, X: Any) -> Any:
    """The values (S, n, C) at theta (S, P) and X (n, d), in JAX's default type of float."""
    theta, X = (gathered(jax.numpy.asarray(array)).astype(float) for array in (theta, X))
    # Under shard_map, this makes both arrays differ between devices wherever one of them does.
    # JAX then sums the devices' gradients.
    zero = jax.numpy.zeros_like(theta, shape=()) + jax.numpy.zeros_like(X, shape=())
    return call_model(Request(function, "values"), theta + zero, X + zero)[0]


def _values_and_change(primals: Sequence[Any], tangents: Sequence[Any], *, request: Request) -> Any:
    if request.kind != "values":
        refuse_second_derivative()
    theta, X = primals
    by_inputs = not isinstance(tangents[1], ad.Zero)
    changes = [ad.instantiate_zeros(tangents[0]), tangents[1]][: 1 + by_inputs]
    jacobian = Request(request.function, "jacobian", by_inputs)
    if keeps_jacobian(request.function, len(theta) * len(X)):
        values, *jacobians = call_model(jacobian, theta, X)
        return [values], [_product(jacobians, changes)]
    return call_model(request, theta, X), [_CHANGE.bind(theta, X, *changes, request=jacobian)]


def _product(jacobians: Sequence[Any], changes: Sequence[Any]) -> Any:
    change = jax.numpy.einsum("sncp,sp->snc", jacobians[0], changes[0])
    if len(changes) > 1:
        change += jax.numpy.einsum("sncd,nd->snc", jacobians[1], changes[1])
    return change


def _in_forward_mode(theta: Any, X: Any, *changes: Any, request: Request) -> Any:
    function = request.function
    if not isinstance(function, NetworkFunction):
        raise UnsupportedError(
            f"A {function.kind} has no derivatives in forward mode. Use jax.grad or jax.jacrev."
        )
    doubles = sum(map(math.prod, request.result_shapes(len(theta), len(X))))
    function.budget.check_memory(8.0 * doubles, "Forward mode's Jacobian", "Use jax.grad")
    return _product(call_model(request, theta, X)[1:], changes)


def _in_reverse_mode(cotangent: Any, theta: Any, X: Any, *changes: Any, request: Request) -> Any:
    gradient = Request(request.function, "gradient", request.by_inputs)
    gradients = call_model(gradient, theta, X, ad.instantiate_zeros(cotangent))
    return [None, None] + [
        found if ad.is_undefined_primal(change) else None
        for change, found in zip(changes, gradients, strict=False)
    ]


def _mapped(arguments: Sequence[Any], axes: Sequence[int | None], *, request: Request) -> Any:
    return jax.vmap(partial(_in_forward_mode, request=request), tuple(axes))(*arguments), 0


ad.primitive_jvps[MODEL_CALL] = _values_and_change
ad.primitive_transposes[MODEL_CALL] = lambda *_, request: refuse_second_derivative()

_CHANGE.def_impl(_in_forward_mode)
_CHANGE.def_abstract_eval(lambda *given, request: abstract_results(*given, request=request)[0])
ad.primitive_jvps[_CHANGE] = lambda *_, request: refuse_second_derivative()
ad.primitive_transposes[_CHANGE] = _in_reverse_mode
batching.primitive_batchers[_CHANGE] = _mapped
mlir.register_lowering(_CHANGE, mlir.lower_fun(_in_forward_mode, multiple_results=False))
