"""Bad input and costly work get an error that names the cause."""

import math
import pickle

import numpy as np
import pytest

import wideqnn as wq
from tests.helpers.reference import assert_close

X, THETA = np.ones((3, 2)) * [[0.1], [0.5], [0.9]], np.zeros(8)


def network(**options):
    return wq.Network(wq.circuits.brickwork(4, 2, 2), **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c: c.rx(0.1, 4), "qubit 4 is out of range"),
        (lambda c: c.cz([0, -1], [1, 2]), "qubit -1 is out of range"),
        (lambda c: c.cx(1, 1), "distinct qubits"),
        (lambda c: c.h(0.5), "whole numbers as qubits"),
        (lambda c: c.rx(0, 0.5), "whole numbers as qubits"),
        (lambda c: c.rx(0), r"rx\(angle, qubit\)"),
        (lambda c: c.rx(math.nan, 0), "NaN"),
        (lambda c: c.rx(1j, 0), "real numbers"),
        (lambda c: c.rx("0.1", 0), "text"),
        (lambda c: c.rx(c.weights[:3], range(4)), r"shapes \(3,\), \(4,\)"),
        (lambda c: c.rx(c.weights[8], 0), "8 is out of bounds"),
        (lambda c: c.rx(c.weights[0] / 0, 0), "infinite"),
        (lambda c: c.rx(math.sin(c.inputs[0]), 0), "np.sin"),
        (lambda c: c.inputs[0] > 0, "comparisons"),
        (lambda c: c.rx(wq.Circuit(1, weights=1).weights[0], 0), "another circuit"),
        (lambda c: c.unitary([[1, 1], [0, 1]], [0]), "not unitary"),
        (lambda c: c.unitary(np.eye(4), [0]), "acts on 2 qubits"),
        (lambda c: c.depolarize(1.5, 0), "between 0 and"),
        (lambda c: c.pauli_channel(0.5, 0.5, 0.5, 0), r"px \+ py \+ pz"),
        (lambda c: c.prepare_state([1, 1], [0]), "length 1.414"),
        (lambda c: c.prepare_state([1, 0, 0], [0]), "at most 2"),
        (lambda c: c.kraus([np.eye(2) / 2], 0), "trace"),
        (lambda c: c.kraus([np.diag([1, 1j])], 0), "turns"),
        (lambda c: wq.circuits.abedi(3).prepare_state([1, 0], [0]), "must come first"),
        (lambda c: wq.circuits.abedi(3).with_noise(depolarize=0.1, after="cnot"), "no gate 'cnot'"),
        (lambda c: wq.Circuit(10**12), "at most"),
        (lambda c: wq.Network(c, {"Z4": 1.0}), "qubit 4 is out of range"),
        (lambda c: wq.Network(c, {"ZZ": 1.0}), "Cannot read"),
        (lambda c: wq.Network(c, {"Z0 X0": 1.0}), "twice"),
        (lambda c: wq.Network(c, {"Z0": 1j}), "real numbers"),
        (lambda c: wq.Network(c, []), "empty"),
        (lambda c: wq.Projector("01", qubits=[0]), "as many distinct qubits"),
        (lambda c: wq.Network(c, norm=0), "norm must be a positive"),
        (lambda c: wq.Network(c, init=wq.Normal(0, [1, 1])), "2 values.*8 weights"),
        (lambda c: wq.Uniform(1, 0), "low ≤ high"),
        (lambda c: wq.Network(c).normalized(X), "does not vary"),
    ],
)
def test_a_refused_call_leaves_the_circuit_as_it_was(call, message):
    circuit = wq.Circuit(4, inputs=2, weights=8)
    with pytest.raises(wq.InputError, match=message):
        call(circuit)
    assert circuit.num_gates == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda net: net(THETA[:7], X), r"theta has shape \(7,\).*8 weights"),
        (lambda net: net(THETA, X.T), r"X has shape \(2, 3\)"),
        (lambda net: net(THETA, X[0]), "one row"),
        (lambda net: net(THETA), "X is missing"),
        (lambda net: net(THETA, [[0, 1], [math.nan, 0]]), r"X\[1, 0\] is NaN"),
        (lambda net: net(THETA + math.inf, X), r"theta\[0\] is infinite"),
        (lambda net: net(THETA, [[0, 1], [0]]), "rectangular"),
        (lambda net: net.loss_and_gradient(THETA, X, np.ones((3, 1))), r"y has shape \(3, 1\)"),
        (lambda net: net.kernels(X, method="fast"), "method must be one of"),
        (lambda net: wq.Forecast(net, X, [0, 1]), r"y has shape \(2,\)"),
        (lambda net: wq.Forecast(net, X[:0], []), "no rows"),
        (lambda net: wq.Forecast(net, X, [0, 1, 0]).predict(X, time=-1), "time must be"),
        (lambda net: wq.Forecast(net, X, [0, 1, 0]).predict(X, steps=3), "needs a learning_rate"),
        (
            lambda net: wq.Forecast(net, X, [0, 1, 0]).predict(X, steps=1.5, learning_rate=1e-3),
            "whole number",
        ),
        (
            lambda net: wq.Forecast(net, X, [0, 1, 0]).predict(X, steps=3, learning_rate=9),
            "unstable.*mean squared",
        ),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call(network())


def test_an_angle_that_is_not_finite_at_these_values():
    circuit = wq.Circuit(1, inputs=1, weights=1)
    circuit.rx(np.log(circuit.inputs[0]) + np.sqrt(circuit.weights[0]), 0)
    with pytest.raises(wq.InputError, match=r"log\(-2\)"):
        wq.Network(circuit)([1.0], [[-2.0]])
    with pytest.raises(wq.InputError, match="no finite derivative"):
        wq.Network(circuit).jacobian([0.0], [[2.0]])


def test_a_deep_wide_circuit_is_refused_with_its_estimate():
    net = wq.Network(wq.circuits.lattice(20, 20, 16, 3), budget=wq.Budget(memory=2e8))
    with pytest.raises(
        wq.TooCostlyError, match=r"estimated \d\.\de\+\d+ operations.*Budget\(memory"
    ):
        net.plan()


@pytest.mark.parametrize(
    "call",
    [
        lambda net, rows: net.kernels(rows),
        lambda net, rows: net.empirical_ntk(THETA, rows),
        lambda net, rows: net.jacobian(np.zeros((10_000, 8)), rows),
        lambda net, rows: wq.Forecast(net, rows, rows[:, 0], rank=len(rows)),
    ],
)
def test_results_beyond_the_memory_budget_are_refused(call):
    with pytest.raises(wq.TooCostlyError, match=r"GB of memory.*Budget\(memory"):
        call(network(budget=wq.Budget(memory=8e9)), np.zeros((50_000, 2)))


def test_the_operation_budget():
    with pytest.raises(wq.TooCostlyError, match=r"Budget\(operations"):
        network(budget=wq.Budget(operations=10))(THETA, X)


def test_a_network_keeps_its_circuit_and_survives_pickling():
    circuit = wq.circuits.brickwork(4, 2, 2)
    net = wq.Network(circuit)
    circuit.x(range(4))
    assert_close(net(THETA, X), -wq.Network(circuit)(THETA, X))
    assert_close(pickle.loads(pickle.dumps(net))(THETA, X), net(THETA, X))
