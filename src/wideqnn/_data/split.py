"""Choosing the test rows of a data set that comes without any."""

from collections.abc import Collection
from typing import Any

import numpy as np

from wideqnn._arrays import Bools
from wideqnn._data.duplicates import originals
from wideqnn._data.features import Features
from wideqnn._data.targets import Classes, Task, as_array, fit_target
from wideqnn._errors import InputError

_TEST_SHARE = 0.25


def choose_test_rows(
    X: Any, y: Any, *, task: Task | None = None, keep: Collection[str | int] = (), seed: int = 0
) -> Bools:
    """For each labelled row, whether to hold it out: a quarter of each class, never its last row.

    Copies of a row go with it, even if they differ in a column that is left out.
    """
    y = as_array(y)
    target = fit_target(y, task)
    groups = target(y) if isinstance(target, Classes) else np.zeros(len(y), int)
    first = originals(Features.fit(X, rescale=False, keep=keep)(X))
    is_original = first == np.arange(len(first))
    rng = np.random.default_rng(seed)
    is_held = np.zeros(len(groups), bool)
    for group in range(groups.max() + 1):
        rows = rng.permutation(np.flatnonzero((groups == group) & is_original))
        is_held[rows[: int(len(rows) * _TEST_SHARE + 0.5)]] = True
    if not is_held.any():
        raise InputError("There are too few rows to hold any out. Give test rows of your own.")
    return is_held[first]
