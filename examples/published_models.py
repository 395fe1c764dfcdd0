"""Seven classifiers from the benchmark of Bowles, Ahmed and Schuld (2024, arXiv:2403.07059).

    python examples/published_models.py [TRAIN.csv TEST.csv]

Each file has no header, at least two features, and labels ±1 in its last column. Without files, the
data are two moons. Each model is a function that trains on (X, y). It returns a function of new rows,
whose sign is the predicted label, and the run or the fitted estimator.

The scaling, circuits, observables, losses and initial weights are those that the study defines in
XanaduAI/qml-benchmarks. The training departs from it in three ways:

- The study cross-validates a grid of settings on each data set. Here the defaults are one point of it.
- It trains until the loss is flat, and draws batches with replacement. Here the number of steps is
  fixed, and each epoch is shuffled.
- Its losses are means over the rows, and these are sums. Adam is all but blind to that factor.
"""

import sys

import numpy as np
from sklearn.datasets import make_moons

import wideqnn as wq
from wideqnn.estimators import QuantumKernelClassifier

ADAM = wq.Adam(0.01, steps=1000, batch_size=32)
ANY_ANGLE = wq.Uniform(0, 2 * np.pi)


def as_angles(inputs, X):
    """The inputs, scaled so that each feature of the training rows spans −π/2 to π/2."""
    return np.pi * ((inputs - X.min(axis=0)) / np.ptp(X, axis=0) - 0.5)


def embed_amplitudes(circuit, qubits):
    """The inputs, padded with a constant and normalised. The first qubit is the index's high bit."""
    size = 2 ** len(qubits)
    padding = [1 / size] * (size - circuit.num_inputs)
    circuit.prepare_state([*circuit.inputs, *padding], qubits[::-1], normalize=True)


def embed_iqp(circuit, x, repeats):
    """PennyLane's IQPEmbedding."""
    qubits = range(circuit.num_qubits)
    first, second = np.triu_indices(circuit.num_qubits, 1)
    for _ in range(repeats):
        circuit.h(qubits)
        circuit.rz(x, qubits)
        circuit.rzz(x[first] * x[second], first, second)


def rotate(circuit, angles):
    """PennyLane's Rot on each qubit, by angles of shape (qubits, 3)."""
    circuit.u(angles[:, 1], angles[:, 2], angles[:, 0], range(circuit.num_qubits))


def entangling_layers(circuit, gate):
    """PennyLane's StronglyEntanglingLayers, on all of the circuit's weights."""
    qubits = np.arange(circuit.num_qubits)
    for layer, angles in enumerate(circuit.weights.reshape(-1, len(qubits), 3)):
        rotate(circuit, angles)
        gate(qubits, np.roll(qubits, -1 - layer % (len(qubits) - 1)))


def train_with_bias(circuit, bias, X, y, seed, adam):
    """Fit ⟨Z⟩ of the first qubit, plus a bias, to the labels. The head's factor stays at 1."""
    model = wq.Head(wq.Network(circuit, "Z0", init=ANY_ANGLE))
    theta = model.init(seed)
    theta[-1] = bias
    run = wq.train(model, X, y, theta, adam, frozen=[-2], seed=seed)
    return lambda rows: model(run.theta, rows), run


