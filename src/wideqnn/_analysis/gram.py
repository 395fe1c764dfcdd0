"""The overlaps of some states with one another, in three quarters of the work of BLAS's `zherk`.

For states A + iB, the overlaps' imaginary part is M − Mᵀ with M = BAᵀ. Their real part is
(A + B)(A + B)ᵀ − M − Mᵀ, and that first product is symmetric, so it costs half of one.
"""

import numpy as np

from wideqnn._arrays import Array, Floats
from wideqnn._jit import hot

_CHUNK = 512  # amplitudes of each state, whose parts are set apart at a time
_TILE = 32  # A matrix and its transpose are read in squares, which stay in the cache.


def own_fidelities(states: Array) -> Floats:
    """|⟨ψ′|ψ⟩|² for each pair of rows, exactly symmetric and with ones on the diagonal."""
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
        chunk = states[:, start : start + _CHUNK]
        real = np.ascontiguousarray(chunk.real)
        imaginary = np.ascontiguousarray(chunk.imag)
        dsyrk(1.0, (real + imaginary).T, 1.0, squares, trans=True, lower=True, overwrite_c=True)
        dgemm(1.0, real.T, imaginary.T, 1.0, mixed, trans_a=True, overwrite_c=True)
    return squares.T, mixed.T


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
