"""Findings on what a circuit sees of its inputs, from random networks on changed rows."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from wideqnn._arrays import Floats, Ints
from wideqnn._diagnosis.findings import Finding
from wideqnn._errors import InputError
from wideqnn._models.network import Network

_ROWS, _MEMBERS = 2, 3
_SAME = 1e-11  # of the values' spread
_MOST_PAIRS = 500
_MOST_ROWS = 500  # searched for two that look alike


class Probe:
    """Tells whether a change of the inputs leaves random networks unchanged."""

    def __init__(self, network: Network, X: Floats) -> None:
        rng = np.random.default_rng(0)
        self.network, self._theta = (
            network._changed(_is_centered=False),
            network.init(rng, size=_MEMBERS),
        )
        # Mixing rows avoids zeros and ties, which a change might leave as they are.
        mixed = rng.dirichlet(np.ones(len(X)), _ROWS) @ X
        self.rows, self._X = (
            (mixed + X[rng.integers(len(X), size=_ROWS)]) / 2 + 1e-3 * rng.random(mixed.shape),
            X,
        )
        try:
            self._values = self.network._values(self._theta, self.rows)
        except InputError:  # the inputs are constrained, as a state's amplitudes are
            self.rows = X[:_ROWS]
            self._values = self.network._values(self._theta, self.rows)
        self._tolerance = (
            _SAME * max(float(np.ptp(self._values)), 1e-300) + 1e-15 * np.abs(self._values).max()
        )

    def ignores(self, changed: Floats) -> bool:
        try:
            values = self.network._values(self._theta, changed)
        except InputError:
            return False
        return (
            not np.array_equal(changed, self.rows)
            and np.abs(values - self._values).max() <= self._tolerance
        )

    def changed(self, columns: list[int], values: Floats) -> Floats:
        rows = self.rows.copy()
        rows[:, columns] = values
        return rows

    def twin_rows(self, columns: list[int]) -> tuple[int, int] | None:
        """Two rows that differ in these columns but give the same values."""
        rows, first = np.unique(self._X[:_MOST_ROWS, columns], axis=0, return_index=True)
        values = (
            self.network._values(self._theta, self._X[first]).swapaxes(0, 1).reshape(len(first), -1)
        )
        order = np.argsort(values[:, 0])
        alike = np.abs(np.diff(values[order], axis=0)).max(axis=1) <= self._tolerance
        alike &= np.abs(np.diff(rows[order], axis=0)).max(axis=1, initial=0) > 1e-6
        return (
            (first[order[alike.argmax()]], first[order[alike.argmax() + 1]])
            if alike.any()
            else None
        )


def input_findings(network: Network, X: Floats, row_numbers: Ints) -> Iterator[Finding]:
    probe, names = Probe(network, X), network.input_names
    unread = [
        k for k in range(len(names)) if probe.ignores(probe.changed([k], probe.rows[:, [k]] + 0.37))
    ]
    listed = ", ".join(names[k] for k in unread[:5]) + ", …" * (len(unread) > 5)
    message = f"{len(unread)} of {len(names)} features never reach the output" + (
        f": {listed}." if unread else "."
    )
    remedy = "Give each a gate inside a light cone, about an axis that does not commute with what follows."
    yield Finding("unread features", bool(unread), float(len(unread)), message, remedy)

    found = list(
        _symmetries(probe, [k for k in range(len(names)) if k not in unread], names, row_numbers)
    )
    message = (
        f"It cannot tell {'; nor '.join(found[:3])}."
        if found
        else "No two inputs that were tried look alike."
    )
    remedy = (
        "Alternate the rotations' axes from layer to layer, give each feature its own gate, "
        "and keep angles within one period."
    )
    yield Finding("symmetry", bool(found), float(len(found)), message, remedy)


def _symmetries(
    probe: Probe, read: list[int], names: list[str], row_numbers: Ints
) -> Iterator[str]:
    rows = probe.rows
    if len(read) > 1 and probe.ignores(-rows):
        yield "x from −x"
    for k in read:
        if probe.ignores(probe.changed([k], -rows[:, [k]])):
            yield f"{names[k]} from −{names[k]}"
    for (a, b), _ in zip(combinations(read, 2), range(_MOST_PAIRS), strict=False):
        if probe.ignores(probe.changed([a, b], rows[:, [b, a]])):
            yield f"{names[a]} from {names[b]}"
    if read and (twins := probe.twin_rows(read)):
        yield f"row {row_numbers[min(twins)]} from row {row_numbers[max(twins)]}"
