"""Derivatives by inputs, and PyTorch and JAX."""

import subprocess
import sys

import jax
import jax.test_util
import numpy as np
import pennylane as qml
import pytest
import torch
from qiskit.circuit.library import real_amplitudes, z_feature_map
from qiskit.primitives import StatevectorEstimator
from qiskit_machine_learning.connectors import TorchConnector
from qiskit_machine_learning.neural_networks import EstimatorQNN
from torch.fx.experimental.proxy_tensor import make_fx

import wideqnn as wq
from tests.helpers.reference import assert_close, differentiate, random_case
from wideqnn.jax import as_function
from wideqnn.torch import QuantumLayer

X = np.array([[0.3, -0.7], [1.1, 0.4], [-0.2, 0.9]])


def reuploading():
    circuit = wq.circuits.brickwork(4, 2, 2)
    circuit.rx(circuit.inputs[0] * circuit.weights[0] + np.sin(circuit.inputs[1]), 1)
    return circuit


MODELS = {
    "one output": lambda: wq.Network(reuploading(), norm=2.0),
    "many outputs": lambda: wq.Network(reuploading(), ["Z0", "Z1", "X2", "Z3 Y1", "Y0"]),
    "centred": lambda: wq.Network(wq.circuits.brickwork(4, 2, 2)).centered(),
    "copies": lambda: wq.Copies(wq.Network(reuploading()), 2),
    "mixture": lambda: wq.Mixture(wq.Network(wq.circuits.thesis(2, 1), wq.Projector("00")), 3),
}


@pytest.fixture(autouse=True)
def _double_precision():
    with jax.enable_x64():
        yield


def weights_of(model, *members):
    return np.random.default_rng(0).normal(size=(*members, model.num_weights))


@pytest.mark.parametrize("seed", range(25))
def test_derivatives_by_inputs_match_the_twin(seed):
    case, theta = random_case(seed, noisy=seed % 3 == 0, most_qubits=4), np.array([0.4, -0.9, 1.3])
    expected = differentiate(lambda x, _: case.values(theta, [x]), X[0], None, 2.0**-8)
    assert_close(case.network().input_jacobian(theta, X[:1]), expected)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("members", [(), (2,)])
def test_pytorch_gradcheck(name, members):
    model = MODELS[name]()
    layer, rows = (
        QuantumLayer(model, weights_of(model, *members), dtype=torch.float64),
        torch.tensor(X, requires_grad=True),
    )
    assert_close(layer(rows).detach(), model(weights_of(model, *members), X))
    assert torch.autograd.gradcheck(
        lambda w, x: torch.func.functional_call(layer, {"weight": w}, x), (layer.weight, rows)
    )


def test_a_layer_keeps_dtypes_and_leading_axes_and_is_seeded():
    model = wq.Network(wq.circuits.brickwork(4, 2, 2), ["Z0", "Z1", "Z2"])
    layers = [QuantumLayer(model) for _ in range(2) if torch.manual_seed(0)]
    assert torch.equal(layers[0].weight, layers[1].weight)
    values = layers[0](torch.ones(5, 4, 2))
    assert (values.shape, values.dtype, layers[0](torch.ones(2)).shape) == (
        (5, 4, 3),
        torch.float32,
        (3,),
    )
    values.sum().backward()
    assert_close(
        layers[0].weight.grad,
        20 * model.jacobian(layers[0].weight.detach(), [[1, 1]])[0].sum(axis=0),
        1e-4,
    )


@pytest.mark.parametrize("name", MODELS)
def test_jax_check_grads(name):
    model = MODELS[name]()
    function, theta = as_function(model), weights_of(model)
    assert_close(jax.jit(function)(theta, X), model(theta, X))
    modes = ("fwd", "rev") if model.num_outputs == 1 and name != "mixture" else ("rev",)
    jax.test_util.check_grads(function, (theta, X), order=1, modes=modes)
    assert_close(jax.jit(jax.jacrev(function))(theta, X), model.jacobian(theta, X))


@pytest.mark.parametrize("name", ["one output", "many outputs"])
def test_jax_vmap(name):
    model = MODELS[name]()
    function, theta = as_function(model), weights_of(model, 3)
    assert_close(jax.vmap(function, (0, None))(theta, X), model(theta, X))
    assert_close(jax.vmap(function, (None, 0))(theta[0], X), model(theta[0], X))
    assert_close(jax.vmap(function)(theta, X), model(theta, X)[range(3), range(3)])
    assert_close(jax.vmap(jax.vmap(function, (None, 0)), (0, None))(theta, X), model(theta, X))
    assert_close(
        jax.vmap(jax.jacrev(function), (None, 0))(theta[0], X), model.jacobian(theta[0], X)
    )


def test_a_compiled_training_step_equals_a_plain_one():
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), QuantumLayer(MODELS["centred"]()))

    def step(rows):
        model.zero_grad()
        model(rows).square().sum().backward()
        return model[0].weight.grad.clone()

    rows = torch.tensor(X, dtype=torch.float32)
    assert torch.equal(torch.compile(step, backend="eager")(rows), step(rows))


