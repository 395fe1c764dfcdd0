"""Other ways to feed the features to a circuit, for the data on which plain training fails.

Each feature has only a few weights to carry it. So training cannot reach a signal that lies in two
features of a hundred, or in the small difference of two that are nearly equal. The tests here only
propose a map; validation decides whether it is used.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri

from wideqnn._arrays import Floats, Ints

_MOST_ROWS = 2000  # A signal too weak to show in so many is not worth a map.
_FALSE_ALARM = 0.01  # the chance that a test finds a signal in noise, which costs a few candidates
_MOST_SELECTED = 16  # Among more, each would get too few further inputs to gain by it.
# A direction with less variance than this takes twenty times as long to learn as a feature does.
_WEAK = 0.05


@dataclass(frozen=True, eq=False)
class InputMap:
    """Input j of the circuit reads column `columns[j]` of (X - centre) @ mixing, or of X itself.

    Inputs saturate at `low` and `high`, their range on the training rows.
    """

    columns: Ints
    centre: Floats | None
    mixing: Floats | None
    low: Floats
    high: Floats

    def __call__(self, X: Floats) -> Floats:
        if self.centre is not None and self.mixing is not None:
            X = (X - self.centre) @ self.mixing
        return np.clip(X[:, self.columns], self.low, self.high)

    @property
    def selected(self) -> list[int] | None:
        """The columns that are read, if they are not all."""
        read = np.unique(self.columns)
        return read.tolist() if len(read) < len(self.columns) else None

    @property
    def effect(self) -> str:
        """What is done to the features, to follow "The features are"."""
        effects = [] if self.mixing is None else ["decorrelated"]
        if self.selected:
            effects.append(f"cut down to {len(self.selected)} of {len(self.columns)}")
        return " and ".join(effects)


def circuit_inputs(X: Floats, input_map: InputMap | None, scale: float, shift: float) -> Floats:
    return scale * (X if input_map is None else input_map(X)) + shift


def propose_maps(X: Floats, targets: Floats) -> list[InputMap]:
    """The maps that the training rows give a reason to try. Most data gives none."""
    rows = np.random.default_rng(0).permutation(len(X))[:_MOST_ROWS]
    targets = targets[rows] - targets[rows].mean(axis=0)
    targets = targets[:, targets.any(axis=0)]
    if not targets.size or not X.size:
        return []
    targets = targets / targets.std(axis=0)
    maps = []

    def add(columns: Ints, features: Floats, centre: Floats | None, mixing: Floats | None) -> None:
        low = features.min(axis=0)[columns]
        high = features.max(axis=0)[columns]
        maps.append(InputMap(columns, centre, mixing, low, high))

    if selected := _relevant_features(X[rows], targets):
        add(_shared_out(selected, X.shape[1]), X, None, None)
    if (mixing := _decorrelation(X[rows], targets)) is not None:
        centre = X.mean(axis=0)
        mixed = (X - centre) @ mixing
        add(np.arange(X.shape[1]), mixed, centre, mixing)
        if selected := _relevant_features(mixed[rows], targets):
            add(_shared_out(selected, X.shape[1]), mixed, centre, mixing)
    return maps


def _shared_out(selected: list[int], inputs: int) -> Ints:
    """Each selected feature keeps its own input, and they share the others evenly.

    The order is shuffled, so that every pair of them meets in some light cone.
    """
    columns = np.arange(inputs)
    others = np.setdiff1d(columns, selected)
    columns[others] = np.random.default_rng(0).permutation(np.resize(selected, len(others)))
    return columns


def _decorrelation(X: Floats, targets: Floats) -> Floats | None:
    """The symmetric whitening matrix, if the targets depend on a direction of little variance."""
    rows, features = X.shape
    if rows <= 2 * features:
        return None
    left, singular, right = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
    variances = singular**2 / rows
    varies = variances > 1e-10 * variances[0]
    weak = varies & (variances < _WEAK)
    if not weak.any():
        return None
    explained = np.square(left.T @ targets).mean(axis=1)
    noise = (rows - explained[varies].sum()) / (rows - 1 - varies.sum())
    by_chance = noise * chdtri(weak.sum(), _FALSE_ALARM)
    if explained[weak].sum() < by_chance + 0.05 * rows:  # Less could not be clearly better.
        return None
    return (right[varies].T / np.sqrt(variances[varies])) @ right[varies]


def _relevant_features(X: Floats, targets: Floats) -> list[int]:
    """The features that matter, if they are few, by forward selection with Bonferroni's bound.

    A step adds the function of one feature, or the product of two, that best explains the residual.
    """
    rows, features = X.shape
    if features < 4:  # Each has a large share of the inputs already.
        return []
    standard = _unit_columns(X - X.mean(axis=0)) * np.sqrt(rows)
    bounded = np.tanh(standard)  # Products of unbounded features would pass the test by chance.
    shapes = np.stack([standard, np.sin(2 * standard), np.cos(1.5 * standard)])
    shapes = _unit_columns(shapes - shapes.mean(axis=1, keepdims=True))
    has_pairs = features**2 * targets.size <= 1e9  # More multiplications would take seconds.
    selected: set[int] = set()
    fitted = [np.ones((rows, 1))]
    for _ in range(2 * _MOST_SELECTED):
        basis = np.hstack(fitted)
        residual = targets - basis @ np.linalg.lstsq(basis, targets)[0]
        freedom = rows - basis.shape[1]
        if freedom < rows / 2 or np.mean(residual**2) < 1e-6:
            break
        residual = _unit_columns(residual) * np.sqrt(freedom)
        singles = np.square(shapes.transpose(0, 2, 1) @ residual).sum(axis=2).max(axis=0)
        singles[list(selected)] = 0
        if singles.max() > chdtri(targets.shape[1], _FALSE_ALARM / shapes[:, 0].size):
            found = [int(singles.argmax())]
        elif has_pairs and (found := _best_pair(bounded, residual)):
            fitted.append(bounded[:, found].prod(axis=1, keepdims=True))
        else:
            break
        fitted += [shapes[:, :, feature].T for feature in found if feature not in selected]
        selected.update(found)
        if len(selected) > min(features // 2, _MOST_SELECTED):
            return []
    return sorted(selected)


def _best_pair(X: Floats, residual: Floats) -> list[int]:
    """The two features whose product explains the residual beyond chance, if any do."""
    sums = sum(np.square(X.T @ (column[:, None] * X)) for column in residual.T)
    statistics = sums / np.maximum(np.square(X).T @ np.square(X), 1e-300)
    if statistics.max() <= chdtri(residual.shape[1], 2 * _FALSE_ALARM / statistics.size):
        return []
    return sorted(divmod(int(statistics.argmax()), X.shape[1]))


def _unit_columns(array: Floats) -> Floats:
    """A column that is zero but for rounding stays small."""
    return array / np.maximum(np.linalg.norm(array, axis=-2, keepdims=True), 1e-9)
