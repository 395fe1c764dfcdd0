"""The pairs of circuit and data that promises.py runs. It uses only names that version 0.1 has."""

import zlib
from typing import NamedTuple

import numpy as np
from sklearn import datasets

import wideqnn as wq

TEST_ROWS = 400


def chain(qubits, layers=4):
    return lambda features: wq.Network(wq.circuits.brickwork(qubits, layers, features))


def lattice(side):
    return lambda features: wq.Network(wq.circuits.lattice(side, side, 4, features))


def abedi(qubits):
    return lambda features: wq.Network(wq.circuits.abedi(qubits, 2, features))


def heavy_hex(distance, layers=4):
    """Qiskit's heavy-hex lattice: 19 qubits at distance 3, 57 at 5, 115 at 7 and 193 at 9."""

    def build(features):
        from qiskit.transpiler import CouplingMap

        edges = CouplingMap.from_heavy_hex(distance)
        return wq.Network(wq.circuits.on_graph(edges, layers, features))

    return build


def entangling(qubits, layers=3):
    """One angle embedding, then layers of general rotations and a ring of CX. Z0 is measured."""

    def build(features):
        circuit = wq.Circuit(qubits, features, 3 * qubits * layers)
        each = np.arange(qubits)
        circuit.rx(circuit.inputs[each % features], each)
        for layer in circuit.weights.reshape(layers, 3, qubits):
            circuit.rz(layer[0], each)
            circuit.ry(layer[1], each)
            circuit.rz(layer[2], each)
            circuit.cx(each, (each + 1) % qubits)
        return wq.Network(circuit, "Z0")

    return build


def qcnn(qubits):
    """Convolutions with shared weights, and pooling down to one qubit."""

    def build(features):
        levels = qubits.bit_length() - 1
        circuit = wq.Circuit(qubits, features, 10 * levels)
        alive = np.arange(qubits)
        circuit.ry(circuit.inputs[alive % features] + 0.8, alive)
        for weights in circuit.weights.reshape(levels, 10):
            for start in (0, 1):
                for left, right in zip(alive[start::2], alive[start + 1 :: 2], strict=False):
                    circuit.ry(weights[4 * start], left)
                    circuit.ry(weights[4 * start + 1], right)
                    circuit.cx(left, right)
                    circuit.ry(weights[4 * start + 2], left)
                    circuit.rx(weights[4 * start + 3], right)
            for dropped, kept in zip(alive[::2], alive[1::2], strict=True):
                circuit.cz(dropped, kept)
                circuit.rz(weights[8], kept)
                circuit.ry(weights[9], kept)
            alive = alive[1::2]
        return wq.Network(circuit, f"Z{qubits - 1}")

    return build


def reuploading(qubits, layers=4):
    """Every layer reads the features again, each times a weight of its own."""

    def build(features):
        circuit = wq.Circuit(qubits, features, 3 * qubits * layers)
        each = np.arange(qubits)
        for index, layer in enumerate(circuit.weights.reshape(layers, 3, qubits)):
            circuit.ry(layer[0] * circuit.inputs[(each + index * qubits) % features], each)
            circuit.rz(layer[1], each)
            circuit.ry(layer[2], each)
            circuit.cz(each[index % 2 : -1 : 2], each[index % 2 + 1 :: 2])
        return wq.Network(circuit, init=wq.Uniform(-2, 2))

    return build


def _regression(features, label, noise=0.1):
    def draw(rng, rows):
        X = rng.normal(size=(rows, features))
        return X, label(X.T) + noise * rng.normal(size=rows)

    return draw


def _classes(features, label, flipped=0.0):
    def draw(rng, rows):
        X = rng.normal(size=(rows, features))
        return X, (label(X.T) > 0) ^ (rng.random(rows) < flipped)

    return draw


def _collinear(features, gap):
    def draw(rng, rows):
        X = rng.normal(size=(rows, features))
        y = X[:, 1].copy()
        X[:, 1] = X[:, 0] + gap * y
        return X, y

    return draw


def _made(make, **options):
    return lambda rng, rows: make(rows, random_state=int(rng.integers(1000)), **options)


def _bundled(load, labels=lambda y: y):
    def draw(rng, rows):
        X, y = load(return_X_y=True)
        order = rng.permutation(len(X))
        return X[order], labels(y[order])

    return draw


