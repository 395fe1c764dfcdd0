"""Ensembles and kernels on a Dask cluster of two processes, against local results."""

import numpy as np
import pytest
from distributed import Client, LocalCluster

import wideqnn as wq
from tests.helpers.circuits import correlated_ring
from tests.helpers.reference import assert_close

NET = wq.Network(wq.circuits.brickwork(6, 2, 2))
X = np.random.default_rng(0).normal(size=(7, 2))
Y, THETA = np.sin(X[:, 0]), NET.init(0, size=129)


@pytest.fixture(scope="module")
def client():
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with LocalCluster(**options) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.mark.parametrize("y", [Y, np.outer(np.linspace(-1, 1, 129), Y)])
@pytest.mark.parametrize(
    ("optimizer", "tolerance"),
    [(wq.Adam(0.05, 8, batch_size=3), 1e-10), (wq.GradientFlow(0.1, steps=4), 1e-6)],
)
def test_an_ensemble(client, optimizer, tolerance, y):
    options = {"record": X[:2], "record_every": 3, "seed": 5, "frozen": [0]}
    local, remote = (
        wq.train(NET, X, y, THETA, optimizer, client=c, **options) for c in (None, client)
    )
    for name in ("theta", "initial_theta", "loss", "times", "predictions"):
        assert_close(getattr(remote, name), getattr(local, name), tolerance)
    assert_close(wq.laziness(remote).linear_gap, wq.laziness(local).linear_gap, tolerance)


def test_each_part_has_shot_noise_of_its_own(client):
    same, descent = np.tile(THETA[0], (128, 1)), wq.GradientDescent(0.01, 1)
    first, second = (
        wq.train(NET, X, Y, same, descent, shots=20, seed=0, client=client) for _ in range(2)
    )
    assert np.array_equal(first.theta, second.theta)
    assert len(np.unique(first.theta, axis=0)) == 128


def test_refusals(client):
    with pytest.raises(wq.DivergedError) as caught:
        wq.train(NET, X, Y, THETA, wq.GradientDescent(50, 20), client=client)
    assert 0 < caught.value.learning_rate < 1
    descent = wq.GradientDescent(0.01, 1)
    with pytest.raises(wq.InputError, match="no callback"):
        wq.train(NET, X, Y, THETA, descent, client=client, callback=print)
    with pytest.raises(wq.InputError, match="129"):
        wq.train(wq.linearize(NET, THETA), X, Y, THETA, descent, client=client)
    with pytest.raises(wq.InputError, match="must be a Dask"):
        NET.kernels(X, client="cluster")


@pytest.mark.parametrize("to_disk", [False, True])
def test_kernel_blocks(client, to_disk, tmp_path):
    case, rows = (
        correlated_ring(8, [None, {"Z1": 1.0}]),
        np.random.default_rng(1).normal(size=(180, 2)),
    )
    small = case.network(budget=wq.Budget(memory=2.2e6))
    remote, local = (
        small.kernels(rows, client=client, out=tmp_path if to_disk else None),
        case.network().kernels(rows),
    )
    assert_close(remote.ntk, local.ntk)
    assert_close(remote.covariance, local.covariance)
