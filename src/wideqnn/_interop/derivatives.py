"""How the PyTorch and JAX adapters check their arguments."""

from typing import Any, NoReturn

from wideqnn._errors import InputError
from wideqnn._models.function import Function
from wideqnn._models.model import Model, function_of


def read_model(model: Any) -> Function:
    if not isinstance(model, Model):
        raise InputError(f"This needs a Network, Copies, Head or Mixture, not {model!r:.80}.")
    return function_of(model)


def refuse_complex(name: str) -> NoReturn:
    raise InputError(f"{name} must be real, not complex.")
