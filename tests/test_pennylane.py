"""Imports from PennyLane, against PennyLane's own values and automatic derivatives."""

import math

import numpy as np
import pennylane as qml
import pytest
from reference import assert_close
from scipy.stats import unitary_group

import wideqnn as wq

WIRES = range(4)


def usual():
    return qml.expval(0.7 * qml.Y(0) @ qml.Z(1) - 1.2 * qml.Z(3) + 0.4 * qml.X(2) + qml.Z(0))


def check(build, features, shape, measure=usual, device="default.qubit", wires=4):
    @qml.qnode(qml.device(device, wires=wires))
    def node(w, x):
        build(x, w)
        return measure()

    net, rng = (
        wq.from_pennylane(node, inputs={"x": features}, weights={"w": shape}),
        np.random.default_rng(0),
    )
    w, x = qml.numpy.array(rng.uniform(-1, 1, shape)), rng.uniform(-1, 1, features)

    def flat(w):
        result = node(w, x)
        return qml.numpy.hstack(result) if isinstance(result, list | tuple) else result

    values, jacobian = net.value_and_jacobian(w.ravel(), x[None])
    assert_close(values[0], flat(w))
    assert_close(jacobian[0], qml.jacobian(flat)(w).reshape(*values.shape[1:], -1))
    return net


def block(weights, wires):
    qml.CNOT(wires)
    qml.RY(weights[0], wires[0])
    qml.RX(weights[1], wires[1])


def angles(x):
    qml.AngleEmbedding(x, WIRES, rotation="Y")


TEMPLATES = {
    "angle, strongly entangling": (
        lambda x, w: (qml.AngleEmbedding(x, WIRES), qml.StronglyEntanglingLayers(w, WIRES)),
        4,
        (3, 4, 3),
    ),
    "iqp, basic entangler": (
        lambda x, w: (qml.IQPEmbedding(x, WIRES, n_repeats=2), qml.BasicEntanglerLayers(w, WIRES)),
        4,
        (2, 4),
    ),
    "qaoa embedding": (lambda x, w: qml.QAOAEmbedding(x, w, WIRES), 3, (2, 8)),
    "amplitude": (
        lambda x, w: (
            qml.AmplitudeEmbedding(x, WIRES, normalize=True),
            qml.StronglyEntanglingLayers(w, WIRES),
        ),
        16,
        (2, 4, 3),
    ),
    "padded amplitude": (
        lambda x, w: (
            qml.AmplitudeEmbedding(2 * x, [3, 0, 1], pad_with=0.3),
            qml.BasicEntanglerLayers(w, WIRES),
        ),
        5,
        (2, 4),
    ),
    "unit amplitude": (
        lambda x, w: (
            qml.AmplitudeEmbedding(x / np.sqrt(np.sum(x**2)), [1, 2]),
            qml.BasicEntanglerLayers(w, WIRES),
        ),
        4,
        (2, 4),
    ),
    "two design": (lambda x, w: qml.SimplifiedTwoDesign(x, w, WIRES), 4, (2, 3, 2)),
    "random layers": (lambda x, w: (angles(x), qml.RandomLayers(w, WIRES, seed=3)), 4, (2, 6)),
    "mps": (lambda x, w: (angles(x), qml.MPS(WIRES, 2, block, 2, w)), 4, (3, 2)),
    "ttn": (lambda x, w: (angles(x), qml.TTN(WIRES, 2, block, 2, w)), 4, (3, 2)),
    "mera": (lambda x, w: (angles(x), qml.MERA(WIRES, 2, block, 2, w)), 4, (5, 2)),
}


@pytest.mark.parametrize("name", TEMPLATES)
def test_templates(name):
    check(*TEMPLATES[name])


@pytest.mark.filterwarnings("ignore:Casting complex values")  # inside PennyLane's derivative
def test_many_kinds_of_gate():
    matrix = unitary_group.rvs(4, random_state=0)

    def build(x, w):
        qml.BasisState(np.array([1, 0]), [0, 2])
        qml.StatePrep(matrix[0], [3, 1])
        qml.Rot(w[0], qml.numpy.tanh(x[0]), w[1] * x[1], 0)
        qml.CRot(w[2], w[3], 0.3, [0, 2])
        qml.Toffoli([0, 1, 2])
        qml.CSWAP([3, 0, 1])
        qml.QubitUnitary(matrix, [2, 0])
        qml.adjoint(qml.IsingXY)(w[4], [1, 3])
        qml.ctrl(qml.RY, [0, 3], control_values=[0, 1])(w[5], 2)
        qml.ctrl(qml.Rot, [1, 2])(w[1], w[2], x[0], 0)
        qml.PauliRot(w[6], "XIY", [2, 0, 1])
        qml.DoubleExcitation(w[7], [0, 1, 2, 3])
        qml.U3(w[0], w[1], x[0], 3)
        qml.pow(qml.SX(1), 3)
        qml.Barrier(WIRES)
        qml.QFT([1, 2, 3])

    check(build, 2, (8,))


