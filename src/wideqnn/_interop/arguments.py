"""A QNode's array arguments: the names of their entries, and how flat values fill them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from wideqnn._errors import InputError

Shape: TypeAlias = "int | Sequence[int] | Sequence[Shape] | Mapping[str, Shape]"
Shapes: TypeAlias = Mapping[str, Shape]


def entry_names(path: Iterable[Any], shape: tuple[int, ...]) -> list[str]:
    """The names of an array's entries in C order, such as "params.layers[0, 1]".

    `path` holds the argument's name, and then the keys or positions that lead to the array.
    """
    name = ".".join(map(str, path))
    return [name + (str(list(index)) if index else "") for index in np.ndindex(shape)]


def names_in(shapes: Shape, path: tuple[Any, ...] = ()) -> list[str]:
    """The names of all entries, in the order of the flat values."""
    parts = _parts_of(shapes)
    if parts is None:
        return entry_names(path, _read_shape(shapes, path))
    return [name for key, part in parts.items() for name in names_in(part, (*path, key))]


def filled(shapes: Shapes, values: Any, batch: tuple[int, ...], others: Any) -> dict[str, Any]:
    """The arguments `others`, joined by those that are cut from the flat values."""
    taken = 0

    def cut(given: Any, present: Any) -> Any:
        nonlocal taken
        if isinstance(given, Mapping):
            present = dict(present or {})
            return present | {key: cut(part, present.get(key)) for key, part in given.items()}
        if _parts_of(given) is not None:
            items = [cut(part, None) for part in given]
            return getattr(given, "_make", type(given))(items)  # A named tuple has `_make`.
        shape = batch + _read_shape(given, ())
        first, taken = taken, taken + math.prod(shape)
        return values[first:taken].reshape(shape) if shape else values[first]

    return cut(shapes, others)


def _parts_of(given: Any) -> Mapping[Any, Any] | None:
    """The shapes in a dict, list or tuple of shapes, by key, or None for one array's shape."""
    if isinstance(given, Mapping):
        return given
    if isinstance(given, tuple | list) and any(
        isinstance(p, tuple | list | Mapping) for p in given
    ):
        return dict(zip(getattr(given, "_fields", range(len(given))), given, strict=True))
    return None


def _read_shape(given: Any, path: tuple[Any, ...]) -> tuple[int, ...]:
    shape = tuple(given) if isinstance(given, tuple | list) else (given,)
    if not all(isinstance(size, int | np.integer) and size >= 0 for size in shape):
        raise InputError(
            f"The shape of {'.'.join(map(str, path))} must be a length, a tuple of them, or a dict "
            f"or list of shapes, not {given!r:.80}."
        )
    return shape
