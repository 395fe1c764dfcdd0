"""The forecast against a matrix exponential, explicit steps, and real training."""

import math
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import expm

import wideqnn as wq
from tests.helpers.circuits import correlated_ring
from tests.helpers.reference import assert_close
from wideqnn._forecast.verdict import Check

RNG = np.random.default_rng(0)
X, X_TEST = RNG.normal(size=(7, 2)), RNG.normal(size=(4, 2))
MODELS = {
    "plain": lambda: (wq.Network(wq.circuits.brickwork(30, 3, 2), norm=4), X),
    "with a mean": lambda: (correlated_ring(12).network(), X),
    "duplicate rows": lambda: (correlated_ring(12).network(), X[[0, 1, 2, 1, 0, 3]]),
    "low-rank": lambda: (wq.Network(wq.circuits.brickwork(2, 1, 2)), X),
    "two observables": lambda: (correlated_ring(8, [None, {"Z1": 1.0, "I": 0.5}]).network(), X),
    "copies": lambda: (wq.Copies(correlated_ring(8).network(), 3), X),
}


class Linear:
    """The frozen-kernel dynamics on all rows, f′ = -K[:, train] (f[train] - y), as one matrix."""

    def __init__(self, name):
        self.model, self.X = MODELS[name]()
        rows = np.vstack([self.X, X_TEST])
        self.mean = self.model.mean(rows).ravel()
        self.y = np.random.default_rng(1).normal(size=self.model.mean(self.X).shape)
        kernels, size, self.n = self.model.kernels(rows), self.mean.size, self.y.size
        self.covariance, self.ntk = (
            kernels.covariance.reshape(size, size),
            kernels.ntk.reshape(size, size),
        )
        self.generator = np.zeros((size + 1, size + 1))
        self.generator[:size, : self.n] = -self.ntk[:, : self.n]
        self.generator[:size, size] = self.ntk[:, : self.n] @ self.y.ravel()
        self.forecast = wq.Forecast(self.model, self.X, self.y)

    def check(self, propagator, tolerance=1e-10, **when):
        A, n = propagator[:-1, :-1], self.n
        mean, covariance = A @ self.mean + propagator[:-1, -1], A @ self.covariance @ A.T
        g, shape = self.forecast.predict(X_TEST, **when), (4, *self.y.shape[1:])
        assert_close(g.mean, mean[n:].reshape(shape), tolerance)
        assert_close(g.covariance, covariance[n:, n:].reshape(shape * 2), tolerance)
        assert_close(g.std**2, np.diag(covariance)[n:].reshape(shape), tolerance)
        assert_close(g.kernel_error, np.zeros(shape))
        loss = np.sum((mean[:n] - self.y.ravel()) ** 2) + np.trace(covariance[:n, :n])
        assert_close(self.forecast.loss(**when), loss / 2, tolerance)


@pytest.mark.parametrize("name", MODELS)
def test_gradient_flow_matches_a_matrix_exponential(name):
    linear = Linear(name)
    for time in (0.0, 0.01, 0.5, 20.0):
        linear.check(expm(time * linear.generator), time=time)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("share", [0.01, 0.5, 0.95])
def test_gradient_descent_matches_explicit_steps(name, share):
    linear = Linear(name)
    largest = np.linalg.eigvalsh(linear.ntk[: linear.n, : linear.n])[-1]
    assert linear.forecast.max_learning_rate == pytest.approx(2 / largest)
    rate, propagator = share * 2 / largest, np.eye(len(linear.generator))
    for steps in range(40):
        if steps in (0, 1, 2, 39):
            linear.check(propagator, steps=steps, learning_rate=rate)
        propagator = propagator + rate * linear.generator @ propagator


@pytest.mark.parametrize("name", ["plain", "duplicate rows", "low-rank"])
@pytest.mark.parametrize("time", [math.inf, 1e30])
def test_infinite_time_matches_the_pseudoinverse(name, time):
    linear = Linear(name)
    n, propagator = linear.n, np.eye(len(linear.generator))
    update = linear.ntk[:, :n] @ np.linalg.pinv(linear.ntk[:n, :n], rcond=1e-12)
    propagator[:-1, :n] -= update
    propagator[:-1, -1] = update @ linear.y
    linear.check(propagator, 1e-8, time=time)


def test_the_loss_curve_falls():
    loss = Linear("copies").forecast.loss(time=np.geomspace(1e-3, 1e3, 30))
    assert loss.shape == (30,)
    assert (np.diff(loss) < 0).all()


@pytest.mark.parametrize("name", ["with a mean", "copies", "two observables"])
def test_cross_validation_is_bias_squared_plus_variance_on_held_out_rows(name):
    linear = Linear(name)
    rows, y = linear.X[:5], linear.y[:5]  # five folds of five rows leave one out each
    validation = wq.Forecast(linear.model, rows, y).validation
    for index in (5, 20, 35):
        errors = []
        for row in range(5):
            kept = np.arange(5) != row
            g = wq.Forecast(linear.model, rows[kept], y[kept]).predict(
                rows[[row]], time=validation.times[index]
            )
            errors.append((g.mean[0] - y[row]) ** 2 + g.std[0] ** 2)
        assert_close(validation.errors[index], np.mean(errors))


