"""Circuits that several test files use."""

import numpy as np

from tests.helpers.reference import Case


def correlated_ring(qubits, observable=None):
    """Fixed layers follow the weights, so terms have means and correlate with their neighbours."""

    def build(c, x, w):
        each = np.arange(qubits)
        c.ry(x[0] + 0.3, each)
        c.rx(2 * w, each[::2])
        for layer in range(2):
            c.cz(each[layer::2], (each[layer::2] + 1) % qubits)
            c.ry(x[(each + layer) % 2] + 0.5, each)

    return Case(build, qubits, 2, qubits // 2, observable)
