"""Fixtures and checks for tests that run on a GPU if there is one, and else on the emulator.

Importing `gpu` into a test file puts the emulator in place for all of its tests.
"""

import shutil
import sys

import numpy as np
import pytest

import wideqnn as wq
from tests.helpers import emulated_cupy as emulator
from tests.helpers.reference import assert_close
from wideqnn._backends.cuda import backend, runtime

ROWS = np.random.default_rng(0).normal(size=(37, 2))

try:
    HAS_GPU = bool(runtime.cupy())
except wq.InputError:
    HAS_GPU = False
emulated_only = pytest.mark.skipif(HAS_GPU, reason="it looks inside the emulator")


@pytest.fixture(autouse=True)
def gpu(monkeypatch):
    if not HAS_GPU:
        if sys.platform != "linux" or not shutil.which("g++"):
            pytest.skip("the emulator needs Linux and g++")
        monkeypatch.setitem(sys.modules, "cupy", emulator)
    yield
    runtime.cupy.cache_clear()
    backend._shared_backend.cache_clear()


def assert_agrees(model, rows=ROWS, members=3):
    on_gpu, theta = model.on("cuda"), model.init(0, size=members)
    assert (model.device, on_gpu.device) == ("cpu", "cuda")
    values, jacobian = on_gpu.value_and_jacobian(theta, rows)
    assert type(jacobian) is np.ndarray
    assert_close(on_gpu(theta, rows), model(theta, rows))
    assert_close(values, model(theta, rows))
    assert_close(jacobian, model.jacobian(theta, rows))
    assert_close(on_gpu.vjp(theta, rows, values), model.vjp(theta, rows, values))
