"""The same numbers from any kind of array, thread or process."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import wideqnn as wq
from tests.helpers.reference import assert_close

X = np.random.default_rng(0).integers(-3, 3, (200, 4)).astype(float)


@pytest.fixture(params=["pauli", "dense"])
def make(request):
    circuit = wq.circuits.brickwork(600 if request.param == "pauli" else 10, 4, 4)
    return lambda: wq.Network(circuit, strategy=wq.Strategy(engine=request.param))


def test_kinds_of_array(make):
    net = make()
    theta = net.init(0)
    expected, theta.flags.writeable = net.jacobian(theta, X), False
    strided, read_only = np.repeat(X, 2, axis=1)[:, ::2], np.broadcast_to(X, X.shape)
    converted = [X.astype(kind) for kind in (int, "f4", ">f8")]
    for rows in (X.tolist(), pd.DataFrame(X), np.asfortranarray(X), strided, read_only, *converted):
        assert np.array_equal(net.jacobian(theta, rows), expected)


def test_threads_that_share_a_new_network(make):
    net, shared = make(), make()
    theta, sizes = net.init(0), range(200, 0, -40)
    with ThreadPoolExecutor(5) as pool:
        results = list(pool.map(lambda size: shared.jacobian(theta, X[:size]), sizes))
    for size, result in zip(sizes, results, strict=True):
        assert_close(result, net.jacobian(theta, X[:size]))


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork here")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_after_threads_have_run(make):
    net, context = make(), multiprocessing.get_context("fork")
    theta, queue = net.init(0), context.Queue()
    expected = net.vjp(theta, X, X[:, 0])
    child = context.Process(target=lambda: queue.put(net.vjp(theta, X, X[:, 0])), daemon=True)
    child.start()
    assert np.array_equal(queue.get(timeout=60), expected)
    child.join()
