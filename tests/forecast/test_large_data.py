"""The low-rank forecast against the full one, and kernels on disk."""

import numpy as np
import pytest

import wideqnn as wq
from tests.helpers.circuits import correlated_ring
from tests.helpers.reference import assert_close


@pytest.mark.parametrize("observable", [None, [None, {"Z1": 1.0}]])
def test_a_rank_that_spans_the_kernel_changes_nothing(observable):
    rng, net = np.random.default_rng(0), correlated_ring(8, observable).network()
    X, X_test = rng.normal(size=(300, 2)), rng.normal(size=(20, 2))
    model = net if observable else wq.Copies(net, 2)
    y = np.sin(X) + 0.3 * rng.normal(size=X.shape)
    full, low = wq.Forecast(model, X, y), wq.Forecast(model, X, y, rank=200)
    for when in ({"time": 0.3}, {"steps": 50, "learning_rate": full.max_learning_rate / 2}):
        exact, approximate = full.predict(X_test, **when), low.predict(X_test, **when)
        assert_close(approximate.mean, exact.mean, 1e-6)
        assert_close(approximate.covariance, exact.covariance, 1e-6)
        assert low.loss(**when) == pytest.approx(full.loss(**when), rel=1e-6)
    early = full.validation.times < 10 * full.best_time
    np.testing.assert_allclose(
        low.validation.errors[early], full.validation.errors[early], rtol=0.1
    )


@pytest.mark.parametrize(
    ("rows", "rank", "scale"), [(900, 100, 0.3), (900, 400, 0.6), (900, 300, 1.5)]
)
def test_the_reported_error_covers_the_true_one(rows, rank, scale):
    rng = np.random.default_rng(0)
    X, X_test = rng.normal(size=(rows, 10)), scale * rng.normal(size=(200, 10))
    y = np.tanh(X[:, 0] * X[:, 1] + X[:, 2]) + 0.2 * rng.normal(size=rows)
    net = wq.Network(wq.circuits.brickwork(1000, 4, 10)).normalized(X)
    low = wq.Forecast(net, scale * X, y, rank=rank)
    g, exact = low.predict(X_test), wq.Forecast(net, scale * X, y).predict(X_test, low.best_time)
    assert (np.abs(g.mean - exact.mean) <= g.kernel_error).all()
    assert np.linalg.norm(g.kernel_error) < 100 * np.linalg.norm(g.mean - exact.mean)


def test_many_rows_take_a_low_rank_by_themselves():
    X = np.random.default_rng(0).normal(size=(3001, 1))
    forecast = wq.Forecast(
        wq.Network(wq.circuits.brickwork(100, 2, 1)).normalized(X), X, np.sin(2 * X[:, 0])
    )
    assert forecast.rank == 2000
    assert_close(forecast.predict([[0.5]]).mean, [np.sin(1)], 1e-3)


@pytest.mark.parametrize("observable", [None, [None, {"Z1": 1.0}]])
@pytest.mark.parametrize("across", [False, True])
def test_kernels_on_disk_in_blocks(observable, across, tmp_path):
    X = np.random.default_rng(0).normal(size=(450, 2))
    X2, case = X[:200] + 1 if across else None, correlated_ring(8, observable)
    small = case.network(budget=wq.Budget(memory=1.4e6))
    with pytest.raises(wq.TooCostlyError, match="out=folder"):
        small.kernels(X, X2)
    kernels, expected = small.kernels(X, X2, out=tmp_path), case.network().kernels(X, X2)
    assert_close(kernels.ntk, expected.ntk)
    assert_close(np.load(tmp_path / "covariance.npy"), expected.covariance)
    with pytest.raises(wq.InputError, match="already holds"):
        small.kernels(X, out=tmp_path)


def test_the_empirical_ntk_of_many_rows():
    net, rows = (
        wq.Network(wq.circuits.brickwork(8, 3, 2)),
        np.random.default_rng(0).normal(size=(600, 2)),
    )
    theta = net.init(0, size=9)
    jacobian = net.jacobian(theta, rows)
    expected = jacobian @ jacobian.transpose(0, 2, 1)
    np.testing.assert_allclose(net.empirical_ntk(theta, rows), expected, atol=1e-10)
    np.testing.assert_allclose(
        net.empirical_ntk(theta, rows, rows[:300]), expected[..., :300], atol=1e-10
    )
