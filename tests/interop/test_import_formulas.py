"""Angles with steps, guards and stopped derivatives, against the QNode's own numbers."""

from itertools import product

import autograd
import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from qiskit.quantum_info import Pauli, Statevector

import wideqnn as wq
from tests.helpers.reference import assert_close

# They lie on the steps, where the last bit decides, and far beyond the usual trial points.
EDGES = [-30.0, -1.0, 0.0, 0.1, 0.2, 0.3, 0.5, 0.7, 1.0, 2.5, 21.0, 1000.0]
ROWS = np.array(list(product(EDGES, repeat=2)))


def node_of(angle, interface="auto"):
    @qml.qnode(qml.device("default.qubit", wires=1), interface=interface)
    def node(x, w):
        qml.RY(angle(x, w) + w[0], 0)
        return qml.expval(qml.X(0))

    return node


def imported(angle, interface="auto"):
    return wq.from_pennylane(node_of(angle, interface), {"x": 2}, {"w": 2})


def check(formula, array=np.asarray, interface="auto"):
    with np.errstate(all="ignore"):
        angles = np.array([float(formula(array(row))) for row in ROWS])
    is_defined = np.isfinite(angles)
    net = imported(lambda x, w: formula(x), interface)
    assert_close(net([0.4, 0], ROWS[is_defined]), np.sin(angles[is_defined] + 0.4))


NUMPY = [
    lambda x: x[0] // 0.1 + x[1] // -0.3,
    lambda x: np.floor(x[0] / 0.1) + np.ceil((x[1] + 0.1) * 10) + np.round(x[0] * 0.5, 1),
    lambda x: (x[0] + 0.1 + 0.2 > 0.6) * 1.0 + (3 * x[1] - 0.3 == 0) + (x[0] / 0.1) % 1,
    lambda x: np.floor(np.log10(x[0])) + (x.mean() >= 0.15),
    lambda x: (x[0] > 20) + (x[1] > 20),
    lambda x: (x > 20).sum() + np.sum([x[0] > 20, x[1] > 20]) + sum(x > 20) + np.cumsum(x > 20)[1],
    lambda x: ((x > 20) + (x < -20)[::-1]).mean() + ((x > 20) @ (x > 2)) * 0.5,
    lambda x: (x[0] > 20).astype(float) + (x[1] > 20) + (~(x[0] > 20) ^ (x[1] < 0)),
    lambda x: np.where(x[0] > 0, np.sqrt(x[0]), np.where(x[1] != 0, 1 / x[1], 2.0)),
    lambda x: np.where(x[0] > 0, np.log(x[0]), np.sqrt(-x[0])) + (np.sqrt(x[1]) > 1),
    lambda x: np.clip(np.log(abs(x[0])), -5, 5) + 1 / (1 + np.exp(x[1])) + np.arctan(x[1] / x[0]),
]
TORCH = [
    lambda x: ((x[0] > 20) + (x[1] > 20)) * x[0] + ((x[0] > 20).double() + (x[1] > 20)),
    lambda x: (x[0] / 50).to(torch.int64) + (x[1] / 50).long() + x[0] // 0.1,
    lambda x: torch.where(x[0] > 0, torch.sqrt(x[0]), x[1].where(x[1] < 20, 2 * x[0])),
    lambda x: torch.nn.functional.softplus(x[0] / 20, threshold=1),
]
JAX = [
    lambda x: ((x[0] > 20) + (x[1] > 20)) * 1.0 + jnp.sum(x > 20),
    lambda x: jnp.floor_divide(x[0], 0.1) + jax.lax.round(x[1]) + jnp.round(x[0]),
    lambda x: jnp.asarray(x[0] / 5, int) // 2 + jnp.where(x[1] > 0, jnp.log(x[1]), 0.0),
]


@pytest.mark.parametrize("formula", NUMPY)
def test_numpys_steps(formula):
    check(formula)


@pytest.mark.parametrize("formula", TORCH)
def test_pytorchs_steps(formula):
    check(formula, torch.tensor, "torch")


@pytest.mark.parametrize("formula", JAX)
def test_jaxs_steps(formula):
    with jax.enable_x64(True):
        check(formula, jnp.asarray, "jax")


def combined(function):
    return lambda parts: lambda x: function(*(part(x) for part in parts))


def extended(formulas):
    functions = [
        np.add,
        np.multiply,
        lambda a, b: 1.0 * a - b,
        lambda a, b: a / 0.1 + 0.2,
        lambda a, b: a // 0.3,
        lambda a, b: np.rint(a * 2.5),
        np.greater,
        np.less_equal,
        lambda a, b: np.where(a > 20, np.sqrt(a - 20.0), b),
    ]
    pairs = st.tuples(formulas, formulas)
    return st.one_of([pairs.map(combined(function)) for function in functions])


LEAVES = [lambda x: x[0], lambda x: x[1], lambda x: x[0] > 20, lambda x: x[1] <= 0.3]


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.recursive(st.sampled_from(LEAVES), extended, max_leaves=5))
def test_random_formulas_with_steps(formula):
    check(lambda x: np.arctan(1.0 * formula(x)))


def test_a_difference_beyond_the_trial_points_is_refused():
    """An object array forgets that NumPy would have made floats of its truth values."""
    with pytest.raises(wq.UnsupportedError, match="RY, on one side of a comparison"):
        imported(lambda x, w: (np.array([x[0] > 500, 1.0]) + np.array([x[1] > 500, 1.0]))[0])
    with pytest.raises(wq.UnsupportedError, match="not whole numbers"):
        imported(lambda x, w: (x[0] / 50).astype(int) & 2)


