"""Cotangents: the weights with which a gradient sums the values' derivatives.

Any function serves as one. `FixedCotangent` and `RowLoss` also run inside compiled code.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from wideqnn._arrays import Floats

# Given one batch's values (members, rows, outputs) and its place, their cotangent. It leaves the
# values as they are. It may be called for several batches at once, from several threads.
Cotangent = Callable[[Floats, slice, slice], Floats]


@dataclass(slots=True)
class FixedCotangent:
    """A cotangent (S, n, outputs) that does not depend on the values."""

    array: Floats

    def __call__(self, values: Floats, members: slice, rows: slice) -> Floats:
        return self.array[members, rows]


def fixed(cotangent: Floats) -> Cotangent:
    return FixedCotangent(cotangent)


class LossFormula(NamedTuple):
    """A loss that is a sum of terms, as functions of a value f and its target y.

    They use only arithmetic and ufuncs, so they take numbers in compiled code and arrays elsewhere.
    """

    term: Callable[[Any, Any], Any]
    slope: Callable[[Any, Any], Any]  # The derivative of the row's loss by the value.
    takes_log_softmax: bool = False  # Whether f is the log-softmax of the row's values.

    def terms(self, values: Floats, y: Floats) -> Floats:
        return self.term(log_softmax(values) if self.takes_log_softmax else values, y)

    def derivative(self, values: Floats, y: Floats) -> Floats:
        return self.slope(log_softmax(values) if self.takes_log_softmax else values, y)


SQUARED = LossFormula(term=lambda f, y: 0.5 * np.square(f - y), slope=lambda f, y: f - y)


def log_softmax(values: Floats) -> Floats:
    """Over the outputs. SciPy's takes no arrays on the GPU."""
    shifted = values - values.max(axis=2, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=2, keepdims=True))


@dataclass(slots=True)
class RowLoss:
    """A loss on some rows. As a cotangent, it gives the loss's derivative by each value."""

    formula: LossFormula
    y: Floats  # (S or 1, n, outputs), or with no outputs if the formula reads no targets
    offset: Floats | None = None  # (n, outputs), which is added to the values
    weights: Floats | None = None  # (n, 1), which multiply each row's loss

    def __call__(self, values: Floats, members: slice, rows: slice) -> Floats:
        part = self.part(members, rows)
        f = values if part.offset is None else values + part.offset
        derivative = self.formula.derivative(f, part.y)
        return derivative if part.weights is None else derivative * part.weights

    def total(self, values: Floats) -> Floats:
        """The loss of each member, (S,)."""
        terms = self.formula.terms(values if self.offset is None else values + self.offset, self.y)
        return (terms if self.weights is None else terms * self.weights).sum(axis=(1, 2))

    def shifted(self, constant: Floats) -> "RowLoss":
        return replace(self, offset=constant if self.offset is None else constant + self.offset)

    def part(self, members: slice, rows: slice) -> "RowLoss":
        return RowLoss(
            self.formula,
            self.y[members if len(self.y) > 1 else slice(None), rows],
            None if self.offset is None else self.offset[rows],
            None if self.weights is None else self.weights[rows],
        )


def shifted(cotangent: Cotangent, constant: Floats) -> Cotangent:
    """The same cotangent, for values from which a constant (n, outputs) has been left out."""
    if isinstance(cotangent, FixedCotangent):
        return cotangent
    if isinstance(cotangent, RowLoss):
        return cotangent.shifted(constant)
    return lambda values, members, rows: cotangent(values + constant[rows], members, rows)
