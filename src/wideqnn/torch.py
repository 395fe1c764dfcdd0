"""A network as a PyTorch layer."""

from typing import TYPE_CHECKING, Any

import numpy as np

from wideqnn._extras import require
from wideqnn._interop.derivatives import check_model, keeps_jacobian
from wideqnn._models.model import function_of, shapes_of

if TYPE_CHECKING:
    import torch
else:
    torch = require("torch")

__all__ = ["QuantumLayer"]


class QuantumLayer(torch.nn.Module):
    """Maps inputs (…, d) to values (…), or (…, C) for a list of observables.

    Its parameter `weight` is theta. By default that is drawn from the model's `init`, seeded by
    PyTorch's generator, in PyTorch's default dtype. The work is in float64, and results
    take the inputs' dtype and device. It has first derivatives, by inputs and by weights.
    """

    def __init__(self, model: Any, theta: Any = None, *, dtype: Any = None) -> None:
        super().__init__()
        self.model = check_model(model)
        if theta is None:
            theta = model.init(int(torch.randint(2**62, ())))
        shapes_of(model).read_weights(theta)
        self.weight = torch.nn.Parameter(
            torch.tensor(np.asarray(theta), dtype=dtype or torch.get_default_dtype())
        )

    def forward(self, inputs: Any = None) -> Any:
        if inputs is None:
            inputs = self.weight.new_empty(0)
        rows = inputs.reshape(inputs.shape[:-1].numel(), inputs.shape[-1])
        values = _Evaluate.apply(self.model, self.weight, rows, torch.is_grad_enabled())
        values = values.reshape(
            (*self.weight.shape[:-1], *inputs.shape[:-1], *shapes_of(self.model).of_values(0)[1:])
        )
        return values.to(
            inputs.device, inputs.dtype if inputs.is_floating_point() else self.weight.dtype
        )

    def extra_repr(self) -> str:
        return repr(self.model)


def _as_array(tensor: Any) -> Any:
    return tensor.detach().to("cpu", torch.float64, copy=True).numpy()


class _Evaluate(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, model: Any, weight: Any, rows: Any, differentiable: bool) -> Any:
        theta, X = (
            shapes_of(model).read_weights(_as_array(weight))[0],
            shapes_of(model).read_inputs(_as_array(rows)),
        )
        context.model, context.arrays, context.jacobians = model, (theta, X), None
        context.likes = [(tensor.shape, tensor.device, tensor.dtype) for tensor in (weight, rows)]
        if not (
            differentiable
            and any(context.needs_input_grad)
            and keeps_jacobian(model, len(theta) * len(X))
        ):
            return torch.from_numpy(function_of(model).values(theta, X))
        values, *context.jacobians = function_of(model).jacobians(
            theta, X, context.needs_input_grad[2]
        )
        return torch.from_numpy(values)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, cotangent: Any) -> tuple[Any, ...]:
        weights, by_inputs = _as_array(cotangent), context.needs_input_grad[2]
        if context.jacobians is None:
            gradients = function_of(context.model).pull_back(*context.arrays, weights, by_inputs)
        else:
            by_weight, by_row = context.jacobians
            gradients = (
                np.einsum("snc,sncp->sp", weights, by_weight),
                np.einsum("snc,sncd->nd", weights, by_row),
            )
        results = [
            torch.from_numpy(gradient).reshape(shape).to(device, dtype) if needed else None
            for gradient, (shape, device, dtype), needed in zip(
                gradients, context.likes, context.needs_input_grad[1:3], strict=True
            )
        ]
        return None, *results, None
