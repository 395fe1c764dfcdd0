"""The CPU back end: Numba loops over vectors of points, on a pool of threads."""
