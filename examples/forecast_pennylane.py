"""Forecast what training my PennyLane circuit would give."""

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
net = wq.from_pennylane(circuit, inputs={"x": 2}, weights={"weights": (3, QUBITS)})
answer = wq.assess(net, X, labels)
print(f"One trained network would score {answer.score:.2f}.", answer.verdict)
