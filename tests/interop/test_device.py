"""The PennyLane devices against PennyLane's own. test_random_qnodes.py has the random circuits."""

import copy
import pickle

import jax
import numpy as np
import pennylane as qml
import pytest
import torch
from pennylane import numpy as pnp
from scipy.sparse import csr_matrix

import wideqnn as wq
from wideqnn._interop.device import kinds
from wideqnn._interop.device.tensors import framework_of

W = np.random.default_rng(0).normal(size=(2, 3, 3))
X = np.random.default_rng(1).normal(size=(4, 3))
HAMILTONIAN = qml.Hamiltonian([0.4, -1.1, 0.7], [qml.X(0) @ qml.Y(1), qml.Z(1), qml.Identity(2)])


def classifier(w, x):
    qml.AngleEmbedding(x, range(3))
    qml.StronglyEntanglingLayers(w, range(3))
    return qml.expval(qml.Z(0) @ qml.X(2))


def measuring(measure):
    def circuit(w):
        qml.StronglyEntanglingLayers(w, range(3))
        return measure()

    return circuit


def assert_same(circuit, use, *, mixed=False, falls_back=False, wires=None, atol=1e-9, **options):
    """`use` gives the same results, shapes and types with a QNode on either device."""
    names = ("wideqnn.mixed", "default.mixed") if mixed else ("wideqnn.qubit", "default.qubit")
    ours, theirs = (qml.device(name, wires=wires, seed=1) for name in names)
    found, expected = (use(qml.QNode(circuit, device, **options)) for device in (ours, theirs))
    found, expected = (jax.tree.flatten(result) for result in (found, expected))
    assert found[1] == expected[1]
    for first, second in zip(found[0], expected[0], strict=True):
        assert framework_of(first) == framework_of(second)  # Autograd's tensors are NumPy's arrays.
        assert qml.math.get_dtype_name(first) == qml.math.get_dtype_name(second)
        first, second = qml.math.unwrap([first, second])
        assert np.shape(first) == np.shape(second)
        np.testing.assert_allclose(first, second, rtol=0, atol=atol)
    assert ours.tapes
    assert bool(ours.fallbacks) == falls_back, ours.last_fallback


def value_and_jacobian(node):
    w = pnp.array(W)
    return node(w), qml.jacobian(lambda w: qml.math.real((1 + 2j) * node(w)))(w)


FERMIONS = np.array([1, 1, 0, 0])
TEMPLATES = {
    qml.AngleEmbedding: lambda w: qml.AngleEmbedding(w[:3], range(4), "Z"),
    qml.IQPEmbedding: lambda w: qml.IQPEmbedding(w[:3], [2, 0, 1], pattern=[[0, 2], [1, 0]]),
    qml.QAOAEmbedding: lambda w: qml.QAOAEmbedding(w[:2], w[None, 2:8], range(3)),
    qml.BasicEntanglerLayers: lambda w: qml.BasicEntanglerLayers(w[None, :4], range(4)),
    qml.StronglyEntanglingLayers: lambda w: qml.StronglyEntanglingLayers(
        w.reshape(2, 3, 3), range(3)
    ),
    qml.SimplifiedTwoDesign: lambda w: qml.SimplifiedTwoDesign(
        w[:3], w[3:7].reshape(1, 2, 2), range(3)
    ),
    qml.RandomLayers: lambda w: qml.RandomLayers(w.reshape(3, 6), range(4)),
    qml.ArbitraryUnitary: lambda w: qml.ArbitraryUnitary(w[:15], [3, 1]),
    qml.ArbitraryStatePreparation: lambda w: qml.ArbitraryStatePreparation(w[:6], [0, 2]),
    qml.GateFabric: lambda w: qml.GateFabric(w[:2].reshape(1, 1, 2), range(4), FERMIONS, True),
    qml.ParticleConservingU1: lambda w: qml.ParticleConservingU1(
        w[:6].reshape(1, 3, 2), range(4), FERMIONS
    ),
    qml.ParticleConservingU2: lambda w: qml.ParticleConservingU2(w[None, :7], range(4), FERMIONS),
    qml.AllSinglesDoubles: lambda w: qml.AllSinglesDoubles(
        w[:2], range(4), FERMIONS, [[0, 2]], [[0, 1, 2, 3]]
    ),
    qml.UCCSD: lambda w: qml.UCCSD(w[:2], range(4), [[0, 1, 2]], [[[0, 1], [2, 3]]], FERMIONS),
    qml.kUpCCGSD: lambda w: qml.kUpCCGSD(w[None, :6], range(4), init_state=FERMIONS),
    qml.FermionicSingleExcitation: lambda w: qml.FermionicSingleExcitation(w[0], range(3)),
    qml.FermionicDoubleExcitation: lambda w: qml.FermionicDoubleExcitation(w[0], [0, 1], [2, 3]),
    qml.ApproxTimeEvolution: lambda w: qml.ApproxTimeEvolution(
        qml.Hamiltonian(w[:3], HAMILTONIAN.ops), w[3], 2
    ),
}


