"""Imports from PennyLane, against PennyLane's own values and automatic derivatives."""

import math
import re
from functools import partial

import numpy as np
import pennylane as qml
import pytest
from scipy.stats import unitary_group

import wideqnn as wq
from tests.helpers.reference import assert_close

WIRES = range(4)


def usual():
    return qml.expval(0.7 * qml.Y(0) @ qml.Z(1) - 1.2 * qml.Z(3) + 0.4 * qml.X(2) + qml.Z(0))


def check(build, features, shape, measure=usual, device="default.qubit", wires=4):
    @qml.qnode(qml.device(device, wires=wires))
    def node(w, x):
        build(x, w)
        return measure()

    net = wq.from_pennylane(node, inputs={"x": features}, weights={"w": shape})
    rng = np.random.default_rng(0)
    w = qml.numpy.array(rng.uniform(-1, 1, shape))
    x = rng.uniform(-1, 1, features)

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
    theta = qml.numpy.array(np.random.default_rng(0).normal(size=37))
    x = np.array([0.3, -0.5, 0.9])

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
        (lambda x, w: qml.measure(0, postselect=1), usual, "Postselection"),
        (lambda x, w: qml.X(0) if np.allclose(x[0], 1) else None, usual, "branches"),
        (lambda x, w: qml.RX({0: 0.1, 1: 0.2}[x[0]], 0), usual, "set or a dict"),
        (lambda x, w: qml.RX(np.sort(x)[0], 0), usual, "test_pennylane.py, line .*branches"),
        (lambda x, w: qml.RX(x[0] + np.random.default_rng().random(), 0), usual, "differs.*RX"),
        (lambda x, w: qml.exp(qml.X(0), x[0]), usual, "not unitary"),
        (lambda x, w: qml.RX(x[7], 0), usual, "IndexError"),
        (lambda x, w: qml.RX(x, 0), usual, "array of angles"),
        (lambda x, w: qml.BitFlip(w[0, 0], 0), usual, "BitFlip"),
        (lambda x, w: qml.RX(x[0], 0), lambda: qml.var(qml.Z(0)), "var"),
    ],
)
def test_refusals_name_the_cause(build, measure, message):
    with pytest.raises(wq.InputError) as refusal:
        check(build, 2, (2, 6), measure)
    assert re.search(message, re.sub("`.*`", "", str(refusal.value)))  # the quoted line aside


def test_an_observable_with_weights_is_refused():
    node = qml.QNode(lambda w: qml.expval(w * qml.Z(0)), qml.device("default.qubit"))
    with pytest.raises(wq.UnsupportedError, match="observable depends"):
        wq.from_pennylane(node, weights={"w": ()})


def compare(node, theta=(0.9, 4.0), x=(0.3, -0.6), given=None):
    """A QNode of (x, w) and its import must agree."""
    net = wq.from_pennylane(given or node, {"x": len(x)}, {"w": len(theta)})
    expected = np.hstack(qml.pytrees.flatten(node(np.array(x), np.array(theta)))[0])
    assert_close(net(theta, [x]).ravel(), expected)
    return net


def spread(wires):
    for wire in range(wires):
        qml.RY(1.0 + 0.1 * wire, wire)


@pytest.mark.parametrize(("wires", "shots"), [(3, 100), (12, None)])
@pytest.mark.parametrize(
    "gate",
    [
        lambda w: qml.ctrl(qml.GlobalPhase, 0)(w[0]),
        lambda w: qml.ctrl(qml.SingleExcitationPlus(w[0], [1, 2]), 0),
        lambda w: qml.pow(qml.PhaseShift(4.0, 0), 0.5),
        lambda w: qml.X(0) ** w[0],
        lambda w: qml.evolve(w[0] * qml.Z(0) + qml.Z(0) @ qml.X(1) * w[1], 0.7),
        lambda w: qml.ApproxTimeEvolution(
            qml.Hamiltonian(w, [qml.X(0), qml.Z(0) @ qml.Z(1)]), 1, 2
        ),
        lambda w: qml.TrotterProduct(
            w[0] * qml.X(0) + qml.Z(0) @ qml.Z(1), w[1], check_hermitian=False
        ),
        lambda w: qml.evolve(qml.X(0) + qml.Y(0) @ qml.Z(1), w[1]),
    ],
)
def test_phases_and_roots_at_any_width(gate, wires, shots):
    @qml.qnode(qml.device("default.qubit", wires=wires))
    def node(x, w):
        spread(wires)
        gate(w)
        return qml.expval(qml.Y(0))

    compare(node, given=qml.set_shots(node, shots))


