"""Adam steps and single gradients on small circuits, against PennyLane compiled by JAX.

The circuit is AngleEmbedding and StronglyEntanglingLayers, measured by Z on the first qubit. Both sides
run on one thread and take turns. Each time is the least CPU time, with compiling left out. Ours are a
whole call of `wq.train`, with its checks and its record, and the peer's own loop around `as_function`.
An argument such as 5,2,16 gives the qubits, layers and rows of another size.
"""

import os
import sys
import time
from functools import partial
from typing import Any, NamedTuple

os.environ.setdefault("XLA_FLAGS", "--xla_cpu_multi_thread_eigen=false")

import jax
import numpy as np
import pennylane as qml

import wideqnn as wq
from benchmarks.helpers.timing import least_seconds
from wideqnn.jax import as_function

jax.config.update("jax_enable_x64", True)

SIZES = ((2, 2, 8), (4, 3, 1), (4, 3, 32), (6, 3, 32), (8, 4, 32))  # qubits, layers, rows
STEPS = 200
RATE = 0.01
CALLS = 200  # of a single gradient, which are timed together
TURNS = 3


class Problem(NamedTuple):
    net: wq.Network
    peer: Any  # PennyLane's values, as a function of (theta, X)
    theta: np.ndarray
    X: np.ndarray
    y: np.ndarray


def problem(size):
    qubits, layers, rows = size
    shape = (layers, qubits, 3)

    @qml.qnode(qml.device("default.qubit", wires=qubits))
    def node(x, w):
        qml.AngleEmbedding(x, range(qubits))
        qml.StronglyEntanglingLayers(w, range(qubits))
        return qml.expval(qml.Z(0))

    net = wq.from_pennylane(node, inputs={"x": qubits}, weights={"w": shape})
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, qubits))
    y = rng.uniform(-1, 1, rows)
    return Problem(net, lambda theta, X: node(X, theta.reshape(shape)), net.init(seed=0), X, y)


def squared_loss(function):
    return lambda theta, X, y: 0.5 * ((function(theta, X) - y) ** 2).sum()


def scan_of_adam(gradient, steps):
    """A compiled function from the first weights to the last."""

    def step(state, number):
        theta, mean, square = state
        slope = gradient(theta)
        mean = 0.9 * mean + 0.1 * slope
        square = 0.999 * square + 0.001 * slope**2
        spread = jax.numpy.sqrt(square / (1 - 0.999**number)) + 1e-8
        return (theta - RATE * mean / (1 - 0.9**number) / spread, mean, square), None

    numbers = np.arange(1.0, steps + 1)
    return jax.jit(lambda theta: jax.lax.scan(step, (theta, 0 * theta, 0 * theta), numbers)[0][0])


def microseconds(calls, count):
    """The time of each of the calls over `count`. They take turns."""
    turns = [
        [least_seconds(call, calls=2, seconds=0.15, clock=time.process_time) for call in calls]
        for _ in range(TURNS)
    ]
    return 1e6 * np.min(turns, axis=0) / count


def adam_steps(size):
    """The time of a step for the peer, in `wq.train`, and through `as_function`."""
    net, peer, theta, X, y = problem(size)
    their_scan, our_scan = (
        scan_of_adam(partial(jax.grad(squared_loss(function)), X=X, y=y), STEPS)
        for function in (peer, as_function(net))
    )
    calls = [
        lambda: np.asarray(their_scan(theta)),
        lambda: wq.train(net, X, y, theta, wq.Adam(RATE, STEPS)).theta,
        lambda: np.asarray(our_scan(theta)),
    ]
    for call in calls[1:]:
        np.testing.assert_allclose(call(), calls[0](), atol=1e-4)
    return microseconds(calls, STEPS)


def single_gradients(size):
    """The time of one call for the peer, for us, and through `as_function`.

    A jitted function's arguments are JAX's arrays already.
    """
    net, peer, *arrays = problem(size)
    their_jit, our_jit = (
        jax.jit(jax.value_and_grad(squared_loss(function))) for function in (peer, as_function(net))
    )
    placed = [jax.numpy.asarray(array) for array in arrays]
    for _, gradient in (net.loss_and_gradient(*arrays), our_jit(*placed)):
        np.testing.assert_allclose(gradient, their_jit(*placed)[1], atol=1e-10)

    def repeat(jitted):
        for _ in range(CALLS):
            jitted(*placed)[1].block_until_ready()

    def ours():
        for _ in range(CALLS):
            net.loss_and_gradient(*arrays)

    return microseconds([partial(repeat, their_jit), ours, partial(repeat, our_jit)], CALLS)


def print_row(label, size, times):
    peer, *ours = times
    cells = [f"{each:.3g} ({peer / each:.1f}×)" for each in ours]
    qubits, layers, rows = size
    print(
        f"| {label}: {qubits} × {layers}, {rows} | {peer:.3g} | {' | '.join(cells)} |", flush=True
    )


if __name__ == "__main__":
    wq.set_threads(1)
    print("| Qubits × layers, rows | PennyLane with JAX, µs | wideqnn, µs | `as_function`, µs |")
    print("|---|---|---|---|")
    chosen = [tuple(map(int, size.split(","))) for size in sys.argv[1:]] or SIZES
    for size in chosen:
        print_row("Adam step", size, adam_steps(size))
    if SIZES[0] in chosen:
        print_row("One gradient", SIZES[0], single_gradients(SIZES[0]))
