"""The GPU back end against the twin and the CPU: on a GPU if there is one, else on an emulator."""

import json
import pickle
import shutil
import subprocess
import sys
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

import wideqnn as wq
from tests.helpers import emulated_cupy as emulator
from tests.helpers.checks import check_derivatives
from tests.helpers.gpu import HAS_GPU, assert_agrees, emulated_only, gpu  # noqa: F401
from tests.helpers.reference import assert_close, random_averaged_case, random_case
from wideqnn._backends.cuda import backend, grid, interpreter, runtime
from wideqnn._backends.cuda.printing import print_graphs
from wideqnn._cli.app import main
from wideqnn._evaluate.evaluator import Evaluator
from wideqnn._gpu_arrays import as_cupy
from wideqnn._interop.request import Request
from wideqnn._models.model import function_of
from wideqnn.estimators import InfiniteWidthRegressor, MixtureRegressor, QNNRegressor

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(37, 2)), RNG.normal(size=37)
DENSE, PAULI = wq.Strategy(engine="dense"), wq.Strategy(engine="pauli")


@pytest.fixture
def launches(monkeypatch):
    """How often each kernel is launched, on a GPU as on the emulator."""
    counts, launch = Counter(), runtime.Kernel.__call__

    def counted(kernel, *arguments, **options):
        counts[kernel.name] += 1
        launch(kernel, *arguments, **options)

    monkeypatch.setattr(runtime.Kernel, "__call__", counted)
    return counts


def limit_shared_memory(monkeypatch, size):
    """As on a smaller GPU, so that small circuits take the paths of large ones."""
    small = runtime.hardware()._replace(shared_bytes=size)
    for module in (interpreter, grid):
        monkeypatch.setattr(module, "hardware", lambda: small)


def use_blocks_of(monkeypatch, bits):
    costs = backend.cuda_backend().costs
    smaller = replace(costs, dense=replace(costs.dense, block_bits=bits))
    monkeypatch.setattr(backend.cuda_backend(), "costs", smaller)


def evaluator_of(model):
    return function_of(model).computation.evaluator


def brickwork(qubits=12, **options):
    return wq.Network(wq.circuits.brickwork(qubits, 3, 2), norm=qubits**0.5, **options)


def check_random(seed, strategy, noisy):
    case = random_case(seed, noisy=noisy, most_qubits=4 if noisy else 5, most_gates=12)
    net, rng = case.network(strategy=strategy).on("cuda"), np.random.default_rng(seed)
    check_derivatives(rng, net, lambda theta, x: case.values(theta, [x])[0], case.weights)


@pytest.mark.parametrize("seed", range(1, 4))
def test_generated_code(seed):
    check_random(seed, PAULI, noisy=seed % 2)


@pytest.mark.parametrize("seed", range(14, 22))
@pytest.mark.parametrize("strategy", [PAULI, DENSE], ids=["interpreter", "dense"])
def test_random_circuits(seed, strategy, interpreted):
    check_random(seed, strategy, noisy=seed % 2)


def test_a_wide_network_in_several_batches(monkeypatch, launches):
    net = brickwork(70)
    assert_agrees(net)
    monkeypatch.setattr(backend, "_MOST_BATCH_DOUBLES", 3000)
    on_gpu, theta = net.on("cuda"), net.init(1, size=2)
    assert on_gpu.plan().seconds < net.plan().seconds / 10
    launches.clear()
    assert_close(on_gpu.jacobian(theta, X), net.jacobian(theta, X))
    assert launches["printed"] > 4
    assert_close(on_gpu.loss_and_gradient(theta, X, Y)[1], net.loss_and_gradient(theta, X, Y)[1])
    assert_close(on_gpu.empirical_ntk(theta, X, X[:3]), net.empirical_ntk(theta, X, X[:3]))


