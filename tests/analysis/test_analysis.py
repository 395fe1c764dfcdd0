"""Quantum kernels and the standard measures, against PennyLane, closed forms and published values."""

import math
import pickle

import numpy as np
import pennylane as qml
import pytest
from matplotlib.figure import Figure
from scipy.linalg import sqrtm

import wideqnn as wq
from tests.helpers.reference import assert_close, differentiate, random_case
from wideqnn import analysis

RNG = np.random.default_rng(0)
X, X2 = RNG.uniform(-1, 1, (2, 5, 2))
THETA, LABELS = np.array([0.4, -0.9, 1.3]), np.array([1, -1, -1, 1, 1])


def embedding(x, w):
    qml.RY(x[0] + w[0], 0)
    qml.RX(2 * x[1], 1)
    qml.Hadamard(2)
    qml.CRY(w[1], [0, 2])
    qml.IsingXX(w[2] * x[0], [1, 2])
    qml.RZ(x[1], 2)
    qml.RY(w[0], 1)


def node(measure):
    @qml.qnode(qml.device("default.qubit", wires=4))
    def run(x, w):
        embedding(x, w)
        return measure()

    return run


NET = wq.from_pennylane(node(lambda: qml.expval(qml.Z(0))), {"x": 2}, {"w": 3})


def chain(qubits):
    circuit, each = wq.Circuit(qubits, 2, 3), np.arange(qubits)
    for layer in range(2):
        circuit.ry(circuit.inputs[each % 2] / 2 + circuit.weights[layer], each)
        circuit.rzz(circuit.weights[2] * circuit.inputs[layer], each[:-1], each[1:])
    return circuit


def test_both_kernels_match_pennylanes_states():
    states = [[node(qml.state)(x, THETA) for x in rows] for rows in (X, X2)]
    fidelities = np.abs(np.conj(states[0]) @ np.transpose(states[1])) ** 2
    assert_close(wq.fidelity_kernel(NET, X, X2, THETA), fidelities)
    assert_close(wq.fidelity_kernel(NET, X, theta=THETA), wq.fidelity_kernel(NET, X, X, THETA))
    left, right = (
        np.array([[qml.math.reduce_statevector(s, [q]) for q in range(4)] for s in side])
        for side in states
    )
    distances = np.square(np.abs(left[:, None] - right)).sum(axis=(2, 3, 4))
    assert_close(wq.projected_kernel(NET, X, X2, THETA, 0.7), np.exp(-0.7 * distances))
    default = wq.projected_kernel(NET, X, theta=THETA)
    assert np.log(default).mean() == pytest.approx(-2)
    assert_close(wq.projected_kernel(NET, X[:2], X, THETA), default[:2])


@pytest.mark.parametrize("by_pairs", [False, True])
def test_a_wide_fidelity_kernel_equals_that_of_its_states(by_pairs, monkeypatch):
    monkeypatch.setattr("wideqnn._analysis.overlaps._COST_PER_PRODUCT", 6e9 * by_pairs)
    net = wq.Network(chain(15))
    states = net.state(THETA, X[:3])
    expected = np.abs(states.conj() @ states.T) ** 2
    assert_close(wq.fidelity_kernel(net, X[:3], theta=THETA), expected)
    assert_close(wq.fidelity_kernel(net, X[:2], X[:3], THETA), expected[:2])


def test_many_large_states_give_their_plain_overlaps():
    net, rows = wq.Network(chain(11)), np.random.default_rng(1).normal(size=(70, 2))
    states = net.state(THETA, rows)
    expected = np.abs(states.conj() @ states.T) ** 2
    assert_close(wq.fidelity_kernel(net, rows, theta=THETA), expected)
    assert_close(wq.fidelity_kernel(net, rows[:9], rows, THETA), expected[:9])


def test_a_network_that_is_used_again_gives_what_its_circuit_does():
    circuit = wq.circuits.brickwork(5, 2, 2)
    net, theta = wq.Network(circuit, norm=3.0), np.arange(10.0)
    for options in ({"qubits": [0]}, {"qubits": [1, 2]}, {"qubits": [1, 2], "outcomes": "parity"}):
        expected = analysis.fisher_information(circuit, theta, X, **options)
        assert_close(analysis.fisher_information(net, theta, X, **options), expected)


