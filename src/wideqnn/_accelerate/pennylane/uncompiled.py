"""`torch.compile` must leave the search for a trace to Python."""

from collections.abc import Callable
from typing import Any

import torch


@torch.compiler.disable
def call_uncompiled(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)
