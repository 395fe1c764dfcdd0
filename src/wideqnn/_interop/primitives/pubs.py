"""The pubs of a call, checked by Qiskit, with their parameter values as arrays."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np

from wideqnn._arrays import Floats


class Request(NamedTuple):
    """Take values from `rows`, since `pub` may be an earlier one that differs only in those."""

    pub: Any
    rows: Floats  # (pub.parameter_values.size, parameters), in the order of `circuit.parameters`


def read_pubs(pubs: Iterable[Any], coerce: Callable[[Any], Any], values_at: int) -> list[Request]:
    """`coerce` makes one of Qiskit's pubs, and `values_at` is the place of a tuple's values.

    Qiskit's check of a pub takes longer than our simulation, and its gradients send thousands that
    differ only in their values. So it checks the first of each kind.
    """
    given = list(pubs)  # which keeps alive the objects that are told apart by identity
    checked: dict[Hashable, Request] = {}
    requests = []
    for item in given:
        kind = _kind_of(item, values_at)
        if kind in checked:
            pub, rows = checked[kind]
            requests.append(Request(pub, np.array(item[values_at], float).reshape(rows.shape)))
            continue
        pub = coerce(item)
        values = pub.parameter_values
        rows = values.as_array(pub.circuit.parameters).reshape(values.size, values.num_parameters)
        requests.append(Request(pub, rows))
        if kind is not None:
            checked[kind] = requests[-1]
    return requests


def _kind_of(pub: Any, values_at: int) -> Hashable:
    """What a tuple shares with those that differ only in their values. Other pubs give None."""
    if not isinstance(pub, tuple) or len(pub) <= values_at:
        return None
    if not isinstance(values := pub[values_at], np.ndarray | list):
        return None
    return np.shape(values), *map(id, pub[:values_at]), *map(id, pub[values_at + 1 :])
