"""Correlators by each method, against the twin's state.

As a script it takes any range of seeds: python -m tests.models.test_correlators FIRST END
"""

import pickle
import sys
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import wideqnn as wq
from tests.helpers.generative import all_bits, any_case, commuting_case, correlators, slope
from tests.helpers.reference import Case, assert_close


def weights_for(rng, count, seed):
    """For odd seeds, half of them are multiples of π/4, so that many cosines are zero."""
    theta = rng.normal(size=count) * rng.choice([0.1, 0.3, 1.0])
    is_special = rng.random(count) < 0.5 * (seed % 2)
    return np.where(is_special, np.pi / 4 * rng.integers(-4, 5, count), theta)


def check_exact(case, methods, rng, seed):
    theta = weights_for(rng, case.weights, seed)
    masks = (rng.random((24, case.qubits)) < np.linspace(0, 1, 24)[:, None]).astype(int)
    cotangent, direction = rng.normal(size=24), rng.normal(size=case.weights) / 3
    expected = correlators(case, theta, masks)
    derivative = slope(lambda t: correlators(case, t, masks) @ cotangent, theta, direction)
    net = case.network()
    for method in methods:
        values, errors = net.correlators(theta, masks, method=method)
        assert_close(values, expected)
        assert not errors.any()
        gradient = net.correlators_vjp(theta, masks, cotangent, method=method)
        assert_close(gradient @ direction, derivative, 1e-8)


def check_seed(seed):
    rng = np.random.default_rng(seed)
    case = commuting_case(rng, int(rng.integers(1, 10)), 2, rng.integers(1, 30))
    check_exact(case, ("auto", "state", "commuting", "cones"), rng, seed)
    case = commuting_case(rng, int(rng.integers(3, 8)), 4, rng.integers(1, 12))
    check_exact(case, ("state", "cones"), rng, seed)
    noisy = seed % 3 == 0
    case = any_case(rng, int(rng.integers(1, 6 if noisy else 10)), rng.integers(12), noisy)
    check_exact(case, ("auto", "cones"), rng, seed)


def coverage(seed):
    """For sampled masks of gates on two qubits, and then on four: whether each error covers."""
    rng = np.random.default_rng([seed, 1])
    for widest in (2, 4):
        case = commuting_case(rng, 11, widest, rng.integers(20, 60))
        theta = weights_for(rng, case.weights, seed)
        masks = rng.random((40, 11)) < (0.9 if widest == 2 else 0.3)
        draws = rng.choice([4, 16, 32])
        values, errors = case.network().correlators(
            theta, masks, method="commuting", draws=draws, seed=seed
        )
        gaps = np.abs(values - correlators(case, theta, masks.astype(int)))
        assert gaps[errors == 0].max(initial=0) < 1e-10
        yield (gaps <= errors)[errors > 0]


@pytest.mark.parametrize("seed", range(6))
def test_each_method_agrees_with_the_twin(seed):
    check_seed(seed)


def test_stated_errors_cover():
    for covered in zip(*map(coverage, range(6)), strict=True):
        assert len(np.concatenate(covered)) > 50
        assert np.concatenate(covered).mean() >= 0.94


@pytest.mark.parametrize("generators", [2, 3])
def test_sampled_values_and_gradients_are_unbiased(generators):
    rng = np.random.default_rng(0)
    net = wq.Network(wq.circuits.iqp(9, generators))
    theta = rng.normal(size=net.num_weights) * 0.3 / generators**2
    theta[:9] = rng.normal(size=9) * 0.3
    mask, thetas = np.array([[1, 1, 1, 0, 1, 1, 1, 1, 1]]), np.tile(theta, (400, 1))
    options = {"method": "commuting", "draws": 2, "seed": 0}
    values, errors = net.correlators(thetas, mask, **options)
    drawn = np.hstack([values, net.correlators_vjp(thetas, mask, [1.0], **options)])
    exact = np.append(net.correlators(theta, mask)[0], net.correlators_vjp(theta, mask, [1.0]))
    assert errors.all()
    assert (np.abs(drawn.mean(axis=0) - exact) <= 4.5 * drawn.std(axis=0) / 20 + 1e-12).all()


