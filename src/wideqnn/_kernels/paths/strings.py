"""Pauli strings that are stored as one label a wire, for compiled loops."""

from typing import NamedTuple

from wideqnn._arrays import Array, Ints
from wideqnn._compile.paulis import anticommuting
from wideqnn._jit import inlined, int64


class Strings(NamedTuple):
    """A list of sparse strings. String k has the pieces starts[k]:starts[k + 1]."""

    starts: Ints
    wires: Ints
    paulis: Ints


@inlined
def anticommuting_with(labels: Array, row: int, strings: Strings, index: int) -> int:
    """As `anticommuting`, for a whole row of labels and a whole string."""
    found = 0
    for piece in range(strings.starts[index], strings.starts[index + 1]):
        found ^= anticommuting(int64(labels[row, strings.wires[piece]]), strings.paulis[piece])
    return found
