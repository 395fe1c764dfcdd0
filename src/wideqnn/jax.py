"""A network as a JAX function."""

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from wideqnn._checks import in_order
from wideqnn._errors import InputError
from wideqnn._extras import require
from wideqnn._interop.derivatives import read_model, refuse_complex
from wideqnn._models.model import Model
from wideqnn._models.network import Network

if TYPE_CHECKING:
    import jax
else:
    jax = require("jax")

# These import JAX, so they follow the check that it is installed.
from wideqnn._interop.xla.differentiation import values_of
from wideqnn._interop.xla.primitive import gathered
from wideqnn._interop.xla.weights import arrays_in_order

__all__ = ["as_function"]


def as_function(model: Model) -> Callable[..., "jax.Array"]:
    """Wrap a model for `jax.jit`, `jax.grad`, `jax.vmap` and `jax.shard_map`.

    The function has derivatives of any order by both arguments, in both modes. The work is done in
    float64, and results are float32 unless JAX's 64-bit mode is on. On the CPU, a small network's
    values and first derivatives run inside JAX's compiled code, with no Python between steps.

    Parameters
    ----------
    model : Model
        A `Network`, `Copies`, `Head` or `Mixture`.

    Returns
    -------
    callable
        `f(theta, X)`, with the model's shapes. X may also be one row (d,), which gives a number.
        For a network from `from_pennylane`, theta may also be the QNode's own weights: a dict by
        argument name, a tuple of the arguments, or the only one. Each may be a pytree of arrays.

    Examples
    --------
    >>> import jax, numpy as np, wideqnn as wq
    >>> from wideqnn.jax import as_function
    >>> net = wq.Network(wq.circuits.brickwork(100, 2, 3))
    >>> jax.grad(as_function(net))(net.init(seed=0), np.ones(3)).shape
    (200,)
    """
    function = read_model(model)

    @jax.jit
    def evaluate(weights: Any, inputs: Any) -> Any:
        theta = _read_weights(weights, model)
        X = _read_array(inputs, "X", function.num_inputs)
        values = values_of(function, jax.numpy.atleast_2d(theta), jax.numpy.atleast_2d(X))
        return values.reshape((*theta.shape[:-1], *X.shape[:-1], *function.shapes.of_values(0)[1:]))

    def model_function(theta: Any, X: Any = None) -> Any:
        X = np.empty((1, 0)) if X is None else in_order(X, function.shapes.input_names)
        return evaluate(_flat_or_tree(theta, function.num_weights), jax.numpy.asarray(X))

    return model_function


def _flat_or_tree(theta: Any, size: int) -> Any:
    """An array, if theta can be read as the flat weights. Otherwise it is a pytree of arrays."""
    with suppress(TypeError, ValueError):
        if _has_shape(array := jax.numpy.asarray(theta), size):
            return array
    return jax.tree.map(jax.numpy.asarray, theta)


def _has_shape(array: Any, size: int) -> bool:
    return isinstance(array, jax.Array) and array.ndim in (1, 2) and array.shape[-1] == size


def _read_weights(given: Any, model: Model) -> Any:
    if isinstance(model, Network) and not _has_shape(given, model.num_weights):
        arrays = [gathered(array).ravel() for array in arrays_in_order(given, model.weight_names)]
        given = jax.numpy.concatenate(arrays or [jax.numpy.empty(0)])
    return _read_array(given, "theta", model.num_weights)


def _read_array(array: Any, name: str, size: int) -> Any:
    if not _has_shape(array, size):
        shape = jax.tree.map(jax.numpy.shape, array)
        raise InputError(
            f"{name} has shape {shape!s:.300}, but must be ({size},) or (rows, {size})."
        )
    if jax.numpy.iscomplexobj(array):
        refuse_complex(name)
    return gathered(array)
