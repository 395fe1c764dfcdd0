"""Gradient flow on the Gauss-Newton model of a loss, over a step of any length.

In the notation of `linearisation.py`, a step of length h moves the weights by

    −h·φ₁(h·AᵀA)·Aᵀu  =  −h·Aᵀ·φ₁(h·AAᵀ)·u,        with φ₁(z) = (1 − exp(−z)) / z.

The left form has a matrix of the size of the weights, and the right one of the size of the rows.
`plan_steps` takes the smaller, or neither if both are too large.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Floats, moved_like, namespace, on_host
from wideqnn._models.copies import CopiesFunction
from wideqnn._models.function import Function
from wideqnn._training.linearisation import Linearisation, kept_doubles
from wideqnn._training.objective import Objective

# How far a mode responds to a force, as a function of z = step length × eigenvalue.
Profile = Callable[[Floats], Floats]

_POLE = 0.1  # A profile is approximated by a polynomial in 1 / (1 + _POLE·z).
_LARGEST_INVERTED = 96  # Smaller matrices are inverted all at once, and larger ones factored.
_GROUP_DOUBLES = {"cpu": 1 << 21, "cuda": 1 << 27}  # in the Jacobians of members that step together
_MOST_KRYLOV_VECTORS = 600
_KRYLOV_TOLERANCE = 0.02  # for a bound on the relative error, which is far above the error itself
# The two ways to take a step are priced in products within a matrix product.
_READ = 16  # of a double from main memory
_KRYLOV_CALL = 4e6  # the interpreter's share of one Krylov vector


def constant_forcing(z: Floats) -> Floats:
    """φ₁: the response of a mode with rate z to a constant force, after unit time."""
    z = np.maximum(z, 1e-300)
    return -np.expm1(-z) / z


def growing_forcing(z: Floats) -> Floats:
    """2φ₃: the same for a force that grows from 0 to 1 as the square of the time."""
    large = np.maximum(z, 1e-2)  # The closed form cancels below this.
    closed = (1 - 2 * (1 - constant_forcing(large)) / large) / large
    return np.where(z < 1e-2, 1 / 3 - z / 12, closed)


_DEGREES: dict[Profile, int] = {constant_forcing: 9, growing_forcing: 4}


class LinearFlow(ABC):
    """The flow of a linearised model.

    If `by_rows`, its vectors have an entry for each row and output, and else one for each weight.
    The "force" that drives the flow is then u, and else Aᵀu. The "response" is the integral of minus
    the force over a step, from which the move of the weights follows.
    """

    def __init__(self, linearisation: Linearisation, by_rows: bool) -> None:
        self._linearisation = linearisation
        self._by_rows = by_rows

    def force(self, values: Floats) -> Floats:
        """u for these values, or Aᵀu."""
        residual = self._linearisation.residual(values)
        return residual if self._by_rows else self._linearisation.pull_back(residual)

    def move_of(self, response: Floats) -> Floats:
        """The change of the weights, (S, P)."""
        return self._linearisation.pull_back(response) if self._by_rows else response

    def predicted(self, force: Floats, response: Floats) -> tuple[Floats, Floats]:
        """The force after a response, and the fall of the loss (S,), according to the model."""
        change = self.times(response)
        along = change if self._by_rows else response
        return force + change, -on_host((along * (force + change / 2)).sum(axis=1))

    def drift(self, values: Floats, gradient: Floats, lengths: Floats) -> Floats:
        """The move that a step has missed because the Jacobian changed during it, (S, P).

        The arguments are the true values and gradient at its end. By rows, the fast modes are not
        damped, which overstates the move a little.
        """
        missed = gradient - self._linearisation.pull_back(self._linearisation.residual(values))
        if self._by_rows:
            return moved_like(missed, lengths[:, None] / 2) * missed
        return 1.5 * self.respond_to_growing(missed)

    @abstractmethod
    def times(self, vectors: Floats) -> Floats:
        """The product with AAᵀ or AᵀA."""

    @abstractmethod
    def stiffness(self, force: Floats) -> Floats:
        """The size of the largest eigenvalue (S,), within a small factor."""

    @abstractmethod
    def respond(self, force: Floats, lengths: Floats) -> tuple[Floats, Floats]:
        """The response to a constant force, and the steps' lengths, which may have been cut."""

    @abstractmethod
    def respond_to_growing(self, force: Floats) -> Floats:
        """The response over the same steps to a force that grows to this one."""


