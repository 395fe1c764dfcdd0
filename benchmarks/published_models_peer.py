"""The models of examples/published_models.py, on PennyLane's default.qubit with JAX.

The default settings and the order of the weights are the example's. Each function of a row takes NumPy's
arrays as well as JAX's.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
from scipy.spatial.distance import cdist
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import SVC

LAYERS = 5


class Variational(NamedTuple):
    prepare: Callable  # from the raw rows to the circuit's
    score_and_loss: Callable  # of the weights, one prepared row and its label


class Kernel(NamedTuple):
    prepare: Callable
    features: Callable  # of one prepared row
    matrix: Callable  # of all the rows' features


def qnode(width):
    return qml.qnode(qml.device("default.qubit", wires=width), diff_method="backprop")


def as_angles(X):
    return MinMaxScaler((-np.pi / 2, np.pi / 2)).fit(X).transform


def as_amplitudes(width):
    def prepare(rows):
        padded = np.pad(rows, [(0, 0), (0, 2**width - rows.shape[1])], constant_values=0.5**width)
        return padded / np.linalg.norm(padded, axis=1, keepdims=True)

    return prepare


def with_bias(circuit):
    def score_and_loss(theta, x, label):
        score = circuit(theta[:-2], x) + theta[-1]
        return score, (score - label) ** 2 / 2

    return score_and_loss


def data_reuploading(X):
    width = int(np.ceil(X.shape[1] / 3))
    count = 6 * width * (LAYERS + 1)
    scale = as_angles(X)

    @qnode(width)
    def circuit(scaled, shifts):
        for layer in range(LAYERS):
            for wire in range(width):
                qml.Rot(*scaled[layer, wire], wire)
                qml.Rot(*shifts[layer, wire], wire)
            for wire in range(layer % 2, width - 1, 2):
                qml.CZ([wire, wire + 1])
        for wire, angles in enumerate(scaled[-1] + shifts[-1]):
            qml.Rot(*angles, wire)
        return [qml.expval(qml.Z(wire)) for wire in range(width)]

    def score_and_loss(theta, x, label):
        scales, shifts = theta[:count].reshape(2, -1, width, 3)
        factors = theta[count : -2 * width : 2 * width + 1].reshape(2, width)  # the head's diagonal
        z = qml.math.stack(circuit(scales * x.reshape(width, 3), shifts))
        signs = np.array([[-1], [1]])
        errors = factors * (1 + signs * z) / 2 - (1 + signs * label) / 2
        return z.mean(), (errors**2).sum() / 2

    padding = [(0, 0), (0, 3 * width - X.shape[1])]
    return Variational(lambda rows: np.pad(scale(rows), padding), score_and_loss)


def dressed(X):
    width = X.shape[1]

    @qnode(width)
    def circuit(angles, weights):
        for wire in range(width):
            qml.Hadamard(wire)
        qml.AngleEmbedding(angles, range(width), rotation="Y")
        qml.BasicEntanglerLayers(weights, range(width), rotation=qml.RY)
        return [qml.expval(qml.Z(wire)) for wire in range(width)]

    def score_and_loss(theta, x, label):
        weights = theta[:-2].reshape(-1, width)
        angles = np.pi / 2 * qml.math.tanh(weights[:width] @ x)
        logits = weights[-2:] @ qml.math.stack(circuit(angles, weights[width:-2]))
        score = logits[1] - logits[0]
        return score, qml.math.logaddexp(-label * score, 0.0)

    return Variational(StandardScaler().fit(X).transform, score_and_loss)


def iqp_variational(X, repeats=1):
    width = X.shape[1]

    @qnode(width)
    def circuit(theta, x):
        qml.IQPEmbedding(x, range(width), n_repeats=repeats)
        qml.StronglyEntanglingLayers(theta.reshape(-1, width, 3), range(width), imprimitive=qml.CZ)
        return qml.expval(qml.Z(0) @ qml.Z(1))

    def score_and_loss(theta, x, label):
        score = circuit(theta, x)
        return score, (1 - label * score) / 2

    return Variational(as_angles(X), score_and_loss)


def circuit_centric(X):
    half = int(np.ceil(np.log2(X.shape[1])))

    @qnode(2 * half)
    def circuit(weights, x):
        qml.StatePrep((x[:, None] * x).ravel(), range(2 * half))
        qml.StronglyEntanglingLayers(weights.reshape(-1, 2 * half, 3), range(2 * half))
        return qml.expval(qml.Z(0))

    return Variational(as_amplitudes(half), with_bias(circuit))


def tree_tensor(X):
    width = 1
    while 2**width < X.shape[1]:
        width *= 2

    @qnode(width)
    def circuit(weights, x):
        qml.StatePrep(x, range(width))
        wires = list(range(width))
        while len(wires) > 1:
            qml.AngleEmbedding(weights[: len(wires)], wires, rotation="Y")
            for kept, merged in zip(wires[::2], wires[1::2], strict=True):
                qml.CNOT([merged, kept])
            weights, wires = weights[len(wires) :], wires[::2]
        qml.RY(weights[0], 0)
        return qml.expval(qml.Z(0))

    return Variational(as_amplitudes(width), with_bias(circuit))


def iqp_kernel(X):
    """Each row's state is found once, which is far quicker than a circuit for each pair."""

    @qnode(X.shape[1])
    def state(x):
        qml.IQPEmbedding(x, range(X.shape[1]))
        return qml.state()

    return Kernel(as_angles(X), state, lambda states: np.abs(states @ states.conj().T) ** 2)


