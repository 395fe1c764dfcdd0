"""JAX's 64-bit mode, whose switch moved in JAX 0.8."""

from contextlib import AbstractContextManager
from typing import Any


def double_precision(jax: Any) -> AbstractContextManager[None]:
    """JAX rounds to single precision unless told not to."""
    return (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64(True)
