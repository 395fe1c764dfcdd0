"""Overlaps of many states, with three real products where a complex one would take four.

For states A + iB, the overlaps' imaginary part is M − Mᵀ with M = BAᵀ. Their real part is
(A + B)(A + B)ᵀ − M − Mᵀ, and that first product is symmetric, so it costs half of one.
"""

import numpy as np

from wideqnn._arrays import Array, Floats
from wideqnn._jit import hot

_CHUNK = 512  # amplitudes of each state, whose parts are set apart at a time
_TILE = 32  # A matrix and its transpose are read in squares, which stay in the cache.


def fidelities(left: Array, right: Array) -> Floats:
    """|⟨left|right⟩|² for each pair of rows."""
    from scipy.linalg.blas import dgemm

    sums = [np.zeros((len(right), len(left)), order="F") for _ in range(3)]
    for start in range(0, left.shape[1], _CHUNK):
        chunk = slice(start, start + _CHUNK)
        parts = zip(_parts(left[:, chunk], 1.0), _parts(right[:, chunk], -1.0), strict=True)
        for total, (own, other) in zip(sums, parts, strict=True):
            dgemm(1.0, other.T, own.T, 1.0, total, trans_a=True, overwrite_c=True)
    reals, imaginaries, mixed = (total.T for total in sums)
    return np.minimum((reals + imaginaries) ** 2 + (mixed - reals + imaginaries) ** 2, 1)


def own_fidelities(states: Array) -> Floats:
    """`fidelities(states, states)`, exactly symmetric and with ones on the diagonal."""
    squares, mixed = _own_products(states)
    _square(squares, mixed)
    return squares


def own_overlaps(states: Array) -> Array:
    """states @ states†."""
    squares, mixed = _own_products(states)
    overlaps = np.empty(squares.shape, complex)
    overlaps.real = squares + np.triu(squares, 1).T - mixed - mixed.T
    overlaps.imag = mixed - mixed.T
    return overlaps


def _own_products(states: Array) -> tuple[Floats, Floats]:
    """The upper triangle of (A + B)(A + B)ᵀ, and BAᵀ."""
    from scipy.linalg.blas import dgemm, dsyrk

    squares, mixed = (np.zeros((len(states), len(states)), order="F") for _ in range(2))
    for start in range(0, states.shape[1], _CHUNK):
        real, imaginary, both = _parts(states[:, start : start + _CHUNK], 1.0)
        dsyrk(1.0, both.T, 1.0, squares, trans=True, lower=True, overwrite_c=True)
        dgemm(1.0, real.T, imaginary.T, 1.0, mixed, trans_a=True, overwrite_c=True)
    return squares.T, mixed.T


def _parts(states: Array, sign: float) -> Floats:
    """A, B and A ± B."""
    parts = np.empty((3, *states.shape))
    parts[0] = states.real
    parts[1] = states.imag
    (np.add if sign > 0 else np.subtract)(parts[0], parts[1], out=parts[2])
    return parts


@hot
def _square(squares: Floats, mixed: Floats) -> None:
    """Turn the first of `_own_products` into the fidelities."""
    size = len(squares)
    for top in range(0, size, _TILE):
        for side in range(top, size, _TILE):
            for i in range(top, min(top + _TILE, size)):
                for j in range(max(side, i), min(side + _TILE, size)):
                    real = squares[i, j] - mixed[i, j] - mixed[j, i]
                    imaginary = mixed[i, j] - mixed[j, i]
                    fidelity = 1.0 if i == j else min(real * real + imaginary * imaginary, 1.0)
                    squares[i, j] = fidelity
                    squares[j, i] = fidelity
