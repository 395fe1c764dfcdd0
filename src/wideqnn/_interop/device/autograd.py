"""A model as an operation of Autograd, with derivatives of any order."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd.builtins import tuple as make_tuple
from autograd.extend import defjvp_argnums, defvjp_argnums, primitive
from autograd.tracer import getval

from wideqnn._arrays import Floats, starts_of
from wideqnn._interop.derivatives import refuse_complex
from wideqnn._interop.request import Request
from wideqnn._models.function import Function


def values_of(function: Function, theta: Any, X: Any) -> Any:
    """The values (S, n, C) at theta (S, P) and X (n, d)."""
    return _apply(Request(function), theta, X)[0]


@primitive
def joined(*parts: Any) -> Floats:
    """Numbers and arrays end to end. It is one node, however many the parts are."""
    return _as_doubles(np.concatenate(parts, axis=None))


@primitive
def _apply(request: Request, *operands: Any) -> tuple[Floats, ...]:
    return tuple(request(*map(_as_doubles, operands)))


def _as_doubles(array: Any) -> Floats:
    if np.iscomplexobj(array):
        refuse_complex("An angle")
    return np.ascontiguousarray(array, float)


def _pull_back(places: Sequence[int], _: Any, arguments: Any, __: Any) -> Callable[[Any], Any]:
    request, *operands = arguments
    needed = [place + 1 in places for place in range(len(operands))]

    def gradients(cotangents: Any) -> list[Any]:
        found = request.pull_back(_apply, operands, list(cotangents), needed)
        return [
            anp.zeros(anp.shape(arguments[place])) if found[place - 1] is None else found[place - 1]
            for place in places
        ]

    return gradients


def _push_forward(places: Sequence[int], tangents: Any, _: Any, arguments: Any, __: Any) -> Any:
    request, *operands = arguments
    given = dict(zip(places, tangents, strict=True))
    changes = [given.get(place + 1) for place in range(len(operands))]
    return make_tuple(request.push_forward(_apply, operands, changes))


def _split(places: Sequence[int], _: Any, parts: Any, __: Any) -> Callable[[Any], Any]:
    shapes = [np.shape(getval(part)) for part in parts]
    spans = list(pairwise(starts_of([math.prod(shape) for shape in shapes]).tolist()))

    def piece(cotangent: Any, place: int) -> Any:
        start, stop = spans[place]
        return cotangent[start:stop].reshape(shapes[place]) if shapes[place] else cotangent[start]

    return lambda cotangent: [piece(cotangent, place) for place in places]


def _join_tangents(places: Sequence[int], tangents: Any, _: Any, parts: Any, __: Any) -> Any:
    given = dict(zip(places, tangents, strict=True))
    zeros = (np.zeros(anp.shape(part)) for part in parts)
    return joined(*(given.get(place, zero) for place, zero in enumerate(zeros)))


defvjp_argnums(_apply, _pull_back)
defjvp_argnums(_apply, _push_forward)
defvjp_argnums(joined, _split)
defjvp_argnums(joined, _join_tangents)
