"""A circuit's start state from its prepared amplitudes, and the derivatives by those."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from wideqnn._arrays import Array, Floats, Ints, joined, starts_of
from wideqnn._checks import unit_vectors
from wideqnn._circuit.expressions import CONSTANT
from wideqnn._compile.dense.whole import Preparation


class StartState:
    """The product of some preparations, on their `qubits` alone. The first is the low bit.

    Its methods take the `values` (rows, points) of a formula, whose `rows` the amplitudes read.
    """

    def __init__(self, preparations: Sequence[Preparation], rows: Ints, is_density: bool) -> None:
        self._preparations = preparations
        bounds = starts_of([len(each.amplitudes) for each in preparations]).tolist()
        self._rows = [rows[a:b] for a, b in zip(bounds, bounds[1:], strict=False)]  # noqa: RUF007
        self._varies = [(each.amplitudes["node"] != CONSTANT).any() for each in preparations]
        self._is_density = is_density
        self.qubits = joined([each.qubits for each in preparations])

    def at(self, values: Floats) -> Array:
        """(points, amplitudes), or one row for all the points."""
        states = _product([unit for unit, _ in self._factors(values)])
        return _product([states.conj(), states]) if self._is_density else states

    def pull_back(self, values: Floats, adjoints: Array, slopes: Floats) -> None:
        """From `adjoints` (points, outputs, amplitudes), add to `slopes` (points, outputs, rows)."""
        factors = self._factors(values)
        units = [unit for unit, _ in factors]
        leading = adjoints.shape[:2]
        if self._is_density:
            state = _product(units)
            size = state.shape[1]
            adjoints = (adjoints.reshape(*leading, size, size) @ state[:, None, :, None])[..., 0]
        for index in np.flatnonzero(self._varies).tolist():
            unit, parts = factors[index]
            own = adjoints
            if len(units) > 1:
                below, above = (
                    _product(each).conj() for each in (units[:index], units[index + 1 :])
                )
                split = adjoints.reshape(*leading, above.shape[1], unit.shape[1], below.shape[1])
                own = np.einsum("...cajb,...a,...b->...cj", split, above, below)
            own = np.ascontiguousarray(own).view(float)
            direction = unit.view(float)[:, None]
            # The length of the amplitudes does not matter, so the part along them is taken off.
            across = own - np.vecdot(own, direction)[..., None] * direction
            lengths = np.vecdot(parts.T[:, None], direction)[..., None]
            scales = self._preparations[index].amplitudes["scale"]
            _add_to_rows(slopes, self._rows[index], across * (2 / lengths) * scales)

    def _factors(self, values: Floats) -> list[tuple[Array, Floats]]:
        """Each preparation's unit vectors (points, amplitudes), and its terms (terms, points)."""
        factors = []
        for each, rows, varies in zip(self._preparations, self._rows, self._varies, strict=True):
            parts = each.amplitudes["offset"][:, None]
            if varies:
                parts = values[rows] * each.amplitudes["scale"][:, None] + parts
            unit = np.ascontiguousarray(unit_vectors(parts, each.normalize).T).view(complex)
            factors.append((unit, parts))
        return factors


def _product(factors: list[Array]) -> Array:
    """The tensor product at each point. The first factor has the low bits."""

    def joint(low: Array, high: Array) -> Array:
        product = high[:, :, None] * low[:, None]
        return product.reshape(len(product), -1)

    return reduce(joint, factors) if factors else np.ones((1, 1), complex)


def _add_to_rows(slopes: Floats, rows: Ints, added: Floats) -> None:
    """As `slopes[..., rows] += added`, where a row may come several times."""
    count = slopes.shape[-1]
    places = np.arange(0, slopes.size, count)[:, None] + rows
    slopes += np.bincount(places.ravel(), added.ravel(), slopes.size).reshape(slopes.shape)