def test_a_cosine_of_exactly_zero_keeps_its_derivative():
    net = wq.Network(wq.circuits.iqp(4))
    masks = all_bits(4)
    for theta in (np.full(10, np.pi / 8), np.full(10, np.pi / 4), np.arange(10) * np.pi / 8):
        expected = net.correlators_vjp(theta, masks, np.arange(16.0), method="state")
        for method in ("commuting", "cones"):
            assert_close(
                net.correlators_vjp(theta, masks, np.arange(16.0), method=method), expected
            )


@pytest.mark.parametrize(
    "circuit",
    [
        wq.circuits.brickwork(60, 3, 0),
        wq.circuits.brickwork(30, 2, 0).with_noise(amplitude_damp=0.05),
        wq.circuits.iqp(37, [*combinations(range(37), 1), *combinations(range(0, 37, 5), 2)]),
    ],
)
def test_a_wide_circuit_agrees_with_a_list_of_observables(circuit):
    rng = np.random.default_rng(0)
    masks = rng.random((8, circuit.num_qubits)) < 0.2
    strings = [" ".join(f"Z{qubit}" for qubit in np.flatnonzero(mask)) for mask in masks]
    net, listed = wq.Network(circuit), wq.Network(circuit, strings)
    theta, cotangent = net.init(seed=0) / 8, rng.normal(size=8)
    values, errors = net.correlators(theta, masks)
    assert not errors.any()
    assert_close(values, listed(theta)[0])
    gradient = net.correlators_vjp(theta, masks, cotangent)
    assert_close(gradient, listed.vjp(theta, None, cotangent[None]))


@given(st.lists(st.sets(st.integers(0, 3), min_size=1), min_size=1, max_size=5), st.integers(0, 99))
def test_iqp_has_one_gate_for_each_set(sets, seed):
    def build(c, x, w):
        for weight, qubits in zip(w, sets, strict=True):
            c.pauli_rotation(-2 * weight, "X" * len(qubits), list(qubits))

    theta = np.random.default_rng(seed).normal(size=len(sets))
    expected = Case(build, 4, 0, len(sets)).twin(theta, []).states[0].T.ravel()
    assert_close(wq.Network(wq.circuits.iqp(4, sets)).state(theta)[0], expected)


def test_iqp_orders_its_sets_by_size():
    found = [gate.qubits for gate in wq.circuits.iqp(4, 3).gates()]
    assert found == [each for size in (1, 2, 3) for each in combinations(range(4), size)]
    assert wq.circuits.iqp(2, 5).num_weights == 3


@pytest.mark.parametrize("generators", [0, 1.5, [0, 1], [[]], [[0, 0]], [[4]], "XX", None])
def test_iqp_refuses_bad_generators(generators):
    with pytest.raises(wq.InputError):
        wq.circuits.iqp(4, generators)


def test_ladders_that_cancel_against_each_other_are_recognised():
    def build(c, x, w):
        c.h(range(4))
        c.cx(0, 1)
        for target in (2, 3):
            c.cx(1, target)
            c.rz(w[target - 2], target)
            c.s(target)
            c.cx(1, target)
        c.cx(0, 1)
        c.h(range(4))

    case, theta = Case(build, 4, 0, 2), np.array([0.4, -0.9])
    values, _ = case.network().correlators(
        theta, all_bits(4), method="commuting", draws=100_000, seed=0
    )
    np.testing.assert_allclose(values, correlators(case, theta, all_bits(4)), atol=0.01)


def test_ladders_that_stay_open_do_not_commute():
    circuit = wq.Circuit(3, weights=2)
    circuit.h(range(3))
    circuit.cx(0, 1)
    circuit.rz(circuit.weights[0], 1)
    circuit.cx(1, 2)
    circuit.rx(circuit.weights[1], 0)
    circuit.h(range(3))
    with pytest.raises(wq.UnsupportedError, match="commuting"):
        wq.Network(circuit).correlators([0.3, 0.4], all_bits(3), method="commuting")