class FactoredFlow(LinearFlow):
    """It factors one shifted matrix for a step, at a twentieth of an eigendecomposition's cost."""

    def __init__(self, linearisation: Linearisation, by_rows: bool) -> None:
        super().__init__(linearisation, by_rows)
        self._matrix = linearisation.row_matrix() if by_rows else linearisation.weight_matrix()

    def times(self, vectors: Floats) -> Floats:
        return (self._matrix @ vectors[..., None])[..., 0]

    def stiffness(self, force: Floats) -> Floats:
        return on_host(np.einsum("sii->s", self._matrix))

    def respond(self, force: Floats, lengths: Floats) -> tuple[Floats, Floats]:
        self._lengths = moved_like(force, lengths[:, None])
        self._solve = None  # The last factor's memory is freed first.
        shifted = _POLE * self._lengths[..., None] * self._matrix
        diagonal = namespace(force).arange(force.shape[1])
        shifted[:, diagonal, diagonal] += 1
        self._solve = _solver(shifted)
        return self._response(force, constant_forcing), lengths

    def respond_to_growing(self, force: Floats) -> Floats:
        return self._response(force, growing_forcing)

    def _response(self, force: Floats, profile: Profile) -> Floats:
        assert self._solve is not None
        total = np.zeros_like(force)
        for coefficient in _coefficients(profile):
            total = self._solve(total + coefficient * force)
        return -self._lengths * total


@cache
def _coefficients(profile: Profile) -> list[float]:
    """Those of a polynomial p, highest first, such that profile(z) ≈ w·p(w) at w = 1 / (1 + _POLE·z)."""
    degree = _DEGREES[profile]
    # Chebyshev's nodes with both ends make the slowest and the fastest modes exact.
    nodes = (1 - np.cos(np.pi * np.arange(degree + 1) / degree)) / 2
    nodes[0] = 1e-12
    values = profile((1 / nodes - 1) / _POLE) / nodes
    return np.linalg.solve(np.vander(nodes), values).tolist()


def _solver(matrices: Floats) -> Callable[[Floats], Floats]:
    """A function that solves with each positive definite matrix. The matrices are overwritten."""
    is_small = matrices.shape[1] <= _LARGEST_INVERTED
    if is_small or not isinstance(matrices, np.ndarray):
        # A GPU's routine for many matrices at once is slow on large ones.
        parts = (
            [np.linalg.inv(matrices)] if is_small else [np.linalg.inv(m)[None] for m in matrices]
        )
        inverses = np.concatenate(parts)
        return lambda vectors: (inverses @ vectors[..., None])[..., 0]
    from scipy.linalg import cho_factor
    from scipy.linalg.blas import dtrsv

    # A symmetric matrix's transpose is the same matrix in the order that LAPACK wants.
    factors = [
        cho_factor(matrix.T, lower=True, overwrite_a=True, check_finite=False)[0]
        for matrix in matrices
    ]
    return lambda vectors: np.array(
        [
            dtrsv(factor, dtrsv(factor, vector, lower=1), lower=1, trans=1)
            for factor, vector in zip(factors, vectors, strict=True)
        ]
    )


class KrylovFlow(LinearFlow):
    """It follows one member in a Krylov space of AᵀA, and forms no matrix (Lanczos's method)."""

    def __init__(self, linearisation: Linearisation, most_vectors: int) -> None:
        super().__init__(linearisation, by_rows=False)
        self._most_vectors = most_vectors
        self._space: _KrylovSpace | None = None

    def times(self, vectors: Floats) -> Floats:
        return self._linearisation.normal_product(vectors)

    def _space_of(self, force: Floats) -> "_KrylovSpace":
        """A step's force stays the same when it is tried again, so its space is kept."""
        self._space = self._space or _KrylovSpace(self.times, force, self._most_vectors)
        return self._space

    def stiffness(self, force: Floats) -> Floats:
        return self._space_of(force).eigenvalues[-1:]

    def respond(self, force: Floats, lengths: Floats) -> tuple[Floats, Floats]:
        space = self._space_of(force)
        self._length = float(lengths[0])
        while space.error(self._length) > _KRYLOV_TOLERANCE:
            if not space.grow():
                self._length /= 1.5
        return space.response(self._length, constant_forcing), np.array([self._length])

    def respond_to_growing(self, force: Floats) -> Floats:
        space = _KrylovSpace(self.times, force, self._most_vectors)
        while space.error(self._length) > 30 * _KRYLOV_TOLERANCE and space.grow():
            pass
        return space.response(self._length, growing_forcing)