def test_every_whole_template_is_tested():
    assert set(TEMPLATES) == kinds._TEMPLATES


@pytest.mark.parametrize("template", TEMPLATES)
def test_a_template_gives_the_same_state(template):
    def circuit(w):
        qml.AngleEmbedding([0.3, 0.9, 1.4, 2.0], range(4), "Y")
        TEMPLATES[template](w)
        return qml.state()

    assert_same(circuit, lambda node: node(W.ravel()), wires=4)


MEASUREMENTS = {
    "state": qml.state,
    "all probabilities": qml.probs,
    "density matrix": lambda: qml.density_matrix([2, 0, 1]),
    "entropy": lambda: qml.vn_entropy([1], log_base=2),
    "mutual information": lambda: qml.mutual_info([2], [0]),
    "variance of a matrix": lambda: qml.var(
        qml.Hermitian(np.add.outer(*[np.arange(4.0)] * 2), [2, 0])
    ),
    "projector on a state": lambda: qml.expval(qml.Projector(np.array([0.6, 0.8j]), 1)),
    "sum with a matrix": lambda: qml.expval(qml.Hermitian(np.eye(8)[::-1], range(3)) + qml.Y(1)),
}


@pytest.mark.parametrize("name", MEASUREMENTS)
@pytest.mark.parametrize("mixed", [False, True])
def test_a_measurement_and_its_derivative(name, mixed):
    assert_same(measuring(MEASUREMENTS[name]), value_and_jacobian, mixed=mixed, wires=[2, 0, 1])


def test_a_sparse_hamiltonian():
    sparse = qml.SparseHamiltonian(csr_matrix(HAMILTONIAN.matrix()), [2, 0, 1])
    circuit = measuring(lambda: qml.expval(sparse))
    assert_same(circuit, lambda node: float(node(W)))


@pytest.mark.parametrize("wires", [[1, 0], [2, 0], ["b", "a"], [5, 3]])
def test_a_device_with_no_wires_orders_them_as_pennylane_does(wires):
    def circuit():
        qml.RY(0.4, wires[0])
        qml.CRX(1.3, wires)
        return qml.probs()

    assert_same(circuit, lambda node: node())


@pytest.mark.filterwarnings("ignore:Casting complex")  # in default.qubit's gradient
def test_the_length_of_a_start_state_is_differentiated():
    def circuit(state):
        qml.StatePrep(state, [1, 0])
        qml.RY(0.3, 0)
        return qml.expval(qml.X(0) + 0.5 * qml.Identity(1))

    assert_same(circuit, lambda node: qml.grad(node)(pnp.array([0.5, -0.5, 0.5, 0.5])))


@pytest.mark.filterwarnings("ignore:Casting complex")
def test_lists_of_live_numbers_and_live_exponents():
    def circuit(w):
        qml.AngleEmbedding([w[0, 0, 0], 0.2], range(2))
        qml.exp(qml.Y(0) @ qml.X(1), 1j * w[0, 0, 1])
        qml.TrotterProduct(qml.dot(w[1, 0, :2], [qml.X(0), qml.Z(0) @ qml.Y(1)]), w[1, 1, 1])
        qml.evolve(0.4 * qml.X(0) @ qml.Y(1), w[1, 2, 2])
        return qml.expval(qml.Z(0))

    assert_same(circuit, value_and_jacobian)


class SloppyGate(qml.operation.Operation):
    """Its decomposition leaves out a phase, and its matrix depends on more than its parameters."""

    num_wires = 1
    phase = 0.7

    def matrix(self, wire_order=None):
        return np.exp(1j * SloppyGate.phase) * qml.RY.compute_matrix(0.4)

    def decomposition(self):
        return [qml.RY(0.4, self.wires)]


def test_a_users_gate_is_taken_by_its_matrix_at_every_call(monkeypatch):
    def circuit():
        qml.H(0)
        qml.ctrl(SloppyGate(1), 0)
        return qml.expval(qml.Y(0))

    def use(node):
        results = []
        for phase in (0.7, 1.9):
            monkeypatch.setattr(SloppyGate, "phase", phase)
            results.append(float(node()))
        return results

    assert_same(circuit, use)


