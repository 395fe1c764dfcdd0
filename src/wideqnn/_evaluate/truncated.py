"""Values and derivatives within a tolerance, where exact ones would cost more."""

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._backends.protocol import Backend
from wideqnn._budget import Budget
from wideqnn._compile.program import Program
from wideqnn._compile.strategy import Strategy
from wideqnn._evaluate.evaluator import Evaluator


def plan_within(
    tolerance: float | None, program: Program, budget: Budget, strategy: Strategy, backend: Backend
) -> Evaluator:
    """An evaluator that is exact, or within the tolerance if there is one."""
    return Evaluator.plan(program, budget, strategy, backend)


def errors_of(evaluator: object, theta: Floats, X: Floats, outputs: int) -> Floats:
    """How far off each of an evaluator's unscaled values may be, (S, n, outputs)."""
    return np.zeros((len(theta), len(X), outputs))