def test_all_bits_of_a_wide_circuit_are_refused_with_the_remedy():
    with pytest.raises(wq.TooCostlyError, match="parity"):
        analysis.fisher_information(chain(40), THETA, X)


def test_kernels_in_blocks_and_from_shots():
    rows = RNG.normal(size=(40, 2))
    exact = wq.fidelity_kernel(chain(10), rows, theta=THETA)
    small = wq.Network(chain(10), budget=wq.Budget(memory=1e6))
    assert_close(wq.fidelity_kernel(small, rows, theta=THETA), exact)
    measured = wq.fidelity_kernel(chain(10), rows, theta=THETA, shots=50, seed=0)
    assert np.array_equal(measured, measured.T)
    assert np.square(measured - exact).sum() == pytest.approx(
        (exact - exact**2).sum() / 50, rel=0.25
    )
    rough, fine, exact = (
        wq.projected_kernel(NET, X, X2, THETA, 1.0, shots=shots, seed=0)
        for shots in (10, 10**8, None)
    )
    assert np.abs(fine - exact).max() < 1e-3 < np.abs(rough - exact).max()


@pytest.mark.parametrize(
    ("circuit", "options"),
    [
        (NET, {}),
        (chain(16), {"centered": True}),
        (NET, {"kernel": "projected", "gamma": 0.6}),
        (chain(30), {"kernel": "projected", "centered": True}),
    ],
)
def test_the_alignments_gradient(circuit, options):
    def alignment(theta, _):
        return analysis.alignment_and_gradient(circuit, X[:3], LABELS[:3], theta, **options)[0]

    gradient = analysis.alignment_and_gradient(circuit, X[:3], LABELS[:3], THETA, **options)[1]
    steps = 1e-5 * np.eye(3)
    assert_close(
        gradient, [(alignment(THETA + s, 0) - alignment(THETA - s, 0)) / 2e-5 for s in steps], 1e-7
    )


def test_alignment_and_geometric_difference():
    kernel = wq.fidelity_kernel(NET, X, theta=THETA)
    expected = qml.kernels.target_alignment(
        range(5), LABELS, lambda i, j: kernel[i, j], rescale_class_labels=False
    )
    for labels in (LABELS, LABELS > 0, (LABELS > 0) * 1, np.where(LABELS > 0, "a", "b")):
        assert analysis.kernel_alignment(kernel, labels) == pytest.approx(expected)
    classical = np.exp(-np.square(X[:, None] - X).sum(axis=2))
    for ridge in (0.0, 0.1):
        half = sqrtm(kernel) @ sqrtm(classical) @ np.linalg.inv(classical + ridge * np.eye(5))
        found = analysis.geometric_difference(3 * classical, kernel, ridge)
        assert found == pytest.approx(np.linalg.norm(half, 2))
    assert analysis.geometric_difference(X @ X.T, kernel) == math.inf
    assert analysis.geometric_difference(X @ X.T, X @ X.T) == pytest.approx(1)


@pytest.mark.parametrize("centered", [False, True])
def test_the_alignment_with_three_classes(centered):
    kernel = wq.fidelity_kernel(NET, X, theta=THETA)
    labels = np.array(list("abcab"))
    target = np.where(labels[:, None] == labels, 1, -0.5)
    centring = np.eye(5) - centered / 5
    first, second = (centring @ matrix @ centring for matrix in (kernel, target))
    expected = np.vdot(first, second) / np.linalg.norm(first) / np.linalg.norm(second)
    for given in (labels, target):
        assert analysis.kernel_alignment(kernel, given, centered=centered) == pytest.approx(
            expected
        )