def test_stopping_at_the_best_time_beats_interpolating_noise():
    rng = np.random.default_rng(0)
    rows, test = rng.uniform(-1, 1, (2, 80, 2))
    net = wq.Network(wq.circuits.brickwork(400, 4, 2)).normalized(rows)
    forecast = wq.Forecast(net, rows, rows[:, 0] + 0.3 * rng.normal(size=80))
    best, late = (
        np.mean((forecast.predict(test, time).mean - test[:, 0]) ** 2) for time in (None, math.inf)
    )
    assert best < 0.02 < 0.1 < late
    assert forecast.predict(test).time == forecast.best_time


def test_samples_have_the_stated_mean_and_covariance():
    g = Linear("copies").forecast.predict(X_TEST, time=0.1)
    samples = g.sample(40_000, seed=0)
    assert_close(samples.mean(axis=0), g.mean, 0.02)
    assert_close(np.cov(samples.reshape(-1, 12).T), g.covariance.reshape(12, 12), 0.03)
    assert np.array_equal(g.sample(3, seed=1), g.sample(3, seed=1))


def test_real_wide_networks_follow_the_forecast():
    net, y = wq.Network(wq.circuits.brickwork(2000, 2, 2)).normalized(X), np.sin(X[:, 0])
    forecast = wq.Forecast(net, X, y)
    rate, theta = forecast.max_learning_rate / 2, net.init(seed=0, size=600)
    for _ in range(15):
        theta -= rate * net.loss_and_gradient(theta, X, y)[1]
    g, trained = forecast.predict(X_TEST, steps=15, learning_rate=rate), net(theta, X_TEST)
    assert forecast.verdict.trusted
    assert np.abs((trained.mean(axis=0) - g.mean) / g.std).max() < 0.15
    assert np.abs(trained.std(axis=0) / g.std - 1).max() < 0.1


@pytest.mark.parametrize(
    ("make", "labels", "failing"),
    [
        (lambda: wq.Network(wq.circuits.brickwork(6, 4, 2)), 0.0, "cones"),
        (
            lambda: wq.Network(
                wq.circuits.brickwork(400, 2, 2),
                {"Z0": 50.0} | {f"Z{q}": 1.0 for q in range(1, 400)},
            ),
            0.0,
            "cones",
        ),
        (lambda: correlated_ring(400).network(), 0.0, "mean"),
        (lambda: wq.Network(wq.circuits.brickwork(400, 2, 2)), 100.0, "move"),
        (lambda: correlated_ring(400).network().centered(), 0.0, None),
    ],
)
def test_the_verdict_names_what_breaks_the_limit(make, labels, failing):
    verdict = wq.Forecast(make().normalized(X), X, np.full(7, labels)).verdict
    failed = [check.name for check in verdict.checks if not check.passed]
    assert failed[:1] == ([failing] if failing else [])
    assert bool(verdict) == (failing is None)
    assert ("cannot be trusted" in str(verdict)) == (failing is not None)


def test_copies_are_independent_networks_side_by_side():
    net = correlated_ring(6).network()
    copies = wq.Copies(net, 3)
    theta, y = copies.init(0, size=2), RNG.normal(size=(7, 3))
    values, jacobian = copies.value_and_jacobian(theta, X)
    expected = np.zeros((2, 7, 3, 9))
    for copy in range(3):
        own = slice(3 * copy, 3 * copy + 3)
        assert_close(values[..., copy], net(theta[:, own], X))
        expected[:, :, copy, own] = net.jacobian(theta[:, own], X)
    assert_close(jacobian, expected)
    assert_close(
        copies.loss_and_gradient(theta, X, y)[1], np.einsum("snc,sncp->sp", values - y, expected)
    )
    assert_close(copies.gradient_variance(X)[:, 1, 3:6], net.gradient_variance(X))


def test_idle_qubits_count_for_nothing():
    def verdict(qubits):
        circuit = wq.Circuit(qubits, 2, 8)
        for layer, weights in enumerate(circuit.weights.reshape(4, 2)):
            (circuit.rx if layer % 2 else circuit.ry)(2 * weights + circuit.inputs, [0, 1])
            circuit.cz(0, 1)
        return wq.Forecast(wq.Network(circuit).centered().normalized(X), X, X[:, 0]).verdict

    assert not verdict(127)
    assert verdict(127).checks[0].value == pytest.approx(verdict(2).checks[0].value)


def test_the_count_of_terms_is_that_of_independent_qubits():
    circuit = wq.Circuit(200, 2, 200)
    circuit.ry(circuit.weights + circuit.inputs[np.arange(200) % 2], range(200))
    assert 130 < wq.Forecast(wq.Network(circuit), X, X[:, 0]).verdict.checks[0].value < 300


