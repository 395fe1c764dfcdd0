"""Cotangents: the weights with which a gradient sums the values' derivatives."""

from collections.abc import Callable

from wideqnn._arrays import Floats

# Given one batch's values (members, rows, outputs) and its place, their cotangent. It leaves the
# values as they are. It may be called for several batches at once, from several threads.
Cotangent = Callable[[Floats, slice, slice], Floats]


def fixed(cotangent: Floats) -> Cotangent:
    """A cotangent (S, n, outputs) that does not depend on the values."""
    return lambda _, members, rows: cotangent[members, rows]