@pytest.mark.parametrize(("qubits", "kernel"), [(11, "in_shared"), (15, "backward_pass")])
def test_large_states(qubits, kernel, launches):
    circuit, each = wq.Circuit(qubits, 2, qubits), np.arange(qubits)
    circuit.ry(circuit.inputs[each % 2], each)
    circuit.cx(each[:-1], each[1:])
    circuit.rx(circuit.weights[:3], [0, 5, qubits - 1])
    net = wq.Network(circuit, {f"X0 Y5 Z{qubits - 1}": 1.0, "Z5": 0.5}, strategy=DENSE)
    theta = net.init(0)
    assert_close(net.on("cuda").jacobian(theta, X[:2]), net.jacobian(theta, X[:2]))
    assert launches[kernel]


@pytest.mark.parametrize("p", [0.9, 1.0])
@pytest.mark.parametrize(("block_bits", "kernel"), [(5, "backward_pass"), (11, "in_shared")])
def test_noise_too_strong_to_undo(p, block_bits, kernel, monkeypatch, launches):
    use_blocks_of(monkeypatch, block_bits)
    circuit = wq.Circuit(3, 2, 8)
    for layer in range(4):
        circuit.ry(circuit.weights[2 * layer : 2 * layer + 2] + circuit.inputs, [0, 1])
        circuit.cx([0, 1], [1, 2])
        circuit.amplitude_damp(p, layer % 2)
    assert_agrees(wq.Network(circuit, strategy=DENSE), X[:2], members=2)
    assert launches[kernel]


@pytest.mark.parametrize("seed", range(30, 38))
def test_random_circuits_in_passes(seed, monkeypatch):
    use_blocks_of(monkeypatch, 4)
    case = random_case(seed, noisy=seed % 2, most_qubits=4 if seed % 2 else 7, most_gates=25)
    net, theta = case.network(strategy=DENSE), RNG.normal(size=case.weights)
    values, jacobian = net.on("cuda").value_and_jacobian(theta, X[:2])
    assert_close(values, case.values(theta, X[:2]))
    assert_close(jacobian, net.jacobian(theta, X[:2]))


@pytest.mark.parametrize("shared_bytes", [0, 30_000])
def test_workers_share_a_long_tape(shared_bytes, monkeypatch, launches):
    limit_shared_memory(monkeypatch, shared_bytes)
    net = wq.Network(wq.circuits.brickwork(20, 8, 2), {"Z3": 1.0, "X4": 0.5})
    assert_agrees(net, X[:3], members=1)
    assert launches["interpret"]
    assert not launches["printed"]


def test_amplitude_encoding_and_bad_angles():
    circuit = wq.Circuit(2, 2, 2)
    circuit.prepare_state([1.0, *circuit.inputs], [0, 1], imag=[0, 0.3, 0], normalize=True)
    circuit.rx(circuit.weights * np.sqrt(circuit.inputs), [0, 1])
    net = wq.Network(circuit, init=wq.Normal(0, 1))
    assert_agrees(net, np.abs(X))
    assert_agrees(net.with_noise(depolarize=0.1), np.abs(X[:3]))
    with pytest.raises(wq.InputError, match=r"not finite: it computes sqrt\(-1\)"):
        net.on("cuda")(np.ones(2), [[-1.0, 1.0]])


@pytest.mark.parametrize("seed", range(8))
def test_exact_kernels(seed, monkeypatch):
    if seed in (2, 3):
        limit_shared_memory(monkeypatch, 0)
    if seed == 4:  # the kernels are too large for the GPU, and go in parts
        monkeypatch.setattr(backend.cuda_backend(), "has_room", lambda size: size < 20_000)
    net = random_averaged_case(seed, noisy=seed % 2).network() if seed else brickwork(40)
    for rows in [(X,), (X[:5], X[3:22])]:
        found, expected = (own.kernels(*rows, method="exact") for own in (net.on("cuda"), net))
        assert_close(found.ntk, expected.ntk)
        assert_close(found.covariance, expected.covariance)


