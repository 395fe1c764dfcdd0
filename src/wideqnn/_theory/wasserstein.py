"""Wasserstein distances from samples to a Gaussian, and between Gaussians."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri

from wideqnn._arrays import Floats
from wideqnn._backends.threads import run_interruptibly
from wideqnn._budget import Budget
from wideqnn._checks import Seed, positive_number, random_generator, real_array
from wideqnn._errors import InputError, TooCostlyError
from wideqnn._forecast.gaussian import Gaussian

GaussianLike = Gaussian | tuple[ArrayLike, ArrayLike]

_MOST_ASSIGNED = 10_000
_NULL_VALUES = 2_000_000  # drawn in all for a floor in one dimension


class Distance(NamedTuple):
    """A distance estimated from samples. A value near the floor is noise, so do not subtract the floor.

    Parameters
    ----------
    value : float
        The estimate.
    floor : float
        The distance that as many samples of the Gaussian itself show on average.
    floor_std : float
        The standard deviation of that distance.
    """

    value: float
    floor: float
    floor_std: float


def wasserstein(
    samples: ArrayLike, gaussian: GaussianLike, truncation: float | None = None, *, seed: Seed = 0
) -> Distance:
    """Estimate the distance W₁ from samples to a Gaussian.

    The plain distance in one dimension is exact. Otherwise the samples are optimally assigned to S
    draws of the Gaussian, in O(S³) time at worst.

    Parameters
    ----------
    samples : array_like of shape (S, n)
        The samples.
    gaussian : Gaussian or tuple
        A forecast's prediction, or a pair of a mean (n,) and a covariance (n, n).
    truncation : float, optional
        With a truncation s, the cost is min(‖x − y‖, s) (Melchor Hernandez et al., 2.57).
    seed : int or numpy.random.Generator
        For the draws of the Gaussian.

    Returns
    -------
    Distance
        The distance, and the floor that sampling sets.
    """
    mean, root = _read_gaussian(gaussian)
    points = real_array(samples, "samples")
    if points.ndim == 0 or len(points) < 2 or points[0].size != len(mean):
        raise InputError(
            f"samples has shape {points.shape}, but needs at least 2 rows of {len(mean)} values."
        )
    points = points.reshape(len(points), -1) - mean
    rng = random_generator(seed)
    if truncation is None and len(mean) == 1:
        sigma = float(abs(root[0, 0]))
        value = (
            sigma * distance_to_standard_normal(points[:, 0] / sigma)
            if sigma
            else np.abs(points).mean()
        )
        repeats = min(max(_NULL_VALUES // len(points), 8), 400)
        nulls = [
            sigma * distance_to_standard_normal(rng.standard_normal(len(points)))
            for _ in range(repeats)
        ]
    else:
        limit = math.inf if truncation is None else positive_number(truncation, "truncation")
        if len(points) > _MOST_ASSIGNED:
            raise TooCostlyError(
                f"Assigning {len(points):,} samples takes about {len(points) ** 3:.0e} operations. "
                f"Use at most {_MOST_ASSIGNED:,}, or one input at a time."
            )

        Budget().check_memory(16.0 * len(points) ** 2, "The costs", "Use fewer samples")

        def draw() -> Floats:
            return rng.standard_normal(points.shape) @ root.T

        value = _assigned(points, draw(), limit)
        nulls = [
            _assigned(draw(), draw(), limit) for _ in range(min(max(4000 // len(points), 3), 20))
        ]
    return Distance(float(value), float(np.mean(nulls)), float(np.std(nulls, ddof=1)))


def gaussian_w2(first: GaussianLike, second: GaussianLike) -> float:
    """Compute the distance W₂ between two Gaussians (B.19), which bounds W₁ from above.

    Parameters
    ----------
    first, second : Gaussian or tuple
        Each is a forecast's prediction, or a pair of a mean (n,) and a covariance (n, n). They may be
        singular.

    Returns
    -------
    float
        The distance.
    """
    (mean, root) = _read_gaussian(first)
    (other_mean, other_root) = _read_gaussian(second)
    if len(mean) != len(other_mean):
        raise InputError(f"The Gaussians have {len(mean)} and {len(other_mean)} dimensions.")
    # The best rotation of one root onto the other; unlike the traces, this does not cancel.
    left, _, right = np.linalg.svd(other_root.T @ root)
    return math.hypot(
        np.linalg.norm(mean - other_mean), np.linalg.norm(root - other_root @ left @ right)
    )


def _read_gaussian(gaussian: Any) -> tuple[Floats, Floats]:
    """The mean, and a matrix R with covariance RRᵀ."""
    pair = (gaussian.mean, gaussian.covariance) if hasattr(gaussian, "covariance") else gaussian
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise InputError(f"Give a wq.Gaussian or a (mean, covariance) pair, not {gaussian!r:.80}.")
    mean = real_array(pair[0], "The mean").ravel()
    covariance = real_array(pair[1], "The covariance")
    if covariance.size != len(mean) ** 2 or not len(mean):
        raise InputError(
            f"A mean of {len(mean)} values does not fit a covariance of shape {covariance.shape}."
        )
    values, vectors = np.linalg.eigh(covariance.reshape(len(mean), -1))
    if values[0] < -1e-8 * max(values[-1], 1):
        raise InputError(f"The covariance has the negative eigenvalue {values[0]:.3g}.")
    return mean, vectors * np.sqrt(np.maximum(values, 0))


def distance_to_standard_normal(values: Floats) -> float:
    """The i-th smallest value takes the normal's mass between its quantiles (i-1)/S and i/S."""
    values = np.sort(values)
    count = len(values)
    edges = ndtri(np.arange(count + 1) / count)
    crossing = np.clip(values, edges[:-1], edges[1:])
    at_edges, at_crossing = (
        np.exp(-0.5 * z**2) / math.sqrt(2 * math.pi) for z in (edges, crossing)
    )
    masses = 2 * ndtr(crossing) - (2 * np.arange(count) + 1) / count
    return float(np.sum(values * masses + 2 * at_crossing - at_edges[:-1] - at_edges[1:]))


def _assigned(first: Floats, second: Floats, limit: float) -> float:
    from scipy.optimize import linear_sum_assignment
    from scipy.spatial.distance import cdist

    costs = np.minimum(cdist(first, second), limit)
    return float(costs[run_interruptibly(lambda: linear_sum_assignment(costs))].mean())
