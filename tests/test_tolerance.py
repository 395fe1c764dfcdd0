"""Networks with a tolerance, against exact values and gradients."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import assert_close, random_case

import wideqnn as wq
from wideqnn._backends import truncated
from wideqnn._compile.truncated import regions

TRUNCATED = wq.Strategy(engine="truncated")
DENSE = wq.Strategy(engine="dense")


def ring(qubits, layers, inputs=0, entangler="rzz"):
    """RY and RZ on every qubit, or RY and an input's RX, and then every edge of a ring."""
    circuit = wq.Circuit(qubits, inputs=inputs, weights=3 * qubits * layers)
    weights = iter(circuit.weights)
    for _ in range(layers):
        for qubit in range(qubits):
            circuit.ry(next(weights), qubit)
            circuit.rz(next(weights), qubit)
            if inputs:
                circuit.rx(circuit.inputs[qubit % inputs], qubit)
        for qubit in (*range(0, qubits, 2), *range(1, qubits, 2)):
            angle = [next(weights)] if entangler == "rzz" else []
            getattr(circuit, entangler)(*angle, qubit, (qubit + 1) % qubits)
    return circuit


def kicked(qubits, steps):
    circuit = wq.Circuit(qubits, weights=2)
    for _ in range(steps):
        for qubit in range(qubits):
            circuit.rx(circuit.weights[0], qubit)
        for qubit in range(qubits):
            circuit.rzz(circuit.weights[1], qubit, (qubit + 1) % qubits)
    return circuit


def ising(qubits):
    couplings = {f"Z{qubit} Z{(qubit + 1) % qubits}": -1.0 for qubit in range(qubits)}
    return couplings | {f"X{qubit}": -2.0 for qubit in range(qubits)}


def draws(circuit, spread, count, seed=0):
    return np.random.default_rng(seed).normal(0, spread, (count, circuit.num_weights))


def check_within(circuit, observable, theta, X=None, tolerance=0.02):
    """Each output is one term of coefficient 1. Return the stated errors."""
    net = wq.Network(circuit, observable, tolerance=tolerance, strategy=TRUNCATED)
    exact = wq.Network(circuit, observable, strategy=DENSE)
    values, jacobian = net.value_and_jacobian(theta, X)
    true_values, true_jacobian = exact.value_and_jacobian(theta, X)
    stated = net.error(theta, X)
    assert stated.shape == values.shape
    assert stated.max() <= 2 * tolerance
    assert np.mean(np.abs(values - true_values) <= stated + 1e-12) >= 0.9
    assert np.sqrt(np.mean((values - true_values) ** 2)) <= tolerance
    assert np.linalg.norm(jacobian - true_jacobian, axis=-1).max() <= 10 * tolerance
    return stated


@pytest.fixture
def cuts_alone(monkeypatch):
    """It has an entry for each time that a term is cut for one point."""
    calls = []
    estimate_at = truncated.estimate_at
    monkeypatch.setattr(truncated, "estimate_at", lambda *a: calls.append(1) or estimate_at(*a))
    return calls


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.booleans())
def test_a_tiny_tolerance_gives_the_twins_values_for_any_gates(seed, noisy):
    case = random_case(seed, noisy, most_qubits=4, most_gates=14)
    net = case.network(tolerance=1e-11, strategy=TRUNCATED)
    rng = np.random.default_rng(seed)
    theta = rng.normal(size=3)
    X = rng.normal(size=(2, 2))
    values, jacobian = net.value_and_jacobian(theta, X)
    assert_close(values, case.values(theta, X))
    exact = case.network()
    assert_close(jacobian, exact.jacobian(theta, X), 1e-9)
    assert_close(net.input_jacobian(theta, X), exact.input_jacobian(theta, X), 1e-9)


def test_independent_draws_share_tapes(cuts_alone):
    circuit = ring(10, 7)
    stated = check_within(circuit, ["Z0", "X4"], draws(circuit, 0.25, 30), tolerance=0.01)
    assert stated.min() > 0
    assert len(cuts_alone) < stated.size / 2  # Two calls were made.