MODELS = {
    "network": lambda: brickwork().centered(),
    "shared": lambda: wq.Network(
        wq.circuits.thesis(2), [f"{a}0 {b}1" for a in "XYZ" for b in "XYZ"], strategy=DENSE
    ),
    "copies": lambda: wq.Copies(brickwork(), 2),
    "factored": lambda: wq.Mixture(wq.Network(wq.circuits.thesis(2), {"X0 Z1": 1, "I": 1}), 40),
    "mixture": lambda: wq.Mixture(brickwork(), 3, observables=[{"Z0": 1}, {"X3": 1}]),
}


@pytest.mark.parametrize("name", MODELS)
def test_training_stays_on_the_device(name, interpreted, tmp_path):
    model = MODELS[name]()
    assert name != "factored" or model.is_factored(16)
    assert name != "shared" or function_of(model).computation.summing_evaluator is not evaluator_of(
        model
    )
    assert_agrees(model, X[:16])
    on_gpu, theta = model.on("cuda"), model.init(0, size=2)
    y, loss = (Y > 0, "softmax") if model.num_outputs > 1 else (Y > 0, "logistic")
    options = {"loss": loss, "frozen": [1], "record": X[:2], "record_weights": True, "seed": 0}
    adam = wq.Adam(0.01, 3, batch_size=16)
    expected = wq.train(model, X, y, theta, adam, **options)
    options["checkpoint"] = tmp_path / "run.npz"
    wq.train(on_gpu, X, y, theta, adam, callback=lambda state: state.step == 1, **options)
    resumed = wq.train(on_gpu, X, y, theta, adam, **options)
    for field in ("theta", "loss", "predictions", "weights"):
        assert_close(getattr(resumed, field), getattr(expected, field), 1e-8)

    def moved(steps):
        emulator.transfers.clear()
        wq.train(on_gpu, X, y, theta, wq.GradientDescent(1e-3, steps, momentum=0.5), loss=loss)
        return emulator.transfers.total()

    assert moved(4) - moved(2) < 2 * min(theta.nbytes, X.nbytes)


def to_gpu(framework, array):
    if framework == "cupy":
        return runtime.upload(array)
    module = pytest.importorskip(framework)
    if not HAS_GPU or (framework == "torch" and not module.cuda.is_available()):
        pytest.skip(f"it needs {framework} on a GPU")
    return module.tensor(array, device="cuda") if framework == "torch" else module.device_put(array)


@pytest.mark.parametrize("name", ["network", "copies", "factored", "shared"])
@pytest.mark.parametrize("framework", ["cupy", "torch", "jax"])
def test_arrays_on_the_gpu_stay_there(framework, name, interpreted):
    model = MODELS[name]()
    # JAX holds float32 by default, so the inputs are exact in that.
    theta, rows = (array.astype(np.float32) for array in (model.init(0, size=2), X[:16]))
    y = model(theta[0], rows).astype(np.float32) + 1
    placed = [to_gpu(framework, array) for array in (theta, rows, y)]
    calls = [
        lambda model, theta, rows, y: [model(theta, rows), model(theta[0], X[:3])],
        lambda model, theta, rows, y: model.value_and_jacobian(theta[1], rows),
        lambda model, theta, rows, y: [model.vjp(theta, rows, y)],
        lambda model, theta, rows, y: model.loss_and_gradient(theta[0], rows, y),
    ]
    for call in calls:
        results = call(model.on("cuda"), *placed)
        for found, expected in zip(results, call(model, theta, rows, y), strict=True):
            assert type(found) is type(placed[0])
            assert_close(as_cupy(found).get(), expected, 1e-5 if framework == "jax" else 1e-10)
    assert_close(model(*placed[:2]), model(theta, rows))  # a model on the CPU takes them too
    with pytest.raises(wq.InputError, match=r"X\[0, 0\] is NaN"):
        model.on("cuda")(placed[0], to_gpu(framework, np.full((1, 2), np.nan)))


