"""`wq.accelerate` on QNodes, against the QNodes themselves on PennyLane's simulators."""

import copy
import dataclasses
import pickle
import random
import time
from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest
import torch

import wideqnn as wq

DEVICE = qml.device("default.qubit", wires=3)
RNG = np.random.default_rng(0)
GLOBAL = {"layers": 1}
global_angle = 0.3


def layered(inputs, weights):
    qml.AngleEmbedding(inputs, range(3))
    qml.BasicEntanglerLayers(weights, range(3))
    return [qml.expval(qml.Z(wire)) for wire in range(3)]


def assert_same(found, expected, tolerance=1e-9):
    (ours, our_tree), (theirs, their_tree) = map(qml.pytrees.flatten, (found, expected))
    assert our_tree == their_tree
    for first, second in zip(ours, theirs, strict=True):
        assert first.shape == second.shape
        assert qml.math.get_interface(first) == qml.math.get_interface(second)
        np.testing.assert_allclose(*qml.math.unwrap([first, second]), atol=tolerance)


class Pair:
    """Calling it calls a QNode and its stand-in, and checks that they agree."""

    def __init__(self, function, device=DEVICE, **options):
        self.slow = (
            function if isinstance(function, qml.QNode) else qml.QNode(function, device, **options)
        )
        self.fast = wq.accelerate(self.slow)

    def __call__(self, *args, **kwargs):
        for _ in range(2):
            before = getattr(self.fast.device, "tapes", 0)
            assert_same(self.fast(*args, **kwargs), self.slow(*args, **kwargs), 1e-6)
        self.was_replayed = getattr(self.fast.device, "tapes", 0) == before
        return self.fast.why_not_traced

    def traced(self, *args, **kwargs):
        assert self(*args, **kwargs) is None
        assert self.was_replayed


def test_it_is_traced_once_for_each_shape_and_setting():
    calls = []
    counts = SimpleNamespace(calls=0)

    def circuit(x, w, layers=1):
        calls.append(layers)
        counts.calls += 1
        for _ in range(layers):
            qml.AngleEmbedding(x, range(3))
            qml.CRY(w, [0, 1])
        return qml.expval(qml.Z(1))

    slow = qml.QNode(circuit, DEVICE)
    fast = wq.accelerate(slow)
    cases = [(shape, layers) for shape in (3, (4, 3)) for layers in (1, 2)] * 3
    given = [(RNG.normal(size=shape), float(RNG.normal()), layers) for shape, layers in cases]
    found = [fast(*arguments) for arguments in given]
    assert calls == [1, 2, 1, 2]
    assert counts.calls == 4
    assert_same(found, [slow(*arguments) for arguments in given])
    assert isinstance(fast, qml.QNode)
    assert slow.device is DEVICE


def test_autograd_to_the_second_order():
    pair = Pair(layered)
    x = qml.numpy.array(RNG.normal(size=(2, 3)))
    w = qml.numpy.array(RNG.normal(size=(1, 3)))

    def derivatives(node):
        gradient = qml.grad(lambda x, w: qml.numpy.sum(node(x, w)[1] ** 2), argnums=1)
        return gradient(x, w), qml.jacobian(gradient)(x, w)

    expected = derivatives(pair.slow)
    for _ in range(2):
        assert_same(derivatives(pair.fast), expected, 1e-7)
    assert pair.fast.why_not_traced is None
    pair.traced(x, w)


def test_jax_with_jit_vmap_and_a_closure():
    def loss(wrap, params, X):
        def circuit(x):
            qml.AngleEmbedding(jnp.tanh(x) * params["scale"], range(3))
            qml.CRX(params["angle"], [0, 2])
            return {"z": qml.expval(qml.Z(2)), "p": qml.probs([0, 2])}

        nodes.append(wrap(qml.QNode(circuit, DEVICE)))
        first, second = (jax.vmap(nodes[-1])(rows) for rows in (X, 2 * X))
        return (first["z"] + second["z"] * second["p"][:, 1]).sum()

    nodes = []
    with jax.enable_x64(True):
        params = {"scale": jnp.array([0.3, 1.0, 2.0]), "angle": jnp.array(0.7)}
        X = jnp.array(RNG.normal(size=(4, 3)))
        expected, found = (
            jax.jit(jax.grad(partial(loss, wrap)))(params, X) for wrap in (copy.copy, wq.accelerate)
        )
    assert nodes[-1].why_not_traced is None
    assert nodes[-1].device.tapes == 1
    assert_same(found, expected)


