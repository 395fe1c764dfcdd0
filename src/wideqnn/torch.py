"""A network as a PyTorch layer."""

import sys
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from wideqnn._arrays import Floats
from wideqnn._errors import UnsupportedError
from wideqnn._extras import require
from wideqnn._gpu_arrays import as_cupy
from wideqnn._interop.derivatives import (
    keeps_jacobian,
    read_model,
    refuse_complex,
    refuse_second_derivative,
)
from wideqnn._models.function import Function
from wideqnn._models.head import Head
from wideqnn._models.model import Model, function_of

if TYPE_CHECKING:
    import torch
else:
    torch = require("torch")

__all__ = ["QuantumLayer"]


class QuantumLayer(torch.nn.Module):
    """A model as a PyTorch module, with first derivatives by its inputs and its weights.

    The work is done in float64, and results take the inputs' dtype and device. If the model and
    the tensors are on the GPU, nothing is copied to the host. Differentiating a derivative
    raises `UnsupportedError`. `torch.compile` compiles the code around the layer, and
    tracers such as `torch.export` are refused.

    Parameters
    ----------
    model : Model
        A `Network`, `Copies` or `Mixture`. It is kept as the attribute `model`.
    theta : array_like of shape (P,) or (S, P), optional
        The start of the parameter `weight`. By default it is the model's `imported_weights`, if it
        has them, and else drawn from its `init`, seeded by PyTorch's generator.
    dtype : torch.dtype, optional
        That of `weight`. By default it is PyTorch's default.

    Examples
    --------
    >>> import torch, wideqnn as wq
    >>> from wideqnn.torch import QuantumLayer
    >>> layer = QuantumLayer(wq.Network(wq.circuits.brickwork(100, 2, 3)))
    >>> layer(torch.ones(5, 3)).sum().backward()
    >>> layer.weight.grad.shape
    torch.Size([200])
    """

    def __init__(
        self, model: Model, theta: ArrayLike | None = None, *, dtype: torch.dtype | None = None
    ) -> None:
        super().__init__()
        shapes = read_model(model).shapes
        self.model = model
        if theta is None:
            theta = _start_of(model)
        weights, single = shapes.read_weights(_as_array(theta) if torch.is_tensor(theta) else theta)
        start = weights[0] if single else weights
        self.weight = torch.nn.Parameter(
            torch.tensor(start.copy(), dtype=dtype or torch.get_default_dtype())
        )

    @torch.compiler.disable  # The compiler cannot trace the engine.
    def forward(self, inputs: torch.Tensor | None = None) -> torch.Tensor:
        """Compute the model's values.

        Parameters
        ----------
        inputs : Tensor of shape (…, d), optional
            The rows. They may be left out if the model has no inputs.

        Returns
        -------
        Tensor of shape (…), or (…, C) for a list of observables
            The values.
        """
        _refuse_tracing()
        if inputs is None:
            inputs = self.weight.new_empty(0)
        function = function_of(self.model)
        rows = inputs.reshape(inputs.shape[:-1].numel(), inputs.shape[-1])
        values = _Evaluate.apply(function, self.weight, rows, torch.is_grad_enabled())
        output_axis = function.shapes.of_values(0)[1:]
        values = values.reshape((*self.weight.shape[:-1], *inputs.shape[:-1], *output_axis))
        dtype = inputs.dtype if inputs.is_floating_point() else self.weight.dtype
        return values.to(dtype).to(inputs.device)

    def extra_repr(self) -> str:
        """Describe the layer when a module is printed.

        Returns
        -------
        str
            The model's own description.
        """
        return repr(self.model)


def _start_of(model: Model) -> Floats:
    source = function_of(model).source
    if source is not None and source.weights is not None:
        return source.weights
    theta = model.init(int(torch.randint(2**62, (), device="cpu")))
    if isinstance(model, Head) and function_of(model.model).source is not None:
        theta[: model.model.num_weights] = _start_of(model.model)
    return theta


def _refuse_tracing() -> None:
    """A tracer of tensor operations sees none of the engine's, and would record a constant."""
    proxies = sys.modules.get("torch.fx.experimental.proxy_tensor")
    if torch.jit.is_tracing() or (proxies is not None and proxies.get_proxy_mode() is not None):
        raise UnsupportedError(
            "A QuantumLayer cannot be traced by make_fx, torch.export or torch.jit.trace, as it "
            "computes outside PyTorch. Use torch.compile, or trace only the layers around it."
        )


# Apple's GPUs have no float64, and casting while moving from one can give zeros. So every cast in
# this module is made on the CPU.
def _as_array(tensor: Any, stays_on_gpu: bool = False) -> Floats:
    if tensor.is_complex():
        refuse_complex("A QuantumLayer's inputs and weights")
    if stays_on_gpu:
        return as_cupy(tensor.detach().to("cuda", torch.float64, copy=True))
    return np.asarray(tensor.detach().cpu().to(torch.float64, copy=True).numpy())


def _as_tensor(array: Floats, like: Any) -> Any:
    return _wrapped(array).reshape(like.shape).to(like.dtype).to(like.device)


def _wrapped(array: Floats) -> Any:
    return torch.from_numpy(array) if isinstance(array, np.ndarray) else torch.from_dlpack(array)


class _Evaluate(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, function: Function, weight: Any, rows: Any, with_graph: bool) -> Any:
        shapes = function.shapes
        context.on_gpu = function.device.name == "cuda" and (weight.is_cuda or rows.is_cuda)
        if context.on_gpu:
            shapes = shapes.on_gpu(weight, function.device.place)
        theta = shapes.read_weights(_as_array(weight, context.on_gpu))[0]
        X = shapes.read_inputs(_as_array(rows, context.on_gpu))
        context.function = function
        context.arrays = theta, X
        # Only their place in the graph is used later, so changing them in place does no harm.
        context.tensors = weight, rows
        context.jacobians = None
        needs_gradient = with_graph and any(context.needs_input_grad)
        if needs_gradient and keeps_jacobian(function, len(theta) * len(X)):
            values, *context.jacobians = function.jacobians(theta, X, context.needs_input_grad[2])
        else:
            values = function.values(theta, X)
        return _wrapped(values)

    @staticmethod
    @torch.compiler.disable
    def backward(context: Any, cotangent: Any) -> tuple[Any, ...]:
        return None, *_PullBack.apply(context, cotangent, *context.tensors), None


class _PullBack(torch.autograd.Function):
    """The backward pass as a node of the graph, so that differentiating it is refused.

    Without the node, PyTorch would take the gradient for a constant.
    """

    @staticmethod
    def forward(_: Any, evaluation: Any, cotangent: Any, *tensors: Any) -> tuple[Any, ...]:
        _refuse_tracing()
        factors = _as_array(cotangent, evaluation.on_gpu)
        needed = evaluation.needs_input_grad[1:3]
        if evaluation.jacobians is None:
            gradients = evaluation.function.pull_back(*evaluation.arrays, factors, needed[1])
        else:
            by_weights, by_inputs = evaluation.jacobians
            gradients = (
                np.einsum("snc,sncp->sp", factors, by_weights),
                np.einsum("snc,sncd->nd", factors, by_inputs),
            )
        return tuple(
            _as_tensor(gradient, tensor) if is_needed else None
            for gradient, tensor, is_needed in zip(gradients, tensors, needed, strict=True)
        )

    backward = staticmethod(refuse_second_derivative)