@pytest.mark.parametrize("wires", [3, 40])
@pytest.mark.parametrize("shots", [None, 100])
def test_the_check_finds_one_wrong_gate_anywhere(wires, shots):
    class Rough(qml.operation.Operation):
        """Its decomposition is its matrix only for small angles."""

        compute_matrix = staticmethod(qml.RX.compute_matrix)

        @staticmethod
        def compute_decomposition(angle, wires):
            return [qml.RX(np.clip(angle, -1, 1), wires)]

    @qml.qnode(qml.device("default.qubit"), shots=shots)
    def node(w):
        Rough(w, wires=wires - 1)
        spread(wires)
        return qml.expval(qml.Z(0))

    with pytest.raises(wq.UnsupportedError, match="differs from its source at Rough"):
        wq.from_pennylane(node, weights={"w": ()})


def entangled(x, w, wires=2):
    spread(wires)
    qml.RY(x[0] + w[0], 0)
    qml.CNOT([0, 1])
    return qml.expval(3 * qml.Z(1) + qml.X(0) @ qml.X(1) + 2 * qml.I(0)), qml.probs([1])


NOISE = qml.NoiseModel(
    {qml.noise.op_eq(qml.RY): qml.noise.partial_wires(qml.DepolarizingChannel, 0.2)}
)


@pytest.mark.parametrize("wires", [2, 7])
@pytest.mark.parametrize("shots", [None, 100])
def test_noise_on_the_device(wires, shots):
    device = qml.add_noise(qml.device("default.mixed", wires=wires), NOISE)
    node = qml.QNode(partial(entangled, wires=wires), device)
    compare(node, given=qml.set_shots(node, shots))


def test_readout_errors_of_a_device_and_of_a_noise_model():
    device = qml.device("default.mixed", wires=2)
    flips = qml.NoiseModel(
        {}, meas_map={qml.noise.meas_eq(qml.probs): qml.noise.partial_wires(qml.BitFlip, 0.1)}
    )
    net = compare(qml.add_noise(qml.QNode(entangled, device), flips))
    misread = qml.QNode(entangled, qml.device("default.mixed", wires=2, readout_prob=0.1), shots=10)
    point = ([0.9, 4.0], [[0.3, -0.6]])
    assert_close(wq.from_pennylane(misread, {"x": 2}, {"w": 2})(*point)[:, 1:], net(*point)[:, 1:])


def test_an_unknown_device_is_refused():
    class Drifting(qml.devices.DefaultQubit):
        pass

    with pytest.raises(wq.UnsupportedError, match=r"Drifting.*may add noise"):
        wq.from_pennylane(qml.QNode(entangled, Drifting()), {"x": 2}, {"w": 2})


@pytest.mark.parametrize("wires", [2, 12])
def test_postprocessing(wires):
    @qml.transform
    def processed(tape, function):
        return [tape], lambda results: function(*results[0])

    node = qml.QNode(partial(entangled, wires=wires), qml.device("default.qubit"))
    compare(qml.transforms.split_to_single_terms(node))
    compare(qml.transforms.split_non_commuting(node))
    compare(processed(node, lambda a, b: (b[::-1] - a, a + 1)))
    with pytest.raises(wq.UnsupportedError, match="linear function"):
        wq.from_pennylane(processed(node, lambda a, b: a * b), {"x": 2}, {"w": 2})
    with pytest.raises(wq.UnsupportedError, match="param_shift"):
        wq.from_pennylane(qml.gradients.param_shift(node), {"x": 2}, {"w": 2})


