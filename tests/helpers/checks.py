"""Comparisons of a network's values, derivatives and kernels with independent ones."""

import numpy as np
from qiskit.quantum_info import SparsePauliOp, Statevector

import wideqnn as wq
from tests.helpers.reference import assert_close, differentiate

ROWS = np.random.default_rng(0).normal(size=(3, 2))
OBSERVABLE = SparsePauliOp.from_list([("IXZY", 0.7), ("ZIII", -1.2), ("IIZX", 0.4), ("IIII", 0.3)])
STRATEGIES = [
    None,
    wq.Strategy(engine="pauli", tile_size=1),
    wq.Strategy(engine="dense"),
    wq.Strategy(engine="pauli", order="gate", tile_size=100),
]


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def check_values(case, seed, strategies=STRATEGIES, rows=2):
    rng = np.random.default_rng(seed)
    theta, X = rng.normal(size=case.weights), rng.normal(size=(rows, case.inputs))
    values, jacobian = case.values(theta, X), case.jacobian(theta, X)
    for strategy in strategies:
        net = case.network(strategy=strategy)
        assert_close(net(theta, X), values)
        assert_close(net.jacobian(theta, X), jacobian)


def check_derivatives(rng, net, values_of, weights):
    """One member and row go to the twin, along one direction; the others must agree between calls."""
    members, rows = pick(rng, 1, 1, 3, 17), pick(rng, 1, 2, 5, 19)
    theta, X = rng.normal(size=(members, weights)), rng.normal(size=(rows, 2))
    X[-1] = X[0]
    values, jacobian = net.value_and_jacobian(theta, X)
    member, row = rng.integers(members), rng.integers(rows)
    along, across = rng.normal(size=weights) / 3, rng.normal(size=2) / 3

    def moved(t, _):
        return values_of(theta[member] + t * along, X[row] + t * across)

    assert_close(values[member, row], moved(0, None))
    slope = jacobian[member, row] @ along + net.input_jacobian(theta[member], X)[row] @ across
    assert_close(slope, differentiate(moved, np.zeros(1), None, 2.0**-8)[..., 0])
    assert_close(net(theta, X), values)
    cotangent = rng.normal(size=values.shape)
    pulled = (cotangent[..., None] * jacobian).reshape(members, -1, weights).sum(axis=1)
    assert_close(net.vjp(theta, X, cotangent), pulled)
    assert net.jacobian(theta, X[:0]).shape == jacobian[:, :0].shape


def check_kernels(net, expected, X=ROWS):
    mean, covariance, ntk, gradient_variance = expected
    kernels = net.kernels(X)
    assert kernels.exact
    assert not kernels.ntk_stderr.any()
    assert not kernels.covariance_stderr.any()
    assert_close(kernels.ntk, ntk)
    assert_close(kernels.covariance, covariance)
    across = net.kernels(X[:1], X)
    assert_close(across.ntk, ntk[:1])
    assert_close(across.covariance, covariance[:1])
    assert_close(net.mean(X), mean)
    assert_close(net.gradient_variance(X), gradient_variance)
    largest = np.diag(covariance.reshape(mean.size, -1)).max()
    if largest > 1e-9:
        assert_close(net.normalized(X).norm ** 2, largest * net.norm**2)


def check_against_qiskit(net, circuit, inputs, weights, observable, state=Statevector):
    def source(theta, X):
        bound = (
            circuit.assign_parameters(dict(zip([*weights, *inputs], [*theta, *x], strict=True)))
            for x in X
        )
        return np.array([state(each).expectation_value(observable).real for each in bound])

    rng = np.random.default_rng(0)
    theta = rng.uniform(-1, 1, len(weights))
    X = rng.uniform(-1, 1, (1, len(inputs)))
    values, jacobian = net.value_and_jacobian(theta, X)
    assert_close(values, source(theta, X))
    assert_close(jacobian, differentiate(source, theta, X))