class Hybrid(torch.nn.Module):
    """Its QNode reads a parameter, a submodule, a buffer and a flag from the module."""

    def __init__(self):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.rand(3))
        self.inner = torch.nn.Linear(3, 3)
        self.register_buffer("shift", torch.zeros(3))
        self.history = []
        self.layer = qml.qnn.TorchLayer(qml.QNode(self.circuit, DEVICE), {"weights": (1, 3)})

    def circuit(self, inputs, weights):
        if not self.training:
            qml.X(0)
        return layered(self.inner(inputs * self.scale) + self.shift, weights)

    def forward(self, x):
        self.history.append(len(x))
        return self.layer(x)


def test_a_modules_tensors_stay_live_under_an_existing_optimiser():
    torch.manual_seed(0)
    slow = Hybrid()
    fast = copy.deepcopy(slow)
    optimisers = [torch.optim.Adam(model.parameters(), 0.1) for model in (slow, fast)]
    fast.layer = wq.accelerate(fast.layer)
    assert list(fast.state_dict()) == list(slow.state_dict())
    for step in range(8):
        X = torch.randn(3 + step % 2, 3)
        for model, optimiser in zip((slow, fast), optimisers, strict=True):
            model.train(step != 5)
            model.shift += 0.1 * (step > 2)
            optimiser.zero_grad()
            model(X).square().sum().backward()
            optimiser.step()
        assert fast.layer.why_not_traced is None
    assert fast.layer.qnode.device.tapes < 8
    assert_same(dict(fast.state_dict()), dict(slow.state_dict()), 1e-4)
    for clone in (copy.deepcopy(fast), pickle.loads(pickle.dumps(fast))):
        state = Hybrid().state_dict()
        for model in (clone, slow):
            model.load_state_dict(state)
        for _ in range(2):
            assert_same(clone(X), slow(X), 1e-5)
        assert clone.layer.why_not_traced is None
        assert not torch.allclose(clone(X), fast(X))


def test_a_layer_keeps_its_shapes_types_and_parameters():
    slow = qml.qnn.TorchLayer(qml.QNode(layered, DEVICE), {"weights": (2, 3)})
    fast = wq.accelerate(slow)
    assert fast.weights is slow.weights
    assert isinstance(fast, qml.qnn.TorchLayer)
    for shape in [(3,), (1, 3), (2, 3), (3, 3), (2, 4, 3)] * 2:
        x = torch.randn(shape, requires_grad=True)
        results = [layer(x) for layer in (fast, slow)]
        gradients = [torch.autograd.grad(y.cos().sum(), [x, slow.weights]) for y in results]
        assert_same(*zip(results, gradients, strict=True), 1e-5)
        assert results[0].dtype == results[1].dtype
        assert fast.why_not_traced is None


def test_results_have_lightnings_type():
    pair = Pair(layered, qml.device("lightning.qubit", wires=3))
    x, w = torch.ones(3), torch.ones(1, 3, requires_grad=True)
    for _ in range(2):
        assert pair.fast(x, w)[0].dtype == pair.slow(x, w)[0].dtype


def test_kinks_at_zero_have_pytorchs_slopes():
    def circuit(w):
        qml.RX(1 + torch.relu(w[0]) + torch.nn.functional.leaky_relu(w[1], 0.2), 0)
        return qml.expval(qml.Z(0))

    pair = Pair(circuit)
    w = torch.zeros(2, dtype=torch.float64, requires_grad=True)
    pair.traced(w)
    assert_same(*(torch.autograd.grad(node(w), w) for node in (pair.fast, pair.slow)))


@dataclasses.dataclass
class Settings:
    angle: float = 0.1
    wires: list = dataclasses.field(default_factory=lambda: [0, 1])
    factor = 1.0

    @property
    def scaled(self):
        return self.angle * self.factor


class Turn(qml.operation.Operation):
    num_wires = 1

    @staticmethod
    def compute_decomposition(wires):
        return [qml.RX(global_angle, wires)]


