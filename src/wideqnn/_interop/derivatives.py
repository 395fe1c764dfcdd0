"""What the PyTorch and JAX adapters share."""

from typing import Any

from wideqnn._errors import InputError
from wideqnn._models.model import Model
from wideqnn._models.network import Network

_MOST_KEPT_DOUBLES = 1 << 23
_MOST_KEPT_OUTPUTS = 4


def check_model(model: Any) -> Any:
    if not isinstance(model, Model):
        raise InputError(f"This needs a Network, Copies or Mixture, not {model!r:.80}.")
    return model


def keeps_jacobian(model: Model, points: int) -> bool:
    """Whether to find the Jacobian with the values, which spares the backward pass a second run."""
    size = points * model.num_outputs * (model.num_weights + model.num_inputs)
    return (
        isinstance(model, Network)
        and model.num_outputs <= _MOST_KEPT_OUTPUTS
        and size <= _MOST_KEPT_DOUBLES
    )