def test_no_tensor_is_cast_while_it_moves(monkeypatch):
    """From Apple's GPUs, that gives zeros."""
    original = torch.Tensor.to

    def checked(tensor, *arguments, **options):
        assert len(arguments) + len(options.keys() - {"copy"}) == 1
        return original(tensor, *arguments, **options)

    monkeypatch.setattr(torch.Tensor, "to", checked)
    layer = QuantumLayer(MODELS["centred"]())
    layer(torch.ones(3, 2)).sum().backward()
    assert layer.weight.grad.dtype == torch.float32


def test_complex_inputs_are_refused():
    model = MODELS["centred"]()
    with pytest.raises(wq.InputError, match="real"):
        QuantumLayer(model)(torch.tensor(1j * X))
    with pytest.raises(wq.InputError, match="real"):
        as_function(model)(weights_of(model), 1j * X)


def torch_layer():
    @qml.qnode(qml.device("default.qubit", wires=2))
    def node(inputs, layers, shift):
        qml.AngleEmbedding(inputs, range(2))
        qml.StronglyEntanglingLayers(layers, range(2))
        qml.RY(shift[0], 0)
        return [qml.expval(qml.Z(0)), qml.expval(qml.Z(1))]

    layer = qml.qnn.TorchLayer(node, {"layers": (1, 2, 3), "shift": 2})
    return layer, wq.from_pennylane(layer, {"inputs": 2}, {"shift": 2, "layers": (1, 2, 3)})


def torch_connector():
    features, ansatz = z_feature_map(2), real_amplitudes(2, reps=1)
    qnn = EstimatorQNN(
        circuit=features.compose(ansatz),
        input_params=features.parameters,
        weight_params=ansatz.parameters,
        estimator=StatevectorEstimator(),
        default_precision=0,
    )
    connector = TorchConnector(qnn)
    return connector, wq.from_qiskit(connector)


@pytest.mark.parametrize("make", [torch_layer, torch_connector])
def test_an_imported_layer_keeps_its_weights(make, tmp_path):
    torch.manual_seed(0)
    source, net = make()
    rows = torch.tensor(X, dtype=torch.float32)
    expected = source(rows).detach()
    torch.nn.init.zeros_(next(source.parameters()))  # The import holds a copy.
    wq.save(net, tmp_path / "net")
    for model in (net, wq.load(tmp_path / "net"), net.with_noise(depolarize=1e-9), wq.Head(net)):
        assert_close(QuantumLayer(model)(rows).detach(), expected.numpy(), 1e-5)
    assert_close(net(net.imported_weights, X), expected.numpy(), 1e-5)


@pytest.mark.filterwarnings("ignore")  # PyTorch warns of its own tracer.
def test_tracers_that_would_record_a_constant_are_refused():
    layer, rows = QuantumLayer(MODELS["centred"]()), torch.tensor(X)
    for trace in (
        lambda: make_fx(layer)(rows),
        lambda: torch.export.export(layer, (rows,)),
        lambda: torch.jit.trace(layer, rows),
    ):
        with pytest.raises(wq.UnsupportedError, match="cannot be traced"):
            trace()


SHARDED = """
import jax, numpy as np, wideqnn as wq
from jax.sharding import AxisType, NamedSharding, PartitionSpec as P
from wideqnn.jax import as_function

jax.config.update("jax_num_cpu_devices", 4)
circuit = wq.Circuit(1, inputs=1, weights=1)
circuit.ry(circuit.inputs[0] + circuit.weights[0], 0)
theta, X = np.float32([[0.3], [-0.8]]), np.float32([[0.1], [0.5], [1.0], [2.0]])
slopes = -np.sin(theta + X.T)
mesh = jax.make_mesh((2, 2), ("members", "rows"), axis_types=(AxisType.Explicit,) * 2)
specs = P("members"), P("rows")
arrays = [jax.device_put(array, NamedSharding(mesh, spec)) for array, spec in zip((theta, X), specs)]
for outputs in (1, 5):  # the two ways to differentiate
    f = as_function(wq.Network(circuit, ["Z0"] * outputs))
    for g in (f, jax.shard_map(f, mesh=mesh, in_specs=specs, out_specs=P("members", "rows"))):
        with jax.set_mesh(mesh):
            found = jax.jit(jax.grad(lambda *both: g(*both).sum() / outputs, (0, 1)))(*arrays)
        np.testing.assert_allclose(np.ravel(found[0]), slopes.sum(1), atol=1e-5)
        np.testing.assert_allclose(np.ravel(found[1]), slopes.sum(0), atol=1e-5)
"""


def test_jax_gradients_are_summed_over_devices():
    """JAX fixes its devices when it starts, so this needs a process of its own."""
    result = subprocess.run([sys.executable, "-c", SHARDED], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-2000:]