def test_nothing_that_it_reads_goes_stale(monkeypatch):
    settings = Settings()
    array = np.array([0.2, 0.4])
    coefficients = np.array([1.0, 2.0])
    observable = qml.Hamiltonian(coefficients, [qml.Z(0), qml.Y(1)])
    gate = qml.RY

    def block(x, turn=0.5):
        for _ in range(GLOBAL["layers"]):
            gate(x * array[0] + turn, 0)

    def circuit(x):
        qml.adjoint(block)(x)
        qml.RX(0.5, 0)
        qml.CRX(settings.scaled, settings.wires)
        Turn(1)
        return qml.expval(observable)

    changes = [
        partial(monkeypatch.setitem, GLOBAL, "layers", 2),
        partial(monkeypatch.setitem, globals(), "global_angle", 0.9),
        partial(monkeypatch.setattr, Settings, "factor", 3.0),
        partial(setattr, settings, "angle", 0.7),
        partial(setattr, block, "__defaults__", (1.5,)),
        partial(array.fill, 1.1),
        partial(coefficients.fill, 0.5),
        settings.wires.reverse,
    ]
    for change in changes:
        # A stand-in is patient after a few traces, so each change meets a new one that has a trace.
        pair = Pair(circuit)
        pair.traced(0.8)
        change()
        pair.traced(0.8)
    gate = qml.RX
    pair.traced(0.8)


def test_a_number_that_changes_becomes_live():
    def circuit(x):
        qml.RX(x * temperature, 0)
        return qml.expval(qml.Z(0))

    pair = Pair(circuit)
    for temperature in np.linspace(1, 2, 12):  # noqa: B007
        pair.traced(0.4)
    assert pair.fast.device.tapes == 2


def test_a_number_whose_value_is_needed_is_fixed():
    def circuit(w, rate):
        qml.RX(w[0], 0)
        qml.DepolarizingChannel(rate, 0)
        return qml.expval(qml.Z(0))

    pair = Pair(circuit, qml.device("default.mixed", wires=1))
    for rate in (0.1, 0.3, 0.1):
        pair.traced(RNG.normal(size=1), rate)


def test_a_transform_reads_the_present_noise():
    def add_flip(op, **_):
        qml.BitFlip(rates[0], op.wires)

    rates = [0.1]
    model = qml.NoiseModel({qml.noise.op_eq(qml.RX): add_flip})
    node = qml.QNode(layered, qml.device("default.mixed", wires=3))
    pair = Pair(qml.add_noise(qml.decompose(node, gate_set={"RX", "CNOT"}), model))
    for rates[0] in (0.1, 0.3):
        pair.traced(np.ones(3), np.ones((1, 3)))


_BATCHES = {
    "by columns": (lambda X: X.T[0] * X.T[1], True),
    "centred": (lambda X: X[:, 0] - X[:, 0].mean(), False),
    "reversed": (lambda X: X[::-1, 0], False),
    "by its length": (lambda X: X[:, 0] / len(X), False),
    "by its place": (lambda X: X[:, 0] * np.arange(len(X)), False),
    "only when large": (lambda X: X[:, 0] / np.maximum(X.max(), 100), False),
    "only when long": (lambda X: X[:, 0] + (len(X) > 3), False),
}


@pytest.mark.parametrize("name", _BATCHES)
def test_rows_that_meet_are_not_traced_apart(name):
    angles, is_traced = _BATCHES[name]

    def circuit(X):
        qml.RX(angles(X), 0)
        return qml.expval(qml.Y(0))

    pair = Pair(circuit)
    for X in (np.zeros((2, 2)), RNG.normal(size=(2, 2)), np.zeros((5, 2))):
        pair(X)
    assert (pair(300 * RNG.normal(size=(5, 2))) is None) == is_traced


def test_the_batch_may_lie_on_any_axis_of_several_arrays():
    stored = RNG.normal(size=(2, 4))

    def circuit(w, times=None):
        qml.RX(stored[0] * w[3], 0)
        qml.CRY(stored[1] if times is None else times, [0, 1])
        return qml.probs([1, 0])

    pair = Pair(circuit)
    pair.traced(RNG.normal(size=4))
    pair.traced(RNG.normal(size=4), RNG.normal(size=4))


