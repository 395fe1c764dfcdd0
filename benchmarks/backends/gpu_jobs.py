"""Work as users call it. Each job gives a network, and a function that does the work on a network."""

from functools import partial

import numpy as np

import wideqnn as wq
from benchmarks.helpers import families


def brickwork(qubits, layers, inputs=8):
    return wq.Network(wq.circuits.brickwork(qubits, layers, inputs), norm=qubits**0.5)


def entangling(qubits, layers):
    """Three rotations on each qubit and a ring of CX with a growing range, in each layer."""
    circuit = wq.Circuit(qubits, inputs=qubits, weights=3 * qubits * layers)
    each = np.arange(qubits)
    circuit.rx(circuit.inputs, each)
    for layer, weights in enumerate(circuit.weights.reshape(layers, 3, qubits)):
        circuit.rz(weights[0], each)
        circuit.ry(weights[1], each)
        circuit.rz(weights[2], each)
        circuit.cx(each, (each + layer % (qubits - 1) + 1) % qubits)
    return wq.Network(circuit)


def rows_for(network, count):
    return np.random.default_rng(0).normal(size=(count, network.num_inputs))


def gradient(make, rows):
    network = make()
    X = rows_for(network, rows)
    theta = network.init(0)
    return network, lambda net: net.loss_and_gradient(theta, X, X[:, 0])[1]


def training(make, rows, optimizer, size=None):
    network = make()
    X = 0.3 * rows_for(network, rows)
    theta = network.init(0, size=size)
    return network, lambda net: wq.train(net, X, X[:, 0], theta, optimizer, seed=0).theta


def kernels(make, rows):
    network = make()
    X = rows_for(network, rows)
    return network, lambda net: net.kernels(X).ntk


def forecast(make, rows):
    network = make()
    X = 0.3 * rows_for(network, rows)
    return network, lambda net: wq.Forecast(net, X, np.sign(X[:, 0])).predict(X[:50]).mean


def within_tolerance(points):
    network = families.network(*families.hex_ansatz(10, "ZZ"), "Z62", tolerance=0.01)
    theta = np.random.default_rng(0).normal(0, 0.25, (points, network.num_weights))
    return network, lambda net: net.jacobian(theta)


TABLE = partial(brickwork, 1000, 4, 30)
JOBS = {
    **{
        f"gradient of brickwork({qubits}, {layers}), {rows:,} rows": partial(
            gradient, partial(brickwork, qubits, layers), rows
        )
        for qubits, layers, rows in [
            (1000, 4, 4096),
            (1000, 8, 512),
            (200, 12, 64),
            (100000, 4, 64),
        ]
    },
    "30 Adam steps of 1,000 × brickwork(256, 4), 16 rows": partial(
        training, partial(brickwork, 256, 4), 16, wq.Adam(1e-3, 30), 1000
    ),
    "300 Adam steps of brickwork(1000, 4), 400 rows": partial(
        training, TABLE, 400, wq.Adam(1e-3, 300)
    ),
    "GaussNewton(10) of brickwork(1000, 4), 2,500 rows": partial(
        training, TABLE, 2500, wq.GaussNewton(10.0)
    ),
    **{
        f"dense gradient, {qubits} qubits, {rows:,} rows": partial(
            gradient, partial(entangling, qubits, layers), rows
        )
        for qubits, layers, rows in [
            (6, 5, 16384),
            (10, 5, 4096),
            (14, 5, 256),
            (18, 6, 16),
            (24, 4, 1),
        ]
    },
    "exact kernels, 3,000 rows": partial(kernels, TABLE, 3000),
    "forecast, 2,500 rows": partial(forecast, TABLE, 2500),
    "hex_ansatz(10) within a tolerance, 1,024 points": partial(within_tolerance, 1024),
}