@pytest.mark.parametrize("damping", [0.0, 0.02])
def test_noise_data_and_projectors(damping):
    circuit = ring(6, 3, inputs=6, entangler="cx").with_noise(
        amplitude_damp=damping, depolarize=0.01
    )
    X = np.random.default_rng(1).normal(0, 0.15, (3, 6))
    check_within(circuit, ["X1", wq.Projector("01", [2, 3])], draws(circuit, 0.2, 2), X)


@pytest.mark.parametrize("angle", [0.0, 0.01, 0.15])
def test_gradients_hold_where_all_angles_are_equal(angle):
    circuit = ring(10, 8)
    check_within(circuit, ["Z0", "X4", "X1 X2"], np.full(circuit.num_weights, angle))


@pytest.mark.parametrize("theta", [(0.3, 0.4), (0.3, -np.pi / 2), (1.45, -np.pi / 2), (0.01, 0.01)])
def test_shared_angles_that_add_up_in_step(theta):
    check_within(kicked(12, 5), ["Z0", "Y3", "Z5 Z6"], np.array(theta))


def test_a_stabiliser_of_many_qubits_is_not_lost():
    """The mean field gives it no weight, since each qubit of a GHZ state is fully mixed."""
    qubits = 36
    circuit = wq.Circuit(qubits, weights=qubits)
    circuit.h(0)
    for qubit in range(1, qubits):
        circuit.cx(qubit - 1, qubit)
    for qubit in range(qubits):
        circuit.rz(circuit.weights[qubit], qubit)
    parity = " ".join(f"X{qubit}" for qubit in range(qubits))
    net = wq.Network(circuit, parity, tolerance=0.05, strategy=TRUNCATED)
    theta = draws(circuit, 0.005, 1)[0]
    assert abs(net(theta)[0] - np.cos(theta.sum())) <= net.error(theta)[0] <= 0.1


def test_a_point_unlike_a_draw_has_no_region(cuts_alone, monkeypatch):
    monkeypatch.setattr(regions, "cut_tapes", None)
    circuit = ring(8, 6)
    leaning = np.abs(draws(circuit, 0.1, 1)[0])
    spiked = draws(circuit, 0.05, 1)[0]
    spiked[::17] = np.pi / 2
    check_within(circuit, "Z0", np.array([leaning, spiked]))
    assert len(cuts_alone) == 4


def test_inputs_share_tapes_only_if_they_are_not_uploaded_again(cuts_alone):
    rng = np.random.default_rng(0)
    for inputs, expected in ((3, {8}), (48, {0, 2})):
        circuit = wq.Circuit(8, inputs=inputs, weights=48)
        for gate in range(48):
            circuit.ry(circuit.weights[gate], gate % 8)
            circuit.rx(circuit.inputs[gate % inputs], gate % 8)
            circuit.cz(gate % 8, (gate + 1) % 8)
        cuts_alone.clear()
        check_within(circuit, "X4", draws(circuit, 0.1, 1), rng.normal(0, 0.1, (4, inputs)), 0.05)
        assert len(cuts_alone) in expected


def test_a_value_depends_on_nothing_but_its_point():
    circuit = ring(8, 6, inputs=2)
    theta = np.vstack([draws(circuit, 0.2, 2), np.abs(draws(circuit, 0.1, 1))])
    X = np.random.default_rng(0).normal(0, 0.1, (2, 2))
    net = wq.Network(circuit, "Z0", tolerance=0.03, strategy=TRUNCATED)
    fresh = pickle.loads(pickle.dumps(net))
    values, jacobian = net.value_and_jacobian(theta, X)
    assert np.array_equal(values, net(theta, X))
    for member in (2, 1, 0):
        alone = fresh.value_and_jacobian(theta[member], X[1:])
        assert np.array_equal(alone[0], values[member, 1:])
        assert np.array_equal(alone[1], jacobian[member, 1:])


