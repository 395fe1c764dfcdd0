"""Each workload as a user of wideqnn writes it. Each function builds the circuit and returns a
second one, which makes the network and returns the call to time."""

import numpy as np
from workloads import chain, data, grid

import wideqnn as wq


def layered(qubits, layers):
    circuit, each = wq.Circuit(qubits, inputs=8, weights=qubits * len(layers)), np.arange(qubits)
    for layer, pairs in enumerate(layers):
        circuit.ry(2 * circuit.weights[layer * qubits + each], each)
        circuit.rx(circuit.inputs[(each + layer) % 8], each)
        circuit.cz(*np.transpose(pairs))
    return circuit


def jacobian_of(make_network, workload):
    theta, X = data(workload)

    def start():
        network = make_network()
        return lambda: network.value_and_jacobian(theta, X)

    return start


def native(circuit, workload):
    return jacobian_of(lambda: wq.Network(circuit), workload)


def w1():
    return native(layered(1000, chain(1000, 4)), 1)


def w2():
    return native(layered(100, chain(100, 8)), 2)


def w3():
    return native(layered(256, grid(16, 16, 4)), 3)


def w6():
    circuit, each = wq.Circuit(100, inputs=100, weights=800), np.arange(100)
    circuit.h(each)
    circuit.p(2 * circuit.inputs, each)
    for layer, (first, second) in enumerate(circuit.weights.reshape(4, 2, 100)):
        if layer:
            circuit.cx(each[:-1], each[1:])
        circuit.ry(first, each)
        circuit.rz(second, each)
    return native(circuit, 6)


def kernels_of(qubits):
    """Two different sets of rows, so that symmetry saves nothing."""
    circuit = layered(qubits, chain(qubits, 4))
    X, X2 = np.random.default_rng(9).uniform(-1, 1, (2, 1000, 8))

    def start():
        network = wq.Network(circuit)

        def call():
            kernels = network.kernels(X, X2)
            return kernels.covariance[:20] / qubits, kernels.ntk[:20] / qubits

        return call

    return start


def w9():
    return kernels_of(1000)


def w9_wide():
    return kernels_of(100_000)
