"""Machine code for tapes, against the interpreter and the dense twin."""

import numpy as np
import pytest

import wideqnn as wq
from tests.helpers.reference import assert_close, random_case
from wideqnn._backends.cpu import native
from wideqnn._compile.cache import by_shape


@pytest.fixture
def compiled(monkeypatch):
    """The source of every tape that is compiled during the test."""
    by_shape.clear()
    sources = []
    compile_source = native._compile

    def recording(source):
        sources.append(source)
        return compile_source(source)

    monkeypatch.setattr(native, "_compile", recording)
    return sources


def results(net, theta, X):
    return net(theta, X), net.jacobian(theta, X), net.loss_and_gradient(theta, X, X[:, 0])[1]


@pytest.mark.parametrize("seed", range(12))
def test_random_circuits_match_the_twin_and_the_interpreters_bits(seed, compiled, monkeypatch):
    case = random_case(seed, noisy=seed % 3 == 0, most_qubits=4, most_gates=8, widest_unitary=1)
    rng = np.random.default_rng(seed)
    theta = rng.normal(size=case.weights)
    X = rng.normal(size=(3, case.inputs))
    net = case.network(strategy=wq.Strategy(engine="pauli"))
    interpreted = net(theta, X), net.jacobian(theta, X)
    assert not compiled

    monkeypatch.setattr(native, "POINTS_TO_REPAY", 1)
    net = case.network(strategy=wq.Strategy(engine="pauli"))
    np.testing.assert_equal((net(theta, X), net.jacobian(theta, X)), interpreted)
    assert_close(net(theta, X), case.values(theta, X))
    assert_close(net.jacobian(theta, X), case.jacobian(theta, X))
    assert compiled or not net.plan().parts


def test_the_bits_are_the_interpreters_in_every_layout_of_lanes(compiled, monkeypatch):
    circuit = wq.circuits.brickwork(24, 4, 3)
    circuit.depolarize(0.1, range(24))
    strategy = wq.Strategy(engine="pauli", tile_size=2)
    net = wq.Network(circuit, strategy=strategy)
    rng = np.random.default_rng(0)
    points = [
        (net.init(0, members), rng.normal(size=(rows, 3)))
        for members, rows in [(None, 1), (None, 3), (None, 37), (5, 3), (2, 16)]
    ]
    interpreted = [results(net, *each) for each in points]
    assert not compiled

    monkeypatch.setattr(native, "POINTS_TO_REPAY", 1)
    net = wq.Network(circuit, strategy=strategy)
    np.testing.assert_equal([results(net, *each) for each in points], interpreted)
    assert compiled


def test_a_tape_is_compiled_once_when_its_points_add_up(compiled, monkeypatch):
    monkeypatch.setattr(native, "POINTS_TO_REPAY", 1000)
    circuit = wq.Circuit(1, inputs=1, weights=1)
    circuit.ry(circuit.weights[0], 0)
    circuit.rx(circuit.inputs[0], 0)
    X = np.linspace(0, 1, 320)[:, None]
    counts = []
    for _ in range(6):
        net = wq.Network(circuit, strategy=wq.Strategy(engine="pauli"))
        assert_close(net([0.3], X), np.cos(0.3) * np.cos(X[:, 0]))
        counts.append(len(compiled))
    assert counts == [0, 0, 0, 1, 1, 1]
