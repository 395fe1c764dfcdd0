"""Networks with a tolerance, against exact values and gradients."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import wideqnn as wq
from tests.helpers.circuits import draws, ring
from tests.helpers.reference import assert_close, random_case
from wideqnn._backends import truncated
from wideqnn._compile.truncated import regions

TRUNCATED = wq.Strategy(engine="truncated")
DENSE = wq.Strategy(engine="dense")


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
    run_alone = truncated._Terms.run_alone
    monkeypatch.setattr(truncated._Terms, "run_alone", lambda *a: calls.append(1) or run_alone(*a))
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


def cat_state(qubits, angle=np.pi / 2, weights=1):
    circuit = wq.Circuit(qubits, weights=weights)
    circuit.ry(angle, 0)
    for qubit in range(1, qubits):
        circuit.cx(qubit - 1, qubit)
    return circuit


@pytest.mark.parametrize(("qubits", "rounds", "angle"), [(16, 20, 0.5), (30, 10, 1.5)])
def test_many_small_phases_on_a_cat_state_add_up(qubits, rounds, angle):
    """Each path is far below the tolerance, and no single qubit shows that it matters."""
    circuit = cat_state(qubits, angle, qubits * rounds)
    for weight in range(qubits * rounds):
        circuit.rz(circuit.weights[weight], weight % qubits)
    term = "Y0 " + " ".join(f"X{qubit}" for qubit in range(1, qubits))
    net = wq.Network(circuit, term, tolerance=0.03, strategy=TRUNCATED)
    theta = np.random.default_rng(0).uniform(0, 1 / (qubits * rounds), qubits * rounds)
    value, jacobian = net.value_and_jacobian(theta)
    assert abs(value[0] - np.sin(angle) * np.sin(theta.sum())) <= net.error(theta)[0]
    assert np.linalg.norm(jacobian - np.sin(angle) * np.cos(theta.sum())) <= 10 * net.tolerance


def test_a_string_of_a_thousand_letters_is_not_taken_for_worthless():
    circuit = cat_state(1000)
    circuit.rz(circuit.weights[0], 0)
    parity = " ".join(f"X{qubit}" for qubit in range(1000))
    net = wq.Network(circuit, parity, tolerance=0.05, strategy=TRUNCATED)
    assert_close(net([0.5]), [np.cos(0.5)])


def test_double_excitations_that_add_up_in_step():
    rng = np.random.default_rng(3)
    circuit = wq.Circuit(12, weights=40)
    circuit.x(range(6))
    strings = ["XXXY", "XXYX", "XYXX", "YXXX", "YYYX", "YYXY", "YXYY", "XYYY"]
    for weight in circuit.weights:
        i, j = sorted(rng.choice(6, 2, replace=False))
        a, b = sorted(6 + rng.choice(6, 2, replace=False))
        between = [*range(i + 1, j), *range(a + 1, b)]
        for string, sign in zip(strings, [1, 1, -1, -1, -1, -1, 1, 1], strict=True):
            letters = string + "Z" * len(between)
            circuit.pauli_rotation(sign * weight / 4, letters, [i, j, a, b, *between])
    check_within(circuit, ["Z1", "Z8"], draws(circuit, 0.1, 3), tolerance=0.01)


def test_cuts_for_one_point_have_no_bias():
    """Copies of a term are cut with different seeds, so their mean is far closer than each is."""
    circuit = kicked(10, 5)
    theta = np.array([0.3, 0.4])
    net = wq.Network(circuit, ["Y3"] * 100, tolerance=0.1, strategy=TRUNCATED)
    found = np.column_stack([part[0] for part in net.value_and_jacobian(theta)])
    exact = wq.Network(circuit, "Y3", strategy=DENSE).value_and_jacobian(theta)
    standard_errors = found.std(axis=0) / 10
    assert standard_errors.min() > 1e-5
    assert (np.abs(found.mean(axis=0) - np.append(*exact)) < 4 * standard_errors).all()


def test_a_draw_that_fails_on_shared_tapes_is_cut_for_its_own_angles(cuts_alone, monkeypatch):
    monkeypatch.setattr(regions, "cut_tapes", lambda *_: [])
    monkeypatch.setattr(truncated, "estimate_at", None)
    circuit = ring(10, 7)
    assert check_within(circuit, "X4", draws(circuit, 0.25, 6), tolerance=0.01).min() > 0
    assert len(cuts_alone) >= 12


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


def test_the_errors_of_unbiased_terms_add_in_squares():
    theta = np.array([0.4, 0.5])
    net = wq.Network(kicked(12, 6), tolerance=0.05, strategy=TRUNCATED)
    exact = wq.Network(kicked(12, 6), strategy=DENSE)
    assert 0 < abs(net(theta) - exact(theta)) <= net.error(theta) <= 0.1 * np.sqrt(12)


def test_the_errors_of_terms_on_shared_tapes_add_at_least_in_squares():
    circuit = ring(10, 7)
    theta = draws(circuit, 0.25, 1)[0]
    options = {"tolerance": 0.03, "strategy": TRUNCATED}
    both = wq.Network(circuit, {"Z0": 1.0, "Z0 Z1": 1.0}, **options)
    each = wq.Network(circuit, ["Z0", "Z0 Z1"], **options).error(theta)
    assert each.min() > 0
    assert np.linalg.norm(each) - 1e-12 <= both.error(theta) <= each.sum() + 1e-12


def test_a_cheap_circuit_stays_exact():
    circuit = wq.circuits.brickwork(100, 4, 1)
    net = wq.Network(circuit, tolerance=0.1)
    theta = net.init(seed=0)
    assert np.array_equal(net(theta, [[0.3]]), wq.Network(circuit)(theta, [[0.3]]))
    assert not net.error(theta, [[0.3]]).any()


def test_what_costs_more_to_cut_is_exact():
    circuit = ring(16, 10)
    net = wq.Network(circuit, "Z0", tolerance=0.001)
    assert net.plan().engine == "truncated"
    theta = draws(circuit, 2.0, 1)[0]
    assert_close(net(theta), wq.Network(circuit, "Z0", strategy=DENSE)(theta))
    assert not net.error(theta).any()


def test_a_term_is_exact_though_another_is_out_of_exact_reach():
    hard = ring(16, 10)
    wide = wq.circuits.lattice(10, 10, 24, 0)
    circuit = wq.Circuit(116).compose(hard).compose(wide, range(16, 116), weights="new")
    theta = np.append(draws(hard, 2.0, 1), draws(wide, 0.02, 1))
    net = wq.Network(circuit, ["Z0", "Z71"], tolerance=0.02)
    exact = wq.Network(hard, "Z0", strategy=DENSE)(theta[: hard.num_weights])
    assert_close(net(theta)[0, 0], exact[0])
    assert net.error(theta)[0, 0] == 0 < net.error(theta)[0, 1]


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