def test_a_guard_protects_derivatives_and_exports_but_an_undefined_angle_is_refused():
    net = imported(lambda x, w: np.where(x[0] > 0, np.sqrt(x[0] * w[1]), np.log(x[1])))
    assert_close(net.jacobian([0.4, 1], [[4, -1], [-1, 1]]), [[np.cos(2.4)] * 2, [np.cos(0.4), 0]])
    state = Statevector(net.circuit.to_qiskit([0.4, 1], [-1, 1]))
    assert_close(state.expectation_value(Pauli("X")).real, np.sin(0.4))
    with pytest.raises(wq.InputError, match=r"not finite: it computes log\(-2\)"):
        net([0.4, 1], [[-1, -2]])


def test_a_step_in_the_inputs_leaves_the_weights_their_periods():
    net = imported(lambda x, w: 2 * (w[1] + x[0] // 0.1))
    assert 3 < net.init(seed=0, size=500)[:, 1].max() < np.pi


def test_a_stopped_gradient_is_the_sources(tmp_path):
    theta, x = np.array([0.4, 1.3]), np.array([0.7, -0.2])
    slope = np.cos(1.0 * x[0] + theta[0] ** 2 + theta[0])
    expected = [[slope * (1 + theta[0]), slope * x[0]]]
    for stop, interface in ((jax.lax.stop_gradient, "jax"), (lambda a: a.detach(), "torch")):
        net = imported(
            lambda x, w, stop=stop: (w[1] + stop(w[1] // 1 - w[1])) * x[0] + w[0] * stop(w[0]),
            interface,
        )
        wq.save(net, tmp_path / interface)
        assert_close(wq.load(tmp_path / interface).jacobian(theta, [x]), expected)


def test_plain_numpy_that_autograd_cannot_follow_is_not_refused():
    net = imported(lambda x, w: np.clip(w[1], -20, 30) + np.where(x[0] > 20, 1.0, w[1]))
    assert_close(net.jacobian([0.4, 0.2], [[0, 0]]), [[np.cos(0.8), 2 * np.cos(0.8)]])


def without_gradient(a):
    with torch.no_grad():
        return 2 * a


@autograd.extend.primitive
def reversed_by_autograd(a):
    return 1.0 * a


autograd.extend.defvjp(reversed_by_autograd, lambda result, a: lambda cotangent: -cotangent)
reversed_by_jax = jax.custom_vjp(lambda a: a)
reversed_by_jax.defvjp(lambda a: (a, None), lambda _, cotangent: (-cotangent,))


@pytest.mark.parametrize(
    ("function", "interface"),
    [
        (qml.math.detach, "auto"),
        (qml.math.detach, "torch"),
        (without_gradient, "torch"),
        (reversed_by_autograd, "auto"),
        (reversed_by_jax, "jax"),
    ],
)
def test_a_derivative_that_cannot_be_followed_is_refused(function, interface):
    with pytest.raises(wq.UnsupportedError, match=r"derivative .* cannot follow"):
        imported(lambda x, w: x[0] + function(w[1]), interface)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_a_trainable_tensor_from_a_closure_is_refused(mode):
    linear = torch.nn.Linear(2, 1).double()

    @qml.qnode(qml.device("default.qubit"))
    def measured(x, w):
        return qml.expval(qml.Hamiltonian(linear.bias, [qml.Z(0)]))

    for node in (node_of(lambda x, w: linear(x)[0]), node_of(lambda x, w: 2 * linear.bias[0])):
        with mode(), pytest.raises(wq.UnsupportedError, match="trainable tensor"):
            wq.from_pennylane(node, {"x": 2}, {"w": 2})
    with pytest.raises(wq.UnsupportedError, match="trainable tensor"):
        wq.from_pennylane(measured, {"x": 2}, {"w": 2})
    fixed = wq.from_pennylane(node_of(lambda x, w: x[0]), {"x": 2}, arguments={"w": linear.bias})
    assert_close(fixed([], [[0.3, 0]]), [np.sin(0.3 + linear.bias.item())])


def test_only_wrappers_that_keep_a_rows_result_are_passed_over():
    node = node_of(lambda x, w: x[0] * w[1], "jax")
    net = wq.from_pennylane(jax.jit(jax.vmap(jax.jit(node), (0, None))), {"x": 2}, {"w": 2})
    assert_close(net([0.4, 2], [[0.3, 0]]), [np.sin(1.0)])
    with pytest.raises(wq.InputError, match="wraps a QNode"):
        wq.from_pennylane(jax.vmap(jax.grad(node)), {"x": 2}, {"w": 2})


@pytest.mark.parametrize("normalize", [(False, False), (True, True), (True, False)])
@pytest.mark.parametrize("is_outside", [False, True])
def test_merged_amplitude_embeddings(normalize, is_outside):
    def function(x):
        for wire in range(2):
            qml.AmplitudeEmbedding(x[wire], wire, normalize=normalize[wire])
        return qml.expval(qml.Z(0) + qml.X(1))

    merge, device = qml.transforms.merge_amplitude_embedding, qml.device("default.qubit")
    node = merge(qml.QNode(function, device)) if is_outside else qml.QNode(merge(function), device)
    x = np.array([[0.6, 0.8], [0.28, -0.96]]) * (1 + np.array(normalize))[:, None]
    assert_close(wq.from_pennylane(node, {"x": (2, 2)})([], [x.ravel()]), [node(x)])


def test_a_root_that_changes_under_training_is_refused():
    @qml.qnode(qml.device("default.qubit"))
    def node(w):
        qml.H(0)
        qml.pow(qml.PhaseShift(w, 0), 0.5)
        return qml.expval(qml.Y(0))

    assert abs(node(4.0) - node(qml.numpy.array(4.0, requires_grad=True))) > 1
    with pytest.raises(wq.UnsupportedError, match="Scale the gate's angle"):
        wq.from_pennylane(node, weights={"w": ()})
