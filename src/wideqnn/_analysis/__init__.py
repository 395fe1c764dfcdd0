"""Quantum kernels, and the standard measures of a circuit."""
