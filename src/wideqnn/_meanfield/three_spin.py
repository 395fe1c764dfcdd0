"""The spherical 3-spin model, a rugged target for regression."""

from typing import Any

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._checks import random_generator, real_array, whole_number
from wideqnn._errors import InputError


class ThreeSpin:
    """f(x) = Σ a_pqr x_p x_q x_r / d on the sphere ‖x‖² = d, with a ~ N(0, 1) (Cohen, 3.1)."""

    def __init__(self, dimension: int = 5, seed: Any = 0) -> None:
        self.dimension = whole_number(dimension, "dimension", minimum=1)
        self.couplings = random_generator(seed).standard_normal((dimension,) * 3)

    def __call__(self, X: Any) -> Floats:
        """The target on rows (n, d)."""
        X = real_array(X, "X")
        if X.ndim != 2 or X.shape[1] != self.dimension:
            raise InputError(
                f"X has shape {X.shape}, but must have shape (rows, {self.dimension})."
            )
        return np.einsum("pqr,np,nq,nr->n", self.couplings, X, X, X, optimize=True) / self.dimension

    def sample(self, rows: int, seed: Any = None, *, curve: bool = False) -> tuple[Floats, Floats]:
        """(X, y), uniform on the sphere.

        With `curve`, X lies on the thesis's half circle (3.2), at azimuth π/4. There the cubics span
        only four dimensions, so the task is far easier.
        """
        rng = random_generator(seed)
        size = (whole_number(rows, "rows"), self.dimension)
        if not curve:
            X = rng.standard_normal(size)
        elif self.dimension < 3:
            raise InputError(
                f"The thesis's curve needs at least 3 dimensions, not {self.dimension}."
            )
        else:
            X = np.zeros(size)
            polar = rng.uniform(0, np.pi, rows)
            X[:, 0] = X[:, 1] = np.sin(polar) / np.sqrt(2)
            X[:, 2] = np.cos(polar)
        X *= np.sqrt(self.dimension) / np.linalg.norm(X, axis=1, keepdims=True)
        return X, self(X)