# Each has its training rows, and a function that draws rows. The rest are test rows.
DATA = {
    "moons": (150, _made(datasets.make_moons, noise=0.15)),
    "circles": (150, _made(datasets.make_circles, noise=0.12, factor=0.5)),
    "blobs": (120, _made(datasets.make_blobs, n_features=4, centers=3, cluster_std=4.0)),
    "friedman": (200, _made(datasets.make_friedman1, noise=0.3)),
    "sine": (100, _regression(2, lambda x: np.sin(2 * x[0]) + 0.5 * x[1])),
    "product": (150, _regression(4, lambda x: x[0] * x[1] + x[2] - 0.5 * x[3])),
    "dense linear": (150, _regression(8, lambda x: x.sum(axis=0), noise=1.0)),
    "collinear": (120, _collinear(3, 0.02)),
    "collinear of 8": (150, _collinear(8, 0.05)),
    "1 of 100": (200, _regression(100, lambda x: x[0], noise=0.0)),
    "2 of 140": (200, _regression(140, lambda x: x[17] - x[90])),
    "3 of 250": (200, _regression(250, lambda x: x[3] + np.sin(2 * x[100]) + x[201])),
    "2 of 12": (150, _regression(12, lambda x: np.tanh(2 * x[4]) + x[9] ** 2)),
    "xor of 20": (200, _classes(20, lambda x: x[2] * x[11])),
    "plane": (150, _classes(6, lambda x: x.sum(axis=0))),
    "noisy labels": (150, _classes(4, lambda x: x[0] + x[1] * x[2], flipped=0.2)),
    "imbalanced": (200, _classes(4, lambda x: x[0] + x[1] + x[2] - 2.2)),
    "no signal": (150, _classes(4, lambda x: 0 * x[0], flipped=0.1)),
    "iris": (100, _bundled(datasets.load_iris)),
    "wine": (110, _bundled(datasets.load_wine)),
    "breast cancer": (200, _bundled(datasets.load_breast_cancer)),
    "diabetes": (200, _bundled(datasets.load_diabetes)),
    "odd digits": (250, _bundled(datasets.load_digits, lambda y: y % 2)),
}

CIRCUITS = {
    **{f"chain {qubits}": chain(qubits) for qubits in (4, 8, 16, 32, 64, 128, 256, 1000)},
    "shallow chain 200": chain(200, 2),
    "shallow chain 1000": chain(1000, 2),
    "lattice 144": lattice(12),
    "abedi 120": abedi(120),
    "heavy-hex 19": heavy_hex(3),
    "heavy-hex 115": heavy_hex(7),
    "heavy-hex 193": heavy_hex(9),
    "entangling 4": entangling(4),
    "entangling 6": entangling(6),
    "qcnn 4": qcnn(4),
    "qcnn 8": qcnn(8),
    "re-uploading 4": reuploading(4),
    "re-uploading 6": reuploading(6, 3),
    "re-uploading 24": reuploading(24, 2),
}

# Thresholds may be set from these.
_TUNING = {
    "chain 4": "moons, iris, sine",
    "chain 8": "plane, collinear, no signal",
    "chain 16": "wine, product",
    "chain 32": "circles, diabetes, 2 of 12",
    "chain 64": "noisy labels, friedman, imbalanced",
    "chain 128": "moons, dense linear, xor of 20",
    "chain 256": "collinear, 2 of 140, breast cancer, product",
    "chain 1000": "friedman, sine, 3 of 250, odd digits",
    "shallow chain 200": "no signal, plane",
    "shallow chain 1000": "1 of 100",
    "lattice 144": "diabetes",
    "abedi 120": "dense linear",
    "heavy-hex 19": "blobs",
    "heavy-hex 115": "breast cancer, moons, imbalanced",
    "entangling 4": "iris, moons, product",
    "qcnn 4": "noisy labels",
    "qcnn 8": "plane, dense linear",
    "re-uploading 4": "circles, sine",
    "re-uploading 24": "plane",
}

# These only check them.
_HELD_OUT = {
    "chain 4": "imbalanced",
    "chain 16": "noisy labels",
    "chain 64": "collinear of 8",
    "chain 128": "iris, 1 of 100, 2 of 12",
    "chain 256": "circles, wine, diabetes",
    "chain 1000": "collinear, noisy labels, 2 of 140",
    "shallow chain 200": "sine",
    "lattice 144": "blobs",
    "abedi 120": "plane",
    "heavy-hex 115": "product, diabetes",
    "heavy-hex 193": "plane",
    "entangling 6": "plane",
    "qcnn 8": "moons",
    "re-uploading 6": "blobs, dense linear",
}


class Pair(NamedTuple):
    circuit: str
    data: str
    held_out: bool

    @property
    def name(self):
        return f"{self.circuit} on {self.data}"

    def load(self):
        """The network, X, y, X_test and y_test."""
        rows, draw = DATA[self.data]
        X, y = draw(np.random.default_rng(zlib.crc32(self.name.encode())), rows + TEST_ROWS)
        test = slice(rows, rows + TEST_ROWS)
        return CIRCUITS[self.circuit](X.shape[1]), X[:rows], y[:rows], X[test], y[test]


PAIRS = [
    Pair(circuit, data, table is _HELD_OUT)
    for table in (_TUNING, _HELD_OUT)
    for circuit, names in table.items()
    for data in names.split(", ")
]
