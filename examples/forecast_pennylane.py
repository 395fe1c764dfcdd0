"""Forecast what training my PennyLane circuit would give."""

import numpy as np
import pennylane as qml
from sklearn.datasets import make_moons

import wideqnn as wq

QUBITS = 200


@qml.qnode(qml.device("default.qubit", wires=QUBITS))
def circuit(x, weights):
    for layer, rotation in enumerate([qml.RY, qml.RX, qml.RY]):
        for wire in range(QUBITS):
            rotation(weights[layer, wire] + x[(wire + layer) % 2], wire)
        for wire in range(layer % 2, QUBITS - 1, 2):
            qml.CZ([wire, wire + 1])
    return qml.expval(qml.sum(*map(qml.Z, range(QUBITS))))


X, labels = make_moons(200, noise=0.15, random_state=0)
X, y = 1.5 * X, 2.0 * labels - 1
net = wq.from_pennylane(circuit, inputs={"x": 2}, weights={"weights": (3, QUBITS)})
forecast = wq.Forecast(net.centered().normalized(X[:150]), X[:150], y[:150])
accuracy = np.mean(np.sign(forecast.predict(X[150:]).sample(100, seed=0)) == y[150:])
print(f"One trained network would score {accuracy:.2f}.", forecast.verdict)
