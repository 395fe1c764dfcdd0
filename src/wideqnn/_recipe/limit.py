"""Where the infinite-width limit is worth computing."""

import numpy as np

from wideqnn._forecast.stopping import FOLDS
from wideqnn._forecast.verdict import check_terms, independent_terms
from wideqnn._models.head import Head
from wideqnn._models.model import function_of
from wideqnn._recipe.problem import LearningProblem
from wideqnn._recipe.work import kernel_operations

# The forecast validates on the fewest values and a tenth of the rest, up to the most. Fewer would
# favour smaller scales than a large table does, and five folds on the most take several seconds.
_FEWEST_VALUES = 600
_MOST_VALUES = 1500
_KERNEL_OPERATIONS = 2e10  # for one candidate, which is about as much as those folds
# A circuit that costs less for one row is so small that even overlapping terms are planned at once.
_SMALL_CIRCUIT = 3e4
_TOO_NARROW = 5.0  # A sum of fewer independent terms is nothing like a Gaussian.


def forecast_rows(problem: LearningProblem) -> int:
    """On how many rows the forecast validates."""
    outputs = problem.network.num_outputs
    values = min(_FEWEST_VALUES + len(problem.X) * outputs // 10, _MOST_VALUES)
    if not _affords_kernels(problem, values // outputs):
        values = _FEWEST_VALUES
    return min(max(values // outputs, 4 * FOLDS), len(problem.X))


def _affords_kernels(problem: LearningProblem, rows: int) -> bool:
    if not function_of(problem.body).has_exact_kernels:
        return False
    return kernel_operations(problem, min(rows, len(problem.X)) ** 2 / 2) <= _KERNEL_OPERATIONS


def can_forecast(problem: LearningProblem) -> bool:
    """Whether exact kernels come cheaply, or else real training is out of reach."""
    if problem.has_only_averages:
        return True
    if isinstance(problem.network, Head):
        return False
    function = function_of(problem.network)
    if function.computation.operations > _SMALL_CIRCUIT and _has_overlapping_terms(problem):
        return False
    return _affords_kernels(problem, forecast_rows(problem))


def _has_overlapping_terms(problem: LearningProblem) -> bool:
    """Whether a term's light cone holds most of the weights, and meets most of the other terms."""
    cones = problem.body.light_cones()
    return 4 * cones.past > problem.body.num_weights and 2 * cones.degree > cones.terms


def why_too_narrow(problem: LearningProblem) -> str:
    """A sentence, if the network is so far from wide that a forecast could agree only by luck."""
    if problem.has_only_averages:
        # Without drawn networks, all that is known is that a term is at most one part.
        independent = float(np.bincount(function_of(problem.body).observables.outputs).min())
    else:
        independent = independent_terms(function_of(problem.body), problem.X)
    return check_terms(independent).message if independent < _TOO_NARROW else ""
