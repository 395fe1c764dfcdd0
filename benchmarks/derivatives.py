"""Derivatives inside a loss, on one thread: W14 against PennyLane, and wide networks against a gradient.

`python -m benchmarks.derivatives heat-jax heat-torch wide` runs those parts; by default all run.
"""

import sys
import time

import jax
import numpy as np
import pennylane as qml
import torch

import wideqnn as wq
from benchmarks.helpers.timing import seconds_of
from wideqnn.jax import as_function
from wideqnn.torch import QuantumLayer

ROWS = 128
HEAT_SIZES = (4, 3), (6, 4), (8, 4)  # qubits and layers
X = np.random.default_rng(0).uniform(-1, 1, (ROWS, 2))


def least_in_turn(*calls, seconds=1.5):
    """The least CPU time of each call. They take turns, so that a drift affects all alike."""
    least = np.full(len(calls), np.inf)
    end = time.process_time() + seconds
    while time.process_time() < end:
        for _ in range(2):  # The second round of each call finds its memory in the cache.
            for index, call in enumerate(calls):
                times = [seconds_of(call, clock=time.process_time) for _ in range(2)]
                least[index] = min(least[index], *times)
    return least


def along(function, column):
    change = np.eye(2)[[column] * ROWS]
    return lambda rows: jax.jvp(function, (rows,), (change,))[1]


def jax_gradient(model, theta, residual):
    step = jax.jit(jax.grad(lambda w: (residual(lambda rows: model(w, rows)) ** 2).sum() / 2))
    return lambda: np.asarray(step(theta))


def torch_gradient(model, weight, residual):
    def step():
        weight.grad = None
        rows = torch.tensor(X, requires_grad=True)

        def slopes(values):
            return torch.autograd.grad(values.sum(), rows, create_graph=True)[0]

        (residual(slopes(model(rows)), slopes).square().sum() / 2).backward()
        return weight.grad.numpy()

    return step


def heat_circuit(qubits, layers):
    @qml.qnode(qml.device("default.qubit", wires=qubits))
    def node(x, w):
        for qubit in range(qubits):
            qml.RY((1 + qubit // 2) * x[..., qubit % 2], qubit)
        qml.StronglyEntanglingLayers(w, range(qubits))
        return qml.expval(qml.sum(*map(qml.Z, range(qubits))))

    shape = (layers, qubits, 3)
    net = wq.from_pennylane(node, inputs={"x": 2}, weights={"w": shape})
    return net, lambda theta, rows: node(rows, theta.reshape(shape))


def heat_in_jax(net, peer):
    def residual(u):
        return along(u, 1)(X) - along(along(u, 0), 0)(X)

    return [jax_gradient(model, net.init(seed=0), residual) for model in (as_function(net), peer)]


def heat_in_torch(net, peer):
    def residual(first, slopes):
        return first[:, 1] - slopes(first[:, 0])[:, 0]

    layer = QuantumLayer(net, net.init(seed=0), dtype=torch.float64)
    models = layer, lambda rows: peer(layer.weight, rows)
    return [torch_gradient(model, layer.weight, residual) for model in models]


def heat(framework, make_calls, sizes=HEAT_SIZES):
    for qubits, layers in sizes:
        calls = make_calls(*heat_circuit(qubits, layers))
        found, expected = (call().copy() for call in calls)
        ours, theirs = least_in_turn(*calls)
        print(
            f"Heat equation in {framework}, {qubits} qubits x {layers}: {ours * 1e3:.3g} ms, PennyLane "
            f"{theirs * 1e3:.3g} ms, {theirs / ours:.1f}x; relative error "
            f"{np.abs(found - expected).max() / np.abs(expected).max():.0e}",
            flush=True,
        )


def wide():
    net = wq.Network(wq.circuits.brickwork(1000, 4, 2))
    theta = net.init(seed=0)
    layer = QuantumLayer(net, theta, dtype=torch.float64)
    calls = {
        "A plain gradient": lambda: net.loss_and_gradient(theta, X, X[:, 0]),
        "A Laplacian loss's gradient in JAX": jax_gradient(
            as_function(net), theta, lambda u: sum(along(along(u, i), i)(X) for i in (0, 1))
        ),
        "The same in PyTorch": torch_gradient(
            layer,
            layer.weight,
            lambda first, slopes: sum(slopes(first[:, i])[:, i] for i in (0, 1)),
        ),
        "hessian_product": lambda: net.hessian_product(theta, X, theta),
    }
    least_in_turn(*calls.values())  # Tapes that run often get machine code.
    times = least_in_turn(*calls.values(), seconds=3.0)
    for name, seconds in zip(calls, times, strict=True):
        print(
            f"{name}, brickwork(1000, 4, 2): {seconds * 1e3:.3g} ms, {seconds / times[0]:.1f} gradients"
        )


PARTS = {
    "heat-jax": lambda: heat("JAX", heat_in_jax),
    "heat-torch": lambda: heat("PyTorch", heat_in_torch),
    "wide": wide,
}

if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    torch.set_num_threads(1)
    wq.set_threads(1)
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