@emulated_only
def test_arrays_on_the_gpu_are_not_copied_to_the_host(interpreted):
    net = brickwork().on("cuda")
    placed = runtime.upload(net.init(0)), runtime.upload(X)
    net.jacobian(*placed)  # the first call is checked against the CPU
    emulator.transfers.clear()
    net.jacobian(*placed)
    assert emulator.transfers["down"] == 0


@emulated_only
def test_higher_derivatives_stay_on_the_gpu(interpreted):
    circuit = wq.circuits.brickwork(4, 2, 2)
    circuit.rx(np.sin(circuit.inputs[0]), 1)
    model = wq.Head(wq.Mixture(wq.Network(circuit), 2))
    on_gpu = wq.Head(model.model.on("cuda"))
    arrays = model.init(0)[None], X[:3], RNG.normal(size=(1, model.num_weights)), X[3:6]
    cotangent = Y[None, :3, None]

    def results(model, theta, rows, change, row_change, cotangent):
        mixed = Request(function_of(model), "gradient", along=(0, 1), by=(0, 1))
        return [
            model.derivative(theta, rows, (0, 0)),
            model.hessian_product(theta, rows, change),
            model.hessian(theta, rows[:1]),
            *mixed(theta, rows, change, row_change, cotangent),
        ]

    placed = list(map(runtime.upload, (*arrays, cotangent)))
    results(on_gpu, *placed)  # The first calls are checked against the CPU.
    emulator.transfers.clear()
    found = results(on_gpu, *placed)
    assert emulator.transfers["down"] == 0
    for array, expected in zip(found, results(model, *arrays, cotangent), strict=True):
        assert_close(array.get(), expected, 1e-8)


@pytest.mark.parametrize("rows", [5, 40_000])  # with and without keeping the Jacobian
def test_a_torch_layer_on_the_gpu(rows):
    inputs = to_gpu("torch", RNG.normal(size=(rows, 2)))
    from wideqnn.torch import QuantumLayer

    net, results = brickwork(100), []
    for device in ("cuda", "cpu"):
        layer = QuantumLayer(net.on(device), net.init(0), dtype=inputs.dtype).to(device)
        x = inputs.detach().to(device).requires_grad_()
        values = layer(x)
        assert values.device.type == device
        values.square().sum().backward()
        results.append(
            [each.detach().cpu().numpy() for each in (values, x.grad, layer.weight.grad)]
        )
    for found, expected in zip(*results, strict=True):
        assert_close(found, expected, 1e-8)


@pytest.mark.parametrize("rank", [None, 20])
def test_a_forecast(rank):
    found, expected = (
        wq.Forecast(net, X, Y, rank=rank) for net in (brickwork().on("cuda"), brickwork())
    )
    assert_close(found.validation.errors[:40], expected.validation.errors[:40], 1e-7)
    assert_close(found.predict(X[:4] / 2, 1.0).mean, expected.predict(X[:4] / 2, 1.0).mean, 1e-7)


def test_what_trains_on_the_host(interpreted):
    net = brickwork()
    for optimizer, options in [
        (wq.GradientFlow(0.01, steps=2), {}),
        (wq.GradientDescent(0.01, 2), {"loss": lambda f, y: (np.sum(f**2), 2 * f)}),
        (wq.GradientDescent(0.01, 1), {"shots": 10, "seed": 0}),
    ]:
        found, expected = (
            wq.train(own, X[:4], Y[:4], net.init(0), optimizer, **options)
            for own in (net.on("cuda"), net)
        )
        assert_close(found.theta, expected.theta, 1e-8)


@pytest.mark.parametrize("kind", [InfiniteWidthRegressor, QNNRegressor, MixtureRegressor])
def test_estimators_and_their_files(kind, interpreted, tmp_path):
    options = {} if kind is InfiniteWidthRegressor else {"optimizer": wq.GradientDescent(0.01, 2)}
    found, expected = (
        kind(brickwork(), input_scale=0.5, device=device, **options).fit(X[:12], Y[:12])
        for device in ("cuda", "cpu")
    )
    wq.save(found, tmp_path / "model")
    copies = [wq.load(tmp_path / "model", device=device) for device in ("cpu", "cuda")]
    for estimator, device in zip(
        [found, pickle.loads(pickle.dumps(found)), *copies],
        ["cuda", "cuda", "cpu", "cuda"],
        strict=True,
    ):
        model = estimator.model_ if options else estimator.forecast_.model
        assert model.device == device
        assert_close(estimator.predict(X[:3]), expected.predict(X[:3]), 1e-7)


