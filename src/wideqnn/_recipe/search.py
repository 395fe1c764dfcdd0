"""The search over input maps and scales, whichever way a candidate is judged."""

from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, Protocol, TypeVar

from wideqnn._errors import InputError, TooCostlyError
from wideqnn._recipe.inputs import InputMap

# Scales lie on a ladder whose rungs are a factor √2 apart, from 0.025 to 3.2.
_LOWEST_SCALE = 0.025
_RUNGS = range(15)
COARSE_RUNGS = (6, 10, 2)
_RUNGS_FOR_A_MAP = (5, 9)
_AS_GOOD = 1.02
# An error this small, as a share of the targets' variance, is not worth any longer training.
NEGLIGIBLE_ERROR = 0.001
# A map must cut the error by a factor, and by a share of the targets' variance. It was proposed
# from the same rows, which flatters it, and it makes the model harder to explain.
_MAP_FACTOR = 0.8
_MAP_MARGIN = 0.04
_MAP_MARGIN_FOR_CLASSES = 0.15  # A closer fit to ±1 need not bring more right answers.


class Judged(Protocol):
    @property
    def mistakes(self) -> float:
        """What is minimised: the held-out `Problem.mistakes`, as a share of a constant's."""

    @property
    def effort(self) -> float:
        """It settles near ties: the less, the easier the training."""


Result = TypeVar("Result", bound=Judged)


class Place(NamedTuple):
    """Map number 0 is the features as they are."""

    map_number: int
    rung: int


class Search(Generic[Result]):
    """Climbs the ladder of scales for each map. `judge` takes a map and a scale.

    Once `can_go_on` turns false, the best so far is taken.
    """

    def __init__(
        self,
        judge: Callable[[InputMap | None, float], Result],
        maps: Sequence[InputMap],
        has_classes: bool,
        can_go_on: Callable[[], bool] = lambda: True,
    ) -> None:
        self._judge = judge
        self._maps = [None, *maps]
        self._map_margin = _MAP_MARGIN_FOR_CLASSES if has_classes else _MAP_MARGIN
        self._can_go_on = can_go_on
        self._failures: dict[Place, InputError] = {}
        self.results: dict[Place, Result] = {}

    def run(self, starts: Sequence[Place], strides: Sequence[int]) -> Place:
        """The best place. It tries the starts, each other map, and then ever nearer neighbours."""
        for place in starts:
            self._try(place)
        for number in range(len(self._maps)):
            if not any(place.map_number == number for place in starts):
                for rung in _RUNGS_FOR_A_MAP:
                    self._try(Place(number, rung))
        for rung in _RUNGS:  # The circuit may be defined only for small inputs.
            if not self.results:
                self._try(Place(0, rung))
        if not self.results:
            raise next(iter(self._failures.values()))
        for stride in strides:
            tried = None
            while tried != (best := self._best()):
                tried = best
                self._try(best._replace(rung=best.rung + stride))
                if self._best() == best:
                    self._try(best._replace(rung=best.rung - stride))
        return self._best()

    def _try(self, place: Place) -> None:
        is_new = place not in self.results and place not in self._failures
        if is_new and place.rung in _RUNGS and (not self.results or self._can_go_on()):
            scale = _LOWEST_SCALE * 2 ** (place.rung / 2)
            try:
                self.results[place] = self._judge(self._maps[place.map_number], scale)
            except TooCostlyError:
                raise
            except InputError as error:
                self._failures[place] = error

    def _best(self) -> Place:
        errors = {place: result.mistakes for place, result in self.results.items()}
        plain = {place: error for place, error in errors.items() if not place.map_number}
        if plain:
            least = min(plain.values())
            bar = min(_MAP_FACTOR * least, least - self._map_margin)
            errors = {place: error for place, error in errors.items() if error < bar} or plain
        bar = _AS_GOOD * min(errors.values()) + NEGLIGIBLE_ERROR
        good = [place for place, error in errors.items() if error <= bar]
        # Efforts on a grid of times often tie, and rounding must not decide. A larger scale moves
        # the angles less.
        least_effort = min(self.results[place].effort for place in good)
        easiest = [place for place in good if self.results[place].effort <= 1.001 * least_effort]
        return max(easiest, key=lambda place: place.rung)
