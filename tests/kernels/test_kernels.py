"""Exact averages against quadrature and closed forms."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import wideqnn as wq
from tests.helpers.checks import ROWS, check_kernels
from tests.helpers.circuits import correlated_ring
from tests.helpers.reference import (
    assert_close,
    equally_spaced,
    gauss_hermite,
    gauss_legendre,
    random_averaged_case,
)
from wideqnn._models.model import function_of


@pytest.mark.parametrize("seed", range(6))
def test_against_quadrature_of_the_twin(seed):
    case = random_averaged_case(seed, weights=2, noisy=seed % 2 == 1)
    check_kernels(case.network(), case.moments(ROWS[:2], [equally_spaced(2 * np.pi)] * 2), ROWS[:2])


@given(st.integers(0, 2**32), st.booleans())
def test_random_circuits(seed, noisy):
    case = random_averaged_case(seed, weights=5, noisy=noisy)
    net = case.network(norm=1.5)
    check_kernels(net, case.moments(ROWS, [equally_spaced(2 * np.pi)] * 5, net))


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize(
    ("init", "rules"),
    [
        (None, [equally_spaced(4 * np.pi, 9)] * 3),
        (wq.Uniform([-0.3, 0, 1], 1.2), [gauss_legendre(low, 1.2) for low in (-0.3, 0, 1)]),
        (wq.Normal(0.4, [0.7, 0.1, 0]), [gauss_hermite(0.4, std) for std in (0.7, 0.1, 0)]),
    ],
    ids=["period", "interval", "normal"],
)
def test_each_law_with_controlled_rotations(seed, init, rules):
    gates = ("crx", "cry", "crz", "cp", "xx_plus_yy", "ry", "rx", "rzz")
    case = random_averaged_case(seed, weights=3, noisy=seed % 2 == 1, gates=gates)
    net = case.network(init=init)
    check_kernels(net, case.moments(ROWS, rules, net))


@pytest.mark.parametrize("tile_size", [None, 1, 4])
@pytest.mark.parametrize("observable", [None, [None, {"Z0": 2.0, "Z3 X4": 0.5, "Y9": 1.0}]])
def test_terms_that_correlate_across_tiles_and_have_a_mean(tile_size, observable):
    case = correlated_ring(16, observable)
    net = case.network(strategy=wq.Strategy(tile_size=tile_size))
    check_kernels(net, case.moments(ROWS, [equally_spaced(np.pi)] * 8, net))


def test_that_ring_does_correlate_and_have_a_mean():
    net = correlated_ring(16, [{"Z1": 1.0}, {"Z2": 1.0}]).network()
    assert np.abs(net.mean(ROWS)).max() > 0.05
    assert np.abs(net.kernels(ROWS).covariance[:, 0, :, 1]).max() > 0.01


def test_a_large_mean_does_not_cost_the_covariance_its_precision():
    narrow, wide = (
        correlated_ring(qubits).network().kernels(ROWS).covariance / qubits
        for qubits in (16, 20_000)
    )
    assert_close(wide, narrow, 1e-14)


@pytest.mark.parametrize("qubits", [3, 4, 7, 200])
def test_abedi_closed_forms(qubits):
    X = np.random.default_rng(qubits).normal(size=(20, qubits))
    c = np.cos(X)[:, None] * np.cos(X)
    triple = np.roll(c, 1, axis=2) * c * np.roll(c, -1, axis=2)
    one, two = (
        wq.Network(wq.circuits.abedi(qubits, layers), norm=qubits**0.5).kernels(X)
        for layers in (1, 2)
    )
    assert_close(one.ntk, c.mean(axis=2) / 2)
    assert_close(two.ntk, (2 * c + triple).mean(axis=2) / 4)
    assert_close(two.covariance, (c / 4 + triple / 16).mean(axis=2))


@pytest.mark.parametrize("qubits", [1, 4, 60])
def test_cerezo_closed_forms(qubits):
    circuit = wq.Circuit(qubits, weights=qubits)
    circuit.rx(circuit.weights, range(qubits))
    projected = wq.Network(circuit, wq.Projector("0" * qubits)).gradient_variance()
    np.testing.assert_allclose(
        projected, np.full((1, qubits), (3 / 8) ** (qubits - 1) / 8), rtol=1e-12
    )
    assert_close(
        wq.Network(circuit, norm=2 * qubits).gradient_variance(),
        np.full((1, qubits), 1 / (8 * qubits**2)),
    )


def test_the_ntk_lies_between_multiples_of_the_covariance():
    net = wq.Network(wq.circuits.lattice(6, 6, 4, 3))
    kernels = net.kernels(np.random.default_rng(0).normal(size=(40, 3)))
    assert np.linalg.eigvalsh(kernels.ntk - 4 * kernels.covariance).min() > -1e-9
    assert (
        np.linalg.eigvalsh(4 * net.light_cones().past * kernels.covariance - kernels.ntk).min()
        > -1e-9
    )


def test_a_centred_network_has_no_mean_and_the_same_derivatives():
    case = correlated_ring(6, {"Z0": 1.0, "Z1": 1.0, "I": 3.0})
    net = case.network(norm=2.0)
    centred, theta = net.centered(), net.init(0)
    assert_close(centred(theta, ROWS), net(theta, ROWS) - net.mean(ROWS))
    assert_close(centred(theta, ROWS[::-1]), centred(theta, ROWS)[::-1])
    assert_close(
        centred.loss_and_gradient(theta, ROWS, np.zeros(3))[1],
        centred(theta, ROWS) @ net.jacobian(theta, ROWS),
    )
    normalised = centred.normalized(ROWS)
    check_kernels(normalised, case.moments(ROWS, [equally_spaced(np.pi)] * 3, normalised))
    assert_close(normalised.mean(ROWS), np.zeros(3))


@pytest.mark.parametrize(
    ("family", "whole_periods", "ragged"),
    [
        (lambda m: wq.circuits.brickwork(m, 3, 5), 50, 2001),
        (lambda m: wq.circuits.abedi(m, 2, 5), 50, 2001),
        (lambda m: wq.circuits.lattice(m, m, 3, 5), 30, 101),
    ],
)
def test_the_limit_of_infinite_width(family, whole_periods, ragged):
    X = np.random.default_rng(0).normal(size=(4, 5))
    exact, near = (
        wq.Network(c, norm=c.num_qubits**0.5) for c in (family(whole_periods), family(ragged))
    )
    limit = near.infinite_width().kernels(X)
    assert_close(limit.ntk, exact.kernels(X).ntk)
    assert_close(limit.covariance, exact.kernels(X).covariance)
    assert 1e-9 < np.abs(limit.ntk - near.kernels(X).ntk).max() < 10 / ragged


def test_a_changed_circuit_has_no_known_limit():
    circuit = wq.circuits.brickwork(20, 2, 2)
    circuit.h(0)
    with pytest.raises(wq.UnsupportedError, match="period"):
        wq.Network(circuit).infinite_width()


@pytest.mark.parametrize("spread", [1e-5, 1e-6, 1e-9])
@pytest.mark.parametrize("kind", ["normal", "uniform"])
def test_weights_that_hardly_vary_keep_their_covariance(kind, spread):
    """It is far below the second moment's rounding error, and equals J·Var(theta)·Jᵀ."""
    rng = np.random.default_rng(0)
    circuit = wq.Circuit(3, inputs=2, weights=4)
    circuit.ry(circuit.weights[:3] * [1, -2, 0.5] + circuit.inputs[[0, 1, 0]], [0, 1, 2])
    circuit.cx([0, 1], [1, 2])
    circuit.rx(circuit.weights[3], [0, 2])
    centre, widths = rng.normal(size=4), spread * rng.uniform(0.5, 2, 4)
    init, variances = {
        "normal": (wq.Normal(centre, widths), widths**2),
        "uniform": (wq.Uniform(centre - widths, centre + widths), widths**2 / 3),
    }[kind]
    net, X = wq.Network(circuit, init=init), rng.normal(size=(5, 2))
    jacobian = net.jacobian(centre, X)
    expected = jacobian * variances @ jacobian.T
    assert_close(net.kernels(X, method="exact").covariance / spread**2, expected / spread**2, 1e-5)
    variance = function_of(net).variance(X).value[:, 0]
    assert_close(variance / spread**2, expected.diagonal() / spread**2, 1e-5)