def data_reuploading(X, y, seed=0, adam=ADAM, layers=5):
    """Each layer turns each qubit by three features, with trained scales, and by three weights."""
    width = -(-X.shape[1] // 3)
    circuit = wq.Circuit(width, X.shape[1], 6 * width * (layers + 1))
    scales, shifts = circuit.weights.reshape(2, layers + 1, width, 3)
    x = (as_angles(circuit.inputs, X) @ np.eye(X.shape[1], 3 * width)).reshape(width, 3)  # padded
    for layer in range(layers):
        rotate(circuit, scales[layer] * x)
        rotate(circuit, shifts[layer])
        left = np.arange(layer % 2, width - 1, 2)
        circuit.cz(left, left + 1)
    rotate(circuit, scales[-1] * x + shifts[-1])
    # Each qubit's fidelity with each class's state, times a trained factor, is fitted to 0 or 1.
    fidelities = [{"I": 0.5, f"Z{qubit}": sign / 2} for sign in (-1, 1) for qubit in range(width)]
    net = wq.Network(circuit, fidelities, init=wq.Uniform(0, 1))
    model = wq.Head(net)
    is_trained = np.r_[np.ones(net.num_weights), np.eye(2 * width).ravel(), np.zeros(2 * width)]
    targets = np.repeat(np.c_[1 - y, 1 + y] / 2, width, axis=1)
    run = wq.train(model, X, targets, model.init(seed), adam, frozen=is_trained == 0, seed=seed)
    theta = model.split(run.theta).model
    return lambda rows: 2 * net(theta, rows)[:, width:].mean(axis=1) - 1, run


def dressed(X, y, seed=0, adam=ADAM, layers=5):
    """A circuit between two classical layers, which have no biases."""
    size = X.shape[1]
    qubits = np.arange(size)
    circuit = wq.Circuit(size, size, (size + layers) * size)
    weights = circuit.weights.reshape(-1, size)
    x = (circuit.inputs - X.mean(axis=0)) / X.std(axis=0)
    circuit.h(qubits)
    circuit.ry(np.pi / 2 * np.tanh(weights[:size] @ x), qubits)
    ring = qubits if size > 2 else qubits[:1]
    for angles in weights[size:]:
        circuit.ry(angles, qubits)
        circuit.cx(ring, (ring + 1) % size)
    model = wq.Head(wq.Network(circuit, [f"Z{qubit}" for qubit in qubits], init=ANY_ANGLE), 2)
    rng = np.random.default_rng(seed)
    first_layer = rng.normal(0, 1 / size, size * size)
    last_layer = rng.normal(0, 1 / size, 2 * size)
    theta = np.r_[first_layer, rng.uniform(0, 2 * np.pi, layers * size), last_layer, 0, 0]
    run = wq.train(model, X, (y + 1) / 2, theta, adam, loss="softmax", frozen=[-2, -1], seed=seed)
    return lambda rows: model(run.theta, rows) @ [-1, 1], run


def iqp_variational(X, y, seed=0, adam=ADAM, layers=5, repeats=1):
    """An IQP embedding, trained layers, and the parity of two qubits."""

    def chance_of_error(parity, labels):
        return np.sum(1 - labels * parity) / 2, -labels / 2  # and its derivative

    circuit = wq.Circuit(X.shape[1], X.shape[1], 3 * layers * X.shape[1])
    embed_iqp(circuit, as_angles(circuit.inputs, X), repeats)
    entangling_layers(circuit, circuit.cz)
    net = wq.Network(circuit, "Z0 Z1", init=ANY_ANGLE)
    run = wq.train(net, X, y, net.init(seed), adam, loss=chance_of_error, seed=seed)
    return lambda rows: net(run.theta, rows), run


def circuit_centric(X, y, seed=0, adam=ADAM, layers=5, copies=2):
    """Copies of the features as amplitudes, and trained layers. It cannot see a row's length."""
    width = copies * (X.shape[1] - 1).bit_length()
    circuit = wq.Circuit(width, X.shape[1], 3 * layers * width)
    for register in np.arange(width).reshape(copies, -1):
        embed_amplitudes(circuit, register)
    entangling_layers(circuit, circuit.cx)
    return train_with_bias(circuit, 0.01, X, y, seed, adam)


def tree_tensor(X, y, seed=0, adam=ADAM):
    """The features as amplitudes, and a tree that merges qubits in pairs."""
    depth = ((X.shape[1] - 1).bit_length() - 1).bit_length()
    width = 2**depth  # the least power of two whose state holds the features
    circuit = wq.Circuit(width, X.shape[1], 2 * width - 1)
    embed_amplitudes(circuit, range(width))
    weights = iter(circuit.weights)
    for stride in 2 ** np.arange(depth):
        for qubit in range(0, width, stride):
            circuit.ry(next(weights), qubit)
        circuit.cx(range(stride, width, 2 * stride), range(0, width, 2 * stride))
    circuit.ry(next(weights), 0)
    return train_with_bias(circuit, np.random.default_rng(seed).normal(0, 0.1), X, y, seed, adam)


def iqp_kernel(X, y, seed=0, C=1.0, repeats=1):
    """A support vector machine on the fidelity of IQP states."""
    circuit = wq.Circuit(X.shape[1], X.shape[1])
    embed_iqp(circuit, as_angles(circuit.inputs, X), repeats)
    machine = QuantumKernelClassifier(circuit, C=C, rescale=False, random_state=seed).fit(X, y)
    return machine.decision_function, machine


def projected_kernel(X, y, seed=0, C=1.0, time=0.1, trotter_steps=3):
    """A random product state, evolved as a Heisenberg chain and seen qubit by qubit."""
    size = X.shape[1]
    circuit = wq.Circuit(size + 1, size)
    rotate(circuit, np.random.default_rng(seed).uniform(0, 2 * np.pi, (size + 1, 3)))
    couplings = as_angles(circuit.inputs, X) * time * size / trotter_steps
    for _ in range(trotter_steps):
        for qubit, coupling in enumerate(couplings):
            for gate in (circuit.rxx, circuit.ryy, circuit.rzz):
                gate(coupling, qubit, qubit + 1)
    paulis = wq.Network(circuit, [f"{axis}{qubit}" for qubit in range(size + 1) for axis in "XYZ"])
    # The study's γ multiplies squared distances of Bloch vectors, which are twice those of states.
    gamma = 2 / (size * paulis([], X).var())
    machine = QuantumKernelClassifier(circuit, kernel="projected", gamma=gamma, C=C, rescale=False)
    return machine.fit(X, y).decision_function, machine


VARIATIONAL = [data_reuploading, dressed, iqp_variational, circuit_centric, tree_tensor]
KERNELS = [iqp_kernel, projected_kernel]


def main(paths):
    if paths:
        train, test = (np.loadtxt(path, delimiter=",") for path in paths)
    else:
        X, classes = make_moons(200, noise=0.15, random_state=0)
        train, test = np.split(np.column_stack([X, 2 * classes - 1]), [140])
    for model in VARIATIONAL + KERNELS:
        score, _ = model(train[:, :-1], train[:, -1])
        accuracy = np.mean(np.sign(score(test[:, :-1])) == test[:, -1])
        print(f"{model.__name__:18}{accuracy:.2f}", flush=True)


if __name__ == "__main__":
    main([argument for argument in sys.argv[1:] if argument.endswith(".csv")])
