"""The settings that validation chooses among."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._checks import positive_number
from wideqnn._errors import InputError
from wideqnn._recipe.inputs import InputMap, circuit_inputs, propose_maps
from wideqnn._recipe.problem import LearningProblem

# At the least scale a circuit is linear in its inputs, and at the greatest one standard deviation is
# half a turn. The first three tried are the usual best, and a factor 4 to each side of it.
_SCALES = 0.025 * 2 ** (np.arange(15) / 2)
_FIRST_SCALES = (0.2, 0.8, 0.05)
_SHIFT = 2.0  # standard deviations, after which nearly all inputs are positive


class Candidate(NamedTuple):
    """How the circuit reads the standardised features, and whether it learns by cross-entropy."""

    scale: float
    input_map: InputMap | None = None
    is_shifted: bool = False
    uses_cross_entropy: bool = False

    @property
    def shift(self) -> float:
        return _SHIFT * self.scale * self.is_shifted

    def applied_to(self, problem: LearningProblem) -> LearningProblem:
        return problem.with_inputs(
            circuit_inputs(problem.X, self.input_map, self.scale, self.shift)
        )

    def at_other_scales(self, steps: Sequence[int]) -> list["Candidate"]:
        """Itself at the scales that are so many factors of √2 away."""
        place = round(2 * math.log2(self.scale / _SCALES[0]))
        places = [place + step for step in steps if 0 <= place + step < len(_SCALES)]
        return [self._replace(scale=float(_SCALES[place])) for place in places]


class Choices(NamedTuple):
    """What is left to validation, besides the length of training and the loss."""

    first: list[Candidate]
    tunes_scale: bool
    always: Sequence[Candidate] = ()  # among the first, and wanted in the table whoever judges

    def starting_from(self, ranked: Sequence[Candidate]) -> "Choices":
        """The same, but from the best scale for each map and shift that another judge found."""
        best: dict[Candidate, Candidate] = {}
        for candidate in ranked:
            best.setdefault(candidate._replace(scale=1.0), candidate)
        return self._replace(first=[*self.always, *best.values()])


def open_choices(
    problem: LearningProblem, scale: float | None, *, select_features: bool, rescale: bool
) -> Choices:
    """The user's `scale` applies to all the features. Without `rescale`, nothing else changes them."""
    if scale is not None:
        scale = positive_number(scale, "input_scale")
    if not rescale:
        return Choices([Candidate(scale or 1.0)], tunes_scale=False)
    maps = propose_maps(problem.X, problem.targets) if select_features and not scale else []
    shifts = [False, True] if _is_even(problem, scale or min(_FIRST_SCALES)) else [False]
    first = [
        Candidate(each, input_map, is_shifted)
        for each in ([scale] if scale else _FIRST_SCALES)
        for input_map in (None, *maps)
        for is_shifted in shifts
    ]
    return Choices(first, tunes_scale=not scale)


def _is_even(problem: LearningProblem, scale: float) -> bool:
    """Whether a drawn network misses a change of sign, in one input or in all of them together.

    Standardising would then put a feature's low values on top of its high ones.
    """
    inputs = problem.X.shape[1]
    row = scale * np.random.default_rng(0).uniform(0.5, 1, inputs)
    is_changed = np.vstack([np.eye(inputs, dtype=bool), np.ones(inputs, bool)])
    rows = np.vstack([row, np.where(is_changed, -row, row), np.where(is_changed, row / 2, row)])
    try:
        values = problem.drawn_values(rows)
    except InputError:  # The validation itself says why the circuit cannot read these.
        return False
    if values is None:
        return False
    changes: Floats = np.abs(values[1:] - values[0]).max(axis=1)
    by_sign, by_halving = changes.reshape(2, -1)
    # An input that the circuit does not read at all changes nothing in either way.
    return bool(np.any((by_sign < 1e-6 * by_halving) & (by_halving > 1e-9 * changes.max())))
