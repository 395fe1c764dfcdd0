"""QNodes as they are written for PyTorch and JAX, against those frameworks' own results."""

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest
import torch

import wideqnn as wq
from tests.helpers.reference import assert_close

MATRIX = np.random.default_rng(0).normal(size=(3, 4))
THETA = np.array([0.4, -1.3, 2.0])
ROW = np.array([0.3, -0.8, 0.0, 0.6])
torch.manual_seed(0)
LAYER = torch.nn.Linear(4, 3).requires_grad_(False)
F = torch.nn.functional


def changed_in_place(x, w):
    angles = x[:3].copy()
    first = angles[0]
    tail = angles[1:]
    angles *= w
    angles[0] += 1
    return angles + first + tail[0]


# Each gives three angles.
NUMPY = [
    lambda x, w: qml.numpy.tanh(qml.numpy.array(MATRIX) @ x) * qml.numpy.array([1.0, 2.0, 3.0]) + w,
    lambda x, w: qml.numpy.array([2.0, 1.0, 3.0]) * w + qml.math.sum(qml.math.cos(x)),
    lambda x, w: np.array([x[0] * w[0], np.sqrt(x @ x), np.mean(x) + np.std(x)]),
    lambda x, w: np.maximum(x[:3], w).clip(0, 1) + np.round(3 * x[1:]) + np.max(x) + x.min(),
    lambda x, w: x.std() + x[:2].repeat(2)[:3] + x.reshape(2, 2).transpose(0, 1)[0, 1],
    lambda x, w: qml.numpy.concatenate([x[:1], qml.numpy.tanh(w[1:])]) + qml.numpy.stack(list(w)),
    lambda x, w: (
        qml.numpy.hstack([x[0], w[1:]]) + qml.numpy.append(x[:2], 1) + qml.numpy.tile(w[0], 3)
    ),
    changed_in_place,
    lambda x, w: np.einsum("ij,j->i", MATRIX, x) + np.pad(w[:2], (0, 1)) + np.cumsum(w),
    lambda x, w: np.where((x[:3] > 0) & (w < 1), w, x[1:] // 0.25),
]
TORCH = [
    lambda x, w: torch.arctan(x[:3] ** 2) * torch.pi + torch.sigmoid(w),
    lambda x, w: torch.relu(torch.tensor(MATRIX) @ x) + torch.tensor([1.0, 2.0, 3.0]) * w,
    lambda x, w: torch.stack([x.sum(), torch.linalg.norm(w), torch.prod(x[:2])]),
    lambda x, w: torch.cat([x.view(2, 2).mean(dim=0), w[:1].unsqueeze(0).flatten()]).clamp(
        min=-0.2
    ),
    lambda x, w: F.normalize(w, dim=-1) + F.softmax(x, dim=0)[1:] + 2 / torch.exp(w) - x.size(0),
    lambda x, w: F.pad(x.split(2)[1], (1, 0), value=0.5) * torch.inner(w, x[1:]) + torch.max(x),
    lambda x, w: F.elu(w) + torch.std(x) + x[:1].expand(3) + x.sum(dim=0) * x.mean(),
    lambda x, w: x.std() + x[:2].repeat(2)[:3] + x.reshape(2, 2).transpose(0, 1)[0, 1],
    lambda x, w: LAYER(x.float()).tanh() + w.to(x.device),
]
JAX = [
    lambda x, w: jnp.arctan(x[:3] ** 2) * jnp.pi + jax.nn.sigmoid(w),
    lambda x, w: jax.nn.relu(jnp.dot(MATRIX, x)) + jnp.array([x[0], 1.0, w[2]]),
    lambda x, w: jnp.where(x[1:] > 0, w, jnp.linalg.norm(x)) + jnp.clip(w, -1, 1)[::-1],
    lambda x, w: jnp.pad(w, 1).at[2].set(x[0])[jnp.array([0, 2, 3])] + jnp.tile(x.mean(), 3),
    lambda x, w: (
        jnp.concatenate([x.reshape(2, 2).T[0], w[:1]]) + jax.nn.softmax(w) + jnp.roll(w, 1)
    ),
]


def node_of(angles, interface):
    @qml.qnode(qml.device("default.qubit", wires=3), interface=interface)
    def node(x, w):
        qml.AngleEmbedding(angles(x, w), range(3), rotation="Y")
        qml.Rot(*w, wires=1)
        qml.CNOT([1, 2])
        return qml.expval(qml.Z(0) + qml.X(1) + 2 * qml.Z(2))

    return node


def imported(node):
    return wq.from_pennylane(node, {"x": 4}, {"w": 3}).value_and_jacobian(THETA, [ROW])


@pytest.mark.parametrize("angles", NUMPY)
def test_numpy(angles):
    node = node_of(angles, "auto")
    assert_close(imported(node)[0], [node(ROW, THETA)])


@pytest.mark.parametrize("angles", TORCH)
def test_torch(angles):
    node = node_of(angles, "torch")
    theta = torch.tensor(THETA, requires_grad=True)
    expected = node(torch.tensor(ROW), theta)
    expected.backward()
    values, jacobian = imported(node)
    assert_close(values, [expected.item()], 1e-6)
    assert_close(jacobian, [theta.grad.numpy()], 1e-6)


def test_a_qnode_that_does_not_say_that_it_is_for_torch():
    node = node_of(lambda x, w: x[:1].repeat(1, 3)[0] + torch.sin(w) * x.std(), "auto")
    assert_close(imported(node)[0], [node(torch.tensor(ROW), torch.tensor(THETA)).item()])


@pytest.mark.parametrize("angles", JAX)
def test_jax(angles):
    values, jacobian = imported(jax.jit(node_of(angles, "jax")))
    with jax.enable_x64(True):
        numbers = [np.asarray(angles(ROW, jnp.array(THETA + step))) for step in (0, 1e-6, -1e-6)]
    plain = [
        node_of(lambda x, w, a=a: a, None)(ROW, THETA + step)
        for a, step in zip(numbers, (0, 1e-6, -1e-6), strict=True)
    ]
    assert_close(values, plain[:1])
    assert_close(jacobian.sum(), (plain[1] - plain[2]) / 2e-6, 1e-7)


@pytest.mark.parametrize(
    "column", [lambda x, k: x[:, k], lambda x, k: x[..., k], lambda x, k: x.T[k]]
)
def test_a_torch_layer_with_batches_and_all_kinds_of_shape(column):
    @qml.qnode(qml.device("default.qubit", wires=2))
    def node(inputs, layers, scale, shift):
        for wire in range(2):
            qml.RY(scale * torch.asin(column(inputs, wire)) + shift[wire], wire)
        qml.StronglyEntanglingLayers(layers, range(2))
        return [qml.expval(qml.Z(0)), qml.probs([1])]

    layer = qml.qnn.TorchLayer(node, {"layers": [1, 2, 3], "scale": 1, "shift": 2})
    theta = torch.nn.utils.parameters_to_vector(layer.parameters()).detach()
    X = torch.tensor([[0.3, -0.8], [0.1, 0.5], [0.9, 0.0]])
    assert_close(wq.from_pennylane(layer, {"inputs": 2})(theta, X), layer(X).detach().numpy(), 1e-6)


def test_jax_with_encodings_and_measurements():
    @qml.qnode(qml.device("default.qubit"))
    def node(x, w):
        qml.AmplitudeEmbedding(jnp.tanh(x), [0, 1], normalize=True)
        qml.BasisEmbedding((x[:1] > 0).astype(int), [2])
        qml.cond(qml.measure(0), qml.RX)(jnp.sin(w[0]), 1)
        qml.evolve(qml.X(1) @ qml.Y(2) + qml.Z(1), w[1])
        return qml.expval(qml.Z(1) + qml.Z(2))

    assert_close(imported(node)[0], [node(ROW, THETA)], 1e-5)


@pytest.mark.parametrize("framework", ["jax", "torch"])
def test_an_encoding_by_a_matrix_exponential(framework):
    paulis = np.array([qml.matrix(gate(0)) for gate in (qml.X, qml.Y, qml.Z, qml.I)])
    array, expm = (
        (jnp.array, jax.scipy.linalg.expm)
        if framework == "jax"
        else (torch.tensor, torch.matrix_exp)
    )

    @qml.qnode(qml.device("default.qubit", wires=2))
    def node(x, w):
        generator = sum(x[k] * array(paulis[k]) for k in range(4))
        qml.H(1)
        qml.ctrl(qml.QubitUnitary(expm(-0.5j * w[0] * generator), 0), 1)
        return qml.expval(qml.X(0) + qml.Y(1))

    assert_close(imported(node)[0], [float(node(array(ROW), array(THETA)))], 1e-5)


@pytest.mark.parametrize(
    ("angles", "message"),
    [
        (lambda x, w: torch.tensor([x[0], x[1], w[0]]), r"torch.tensor.*`.*torch.stack"),
        (lambda x, w: torch.erf(w), r"line \d+.*`\)\. PyTorch's erf"),
        (lambda x, w: w * x[0].item(), r"x\[0\].item.*`.*leave out"),
        (lambda x, w: jnp.sort(w), r"frameworks.py:\d+.*JAX's sort"),
        (lambda x, w: jnp.sin(w) if x[0] > 0 else w, r"`\)\..*branches"),
        (lambda x, w: jnp.sin(w) + np.sin(x[0]), r"np.sin\(x.*`.*jax.numpy for all"),
    ],
)
def test_a_failure_names_the_line_and_what_to_write(angles, message):
    with pytest.raises(wq.UnsupportedError, match=message):
        imported(node_of(angles, "auto"))
