"""The spherical 3-spin model, a rugged target for regression."""

import numpy as np
from numpy.typing import ArrayLike

from wideqnn._arrays import Floats
from wideqnn._budget import Budget
from wideqnn._checks import Seed, random_generator, real_array, whole_number
from wideqnn._errors import InputError


class ThreeSpin:
    """The target f(x) = Σ a_pqr x_p x_q x_r / d on the sphere ‖x‖² = d (Cohen, 3.1).

    Parameters
    ----------
    dimension : int
        d.
    seed : int or numpy.random.Generator
        For the couplings a ~ N(0, 1), which are kept as the attribute `couplings`, (d, d, d).
    """

    def __init__(self, dimension: int = 5, seed: Seed = 0) -> None:
        self.dimension = whole_number(dimension, "dimension", minimum=1)
        Budget().check_memory(
            8.0 * min(dimension, 10**50) ** 3, "The couplings", "Use fewer dimensions"
        )
        self.couplings = random_generator(seed).standard_normal((dimension,) * 3)

    def __call__(self, X: ArrayLike) -> Floats:
        """Compute the target.

        Parameters
        ----------
        X : array_like of shape (n, d)
            The points.

        Returns
        -------
        ndarray of shape (n,)
            f at each.
        """
        X = real_array(X, "X")
        if X.ndim != 2 or X.shape[1] != self.dimension:
            raise InputError(
                f"X has shape {X.shape}, but must have shape (rows, {self.dimension})."
            )
        return np.einsum("pqr,np,nq,nr->n", self.couplings, X, X, X, optimize=True) / self.dimension

    def sample(self, rows: int, seed: Seed = None, *, curve: bool = False) -> tuple[Floats, Floats]:
        """Draw a data set, uniformly on the sphere.

        Parameters
        ----------
        rows : int
            The number of points.
        seed : int or numpy.random.Generator, optional
            For the points.
        curve : bool
            Whether to draw them on the thesis's half circle (3.2), at azimuth π/4. There the cubics span
            only four dimensions, so the task is far easier.

        Returns
        -------
        X : ndarray of shape (rows, d)
            The points.
        y : ndarray of shape (rows,)
            The target at each.
        """
        rng = random_generator(seed)
        size = (whole_number(rows, "rows"), self.dimension)
        Budget().check_memory(
            8.0 * min(rows, 10**100) * self.dimension**2, "The sample", "Use fewer rows"
        )
        if not curve:
            X = rng.standard_normal(size)
        elif self.dimension < 3:
            raise InputError(f"curve=True needs at least 3 dimensions, not {self.dimension}.")
        else:
            X = np.zeros(size)
            polar = rng.uniform(0, np.pi, rows)
            X[:, 0] = X[:, 1] = np.sin(polar) / np.sqrt(2)
            X[:, 2] = np.cos(polar)
        X *= np.sqrt(self.dimension) / np.linalg.norm(X, axis=1, keepdims=True)
        return X, self(X)
