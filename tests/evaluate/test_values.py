"""Values and derivatives against the dense twin."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import unitary_group

import wideqnn as wq
from tests.helpers.checks import STRATEGIES, check_values
from tests.helpers.reference import (
    ANGLES,
    QISKIT_GATES,
    Case,
    assert_close,
    in_turn,
    random_case,
    random_gate,
)
from wideqnn._models.model import function_of


@pytest.mark.parametrize("name", [*QISKIT_GATES, "depolarize", "pauli_channel", "amplitude_damp"])
def test_each_gate_between_random_unitaries(name):
    rng = np.random.default_rng(0)
    first, last = unitary_group.rvs(4, size=2, random_state=rng)

    def scramble(c, x, w):
        for matrix, pair in ((first, [0, 1]), (last, [2, 3]), (last, [1, 2]), (first, [3, 0])):
            c.unitary(matrix, pair)
        c.ry(w[0], 1)

    gate = random_gate(rng, 4, 1, 2, ANGLES[:3], name=name)
    check_values(Case(in_turn([scramble, gate, scramble]), 4, 1, 2), 0, STRATEGIES[2:], rows=1)


@pytest.mark.parametrize("seed", range(60))
def test_random_circuits(seed):
    check_values(random_case(seed, noisy=seed % 3 == 0, most_qubits=5, most_gates=12), seed)


@pytest.mark.parametrize("seed", range(30))
def test_shallow_random_circuits_in_worldline_order(seed):
    """This order cannot afford the many rotations of a three-qubit unitary."""
    case = random_case(seed, noisy=seed % 3 == 0, most_gates=7, widest_unitary=1)
    check_values(case, seed, [wq.Strategy(engine="pauli", order="worldline")], rows=1)


@given(st.integers(0, 2**32))
def test_larger_random_circuits(seed):
    check_values(random_case(seed, most_qubits=8, most_gates=20), seed, [None], rows=1)


@pytest.mark.parametrize("tile_size", [1, 2, 4, 12])
def test_a_ring_in_tiles_of_any_size(tile_size):
    def build(c, x, w):
        each = np.arange(10)
        for layer in range(3):
            c.ry(2 * w[(each + layer) % 4], each)
            c.rx(x[each % 2], each)
            c.cz(each[layer % 2 :: 2], (each[layer % 2 :: 2] + 1) % 10)

    check_values(
        Case(build, 10, 2, 4), 0, [wq.Strategy(engine="pauli", tile_size=tile_size)], rows=1
    )


@pytest.mark.parametrize(
    ("members", "rows"), [(1, 1), (1, 3), (1, 8), (1, 9), (1, 37), (2, 3), (5, 7), (20, 1), (3, 16)]
)
@pytest.mark.parametrize(("mixed", "engine"), [(False, "pauli"), (True, "pauli"), (True, "dense")])
def test_every_arrangement_of_lanes_agrees_with_one_point_at_a_time(members, rows, mixed, engine):
    circuit = wq.circuits.brickwork(70, 3, 2)
    if mixed:
        circuit.ry(circuit.inputs[0] * circuit.weights[:70], range(70))
    net = wq.Network(
        circuit, [None, {"X1 Z2": 0.5, "I": 2.0}], norm=3.0, strategy=wq.Strategy(engine=engine)
    )
    rng = np.random.default_rng(0)
    theta, X = rng.normal(size=(members, 210)), rng.normal(size=(rows, 2))
    y = rng.normal(size=(rows, 2))
    singles = [[net.value_and_jacobian(member, x[None]) for x in X] for member in theta]
    values, jacobian = (np.array([[pair[k][0] for pair in row] for row in singles]) for k in (0, 1))
    assert_close(net(theta, X), values)
    assert_close(net.jacobian(theta, X), jacobian)
    assert_close(net.vjp(theta, X, y), np.einsum("nc,sncp->sp", y, jacobian))
    assert_close(
        net.empirical_ntk_product(theta, X[:1], y, X),
        np.einsum("sicp,sjdp,jd->sic", jacobian[:, :1], jacobian, y),
        1e-9,
    )
    loss, gradient = net.loss_and_gradient(theta, X, y)
    assert_close(loss, 0.5 * ((values - y) ** 2).sum(axis=(1, 2)), 1e-9)
    assert_close(gradient, np.einsum("snc,sncp->sp", values - y, jacobian))
    assert_close(
        net.empirical_ntk(theta, X, X[:1]), np.einsum("sicp,sjdp->sicjd", jacobian, jacobian[:, :1])
    )


def test_work_that_takes_several_batches(monkeypatch):
    net = wq.Network(wq.circuits.brickwork(40, 3, 2))
    rng = np.random.default_rng(0)
    theta, X, y = net.init(0, size=9), rng.normal(size=(50, 2)), rng.normal(size=50)

    def results():
        return [
            result
            for rows in (50, 5)
            for result in (
                *net.value_and_jacobian(theta, X[:rows]),
                *net.loss_and_gradient(theta, X[:rows], y[:rows]),
                net.empirical_ntk(theta, X[:rows]),
                net.empirical_ntk(theta, X[:rows], X[:20]),
            )
        ]

    whole = results()
    monkeypatch.setattr("wideqnn._backends.cpu.backend._BATCH_DOUBLES", 1)
    monkeypatch.setattr("wideqnn._models.empirical._BLOCK_DOUBLES", 1)
    for batched, expected in zip(results(), whole, strict=True):
        assert_close(batched, expected, 1e-9)


def test_results_are_the_same_bits_on_any_number_of_threads():
    net = wq.Network(wq.circuits.brickwork(3000, 5, 7))
    theta, X = net.init(0), np.random.default_rng(0).normal(size=(100, 7))
    before, runs = wq.get_threads(), []
    try:
        for threads in (1, 2, 2, 5):
            wq.set_threads(threads)
            runs.append(
                [
                    net.jacobian(theta, X),
                    *net.loss_and_gradient(theta, X, X[:, 0]),
                    net.kernels(X).ntk,
                ]
            )
    finally:
        wq.set_threads(before)
    for run in runs[1:]:
        assert all(map(np.array_equal, run, runs[0]))


@pytest.mark.parametrize("size", [1e-9, 1.0, 1e3, 9e5, 1e7, 1e18])
def test_sines_and_cosines_at_any_size_of_angle(size):
    circuit = wq.Circuit(1, inputs=1)
    circuit.ry(circuit.inputs[0], 0)
    X = np.random.default_rng(0).uniform(-size, size, (5000, 1))
    assert_close(
        wq.Network(circuit, [{"Z0": 1}, {"X0": 1}])([], X), np.hstack([np.cos(X), np.sin(X)]), 4e-16
    )


def test_a_projector_on_many_qubits_keeps_its_relative_precision():
    circuit = wq.Circuit(400, weights=400)
    circuit.rx(circuit.weights, range(400))
    theta = np.random.default_rng(0).uniform(0, 2, 400)
    value, jacobian = wq.Network(circuit, wq.Projector("0" * 400)).value_and_jacobian(theta)
    expected = np.prod(np.cos(theta / 2) ** 2)
    np.testing.assert_allclose(value, [expected], rtol=1e-12)
    np.testing.assert_allclose(jacobian[0], -np.tan(theta / 2) * expected, rtol=1e-12)


def test_degenerate_networks():
    assert_close(wq.Network(wq.Circuit(3))([]), [3.0])
    assert_close(
        wq.Network(wq.Circuit(3, weights=2), {"I": 2.0}, norm=4).jacobian([1, 2]), [[0.0, 0.0]]
    )
    net = wq.Network(wq.circuits.brickwork(4, 2, 2))
    theta, nothing = net.init(0), np.empty((0, 2))
    assert net.jacobian(theta, nothing).shape == (0, 8)
    assert net(net.init(0, size=0), np.ones((3, 2))).shape == (0, 3)
    assert net.kernels(nothing, np.ones((3, 2))).ntk.shape == (0, 3)
    assert_close(net.loss_and_gradient(theta, nothing, [])[1], np.zeros(8))


@pytest.mark.parametrize(("members", "rows"), [(1, 700), (3, 150), (90, 5)])
def test_whole_batches_give_the_same_bits_on_any_number_of_threads(members, rows, monkeypatch):
    monkeypatch.setattr("wideqnn._backends.cpu.backend._BATCH_DOUBLES", 2000)
    circuit = wq.circuits.brickwork(12, 3, 2)
    circuit.rx(circuit.weights[0] * circuit.inputs[1], 0)
    net, rng = wq.Network(circuit), np.random.default_rng(0)
    theta, X = rng.normal(size=(members, net.num_weights)), rng.normal(size=(rows, 2))
    cotangent, before, results = rng.normal(size=(members, rows, 1)), wq.get_threads(), []
    try:
        for threads in (1, 2, 5, 64):
            wq.set_threads(threads)
            pulled = function_of(net).pull_back(theta, X, cotangent, by_inputs=True)
            results.append([*pulled, *net.value_and_jacobian(theta, X)])
    finally:
        wq.set_threads(before)
    for result in results[1:]:
        assert all(map(np.array_equal, result, results[0]))
    gradient, by_inputs, _, jacobian = results[0]
    assert_close(gradient, (cotangent * jacobian).sum(axis=1))
    assert_close(by_inputs, (cotangent * net.input_jacobian(theta, X)).sum(axis=0))


@pytest.mark.parametrize(("members", "rows"), [(1, 83), (3, 40), (4, 17), (70, 1)])
def test_tiles_that_keep_their_weights_from_block_to_block(members, rows):
    circuit = wq.circuits.brickwork(128, 2, 3)
    tapes = wq.Network(circuit, strategy=wq.Strategy(engine="pauli", tile_size=2))
    states = wq.Network(circuit, strategy=wq.Strategy(engine="dense", tile_size=2))
    theta = tapes.init(0, members)
    X = np.random.default_rng(0).normal(size=(rows, 3))
    assert_close(tapes(theta, X), states(theta, X))
    assert_close(tapes.jacobian(theta, X), states.jacobian(theta, X))