def test_the_error_is_in_the_networks_units():
    circuit = ring(10, 7)
    theta = draws(circuit, 0.25, 1)[0]
    options = {"tolerance": 0.03, "strategy": TRUNCATED}
    plain = wq.Network(circuit, "Z0", **options)
    scaled = wq.Network(circuit, {"Z0": -3.0, "I": 1.0}, norm=2.0, **options)
    assert plain.error(theta) > 0
    assert_close(scaled.error(theta), 1.5 * plain.error(theta))
    assert_close(scaled(theta), 0.5 - 1.5 * plain(theta))


def test_the_errors_of_like_terms_add_in_full():
    theta = np.array([0.4, 0.5])
    net = wq.Network(kicked(12, 6), tolerance=0.05, strategy=TRUNCATED)
    exact = wq.Network(kicked(12, 6), strategy=DENSE)
    assert 0 < abs(net(theta) - exact(theta)) <= net.error(theta)
    each = wq.Network(
        kicked(12, 6), [f"Z{q}" for q in range(12)], tolerance=0.05, strategy=TRUNCATED
    )
    assert net.error(theta) > 0.7 * each.error(theta).sum()


def test_a_cheap_circuit_stays_exact():
    circuit = wq.circuits.brickwork(100, 4, 1)
    net = wq.Network(circuit, tolerance=0.1)
    theta = net.init(seed=0)
    assert np.array_equal(net(theta, [[0.3]]), wq.Network(circuit)(theta, [[0.3]]))
    assert not net.error(theta, [[0.3]]).any()


def test_what_does_not_settle_is_exact_if_it_can_be(monkeypatch):
    monkeypatch.setattr("wideqnn._evaluate.truncated._CHEAP_OPERATIONS", 1000)
    circuit = ring(12, 10)
    net = wq.Network(circuit, "Z0", tolerance=0.001)
    assert net.plan().engine == "truncated"
    theta = draws(circuit, 2.0, 1)[0]
    assert_close(net(theta), wq.Network(circuit, "Z0", strategy=DENSE)(theta))
    assert not net.error(theta).any()


def test_what_does_not_settle_is_refused():
    circuit = ring(12, 10)
    budget = wq.Budget(memory=5e7)
    net = wq.Network(circuit, "Z0", tolerance=0.001, budget=budget, strategy=TRUNCATED)
    for call in (net, net.jacobian, net.error):
        with pytest.raises(wq.TooCostlyError, match=r"do not settle.*larger error"):
            call(draws(circuit, 2.0, 1)[0])


def test_training_does_not_drift_and_resumes_to_the_same_bits(tmp_path):
    circuit = ring(6, 3)
    start = draws(circuit, 0.1, 1)[0]

    def run(**options):
        net = wq.Network(circuit, ising(6), tolerance=0.05, strategy=TRUNCATED)
        return wq.train(net, None, None, start, wq.Adam(0.05, 12), **options)

    whole = run()
    truth = wq.Network(circuit, ising(6))(whole.theta)[0]
    assert truth < whole.loss[0] - 3
    assert abs(whole.loss[-1] - truth) <= whole.model.error(whole.theta)[0] + 1e-12
    run(checkpoint=tmp_path / "run", callback=lambda state: state.step == 6)
    assert np.array_equal(run(checkpoint=tmp_path / "run").theta, whole.theta)


def test_training_stops_at_the_last_sound_weights():
    circuit = ring(12, 8)
    budget = wq.Budget(memory=3e7)
    net = wq.Network(circuit, "Z0", tolerance=0.002, budget=budget, strategy=TRUNCATED)
    with pytest.warns(wq.UnfinishedWarning, match="within the tolerance"):
        run = wq.train(net, None, None, draws(circuit, 0.03, 1)[0], wq.Adam(0.3, 30))
    assert run.status == "unfinished"
    truth = wq.Network(circuit, "Z0", strategy=DENSE)(run.theta)[0]
    assert abs(run.loss[-1] - truth) <= 0.004
