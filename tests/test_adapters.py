"""Derivatives by inputs, and PyTorch and JAX."""

import os
import subprocess
import sys
from functools import partial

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


def function_of(layer):
    return lambda weight, rows: torch.func.functional_call(layer, {"weight": weight}, rows)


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
    assert torch.autograd.gradcheck(function_of(layer), (layer.weight, rows))
    assert torch.autograd.gradgradcheck(function_of(layer), (layer.weight, rows), fast_mode=True)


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
    jax.test_util.check_grads(function, (theta, X), order=1)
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


def sines(outputs):
    """A network, and its closed form in either framework. Only few outputs keep their Jacobian."""
    circuit = wq.Circuit(1, inputs=2, weights=2)
    circuit.ry(circuit.weights[0] * circuit.inputs[0] + np.sin(circuit.inputs[1]), 0)
    circuit.rx(circuit.weights[1], 0)

    def closed_form(xp, w, x):
        value = xp.cos(w[0] * x[..., 0] + xp.sin(x[..., 1])) * xp.cos(w[1])
        return xp.stack([value * (1 + output) for output in range(outputs)], -1)

    return wq.Network(circuit, [{"Z0": 1.0 + output} for output in range(outputs)]), closed_form


def of_one_array(function):
    return lambda both: function(both[:2], both[2:].reshape(3, 2))


def residual_loss(tools, function, rows):
    return lambda w: (tools.vmap(tools.hessian(lambda x: function(w, x)))(rows) ** 2).sum()


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")  # Forward mode imports it.
@pytest.mark.parametrize("outputs", [1, 5])
def test_pytorchs_transformations_nest(outputs):
    net, closed_form = sines(outputs)
    func, functional = torch.func, torch.autograd.functional
    both = torch.tensor([0.3, -0.8, *X.ravel()], dtype=torch.float64)
    theta, rows = both[:2], both[2:].reshape(3, 2)
    ours = function_of(QuantumLayer(net, theta, dtype=torch.float64))
    for transformed in [
        lambda f: func.jacfwd(func.jacfwd(of_one_array(f)))(both),
        lambda f: func.jacrev(func.jacfwd(of_one_array(f)))(both),
        lambda f: func.grad(residual_loss(func, f, rows))(theta),
        lambda f: func.vmap(func.jacrev(f))(rows, rows),
        lambda f: functional.hessian(lambda z: of_one_array(f)(z).sum(), both, vectorize=True),
    ]:
        assert_close(transformed(ours), transformed(partial(closed_form, torch)).numpy(), 1e-8)


def test_third_derivatives_pass_gradgradcheck():
    layer = QuantumLayer(MODELS["centred"](), dtype=torch.float64)

    def slopes(weight, rows):
        return torch.autograd.grad(function_of(layer)(weight, rows).sum(), rows, create_graph=True)

    assert torch.autograd.gradgradcheck(slopes, (layer.weight, torch.tensor(X, requires_grad=True)))


@pytest.mark.parametrize("outputs", [1, 5])
def test_jaxs_transformations_nest(outputs):
    net, closed_form = sines(outputs)
    both = np.array([0.3, -0.8, *X.ravel()])

    def curvature(f):
        """It is linear in a direction that is not the last."""
        return lambda v: jax.jvp(lambda z: jax.jvp(f, (z,), (v,))[1], (both,), (both,))[1]

    def transformed(f):
        return [
            jax.grad(residual_loss(jax, f, X))(both[:2]),
            *jax.linear_transpose(curvature(of_one_array(f)), both)(np.ones((3, outputs))),
        ]

    functions = as_function(net), partial(closed_form, jax.numpy)
    for found, expected in zip(*jax.jit(lambda: list(map(transformed, functions)))(), strict=True):
        assert_close(found, expected, 1e-8)