def test_the_few_angles_that_learn_are_not_hidden_by_the_many():
    rows = 0.4 * np.random.default_rng(0).normal(size=(100, 30))
    y = rows[:, 0] / 0.4
    net = wq.Network(wq.circuits.brickwork(300, 2, 30)).normalized(rows)
    forecast = wq.Forecast(net, rows, y)
    assert [check.name for check in forecast.verdict.checks if not check.passed] == ["move"]
    # Early on, the real network follows the forecast, and its angles move as far as predicted.
    time = 3 * forecast.max_learning_rate
    run = wq.train(net, rows, y, net.init(0, size=4), wq.GaussNewton(time))
    angles = 2 * (run.theta - run.initial_theta)
    real = np.sqrt(np.sum(angles**4) / np.sum(angles**2))
    assert forecast.angle_move(time) == pytest.approx(real, rel=0.25)
    assert real > 2.5 * angles.std()


def test_real_training_outranks_the_rules_in_both_directions():
    def verdict(*results):
        return wq.Verdict(tuple(Check(name, passed, 0.0, name) for name, passed in results))

    assert verdict(("trial", True), ("cones", False)).trusted
    assert verdict(("trial", False), ("cones", True)).reasons == ("trial",)
    assert not verdict(("small trial", True), ("move", False))


def test_a_narrow_network_is_distrusted_without_sampling_its_kernels(monkeypatch):
    circuit = wq.Circuit(2, 2, 2)
    circuit.ry(circuit.weights * circuit.inputs, [0, 1])
    monkeypatch.setattr("wideqnn._kernels.sampled.SampledMoments.kernels", None)
    assert not wq.Forecast(wq.Network(circuit, init=wq.Uniform(0, 1)), X, X[:, 0]).verdict


def test_a_prediction_pickles_with_its_covariance():
    g = Linear("copies").forecast.predict(X_TEST, time=0.1)
    assert_close(pickle.loads(pickle.dumps(g)).covariance, g.covariance)


@pytest.mark.parametrize("rank", [None, 6])
def test_many_rows_are_predicted_within_a_small_budget(rank):
    rows = np.random.default_rng(1).normal(size=(9000, 2))
    circuit = wq.circuits.brickwork(8, 2, 2)
    small, large = (
        wq.Forecast(wq.Network(circuit, budget=budget), X, X[:, 0], rank=rank).predict(rows, 0.1)
        for budget in (wq.Budget(memory=1e6), None)
    )
    for name in ("mean", "std", "kernel_error"):
        assert_close(getattr(small, name), getattr(large, name))


def test_columns_are_matched_by_name_in_every_call_and_after_saving(tmp_path):
    frame = pd.DataFrame(X, columns=["age", "mass"])
    net = wq.Network(wq.circuits.brickwork(8, 2, 2))
    wq.save(wq.Forecast(net, frame, X[:, 0]), tmp_path / "forecast")
    forecast, swapped, theta = wq.load(tmp_path / "forecast"), frame[["mass", "age"]], net.init(0)
    assert_close(forecast.predict(swapped, 0.1).mean, forecast.predict(X, 0.1).mean)
    assert_close(forecast.follow(theta, swapped, 0.1), forecast.follow(theta, X, 0.1))
    assert_close(forecast.influence(swapped, 0.1), forecast.influence(X, 0.1))
    with pytest.raises(wq.InputError, match="only in part"):
        forecast.predict(frame.rename(columns={"age": "Age"}))


@given(st.sampled_from(list(MODELS)), st.lists(st.integers(1, 3), min_size=7, max_size=7))
def test_a_weight_counts_as_repeating_the_row(name, counts):
    model, rows = MODELS[name]()
    counts = counts[: len(rows)]
    y = np.random.default_rng(0).normal(size=model.mean(rows).shape)
    weighted = wq.Forecast(model, rows, y, sample_weight=counts)
    repeated = wq.Forecast(model, rows.repeat(counts, axis=0), y.repeat(counts, axis=0))
    assert_close(weighted.predict(X_TEST, 0.3).mean, repeated.predict(X_TEST, 0.3).mean, 1e-8)
    assert_close(weighted.predict(X_TEST, 0.3).std, repeated.predict(X_TEST, 0.3).std, 1e-7)
    assert_close(weighted.loss(0.3), repeated.loss(0.3), 1e-8)
    theta = model.init(0)
    assert_close(weighted.follow(theta, X_TEST, 0.3), repeated.follow(theta, X_TEST, 0.3), 1e-8)


def test_held_out_means_come_from_forecasts_without_the_row():
    linear = Linear("with a mean")
    rows, y, weights = linear.X[:5], linear.y[:5], np.arange(1.0, 6)
    forecast = wq.Forecast(linear.model, rows, y, sample_weight=weights)
    time = forecast.validation.times[30]
    for row, mean in enumerate(forecast.held_out_mean(time)):
        kept = np.arange(5) != row
        without = wq.Forecast(linear.model, rows[kept], y[kept], sample_weight=weights[kept])
        assert_close(mean, without.predict(rows[[row]], time).mean[0])
