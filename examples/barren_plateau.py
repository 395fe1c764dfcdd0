"""Find a barren plateau: the same circuit, with a local observable and a global one."""

import numpy as np

import wideqnn as wq

X = np.random.default_rng(0).normal(size=(8, 3))


def local(qubits):
    return wq.Network(wq.circuits.brickwork(qubits, 2, 3))


def all_zeros(qubits):
    return wq.Network(wq.circuits.brickwork(qubits, 2, 3), wq.Projector("0" * qubits))


for family in (local, all_zeros):
    print(family.__name__, wq.gradient_trend(family, [4, 8, 16, 32], X), sep="\n")
print(wq.diagnose(all_zeros(16), X, X[:, 0])["vanishing gradients"].remedy)