@pytest.mark.parametrize("name", ["one output", "mixture", "head"])
def test_a_layer_with_shots_is_seeded_and_has_the_gradients_on_average(name):
    centred = wq.Network(
        wq.circuits.brickwork(2, 1, 2), ["Z0", "X1"], init=wq.Normal(0, 1)
    ).centered()
    model = wq.Head(centred) if name == "head" else MODELS[name]()
    layer, rows = QuantumLayer(model, weights_of(model)), torch.tensor(X, requires_grad=True)

    def results(shots, seed):
        torch.manual_seed(seed)
        layer.shots = shots
        values = layer(rows)
        gradients = torch.autograd.grad(values.sum(), (layer.weight, rows))
        return torch.cat([each.ravel() for each in (values.detach(), *gradients)]).numpy()

    assert_close(results(10**6, 0), results(None, 0), 0.03)
    assert np.array_equal(results(100, 1), results(100, 1))
    assert np.abs(results(100, 1) - results(100, 2)).max() > 0.01
    (slopes,) = torch.autograd.grad(layer(rows).sum(), rows, create_graph=True)
    with pytest.raises(wq.UnsupportedError, match="only first derivatives"):
        slopes.sum().backward()


def test_a_tensor_may_change_before_the_backward_pass():
    layer = QuantumLayer(MODELS["many outputs"](), np.ones(8), dtype=torch.float64)
    total = layer(torch.tensor(X)).sum()
    layer.weight.detach().zero_()
    total.backward()
    assert_close(layer.weight.grad, layer.model.vjp(np.ones(8), X, np.ones((3, 5))))


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
def test_a_layer_joins_a_compiled_graph_but_for_forward_mode():
    rows = torch.tensor(X, requires_grad=True)
    for name in ("centred", "one output"):  # Each has its own graph, though their shapes are equal.
        layer = QuantumLayer(MODELS[name](), np.ones(8))
        compiled = torch.compile(layer, backend="aot_eager", fullgraph=True)
        found, expected = (torch.autograd.grad(f(rows).sum(), rows)[0] for f in (compiled, layer))
        assert_close(found, expected.numpy())

    def change(x):
        return torch.func.jvp(layer, (x,), (x,))[1]

    assert torch.equal(torch.compile(change, backend="eager")(rows.detach()), change(rows.detach()))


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
    def curvature(theta, X):
        return jax.vmap(jax.hessian(lambda x: f(theta, x)[:, 0]), out_axes=1)(X)[..., 0, 0]
    g = jax.shard_map(curvature, mesh=mesh, in_specs=(P(), P("rows")), out_specs=P(None, "rows"))
    with jax.set_mesh(mesh):
        found = jax.jit(jax.grad(lambda *both: g(*both).sum()))(jax.numpy.array(theta), arrays[1])
    np.testing.assert_allclose(np.ravel(found), -slopes.sum(1), atol=1e-5)
"""


def test_jax_gradients_are_summed_over_devices():
    """JAX fixes its devices when it starts, so this needs a process of its own."""
    result = subprocess.run([sys.executable, "-c", SHARDED], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-2000:]


DISTRIBUTED = """
import os, sys
import numpy as np, torch, torch.distributed as dist, wideqnn as wq
from wideqnn.torch import QuantumLayer

def trained(seed, rows, wrap):
    torch.manual_seed(seed)
    layer = QuantumLayer(wq.Network(wq.circuits.brickwork(4, 2, 2)))
    model = wrap(torch.nn.Sequential(torch.nn.Linear(2, 2), layer).double())
    for _ in range(3):
        x = rows.clone().requires_grad_()
        values = model(x)
        (slopes,) = torch.autograd.grad(values.sum(), x, create_graph=True)
        model.zero_grad()
        (values + slopes[:, 0]).square().mean().backward()
        for parameter in model.parameters():
            parameter.data -= 0.01 * parameter.grad
    return torch.nn.utils.parameters_to_vector(model.parameters()).detach()

rows = torch.tensor(np.random.default_rng(0).normal(size=(8, 2)))
alone = trained(0, rows, lambda model: model)
child = os.fork()
rank = int(child == 0)
dist.init_process_group("gloo", init_method="file://" + sys.argv[1], rank=rank, world_size=2)
together = trained(rank, rows[rank::2], torch.nn.parallel.DistributedDataParallel)
dist.destroy_process_group()
torch.testing.assert_close(together, alone, rtol=0, atol=1e-10)
if child:
    assert os.waitpid(child, 0)[1] == 0
"""


@pytest.mark.skipif(
    sys.platform != "linux", reason="it forks, and names Linux's loopback interface"
)
def test_two_processes_train_one_layer_as_one_process_does(tmp_path):
    command = [sys.executable, "-c", DISTRIBUTED, str(tmp_path / "meeting")]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    result = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=300)
    assert result.returncode == 0, result.stderr[-2000:]
