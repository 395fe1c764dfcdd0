"""NumPy's decompositions, in a form that Ctrl-C can interrupt."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from wideqnn._arrays import Array
from wideqnn._backends.threads import run_interruptibly

_MOST_QUICK_PRODUCTS = 1e9  # those of a matrix of 1,000 rows, which takes about 0.2 s


def decompose(routine: Callable[..., Any], matrices: Array, *others: Any, **options: Any) -> Any:
    """Call a routine of `np.linalg` on a matrix or a stack of them, which may be on a GPU."""
    call = partial(routine, matrices, *others, **options)
    products = matrices.size * min(matrices.shape[-2:])
    is_long = isinstance(matrices, np.ndarray) and products > _MOST_QUICK_PRODUCTS
    return run_interruptibly(call) if is_long else call()