def test_quantum_fisher_information_matches_pennylane():
    weights = qml.numpy.array(THETA)
    inputs = qml.numpy.array(X[:2], requires_grad=False)
    metrics = [
        qml.adjoint_metric_tensor(node(lambda: qml.expval(qml.Z(0))))(x, weights) for x in inputs
    ]
    assert_close(
        analysis.quantum_fisher_information(NET, THETA, X[:2]), 4 * np.mean(metrics, axis=0)
    )


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("way", ["all", "one qubit", "parity"])
def test_classical_fisher_information_matches_its_definition(seed, way):
    net = random_case(seed, noisy=False, most_qubits=4).network()
    states = np.arange(2**net.num_qubits)
    outcome = {"all": states, "one qubit": states & 1, "parity": np.bitwise_count(states) & 1}[way]

    def probabilities(theta, rows):
        return np.abs(net.state(theta, rows)) ** 2 @ (outcome[:, None] == np.unique(outcome))

    p, slopes = probabilities(THETA, X), differentiate(probabilities, THETA, X, 2.0**-9)
    scores = slopes[p > 1e-14] / np.sqrt(p[p > 1e-14])[:, None]
    options = {"all": {}, "one qubit": {"qubits": [0]}, "parity": {"outcomes": "parity"}}[way]
    assert_close(analysis.fisher_information(net, THETA, X, **options), scores.T @ scores / 5, 1e-7)


def test_the_effective_dimension_of_independent_qubits():
    """Three of the four weights have the information 1 everywhere, and the last has none."""
    circuit = wq.Circuit(3, weights=4)
    circuit.ry(circuit.weights[:3], range(3))
    circuit.rz(circuit.weights[3], 0)
    kappa = 0.5e6 / (2 * math.pi * math.log(1e6))
    found = analysis.effective_dimension(circuit, None, 1e6, gamma=0.5, samples=5)
    assert found == pytest.approx(3 * math.log(1 + 4 / 3 * kappa) / math.log(kappa))
    assert pickle.loads(pickle.dumps(found)).stderr == found.stderr < 1e-6


def sims_circuit(number):
    """One layer of circuits 1, 2, 6 and 9 of Sim et al., on four qubits."""
    circuit = wq.Circuit(4, weights={1: 8, 2: 8, 6: 28, 9: 4}[number])
    weights, each = circuit.weights, range(4)
    if number == 9:
        circuit.h(each)
        circuit.cz([2, 1, 0], [3, 2, 1])
    circuit.rx(weights[:4], each)
    if number != 9:
        circuit.rz(weights[4:8], each)
    if number == 2:
        circuit.cx([3, 2, 1], [2, 1, 0])
    if number == 6:
        pairs = [(a, b) for a in each[::-1] for b in each[::-1] if a != b]
        circuit.crx(weights[8:20], *np.transpose(pairs))
        circuit.rx(weights[20:24], each)
        circuit.rz(weights[24:], each)
    return wq.Network(circuit, init=wq.Uniform(0, 2 * np.pi))


def test_the_order_of_sims_circuits():
    expr = {number: analysis.expressibility(sims_circuit(number)) for number in (9, 1, 2, 6)}
    ent = {number: analysis.entangling_capability(sims_circuit(number)) for number in expr}
    assert expr[9] > expr[1] + 0.2 > expr[2] + 0.1 > expr[6] + 0.3
    assert ent[1] < 1e-12 < ent[2] < ent[6] < ent[9] == pytest.approx(1)
    idle = wq.Circuit(1)
    assert analysis.expressibility(idle, samples=10) == pytest.approx(math.log(75))


def test_sampled_measures_know_their_errors():
    circuit = wq.Circuit(2, weights=1)
    circuit.ry(circuit.weights[0], 0)
    circuit.cx(0, 1)
    edges = np.linspace(0, 1, 11)
    shares, haar = np.diff(np.arcsin(np.sqrt(edges))) * 2 / np.pi, -np.diff((1 - edges) ** 3)
    for call, exact in [
        (lambda s: analysis.entangling_capability(circuit, samples=200, seed=s), 0.5),
        (
            lambda s: analysis.expressibility(circuit, bins=10, seed=s),
            shares @ np.log(shares / haar),
        ),
    ]:
        scores = [(found - exact) / found.stderr for found in map(call, range(30))]
        assert 0.6 < np.sqrt(np.mean(np.square(scores))) < 1.4


def test_the_fourier_spectrum_matches_pennylane():
    def function(x):
        return node(lambda: qml.expval(qml.Z(1) @ qml.X(2)))([0.3, x[0]], THETA)

    net = wq.Network(NET.circuit, {"Z1 X2": 1.0})
    spectrum = analysis.fourier_spectrum(net, THETA, feature=1, x=[0.3, 9.0])
    assert spectrum.frequencies.tolist() == [0, 1, 2, 3]
    assert_close(spectrum.coefficients, qml.fourier.coefficients(function, 1, 3)[:4])


