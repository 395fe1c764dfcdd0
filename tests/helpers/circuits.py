"""Circuits that several test files use."""

import numpy as np

import wideqnn as wq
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


def ring(qubits, layers, inputs=0, entangler="rzz"):
    """RY and RZ on every qubit, or RY and an input's RX, and then every edge of a ring."""
    circuit = wq.Circuit(qubits, inputs=inputs, weights=3 * qubits * layers)
    weights = iter(circuit.weights)
    for _ in range(layers):
        for qubit in range(qubits):
            circuit.ry(next(weights), qubit)
            circuit.rz(next(weights), qubit)
            if inputs:
                circuit.rx(circuit.inputs[qubit % inputs], qubit)
        for qubit in (*range(0, qubits, 2), *range(1, qubits, 2)):
            angle = [next(weights)] if entangler == "rzz" else []
            getattr(circuit, entangler)(*angle, qubit, (qubit + 1) % qubits)
    return circuit


def draws(circuit, spread, count, seed=0):
    return np.random.default_rng(seed).normal(0, spread, (count, circuit.num_weights))