@pytest.mark.filterwarnings("ignore:Casting complex")
@pytest.mark.parametrize("method", ["backprop", "parameter-shift", "finite-diff"])
def test_what_is_trained_in_a_matrix_or_a_channel_goes_to_pennylane(method):
    def circuit(w):
        qml.QubitUnitary(qml.RY.compute_matrix(w[0, 0, 0]), 0)
        return qml.expval(qml.X(0))

    def noisy(w):
        qml.BitFlip(w[0, 0, 0] ** 2, 0)
        return qml.expval(qml.Z(0))

    options = {"diff_method": method, "falls_back": method != "finite-diff", "atol": 1e-6}
    assert_same(circuit, value_and_jacobian, **options)
    assert_same(noisy, value_and_jacobian, mixed=True, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"diff_method": "adjoint"},
        {"diff_method": "adjoint", "device_vjp": True},
        {"diff_method": "parameter-shift"},
        {"diff_method": "hadamard", "gradient_kwargs": {"aux_wire": 3}},
        {"diff_method": "finite-diff"},
        {"diff_method": qml.gradients.param_shift},
    ],
)
def test_any_named_method_in_pytorch(options):
    def use(node):
        w = torch.tensor(W[:1], requires_grad=True)
        value = node(w, torch.tensor(X[0]))
        return value.detach(), *torch.autograd.grad(value, w)

    assert_same(classifier, use, atol=1e-6, **options)


def test_higher_derivatives_in_autograd():
    def use(node):
        second = qml.jacobian(qml.grad(lambda x: node(W, x)))
        return qml.grad(lambda x: second(x)[0, 1])(pnp.array(X[0]))

    assert_same(classifier, use, atol=1e-7)


def test_gradients_by_plain_floats():
    def circuit(angle, factor):
        qml.RX(angle, 0)
        qml.Rot(0.2, factor, angle, 0)
        return qml.expval(qml.Hamiltonian([factor, 0.5], [qml.Z(0), qml.Y(0)]))

    assert_same(circuit, lambda node: qml.grad(node, argnums=[0, 1])(0.3, 0.4))
    fast, plain = (qml.QNode(circuit, qml.device("default.qubit")) for _ in range(2))
    fast = wq.accelerate(fast)
    for angle in (0.3, 0.5, 0.7):
        found, expected = (qml.grad(node, argnums=0)(angle, 0.4) for node in (fast, plain))
        np.testing.assert_allclose(found, expected, atol=1e-12)


def test_a_probability_of_zero_keeps_its_second_derivative():
    def circuit(angle):
        qml.RY(angle, 0)
        return qml.probs(0)

    assert_same(circuit, lambda node: qml.grad(qml.grad(lambda a: node(a)[1]))(pnp.array(0.0)))


def test_jit_vmap_and_a_hessian_in_jax():
    def use(node):
        with jax.enable_x64():
            hessians = jax.vmap(jax.hessian(node, 1), (None, 0))
            return np.asarray(jax.jit(hessians)(W[:1], X))

    assert_same(classifier, use, atol=1e-8)


def test_forward_mode_and_torch_func():
    node = qml.QNode(classifier, qml.device("wideqnn.qubit"))
    x = torch.tensor(X[0])
    expected = qml.grad(qml.QNode(classifier, qml.device("default.qubit")))(W, pnp.array(X[0]))
    np.testing.assert_allclose(torch.func.grad(lambda x: node(W, x))(x), expected, atol=1e-9)
    with torch.autograd.forward_ad.dual_level():
        value = node(W, torch.autograd.forward_ad.make_dual(x, torch.ones_like(x)))
        change = torch.autograd.forward_ad.unpack_dual(value).tangent
    np.testing.assert_allclose(change, expected.sum(), atol=1e-9)


@pytest.mark.parametrize("x", [X, X[0]])
def test_single_precision_tensors_give_pennylanes_types(x):
    def embedded(w, x):
        qml.AmplitudeEmbedding(x, range(3), pad_with=0.0)
        return qml.expval(qml.Z(0)), qml.probs(1)

    def use(node):
        return node(torch.tensor(W, dtype=torch.float32), torch.tensor(x, dtype=torch.float32))

    assert_same(classifier, use, atol=1e-6)
    assert_same(embedded, use, atol=1e-6)


SAMPLED = {
    "sums": lambda: (qml.expval(HAMILTONIAN), qml.expval(qml.Y(2))),
    "others": lambda: (qml.expval(HAMILTONIAN), qml.var(qml.H(1)), qml.probs([2, 0])),
    "matrix": lambda: qml.expval(qml.Hermitian(np.eye(4)[::-1], [2, 0])),
    "shadow": lambda: qml.shadow_expval(qml.X(0)),
}


