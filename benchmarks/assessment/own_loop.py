"""`assess` on the model as written, against a plain PennyLane loop, on 20 pairs of circuit and table.

The loop is Adam on the mean squared error, with `default.qubit` and JAX, from angles that are
uniform in [0, 2π). It shares no code with wideqnn. Its mean over 16 seeds is the truth.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
from sklearn import datasets
from sklearn.decomposition import PCA
from sklearn.metrics import accuracy_score, r2_score
from sklearn.preprocessing import minmax_scale, scale

import wideqnn as wq

jax.config.update("jax_enable_x64", True)
WIRES = range(3)
SEEDS = 16
STEPS = 60
RATE = 0.05
TRAINING_ROWS = 100


def strongly_entangling(x, w):
    qml.AngleEmbedding(x, WIRES, rotation="Y")
    qml.StronglyEntanglingLayers(w, WIRES)
    return qml.expval(qml.Z(0))


def basic_entangler(x, w):
    qml.AngleEmbedding(x, WIRES)
    qml.BasicEntanglerLayers(w, WIRES)
    return qml.expval(qml.Z(0) + qml.Z(1))


def reuploading(x, w):
    for layer in w:
        qml.AngleEmbedding(x, WIRES, rotation="Y")
        qml.BasicEntanglerLayers(layer[None], WIRES, rotation=qml.RY)
    return qml.expval(qml.Z(2))


def phase_encoding(x, w):
    qml.IQPEmbedding(x, WIRES)
    qml.BasicEntanglerLayers(w, WIRES, rotation=qml.RY)
    return qml.expval(qml.Z(0) @ qml.Z(1))


CIRCUITS = {
    strongly_entangling: (2, 3, 3),
    basic_entangler: (3, 3),
    reuploading: (3, 3),
    phase_encoding: (2, 3),
}


def tables():
    """Features that are angles already, with quantities or with classes of ±1."""
    rng = np.random.default_rng(0)
    X, y = datasets.load_breast_cancer(return_X_y=True)
    yield "breast cancer", 0.5 * scale(PCA(3).fit_transform(scale(X))), 2 * y - 1
    X, y = datasets.load_wine(return_X_y=True)
    yield "wine, one class", np.pi * minmax_scale(X[:, [0, 6, 9]]), np.where(y == 1, 1, -1)
    X, y = datasets.load_diabetes(return_X_y=True)
    yield "diabetes", 0.5 * scale(X[:, [2, 3, 8]]), minmax_scale(y, (-1, 1))
    y = rng.normal(size=300)
    yield "targets too large", 0.5 * (y[:, None] + 0.2 * rng.normal(size=(300, 3))), y
    X = rng.uniform(0, 2, (300, 3))
    yield "targets off centre", X, 0.4 + 0.5 * np.sin(X[:, 0]) * np.cos(X[:, 1])


def plain_loop(node):
    """A function from the initial weights of all the seeds, and the rows, to their test outputs."""

    def train(w, X, y, X_test):
        def step(state, count):
            w, mean, square = state
            gradient = jax.grad(lambda w: jnp.mean((node(X, w) - y) ** 2))(w)
            mean = 0.9 * mean + 0.1 * gradient
            square = 0.999 * square + 0.001 * gradient**2
            size = jnp.sqrt(square / (1 - 0.999**count)) + 1e-8
            return (w - RATE * mean / (1 - 0.9**count) / size, mean, square), None

        (w, _, _), _ = jax.lax.scan(step, (w, 0 * w, 0 * w), jnp.arange(1, STEPS + 1))
        return node(X_test, w)

    return jax.jit(jax.vmap(train, (0, None, None, None)))


def main():
    rng = np.random.default_rng(1)
    close = pairs = 0
    for circuit, shape in CIRCUITS.items():
        node = qml.QNode(circuit, qml.device("default.qubit", wires=WIRES))
        net = wq.from_pennylane(node, {"x": len(WIRES)}, {"w": shape})
        loop = plain_loop(node)
        for name, X, y in tables():
            train, test = np.split(rng.permutation(len(y))[:175], [TRAINING_ROWS])
            data = (X[train], y[train], X[test], y[test])
            answer = wq.assess(net, *data, optimizer=wq.Adam(RATE, STEPS), rescale=False)
            start = rng.uniform(0, 2 * np.pi, (SEEDS, *shape))
            outputs = np.array(loop(start, X[train], y[train].astype(float), X[test]))
            if answer.metric == "accuracy":
                truth = np.mean([accuracy_score(y[test], np.sign(each)) for each in outputs])
            else:
                truth = np.mean([r2_score(y[test], each) for each in outputs])
            is_close = abs(answer.score - truth) <= max(0.03, 2 * answer.spread)
            close += is_close
            pairs += 1
            print(
                f"{circuit.__name__:20} {name:19} {answer.score:7.3f} ± {answer.spread:.3f}, "
                f"loop {truth:7.3f}{'' if is_close else '  missed'}"
            )
    print(f"{close} of {pairs} are within 0.03, or twice the spread")


if __name__ == "__main__":
    main()
