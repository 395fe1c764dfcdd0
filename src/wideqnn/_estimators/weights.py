"""Weights on rows and on classes."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from wideqnn._arrays import Array, Floats, Ints
from wideqnn._checks import real_array
from wideqnn._data.frames import is_frame
from wideqnn._data.targets import Classes, has_label
from wideqnn._errors import InputError

ClassWeight = Mapping[Any, float] | Literal["balanced"]

_MOST_REPEATS = 4  # on average. More would make a fit far slower than weights do.
LEAST_WEIGHT = 1e-12  # relative to the largest. It stands for zero, whose logarithm is not finite.


def weighted_rows(X: Any, y: Array, sample_weight: ArrayLike) -> tuple[Ints, Floats | None]:
    """The rows that count, and the weights of those that have labels.

    Small whole numbers are counts, and their rows are repeated. The scaling and the folds then see
    them exactly as they would see the repeated table.
    """
    weights = real_array(sample_weight, "sample_weight")
    weights = np.full(len(y), weights) if weights.ndim == 0 else weights
    if weights.shape != (len(y),) or len(X) != len(y):
        raise InputError(
            f"sample_weight has shape {weights.shape}, but X has {len(X)} rows and y has {len(y)}."
        )
    if (weights < 0).any():
        raise InputError(f"sample_weight must not be negative, but it holds {weights.min()}.")
    if not weights.any():
        raise InputError("Every sample weight is zero, so there is nothing to learn.")
    are_counts = not (weights % 1).any() and weights.mean() <= _MOST_REPEATS
    rows = np.arange(len(y)).repeat(weights.astype(int) if are_counts else weights > 0)
    if are_counts:
        return rows, None
    return rows, weights[rows][has_label(y[rows])] if is_frame(X) else weights[rows]


def for_every_class(class_weight: Any, target: Classes) -> ClassWeight | None:
    """The same weights, but a dict names every class, so that it suits rows which lack some."""
    if not isinstance(class_weight, Mapping):
        return class_weight
    factors = with_class_weights(None, class_weight, target, np.arange(len(target.labels)))
    assert factors is not None
    return dict(zip(target.labels.tolist(), factors.tolist(), strict=True))


def with_class_weights(
    weights: Floats | None, class_weight: ClassWeight | None, target: Classes, classes: Array
) -> Floats | None:
    """The rows' weights, each times that of its class."""
    if class_weight is None:
        return weights
    totals = np.bincount(classes, weights, len(target.labels))
    if isinstance(class_weight, Mapping):
        factors = np.ones(len(totals))
        places = target(np.array(list(class_weight), object), strict=False)
        # A fold may lack a rare class, so an unknown label is an error only if it may be a slip.
        if (places < 0).any() and np.count_nonzero(places >= 0) < len(totals):
            unknown = list(class_weight)[int(np.argmin(places))]
            raise InputError(f"class_weight names {unknown!r}, which is not a class of y.")
        given = real_array(list(class_weight.values()), "class_weight")
        factors[places[places >= 0]] = given[places >= 0]
    elif isinstance(class_weight, str) and class_weight == "balanced":
        factors = totals[totals > 0].mean() / np.where(totals > 0, totals, np.inf)
    else:
        raise InputError(f'class_weight must be a dict or "balanced", not {class_weight!r:.80}.')
    if (factors < 0).any() or not factors.any():
        raise InputError("class_weight must not be negative, nor zero for every class.")
    factors = np.maximum(factors, LEAST_WEIGHT * factors.max())
    return factors[classes] * (1 if weights is None else weights)