def test_imported_iqp_circuits_are_recognised():
    import pennylane as qml
    from qiskit import transpile

    sets = [each for size in (1, 2) for each in combinations(range(4), size)]
    native = wq.Network(wq.circuits.iqp(4))
    theta = native.init(seed=0)

    @qml.qnode(qml.device("default.qubit"))
    def program(weights):
        for wire in range(4):
            qml.Hadamard(wire)
        for weight, wires in zip(weights, sets, strict=True):
            qml.MultiRZ(2 * weight, wires)
        for wire in range(4):
            qml.Hadamard(wire)
        return qml.expval(qml.Z(0))

    written = transpile(
        native.circuit.to_qiskit(), basis_gates=["rz", "sx", "cx"], optimization_level=1
    )
    for net in (wq.from_pennylane(program, weights={"weights": (10,)}), wq.from_qiskit(written)):
        values = net.correlators(theta, all_bits(4), method="commuting")[0]
        assert_close(values, native.correlators(theta, all_bits(4))[0])


def test_results_do_not_depend_on_threads_or_pickling():
    threads = wq.get_threads()
    for generators in (2, 3):
        net = wq.Network(wq.circuits.iqp(70 if generators == 2 else 21, generators))
        masks = np.random.default_rng(0).random((30, net.num_qubits)) < 0.3
        theta, results = net.init(seed=0) / 99, []
        try:
            for count in (1, 3):
                wq.set_threads(count)
                values = net.correlators(theta, masks, draws=8, seed=0)[0]
                gradient = net.correlators_vjp(theta, masks, values, draws=8, seed=0)
                results.append(np.append(values, gradient))
                net = pickle.loads(pickle.dumps(net))
        finally:
            wq.set_threads(threads)
        assert np.array_equal(*results)


@pytest.mark.parametrize("method", ["state", "commuting", "cones"])
def test_no_masks_and_empty_masks(method):
    net = wq.Network(wq.circuits.iqp(3))
    for count in (0, 2):
        masks = np.zeros((count, 3))
        assert_close(net.correlators(np.ones(6), masks, method=method)[0], np.ones(count))
        gradient = net.correlators_vjp(np.ones(6), masks, np.ones(count), method=method)
        assert_close(gradient, np.zeros(6))


@pytest.mark.parametrize(
    ("circuit", "masks", "options", "message"),
    [
        (wq.circuits.iqp(2), [[0, 2]], {}, r"masks\[0, 1\] is 2"),
        (wq.circuits.iqp(2), [[0, 1, 1]], {}, "3 bits, but the circuit has 2 qubits"),
        (wq.circuits.iqp(2), [0, 1], {}, r"shape \(rows, qubits\)"),
        (wq.circuits.iqp(2), [[0, 1]], {"method": "fast"}, "method must be one of"),
        (wq.circuits.iqp(2), [[0, 1]], {"draws": 1}, "at least 2"),
        (wq.circuits.brickwork(2), [[0, 1]], {}, "no inputs"),
        (wq.circuits.brickwork(2, 3, 0), [[0, 1]], {"method": "commuting"}, "not one of commuting"),
        (wq.circuits.iqp(50, 1), np.eye(50), {"method": "state"}, "state of 50 qubits"),
    ],
)
def test_bad_calls_are_refused(circuit, masks, options, message):
    with pytest.raises(wq.InputError, match=message):
        wq.Network(circuit).correlators(np.zeros(circuit.num_weights), masks, **options)


if __name__ == "__main__":
    seeds = range(*map(int, sys.argv[1:]))
    for seed in seeds:
        try:
            check_seed(seed)
        except Exception as error:
            error.add_note(f"The seed is {seed}.")
            raise
    print(f"Values and gradients agree for {len(seeds)} seeds.")
    for widest, covered in zip((2, 4), zip(*map(coverage, seeds), strict=True), strict=True):
        covered = np.concatenate(covered)
        print(f"Gates on {widest} qubits: errors cover {covered.mean():.1%} of {len(covered):,}.")
