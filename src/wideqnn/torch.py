"""A network as a PyTorch layer."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from wideqnn._arrays import Floats
from wideqnn._checks import read_shots
from wideqnn._errors import InputError
from wideqnn._extras import require
from wideqnn._interop.derivatives import read_model
from wideqnn._models.function import Function
from wideqnn._models.head import Head
from wideqnn._models.model import Model, function_of

if TYPE_CHECKING:
    import torch
else:
    torch = require("torch")

# This imports PyTorch, so it follows the check that it is installed.
from wideqnn._interop.pytorch import values_of

__all__ = ["QuantumLayer"]


class QuantumLayer(torch.nn.Module):
    """A model as a PyTorch module, with derivatives of any order by its inputs and its weights.

    It works with `create_graph`, `torch.func` and `torch.compile`. Tracers such as `torch.export`
    are refused. The work is done in float64, and results take the inputs' dtype and device. If the
    model and the tensors are on the GPU, nothing is copied to the host.

    Parameters
    ----------
    model : Model
        A `Network`, `Copies`, `Head` or `Mixture`. It is kept as the attribute `model`.
    theta : array_like of shape (P,) or (S, P), optional
        The start of the parameter `weight`. By default it is the model's `imported_weights`, if it
        has them, and else drawn from its `init`, seeded by PyTorch's generator.
    dtype : torch.dtype, optional
        That of `weight`. By default it is PyTorch's default.
    shots : int, optional
        Measure the values with this many shots, and the gradients by the parameter-shift rule with
        as many for each shift. PyTorch's generator seeds them. There are then only first
        derivatives, in reverse mode. It is kept as the attribute `shots`, which may be changed.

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
        self,
        model: Model,
        theta: ArrayLike | None = None,
        *,
        dtype: torch.dtype | None = None,
        shots: int | None = None,
    ) -> None:
        super().__init__()
        shapes = read_model(model).shapes
        self.model = model
        self.shots = None if shots is None else read_shots(shots)
        if theta is None:
            theta = _start_of(model)
        elif isinstance(theta, torch.Tensor):
            theta = (
                theta.cpu().to(torch.promote_types(theta.dtype, torch.float64)).numpy(force=True)
            )
        weights, single = shapes.read_weights(theta)
        start = weights[0] if single else weights
        self.weight = torch.nn.Parameter(
            torch.tensor(start.copy(), dtype=dtype or torch.get_default_dtype())
        )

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
        weight = self.weight
        if inputs is None:
            inputs = weight.new_empty(0)
        function = function_of(self.model)
        if not inputs.ndim or inputs.shape[-1] != function.num_inputs:
            raise InputError(
                f"The inputs have shape {tuple(inputs.shape)}, but the model has "
                f"{function.num_inputs} inputs, so they must have shape (…, {function.num_inputs})."
            )
        rows = (
            inputs
            if inputs.ndim == 2
            else inputs.reshape(inputs.shape[:-1].numel(), inputs.shape[-1])
        )
        theta = weight if weight.ndim == 2 else weight.unsqueeze(0)
        if self.shots is None:
            values = values_of(function, theta, rows)
        else:
            values = _measured_values_of(function, theta, rows, self.shots)
        output_axis = function.shapes.of_values(0)[1:]
        values = values.reshape((*weight.shape[:-1], *inputs.shape[:-1], *output_axis))
        dtype = inputs.dtype if inputs.is_floating_point() else weight.dtype
        return values.to(dtype).to(inputs.device)

    def extra_repr(self) -> str:
        """Describe the layer when a module is printed.

        Returns
        -------
        str
            The model's own description.
        """
        return repr(self.model) + ("" if self.shots is None else f", shots={self.shots}")


@torch.compiler.disable  # The compiler would merge equal calls, whose shots must differ.
def _measured_values_of(function: Function, theta: Any, X: Any, shots: int) -> Any:
    return values_of(function.with_shots(read_shots(shots), _new_generator), theta, X)


def _new_generator() -> np.random.Generator:
    return np.random.default_rng(int(torch.randint(2**62, (), device="cpu")))


def _start_of(model: Model) -> Floats:
    source = function_of(model).source
    if source is not None and source.weights is not None:
        return source.weights
    theta = model.init(_new_generator())
    if isinstance(model, Head) and function_of(model.model).source is not None:
        theta[: model.model.num_weights] = _start_of(model.model)
    return theta