def projected_kernel(X):
    size = X.shape[1]
    start = np.random.default_rng(0).uniform(0, 2 * np.pi, (size + 1, 3))

    @qnode(size + 1)
    def paulis(couplings):
        for wire, angles in enumerate(start):
            qml.Rot(*angles, wire)
        for wire in 3 * list(range(size)):
            for gate in (qml.IsingXX, qml.IsingYY, qml.IsingZZ):
                gate(couplings[wire], [wire, wire + 1])
        axes = (qml.X, qml.Y, qml.Z)
        return [qml.expval(axis(wire)) for wire in range(size + 1) for axis in axes]

    def matrix(vectors):
        return np.exp(-cdist(vectors, vectors, "sqeuclidean") / (size * vectors.var()))

    return Kernel(as_angles(X), lambda x: qml.math.stack(paulis(x * 0.1 * size / 3)), matrix)


def compiled(function, *arguments):
    return jax.jit(function).lower(*arguments).compile()


def trainer(model, X, y, theta, adam):
    """A call that gives the weights after the steps of a `wq.Adam`. Its whole loop is compiled."""

    def batch_loss(theta, rows, labels):
        return jax.vmap(model.score_and_loss, (None, 0, 0))(theta, rows, labels)[1].mean()

    def update(state, batch):
        theta, mean, square, step = state
        gradient = len(X) * jax.grad(batch_loss)(theta, *batch)
        mean = adam.beta1 * mean + (1 - adam.beta1) * gradient
        square = adam.beta2 * square + (1 - adam.beta2) * gradient**2
        spread = jnp.sqrt(square / (1 - adam.beta2**step)) + adam.epsilon
        move = adam.learning_rate * mean / (1 - adam.beta1**step) / spread
        return (theta - move, mean, square, step + 1), None

    def arguments():
        rng = np.random.default_rng(0)
        epochs = adam.steps * adam.batch_size // len(X) + 1
        orders = [rng.permutation(len(X)) for _ in range(epochs)]
        batches = np.resize(orders, (adam.steps, adam.batch_size))
        state = (theta, np.zeros_like(theta), np.zeros_like(theta), np.ones(()))
        return state, (model.prepare(X)[batches], y[batches])

    loop = compiled(partial(jax.lax.scan, update), *arguments())
    return lambda: np.asarray(loop(*arguments())[0][0])


def fitter(model, X, y):
    """A call that gives the support vector machine. Its states are compiled."""
    features = compiled(jax.vmap(model.features), model.prepare(X))

    def fit():
        kernel = model.matrix(np.asarray(features(model.prepare(X))))
        return SVC(kernel="precomputed").fit(kernel, y)

    return fit


def scores_and_loss(model, X, y, theta):
    """Each row's score and the summed loss, without JAX."""
    pairs = zip(model.prepare(X), y, strict=True)
    scores, losses = np.transpose([model.score_and_loss(theta, *pair) for pair in pairs])
    return scores, losses.sum()


def kernel_matrix(model, X):
    """The kernel, without JAX."""
    return model.matrix(np.array([model.features(x) for x in model.prepare(X)]))