def test_reuploading_with_dict_weights_and_string_wires():
    wires = ["b", "aux", "a"]

    @qml.qnode(qml.device("default.qubit", wires=wires))
    def node(x, params, layers):
        for layer in range(layers):
            for index, wire in enumerate(wires):
                qml.Rot(*(x * params["omega"][layer, index] + params["bias"][layer, index]), wire)
            qml.CZ(["a", "b"])
            qml.CRX(params["shared"], ["aux", "a"])
        return qml.expval(qml.Z("a") @ qml.X("b"))

    shapes = {"omega": (2, 3, 3), "bias": (2, 3, 3), "shared": ()}
    net = wq.from_pennylane(node, {"x": 3}, {"params": shapes}, arguments={"layers": 2})
    theta, x = qml.numpy.array(np.random.default_rng(0).normal(size=37)), np.array([0.3, -0.5, 0.9])

    def source(theta):
        return node(
            x,
            {
                "omega": theta[:18].reshape(2, 3, 3),
                "bias": theta[18:36].reshape(2, 3, 3),
                "shared": theta[36],
            },
            2,
        )

    assert_close(net(theta, [x])[0], source(theta))
    assert_close(net.jacobian(theta, [x])[0], qml.jacobian(source)(theta))
    assert net.weight_names[19::17] == ["params.bias[0, 0, 1]", "params.shared"]


@pytest.mark.parametrize(
    "measure",
    [
        lambda: [qml.expval(qml.Z(wire)) for wire in WIRES],
        lambda: qml.probs(wires=[2, 0]),
        lambda: (qml.expval(qml.X(1)), qml.probs(wires=[3])),
        lambda: qml.expval(qml.Projector([1, 0], [3, 1]) @ qml.Projector([0], [0])),
        lambda: qml.expval(2 * qml.Projector([1], [2]) @ qml.X(0) + qml.Hadamard(1)),
        lambda: qml.expval(
            qml.Hermitian(np.arange(16).reshape(4, 4) + np.arange(16).reshape(4, 4).T, [2, 1])
        ),
        lambda: qml.expval(qml.Projector(np.array([0.6, 0.8j]), [1])),
        lambda: qml.expval(qml.Hamiltonian([0.5, 2.0], [qml.Z(0) @ qml.Y(2), qml.Identity(1)])),
    ],
)
def test_measurements(measure):
    check(TEMPLATES["angle, strongly entangling"][0], 4, (1, 4, 3), measure)


def test_channels():
    def build(x, w):
        angles(x)
        qml.DepolarizingChannel(0.2, 0)
        qml.BitFlip(0.1, 1)
        qml.BasicEntanglerLayers(w, WIRES)
        qml.AmplitudeDamping(0.3, 3)
        qml.GeneralizedAmplitudeDamping(0.4, 0.2, 0)
        qml.PhaseDamping(0.3, 2)

    check(build, 4, (2, 4), device="default.mixed")


def test_a_wide_qnode_is_imported_without_being_run():
    @qml.qnode(qml.device("default.qubit"))
    def node(x, w):
        for wire in range(200):
            qml.RY(x[0] + w[wire], wire)
        for wire in range(0, 200, 2):
            qml.CNOT([wire, wire + 1])
        return qml.expval(qml.Z(151))

    theta = np.random.default_rng(0).normal(size=200)
    assert_close(
        wq.from_pennylane(node, {"x": 1}, {"w": 200})(theta, [[0.3]]),
        [np.cos(theta[150:152] + 0.3).prod()],
    )


@pytest.mark.parametrize(
    ("build", "measure", "message"),
    [
        (lambda x, w: qml.RX(math.sin(x[0]), 0), usual, "np.sin"),
        (lambda x, w: qml.RX(w[0, 0] if x[0] > 0 else 0.0, 0), usual, "branches"),
        (lambda x, w: qml.RandomLayers(w, WIRES, seed=None), usual, "RandomLayers"),
        (lambda x, w: qml.measure(0), usual, "mid-circuit"),
        (lambda x, w: qml.RX(x[7], 0), usual, "IndexError"),
        (lambda x, w: qml.RX(x, 0), usual, "array of angles"),
        (lambda x, w: qml.BitFlip(w[0, 0], 0), usual, "BitFlip"),
        (lambda x, w: qml.RX(x[0], 0), lambda: qml.var(qml.Z(0)), "var"),
    ],
)
def test_refusals_name_the_cause(build, measure, message):
    with pytest.raises(wq.InputError, match=message):
        check(build, 2, (2, 6), measure)