def test_a_wide_networks_spectrum_rebuilds_it():
    circuit = wq.circuits.brickwork(60, 2, 1)
    circuit.ry(1.5 * circuit.inputs[0], 0)
    net = wq.Network(circuit.with_noise(depolarize=0.01))
    spectrum = analysis.fourier_spectrum(net, samples=3)
    assert spectrum.frequencies[1] == 0.5
    waves = np.exp(1j * np.outer(spectrum.frequencies, X[:, 0]))
    rebuilt = 2 * (spectrum.coefficients @ waves).real - spectrum.coefficients[:, :1].real
    assert_close(rebuilt, net(net.init(0, size=3), X[:, :1]))


def with_angle(angle):
    circuit = wq.Circuit(1, 1, 1)
    circuit.rx(circuit.inputs[0] + circuit.weights[0], 0)
    circuit.ry(angle(circuit.inputs[0], circuit.weights[0]), 0)
    return wq.Network(circuit, init=wq.Normal(0, 1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: wq.fidelity_kernel(NET, X), "theta is missing"),
        (lambda: wq.fidelity_kernel(NET.with_noise(depolarize=0.1), X, theta=THETA), "pure states"),
        (lambda: wq.projected_kernel("circuit", X), "wq.Circuit"),
        (lambda: analysis.kernel_alignment(np.ones((5, 5)), LABELS, centered=True), "constant"),
        (lambda: analysis.fisher_information(chain(40), THETA, X), "40 qubits"),
        (lambda: analysis.effective_dimension(chain(2), X, 10), "too small"),
        (lambda: analysis.fourier_spectrum(with_angle(lambda x, w: x**2)), "linearly"),
        (lambda: analysis.fourier_spectrum(with_angle(lambda x, w: np.arccos(x))), "linearly"),
        (lambda: analysis.fourier_spectrum(with_angle(lambda x, w: w * x)), "Give theta"),
        (lambda: analysis.fourier_spectrum(with_angle(lambda x, w: np.pi * x)), "no period"),
        (lambda: analysis.fourier_spectrum(NET, THETA, feature="age"), "do not include"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(wq.InputError, match=message):
        call()


def test_the_plots_show_the_measures(tmp_path):
    figure = Figure(figsize=(15, 8), layout="constrained")
    axes, circuit = figure.subplots(2, 3).ravel(), wq.circuits.brickwork(3, 2, 2)
    noisy = NET.circuit.with_noise(depolarize=0.1, after="cry")
    noisy.ccx(0, 3, 1)
    noisy.swap(2, 3)
    labels = [text.get_text() for text in wq.plots.circuit(noisy, axes[0]).texts]
    assert [labels.count(label) for label in ("RY", "~", "X", "SWAP")] == [3, 2, 1, 2]
    shares = wq.plots.expressibility(circuit, X[0], axes[1], samples=200).patches
    assert [patch.get_data().values.sum() for patch in shares] == pytest.approx([1, 1])
    assert wq.plots.fisher_spectrum(np.diag([1, 2, 0]), axes[2]).get_title() == "Rank 2 of 3"
    curve = wq.plots.effective_dimension(circuit, X, axes[3], samples=4).lines[0]
    assert_close(6 * curve.get_ydata()[6], analysis.effective_dimension(circuit, X, samples=4))
    spectrum = analysis.fourier_spectrum(circuit)
    assert (
        wq.plots.fourier_spectrum(spectrum, axes[4]).lines[0].get_ydata()[-1] == spectrum.power[-1]
    )
    trend = wq.gradient_trend(lambda size: wq.Network(wq.circuits.brickwork(size, 2, 0)), [4, 6])
    assert_close(wq.plots.gradient_trend(trend, axes[5]).lines[0].get_ydata(), trend["variance"])
    figure.savefig(tmp_path / "plots.png", dpi=60)
    assert "32 of 1,000 qubits" in wq.circuits.brickwork(1000).draw(Figure().subplots()).get_title()
