"""Measures whose usual formula fails outside its range, against closed forms there."""

import numpy as np
import pytest
from scipy.special import ndtri

import wideqnn as wq


def layered(qubits, layers, entangled):
    circuit = wq.Circuit(qubits, weights=2 * qubits * layers)
    for first in range(0, circuit.num_weights, 2 * qubits):
        circuit.ry(circuit.weights[first : first + qubits], range(qubits))
        circuit.rz(circuit.weights[first + qubits : first + 2 * qubits], range(qubits))
        if entangled:
            circuit.cx(range(qubits), np.roll(np.arange(qubits), -1))
    return circuit


def test_expressibility_tells_wide_product_states_from_random_ones():
    assert wq.analysis.expressibility(layered(20, 1, False), samples=500) > 1
    # Sampling alone adds 74 / (2 · 1000).
    random = wq.analysis.expressibility(layered(10, 12, True), samples=1000)
    assert random == pytest.approx(0.037, abs=0.02)


def test_a_distance_too_large_for_cumulants_comes_from_the_draws():
    circuit = wq.Circuit(1, weights=1)
    circuit.ry(circuit.weights[0], 0)
    levels = (np.arange(100_000) + 0.5) / 100_000
    exact = np.abs(-np.cos(np.pi * levels) - np.sqrt(0.5) * ndtri(levels)).mean()
    found = wq.cumulant_distance(wq.Network(circuit))
    assert found.value == pytest.approx(exact, rel=0.03)
    assert abs(found.value - exact) < 4 * found.stderr
