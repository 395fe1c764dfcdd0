"""Truncated terms on the GPU, or on its emulator."""

import numpy as np

import wideqnn as wq
from tests.helpers.circuits import draws, ring
from tests.helpers.gpu import gpu  # noqa: F401
from tests.helpers.reference import assert_close

TRUNCATED = wq.Strategy(engine="truncated")


def test_the_gpu_runs_the_same_tapes():
    circuit = ring(6, 3)
    theta = np.vstack([draws(circuit, 0.2, 4), np.full(circuit.num_weights, 0.2)])
    # The draws run on shared tapes, and the last point is cut for itself.
    net = wq.Network(circuit, {"Z0": 0.5}, tolerance=0.05, strategy=TRUNCATED)
    expected = net.value_and_jacobian(theta)
    on_gpu = net.on("cuda")
    for found, right in zip(on_gpu.value_and_jacobian(theta), expected, strict=True):
        assert_close(found, right)
    assert_close(on_gpu.error(theta), net.error(theta))
