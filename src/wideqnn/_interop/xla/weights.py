"""theta from a pytree of weights, whose arrays are placed by the names of the model's weights."""

import re
from collections.abc import Sequence
from typing import Any

import jax

from wideqnn._errors import InputError
from wideqnn._interop.arguments import entry_names


def arrays_in_order(tree: Any, names: Sequence[str]) -> list[Any]:
    """The arrays of a pytree, in the order in which they make up theta.

    The pytree is a dict by the QNode's argument names, a sequence of its arguments, or its only one.
    """
    arguments = list(dict.fromkeys(re.split(r"[.\[]", name)[0] for name in names))
    readings = [tree]
    if len(arguments) == 1:
        readings.append({arguments[0]: tree})
    if isinstance(tree, tuple | list) and len(tree) == len(arguments):
        readings.append(dict(zip(arguments, tree, strict=True)))
    place_of = {name: place for place, name in enumerate(names)}
    for reading in readings:
        named = [pair for pair in _named_arrays(reading) if pair[0]]
        named.sort(key=lambda pair: place_of.get(pair[0][0], -1))
        if [name for entries, _ in named for name in entries] == list(names):
            return [array for _, array in named]
    raise InputError(
        f"theta has shape {jax.tree.map(jax.numpy.shape, tree)!s:.300}, but must be "
        f"({len(names)},) or (rows, {len(names)}), or a pytree of arrays whose last entries are "
        f"{_last_entries(names):.300}. Use jax.vmap for an ensemble of pytrees."
    )


def _named_arrays(tree: Any) -> list[tuple[list[str], Any]]:
    return [
        (
            entry_names(
                (jax.tree_util.keystr((key,), simple=True) for key in path), jax.numpy.shape(array)
            ),
            array,
        )
        for path, array in jax.tree.leaves_with_path(tree)
    ]


def _last_entries(names: Sequence[str]) -> str:
    """The name of each array's last entry, which shows the array's shape."""
    return ", ".join({name.partition("[")[0]: name for name in names}.values())
