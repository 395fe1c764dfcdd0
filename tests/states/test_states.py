"""States, samples and the quantum metric, against Qiskit and finite differences."""

import numpy as np
import pytest
from qiskit.quantum_info import Statevector
from scipy.stats import chisquare

import wideqnn as wq
from tests.helpers.reference import assert_close, random_case
from wideqnn._circuit.gates import STANDARD_GATES
from wideqnn._models.model import function_of

THETA, X = np.array([0.4, -0.9, 7.3]), np.array([[0.3, -0.7], [1.1, 0.4]])


def qiskits_state(net, theta, x):
    return Statevector(net.circuit.to_qiskit(theta, x)).data


def metric_by_differences(net, theta, x):
    steps = 1e-5 * np.eye(len(theta))
    slopes = (net.state(theta + steps, [x]) - net.state(theta - steps, [x]))[:, 0] / 2e-5
    along = slopes @ net.state(theta, [x])[0].conj()
    return (slopes.conj() @ slopes.T - np.outer(along.conj(), along)).real


def test_every_gate_keeps_its_global_phase():
    rng, circuit = np.random.default_rng(0), wq.Circuit(5)
    for gate in STANDARD_GATES:
        angles, qubits = rng.uniform(-9, 9, len(gate.periods)), rng.permutation(5)
        getattr(circuit, gate.name)(*angles, *qubits[: gate.num_qubits])
    net = wq.Network(circuit)
    assert_close(net.state([])[0], qiskits_state(net, [], []))


@pytest.mark.parametrize("seed", range(15))
def test_random_states_and_their_metrics(seed):
    net = random_case(seed, noisy=False, most_qubits=5).network()
    states = net.state([THETA, -THETA], X)
    assert_close(states[1, 0], qiskits_state(net, -THETA, X[0]))
    metric = function_of(net).metric.mean(THETA[None], X)[0]
    assert_close(metric, np.mean([metric_by_differences(net, THETA, x) for x in X], axis=0), 1e-6)


def test_derivatives_in_several_batches(monkeypatch):
    monkeypatch.setattr("wideqnn._states.tangents._DERIVATIVE_AMPLITUDES", 500)
    net, rows = wq.Network(wq.circuits.brickwork(4, 2, 2)), np.vstack([X, 2 * X])
    theta = net.init(0, size=3)
    for some in (rows, rows[:1]):
        expected = [np.mean([metric_by_differences(net, t, x) for x in some], 0) for t in theta]
        assert_close(function_of(net).metric.mean(theta, some), expected, 1e-6)


def test_a_wide_circuits_metric_comes_from_its_light_cones():
    circuit = wq.circuits.brickwork(12, 2, 2)
    circuit.rzz(circuit.weights[0] * circuit.inputs[1] + np.sin(circuit.weights[5]), 3, 4)
    circuit.swap(0, 7)
    circuit.crx(circuit.weights[2], 7, 8)
    net, theta = wq.Network(circuit), np.random.default_rng(0).normal(size=24)
    metric = function_of(net).metric.at(theta, X[0])
    assert_close(metric.toarray(), metric_by_differences(net, theta, X[0]), 1e-6)


@pytest.mark.parametrize("noise", [0.0, 0.2])
def test_samples_follow_the_outcomes_probabilities(noise):
    circuit = wq.Circuit(3, 2, 3)
    circuit.ry(circuit.weights + circuit.inputs[0], range(3))
    circuit.cx(0, 2)
    circuit.swap(0, 1)
    circuit = circuit.with_noise(amplitude_damp=noise) if noise else circuit
    net = wq.Network(circuit, [wq.Projector(f"{state:03b}"[::-1]) for state in range(8)])
    bits = net.sample(THETA, X, 20_000, seed=0)
    assert bits.shape == (2, 20_000, 3)
    assert np.array_equal(bits, net.sample(THETA, X, 20_000, seed=0))
    for found, expected in zip(bits, net(THETA, X), strict=True):
        assert chisquare(np.bincount(found @ [1, 2, 4], minlength=8), 20_000 * expected)[1] > 1e-3


def test_a_wide_chain_is_sampled_with_its_correlations():
    words = {f"Z{qubit} Z{(qubit + 1) % 100}": 1.0 for qubit in range(100)}
    net = wq.Network(wq.circuits.brickwork(100, 3, 2), list(words))
    signs = 1 - 2 * net.sample(net.init(0), X[:1], 1000, seed=0)[0]
    assert_close(
        (signs * np.roll(signs, -1, axis=1)).mean(axis=0), net(net.init(0), X[:1])[0], 0.13
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda net: net.state(net.init(0), X), "1,000 qubits"),
        (
            lambda _: wq.Network(wq.circuits.abedi(2).with_noise(depolarize=0.1)).state([0] * 4, X),
            "noise",
        ),
    ],
)
def test_states_that_do_not_fit_are_refused(call, message):
    with pytest.raises(wq.InputError, match=message):
        call(wq.Network(wq.circuits.brickwork(1000, 2, 2)))
