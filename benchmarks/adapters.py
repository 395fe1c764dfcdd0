"""What the PyTorch and JAX adapters add to W4's loss and gradient, on one thread."""

import statistics

import jax
import torch

import wideqnn as wq
from benchmarks.helpers.timing import seconds_of
from benchmarks.helpers.workloads import data
from benchmarks.workloads.ours import strongly_entangling
from wideqnn.jax import as_function
from wideqnn.torch import QuantumLayer

ROUNDS = 200


def calls():
    net, (theta, X, y) = strongly_entangling(10, 5)(), data(4)
    layer, rows, targets = QuantumLayer(net, theta, dtype=torch.float64), *map(torch.tensor, (X, y))
    f = as_function(net)
    step = jax.jit(jax.value_and_grad(lambda theta: ((f(theta, X) - y) ** 2).sum() / 2))
    return {
        "library": lambda: net.loss_and_gradient(theta, X, y),
        "PyTorch": lambda: ((layer(rows) - targets).square().sum() / 2).backward(),
        "JAX": lambda: jax.block_until_ready(step(theta)),
    }


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    torch.set_num_threads(1)
    wq.set_threads(1)
    timed = {name: (call, []) for name, call in calls().items()}
    for _ in range(ROUNDS):  # in turn, so that a drift in the machine's speed affects all alike
        for call, times in timed.values():
            times.append(seconds_of(call))
    medians = {name: statistics.median(times) for name, (_, times) in timed.items()}
    for name, seconds in medians.items():
        print(f"{name}: {seconds * 1e3:.3g} ms, {seconds / medians['library'] - 1:+.0%}")
