"""Each case of the broad benchmark as a user of wideqnn writes it."""

import numpy as np

import wideqnn as wq
from benchmarks.broad.cases import DRAWS, RATE, SHOTS, STEPS


def network(case):
    circuit = wq.Circuit(case.qubits, inputs=case.count("e"), weights=case.count("t"))
    for name, wires, source, index in case.gates:
        angle = {"t": circuit.weights, "e": circuit.inputs}[source][index] if source else index
        getattr(circuit, name)(*([] if angle is None else [angle]), *wires)
    sums = [{" ".join(f"Z{q}" for q in term): 1.0 for term in terms} for terms in case.observables]
    return wq.Network(circuit, sums if len(sums) > 1 else sums[0])


def prepare(case):
    """The call to time. It returns the numbers to compare."""
    net, (theta, X, y) = network(case), case.data()
    theta, y = theta if case.members > 1 else theta[0], y if case.outputs else y[:, 0]
    if case.interface != "library":
        return globals()[f"through_{case.interface}"](net, theta, X, y)
    return {
        "values": lambda: net(theta, X),
        "gradient": lambda: net.loss_and_gradient(theta, X, y)[1],
        "jacobian": lambda: net.jacobian(theta, X),
        "training": lambda: wq.train(net, X, y, theta, wq.GradientDescent(RATE, STEPS)).theta,
        "shots": lambda: net(theta, X, shots=SHOTS, seed=0),
        # The peers get as many draws for both kernels as this takes for the covariance.
        "kernels": lambda: net.kernels(X, method="sample", rtol=np.sqrt(2 / DRAWS)).ntk,
    }[case.work]


def through_torch(net, theta, X, y):
    import torch

    from wideqnn.torch import QuantumLayer

    layer, X, y = QuantumLayer(net, theta, dtype=torch.float64), torch.tensor(X), torch.tensor(y)
    return lambda: torch.autograd.grad((layer(X) - y).square().sum() / 2, layer.weight)[0]


def through_jax(net, theta, X, y):
    import jax

    from wideqnn.jax import as_function

    f, arguments = as_function(net), [jax.numpy.asarray(own) for own in (theta, X, y)]
    gradient = jax.jit(jax.grad(lambda theta, X, y: ((f(theta, X) - y) ** 2).sum() / 2))
    return lambda: gradient(*arguments).block_until_ready()


def through_estimator(net, theta, X, y):
    from wideqnn.estimators import QNNRegressor

    estimator = QNNRegressor(net, input_scale=0.5, optimizer=wq.GradientDescent(RATE, STEPS))
    return lambda: estimator.fit(X, y).theta_
