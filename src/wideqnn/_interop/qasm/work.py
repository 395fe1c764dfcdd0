"""The limit on what a text may unroll to, so that a short one is read or refused in seconds."""

from collections.abc import Iterator, Sequence
from typing import Any

from wideqnn._budget import Budget
from wideqnn._errors import RAISE_MEMORY, TooCostlyError

DEFAULT_STEPS = 400_000  # beyond one for each character of the text
MOST_STEPS = 20_000_000
_BYTES_PER_STEP = 500  # roughly
_OVERESTIMATE = 2  # a loop's first turn may be its longest
_SET_MEMORY = RAISE_MEMORY._replace(
    sentence=f"A memory budget, {{}}, allows up to {MOST_STEPS:,}, which take minutes."
)


class Work:
    """Counts steps: gates, other statements, turns of loops, and declared qubits and parameters."""

    def __init__(self, budget: Budget, characters: int) -> None:
        self._budget = budget
        self._limit = MOST_STEPS if budget.memory else min(DEFAULT_STEPS + characters, MOST_STEPS)
        self._unchecked = min(self._limit, budget.bytes / _BYTES_PER_STEP)
        self._done = 0.0
        self._turns = 1.0  # the product of the lengths of the loops that are on their first turn

    def foresee(self, steps: float) -> None:
        """Refuse work that is too much, or that will be once the loops around it have run."""
        total = max(self._done + steps, steps * self._turns / _OVERESTIMATE)
        if total <= self._unchecked:
            return
        if total > self._limit:
            raise TooCostlyError(
                f"The circuit unrolls to over {self._limit:,} gates, qubits and other steps.",
                *([_SET_MEMORY] if total <= MOST_STEPS else []),
            )
        self._budget.check_memory(total * _BYTES_PER_STEP, "The circuit", "Use a smaller one")

    def spend(self, steps: float) -> None:
        self.foresee(steps)
        self._done += steps

    def turns(self, values: Sequence[Any]) -> Iterator[Any]:
        """The turns of a loop. The first shows what the rest will take."""
        self.spend(len(values))
        before = self._done
        outer_turns = self._turns
        for count, value in enumerate(values):
            self._turns = 1.0 if count else outer_turns * len(values)
            yield value
            self._turns = outer_turns
            if not count:
                self.foresee((self._done - before) * (len(values) - 1) / _OVERESTIMATE)