@pytest.mark.parametrize("labels", [(2, 1), (1, 0), ("b", "a")])
def test_probabilities_of_all_wires_keep_pennylanes_order(labels):
    @qml.qnode(qml.device("default.qubit"))
    def node(x, w):
        qml.RY(w[0], labels[0])
        qml.RY(w[1], labels[1])
        return qml.probs()

    compare(node, given=qml.set_shots(node, 100))


@pytest.mark.parametrize("embed", [qml.BasisEmbedding, qml.BasisState])
def test_rows_of_bits(embed):
    @qml.qnode(qml.device("default.qubit", wires=3))
    def node(x, w):
        embed(x, wires=range(3))
        qml.BasicEntanglerLayers(w.reshape(1, 3), range(3))
        return qml.probs([0, 2])

    for bits in ((0, 1, 1), (1, 0, 0)):
        compare(node, (0.3, 0.5, 0.7), bits)


def test_the_overlap_of_two_amplitude_encodings():
    @qml.qnode(qml.device("default.qubit", wires=2))
    def node(x, w):
        qml.AmplitudeEmbedding(x[:3], [0, 1], pad_with=0)
        qml.adjoint(qml.AmplitudeEmbedding(x[3:], [0, 1], normalize=True))
        return qml.probs([0, 1])

    compare(node, x=(0.3, -0.5, 0.8, 0.0, 0.0, -0.7, 0.2))


def test_a_wide_diagonal_matrix_as_the_observable():
    @qml.qnode(qml.device("default.qubit"))
    def node(x, w):
        spread(9)
        return qml.expval(qml.Hermitian(np.diag(np.eye(2**9)[5]), range(9)))

    compare(node)


def test_amplitudes_collected_in_a_list():
    @qml.qnode(qml.device("default.qubit", wires=2))
    def node(x, w):
        qml.StatePrep([np.cos(x[0]), 1j * np.sin(x[0])], [0])
        qml.AmplitudeEmbedding(qml.numpy.array([2.0, 1.0]) * x, [1], normalize=True)
        return qml.expval(qml.Y(0) + qml.X(1))

    compare(node)


def test_amplitudes_that_must_have_length_one():
    @qml.qnode(qml.device("default.qubit", wires=1))
    def node(x, w):
        qml.AmplitudeEmbedding(x, [0])
        return qml.expval(qml.X(0))

    net = compare(node, x=(0.6, -0.8))
    with pytest.raises(wq.InputError, match="not 1"):
        net([0, 0], [[1.0, 1.0]])


def test_measurements_in_mid_circuit_with_their_derivatives():
    def build(x, w):
        angles(x)
        qml.CRX(w[0], [0, 1])
        first = qml.measure(1, reset=True)
        second = qml.measure(2)
        qml.cond(first & ~second, qml.RY, qml.RX)(w[1], 0)
        qml.cond(first, qml.CRY)(w[2], [0, 1])

    assert check(build, 4, (3,), wires=None).num_qubits == 6


def test_pennylane_is_left_as_it_was():
    before = dict(vars(qml.StatePrep))

    def build(x, w):
        assert dict(vars(qml.StatePrep)) == before
        qml.AmplitudeEmbedding(x, WIRES, normalize=True)
        qml.RX(w[0], 0)

    check(build, 16, (1,))


@pytest.mark.parametrize("wires", [None, [2, 0]])
def test_a_qnode_that_returns_a_state_gives_it_and_the_sum_of_z(wires):
    def gates(x):
        qml.AngleEmbedding(x, range(3), rotation="Y")
        qml.CRX(0.7, [0, 2])

    def node_for(measure):
        return qml.QNode(lambda x: (gates(x), measure())[1], qml.device("default.qubit", wires=3))

    x = np.array([0.4, 1.3, -0.8])
    net = wq.from_pennylane(
        node_for(lambda: qml.density_matrix(wires) if wires else qml.state()), {"x": 3}
    )
    state = node_for(qml.state)(x).reshape(2, 2, 2).T.ravel()
    total = node_for(lambda: qml.expval(qml.sum(*map(qml.Z, wires or range(3)))))(x)
    assert abs(np.vdot(state, net.state([], [x])[0])) == pytest.approx(1)
    assert net([], [x]) == pytest.approx(total)