class _KrylovSpace:
    """An orthonormal basis of a force and its images, in which the matrix is tridiagonal."""

    def __init__(self, times: Callable[[Floats], Floats], force: Floats, most_vectors: int) -> None:
        self._times = times
        self._basis = namespace(force).empty((min(most_vectors, force.size), force.size))
        self._next = force[0]
        self._norms = [_norm(force[0])]  # of the force, and then of each new direction
        self._diagonal: list[float] = []
        self.grow()

    def grow(self) -> bool:
        """Add a few vectors. The result says whether there was room."""
        from scipy.linalg import eigh_tridiagonal

        size = len(self._diagonal)
        for index in range(size, min(size + 4 + size // 8, len(self._basis))):
            if index and self._norms[-1] <= 1e-14 * max(self._diagonal):
                self._norms[-1] = 0.0  # The matrix maps the space into itself.
                break
            self._basis[index] = self._next / (self._norms[-1] or 1)
            basis = self._basis[: index + 1]
            image = self._times(basis[-1:])[0]
            self._diagonal.append(float(image @ basis[-1]))
            for _ in range(2):  # Rounding calls for a second pass.
                image -= (basis @ image) @ basis
            self._next = image
            self._norms.append(_norm(image))
        eigenvalues, self._vectors = eigh_tridiagonal(self._diagonal, self._norms[1:-1])
        self.eigenvalues = np.maximum(eigenvalues, 0)
        return len(self._diagonal) > size

    def _coordinates(self, length: float, profile: Profile) -> Floats:
        return self._vectors @ (profile(length * self.eigenvalues) * self._vectors[0])

    def error(self, length: float) -> float:
        """A bound on the relative error of a response: the part that lies outside the space."""
        coordinates = self._coordinates(length, constant_forcing)
        return length * self._norms[-1] * abs(coordinates[-1]) / _norm(coordinates)

    def response(self, length: float, profile: Profile) -> Floats:
        coordinates = -length * self._norms[0] * self._coordinates(length, profile)
        return (moved_like(self._basis, coordinates) @ self._basis[: len(coordinates)])[None]


def _norm(vector: Floats) -> float:
    return math.sqrt(float(vector @ vector))


class StepPlan(NamedTuple):
    """How the steps of a problem are computed."""

    by_rows: bool
    krylov_vectors: int  # zero if a matrix is factored
    members: int  # how many step together

    def flow(self, objective: Objective, theta: Floats, values: Floats) -> LinearFlow:
        if not self.krylov_vectors:
            return FactoredFlow(Linearisation(objective, theta, values), self.by_rows)
        by_copy = isinstance(objective.function, CopiesFunction)
        return KrylovFlow(Linearisation(objective, theta, values, by_copy), self.krylov_vectors)


def plan_steps(function: Function, rows: int) -> StepPlan:
    """The cheapest way that fits the budget. Sizes alone choose it, so every device agrees."""
    values = rows * function.num_outputs
    weights = function.num_weights
    side = min(values, weights)
    room = kept_doubles(function)
    one_pass = 10 * _READ * values * weights  # Computing an entry takes about ten reads.

    factored = one_pass + side**2 * (max(values, weights) + side / 2 + 600)
    if values < weights:  # A Jacobian that is not kept is computed once for each of its blocks.
        factored += one_pass * 1.5 * (values * weights // room)
    nonzero = weights * (rows if isinstance(function, CopiesFunction) else values)
    product = (2 if nonzero <= room else 12) * _READ * nonzero
    krylov = (product + _KRYLOV_CALL) * _MOST_KRYLOV_VECTORS

    if 32 * side**2 <= function.budget.bytes and factored < krylov:
        together = min(_GROUP_DOUBLES[function.device.name], room) // (values * weights + 1)
        return StepPlan(values < weights, 0, max(together, 1))
    function.budget.check_memory(32.0 * 8 * weights, "A Gauss-Newton step", "Use fewer weights")
    vectors = int(min(function.budget.bytes / (32 * weights), _MOST_KRYLOV_VECTORS))
    return StepPlan(False, vectors, 1)