def test_command_line(interpreted, launches, tmp_path, monkeypatch, capsys):
    np.savetxt(table := tmp_path / "data.csv", np.column_stack([X, X[:, 0]]), delimiter=",")
    scores = []
    for device in ("cpu", "cuda"):
        arguments = ["train", str(table), "--out", str(tmp_path / "model"), "--model", "infinite"]
        monkeypatch.setattr(sys, "argv", ["wideqnn", *arguments, "--json", "--device", device])
        with pytest.raises(SystemExit, match="0"):
            main()
        scores.append(json.loads(capsys.readouterr().out)["test_r2"])
    assert_close(*scores, 1e-7)
    assert launches["grid"]


def test_a_wrong_result_is_never_returned(monkeypatch, interpreted):
    run = Evaluator._execute

    def faulty(self, batch, *arguments):
        run(self, batch, *arguments)
        if self.backend.name == "cuda":
            batch.buffer[:] *= 1.001

    monkeypatch.setattr(Evaluator, "_execute", faulty)
    net = brickwork().on("cuda")
    for call in (net, net, net.jacobian, lambda *at: net.vjp(*at, Y)):
        with pytest.raises(RuntimeError, match="differs from the CPU's"):
            call(net.init(0), X)


@emulated_only
def test_clear_errors(monkeypatch):
    def no_driver():
        raise RuntimeError("cudaErrorInsufficientDriver")

    net = brickwork()
    assert net.on("cpu") is net
    with pytest.raises(wq.TooCostlyError, match="the GPU has 268 MB free"):
        net.on("cuda").jacobian(net.init(0, size=30_000), X)
    with pytest.raises(wq.InputError, match='must be "cpu" or "cuda"'):
        net.on("tpu")
    runtime.cupy.cache_clear()
    monkeypatch.setattr(emulator.cuda.runtime, "getDeviceCount", no_driver)
    with pytest.raises(wq.UnsupportedError, match=r"no NVIDIA GPU.*InsufficientDriver"):
        net.on("cuda")
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(wq.MissingExtraError, match="pip install 'cupy-cuda13x"):
        net.on("cuda")


# A name that stands twice has one kernel for shared memory and one for global memory.
KERNELS = (
    "backward_pass collect collect_long forward_pass grid grid halve in_shared interpret interpret "
    "large_end mirror printed pull_back transpose trigonometry"
).split()


@emulated_only
@pytest.mark.skipif(not shutil.which("nvcc"), reason="it needs the CUDA compiler")
def test_the_cuda_compiler_accepts_every_kernel(tmp_path):
    kernels = {
        value
        for name, module in list(sys.modules.items())
        if name.startswith("wideqnn.") and "cuda" in name
        for value in vars(module).values()
        if isinstance(value, runtime.Kernel)
    }
    graphs = [group.recipe for group in evaluator_of(brickwork(strategy=PAULI)).groups]
    kernels.add(runtime.Kernel("printed", print_graphs(graphs, True)))
    assert sorted(kernel.name for kernel in kernels) == sorted(KERNELS)
    # Each has its own macros, and one file saves most of the compiler's start-up.
    sources = {kernel.source.replace('extern "C"', "") for kernel in kernels}
    parts = (f"namespace n{index} {{{source}}}" for index, source in enumerate(sources))
    (tmp_path / "all.cu").write_text("\n".join(parts))
    subprocess.run(["nvcc", "-w", "-arch=sm_90", "-cubin", "all.cu"], cwd=tmp_path, check=True)
