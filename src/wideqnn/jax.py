"""A network as a JAX function."""

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from wideqnn._errors import InputError
from wideqnn._extras import require
from wideqnn._interop.derivatives import check_model, keeps_jacobian
from wideqnn._models.model import function_of, shapes_of

if TYPE_CHECKING:
    import jax
else:
    jax = require("jax")

__all__ = ["as_function"]


def as_function(model: Any) -> Callable[..., Any]:
    """`f(theta, X)` for `jit`, `grad` and `vmap`, with first derivatives by both arguments.

    Shapes are the model's, and X may also be one row (d,). The work is in float64;
    results are float32 unless JAX's 64-bit mode is on. Forward mode needs a Network with at most
    four outputs and a Jacobian of at most 64 MB.
    """
    check_model(model)
    jnp, outputs = jax.numpy, model.num_outputs

    def values(theta: Any, X: Any) -> Any:
        return _on_host(
            lambda *a: [function_of(model).values(*a)], [(len(theta), len(X), outputs)], theta, X
        )[0]

    with_jacobian, with_pull_back = jax.custom_jvp(values), jax.custom_vjp(values)

    @partial(with_jacobian.defjvp, symbolic_zeros=True)
    def push_forward(primals: Any, tangents: Any) -> Any:
        moves = [
            not isinstance(tangent, jax.custom_derivatives.SymbolicZero) for tangent in tangents
        ]
        shape = (len(primals[0]), len(primals[1]), outputs)
        shapes = [shape, (*shape, model.num_weights), (*shape, model.num_inputs * moves[1])]
        result, *jacobians = _on_host(
            lambda *a: function_of(model).jacobians(*a, moves[1]), shapes, *primals
        )
        parts = zip(("sncp,sp->snc", "sncd,nd->snc"), jacobians, tangents, moves, strict=True)
        return result, sum(
            (jnp.einsum(*part[:3]) for part in parts if part[3]), jnp.zeros_like(result)
        )

    def forward(theta: Any, X: Any) -> Any:
        return values(theta.value, X.value), (theta.value, X.value, () if X.perturbed else None)

    def backward(saved: Any, cotangent: Any) -> Any:
        theta, X, by_inputs = saved[0], saved[1], saved[2] is not None
        if isinstance(cotangent, jax.custom_derivatives.SymbolicZero):
            return None, None
        shapes = [theta.shape, (len(X), model.num_inputs * by_inputs)]
        by_weight, by_row = _on_host(
            lambda *a: function_of(model).pull_back(*a, by_inputs), shapes, theta, X, cotangent
        )
        return by_weight, by_row if by_inputs else None

    with_pull_back.defvjp(forward, backward, symbolic_zeros=True)

    def function(theta: Any, X: Any = None) -> Any:
        theta, X = (
            jnp.asarray(theta, float),
            jnp.asarray(jnp.empty((1, 0)) if X is None else X, float),
        )
        for name, array, size in (("theta", theta, model.num_weights), ("X", X, model.num_inputs)):
            if array.ndim not in (1, 2) or array.shape[-1] != size:
                raise InputError(
                    f"{name} has shape {array.shape}, but must be ({size},) or (rows, {size})."
                )
        members, rows = jnp.atleast_2d(theta), jnp.atleast_2d(X)
        call = with_jacobian if keeps_jacobian(model, len(members) * len(rows)) else with_pull_back
        return call(members, rows).reshape(
            (*theta.shape[:-1], *X.shape[:-1], *shapes_of(model).of_values(0)[1:])
        )

    return function


def _on_host(call: Callable[..., Any], shapes: list[tuple[int, ...]], *arguments: Any) -> list[Any]:
    """`call(theta, X, …)` outside JAX. Where `vmap` adds axes to theta or to X alone, they become
    members or rows of one call."""
    dtype = arguments[0].dtype

    def host(*given: Any) -> list[Any]:
        arrays = [np.array(array, np.float64) for array in given]
        if not all(np.isfinite(array).all() for array in arrays[:2]):
            raise InputError("theta or X holds NaN or infinite values.")
        axes = [
            array.shape[: array.ndim - own.ndim]
            for array, own in zip(arrays, arguments, strict=True)
        ]
        batch = np.broadcast_shapes(*axes) if any(axes) else ()
        if not batch:
            results = call(*arrays)
        elif len(arrays) == 2 and min(math.prod(own) for own in axes) == 1:
            results = call(
                *(array.reshape(math.prod(array.shape[:-1]), array.shape[-1]) for array in arrays)
            )
            if math.prod(axes[0]) == 1:
                results = [
                    np.moveaxis(r.reshape(s[0], math.prod(batch), *s[1:]), 1, 0)
                    for r, s in zip(results, shapes, strict=True)
                ]
        else:
            arrays = [np.broadcast_to(array, batch + array.shape[len(batch) :]) for array in arrays]
            results = list(
                zip(
                    *(call(*(array[index] for array in arrays)) for index in np.ndindex(batch)),
                    strict=True,
                )
            )
        return [
            np.asarray(result, dtype).reshape(batch + shape)
            for result, shape in zip(results, shapes, strict=True)
        ]

    results = [jax.ShapeDtypeStruct(shape, dtype) for shape in shapes]
    return list(jax.pure_callback(host, results, *arguments, vmap_method="expand_dims"))
