"""What training and forecasts cost, in operations. No device or timing changes these counts."""

import math

from wideqnn._compile.costs import OPERATIONS_PER_SECOND
from wideqnn._models.model import function_of
from wideqnn._recipe.method import Method
from wideqnn._recipe.problem import LearningProblem

__all__ = ["OPERATIONS_PER_SECOND", "kernel_operations", "output_operations", "step_operations"]

_CALL = 6e5  # Python's own work around one gradient takes as long as this many operations.


def step_operations(problem: LearningProblem, method: Method, rows: int) -> float:
    """One step of all the copies on so many rows. It is infinite if no value can be computed."""
    gradient = problem.copies * function_of(problem.body).computation.operations
    if math.isinf(gradient):
        return math.inf
    if not method.takes_large_steps:
        return _CALL + 1.5 * gradient * min(method.rows_in_batch or rows, rows)
    # A Gauss-Newton step takes a Jacobian and two more passes, in about four calls. It multiplies the
    # Jacobian by itself, eight products at a time, or by some hundred vectors if that is less work.
    parts = method.parts(problem)
    values = rows * parts[0].model.num_outputs
    weights = parts[0].model.num_weights
    algebra = values * weights * (30 + min(values / 8, weights / 8, 750))
    return 3 * gradient * rows + len(parts) * (4 * _CALL + algebra)


def output_operations(problem: LearningProblem, rows: int) -> float:
    """The outputs of all the copies on so many rows, which take about a third of a gradient's work."""
    return problem.copies * function_of(problem.body).computation.operations * rows / 3


def kernel_operations(problem: LearningProblem, entries: float) -> float:
    """So many entries of the exact kernels."""
    return entries * function_of(problem.body).computation.kernel_entry_operations()