@pytest.mark.parametrize("name", SAMPLED)
def test_shot_vectors_agree_in_distribution(name):
    assert_same(measuring(SAMPLED[name]), lambda node: node(W), shots=(8000, 9000), atol=0.1)


def test_samples_have_pennylanes_shapes_and_share_their_shots():
    def circuit(x):
        qml.RX(x, 0)
        qml.CNOT([0, 1])
        return qml.sample(), qml.sample(qml.Z(0)), qml.sample(qml.Z(1))

    assert_same(circuit, lambda node: node(X[:, 0]), shots=(1, 5), atol=2)
    bits, first, second = qml.QNode(circuit, qml.device("wideqnn.qubit", seed=0), shots=4000)(1.0)
    assert np.array_equal(first, second)
    assert np.array_equal(bits[:, 0], bits[:, 1])
    assert bits.mean() == pytest.approx(np.sin(0.5) ** 2, abs=0.03)


def test_counts_follow_the_seed():
    def counts(seed):
        device = qml.device("wideqnn.qubit", seed=seed)
        return qml.QNode(measuring(qml.counts), device, shots=200)(W)

    assert counts(1) == counts(1) != counts(2)
    assert sum(counts(1).values()) == 200


def test_mid_circuit_measurements_with_shots_need_no_spare_wires():
    def circuit():
        qml.RY(1.0, "a")
        bit = qml.measure("a", reset=True)
        qml.cond(bit, qml.X)("b")
        return qml.sample(bit), qml.sample(wires=["a", "b"])

    bit, bits = qml.QNode(circuit, qml.device("wideqnn.qubit", ["a", "b"], seed=0), shots=4000)()
    assert np.array_equal(bits, np.stack([0 * bit, bit], axis=1))
    assert bit.mean() == pytest.approx(np.sin(0.5) ** 2, abs=0.03)
    assert_same(circuit, lambda node: node(), shots=3, atol=1)


def test_readout_errors_spare_the_state():
    @qml.qnode(qml.device("wideqnn.mixed", readout_prob=0.1))
    def node():
        qml.H(0)
        return qml.expval(qml.X(0) @ qml.Z(1) + qml.Z(1)), qml.probs(1), qml.purity(0)

    mean, chances, purity = node()
    np.testing.assert_allclose([mean, *chances, purity], [0.8**2 + 0.8, 0.9, 0.1, 1])


def test_the_tracker_counts_shifted_circuits_and_snapshots_are_taken():
    def use(node):
        with qml.Tracker(node.device) as tracker:
            qml.grad(node)(pnp.array(W[:1]), X[0])
        return [tracker.totals[name] for name in ("executions", "batches")]

    def circuit():
        qml.RX(0.3, 0)
        qml.Snapshot("turned")
        return qml.probs(0)

    assert_same(classifier, use, diff_method="parameter-shift")
    assert_same(circuit, lambda node: qml.snapshots(node)(), falls_back=True)


def test_a_thousand_qubits_train_in_pytorch():
    @qml.qnode(qml.device("wideqnn.qubit", wires=1000))
    def node(inputs, w):
        qml.AngleEmbedding(inputs, range(1000))
        qml.SimplifiedTwoDesign(w[0, 0, :1].repeat(1000), w, range(1000))
        return qml.expval(qml.Z(500))

    torch.manual_seed(0)
    layer = qml.qnn.TorchLayer(node, {"w": (2, 999, 2)})
    optimizer = torch.optim.Adam(layer.parameters(), 0.1)
    inputs = 0.1 * torch.rand(4, 1000)
    losses = []
    for _ in range(8):
        optimizer.zero_grad()
        loss = (layer(inputs) - 1).pow(2).mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < 0.5 * losses[0]


def test_errors_name_their_cause():
    with pytest.raises(qml.exceptions.WireError, match="not found on the device"):
        qml.QNode(classifier, qml.device("wideqnn.qubit", wires=2))(W, X)
    with pytest.raises(wq.TooCostlyError, match="100 qubits"):
        qml.QNode(measuring(qml.state), qml.device("wideqnn.qubit", wires=100))(W)
    with pytest.raises(wq.InputError, match="readout_prob"):
        qml.device("wideqnn.mixed", readout_prob=2)
    with pytest.raises(wq.InputError, match="cuda"):
        qml.device("wideqnn.qubit", device="gpu")


def test_a_used_device_can_be_copied():
    device = qml.device("wideqnn.qubit")
    expected = qml.QNode(classifier, device)(W, X)
    for other in (copy.deepcopy(device), pickle.loads(pickle.dumps(device))):
        np.testing.assert_allclose(qml.QNode(classifier, other)(W, X), expected)
