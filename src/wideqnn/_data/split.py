"""Holding rows out, as test rows or in folds, so that they are really new to the others."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from wideqnn._arrays import Bools, Floats, Ints
from wideqnn._data.duplicates import originals

SplitKind = Literal["random", "groups", "order"]

_TEST_SHARE = 0.25
# Longer blocks of time are more nearly independent, and fewer would leave no degrees of freedom.
_TIME_BLOCKS = 5


class Fold(NamedTuple):
    """The indices of the rows to train on and of those to hold out, each in ascending order."""

    train: Ints
    held: Ints


@dataclass(frozen=True, eq=False)
class Splitter:
    """Knows which rows depend on each other, and splits them accordingly.

    Rows with the same number in `units` are never parted: they are copies, or share a group or a
    time. With `times`, the rows that are held out come after those that are trained on.
    """

    units: Ints  # (n,)
    times: Ints | None = None  # (n,), each row's rank in time
    kind: SplitKind = "random"

    @classmethod
    def of_copies(cls, X: Floats) -> "Splitter":
        """For rows of which nothing is known but their numbers."""
        return cls(originals(X))

    def take(self, rows: Ints | Bools) -> "Splitter":
        """The splitter of these rows."""
        times = None if self.times is None else self.times[rows]
        return replace(self, units=self.units[rows], times=times)

    def test_split(self, classes: Ints | None = None, seed: int = 0) -> Fold:
        """Hold out a quarter of the units: the latest, or at random a quarter of each class.

        With too few units, no row is held out.
        """
        units = self._numbered_units()
        if self.times is not None:
            return _fold(self._shares_of_time(units) > 1 - _TEST_SHARE, units)
        is_held = np.zeros(units.max() + 1, bool)
        for members in _shuffled_by_class(units, classes, seed):
            is_held[members[: int(len(members) * _TEST_SHARE + 0.5)]] = True
        return _fold(is_held, units)

    def folds(self, count: int, classes: Ints | None = None, seed: int = 0) -> list[Fold]:
        """Up to `count` folds, of which none is empty on either side. One unit gives no fold.

        Without times, each row is held out once, and each class is spread evenly over the folds.
        With times, the later half is cut into blocks, and each follows the rows that it trains on.
        """
        units = self._numbered_units()
        if not units.any():
            return []
        if self.times is not None:
            blocks = np.ceil((2 * self._shares_of_time(units) - 1) * count)[units]
            return [
                Fold(np.flatnonzero(blocks < block), np.flatnonzero(blocks == block))
                for block in np.unique(blocks)[1:]
                if block > 0
            ]
        # The units are dealt out in turn, class after class.
        dealt = np.concatenate(_shuffled_by_class(units, classes, seed))
        fold_of = np.argsort(dealt) % count
        return [_fold(fold_of == fold, units) for fold in range(min(count, len(dealt)))]

    def clusters(self) -> Ints:
        """For each row, which of the independent pieces it is in, numbered from 0.

        A standard error counts these: the units or, for rows in order, a few blocks of time.
        """
        units = self._numbered_units()
        if self.kind != "order":
            return units
        blocks = np.minimum(self._shares_of_time(units) * _TIME_BLOCKS, _TIME_BLOCKS - 1).astype(
            int
        )
        return np.unique(blocks, return_inverse=True)[1][units]

    def _numbered_units(self) -> Ints:
        """The units, numbered from 0 as they first appear, so that their own numbers play no part."""
        _, first, units = np.unique(self.units, return_index=True, return_inverse=True)
        return np.argsort(np.argsort(first))[units]

    def _shares_of_time(self, units: Ints) -> Floats:
        """For each unit, the share of the rows up to its middle, with units in order of their start.

        The first unit gets 0 and the last 1, so that each side of any cut has one.
        """
        assert self.times is not None
        starts = np.full(units.max() + 1, self.times.max())
        np.minimum.at(starts, units, self.times)
        order = np.argsort(starts, kind="stable")
        sizes = np.bincount(units)[order]
        shares = (np.cumsum(sizes) - sizes / 2) / len(units)
        shares[-1] = 1.0
        shares[0] = 0.0
        return shares[np.argsort(order)]


def _shuffled_by_class(units: Ints, classes: Ints | None, seed: int) -> list[Ints]:
    """The units of each class in random order. Those with several classes form one more list."""
    unit_classes = np.zeros(units.max() + 1, int)
    if classes is not None:
        unit_classes[units] = classes
        unit_classes[units[unit_classes[units] != classes]] = classes.max() + 1
    rng = np.random.default_rng(seed)
    return [
        rng.permutation(np.flatnonzero(unit_classes == label)) for label in np.unique(unit_classes)
    ]


def _fold(is_unit_held: Bools, units: Ints) -> Fold:
    is_held = is_unit_held[units]
    return Fold(np.flatnonzero(~is_held), np.flatnonzero(is_held))
