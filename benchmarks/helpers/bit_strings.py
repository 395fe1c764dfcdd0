"""Rows of bits for generative models."""

import numpy as np


def noisy_copies(qubits, rows):
    """Each bit copies an earlier one, chosen once for all rows, and is then flipped at times."""
    rng = np.random.default_rng(0)
    bits = rng.random((rows, qubits)) < rng.uniform(0.1, 0.4, qubits)
    for qubit in range(1, qubits):
        bits[:, qubit] ^= bits[:, rng.integers(qubit)]
    return bits.astype(np.int8)
