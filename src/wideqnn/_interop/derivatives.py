"""What the PyTorch and JAX adapters share."""

from typing import Any, NoReturn, TypeGuard

from wideqnn._errors import InputError, UnsupportedError
from wideqnn._models.function import Function
from wideqnn._models.model import Model, function_of
from wideqnn._models.network_function import NetworkFunction

_MOST_KEPT_DOUBLES = 1 << 23
_MOST_KEPT_OUTPUTS = 4


def read_model(model: Any) -> Function:
    if not isinstance(model, Model):
        raise InputError(f"This needs a Network, Copies or Mixture, not {model!r:.80}.")
    return function_of(model)


def keeps_jacobian(function: Function, points: int) -> TypeGuard[NetworkFunction]:
    """Whether to find the Jacobian with the values, which spares the backward pass a second run."""
    size = points * function.num_outputs * (function.num_weights + function.num_inputs)
    return (
        isinstance(function, NetworkFunction)
        and function.num_outputs <= _MOST_KEPT_OUTPUTS
        and size <= min(_MOST_KEPT_DOUBLES, function.budget.bytes / 8)
    )


def refuse_second_derivative(*_: Any) -> NoReturn:
    raise UnsupportedError(
        "A wideqnn model has first derivatives only, and this differentiates one of them again. "
        "For a loss that holds du/dx, write that derivative as a finite difference of the values."
    )


def refuse_complex(name: str) -> NoReturn:
    raise InputError(f"{name} must be real, not complex.")
