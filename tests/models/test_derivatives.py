"""`derivative`, `hessian` and `hessian_product`, against closed forms and differences of the Jacobian."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.polynomial import Chebyshev

import wideqnn as wq
from tests.helpers.reference import assert_close, differentiate
from wideqnn._models.higher.stencils import stencil_within

X = np.array([[0.3, -0.7], [0.8, 0.4], [-0.2, 0.9]])
INIT = wq.Normal(0.4, 0.3)


def one_qubit(*angles, observable="Z0", **options):
    """cos(the angles' sum), for angles that are functions of the inputs and the weights."""
    circuit = wq.Circuit(1, inputs=["t", "x"], weights=2)
    for angle in angles:
        circuit.ry(angle(circuit.inputs, circuit.weights), 0)
    return wq.Network(circuit, observable, **options)


def two_qubits(second_angle, observable="Z1"):
    circuit = wq.Circuit(2, inputs=2, weights=3)
    x, w = circuit.inputs, circuit.weights
    circuit.ry([w[0] + 2 * x[0], second_angle(x, w)], [0, 1])
    circuit.cx(0, 1)
    circuit.rx([x[1], w[2] - np.tanh(x[0])], [1, 1])
    return wq.Network(circuit, observable, init=INIT)


def plain(observable="Z1"):
    return two_qubits(lambda x, w: w[1], observable)


MODELS = {
    "centred": lambda: plain(["Z1", {"Y1": 2.0, "I": 1.0}]).centered(),
    "centred by sampling": lambda: two_qubits(lambda x, w: w[1] * x[1]).centered(),
    "noisy": lambda: plain().with_noise(depolarize=0.1, amplitude_damp=0.1),
    "copies": lambda: wq.Copies(plain().centered(), 2),
    "head": lambda: wq.Head(plain(["Z1", "X0", "Y1"]), 2),
    "mixture": lambda: wq.Mixture(plain(), 3, observables=["Z1", "Y1"]),
}


@pytest.mark.parametrize("name", MODELS)
def test_each_derivative_is_the_slope_of_the_one_before(name):
    model = MODELS[name]()
    theta = np.random.default_rng(0).normal(size=(2, model.num_weights))
    by = (1, 0, 0)
    for order in range(3):

        def lower(shift, rows, before=by[:order]):
            return model.derivative(theta, rows + shift * np.eye(2)[by[len(before)]], before)

        expected = differentiate(lower, np.zeros(1), X)[..., 0]
        assert_close(model.derivative(theta, X, by[: order + 1]), expected, 1e-7)
    hessians = np.stack([differentiate(model.jacobian, member, X) for member in theta])
    assert_close(model.hessian(theta, X), hessians, 1e-8)
    products = np.einsum("s...p,sp->s...", hessians, theta)
    assert_close(model.hessian_product(theta, X, theta), products, 1e-8)
    assert_close(model.hessian_product(theta[0], X, theta[0]), products[0], 1e-8)


@pytest.mark.parametrize("name", ["centred", "centred by sampling"])
def test_the_mean_has_derivatives_by_the_inputs(name):
    net = MODELS[name]()
    theta = net.init(seed=0)
    expected = differentiate(lambda shift, rows: net(theta, rows + shift), np.zeros(2), X)
    assert_close(net.input_jacobian(theta, X), expected, 1e-9)
    assert_close(pickle.loads(pickle.dumps(net)).input_jacobian(theta, X), expected, 1e-9)


@given(st.lists(st.integers(1, 2), min_size=1, max_size=3), st.integers(0, 1000))
def test_a_stencil_is_within_its_error_for_any_wave(orders, seed):
    stencil = stencil_within(tuple(orders), 2.0**-50, 1e-8)
    frequencies = np.random.default_rng(seed).choice([-1, -0.3, 0, 0.7, 1], len(orders))
    found = stencil.weights @ np.exp(1j * stencil.offsets @ frequencies)
    assert abs(found - np.prod((1j * frequencies) ** orders)) <= stencil.error <= 1e-8


@pytest.mark.parametrize("rate", [1e-6, 1.0, 1e6])
@pytest.mark.parametrize("uploads", [1, 40])
def test_accuracy_does_not_depend_on_units_or_uploads(rate, uploads):
    net = one_qubit(
        *[lambda x, w: rate * x[0]] * uploads, lambda x, w: x[1], observable={"Z0": 1, "I": 1e9}
    )
    rows = np.random.default_rng(0).uniform(-1, 1, (40, 2))
    angles = rows @ [uploads, 1]
    for order in range(1, 5):
        found = net.derivative([0, 0], rows / [rate, 1], ["t"] * order + ["x"])
        expected = np.cos(angles + (order + 1) * np.pi / 2)
        assert_close(found / (rate * uploads) ** order, expected, 1e-7)


def test_arccos_gives_a_chebyshev_polynomials_derivatives_near_its_ends():
    net = one_qubit(lambda x, w: 7 * np.arccos(x[0]), lambda x, w: w[0])
    rows = np.array([[-0.999, 0], [0.1, 0], [0.99, 0]])
    for order in range(1, 4):
        expected = Chebyshev.basis(7).deriv(order)(rows[:, 0])
        assert_close(net.derivative([0, 0], rows, [0] * order) / expected, np.ones(3), 1e-7)
    assert_close(net.hessian([0, 0], [[1.0, 0]]), [[[-1, 0], [0, 0]]])
    with pytest.raises(wq.InputError, match="not finite"):
        net.derivative([0, 0], [[1.0, 0]], (0, 0))


def test_no_stencil_crosses_a_kink():
    net = one_qubit(lambda x, w: abs(x[0]) + np.maximum(x[1], 0) + x[1] % 1)
    rows = np.array([[1e-12, -1e-12], [-1e-12, 1e-12]])
    assert_close(net.derivative([0, 0], rows, (0, 1)), [-np.cos(1), 2], 1e-9)


def test_angles_that_are_at_rest_still_have_derivatives():
    product = one_qubit(lambda x, w: x[0] * x[1] + 1, lambda x, w: x[1])
    rows = np.array([[0, 0], [1e-30, 0], [1e-30, 1e-30]])
    assert_close(product.derivative([0, 0], rows, (0, 1, 1)), np.full(3, -2 * np.cos(1)), 1e-8)
    power = one_qubit(lambda x, w: x[0] ** x[1])
    assert_close(power.derivative([0, 0], [[2.0, 0]], (0, 1)), [-np.sin(1) / 2], 1e-9)


def test_a_wide_network_is_as_accurate_as_one_light_cone():
    circuit = wq.Circuit(3000, inputs=1, weights=3000)
    circuit.ry(circuit.weights + circuit.inputs[0], range(3000))
    net = wq.Network(circuit, norm=3000.0)
    theta = net.init(seed=0)
    cosines = np.cos(theta + X[:, :1])
    assert_close(net.derivative(theta, X[:, :1], [0] * 6), -cosines.mean(axis=1), 1e-8)
    assert_close(3000 * net.hessian_product(theta, X[:, :1], theta), -cosines * theta, 1e-9)
    with pytest.raises(wq.TooCostlyError, match="hessian_product"):
        net.hessian(theta, np.zeros((10**5, 1)))


def test_single_precision_and_a_needless_tolerance_cost_no_accuracy():
    circuit = wq.circuits.brickwork(8, 2, 2)
    exact = wq.Network(circuit)
    theta = exact.init(seed=0)
    single = wq.Network(circuit, strategy=wq.Strategy(engine="dense")).on("cpu", dtype="float32")
    for net in (single, wq.Network(circuit, tolerance=0.1)):
        assert_close(net.derivative(theta, X, (0, 1)), exact.derivative(theta, X, (0, 1)), 1e-9)


def test_what_cannot_be_accurate_is_refused():
    cut = wq.Network(
        wq.circuits.brickwork(4, 2, 2), tolerance=0.1, strategy=wq.Strategy(engine="truncated")
    )
    with pytest.raises(wq.UnsupportedError, match="Leave out the tolerance"):
        cut.hessian(np.ones(8), X)
    net = one_qubit(*[lambda x, w: x[0]] * 40)
    for order in (12, 200):
        with pytest.raises(wq.UnsupportedError, match=r"off by over 0\.001"):
            net.derivative([0, 0], X, [0] * order)


def test_arguments_are_checked():
    net = one_qubit(lambda x, w: x[0] + w[0])
    for by in (2, -1, "y", [0, None], 0.0, True):
        with pytest.raises(wq.InputError, match="by holds"):
            net.derivative([0, 0], X, by)
    with pytest.raises(wq.InputError, match="vector has shape"):
        net.hessian_product([0, 0], X, [1, 2, 3])
    assert_close(net.derivative([0, 0], X, ()), net([0, 0], X))
    assert_close(net.derivative([0, 0], X, ("t", "x")), np.zeros(3))
    assert net.derivative([0, 0], X[:0], (0, 0)).shape == (0,)
    assert net.hessian([0, 0], X[:0]).shape == (0, 2, 2)


@pytest.mark.parametrize("normalize", [True, False])
def test_amplitudes_have_the_derivatives_of_the_normalised_state(normalize):
    circuit = wq.Circuit(6, inputs=64)
    circuit.prepare_state(circuit.inputs, normalize=normalize)
    x = np.random.default_rng(0).normal(size=64) * (np.arange(64) % 5 > 0)
    x /= np.linalg.norm(x)
    # Along x[0], which is zero, the probability of |0…0⟩ is t² / (1 + t²).
    net = wq.Network(circuit, wq.Projector("000000"))
    found = [net.derivative([], [x], [0] * order)[0] for order in range(1, 5)]
    assert_close(found, [0, 2, 0, -24], 1e-6)
