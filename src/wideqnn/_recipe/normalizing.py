"""Bringing a network's output to zero mean and unit variance, which is the size of the targets."""

import math
from dataclasses import replace

import numpy as np

from wideqnn._errors import InputError, Remedy, TooCostlyError, UnsupportedError, UntrainableError
from wideqnn._models.head import Head
from wideqnn._models.model import function_of
from wideqnn._models.network import Network, as_network
from wideqnn._recipe.problem import LearningProblem

_KEEP_INPUTS = Remedy(
    "rescale",
    "If the circuit should get the features without standardising, pass {}.",
    "rescale=False",
)
_DRAWS = 128  # They give the spread to a tenth, and cost less than ten steps of training.


def normalized(problem: LearningProblem, exactly: bool) -> LearningProblem:
    """The problem with its network normalised, by exact averages or else by drawn networks."""
    _check_domain(problem)
    network = problem.network
    if problem.keeps_output:
        return problem
    if isinstance(network, Head):
        if not isinstance(network.model, Network):
            return problem
        return replace(problem, network=Head(_normalized_by_draws(problem), network.outputs))
    if exactly:
        return replace(problem, network=network.centered().normalized(problem.X))
    return replace(problem, network=_normalized_by_draws(problem))


def _check_domain(problem: LearningProblem) -> None:
    """A circuit that is undefined for the outermost rows says so now."""
    X = problem.X
    if not X.size:
        return
    try:
        problem.drawn_values(X[[X.min(axis=1).argmin(), X.max(axis=1).argmax()]])
    except (TooCostlyError, UnsupportedError):
        raise
    except InputError as error:
        span = f"The inputs range from {X.min():.3g} to {X.max():.3g}."
        raise InputError(f"{error.problem} {span}", _KEEP_INPUTS) from None


def _normalized_by_draws(problem: LearningProblem) -> Network:
    """Real training needs only about the right size, which a few networks on a few rows give.

    A sampled mean would cost thousands of networks for every row, so only a constant is taken off,
    and only if it is three standard errors from zero.
    """
    function = function_of(problem.body).changed(norm=1.0, is_centered=False)
    X = problem.X[problem.some_rows(16)]
    values = function.values(function.draw(np.random.default_rng(0), _DRAWS), X)
    spread = math.sqrt(values.var(axis=0).mean())
    if not spread > 1e-13 * np.abs(values).max():
        raise UntrainableError(
            "The network does not vary with its weights on these rows, so it cannot be trained. "
            "Check that some weight reaches the observable."
        )
    mean = values.mean(axis=(0, 1))
    if np.abs(mean).max() > 3 * spread / math.sqrt(_DRAWS):
        observables = function.observables
        shifted = observables._replace(constants=observables.constants - mean)
        function = function.rebuilt(observables=shifted)
        values = values - mean
    return as_network(function.changed(norm=math.sqrt(np.square(values).mean(axis=(0, 1)).max())))
