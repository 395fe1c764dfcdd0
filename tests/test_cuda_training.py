"""Second-order training on the GPU, or its emulator, against the CPU."""

import emulated_cupy as emulator
import numpy as np
import pytest
from reference import assert_close
from test_cuda import HAS_GPU, gpu, interpreted  # noqa: F401

import wideqnn as wq

pytestmark = pytest.mark.usefixtures("interpreted")
X = np.random.default_rng(0).uniform(-1, 1, (120, 2))
CLASSES = np.digitize(X[:, 0], [-0.3, 0.3])


def network(qubits, memory=None):
    circuit = wq.circuits.brickwork(qubits, 2, 2)
    return wq.Network(circuit, norm=qubits**0.5, budget=wq.Budget(memory=memory))


CASES = {
    "by rows": (lambda: network(60), 100, "squared"),
    "by weights": (lambda: network(6).centered(), 40, "logistic"),
    "blocks of rows": (lambda: network(200, 400_000), 40, "squared"),
    "blocks by weights": (lambda: network(30, 200_000), 120, "squared"),
    "separate copies": (lambda: wq.Copies(network(6), 3), 20, "logistic"),
    "coupled copies": (lambda: wq.Copies(network(6), 3), 20, "softmax"),
    "Lanczos": (lambda: network(60, 200_000), 100, "squared"),
    "Lanczos by copy": (lambda: wq.Copies(network(16, 200_000), 3), 60, "softmax"),
    "mixture": (lambda: wq.Mixture(network(2), 5), 20, "squared"),
}


@pytest.mark.parametrize("name", CASES)
def test_gauss_newton_agrees_with_the_cpu(name, tmp_path):
    build, rows, loss = CASES[name]
    model = build()
    y = (np.eye(3)[CLASSES] if model.num_outputs > 1 else CLASSES > 0)[:rows]
    arguments = X[:rows], y, model.init(0, size=2), wq.GaussNewton(4 / rows)
    options = {"loss": loss, "frozen": [1], "sample_weight": 1 + CLASSES[:rows], "record": X[:2]}
    expected = wq.train(model, *arguments, **options)
    options["checkpoint"] = tmp_path / "run.npz"
    wq.train(model.on("cuda"), *arguments, callback=lambda state: state.step == 1, **options)
    found = wq.train(model.on("cuda"), *arguments, **options)
    for field in ("theta", "loss", "times", "predictions"):
        assert_close(getattr(found, field), getattr(expected, field), 1e-6)


@pytest.mark.skipif(HAS_GPU, reason="it looks inside the emulator")
def test_jacobians_and_matrices_stay_on_the_device():
    net = network(60).on("cuda")
    wq.train(net, X, CLASSES, net.init(0), wq.GaussNewton(1e-3))
    emulator.transfers.clear()
    run = wq.train(net, X, CLASSES, net.init(0), wq.GaussNewton(0.1))
    assert len(run.times) > 3
    assert emulator.transfers.total() < 8 * len(X) * net.num_weights / 5