_GENERATOR = np.random.default_rng(0)
_SEEN = []
_UNTRACEABLE = {
    "random.random": lambda x: x + (random.random() > 2),
    "It draws random": lambda x: x + (np.random.rand() > 2),  # noqa: NPY002
    "It draws": lambda x: x + (np.random.default_rng().random() > 2),
    "draws random": lambda x: x + (torch.rand(1).item() > 2),
    "Generator": lambda x: x + (_GENERATOR.random() > 2),
    "time": lambda x: x + (time.time() < 0),
    "stores": lambda x: _SEEN.append(x) or x,
    "print": lambda x: print(end="") or x,
    "branches": lambda x: x if x > 0 else -x,
}


@pytest.mark.parametrize("reason", _UNTRACEABLE)
def test_what_may_change_runs_on_the_device(reason):
    angle = _UNTRACEABLE[reason]

    def circuit(x):
        qml.RX(angle(x), 0)
        return qml.expval(qml.Y(0))

    pair = Pair(circuit)
    why = pair(torch.tensor(0.3, requires_grad=True))
    assert not pair.was_replayed
    assert reason in why


def test_a_counter_that_is_read_keeps_counting():
    state = {"step": 0}

    def circuit(x):
        state["step"] += 1
        qml.RX(x * (state["step"] > 20), 0)
        return qml.expval(qml.Z(0))

    fast = wq.accelerate(qml.QNode(circuit, DEVICE))
    found = [fast(np.pi) for _ in range(22)]
    np.testing.assert_allclose(found, [1] * 20 + [-1] * 2)


def test_a_seeded_script_draws_the_same_numbers():
    def circuit(x):
        qml.RX(torch.nn.functional.dropout(x, 0.5), 0)
        return qml.expval(qml.Z(0))

    results = []
    for node in (slow := qml.QNode(circuit, DEVICE), wq.accelerate(slow)):
        torch.manual_seed(0)
        results.append([node(torch.ones(6)) for _ in range(3)])
    assert_same(*results, 1e-6)


def test_a_stopped_gradient_of_the_inputs_stays_stopped():
    def circuit(x):
        qml.RX(x + qml.math.detach(x), 0)
        return qml.expval(qml.Z(0))

    pair = Pair(circuit)
    x = torch.ones(4, dtype=torch.float64, requires_grad=True)
    for _ in range(2):
        assert_same(*(torch.autograd.grad(node(x).sum(), x) for node in (pair.fast, pair.slow)))


def test_other_measurements_and_shots_run_on_the_device():
    def circuit(x):
        qml.RX(x, 0)
        return qml.var(qml.Z(0)), qml.state()

    assert "measurement" in Pair(circuit)(0.4)
    node = qml.QNode(layered, qml.device("default.qubit", seed=1), shots=50)
    first, second = (wq.accelerate(node)(np.ones(3), np.ones((1, 3))) for _ in range(2))
    assert first == second
    assert wq.accelerate(node).why_not_traced == "It has shots."
    assert qml.set_shots(wq.accelerate(node), None).why_not_traced is None


def test_a_wide_circuit():
    @wq.accelerate
    @qml.qnode(qml.device("default.qubit"))
    def circuit(angles):
        qml.AngleEmbedding(angles, range(60))
        return qml.expval(qml.sum(*map(qml.Z, range(60))))

    for angles in RNG.normal(size=(2, 60)):
        assert circuit(angles) == pytest.approx(np.cos(angles).sum())
    assert circuit.device.tapes == 1


def test_bad_arguments_are_named():
    class Noisy(qml.devices.DefaultQubit):
        pass

    with pytest.raises(wq.UnsupportedError, match="may be hardware"):
        wq.accelerate(qml.QNode(layered, Noisy()))
    with pytest.raises(wq.InputError, match="layer inside it"):
        wq.accelerate(torch.nn.Linear(1, 1))
    with pytest.raises(wq.InputError, match=r"jax\.jit\(accelerate"):
        wq.accelerate(jax.jit(qml.QNode(layered, DEVICE)))
    pair = Pair(layered)
    pair.traced(np.ones(3), np.ones((1, 3)))
    with pytest.raises(ValueError, match="Features must be of length 3"):
        pair.fast(np.ones(4), np.ones((1, 3)))
