"""Findings on what a circuit sees of its inputs, from random networks on changed rows."""

from collections.abc import Iterator, Sequence
from itertools import combinations, islice

import numpy as np

from wideqnn._arrays import Floats, Ints
from wideqnn._diagnosis.findings import Finding, some_of
from wideqnn._errors import InputError
from wideqnn._models.model import function_of
from wideqnn._models.network import Network

# Values that agree for two rows in each of three networks do not agree by chance.
_ROWS = 2
_MEMBERS = 3
_MOST_PAIRS = 500  # of features to swap, each of which costs a call


class Probe:
    """Tells whether a change of the inputs leaves random networks unchanged."""

    def __init__(self, network: Network, X: Floats) -> None:
        rng = np.random.default_rng(0)
        self._function = function_of(network).changed(is_centered=False)
        self._theta = network.init(rng, size=_MEMBERS)
        self._X = X
        # Mixing rows avoids zeros and ties, which a change might leave as they are.
        mixed = rng.dirichlet(np.ones(len(X)), _ROWS) @ X
        self.rows = (mixed + X[rng.integers(len(X), size=_ROWS)]) / 2
        self.rows += 1e-3 * rng.random(mixed.shape)
        try:
            self._values = self._function.values(self._theta, self.rows)
        except InputError:  # The inputs are constrained, as a state's amplitudes are.
            self.rows = X[:_ROWS]
            self._values = self._function.values(self._theta, self.rows)
        spread = max(float(np.ptp(self._values)), 1e-300)
        self._tolerance = 1e-11 * spread + 1e-15 * np.abs(self._values).max()  # for rounding

    def ignores(self, changed: Floats) -> bool:
        try:
            values = self._function.values(self._theta, changed)
        except InputError:
            return False
        is_same = np.abs(values - self._values).max() <= self._tolerance
        return is_same and not np.array_equal(changed, self.rows)

    def changed(self, columns: list[int], values: Floats) -> Floats:
        rows = self.rows.copy()
        rows[:, columns] = values
        return rows

    def twin_rows(self, columns: list[int]) -> tuple[int, int] | None:
        """Two rows that differ in these columns but give the same values."""
        rows, first = np.unique(self._X[:, columns], axis=0, return_index=True)
        values = self._function.values(self._theta, self._X[first])
        values = values.swapaxes(0, 1).reshape(len(first), -1)
        order = np.argsort(values[:, 0])
        alike = np.abs(np.diff(values[order], axis=0)).max(axis=1) <= self._tolerance
        alike &= np.abs(np.diff(rows[order], axis=0)).max(axis=1, initial=0) > 1e-6
        if not alike.any():
            return None
        return first[order[alike.argmax()]], first[order[alike.argmax() + 1]]


def input_findings(
    network: Network,
    X: Floats,
    row_numbers: Ints | None,
    names: Sequence[str] | None = None,
    is_shifted: bool = False,
) -> Iterator[Finding]:
    """Inputs with the same name read the same feature.

    If the inputs are shifted to be positive, it does no harm that the circuit misses their sign.
    """
    probe = Probe(network, X)
    names = names or network.input_names
    changed = (probe.changed([k], probe.rows[:, [k]] + 0.37) for k in range(len(names)))
    read = [k for k, rows in enumerate(changed) if not probe.ignores(rows)]
    features = dict.fromkeys(names)
    reached = {names[k] for k in read}
    unread = [name for name in features if name not in reached]
    message = "Every feature reaches the output"
    if unread:
        message = f"{len(unread)} of {len(features)} features never reach the output"
        message += f": {some_of(unread)}"
    remedy = (
        "Give each a gate on a measured qubit, about an axis that differs from its neighbours'."
    )
    yield Finding("unread features", bool(unread), float(len(unread)), message + ".", remedy)

    found = [] if is_shifted else list(_missed_signs(probe, read, names))
    found += _symmetries(probe, read, names, row_numbers)
    message = "The circuit tells apart all the inputs that were tried."
    if found:
        message = f"The circuit cannot tell {'; nor '.join(text for text, _ in found[:3])}."
    remedy = " ".join(dict.fromkeys(remedy for _, remedy in found))
    yield Finding("symmetry", bool(found), float(len(found)), message, remedy)


def _missed_signs(probe: Probe, read: list[int], names: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each pair of inputs that look alike, with its remedy."""
    rows = probe.rows
    shift = "Add a constant, such as 1, to each angle that reads a feature."
    if len(read) > 1 and probe.ignores(-rows):
        yield "x from −x", shift
    for k in read:
        if probe.ignores(probe.changed([k], -rows[:, [k]])):
            yield f"{names[k]} from −{names[k]}", shift


def _symmetries(
    probe: Probe, read: list[int], names: Sequence[str], row_numbers: Ints | None
) -> Iterator[tuple[str, str]]:
    """The same for two features that can be swapped, and for two of the rows."""
    rows = probe.rows
    for a, b in islice(combinations(read, 2), _MOST_PAIRS):
        if names[a] != names[b] and probe.ignores(probe.changed([a, b], rows[:, [b, a]])):
            yield f"{names[a]} from {names[b]}", "Give each feature a gate of its own."
    if read and (twins := probe.twin_rows(read)):
        text = "one of the rows from another"
        if row_numbers is not None:
            first, second = (row_numbers[row] for row in sorted(twins))
            text = f"row {first} from row {second}"
        yield text, "Scale the features down, so that each angle spans less than 2π."
