"""The distance to a Gaussian at initialisation, from cumulants that are summed term by term.

A joint cumulant of r terms vanishes unless they are connected in the dependency graph. So adding
term k to the sum of those before it changes the r-th cumulant as it does for only the earlier
terms within r - 1 steps. Each such change is a small, local quantity, and their errors average out
as the width grows, while the distance itself sinks far below the floor of any sample.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from wideqnn._arrays import Floats
from wideqnn._checks import Seed, in_order, random_generator, whole_number
from wideqnn._errors import InputError
from wideqnn._kernels.sampled import refuse_rare_draws
from wideqnn._models.model import function_of, shapes_of
from wideqnn._models.network import Network
from wideqnn._theory.wasserstein import distance_to_standard_normal

_MOST_PART_DOUBLES = 1 << 22
_FEWEST_PARTS = 8
_FEWEST_DRAWS = 64
# In standard deviations. The expansion fails at larger distances, which the draws show directly.
_MOST_EXPANDED = 0.06
_SAMPLING_FLOOR = 1.29  # over the root of the number of draws
_CLEAR_FLOORS = 6


class CumulantDistance(NamedTuple):
    """W₁ by the Edgeworth expansion or, where it is too large for that, from the draws themselves.

    Parameters
    ----------
    value : float
        The distance.
    stderr : float
        Its standard error.
    skewness, excess_kurtosis : float
        The standardised third and fourth cumulants.
    """

    value: float
    stderr: float
    skewness: float
    excess_kurtosis: float


def cumulant_distance(
    network: Network, x: ArrayLike | None = None, *, samples: int = 20_000, seed: Seed = 0
) -> CumulantDistance:
    """Estimate how far the value at one input is from a Gaussian, over the initial weights.

    Parameters
    ----------
    network : Network
        It must have one output.
    x : array_like of shape (d,), optional
        The input.
    samples : int
        How many networks to draw.
    seed : int or numpy.random.Generator
        For those draws.

    Returns
    -------
    CumulantDistance
        W₁ to the Gaussian of the same mean and variance.
    """
    if not isinstance(network, Network) or network.num_outputs != 1:
        raise InputError(
            f"cumulant_distance needs a Network with one output, not {network!r:.100}."
        )
    X = shapes_of(network).read_inputs(
        None if x is None else np.reshape(in_order(x, network.input_names), (1, -1)), "x"
    )
    rng = random_generator(seed)
    terms = function_of(network).by_term()
    cumulants = (
        _of_symmetric_terms
        if function_of(network).computation.signs_are_independent()
        else _local_increments(network)
    )
    size = max(
        min(
            whole_number(samples, "samples") // _FEWEST_PARTS,
            _MOST_PART_DOUBLES // (terms.num_outputs + terms.num_weights),
        ),
        _FEWEST_DRAWS,
    )
    parts = []
    totals = []
    for _ in range(max(samples // size, _FEWEST_PARTS)):
        values = np.ascontiguousarray(terms.values(terms.draw(rng, size), X)[:, 0].T)
        parts.append(cumulants(values))
        totals.append(values.sum(axis=0))
    refuse_rare_draws(np.abs(np.ravel(totals) - np.mean(totals)), "The variance")
    whole = np.sum(parts, axis=0)
    count = len(parts)
    if not whole[0] > 0:
        raise InputError("The network does not vary with its weights at this input.")
    value, skewness, kurtosis = _edgeworth(*(whole / count))
    direct = _distance_of_draws(np.ravel(totals))
    spread = np.sqrt(whole[0] / count)
    floor = _SAMPLING_FLOOR * spread / np.sqrt(count * size)
    if value > _MOST_EXPANDED * spread or direct > value + _CLEAR_FLOORS * floor:
        value = direct
        without_each = [
            _distance_of_draws(np.delete(totals, part, 0).ravel()) for part in range(count)
        ]
    else:
        without_each = [_edgeworth(*((whole - part) / (count - 1)))[0] for part in np.array(parts)]
    return CumulantDistance(
        value, float(np.std(without_each) * np.sqrt(count - 1)), skewness, kurtosis
    )


def _distance_of_draws(values: Floats) -> float:
    spread = float(values.std())
    return spread and spread * distance_to_standard_normal((values - values.mean()) / spread)


def _of_symmetric_terms(values: Floats) -> list[float]:
    """Where each term has a sign of its own, only squares survive, and the estimate is far sharper."""
    squares = values * values
    total = squares.sum(axis=0)
    return [total.mean(), 0.0, 3 * total.var(ddof=1) - 2 * np.vdot(squares, squares) / len(total)]


def _local_increments(network: Network) -> Callable[[Floats], list[float]]:
    """A function from the terms' values (terms, draws) to the second, third and fourth cumulants."""
    from scipy.sparse import tril

    graph = network.light_cones().graph
    balls = [graph, graph @ graph]
    earlier = [tril(ball, -1).astype(float).tocsr() for ball in (*balls, balls[1] @ graph)]

    def cumulants(values: Floats) -> list[float]:
        values = values - values.mean(axis=1, keepdims=True)
        before = enumerate((matrix @ values for matrix in earlier), start=2)
        return [
            _k_statistic(sums + values, order) - _k_statistic(sums, order) for order, sums in before
        ]

    return cumulants


def _k_statistic(centred: Floats, order: int) -> float:
    """Fisher's unbiased cumulant of each row, summed over the rows."""
    n = centred.shape[1]
    squares = centred * centred
    if order == 2:
        return float(squares.sum() / (n - 1))
    if order == 3:
        return float(np.vdot(squares, centred) * n / ((n - 1) * (n - 2)))
    fourth = (
        n * (n + 1) * np.vdot(squares, squares) - 3 * (n - 1) * np.square(squares.sum(axis=1)).sum()
    )
    return float(fourth / ((n - 1) * (n - 2) * (n - 3)))


def _edgeworth(variance: float, third: float, fourth: float) -> tuple[float, float, float]:
    """σ ∫ |F - Φ|, which is 0.1613 σ|k₃| or 0.0629 σ|k₄| if the other vanishes."""
    skewness = third / variance**1.5
    kurtosis = fourth / variance**2
    z = np.linspace(-8, 8, 4001)
    series = np.polynomial.hermite_e.hermeval(
        z, [0, 0, skewness / 6, kurtosis / 24, 0, skewness**2 / 72]
    )
    area = np.trapezoid(np.abs(series) * np.exp(-0.5 * z**2), z) / np.sqrt(2 * np.pi)
    return float(np.sqrt(variance) * area), float(skewness), float(kurtosis)
