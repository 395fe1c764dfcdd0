"""Each workload as a user of wideqnn writes it. Each function builds the circuit and returns a
second one, which makes the network and returns the call to time."""

import numpy as np

import wideqnn as wq
from benchmarks.helpers.workloads import chain, data, grid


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


def strongly_entangling(qubits, layers):
    import pennylane as qml

    @qml.qnode(qml.device("default.qubit", wires=qubits))
    def node(x, w):
        qml.AngleEmbedding(x, range(qubits))
        qml.StronglyEntanglingLayers(w, range(qubits))
        return qml.expval(qml.sum(*map(qml.Z, range(qubits))))

    return lambda: wq.from_pennylane(node, inputs={"x": qubits}, weights={"w": (layers, qubits, 3)})


def efficient_su2(qubits, entanglement, zz):
    from qiskit.circuit import library

    if zz:
        features = library.zz_feature_map(qubits, reps=1, entanglement="linear")
    else:
        features = library.z_feature_map(qubits, reps=1)
    circuit = features.compose(library.efficient_su2(qubits, reps=3, entanglement=entanglement))
    return lambda: wq.from_qiskit(circuit, inputs=features.parameters)


def w4():
    make_network, (theta, X, y) = strongly_entangling(10, 5), data(4)

    def start():
        network = make_network()
        # The peers use the mean squared error.
        return lambda: [2 / len(X) * result for result in network.loss_and_gradient(theta, X, y)]

    return start


def w5():
    return jacobian_of(efficient_su2(18, "full", zz=True), 5)


def w6():
    return jacobian_of(efficient_su2(100, "linear", zz=False), 6)


def w7():
    circuit, (weights, X, y, c) = wq.circuits.thesis(5, layers=3), data(7)
    theta = np.concatenate([weights.ravel(), c])

    def start():
        mixture = wq.Mixture(wq.Network(circuit, wq.Projector("00000")), experts=256)
        return lambda: [2 / len(X) * result for result in mixture.loss_and_gradient(theta, X, y)]

    return start


def w8():
    return jacobian_of(strongly_entangling(18, 6), 8)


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
