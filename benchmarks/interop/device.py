"""Gradients of QNodes with only the device changed, against default.qubit and lightning.qubit."""

import sys
import time

import numpy as np
import pennylane as qml

import wideqnn as wq
from benchmarks.helpers.timing import least_seconds

SIZES = ((4, 3, 32), (10, 5, 64))  # qubits, layers, rows
FRAMEWORKS = ("autograd", "torch", "jax")
PEERS = ("default.qubit", "lightning.qubit")


def classifier(device, qubits, layers, as_template):
    @qml.qnode(qml.device(device, wires=qubits))
    def node(inputs, w):
        qml.AngleEmbedding(inputs, range(qubits))
        if as_template:
            qml.StronglyEntanglingLayers(w, range(qubits))
        else:
            for layer in range(layers):
                for q in range(qubits):
                    qml.Rot(w[layer, q, 0], w[layer, q, 1], w[layer, q, 2], q)
                for q in range(qubits):
                    qml.CNOT([q, (q + 1) % qubits])
        return qml.expval(qml.Z(0))

    return node


def gradient_of(device, framework, qubits, layers, rows, as_template):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, qubits))
    y = rng.normal(size=rows)
    w = rng.normal(size=(layers, qubits, 3))
    node = classifier(device, qubits, layers, as_template)
    if framework == "autograd":
        w = qml.numpy.array(w)
        return lambda: qml.grad(lambda w: qml.numpy.mean((node(X, w) - y) ** 2))(w)
    if framework == "torch":
        import torch

        torch.set_num_threads(1)
        w, X, y = torch.tensor(w, requires_grad=True), torch.tensor(X), torch.tensor(y)
        return lambda: torch.autograd.grad(((node(X, w) - y) ** 2).mean(), w)[0].numpy()
    import jax

    jax.config.update("jax_enable_x64", True)
    gradient = jax.jit(jax.grad(lambda w: ((node(X, w) - y) ** 2).mean()))
    return lambda: np.asarray(gradient(w))


def changing_gradient_of(device):
    """Every call has another circuit, of 40 random gates on 5 qubits."""
    rng = np.random.default_rng(0)
    w = qml.numpy.array(rng.normal(size=20))

    @qml.qnode(qml.device(device, wires=5))
    def node(w):
        for angle in range(20):
            first, second = rng.permutation(5)[:2].tolist()
            (qml.RX, qml.RY, qml.RZ)[rng.integers(3)](w[angle], first)
            qml.CNOT([first, second])
        return qml.expval(qml.Z(0))

    return lambda: qml.grad(node)(w)


def compare(label, job, peers):
    calls = [job(device) for device in ("wideqnn.qubit", *peers)]
    results = [call() for call in calls]
    assert all(np.allclose(result, results[0], atol=1e-6) for result in results)
    ours, *theirs = (
        least_seconds(call, calls=2, seconds=0.4, clock=time.process_time) for call in calls
    )
    ratios = ", ".join(f"{peer} {t / ours:.1f}×" for peer, t in zip(peers, theirs, strict=True))
    print(f"{label}: {1e3 * ours:.3f} ms; {ratios}", flush=True)


def main(frameworks):
    wq.set_threads(1)
    for size in SIZES:
        for framework in frameworks:
            # Under jax.jit Lightning takes the rows one by one, and minutes to compile 64 of them.
            peers = PEERS[:1] if framework == "jax" and size != SIZES[0] else PEERS
            for as_template in (True, False):
                style = "templates" if as_template else "gate by gate"
                arguments = (framework, *size, as_template)
                label = "{} qubits, {} layers, {} rows".format(*size) + f", {framework}, {style}"
                compare(label, lambda name, given=arguments: gradient_of(name, *given), peers)
    compare("A new circuit at every call, autograd", changing_gradient_of, PEERS)


if __name__ == "__main__":
    main(sys.argv[1:] or FRAMEWORKS)
