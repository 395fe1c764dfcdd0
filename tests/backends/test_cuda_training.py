"""Second-order training on the GPU, or its emulator, against the CPU."""

import numpy as np
import pytest

import wideqnn as wq
from tests.helpers import emulated_cupy as emulator
from tests.helpers.gpu import HAS_GPU, gpu  # noqa: F401
from tests.helpers.reference import assert_close

pytestmark = pytest.mark.usefixtures("interpreted")
X = np.random.default_rng(0).uniform(-1, 1, (120, 2))
CLASSES = np.digitize(X[:, 0], [-0.3, 0.3])


def network(qubits):
    return wq.Network(wq.circuits.brickwork(qubits, 2, 2), norm=qubits**0.5)


# These make a small problem take the way of a large one.
BLOCKS = {"linearisation._MOST_KEPT_DOUBLES": 200}
LARGE = {"linear_flow._LARGEST_INVERTED": 2}
LANCZOS = {"linear_flow._KRYLOV_CALL": -1e12}
CASES = {
    "by rows": (lambda: network(12), 10, "squared", LARGE),
    "by weights": (lambda: network(6).centered(), 20, "logistic", {}),
    "blocks of rows": (lambda: network(12), 10, "squared", BLOCKS),
    "blocks by weights": (lambda: network(6), 20, "squared", BLOCKS),
    "separate copies": (lambda: wq.Copies(network(6), 3), 10, "logistic", {}),
    "coupled copies": (lambda: wq.Copies(network(6), 3), 10, "softmax", {}),
    "Lanczos": (lambda: network(12), 10, "squared", LANCZOS),
    "Lanczos by copy": (lambda: wq.Copies(network(6), 3), 10, "softmax", LANCZOS),
    "mixture": (lambda: wq.Mixture(network(2), 5), 10, "squared", {}),
}


@pytest.mark.parametrize("name", CASES)
def test_gauss_newton_agrees_with_the_cpu(name, tmp_path, monkeypatch):
    build, rows, loss, settings = CASES[name]
    for setting, value in settings.items():
        monkeypatch.setattr(f"wideqnn._training.{setting}", value)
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
    wq.train(net, X[:2], CLASSES[:2], net.init(0), wq.GaussNewton(1e-3))
    emulator.transfers.clear()
    run = wq.train(net, X, CLASSES, net.init(0), wq.GaussNewton(0.1))
    assert len(run.times) > 2
    assert emulator.transfers.total() < 8 * len(X) * net.num_weights / 5
