"""Seven classifiers of the kinds that Bowles, Ahmed and Schuld (2024) benchmark.

    python examples/published_models.py [TRAIN.csv TEST.csv]

Each file has no header, and labels ±1 in its last column. Without files, the data are two moons.
Each function trains one model and returns its predictions. The depths and rates are not tuned.
"""

import sys

import numpy as np
from sklearn.datasets import make_moons
from sklearn.preprocessing import StandardScaler

import wideqnn as wq
from wideqnn.estimators import QuantumKernelClassifier

ADAM = wq.Adam(0.03, steps=600, batch_size=32)
SMALL = wq.Normal(0, 0.3)


def trained_signs(model, X, y, X_test, **options):
    run = wq.train(model, X, y, model.init(seed=0), ADAM, seed=0, **options)
    return np.sign(model(run.theta, X_test))


def entangling_layers(circuit, weights):
    """PennyLane's StronglyEntanglingLayers."""
    qubits = np.arange(circuit.num_qubits)
    for layer, angles in enumerate(weights.reshape(-1, 3, len(qubits))):
        circuit.u(*angles, qubits)
        if len(qubits) > 1:
            circuit.cx(qubits, np.roll(qubits, -1 - layer % (len(qubits) - 1)))


def iqp_embedding(features, weights=0):
    circuit = wq.Circuit(features, features, weights)
    first, second = np.triu_indices(features, 1)
    circuit.h(range(features))
    circuit.rz(circuit.inputs, range(features))
    circuit.rzz(circuit.inputs[first] * circuit.inputs[second], first, second)
    return circuit


def data_reuploading(X, y, X_test, layers=5):
    """Each layer turns each qubit by three scaled and shifted features (Pérez-Salinas et al., 2020)."""
    qubits = np.arange(-(-X.shape[1] // 3))
    circuit = wq.Circuit(len(qubits), X.shape[1], 6 * layers * len(qubits))
    features = circuit.inputs[np.arange(3 * len(qubits)).reshape(3, -1) % X.shape[1]]
    for layer, (scales, shifts) in enumerate(circuit.weights.reshape(layers, 2, 3, -1)):
        if layer:
            circuit.cz(qubits[:-1], qubits[1:])
        circuit.u(*(scales * features + shifts), qubits)
    net = wq.Network(circuit, [f"Z{qubit}" for qubit in qubits], init=SMALL)
    return trained_signs(wq.Head(net, 1), X, y, X_test)


def dressed(X, y, X_test, layers=3):
    """A circuit between two classical layers (Mari et al., 2020)."""
    size = X.shape[1]
    qubits = np.arange(size)
    circuit = wq.Circuit(size, size, (size + 1 + layers) * size)
    weights = circuit.weights.reshape(-1, size)
    circuit.h(qubits)
    circuit.ry(np.pi / 2 * np.tanh(circuit.inputs @ weights[:size] + weights[size]), qubits)
    for angles in weights[size + 1 :]:
        circuit.ry(angles, qubits)
        circuit.cx(qubits, np.roll(qubits, -1))
    net = wq.Network(circuit, [f"Z{qubit}" for qubit in qubits], init=SMALL)
    return trained_signs(wq.Head(net, 1), X, y, X_test, loss="logistic")


def iqp_variational(X, y, X_test, layers=10):
    """An IQP embedding, trained layers, and the parity of two qubits (Havlíček et al., 2019)."""
    scale = X.shape[1] ** -0.5  # At larger angles, the states of different rows hardly overlap.
    circuit = iqp_embedding(X.shape[1], 3 * layers * X.shape[1])
    entangling_layers(circuit, circuit.weights)
    model = wq.Head(wq.Network(circuit, "Z0 Z1"))
    return trained_signs(model, scale * X, y, scale * X_test, loss="logistic")


def circuit_centric(X, y, X_test, copies=2, layers=5):
    """Copies of the features as amplitudes, trained layers and a bias (Schuld et al., 2020)."""
    size = X.shape[1].bit_length()
    circuit = wq.Circuit(copies * size, X.shape[1], 3 * layers * copies * size)
    for register in np.arange(copies * size).reshape(copies, size):
        circuit.prepare_state([1.0, *circuit.inputs], register, normalize=True)
    entangling_layers(circuit, circuit.weights)
    return trained_signs(wq.Head(wq.Network(circuit, "Z0")), X, y, X_test)


def tree_tensor(X, y, X_test):
    """The features as amplitudes, and a tree that merges qubits in pairs (Zhang et al., 2020)."""
    width = 2 ** (X.shape[1].bit_length() - 1).bit_length()
    circuit = wq.Circuit(width, X.shape[1], 2 * width - 1)
    circuit.prepare_state([1.0, *circuit.inputs], normalize=True)
    weights = iter(circuit.weights)
    for stride in 2 ** np.arange(width.bit_length()):
        for qubit in range(0, width, stride):
            circuit.ry(next(weights), qubit)
        if stride < width:
            circuit.cx(range(stride, width, 2 * stride), range(0, width, 2 * stride))
    return trained_signs(wq.Head(wq.Network(circuit, "Z0")), X, y, X_test)


def iqp_kernel(X, y, X_test):
    """A support vector machine on the fidelity of IQP states (Havlíček et al., 2019)."""
    return QuantumKernelClassifier(iqp_embedding).fit(X, y).predict(X_test)


def projected_kernel(X, y, X_test, steps=3):
    """Heisenberg evolution of a random product state, seen qubit by qubit (Huang et al., 2021)."""
    size = X.shape[1]
    circuit = wq.Circuit(size + 1, size)
    circuit.u(*np.random.default_rng(0).uniform(0, 2 * np.pi, (3, size + 1)), range(size + 1))
    for _ in range(steps):
        for qubit, feature in enumerate(circuit.inputs):
            for gate in (circuit.rxx, circuit.ryy, circuit.rzz):
                gate(feature / steps, qubit, qubit + 1)
    return QuantumKernelClassifier(circuit, kernel="projected").fit(X, y).predict(X_test)


MODELS = [
    data_reuploading,
    dressed,
    iqp_variational,
    circuit_centric,
    tree_tensor,
    iqp_kernel,
    projected_kernel,
]


def main(paths):
    if paths:
        train, test = (np.loadtxt(path, delimiter=",") for path in paths)
    else:
        X, classes = make_moons(200, noise=0.15, random_state=0)
        train, test = np.split(np.column_stack([X, 2 * classes - 1]), [140])
    scaler = StandardScaler().fit(train[:, :-1])
    X, X_test = scaler.transform(train[:, :-1]), scaler.transform(test[:, :-1])
    for model in MODELS:
        accuracy = np.mean(model(X, train[:, -1], X_test) == test[:, -1])
        print(f"{model.__name__:18}{accuracy:.2f}", flush=True)


main([argument for argument in sys.argv[1:] if argument.endswith(".csv")])
